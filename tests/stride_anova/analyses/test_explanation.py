"""`Explanation`: its tables, labels, memory use and printed summary."""

import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from stride_anova._utils.formatting import truncate_names


def test_tables_match_the_closed_form(explainer, X):
    explanation = explainer.explain(X)
    a, b, c, d = (X[name] for name in "abcd")
    assert explanation.baseline == 5
    assert explanation.attributions.index.equals(X.index)
    assert_allclose(explanation.attributions["a"], 2 * a + 3 * a * b / 2 + a * b * c / 6)
    assert list(explanation.components) == ["a", "b", "c", "d", "a:b", "b:c", "a:b:c"]
    assert explanation.subsets[-2:] == [("b", "c"), ("a", "b", "c")]
    assert_allclose(explanation.components["a:b"], 3 * a * b)
    assert_allclose(explanation.reconstruction, 5 + explanation.components.sum(axis=1))
    assert_allclose(explanation.residual, d / 10, atol=1e-12)
    assert explanation.r2 == pytest.approx(r2_score(explanation.output, explainer.predict(X)))
    assert explanation.standard_errors is None


def test_select_components_accepts_any_feature_order_and_unlisted_subsets(explainer, X):
    selected = explainer.explain(X).select_components(["b:a", ("c", "b"), "a:d"])
    assert list(selected) == ["a:b", "b:c", "a:d"]
    assert_allclose(selected, np.c_[3 * X.a * X.b, X.b * X.c, np.zeros(len(X))])
    with pytest.raises(ValueError, match="no feature 'e'"):
        explainer.explain(X).select_components("a:e")


def test_labels_are_unique_with_colons_and_quotes_in_names(make_explainer, X):
    X = X.assign(e=X.a**2).set_axis(["a", "b", "a:b", "b:c", 'c"'], axis=1)
    terms = {(2,): 1, (0, 1): 2, (0, 3): 3, (2, 4): 4, (0, 1, 4): 5}
    explanation = make_explainer(X, {None: (0, terms)}).explain(X)
    labels = list(explanation.components)
    assert labels == [*X, '"a":"b"', 'a:"b:c"', '"a:b":"c"""', 'a:b:"c"""']
    pd.testing.assert_frame_equal(explanation.select_components(labels), explanation.components)


def test_multiple_outputs_are_selected_by_label(make_explainer, X):
    explainer = make_explainer(X, {"up": (1, {(0,): 1}), "down": (2, {(1,): -1})})
    explanation = explainer.explain(X)
    assert explanation.labels == ("up", "down")
    assert_allclose(explanation["down"].attributions["b"], -X.b)
    assert_allclose(explainer["down"].explain(X).output, 2 - X.b)
    assert_allclose(explainer.predict(X), np.c_[1 + X.a, 2 - X.b])
    assert explainer["down"].sobol()["b"] == 1
    assert explanation.to_shap().shape == (len(X), 4, 2)
    with pytest.raises(ValueError, match=r"explanation\['up'\]"):
        _ = explanation.attributions
    with pytest.raises(KeyError, match="'up', 'down'"):
        explanation["left"]


def test_output_is_nan_without_a_model(explainer, X):
    explainer.fitted_ = replace(explainer.fitted, model=None)
    explanation = explainer.explain(X)
    assert explanation.residual.isna().all()
    assert "needs the model" in repr(explanation)
    assert "reconstructed" in repr(explainer.what_if(X, {"a": 0}))
    with pytest.raises(ValueError, match="has none"):
        explainer.explain(X, complete=True)
    with pytest.raises(ValueError, match="has none"):
        explainer.surgery(X, X.a)


def test_mutating_a_small_input_does_not_affect_the_explanation(explainer, X):
    array = np.array(X, order="F")
    explanation = explainer.explain(array)
    array[:] = 0
    assert_allclose(explanation.components["a"], 2 * X.a)


def test_mutating_a_large_input_raises_runtime_error(make_explainer, X, small_chunks):
    array = X.to_numpy().copy()
    explanation = make_explainer(array, {None: (0, {(0,): 1})}).explain(array)
    array[[300, 301]] = array[[301, 300]]
    assert_allclose(explanation.attributions["x0"], X.a)
    with pytest.raises(RuntimeError, match="X has changed"):
        _ = explanation.components


@pytest.mark.parametrize("thread_count", ["1", "3"])
@pytest.mark.parametrize("thread_safe", [False, True])
def test_results_are_independent_of_chunks_and_threads(
    explainer, X, request, monkeypatch, thread_count, thread_safe
):
    expected = explainer.explain(X)
    request.getfixturevalue("small_chunks")
    monkeypatch.setenv("NUMBA_NUM_THREADS", thread_count)
    thread_ids, residual = [], explainer.model.residual
    explainer.model.residual = lambda values: (
        thread_ids.append(threading.get_ident()) or residual(values)
    )
    explainer.model.is_thread_safe = thread_safe
    chunked = explainer.explain(X)
    for name in ("attributions", "components", "output", "reconstruction"):
        assert_array_equal(getattr(chunked, name), getattr(expected, name))
    assert_array_equal(explainer.predict(X), expected.reconstruction)
    assert len(thread_ids) == 2
    assert (set(thread_ids) == {threading.get_ident()}) == (thread_count == "1" or not thread_safe)


def test_worker_exception_propagates_to_the_caller(explainer, X, small_chunks):
    X.iloc[-1, 2] = np.inf
    with pytest.raises(ValueError, match="'c' holds an infinity"):
        explainer.explain(X)


def test_progress_is_shown_on_request(explainer, X, small_chunks, capsys):
    explainer.explain(X)
    assert not capsys.readouterr().err
    explainer.progress = True
    explainer.explain(X)
    assert "Explaining" in capsys.readouterr().err


def test_large_input_is_not_copied(make_explainer, small_chunks):
    array = np.random.default_rng(0).normal(size=(20_000, 30))
    explainer = make_explainer(array[:50], {None: (0, {(0, 1): 1})})
    explainer.explain(array[:600])
    tracemalloc.start()
    explanation = explainer.explain(array)
    assert explanation.attributions.shape == array.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * array.nbytes


def test_components_above_the_memory_limit_raise_memory_error(explainer, X, monkeypatch):
    monkeypatch.setattr("stride_anova.core.explained.MAX_COMPONENT_BYTES", 8 * 3 * len(X))
    explanation = explainer.explain(X)
    with pytest.raises(MemoryError, match="select_components"):
        _ = explanation.components
    assert explanation.select_components(["a:b"]).shape == (len(X), 1)


def test_summaries_rank_features_and_escape_markup(make_explainer, X):
    X = X.set_axis(["<b>a</b>", "b\x1b[31m", "c", "d"], axis=1)
    explanation = make_explainer(X, {"yes": (0, {(1,): 3, (0, 1): 1})}, scale="log-odds").explain(X)
    text, page = repr(explanation), explanation._repr_html_()
    assert "log-odds of class yes: 400 rows x 4 features" in text
    assert "0.900" in text
    assert "10.00%" in text
    assert text.index("b [31m") < text.index("<b>a</b>")
    assert "\x1b" not in text
    assert "<b>" not in page
    assert "&lt;b&gt;a" in page


def test_truncated_names_remain_distinct():
    names = [f"{'long ' * 9}{word}{' name' * 9}" for word in ("left", "right")]
    truncated = truncate_names([*names, "a"], 20)
    assert "left" in truncated[0]
    assert "right" in truncated[1]
    assert max(map(len, truncated)) <= 20
