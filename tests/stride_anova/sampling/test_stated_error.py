"""Sampled attributions under both measures, against closed forms and enumeration."""

import pickle
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stride_anova as sa

each_measure = pytest.mark.parametrize("measure", ["product", "interventional"])


def compute_product_values(factors, background_factors, measure, weights=None):
    """Compute the Shapley values of a product of one factor for each feature."""
    if measure == "product":
        background_factors, weights = np.average(background_factors, 0, weights)[None], None
    values, differences = np.zeros_like(factors), factors[:, None] - background_factors
    for node, weight in zip(*np.polynomial.legendre.leggauss(4), strict=True):
        blend = background_factors + (node + 1) / 2 * differences
        for j in range(factors.shape[1]):
            terms = np.delete(blend, j, axis=2).prod(axis=2) * differences[..., j]
            values[:, j] += weight / 2 * np.average(terms, 1, weights)
    return values


def assert_stated_error(result, expected, min_coverage=0.88):
    errors = result.attributions.to_numpy() - expected
    assert np.linalg.norm(errors) / np.linalg.norm(expected) < min(0.05, 1.5 * result.error)
    assert np.mean(np.abs(errors) <= 2 * result.standard_errors + 1e-9) > min_coverage
    assert_allclose(result.attributions.sum(axis=1) + result.baseline, result.output, atol=1e-8)


def predict_ratio(rows):
    return rows[:, 0] / rows[:, 1] + rows[:, 2]


def predict_sine(rows):
    return np.sin(rows.sum(axis=1)) + rows[:, 0]


@each_measure
@pytest.mark.parametrize(("row_count", "is_weighted"), [(5_000, True), (60_000, False)])
def test_heavy_tails_meet_tolerance_in_any_batch_and_after_loading(
    measure, row_count, is_weighted, tmp_path
):
    X = np.random.default_rng(0).uniform(size=(row_count, 3))
    weights = 0.2 + X[:, 0] if is_weighted else None
    explainer = sa.Stride(predict_ratio, measure=measure).fit(X, weights)
    factors, result = np.c_[X[:, 0], 1 / X[:, 1]], explainer.explain(X[:30])
    expected = compute_product_values(factors[:30], factors, measure, weights)
    assert_stated_error(result, np.c_[expected, X[:30, 2] - np.average(X[:, 2], weights=weights)])
    if measure == "interventional":
        assert result.baseline == pytest.approx(np.average(predict_ratio(X), weights=weights))
    explainer.save(tmp_path / "saved")
    for source in sa.load(tmp_path / "saved", predict_ratio), pickle.loads(pickle.dumps(explainer)):
        actual = source.explain(X[[7, 2]])
        assert_allclose(actual.attributions, result.attributions.iloc[[7, 2]])
        assert_allclose(actual.standard_errors, result.standard_errors.iloc[[7, 2]])


def test_fit_without_sampling_rows_warns_of_understated_error():
    X = np.random.default_rng(0).uniform(size=(3_000, 3))
    explainer = sa.Stride(predict_ratio, probes=500).fit(X)
    explainer.fitted_ = replace(explainer.fitted, sampling_rows=None)
    with pytest.warns(UserWarning, match="only a sample of 2,000"):
        pickle.loads(pickle.dumps(explainer)).explain(X[:1])


@each_measure
@pytest.mark.parametrize("threshold", [1.0, 1.8])
def test_rare_rule_is_shared_among_its_features(measure, threshold):
    X = np.random.default_rng(0).normal(size=(1_500, 7))
    rows, expected = X[:10].copy(), np.zeros((10, 7))
    rows[:, 3:] = threshold + 0.3 + 0.01 * rows[:, 3:]
    expected[:, 0] = rows[:, 0] - X[:, 0].mean()
    factors = 1.0 * (X[:, 3:] > threshold)
    expected[:, 3:] = 20 * compute_product_values(np.ones((10, 4)), factors, measure)
    result = sa.explain(
        lambda Z: Z[:, 0] + 20.0 * (Z[:, 3:] > threshold).all(axis=1),
        rows,
        background=X,
        measure=measure,
    )
    assert_stated_error(result, expected)


