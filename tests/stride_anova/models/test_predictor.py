import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy.special import logit, softmax
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import stride_anova as sa
from stride_anova.models.predictor import MAX_BATCH_ROWS, Predictor
from stride_anova.table import as_table

pytestmark = pytest.mark.filterwarnings("error")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a b", "c", "d"])
Y = (X["a b"] + X["c"] * X["d"]).to_numpy()
Y_BINARY, Y_MULTICLASS = (Y > 0).astype(int), np.digitize(Y, [-0.5, 0.5])
Y_MULTILABEL = np.column_stack([Y_BINARY, X["c"] > 0])
XGBOOST_OPTIONS = {"n_estimators": 5, "n_jobs": 1}
LIGHTGBM_OPTIONS = {"n_estimators": 5, "n_jobs": 1, "verbose": -1}
CLASSIFIERS = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": lambda: RandomForestClassifier(5, min_samples_leaf=30, random_state=0),
    "xgboost": lambda: xgboost.XGBClassifier(**XGBOOST_OPTIONS),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHTGBM_OPTIONS),
}


def evaluate_model(estimator, rows=X, **options):
    predictor = Predictor(estimator, **options)
    return predictor, predictor(as_table(rows))


def list_model_variants(estimator):
    if hasattr(estimator, "get_booster"):
        return [estimator, estimator.get_booster()]
    return [estimator, estimator.booster_] if hasattr(estimator, "booster_") else [estimator]


