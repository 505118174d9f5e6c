"""Coverage and accuracy on tables with many features and few rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import stride_anova as sa
from stride_anova.oak import search

TEST_ROW_COUNT = 300


def draw_main_effects(shape_name, row_count, feature_count, rng):
    """Return X and its centred main effects: a strong first one, and weak ones of one shape."""
    X = rng.normal(size=(row_count + TEST_ROW_COUNT, feature_count))
    signs = rng.choice([-1, 1], feature_count)
    if shape_name == "categorical":
        codes = rng.integers(4, size=X.shape)
        effects = 0.08 * signs * np.array([-1.0, 1.0, 1.0, -1.0])[codes]
        table = pd.DataFrame(np.array(list("abcd"))[codes]).add_prefix("x").assign(x0=X[:, 0])
    else:
        shapes = {"linear": X, "quadratic": (X**2 - 1) / 2**0.5, "sine": 2**0.5 * np.sin(2 * X)}
        effects, table = 0.08 * signs * shapes[shape_name], pd.DataFrame(X).add_prefix("x")
    effects[:, 0] = 1.5 * np.tanh(X[:, 0])
    return table, effects


def compute_coverage(mean, sd, expected):
    return np.mean(np.abs(mean - expected) < 2 * sd)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def fit_and_predict(X, f, noise_sd, rng, **options):
    """Return a regressor fitted on all but the last rows, and f's mean and sd on those."""
    y = f + noise_sd * rng.normal(size=len(f))
    model = sa.OAKRegressor(**options).fit(X[:-TEST_ROW_COUNT], y[:-TEST_ROW_COUNT])
    return model, *model.predict(X[-TEST_ROW_COUNT:], return_std=True, include_noise=False)


