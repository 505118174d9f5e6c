"""Sobol indices by order, by feature and of groups, against enumeration and closed forms."""

import pickle
from functools import reduce

import lightgbm
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa
from stride_anova.solvers.trees.variances import sobol_estimator


def enumerate_indices(predict, X, weights=None, groups=None):
    """Compute each subset's Sobol index from the outputs on all combinations of X's values."""
    grouped = [column for columns in (groups or {}).values() for column in columns]
    features = {column: [column] for column in X if column not in grouped} | (groups or {})
    weighted = X.assign(weight=np.ones(len(X)) if weights is None else weights)
    supports = [
        weighted.groupby(columns, dropna=False, observed=True)["weight"].sum().reset_index()
        for columns in features.values()
    ]
    shape = [len(support) for support in supports]
    pairs = zip(supports, np.indices(shape).reshape(len(shape), -1), strict=True)
    rows = pd.concat([support.iloc[k].reset_index(drop=True) for support, k in pairs], axis=1)
    tables = {(): np.reshape(predict(rows[list(X)]), shape).astype(float)}
    probabilities = [support["weight"].to_numpy() / support["weight"].sum() for support in supports]
    for axis, name in enumerate(features):
        for subset, table in list(tables.items()):
            tables[subset] = np.average(table, axis, probabilities[axis], keepdims=True)
            tables[(*subset, name)] = table - tables[subset]
    del tables[()]
    joint = reduce(np.multiply.outer, probabilities)
    variances = {subset: np.sum(joint * table**2) for subset, table in tables.items()}
    return {subset: value / sum(variances.values()) for subset, value in variances.items()}


def assert_totals_match(explainer, expected):
    by_feature, by_order = explainer.sobol("feature"), explainer.sobol("order")
    totals = [sum(expected[s] for s in expected if name in s) for name in by_feature.index]
    assert_allclose(by_feature, totals, atol=0.01)
    orders = np.minimum([len(subset) for subset in expected], len(by_order))
    assert_allclose(by_order, np.bincount(orders, list(expected.values()))[1:], atol=0.01)
    assert by_order.sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def discrete_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(3, (600, 7), p=[0.5, 0.35, 0.15]), columns=list("abcdefg"))
    return X.astype(float), X.a + 2 * rng.normal(size=len(X))


@pytest.fixture(scope="module")
def forest(discrete_data):
    return RandomForestRegressor(4, random_state=0).fit(*discrete_data)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_order": 1}, {"measure": "path"}, {"groups": {"bcd": ["b", "c", "d"]}}],
    ids=str,
)
def test_tree_totals_count_every_order(discrete_data, forest, options):
    X = discrete_data[0]
    weights = (1 + 3 * X.b) * (X.c != 1)
    expected = enumerate_indices(forest.predict, X, weights, options.get("groups"))
    assert sum(index for subset, index in expected.items() if len(subset) > 3) > 0.1
    assert_totals_match(sa.Stride(forest, **options).fit(X, weights), expected)


def test_tree_totals_with_missing_values_categories_and_tree_blocks(discrete_data, monkeypatch):
    monkeypatch.setattr(sobol_estimator, "BLOCK_SPLITS", 200)
    rng, (X, y) = np.random.default_rng(1), discrete_data
    X = X.mask(rng.random(X.shape) < [0.2, 0.2, 0, 0, 0, 0, 0])
    X["g"] = pd.Categorical(rng.choice(list("pqrst"), len(X)))
    options = {"n_estimators": 12, "min_child_samples": 2, "min_data_per_group": 2, "verbose": -1}
    model = lightgbm.LGBMRegressor(n_jobs=1, **options).fit(
        X, np.exp(y / 2) * (1 + X.g.isin(["p", "s"]))
    )
    assert_totals_match(sa.Stride(model).fit(X), enumerate_indices(model.predict, X))


