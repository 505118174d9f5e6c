"""Every kind of tree model against brute force, and against each library's TreeSHAP."""

import warnings

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn import ensemble as sk
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stride_anova as sa

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore:.*booster=(dart|gblinear)",
    "ignore:Converting `np.inexact`",  # on importing shap 0.46
    "ignore:`XGBRFClassifier` is deprecated",
    "ignore:.*binary.logitraw",  # deprecated in XGBoost 3.5
    "ignore:X does not have valid feature names, but LGBM",
    "ignore:Found unknown categories",
    "ignore::PendingDeprecationWarning",
)

RNG, ROW_COUNT = np.random.default_rng(0), 400
NUMERIC = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 4)).round(3), columns=list("abcd"))
CODES = RNG.integers(7, size=ROW_COUNT)
Y = (
    NUMERIC.a * NUMERIC.b + np.sign(NUMERIC.c) * (1 + NUMERIC.a * NUMERIC.d) + 2 * (CODES % 3 == 1)
).to_numpy()
BINARY_Y, MULTICLASS_Y = (Y > 0.5).astype(int), np.digitize(Y, [0, 1.5])
WITH_NAN = NUMERIC.mask(RNG.random((ROW_COUNT, 4)) < [0.2, 0, 0.1, 0])
WITH_ZEROS = NUMERIC.mask(NUMERIC.abs() < 0.4, 0.0)
WITH_CODES = WITH_NAN.assign(d=CODES * 3)
WITH_STRINGS = WITH_NAN.assign(d=np.array(list("pqrstuv"))[CODES])
WITH_CATEGORIES = WITH_STRINGS.astype({"d": "category"}).mask(
    (np.arange(ROW_COUNT) % 13 == 0)[:, None] & [0, 0, 0, 1] > 0
)

SK = {"n_estimators": 6, "max_depth": 5, "random_state": 0}
HIST = {"max_iter": 6, "min_samples_leaf": 5}
XGB = {"n_estimators": 6, "max_depth": 5, "n_jobs": 1}
LGB = {
    "n_estimators": 6,
    "n_jobs": 1,
    "verbose": -1,
    "min_child_samples": 5,
    "min_data_per_group": 5,
}
CAT = {"iterations": 8, "depth": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def predict(model, X):
    return model.predict(X)


def predict_probability(model, X):
    return model.predict_proba(X)[:, -1]


def predict_log_odds(model, X):
    return logit(predict_probability(model, X).astype(float))


def make_last_output_predictor(**options):
    return lambda model, X: model.predict(X, **options).reshape(len(X), -1)[:, -1]


def predict_decision(model, X):
    return model.decision_function(X)[:, -1]


def make_encoding_pipeline(encoder, final, **options):
    numeric_steps = make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())
    branches = (encoder, ["d"]), (numeric_steps, ["c", "a"])
    transformer = make_column_transformer(*branches, remainder="passthrough", **options)
    return make_pipeline(transformer, final)


