"""The negative log marginal likelihood of regression and classification, with its derivatives."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, blas, lapack
from scipy.special import expit

from stride_anova._typing import Floats
from stride_anova.oak.additive_kernel import AdditiveKernel

MIN_NOISE = 1e-6
_MIN_CURVATURE = 1e-10  # of a row's log likelihood; its inverse is used as a noise variance
_MODE_TOLERANCE = 1e-3  # on the largest change of a log-odds in one Newton step
_MAX_NEWTON_STEPS, _MAX_HALVINGS = 50, 10


class Hyperparameters(NamedTuple):
    kernel: AdditiveKernel
    noise: float  # a variance; 0 for a classifier
    pooled_variances: Floats = np.empty(0)  # one for each variance group of the pooled effects


class Gaussian:
    """The marginal likelihood of numeric targets y, given `inputs` of shape (n_features, n_rows).

    The covariance is the kernel's, plus each of `pooled_grams` times its variance. `evaluate`
    stores a Cholesky factor, which one call of `compute_derivatives` then overwrites.
    """

    has_noise: ClassVar = True
    typical_variance: ClassVar = 1.0  # of f; the scale of the prior on a wide table's variances

    def __init__(self, inputs: Floats, y: Floats, pooled_grams: Sequence[Floats] = ()) -> None:
        self.inputs, self.y, self.pooled_grams = inputs, y, pooled_grams

    def evaluate(self, parameters: Hyperparameters) -> float:
        """Compute the negative log marginal likelihood.

        Raises LinAlgError if the covariance is not numerically positive definite.
        """
        self._noise = parameters.noise
        self._solve_system(self._build_covariance(parameters), self._noise, self.y)
        quadratic = self.y @ self.weights + len(self.y) * np.log(2 * np.pi)
        return 0.5 * quadratic + np.log(self.cholesky_factor.diagonal()).sum()

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Compute the gradient and a positive semidefinite Hessian estimate at the last `evaluate`.

        Both are in the logarithms of the kernel's parameters, the pooled variances and the noise.
        The estimate is the average information matrix, which needs only the products dK @ weights.
        """
        inverse, traces, products = self._differentiate()
        traces = np.r_[traces, self._noise * inverse.trace()]
        products = np.vstack([products, self._noise * self.weights])
        return 0.5 * (traces - products @ self.weights), _compute_information(inverse, products)

    def _build_covariance(self, parameters: Hyperparameters) -> Floats:
        """Return the upper triangle of f's covariance, and store the parameters for derivatives."""
        self._kernel, _, pooled_variances = parameters
        self.terms = self._kernel.precompute_terms(self.inputs)
        self._pooled_covariances = list(zip(pooled_variances, self.pooled_grams, strict=True))
        covariance = self._kernel.compute_upper_covariance(self.terms)
        for variance, gram in self._pooled_covariances:
            blas.daxpy(gram.ravel("F"), covariance.ravel("F"), a=variance)  # in place
        return covariance

    def _solve_system(self, covariance: Floats, noise: float | Floats, targets: Floats) -> None:
        """Factor covariance + noise = U' U in place, and solve for the weights of `targets`."""
        covariance[np.diag_indices(len(targets))] += noise
        self.cholesky_factor, error_code = lapack.dpotrf(covariance, overwrite_a=True, clean=False)
        if error_code:
            raise LinAlgError("The covariance matrix is not positive definite.")
        self.weights = lapack.dpotrs(self.cholesky_factor, targets)[0]

    def _differentiate(self) -> tuple[Floats, Floats, Floats]:
        """Return C⁻¹ for the covariance C, and trace(C⁻¹ dK) and dK @ weights by parameter."""
        inverse = lapack.dpotri(self.cholesky_factor, overwrite_c=True)[0]
        traces, products = self._kernel.compute_derivatives(self.terms, inverse, self.weights)
        for variance, gram in self._pooled_covariances:
            # `gram` is 0 below its diagonal, so the off-diagonal products count twice.
            trace = 2 * np.vdot(gram.T, inverse.T) - gram.diagonal() @ inverse.diagonal()
            traces = np.r_[traces, variance * trace]
            products = np.vstack([products, blas.dsymv(variance, gram, self.weights)])
        return inverse, traces, products


