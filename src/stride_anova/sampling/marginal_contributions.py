"""Sample marginal contributions to the residual.

A *coalition sample* of an explained row includes each feature with probability t, and draws the
absent features from the background. A feature's *marginal contribution* there is the residual with
the row's value minus the residual with a background value. Its mean, for t uniform on [0, 1], is
the feature's Shapley value (Owen's multilinear extension).

All random numbers derive from the explained row's seed, so no result depends on the batch.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._jit.hashing import draw_uniform, hash_splitmix64
from stride_anova._typing import Array, Floats
from stride_anova.core.background import MAX_BATCH_ELEMENTS, Background, RandomNumbers
from stride_anova.core.background_table import prepend_background
from stride_anova.core.batch_evaluation import BatchEvaluator, Perturbations
from stride_anova.core.fitted import Fitted
from stride_anova.sampling.control_variate import ComponentControlVariate, ControlVariate
from stride_anova.table import Table
from stride_anova.table.base import mix_float_columns

# A residual is mostly high-order interactions, which only large coalitions reveal. So t has a
# density proportional to t ** exponent. The exponent has halved after HALVING_SAMPLE_COUNT samples.
INCLUSION_EXPONENT, HALVING_SAMPLE_COUNT = 4.0, 32
# The increments of the low-discrepancy sequences for t and the two kinds of quantile.
KRONECKER_STEP_1, KRONECKER_STEP_2 = 0.6180339887498949, 0.4142135623730951
KRONECKER_STEP_3 = 0.7320508075688772


class MarginalContributions(NamedTuple):
    """Sampled marginal contributions, with `values` of shape (n_outputs, n_contributions).

    The other fields have shape (n_contributions,). `coalition_sizes` excludes the feature itself.
    `values` includes the importance weights.
    """

    rows: Array
    features: Array
    coalition_sizes: Array
    values: Floats


class CoalitionSamples(NamedTuple):
    """A batch of coalition samples. The weights are those of `AbsentValues`."""

    base: Array  # the samples' source rows: (n_features, n_samples)
    replacements: Array  # the source rows that toggle each feature between present and absent
    in_coalition: Array
    weights: Floats
    sample_weights: Floats


class Residual:
    """The model minus a control variate, which is initially the sum of the fitted components.

    `values` (n_features, n_rows) encodes the explained rows in `table`. Source rows index the
    background rows followed by the explained rows.
    """

    def __init__(
        self, fitted: Fitted, background: Background, table: Table, values: Floats
    ) -> None:
        self.fitted, self.background, self.values = fitted, background, values
        self.control_variate: ControlVariate = ComponentControlVariate(fitted)
        self._source_values = np.vstack([background.values.T, values.T])
        source_table = prepend_background(fitted, table)

        def predict(source_rows: Array) -> Floats:
            samples = fitted.schema.mix_rows(source_table, source_rows)
            return cast(Floats, fitted.compute_outputs(samples))

        self.model = BatchEvaluator(predict, MAX_BATCH_ELEMENTS // len(table.columns))

    def evaluate_samples(self, source_rows: Array) -> Floats:
        """Evaluate the residual on samples, as (n_outputs, n_samples)."""
        (outputs,) = self.model.evaluate(source_rows)
        return outputs - self.control_variate.compute_outputs(self._gather_values(source_rows))

    def compute_changes(
        self, base: Array, replacements: Array, indices: Array, features: Array
    ) -> Floats:
        """Compute the residual's changes under perturbations, as (n_outputs, len(indices)).

        `base` and `replacements` are source rows of the same shape. Perturbation k takes the
        feature `features[k]` of the sample `indices[k]` from `replacements` instead of `base`.
        """
        perturbations = Perturbations(base, indices, features, replacements[features, indices])
        base_outputs, outputs = self.model.evaluate(base, perturbations)
        values = self._gather_values(base), self._gather_values(replacements)
        control_changes = self.control_variate.compute_changes(*values, indices, features)
        return outputs - base_outputs[:, indices] - control_changes

    def _gather_values(self, source_rows: Array) -> Floats:
        return cast(Floats, mix_float_columns(self._source_values, source_rows).T)


class ContributionSampler:
    """Continues each explained row's sequence of coalition samples, and counts the evaluations.

    A row's seed is a hash of `seed` and of its values of the features for which `is_used` is True.
    `is_atypical` (n_rows,) is True where the row has a rare value, or the residual heavy tails.
    """

    def __init__(self, residual: Residual, is_used: Array, seed: int) -> None:
        self.residual, self._background = residual, residual.background
        self.ranks = self._background.find_ranks(residual.values, residual.fitted.schema.features)
        low, high, is_rare, _ = self.ranks
        self.seeds = _hash_rows(np.uint64(seed), np.ascontiguousarray((low + high)[:, is_used]))
        self._sample_counts = np.zeros(len(low), np.int64)
        self.evaluation_counts = np.zeros(len(low), np.int64)
        has_tails = self._background.tail_scores is not None
        self.is_atypical = np.asarray(is_rare.any(axis=1) | has_tails)

    def estimate_mean_squares(
        self, rows: Array, counts: Array, mean: Floats, scale: Floats
    ) -> Floats:
        """Average ((residual - mean) / scale) ** 2 over `counts` coalition samples of `rows`.

        Returns shape (n_outputs, len(rows)). Rare values are in every coalition, because the fit is
        least reliable there.
        """
        sums = np.zeros((len(mean), len(rows)))
        for indices, _, batch in self._draw_batches(rows, counts, include_rare=True):
            deviations = self.residual.evaluate_samples(batch.base) - mean[:, None]
            squares = np.square(batch.sample_weights * deviations / scale[:, None])
            sums += [np.bincount(indices, output_squares, len(rows)) for output_squares in squares]
        return sums / np.maximum(counts, 1)

    def sample_contributions(self, rows: Array, counts: Array) -> Iterator[MarginalContributions]:
        """Yield, in batches, `counts[i, j]` new contributions of feature j in the row `rows[i]`."""
        self.evaluation_counts[rows] += counts.sum(axis=1)
        for indices, ordinals, batch in self._draw_batches(rows, counts.max(axis=1)):
            base, replacements, in_coalition, all_weights, _ = batch
            samples, features = np.nonzero(ordinals[:, None] < counts[indices])
            is_added = replacements[features, samples] >= self._background.size
            weights = np.where(is_added, 1, -1) * all_weights[features, samples]
            values = np.zeros((len(self.residual.fitted.labels), len(samples)))
            if len(needed := np.flatnonzero(weights)):
                pairs = samples[needed], features[needed]
                values[:, needed] = self.residual.compute_changes(base, replacements, *pairs)
            sizes = in_coalition.sum(axis=0)[samples] - in_coalition[features, samples]
            yield MarginalContributions(rows[indices[samples]], features, sizes, values * weights)

    def _draw_batches(
        self, rows: Array, counts: Array, include_rare: bool = False
    ) -> Iterator[tuple[Array, Array, CoalitionSamples]]:
        """Draw `counts[i]` new coalition samples of the row `rows[i]`, in batches.

        Yields each sample's index i, its ordinal among that row's new samples, and the samples.
        """
        indices = np.repeat(np.arange(len(rows)), counts)
        ordinals = np.arange(len(indices)) - np.repeat(np.cumsum(counts) - counts, counts)
        sequence_indices = self._sample_counts[rows][indices] + ordinals
        self._sample_counts[rows] += counts
        self.evaluation_counts[rows] += counts
        for start in range(0, len(indices), self._background.batch_size):
            batch = slice(start, start + self._background.batch_size)
            samples = self._draw_samples(
                rows[indices[batch]], sequence_indices[batch], include_rare
            )
            yield indices[batch], ordinals[batch], samples

    def _draw_samples(self, rows: Array, indices: Array, include_rare: bool) -> CoalitionSamples:
        """Draw element `indices[i]` of the sequence of coalition samples of the row `rows[i]`."""
        background = self._background
        in_coalition, *numbers = _draw_coalitions(
            rows, indices, self.seeds, self.is_atypical, background.n_features
        )
        if include_rare:
            in_coalition |= self.ranks.is_rare[rows].T
        absent = background.draw_absent_values(
            in_coalition, rows, self.ranks, RandomNumbers(*numbers)
        )
        has_own_value = in_coalition | (absent.rows != absent.distinct_rows)
        own_rows = (background.size + rows).astype(np.int32)
        base = np.where(has_own_value, own_rows, absent.distinct_rows)
        replacements = np.where(has_own_value, absent.distinct_rows, own_rows)
        return CoalitionSamples(
            base, replacements, in_coalition, absent.weights, absent.sample_weights
        )


@jit
def _hash_rows(seed: np.uint64, keys: Array) -> Array:
    seeds = np.full(len(keys), seed)
    for i in range(len(keys)):
        for key in keys[i]:
            seeds[i] = hash_splitmix64(seeds[i] ^ np.uint64(key))
    return seeds


@jit
def _draw_coalitions(
    rows: Array, indices: Array, seeds: Array, is_atypical: Array, n_features: int
) -> tuple[Array, Array, Floats, Floats]:
    """Return the coalitions' mask (n_features, n_samples), and the fields of `RandomNumbers`."""
    shape = n_features, len(rows)
    in_coalition, states = np.empty(shape, np.bool_), np.empty(shape, np.uint64)
    feature_quantiles, sample_quantiles = np.empty(shape), np.empty(len(rows))
    for i in range(len(rows)):
        seed, index = seeds[rows[i]], indices[i]
        exponent = INCLUSION_EXPONENT / (1 + index / HALVING_SAMPLE_COUNT)
        exponent = 0.0 if is_atypical[rows[i]] else exponent
        t = ((draw_uniform(seed) + index * KRONECKER_STEP_1) % 1) ** (1 / (1 + exponent))
        sample_quantiles[i] = (draw_uniform(hash_splitmix64(~seed)) + index * KRONECKER_STEP_3) % 1
        state = hash_splitmix64(seed + np.uint64(index))
        for j in range(n_features):
            state = hash_splitmix64(state)
            in_coalition[j, i], states[j, i] = draw_uniform(state) < t, state
            point = (
                draw_uniform(hash_splitmix64(seed - np.uint64(j + 1))) + index * KRONECKER_STEP_2
            )
            feature_quantiles[j, i] = point - np.floor(point)
    return in_coalition, states, feature_quantiles, sample_quantiles
