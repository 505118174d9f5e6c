"""Tests of OAKRegressor through its public interface."""

from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import ThreadpoolController

import stride_anova as sa
from stride_anova.oak import decomposition, search
from stride_anova.oak.decomposition import Posterior

CITIES = {"Lyon": -2.0, "Oslo": 0.0, "Pune": 3.0}


def generate_mixed_table(row_count, seed):
    """Return a table with every type of column, and a noiseless response to some of them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.lognormal(size=row_count),
            "age": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "city": rng.choice(list(CITIES), row_count, p=[0.5, 0.3, 0.2]),
            "grade": pd.Categorical(rng.choice(["a", "b", None], row_count)),
            "owner": rng.random(row_count) < 0.3,
            "rooms": rng.integers(1, 5, row_count),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
            "constant": 7.0,
            "empty": np.nan,
        },
        index=np.arange(row_count) + 100,
    )
    f = np.log(X["size"]) * (1 + X.owner) + (2 * X.age).fillna(4) + X.city.map(CITIES) + X.rooms
    return X, f.to_numpy(float) + 50


@pytest.fixture(scope="module")
def fitted():
    X, f = generate_mixed_table(300, 0)
    y = f + 0.1 * np.random.default_rng(10).normal(size=len(f))
    return sa.OAKRegressor().fit(X, y), X, y


@parametrize_with_checks([sa.OAKRegressor(), sa.OAKRegressor(max_order=2, n_inducing=25)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_mixed_table_has_accurate_mean_and_calibrated_intervals(fitted):
    X, f = generate_mixed_table(1000, 1)
    mean, sd = fitted[0].predict(X[X.columns[::-1]], return_std=True)
    assert np.sqrt(np.mean((mean - f) ** 2)) < 0.15
    y = f + 0.1 * np.random.default_rng(11).normal(size=len(f))
    assert 0.9 < np.mean(np.abs(y - mean) < 1.96 * sd) < 0.99
    latent = fitted[0].predict(X, return_std=True, include_noise=False)[1]
    assert_allclose(sd**2 - latent**2, fitted[0].noise_variance_)


def test_attributions_split_components_equally_and_sum_to_prediction(fitted):
    model, X, _ = fitted
    explanation = model.explain(X.iloc[:70])
    assert isinstance(explanation, sa.Explanation)
    assert_allclose(explanation.reconstruction, model.predict(X.iloc[:70]))
    assert_allclose(explanation.residual, 0, atol=1e-8)
    membership = [[(name in subset) / len(subset) for name in X] for subset in explanation.subsets]
    assert_allclose(
        explanation.components.to_numpy() @ membership, explanation.attributions, 0, 1e-8
    )
    assert (explanation.attributions[["constant", "empty"]] == 0).all(axis=None)
    pair = model.component("owner:size", X.iloc[:70])
    assert_allclose(pair["mean"], explanation.components["size:owner"], atol=1e-9)
    assert pair.index.equals(X.index[:70]) and pair["sd"].between(1e-4, 1).all()


def test_main_effects_of_discrete_features_are_centred_on_the_rows(fitted):
    model, X, _ = fitted
    effects = model.explain(X).select_components(["city", "grade", "owner", "rooms"])
    assert_allclose(effects.mean(), 0, atol=1e-9)
    variances = model.rank_main_effects()
    assert_allclose(effects.var(ddof=0), variances[effects.columns], atol=1e-9)
    assert variances.index[0] == "city" and variances.is_monotonic_decreasing


def test_unseen_values_have_bounded_mean_and_larger_std(fitted):
    model, X, _ = fitted
    row = X.iloc[[0] * 5].assign(rooms=[4, 5, 1e12, 1, -1e12], constant=[7, 8, 9, np.nan, 0])
    mean, sd = model.predict(row, return_std=True)
    assert mean[0] < mean[1] <= mean[2] < mean[0] + 1.5 and mean[3] - 1.5 < mean[4] < mean[3]
    assert sd[2] > sd[0]
    unseen = X.iloc[:5].assign(city="Kyiv", size=np.nan, owner=None)
    assert_allclose(model.explain(unseen).attributions[["city", "size", "owner"]], 0, atol=1e-12)
    assert (model.predict(unseen, return_std=True)[1] > 1).all()


def test_results_do_not_depend_on_block_size(fitted, monkeypatch):
    model, X, _ = fitted

    def compute_results():
        explanation = model.explain(X)
        tables = explanation.attributions, explanation.components, model.component("age", X)
        return np.column_stack([*model.predict(X, return_std=True), *tables])

    expected = compute_results()
    monkeypatch.setattr(decomposition, "BLOCK_ELEMENTS", 70 * 300)
    assert_allclose(compute_results(), expected, atol=1e-8)


def test_explainer_analyses_and_plots_run(fitted):
    model, X, y = fitted
    assert model.surgery(X, y, ["size:owner", "grade:day"]).index[0] == "size:owner"
    assert model.synergy().shape == (9, 9)
    sa.plots.what_if(model.what_if(X, shift={"rooms": 1}))
    sa.plots.sobol_by_order(model)
    sa.plots.pair(model, "size", "owner")
    panels = sa.plots.main_effects(model, ["rooms", "age", "city", "day", "constant"])
    assert panels[0].get_legend_handles_labels()[1] == ["±2 sd"]
    plt.close("all")


def test_saved_explanation_keeps_its_posterior(fitted, tmp_path):
    model, X, _ = fitted
    explanation = model.explain(X.iloc[:10])
    explanation.save(tmp_path / "oak")
    assert_allclose(sa.load(tmp_path / "oak").components, explanation.components, atol=1e-12)
    arrays = model.posterior_.to_arrays()
    for invalid in ({"posterior.fit.weights": np.ones(3)}, {"posterior.fit": np.array("eval")}):
        with pytest.raises(ValueError):
            Posterior.from_arrays(arrays | invalid)


@pytest.mark.parametrize(("normalize", "tolerance"), [("auto", 0.02), (True, 0.05)])
def test_sobol_indices_of_the_noiseless_ishigami_function(normalize, tolerance):
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (500, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    model = sa.OAKRegressor(normalize=normalize).fit(X, y)
    assert_allclose(model.sobol()[["x0", "x1", "x0:x2"]], [0.3139, 0.4424, 0.2437], atol=tolerance)
    orders = model.sobol().groupby(lambda label: label.count(":")).sum()
    assert_allclose(model.sobol("order"), orders, atol=1e-6)


def test_stride_recovers_the_analytic_components():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=4000), rng.random(4000), rng.integers(4, size=4000)])
    y = np.sin(X[:, 0]) + 2 * X[:, 1] ** 2 + X[:, 0] * (X[:, 1] - 0.5) * 2 + 0.4 * X[:, 2]
    model = sa.OAKRegressor().fit(X[:400], y[:400] + 0.05 * rng.normal(size=400))
    stride = sa.Stride(model.predict).fit(X[:400])
    analytic = model.explain(X[400:900]).components
    actual = stride.explain(X[400:900], complete=False).select_components(analytic.columns)
    assert ((actual - analytic) ** 2).mean().sum() < 0.005 * y.var()
    sobol_indices = model.sobol()
    assert_allclose(
        stride.sobol().reindex(sobol_indices.index, fill_value=0), sobol_indices, atol=0.01
    )


def test_large_table_uses_inducing_points_and_stays_calibrated(small_sample_limit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 4))
    X = np.r_[X[:6000][np.argsort(X[:6000, 0])], X[6000:]]  # sorted rows must not bias the samples
    f = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    y = f + 0.3 * rng.normal(size=len(f))
    model = sa.OAKRegressor().fit(X[:6000], y[:6000])
    mean, sd = model.predict(X[6000:], return_std=True)
    assert len(model.posterior_.fit.weights) < 2000
    assert 0.93 < np.mean(np.abs(y[6000:] - mean) < 1.96 * sd) < 0.97
    assert np.std(mean - f[6000:]) < 0.04
    assert_allclose(model.sobol()[["x0", "x1:x2"]], [1 / 3, 2 / 3], atol=0.02)


def test_wide_table_drops_irrelevant_features_and_lists_largest_components(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 120))
    f = 3 * X[:, 5] + X[:, 5] * X[:, 77] + np.sin(2 * X[:, 77])
    model = sa.OAKRegressor().fit(X[:150], f[:150] + 0.3 * rng.normal(size=150))
    assert np.std(model.predict(X[150:]) - f[150:]) < 0.4
    explanation = model.explain(X[:30])
    assert "x5:x77" in repr(explanation)
    assert model.rank_main_effects().index[0] == "x5"
    assert set(model.sobol().nlargest(3).index) == {"x5", "x5:x77", "x77"}
    assert model.sobol().sum() == pytest.approx(1, abs=1e-3)
    assert explanation.components.shape == (30, 120 + 1000)
    listed = explanation.components.sum(axis=1) + explanation.baseline
    assert_allclose(listed + explanation.residual, model.predict(X[:30]), atol=1e-8)
    explanation.save(tmp_path / "wide")
    assert_allclose(sa.load(tmp_path / "wide").components, explanation.components, atol=1e-10)


def test_weak_feature_missed_by_coarse_search_is_selected_on_all_rows(monkeypatch):
    monkeypatch.setattr(search, "_COARSE_SEARCH_ROWS", 60)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 20))
    weak_effects = 0.2 * np.cos(1.5 * X[:, 10:14])
    y = 3 * X[:, 0] + weak_effects.sum(axis=1) + 0.5 * rng.normal(size=700)
    variances = sa.OAKRegressor().fit(X, y).rank_main_effects()
    assert set(variances.index[:5]) == {"x0", "x10", "x11", "x12", "x13"}


@pytest.mark.parametrize(("n_inducing", "noise"), [(150, 0.1), (60, 0.3), (600, 0.05)])
def test_bands_cover_the_function_when_the_inducing_limit_is_reached(n_inducing, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 9000))
    f = (np.sin(2 * x) + np.tanh(x * np.roll(x, 1, axis=0)) / 2).sum(axis=0)
    y = f + noise * rng.normal(size=len(f))
    model = sa.OAKRegressor(n_inducing=n_inducing).fit(x.T[2000:], y[2000:])
    assert len(model.posterior_.fit.weights) == n_inducing
    for expected, include_noise in ((f, False), (y, True)):
        mean, sd = model.predict(x.T[:2000], return_std=True, include_noise=include_noise)
        assert 0.92 < np.mean(np.abs(mean - expected[:2000]) < 1.96 * sd) < 0.98


def test_lack_of_fit_widens_bands_of_kinked_effect(small_sample_limit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(22_000, 2))
    f = np.abs(X[:, 0]) + X[:, 1]
    model = sa.OAKRegressor().fit(X[2000:], f[2000:] + 0.3 * rng.normal(size=20_000))
    mean, sd = model.predict(X[:2000], return_std=True, include_noise=False)
    assert 0.92 < np.mean(np.abs(mean - f[:2000]) < 1.96 * sd) < 0.99
    kinked, linear = (model.component(name, X[:2000]) for name in ("x0", "x1"))
    error = kinked["mean"] - (np.abs(X[:2000, 0]) - np.sqrt(2 / np.pi))
    assert np.mean(np.abs(error) < 1.96 * kinked["sd"]) > 0.92
    assert linear["sd"].median() < kinked["sd"].median() / 2


def test_duplicate_rows_do_not_change_predictions(fitted):
    model, X, y = fitted
    rows = np.r_[0:300, 0:120, 0:10]
    duplicated = sa.OAKRegressor().fit(X.iloc[rows], y[rows])
    assert (model.n_copies_, duplicated.n_copies_) == (0, 130)
    assert_allclose(duplicated.predict(X, return_std=True), model.predict(X, return_std=True))


def test_duplicates_in_wine_data_do_not_shrink_noise_variance(mirror):
    X = pd.read_csv(mirror / "winequality-red.csv", sep=";")[:400]
    duplicate_count, y = X.duplicated().sum(), X.pop("quality")
    model = sa.OAKRegressor().fit(X, y)
    assert model.n_copies_ == duplicate_count > 30 and 0.2 < model.noise_variance_ < 0.5


@pytest.mark.parametrize(
    "column",
    ["size", "age", "rooms", "flag", "constant"],
)
def test_std_grows_to_prior_std_outside_training_range(column):
    rng = np.random.default_rng(0)
    X = generate_mixed_table(150, 0)[0][["size", "age", "rooms", "constant"]].assign(
        flag=rng.integers(2, size=150)
    )
    y = np.log(X["size"]) + X.age.fillna(2) + X.rooms + X.flag + 0.1 * rng.normal(size=150)
    model = sa.OAKRegressor().fit(X, y)
    maximum = X[column].max()
    rows = X.iloc[[0] * 5].assign(**{column: [maximum, 2 * maximum, 1e4 * maximum, 1e300, -1e300]})
    sd = model.predict(rows, return_std=True, include_noise=False)[1]
    assert sd[0] < sd[1] < sd[2] and sd[2] > 5 * sd[0]
    assert_allclose(sd[2], sd[3], rtol=1e-3)
    kernel = model.posterior_.fit.kernel.features[X.columns.get_loc(column)]
    kernel_variance = kernel.ard_weight if column in ("flag", "constant") else 1
    prior = np.sqrt(model.order_variances_[1] * kernel_variance) * y.std(ddof=0)
    assert_allclose(model.component(column, rows)["sd"][2:], prior, rtol=0.15)


@pytest.mark.parametrize("n_inducing", [2000, 10])
def test_constant_target_or_table_gives_constant_prediction(n_inducing):
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = sa.OAKRegressor(n_inducing=n_inducing).fit(X, np.full(30, 0.1))
    assert (model.predict(X + 1) == 0.1).all() and not model.sobol().any()
    model.fit(np.ones((30, 2)), X[:, 0])
    assert_allclose(model.predict(X), X[:, 0].mean())
    assert not model.sobol("order").any()


def test_high_frequency_signal_is_not_fitted_as_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = np.sin(12 * X[:, 0]) + 0.1 * rng.normal(size=300)
    assert sa.OAKRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.8


def test_concurrent_predict_restores_blas_thread_limits(fitted):
    model, X, _ = fitted
    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2), ThreadPoolExecutor(4) as pool:
        before = blas.info()
        results = list(pool.map(model.predict, [X] * 8))
        assert blas.info() == before
    assert_allclose(results, [model.predict(X)] * 8)


def test_predictions_are_invariant_to_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=80)
    expected = sa.OAKRegressor().fit(X, y).predict(X)
    rescaled = X * [1e-30, 1e12] + [0, 1e15]
    assert_allclose(
        sa.OAKRegressor().fit(rescaled, 1e-9 * y).predict(rescaled), 1e-9 * expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"max_order": 0}, (9, 2), "max_order"),
        ({"max_order": 25}, (9, 30), "max_order"),
        ({"n_inducing": 10**6}, (9, 2), "n_inducing"),
        ({"normalize": "rank"}, (9, 2), "normalize"),
        ({}, (9, 501), "501 features"),
        ({}, (8, 2), "8 rows, and y has 9"),
    ],
)
def test_invalid_options_and_shapes_raise(options, shape, message):
    with pytest.raises(ValueError, match=message):
        sa.OAKRegressor(**options).fit(np.ones(shape), np.arange(9))


def test_unfitted_estimator_raises_not_fitted_error():
    model = sa.OAKRegressor()
    for call in (model.sobol, model.rank_main_effects, lambda: model.explain(np.ones((2, 2)))):
        with pytest.raises(NotFittedError):
            call()
