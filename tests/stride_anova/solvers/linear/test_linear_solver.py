"""The linear solver, against enumeration and the model's own output."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa
from stride_anova.models.adapters import linear
from stride_anova.solvers.linear import log_link

ROW_COUNT = 60
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal([0, 1, 5], size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
Y = X.a - 2 * X.b + RNG.normal(size=ROW_COUNT)
COUNTS, BINARY = RNG.poisson(np.exp(X.a / 2)) + 1, np.where(Y > -2, "yes", "no")
MULTICLASS = np.digitize(Y, [-3, -1])
MIXED = X.assign(b=X.b.mask(X.index % 7 == 1), c=RNG.choice(["p", "q", "r"], ROW_COUNT))

NUMERIC_STEPS = [
    lambda: "passthrough",
    pre.StandardScaler,
    lambda: pre.MinMaxScaler(clip=True),
    pre.PowerTransformer,
    lambda: pre.SplineTransformer(n_knots=3),
    lambda: pre.KBinsDiscretizer(3, strategy="uniform"),
    lambda: make_union(pre.RobustScaler(), pre.Binarizer()),
]
ENCODERS = [
    lambda: pre.OneHotEncoder(handle_unknown="ignore"),
    lambda: pre.OneHotEncoder(drop="first", sparse_output=False),
    pre.OrdinalEncoder,
]


def build_pipeline(final, numeric_step=pre.StandardScaler, encoder=ENCODERS[0], **options):
    imputed = make_pipeline(SimpleImputer(add_indicator=True), numeric_step())
    branches = (encoder(), ["c"]), (numeric_step(), ["a"]), (imputed, ["b"])
    return make_pipeline(make_column_transformer(*branches, **options), final)


def save_and_load(explainer, directory, model=None):
    explainer.save(directory / "linear.stride")
    return sa.load(directory / "linear.stride", model)


def sum_attributions(explanation):
    return explanation.attributions.sum(axis=1) + explanation.baseline


@pytest.mark.parametrize("seed", range(14))
def test_random_pipelines_match_enumeration(seed, brute_force, whole_row_brute_force, tmp_path):
    rng = np.random.default_rng(seed)
    final, y, scale, target, column = [
        (lm.Ridge(), Y, "auto", None, 0),
        (lm.Ridge(), np.column_stack([COUNTS, Y]), "auto", 1, 1),
        (lm.LogisticRegression(), BINARY, "log-odds", None, 0),
        (lm.LogisticRegression(), MULTICLASS, "margin", 2, 2),
    ][seed % 4]
    steps = NUMERIC_STEPS[seed % 7], ENCODERS[rng.integers(3)]
    model = build_pipeline(final, *steps, sparse_threshold=rng.integers(2)).fit(MIXED, y)
    measure, groups = (
        rng.choice(["product", "interventional"]),
        [None, {"a": ["a", "c"]}][seed % 3 // 2],
    )
    background, rows, weights = MIXED[:6], MIXED[6:10], rng.random(6)

    def predict(frame):
        outputs = getattr(model, "decision_function", model.predict)(frame)
        return outputs.reshape(len(frame), -1)[:, column]

    enumeration = brute_force if measure == "product" else whole_row_brute_force
    truth = enumeration(predict, background, rows, weights, groups and [["a", "c"], ["b"]])
    options = {"measure": measure, "groups": groups, "scale": scale, "target": target}
    explainer = sa.Stride(model, **options).fit(background, weights)
    explanation = explainer.explain(rows)
    assert (explainer.method_, explanation.error) == ("linear", 0)
    assert_allclose(explanation.attributions, truth.compute_attributions(), atol=1e-10)
    assert_allclose(sum_attributions(explanation), predict(rows), atol=1e-10)
    subsets = [(feature,) for feature in range(truth.n_features)]
    assert_allclose(
        explanation.components.T, list(map(truth.compute_component, subsets)), atol=1e-10
    )
    if measure == "product":
        variances = np.array(list(map(truth.compute_variance, subsets)))
        indices = explainer.sobol()[explanation.components.columns]
        assert_allclose(indices, variances / variances.sum(), atol=1e-10)
    try:
        loaded = save_and_load(explainer, tmp_path).explain(rows)
    except ValueError as error:
        assert seed % 7 > 1 and "Pass model=" in str(error)
    else:
        assert_allclose(loaded.attributions, explanation.attributions, atol=1e-10)
    unpickled = pickle.loads(pickle.dumps(explainer))
    assert_allclose(unpickled.explain(rows).attributions, explanation.attributions, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "y", "scale"),
    [
        (lm.LinearRegression(fit_intercept=False), Y, "auto"),
        (lm.Lasso(0.1), Y, "margin"),
        (lm.BayesianRidge(), Y, "auto"),
        (lm.SGDRegressor(random_state=0), Y, "auto"),
        (LinearSVR(max_iter=10**5), Y, "auto"),
        (lm.TweedieRegressor(power=0), Y, "auto"),
        (lm.PoissonRegressor(), COUNTS, "margin"),
        (lm.RidgeClassifier(), BINARY, "auto"),
        (LinearSVC(), MULTICLASS, "auto"),
        (lm.SGDClassifier("log_loss", random_state=0), BINARY, "log-odds"),
        (LinearDiscriminantAnalysis(), BINARY, "margin"),
    ],
)
def test_attributions_sum_to_the_margin(model, y, scale):
    model.fit(X, y)
    expected = getattr(model, "decision_function", model.predict)(X).reshape(ROW_COUNT, -1)
    expected = np.log(expected) if y is COUNTS else expected
    explanation = sa.explain(model, X.iloc[:, ::-1], scale=scale, method="linear")
    actual = [sum_attributions(explanation[label]) for label in explanation.labels]
    assert_allclose(actual, expected.T, atol=1e-10)


def test_log_link_prediction_matches_enumeration(brute_force, tmp_path):
    model = build_pipeline(lm.PoissonRegressor(alpha=0.01)).fit(MIXED, COUNTS)
    background, rows, weights = MIXED[:6], MIXED[6:10], np.arange(6.0)
    truth = brute_force(model.predict, background, rows, weights)
    variances = np.array(list(map(truth.compute_variance, truth.subsets)))
    indices = variances / variances.sum()
    explainer = sa.Stride(model, method="linear").fit(background, weights)
    for candidate in explainer, save_and_load(explainer, tmp_path):
        explanation = candidate.explain(rows)
        assert_allclose(explanation.attributions, truth.compute_attributions(), atol=1e-10)
        components = list(map(truth.compute_component, truth.subsets))
        assert_allclose(explanation.components.T, components, atol=1e-10)
        assert_allclose([explanation.output, candidate.predict(rows)], [model.predict(rows)] * 2)
        assert_allclose(candidate.sobol()[explanation.components.columns], indices)
        assert_allclose(candidate.sobol("order"), np.add.reduceat(indices, [0, 3, 6]))
        assert_allclose(candidate.sobol("feature")["a"], indices[[0, 3, 4, 6]].sum())
    with pytest.raises(ValueError, match="overflows"):
        explainer.explain(rows.assign(a=1e6))
    with pytest.raises(ValueError, match="its prediction is not linear, as scale='margin' is"):
        sa.Stride(model, method="linear", measure="interventional").fit(background)


def test_log_link_of_a_wide_table_sums_to_the_prediction():
    rows = np.random.default_rng(0).normal(size=(ROW_COUNT, 300))
    model = lm.PoissonRegressor().fit(rows, COUNTS)
    model.coef_ *= 10
    explanation = sa.explain(model, rows, method="linear")
    assert_allclose(sum_attributions(explanation), model.predict(rows), atol=1e-10)


def test_log_link_lists_the_largest_interactions(monkeypatch):
    monkeypatch.setattr(log_link, "MAX_LISTED_INTERACTIONS", 5)
    factors = 2 * np.random.default_rng(0).random(12)
    subsets = [*combinations(range(12), 2), *combinations(range(12), 3)]
    expected = sorted(subsets, key=lambda subset: -factors[list(subset)].prod())[:5]
    assert log_link._find_largest_products(factors, 3) == expected


def test_first_class_has_the_opposite_log_odds():
    model = lm.LogisticRegression().fit(X, BINARY).sparsify()
    explanation = sa.explain(model, X, scale="log-odds", target="no", method="linear")
    assert_allclose(sum_attributions(explanation), -model.decision_function(X))


def test_statsmodels_results_are_exact_on_the_link_scale():
    api = pytest.importorskip("statsmodels.api")
    design = api.add_constant(X)
    for results, scale in [
        (api.OLS(Y, design).fit(), "auto"),
        (api.GLM(COUNTS, design, api.families.Poisson()).fit(), "margin"),
        (api.Logit(BINARY == "yes", design).fit(disp=False), "margin"),
    ]:
        explanation = sa.explain(results, design.iloc[:, ::-1], scale=scale, method="linear")
        expected = (design - design.mean()) * results.params
        assert_allclose(explanation.attributions[design.columns], expected, atol=1e-10)
        if isinstance(results.model, api.GLM):
            explanation = sa.explain(results, design, method="linear")
            assert_allclose(sum_attributions(explanation), results.predict(design))
    with pytest.raises(ValueError, match="its formula is not known"):
        sa.explain(api.OLS.from_formula("y ~ a * b", X.assign(y=Y)).fit(), X, method="linear")


@pytest.mark.parametrize(
    "rows",
    [
        X.to_numpy(np.float32),
        sparse.csr_array(X.to_numpy()),
        X.assign(a=X.a > 0, b=X.b.round().astype("category"), c=X.c.round().astype("Int64")),
    ],
    ids=["float32", "sparse", "dtypes"],
)
def test_bare_model_needs_no_model_after_loading(rows, tmp_path):
    model = lm.Ridge().fit(rows, Y)
    explainer = sa.Stride(model, method="linear").fit(rows)
    for candidate in explainer, save_and_load(explainer, tmp_path):
        assert_allclose(sum_attributions(candidate.explain(rows)), model.predict(rows), atol=1e-5)


def test_unpickled_explainer_takes_a_single_row_with_a_boolean_first():
    rows = X.assign(a=X.a > 0)
    model = lm.Ridge().fit(rows, Y)
    explainer = pickle.loads(pickle.dumps(sa.Stride(model).fit(rows)))
    assert_allclose(explainer.explain(rows.iloc[3]).output, model.predict(rows)[3])


def test_loaded_pipeline_is_exact_or_names_the_column(tmp_path):
    model = build_pipeline(lm.Ridge()).fit(MIXED, Y)
    explainer = sa.Stride(model).fit(MIXED[MIXED.c != "r"].dropna())
    rows = MIXED.assign(a=1e3 * MIXED.a, c=MIXED.c.replace("p", "unseen"))
    loaded = save_and_load(explainer, tmp_path)
    assert_allclose(loaded.explain(rows).output, model.predict(rows))
    with pytest.raises(ValueError, match=r"Column 'a' has the value nan.*Pass model="):
        loaded.explain(rows.assign(a=np.nan))
    with pytest.raises(ValueError, match="contains NaN"):
        explainer.explain(rows.assign(a=np.nan))


def test_loaded_pipeline_does_not_treat_an_imputed_marker_as_unknown(tmp_path):
    imputer = SimpleImputer(missing_values="?", strategy="most_frequent")
    model = make_pipeline(imputer, ENCODERS[0](), lm.Ridge()).fit(MIXED[["c"]], Y)
    loaded = save_and_load(sa.Stride(model).fit(MIXED[["c"]]), tmp_path)
    with pytest.raises(ValueError, match="Pass model="):
        loaded.explain(pd.DataFrame({"c": ["?"]}))


def test_another_model_is_refused(tmp_path):
    model = make_pipeline(pre.StandardScaler(), lm.Ridge()).fit(X, Y)
    explainer = sa.Stride(model).fit(X)
    for change in lambda: model[0].fit(2 * X), lambda: model[1].coef_.fill(1):
        change()
        with pytest.raises(ValueError, match="has changed since fit"):
            explainer.explain(X)
        with pytest.raises(ValueError, match="not the one that was saved"):
            save_and_load(explainer, tmp_path, model).explain(X)
        explainer.fit(X)


def test_effects_plots_and_uncertainty_of_a_spline_pipeline():
    model = build_pipeline(lm.Ridge(), NUMERIC_STEPS[4]).fit(MIXED, Y)
    explainer = sa.Stride(model).fit(MIXED)
    for name in MIXED:
        effect = explainer.effect(name)["effect"]
        rows = MIXED.iloc[[0] * len(effect)].assign(**{name: effect.index.to_numpy()})
        assert_allclose(effect, explainer.explain(rows).attributions[name], atol=1e-10)
    bands = explainer.uncertainty(MIXED, resamples=3).bands(MIXED)
    assert_allclose(bands["estimate"], explainer.explain(MIXED).attributions)
    assert (bands["lower"] < bands["upper"]).all(axis=None)


def test_saved_kernel_fit_loads_with_its_linear_model(tmp_path):
    model = lm.Ridge().fit(X, Y)
    explainer = sa.Stride(model, method="kernel", max_model_rows=300).fit(X)
    explainer.method = "auto"  # as a release without the linear solver saved it
    loaded = save_and_load(explainer, tmp_path, model)
    assert loaded.method_ == "kernel"
    assert_allclose(loaded.explain(X, complete=False).output, model.predict(X))


class SquaredRidge(lm.Ridge):
    def predict(self, X):
        return super().predict(X) ** 2


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (lm.LogisticRegression(), BINARY, "its probability is not linear, as scale='log-odds' is"),
        (lm.LogisticRegression(), MULTICLASS, "as scale='margin' is"),
        (make_pipeline(PCA(), lm.Ridge()), Y, "its step PCA is not known to be column-wise"),
        (SquaredRidge(), Y, "it is not a"),
        (make_pipeline(pre.SplineTransformer(), DecisionTreeRegressor()), Y, "is not monotonic"),
    ],
)
def test_unsupported_model_is_sampled_with_a_reason(model, y, reason):
    explainer = sa.Stride(model.fit(X, y), max_model_rows=300).fit(X)
    assert explainer.method_ == "kernel"
    assert reason in explainer.fallback_reason_


def test_unknown_setting_or_wrong_output_is_not_claimed_exact(monkeypatch):
    model = lm.Ridge(alpha=2).fit(X, Y)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="unknown setting alpha=2"):
        patch.setattr(linear, "_SKLEARN_PARAMETERS", "fit_intercept")
        sa.Stride(model, method="linear").fit(X)
    monkeypatch.setattr(lm.Ridge, "predict", lambda self, X: np.abs(X @ self.coef_))
    with pytest.raises(ValueError, match="do not give its output"):
        sa.Stride(model, method="linear").fit(X)