@pytest.mark.parametrize("y", [Y_BINARY, Y_MULTICLASS], ids=["binary", "multiclass"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_scales_and_labels_are_consistent_across_libraries(name, y):
    fitted = CLASSIFIERS[name]().fit(X, y)
    expected = fitted.predict_proba(X).T.astype(float)
    labels, margin = ((1,), "log-odds") if y is Y_BINARY else ((0, 1, 2), "margin")
    for estimator in list_model_variants(fitted):
        default = margin if name in ("xgboost", "lightgbm") else "probability"
        assert Predictor(estimator).scale == default
        predictor, outputs = evaluate_model(estimator, scale="probability")
        assert (predictor.output_labels, predictor.scale, predictor.is_classifier) == (
            labels,
            "probability",
            True,
        )
        assert_allclose(outputs, expected[list(labels)], atol=1e-6)
        predictor, outputs = evaluate_model(estimator, target=0, scale="log-odds")
        assert (predictor.output_labels, predictor.scale) == ((0,), "log-odds")
        assert_allclose(outputs, logit(expected[[0]]), atol=1e-5)


@pytest.mark.parametrize("training_data", [X, X.to_numpy()], ids=["names", "no names"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_columns_are_matched_by_name_if_model_and_table_have_names(name, training_data):
    fitted = CLASSIFIERS[name]().fit(training_data, Y_BINARY)
    expected = evaluate_model(fitted, training_data)[1]
    shuffled = X.assign(extra=1.0)[["d", "extra", "a b", "c"]]
    for estimator in list_model_variants(fitted):
        for rows in [X, X.to_numpy(), *([shuffled] if training_data is X else [])]:
            assert_allclose(evaluate_model(estimator, rows)[1], expected, atol=1e-6)


def test_log_odds_stay_exact_where_probabilities_saturate():
    fitted = LogisticRegression().fit(X, Y_BINARY)
    assert_allclose(
        evaluate_model(fitted, X * 100, scale="log-odds")[1][0], fitted.decision_function(X * 100)
    )


def test_probabilities_of_zero_and_one_have_finite_log_odds():
    outputs = evaluate_model(lambda rows: rows["c"] > 0, scale="log-odds")[1]
    assert_allclose(np.abs(outputs), logit(1 - 1e-6))


@pytest.mark.parametrize("estimator_class", [SVC, RidgeClassifier])
def test_classifier_without_predict_proba_uses_decision_function(estimator_class):
    binary = estimator_class().fit(X, np.array(["no", "yes"])[Y_BINARY])
    predictor, outputs = evaluate_model(binary)
    assert (predictor.output_labels, predictor.scale) == (("yes",), "prediction")
    assert_allclose(outputs[0], binary.decision_function(X))
    assert_allclose(evaluate_model(binary, target="no")[1], -outputs)
    multiclass = estimator_class().fit(X, Y_MULTICLASS)
    assert_allclose(evaluate_model(multiclass)[1], multiclass.decision_function(X).T)


def test_classifier_with_only_predict_returns_class_indicators():
    fitted = NearestCentroid(metric="manhattan").fit(X, Y_MULTICLASS)
    assert_allclose(evaluate_model(fitted)[1].argmax(axis=0), fitted.predict(X))


@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression()),
        xgboost.XGBClassifier(**XGBOOST_OPTIONS),
    ],
)
def test_multilabel_classifier_is_not_treated_as_binary(estimator):
    predictor, outputs = evaluate_model(estimator.fit(X, Y_MULTILABEL), scale="probability")
    assert predictor.output_labels == (0, 1)
    assert_allclose(outputs, estimator.predict_proba(X).T)


@pytest.mark.parametrize(
    "estimator", [MultiOutputClassifier(LogisticRegression()), CLASSIFIERS["forest"]()]
)
def test_multioutput_classifier_labels_name_target_and_class(estimator):
    predictor, outputs = evaluate_model(estimator.fit(X, np.column_stack([Y_BINARY, Y_MULTICLASS])))
    assert predictor.output_labels == ("0=1", "1=0", "1=1", "1=2")
    assert_allclose(outputs, np.hstack(estimator.predict_proba(X))[:, 1:].T)


@pytest.mark.parametrize("y", [Y, Y_MULTILABEL], ids=["one", "two"])
@pytest.mark.parametrize(
    "estimator",
    [LinearRegression(), RandomForestRegressor(3), xgboost.XGBRegressor(**XGBOOST_OPTIONS)],
)
def test_regressor_outputs_equal_predict(estimator, y):
    for variant in list_model_variants(estimator.fit(X, y)):
        predictor, outputs = evaluate_model(variant)
        assert predictor.output_labels == ((None,) if y is Y else (0, 1))
        assert_allclose(outputs, estimator.predict(X).reshape(len(X), -1).T)


def test_binary_hard_voting_classifier_has_one_label():
    vote = VotingClassifier([("a", LogisticRegression()), ("b", RidgeClassifier())]).fit(
        X, Y_BINARY
    )
    predictor, outputs = evaluate_model(vote)
    assert predictor.output_labels == (1,)
    assert_allclose(outputs[0], vote.predict(X))


class MarginClassifier(LogisticRegression):
    def predict_proba(self, X):
        return np.c_[1 - self.decision_function(X), self.decision_function(X)]


def test_margins_from_predict_proba_do_not_get_probability_scale():
    assert evaluate_model(MarginClassifier().fit(X, Y_BINARY))[0].scale == "prediction"
    with pytest.raises(ValueError, match="needs probabilities"):
        evaluate_model(MarginClassifier().fit(X, Y_BINARY), scale="probability")
    raw = xgboost.XGBClassifier(objective="binary:logitraw", **XGBOOST_OPTIONS).fit(X, Y_BINARY)
    outputs = evaluate_model(raw, scale="probability")[1][0]
    assert_allclose(logit(outputs), raw.predict(X, output_margin=True), atol=1e-5)


def test_specification_is_resolved_only_by_first_evaluation():
    fitted = MarginClassifier().fit(X, Y_BINARY)
    margins = fitted.decision_function(X)
    predictor, _ = evaluate_model(fitted, X[(margins > 0) & (margins < 1)])
    specification = predictor.specification
    with pytest.raises(ValueError, match="needs probabilities"):
        predictor(as_table(X))
    assert predictor.specification is specification and specification.scale == "probability"


def test_failed_evaluation_leaves_specification_unresolved():
    predictor = Predictor(lambda rows: rows)
    with pytest.raises(ValueError, match="returned NaN"):
        predictor(as_table(X[["c"]] * np.nan))
    predictor(as_table(X))
    assert predictor.output_labels == tuple(X.columns)


def test_restored_specification_has_saved_scale_and_labels_before_any_evaluation():
    predictor = Predictor(MarginClassifier().fit(X, Y_BINARY))
    predictor.restore_specification("prediction", (1,))
    assert predictor.scale == "prediction"
    multilabel = OneVsRestClassifier(LogisticRegression()).fit(X, Y_MULTILABEL)
    predictor = Predictor(multilabel)
    predictor.restore_specification("probability", (0, 1))
    assert predictor.output_labels == (0, 1)
    assert_allclose(predictor(as_table(X)), multilabel.predict_proba(X).T)


@pytest.mark.parametrize(("scale", "labels"), [("prediction", (1,)), ("probability", (0, 1, 2))])
def test_restoring_specification_of_another_model_raises(scale, labels):
    predictor = Predictor(LogisticRegression().fit(X, Y_BINARY))
    with pytest.raises(ValueError, match="Pass the model that was explained"):
        predictor.restore_specification(scale, labels)


def test_log_odds_follow_predict_proba_if_margin_disagrees(monkeypatch):
    fitted = LogisticRegression().fit(X, Y_BINARY)
    probabilities = softmax(fitted.decision_function(X)[:, None] * [-0.2, 0.2], axis=1)
    monkeypatch.setattr(fitted, "predict_proba", lambda rows: probabilities[: len(rows)])
    assert_allclose(evaluate_model(fitted, scale="log-odds")[1][0], logit(probabilities[:, 1]))


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("method", ["auto", "kernel"])
def test_pickled_explainer_gives_same_attributions(name, method):
    for estimator in list_model_variants(CLASSIFIERS[name]().fit(X, Y_BINARY)):
        explainer = sa.Stride(estimator, method=method, max_model_rows=1000).fit(X)
        expected, actual = (
            candidate.explain(X[:5])
            for candidate in (explainer, pickle.loads(pickle.dumps(explainer)))
        )
        assert actual.attributions.equals(expected.attributions)


def test_model_refitted_on_other_columns_raises():
    fitted = LinearRegression().fit(X, Y)
    explainer = sa.Stride(fitted).fit(X)
    fitted.fit(X[["d", "c"]], Y)
    with pytest.raises(ValueError, match="Fit the explainer again"):
        explainer.explain(X)


def test_explain_does_not_modify_warning_filters():
    snapshots = []

    def record_filters(rows):
        snapshots.append(list(warnings.filters))
        return rows["c"] * rows["d"]

    sa.explain(
        record_filters, X
    )  # the first call imports libraries, which add filters of their own
    filters, snapshots = list(warnings.filters), []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: sa.explain(record_filters, X), range(6)))
    assert all(snapshot == filters for snapshot in [*snapshots, warnings.filters])


