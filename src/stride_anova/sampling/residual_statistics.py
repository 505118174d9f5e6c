"""Statistics that all explained rows share: the residual's moments and the stopping threshold."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.core.background import Background
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE

PILOT_SIZE = 256  # the first samples of the residual, and the rows for the medians
# Error estimates are noisy, so sampling aims at this fraction of the tolerance.
TOLERANCE_SAFETY_FACTOR = 0.9
MIN_ERROR = 1e-10  # relative to `output_scale`
# The baseline's standard error may be this fraction of the median row's allowed error.
BASELINE_ERROR_FRACTION = 0.2
# The residual's mean is shrunk toward 0 by a prior of this sample size, which widens once the
# sample mean has a z-score above MEAN_Z_THRESHOLD.
PRIOR_SAMPLE_SIZE, MEAN_Z_THRESHOLD = 50, 4
# One outlier in the background offsets every row's attributions, which would inflate the allowed
# error. So a squared norm is at most this multiple of the squared distance to the median.
MAX_OFFSET_RATIO = 4
# Rows with large norms dominate a table's error, so the allowed error grows only above this
# multiple of `median_squared_norm`.
LARGE_NORM_RATIO = 2
# Lower bound on a row's squared norm, as a fraction of `median_squared_norm`. Without it, a
# relative tolerance needs unbounded samples for rows with near-zero attributions.
MIN_RELATIVE_SQUARED_NORM = 0.1
# The weight of main effects, relative to interactions, in predicting a feature's residual.
MAIN_EFFECT_WEIGHT = 0.2


@dataclass(frozen=True)
class ResidualStatistics:
    """Statistics of each output. Those after `mean` are in units of `output_scale`."""

    tolerance: float  # 0 for a fixed budget
    output_scale: Floats  # (n_outputs,)
    mean: Floats  # of the residual: (n_outputs,)
    mean_variance: Floats  # the squared standard error of `mean`: (n_outputs,)
    variance: Floats  # of the residual, times its importance weight: (n_outputs,)
    subsample_variance: Floats  # the part of `mean_variance` due to a subsample: (n_outputs,)
    median_attributions: Floats  # (n_outputs, n_features)
    median_squared_norm: Floats  # of a row's attributions: (n_outputs,)
    feature_fractions: Floats  # the expected division of the residual: (n_outputs, n_features)

    @property
    def is_used(self) -> Array:
        """Whether any decomposition depends on each feature, of shape (n_features,)."""
        return np.asarray(self.feature_fractions.any(axis=0))

    def compute_max_squared_errors(self, attributions: Floats) -> Floats:
        """Compute the squared errors at which sampling stops, as (n_outputs, n_rows).

        `attributions` has shape (n_outputs, n_rows, n_features), in units of `output_scale`.
        """
        median = self.median_squared_norm[:, None]
        squared_norms, robust = _compute_squared_norms(attributions, self.median_attributions)
        clipped = np.clip(squared_norms, MIN_RELATIVE_SQUARED_NORM * median, median)
        effective = np.where(median > 0, np.maximum(robust / LARGE_NORM_RATIO, clipped), robust)
        return (TOLERANCE_SAFETY_FACTOR * self.tolerance) ** 2 * effective + MIN_ERROR**2


def estimate_residual_statistics(
    fitted: Fitted,
    evaluate_residual: Callable[[Array], Floats],
    tolerance: float,
    budget: int,
    rng: np.random.Generator,
) -> ResidualStatistics:
    """Sample the residual until its mean is precise enough for `tolerance`.

    `evaluate_residual` maps source rows to an array of shape (n_outputs, n_samples). It is given at
    most `budget` samples, and exactly that many if `tolerance` is 0 and the mean is unknown.
    """
    decompositions, background = fitted.decompositions.values(), fitted.background_distribution
    stored_sample = Background(fitted.background[: background.n_features])
    values = stored_sample.values[:, stored_sample.shuffle_rows(rng)[:PILOT_SIZE]]
    attributions = np.array(
        [decomposition.compute_attributions(values).T for decomposition in decompositions]
    )

    def sample_residuals(count: int) -> Floats:
        count = min(count, background.batch_size)
        if background.is_joint and background.tail_scores is None:
            # The mean is known, and whole rows understate the variance: the fit has seen them.
            return evaluate_residual(background.draw_coalition_samples(count, rng))
        source_rows, weights = background.draw_weighted_samples(count, rng)
        return evaluate_residual(source_rows) * weights

    residuals = sample_residuals(min(PILOT_SIZE, budget) if tolerance else budget)
    scale = np.maximum(np.abs(attributions).max(axis=(1, 2)), np.abs(residuals).max(axis=1))
    baselines = np.abs([decomposition.baseline for decomposition in decompositions])
    scale = np.where(scale > 0, scale, np.where(baselines > 0, baselines, 1))
    attributions /= scale[:, None, None]
    medians = np.median(attributions, axis=1)
    _, squared_norms = _compute_squared_norms(attributions, medians)
    # Attributions that sum to a residual r have a squared norm of at least r² / n_features.
    squares = np.median(np.square((residuals - residuals[:, :1]) / scale[:, None]), axis=1)
    squared_norm = np.maximum(np.median(squared_norms, axis=1), squares / len(values) / 2)
    max_mean_variance = (BASELINE_ERROR_FRACTION * tolerance) ** 2 * squared_norm + 1e-24
    while True:
        scaled, count = residuals / scale[:, None], residuals.shape[1]
        mean_variance = scaled.var(axis=1, ddof=1) / count
        is_precise = tolerance and (mean_variance <= max_mean_variance).all()
        if count >= budget or is_precise or background.is_joint:
            break
        residuals = np.hstack([residuals, sample_residuals(min(count, budget - count))])
    mean, variance = scaled.mean(axis=1), mean_variance * count
    excess_square = np.square(mean) - MEAN_Z_THRESHOLD**2 * mean_variance
    prior_variance = np.maximum(variance / PRIOR_SAMPLE_SIZE, excess_square)
    shrinkage = prior_variance / np.maximum(prior_variance + mean_variance, 1e-300)
    if background.is_joint:  # the baseline is the mean output, so the residual's mean is 0
        shrinkage[:] = 0
    subsample_variance = _estimate_subsample_variance(fitted, variance, scale)
    mean, mean_variance = shrinkage * mean * scale, shrinkage * mean_variance + subsample_variance
    fractions = np.array(list(map(_predict_feature_fractions, decompositions)))
    moments = mean, mean_variance, variance, subsample_variance
    return ResidualStatistics(tolerance, scale, *moments, medians, squared_norm, fractions)


def _estimate_subsample_variance(fitted: Fitted, variance: Floats, scale: Floats) -> Floats:
    """Estimate the variance of the residual's mean due to the rows that the sampler lacks."""
    if (rows := fitted.sampling_rows) is not None:
        return np.square(
            np.array([rows.subsample_errors[label] for label in fitted.labels]) / scale
        )
    if not fitted.is_earlier_kernel_fit or fitted.background.shape[1] < BACKGROUND_SAMPLE_SIZE:
        return np.zeros(len(scale))
    warnings.warn(
        f"This explainer holds only a sample of {BACKGROUND_SAMPLE_SIZE:,} background rows, as "
        "earlier releases saved. If the model's outputs have heavy tails, standard_errors is too "
        "small. Fit the explainer again to sample from the whole background.",
        stacklevel=6,
    )
    return variance / BACKGROUND_SAMPLE_SIZE


def _compute_squared_norms(attributions: Floats, medians: Floats) -> tuple[Floats, Floats]:
    """Return each row's squared norm (n_outputs, n_rows), and the same with offsets limited."""
    squared_norms = np.square(attributions).sum(axis=-1)
    squared_distances = np.square(attributions - medians[:, None]).sum(axis=-1)
    return squared_norms, np.minimum(squared_norms, MAX_OFFSET_RATIO * squared_distances)


def _predict_feature_fractions(decomposition: Decomposition) -> Floats:
    """Predict each feature's fraction of the residual from the variances of its components."""
    variances, n_features = decomposition.compute_variances(), decomposition.n_features
    if not np.isfinite(variances).all():  # outputs above 1e154 overflow when squared
        return np.zeros(n_features)
    discounts = (1 - MAIN_EFFECT_WEIGHT) * variances[:n_features]
    # The square root accounts for weak features having the larger relative errors.
    weights = np.sqrt(decomposition.compute_variances_by_feature() - discounts)
    return weights / (weights.sum() or 1)
