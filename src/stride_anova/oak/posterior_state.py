"""The Gaussian process conditioned on its training rows, in standardized units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack

from stride_anova._typing import Floats, Subset
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.likelihood import Bernoulli, Gaussian, Hyperparameters
from stride_anova.oak.pairwise import KernelTerms
from stride_anova.oak.pooled_design import PooledDesign, PooledPrior
from stride_anova.oak.pooled_effects import PooledEffects
from stride_anova.oak.weak_pairs import compute_pair_score, estimate_pair_variance

# The components' errors partly cancel in f, so its residuals justify less shrinkage of a component.
_MAX_COMPONENT_SHRINKAGE = 0.6
_CENTERING_ROWS = 100  # enough to estimate the variance of an effect to about 15%
_MAX_PAIR_FRACTION = 0.9  # of a regressor's noise variance that weak interactions can explain


class InputBlock(NamedTuple):
    """Consecutive `rows` of a table, prepared for the kernel and the pooled effects."""

    rows: slice
    inputs: Floats  # (n_features, n_rows): the transformed values
    distances: Floats  # (n_features, n_rows): from the range of each feature's transform
    terms: KernelTerms


@dataclass(frozen=True)
class LackOfFit:
    """The variance of the residuals that one feature, or one pair of features, explains."""

    features: Floats  # their indices
    variance: float


@dataclass(frozen=True)
class PosteriorState:
    """The posterior of f and of each of its components.

    Let c hold the covariances of f, or of a component, with f at the inducing points. Its posterior
    mean is c @ weights, and its variance is the prior's minus |variance_factor @ c|². In an exact
    posterior, every training row is an inducing point. Otherwise `shrinkage` and `lack_of_fit`
    calibrate the variance to the residuals.
    """

    kernel: AdditiveKernel
    inducing_points: Floats  # (n_features, n_inducing): transformed inputs
    weights: Floats  # (n_inducing,)
    variance_factor: Floats  # (rank, n_inducing)
    noise: float  # a variance
    shrinkage: float = 0.0
    lack_of_fit: Sequence[LackOfFit] = ()
    centering_variances: Floats | None = None  # (n_features,): see `add_centering_variance`
    pooled: PooledEffects | None = None  # a further term of each main effect, on a wide table

    def compute_mean(self, covariance: Floats, subset: Subset | None, block: InputBlock) -> Floats:
        """Compute the mean of a component, or of f if `subset` is None, on the rows of `block`.

        `covariance` is c, of shape (n_rows, n_inducing). The result has shape (n_rows,).
        """
        mean = covariance @ self.weights
        if self.pooled is None or (subset is not None and len(subset) > 1):
            return mean
        if subset is None:
            return mean + self.pooled.compute_means(block.inputs).sum(axis=0)
        return mean + self.pooled.compute_mean(subset[0], block.inputs[subset[0]])

    def compute_variance(
        self, prior: Floats, covariance: Floats, subset: Subset | None, block: InputBlock
    ) -> Floats:
        """Compute the variance that goes with `compute_mean`. `prior` is the kernel's variance."""
        reduction = covariance @ self.variance_factor.T
        if self.pooled is not None and (subset is None or len(subset) == 1):
            features = subset or range(len(block.inputs))
            terms = self.pooled.compute_variance_terms(block.inputs, block.distances, features)
            prior, reduction = prior + terms[0], reduction + terms[1]
        variance = np.maximum(prior - np.vecdot(reduction, reduction), 0)
        # The residuals carry no information where the training rows have not reduced the prior.
        explained = 1 - np.divide(variance, prior, out=np.ones_like(prior), where=prior > 0)
        added = [term.variance for term in self.lack_of_fit if subset in (None, (*term.features,))]
        if self.centering_variances is not None and subset is not None and len(subset) == 1:
            added.append(self.centering_variances[subset[0]])
        if self.pooled is not None:
            added.append(self.pooled.get_added_variance(subset))
        shrinkage = min(self.shrinkage, 1 if subset is None else _MAX_COMPONENT_SHRINKAGE)
        return variance * (1 - shrinkage * explained) + sum(added)

    def compute_attributions(
        self, inputs: Floats, terms: KernelTerms, inducing_terms: KernelTerms
    ) -> Floats:
        """Compute the mean's Shapley values, of the shape of `inputs`: (n_features, n_rows).

        `terms` are precomputed from `inputs`, and `inducing_terms` from the inducing points.
        """
        attributions = self.kernel.compute_shapley(terms, inducing_terms, self.weights)
        if self.pooled is not None:
            attributions += self.pooled.compute_means(inputs)
        return attributions

    def add_centering_variance(self, sample_inputs: Floats, row_count: int) -> Self:
        """Add the error of centering each main effect on `row_count` rows: 1/n of its variance.

        That variance is estimated on `sample_inputs`, of shape (n_features, n_sample_rows).
        """
        terms = map(self.kernel.precompute_terms, (sample_inputs, self.inducing_points))
        effects = self.compute_attributions(sample_inputs, *terms)
        return replace(self, centering_variances=effects.var(axis=1) / row_count)

    def add_pair_variance(self, pooled_prior: PooledPrior | None, weights: Floats) -> Self:
        """On a wide table, move the variance of weak interactions from the noise to f.

        `weights` are the residuals of the first rows, divided by their noise variances.
        """
        if self.pooled is None or pooled_prior is None:
            return self
        max_variance = _MAX_PAIR_FRACTION * self.noise or Bernoulli.typical_variance
        score = compute_pair_score(pooled_prior.design, weights)
        variance = estimate_pair_variance(score, pooled_prior.variances.sum(), max_variance)
        pooled = replace(self.pooled, pair_variance=variance)
        return replace(self, noise=max(self.noise - variance, 0.0), pooled=pooled)


def fit_exact(
    parameters: Hyperparameters, likelihood: Gaussian, design: PooledDesign | None = None
) -> PosteriorState:
    """Condition on every row. With a pooled `design`, `likelihood` must have its Gram matrices."""
    likelihood.evaluate(parameters)
    kernel, noise, pooled_variances = parameters
    factor = np.tril(lapack.dtrtri(likelihood.cholesky_factor, overwrite_c=True)[0].T)
    inputs, weights = likelihood.inputs, likelihood.weights
    if design is None:
        return PosteriorState(kernel, inputs, weights, factor, noise)
    prior = PooledPrior(design, pooled_variances)
    functions = prior.evaluate(slice(None))
    pooled_factor = blas.dtrmm(1, factor.T, functions, trans_a=True)
    pooled = PooledEffects.from_coefficients(prior, weights @ functions, pooled_factor)
    fit = PosteriorState(kernel, inputs, weights, factor, noise, pooled=pooled)
    fit = fit.add_centering_variance(inputs[:, :_CENTERING_ROWS], len(weights))
    return fit.add_pair_variance(prior, weights)
