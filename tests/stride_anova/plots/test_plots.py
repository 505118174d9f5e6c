"""The content and layout of each plot."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import stride_anova as sa

PRICE = r"_cost $\bad{ <b>$"  # invalid mathtext, so parsing it would raise
REGIONS = ["$5 to $10^", "north", "south"]


def predict_mixed(X):
    price, age = X[PRICE].to_numpy(), X["age"].to_numpy(float, na_value=np.nan)
    years = (X["day"] - pd.Timestamp("2021-01-01")).dt.days.to_numpy() / 365
    north = (X["region"] == "north").to_numpy(float)
    return 2 * price + 3 * north * price + np.nan_to_num(age / 40, nan=4) + years + X["flag"]


@pytest.fixture(scope="module")
def mixed_case():
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame(
        {
            PRICE: rng.normal(size=n),
            "age": pd.Series(rng.integers(18, 80, n), dtype="Int64").mask(rng.random(n) < 0.2),
            "region": pd.Categorical(rng.choice([*REGIONS, None], n)),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "flag": rng.random(n) < 0.3,
            "shop": rng.choice([f"shop {k}" for k in range(40)], n),
            "constant": 1.0,
        }
    )
    explainer = sa.Stride(predict_mixed).fit(X)
    return X, explainer, explainer.explain(X)


@pytest.fixture(scope="module")
def wide_case():
    names = [
        f"mean of the timbre covariance {k:02} over all segments of the song" for k in range(90)
    ]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 90)), columns=names)

    def model(rows):
        values = rows.to_numpy()
        return values @ (1 / np.arange(1, 91)) + (values[:, :12] * values[:, 1:13]).mean(axis=1) * 4

    explainer = sa.Stride(model).fit(X)
    return X, explainer, explainer.explain(X, complete=False)


@pytest.fixture(autouse=True)
def forbid_show_and_close_figures(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("a plot called show()"))
    yield
    plt.close("all")


PLOT_ARGUMENTS = {
    "importance": lambda X, fit, e: (e,),
    "main_effect": lambda X, fit, e: (e, X.columns[0]),
    "pair": lambda X, fit, e: (e, X.columns[0], X.columns[2]),
    "synergy": lambda X, fit, e: (fit.synergy(X),),
    "what_if": lambda X, fit, e: (fit.what_if(X, shift={X.columns[0]: 1}),),
    "surgery": lambda X, fit, e: (fit.surgery(X, e.output),),
    "waterfall": lambda X, fit, e: (e, 3),
    "sobol_by_order": lambda X, fit, e: (fit,),
}


def get_texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("name", PLOT_ARGUMENTS)
def test_plots_draw_on_the_given_axes_and_do_not_parse_names_as_mathtext(mixed_case, name):
    figure = Figure()
    other, ax = figure.subplots(1, 2)
    assert getattr(sa.plots, name)(*PLOT_ARGUMENTS[name](*mixed_case), ax=ax) is ax
    figure.savefig(io.BytesIO(), dpi=30)
    assert ax.has_data()
    assert not other.has_data()
    assert not plt.get_fignums()
    assert name == "sobol_by_order" or any(
        PRICE in text for text in get_texts(figure.findobj(Text))
    )


@pytest.mark.parametrize("name", PLOT_ARGUMENTS)
def test_long_names_fit_the_figure_without_overlap(wide_case, name):
    ax = getattr(sa.plots, name)(*PLOT_ARGUMENTS[name](*wide_case))
    figure = ax.figure
    figure.draw_without_rendering()
    bounding_box = figure.get_tightbbox()
    assert (bounding_box.min >= -0.05).all()
    assert (bounding_box.max <= figure.get_size_inches() + 0.05).all()
    assert ax.get_position().width > 0.35
    labels = ax.get_yticklabels()
    assert len(set(get_texts(labels))) == len(labels)
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_long_names_that_differ_in_the_middle_remain_distinct(wide_case):
    X, explainer, explanation = wide_case
    assert "covariance 07" in sa.plots.main_effect(explanation, X.columns[7]).get_xlabel()
    drops = explainer.surgery(X, explanation.output, [tuple(X.columns[3:5])])
    (label,) = get_texts(sa.plots.surgery(drops).get_yticklabels())
    assert "03" in label
    assert "04" in label


def test_main_effect_curve_uses_feature_units_and_shows_missing(mixed_case):
    ax = sa.plots.main_effect(mixed_case[2], "age")
    x, effect = max((line.get_data() for line in ax.lines), key=lambda data: len(data[0]))
    assert np.polyfit(x, effect, 1)[0] == pytest.approx(1 / 40, rel=0.1)
    assert get_texts(ax.get_xticklabels())[-1] == "missing"
    missing = ax.containers[-1].lines[0].get_ydata()[0]
    assert missing - np.interp(40, x, effect) == pytest.approx(3, abs=0.1)


def test_category_and_date_ticks_show_decoded_values(mixed_case):
    region, day, flag, shop, constant = sa.plots.main_effects(
        mixed_case[1], ["region", "day", "flag", "shop", "constant"]
    )
    assert get_texts(region.get_xticklabels()) == [*REGIONS, "missing"]
    assert get_texts(flag.get_xticklabels()) == ["False", "True"]
    assert get_texts(constant.get_xticklabels()) == ["1"]
    assert "15 most frequent of 40" in shop.get_xlabel()
    assert day.get_xticks()[get_texts(day.get_xticklabels()).index("2022-01")] == dates.datestr2num(
        "2022-01-01"
    )
    assert region.get_ylim() == day.get_ylim()


def test_main_effects_fills_the_given_axes_in_descending_order(mixed_case):
    panels = Figure().subplots(1, 2)
    sa.plots.main_effects(mixed_case[2], ax=panels)
    assert [ax.get_xlabel() for ax in panels] == [PRICE, "age"]


def test_pair_surface_is_transparent_where_there_are_no_rows():
    X = np.random.default_rng(0).normal(size=(1000, 2)) @ [[1, 1], [0, 0.3]]
    mesh = sa.plots.pair(sa.explain(lambda X: X[:, 0] * X[:, 1], X), "x0", "x1").collections[0]
    opacity, surface = mesh.get_alpha(), mesh.get_array()
    assert opacity[32, 32] > 0.95
    assert opacity[0, -1] == opacity[-1, 0] == 0
    assert surface[48, 48] > surface[32, 32]


@pytest.mark.parametrize("components", [False, True])
def test_waterfall_runs_from_the_baseline_to_the_output(mixed_case, components):
    explanation = mixed_case[2]
    ax = sa.plots.waterfall(explanation, -1, top=2, components=components)
    bars = ax.containers[0]
    table = explanation.components if components else explanation.attributions
    assert bars[0].get_x() == pytest.approx(explanation.baseline)
    assert bars[0].get_width() == pytest.approx(max(table.iloc[-1], key=abs))
    end = bars[-1].get_x() + bars[-1].get_width()
    assert end == pytest.approx(explanation.output.iloc[-1], abs=1e-3)
    assert ("other component" if components else "other feature") in get_texts(
        ax.get_yticklabels()
    )[2]


def test_waterfall_selects_by_label_or_position_and_titles_the_row(mixed_case):
    X, explainer, _ = mixed_case
    explanation = explainer.explain(X.iloc[[2, 0, 1]].rename_axis("id"), complete=False)
    by_label, by_position = (
        sa.plots.waterfall(explanation, label=2),
        sa.plots.waterfall(explanation, 2),
    )
    assert by_label.get_title("left") == "Row with id 2 (at position 0)"
    assert by_position.get_title("left") == "Row with id 1 (at position 2)"
    assert f"{PRICE} = {X[PRICE][2]:.5g}" in get_texts(by_label.get_yticklabels())
    with pytest.raises(ValueError, match="pass label=7"):
        sa.plots.waterfall(explanation, 7)


def test_overlaid_curves_align_categories_by_label():
    def make_explanation(categories, slope):
        X = pd.DataFrame({"town": np.resize(categories, 60), "x": np.linspace(-1, 1, 60)})
        return sa.explain(lambda rows: slope * rows.x + 2.0 * (rows.town == "c"), X)

    explanations = {"_old": make_explanation(["b", "c"], 1), "new": make_explanation(["a", "c"], 3)}
    town, x = sa.plots.main_effects(explanations, ["town", "x"])
    assert get_texts(town.get_legend().get_texts()) == ["_old", "new"]
    assert get_texts(town.get_xticklabels()) == ["b", "c", "a"]
    marker_heights = [bars.lines[0].get_ydata().astype(float) for bars in town.containers]
    assert_allclose(marker_heights, [[-1, 1, np.nan], [np.nan, 1, -1]], atol=0.02)
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in x.lines[1:]]
    assert_allclose(slopes, [1, 3], rtol=0.02)
    bars = sa.plots.compare(sa.compare(explanations)).containers
    assert bars[1][0].get_width() == pytest.approx(explanations["new"].attributions.x.abs().mean())


def test_importance_plot_has_a_bar_for_each_segment(mixed_case):
    X, _, explanation = mixed_case
    ax = sa.plots.importance(explanation, by="flag")
    assert get_texts(ax.get_legend().get_texts())[1] == f"True ({X.flag.sum()} rows)"
    expected = explanation.attributions[PRICE][X.flag].abs().mean()
    assert ax.containers[1][0].get_width() == pytest.approx(expected)


@pytest.mark.parametrize(
    "column",
    [
        np.linspace(0, 987_654, 90),
        np.where(np.arange(90) % 9, np.linspace(1e6, 1e6 + 1, 90), np.nan),
        np.resize([-123456.5, 123456.5, 234567.5, 345678.5, 456789.5, 567890.5], 90),
        pd.date_range("2024-01-01", periods=90, freq="6h"),
        np.resize([f"branch office {k}" for k in range(15)], 90),
    ],
)
def test_tick_labels_do_not_overlap_in_a_small_plot(column):
    X = pd.DataFrame({"a": column, "b": np.arange(90.0)})
    figure = Figure((3.6, 3), layout="constrained")
    ax = sa.plots.main_effect(sa.Stride(lambda rows: rows.b).fit(X), "a", ax=figure.subplots())
    figure.draw_without_rendering()
    labels = ax.get_xticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len(labels) > 1
    if labels[0].get_rotation() == 45:  # slanted boxes overlap where their text does not
        assert np.diff([box.x1 for box in boxes]).min() > 1.41 * 10 * figure.dpi / 72
    else:
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_shap_scatter_accepts_a_string_column(mixed_case):
    shap = pytest.importorskip("shap")
    shap.plots.scatter(mixed_case[2].to_shap()[:, "region"], show=False)
    shown = get_texts(plt.gcf().axes[0].get_xticklabels())
    assert {text.replace("\\", "") for text in shown} == {*REGIONS, "missing"}


def test_main_effect_error_bars_match_uncertainty_bands(mixed_case):
    X, explainer, explanation = mixed_case
    uncertainty = explainer.uncertainty(X, resamples=3)
    ax = sa.plots.main_effect(explanation, "flag", uncertainty=uncertainty)
    ends = ax.containers[-1].lines[2][0].get_segments()[1][:, 1]
    bands = uncertainty.bands(X[X.flag], "flag").iloc[0]
    assert_allclose(ends, [bands["lower", "flag"], bands["upper", "flag"]])
    assert get_texts(ax.get_legend().get_texts()) == ["90% band"]


def test_oak_main_effect_has_a_posterior_band():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    estimator = sa.OAKRegressor(max_order=1).fit(X, X[:, 0] + rng.normal(0, 0.3, 40))
    assert get_texts(sa.plots.main_effect(estimator, "x0").get_legend().get_texts()) == ["±2 sd"]


def test_plots_accept_a_constant_model(mixed_case):
    X = mixed_case[0]
    explainer = sa.Stride(lambda rows: np.full(len(rows), 0.1)).fit(X)
    explanation = explainer.explain(X)
    assert not sa.plots.synergy(explainer.synergy(X)).images[0].get_array().any()
    assert "No interaction" in sa.plots.pair(explanation, "day", "age").get_title("left")
    assert not sa.plots.waterfall(explanation).get_yticklabels()
    assert "no interactions" in get_texts(sa.plots.surgery(explainer.surgery(X, X[PRICE])).texts)


@pytest.mark.parametrize("name", ["beeswarm", "bar", "violin", "waterfall"])
def test_shap_plots_accept_a_converted_explanation(mixed_case, name):
    shap = pytest.importorskip("shap")
    X, _, explanation = mixed_case
    converted = explanation.to_shap()
    assert_allclose(converted.values.sum(axis=1) + converted.base_values, explanation.output)
    row = int(np.argmax(X["region"] == REGIONS[0]))
    getattr(shap.plots, name)(converted[row] if name == "waterfall" else converted, show=False)
    plt.gcf().draw_without_rendering()
    shown = " ".join(get_texts(plt.gcf().findobj(Text))).replace(r"\$", "$")
    assert PRICE in shown
    assert (f"{REGIONS[0]} = region" if name == "waterfall" else "region") in shown
