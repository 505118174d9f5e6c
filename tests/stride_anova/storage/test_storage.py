"""Saving and loading. Run this file as a script to write the fixtures of a new format version."""

import doctest
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

import stride_anova as sa
from stride_anova.storage import archive

pytestmark = pytest.mark.filterwarnings("error")

SAVED_DIRECTORY = Path(__file__).parent / "saved"
ROWS = np.arange(48)
X = pd.DataFrame(
    {
        "x": np.where(ROWS % 11 == 0, np.nan, ROWS % 4),
        "città": pd.Categorical(np.array(["Roma", "Forlì", "Pisa"])[ROWS % 3]),
        "day": pd.Timestamp("2024-01-01", tz="Europe/Rome") + pd.to_timedelta(ROWS % 5, "D"),
        "red": ROWS % 7 < 3,
        "blue": ROWS % 7 >= 3,
    }
)
WIDER = X.assign(wave=np.sin(ROWS), odd=ROWS % 2.0)
GROUPS = {"colour": ["red", "blue"]}


def model(rows):
    return rows["x"].fillna(5) * (1 + rows["red"]) + (rows["città"] == "Pisa") + rows["day"].dt.day


def fit_explainer():
    return sa.Stride(model, groups=GROUPS, max_order=2).fit(X)


@pytest.fixture(scope="module")
def explainer():
    return fit_explainer()


@pytest.fixture
def path(tmp_path, explainer):
    explainer.save(tmp_path / "fit.stride")
    return tmp_path / "fit.stride"


def modify_archive(path, header=(), **changes):
    with np.load(path) as file:
        arrays = dict(file)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    with path.open("wb") as file:
        np.savez(file, **arrays | changes | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_explainer_round_trips_without_model(explainer, path):
    loaded = sa.load(path)
    assert loaded.get_params() == explainer.get_params()
    for name in ("fidelity_", "scale_", "model_calls_", "model_rows_", "background_"):
        assert_array_equal(getattr(loaded, name), getattr(explainer, name))
    before, after = explainer.explain(X, complete=False), loaded.explain(X)
    assert_frame_equal(after.attributions, before.attributions, check_exact=True)
    assert_frame_equal(after.components, before.components, check_exact=True)
    assert_series_equal(loaded.sobol(), explainer.sobol(), check_exact=True)
    assert after.output.isna().all()


def test_load_attaches_model(path):
    assert_allclose(sa.load(path, model).explain(X.iloc[5]).output, model(X)[5])


def test_class_labels_round_trip_for_all_classes_or_one(tmp_path):
    rows = X[["red", "x"]].fillna(0)
    classifier = LogisticRegression().fit(rows, X["città"])
    explainer = sa.Stride(classifier, scale="log-odds").fit(rows)
    explainer.save(tmp_path / "all")
    explainer["Pisa"].save(tmp_path / "one")
    assert_series_equal(sa.load(tmp_path / "all").fidelity_, explainer.fidelity_, check_exact=True)
    expected = explainer.explain(rows)["Pisa"]
    for name in ("all", "one"):
        actual = sa.load(tmp_path / name, classifier).explain(rows)["Pisa"]
        assert_array_equal(actual.residual, expected.residual)
    with pytest.raises(ValueError, match=r"'Pisa'.*the model gives"):
        sa.load(tmp_path / "all", LogisticRegression().fit(rows, X["blue"]))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 50, name=0),
        pd.Index([f"r{row % 9}" for row in ROWS], name="id"),
        pd.MultiIndex.from_frame(X[["day", "città"]]),
    ],
)
def test_explanation_round_trips_with_any_index(explainer, tmp_path, index):
    before = explainer.explain(X.set_axis(index))
    before.save(tmp_path / "result")
    after = sa.load(tmp_path / "result")
    assert_frame_equal(after.attributions, before.attributions, check_exact=True)
    assert_frame_equal(after.components, before.components, check_exact=True)
    assert_array_equal(after.residual, before.residual)
    assert repr(after) == repr(before)


def test_oak_explanation_round_trips(tmp_path):
    rows = X[["x", "città", "red"]]
    before = sa.OAKRegressor(max_order=2).fit(rows, model(X)).explain(rows)
    before.save(tmp_path / "result")
    assert_frame_equal(sa.load(tmp_path / "result").components, before.components, check_exact=True)


def test_failed_save_preserves_existing_file(explainer, path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    old = path.read_bytes()
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        explainer.save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_corrupted_byte_raises_or_leaves_predictions_unchanged(explainer, path):
    content, expected = path.read_bytes(), explainer.predict(X)
    for offset in np.random.default_rng(0).integers(len(content), size=100):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="damaged"):
            sa.load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :])
        try:
            assert_array_equal(sa.load(path).predict(X), expected)  # such as a timestamp's byte
        except ValueError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": archive.VERSION + 1}}, "Upgrade"),
        ({"header": {"format": "other"}}, "not a file that stride-anova saved"),
        ({"background": np.zeros((1, 1))}, "background must have the shape"),
        ({"background": np.array([{}])}, "damaged"),  # it would need pickle
    ],
)
def test_newer_or_inconsistent_file_raises_value_error(path, changes, message):
    modify_archive(path, **changes)
    with pytest.raises(ValueError, match=message):
        sa.load(path)


