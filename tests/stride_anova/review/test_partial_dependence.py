import pickle
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import stride_anova as sa


def compute_expected(predict, X, name, values):
    columns = [
        pd.Series(value, X.index, X[name].dtype if name == "kind" else None) for value in values
    ]
    return np.column_stack([predict(X.assign(**{name: column})) for column in columns])


@pytest.mark.parametrize(
    ("name", "values"), [("a", [0.35, -9, 0.1]), ("b", None), ("b", [0.5]), ("kind", None)]
)
def test_ice_and_partial_dependence_equal_the_model(case, rows, name, values):
    ice = case.explainer.compute_ice(rows, name, values)
    expected = compute_expected(case.predict, rows, name, ice.columns)
    assert ice.index.equals(rows.index)
    assert values is None or ice.columns.tolist() == values
    assert_allclose(ice, expected, atol=1e-9)
    assert_allclose(pd.read_parquet(BytesIO(ice.to_parquet())), ice)
    mean = case.explainer.compute_partial_dependence(name, values)
    assert mean.index.equals(ice.columns)
    assert_allclose(mean, expected.mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("method", ["trees", "kernel"])
def test_partial_dependence_uses_every_weighted_row_as_it_was_fitted(method):
    rng = np.random.default_rng(0)
    X, weights = pd.DataFrame(rng.normal(size=(2500, 2)), columns=["a", "b"]), rng.random(2500)
    model = RandomForestRegressor(2, random_state=0).fit(X[:600], (X.a * X.b)[:600])
    values = rng.normal(size=600 if method == "trees" else 3)
    expected = weights @ compute_expected(model.predict, X, "a", values[-3:]) / weights.sum()
    explainer = sa.Stride(model, method=method, probes=0 if method == "kernel" else "auto")
    explainer.fit(X, weights)
    X.loc[:, "b"] = 0.0
    assert_allclose(explainer.compute_partial_dependence("a", values)[-3:], expected, atol=1e-9)


def test_tree_ice_with_native_categories_and_missing_values(rows):
    X = rows.assign(kind=rows["kind"].astype("category"), a=rows["a"].where(rows["a"] < 1))
    y = rows["a"] * (rows["kind"] == "y") + rows["b"]
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3).fit(X, y)
    explainer = sa.Stride(model).fit(X)
    for name in ("a", "kind"):
        ice = explainer.compute_ice(X, name)
        assert len(ice.columns) == len(explainer.effect(name))
        assert_allclose(ice, compute_expected(model.predict, X, name, ice.columns), atol=1e-9)


def test_dates_groups_and_missing_values(mixed_case, mixed_rows):
    explainer, predict = mixed_case
    for name in ("day", "flag", "$x^$"):
        ice = explainer.compute_ice(mixed_rows, name)
        assert_allclose(ice, compute_expected(predict, mixed_rows, name, ice.columns))
    actual = explainer.compute_partial_dependence("uv", ["u"])
    assert_allclose(actual, predict(mixed_rows.assign(u=1, v=0)).mean())
    for name in explainer.schema_.names:
        sa.plots.partial_dependence(explainer, name, ice=2)
    with pytest.raises(ValueError, match="categories of the group 'uv'"):
        explainer.compute_partial_dependence("uv", [1])
    with pytest.raises(ValueError, match="values must be a non-empty sequence"):
        explainer.compute_partial_dependence("day", 3)


def test_missing_or_changed_background_is_an_error(cases, rows, monkeypatch):
    explainer = cases["trees"].explainer
    restored = pickle.loads(pickle.dumps(explainer))
    with pytest.raises(ValueError, match="only a sample"):
        restored.compute_partial_dependence("a")
    assert_allclose(
        restored.compute_ice(rows, "a").mean(), explainer.compute_partial_dependence("a")
    )
    monkeypatch.setattr("stride_anova.core.whole_background.MAX_COPIED_ELEMENTS", 1)
    X = np.random.default_rng(0).normal(size=(2000, 2))
    explainer = sa.Stride(RandomForestRegressor(1, max_depth=2).fit(X, X[:, 0])).fit(X)
    X += 1
    with pytest.raises(RuntimeError, match="background has changed"):
        explainer.compute_partial_dependence(0)


def test_plot_draws_the_mean_and_centered_rows(case, rows):
    x, y = sa.plots.partial_dependence(case.explainer, "a").lines[0].get_data()
    x, y = (x[:-1] + x[1:]) / 2 if y[-1] == y[-2] else x[:-1], y[:-1]  # steps start at x
    assert_allclose(y[:3], compute_expected(case.predict, rows, "a", x[:3]).mean(axis=0))
    lines = sa.plots.partial_dependence(case.explainer, "a", ice=60, centered=True).lines
    curves = np.array([line.get_ydata() for line in lines[:61]])
    assert not curves[:, 0].any()
    assert_allclose(curves[1:].mean(axis=0), curves[0], atol=1e-9)
