"""`sa.explain` with each kind of table and model.

A linear model's Shapley values have a closed form, coefficient x (value - mean), which most of
these tests expect.
"""

import tracemalloc

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import stride_anova as sa

pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT = 300
rng = np.random.default_rng(0)
NUMERIC_TABLE = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
MIXED_TABLE = pd.DataFrame(
    {
        "income": rng.normal(size=ROW_COUNT),
        "rooms": pd.array(rng.choice([1, 2, 3, None], ROW_COUNT), dtype="Int64"),
        "city": rng.choice(["Lyon", "Oslo", "Zürich"], ROW_COUNT),
        "size": pd.Categorical(rng.choice(["S", "M", "L"], ROW_COUNT), ["S", "M", "L"]),
        "member": rng.random(ROW_COUNT) < 0.4,
        "since": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(rng.integers(1000, size=ROW_COUNT), "D"),
    },
    pd.Index(rng.permutation(ROW_COUNT) + 1000, name="id"),
)


def predict_linear(rows):
    return 2 * rows["a"] - rows["b"]


def compute_mixed_terms(rows):
    return pd.DataFrame(
        {
            "income": rows["income"],
            "rooms": rows["rooms"].fillna(-1).astype(float),
            "city": 2.0 * (rows["city"] == "Oslo"),
            "size": rows["size"].cat.codes,
            "member": 1.5 * rows["member"],
            "since": (rows["since"] - pd.Timestamp("2020-01-01")).dt.days / 300,
        }
    )


def predict_mixed(rows):
    assert rows.dtypes.equals(MIXED_TABLE.dtypes)
    return compute_mixed_terms(rows).sum(axis=1)


def assert_additive(explanation, terms, tolerance=0.05):
    """Assert that attributions equal the centered terms, within `tolerance` * the output's std."""
    terms = np.asarray(terms, dtype=float)
    errors = explanation.attributions.to_numpy() - (terms - terms.mean(axis=0))
    assert np.sqrt((errors**2).mean(axis=0)).max() < tolerance * terms.sum(axis=1).std()


@pytest.fixture(scope="module")
def mixed_explainer():
    return sa.Stride(predict_mixed).fit(MIXED_TABLE)


def test_every_dtype_reaches_the_model_and_missing_values_have_an_effect(mixed_explainer):
    explanation = mixed_explainer.explain(MIXED_TABLE)
    assert_additive(explanation, compute_mixed_terms(MIXED_TABLE))
    assert explanation.attributions.index.equals(MIXED_TABLE.index)
    assert explanation.attributions.columns.equals(MIXED_TABLE.columns)


