"""The paper's lemmas, theorem and axioms, and components known in closed form."""

from itertools import combinations, product
from math import factorial

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

import stride_anova as sa

KERNELS = ["auto", "rbf", "laplace", "poly"]
N_ROWS = 14


def predict(X):
    return np.sin(X[:, 0]) + X[:, 0] * X[:, 1] ** 2 + np.tanh(X[:, 0] * X[:, 1] * X[:, 2])


def draw_correlated_rows(n_rows, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)) * 0.6 + rng.normal(size=(n_rows, 1)) * 0.8


def list_subsets(features):
    return [s for size in range(len(features) + 1) for s in combinations(features, size)]


@pytest.fixture(scope="module", params=KERNELS)
def fitted(request):
    """An explainer on a few weighted rows, and every combination of their values."""
    X, weights = draw_correlated_rows(N_ROWS), np.random.default_rng(1).uniform(0.2, 2, N_ROWS)
    explainer = sa.Stride(predict, kernel=request.param, probes=1500).fit(X, weights)
    return explainer, np.array(list(product(*X.T))), weights / weights.sum()


def compute_grid_components(explainer, grid):
    decomposition = explainer.decompositions_[None]
    components = decomposition.compute_components(grid.T, decomposition.subsets)
    return dict(
        zip(decomposition.subsets, components.reshape(-1, N_ROWS, N_ROWS, N_ROWS), strict=True)
    )


def marginalize_features(function, features, weights):
    """Integrate `features` out of a function on the grid."""
    for j in features:
        function = np.expand_dims(np.tensordot(function, weights, (j, 0)), j)
    return function


def test_lemma_1_components_are_the_moebius_inversion_of_conditional_means(fitted):
    explainer, grid, weights = fitted
    f = explainer.predict(grid).reshape(N_ROWS, N_ROWS, N_ROWS)
    components = compute_grid_components(explainer, grid)
    assert (0, 1, 2) in components
    for subset, component in components.items():
        inverted = sum(
            (-1) ** (len(subset) - len(coalition))
            * marginalize_features(f, {0, 1, 2} - set(coalition), weights)
            for coalition in list_subsets(subset)
        )
        np.testing.assert_allclose(component - inverted, 0, atol=1e-10)


def test_lemma_2_a_component_averages_to_zero_along_each_of_its_features(fitted):
    explainer, grid, weights = fitted
    for subset, component in compute_grid_components(explainer, grid).items():
        for j in subset:
            np.testing.assert_allclose(marginalize_features(component, [j], weights), 0, atol=1e-11)


def test_theorem_1_components_are_orthogonal_with_the_reported_variances(fitted):
    explainer, grid, weights = fitted
    components = np.array(list(compute_grid_components(explainer, grid).values()))
    gram = np.einsum("aijk,bijk,i,j,k->ab", components, components, *[weights] * 3, optimize=True)
    variances = explainer.decompositions_[None].compute_variances()
    np.testing.assert_allclose(gram, np.diag(variances), atol=1e-10)


def enumerate_shapley_values(f, weights):
    values = np.zeros((3, *f.shape))
    for j in range(3):
        other_features = {0, 1, 2} - {j}
        for coalition in list_subsets(other_features):
            shapley_weight = (
                factorial(len(coalition)) * factorial(2 - len(coalition)) / factorial(3)
            )
            with_j = marginalize_features(f, other_features - set(coalition), weights)
            values[j] += shapley_weight * (with_j - marginalize_features(with_j, [j], weights))
    return values.reshape(3, -1).T


def test_attributions_are_the_brute_force_shapley_values(fitted):
    explainer, grid, weights = fitted
    attributions = explainer.explain(grid, complete=False).attributions.to_numpy()
    reconstruction_values = enumerate_shapley_values(
        explainer.predict(grid).reshape(N_ROWS, N_ROWS, N_ROWS), weights
    )
    np.testing.assert_allclose(attributions, reconstruction_values, atol=1e-10)
    model_values = enumerate_shapley_values(predict(grid).reshape(N_ROWS, N_ROWS, N_ROWS), weights)
    assert np.mean((attributions - model_values) ** 2) < 0.03 * model_values.var()


@pytest.mark.parametrize("measure", ["product", "data"])
def test_efficiency_holds_with_separate_residual(measure):
    X = draw_correlated_rows(500)
    explanation = sa.explain(predict, X, max_order=2, measure=measure, complete=False)
    total = explanation.baseline + explanation.attributions.sum(axis=1)
    np.testing.assert_allclose(total, explanation.reconstruction, atol=1e-10)
    np.testing.assert_allclose(total + explanation.residual, predict(X), atol=1e-10)
    assert np.abs(explanation.residual).max() > 0.01


