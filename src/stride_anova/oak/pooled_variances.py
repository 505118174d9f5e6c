"""Estimate the pooled variances again from the normal equations of all rows."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from stride_anova._typing import Floats
from stride_anova.oak.variance_prior import SIGNAL_SHAPE, TAIL_SHAPE

_LOG_MULTIPLIER_BOUNDS = (-12.0, 8.0)
_GRADIENT_TOLERANCE = 0.05  # in units of log posterior for each unit of log variance


def estimate_variance_multipliers(
    gram: Floats, moment: Floats, group_indices: np.ndarray, variance_ratios: Floats
) -> Floats:
    """Return the factor on each pooled variance that maximises the posterior density.

    `gram` (a lower triangle) and `moment` are the normal equations, divided by the noise, of
    coefficients with the prior N(0, I). The last len(`group_indices`) coefficients are the pooled
    ones. `variance_ratios` are the current pooled variances, divided by the scale of their prior.
    """
    # Integrate the kernel's coefficients out, by a Schur complement.
    split = len(moment) - len(group_indices)
    kernel_factor = cholesky(gram[:split, :split] + np.eye(split), lower=True)
    coupling = solve_triangular(kernel_factor, gram[split:, :split].T, lower=True)
    information = gram[split:, split:] - coupling.T @ coupling
    score = moment[split:] - solve_triangular(kernel_factor, moment[:split], lower=True) @ coupling

    def compute_objective(log_multipliers: Floats) -> tuple[float, Floats]:
        scales = np.exp(log_multipliers / 2)[group_indices]
        precision = information * np.outer(scales, scales) + np.eye(len(scales))
        factor = cholesky(precision, lower=True)
        mean = cho_solve((factor, True), scales * score)
        variances = np.square(np.tril(lapack.dtrtri(factor, lower=True)[0])).sum(axis=0)
        value = np.log(factor.diagonal()).sum() - mean @ (scales * score) / 2
        gradient = np.bincount(group_indices, 1 - variances - mean**2) / 2
        ratios, exponent = variance_ratios * np.exp(log_multipliers), SIGNAL_SHAPE + TAIL_SHAPE
        value += np.sum(exponent * np.log1p(ratios) - SIGNAL_SHAPE * log_multipliers)
        return value, gradient + exponent * ratios / (1 + ratios) - SIGNAL_SHAPE

    result = minimize(
        compute_objective,
        np.zeros(len(variance_ratios)),
        jac=True,
        method="L-BFGS-B",
        bounds=[_LOG_MULTIPLIER_BOUNDS] * len(variance_ratios),
        options={"gtol": _GRADIENT_TOLERANCE},
    )
    return np.exp(result.x)
