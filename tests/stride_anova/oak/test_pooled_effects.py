"""The pooled effects and their priors, against dense NumPy statements of the same formulas."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import approx_fprime

from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.basis import build_basis
from stride_anova.oak.decomposition import Posterior
from stride_anova.oak.feature_kernels import (
    BinaryKernel,
    CategoricalKernel,
    EmpiricalRBFKernel,
    MissingAwareKernel,
    RBFKernel,
)
from stride_anova.oak.inducing import InducingBasis, fit_regression
from stride_anova.oak.likelihood import Gaussian, Hyperparameters
from stride_anova.oak.local_scales import compute_shrinkage_variances
from stride_anova.oak.pooled_design import PooledDesign, PooledPrior
from stride_anova.oak.pooled_variances import estimate_variance_multipliers
from stride_anova.oak.posterior_state import fit_exact
from stride_anova.oak.variance_prior import SIGNAL_SHAPE, TAIL_SHAPE, compute_variance_penalty
from stride_anova.oak.weak_pairs import PairScore, compute_pair_score, estimate_pair_variance

PROBABILITIES = np.array([0.4, 0.3, 0.2, 0.1])
FEATURE_KERNELS = [
    RBFKernel(2.0),
    EmpiricalRBFKernel(0.8, nodes=np.array([-1, 0.2, 0.5, 2]), probabilities=PROBABILITIES),
    BinaryKernel(0.3, 2.0),
    CategoricalKernel(PROBABILITIES, 1.5),
    MissingAwareKernel(RBFKernel(), BinaryKernel(0.2)),
]
KERNEL = AdditiveKernel(FEATURE_KERNELS, np.array([0.5, 1, 0.7]))
POOLED_VARIANCES = np.array([0.3, 0.2, 0.1, 0.4])
PARAMETERS = Hyperparameters(KERNEL, 0.3, POOLED_VARIANCES)
ROW_COUNT = 60


@pytest.fixture(scope="module")
def problem():
    """Inputs drawn from the kernels' measures, targets, and their pooled design."""
    rng = np.random.default_rng(0)
    quadratures = (kernel.get_quadrature() for kernel in FEATURE_KERNELS)
    inputs = np.array([rng.choice(nodes, ROW_COUNT, p=weights) for nodes, weights in quadratures])
    y = np.sin(inputs[0]) + inputs[2] + 0.5 * rng.normal(size=ROW_COUNT)
    return inputs, y, PooledDesign(FEATURE_KERNELS, inputs)


def build_covariance(kernel, inputs, design, pooled_variances):
    functions = (
        design.evaluate(slice(None)) * PooledPrior(design, pooled_variances).compute_scales()
    )
    return (
        kernel.compute_covariance(kernel.precompute_terms(inputs), kernel.precompute_terms(inputs))
        + functions @ functions.T
    )


@pytest.mark.parametrize(("feature", "function_count"), list(enumerate([6, 3, 1, 4, 7])))
def test_basis_functions_are_centred_under_the_measure(problem, feature, function_count):
    kernel = FEATURE_KERNELS[feature]
    nodes, weights = kernel.get_quadrature()
    functions = build_basis(kernel, problem[0][feature], max_categories=10).evaluate(nodes)
    assert functions.shape[1] == function_count
    assert_allclose(weights @ functions, 0, atol=1e-10)
    if feature < 3:
        assert_allclose(functions.T * weights @ functions, np.eye(function_count), atol=1e-9)


def test_likelihood_and_gradient_include_the_pooled_variances(problem):
    inputs, y, design = problem

    def compute_expected(logs):
        kernel = KERNEL.with_parameters(np.exp(logs[:-5]))
        covariance = build_covariance(kernel, inputs, design, np.exp(logs[-5:-1]))
        return -stats.multivariate_normal(
            cov=covariance + np.exp(logs[-1]) * np.eye(len(y))
        ).logpdf(y)

    logs = np.log(np.r_[KERNEL.parameters, POOLED_VARIANCES, 0.3])
    likelihood = Gaussian(inputs, y, design.get_grams(ROW_COUNT))
    assert_allclose(likelihood.evaluate(PARAMETERS), compute_expected(logs))
    assert_allclose(
        likelihood.compute_derivatives()[0], approx_fprime(logs, compute_expected, 1e-6), atol=1e-4
    )


def test_gradient_of_the_variance_penalty_matches_finite_differences(problem):
    def compute_penalty(logs):
        kernel = KERNEL.with_parameters(np.exp(logs[:-5]))
        terms = kernel.precompute_terms(problem[0])
        likelihood = SimpleNamespace(terms=terms, has_noise=True, typical_variance=2.0)
        return compute_variance_penalty(kernel, likelihood, np.exp(logs))

    logs = np.log(np.r_[KERNEL.parameters, POOLED_VARIANCES, 0.3])
    expected = approx_fprime(logs, lambda point: compute_penalty(point).value, 1e-7)
    assert_allclose(compute_penalty(logs).gradient, expected, atol=1e-5)


