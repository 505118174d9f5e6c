"""Column names that a model's library rewrites, and names that repeat in a file."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

FILE_NAMES = ["rows.csv", "rows.xlsx", "rows.parquet"]
rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=60), "b": rng.normal(size=60)})
CODES = np.resize(["007", "12", "NA"], 60)
Y = X["a"] + 3 * (CODES == "007")
WITH_DUPLICATE_NAMES = pd.concat([X, X.set_axis(["note", "note"], axis=1)], axis=1)


def make_lightgbm():
    options = {"min_child_samples": 2, "min_data_per_group": 2, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMRegressor(n_estimators=5, **options)


@pytest.mark.parametrize("file_name", FILE_NAMES)
@pytest.mark.parametrize("names", [("floor area", "zip  code"), (" area", " zip code ")])
def test_lightgbm_names_with_spaces_are_matched(write_table, run_explain, file_name, names):
    rows = X.assign(b=CODES).set_axis(names, axis=1)
    training_rows = rows.astype({names[1]: "category"})
    model = make_lightgbm().fit(training_rows, Y)
    write_table(rows.iloc[:, ::-1], file_name)
    outputs = run_explain(model, file_name, "--background", file_name, "--by", names[1].strip())
    assert_allclose(outputs["output"], model.predict(training_rows))


def test_wrapped_lightgbm_receives_its_categories(write_table, run_explain):
    rows = X.assign(**{"zip code": CODES})
    training_rows = rows.astype({"zip code": "category"})
    model = TransformedTargetRegressor(make_lightgbm()).fit(training_rows, Y)
    outputs = run_explain(model, write_table(rows, "rows.csv"))
    assert_allclose(outputs["output"], model.predict(training_rows))


def test_rewritten_name_is_preferred_to_other_letter_case(write_table, run_explain):
    rows = X.set_axis(["floor area", "b"], axis=1)
    model = make_lightgbm().fit(rows, Y)
    outputs = run_explain(model, write_table(rows.assign(**{"Floor Area": 0}), "rows.csv"))
    assert_allclose(outputs["output"], model.predict(rows))


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=5, n_jobs=1),
        catboost.CatBoostRegressor(5, verbose=0, allow_writing_files=False, thread_count=1),
    ],
    ids=["xgboost", "catboost"],
)
@pytest.mark.parametrize(
    "labels",
    [pd.Index([2023, 2024]), pd.MultiIndex.from_tuples([("pay", "mean"), ("pay", "max")])],
    ids=["integers", "tuples"],
)
def test_labels_that_library_stores_as_strings_are_matched(run_explain, model, labels):
    rows = X.set_axis(labels, axis=1)
    rows.iloc[:, ::-1].to_parquet("rows.parquet")
    outputs = run_explain(model.fit(rows, Y), "rows.parquet")
    assert_allclose(outputs["output"], model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_duplicate_name_of_unused_columns_is_read(write_table, run_explain, file_name):
    model = Ridge().fit(X, Y)
    write_table(WITH_DUPLICATE_NAMES, file_name)
    write_table(WITH_DUPLICATE_NAMES[:10], background := f"background-{file_name}")
    outputs = run_explain(model, file_name, "--background", background)
    assert_allclose(outputs["output"], model.predict(X))
    assert_allclose(outputs["baseline"], model.predict(X[:10]).mean())


def test_duplicate_name_that_pipeline_drops_is_read(write_table, run_explain):
    model = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), Ridge())
    model.fit(X.assign(note=0), Y)
    outputs = run_explain(model, write_table(WITH_DUPLICATE_NAMES, "rows.csv"))
    assert_allclose(outputs["output"], model.predict(X))


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_drop_removes_every_column_of_duplicate_name(write_table, run_explain, file_name):
    write_table(WITH_DUPLICATE_NAMES, file_name)
    outputs = run_explain(None, file_name, "--predictions", "b", "--drop", "NOTE")
    assert_allclose(outputs["output"], X["b"])
    model = Ridge().fit(X.to_numpy(), Y)
    outputs = run_explain(model, file_name, "--drop", "note")
    assert_allclose(outputs["output"], model.predict(X.to_numpy()))


@pytest.mark.parametrize("file_name", FILE_NAMES)
@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (Ridge().fit(X.assign(note=1), Y), []),
        (Ridge().fit(X, Y), ["--by", "note"]),
        (Ridge().fit(X, Y), ["--index", "note"]),
        (None, ["--predictions", "b"]),
    ],
    ids=["feature", "by", "index", "predictions"],
)
def test_duplicate_name_of_used_column_is_rejected(
    write_table, run_explain, capsys, file_name, model, arguments
):
    assert run_explain(model, write_table(WITH_DUPLICATE_NAMES, file_name), *arguments) is None
    assert "More than one column is named 'note'" in capsys.readouterr().err
