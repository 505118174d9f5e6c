"""Plot the distribution of each feature's attributions, with a point for each row."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from stride_anova._typing import Floats
from stride_anova.analyses.importance import compute_mean_abs_attributions
from stride_anova.analyses.summary import describe_output
from stride_anova.analyses.values import MISSING_LABEL
from stride_anova.explanation import Explanation
from stride_anova.plots import points, style
from stride_anova.plots.validation import check_top, check_type

_BIN_COUNT, _HALF_HEIGHT, _CATEGORY_COLOR = 120, 0.4, style.SERIES_COLORS[2]
_MIN_FULL_HEIGHT_COUNT = 12  # a bin with fewer points does not fill the height of its row


def beeswarm(explanation: Explanation, *, top: int | None = 15, ax: Axes | None = None) -> Axes:
    """Plot each feature's attributions as points, colored by the rank of the feature's value.

    Above 3,000 rows, it shows a random sample and each feature's smallest and largest attribution.

    Parameters
    ----------
    explanation : Explanation
        Explanation of one output.
    top : int or None, default=15
        Maximum number of features to show, the most important first. None shows all.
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
    >>> [label.get_text() for label in sa.plots.beeswarm(explanation).get_yticklabels()]
    ['a', 'b']
    """
    check_type(explanation, Explanation, "explainer.explain(X)")
    check_top(top)
    result, schema = explanation.single_output, explanation.schema
    features = np.argsort(-compute_mean_abs_attributions(result), kind="stable")[:top]
    rows = points.select_rows(attributions := result.attributions[features])
    values, x = explanation.rows.take_rows(rows), attributions[:, rows]
    edges = np.linspace(x.min(), x.max(), _BIN_COUNT + 1)[1:-1]
    y = [k + _compute_offsets(np.digitize(row, edges)) for k, row in enumerate(x)]
    colors, legend = np.empty((*x.shape, 4)), {}
    for k, index in enumerate(features):
        if (numbers := points.get_ordered_values(schema, values, index)) is None:
            colors[k], legend["category"] = to_rgba(_CATEGORY_COLOR), _CATEGORY_COLOR
        else:
            colors[k] = points.compute_rank_colors(numbers)
        if (is_missing := np.isnan(values[index] if numbers is None else numbers)).any():
            colors[k, is_missing] = to_rgba(points.MISSING_COLOR)
            legend[MISSING_LABEL] = points.MISSING_COLOR

    ax = style.prepare_bar_axes(ax, [schema.names[index] for index in features], bars_per_row=2)
    ax.axvline(0, color="0.6", linewidth=0.7, zorder=0.9)
    points.draw_points(ax, x.ravel(), np.ravel(y), colors.reshape(-1, 4), len(rows))
    points.add_colorbar(ax, "Feature value", [0, 1], ["low", "high"]).ax.yaxis.labelpad = -12
    if legend:
        style.add_legend(ax, list(map(points.create_marker, legend.values())), legend, loc=4)
    output_name = style.shorten_name(describe_output(explanation.scale, explanation.labels[0]), 44)
    ax.set_xlabel(f"Attribution to the {output_name}", **style.get_text_options())
    title = "Attributions" + style.format_shown_count(len(features), len(schema.names), "features")
    style.set_title(ax, title + points.describe_sample(len(rows), explanation.rows.n_rows))
    return ax


def _compute_offsets(bins: np.ndarray) -> Floats:
    """Spread the points of each bin vertically, by the square root of their count.

    A linear scale would flatten the other bins if most rows shared one attribution.
    """
    counts, shuffled = np.bincount(bins), np.random.default_rng(0).permutation(len(bins))
    order, ranks = shuffled[np.argsort(bins[shuffled], kind="stable")], np.empty(len(bins))
    ranks[order] = np.arange(len(bins)) - (np.cumsum(counts) - counts)[bins[order]]
    heights = _HALF_HEIGHT * np.sqrt(counts / max(counts.max(), _MIN_FULL_HEIGHT_COUNT))
    return np.asarray(((2 * ranks + 1) / counts[bins] - 1) * heights[bins])
