import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import stride_anova as sa
from stride_anova.plots import points


def get_points(ax):
    scatter = ax.collections[-1]
    return *np.asarray(scatter.get_offsets()).T, scatter.get_facecolors()


def test_beeswarm_shows_every_attribution_in_the_color_of_its_value(case, rows):
    explanation = case.explainer.explain(rows, complete=False)
    ax = sa.plots.beeswarm(explanation)
    x, y, colors = get_points(ax)
    for k, name in enumerate(explanation.importance().index):
        assert ax.get_yticklabels()[k].get_text() == name
        assert_allclose(np.sort(x[abs(y - k) < 0.5]), np.sort(explanation.attributions[name]))
        if name == "a":
            red = colors[abs(y - k) < 0.5, 0]
            assert x[abs(y - k) < 0.5][red.argmax()] == explanation.attributions.a[rows.a.idxmax()]


def test_beeswarm_of_a_sample_keeps_the_extremes(cases, rows, monkeypatch):
    monkeypatch.setattr(points, "MAX_POINTS", 5)
    explanation = cases["trees"].explainer.explain(rows)
    x = get_points(ax := sa.plots.beeswarm(explanation))[0]
    assert {*explanation.attributions.min(), *explanation.attributions.max()} <= set(x)
    assert " of 60 rows" in ax.get_title("left")


def test_dependence_shows_attributions_by_value_and_finds_the_partner(case, rows):
    explanation = case.explainer.explain(rows, complete=False)
    x, y, _ = get_points(ax := sa.plots.dependence(explanation, "a"))
    assert sorted(zip(x, y, strict=True)) == sorted(
        zip(rows.a, explanation.attributions.a, strict=True)
    )
    pairs = explanation.select_components(["a:b", "a:kind"]).abs().mean()
    assert pairs.idxmax() == "a:b"
    assert ax.child_axes[0].get_ylabel() == "b"
    assert not sa.plots.dependence(explanation, "a", color=None).child_axes


def test_point_plots_show_every_row_of_every_type(mixed_case, mixed_rows):
    explanation = mixed_case.explainer.explain(mixed_rows, complete=False)
    names = pd.Series(explanation.attributions.columns)
    sa.plots.beeswarm(explanation).figure.canvas.draw()
    sa.plots.beeswarm(explanation.iloc[0])
    for name, color in zip(names, np.roll(names, -1), strict=True):
        ax = sa.plots.dependence(explanation, name, color=color)
        assert_allclose(np.sort(get_points(ax)[1]), np.sort(explanation.attributions[name]))
        if name == "$x^$":  # mathtext would raise an error on these names
            ax.figure.canvas.draw()
