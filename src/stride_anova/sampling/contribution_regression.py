"""Estimate the residual's Shapley values and their variances from marginal contributions.

An interaction of order k enters a feature's marginal contribution only if the coalition includes
its other k - 1 features, and adds 1 / k of its value to the feature's Shapley value. So the
contributions are regressed on the probability of that inclusion, for a few orders k. The regression
is Bayesian: the prior stabilizes the estimate from few samples, and has no effect on many.
"""

from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array, Floats
from stride_anova.sampling.marginal_contributions import MarginalContributions

ORDERS = np.array([1, 2, 3, 5, 9])
# A mixture of three priors: high-order interactions, low-order ones, and an effect that the fit
# missed. Each has the variance of each order's coefficient, relative to the noise variance.
PRIORS = np.array([[0.005, 0.05, 0.2, 0.2, 0.1], [0.1, 0.4, 0.3, 0.1, 0.05], [300, 10, 3, 1, 1]])
PRIOR_PROBABILITIES = np.array([0.6, 0.35, 0.05])
# A feature's noise variance is shrunk toward its expected fraction of the row's, with the weight of
# POOLED_SAMPLE_SIZE samples. That target is at most MAX_POOLED_RATIO times its own mean square.
POOLED_SAMPLE_SIZE, MAX_POOLED_RATIO = 6, 30
MIN_VARIANCE = 1e-200


class SufficientStatistics(NamedTuple):
    """The sums of one regression for each (row, feature) pair, with design X and targets y."""

    counts: Array  # (n_pairs,)
    grams: Array  # the lower triangle of X'X: (n_pairs, n_orders, n_orders)
    moments: Array  # X'y: (n_outputs, n_pairs, n_orders)
    squares: Array  # y'y: (n_outputs, n_pairs)