def test_saving_unfitted_explainer_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        sa.Stride(model).save(tmp_path / "nothing")


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_file_of_each_version_reproduces_attributions(version):
    explanation = sa.load(SAVED_DIRECTORY / f"version-{version}.stride").explain(X)
    expected = pd.read_csv(SAVED_DIRECTORY / f"version-{version}.csv")
    assert_frame_equal(explanation.attributions[: len(expected)], expected, atol=1e-9)
    assert_allclose(explanation.reconstruction, model(X), atol=0.3)


def test_explanation_and_forest_of_release_0_1_0_reproduce_results():
    explanation = sa.load(SAVED_DIRECTORY / "version-1-explanation.stride")
    expected = pd.read_csv(SAVED_DIRECTORY / "version-1-explanation.csv")
    assert_frame_equal(explanation.attributions[:8], expected, atol=1e-9)
    assert_allclose(explanation.output, model(X))
    assert_allclose(
        explanation.components.sum(axis=1),
        explanation.reconstruction - explanation.single_output.decomposition.baseline,
        atol=1e-9,
    )
    assert explanation.standard_errors.shape == explanation.attributions.shape
    forest = sa.load(SAVED_DIRECTORY / "version-1-forest.stride").explain(WIDER[:8])
    assert_frame_equal(
        forest.attributions, pd.read_csv(SAVED_DIRECTORY / "version-1-forest.csv"), atol=1e-9
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.skipif(int(pd.__version__[0]) < 3, reason="the pickle holds objects of pandas 3")
def test_oak_pickle_and_file_of_release_0_1_0_reproduce_results():
    regressor = pickle.loads((SAVED_DIRECTORY / "oak-0.1.0.pickle").read_bytes())
    expected = pd.read_csv(SAVED_DIRECTORY / "oak-0.1.0.csv")
    assert_allclose(regressor.predict(WIDER[:8], return_std=True), expected[["mean", "sd"]].T, 1e-5)
    assert regressor.sobol().sum() == pytest.approx(1)
    for explanation in (
        regressor.explain(WIDER),
        sa.load(SAVED_DIRECTORY / "version-1-oak-explanation.stride"),
    ):
        assert_frame_equal(explanation.attributions[:8], expected[list(WIDER)], atol=1e-6)
        assert_allclose(
            explanation.components.sum(axis=1), explanation.output - explanation.baseline, atol=1e-6
        )


def test_version_2_trees_reproduce_attributions():
    explanation = sa.load(SAVED_DIRECTORY / "version-2-trees.stride").explain(X[:8])
    expected = pd.read_csv(SAVED_DIRECTORY / "version-2-trees.csv")
    assert_allclose(explanation.output, expected.pop("output"))
    assert_frame_equal(explanation.attributions, expected, atol=1e-5)


def test_boosted_classifier_saved_on_probability_scale_keeps_it(tmp_path):
    """Version 0.1.0 explained the probability by default, and saved the option as "auto"."""
    rows = WIDER[["x", "wave"]]
    booster = HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5).fit(rows, X["red"])
    explainer = sa.Stride(booster, scale="probability").fit(rows)
    explainer.scale = "auto"
    explainer.save(tmp_path / "old")
    explanation = sa.load(tmp_path / "old", booster).explain(rows)
    assert_allclose(explanation.output, booster.predict_proba(rows)[:, 1])


def test_load_docstring_example_passes():
    examples = doctest.DocTestParser().get_doctest(sa.load.__doc__, {}, "load", None, 0)
    result = doctest.DocTestRunner(verbose=False).run(examples)
    assert result.attempted and not result.failed


if __name__ == "__main__":
    SAVED_DIRECTORY.mkdir(exist_ok=True)
    saved = fit_explainer()
    saved.save(SAVED_DIRECTORY / f"version-{archive.VERSION}.stride")
    saved.explain(X[:8]).attributions.to_csv(
        SAVED_DIRECTORY / f"version-{archive.VERSION}.csv", index=False
    )
    rows = X.drop(columns="day")
    booster = HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=3).fit(rows, model(X))
    saved = sa.Stride(booster, groups=GROUPS, method="trees").fit(rows)
    saved.save(SAVED_DIRECTORY / f"version-{archive.VERSION}-trees.stride")
    expected = saved.explain(X[:8]).attributions.assign(output=booster.predict(rows[:8]))
    expected.to_csv(SAVED_DIRECTORY / f"version-{archive.VERSION}-trees.csv", index=False)
