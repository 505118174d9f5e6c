"""The model receives each column of a file in the type that it was fitted on."""

from pathlib import Path

import catboost
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from stride_anova.cli import explain, main

rng = np.random.default_rng(0)
ROW_COUNT = 40
X = pd.DataFrame({"pay": rng.integers(30_000, 50_000, ROW_COUNT), "b": rng.normal(size=ROW_COUNT)})
Y = rng.normal(size=ROW_COUNT)
CODES = np.resize(["01234", "00501", "10001"], ROW_COUNT)
DAYS = pd.date_range("2024-03-20", periods=ROW_COUNT, freq="13h")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(explain, "render_report", lambda *arguments: "")


def compute_outputs(model, data, *arguments):
    """Run the command, and return the model outputs that it writes, or None if it fails."""
    joblib.dump(model, "model.joblib")
    if isinstance(data, pd.DataFrame):
        data.to_csv(data := "rows.csv", index=False)
    arguments += ("--no-complete", "--max-order", "1", "--overwrite")
    if main(["explain", data, "--model", "model.joblib", "--out", "out", *arguments]):
        return None
    return pd.read_csv("out/outputs.csv", index_col=0)["output"]


def build_model(*steps):
    """Return a pipeline that applies `steps` to column b."""
    branches = (make_pipeline(*steps), ["b"]), (StandardScaler(), ["pay"])
    return make_pipeline(make_column_transformer(*branches), Ridge())


def convert_to_strings(rows):
    return rows.astype(str)


def extract_hour(rows):
    return rows["b"].dt.hour.to_frame()


def extract_day_of_year(rows):
    return pd.to_datetime(rows["b"]).dt.day_of_year.to_frame()


def build_two_transformer_model(output, column):
    imputer = make_column_transformer((SimpleImputer(strategy="most_frequent"), ["b"]))
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [column]))
    return make_pipeline(imputer.set_output(transform=output), encoder, Ridge())


@pytest.mark.parametrize(
    "model",
    [
        build_two_transformer_model("pandas", "simpleimputer__b"),
        build_two_transformer_model("default", 0),
        build_model(FunctionTransformer(np.asarray), OneHotEncoder()),
        build_model(
            FunctionTransformer(convert_to_strings), OneHotEncoder(handle_unknown="ignore")
        ),
    ],
)
@pytest.mark.parametrize("file_values", [CODES, CODES.astype(int)], ids=["padded", "zeros lost"])
def test_codes_remain_strings_at_any_encoder_depth(model, file_values):
    rows = X.assign(b=CODES)
    model.fit(rows, Y)
    assert_allclose(compute_outputs(model, X.assign(b=file_values)), model.predict(rows))


def test_zero_padded_digits_become_numbers_for_numeric_model():
    rows = X.assign(b=CODES.astype(int))
    model = build_model(StandardScaler()).fit(rows, Y)
    assert_allclose(compute_outputs(model, X.assign(b=CODES)), model.predict(rows))
    assert "1234" in pd.read_csv("out/reasons.csv", dtype=str)["value"].tolist()


def test_timestamps_keep_utc_offset(capsys):
    tokyo, berlin = (X.assign(b=DAYS.tz_localize("UTC").tz_convert(z)) for z in ("+09:00", "CET"))
    model = build_model(FunctionTransformer(extract_hour)).fit(tokyo, Y)
    assert_allclose(compute_outputs(model, tokyo), model.predict(tokyo))
    assert compute_outputs(model, berlin) is None  # daylight saving time changes the offset
    assert "--timezone" in capsys.readouterr().err
    assert_allclose(
        compute_outputs(model, berlin, "--timezone", "Europe/Berlin"), model.predict(berlin)
    )


@pytest.mark.parametrize("step", [extract_hour, extract_day_of_year])
def test_serial_dates_are_rejected_for_datetime_feature(step, capsys):
    rows = X.assign(b=DAYS)
    model = build_model(FunctionTransformer(step)).fit(rows, Y)
    assert compute_outputs(model, X.assign(b=(DAYS - pd.Timestamp("1899-12-30")).days)) is None
    assert "Column 'b' holds numbers such as 45371" in capsys.readouterr().err
    rows.to_excel("rows.xlsx", index=False, startrow=2)
    assert_allclose(compute_outputs(model, "rows.xlsx"), model.predict(rows))


def test_empty_record_does_not_shift_row_numbers():
    model = Ridge().fit(X, Y)
    actual = compute_outputs(model, X.mask(X.index.to_series().isin([0, 5])))
    assert actual.index.tolist() == [row for row in range(ROW_COUNT) if row not in (0, 5)]
    assert_allclose(actual, model.predict(X)[actual.index])


@pytest.mark.parametrize("rows", [X, X.to_numpy()], ids=["named", "by position"])
def test_loaded_catboost_model_receives_its_columns(rows):
    model = catboost.CatBoostRegressor(5, verbose=0, allow_writing_files=False, thread_count=1)
    assert_allclose(compute_outputs(model.fit(rows, Y), X), model.predict(rows), atol=1e-5)


def test_missing_value_rejected_by_model_is_located(capsys):
    model = build_model(OneHotEncoder()).fit(X.assign(b=CODES), Y)
    assert compute_outputs(model, X.assign(b=CODES, pay=X.pay.mask(X.index == 2))) is None
    assert "column 'pay' has no value in row 3" in capsys.readouterr().err
    assert compute_outputs(model, X.assign(b=CODES, pay=X.pay.mask(X.index == 2, np.inf))) is None
    assert "'pay' holds an infinity" in capsys.readouterr().err


def test_overwrite_keeps_restrictive_file_permissions():
    model = Ridge().fit(X, Y)
    compute_outputs(model, X)
    Path("out/reasons.csv").unlink()
    for path in Path("out").iterdir():
        path.chmod(0o600)
    compute_outputs(model, X)
    assert [path.stat().st_mode & 0o777 for path in Path("out").iterdir()] == [0o600] * 5
