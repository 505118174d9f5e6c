"""Maximize the marginal likelihood from one starting point, by a trust-region Newton method.

It needs about a tenth of the evaluations of L-BFGS, because the likelihood's curvature costs almost
nothing beyond its gradient.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, solve_triangular
from scipy.optimize import lsq_linear

from stride_anova._typing import Floats
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.likelihood import MIN_NOISE, Gaussian, Hyperparameters
from stride_anova.oak.variance_prior import compute_variance_penalty

MIN_ARD_WEIGHT, _MAX_ARD_WEIGHT = 1e-8, 400.0  # lengthscales from 10,000 down to 0.05
_PRIOR_ARD_WEIGHT = 0.25  # the prior's median: a lengthscale of 2
_MIN_VARIANCE, _MAX_VARIANCE = 1e-12, 1e4  # of an order
_LOG_OFFSET = 0.01  # below this ARD weight or fraction of the variance, steps are linear
_MAX_RADIUS = 2.0  # the largest change of a log parameter in one step
_MAX_EVALUATIONS = 100


class Optimum(NamedTuple):
    parameters: Hyperparameters
    objective: float  # -log_likelihood, plus the prior's penalty
    log_likelihood: float


def minimize_trust_region(
    likelihood: Gaussian, start: Hyperparameters, tolerance: float, prior: bool
) -> Optimum:
    """Step from `start` until the predicted and actual reductions are both below `tolerance`.

    If `start` has pooled variances, one for each of the likelihood's pooled Gram matrices, `prior`
    also puts the boundary-avoiding prior on every variance.
    """
    kernel, noise, pooled_variances = start
    objective = _Objective(likelihood, kernel, prior, len(pooled_variances))
    while True:
        position = objective.to_position(np.r_[kernel.parameters, pooled_variances, noise])
        best = objective.evaluate(position)
        if not np.isinf(best.objective) or noise >= _MAX_VARIANCE:
            break
        noise = 10 * max(noise, MIN_NOISE)  # the covariance was indefinite
    gradient, curvature = objective.compute_derivatives(position)
    radius = _MAX_RADIUS
    for _ in range(_MAX_EVALUATIONS):
        step_bounds = np.clip(objective.bounds - position, -radius, radius)
        step = _solve_newton_step(gradient, curvature, step_bounds)
        predicted_reduction = float(-gradient @ step - 0.5 * step @ curvature @ step)
        trial = objective.evaluate(position + step)
        reduction = best.objective - trial.objective
        if reduction > 0:
            best, position = trial, position + step
        if max(reduction, predicted_reduction) < tolerance:
            break
        if reduction < 0.25 * predicted_reduction:
            radius = 0.4 * np.abs(step).max()
        elif reduction > 0.75 * predicted_reduction:
            radius = min(2 * radius, _MAX_RADIUS)
        if reduction > 0:
            previous_gradient = gradient
            gradient, curvature = objective.compute_derivatives(position)
            curvature = _update_curvature(curvature, step, gradient - previous_gradient)
    return best


class _Objective:
    """The negative log likelihood plus the prior's penalty, at positions log(parameter + offset).

    A parameter moves on a log scale above its offset and on a linear scale below it. So an
    irrelevant feature or order reaches its lower bound in a few steps, and can also leave it.
    """

    def __init__(
        self, likelihood: Gaussian, kernel: AdditiveKernel, prior: bool, pooled_count: int
    ) -> None:
        self._likelihood, self._kernel = likelihood, kernel
        order_count = kernel.max_order + 1
        ard_count = len(kernel.parameters) - order_count
        counts = [ard_count, order_count + pooled_count, int(likelihood.has_noise)]
        self._penalized = slice(counts[0] if prior else 0)
        self._lower = np.repeat([MIN_ARD_WEIGHT, _MIN_VARIANCE, MIN_NOISE], counts)
        self._upper = np.repeat([_MAX_ARD_WEIGHT, _MAX_VARIANCE, np.inf], counts)
        order_scales = np.maximum(kernel.compute_order_scales(likelihood.inputs), 1)
        scales = np.r_[np.ones(counts[0]), order_scales, np.ones(pooled_count)]
        self._offset = np.r_[_LOG_OFFSET / scales, np.zeros(counts[2])]
        self._offset[self._penalized] = 0  # the prior is smooth only on the log scale
        self._pooled = slice(len(kernel.parameters), len(kernel.parameters) + pooled_count)
        self._has_variance_prior = prior and pooled_count > 0
        if self._has_variance_prior:
            self._offset[:] = 0
        self.bounds = np.log(np.array([self._lower, self._upper]) + self._offset)

    def to_position(self, parameters: Floats) -> Floats:
        parameters = parameters[: len(self._offset)]  # a classifier has no noise
        return np.log(np.clip(parameters, self._lower, self._upper) + self._offset)

    def evaluate(self, position: Floats) -> Optimum:
        """Evaluate the objective. It is infinite if the covariance is numerically indefinite."""
        parameters = self._to_parameters(position)
        noise = float(parameters[-1]) if self._likelihood.has_noise else 0.0
        kernel = self._kernel.with_parameters(parameters[: len(self._kernel.parameters)])
        hyperparameters = Hyperparameters(kernel, noise, parameters[self._pooled])
        try:
            value = float(self._likelihood.evaluate(hyperparameters))
        except LinAlgError:
            value = np.inf
        penalty = _compute_ard_penalty(parameters[self._penalized])[0]
        if self._has_variance_prior:
            penalty += compute_variance_penalty(kernel, self._likelihood, parameters).value
        return Optimum(hyperparameters, value + penalty, -value)

    def compute_derivatives(self, position: Floats) -> tuple[Floats, Floats]:
        """Compute the gradient and a positive definite curvature at the last evaluated position."""
        parameters = self._to_parameters(position)
        jacobian = 1 + self._offset / parameters
        gradient, information = self._likelihood.compute_derivatives()
        gradient, information = gradient * jacobian, information * np.outer(jacobian, jacobian)
        # The information omits the curvature of a parameter in its position. Without that term,
        # the ARD weights of weak features oscillate.
        diagonal = np.maximum(gradient, 0) + 1e-6 + 1e-9 * information.diagonal()
        _, prior_gradient, prior_curvature = _compute_ard_penalty(parameters[self._penalized])
        gradient[self._penalized] += prior_gradient
        diagonal[self._penalized] += prior_curvature
        if self._has_variance_prior:
            variance_penalty = compute_variance_penalty(self._kernel, self._likelihood, parameters)
            gradient += variance_penalty.gradient
            information += variance_penalty.curvature
        return gradient, information + np.diag(diagonal)

    def _to_parameters(self, position: Floats) -> Floats:
        return np.clip(np.exp(position) - self._offset, self._lower, self._upper)


def _compute_ard_penalty(ard_weights: Floats) -> tuple[float, Floats, Floats]:
    """Compute -log of a Student t density, with 2 degrees of freedom, on each log ARD weight.

    Also returns its gradient, and the curvature of a quadratic upper bound. The prior regularizes
    poorly determined lengthscales, and its heavy tails still let a feature become inactive.
    """
    distance = np.log(ard_weights / _PRIOR_ARD_WEIGHT)
    curvature = 3 / (2 + distance**2)
    return 1.5 * float(np.log1p(distance**2 / 2).sum()), curvature * distance, curvature


def _solve_newton_step(gradient: Floats, curvature: Floats, step_bounds: Floats) -> Floats:
    """Minimize the quadratic model within `step_bounds`, of shape (2, n_parameters)."""
    factor = np.linalg.cholesky(curvature)
    target = -solve_triangular(factor, gradient, lower=True)
    return lsq_linear(factor.T, target, tuple(step_bounds), method="bvls").x


def _update_curvature(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """Apply a damped BFGS update for a `step` that changed the gradient by `change`."""
    expected = curvature @ step
    predicted, observed = step @ expected, step @ change
    if observed < 0.2 * predicted:  # Powell's damping keeps the result positive definite
        change = expected + 0.8 * predicted / (predicted - observed) * (change - expected)
    downdate = np.outer(expected, expected) / predicted
    return curvature + np.outer(change, change) / (step @ change) - downdate
