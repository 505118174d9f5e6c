"""A saved expansion with a valid checksum and an invalid array is rejected on loading."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stride_anova as sa
from stride_anova.solvers.kernel.expansion import STORED_ATTRIBUTES, Expansion
from stride_anova.storage.archive import read_archive, write_archive

PREFIX = "decomposition0/"
NAMES = list(STORED_ATTRIBUTES)
RELEASED_FILES = Path(__file__).parents[2] / "storage/saved"


def predict(X):
    return X["a"] * X["b"].fillna(2) * (1 + (X["city"] == "x")) + np.sin(X["a"])


@pytest.fixture(scope="module")
def saved_explainer(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=300),
            "b": np.where(rng.random(300) < 0.2, np.nan, rng.random(300)),
            "city": rng.choice(["x", "y", None], 300),
            "constant": 1.0,
        }
    )
    explainer, path = sa.Stride(predict).fit(X), tmp_path_factory.mktemp("saved") / "explainer"
    explainer.save(path)
    return explainer, X, path


@pytest.fixture(params=["current", "version-1", "version-1-forest", "version-2"])
def saved_path(request, saved_explainer):
    is_current = request.param == "current"
    return saved_explainer[2] if is_current else RELEASED_FILES / f"{request.param}.stride"


def replace_element(array, value, index):
    modified = array.copy()
    modified.flat[index] = value
    return modified


def generate_invalid_arrays(name, array):
    """Yield an invalid replacement of `array` for each type of defect."""
    yield array[None]
    yield array[: len(array) // 2]
    yield array.astype(np.float32)
    if name != "tables":  # unused elements at its end are harmless
        yield np.concatenate([array, array[-1:]])
    if array.dtype.kind == "i":
        values = [-2, 10**6, np.iinfo(np.int64).max, np.iinfo(np.int64).min]
    else:
        values = [np.nan, np.inf, -np.inf, *([-1.0] if name == "component_variances" else [])]
    for index in (0, array.size // 2, -1):
        # A step function's last edge is infinite, so that replacement can be valid.
        yield from (
            replace_element(array, value, index)
            for value in values
            if (name, value) != ("marks", np.inf) or index == 0
        )


def load_modified(path, output_directory, name, array):
    header, arrays = read_archive(path)
    write_archive(output_directory / "modified", header, arrays | {PREFIX + name: array})
    return sa.load(output_directory / "modified")


def test_valid_file_with_missing_values_loads(saved_explainer):
    explainer, X, path = saved_explainer
    expected = explainer.explain(X, complete=False).attributions
    assert_allclose(sa.load(path).explain(X, complete=False).attributions, expected)


@pytest.mark.parametrize("name", NAMES)
def test_invalid_array_raises_value_error(saved_path, name):
    stored_arrays = read_archive(saved_path)[1]
    arrays = {key: stored_arrays[PREFIX + key] for key in NAMES}
    assert Expansion.from_arrays(arrays).n_features == len(arrays["kind"])
    for invalid_array in generate_invalid_arrays(name, arrays[name]):
        with pytest.raises(ValueError, match="Invalid Expansion"):
            Expansion.from_arrays(arrays | {name: invalid_array})


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("tables", lambda array: replace_element(array, np.nan, 0), "be finite"),
        ("component_variances", np.negative, "be non-negative"),
        ("feature", lambda array: array + 4, "be in"),
        ("marks", lambda array: replace_element(array, np.inf, -1), "be finite"),
        ("marks", lambda array: replace_element(array, array[1], 0), "increase strictly"),
        ("marks", lambda array: array + 0.5, "be the codes"),
        ("table_start", np.zeros_like, "give each function its own table"),
        ("members", lambda array: array[:, ::-1], "hold increasing feature indices"),
        ("members", lambda array: replace_element(array, 1, 0), "have distinct rows"),
        ("terms", lambda array: array[::-1], "use only their component's features"),
        ("terms", lambda array: array[:, :1], "have as many columns as members"),
    ],
)
def test_inconsistent_array_is_named_in_the_error(saved_explainer, tmp_path, name, modify, message):
    path = saved_explainer[2]
    with pytest.raises(ValueError, match=f"damaged.*{name} must {message}"):
        load_modified(path, tmp_path, name, modify(read_archive(path)[1][PREFIX + name]))


def test_missing_array_raises_value_error(saved_explainer):
    arrays = saved_explainer[0].fitted.decomposition.to_arrays()
    del arrays["tables"]
    with pytest.raises(ValueError, match=r"\['tables'\] are missing"):
        Expansion.from_arrays(arrays)