FOREST = sk.RandomForestRegressor(**SK)
MULTIOUTPUT_Y = np.c_[-Y * NUMERIC.b, Y]
MODELS = {
    "tree": (DecisionTreeRegressor(), WITH_NAN, Y, predict),
    "tree of two targets": (
        DecisionTreeRegressor(max_depth=6),
        NUMERIC,
        MULTIOUTPUT_Y,
        make_last_output_predictor(),
    ),
    "tree of two class targets": (
        DecisionTreeClassifier(max_depth=6),
        NUMERIC,
        np.c_[BINARY_Y, MULTICLASS_Y],
        lambda model, X: model.predict_proba(X)[1][:, -1],
    ),
    "forest": (sk.RandomForestClassifier(**SK), WITH_NAN, MULTICLASS_Y, predict_probability),
    "forest of booleans": (FOREST, NUMERIC.assign(c=NUMERIC.c > 0, d=CODES), Y, predict),
    "forest of categories": (FOREST, NUMERIC.assign(d=pd.Categorical(CODES * 2)), Y, predict),
    "extra trees": (
        sk.ExtraTreesClassifier(4, random_state=0),
        WITH_NAN,
        BINARY_Y,
        predict_probability,
    ),
    "boosting": (sk.GradientBoostingRegressor(**SK), NUMERIC, Y, predict),
    "boosting, exponential": (
        sk.GradientBoostingClassifier(loss="exponential", **SK),
        NUMERIC,
        BINARY_Y,
        predict_log_odds,
    ),
    "boosting, classes": (
        sk.GradientBoostingClassifier(**SK),
        NUMERIC,
        MULTICLASS_Y,
        predict_decision,
    ),
    "histograms": (
        sk.HistGradientBoostingClassifier(**HIST),
        WITH_CATEGORIES,
        BINARY_Y,
        predict_log_odds,
    ),
    "histograms, classes": (
        sk.HistGradientBoostingClassifier(**HIST),
        WITH_NAN,
        MULTICLASS_Y,
        predict_decision,
    ),
    "histograms, codes": (
        sk.HistGradientBoostingRegressor(categorical_features=["d"], **HIST),
        WITH_CODES,
        Y,
        predict,
    ),
    "xgboost": (xgboost.XGBRegressor(**XGB), WITH_NAN, Y, predict),
    "xgboost, categories": (
        xgboost.XGBClassifier(enable_categorical=True, **XGB),
        WITH_CATEGORIES,
        BINARY_Y,
        predict_log_odds,
    ),
    "xgboost, classes": (
        xgboost.XGBClassifier(**XGB),
        WITH_NAN,
        MULTICLASS_Y,
        make_last_output_predictor(output_margin=True),
    ),
    "xgboost, labels": (
        xgboost.XGBClassifier(**XGB),
        WITH_NAN,
        MULTIOUTPUT_Y > 0,
        predict_log_odds,
    ),
    "xgboost, vectors": (
        xgboost.XGBRegressor(multi_strategy="multi_output_tree", **XGB),
        WITH_NAN,
        MULTIOUTPUT_Y,
        make_last_output_predictor(),
    ),
    "xgboost, dart": (
        xgboost.XGBRegressor(booster="dart", rate_drop=0.5, **XGB),
        WITH_NAN,
        Y,
        predict,
    ),
    "xgboost, forest": (
        xgboost.XGBRFClassifier(**XGB),
        WITH_NAN,
        MULTICLASS_Y,
        make_last_output_predictor(output_margin=True),
    ),
    "xgboost, pruned": (
        xgboost.XGBRegressor(tree_method="exact", gamma=8, **XGB),
        WITH_NAN,
        Y,
        predict,
    ),
    "xgboost, raw": (
        xgboost.XGBClassifier(objective="binary:logitraw", **XGB),
        WITH_NAN,
        BINARY_Y,
        make_last_output_predictor(output_margin=True),
    ),
    "xgboost, zero is missing": (xgboost.XGBRegressor(missing=0.0, **XGB), WITH_ZEROS, Y, predict),
    "lightgbm": (lightgbm.LGBMRegressor(**LGB), WITH_NAN, Y, predict),
    "lightgbm, categories": (
        lightgbm.LGBMClassifier(sigmoid=2, **LGB),
        WITH_CATEGORIES,
        BINARY_Y,
        predict_log_odds,
    ),
    "lightgbm, codes": (lightgbm.LGBMRegressor(**LGB), WITH_CODES, Y, predict),
    "lightgbm, classes": (
        lightgbm.LGBMClassifier(**LGB),
        WITH_NAN,
        MULTICLASS_Y,
        make_last_output_predictor(raw_score=True),
    ),
    "lightgbm, dart": (lightgbm.LGBMRegressor(boosting_type="dart", **LGB), WITH_NAN, Y, predict),
    "lightgbm, forest": (
        lightgbm.LGBMClassifier(boosting_type="rf", subsample=0.6, subsample_freq=1, **LGB),
        WITH_NAN,
        BINARY_Y,
        predict_log_odds,
    ),
    "lightgbm, zero is missing": (
        lightgbm.LGBMRegressor(zero_as_missing=True, **LGB),
        WITH_ZEROS,
        Y,
        predict,
    ),
    "catboost": (catboost.CatBoostRegressor(nan_mode="Max", **CAT), WITH_NAN, Y, predict),
    "catboost, classes": (
        catboost.CatBoostClassifier(**CAT),
        WITH_NAN,
        MULTICLASS_Y,
        make_last_output_predictor(prediction_type="RawFormulaVal"),
    ),
    "catboost, base class": (
        catboost.CatBoost({"loss_function": "Logloss", **CAT}),
        WITH_NAN,
        BINARY_Y,
        predict,
    ),
    "catboost, one-hot": (
        catboost.CatBoostRegressor(cat_features=["d"], one_hot_max_size=9, **CAT),
        WITH_STRINGS,
        Y,
        predict,
    ),
    "catboost, counters": (
        catboost.CatBoostClassifier(cat_features=["d"], max_ctr_complexity=1, **CAT),
        WITH_STRINGS,
        BINARY_Y,
        predict_log_odds,
    ),
    "catboost, codes": (
        catboost.CatBoostRegressor(cat_features=["d"], max_ctr_complexity=1, **CAT),
        WITH_CODES,
        Y,
        predict,
    ),
    "catboost, asymmetric": (
        catboost.CatBoostClassifier(grow_policy="Lossguide", **CAT),
        WITH_NAN,
        MULTICLASS_Y,
        make_last_output_predictor(prediction_type="RawFormulaVal"),
    ),
    "search": (GridSearchCV(FOREST, {"max_depth": [2, 5]}, cv=2), WITH_NAN, Y, predict),
    "one-hot": (make_encoding_pipeline(pre.OneHotEncoder(), FOREST), WITH_STRINGS, Y, predict),
    "one-hot numbers": (
        make_encoding_pipeline(pre.OneHotEncoder(drop="first", handle_unknown="ignore"), FOREST),
        WITH_CODES,
        Y,
        predict,
    ),
    "one-hot, sparse": (
        make_encoding_pipeline(
            pre.OneHotEncoder(), xgboost.XGBClassifier(**XGB), sparse_threshold=1
        ),
        WITH_CATEGORIES,
        BINARY_Y,
        predict_log_odds,
    ),
    "ordinal": (
        make_encoding_pipeline(pre.OrdinalEncoder(), lightgbm.LGBMRegressor(**LGB)),
        WITH_STRINGS,
        Y,
        predict,
    ),
    "target encoder": (
        make_encoding_pipeline(pre.TargetEncoder(), sk.RandomForestClassifier(**SK)),
        WITH_STRINGS,
        MULTICLASS_Y,
        predict_probability,
    ),
    "scalers": (
        make_pipeline(
            make_union(pre.PowerTransformer(), pre.QuantileTransformer(n_quantiles=50)),
            SelectKBest(f_regression, k=6),
            xgboost.XGBRegressor(**XGB),
        ),
        NUMERIC,
        Y,
        predict,
    ),
    "zero is imputed": (
        make_pipeline(SimpleImputer(missing_values=0), pre.MinMaxScaler(), FOREST),
        WITH_ZEROS + 0.0,
        Y,
        predict,
    ),
}


