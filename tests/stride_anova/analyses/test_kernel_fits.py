"""Analyses of kernel fits to functions whose components are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import stride_anova as sa
from stride_bench.studies.analyses import known_answers


def test_sobol_indices_of_the_ishigami_function():
    assert known_answers.compute_sobol_error(seed=0, row_count=2000) < 0.03


def test_bands_cover_the_true_components_and_the_true_interaction_is_stable():
    trials = pd.DataFrame(
        known_answers.evaluate_bands(seed, 300, resamples=12) for seed in range(5)
    )
    assert trials["main coverage"].mean() > 0.75
    assert trials["pair coverage"].mean() > 0.75
    assert trials["main half-width"].mean() < 0.6
    assert trials["true stability"].min() == 1


def test_bands_recode_categories_when_a_refit_lacks_one():
    X = pd.DataFrame({"kind": ["a"] + ["b", "c", "d"] * 60})
    effects = {"a": 0, "b": 0, "c": 10, "d": 20}
    explainer = sa.Stride(lambda rows: rows["kind"].map(effects).astype(float)).fit(X)
    uncertainty = explainer.uncertainty(X[1:], resamples=10)
    assert any("a" not in fit.schema.features[0].categories for fit in uncertainty.refits)
    bands = uncertainty.bands(X[1:4])
    assert ((bands["upper"] - bands["lower"])["kind"].between(0.5, 4)).all()
    pd.testing.assert_frame_equal(bands, explainer.uncertainty(X[1:], resamples=10).bands(X[1:4]))


def test_bands_recode_a_group_that_refits_cluster_differently(X):
    explainer = sa.Stride(lambda rows: rows.a + rows.b + rows.c, groups={"ab": ["a", "b"]}).fit(X)
    bands = explainer.uncertainty(X, resamples=5).bands(X, "ab")
    assert (bands["upper"] - bands["estimate"])["ab"].mean() < bands["estimate", "ab"].std()


def test_uncertainty_of_one_class_equals_selecting_it_afterwards(X):
    model = LogisticRegression().fit(X, np.array(["p", "q", "r"])[np.digitize(X.a + X.b, [-1, 1])])
    explainer = sa.Stride(model).fit(X)
    selected_after = explainer.uncertainty(X, resamples=2)["q"]
    selected_before = explainer["q"].uncertainty(X, resamples=2)
    assert selected_before.stability["a:b"] == 1
    assert_allclose(selected_after.bands(X, "a:b"), selected_before.bands(X, "a:b"))
    with pytest.raises(ValueError, match="level must"):
        explainer.uncertainty(X, level=90)


def test_what_if_changes_categories_groups_and_dates():
    rng = np.random.default_rng(0)
    X = pd.get_dummies(rng.choice(["red", "blue"], 80)).assign(
        size=pd.Categorical(rng.choice(["S", "L"], 80)), day=pd.date_range("2024-01-01", periods=80)
    )

    def model(rows):
        assert rows.dtypes.equals(X.dtypes)
        return (
            rows["red"] + 2 * rows["blue"] + 10 * (rows["size"] == "L") + rows["day"].dt.day_of_year
        )

    explainer = sa.Stride(model, groups={"color": ["red", "blue"]}).fit(X)
    result = explainer.what_if(
        X, {"color": "blue", "size": "L"}, shift={"day": pd.Timedelta(days=3)}
    )
    assert_allclose(result.output["after"], 15 + X["day"].dt.day_of_year)
    with pytest.raises(ValueError, match="not shifted"):
        explainer.what_if(X, shift={"size": 1})
    with pytest.raises(ValueError, match="one of 'red', 'blue'"):
        explainer.what_if(X, {"color": "green"})


def test_surgery_uses_roc_auc_for_a_classifier_without_probabilities(X):
    y = np.where(X.a * X.b > 0, "same", "opposite")
    table = sa.Stride(SVC().fit(X, y)).fit(X).surgery(X, y)
    assert table.attrs["metric"] == "ROC AUC"
    assert table.index[0] == "a:b"
    assert table["drop"].iloc[0] > 0.2