@pytest.mark.parametrize("groups", [None, {"g": ["x0", "x1"]}])
def test_tree_totals_count_a_leaf_of_probability_1e_minus_9(groups):
    """The model is an additive term plus a product of indicators, which has a closed form."""
    corners = np.vstack([np.ones(6), 1 - np.eye(6)])
    rows = pd.DataFrame(np.c_[np.tile(corners, (2, 1)), np.repeat([0, 1], 7)]).add_prefix("x")
    model = DecisionTreeRegressor().fit(rows, 2e4 * rows.iloc[:, :6].prod(axis=1) + rows.x6)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(1.0 * (rng.random((3000, 7)) < [0.03] * 6 + [0.5]), columns=rows.columns)
    expected = enumerate_indices(model.predict, X, groups=groups)
    assert 0.2 < expected[("x6",)] < 0.8
    assert_totals_match(sa.Stride(model, groups=groups).fit(X), expected)


def test_total_indices_of_200_features_match_jansen_estimates():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 200))
    model = ExtraTreesRegressor(2, max_features=0.3, max_leaf_nodes=60, random_state=0)
    actual = sa.Stride(model.fit(X, X[:, 0] + rng.normal(size=300))).fit(X).sobol("feature")
    rows = X[rng.integers(300, size=(60_000, 200)), np.arange(200)].astype(np.float32)
    outputs = model.predict(rows)
    for name in actual.index[[0, 1, 5, 30]]:
        column = int(name[1:])
        changed = rows.copy()
        changed[:, column] = rng.choice(X[:, column], len(rows))
        expected = np.mean((model.predict(changed) - outputs) ** 2) / 2 / outputs.var()
        assert actual[name] == pytest.approx(expected, abs=0.01)
    assert not actual[[f"x{j}" for j in np.flatnonzero(model.feature_importances_ == 0)]].any()


@pytest.mark.parametrize("transform", [np.asarray, lambda y: y**5], ids=["light", "heavy"])
def test_indices_of_a_group_with_thousands_of_combinations(transform):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (2500, 3)), columns=list("abc"))
    X = X.assign(d=rng.integers(-30, 31, len(X)) / 30, e=rng.integers(3, size=len(X)))
    y = np.sin(3 * X.b * X.c + X.a) * X.d * (1 + X.e) + X.b * X.c
    options = {"n_estimators": 15, "learning_rate": 0.4, "min_child_samples": 5, "verbose": -1}
    model = lightgbm.LGBMRegressor(n_jobs=1, **options).fit(X, transform(y))
    groups = {"abc": ["a", "b", "c"]}
    explainer = sa.Stride(model, groups=groups).fit(X)
    expected = enumerate_indices(model.predict, X, groups=groups)
    by_label = pd.Series({":".join(sorted(subset)): index for subset, index in expected.items()})
    assert by_label["abc:d"] > 0.1
    assert_allclose(explainer.sobol()[by_label.index], by_label, atol=0.01)
    assert_totals_match(explainer, expected)


def test_tree_totals_are_lazy_and_deterministic(discrete_data, forest, monkeypatch, tmp_path):
    X = discrete_data[0]
    explainer = sa.Stride(forest).fit(X)
    with monkeypatch.context() as patch:
        patch.delattr(sobol_estimator.SobolEstimator, "_estimate_indices")
        assert "Top interactions" in repr(explainer.explain(X[:5]))
        explainer.synergy()
    sa.Stride(forest, random_state=1).fit(X).save(tmp_path / "explainer")
    loaded = sa.load(tmp_path / "explainer")
    assert_series_equal(loaded.sobol("feature"), explainer.sobol("feature"), check_exact=True)


def test_tree_totals_are_zero_for_a_single_background_row(discrete_data, forest):
    explainer = sa.Stride(forest).fit(discrete_data[0][:1])
    assert not explainer.sobol("order").any()
    assert not explainer.sobol("feature").any()


def predict_fourth_order(rows):
    return np.sign(rows.a * rows.b * rows.c * rows.d) + rows.e * (1 + (rows.kind == "p"))


@pytest.fixture(scope="module")
def signed_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice([-1, -0.5, 0.5, 1], (2500, 5)), columns=list("abcde"))
    return X.assign(kind=pd.Categorical(rng.choice(["p", "q"], len(X))))


