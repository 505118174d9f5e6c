"""The sentence on why the baseline differs from the mean output, on data with a known cause."""

import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import stride_anova as sa
from stride_anova.analyses.summary import describe_baseline_difference
from stride_anova.report import render_report

SAVED_DIRECTORY = Path(__file__).parents[1] / "storage" / "saved"


def make_rows(row_count, correlation, seed=0):
    """Draw standard normal columns, with `correlation` between a and b."""
    a, noise, c = np.random.default_rng(seed).normal(size=(3, row_count))
    return pd.DataFrame(
        {"a": a, "b": correlation * a + np.sqrt(1 - correlation**2) * noise, "c": c}
    )


def predict_product(rows):
    return rows.a * rows.b + rows.c


def fit_booster(max_depth):
    X = make_rows(2000, 0, seed=9)
    options = {"n_estimators": 40, "learning_rate": 0.3, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMRegressor(max_depth=max_depth, **options).fit(X, predict_product(X))


def get_causes(explanation):
    text = describe_baseline_difference(explanation.single_output)
    assert " ".join(text.split()) in " ".join(repr(explanation).split())
    assert text.startswith("They differ")
    return {word for word in ("population", "independently") if word in text}


@pytest.fixture(scope="module", params=["trees", "kernel"])
def model(request):
    return fit_booster(4) if request.param == "trees" else predict_product


@pytest.mark.parametrize("row_count", [500, 5000])
def test_describes_dependence_population_or_both(model, row_count):
    X = make_rows(row_count, 0.8)
    explainer = sa.Stride(model).fit(X)
    explanation = explainer.explain(X)
    assert get_causes(explanation) == {"independently"}
    assert get_causes(explanation.iloc[::-1]) == {"independently"}
    assert get_causes(explanation.loc[X.c > 0]) == {"population", "independently"}
    assert get_causes(explainer.explain(X.assign(c=X.c - 1))) == {"population", "independently"}

    X = make_rows(row_count, 0)
    assert get_causes(sa.explain(model, X[X.c > 0.5], background=X)) == {"population"}


def test_reported_sizes_match_the_model_means():
    model, X = fit_booster(4), make_rows(500, 0.8)
    explanation = sa.explain(model, X[X.c > 0], background=X)
    background_mean = model.predict(X).mean()
    text = describe_baseline_difference(explanation.single_output)
    assert f"background (about {model.predict(X[X.c > 0]).mean() - background_mean:+.2g})" in text
    assert f"others (about {background_mean - explanation.baseline:+.2g})" in text


def test_small_difference_on_a_large_background_has_the_right_cause():
    """Both differences are below the standard error of a mean over the stored sample."""
    X = make_rows(20_000, 0)
    assert get_causes(sa.explain(fit_booster(4), X)) == {"independently"}
    rows = make_rows(20_000, 0, seed=1)
    assert get_causes(sa.explain(fit_booster(1), rows, background=X)) == {"population"}
    text = describe_baseline_difference(
        sa.explain(fit_booster(4), X[:-1], background=X).single_output
    )
    assert "too little to tell" in text


@pytest.mark.parametrize("row_count", [500, 5000])
def test_sample_weight_is_reported_as_a_population_difference(model, row_count):
    X = make_rows(row_count, 0)
    explanation = sa.explain(model, X, sample_weight=np.exp(X.c))
    assert get_causes(explanation) == {"population"}
    assert "weighted" in describe_baseline_difference(explanation.single_output)
    assert get_causes(sa.explain(model, X, sample_weight=np.full(row_count, 3))) <= {
        "independently"
    }


@pytest.mark.parametrize("complete", ["auto", False])
def test_additive_approximated_model_has_neither_cause(complete):
    X = make_rows(1500, 0.8)
    explanation = sa.explain(lambda rows: np.sin(9 * rows.a) + rows.b, X, complete=complete)
    assert "error in computing the baseline" in describe_baseline_difference(
        explanation.single_output
    )


def test_dependence_in_the_residual_is_not_reported_as_population():
    X = make_rows(1000, 0.95)
    explainer = sa.Stride(predict_product, max_order=1).fit(X)
    assert get_causes(explainer.explain(X[::-1], max_evals=400)) == {"independently"}


def test_path_measure_names_the_training_rows():
    explanation = sa.explain(fit_booster(4), make_rows(100, 0.8), measure="path")
    assert "training rows" in describe_baseline_difference(explanation.single_output)
    assert not get_causes(explanation)


def test_oak_names_the_cause():
    X = make_rows(120, 0.8)
    estimator = sa.OAKRegressor(max_order=2).fit(X, predict_product(X))
    assert get_causes(estimator.explain(X)) == {"independently"}
    assert get_causes(estimator.explain(X[X.c > 0.5])) == {"population", "independently"}


def test_causes_survive_saving_and_pickling(model, tmp_path):
    X = make_rows(2500, 0.8)
    explainer = sa.Stride(model).fit(X)
    explainer.save(tmp_path / "explainer")
    sa.load(tmp_path / "explainer", model).explain(X).save(tmp_path / "explanation")
    for loaded in (
        sa.load(tmp_path / "explanation"),
        pickle.loads(pickle.dumps(explainer.explain(X))),
    ):
        assert loaded.single_output.row_relation == "background"
        assert get_causes(loaded) == {"independently"}
        assert get_causes(loaded.loc[X.c > 0]) == {"population", "independently"}


def test_format_1_file_gives_both_causes_as_possible():
    explanation = sa.load(SAVED_DIRECTORY / "version-1-explanation.stride")
    text = describe_baseline_difference(explanation[explanation.labels[0]].single_output)
    assert text.startswith("They can differ")


def test_report_names_the_cause():
    X = make_rows(300, 0)
    explainer = sa.Stride(fit_booster(1)).fit(X)
    page = render_report(
        explainer, explainer.explain(X[X.c > 0]), "model", "rows.csv", "background.csv"
    )
    assert "different population" in page
    assert "independently" not in page