@pytest.mark.parametrize("shape_name", ["linear", "quadratic", "sine", "categorical"])
def test_regressor_bands_cover_weak_effects(shape_name):
    function_coverages, component_coverages, width_ratios = [], [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, effects = draw_main_effects(shape_name, 120, 30, rng)
        model, mean, sd = fit_and_predict(X, effects.sum(axis=1), 0.4, rng)
        function_coverages.append(compute_coverage(mean, sd, effects[120:].sum(axis=1)))
        width_ratios.append(compute_rms(sd) / compute_rms(mean - effects[120:].sum(axis=1)))
        for index in range(0, 30, 2):
            mean, sd = model.component(f"x{index}", X[120:]).to_numpy().T
            component_coverages.append(compute_coverage(mean, sd, effects[120:, index]))
    assert np.mean(function_coverages) > 0.9 and np.mean(width_ratios) < 1.5
    assert np.mean(component_coverages) > 0.88


def test_main_effect_bands_cover_a_few_weak_effects_among_null_features():
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, effects = draw_main_effects("linear", 100, 50, rng)
        model = fit_and_predict(X, effects[:, :7].sum(axis=1), 0.4, rng)[0]
        for index in range(1, 7):
            mean, sd = model.component(f"x{index}", X[100:]).to_numpy().T
            coverages.append(compute_coverage(mean, sd, effects[100:, index]))
    assert np.mean(coverages) > 0.75


@pytest.mark.parametrize("shape_name", ["linear", "sine"])
def test_classifier_bands_cover_weak_effects(shape_name):
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, effects = draw_main_effects(shape_name, 200, 25, rng)
        log_odds = 2 * effects.sum(axis=1)
        model = sa.OAKClassifier().fit(X[:200], rng.random(200) < expit(log_odds[:200]))
        mean, sd = model.decision_function(X[200:], return_std=True)
        coverages.append(compute_coverage(mean, sd, log_odds[200:]))
        assert compute_rms(sd) < 2 * compute_rms(mean - log_odds[200:])
    assert np.mean(coverages) > 0.9


@pytest.mark.parametrize("n_inducing", [2000, 100])
def test_bands_cover_weak_interactions(n_inducing):
    rng = np.random.default_rng(0)
    X, effects = draw_main_effects("linear", 400, 24, rng)
    f = effects.sum(axis=1) + 0.05 * (X * np.roll(X, 1, axis=1)).sum(axis=1).to_numpy()
    model, mean, sd = fit_and_predict(X, f, 0.4, rng, n_inducing=n_inducing)
    assert 0.88 < compute_coverage(mean, sd, f[400:]) < 0.995
    assert model.noise_variance_ == pytest.approx(0.4**2, rel=0.3)
    assert model.component("x7:x8", X[400:])["sd"].min() > 0.005


def test_interactions_that_only_all_rows_show_are_fitted(monkeypatch):
    monkeypatch.setattr(search, "_COARSE_SEARCH_ROWS", 50)
    rng = np.random.default_rng(0)
    X, effects = draw_main_effects("linear", 400, 15, rng)
    interactions = 0.1 * (X * np.roll(X, 1, axis=1)).sum(axis=1).to_numpy()
    f = effects.sum(axis=1) + interactions
    mean = fit_and_predict(X, f, 0.2, rng)[1]
    assert compute_rms(mean - f[400:]) < 0.6 * compute_rms(interactions)


def test_sparse_function_keeps_a_small_error_and_narrow_bands():
    rng = np.random.default_rng(0)
    X = rng.random((300 + TEST_ROW_COUNT, 40))
    f = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
    model, mean, sd = fit_and_predict(X, f, 1.0, rng)
    assert_array_equal(np.flatnonzero(model.lengthscales_ < 9_999), range(5))
    assert compute_rms(mean - f[300:]) < 0.55 and compute_rms(sd) < 0.7
    assert compute_coverage(mean, sd, f[300:]) > 0.9
    assert model.rank_main_effects().iloc[5:].sum() < 0.02


@pytest.mark.parametrize("estimator_type", [sa.OAKRegressor, sa.OAKClassifier])
@pytest.mark.parametrize("has_weak_effects", [False, True])
def test_pooled_variances_are_estimated_from_all_rows(
    estimator_type, has_weak_effects, monkeypatch
):
    monkeypatch.setattr("stride_anova.oak.estimator._MAX_SAMPLE_ROWS", 200)
    rng = np.random.default_rng(0)
    X, effects = draw_main_effects("linear", 6000, 20, rng)
    f = effects.sum(axis=1) if has_weak_effects else effects[:, 0]
    if estimator_type is sa.OAKRegressor:
        _, mean, sd = fit_and_predict(X, f, 2.0, rng)
    else:
        model = sa.OAKClassifier().fit(X[:6000], rng.random(6000) < expit(f[:6000]))
        mean, sd = model.decision_function(X[6000:], return_std=True)
    assert compute_coverage(mean, sd, f[6000:]) > 0.88
    # Least squares on all 120 basis functions would have an error of 2 sqrt(120 / 6000) = 0.28.
    assert max(compute_rms(mean - f[6000:]), compute_rms(sd)) < (0.22 if has_weak_effects else 0.16)


@pytest.fixture(scope="module", params=[2000, 30])
def mixed_fit(request):
    """A wide table with every type of feature, conditioned exactly and on inducing points."""
    rng = np.random.default_rng(0)
    X, effects = draw_main_effects("linear", 150, 16, rng)
    X = X.assign(
        x1=X["x1"].where(X["x1"] < 1),
        x2=np.select([X["x2"] > 0.5, X["x2"] > -0.5], ["high", "medium"], None),
        x3=1 * (X["x3"] > 0),
        x4=X["x4"].round().clip(-2, 2),
        constant=1.0,
        empty=np.nan,
    )
    f = 2 * effects.sum(axis=1)
    return fit_and_predict(X, f, 0.2, rng, max_order=2, n_inducing=request.param)[0], X[:150]


def test_pooled_effects_enter_components_attributions_and_variances(mixed_fit):
    model, X = mixed_fit
    explanation = model.explain(X)
    assert_allclose(explanation.components.sum(axis=1) + explanation.baseline, model.predict(X))
    membership = [[(name in subset) / len(subset) for name in X] for subset in explanation.subsets]
    assert_allclose(
        explanation.components.to_numpy() @ membership, explanation.attributions, atol=1e-8
    )
    assert_allclose(model.component("x1", X)["mean"], explanation.components["x1"], atol=1e-10)
    discrete_effects = explanation.select_components(["x2", "x3", "x4", "constant", "empty"])
    assert_allclose(discrete_effects.mean(), 0, atol=1e-9)
    variances = model.rank_main_effects()
    assert_allclose(discrete_effects.var(ddof=0), variances[discrete_effects.columns], atol=1e-9)
    assert variances[["x2", "x3", "x4"]].min() > 1e-3
    sobol_by_order = model.sobol().groupby(lambda name: name.count(":")).sum()
    assert_allclose(model.sobol("order"), sobol_by_order, atol=1e-9)


def test_unseen_values_of_weak_features_widen_the_band(mixed_fit):
    model, X = mixed_fit
    for name, value in (("x2", "unseen"), ("x5", np.nan), ("x5", 30.0)):
        component = model.component(name, X[:1].assign(**{name: value}))
        assert component["sd"].item() > 1.5 * model.component(name, X)["sd"].median()
        assert value == 30.0 or abs(component["mean"].item()) < 1e-12


def test_saved_wide_model_gives_the_same_results(mixed_fit, tmp_path):
    model, X = mixed_fit
    model.save(tmp_path / "model")
    loaded = sa.load(tmp_path / "model")
    assert_allclose(loaded.predict(X, return_std=True), model.predict(X, return_std=True), 1e-12)
    assert_allclose(loaded.sobol(), model.sobol(), atol=1e-12)


@pytest.mark.parametrize("n_inducing", [2000, 5])
@pytest.mark.parametrize("varying_count", [0, 1, 16])
@pytest.mark.parametrize("options", [{}, {"prior": False}, {"normalize": False}, {"max_order": 1}])
def test_degenerate_wide_tables_give_finite_results(n_inducing, varying_count, options):
    X = np.random.default_rng(0).normal(size=(12, 16)) * (np.arange(16) < varying_count)
    model = sa.OAKRegressor(n_inducing=n_inducing, **options)
    for y in (X[:, 0], np.zeros(12)):
        assert np.isfinite(model.fit(X, y).predict(X + 1, return_std=True)).all()
    assert_array_equal(model.predict(X), 0)
