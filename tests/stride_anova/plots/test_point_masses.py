"""A point mass, a value that many rows share, has its own width, effect and color."""

import base64
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import stride_anova as sa
from stride_anova.report import render_report

ROW_COUNT = 600
RNG = np.random.default_rng(0)
UNIFORM, SIGNS = RNG.random(ROW_COUNT), RNG.choice([-1.0, 1.0], ROW_COUNT)


def add_masses(values, masses):
    """Replace the first 60% of `values` with `masses`, cyclically. Return both as arrays."""
    count = int(0.6 * ROW_COUNT)
    return np.append(np.resize(masses, count), values[count:]), np.array(masses, float)


COLUMNS = {
    "bottom": add_masses(0.01 + 100 * UNIFORM, [0]),
    "middle": add_masses(100 * UNIFORM - 50, [0]),
    "top": add_masses(100 * UNIFORM, [100]),
    "several": add_masses(100 * UNIFORM, [0, 37.5, 100]),
    "adjacent integers": add_masses(3 + np.floor(1000 * UNIFORM), [0, 1, 2]),
    "missing": add_masses(np.where(UNIFORM < 0.2, np.nan, UNIFORM), [1]),
    "only masses": (np.resize(np.arange(24) / 4, ROW_COUNT), np.arange(24) / 4),
}


def fit_explainer(values, masses, method):
    """Return the explainer, and f_a and f_ab (b, masses) at the masses from the model's outputs."""

    def compute_target(rows):
        steps = sum((2 + k % 3) * (rows.a == mass) for k, mass in enumerate(masses))
        return np.asarray(steps * (2 + rows.b), float)

    X, model, predict = pd.DataFrame({"a": values, "b": SIGNS}), compute_target, compute_target
    if method == "trees":
        options = {"n_estimators": 15, "learning_rate": 0.5, "n_jobs": 1, "verbose": -1}
        model = lightgbm.LGBMRegressor(**options).fit(X, compute_target(X))
        predict = model.predict
    probabilities = np.array([np.mean(SIGNS < 0), np.mean(SIGNS > 0)])
    rows = pd.DataFrame({"a": [*masses, *values]})
    outputs = np.array([predict(rows.assign(b=sign)) for sign in (-1.0, 1.0)])
    centered = outputs[:, : len(masses)] - outputs[:, len(masses) :].mean(axis=1, keepdims=True)
    return sa.Stride(model).fit(X), probabilities @ centered, centered - probabilities @ centered


def get_mass_segments(container):
    """Return the horizontal line through each marker, of shape (n_masses, 2 ends, x and y)."""
    return np.array(container.lines[2][0].get_segments())


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "trees") for name in COLUMNS), ("bottom", "kernel"), ("several", "kernel")],
)
def test_each_mass_has_its_own_width_effect_and_color(name, method):
    values, masses = COLUMNS[name]
    explainer, main_effects, interactions = fit_explainer(values, masses, method)
    tolerance = 1e-6 if method == "trees" else 0.1

    ax = sa.plots.main_effect(explainer, "a", ax=Figure().subplots())
    segments, (low, high) = get_mass_segments(ax.containers[-1]), ax.get_xlim()
    assert_allclose(segments[:, 0, 1], main_effects, atol=tolerance)
    starts, ends = (segments[:, :, 0].T - low) / (high - low)
    assert (ends - starts > 0.012).all()
    assert (np.append(starts, 1) >= np.append(0, ends) - 1e-9).all()
    assert_allclose(segments[:, :, 0].mean(axis=1), masses, atol=0.15 * (high - low))

    mesh = sa.plots.pair(explainer, "a", "b", ax=Figure().subplots()).collections[0]
    edges = mesh.get_coordinates()[0, :, 0]
    columns = np.searchsorted(edges, segments[:, :, 0].mean(axis=1)) - 1
    assert (np.diff(edges)[columns] > 0.012 * np.ptp(edges)).all()
    assert_allclose(mesh.get_array()[:, columns], interactions, atol=tolerance)
    assert (mesh.get_alpha()[:, columns] > 0.95).all()