def test_kernel_totals_count_the_residual(signed_table):
    weights = 1 + (signed_table.e > 0) + (signed_table.kind == "q")
    explainer = sa.Stride(predict_fourth_order).fit(signed_table, weights)
    assert explainer.fidelity_ < 0.8
    assert_totals_match(explainer, enumerate_indices(predict_fourth_order, signed_table, weights))
    ax = sa.plots.sobol_by_order(explainer, ax=Figure().subplots())
    assert ax.get_yticklabels()[-1].get_text() == "order 4 and above"


def test_kernel_orders_include_those_above_max_order():
    """For standard normal features, the terms have the variances 1, 1 and 1 / 4."""
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    explainer = sa.Stride(lambda x: x[:, 0] + x[:, 1] * x[:, 2] * (1 + x[:, 3] / 2), max_order=1)
    assert_allclose(explainer.fit(X).sobol("order"), np.array([4, 4, 1, 0]) / 9, atol=0.01)


def test_kernel_totals_after_loading_and_pickling(signed_table, tmp_path):
    X = signed_table[:800]
    explainer = sa.Stride(predict_fourth_order).fit(X)
    explainer.save(path := tmp_path / "explainer")
    unpickled, expected = pickle.loads(pickle.dumps(explainer)), explainer.sobol("feature")
    assert_series_equal(unpickled.sobol("feature"), expected)
    assert_series_equal(sa.load(path, predict_fourth_order).sobol("feature"), expected)
    listed = explainer.sobol().groupby(lambda label: label.count(":")).sum()
    assert_allclose(sa.load(path).sobol("order"), listed)


@pytest.mark.parametrize("options", [{"probes": 0}, {"max_model_rows": 1500}], ids=str)
def test_kernel_totals_do_not_exceed_the_evaluation_limit(signed_table, options):
    row_counts = []

    def predict(rows):
        row_counts.append(len(rows))
        return predict_fourth_order(rows)

    explainer = sa.Stride(predict, **options).fit(signed_table[:300])
    assert explainer.sobol("order").sum() == pytest.approx(1)
    assert explainer.sobol("feature").sum() >= 1
    assert sum(row_counts) == explainer.model_rows_


def test_kernel_totals_warn_at_the_limit_and_are_cached(signed_table):
    row_counts = []

    def predict(rows):
        row_counts.append(len(rows))
        return predict_fourth_order(rows)

    explainer = sa.Stride(predict, probes=1000, max_model_rows=20_000).fit(signed_table[:300])
    with pytest.warns(UserWarning, match="standard error of up to"):
        first = explainer.sobol("feature")
    assert explainer.model_rows_ < (evaluation_count := sum(row_counts)) <= 20_000
    assert_series_equal(explainer.sobol("feature"), first)
    assert sum(row_counts) == evaluation_count


def test_kernel_totals_pass_the_fitted_container_to_the_model():
    polars = pytest.importorskip("polars")
    X = polars.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), ["a", "b"])
    explainer = sa.Stride(lambda rows: rows.select(polars.col("a") * 2).to_numpy()).fit(X)
    assert_allclose(explainer.sobol("feature")[["a", "b"]], [1, 0], atol=0.01)


def test_kernel_totals_of_a_constant_model_are_zero(signed_table):
    explainer = sa.Stride(lambda rows: np.full(len(rows), 0.1)).fit(signed_table[:100])
    assert not explainer.sobol("feature").any()
    assert not explainer.sobol("order").any()


def test_order_plot_shows_orders_above_max_order(discrete_data, forest):
    expected = enumerate_indices(forest.predict, discrete_data[0])
    explainer = sa.Stride(forest).fit(discrete_data[0])
    ax = sa.plots.sobol_by_order(explainer, ax=Figure().subplots())
    widths = [bar.get_width() for bar in ax.containers[0]]
    orders = np.minimum([len(subset) for subset in expected], len(widths))
    assert len(widths) > 4
    assert_allclose(widths, np.bincount(orders, list(expected.values()))[1:], atol=0.01)
