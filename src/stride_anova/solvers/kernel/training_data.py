"""All the model evaluations of a fit, which its outputs and stages share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array
from stride_anova.core.background import Background
from stride_anova.core.batch_evaluation import BatchEvaluator, Perturbations
from stride_anova.solvers.kernel import screening
from stride_anova.solvers.kernel.determinism import REPEATED_ROW_COUNT, check_repeated_outputs
from stride_anova.solvers.kernel.ice_curves import IceCurves
from stride_anova.solvers.kernel.outliers import InlierRange, compute_mean_and_std
from stride_anova.solvers.kernel.stages import StageConfig

VALIDATION_FRACTION, MIN_ROWS_FOR_VALIDATION = 0.2, 10
# Synthetic training samples for each synthetic validation sample, and for each one from an outlier.
SAMPLES_PER_VALIDATION_SAMPLE, SAMPLES_PER_OUTLIER_SAMPLE = 2, 2
# Later stages draw rows in proportion to their weight plus this multiple of their error fraction.
ERROR_WEIGHT = 0.3
MAX_CURVES = 128


class EvaluatedSamples(NamedTuple):
    source_rows: Array  # (n_features, n_samples)
    outputs: Array  # (n_outputs, n_samples)

    def prepend_samples(self, source_rows: Array, outputs: Array) -> "EvaluatedSamples":
        source_rows = np.hstack([source_rows, self.source_rows])
        return EvaluatedSamples(source_rows, np.hstack([outputs, self.outputs]))


class TrainingData:
    """The background's rows, split for training and validation, and synthetic samples from each.

    `category_counts` is 0 for a numeric feature. `outputs` (n_outputs, n_rows) holds the model's
    outputs on the rows, and is evaluated if None. The evaluations of the first `stage` share one
    call. Outputs are standardized by the inliers' `mean` and `std`, of shape (n_outputs, 1), before
    any conversion to float32, so that no offset or scale loses precision.
    """

    def __init__(
        self,
        background: Background,
        category_counts: Array,
        model: BatchEvaluator,
        outputs: Array | None,
        stage: StageConfig,
        rng: np.random.Generator,
    ) -> None:
        self.background, self.category_counts = background, category_counts
        self._model, self._rng, self.weights = model, rng, background.probabilities
        n_features, n_rows = background.values.shape
        self.shuffled_rows = background.shuffle_rows(rng)
        n_validation = int(VALIDATION_FRACTION * n_rows) if n_rows >= MIN_ROWS_FOR_VALIDATION else 0
        self.validation_rows, self.train_rows = np.split(self.shuffled_rows, [n_validation])
        self.curves: IceCurves | None = None
        self._unchecked_rows = self.shuffled_rows[:REPEATED_ROW_COUNT]

        real = self.to_source_rows(np.arange(n_rows if outputs is None else 0))
        budget = model.remaining_evaluations - real.shape[1]
        count, n_screening = stage.allocate_budget(budget, n_features, 0)
        replacement_rows = background.draw_rows(self.shuffled_rows, max(count + 1, n_rows), rng)
        train, validation = self._draw_synthetic_samples(count, replacement_rows, self.weights)
        perturbations = screening.create_perturbations(train, replacement_rows, n_screening)
        groups = train, validation, perturbations, real
        results = model.evaluate(*groups) if outputs is None or count else [outputs[:, :0]] * 4
        train_outputs, validation_outputs, perturbed_outputs, real_outputs = results
        self.outputs = real_outputs if outputs is None else outputs
        self.synthetic_train = EvaluatedSamples(train, train_outputs)
        self.synthetic_validation = EvaluatedSamples(validation, validation_outputs)
        all_outputs = np.hstack([self.outputs, train_outputs])
        self.inliers = InlierRange(all_outputs)
        self.mean, self.std = compute_mean_and_std(self.inliers.replace_outliers(all_outputs))
        self.robust_weights = self.inliers.compute_robust_weights(self.outputs)
        self.screening = screening.Screening.create_uniform(n_features)
        if count:
            self._screen_features(perturbations, perturbed_outputs, replacement_rows)
            self._add_outlier_samples(count, replacement_rows)

    def to_source_rows(self, rows: Array) -> Array:
        """Return the source rows of the unmodified background `rows`."""
        return np.broadcast_to(rows.astype(np.int32), (self.background.n_features, len(rows)))

    def prepare_stage(self, stage: StageConfig, row_errors: Array) -> bool:
        """Add the samples of a later `stage`, favoring rows with large `row_errors` (n_rows,).

        Returns False, and adds nothing, if the budget allows too few new samples.
        """
        background, n_existing = self.background, self.synthetic_train.outputs.shape[1]
        budget = self._model.remaining_evaluations
        count, _ = stage.allocate_budget(budget, background.n_features, n_existing)
        if count < n_existing // 2:
            return False
        weights = self.weights + ERROR_WEIGHT * row_errors / (row_errors.sum() or 1)
        # The regression takes a prefix of this weighted shuffle.
        keys = self._rng.exponential(size=len(self.train_rows)) / weights[self.train_rows]
        self.train_rows = self.train_rows[np.argsort(keys)]
        n_replacements = max(count, background.size)
        replacement_rows = background.draw_rows(self.shuffled_rows, n_replacements, self._rng)
        train, validation = self._draw_synthetic_samples(count, replacement_rows, weights)
        outputs = self._model.evaluate(train, validation)
        self.synthetic_train = self.synthetic_train.prepend_samples(train, outputs[0])
        self.synthetic_validation = self.synthetic_validation.prepend_samples(
            validation, outputs[1]
        )
        self._add_outlier_samples(count, replacement_rows)
        if self.curves:
            self.screening = self.curves.refine_screening(self.screening.importances)
        return True

    def evaluate_curves(self, slot_rows: Array, stage: StageConfig) -> IceCurves | None:
        """Evaluate and store ICE curves, or None if the budget does not allow one.

        `slot_rows` (n_features, max_slots) has the row that supplies each slot's value, or -1. The
        curves start from synthetic samples, preferably inliers.
        """
        is_outlier = self.inliers.find_outlier_samples(self.synthetic_train.outputs)
        starts = np.argsort(is_outlier, kind="stable")[:MAX_CURVES]
        features, slots = np.nonzero(slot_rows >= 0)
        rows, n_points = slot_rows[features, slots], max(len(features), 1)
        count = max(stage.curve_evaluations // n_points, stage.min_curves)
        count = min(count, len(starts), self._model.remaining_evaluations // n_points)
        self.curves = None
        if count and len(features):
            base = self.synthetic_train.source_rows.take(starts, axis=1)
            points = np.tile(np.arange(count), n_points), features.repeat(count), rows.repeat(count)
            (outputs,) = self.evaluate_with_repeats(Perturbations(base, *points))
            outputs = (outputs / self.std).reshape(-1, n_points, count)
            self.curves = IceCurves(features, self.background.values[features, rows], outputs)
        return self.curves

    def evaluate_with_repeats(self, *groups: Perturbations) -> list[Array]:
        """Return the outputs of `groups`. The first call also checks the model's determinism.

        That evaluates a few background rows again, as far as the budget allows.
        """
        budget = self._model.remaining_evaluations - sum(group.shape[1] for group in groups)
        rows = self._unchecked_rows[: max(budget, 0)]
        self._unchecked_rows = rows[:0]
        if not (groups or len(rows)):
            return []
        *outputs, repeated_outputs = self._model.evaluate(*groups, self.to_source_rows(rows))
        check_repeated_outputs(self.outputs[:, rows], repeated_outputs, self.std)
        return outputs

    def compute_row_errors(self, predictions: Array) -> Array:
        """Compute each row's contribution to 1 - R², averaged over the outputs, as (n_rows,)."""
        errors = np.square((self.outputs - predictions) / self.std * self.robust_weights)
        return (errors / self._output_variances[:, None]).mean(axis=0) * self.weights

    def compute_validation_scores(
        self, output: int, rows: Array, errors: Array
    ) -> tuple[float, float]:
        """Return the validation R², and the mean error on the synthetic validation samples.

        `errors` holds the weighted squared errors on `rows`, followed by those on the synthetic
        samples. The R² is the larger of the two sets', because each can only be too low: the rows'
        if the model was trained on them, and the synthetic samples' if they are far from the data.
        """
        variance = self._output_variances[output]
        row_error = errors[: len(rows)].sum() / (self.weights[rows].sum() * len(self.weights))
        if len(errors) == len(rows):
            return 1 - row_error / variance, np.inf
        synthetic_error = errors[len(rows) :].mean()
        # The output variance of new rows lies between that of training rows and synthetic samples.
        outputs = self.inliers.replace_outliers(self.synthetic_validation.outputs) / self.std
        new_variance = np.sqrt(variance * max(np.var(outputs[output]), 1e-12))
        return 1 - min(row_error / variance, synthetic_error / new_variance), synthetic_error

    @cached_property
    def _output_variances(self) -> Array:
        outputs = (self.inliers.replace_outliers(self.outputs) - self.mean) / self.std
        outputs -= (outputs * self.weights).sum(axis=1, keepdims=True)
        return np.maximum((np.square(outputs) * self.weights).sum(axis=1), 1e-12)

    def _draw_synthetic_samples(
        self, count: int, replacement_rows: Array, train_weights: Array
    ) -> list[Array]:
        """Draw the source rows of `count` training samples, and of their validation samples."""
        background, rng = self.background, self._rng
        n_validation = count // SAMPLES_PER_VALIDATION_SAMPLE if len(self.validation_rows) else 0
        train = background.draw_rows(self.train_rows, count, rng, train_weights)
        validation = background.draw_rows(self.validation_rows, n_validation, rng)
        return [background.mix_rows(rows, replacement_rows, rng) for rows in (train, validation)]

    def _add_outlier_samples(self, n_new_samples: int, replacement_rows: Array) -> None:
        """Oversample outliers, because their interactions shift every row's attributions."""
        robust_weights = self.robust_weights.min(axis=0)
        outliers, weights = np.flatnonzero(robust_weights < 1), self.weights / robust_weights
        max_count = self._model.remaining_evaluations // 4
        if len(outliers) and (count := min(n_new_samples // SAMPLES_PER_OUTLIER_SAMPLE, max_count)):
            rows = self.background.draw_rows(outliers, count, self._rng, weights)
            samples = self.background.mix_rows(rows, replacement_rows, self._rng)
            (outputs,) = self._model.evaluate(samples)
            mask = self.inliers.find_outlier_samples(outputs)
            self.synthetic_train = self.synthetic_train.prepend_samples(
                samples[:, mask], outputs[:, mask]
            )

    def _screen_features(self, samples: Perturbations, outputs: Array, replacements: Array) -> None:
        base, base_outputs = self.synthetic_train
        old_outputs = base_outputs[:, samples.base_indices]
        weights = np.minimum(*map(self.inliers.compute_robust_weights, (old_outputs, outputs)))
        changes = (outputs - old_outputs) / self.std * weights
        self.screening = screening.Screening.from_changes(self.background.values, samples, changes)
        if len(inactive := np.flatnonzero(self.screening.importances == 0)):
            half = slice(base.shape[1] // 2 + 1)
            self.screening.importances[inactive] = screening.estimate_rare_importances(
                self._model, inactive, base[:, half], base_outputs[:, half], replacements, self.std
            )
