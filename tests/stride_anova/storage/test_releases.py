"""Files and pickles that version 0.2.0 wrote with `write_fixtures.py`, and current pickles."""

import gzip
import pickle
import pickletools
import runpy
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import stride_anova as sa

DIRECTORY = Path(__file__).parent / "saved" / "0.2.0"
FIXTURES = runpy.run_path(str(Path(__file__).with_name("write_fixtures.py")))
TABLES = dict.fromkeys(["pipeline", "lightgbm"], "X") | {"catboost": "TEXT"}
TABLES |= dict.fromkeys(["xgboost", "probability", "function"], "NUMBERS")
TABLES |= dict.fromkeys(["oak-regressor", "oak-classifier"], "X")

pytestmark = pytest.mark.filterwarnings("ignore:.*serialized model", "ignore:Trying to unpickle")


def get_rows(name):
    return FIXTURES[TABLES[name]].iloc[FIXTURES["ROWS"]]


def load_pickle(name, kind):
    if int(version("pandas").split(".")[0]) < 3:
        pytest.skip("the pickle holds objects of pandas 3")
    if (name, kind) == ("pipeline", "explainer") and not version("scikit-learn").startswith("1.9"):
        pytest.skip("the pickle holds trees of scikit-learn 1.9")
    return pickle.loads(gzip.decompress((DIRECTORY / f"{name}-{kind}.pickle.gz").read_bytes()))


def assert_matches_release(explanation, name, columns=slice(None)):
    expected = pd.read_csv(DIRECTORY / f"{name}.csv").loc[:, columns]
    actual = FIXTURES["summarize"](explanation).reset_index(drop=True).loc[:, columns]
    assert_frame_equal(actual, expected, atol=1e-6)


@pytest.mark.parametrize("name", TABLES)
def test_saved_explanation_reproduces_results(name):
    explanation = sa.load(DIRECTORY / f"{name}-explanation.stride")
    assert_matches_release(explanation, name)
    assert len(explanation[explanation.labels[-1]].reasons(1)) == len(get_rows(name))


@pytest.mark.parametrize("name", TABLES)
def test_pickled_explanation_reproduces_results(name):
    assert_matches_release(load_pickle(name, "explanation"), name)


@pytest.mark.parametrize("name", TABLES)
def test_pickled_explainer_reproduces_results(name):
    explainer = load_pickle(name, "explainer")
    assert_matches_release(explainer.explain(get_rows(name)), name)
    assert_matches_release(pickle.loads(pickle.dumps(explainer)).explain(get_rows(name)), name)


@pytest.mark.parametrize("name", ["pipeline", "lightgbm", "catboost", "xgboost"])
def test_saved_trees_reproduce_results_with_their_model(name):
    model = load_pickle(name, "explainer").model
    explainer = sa.load(DIRECTORY / f"{name}-explainer.stride", model)
    assert_matches_release(explainer.explain(get_rows(name)), name)


@pytest.mark.parametrize("name", ["pipeline", "lightgbm", "xgboost", "oak-regressor"])
def test_saved_explainer_reproduces_results_without_its_model(name):
    explainer = sa.load(DIRECTORY / f"{name}-explainer.stride")
    assert_matches_release(explainer.explain(get_rows(name)), name)


def test_saved_catboost_without_its_model_rejects_a_category_outside_the_background():
    explainer, rows = sa.load(DIRECTORY / "catboost-explainer.stride"), get_rows("catboost")
    is_known = (rows.city != "b").to_numpy()
    expected = pd.read_csv(DIRECTORY / "catboost.csv").output[is_known]
    np.testing.assert_allclose(explainer.explain(rows[is_known]).output, expected)
    with pytest.raises(ValueError, match="'city' has the value 'b'"):
        explainer.explain(rows)


def test_current_pickles_hold_no_cache_and_name_no_internal_module():
    for name, explainer, table in FIXTURES["build_cases"]():
        size = len(pickle.dumps(explainer))
        explanation = explainer.explain(table[:8])
        expected = FIXTURES["summarize"](explainer.explain(table[:8]))
        assert len(pickle.dumps(explainer)) < 1.02 * size, name
        for result in explainer, explanation:
            strings = [text for _, text, _ in pickletools.genops(pickle.dumps(result))]
            assert not [s for s in strings if isinstance(s, str) and s.startswith("stride_anova.")]
        restored = pickle.loads(pickle.dumps(explainer)).explain(table[:8])
        for actual in restored, pickle.loads(pickle.dumps(explanation)):
            assert_frame_equal(FIXTURES["summarize"](actual), expected, check_exact=True)
