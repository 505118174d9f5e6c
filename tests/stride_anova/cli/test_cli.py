import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVR

import stride_anova as sa
from stride_anova.cli import explain, main

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "id": [f"r{row}" for row in range(150)],
        "floor area": rng.normal(size=150),
        "age": rng.integers(9, size=150),
        "zip": rng.choice(["007", "12", "NA"], 150),
    }
)
Y = X["floor area"] * X["age"] / 4 + 2 * (X["zip"] == "007")
NUMERIC_COLUMNS = ["floor area", "age"]
MODEL_ARGUMENTS = ["rows.csv", "--model", "model.joblib"]


def build_pipeline(estimator):
    encoder = make_pipeline(
        SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    preprocessor = make_column_transformer((encoder, ["zip"]), ("passthrough", NUMERIC_COLUMNS))
    return make_pipeline(preprocessor, estimator)


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(price=Y).to_csv("rows.csv", index=False)
    joblib.dump(build_pipeline(SVR()).fit(X, Y), "model.joblib")


@pytest.fixture
def no_report(monkeypatch):
    """Skip the report, whose plots take most of the run time."""
    monkeypatch.setattr(explain, "render_report", lambda *arguments: "")


def run_cli(*arguments):
    return main(["explain", *arguments, "--out", "out"])


def read_output(name):
    return pd.read_csv(f"out/{name}.csv", index_col=0)


class ReportParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(Path("out/report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_output_files_match_library_results(capsys):
    assert run_cli(*MODEL_ARGUMENTS, "--index", "id", "--by", "PRICE", "--row", "r7") == 0
    expected = sa.explain(joblib.load("model.joblib"), X.set_index("id"))
    assert read_output("attributions").index.tolist() == X["id"].tolist()
    assert_allclose(read_output("attributions")[X.columns[1:]], expected.attributions)
    assert_allclose(read_output("components")[expected.components.columns], expected.components)
    assert_allclose(read_output("outputs")["residual"], expected.residual, atol=1e-12)
    reasons = read_output("reasons")
    assert reasons["feature"].tolist() == expected.reasons()["feature"].tolist()
    assert float(reasons.loc["r7"].set_index("feature")["value"]["age"]) == X["age"][7]
    page = ReportParser()
    error_sentence = f"The attributions have an estimated error of {expected.error:.1%}"
    assert capsys.readouterr().out.startswith(error_sentence)
    sentences = [text for text in page.text if text.startswith("The ")]
    assert sentences[0].startswith(error_sentence)
    assert "A higher floor area" in sentences[1]
    assert "raises it. zip has its highest effect at 007" in sentences[1]
    assert "strongest interaction is between" in sentences[2]
    assert any(text.startswith("Row with id r7") for text in page.text)
    assert any(text.endswith(f" to {Y.max():.5g}") for text in page.text)  # the top quartile
    headings = ["Importance", "Effects", "Interactions", "Synergy", "A typical row", "Fidelity"]
    assert set(headings) <= set(page.text)
    assert f"{expected.r2:.3f}" in page.text
    assert page.links
    assert all(link.startswith("data:image/svg+xml") for link in page.links)


def test_small_input_requires_background_file(capsys):
    model = build_pipeline(LinearRegression()).fit(X, Y)
    joblib.dump(model, "model.joblib")
    X[:2].to_csv("two.csv", index=False)
    X[5:6].drop(columns="id").to_csv("one.csv", index=False)
    assert run_cli("two.csv", *MODEL_ARGUMENTS[1:]) == 1
    assert "--background" in capsys.readouterr().err
    assert run_cli("two.csv", *MODEL_ARGUMENTS[1:], "--index", "id", "--background", "one.csv") == 0
    assert_allclose(read_output("outputs")["baseline"], model.predict(X[5:6])[0])
    slope = model[-1].coef_[-1]
    assert_allclose(
        read_output("attributions")["age"], slope * (X["age"][:2] - X["age"][5]), rtol=0.05
    )


def test_spreadsheet_export_gives_same_attributions(no_report):
    assert run_cli(*MODEL_ARGUMENTS) == 0
    expected = read_output("attributions")
    text = X.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    Path("rows.csv").write_text("Relevé 2024;;;\n\n" + text + ";;;\n", encoding="utf-8-sig")
    assert run_cli(*MODEL_ARGUMENTS, "--overwrite") == 0
    pd.testing.assert_frame_equal(read_output("attributions"), expected)


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1, min_data_per_group=5),
    ],
)
def test_booster_receives_fitted_categories(no_report, estimator, data):
    dtypes = {"zip": pd.CategoricalDtype(["NA", "12", "007"]), "age": "category"}
    has_only_codes = hasattr(estimator, "get_booster") and xgboost.__version__ < "3.1"
    if has_only_codes:  # and Parquet keeps only string categories
        del dtypes["age"]
    rows = X.drop(columns="id").astype(dtypes)
    joblib.dump(estimator.fit(rows, Y), "model.joblib")
    X.to_parquet("rows.parquet")
    if has_only_codes:
        assert run_cli(data, "--model", "model.joblib") == 1
        rows.to_parquet(data := "typed.parquet")
    assert run_cli(data, "--model", "model.joblib") == 0
    assert_allclose(read_output("outputs")["output"], estimator.predict(rows), rtol=1e-6)
    assert "floor area" in read_output("attributions")


def test_interactions_option_limits_tree_components(no_report):
    model = build_pipeline(xgboost.XGBRegressor(n_estimators=5, n_jobs=1)).fit(X, Y)
    joblib.dump(model, "model.joblib")
    assert run_cli(*MODEL_ARGUMENTS, "--interactions", "1") == 0
    components, outputs = read_output("components"), read_output("outputs")
    assert list(components) == [*X.columns[1:], "floor area:age"]
    assert_allclose(components.sum(axis=1) + outputs["baseline"], outputs["reconstruction"])
    totals = read_output("attributions").sum(axis=1) + outputs["baseline"]
    assert_allclose(totals, model.predict(X), atol=1e-5)


