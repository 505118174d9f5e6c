"""The kernels, polynomials, gradient and integrals, against quadrature and brute force."""

from itertools import combinations
from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import Kernel

from stride_anova.oak import component_variances, loops, pairwise
from stride_anova.oak.additive_kernel import AdditiveKernel, compute_symmetric_polynomials
from stride_anova.oak.decomposition import Posterior
from stride_anova.oak.feature_kernels import (
    BinaryKernel,
    CategoricalKernel,
    EmpiricalRBFKernel,
    MissingAwareKernel,
    RBFKernel,
)
from stride_anova.oak.inducing import InducingBasis, fit_classification, fit_regression
from stride_anova.oak.input_transform import fit_normal_transform, fit_standard_transform
from stride_anova.oak.likelihood import Bernoulli, Gaussian, Hyperparameters
from stride_anova.oak.posterior_state import fit_exact

NODES, PROBABILITIES = np.array([-1.0, 0.2, 0.5, 2.0]), np.array([0.4, 0.3, 0.2, 0.1])


def get_normal_quadrature(node_count=2001):
    """Return the trapezoid rule for N(0, 1), which converges exponentially."""
    grid = np.linspace(-8.5, 8.5, node_count)
    return grid, stats.norm.pdf(grid) * (grid[1] - grid[0])


def get_missing_quadrature(probability, node_count=2001):
    grid, weights = get_normal_quadrature(node_count)
    return np.r_[grid, np.nan], np.r_[(1 - probability) * weights, probability]


# Each kernel, with the nodes and weights of its measure.
KERNELS = {
    **{
        f"lengthscale {s}": (RBFKernel(s**-2), *get_normal_quadrature())
        for s in (0.05, 0.7, 5, 1000)
    },
    "empirical": (
        EmpiricalRBFKernel(0.8, nodes=NODES, probabilities=PROBABILITIES),
        NODES,
        PROBABILITIES,
    ),
    "binary": (BinaryKernel(0.3, 2.0), np.array([0.0, 1.0]), np.array([0.7, 0.3])),
    "categorical": (
        CategoricalKernel(PROBABILITIES, 1.5),
        np.array([0, 1, 2, np.nan]),
        PROBABILITIES,
    ),
    "missing": (MissingAwareKernel(RBFKernel(), BinaryKernel(0.2)), *get_missing_quadrature(0.2)),
}


def evaluate_kernel(kernel, left, right):
    return kernel.compute_covariance(kernel.precompute_terms(left), kernel.precompute_terms(right))


def draw_inputs(name, size, rng):
    _, nodes, weights = KERNELS[name]
    return rng.choice(nodes, size, p=weights / weights.sum())


def generate_mixed_problem(size):
    """Return an additive kernel on every type of feature, with inputs and targets."""
    rng = np.random.default_rng(0)
    names = ["lengthscale 0.7", "empirical", "binary", "categorical", "missing"]
    kernel = AdditiveKernel([KERNELS[name][0] for name in names], np.array([0.5, 1, 0.7, 0.4]))
    return kernel, np.array([draw_inputs(name, size, rng) for name in names]), rng.normal(size=size)


def test_constrained_rbf_kernel_matches_closed_form():
    x, scale = np.linspace(-3, 2, 7), 0.7
    a, b = x[:, None], x[None]
    amplitude = scale * np.sqrt(scale**2 + 2) / (scale**2 + 1)
    projection = amplitude * np.exp(-(a**2 + b**2) / (2 * (scale**2 + 1)))
    expected = np.exp(-((a - b) ** 2) / (2 * scale**2)) - projection
    assert_allclose(evaluate_kernel(RBFKernel(scale**-2), x, x), expected, atol=1e-14)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_covariances_orthogonal_to_constants(name):
    kernel, nodes, weights = KERNELS[name]
    x = draw_inputs(name, 30, np.random.default_rng(1))
    assert_allclose(evaluate_kernel(kernel, x, nodes) @ weights, 0, atol=1e-12)
    covariance = evaluate_kernel(kernel, x, x)
    eigenvalues = np.linalg.eigvalsh(covariance)
    assert eigenvalues.min() > -1e-12 and eigenvalues.max() > 1e-6
    assert_allclose(kernel.precompute_terms(x)[loops.VARIANCE], covariance.diagonal(), atol=1e-12)


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.parametrize("name", KERNELS)
def test_sobol_integrals_match_quadrature(name, size):
    kernel, nodes, weights = KERNELS[name]
    x = draw_inputs(name, size, np.random.default_rng(2))
    covariance, factor = evaluate_kernel(kernel, x, nodes), kernel.factor_integrals(x)
    expected = (covariance * weights) @ covariance.T
    assert_allclose(factor @ factor.T, expected, atol=1e-8 * expected.max())