def fit_model(name):
    model, X, y, output = MODELS[name]
    options = {"categorical_feature": ["d"]} if name == "lightgbm, codes" else {}
    model = model if name.startswith("catboost") else clone(model)
    return model.fit(X, y, **options), X, output


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("each_algorithm")
def test_results_match_brute_force(name, brute_force, relative_error):
    if name == "xgboost, vectors" and xgboost.__version__.startswith("2."):
        pytest.skip("XGBoost 2 keeps no covers for these trees")
    model, X, output = fit_model(name)
    # A small background leaves regions empty, and lacks categories of the explained rows.
    background, rows, weights = X[:5], X[20:27], np.array([1, 2, 3, 0.5, 1])
    explanation = sa.explain(
        model, rows, background=background, sample_weight=weights, method="trees"
    )
    explanation = explanation[explanation.labels[-1]]
    ground_truth = brute_force(lambda Z: output(model, Z), background, rows, weights)
    assert relative_error(explanation.attributions, ground_truth.compute_attributions()) < 1e-5
    subsets = [tuple(X.columns[list(subset)]) for subset in ground_truth.subsets]
    components = np.transpose(
        [ground_truth.compute_component(subset) for subset in ground_truth.subsets]
    )
    assert relative_error(explanation.select_components(subsets), components) < 1e-5

    full = sa.explain(model, X)[explanation.labels[-1]]
    assert full.error == 0
    assert_allclose(full.output, output(model, X), atol=2e-5)
    assert_allclose(full.attributions.sum(axis=1) + full.baseline, full.output, atol=1e-5)


