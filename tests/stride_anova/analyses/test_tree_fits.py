"""Analyses and plots of exact tree decompositions, against the model's predictions."""

from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics import r2_score

import stride_anova as sa

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=300), "b": rng.integers(20, size=300), "c": rng.random(300)})
X.loc[::10, "c"] = np.nan
Y = X.a * (X.b > 9) + np.sin(X.b) + X.c.fillna(3)
SMALL_MODEL_OPTIONS = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}


@pytest.mark.parametrize("name", list(X))
def test_effect_table_and_plot_are_exact_on_every_step(name):
    model = xgboost.XGBRegressor(**SMALL_MODEL_OPTIONS | {"n_estimators": 60, "max_depth": 1}).fit(
        X, Y
    )
    explainer = sa.Stride(model).fit(X)
    table = explainer.effect(name)

    def compute_expected_effect(values):
        """A sum of stumps is additive, so any one row gives the whole curve."""
        outputs = model.predict(
            X.iloc[[0] * (len(X) + len(values))].assign(**{name: [*X[name], *values]})
        )
        return outputs[len(X) :] - outputs[: len(X)].mean()

    assert_allclose(table["effect"], compute_expected_effect(table.index), atol=1e-5)
    steps = table.dropna()
    assert len(steps) > 2
    assert_allclose(steps["effect"][:-1], compute_expected_effect(steps["up_to"][:-1]), atol=1e-5)
    assert_allclose(
        steps["effect"][1:],
        compute_expected_effect(np.nextafter(steps["above"][1:], 99)),
        atol=1e-5,
    )

    ax = sa.plots.main_effect(explainer, name, ax=Figure().subplots())
    (curve,) = (line for line in ax.lines if line.get_drawstyle() == "steps-post")
    edges, heights = curve.get_data()
    values = X[name][X[name].between(edges[0], edges[-1], inclusive="neither")]
    assert_allclose(
        heights[np.searchsorted(edges, values) - 1], compute_expected_effect(values), atol=1e-5
    )


def test_unlisted_pairs_count_in_synergy_summary_and_plots():
    explainer = sa.Stride(xgboost.XGBRegressor(**SMALL_MODEL_OPTIONS).fit(X, Y), max_order=1).fit(X)
    explanation, synergy = explainer.explain(X), explainer.synergy(X)
    for i, j in combinations(X, 2):
        components = explanation.select_components([i, j, (i, j)])
        numerator = components.sum(axis=1).var() - components[i].var() - components[j].var()
        assert synergy.loc[i, j] == pytest.approx(numerator / explanation.output.var(), abs=1e-6)
    assert synergy.loc["a", "b"] > 0.02
    assert "No interaction is listed, but" in repr(explanation)
    assert explainer.sobol().sum() < 0.98
    assert explainer.sobol("order")[1] == pytest.approx(explainer.sobol().sum(), abs=0.01)
    ax = sa.plots.pair(explanation, "a", "b", ax=Figure().subplots())
    assert ax.get_title("left").startswith("Interaction")


def test_repr_does_not_compute_output_or_reconstruction():
    explanation = sa.explain(xgboost.XGBRegressor(**SMALL_MODEL_OPTIONS).fit(X, Y), X)
    text = repr(explanation)
    assert text.startswith("The attributions are exact")
    assert not {"reconstruction", "output"} & set(vars(explanation.single_output))
    printed = float(text.partition("mean output")[2].split()[0])
    assert printed == pytest.approx(explanation.output.mean(), abs=1e-4)
    assert not explanation.standard_errors.any(axis=None)


def test_surgery_on_a_margin_scores_after_the_inverse_link():
    counts = np.round(np.exp(Y / 2))
    model = lightgbm.LGBMRegressor(objective="poisson", verbose=-1, **SMALL_MODEL_OPTIONS).fit(
        X, counts
    )
    table = sa.Stride(model, scale="margin").fit(X).surgery(X, counts)
    assert_allclose(table["before"], r2_score(counts, model.predict(X)), atol=1e-5)

    classes = np.digitize(Y, [0, 1.5])
    explainer = sa.Stride(xgboost.XGBClassifier(**SMALL_MODEL_OPTIONS).fit(X, classes)).fit(X)
    explanation, one_hot = explainer.explain(X), np.eye(3)[classes]
    ablated = [
        explanation[k].output - explanation[k].select_components("a:b")["a:b"] for k in range(3)
    ]
    skill = 1 - np.square(softmax(ablated, axis=0).T - one_hot).mean() / one_hot.var(axis=0).mean()
    assert explainer.surgery(X, classes).loc["a:b", "after"] == pytest.approx(skill, abs=1e-5)
    assert explainer[2].surgery(X, classes).attrs["metric"] == "ROC AUC"


def test_attributions_match_shap_for_path_measure_and_one_background_row():
    shap = pytest.importorskip("shap")
    rows = X.fillna(0.5).astype(float)
    model = lightgbm.LGBMRegressor(verbose=-1, **SMALL_MODEL_OPTIONS).fit(rows, Y)
    path = sa.explain(model, rows[:5], measure="path")
    assert_allclose(path.attributions, shap.TreeExplainer(model)(rows[:5]).values, atol=1e-5)
    assert "training rows" in repr(path)
    single_row = sa.explain(model, rows[:5], background=rows[9:10])
    assert_allclose(
        single_row.attributions, shap.Explainer(model, rows[9:10])(rows[:5]).values, atol=1e-5
    )
    assert "cannot be ranked" in repr(single_row)