def test_polynomials_match_newton_girard_and_the_definition():
    variables = np.random.default_rng(0).normal(size=(6, 5))
    actual = compute_symmetric_polynomials(variables, 6)
    newton = [np.ones(5)]
    for r in range(1, 7):
        steps = [-((-1) ** k) * newton[r - k] * (variables**k).sum(axis=0) for k in range(1, r + 1)]
        newton.append(sum(steps) / r)
        assert_allclose(actual[r], sum(prod(subset) for subset in combinations(variables, r)))
    assert_allclose(actual, newton, atol=1e-11)


def test_highest_order_polynomial_keeps_relative_accuracy():
    variables = np.logspace(0, -9, 10)[:, None]
    assert_allclose(compute_symmetric_polynomials(variables, 10)[10], variables.prod(), rtol=1e-13)


def test_compiled_exponential_matches_numpy():
    distances = np.r_[0, np.logspace(-12, np.log10(69), 500)]
    assert_allclose(
        [loops.compute_negative_exp(distance) for distance in distances],
        np.exp(-distances),
        rtol=2e-14,
    )
    assert 0 <= loops.compute_negative_exp(np.inf) < 1e-30


@pytest.mark.parametrize("max_order", [1, 3, 5])
def test_compiled_kernel_and_shapley_values_equal_sums_over_subsets(max_order, monkeypatch):
    monkeypatch.setattr(pairwise, "_TILE_WIDTH", 16)
    kernel, inputs, weights = generate_mixed_problem(37)
    variances = np.linspace(1, 0.3, max_order + 1)
    terms = kernel.precompute_terms(inputs)
    position, amplitude, mean, linear = terms[:, :4, :, None].swapaxes(0, 1)
    matrices = amplitude * amplitude.mT * np.exp(-((position - position.mT) ** 2))
    matrices += linear * linear.mT - mean * mean.mT
    total, shapley = variances[0], np.zeros((5, 37))
    for order in range(1, max_order + 1):
        for subset in map(list, combinations(range(5), order)):
            component = variances[order] * matrices[subset].prod(axis=0)
            total = total + component
            shapley[subset] += component @ weights / order
    kernel = AdditiveKernel(kernel.features, variances)
    assert_allclose(kernel.compute_covariance(terms[..., :9], terms), total[:9], atol=1e-12)
    assert_allclose(kernel.compute_upper_covariance(terms), np.triu(total), atol=1e-12)
    assert_allclose(kernel.compute_shapley(terms, terms, weights), shapley, atol=1e-11)


def differentiate_numerically(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in steps]) / (2 * step)


@pytest.mark.parametrize("tile_width", [16, 256])
def test_gaussian_likelihood_and_derivatives_match_finite_differences(tile_width, monkeypatch):
    monkeypatch.setattr(pairwise, "_TILE_WIDTH", tile_width)
    kernel, inputs, y = generate_mixed_problem(50)

    def compute_covariance(logs):
        trial = kernel.with_parameters(np.exp(logs[:-1]))
        terms = trial.precompute_terms(inputs)
        return trial.compute_covariance(terms, terms) + np.exp(logs[-1]) * np.eye(len(y))

    def compute_expected(logs):
        return -stats.multivariate_normal(cov=compute_covariance(logs)).logpdf(y)

    logs, likelihood = np.log(np.r_[kernel.parameters, 0.3]), Gaussian(inputs, y)
    assert_allclose(likelihood.evaluate(Hyperparameters(kernel, 0.3)), compute_expected(logs))
    gradient, information = likelihood.compute_derivatives()
    assert_allclose(gradient, differentiate_numerically(compute_expected, logs), atol=1e-6)
    inverse = np.linalg.inv(compute_covariance(logs))
    products = differentiate_numerically(compute_covariance, logs) @ inverse @ y
    assert_allclose(information, products @ inverse @ products.T / 2, atol=1e-6)


class PrecomputedKernel(Kernel):
    """A kernel matrix for scikit-learn, on rows that hold their indices in it."""

    def __init__(self, matrix):
        self.matrix = matrix

    def __call__(self, X, Y=None):
        return self.matrix[np.ix_(X[:, 0].astype(int), (X if Y is None else Y)[:, 0].astype(int))]

    def diag(self, X):
        return self(X).diagonal()

    def is_stationary(self):
        return False