def compute_library_shap(model, X):
    """Return the library's TreeSHAP for the last output, with the baseline as the last column."""
    if hasattr(model, "get_booster"):
        rows = xgboost.DMatrix(X, enable_categorical=True)
        values = model.get_booster().predict(rows, pred_contribs=True)
    elif hasattr(model, "booster_"):
        values = model.predict(X, pred_contrib=True)
    elif hasattr(model, "tree_count_"):
        rows = catboost.Pool(X, cat_features=model.get_cat_feature_indices())
        values = model.get_feature_importance(rows, type="ShapValues")
    else:
        import shap

        if shap.__version__.startswith("0.46") and X.isna().any(axis=None):
            pytest.skip("this shap routes missing values differently from scikit-learn")
        explainer = shap.TreeExplainer(model)
        values = np.atleast_3d(explainer.shap_values(X))[:, :, -1]
        return np.c_[values, np.full(len(X), np.ravel(explainer.expected_value)[-1])]
    return values.reshape(len(X), -1)[:, -X.shape[1] - 1 :]


@pytest.mark.parametrize(
    "name",
    [
        *("tree", "forest", "extra trees", "boosting", "histograms, classes", "xgboost"),
        *("xgboost, categories", "xgboost, classes", "lightgbm", "lightgbm, codes"),
        *("lightgbm, classes", "catboost", "catboost, classes", "catboost, one-hot"),
    ],
)
@pytest.mark.usefixtures("each_algorithm")
def test_path_measure_matches_library_treeshap(name, relative_error):
    model, X, _ = fit_model(name)
    explanation = sa.explain(model, X, measure="path")
    explanation, expected = explanation[explanation.labels[-1]], compute_library_shap(model, X)
    assert relative_error(explanation.attributions, expected[:, :-1]) < 1e-5
    assert explanation.baseline == pytest.approx(expected[0, -1], abs=1e-5)
    first_row = sa.explain(model, X[:1], measure="path")[explanation.labels[0]]
    assert_allclose(first_row.attributions, explanation.attributions[:1], atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        sk.RandomForestRegressor(**SK),
        sk.HistGradientBoostingRegressor(**HIST),
        xgboost.XGBRegressor(**XGB),
        lightgbm.LGBMRegressor(**LGB),
        catboost.CatBoostRegressor(**CAT),
        make_pipeline(pre.StandardScaler(), xgboost.XGBRegressor(**XGB)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_output_matches_model_at_and_adjacent_to_thresholds(model):
    X = NUMERIC.to_numpy() * [1, 1e-3, 1e5, 1] + [0, 0, 0, 100]
    explainer = sa.Stride(model.fit(X, Y), method="trees").fit(X)
    columns = []
    for j in range(4):
        thresholds = explainer.fitted.decomposition.find_thresholds(j)
        thresholds = thresholds[np.abs(thresholds) > 1e-30]
        rounded = thresholds.astype(np.float32)
        values = [
            thresholds,
            np.nextafter(thresholds, 1e9),
            rounded,
            np.nextafter(rounded, 1e9),
            np.nextafter(rounded, -1e9),
        ]
        columns.append(np.random.default_rng(j).choice(np.concatenate(values), 5000))
    rows = np.transpose(columns)
    assert_allclose(explainer.explain(rows).output, model.predict(rows), atol=1e-5)


def test_early_stopped_boosters_use_best_iteration():
    X, valid = (NUMERIC[:200], Y[:200]), (NUMERIC[200:], RNG.permutation(Y[200:]))
    first = xgboost.XGBRegressor(early_stopping_rounds=3, **XGB).fit(
        *X, eval_set=[valid], verbose=0
    )
    stop = [lightgbm.early_stopping(3, verbose=False)]
    sets = lightgbm.Dataset(*X), lightgbm.Dataset(*valid)
    second = lightgbm.train(
        {"verbose": -1}, sets[0], 30, [sets[1]], callbacks=stop, keep_training_booster=True
    )
    assert first.best_iteration < 5 and second.best_iteration < second.num_trees()
    for model, predictor in ((first, first), (first.get_booster(), first), (second, second)):
        assert_allclose(
            sa.explain(model, NUMERIC, method="trees").output, predictor.predict(NUMERIC), atol=1e-5
        )


@pytest.mark.parametrize("name", ["xgboost, categories", "lightgbm, categories"])
def test_booster_accepts_reordered_categories_and_codes(name):
    model, X, output = fit_model(name)
    expected = sa.explain(model, X).attributions.to_numpy()
    codes = X.assign(d=X.d.cat.codes.where(X.d.notna())).to_numpy()
    tables = [codes, X[list("dcba")]]
    if name != "xgboost, categories" or xgboost.__version__ >= "3.1":
        tables.append(X.assign(d=X.d.cat.reorder_categories(list("vutsrqp"))))
    for table in tables:
        explanation = sa.explain(model, table, method="trees")
        assert_allclose(explanation.output, output(model, X), atol=1e-5)
        assert_allclose(np.sort(explanation.attributions), np.sort(expected), atol=1e-6)


@pytest.mark.parametrize(
    "model", [FOREST, xgboost.XGBRegressor(**XGB), lightgbm.LGBMRegressor(**LGB)]
)
def test_output_matches_model_on_sparse_matrix_with_stored_zeros(model):
    X = scipy.sparse.csr_matrix(WITH_ZEROS)
    X.data[X.data > 1] = 0
    model = clone(model).fit(X, Y)
    assert_allclose(sa.explain(model, X, method="trees").output, model.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(objective="count:poisson", **XGB),
        lightgbm.LGBMRegressor(objective="tweedie", **LGB),
        sk.HistGradientBoostingRegressor(loss="poisson", **HIST),
        catboost.CatBoostRegressor(loss_function="Poisson", **CAT),
    ],
    ids=lambda model: type(model).__name__,
)
def test_regressor_with_link_is_exact_on_margin_scale(model):
    model.fit(NUMERIC, np.abs(Y))
    explanation = sa.explain(model, NUMERIC, scale="margin", method="trees")
    assert explanation.scale == "margin"
    assert_allclose(explanation.output, np.log(model.predict(NUMERIC)), atol=1e-5)
    explainer = sa.Stride(model).fit(NUMERIC)
    assert (explainer.method_, explainer.scale_) == ("kernel", "prediction")
    assert_allclose(explainer.explain(NUMERIC, complete=False).output, model.predict(NUMERIC), 1e-5)


class DoubledForest(sk.RandomForestRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "X", "reason"),
    [
        (lightgbm.LGBMRegressor(linear_tree=True, **LGB), NUMERIC, "linear models"),
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=3), NUMERIC, "no trees"),
        (sk.GradientBoostingRegressor(init=LinearRegression(), **SK), NUMERIC, "another model"),
        (
            catboost.CatBoostRegressor(cat_features=["c", "d"], **CAT | {"iterations": 200}),
            WITH_STRINGS.assign(c=(NUMERIC.c * 2).astype(int)),
            "combinations",
        ),
        (make_pipeline(PCA(), FOREST), NUMERIC, "PCA"),
        (make_pipeline(pre.FunctionTransformer(np.sin), FOREST), NUMERIC, "FunctionTransformer"),
        (DoubledForest(**SK), NUMERIC, "not a tree model"),
    ],
)
def test_unsupported_model_falls_back_to_kernel_method(model, X, reason):
    model.fit(X, Y)
    with pytest.raises(ValueError, match=reason):
        sa.Stride(model, method="trees").fit(X)
    explainer = sa.Stride(model, max_model_rows=2000).fit(X)
    assert explainer.method_ == "kernel"
    assert_allclose(explainer.explain(X, complete=False).output, model.predict(X), atol=1e-5)