class ContributionRegression:
    """One regression for each row and feature. `counts` (n_rows, n_features) counts its samples."""

    def __init__(self, n_outputs: int, n_rows: int, n_features: int) -> None:
        self._orders = ORDERS[: np.searchsorted(ORDERS, n_features, "right")]
        n_orders, n_pairs, sizes = len(self._orders), n_rows * n_features, np.arange(n_features)
        # The probability that a coalition includes k - 1 given features, by its size and order k.
        ratios = np.maximum(sizes[:, None] - sizes[: self._orders[-1] - 1], 0)
        ratios = ratios / (n_features - 1 - sizes[: self._orders[-1] - 1])
        probabilities = np.column_stack([np.ones(n_features), ratios.cumprod(axis=1)])
        self._design = np.ascontiguousarray(probabilities[:, self._orders - 1])
        self.counts = np.zeros((n_rows, n_features), np.int64)
        grams, squares = np.zeros((n_pairs, n_orders, n_orders)), np.zeros((n_outputs, n_pairs))
        moments = np.zeros((n_outputs, n_pairs, n_orders))
        self._statistics = SufficientStatistics(self.counts.ravel(), grams, moments, squares)

    def add_samples(self, samples: MarginalContributions) -> None:
        pairs = samples.rows * self.counts.shape[1] + samples.features
        targets = np.ascontiguousarray(samples.values)
        _accumulate_statistics(
            self._statistics, pairs, self._design, samples.coalition_sizes, targets
        )

    def estimate_attributions(
        self, rows: Array, fractions: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the posterior means, their variances, and the noise variances of one sample.

        `fractions` is each feature's expected fraction of its row's noise variance. It and the
        results have shape (n_outputs, len(rows), n_features).
        """
        counts = self.counts[rows]
        pairs = (rows[:, None] * counts.shape[1] + np.arange(counts.shape[1])).ravel()
        results = _solve_regressions(self._statistics, pairs, PRIORS, 1 / self._orders)
        means, explained_squares, variances, log_determinants = (
            array.reshape(len(PRIORS), -1, *counts.shape) for array in results
        )
        squares = self._statistics.squares[:, pairs].reshape(fractions.shape)
        residual_squares = np.maximum(squares - explained_squares, MIN_VARIANCE)

        def compute_mixture_weights(pooled_size: int, sum_of_squares: Floats) -> Floats:
            log_evidence = (log_determinants + (pooled_size + counts) * np.log(sum_of_squares)) / -2
            likelihoods = np.exp(log_evidence - log_evidence.max(axis=0))
            weights = PRIOR_PROBABILITIES[:, None, None, None] * likelihoods
            return weights / weights.sum(axis=0)

        weights = compute_mixture_weights(0, residual_squares)
        unpooled_noise = (weights * residual_squares).sum(axis=0) / np.maximum(counts, 1)
        pooled_noise = fractions * unpooled_noise.sum(axis=-1, keepdims=True)
        pooled_noise = np.minimum(pooled_noise, MAX_POOLED_RATIO * squares / np.maximum(counts, 1))
        total_squares = POOLED_SAMPLE_SIZE * pooled_noise + residual_squares
        weights = compute_mixture_weights(POOLED_SAMPLE_SIZE, total_squares)
        noise = total_squares / (POOLED_SAMPLE_SIZE + counts - 2)
        mean = (weights * means).sum(axis=0)
        variance = (weights * (noise * variances + np.square(means - mean))).sum(axis=0)
        return mean, variance, (weights * noise).sum(axis=0)


@jit
def _accumulate_statistics(
    statistics: SufficientStatistics, pairs: Array, design: Array, sizes: Array, targets: Array
) -> None:
    """Add the regressors `design[sizes[i]]` and `targets[:, i]` to the regression `pairs[i]`."""
    counts, grams, moments, squares = statistics
    for i in range(len(pairs)):
        pair, regressors = pairs[i], design[sizes[i]]
        counts[pair] += 1
        for p in range(len(regressors)):
            for q in range(p + 1):
                grams[pair, p, q] += regressors[p] * regressors[q]
        for output in range(len(targets)):
            squares[output, pair] += targets[output, i] ** 2
            for p in range(len(regressors)):
                moments[output, pair, p] += regressors[p] * targets[output, i]


@jit
def _solve_regressions(
    statistics: SufficientStatistics, pairs: Array, priors: Array, contrast: Array
) -> tuple[Array, Array, Array, Array]:
    """Solve the regressions `pairs` under each prior, by Cholesky factorization.

    Returns the posterior mean of `contrast` @ coefficients and the explained sum of squares, of
    shape (n_priors, n_outputs, len(pairs)). Then that mean's variance and the log-determinant of
    the targets' covariance, both for unit noise and of shape (n_priors, 1, len(pairs)).
    """
    _, grams, moments, _ = statistics
    size, shape = len(contrast), (len(priors), len(moments), len(pairs))
    means, explained_squares = np.zeros(shape), np.zeros(shape)
    variances = np.zeros((len(priors), 1, len(pairs)))
    log_determinants = np.empty_like(variances)
    factor, solved_contrast, solved_moments = np.empty((size, size)), np.empty(size), np.empty(size)
    for i, pair in enumerate(pairs):
        for prior in range(len(priors)):
            determinant = 1.0
            for p in range(size):
                solved_contrast[p] = contrast[p]
                for q in range(p + 1):
                    entry = grams[pair, p, q] + (1 / priors[prior, p] if p == q else 0)
                    for r in range(q):
                        entry -= factor[p, r] * factor[q, r]
                    if q < p:
                        factor[p, q] = entry * factor[q, q]
                        solved_contrast[p] -= factor[p, q] * solved_contrast[q]
                factor[p, p] = 1 / np.sqrt(entry)  # the diagonal holds reciprocals
                determinant *= entry * priors[prior, p]
                solved_contrast[p] *= factor[p, p]
                variances[prior, 0, i] += solved_contrast[p] ** 2
            log_determinants[prior, 0, i] = np.log(determinant)
            for output in range(len(moments)):
                for p in range(size):
                    solved_moments[p] = moments[output, pair, p]
                    for q in range(p):
                        solved_moments[p] -= factor[p, q] * solved_moments[q]
                    solved_moments[p] *= factor[p, p]
                    means[prior, output, i] += solved_contrast[p] * solved_moments[p]
                    explained_squares[prior, output, i] += solved_moments[p] ** 2
    return means, explained_squares, variances, log_determinants
