import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import stride_anova as sa

N_FEATURES = 8


class SineModel:
    """sin(sum of the features) is the imaginary part of a product, which gives exact values."""

    evaluation_count = 0

    def __call__(self, X):
        self.evaluation_count += len(X)
        return np.sin(X.sum(axis=1)) + 3 * X[:, 0]

    def compute_shapley_values(self, rows, background):
        factors, mean = np.exp(1j * rows), np.exp(1j * background).mean(axis=0)
        phi = np.zeros(rows.shape)
        for node, weight in zip(*np.polynomial.legendre.leggauss(N_FEATURES), strict=True):
            blend = mean + (node + 1) / 2 * (factors - mean)
            phi += weight / 2 * (blend.prod(axis=1, keepdims=True) * (factors - mean) / blend).imag
        phi[:, 0] += 3 * (rows[:, 0] - background[:, 0].mean())
        return phi


def compute_relative_error(explanation, exact):
    return np.linalg.norm(explanation.attributions - exact) / np.linalg.norm(exact)


def has_surrogate(explainer):
    return any(explainer.fitted.surrogates.values())


def count_evaluations(explainer, rows, **options):
    initial_count = explainer.model.evaluation_count
    explainer.explain(rows, **options)
    return explainer.model.evaluation_count - initial_count


@pytest.fixture(scope="module")
def X():
    """More rows than the explainer stores as its background sample."""
    return np.random.default_rng(0).normal(size=(6000, N_FEATURES))


@pytest.fixture(scope="module")
def explainer(X):
    explainer = sa.Stride(SineModel(), probes=4000).fit(X)
    explainer.explain(X[:1])
    assert has_surrogate(explainer)
    return explainer


def test_error_is_within_tolerance_and_matches_estimate(X, explainer):
    result, exact = explainer.explain(X[:200]), SineModel().compute_shapley_values(X[:200], X)
    np.testing.assert_allclose(result.attributions.sum(axis=1) + result.baseline, result.output)
    assert compute_relative_error(result, exact) < 0.05
    assert result.error == pytest.approx(compute_relative_error(result, exact), rel=0.2)
    assert 0.92 < np.mean(np.abs(result.attributions - exact) < 2 * result.standard_errors) < 0.98


def test_surrogate_reduces_evaluations_tenfold(X, explainer):
    count_without_surrogate = count_evaluations(explainer, X[:50], max_evals=49_999)
    assert count_evaluations(explainer, X[:50]) < count_without_surrogate / 10


def test_main_effects_stay_centered_on_all_rows(X, explainer):
    assert abs(3 * (explainer.background_[0].mean() - X[:, 0].mean())) > 0.015
    errors = explainer.explain(X[:200]).attributions - SineModel().compute_shapley_values(
        X[:200], X
    )
    assert abs(errors["x0"].mean()) < 0.007


def test_recentering_preserves_sum_of_components(X, explainer):
    expansion, values = explainer.fitted.decomposition, X[:3].T
    recentered = expansion.recenter_components(values)
    np.testing.assert_allclose(
        recentered.compute_output(X.T), expansion.compute_output(X.T), atol=1e-10
    )
    grid = np.array(np.meshgrid(*values)).reshape(N_FEATURES, -1)
    np.testing.assert_allclose(
        recentered.compute_components(grid, recentered.subsets).mean(1), 0, atol=1e-10
    )


def test_attributions_are_independent_of_batch_and_of_loading(X, explainer, tmp_path):
    full_batch = explainer.explain(X[:100])
    explainer.save(tmp_path / "saved")
    for source in (explainer, sa.load(tmp_path / "saved", SineModel())):
        small_batch = source.explain(X[[70, 3]])
        assert small_batch.baseline == pytest.approx(full_batch.baseline, abs=1e-12)
        np.testing.assert_allclose(small_batch.attributions, full_batch.attributions.iloc[[70, 3]])


def test_rows_far_outside_background_are_accurate(X, explainer):
    rows = X[:4].copy()
    rows[[0, 1, 2, 3], [0, 0, 1, 2]] = 1e12, -40, 1e6, 9
    result, exact = explainer.explain(rows), SineModel().compute_shapley_values(rows, X)
    errors = np.linalg.norm(result.attributions - exact, axis=1)
    assert (errors < 0.08 * np.linalg.norm(exact, axis=1)).all()


def test_training_respects_evaluation_limits(X):
    for limit in (30_000, 60_000):
        capped = sa.Stride(SineModel(), probes=4000, max_model_rows=limit).fit(X)
        first, second = (count_evaluations(capped, X[:1], tolerance=0.02) for _ in range(2))
        assert capped.model_rows_ + first - second <= limit
        assert has_surrogate(capped) == (limit == 60_000)
    uncapped = sa.Stride(SineModel(), probes=4000).fit(X)
    assert count_evaluations(uncapped, X[:1], max_evals=2000) <= 2000
    assert not has_surrogate(uncapped)


def test_softmax_with_categories_and_missing_values_meets_tolerance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(800, 6))).add_prefix("x")
    frame["x0"] = frame["x0"].where(frame["x1"] < 1)
    frame["kind"], frame["unused"] = rng.choice(list("abcd"), 800), rng.normal(size=800)
    slopes = rng.normal(0, 2, (7, 3))

    def model(rows):
        kind = rows["kind"].map({"a": 1, "b": -1, "c": 2, "d": 0})
        return softmax(np.c_[rows.iloc[:, :6].fillna(-2), kind] @ slopes, axis=1)

    explainer = sa.Stride(model, probes=4000).fit(frame)
    result = explainer.explain(frame[:10])
    exact = explainer.explain(frame[:10], complete=True, max_evals=60_000)
    assert has_surrogate(explainer)
    for label in result.labels:
        assert compute_relative_error(result[label], exact[label].attributions) < 0.05
        assert (result[label].attributions["unused"] == 0).all()


def test_surrogate_without_variance_reduction_is_discarded(X):
    explainer = sa.Stride(lambda Z: Z[:, 0] + np.sin(1e4 * Z[:, :3].sum(axis=1)), probes=800).fit(X)
    result = explainer.explain(X[:5])
    assert list(explainer.fitted.surrogates.values()) == [None]
    np.testing.assert_allclose(result.attributions.sum(axis=1) + result.baseline, result.output)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_accuracy_is_independent_of_output_scale(X, scale):
    explainer = sa.Stride(lambda Z: scale * SineModel()(Z), probes=4000).fit(X)
    actual = explainer.explain(X[:20]).attributions / scale
    exact = SineModel().compute_shapley_values(X[:20], X)
    assert np.linalg.norm(actual - exact) < 0.05 * np.linalg.norm(exact)


def test_rows_where_network_extrapolates_badly_meet_tolerance():
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(1500, N_FEATURES)), rng.normal(size=(N_FEATURES, 20))

    def model(Z):
        return np.abs(np.where(np.abs(Z) < 5, Z, 0) @ slopes) @ np.resize([1, -1], 20)

    explainer, rows = sa.Stride(model, probes=4000).fit(X), X[:N_FEATURES] + 20 * np.eye(N_FEATURES)
    result = explainer.explain(rows, max_evals=10**6)
    exact = explainer.explain(rows, complete=True, max_evals=200_000).attributions
    assert has_surrogate(explainer)
    assert compute_relative_error(result, exact) < 0.05
