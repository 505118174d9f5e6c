"""Approximate the posterior on many rows, by projecting the process on inducing points."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import blas, cho_factor, cho_solve, cholesky, get_blas_funcs, lapack
from scipy.optimize import minimize_scalar

from stride_anova._typing import Floats
from stride_anova.oak import likelihood, loops
from stride_anova.oak.lack_of_fit import estimate_lack_of_fit
from stride_anova.oak.likelihood import MIN_NOISE, Bernoulli, Gaussian, Hyperparameters
from stride_anova.oak.pairwise import BLOCK_ELEMENTS, slice_rows
from stride_anova.oak.pooled_design import PooledDesign, PooledPrior
from stride_anova.oak.pooled_effects import PooledEffects
from stride_anova.oak.pooled_variances import estimate_variance_multipliers
from stride_anova.oak.posterior_state import PosteriorState

_CANDIDATES_PER_POINT = 2  # rows from which each inducing point is selected
# No inducing point is added for a prior variance that is below _NEGLIGIBLE_FRACTION of the noise,
# and also below the posterior variance of a fit with _NEGLIGIBLE_PARAMETERS parameters.
_NEGLIGIBLE_FRACTION, _NEGLIGIBLE_PARAMETERS = 1e-3, 20
_MAX_CACHE_BYTES = 2**28  # of basis blocks; the others are recomputed in each pass over the rows
_MAX_RESIDUAL_ROWS = 40_000  # whose residuals are tested for lack of fit and weak interactions
_CENTERING_ROWS = 500  # enough to estimate the variance of an effect
_LOST_VARIANCE_ROWS = 5000  # enough to estimate the variance that the projection loses
_MIN_FLOAT32_NOISE = 1e-3  # the smallest noise variance that single precision can resolve
_MIN_BERNOULLI_NOISE = 4.0  # of the linearized targets: 1 / (p (1 - p)) at p = 1/2


def fit_regression(basis: "InducingBasis", y: Floats) -> PosteriorState:
    """Regress y on `basis`, and estimate its noise and pooled variances again from all rows."""
    noise = basis.noise
    gram, moment = basis.build_normal_equations(y, np.ones(len(y)))
    if basis.pooled_prior is not None:
        # The residual variance exceeds `noise` by the variance that the projection loses.
        ridge = cho_factor(gram + noise * np.eye(len(gram)), lower=True)
        variance = max((y @ y - moment @ cho_solve(ridge, moment)) / len(y), noise)
        factors = basis.refit_pooled_prior(gram / variance, moment / variance, Gaussian)
        gram, moment = gram * np.outer(factors, factors), moment * factors
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues, moment = np.maximum(eigenvalues, 0), eigenvectors.T @ moment
    unexplained = _estimate_residual_variance(eigenvalues, moment, y)
    coefficients = eigenvectors @ (moment / (eigenvalues + unexplained))
    reductions = eigenvalues / (eigenvalues + unexplained)
    noises = np.full(len(y), unexplained)
    fit, residuals = basis.build_state(coefficients, reductions, eigenvectors, y, noises)

    # The projection loses a part of f, with the prior variance `lost`. Its actual variance cannot
    # exceed the unexplained variance beyond the noise, and the lack of fit covers some of it.
    lost = basis.compute_lost_variance()
    max_lost = np.clip(unexplained - noise, 0, lost)
    estimation = unexplained * reductions.sum() / len(y)
    lack_of_fit = sum(term.variance for term in fit.lack_of_fit)
    retained = max(max_lost - lack_of_fit, min(max_lost, estimation))
    shrinkage = (lost - retained) / (lost + estimation) if lost else 0.0
    noise = max(unexplained - retained - lack_of_fit, min(noise, unexplained) / 2)
    fit = replace(fit, noise=float(noise), shrinkage=float(shrinkage))
    return fit.add_pair_variance(basis.pooled_prior, residuals)


def fit_classification(basis: "InducingBasis", y: Floats) -> PosteriorState:
    """Fit the Laplace approximation on `basis`, for y in {0, 1}."""
    factor = np.empty(0)  # the Cholesky factor of the coefficients' posterior precision

    def solve(targets: Floats, noises: Floats) -> tuple[Floats, Floats]:
        nonlocal factor
        gram, moment = basis.build_normal_equations(targets, 1 / noises)
        factor = cholesky(gram + np.eye(len(gram)), lower=True)
        coefficients = cho_solve((factor, True), moment)
        return coefficients, basis.evaluate(coefficients, len(y))

    def compute_squared_norm(coefficients: Floats, _: Floats) -> float:
        return float(coefficients @ coefficients)

    coefficients, mode = likelihood.find_mode(solve, compute_squared_norm, y, np.zeros(len(y)))
    if basis.pooled_prior is not None:
        precision = factor @ factor.T
        gram = precision - np.eye(len(factor))
        basis.refit_pooled_prior(gram, precision @ coefficients, Bernoulli)
        coefficients, mode = likelihood.find_mode(solve, compute_squared_norm, y, mode)
    variances, eigenvectors = np.linalg.eigh(lapack.dpotri(factor, lower=True)[0])
    reductions = np.maximum(1 - variances, 0)
    targets, noises = likelihood.linearize_targets(y, mode)
    fit, residuals = basis.build_state(coefficients, reductions, eigenvectors, targets, noises)
    return fit.add_pair_variance(basis.pooled_prior, residuals)


class InducingBasis:
    """Functions B that span the projected process, whose coefficients have the prior N(0, I).

    The functions of the pooled effects, if there are any, follow those of the inducing points.
    """

    def __init__(
        self, parameters: Hyperparameters, inputs: Floats, design: PooledDesign | None, limit: int
    ) -> None:
        """Select up to `limit` inducing points greedily, by a pivoted Cholesky factorization.

        `inputs` has shape (n_features, n_rows), with the rows in random order.
        """
        kernel, noise, pooled_variances = parameters
        pooled_prior = None if design is None else PooledPrior(design, pooled_variances)
        self._kernel, self._inputs, self.pooled_prior = kernel, inputs, pooled_prior
        self.noise = noise = noise or _MIN_BERNOULLI_NOISE
        row_count, candidates = inputs.shape[1], inputs[:, : _CANDIDATES_PER_POINT * limit]
        terms = kernel.precompute_terms(candidates)
        covariance = kernel.compute_upper_covariance(terms)
        max_variance = covariance.diagonal().max()
        negligible = noise * min(_NEGLIGIBLE_FRACTION, _NEGLIGIBLE_PARAMETERS / row_count)
        tolerance = max(negligible, 1e-10 * max_variance)
        factor, pivots, rank, _ = lapack.dpstrf(covariance, tolerance, overwrite_a=True)
        rank = min(max(rank, 1), limit)
        selected = pivots[:rank] - 1
        self._points, self._terms = inputs[:, selected], terms[:, :, selected]
        self._whitener = lapack.dtrtri(np.tril(factor[:rank, :rank].T), lower=True)[0]
        self._feature_variances = kernel.compute_feature_variances(candidates)
        # Single precision halves the time. Whitening amplifies its rounding error, which then acts
        # as a ridge penalty and must be far below the prior's. Sums of B are less sensitive.
        rounding = np.finfo(np.float32).eps * max_variance * self._whitener.diagonal().max()
        min_noise = _MIN_FLOAT32_NOISE
        if pooled_prior is not None:
            # Pooled and kernel functions can be collinear, so the rounding error of their Gram
            # matrix must be well below the noise for its Cholesky factorization to succeed.
            min_noise = max(min_noise, 10 * row_count * float(np.finfo(np.float32).eps))
        self._dtype = np.float32 if noise > min_noise else np.float64
        self._whitening_dtype = self._dtype if row_count * rounding**2 < 0.1 * noise else np.float64
        self._function_count = rank + (0 if design is None else len(design.group_indices))
        self._row_size = max(self._function_count, loops.FIELD_COUNT * len(inputs))
        self._cached_blocks: list[Floats] = []

    def compute_lost_variance(self) -> float:
        """Compute the prior variance of f that B does not span, as a mean over the last rows.

        It is a small difference of large numbers, so it needs double precision.
        """
        inputs, total = self._inputs[:, -_LOST_VARIANCE_ROWS:], 0.0
        for rows in slice_rows(inputs.shape[1], self._row_size, BLOCK_ELEMENTS):
            terms = self._kernel.precompute_terms(inputs[:, rows])
            covariance = self._kernel.compute_covariance(terms, self._terms)
            spanned = blas.dtrmm(1, self._whitener, covariance.T, lower=True, overwrite_b=True)
            total += self._kernel.compute_diagonal(terms).sum() - np.square(spanned).sum()
        return max(total / inputs.shape[1], 0)

    def build_normal_equations(self, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the lower triangle of B diag(weights) B', and B (weights * targets)."""
        size = self._function_count
        gram, moment = np.zeros((size, size), order="F"), np.zeros(size)
        for rows, block in self._iterate_blocks(len(targets)):
            weighted = block * np.sqrt(weights[rows], dtype=self._dtype)
            gram += get_blas_funcs("syrk", [weighted])(1, weighted, lower=True)
            moment += block @ (weights[rows] * targets[rows])
        return gram, moment

    def evaluate(self, coefficients: Floats, row_count: int) -> Floats:
        """Compute coefficients @ B on the first `row_count` rows."""
        blocks = self._iterate_blocks(row_count)
        return np.concatenate([coefficients @ block for _, block in blocks])[:row_count]

    def build_state(
        self, mean: Floats, reductions: Floats, directions: Floats, targets: Floats, noises: Floats
    ) -> tuple[PosteriorState, Floats]:
        """Express the coefficients' posterior in terms of the inducing points, without noise.

        That posterior has this `mean`, and the variances 1 - `reductions` along the columns of
        `directions`. `noises` are the noise variances of `targets`. Also returns the residuals of
        the first rows, divided by their noise variances.
        """
        rank, pooled = len(self._whitener), None
        factor = np.sqrt(reductions)[:, None] * directions.T
        if (prior := self.pooled_prior) is not None:
            pooled = PooledEffects.from_coefficients(prior, mean[rank:], factor[:, rank:].copy())
        weights, factor = mean[:rank] @ self._whitener, factor[:, :rank] @ self._whitener
        fit = PosteriorState(self._kernel, self._points, weights, factor, 0.0, pooled=pooled)
        fit = fit.add_centering_variance(self._inputs[:, :_CENTERING_ROWS], len(targets))

        count, precisions = min(len(targets), _MAX_RESIDUAL_ROWS), 1 / noises
        inputs, residuals = self._inputs[:, :count], targets[:count] - self.evaluate(mean, count)
        fitted_noise = reductions.sum() / precisions.sum()
        lack_of_fit = estimate_lack_of_fit(
            inputs, self._feature_variances, residuals, precisions[:count], fitted_noise
        )
        return replace(fit, lack_of_fit=lack_of_fit), residuals / noises[:count]

    def refit_pooled_prior(self, gram: Floats, moment: Floats, family: type[Gaussian]) -> Floats:
        """Estimate the pooled variances from normal equations that are divided by the noise.

        Rescales B in place, and returns the factor on each of its functions.
        """
        assert self.pooled_prior is not None
        design, variances = self.pooled_prior
        ratios = variances / family.typical_variance
        multipliers = estimate_variance_multipliers(gram, moment, design.group_indices, ratios)
        self.pooled_prior = PooledPrior(design, variances * multipliers)
        factors = np.r_[np.ones(len(self._whitener)), np.sqrt(multipliers)[design.group_indices]]
        for block in self._cached_blocks:
            block *= factors[:, None]
        return factors

    def _iterate_blocks(self, row_count: int) -> Iterator[tuple[slice, Floats]]:
        """Yield slices that cover the first rows, and B on each, of shape (n_functions, n_rows)."""
        whitener = np.asfortranarray(self._whitener, self._whitening_dtype)
        multiply, cache = get_blas_funcs("trmm", [whitener]), self._cached_blocks
        for index, rows in enumerate(slice_rows(row_count, self._row_size, 2 * BLOCK_ELEMENTS)):
            if index < len(cache):
                yield rows, cache[index]
                continue
            terms = self._kernel.precompute_terms(self._inputs[:, rows])
            covariance = self._kernel.compute_covariance(terms, self._terms)
            block = multiply(1, whitener, covariance.T, lower=True, overwrite_b=True)
            block = block.astype(self._dtype, copy=False)
            if self.pooled_prior is not None:
                block = np.hstack([block.T, self.pooled_prior.evaluate(rows)], dtype=self._dtype).T
            if index == len(cache) and (index + 1) * block.nbytes <= _MAX_CACHE_BYTES:
                cache.append(block)
            yield rows, block


def _estimate_residual_variance(eigenvalues: Floats, moment: Floats, y: Floats) -> float:
    """Return the noise variance that maximizes the marginal likelihood of the projected model."""
    row_count, sum_of_squares = len(y), y @ y

    def compute_deviance(log_noise: float) -> float:
        noise = np.exp(log_noise)
        quadratic = (sum_of_squares - np.sum(moment**2 / (eigenvalues + noise))) / noise
        return quadratic + row_count * log_noise + np.log1p(eigenvalues / noise).sum()

    bounds = np.log(MIN_NOISE), np.log(2 * sum_of_squares / row_count + 1)
    return float(np.exp(minimize_scalar(compute_deviance, bounds=bounds).x))
