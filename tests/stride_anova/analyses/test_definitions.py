"""Each analysis against its definition, on a stub decomposition."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss, mean_absolute_error, r2_score


def test_sobol_by_subset_feature_and_order(explainer):
    total = 4 + 1 + 9 + 1 + 0.25
    assert list(explainer.sobol().index) == ["a:b", "a", "b", "b:c", "a:b:c", "c", "d"]
    assert_allclose(explainer.sobol() * total, [9, 4, 1, 1, 0.25, 0, 0])
    assert_allclose(explainer.sobol("feature") * total, [13.25, 11.25, 1.25, 0])
    assert (explainer.sobol("order") * total).to_dict() == pytest.approx({1: 5, 2: 10, 3: 0.25})
    with pytest.raises(ValueError, match="'order'"):
        explainer.sobol("size")


@pytest.mark.parametrize("chunked", [False, True])
def test_synergy_matches_its_definition(explainer, X, request, chunked):
    if chunked:
        request.getfixturevalue("small_chunks")
    X = X.assign(b=X.b - X.a + 100)
    explanation, synergy = explainer.explain(X), explainer.synergy(X)
    for i, j in combinations(X, 2):
        components = explanation.select_components([i, j, (i, j)])
        numerator = components.sum(axis=1).var() - components[i].var() - components[j].var()
        assert synergy.loc[i, j] == pytest.approx(numerator / explanation.reconstruction.var())
    assert_allclose(synergy, synergy.T)
    assert not np.diag(synergy).any()


def test_features_that_cancel_have_negative_synergy(make_explainer, X):
    X = X.assign(b=-X.a)
    synergy = make_explainer(X, {None: (0, {(0,): 2, (1,): 1})}).synergy()
    assert synergy.loc["a", "b"] == pytest.approx(1 - 4 - 1)


def test_constant_model_gives_zeros(make_explainer, X):
    explainer = make_explainer(X, {None: (0.1, {})})
    explanation = explainer.explain(X)
    assert explanation.r2 == 1
    assert explanation.interactions().empty
    assert explainer.surgery(X, X.a).empty
    for table in (explainer.sobol(), explainer.synergy(X), explanation.importance()):
        assert not table.to_numpy().any()


def test_importance_splits_the_mean_attribution(explainer, X):
    explanation = explainer.explain(X)
    table = explanation.importance()
    assert_allclose(table["total"], explanation.attributions.abs().mean()[table.index])
    assert_allclose(table["main"] + table["interactions"], table["total"])
    assert table.loc["c", "main"] == 0
    assert explanation.interactions()["a:b"] == pytest.approx((3 * X.a * X.b).abs().mean())


def test_what_if_sets_shifts_and_transforms(explainer, X):
    def double_in_place(column):
        column *= 2
        return column

    original = X.copy()
    result = explainer.what_if(X, {"a": 0, "c": double_in_place, "d": X.a}, shift={"b": 1})
    b, c = X.b + 1, 2 * X.c
    assert_allclose(result.output["after"], 5 + b + b * c + X.a / 10)
    assert_allclose(result.output["before"], explainer.explain(X).output)
    assert result.output.index.equals(X.index)
    assert_allclose(
        result.reliance["after"], [0, abs(b + b * c / 2).mean(), abs(b * c / 2).mean(), 0]
    )
    assert result.reliance.loc["a", "change"] < 0
    assert "Mean prediction" in repr(result)
    pd.testing.assert_frame_equal(X, original)


def test_series_with_permuted_index_raises_value_error(explainer, X):
    with pytest.raises(ValueError, match="another order"):
        explainer.what_if(X, {"d": X.a[::-1]})
    with pytest.raises(ValueError, match="another order"):
        explainer.surgery(X, X.a[::-1])


def test_what_if_does_not_round_or_overflow_integers(make_explainer):
    X = pd.DataFrame({"a": np.array([100, 120], np.int8), "b": [1, 2]})
    result = make_explainer(X, {None: (0, {(0,): 1, (1,): 1})}).what_if(
        X, shift={"a": 100, "b": 0.5}
    )
    assert_allclose(result.output["change"], 100.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Nothing changes"),
        ({"changes": {"e": 1}}, "no feature 'e'"),
        ({"changes": {"a": [1, 2]}}, "each of the 400 rows"),
        ({"changes": {"a": "high"}}, "'a' was numeric"),
        ({"changes": {"a": lambda column: None}}, "returned None"),
        ({"changes": {"a": 1}, "shift": {"a": 1}}, "changed twice"),
        ({"shift": {"a": "up"}}, "cannot be shifted"),
        ({"shift": {"a": np.inf}}, "infinity"),
    ],
)
def test_what_if_rejects_invalid_changes(explainer, X, arguments, message):
    with pytest.raises(ValueError, match=message):
        explainer.what_if(X, **arguments)


@pytest.mark.parametrize("chunked", [False, True])
def test_surgery_subtracts_from_the_model_output(explainer, X, request, chunked):
    if chunked:
        request.getfixturevalue("small_chunks")
    output = explainer.explain(X).output
    y = output + X.d
    table = explainer.surgery(X, y)
    assert list(table.index) == ["a:b", "b:c", "a:b:c"]
    expected = r2_score(y, output) - r2_score(y, output - 3 * X.a * X.b)
    assert table.loc["a:b", "drop"] == pytest.approx(expected)

    ablations = ["a", ["a:b", ("c", "b")], ("a", "d")]
    table = explainer.surgery(X, y, ablations, metric=mean_absolute_error, greater_is_better=False)
    assert list(table.index) == ["a:b + b:c", "a", "a:d"]
    after = mean_absolute_error(y, output - 3 * X.a * X.b - X.b * X.c)
    assert table["drop"].iloc[0] == pytest.approx(after - mean_absolute_error(y, output))
    assert table.loc["a:d", "drop"] == 0


def test_surgery_scores_probabilities_by_brier_skill(make_explainer, X):
    explainer = make_explainer(X, {"yes": (0, {(0,): 1, (0, 1): 2})}, scale="log-odds")
    is_yes = X.a + 2 * X.a * X.b + X.c > 0
    table = explainer.surgery(X, np.where(is_yes, "yes", "no"))
    skill = 1 - brier_score_loss(is_yes, expit(X.a)) / is_yes.var(ddof=0)
    assert table.loc["a:b", "after"] == pytest.approx(skill)
    assert table.attrs["metric"] == "Brier skill"
    with pytest.raises(ValueError, match="none of the classes explained: 'yes'"):
        explainer.surgery(X, is_yes)


def test_surgery_ablates_every_class_at_once(make_explainer, X):
    X = X.clip(-1, 1)
    outputs = {"p": (0.3, {(0, 1): 0.2}), "q": (0.3, {(0, 1): -0.2}), "r": (0.4, {})}
    y = np.where(X.c > 0.5, "r", np.where(X.a * X.b > 0, "p", "q"))
    explainer = make_explainer(X, outputs, scale="probability")
    table = explainer.surgery(X, y, metric=log_loss, greater_is_better=False)
    assert table.loc["a:b", "after"] == pytest.approx(log_loss(y, [[0.3, 0.3, 0.4]] * len(y)))
    assert explainer.surgery(X, y).loc["a:b", "drop"] > 0


def test_surgery_averages_r2_over_outputs(make_explainer, X):
    explainer = make_explainer(X, {0: (0, {(0,): 1, (0, 1): 1}), 1: (0, {(2,): 5})})
    y = explainer.predict(X) + X[["d"]].to_numpy()
    expected = r2_score(y, np.c_[X.a, 5 * X.c])
    assert explainer.surgery(X, y).loc["a:b", "after"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2], "shape"),
        ([np.nan] * 400, "missing"),
        ([1] * 400, "constant"),
        (["u"] * 400, "numbers"),
    ],
)
def test_surgery_rejects_invalid_y(explainer, X, y, message):
    with pytest.raises(ValueError, match=message):
        explainer.surgery(X, y)
