"""measure="interventional" on tree models, against enumeration and against shap."""

import pickle
from functools import partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa
from stride_anova.report import render_report
from stride_anova.solvers.trees import mask_histograms
from stride_anova.solvers.trees.decomposition import TreeDecomposition

explain = partial(sa.explain, measure="interventional")

MODELS = {
    "stumps": lambda: xgboost.XGBRegressor(n_estimators=20, max_depth=1),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=10),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=10, min_child_samples=2, verbose=-1),
    "catboost": lambda: catboost.CatBoostRegressor(10, verbose=0, allow_writing_files=False),
    "shallow forest": lambda: RandomForestRegressor(5, max_depth=5, random_state=0),
    "grown forest": lambda: RandomForestRegressor(3, random_state=0),
}


def make_data(row_count=400, column_count=5, missing_rate=0.05):
    """Return correlated columns, on which the product and interventional measures differ."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    y = values[:, 0] * values[:, 1] + np.sin(values[:, 2:].sum(axis=1)) * values[:, 0]
    values[rng.random(values.shape) < missing_rate] = np.nan
    return pd.DataFrame(values.astype(np.float32)).add_prefix("x"), y


@pytest.mark.parametrize("background_size", [1, 7, 150])
@pytest.mark.parametrize("name", MODELS)
def test_results_match_enumeration(name, background_size, whole_row_brute_force):
    X, y = make_data()
    model, background, rows = MODELS[name]().fit(X, y), X[:background_size], X[-35:]
    weights = np.arange(background_size) % 3 + (background_size == 1)
    expected = whole_row_brute_force(model.predict, background, rows, weights)
    actual = explain(model, rows, background=background, sample_weight=weights, max_order=5)
    assert actual.error == 0
    assert actual.baseline == pytest.approx(expected.values[()][0], abs=1e-5)
    np.testing.assert_allclose(actual.attributions, expected.compute_attributions(), atol=1e-5)
    subsets = list(expected.values)[1:]
    components = actual.select_components([tuple(X.columns[list(s)]) for s in subsets])
    np.testing.assert_allclose(
        components.T, list(map(expected.compute_component, subsets)), atol=3e-5
    )
    np.testing.assert_allclose(actual.reconstruction, model.predict(rows), atol=3e-5)


@pytest.mark.parametrize("name", ["shallow forest", "grown forest", "lightgbm"])
def test_attributions_match_shap(name, relative_error):
    shap = pytest.importorskip("shap")
    X, y = make_data(column_count=12, missing_rate=0)
    model, masker = MODELS[name]().fit(X, y), shap.maskers.Independent(X[:300], max_samples=300)
    expected = shap.TreeExplainer(model, masker)(X[-20:], check_additivity=False)
    actual = explain(model, X[-20:], background=X[:300]).to_shap()
    assert relative_error(actual.values, expected.values) < 1e-5
    np.testing.assert_allclose(actual.base_values, expected.base_values, atol=1e-5)


def test_pipeline_with_categories_groups_and_classes(whole_row_brute_force):
    X, y = make_data(missing_rate=0)
    X["x4"] = np.array(list("pqrs"))[np.digitize(X["x4"], [-1, 0, 1])]
    steps = make_column_transformer((OneHotEncoder(), ["x4"]), remainder=StandardScaler())
    model = make_pipeline(steps, RandomForestClassifier(4, random_state=0))
    model.fit(X, np.digitize(y, [0, 1]))
    actual = explain(model, X[-9:], background=X[:40], groups={"pair": ["x0", "x1"]})
    players = [["x0", "x1"], ["x2"], ["x3"], ["x4"]]
    for label in range(3):
        expected = whole_row_brute_force(
            lambda rows, k=label: model.predict_proba(rows)[:, k], X[:40], X[-9:], players=players
        )
        np.testing.assert_allclose(
            actual[label].attributions, expected.compute_attributions(), atol=1e-6
        )


def test_paths_with_more_features_than_one_mask_word(whole_row_brute_force):
    """Only the features on which a row and a background row differ are players of their game."""
    identity = pd.DataFrame(np.eye(70)).add_prefix("x")
    model = DecisionTreeRegressor(random_state=0).fit(
        identity, 1.1 ** np.arange(70) * (-1) ** np.arange(70)
    )
    assert model.get_depth() > 64
    used = [f"x{j}" for j in model.tree_.feature[model.tree_.feature >= 0][[0, 31, 32, 40, 64, 66]]]
    X = pd.DataFrame(0.0, range(40), identity.columns)
    X[used] = np.random.default_rng(0).random((40, len(used))).round()
    players = [*([name] for name in used), [name for name in X if name not in used]]
    expected = whole_row_brute_force(model.predict, X[:30], X[30:], players=players)
    actual = explain(model, X[30:], background=X[:30])
    np.testing.assert_allclose(
        actual.attributions[used], expected.compute_attributions()[:, :-1], atol=1e-3
    )
    component = actual.select_components([(used[1], used[2], used[4])]).iloc[:, 0]
    np.testing.assert_allclose(component, expected.compute_component((1, 2, 4)), atol=1e-9)


def test_leaves_of_very_different_magnitudes(whole_row_brute_force):
    X, y = make_data(missing_rate=0)
    y[X["x0"].argmax()] = 1e9
    model, is_typical = DecisionTreeRegressor(max_depth=6).fit(X, y), X["x0"] < 1
    background, rows = X[is_typical][:20], X[is_typical][-5:]
    expected = whole_row_brute_force(model.predict, background, rows).compute_attributions()
    actual = explain(model, rows, background=background)
    np.testing.assert_allclose(actual.attributions, expected, atol=1e-5)


def test_constant_model_has_zero_attributions():
    X, y = make_data()
    actual = explain(DecisionTreeRegressor().fit(X, 0 * y + 2), X)
    assert actual.baseline == 2
    assert not actual.attributions.to_numpy().any()
    assert not actual.components.to_numpy().any()


def test_all_background_rows_count():
    X, y = make_data(5_000)
    model = MODELS["lightgbm"]().fit(X, y)
    parts = [explain(model, X[:5], background=X[k : k + 1_000]) for k in range(0, 5_000, 1_000)]
    actual = explain(model, X[:5], background=X)
    assert actual.baseline == pytest.approx(model.predict(X).mean())
    np.testing.assert_allclose(
        actual.attributions, sum(part.attributions for part in parts) / 5, atol=1e-5
    )


def test_results_do_not_depend_on_blocks_or_batches(monkeypatch):
    X, y = make_data()
    model = MODELS["grown forest"]().fit(X, y)
    expected = explain(model, X, background=X[:60])
    expected_components = expected.components
    monkeypatch.setattr(mask_histograms, "MAX_BLOCK_ENTRIES", 100)
    monkeypatch.setattr(mask_histograms, "MAX_CACHED_ENTRIES", 300)
    explainer = sa.Stride(model, measure="interventional").fit(X[:60])
    for rows in slice(None), slice(333, 334):
        actual = explainer.explain(X[rows])
        np.testing.assert_array_equal(actual.attributions, expected.attributions[rows])
        np.testing.assert_allclose(actual.components, expected_components[rows], atol=1e-12)


@pytest.fixture(scope="module")
def fitted():
    X, y = make_data()
    return sa.Stride(MODELS["xgboost"]().fit(X, y), measure="interventional").fit(X), X, y


def test_saved_and_pickled_explainers_give_the_same_results(fitted, tmp_path):
    explainer, X, _ = fitted
    expected = explainer.explain(X[:9])
    explainer.save(tmp_path / "explainer")
    expected.save(tmp_path / "explanation")
    copies = sa.load(tmp_path / "explainer"), pickle.loads(pickle.dumps(explainer))
    for actual in sa.load(tmp_path / "explanation"), *(copy.explain(X[:9]) for copy in copies):
        pd.testing.assert_frame_equal(actual.attributions, expected.attributions)
        pd.testing.assert_frame_equal(actual.components, expected.components)


@pytest.mark.parametrize("key", ["background.bins", "background.weights"])
def test_inconsistent_saved_background_is_rejected(fitted, key):
    arrays = fitted[0].fitted.decomposition.to_arrays()
    with pytest.raises(ValueError, match=key):
        TreeDecomposition.from_arrays(arrays | {key: np.full_like(arrays[key], 255)})


def test_interactions_are_ranked_by_their_variance_on_the_background(fitted):
    explainer, X, _ = fitted
    explanation = explainer.explain(X)
    variances = explanation.components.var(ddof=0) / explanation.output.var(ddof=0)
    top = variances[variances.index.str.contains(":")].nlargest(1)
    assert f"{top.index[0]} {top.iloc[0]:.2%}" in " ".join(str(explanation).split())
    assert "They differ" not in str(explanation)
    assert "different population" in str(explainer.explain(X[X["x0"] > 1]))


def test_report_and_analyses_work(fitted):
    explainer, X, y = fitted
    explanation = explainer.explain(X)
    residual = explanation.output - explanation.select_components(list(X)).sum(axis=1)
    page = " ".join(render_report(explainer, explanation, "model", "rows").split())
    assert f"interactions hold {residual.var() / explanation.output.var():.1%}" in page
    assert explainer.surgery(X, y, "x0:x1")["drop"].item() > 0


@pytest.mark.parametrize("by", ["subset", "feature", "order"])
def test_sobol_indices_name_the_measure_to_use(fitted, by):
    with pytest.raises(ValueError, match="measure='product'"):
        fitted[0].sobol(by)
