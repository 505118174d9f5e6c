"""Find which features the model uses, and where along each one its output changes."""

from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array
from stride_anova.core.batch_evaluation import BatchEvaluator, Perturbations

# Squared changes, relative to the output's variance. A smaller one is rounding error. A larger one
# is clipped, so that it does not hide the others.
MIN_SQUARED_CHANGE, MAX_SQUARED_CHANGE = 1e-13, 16.0
MAX_PERTURBATIONS_PER_FEATURE = 128


class Screening(NamedTuple):
    """Each feature's importance, as a fraction of the output's variance, and where it arises.

    The output changes by the square root of `squared_changes[k]` as the feature `features[k]` goes
    from `lows[k]` to `highs[k]`.
    """

    importances: Array
    features: Array
    lows: Array
    highs: Array
    squared_changes: Array

    @classmethod
    def create_uniform(cls, n_features: int) -> "Screening":
        """Give all features equal importance, for a fit without synthetic samples."""
        return cls(np.full(n_features, 1 / n_features), np.empty(0, np.int32), *np.empty((3, 0)))

    @classmethod
    def from_changes(cls, values: Array, samples: Perturbations, changes: Array) -> "Screening":
        """Summarize the `changes` (n_outputs, n_perturbations) of perturbed background `values`."""
        base, base_indices, features, replacement_rows = samples
        squares = _compute_squared_changes(changes)
        counts = np.bincount(features, minlength=len(values))
        importances = np.bincount(features, squares, len(values)) / np.maximum(2 * counts, 1)
        old, new = values[features, [base[features, base_indices], replacement_rows]]
        return cls(importances, features, np.minimum(old, new), np.maximum(old, new), squares)


def create_perturbations(base: Array, replacement_rows: Array, total_count: int) -> Perturbations:
    """Perturb each feature in equally many samples of `base`, about `total_count` times in all."""
    n_features, n_samples = base.shape
    count = min(max(total_count // n_features, 1), MAX_PERTURBATIONS_PER_FEATURE, n_samples)
    indices, features = np.tile(np.arange(count), n_features), np.arange(n_features, dtype=np.int32)
    replacements = np.resize(replacement_rows, count * n_features)
    return Perturbations(base, indices, features.repeat(count), replacements)


def estimate_rare_importances(
    model: BatchEvaluator, features: Array, base: Array, outputs: Array, rows: Array, std: Array
) -> Array:
    """Estimate the importances of `features` whose perturbations changed nothing, by group testing.

    All of them are replaced together, from `rows`, in every sample of `base`, on which the model
    gave `outputs`. Only in samples that change are they then replaced one at a time.
    """
    replaced = base.copy()
    replaced[features] = np.resize(rows, (len(features), base.shape[1] + 1))[:, 1:]
    (new_outputs,) = model.evaluate(replaced)
    changed = np.flatnonzero(_compute_squared_changes((new_outputs - outputs) / std))
    count = min(MAX_PERTURBATIONS_PER_FEATURE, model.remaining_evaluations // len(features)) // 4
    if not len(tested := changed[:count]):
        return np.zeros(len(features))
    indices, repeated = np.tile(tested, len(features)), np.repeat(features, len(tested))
    perturbations = Perturbations(base, indices, repeated, replaced[repeated, indices])
    (new_outputs,) = model.evaluate(perturbations)
    squares = _compute_squared_changes((new_outputs - outputs[:, indices]) / std)
    return squares.reshape(len(features), -1).mean(axis=1) * len(changed) / base.shape[1] / 2


def _compute_squared_changes(changes: Array) -> Array:
    """Average the squares of `changes` (n_outputs, n_samples) over the outputs, within bounds."""
    squares = np.square(changes).mean(axis=0)
    return np.where(squares < MIN_SQUARED_CHANGE, 0, np.minimum(squares, MAX_SQUARED_CHANGE))
