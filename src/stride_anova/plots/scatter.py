"""Plot a feature's attributions against its values."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba, to_rgba_array

from stride_anova._typing import Floats
from stride_anova.analyses.partners import find_strongest_partner
from stride_anova.analyses.values import MISSING_LABEL, decode_values, format_value
from stride_anova.explanation import Explanation
from stride_anova.plots import points, style
from stride_anova.plots.curves import CurvePlotter, set_y_limits
from stride_anova.plots.validation import check_type
from stride_anova.table import Feature, Schema

_CURVE_COLOR, _COLORBAR_TICKS = "0.1", 5


def dependence(
    explanation: Explanation,
    feature: Hashable,
    *,
    color: Hashable | None = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot a feature's attributions against its values, with its main effect in black.

    A point's distance from the main effect is due to interactions. Above 3,000 rows, the plot shows
    a random sample, and the smallest and largest attribution.

    Parameters
    ----------
    explanation : Explanation
        Explanation of one output.
    feature : str or int
        Name or position of the feature.
    color : str, int or None, default="auto"
        The feature that colors the points. "auto" takes the one whose pair with `feature` has the
        largest mean absolute component. None gives all points one color.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
    >>> sa.plots.dependence(explanation, "a").get_xlabel()
    'a'
    """
    check_type(explanation, Explanation, "explainer.explain(X)")
    result, schema = explanation.single_output, explanation.schema
    index = schema.find_feature(feature)
    rows = points.select_rows(result.attributions[[index]])
    values, y = explanation.rows.take_rows(rows), result.attributions[index, rows]
    if color == "auto":
        partner = find_strongest_partner(result.decomposition, values, index, y)
    else:
        partner = None if color is None else schema.find_feature(color)

    plotter = CurvePlotter(explanation, None, [_CURVE_COLOR])
    ax = style.prepare_axes(ax, 6.4, 4.2)
    y_values = plotter.draw_feature(ax, schema.names[index])
    x = plotter.feature_axis.locate_values(values[index])
    if partner is None:
        colors = np.tile(to_rgba(style.BLUE), (len(rows), 1))
    elif (numbers := points.get_ordered_values(schema, values, partner)) is None or (
        schema.features[partner].kind == "categorical"
        and len(schema.get_encoded_rows(partner)) == 1
    ):
        colors = _color_categories(ax, schema.features[partner], values[partner])
    else:
        colors = _color_numbers(ax, schema, partner, numbers)
    is_shown = ~np.isnan(x)
    points.draw_points(ax, x[is_shown], y[is_shown], colors[is_shown], len(rows))
    set_y_limits(ax, np.append(y_values, y[is_shown]))
    ax.set_ylabel(
        f"Attribution to the\n{plotter.series[0].output_name}", **style.get_text_options()
    )
    sample_note = points.describe_sample(len(rows), explanation.rows.n_rows)
    style.set_title(ax, f"Main effect in black{sample_note}")
    return ax


def _color_numbers(ax: Axes, schema: Schema, index: int, numbers: Floats) -> Floats:
    """Add a colorbar for the feature at `index`, and return the colors (n_rows, 4)."""
    feature, (distinct, positions) = schema.features[index], points.rank_numbers(numbers)
    targets = np.linspace(0, 1, _COLORBAR_TICKS if len(distinct) else 0)
    indices = sorted({int(np.abs(positions - target).argmin()) for target in targets})
    ticks, is_group = distinct[indices], feature.kind == "categorical"
    decoded = ticks.tolist() if is_group else decode_values(feature, ticks)
    labels = [
        format_value(value).replace("-", "−" if isinstance(value, float) else "-")
        for value in decoded
    ]
    name = style.shorten_name(feature.name) + " (mean)" * is_group
    name += f" (gray: {MISSING_LABEL})" * bool(np.isnan(numbers).any())
    points.add_colorbar(ax, name, positions[indices], labels)
    return points.compute_rank_colors(numbers)


def _color_categories(ax: Axes, feature: Feature, codes: Floats) -> Floats:
    """Add a legend of the most frequent categories, and return the colors (n_rows, 4)."""
    distinct, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    shown = np.sort(np.argsort(-counts, kind="stable")[: len(style.SERIES_COLORS) - 1])
    palette = [*style.SERIES_COLORS[: len(shown)], points.MISSING_COLOR]
    color_indices = np.full(len(distinct), len(shown))
    color_indices[shown] = np.arange(len(shown))
    names = [*map(format_value, decode_values(feature, distinct[shown]))]
    names = style.shorten_names(names, 18) + ["other"] * (len(shown) < len(distinct))
    handles = list(map(points.create_marker, palette[: len(names)]))
    style.add_legend(ax, handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if legend := ax.get_legend():
        legend.set_title(style.shorten_name(feature.name, 20))
        legend.get_title().set(**style.get_text_options())
    return np.asarray(to_rgba_array(palette)[color_indices[inverse]])