def test_mass_does_not_make_empty_neighbors_opaque():
    explainer = fit_explainer(*add_masses(50 + 50 * UNIFORM, [0]), "trees")[0]
    opacity = sa.plots.pair(explainer, "a", "b", ax=Figure().subplots()).collections[0].get_alpha()
    assert (opacity[:, 0] > 0.95).all()
    assert not opacity[:, 1:10].any()


def test_mass_beside_dense_values_extends_to_the_sparse_side():
    skewed = np.where(UNIFORM < 0.1, -500 * UNIFORM, 100 * UNIFORM**6 + 0.01)
    explainer = fit_explainer(*add_masses(skewed, [0]), "trees")[0]
    ax = sa.plots.main_effect(explainer, "a", ax=Figure().subplots())
    start, end = get_mass_segments(ax.containers[-1])[0, :, 0]
    assert ax.get_xlim()[0] < start < end == pytest.approx(0)


def test_date_mass_is_labeled_and_has_its_tick_under_its_marker():
    start = pd.Timestamp("2021-01-01")
    X = pd.DataFrame({"day": start + pd.to_timedelta(add_masses(1 + 900 * UNIFORM, [0])[0], "D")})
    explainer = sa.Stride(lambda rows: 5.0 * (rows.day > start)).fit(X)
    ax = sa.plots.main_effect(explainer, "day", ax=Figure().subplots())
    (segment,) = get_mass_segments(ax.containers[-1])
    assert_allclose(segment[:, 1], -5 * 0.4, atol=0.05)
    assert segment[0, 0] < segment[1, 0] == pytest.approx(dates.date2num(start))
    assert ax.get_xticks()[0] == pytest.approx(segment[:, 0].mean())
    assert "60% of rows at 2021-01-01" in ax.get_xlabel()


def test_overlaid_curves_show_a_mass_that_only_a_small_source_has():
    def explain(values):
        return sa.explain(lambda rows: 5.0 * (rows[:, 0] > 0), values[:, None], complete=False)

    small = np.append(np.zeros(15), 1 + UNIFORM[:15])
    sources = {"large": explain(np.linspace(-1, 2, 3000)), "small": explain(small)}
    (ax,) = sa.plots.main_effects(sources, ax=Figure().subplots())
    assert get_mass_segments(ax.containers[1])[0, 0, 1] == pytest.approx(-2.5, abs=0.05)
    assert "up to 50% of rows at 0" in ax.get_xlabel()


def test_oak_band_is_drawn_at_the_mass():
    X = pd.DataFrame({"a": COLUMNS["bottom"][0][::8]})
    estimator = sa.OAKRegressor(max_order=1).fit(X, 3.0 * (X.a > 0) + 0.3 * SIGNS[::8])
    ax = sa.plots.main_effect(estimator, "a", ax=Figure().subplots())
    mean, std = estimator.component("a", X[:1]).iloc[0]
    band = ax.containers[-1].lines[2][1].get_segments()[0][:, 1]
    assert_allclose(band, [mean - 2 * std, mean + 2 * std])


def test_smooth_distribution_of_counts_has_no_mass():
    X = np.random.default_rng(0).geometric(0.05, (5000, 1))
    assert np.mean(X == 1) > 0.04
    ax = sa.plots.main_effect(sa.Stride(np.log).fit(X), "x0", ax=Figure().subplots())
    assert not ax.containers


def test_integers_of_a_narrow_range_keep_their_own_steps():
    explainer, main_effects, _ = fit_explainer(
        *add_masses(np.floor(3 + 25 * UNIFORM), [0, 1]), "trees"
    )
    ax = sa.plots.main_effect(explainer, "a", ax=Figure().subplots())
    edges, heights = ax.lines[-1].get_data()
    assert_allclose(edges[:2], [-0.5, 0.5])
    assert_allclose(heights[:2], main_effects, atol=1e-6)


def test_report_shows_the_mass_in_curves_and_surfaces():
    values, masses = COLUMNS["bottom"]
    explainer = fit_explainer(values, masses, "trees")[0]
    page = render_report(
        explainer, explainer.explain(pd.DataFrame({"a": values, "b": SIGNS})), "m", "X"
    )
    for description in ("The effect of a", "The interaction of a and b"):
        (image,) = re.findall(rf'base64,([^"]+)" alt="{description}"', page)
        assert "60% of rows at 0" in base64.b64decode(image).decode()