@pytest.mark.parametrize("uses_inducing_points", [False, True])
def test_posterior_equals_gaussian_conditioning(problem, uses_inducing_points):
    inputs, y, design = problem
    if uses_inducing_points:
        fit = fit_regression(InducingBasis(PARAMETERS, inputs, design, ROW_COUNT), y)
    else:
        fit = fit_exact(PARAMETERS, Gaussian(inputs, y, design.get_grams(ROW_COUNT)), design)
    posterior = Posterior(fit, [None] * 5, 0.0, 1.0)
    functions, terms = (
        design.evaluate(slice(None)) * fit.pooled.scales,
        KERNEL.precompute_terms(inputs),
    )
    covariance = KERNEL.compute_covariance(terms, terms) + functions @ functions.T
    inverse = np.linalg.inv(covariance + (fit.noise + fit.pooled.pair_variance) * np.eye(ROW_COUNT))
    main_effect = (
        FEATURE_KERNELS[0].compute_covariance(terms[0], terms[0])
        + functions[:, :6] @ functions[:, :6].T
    )
    for (mean, std), prior, added_variance in (
        (posterior.compute_mean_and_std(inputs, False), covariance, fit.pooled.pair_variance),
        (
            posterior.compute_component_moments(inputs, (0,)),
            main_effect,
            fit.centering_variances[0] + fit.pooled.shrinkage_variances[0],
        ),
    ):
        assert_allclose(mean, prior @ inverse @ y, atol=1e-3)
        assert_allclose(
            std**2, np.diag(prior - prior @ inverse @ prior) + added_variance, atol=1e-3
        )


def test_variance_multipliers_maximise_the_posterior_density():
    rng = np.random.default_rng(0)
    functions, group_indices = rng.normal(size=(80, 25)), np.repeat([0, 1], 10)
    y = functions[:, :15] @ rng.normal(size=15) + rng.normal(size=80)
    ratios = np.array([0.1, 0.2])

    def compute_log_density(logs):
        variances = np.r_[np.ones(5), np.exp(logs)[group_indices]]
        normal = stats.multivariate_normal(cov=functions * variances @ functions.T + np.eye(80))
        prior = stats.betaprime(SIGNAL_SHAPE, TAIL_SHAPE).logpdf(ratios * np.exp(logs))
        return normal.logpdf(y) + np.sum(prior + logs)

    gram = np.tril(functions.T @ functions)
    multipliers = estimate_variance_multipliers(gram, y @ functions, group_indices, ratios)
    assert_allclose(approx_fprime(np.log(multipliers), compute_log_density, 1e-6), 0, atol=0.06)
    assert multipliers[1] < 0.02 * multipliers[0]


@pytest.mark.parametrize("estimate", [0.0, 2.0, 6.0])
def test_shrinkage_variance_matches_a_sample_from_the_horseshoe(estimate):
    rng, standard_error = np.random.default_rng(0), 2.0
    coefficients = rng.standard_cauchy(400_000) * rng.normal(size=400_000)
    variance = 1 / (1 + standard_error**-2)
    mean = variance * estimate / standard_error**2
    likelihoods = stats.norm.pdf(estimate, coefficients, standard_error)
    expected = np.average((coefficients - mean) ** 2, weights=likelihoods) - variance
    actual = compute_shrinkage_variances(
        np.array([mean]), np.array([variance]), np.ones(1), [slice(1)]
    )
    assert_allclose(actual, expected, rtol=0.03, atol=0.02)


def test_pair_score_equals_the_sum_over_pairs(problem):
    _, weights, design = problem
    linear = design.evaluate_linear(slice(None))
    products = np.array([linear[:, a] * linear[:, b] for a, b in combinations(range(5), 2)])
    gram = products.T @ products / len(products) * (1 - np.eye(ROW_COUNT))
    assert_allclose(compute_pair_score(design, weights).gradient, weights @ gram @ weights / 2)
    information = compute_pair_score(design, np.ones(ROW_COUNT)).information
    assert_allclose(information, np.square(gram).sum() / 2)


def test_pair_variance_estimate_follows_score():
    assert estimate_pair_variance(PairScore(0.3e4, 1e4), 0.1, 1.0) == pytest.approx(0.3, abs=0.005)
    assert 0.001 < estimate_pair_variance(PairScore(0.0, 1e4), 0.1, 1.0) < 0.01


def test_bayes_factor_is_largest_for_the_omitted_feature(problem):
    inputs, y, design = problem
    likelihood = Gaussian(inputs[:1], y + 2 * inputs[2])
    likelihood.evaluate(Hyperparameters(AdditiveKernel(FEATURE_KERNELS[:1], np.ones(2)), 2.0))
    log_bayes_factors = design.compute_log_bayes_factors(
        likelihood.cholesky_factor, likelihood.weights
    )
    assert log_bayes_factors[2] > 10 and np.delete(log_bayes_factors, 2).max() < 3
