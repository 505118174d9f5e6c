"""Sobol indices of a model whose decomposition is approximate, including the residual.

The reconstruction g has known variances over the whole background, so it is a control variate:
only what the residual r = model - g adds to each variance is sampled.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import split_rows
from stride_anova._utils.quasi_monte_carlo import (
    REPLICATE_COUNT,
    SOBOL_STANDARD_ERROR,
    compute_ratios,
    iterate_replicate_means,
)
from stride_anova.analyses.binned_variances import (
    FEATURE_LIMITS,
    MAX_TABLE_ELEMENTS,
    estimate_binned_variances,
)
from stride_anova.core.decomposition import is_rounding
from stride_anova.core.fitted import Fitted
from stride_anova.sampling.marginal_contributions import Residual
from stride_anova.table import Table

MAX_EVALUATIONS, INITIAL_EVALUATIONS = 2**23, 2**16
MIN_POINTS = 2**8
MAX_STORED_RANKS = 2**27
# An estimate that ends with a larger standard error gives a warning.
WARNING_STANDARD_ERROR = 0.005


class ModelSobolEstimator:
    """Estimator of one output's Sobol indices by feature and by order.

    Each method evaluates the model on at most `max_evaluations` rows. `template` is one row in the
    container that the model takes.
    """

    def __init__(
        self,
        fitted: Fitted,
        template: Table,
        max_evaluations: float,
        report_progress: Callable[[int], Any],
    ) -> None:
        self._decomposition, self._background = fitted.decomposition, fitted.background_distribution
        self._feature_count = self._decomposition.n_features
        template_values = fitted.schema.encode(template)[: self._feature_count]
        self._residual = Residual(fitted, self._background, template, template_values)
        self._max_evaluations = int(min(max_evaluations, MAX_EVALUATIONS))
        self._report_progress = report_progress

    def estimate_total_indices(self) -> Floats:
        """Estimate the total indices, of shape (n_features,), with Jansen's estimator.

        Each feature is sampled until its own standard error is below SOBOL_STANDARD_ERROR.
        """
        decomposition, feature_count = self._decomposition, self._feature_count
        is_active = np.ones(feature_count, bool)

        def compute_statistics(points: Floats, _: int) -> Floats:
            """Sample what r adds to the total variance, and then to each feature's.

            `points` (2 * n_features, n_points) holds the quantiles of two independent samples. The
            result has the shape (1 + n_features, n_points).
            """
            first, second = map(self._select_rows, np.split(points, 2))
            features, columns = np.nonzero((first != second) & is_active[:, None])
            values = self._gather_values(first), self._gather_values(second)
            g_changes = self._residual.control_variate.compute_changes(*values, columns, features)[
                0
            ]
            r_changes = self._residual.compute_changes(first, second, columns, features)[0]
            statistics = np.zeros((1 + feature_count, points.shape[1]))
            statistics[1 + features, columns] = r_changes * (r_changes / 2 + g_changes)
            r_changes = (
                self._residual.evaluate_samples(second)[0]
                - self._residual.evaluate_samples(first)[0]
            )
            first_g, second_g = map(decomposition.compute_output, values)
            statistics[0] = r_changes * (r_changes / 2 + (second_g - first_g))
            self._report_progress(len(columns) + 3 * points.shape[1])
            return statistics

        g_variances = decomposition.compute_variances_by_feature()[:, None]
        indices, errors = np.zeros(feature_count), np.zeros(feature_count)
        point_count = min(INITIAL_EVALUATIONS, self._max_evaluations) // (feature_count + 3)
        point_count = max(MIN_POINTS, point_count - point_count % REPLICATE_COUNT)
        evaluation_count = point_count * (feature_count + 3)
        for means in iterate_replicate_means(
            compute_statistics, 2 * feature_count, point_count, MAX_EVALUATIONS
        ):
            total = decomposition.compute_total_variance() + means[0]
            if is_rounding(abs(total).max(), decomposition.baseline):
                return np.zeros(feature_count)
            estimates = compute_ratios((g_variances + means[1:])[is_active], total)
            indices[is_active], errors[is_active] = estimates
            is_active &= errors > SOBOL_STANDARD_ERROR
            next_count = evaluation_count + point_count * int(is_active.sum() + 3)
            if not is_active.any() or next_count > self._max_evaluations:
                break
            evaluation_count, point_count = next_count, 2 * point_count
        _warn_if_imprecise(errors.max(), evaluation_count)
        return indices.clip(0, 1)

    def estimate_order_indices(self) -> Floats:
        """Estimate the index of each order, of shape (n_orders,).

        The orders go up to 3 or the highest listed one, and a last element holds all higher orders.
        An order's variance is g's, plus r's, plus twice the covariance of r with g's components.
        """
        decomposition, background = self._decomposition, self._background
        subsets, rng = decomposition.subsets, np.random.default_rng(0)
        sizes = np.array([len(subset) for subset in subsets])
        order_count = min(max(sizes.max(), len(FEATURE_LIMITS)) + 1, self._feature_count)
        is_order = (sizes == np.arange(1, order_count + 1)[:, None]).astype(np.float64)
        g_variances = is_order @ decomposition.compute_variances()
        features = np.argsort(-decomposition.compute_variances_by_feature(), kind="stable")
        max_count = min(self._max_evaluations, MAX_STORED_RANKS // self._feature_count)

        def draw_batch(row_count: int) -> tuple[Array, Floats]:
            """Draw ranks (n_features, row_count), and evaluate r and g's sum of each order there.

            The outputs have the shape (1 + n_orders, row_count).
            """
            ranks = rng.integers(background.size, size=(len(features), row_count), dtype=np.int32)
            row_indices = np.take_along_axis(background.order, ranks, axis=1)
            components = decomposition.compute_components(self._gather_values(row_indices), subsets)
            self._report_progress(row_count)
            outputs = np.vstack(
                [self._residual.evaluate_samples(row_indices), is_order @ components]
            )
            return ranks[features].astype(np.uint16), outputs

        batches: list[tuple[Array, Floats]] = []
        row_count, new_count = 0, min(INITIAL_EVALUATIONS // 4, max_count) // 2 * 2
        while True:
            chunks = split_rows(new_count, len(subsets))
            batches += [draw_batch(chunk.stop - chunk.start) for chunk in chunks]
            row_count = new_count = row_count + new_count
            outputs = np.hstack([batch_outputs for _, batch_outputs in batches])
            outputs -= outputs.mean(axis=1, keepdims=True)
            residuals, order_sums = outputs[0], outputs[1:]
            added_variance = residuals * (residuals + 2 * order_sums.sum(axis=0))
            total = g_variances.sum() + added_variance.mean()
            if is_rounding(total, decomposition.baseline):
                return np.zeros(order_count)
            table_std = 2 * residuals.var() * np.sqrt(MAX_TABLE_ELEMENTS / row_count)
            error = np.hypot(added_variance.std(), table_std) / np.sqrt(row_count) / total
            if error <= SOBOL_STANDARD_ERROR or 2 * row_count > max_count:
                break
        _warn_if_imprecise(error, row_count)

        sorted_values = np.take_along_axis(background.values, background.order, axis=1)[features]
        ranks = np.hstack([batch_ranks for batch_ranks, _ in batches])
        variances = g_variances + 2 * order_sums @ residuals / row_count
        binned = estimate_binned_variances(sorted_values, ranks, residuals)[:order_count]
        variances[: len(binned)] += binned
        variances[-1] = total - variances[:-1].sum()
        variances = np.maximum(variances, 0)
        return np.asarray(variances / variances.sum())

    def _select_rows(self, quantiles: Floats) -> Array:
        """Select the background row index at each of `quantiles` (n_features, n_rows)."""
        ranks = (quantiles * self._background.size).astype(np.intp)
        return np.take_along_axis(self._background.order, ranks, axis=1)

    def _gather_values(self, row_indices: Array) -> Floats:
        return np.take_along_axis(self._background.values, row_indices, axis=1)


def _warn_if_imprecise(standard_error: float, evaluation_count: int) -> None:
    if standard_error > WARNING_STANDARD_ERROR:
        warnings.warn(
            f"The Sobol indices have a standard error of up to {standard_error:.3f}: sampling "
            f"stopped at its limit, after {evaluation_count:,} model evaluations.",
            stacklevel=6,
        )


def count_min_evaluations(feature_count: int) -> int:
    """Count the minimum model evaluations with which both kinds of index can be estimated."""
    return MIN_POINTS * (feature_count + 3)
