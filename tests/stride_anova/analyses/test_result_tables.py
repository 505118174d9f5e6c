"""Reasons, row selection, segments, effect tables and comparisons."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stride_anova as sa


@pytest.fixture(params=["unchunked", "chunked"])
def explanation(explainer, X, request):
    if request.param == "chunked":
        request.getfixturevalue("small_chunks")
    return explainer.explain(X, complete=False)


@pytest.mark.parametrize(("direction", "sign"), [("both", abs), ("up", 1), ("down", -1)])
def test_reasons_list_the_largest_attributions_of_each_row(explanation, X, direction, sign):
    expected = []
    for label, row in explanation.attributions.iterrows():
        keys = row.abs() if sign is abs else (sign * row)[sign * row > 0]
        expected += [(label, f, X.loc[label, f], row[f]) for f in keys.nlargest(2).index]
    actual = explanation.reasons(2, direction=direction)
    assert list(actual) == ["feature", "value", "attribution"]
    assert list(actual.itertuples(name=None)) == expected


def test_reasons_validate_top_and_direction(explainer, X):
    explanation = explainer.explain(X[:3], complete=False)
    assert len(explanation.reasons(top=9)) == 3 * 4
    with pytest.raises(ValueError, match="top must"):
        explanation.reasons(0)
    with pytest.raises(ValueError, match="'up' or 'down'"):
        explanation.reasons(direction="left")


def test_reasons_show_actual_values_of_groups_unseen_categories_and_dates(tmp_path):
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame(rng.integers(0, 9_000, (n, 2)), columns=["jan", "feb"]).assign(
        town=rng.choice(["Ayr", "Bath"], n),
        day=pd.date_range("2024-01-01", periods=n, tz="Asia/Tokyo"),
    )
    explainer = sa.Stride(lambda rows: rows.jan + rows.feb, groups={"paid": ["jan", "feb"]}).fit(X)
    rows = X[:3].assign(jan=[1234567, 0.25, 7], town=["Ayr", "York", None])
    explanation = explainer.explain(rows, complete=False)
    explanation.save(tmp_path / "saved")
    for variant in (explanation, sa.load(tmp_path / "saved"), explanation.iloc[::-1].iloc[::-1]):
        values = variant.reasons().pivot(columns="feature", values="value")
        jan = ["1234567", "0.25", "7"]
        assert values["paid"].tolist() == [f"{a}, {b}" for a, b in zip(jan, rows.feb, strict=True)]
        assert values["town"].fillna("none").tolist() == ["Ayr", "York", "none"]
        assert values["day"].tolist() == rows["day"].tolist()
    assert explanation.to_shap().display_data[1, :2].tolist() == [f"0.25, {X.feb[1]}", "York"]


def test_loc_and_iloc_equal_explaining_the_selected_rows(explanation, explainer, X):
    for selected, rows in [
        (explanation.loc[["id7", "id399", "id2", "id7"]], X.iloc[[7, 399, 2, 7]]),
        (explanation.loc[X.a > 1], X[X.a > 1]),
        (explanation.loc["id5"], X[5:6]),
        (explanation.iloc[-3:], X[-3:]),
    ]:
        expected = explainer.explain(rows, complete=False)
        assert_frame_equal(selected.attributions, expected.attributions)
        assert_frame_equal(selected.components, expected.components)
        assert_allclose(selected.residual, rows.d / 10, atol=1e-12)
    with pytest.raises(KeyError, match="No row has the label 'nobody'"):
        explanation.loc["nobody"]
    with pytest.raises(ValueError, match="no row"):
        explanation.loc[X.a > 99]


def test_importance_by_segment_matches_groupby(explanation, X):
    labels = pd.Series(np.where(X.a > 0, "up", "down"), X.index, name="side").mask(X.b > 1)
    expected = explanation.attributions.abs().groupby(labels.fillna("missing")).mean().T
    for by in (labels, labels[::-1], labels.tolist(), labels.astype("category")):
        table = explanation.importance(by=by)
        assert list(table) == ["down", "up", "missing"]
        assert list(table.index) == list(explanation.importance().index)
        assert_allclose(table, expected.loc[table.index, table.columns])
    assert explanation.iloc[:5].importance(by="a").columns.tolist() == sorted(X.a[:5])
    with pytest.raises(ValueError, match="each of the 400 rows"):
        explanation.importance(by=[1, 2])


def test_permuted_segment_labels_for_an_array_raise_value_error(explainer, X):
    explanation = explainer.explain(X.to_numpy(), complete=False)
    with pytest.raises(ValueError, match="another order"):
        explanation.importance(by=pd.Series(np.arange(400) % 2)[::-1])


def test_effect_table_is_indexed_by_decoded_values(explainer, X):
    table = explainer.effect("a")
    assert table.index.name == "a"
    assert table.index[[0, -1]].tolist() == [X.a.min(), X.a.max()]
    assert_allclose(table["effect"], 2 * table.index)
    rows = pd.DataFrame({"size": ["S", "L", "L", None] * 25})
    prices = sa.Stride(lambda rows: rows["size"].map({"S": 0, "L": 2}).fillna(8)).fit(rows)
    table = prices.effect("size")
    assert table.index.fillna("none").tolist() == ["L", "S", "none"]
    assert_allclose(table["effect"], [-1, -3, 5], atol=0.05)


def test_compare_puts_the_most_changed_feature_first(make_explainer, X):
    def make_explanation(rows, terms, scale="log-odds"):
        return make_explainer(rows, {None: (0, terms)}, scale=scale).explain(rows, complete=False)

    old = make_explanation(X, {(0,): 5, (1,): 1, (3,): 1})
    table = sa.compare(
        {"old": old, "new": make_explanation(X[["a", "b", "c"]], {(0,): 5, (1,): 3})}
    )
    assert list(table.index[:2]) == ["b", "d"]
    assert_allclose(table.loc["b"], X.b.abs().mean() * np.array([1, 3]))
    assert table.loc["d"].isna().to_dict() == {"old": False, "new": True}
    with pytest.raises(ValueError, match="different scales"):
        sa.compare({"old": old, "new": make_explanation(X, {}, "probability")})
    with pytest.raises(TypeError, match="named explanations"):
        sa.compare([old, old])


def test_interactions_sobol_and_summary_rank_by_variance(make_explainer, X):
    explainer = make_explainer(X, {None: (0, {(0, 1): 2, (2, 3): 1})})
    explanation = explainer.explain(X.assign(a=X.a / 100), complete=False)
    assert list(explanation.interactions().index) == list(explainer.sobol().index[:2])
    assert repr(explanation).index("a:b") < repr(explanation).index("c:d")


def test_summary_starts_with_the_error_and_shows_baseline_and_mean_output():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 6)))
    X[1] = X[0]
    explainer = sa.Stride(
        lambda rows: np.sin(3 * rows.sum(axis=1)) + rows[0] * rows[1], probes=500
    ).fit(X)
    limited = explainer.explain(X, max_evals=100)
    text = " ".join(repr(limited).split())
    assert text.startswith(f"The attributions have an estimated error of {limited.error:.1%}")
    assert f"max_evals stopped {limited.single_output.budget_exhausted.sum()} rows short" in text
    assert (
        f"baseline {limited.baseline:.5g} mean output {limited.output.mean():.5g} They differ"
        in text
    )
    assert "R² on held-out rows" not in text
    unsampled = explainer.explain(X, complete=False)
    assert unsampled.error is None
    assert repr(unsampled).startswith("The error of the attributions is unknown")
    converted = unsampled.to_shap()
    assert_allclose(converted.values.sum(axis=1) + converted.base_values, unsampled.output)


def test_format_1_file_marks_group_values_as_approximate(X, tmp_path):
    explanation = sa.explain(
        lambda rows: rows.a + rows.b, X, groups={"ab": ["a", "b"]}, complete=False
    )
    explanation.save(path := tmp_path / "saved.npz")
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes()) | {"version": 1}
    old = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "rows": arrays["rows"][:3],
    }
    np.savez(path, **arrays | old)
    loaded = sa.load(path)
    assert_frame_equal(loaded.components, explanation.components)
    assert loaded.reasons(1)["value"].str.startswith("similar to ").all()
    assert explanation.reasons(1)["value"].iloc[0] == f"{X.a.iloc[0]:.6g}, {X.b.iloc[0]:.6g}"