@pytest.mark.parametrize(
    ("name", "labels"),
    [("city", {"Lyon", "Zürich"}), ("member", {"False", "True"}), ("rooms", {"missing"})],
)
def test_main_effect_plot_shows_category_labels(mixed_explainer, name, labels):
    figure = Figure()
    ax = figure.subplots()
    assert sa.plots.main_effect(mixed_explainer.explain(MIXED_TABLE), name, ax=ax) is ax
    figure.draw_without_rendering()
    assert labels <= {text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text"))}


def test_attributions_are_independent_of_batch_order_and_container(mixed_explainer):
    expected = mixed_explainer.explain(MIXED_TABLE).attributions
    for rows in (
        MIXED_TABLE.iloc[7],
        MIXED_TABLE.iloc[[7]],
        MIXED_TABLE.iloc[::-7, ::-1].assign(extra="x"),
    ):
        actual = mixed_explainer.explain(rows).attributions
        assert_frame_equal(
            actual, expected.loc[actual.index], check_names=False, rtol=0, atol=1e-12
        )


def test_missing_or_duplicate_column_raises_with_its_name(mixed_explainer):
    with pytest.raises(ValueError, match="'city'"):
        mixed_explainer.explain(MIXED_TABLE.drop(columns="city"))
    with pytest.raises(ValueError, match="'city'"):
        mixed_explainer.explain(pd.concat([MIXED_TABLE, MIXED_TABLE["city"]], axis=1))


def test_categories_match_by_value_and_an_unseen_one_gets_its_attribution():
    X = pd.DataFrame({"code": pd.Categorical(np.arange(ROW_COUNT) % 3), "a": NUMERIC_TABLE["a"]})
    explainer = sa.Stride(lambda rows: rows["code"].astype(float) + rows["a"]).fit(X)
    explanation = explainer.explain(pd.DataFrame({"code": [2.0, 7.0], "a": 0.0}))
    assert_allclose(explanation.attributions["code"], [1, 6], atol=0.03)
    assert_allclose(explanation.residual, [0, 6], atol=0.05)


@pytest.mark.parametrize("method", ["linear", "kernel"])
def test_pipeline_receives_its_columns_by_name(method):
    transformer = make_column_transformer(
        (OneHotEncoder(), ["city", "size"]), (SimpleImputer(), ["rooms", "income"])
    )
    pipeline = make_pipeline(transformer, LinearRegression()).fit(
        MIXED_TABLE, predict_mixed(MIXED_TABLE)
    )
    explanation = sa.explain(pipeline, MIXED_TABLE.iloc[:, ::-1], method=method)
    assert_allclose(explanation.output, pipeline.predict(MIXED_TABLE))
    assert explanation.r2 > 0.995
    assert (explanation.attributions[["member", "since"]] == 0).all(axis=None)


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(n_estimators=30, max_depth=2, enable_categorical=True, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=30, max_depth=2, n_jobs=1, verbose=-1),
        HistGradientBoostingRegressor(max_iter=30, max_depth=2),
    ],
)
def test_boosted_trees_with_categories_and_missing_values(estimator):
    X = MIXED_TABLE[["income", "rooms", "size", "member"]]
    estimator.fit(X, compute_mixed_terms(MIXED_TABLE)[X.columns].sum(axis=1))
    explainer = sa.Stride(estimator).fit(X)
    assert explainer.explain(X).r2 > 0.97
    assert_allclose(explainer.explain(X.iloc[3]).output, estimator.predict(X)[3], rtol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        xgboost.XGBClassifier(n_estimators=10, max_depth=2, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=10, max_depth=2, n_jobs=1, verbose=-1),
    ],
)
def test_classifiers_of_every_library_give_the_same_result_shapes(estimator):
    estimator.fit(NUMERIC_TABLE, (predict_linear(NUMERIC_TABLE) > 0).astype(int))
    binary = sa.explain(estimator, NUMERIC_TABLE, scale="probability")
    assert (binary.labels, binary.scale, binary.attributions.shape) == (
        (1,),
        "probability",
        (ROW_COUNT, 3),
    )
    assert "probability of class 1" in repr(binary)
    assert_allclose(binary.output, estimator.predict_proba(NUMERIC_TABLE)[:, 1], rtol=1e-6)

    estimator.fit(NUMERIC_TABLE, np.digitize(predict_linear(NUMERIC_TABLE), [-1, 1]))
    multiclass = sa.explain(estimator, NUMERIC_TABLE, scale="probability")
    assert multiclass.labels == (0, 1, 2)
    assert_allclose(multiclass[2].output, estimator.predict_proba(NUMERIC_TABLE)[:, 2])
    assert multiclass[2].attributions.shape == (ROW_COUNT, 3)
    assert multiclass[2].r2 > 0.9


@pytest.mark.parametrize("method", ["linear", "kernel"])
def test_target_label_selects_the_class_for_log_odds(method):
    model = LogisticRegression().fit(
        NUMERIC_TABLE, np.where(predict_linear(NUMERIC_TABLE) > 0, "yes", "no")
    )
    explanation = sa.explain(model, NUMERIC_TABLE, target="no", scale="log-odds", method=method)
    assert "log-odds of class no" in repr(explanation)
    assert_additive(explanation, NUMERIC_TABLE * -model.coef_[0])


def test_multiple_outputs_reuse_model_evaluations():
    single = sa.Stride(lambda rows: rows[["a"]], probes=500).fit(NUMERIC_TABLE)
    triple = sa.Stride(lambda rows: rows, probes=500).fit(NUMERIC_TABLE)
    assert triple.model_calls_ <= single.model_calls_ + 1
    assert triple.model_rows_ < 2 * single.model_rows_
    assert_additive(triple.explain(NUMERIC_TABLE)["b"], NUMERIC_TABLE * [0, 1, 0])


def test_grouped_one_hot_columns_stay_valid_in_every_model_call():
    X = pd.get_dummies(MIXED_TABLE[["income", "city"]])
    cities = ["city_Lyon", "city_Oslo", "city_Zürich"]

    def model(rows):
        assert (rows[cities].sum(axis=1) == 1).all()
        return rows["income"] + 2 * rows["city_Oslo"]

    explanation = sa.explain(model, X, groups={"city": cities})
    assert list(explanation.attributions) == ["income", "city"]
    assert_additive(explanation, compute_mixed_terms(MIXED_TABLE)[["income", "city"]])


def test_group_of_continuous_columns_gets_their_joint_attribution():
    X = pd.DataFrame(np.random.default_rng(1).uniform(size=(1500, 3)), columns=["a", "b", "c"])
    explanation = sa.explain(
        lambda rows: rows["a"] * rows["b"] + rows["c"], X, groups={"location": ["a", "b"]}
    )
    assert_additive(explanation, np.column_stack([X["a"] * X["b"], X["c"]]), 0.1)