def test_unknown_tree_field_is_unsupported(monkeypatch):
    model = lightgbm.LGBMRegressor(**LGB).fit(NUMERIC, Y).booster_
    text = model.model_to_string().replace("\nshrinkage", "\ntilt=1\nshrinkage")
    monkeypatch.setattr(model, "model_to_string", lambda **_: text)
    with pytest.raises(ValueError, match="'tilt'"):
        sa.Stride(model, method="trees").fit(NUMERIC)


def test_validation_detects_misparsed_trees(monkeypatch):
    model = lightgbm.LGBMRegressor(**LGB).fit(WITH_NAN, Y).booster_
    text = model.model_to_string().replace("decision_type=10", "decision_type=8")
    assert text != model.model_to_string()
    monkeypatch.setattr(model, "model_to_string", lambda **_: text)
    explanation = sa.explain(model, WITH_NAN, complete=False)
    assert_allclose(explanation.output, model.predict(WITH_NAN))


@pytest.mark.skipif(
    "categorical_features" not in FOREST.get_params(), reason="needs scikit-learn 1.10"
)
def test_output_matches_forest_with_native_categorical_splits():
    X = NUMERIC.assign(d=CODES)
    with warnings.catch_warnings(action="ignore"):  # about its feature names
        model = sk.RandomForestRegressor(categorical_features=["d"], **SK).fit(X, Y)
    assert_allclose(sa.explain(model, X, complete=False).output, model.predict(X))


