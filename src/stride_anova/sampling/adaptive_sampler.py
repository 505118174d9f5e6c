"""Sample each row in rounds, until its error is within the tolerance or its budget is exhausted.

A row's *efficiency error* is its residual minus the sum of its estimated Shapley values. It is
distributed over the features in proportion to their variances, so that the estimates sum exactly.
"""

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.sampling.contribution_regression import MIN_VARIANCE, ContributionRegression
from stride_anova.sampling.marginal_contributions import ContributionSampler
from stride_anova.sampling.residual_statistics import ResidualStatistics

# The coalition samples that screen a row, and each feature's samples in the first round. The second
# number applies to an atypical row.
SCREENING_SAMPLES, FIRST_ROUND_SAMPLES = (6, 24), (3, 16)
# The squared norm of the residual's Shapley values over its mean square in screening: the expected
# ratio, and the one assumed in deciding that a row needs no more samples.
EXPECTED_NORM_RATIO, CONSERVATIVE_NORM_RATIO = 0.5, 0.8
# A row whose own residual has a larger z-score has an effect that the fit missed, in any features.
OUTLIER_Z_THRESHOLD = 4
MIN_ROUND_GROWTH, MAX_ROUND_GROWTH = 1.25, 2.5
# The efficiency error is one observation of a row's variance, beside a prior of this sample size.
# A z-score above the threshold indicates an effect that no sample has found yet.
EFFICIENCY_PRIOR_SIZE, EFFICIENCY_Z_THRESHOLD = 6, 3
# The weight of the error from rare background values that were not sampled, which is O(1 / n).
UNSAMPLED_VARIANCE_WEIGHT = 0.5
# A step function's residual is sparse, so the rows that stop first are those whose samples missed
# its steps. That adds this weight on its variance, up to a multiple of the allowed squared error.
STEP_VARIANCE_WEIGHT, MAX_STEP_VARIANCE_RATIO = 9.0, 4.0
# The features' variances are noisier than their sum, so they are shrunk toward their mean.
VARIANCE_SHRINKAGE = 0.2
# The least fraction of the allowed squared error that remains after the control variate's.
MIN_ERROR_FRACTION = 0.5


