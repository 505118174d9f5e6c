"""Markers of missing values, `--na-values`, and categories that the model does not know."""

import shlex

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

import stride_anova as sa

FILE_NAMES = ["rows.csv", "rows.xlsx", "rows.parquet"]
ROW_COUNT = 80
X = pd.DataFrame(
    {
        "size": np.random.default_rng(0).normal(size=ROW_COUNT),
        "home town": pd.Series(["p", "q", "r", np.nan] * (ROW_COUNT // 4), dtype=object),
    }
)
Y = X["size"] + 3 * X["home town"].isna() + 2 * (X["home town"] == "p")
AS_CATEGORY = X.astype({"home town": "category"})


def fill_missing(marker):
    return X.fillna({"home town": marker})


def make_one_hot():
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def make_model(*steps):
    branch = make_pipeline(*steps), ["home town"]
    return make_pipeline(make_column_transformer(branch, remainder="passthrough"), Ridge())


def fit_positional_encoder():
    reorder = make_column_transformer(("passthrough", ["home town", "size"]))
    encode = make_column_transformer((make_one_hot(), [0]), remainder="passthrough")
    return make_pipeline(reorder, encode, Ridge()).fit(X, Y)


def fit_catboost():
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostRegressor(20, cat_features=["home town"], **options)
    return model.fit(fill_missing("s"), Y)


def fit_xgboost():
    if xgboost.__version__ < "3.1":
        pytest.skip("XGBoost stores its categories from version 3.1")
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1)
    return model.fit(AS_CATEGORY, Y)


def fit_lightgbm():
    options = {"min_child_samples": 2, "min_data_per_group": 2, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMRegressor(n_estimators=5, **options).fit(AS_CATEGORY, Y)


def convert_to_lowercase(rows):
    return rows.apply(lambda column: column.str.lower())


MODEL_FACTORIES = {
    "one-hot": lambda: make_model(make_one_hot()).fit(X, Y),
    "ordinal": lambda: make_model(
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        )
    ).fit(X, Y),
    "target": lambda: make_model(TargetEncoder()).fit(X, Y),
    "imputed": lambda: make_model(SimpleImputer(strategy="constant"), make_one_hot()).fit(X, Y),
    "positional": fit_positional_encoder,
    "unnamed": lambda: make_pipeline(
        make_column_transformer((make_one_hot(), [1]), remainder="passthrough"), Ridge()
    ).fit(X.to_numpy(), Y),
    "union": lambda: make_model(make_union(make_one_hot(), make_one_hot())).fit(X, Y),
    "voting": lambda: VotingRegressor([("a", make_model(make_one_hot()))]).fit(X, Y),
    "transformed": lambda: TransformedTargetRegressor(make_model(make_one_hot())).fit(X, Y),
    "multioutput": lambda: MultiOutputRegressor(make_model(make_one_hot())).fit(X, Y.to_frame()),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=5).fit(AS_CATEGORY, Y),
    "lightgbm": fit_lightgbm,
    "oak": lambda: sa.OAKRegressor(max_order=1).fit(X, Y),
    "xgboost": fit_xgboost,
    "catboost": fit_catboost,
}


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_unknown_marker_is_rejected(write_table, run_explain, capsys, model_name):
    file_name = write_table(fill_missing("?"), "rows.csv")
    assert run_explain(MODEL_FACTORIES[model_name](), file_name) is None
    message = capsys.readouterr().err
    assert "column 'home town' holds '?' in 20 rows" in message
    assert "--na-values" in message


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("model_name", sorted(set(MODEL_FACTORIES) - {"catboost"}))
def test_na_values_gives_outputs_of_missing_values(write_table, run_explain, capsys, model_name):
    model = MODEL_FACTORIES[model_name]()
    outputs = run_explain(model, write_table(fill_missing("?"), "rows.csv"), "--na-values", "?")
    rows = AS_CATEGORY if model_name in ("lightgbm", "xgboost") else X
    assert_allclose(outputs["output"], np.ravel(model.predict(rows)), atol=1e-5)
    assert "unknown categor" not in capsys.readouterr().out


