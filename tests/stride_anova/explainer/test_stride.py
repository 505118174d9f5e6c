"""Reproducibility, numerical robustness, evaluation limits and option validation of `Stride`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

import stride_anova as sa
from stride_anova.models.predictor import Predictor


def predict_nonlinear(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 0] - X[:, 3])


def draw_normal(row_count, feature_count=4, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, feature_count))


def compute_attributions(model, X, **options):
    return sa.explain(model, X, **options).attributions.to_numpy()


def test_random_state_determines_attributions_on_any_thread_count():
    X = draw_normal(500)
    with threadpool_limits(1):
        first = compute_attributions(predict_nonlinear, X)
    with threadpool_limits(2):
        np.testing.assert_array_equal(first, compute_attributions(predict_nonlinear, X))
    assert not np.array_equal(first, compute_attributions(predict_nonlinear, X, random_state=1))


@pytest.mark.parametrize("rows", [300, 25_000])
def test_fit_explain_equals_fit_then_explain(rows):
    X = draw_normal(rows)
    np.testing.assert_array_equal(
        compute_attributions(predict_nonlinear, X),
        sa.Stride(predict_nonlinear).fit(X).explain(X).attributions,
    )


@pytest.mark.parametrize("method", ["trees", "kernel"])
def test_explain_with_background_skips_the_model_check_and_equals_two_steps(method, monkeypatch):
    X = draw_normal(200)
    model = HistGradientBoostingRegressor(max_iter=5).fit(X, predict_nonlinear(X))
    expected = sa.Stride(model, method=method).fit(X).explain(X[:5])
    monkeypatch.setattr(Predictor, "is_current", lambda *_, **__: pytest.fail("checked the model"))
    actual = sa.explain(model, X[:5], background=X, method=method)
    pd.testing.assert_frame_equal(actual.attributions, expected.attributions, check_exact=True)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "probes": 0}])
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-30), (-1e40, 1e31), (0, 1e-160)])
def test_attributions_are_invariant_to_offset_and_scale(offset, scale, options):
    X = draw_normal(600)
    expected = sa.explain(predict_nonlinear, X, **options)
    actual = compute_attributions(
        lambda Z: offset + scale * predict_nonlinear((Z - offset) / scale),
        offset + scale * X,
        **options,
    )
    assert np.std(actual / scale - expected.attributions.to_numpy()) < 0.03


def test_linear_model_attributions_match_the_closed_form():
    X, slopes = draw_normal(300, 60) ** 3, np.geomspace(1e-3, 1, 60)
    np.testing.assert_allclose(
        compute_attributions(lambda X: X @ slopes, X), (X - X.mean(0)) * slopes, atol=1e-4
    )


@pytest.mark.parametrize("kernel", ["auto", "rbf", "laplace", "poly"])
def test_components_extrapolate_as_constants(kernel):
    X = draw_normal(300)
    explainer = sa.Stride(predict_nonlinear, kernel=kernel, probes=1000).fit(X)
    edges = np.array([X.min(axis=0), X.max(axis=0)])
    np.testing.assert_array_equal(explainer.predict(edges * 1e12), explainer.predict(edges))


def test_sample_weight_defines_the_marginals_and_zero_excludes_a_row():
    X = draw_normal(400)
    weights = np.exp(X[:, 0]) * (X[:, 1] < 1)
    explanation = sa.explain(lambda X: X[:, 0] + X[:, 1], X, sample_weight=weights)
    mean = np.average(X, axis=0, weights=weights)
    assert explanation.baseline == pytest.approx(mean[0] + mean[1], abs=1e-5)
    has_weight = weights > 0
    np.testing.assert_allclose(
        explanation.attributions.x0[has_weight], X[has_weight, 0] - mean[0], atol=1e-5
    )


def test_screening_keeps_a_feature_that_is_active_in_few_rows():
    X = draw_normal(3000, 30)
    explanation = sa.explain(lambda X: X[:, 0] + 5 * (X[:, 1] > 2.2) * X[:, 2], X)
    assert explanation.attributions.x2[X[:, 1] > 2.3].abs().mean() > 1
    assert (explanation.attributions.iloc[:, 3:] == 0).all(axis=None)


@pytest.mark.parametrize("seed", range(4))
def test_interaction_with_a_rare_binary_feature_is_fitted(seed):
    X = draw_normal(5000, 4, seed)
    X[:, 1] = X[:, 1] > 2.6
    assert sa.explain(lambda X: X[:, 0] + 20 * X[:, 1] * np.tanh(X[:, 2]), X).r2 > 0.98


def test_subsampling_keeps_a_value_that_occurs_in_one_row():
    X = pd.DataFrame({"x": draw_normal(200_000, 1)[:, 0], "flag": 0, "category": "common"})
    X.loc[123_456, "flag"], X.loc[77, "category"] = 1, "rare"
    explainer = sa.Stride(lambda X: X.x + 50 * X.flag - 9 * (X.category == "rare")).fit(X)
    actual = explainer.explain(X.loc[[123_456, 77]]).attributions
    np.testing.assert_allclose(actual[["flag", "category"]], [[50, 0], [0, -9]], atol=0.01)
    assert explainer.model_rows_ < 30_000


def test_auto_probes_adds_samples_only_for_a_poorly_fitted_model():
    X = draw_normal(1000, 8)

    def predict_network(X):
        return np.tanh(X @ draw_normal(8, 12, seed=1) / 2).sum(axis=1)

    additive, adaptive = (
        sa.Stride(lambda X: X.sum(axis=1)).fit(X),
        sa.Stride(predict_network).fit(X),
    )
    fixed, X_test = sa.Stride(predict_network, probes=900).fit(X), draw_normal(3000, 8, seed=2)
    assert additive.model_calls_ == 2
    assert adaptive.model_rows_ > 2 * additive.model_rows_
    adaptive_r2, fixed_r2 = (fit.explain(X_test, complete=False).r2 for fit in (adaptive, fixed))
    assert 1 - adaptive_r2 < 0.7 * (1 - fixed_r2)


def test_clipping_or_one_threshold_is_not_treated_as_a_tree_model():
    X = draw_normal(3000, 6)
    explanation = sa.explain(
        lambda X: np.maximum(X[:, 0], 0) * X[:, 1] + (X[:, 2] > 0.3) * X[:, 3], X
    )
    assert explanation.r2 > 0.99


def test_max_order_equal_to_the_feature_count_still_finds_pairs():
    X = draw_normal(500, 200)
    assert sa.explain(lambda X: X[:, 0] * X[:, 1], X, max_order=200).r2 > 0.999


def test_negligible_weights_do_not_degrade_the_fit():
    X = np.c_[draw_normal(500, 2), np.arange(500) < 3]
    weights = np.where(X[:, 2], 1e-200, 1)
    explanation = sa.explain(lambda X: X[:, 0] * X[:, 1] + X[:, 2], X, sample_weight=weights)
    assert np.abs(explanation.residual[3:]).max() < 0.01


def test_auto_probes_stops_early_on_a_pure_noise_model():
    rng, output_by_row = np.random.default_rng(0), {}

    def predict_noise(X):
        return np.array([output_by_row.setdefault(row.tobytes(), rng.normal()) for row in X])

    explainer = sa.Stride(predict_noise).fit(draw_normal(1000))
    assert explainer.model_rows_ < 60_000
    assert explainer.fidelity_ < 0.1


@pytest.mark.parametrize(
    "estimator",
    [SVR(), HistGradientBoostingRegressor(max_iter=40), RandomForestRegressor(30, random_state=0)],
)
def test_fidelity_matches_r2_on_new_rows(estimator):
    X = draw_normal(1500, 6)
    estimator.fit(X, predict_nonlinear(X) + 0.5 * draw_normal(1500, 1, 1)[:, 0])
    explainer = sa.Stride(estimator, method="kernel").fit(X)
    explanation = explainer.explain(draw_normal(5000, 6, 2), complete=False)
    assert explainer.fidelity_ == pytest.approx(explanation.r2, abs=0.03)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rows=st.integers(2, 400),
    features=st.integers(1, 12),
    extra_rows=st.integers(0, 4000),
    kernel=st.sampled_from(["auto", "poly"]),
    probes=st.sampled_from(["auto", 0, 1, 5000]),
    measure=st.sampled_from(["product", "data"]),
)
def test_any_shape_gives_bounded_predictions_within_max_model_rows(
    rows, features, extra_rows, kernel, probes, measure
):
    X, batch_sizes = draw_normal(rows, features).round(1), []
    X[::5, 0] = np.nan

    def predict_and_record(X):
        batch_sizes.append(len(X))
        return np.cos(3 * np.nansum(X[:, ::2], axis=1))

    max_rows = 30 + 50 * features + extra_rows
    explainer = sa.Stride(
        predict_and_record, kernel=kernel, probes=probes, measure=measure, max_model_rows=max_rows
    )
    explainer.fit(X)
    assert (explainer.model_calls_, explainer.model_rows_) == (len(batch_sizes), sum(batch_sizes))
    assert sum(batch_sizes) <= max_rows
    assert np.abs(explainer.predict(X)).max() < 5


def test_supplied_outputs_recover_many_categories_and_a_pair():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=200), rng.integers(200, size=5000)
    X = pd.DataFrame(draw_normal(5000, 2), columns=["a", "b"]).assign(shop=pd.Categorical(codes))
    explanation = sa.Stride(None, probes=0).fit_explain(X, outputs=effects[codes] + X.a * X.b)
    assert np.std(explanation.components.shop - effects[codes]) < 0.05
    assert explanation.r2 > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_order": 0}, "max_order must be"),
        ({"kernel": "gauss"}, "kernel must be one of .*rbf"),
        ({"measure": "joint"}, "measure must be"),
        ({"probes": -1}, "probes must be"),
        ({"max_model_rows": 100}, "need at least 230"),
        ({"sample_weight": np.ones(3)}, "X has 50 rows"),
        ({"sample_weight": -np.ones(50)}, "negative"),
        ({"sample_weight": np.zeros(50)}, "at least one row"),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        sa.explain(predict_nonlinear, draw_normal(50), **options)