def fit_sklearn_classifier(kernel, inputs, y):
    """Fit on the first len(y) rows."""
    terms = kernel.precompute_terms(inputs)
    classifier = GaussianProcessClassifier(
        PrecomputedKernel(kernel.compute_covariance(terms, terms)), optimizer=None
    )
    return classifier.fit(np.arange(len(y), dtype=float)[:, None], y)


@pytest.mark.parametrize("amplitude", [1, 300])
def test_laplace_approximation_matches_sklearn(amplitude):
    kernel, inputs, noise = generate_mixed_problem(90)
    kernel = AdditiveKernel(kernel.features, amplitude * kernel.order_variances)
    y = 1.0 * (2 * inputs[0] + noise > 0.5)[:70]
    reference = fit_sklearn_classifier(kernel, inputs, y)
    likelihood = Bernoulli(inputs[:, :70], y)
    likelihood.mode = 30 * (1 - 2 * y)  # Newton's method must recover from any earlier mode
    parameters = Hyperparameters(kernel, 0)
    assert_allclose(
        -likelihood.evaluate(parameters), reference.log_marginal_likelihood_value_, 1e-4
    )

    inner, test_rows = reference.base_estimator_, np.arange(70.0, 90)[:, None]
    cross = inner.kernel_(inner.X_train_, test_rows)
    reduced = np.linalg.solve(inner.L_, inner.W_sr_[:, None] * cross)
    expected = (
        (y - inner.pi_) @ cross,
        np.sqrt(inner.kernel_.diag(test_rows) - (reduced**2).sum(axis=0)),
    )
    basis = InducingBasis(parameters, inputs[:, :70], None, limit=70)
    for fit in (fit_exact(parameters, likelihood), fit_classification(basis, y)):
        mean, std = Posterior(fit, [None] * 5, 0.0, 1.0).compute_mean_and_std(inputs[:, 70:], False)
        assert_allclose([mean, std], expected, rtol=1e-2, atol=1e-2)
        assert (reference.predict(test_rows) == (mean > 0)).all()


def test_laplace_gradient_matches_finite_differences_of_sklearn():
    kernel, inputs, noise = generate_mixed_problem(60)
    y = 1.0 * (2 * inputs[0] + noise > 0.5)

    def compute_expected(logs):
        reference = fit_sklearn_classifier(kernel.with_parameters(np.exp(logs)), inputs, y)
        return -reference.log_marginal_likelihood_value_

    likelihood = Bernoulli(inputs, y)
    likelihood.evaluate(Hyperparameters(kernel, 0))
    gradient = likelihood.compute_derivatives()[0]
    assert_allclose(
        gradient,
        differentiate_numerically(compute_expected, np.log(kernel.parameters), 1e-3),
        atol=1e-3,
    )


@pytest.mark.parametrize("max_factor_cost", [0, np.inf], ids=["by integrals", "by factors"])
def test_subset_variances_match_quadrature_of_the_components(max_factor_cost, monkeypatch):
    monkeypatch.setattr(component_variances, "_MAX_FACTOR_COST", max_factor_cost)
    monkeypatch.setattr(component_variances, "BLOCK_ELEMENTS", 1000)
    monkeypatch.setattr(component_variances, "TILE_ELEMENTS", 100)
    kernel, inputs, y = generate_mixed_problem(25)
    kernel = AdditiveKernel(kernel.features, np.array([0.5, 1, 0.7, 0.4, 0.9]))
    fit = fit_exact(Hyperparameters(kernel, 0.1), Gaussian(inputs, y))
    posterior = Posterior(fit, [None] * 5, target_mean=3.0, target_std=2.0)
    measures = [
        get_normal_quadrature(51),
        *(KERNELS[k][1:] for k in ("empirical", "binary", "categorical")),
    ]
    measures.append(get_missing_quadrature(0.2, 41))
    expected = []
    for subset in posterior.subsets:
        nodes, weights = (np.meshgrid(*(measures[d][k] for d in subset)) for k in (0, 1))
        values = np.zeros((5, nodes[0].size))
        values[list(subset)] = [grid.ravel() for grid in nodes]
        expected.append(
            posterior.compute_components(values, [subset])[0] ** 2 @ prod(weights).ravel()
        )
    assert_allclose(posterior.compute_variances(), expected, rtol=1e-7)
    by_order = np.bincount([len(subset) for subset in posterior.subsets], expected)[1:]
    assert_allclose(posterior.compute_variances_by_order(), by_order, rtol=1e-7)