class Bernoulli(Gaussian):
    """The Laplace approximation, for targets y in {0, 1} whose log-odds are the process.

    Near the posterior mode, the likelihood equals that of Gaussian targets with one noise variance
    for each row. `linearize_targets` computes those.
    """

    has_noise: ClassVar = False
    typical_variance: ClassVar = 4.0  # of log-odds

    def __init__(self, inputs: Floats, y: Floats, pooled_grams: Sequence[Floats] = ()) -> None:
        super().__init__(inputs, y, pooled_grams)
        self.mode = np.zeros(len(y))  # each evaluation starts from the previous mode

    def evaluate(self, parameters: Hyperparameters) -> float:
        covariance = self._build_covariance(parameters)

        def solve(targets: Floats, noises: Floats) -> tuple[Floats, Floats]:
            self._noises = noises
            self._solve_system(covariance.copy(order="F"), noises, targets)
            return self.weights, targets - noises * self.weights

        self.weights, self.mode = find_mode(solve, np.dot, self.y, self.mode)
        loss = _compute_log_loss(self.y, self.mode) + 0.5 * self.weights @ self.mode
        half_log_determinant = np.log(self.cholesky_factor.diagonal()).sum()
        return loss + half_log_determinant - 0.5 * np.log(self._noises).sum()

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        inverse, traces, products = self._differentiate()
        # The parameters also shift the mode, and with it the noise variances in the determinant.
        mode_gradient = (1 - self._noises * inverse.diagonal()) * (1 - 2 * expit(self.mode))
        correction = blas.dsymv(1, inverse, self._noises * mode_gradient)
        gradient = 0.5 * (traces - products @ (self.weights - correction))
        return gradient, _compute_information(inverse, products)


def find_mode(
    solve: Callable[[Floats, Floats], tuple[Floats, Floats]],
    compute_squared_norm: Callable[[Floats, Floats], float],
    y: Floats,
    start: Floats,
) -> tuple[Floats, Floats]:
    """Find the coefficients and the log-odds at the posterior mode, by Newton's method.

    `solve(targets, noises)` returns the coefficients and fitted values of a weighted regression.
    `compute_squared_norm` of those is twice the prior's penalty. `start` holds initial log-odds.
    """
    coefficients, log_odds = np.zeros(1), np.zeros(len(y))
    cost = _compute_log_loss(y, log_odds)
    for _ in range(_MAX_NEWTON_STEPS):
        trial = solve(*linearize_targets(y, start))
        if np.abs(trial[1] - start).max() < _MODE_TOLERANCE:
            return trial
        for _ in range(_MAX_HALVINGS):  # a full step overshoots where a row is confidently wrong
            trial_cost = _compute_log_loss(y, trial[1]) + 0.5 * compute_squared_norm(*trial)
            if trial_cost <= cost:
                break
            trial = (trial[0] + coefficients) / 2, (trial[1] + log_odds) / 2
        (coefficients, log_odds), cost = trial, trial_cost
        start = log_odds
    return coefficients, log_odds


def linearize_targets(y: Floats, log_odds: Floats) -> tuple[Floats, Floats]:
    """Compute Gaussian targets and noise variances that match the likelihood near `log_odds`."""
    probability = expit(log_odds)
    noises = 1 / np.maximum(probability * (1 - probability), _MIN_CURVATURE)
    return log_odds + (y - probability) * noises, noises


def _compute_log_loss(y: Floats, log_odds: Floats) -> float:
    return np.logaddexp(0, (1 - 2 * y) * log_odds).sum()


def _compute_information(inverse: Floats, products: Floats) -> Floats:
    return 0.5 * products @ blas.dsymm(1, inverse, products.T)