class AdaptiveSampler:
    """Estimates the residual's Shapley values for consecutive `rows` of `sampler`.

    `control_attributions` and `control_variances` belong to the control variate, and have shape
    (n_outputs, n_rows, n_features). `residuals` has shape (n_outputs, n_rows). `budget` is the
    maximum number of model evaluations for each row. If `statistics.tolerance` is 0, all of it is
    divided evenly among the features.

    Internally, `active` indexes `rows`, and values are in units of `statistics.output_scale`.
    """

    def __init__(
        self,
        sampler: ContributionSampler,
        rows: Array,
        control_attributions: Floats,
        control_variances: Floats,
        residuals: Floats,
        statistics: ResidualStatistics,
        budget: int,
    ) -> None:
        self._sampler, self._rows = sampler, rows
        self._statistics, self._budget = statistics, budget
        shape, self._scale = control_attributions.shape, statistics.output_scale[:, None]
        self._control_attributions = control_attributions / self._scale[..., None]
        self._control_variances = control_variances
        self._residuals = (residuals - statistics.mean[:, None]) / self._scale
        self._can_vary = sampler.ranks.probability_distinct[rows] > 0
        self._fractions = self._compute_expected_fractions()
        self._regression = ContributionRegression(*shape)
        self._means, self._variances = np.zeros(shape), np.zeros(shape)
        self._efficiency_weights = self._fractions.copy()

    def estimate_attributions(self) -> tuple[Floats, Floats, Array]:
        """Sample the rows, and return their residual attributions, variances and budget flags.

        The first two have shape (n_outputs, n_rows, n_features), and the variances are in units of
        `statistics.output_scale` squared. The flags, of shape (n_outputs, n_rows), are True where
        the budget was exhausted before the error was within the tolerance.
        """
        if tolerance := self._statistics.tolerance:
            is_exhausted = self._sample_adaptively()
            # Sampling aims below the tolerance, so a row that stopped early may still be within it.
            squared_norms = np.square(self._control_attributions + self._means).sum(axis=-1)
            squared_errors = (self._control_variances + self._variances).sum(axis=-1)
            is_exhausted &= squared_errors > tolerance**2 * squared_norms
        else:
            is_exhausted = np.zeros(self._residuals.shape, bool)
            sample_cost = 1 + self._can_vary.sum(axis=1, keepdims=True)
            counts = self._can_vary * (self._budget // sample_cost)
            self._sample_round(np.arange(len(self._rows)), counts)
        return self._means * self._scale[..., None], self._compute_total_variances(), is_exhausted

    def _sample_adaptively(self) -> Array:
        """Run all rounds. Return whether each error, (n_outputs, n_rows), is still too large."""
        is_imprecise, counts = self._screen_rows()
        active = np.arange(len(self._rows))
        while True:
            needs_samples = is_imprecise[:, active].any(axis=0)
            active, counts = self._clip_to_budget(active[needs_samples], counts[needs_samples])
            if not len(active):
                return is_imprecise
            noise, excess = self._sample_round(active, counts)
            is_imprecise[:, active], counts = self._allocate_samples(active, noise, excess)

    def _compute_total_variances(self) -> Floats:
        """Add the variances due to the baseline, a subsample, and unsampled background values."""
        statistics, counts = self._statistics, self._regression.counts + SCREENING_SAMPLES[0]
        baseline = statistics.mean_variance[:, None, None] * np.square(self._efficiency_weights)
        equal_fractions, variance = (
            _normalize_sums(np.sign(self._fractions)),
            statistics.variance[:, None],
        )
        unsampled = UNSAMPLED_VARIANCE_WEIGHT * variance[..., None] * self._fractions
        if self._sampler.residual.fitted.get_sampling_rows().has_steps:
            max_variance = MAX_STEP_VARIANCE_RATIO * self._compute_max_squared_errors(slice(None))
            step_variance = STEP_VARIANCE_WEIGHT * np.minimum(variance, max_variance)
            unsampled += step_variance[..., None] * equal_fractions
        unsampled /= np.square(counts)
        uniform = equal_fractions * self._variances.sum(axis=-1, keepdims=True)
        sampled = VARIANCE_SHRINKAGE * uniform + (1 - VARIANCE_SHRINKAGE) * self._variances
        subsample = statistics.subsample_variance[:, None, None] * self._fractions
        return sampled + baseline + subsample + unsampled

    def _compute_expected_fractions(self) -> Floats:
        """Divide each row's residual among its features. Unused ones get 0, unless all would."""
        fractions = self._statistics.feature_fractions[:, None] * self._can_vary
        fallback = self._can_vary | ~self._can_vary.any(axis=1, keepdims=True)
        return _normalize_sums(np.where(fractions.any(axis=-1, keepdims=True), fractions, fallback))

    def _compute_max_squared_errors(self, active: Array | slice) -> Floats:
        """Compute the squared errors at which sampling stops, as (n_outputs, n_active)."""
        attributions = self._control_attributions[:, active] + self._means[:, active]
        total = self._statistics.compute_max_squared_errors(attributions)
        remaining = total - self._control_variances[:, active].sum(axis=-1)
        return np.maximum(remaining, MIN_ERROR_FRACTION * total)

    def _screen_rows(self) -> tuple[Array, Array]:
        """Initialize the estimates from the residual's magnitude on a few coalition samples.

        Returns whether each error (n_outputs, n_rows) may be too large, and the sample counts
        (n_rows, n_features) of the first round.
        """
        mean, scale = self._statistics.mean, self._statistics.output_scale
        is_rare, fractions = self._sampler.ranks.is_rare[self._rows], self._fractions
        is_atypical = self._sampler.is_atypical[self._rows]
        counts = np.minimum(np.take(SCREENING_SAMPLES, is_atypical), self._budget // 4)
        squares = self._sampler.estimate_mean_squares(self._rows, counts, mean, scale)
        squares = (squares * counts + np.square(self._residuals)) / (counts + 1)
        self._means[:] = fractions * self._residuals[..., None]
        self._variances[:] = EXPECTED_NORM_RATIO * squares[..., None] * fractions * (1 - fractions)
        max_errors = self._compute_max_squared_errors(slice(None))
        is_imprecise = (CONSERVATIVE_NORM_RATIO * squares > max_errors) & self._can_vary.any(axis=1)
        max_squares = OUTLIER_Z_THRESHOLD**2 * self._statistics.variance[:, None]
        exceeds_threshold = np.square(self._residuals) > np.maximum(max_squares, max_errors)
        is_outlier = np.asarray(exceeds_threshold.any(axis=0))
        # An explainer from an earlier release reproduces the attributions that it gave then.
        is_outlier &= not self._sampler.residual.fitted.is_earlier_kernel_fit
        is_imprecise |= is_outlier & self._can_vary.any(axis=1)
        is_sampled = (fractions.any(axis=0) | is_rare | is_outlier[:, None]) & self._can_vary
        counts = np.take(FIRST_ROUND_SAMPLES, is_atypical | is_outlier)
        return is_imprecise, is_sampled * counts[:, None]

    def _sample_round(self, active: Array, counts: Array) -> tuple[Floats, Floats]:
        """Draw `counts` (n_active, n_features) marginal contributions, and update the estimates.

        Returns the noise variance of one sample, as (n_outputs, n_active, n_features), and the
        squared efficiency error in excess of the z-score threshold, as (n_outputs, n_active).
        """
        for samples in self._sampler.sample_contributions(self._rows[active], counts):
            rows, values = samples.rows - self._rows[0], samples.values / self._scale
            self._regression.add_samples(samples._replace(rows=rows, values=values))
        fractions = self._fractions[:, active]
        means, variances, noise = self._regression.estimate_attributions(active, fractions)
        # If no sample shows noise, the expected fractions distribute the efficiency error.
        is_noisy = variances > MIN_VARIANCE**0.75
        variances = np.where(is_noisy, variances, MIN_VARIANCE**0.5 * fractions)
        row_variances = variances.sum(axis=-1, keepdims=True)
        weights = variances / row_variances
        error = self._residuals[:, active, None] - means.sum(axis=-1, keepdims=True)
        error_variance = row_variances + self._statistics.mean_variance[:, None, None]
        excess = np.maximum(np.square(error) - EFFICIENCY_Z_THRESHOLD**2 * error_variance, 0)
        squared_z_score = (np.square(error) - excess) / error_variance
        inflation = (EFFICIENCY_PRIOR_SIZE + squared_z_score) / (EFFICIENCY_PRIOR_SIZE + 1)
        self._means[:, active] = means + error * weights
        self._variances[:, active] = inflation * variances * (1 - weights) + excess * weights
        self._efficiency_weights[:, active] = weights
        return noise, excess[..., 0]

    def _allocate_samples(
        self, active: Array, noise: Floats, excess: Floats
    ) -> tuple[Array, Array]:
        """Plan the next round from the results of `_sample_round`, by Neyman allocation.

        Returns whether each error (n_outputs, n_active) is too large, and the sample counts
        (n_active, n_features). A row that violates efficiency samples all its features equally.
        """
        max_errors, can_vary = self._compute_max_squared_errors(active), self._can_vary[active]
        violates_efficiency = np.asarray((excess > max_errors / 2).any(axis=0))
        error_ratios = self._variances[:, active].sum(axis=-1) / max_errors
        growth = np.clip(error_ratios.max(axis=0), MIN_ROUND_GROWTH, MAX_ROUND_GROWTH)[:, None]
        counts = self._regression.counts[active]
        total = counts.sum(axis=1, keepdims=True)
        allocation = _normalize_sums(
            np.sqrt((noise / max_errors[..., None]).max(axis=0)) * can_vary
        )
        deficits = _normalize_sums(np.maximum(allocation * total * growth - counts, 0))
        deficits[violates_efficiency] = _normalize_sums(can_vary[violates_efficiency].astype(float))
        new_counts = np.ceil(deficits * total * (growth - 1) - 0.3 * ~violates_efficiency[:, None])
        new_counts = np.maximum(new_counts, deficits == deficits.max(axis=1, keepdims=True))
        return error_ratios > 1, new_counts.astype(np.int64)

    def _clip_to_budget(self, active: Array, counts: Array) -> tuple[Array, Array]:
        """Scale `counts` down to each row's remaining budget, and drop the rows with no samples."""
        costs = counts.sum(axis=1) + counts.max(axis=1, initial=0)
        remaining = self._budget - self._sampler.evaluation_counts[self._rows[active]]
        counts = counts * np.minimum(remaining, costs)[:, None] // np.maximum(costs, 1)[:, None]
        has_samples = counts.any(axis=1)
        return active[has_samples], counts[has_samples]


def _normalize_sums(values: Floats) -> Floats:
    """Divide by the sum over the last axis, where that sum is positive."""
    total = values.sum(axis=-1, keepdims=True)
    return values / np.where(total > 0, total, 1)
