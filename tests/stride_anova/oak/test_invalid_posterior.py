"""A saved OAK estimator with a valid checksum and an invalid array is rejected on loading."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stride_anova as sa
from stride_anova.oak.decomposition import Posterior
from stride_anova.storage.archive import read_archive, write_archive

PREFIX = "decomposition0/"
OPTIONAL_KEYS = ("slope", "shrinkage", "misfits", "centring", "pooled")
NON_NEGATIVE_KEYS = re.compile(
    r"\.(spread|noise|shrinkage|centring|\w*variances?|strength|shares?|slope|scales"
    r"|probabilities|categories|groups|missing_code|features)$"
)
INDEX_KEYS = re.compile(r"\.(features|categories|groups|missing_code)$")


def make_table(row_count, extra_count):
    """Return a table with every type of feature and `extra_count` numeric ones, and its target."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "normal": rng.lognormal(size=row_count),
            "gaps": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "city": rng.choice(["a", "b", "c"], row_count),
            "grade": rng.choice(["a", "b", None], row_count),
            "flag": rng.integers(2, size=row_count),
            "constant": 7.0,
            "empty": np.nan,
        }
        | {f"x{index}": rng.normal(size=row_count) for index in range(extra_count)}
    )
    y = np.sin(3 * np.log(X["normal"])) + X["flag"] + 0.1 * rng.normal(size=row_count)
    return X, y


@pytest.fixture(scope="module", params=["narrow", "inducing", "wide", "wide inducing"])
def saved_model(request, tmp_path_factory):
    X, y = make_table(200, 9 if "wide" in request.param else 0)
    model = sa.OAKRegressor(2, n_inducing=4 if "inducing" in request.param else 2000).fit(X, y)
    assert (model.posterior_.fit.pooled is not None) == ("wide" in request.param)
    assert bool(model.posterior_.fit.lack_of_fit) == (request.param == "inducing")
    path = tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    return model, X, path


def read_posterior_arrays(path):
    arrays = read_archive(path)[1]
    return {key.removeprefix(PREFIX): arrays[key] for key in arrays if key.startswith(PREFIX)}


def replace_element(array, value, index=0):
    modified = array.copy()
    modified.flat[index] = value
    return modified


def generate_invalid_arrays(key, array):
    """Yield a description and an invalid replacement of `array`, for each type of defect."""
    yield "extra axis", array[None]
    if array.dtype.kind == "U":
        yield from (
            ("class " + name, np.array(name))
            for name in ("eval", "Transform" if array == "Misfit" else "Misfit")
        )
        yield "number", np.array(np.nan)
    elif array.dtype.kind == "i":
        yield from (("length", np.array(length)) for length in (array - 1, array + 1, 10**12))
    elif array.size:
        # NaN is valid in the inducing points of a feature with missing values.
        index = np.isnan(array).any(axis=1).argmin() * array.shape[1] if array.ndim == 2 else 0
        for value in (np.nan, np.inf, -np.inf):
            yield str(value), replace_element(array, value, index)
        if NON_NEGATIVE_KEYS.search(key):
            yield "negative", replace_element(array, -0.5)
        if INDEX_KEYS.search(key):
            yield from (("index", replace_element(array, index)) for index in (0.5, 1000))
        if array.ndim:
            yield "integer dtype", np.zeros(array.shape, np.int64)
            yield "float32", array.astype(np.float32)
            yield "scalar", np.array(1.0)
            yield "empty", array[:0]
        if array.ndim and not re.search(r"(order_variances|misfits\.\d+\.features)$", key):
            yield "fewer rows", array[1:]
            yield "more columns", np.concatenate([array, array[..., -1:] + 1], axis=-1)


def find_accepted_defects(arrays):
    defects = []
    for key, array in arrays.items():
        if re.search(r"\.([7-9]|\d\d)(\.|$)", key):  # features of a type that is already covered
            continue
        cases = {
            f"{key}: {name}": arrays | {key: invalid}
            for name, invalid in generate_invalid_arrays(key, array)
        }
        if not key.endswith(OPTIONAL_KEYS):
            cases[f"{key}: absent"] = {name: arrays[name] for name in arrays if name != key}
        for description, invalid_arrays in cases.items():
            try:
                Posterior.from_arrays(invalid_arrays)
            except ValueError:
                continue
            defects.append(description)
    return defects


def test_valid_file_with_missing_values_loads(saved_model):
    model, X, path = saved_model
    assert np.isnan(model.posterior_.fit.inducing_points).any()
    assert_allclose(sa.load(path).predict(X, return_std=True), model.predict(X, return_std=True))


def test_every_invalid_array_raises_value_error(saved_model):
    assert find_accepted_defects(read_posterior_arrays(saved_model[2])) == []


def test_every_invalid_array_of_version_1_raises_value_error():
    path = Path(__file__).parents[1] / "storage/saved/version-1-oak-explanation.stride"
    arrays = read_posterior_arrays(path)
    assert Posterior.from_arrays(arrays).n_features == len(arrays["posterior.fit.anchors"])
    assert find_accepted_defects(arrays) == []


@pytest.mark.parametrize(
    ("stored_key", "field_name"),
    [("fit.centring", "fit.centering_variances"), ("fit.misfits", "fit.lack_of_fit")],
)
def test_key_that_maps_to_no_field_raises_value_error(saved_model, stored_key, field_name):
    arrays = read_posterior_arrays(saved_model[2])
    renamed = {key.replace(stored_key, field_name): array for key, array in arrays.items()}
    with pytest.raises(ValueError, match=f"{field_name} must not be present"):
        Posterior.from_arrays(renamed)


def test_missing_key_of_field_with_default_raises_value_error(saved_model):
    arrays = read_posterior_arrays(saved_model[2])
    del arrays["posterior.fit.kernel.features.2.strength"]
    with pytest.raises(ValueError, match="strength must be present"):
        Posterior.from_arrays(arrays)


@pytest.mark.parametrize("code", [-1, 0.5, 3, np.nan])
def test_invalid_category_code_of_inducing_point_raises_value_error(saved_model, code):
    arrays = read_posterior_arrays(saved_model[2])
    arrays["posterior.fit.anchors"][2, 0] = code
    with pytest.raises(ValueError, match=r"posterior\.fit\.anchors\[2\]"):
        Posterior.from_arrays(arrays)


@pytest.mark.parametrize(
    ("key", "modify", "message"),
    [
        ("fit.weights", lambda array: array * np.nan, "be finite"),
        ("fit.noise", lambda array: -array, r"be in \[0, inf\]"),
        ("fit.kernel.order_variances", lambda array: array[:1], "have 2 to"),
        ("fit.kernel.features.2.shares", lambda array: array / 2, "sum to 1"),
        ("transforms.0.values", lambda array: array[::-1], "be sorted"),
    ],
)
def test_load_error_names_the_invalid_array(saved_model, tmp_path, key, modify, message):
    header, arrays = read_archive(saved_model[2])
    stored_key = f"{PREFIX}posterior.{key}"
    write_archive(tmp_path / "invalid", header, arrays | {stored_key: modify(arrays[stored_key])})
    with pytest.raises(ValueError, match=f"damaged.*{key} must {message}"):
        sa.load(tmp_path / "invalid")