def test_rows_invalid_for_the_model_raise_its_error():
    model, X, _ = fit_model("one-hot")
    with pytest.raises(ValueError, match="unknown categor"):
        sa.Stride(model).fit(X).explain(X[:3].assign(d="new"))
    model, X, _ = fit_model("boosting")
    with pytest.raises(ValueError, match="NaN"):
        sa.Stride(model).fit(X).explain(WITH_NAN)


@pytest.mark.parametrize(("name", "new"), [("one-hot numbers", 4), ("catboost, counters", "new")])
def test_output_matches_model_on_unseen_category(name, new):
    model, X, output = fit_model(name)
    rows = X[:30].assign(d=new)
    assert_allclose(sa.Stride(model).fit(X).explain(rows).output, output(model, rows), atol=1e-9)


@pytest.mark.parametrize(
    "name", ["forest", "boosting", "histograms", "xgboost", "lightgbm", "search"]
)
def test_refitted_model_raises_value_error(name):
    model, X, _ = fit_model(name)
    explainer = sa.Stride(model).fit(X)
    model.fit(X[:200], MODELS[name][2][:200])
    with pytest.raises(ValueError, match="Fit the explainer again"):
        explainer.explain(X)


def test_bound_predict_proba_of_pipeline_includes_its_steps():
    model = make_pipeline(pre.MinMaxScaler(), sk.RandomForestClassifier(**SK)).fit(
        NUMERIC, BINARY_Y
    )
    for method in ("trees", "kernel"):
        explanation = sa.explain(model.predict_proba, NUMERIC, method=method, complete=False)
        assert_allclose(explanation.output, predict_probability(model, NUMERIC), atol=1e-12)


def test_number_in_boolean_column_gives_the_models_output():
    model, X, _ = fit_model("forest of booleans")
    rows = X.assign(c=0.9)
    assert_allclose(sa.Stride(model).fit(X).explain(rows).output, model.predict(rows))


def test_multiclass_ensembles_are_pruned_and_match_shap():
    shap = pytest.importorskip("shap")
    X = np.random.default_rng(0).normal(size=(400, 5))
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], np.linspace(-2, 2, 7))
    forest = sk.RandomForestClassifier(5, random_state=0).fit(X, y)
    explanation = sa.explain(forest, X, measure="path")
    expected = shap.TreeExplainer(forest).shap_values(X)
    for label in explanation.labels:
        np.testing.assert_allclose(explanation[label].attributions, expected[..., label], atol=1e-4)
        split_count = len(explanation[label].single_output.decomposition.ensemble.splits)
        assert split_count < 0.7 * sum(tree.get_n_leaves() - 1 for tree in forest.estimators_)