def test_codes_remain_strings_for_encoder_after_imputer(no_report):
    rows = X[["zip"]].replace("NA", "0")
    rows.assign(y=Y).to_csv("rows.csv", index=False)
    steps = SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(*steps, LinearRegression()).fit(rows, Y)
    joblib.dump(model, "model.joblib")
    assert run_cli(*MODEL_ARGUMENTS) == 0
    assert_allclose(read_output("outputs")["output"], model.predict(rows))


def test_model_without_feature_names_takes_columns_by_position(no_report, capsys):
    model = LinearRegression().fit(X[NUMERIC_COLUMNS].to_numpy(), Y)
    joblib.dump(model, "model.joblib")
    assert run_cli(*MODEL_ARGUMENTS) == 1
    assert "--drop" in capsys.readouterr().err
    assert run_cli(*MODEL_ARGUMENTS, "--drop", "id", "--drop", "zip", "--drop", "PRICE") == 0
    assert_allclose(read_output("outputs")["output"], model.predict(X[NUMERIC_COLUMNS].to_numpy()))


def test_skops_file_instantiates_only_trusted_types(no_report, capsys):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), LinearRegression())
    skops.io.dump(model.fit(X[NUMERIC_COLUMNS], Y), "model.skops")
    assert run_cli("rows.csv", "--model", "model.skops") == 1
    suggested_options = capsys.readouterr().err.partition(" add ")[2].split()
    assert run_cli("rows.csv", "--model", "model.skops", *suggested_options) == 0
    assert_allclose(read_output("outputs")["output"], model.predict(X[NUMERIC_COLUMNS]))


def test_multiclass_outputs_are_stacked_with_label_column(no_report):
    model = build_pipeline(LogisticRegression()).fit(X, np.digitize(Y, [0, 1]))
    joblib.dump(model, "model.joblib")
    assert run_cli(*MODEL_ARGUMENTS) == 0
    outputs = read_output("outputs")
    assert_allclose(outputs.pivot(columns="label", values="output"), model.predict_proba(X))
    totals = read_output("attributions").drop(columns="label").sum(axis=1)
    assert_allclose(totals + outputs["baseline"], outputs["output"], atol=1e-9)
    assert (
        run_cli(
            *MODEL_ARGUMENTS, "--target", "2", "--group", "home", *NUMERIC_COLUMNS, "--overwrite"
        )
        == 0
    )
    assert list(read_output("attributions")) == ["label", "home", "zip"]
    assert set(read_output("attributions")["label"]) == {2}


def test_predictions_are_explained_without_model_and_names_are_escaped(capsys):
    names = {"floor area": "=SUM(A1)", "age": "<b>$\\x$</b>", "zip": "row"}
    X.assign(id="@" + X["id"], y=Y).rename(columns=names).to_csv("rows.csv", index=False)
    assert run_cli("rows.csv", "--predictions", "y", "--index", "id") == 0
    assert "cannot be told apart" in capsys.readouterr().out
    assert list(read_output("attributions")) == ["'=SUM(A1)", names["age"], "row"]
    assert read_output("attributions").index[0] == "'@r0"
    assert not any(name.startswith("=") for name in read_output("components"))
    assert_allclose(read_output("outputs")["output"], Y)
    assert read_output("outputs")["residual"].std() < 0.2 * Y.std()
    page = ReportParser()
    assert names["age"] in page.text
    assert any("cannot be told apart" in text for text in page.text)


def test_cli_rejects_existing_output_without_overwrite(no_report, capsys):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert run_cli(*MODEL_ARGUMENTS) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]
    Path("rows.csv").rename("out/outputs.csv")
    assert run_cli("out/outputs.csv", *MODEL_ARGUMENTS[1:], "--overwrite") == 1
    assert "is the input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.csv", *MODEL_ARGUMENTS[1:]], "no file 'none.csv'"),
        (["rows.csv", "--model", "none.joblib"], "no file 'none.joblib'"),
        (["rows.csv", "--model", "rows.csv"], "not a joblib or skops model"),
        (["model.joblib", *MODEL_ARGUMENTS[1:]], "Cannot read model.joblib"),
        ([*MODEL_ARGUMENTS, "--drop", "typo"], "no column 'typo'"),
        ([*MODEL_ARGUMENTS, "--drop", "age"], "age"),
        ([*MODEL_ARGUMENTS, "--target", "yes"], "only one output"),
        ([*MODEL_ARGUMENTS, "--row", "150"], "--row 150 must name one row"),
        ([*MODEL_ARGUMENTS, "--by", "typo"], "no column 'typo'"),
        ([*MODEL_ARGUMENTS, "--max-order", "0"], "max_order"),
        (["rows.csv", "--predictions", "typo"], "no column 'typo'"),
        (["rows.csv", "--predictions", "id"], "must hold numbers"),
        (["rows.csv", "--predictions", "price"], "'id' differs in every row"),
    ],
)
def test_invalid_input_prints_error_and_writes_nothing(capsys, arguments, message):
    assert run_cli(*arguments) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "text"),
    [
        (["--version"], 0, sa.__version__),
        (["explain", "--help"], 0, "runs any code"),
        (["explain", "rows.csv", "--out", "out"], 2, "--model --predictions is required"),
    ],
)
def test_installed_command_exit_code_and_output(arguments, exit_code, text):
    command = [Path(sys.executable).with_name("stride-anova"), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == exit_code
    assert text in " ".join((process.stdout + process.stderr).split())