@each_measure
def test_standard_errors_cover_step_function(measure):
    coverages, thresholds = [], np.random.default_rng(0).normal(0, 0.7, (6, 4))
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(200, 4))
        expected = sum(
            compute_product_values(1.0 * (X[:80] > row), 1.0 * (row < X), measure)
            for row in thresholds
        )
        result = sa.explain(
            lambda Z: 1.0 * (Z[:, None] > thresholds).all(axis=2).sum(axis=1),
            X[:80],
            background=X,
            measure=measure,
            probes=2_000,
        )
        coverages.append(np.abs(result.attributions - expected) <= 2 * result.standard_errors)
    assert 0.92 < np.mean(coverages) < 0.98


def test_interventional_surrogate_matches_closed_form():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 6)), rng.uniform(0.2, 1, 300)
    X[:, 1] += X[:, 0]
    explainer = sa.Stride(predict_sine, measure="interventional", probes=2_000).fit(X, weights)
    result, factors = explainer.explain(X[:50]), np.exp(1j * X)
    expected = compute_product_values(factors[:50], factors, "interventional", weights).imag
    expected[:, 0] += X[:50, 0] - np.average(X[:, 0], weights=weights)
    assert any(explainer.fitted.surrogates.values())
    assert_stated_error(result, expected)
    assert result.baseline == pytest.approx(np.average(predict_sine(X), weights=weights))


def test_interventional_groups_categories_and_outputs_match_closed_form():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 4)), columns=list("abcd"))
    X["kind"] = np.where(X.a + X.c > 0, "high", "low")

    def compute_factors(rows):
        return np.c_[np.cos(rows.a + rows.b), rows.c, np.tanh(rows.d), 1 + (rows.kind == "high")]

    def predict(rows):
        return np.c_[compute_factors(rows).prod(axis=1), rows.c]

    options = {"groups": {"pair": ["a", "b"]}, "probes": 2_000, "max_order": 2}
    result = sa.explain(predict, X[:20], background=X, measure="interventional", **options)
    first, second = (result[label] for label in result.labels)
    expected = compute_product_values(compute_factors(X[:20]), compute_factors(X), "interventional")
    assert list(first.attributions) == ["pair", "c", "d", "kind"]
    assert_stated_error(first, expected)
    assert_allclose(second.attributions["c"], X.c[:20] - X.c.mean(), atol=0.02)


def test_interventional_components_match_enumeration(tmp_path):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 3)) + rng.normal(size=(80, 1)), rng.uniform(0.1, 1, 80)
    explainer = sa.Stride(lambda Z: Z.prod(axis=1) + Z[:, 0] ** 2, measure="interventional")
    explainer.fit(X, weights).save(tmp_path / "saved")
    loaded = sa.load(tmp_path / "saved")
    decomposition = loaded.fitted.decomposition

    def list_subsets(features):
        return [s for size in range(len(features) + 1) for s in combinations(features, size)]

    def compute_coalition_value(subset):
        samples = np.where(np.isin(range(3), subset), X[:, None], X).reshape(-1, 3)
        return np.average(loaded.predict(samples).reshape(80, 80), 1, weights)

    def compute_variance(values):
        return np.cov(values, aweights=weights, bias=True)

    expected = [
        sum(
            (-1) ** (len(s) - len(part)) * compute_coalition_value(part) for part in list_subsets(s)
        )
        for s in list_subsets(range(3))[1:]
    ]
    assert_allclose(loaded.explain(X).components, np.transpose(expected), atol=1e-9)
    assert_allclose(decomposition.compute_variances(), list(map(compute_variance, expected)))
    assert_allclose(decomposition.compute_total_variance(), compute_variance(sum(expected)))
    assert_allclose(
        decomposition.compute_interaction_variance(), compute_variance(sum(expected[3:]))
    )
    with pytest.raises(ValueError, match="measure='product'"):
        loaded.sobol()


@pytest.mark.parametrize("row_count", [1, 5])
def test_interventional_constant_model_has_zero_attributions(row_count):
    X = np.random.default_rng(0).normal(size=(10, 3))
    result = sa.explain(
        lambda Z: np.full(len(Z), 2.0), X, background=X[:row_count], measure="interventional"
    )
    assert_allclose(result.attributions, 0, atol=1e-12)
    assert result.baseline == pytest.approx(2)
