"""Estimate the total variance of the interactions that a fit on a wide table treats as noise.

Each such interaction is too weak to estimate, but together they correlate the residuals of similar
rows. The model for them is a product of two features' linear functions with an independent
coefficient, for every pair of features.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak.pairwise import BLOCK_ELEMENTS, slice_rows
from stride_anova.oak.pooled_design import PooledDesign
from stride_anova.oak.variance_prior import SIGNAL_SHAPE, TAIL_SHAPE

_MAX_INFORMATION_ROWS = 1_000  # from which the Fisher information is estimated
_GRID_SIZE = 2_000  # nodes of the quadrature over the variance


class PairScore(NamedTuple):
    """The gradient and Fisher information of the log likelihood at a pair variance of 0."""

    gradient: float
    information: float


def compute_pair_score(design: PooledDesign, weights: Floats) -> PairScore:
    """Compute the score from `weights`: the first rows' residuals over their noise variances.

    Only products of two different rows count, so the noise has an expected score of 0.
    """
    row_count = len(weights)
    sample = design.evaluate_linear(slice(min(row_count, _MAX_INFORMATION_ROWS)))
    sample_count, feature_count = sample.shape
    if feature_count < 2:
        return PairScore(0.0, 0.0)
    pair_count = comb(feature_count, 2)
    sums, sums_of_squares = np.zeros((2, feature_count, feature_count))
    for rows in slice_rows(row_count, len(design.group_indices), BLOCK_ELEMENTS):
        linear = design.evaluate_linear(slice(*rows.indices(row_count)))
        weighted = linear * weights[rows, None]
        sums += weighted.T @ linear
        sums_of_squares += np.square(weighted).T @ np.square(linear)
    gradient = np.triu(sums**2 - sums_of_squares, 1).sum() / pair_count / 2

    gram = (np.square(sample @ sample.T) - sample**2 @ sample.T**2) / (2 * pair_count)
    np.fill_diagonal(gram, 0)
    mean_square = np.square(gram).sum() / (sample_count * (sample_count - 1))
    information = mean_square * (np.sum(weights**2) ** 2 - np.sum(weights**4)) / 2
    return PairScore(float(gradient), float(information))


def estimate_pair_variance(score: PairScore, prior_scale: float, max_variance: float) -> float:
    """Return the posterior mean of the pair variance, which lies between 0 and `max_variance`.

    The prior is the beta prime distribution of `variance_prior`. Its scale, `prior_scale`, is the
    variance of the pooled main effects: features without a main effect seldom interact.
    """
    if score.information == 0:
        return 0.0
    # A uniform grid in variance ** SIGNAL_SHAPE absorbs the prior's singularity at 0.
    variances = max_variance * ((np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE) ** (1 / SIGNAL_SHAPE)
    log_density = variances * (score.gradient - score.information * variances / 2)
    log_density -= (SIGNAL_SHAPE + TAIL_SHAPE) * np.log1p(variances / prior_scale)
    return float(np.average(variances, weights=np.exp(log_density - log_density.max())))
