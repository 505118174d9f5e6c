import pickle
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

import stride_anova as sa


def test_importance_and_reasons_cover_every_class():
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = RandomForestClassifier(5, random_state=0).fit(X, y.map({0: "a", 1: "_b", 2: "$c^$"}))
    explanation = sa.explain(model, X)
    table, reasons = explanation.importance(), explanation.reasons(2)
    assert table.sum(axis=1).is_monotonic_decreasing
    assert reasons["label"].tolist() == model.predict(X).repeat(2).tolist()
    for label in model.classes_:
        assert_allclose(table.loc[X.columns, label], explanation[label].attributions.abs().mean())
        expected = explanation[label].loc[model.predict(X) == label].reasons(2)
        assert reasons[reasons["label"] == label].drop(columns="label").equals(expected)
    ax = sa.plots.importance(explanation)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(model.classes_)
    assert_allclose([bars.datavalues for bars in ax.containers], table.T)


def test_reasons_of_several_regression_outputs_require_a_label(rows):
    explanation = sa.explain(lambda X: X[["a", "b"]], rows, probes=0)
    assert list(explanation.importance().columns) == ["a", "b"]
    with pytest.raises(ValueError, match="Choose one first"):
        explanation.reasons()


def test_mixed_reason_values_keep_their_types_and_are_stored_as_text(mixed_case, mixed_rows):
    reasons = mixed_case.explainer.explain(mixed_rows, complete=False).reasons(5)
    values = {name: part["value"] for name, part in reasons.groupby("feature")}
    assert values["day"].tolist() == mixed_rows["day"].tolist()
    assert (values["$x^$"] > 0).equals(mixed_rows["$x^$"] > 0)
    assert_allclose((2 * values["$x^$"]).astype(float), 2 * mixed_rows["$x^$"])
    assert values["$x^$"].mean() == pytest.approx(mixed_rows["$x^$"].mean())
    assert reasons["value"].str.startswith("_").sum() == (mixed_rows["kind"] == "_b").sum()
    assert pickle.loads(pickle.dumps(reasons)).to_csv() == reasons.astype(object).to_csv()
    stored = pd.read_parquet(BytesIO(pd.concat([reasons[:7], reasons[7:]]).to_parquet()))
    assert stored["value"].isna().equals(reasons["value"].isna())
    assert stored["value"].dropna().tolist() == list(map(str, reasons["value"].dropna()))


def test_public_tables_round_trip_through_parquet(mixed_case, mixed_rows):
    explainer, X = mixed_case.explainer, mixed_rows
    explanation = explainer.explain(X, complete=False)
    segments = ["kind", "flag", "day", "uv", pd.qcut(X["$x^$"], 3), pd.cut(X["u"], 2)]
    segments += [X["u"].where(X["flag"]), X["u"].astype("category")]
    tables = [
        *(explanation.importance(by) for by in [None, *segments]),
        *map(explainer.effect, explanation.attributions),
        *(explainer.compute_ice(X, name) for name in explanation.attributions),
        explanation.attributions,
        explanation.components,
        explanation.interactions().to_frame(),
        explainer.sobol().to_frame(),
        explainer.synergy(),
        explainer.surgery(X, mixed_case.predict(X)),
        sa.compare({"old": explanation, "new": explanation}),
    ]
    bands = pd.qcut(X["$x^$"].fillna(0), 3)
    expected = explanation.attributions.loc[bands == bands[0], "day"].abs().mean()
    assert explanation.importance(bands).loc["day", bands[0]] == pytest.approx(expected)
    assert explanation.importance("flag").loc[:, True].shape == (5,)
    for table in tables:
        stored = pd.read_parquet(BytesIO(table.to_parquet()))
        assert np.array_equal(stored, table, equal_nan=True)
        if table.columns.dtype != bool:  # pandas reads the label "False" as True
            assert list(map(str, stored.columns)) == list(map(str, table.columns))