def test_symmetric_features_have_equal_attributions():
    X = draw_correlated_rows(300)
    X = np.vstack([X, X[:, [1, 0, 2]]])
    explainer = sa.Stride(lambda X: X[:, 0] * X[:, 1] + np.sin(X[:, 0] + X[:, 1] + X[:, 2])).fit(X)
    phi = explainer.explain(X[:, [0, 0, 2]]).attributions.to_numpy()
    assert np.std(phi[:, 0] - phi[:, 1]) < 0.05 * np.std(phi[:, 0])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("measure", ["product", "data"])
def test_dummy_copy_of_used_feature_has_zero_attribution(kernel, measure):
    X = draw_correlated_rows(400)
    X = np.c_[X, X[:, 0] + 1e-3 * X[:, 1]]
    phi = sa.explain(predict, X, kernel=kernel, measure=measure, probes=1000).attributions
    assert (phi.iloc[:, 3] == 0).all()
    assert phi.iloc[:, 0].std() > 0.3


def test_dummy_feature_of_forest_has_zero_attribution():
    X = np.c_[draw_correlated_rows(400), np.zeros(400)]
    forest = RandomForestRegressor(20, max_depth=5, random_state=0).fit(X, predict(X))
    X[:, 3] = X[:, 0]
    assert (sa.explain(forest, X, probes=800).attributions.iloc[:, 3] == 0).all()


def test_attributions_are_linear_in_the_model():
    X = draw_correlated_rows(600)
    f, g = (lambda X: X[:, 0] * np.sin(X[:, 1])), (lambda X: X[:, 2] ** 2 + X[:, 0] * X[:, 2])
    phi_f, phi_g, phi_combined = (
        sa.explain(h, X).attributions.to_numpy() for h in (f, g, lambda X: 2 * f(X) - 3 * g(X))
    )
    assert np.std(phi_combined - 2 * phi_f + 3 * phi_g) < 0.02 * np.std(phi_combined)


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_ishigami_components_match_closed_form(kernel):
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (5000, 3))
    components = sa.explain(
        lambda X: np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2,
        X,
        kernel=kernel,
        complete=False,
    ).components
    expected = {
        "x0": (1 + 0.1 * np.pi**4 / 5) * np.sin(X[:, 0]),
        "x1": 7 * np.sin(X[:, 1]) ** 2 - 3.5,
        "x0:x2": 0.1 * np.sin(X[:, 0]) * (X[:, 2] ** 4 - np.pi**4 / 5),
    }
    for label, values in components.items():
        assert np.sqrt(np.mean((values - expected.get(label, 0)) ** 2)) < 0.15, label


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_a_pure_interaction_of_any_order_is_found_among_many_features(order):
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 40))
    explainer = sa.Stride(lambda X: X[:, 3 : 3 + order].prod(axis=1), max_order=order).fit(X)
    assert explainer.sobol()[":".join(f"x{j}" for j in range(3, 3 + order))] > 0.98
    assert explainer.fidelity_ > 0.99


def test_data_measure_makes_interactions_orthogonal_to_their_own_lower_orders():
    X, weights = draw_correlated_rows(800), np.random.default_rng(1).uniform(0.5, 2, 800)
    data_result = sa.explain(predict, X, measure="data", sample_weight=weights)
    product_result = sa.explain(predict, X, sample_weight=weights)
    np.testing.assert_allclose(data_result.reconstruction, product_result.reconstruction, atol=1e-9)
    components = dict(zip(data_result.subsets, data_result.components.to_numpy().T, strict=True))
    assert max(map(len, components)) == 3
    for subset, component in components.items():
        assert abs(np.average(component, weights=weights)) < 1e-3
        for lower in list_subsets(subset)[1:-1]:
            assert abs(np.average(component * components[lower], weights=weights)) < 1e-3


def test_data_measure_keeps_a_component_a_function_of_its_own_features():
    X = draw_correlated_rows(500)
    explainer = sa.Stride(predict, measure="data").fit(X)
    modified = np.c_[X[:, :2], X[::-1, 2]]
    np.testing.assert_array_equal(
        explainer.explain(X).components["x0:x1"], explainer.explain(modified).components["x0:x1"]
    )


def test_zero_probes_evaluates_only_background_rows():
    X, calls = draw_correlated_rows(1500), []

    def spy(rows):
        calls.append(rows)
        return np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2]

    explanation = sa.explain(spy, X, probes=0, max_order=2, measure="data", kernel="rbf")
    np.testing.assert_array_equal(np.vstack(calls), X)
    assert explanation.r2 > 0.99
    assert max(map(len, explanation.subsets)) == 2