@pytest.mark.parametrize("model_name", sorted(set(MODEL_FACTORIES) - {"xgboost"}))
def test_other_unknown_categories_are_counted(write_table, run_explain, capsys, model_name):
    rows = fill_missing("p")
    rows.loc[[3, 8, 9], "home town"] = ["Alps", "Coast", "Alps"]
    assert run_explain(MODEL_FACTORIES[model_name](), write_table(rows, "rows.csv")) is not None
    expected = (
        "In rows.csv, column 'home town' has 2 unknown categories in 3 rows: 'Alps', 'Coast'."
    )
    assert capsys.readouterr().out.count(expected) == 1


@pytest.mark.parametrize("file_name", FILE_NAMES)
@pytest.mark.parametrize("marker", ["?", "-", "--", "n.a.", "\\N"])
def test_suggested_option_corrects_background(write_table, run_explain, capsys, file_name, marker):
    model = make_model(make_one_hot()).fit(X, Y)
    arguments = write_table(X, "data.csv"), "--background", file_name
    write_table(fill_missing(marker), file_name)
    assert run_explain(model, *arguments) is None
    message = capsys.readouterr().err
    assert f"In {file_name}, column 'home town' holds {marker!r}" in message
    outputs = run_explain(model, *arguments, *shlex.split(message.rpartition(" add ")[2]))
    assert_allclose(outputs["baseline"], model.predict(X).mean())


@pytest.mark.parametrize("model_name", ["one-hot", "lightgbm", "xgboost"])
def test_marker_in_parquet_category_column(run_explain, capsys, model_name):
    model = MODEL_FACTORIES[model_name]()
    fill_missing("?").astype({"home town": "category"}).to_parquet("rows.parquet")
    assert run_explain(model, "rows.parquet") is None
    assert "holds '?'" in capsys.readouterr().err
    outputs = run_explain(model, "rows.parquet", "--na-values", "?")
    assert_allclose(outputs["output"], model.predict(AS_CATEGORY), atol=1e-5)


def test_marker_is_named_for_encoder_that_raises_on_unknown(write_table, run_explain, capsys):
    model = make_model(OneHotEncoder()).fit(X, Y)
    assert run_explain(model, write_table(fill_missing("?"), "rows.csv")) is None
    assert "column 'home town' holds '?'" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["--na-values", "?"]])
@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_marker_known_to_encoder_stays_category(write_table, run_explain, file_name, arguments):
    rows = fill_missing("?")
    model = make_model(make_one_hot()).fit(rows, Y)
    outputs = run_explain(model, write_table(rows, file_name), *arguments)
    assert_allclose(outputs["output"], model.predict(rows))


@pytest.mark.parametrize(
    ("step", "value"),
    [
        (SimpleImputer(missing_values="?", strategy="constant"), "?"),
        (FunctionTransformer(convert_to_lowercase), "P"),
    ],
)
def test_value_replaced_before_encoder_is_known(write_table, run_explain, capsys, step, value):
    rows = fill_missing(value)
    model = make_model(step, make_one_hot()).fit(rows, Y)
    outputs = run_explain(model, write_table(rows, "rows.parquet"))
    assert_allclose(outputs["output"], model.predict(rows))
    assert "unknown categor" not in capsys.readouterr().out


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_na_values_applies_to_predictions_and_segments(
    write_table, run_explain, monkeypatch, file_name
):
    rows = fill_missing("unrecorded").assign(y=Y, size=X["size"].mask(X.index < 5, -999.0))
    write_table(rows, file_name)
    markers = "--na-values", "unrecorded", "--na-values", "-999"
    assert run_explain(None, file_name, "--predictions", "y", *markers) is not None
    reasons = pd.read_csv("out/reasons.csv", dtype=str)
    assert not reasons["value"].str.contains("unrecorded|-999").any()

    segments = []
    monkeypatch.setattr(
        "stride_anova.cli.explain.render_report",
        lambda *arguments: segments.append(arguments[5]) or "",
    )
    run_explain(Ridge().fit(rows[["y"]], Y), file_name, "--by", "home town", *markers)
    assert segments[0].isna().tolist() == X["home town"].isna().tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float32", "float[pyarrow]"])
def test_numeric_marker_matches_in_column_precision(run_explain, dtype):
    rows = X[["size"]].mask(X.index.to_series() < 5).astype("float32")
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2).fit(
        rows, rows.isna()["size"]
    )
    rows.astype("float64").fillna(-999.9).astype(dtype).to_parquet("rows.parquet")
    outputs = run_explain(model, "rows.parquet", "--na-values", "-999.9")
    assert_allclose(outputs["output"], model.predict(rows))
