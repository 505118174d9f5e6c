"""Compare with GPJax's results for its OAK notebook, and cross-validate on Auto MPG."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stride_anova import OAKRegressor
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.decomposition import Posterior
from stride_anova.oak.feature_kernels import RBFKernel
from stride_anova.oak.likelihood import Gaussian, Hyperparameters
from stride_anova.oak.posterior_state import fit_exact
from stride_bench.studies.oak import notebook as oak_notebook
from stride_bench.studies.oak.table import cross_validate_rmse

JITTER = 1e-6  # GPJax adds it for the objective and predictions, but not for components


@pytest.fixture(scope="module")
def reference(mirror):
    path = mirror.parent / "reference" / "oak_auto_mpg.json"
    if not path.is_file():
        pytest.skip("needs GPJax's results in reference/oak_auto_mpg.json beside the mirror")
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def train(reference):
    return np.array(reference["X_train"]).T, np.array(reference["y_train"])


@pytest.fixture(scope="module")
def auto_mpg(mirror):
    table = np.genfromtxt(mirror / "auto-mpg.data", usecols=range(8))
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, [2, 1, 3, 4, 5, 6, 7]], table[:, 0]


def build_kernel(stored):
    features = [RBFKernel(scale**-2) for scale in stored["lengthscales"]]
    return AdditiveKernel(features, np.array(stored["order_variances"]))


def build_posterior(stored, train, jitter=0.0):
    parameters = Hyperparameters(build_kernel(stored), stored["noise_variance"] + jitter)
    return Posterior(fit_exact(parameters, Gaussian(*train)), [None] * 7, 0.0, 1.0)


def test_kernel_matches_reference(reference, train):
    kernel = build_kernel(reference["fitted"])
    terms = kernel.precompute_terms(train[0][:, :4])
    expected = reference["fitted"]["kernel_first_4_train_rows"]
    assert_allclose(kernel.compute_covariance(terms, terms), expected, rtol=1e-12)


def test_initial_objective_and_gradient_match_reference(reference, train):
    start = reference["initial"]
    likelihood = Gaussian(*train)
    value = likelihood.evaluate(Hyperparameters(build_kernel(start), 1 + JITTER))
    gradient, _ = likelihood.compute_derivatives()
    assert_allclose(value, start["nlml"], rtol=1e-12)
    expected = start["nlml_gradient_independent"]
    assert_allclose(-2 * gradient[:7], expected["lengthscales"], rtol=1e-7)
    assert_allclose(gradient[7:11], expected["order_variances"], rtol=1e-7)
    assert_allclose(2 * gradient[11] / (1 + JITTER), expected["noise_stddev"], rtol=1e-7)


def test_optimizer_reaches_reference_optimum_from_same_start(reference, train):
    posterior, objective = oak_notebook.fit_posterior(train[0].T, train[1])
    fit, expected = posterior.fit, reference["fitted"]
    assert objective == pytest.approx(107.174483, abs=1e-6)
    assert_allclose(
        [kernel.lengthscale for kernel in fit.kernel.features], expected["lengthscales"], 1e-3
    )
    assert_allclose(fit.kernel.order_variances, expected["order_variances"], atol=1e-4)
    assert_allclose(fit.noise, expected["noise_variance"], rtol=1e-4)


def test_multistart_likelihood_is_at_least_reference(train):
    model = OAKRegressor(normalize=False, prior=False).fit(train[0].T, train[1])
    assert 106 < -model.log_marginal_likelihood_ < 107.1745


def test_predictions_match_reference(reference, train):
    posterior, expected = build_posterior(reference["fitted"], train, JITTER), reference["test"]
    values = np.array(reference["X_test"]).T
    mean, std = posterior.compute_mean_and_std(values, include_noise=False)
    assert_allclose(mean, expected["mean"], atol=1e-10)
    assert_allclose(std**2 + JITTER, expected["latent_variance"], atol=1e-10)
    assert_allclose(
        posterior.compute_mean_and_std(values, True)[1] ** 2, expected["variance"], atol=1e-10
    )


def test_sobol_indices_match_reference(reference, train):
    posterior = build_posterior(reference["fitted"], train)
    by_order = posterior.compute_variances_by_order()
    assert_allclose(by_order / by_order.sum(), reference["sobol_by_order"], atol=1e-10)
    assert_allclose(posterior.compute_variances()[:7], reference["first_order_scores"], atol=1e-10)
    subsets = reference["subset_variances_independent"]
    assert posterior.subsets == [tuple(subset["columns"]) for subset in subsets]
    assert_allclose(
        posterior.compute_variances(), [subset["variance"] for subset in subsets], atol=1e-10
    )


def test_main_effect_matches_reference(reference, train):
    expected = reference["main_effect"]
    values = np.tile(expected["grid"], (7, 1))
    mean, std = build_posterior(reference["fitted"], train).compute_component_moments(
        values, (expected["column"],)
    )
    assert_allclose([mean, std**2], [expected["mean"], expected["variance"]], atol=1e-10)


def test_study_split_flow_and_results_match_reference(reference, auto_mpg):
    X, _ = auto_mpg
    rows, test_rows = oak_notebook.split_rows(len(X))
    assert_array_equal(np.r_[rows, test_rows], reference["train_index"] + reference["test_index"])
    converged = [0, 1, 2, 3, 5, 6]  # GPJax stops early on acceleration
    inputs = oak_notebook.apply_flow(X[rows], X[test_rows])[:, converged]
    assert_allclose(inputs, np.array(reference["X_test"])[:, converged], atol=2e-3)
    expected = [
        reference["fitted"]["nlml"],
        *reference["sobol_by_order"],
        reference["fitted"]["noise_stddev"] * reference["y_std"],
        reference["test"]["metrics"]["rmse_mpg"],
    ]
    assert_allclose(list(oak_notebook.RESULTS.values()), expected, atol=1e-4)
    assert list(oak_notebook.TOP_FEATURES) == reference["top_features"]


def test_cross_validated_rmse_with_default_options(auto_mpg):
    assert np.mean(cross_validate_rmse(*auto_mpg, shuffles=5)) <= 2.7