def test_model_receives_sparse_input_as_sparse():
    X = sparse.csr_array(np.maximum(np.random.default_rng(0).random((ROW_COUNT, 6)) - 0.7, 0))
    model = xgboost.XGBRegressor(n_estimators=10, max_depth=2, n_jobs=1).fit(X, X @ np.arange(6))
    explanation = sa.explain(model, X)
    assert_allclose(explanation.output, model.predict(X), rtol=1e-6)  # XGBoost adds in float32
    assert explanation.r2 > 0.9


def test_model_receives_polars_input_with_its_schema():
    X = pl.from_pandas(MIXED_TABLE[["income", "rooms", "city"]])

    def model(rows):
        assert rows.schema == X.schema
        return rows["income"] + rows["rooms"].fill_null(-1) + 2 * (rows["city"] == "Oslo").cast(int)

    assert_additive(sa.explain(model, X), compute_mixed_terms(MIXED_TABLE)[X.columns])


def test_attributions_with_hundreds_of_categories():
    generator = np.random.default_rng(2)
    effects, codes = generator.normal(size=300), generator.integers(300, size=3000)
    X = pd.DataFrame({"shop": codes.astype(str), "a": generator.normal(size=3000)})
    explanation = sa.explain(lambda rows: effects[rows["shop"].astype(int)] + rows["a"], X)
    assert_additive(explanation, np.column_stack([effects[codes], X["a"]]), 0.1)


@pytest.mark.parametrize(
    "column",
    [np.arange(5000) % 1000 == 7, np.random.default_rng(3).lognormal(0, 2.5, 5000)],
    ids=["rare flag", "heavy tail"],
)
def test_attributions_when_few_rows_hold_most_of_the_variance(column):
    X = pd.DataFrame({"skewed": column, "a": np.random.default_rng(4).normal(size=5000)})
    weight = 1 / column.std()
    explanation = sa.explain(lambda rows: weight * rows["skewed"] + rows["a"], X)
    assert_additive(explanation, X * [weight, 1], 0.1)


def test_non_string_and_colon_column_names():
    X = NUMERIC_TABLE.set_axis(["a:b", 7, ("x", "$y$")], axis=1)
    explanation = sa.explain(lambda rows: rows["a:b"] * rows[7], X)
    assert list(explanation.attributions) == ["a:b", "7", "('x', '$y$')"]
    assert ("a:b", "7") in explanation.subsets


def test_memory_with_thousands_of_features_is_subquadratic():
    X = np.random.default_rng(5).normal(size=(100, 2000))
    tracemalloc.start()
    explanation = sa.explain(lambda rows: rows[:, 3] + rows[:, 1500], X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2000**2  # an eighth of rows x features x features floats
    assert_additive(explanation, X * np.isin(np.arange(2000), [3, 1500]))


def test_constant_models_and_features_get_zero_attributions():
    X = NUMERIC_TABLE.assign(same=4.0, word="x", missing=np.nan)
    constant = sa.explain(lambda rows: np.full(len(rows), 3.0), X)
    assert constant.baseline == pytest.approx(3)
    assert_array_equal(constant.attributions, 0)
    varied = sa.explain(lambda rows: rows["a"] * rows["same"], X)
    assert_array_equal(varied.attributions[["same", "word", "missing"]], 0)


@pytest.mark.parametrize("copy_table", [pd.DataFrame.copy, lambda frame: frame.to_numpy(copy=True)])
def test_model_that_mutates_its_input_does_not_affect_x_or_attributions(copy_table):
    def model(rows):
        result = np.array(rows)[:, 0]
        rows[:] = 0
        return result

    X = copy_table(NUMERIC_TABLE)
    assert_additive(sa.explain(model, X), NUMERIC_TABLE * [1, 0, 0])
    assert_array_equal(X, NUMERIC_TABLE)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (predict_linear, NUMERIC_TABLE[:0], "empty"),
        (predict_linear, NUMERIC_TABLE.assign(c=np.inf), "'c' holds an infinity"),
        (LogisticRegression(), NUMERIC_TABLE, "not fitted"),
        (RandomForestRegressor(), NUMERIC_TABLE, "not fitted"),
        (make_pipeline(SimpleImputer(), LinearRegression()), NUMERIC_TABLE, "not fitted"),
        (xgboost.XGBClassifier(), NUMERIC_TABLE, "fit"),
        (lightgbm.LGBMRegressor(), NUMERIC_TABLE, "call fit"),
        (lambda rows: rows["a"].where(rows["a"] > 0), NUMERIC_TABLE, "returned NaN"),
        (lambda rows: rows.sum(), NUMERIC_TABLE, r"returned the shape \(3,\)"),
    ],
)
def test_invalid_table_or_model_raises_value_error(model, X, message):
    with pytest.raises(ValueError, match=message):
        sa.explain(model, X)
