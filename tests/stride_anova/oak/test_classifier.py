"""Tests of OAKClassifier through its public interface."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.utils.estimator_checks import parametrize_with_checks

import stride_anova as sa


def generate_customers(row_count, seed):
    """Return rows, their true log-odds of leaving, and labels drawn from those."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["age", "bill", "idle"])
    X["plan"] = rng.choice(["basic", "gold"], row_count)
    log_odds = (2 * np.sin(1.5 * X.age) + X.bill * np.where(X.plan == "gold", 1.5, -1.5) - 1).values
    return X, log_odds, np.where(rng.random(row_count) < expit(log_odds), "leaves", "is loyal")


@pytest.fixture(scope="module")
def fitted():
    X, _, y = generate_customers(500, 0)
    return sa.OAKClassifier().fit(X, y), X, y


@parametrize_with_checks([sa.OAKClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_intervals_cover_true_log_odds():
    """One fit's errors are correlated across rows, so coverage is a mean over training sets."""
    rows, expected, _ = generate_customers(1000, 99)
    is_covered = []
    for seed in range(10):
        X, _, y = generate_customers(400, seed)
        mean, sd = sa.OAKClassifier().fit(X, y).decision_function(rows, return_std=True)
        is_covered.append(np.abs(mean - expected) < 1.96 * sd)
    assert 0.92 < np.mean(is_covered) < 0.98


def test_probabilities_are_calibrated_on_a_known_function(fitted, small_sample_limit):
    X, _, y = generate_customers(6000, 1)
    large_model = sa.OAKClassifier().fit(X, y)
    X, expected, y = generate_customers(20_000, 2)
    for model, tolerance in ((fitted[0], 0.08), (large_model, 0.03)):
        probabilities = model.predict_proba(X)[:, 1]
        assert np.abs(probabilities - expit(expected)).mean() < tolerance
        by_bin = pd.Series((y == "leaves") - probabilities).groupby(
            pd.qcut(probabilities, 8), observed=True
        )
        assert by_bin.mean().abs().max() < tolerance
        mean, sd = model.decision_function(X[:3000], return_std=True)
        assert np.mean(np.abs(mean - expected[:3000]) < 1.96 * sd) > 0.85
        assert np.median(sd) < 3 * np.median(np.abs(mean - expected[:3000]))
    sobol_indices = large_model.sobol()
    assert_allclose(sobol_indices[["age", "bill:plan"]], [1.98 / 4.23, 2.25 / 4.23], atol=0.06)


def test_explanations_add_up_to_the_log_odds_of_the_second_class(fitted):
    model, X, y = fitted
    explanation = model.explain(X)
    assert (model.scale_, explanation.labels) == ("log-odds", ("leaves",))
    log_odds = logit(model.predict_proba(X)[:, 1])
    assert_allclose(
        explanation.attributions.sum(axis=1) + explanation.baseline, log_odds, atol=1e-8
    )
    assert_allclose(model.component("bill:plan", X)["mean"], explanation.components["bill:plan"])
    assert model.surgery(X, y).index[0] == "bill:plan"
    panels = sa.plots.main_effects(model, ["age", "plan"])
    assert panels[0].get_legend_handles_labels()[1] == ["±2 sd"]
    sa.plots.sobol_by_order(model)
    sa.plots.pair(model, "bill", "plan")
    plt.close("all")


def test_duplicate_rows_do_not_change_probabilities(fitted):
    model, X, y = fitted
    rows = np.r_[0:500, 0:200]
    duplicated = sa.OAKClassifier().fit(X.iloc[rows], y[rows])
    assert_allclose(duplicated.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("n_inducing", [2000, 20])
def test_fit_handles_separable_classes_and_single_positive_row(n_inducing):
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = sa.OAKClassifier(n_inducing=n_inducing).fit(X[:200], X[:200, 0] > 0)
    assert model.score(X[200:], X[200:, 0] > 0) > 0.95
    model.fit(X, np.arange(300) == 7)
    assert 0.001 < model.predict_proba(X)[:, 1].mean() < 0.02


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (list("abcabc"), "Only binary .* 3 classes: 'a', 'b'"),
        (list("aaaaaa"), "only one class, 'a'"),
        (["a", "b", None] * 2, "NaN or None"),
        (np.linspace(0, 1, 6), "continuous"),
        (list("abab"), "6 rows, and y has 4"),
    ],
)
def test_invalid_target_raises_and_preserves_previous_fit(y, message):
    X = np.arange(6.0)[:, None]
    model = sa.OAKClassifier().fit(X, [0, 0, 0, 1, 1, 1])
    expected = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert_array_equal(model.predict(X), expected)