def test_truncated_listing_has_largest_interactions_and_same_totals(monkeypatch):
    kernel, inputs, y = generate_mixed_problem(40)
    fit = fit_exact(Hyperparameters(kernel, 0.1), Gaussian(inputs, y))
    full = Posterior(fit, [None] * 5, target_mean=3.0, target_std=2.0)
    largest, variances = full.find_largest_interactions(2)
    for name, value in {"MAX_SUBSETS": 20, "_MAX_SEARCHED": 14, "_MAX_LISTED": 2}.items():
        monkeypatch.setattr(component_variances, name, value)
    truncated = Posterior(fit, [None] * 5, target_mean=3.0, target_std=2.0)
    assert len(truncated.subsets) == 5 + 2 and truncated.find_largest_interactions(2)[0] == largest
    assert_allclose(truncated.find_largest_interactions(2)[1], variances)
    assert_allclose(truncated.compute_variances_by_feature(), full.compute_variances_by_feature())
    assert_allclose(truncated.compute_total_variance(), full.compute_variances().sum())
    unlisted = full.compute_components(inputs, sorted(set(full.subsets) - set(truncated.subsets)))
    assert_allclose(
        truncated.compute_output(inputs) - truncated.compute_reconstruction(inputs),
        unlisted.sum(axis=0),
    )


def test_pair_posterior_equals_gaussian_conditioning():
    kernel, inputs, y = generate_mixed_problem(40)
    train_inputs, test_inputs = inputs[:, :30], inputs[:, 30:]
    fit = fit_exact(Hyperparameters(kernel, 0.2), Gaussian(train_inputs, y[:30]))
    posterior = Posterior(fit, [None] * 5, 0.0, 1.0)
    pair = 0.7 * prod(evaluate_kernel(kernel.features[d], inputs[d], inputs[d]) for d in (0, 3))
    covariance = kernel.compute_covariance(
        kernel.precompute_terms(train_inputs), kernel.precompute_terms(train_inputs)
    ) + 0.2 * np.eye(30)
    gain = np.linalg.solve(covariance, pair[:30, 30:]).T
    assert_allclose(posterior.compute_components(test_inputs, [(0, 3)])[0], gain @ y[:30])
    variance = np.diag(pair[30:, 30:] - gain @ pair[:30, 30:])
    assert_allclose(posterior.compute_component_std(test_inputs, [(0, 3)])[0] ** 2, variance)


def test_posterior_with_all_rows_as_inducing_points_is_exact():
    kernel, inputs, _ = generate_mixed_problem(80)
    y = np.sin(inputs[0]) + inputs[2] + 0.3 * np.random.default_rng(0).normal(size=80)
    basis = InducingBasis(Hyperparameters(kernel, 0.1), inputs[:, :60], None, limit=60)
    projected = fit_regression(basis, y[:60])
    exact = fit_exact(Hyperparameters(kernel, projected.noise), Gaussian(inputs[:, :60], y[:60]))
    first, second = (Posterior(fit, [None] * 5, 0.0, 1.0) for fit in (projected, exact))
    assert_allclose(
        first.compute_mean_and_std(inputs, True),
        second.compute_mean_and_std(inputs, True),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    "sample",
    [
        lambda rng: rng.random(3000),
        lambda rng: rng.lognormal(0, 3, 3000),
        lambda rng: rng.standard_cauchy(3000),
        lambda rng: rng.normal(size=3000) + 1e6 * (rng.random(3000) < 0.3),
    ],
    ids=["uniform", "lognormal", "cauchy", "two clusters"],
)
def test_normal_transform_gives_normal_marginal_and_inverts(sample):
    x = np.sort(sample(np.random.default_rng(0)))
    transform = fit_normal_transform(x, np.ones(len(x)))
    inputs = transform(x)
    assert stats.kstest(inputs, "norm").statistic < 0.03
    assert (np.diff(inputs) > 0).all()
    assert_allclose(transform.inverse(inputs), x, rtol=1e-7)
    assert_allclose(transform(np.array([-1e300, 1e300])), inputs[[0, -1]] + [-0.5, 0.5])


def test_standard_transform_equals_z_score():
    x = np.sort(np.random.default_rng(0).gamma(3, size=100))
    assert_allclose(fit_standard_transform(x, np.ones(100))(x), stats.zscore(x), atol=1e-12)
