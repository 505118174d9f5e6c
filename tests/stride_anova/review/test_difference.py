import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa


@pytest.fixture(scope="module")
def challenger(rows):
    """A tree that lacks the feature `kind`, and has the extra feature `c`."""
    X = rows[["b", "a"]].assign(c=np.arange(60) % 3)
    model = DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, X.a * X.c + X.b)
    return model, X, sa.explain(model, X)


def test_difference_subtracts_every_table(case, rows, challenger):
    first, (model, X, second) = case.explainer.explain(rows), challenger
    difference = first - second
    assert list(difference.attributions) == ["a", "b", "kind", "c"]
    expected = first.attributions.sub(second.attributions, fill_value=0)
    assert_allclose(difference.attributions, expected[["a", "b", "kind", "c"]])
    totals = difference.baseline + difference.attributions.sum(axis=1)
    assert_allclose(totals, case.predict(rows) - model.predict(X), atol=1e-5)
    assert_allclose(difference.output, totals, atol=1e-5)
    assert_allclose(difference.standard_errors[["a", "b", "kind"]], first.standard_errors)
    assert (difference.error == 0) == (first.error == 0)
    pair = first.select_components("a:b").to_numpy() - second.select_components("a:b").to_numpy()
    assert_allclose(difference.components[["a:b"]], pair)
    assert_allclose(difference.components["a:c"], -second.components["a:c"])
    assert "prediction difference" in repr(difference)
    assert difference.iloc[4].reasons().set_index("feature")["value"].to_dict() == {
        **rows.iloc[4],
        "c": 1,
    }
    assert difference.importance(by="kind").shape == (4, 3)

    def get_markers(explanation, name):
        return sa.plots.main_effect(explanation, name).containers[0].lines[0].get_ydata()

    assert_allclose(
        get_markers(difference, "b").astype(float),
        (get_markers(first, "b") - get_markers(second, "b")).astype(float),
    )


def test_difference_equals_the_explanation_of_the_difference(cases, rows, challenger):
    model, X, second = challenger
    difference = cases["trees"].explainer.explain(rows) - second
    expected = sa.explain(
        lambda Z: cases["trees"].predict(Z[rows.columns]) - model.predict(Z[X.columns]),
        rows.assign(c=X.c)[:6],
        background=rows.assign(c=X.c),
        probes=500,
        complete=True,
    ).attributions
    assert np.linalg.norm(difference.attributions[:6] - expected) < 0.05 * np.linalg.norm(expected)
    for plot in (sa.plots.waterfall, sa.plots.beeswarm, sa.plots.importance):
        plot(difference)
    sa.plots.pair(difference, "kind", "c")
    sa.plots.dependence(difference, "a")


def test_difference_with_groups_and_dates_is_zero_for_one_model(mixed_case, mixed_rows, tmp_path):
    explanation = mixed_case.explainer.explain(mixed_rows, complete=False)
    difference = explanation - explanation
    assert difference.error is None
    assert not difference.components.any(axis=None)
    sa.plots.main_effects(difference)
    with pytest.raises(TypeError, match="cannot be saved"):
        difference.save(tmp_path / "difference.stride")


def test_incompatible_explanations_name_their_difference(challenger):
    model, X, explanation = challenger
    probability = sa.explain(lambda Z: Z.c / 2, X, scale="probability", probes=0)
    others = {
        "different rows: 60 and 3": explanation.iloc[:3],
        "index labels differ": explanation.iloc[::-1],
        "'c' differs in the row 'id1'": sa.explain(model, X.assign(c=0)),
        "'product' and 'path'": sa.explain(model, X, measure="path"),
        "'prediction' and 'probability'": probability,
        "groups for 'ab'": sa.explain(model, X, groups={"ab": ["a", "b"]}),
        "different outputs": sa.explain(lambda Z: Z, X, probes=0),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            explanation - other