def test_columns_of_returned_frame_are_output_labels():
    predictor, outputs = evaluate_model(lambda rows: rows, target=["d", "c"])
    assert predictor.output_labels == ("d", "c")
    assert_allclose(outputs, X[["d", "c"]].T)


def test_large_table_is_batched_and_counted():
    rows = np.arange(MAX_BATCH_ROWS + 5.0)[:, None]
    predictor, outputs = evaluate_model(lambda batch: batch[:, 0], rows)
    assert (predictor.call_count, predictor.evaluation_count) == (2, len(rows))
    assert_allclose(outputs, rows.T)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LogisticRegression().fit(X, Y_BINARY), {"target": 2}, "among 0, 1"),
        (LinearRegression().fit(X, Y), {"target": 0}, "only one output"),
        (LinearRegression().fit(X, Y), {"scale": "log-odds"}, "needs probabilities"),
        (LinearRegression().fit(X, Y), {"scale": "logit"}, "scale must be"),
        (LinearRegression().fit(X.assign(e=1), Y), {}, "lacks columns.*'e'"),
        (SVC(decision_function_shape="ovo").fit(X, Y_MULTICLASS), {}, "pairs of classes"),
        (lambda rows: rows["c"], {"scale": "probability"}, "needs probabilities"),
        (lambda rows: ["yes"] * len(rows), {}, "must return numbers"),
        (lambda rows: None, {}, "returned None"),
        (LinearRegression, {}, "is the class"),
        ("model.joblib", {}, "not str"),
    ],
)
def test_invalid_model_or_option_raises(estimator, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate_model(estimator, **options)
