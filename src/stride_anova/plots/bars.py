"""Horizontal bar plots, with a row for each feature, component or order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from stride_anova import comparison
from stride_anova._utils.formatting import truncate_labels, truncate_names
from stride_anova.analyses.segments import factorize_segments
from stride_anova.analyses.summary import describe_output, format_count
from stride_anova.analyses.values import format_value
from stride_anova.analyses.what_if import WhatIf
from stride_anova.base_explainer import Explainer
from stride_anova.explanation import Explanation
from stride_anova.plots import style
from stride_anova.plots.style import BLUE, GRAY, ORANGE, SERIES_COLORS
from stride_anova.plots.validation import check_series_count, check_top, check_type

# The last bar sums the orders beyond this many bars, or with less than this fraction together.
_MAX_ORDER_BARS, _MIN_TAIL_FRACTION = 10, 0.005


def importance(
    explanation: Explanation, *, by: Any = None, top: int | None = 15, ax: Axes | None = None
) -> Axes:
    """Plot each feature's mean absolute attribution as a bar.

    Parameters
    ----------
    explanation : Explanation
        With several classes or outputs, each bar is split by output. `by` requires one output.
    by : str or array-like of shape (n_rows,), default=None
        Segments, as in `Explanation.importance`. Each of the 8 largest gets its own bars. If None,
        each bar is split into main effect and interactions.
    top : int or None, default=15
        Maximum number of features to show. None shows all.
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
    >>> ax = sa.plots.importance(explanation, by="b")
    >>> ax.get_title("left")
    'Importance by b'
    """
    check_type(explanation, Explanation, "explainer.explain(X)")
    check_top(top)
    if by is None and len(explanation.labels) > 1:
        ax = _plot_output_importance(explanation.importance(), top, ax)
        ax.set_xlabel(f"Mean |attribution| to the {explanation.scale}, summed over the outputs")
        return ax
    if by is None:
        ax = _plot_stacked_importance(explanation.importance(), top, ax)
    else:
        ax = _plot_segment_importance(explanation, by, top, ax)
    output_name = style.shorten_name(describe_output(explanation.scale, explanation.labels[0]), 44)
    ax.set_xlabel(f"Mean |attribution| to the {output_name}", **style.get_text_options())
    return ax


def _plot_stacked_importance(table: pd.DataFrame, top: int | None, ax: Axes | None) -> Axes:
    shown = table.iloc[:top]
    ax, y = style.prepare_bar_axes(ax, shown.index), np.arange(len(shown))
    ax.barh(y, shown["main"], 0.7, color=BLUE, label="main effect")
    ax.barh(y, shown["interactions"], 0.7, shown["main"], color=ORANGE, label="interactions")
    ax.set_xlim(0, 1.05 * shown["total"].max() or 1)
    ax.legend(loc=_choose_legend_location(shown["total"]))
    style.set_title(ax, "Importance" + style.format_shown_count(len(shown), len(table), "features"))
    return ax


def _plot_output_importance(table: pd.DataFrame, top: int | None, ax: Axes | None) -> Axes:
    shown = table.iloc[:top]
    ax, y = style.prepare_bar_axes(ax, shown.index), np.arange(len(shown))
    widths, colors = shown.to_numpy().T, style.select_colors(table.shape[1])
    bars = zip(widths, colors, widths.cumsum(axis=0) - widths, strict=True)
    handles = [style.draw_bars(ax, y, width, 0.7, color, left) for width, color, left in bars]
    ax.set_xlim(0, 1.05 * widths.sum(axis=0).max() or 1)
    options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(handles) // 16)}
    style.add_legend(ax, handles, table.columns, frameon=False, **options)
    style.set_title(ax, "Importance" + style.format_shown_count(len(shown), len(table), "features"))
    return ax


def _choose_legend_location(bar_lengths: pd.Series) -> Any:
    return "best" if bar_lengths.min() > 0.6 * bar_lengths.max() else "lower right"


def _plot_segment_importance(
    explanation: Explanation, by: Any, top: int | None, ax: Axes | None
) -> Axes:
    table, sizes = explanation.importance(by), np.bincount(factorize_segments(explanation, by)[0])
    segments = np.sort(np.argsort(-sizes, kind="stable")[: len(SERIES_COLORS)])
    # Ranking by the maximum keeps a feature that is important in only one small segment.
    features = np.argsort(-table.iloc[:, segments].max(axis=1).to_numpy(), kind="stable")[:top]
    shown = table.iloc[np.sort(features), segments]
    names = style.shorten_names(map(format_value, shown.columns), 22)
    labels = [
        f"{name} ({format_count(n, 'row')})" for name, n in zip(names, sizes[segments], strict=True)
    ]
    ax = _plot_grouped_bars(shown.set_axis(labels, axis=1), ax)
    title = f"Importance by {style.shorten_name(table.columns.name or 'segment', 24)}"
    title += style.format_shown_count(len(shown), len(table), "features")
    if len(segments) < len(sizes):
        title += f"\nThe {len(segments)} largest of {len(sizes):,} segments"
    style.set_title(ax, title)
    return ax


def compare(
    result: pd.DataFrame | Mapping[Any, Explanation],
    *,
    top: int | None = 12,
    ax: Axes | None = None,
) -> Axes:
    """Plot the importances of several explanations side by side, the most changed first.

    Parameters
    ----------
    result : pandas.DataFrame or mapping of name to Explanation
        Result of `stride_anova.compare`, or its argument, for up to 8 explanations.
    top : int or None, default=12
        Maximum number of features to show. None shows all.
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
    >>> old = sa.explain(lambda rows: 3 * rows.a + rows.b, X)
    >>> new = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b, X)
    >>> ax = sa.plots.compare({"old": old, "new": new})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['b', 'a']
    """
    table = comparison.compare(result) if isinstance(result, Mapping) else result
    check_type(table, pd.DataFrame, "sa.compare({name: explanation, ...})")
    check_top(top)
    check_series_count(table.shape[1])
    ax = _plot_grouped_bars(shown := table.iloc[:top], ax)
    ax.set_xlabel("Mean |attribution|")
    suffix = style.format_shown_count(len(shown), len(table), "features")
    style.set_title(ax, f"Importance, the most changed first{suffix}")
    return ax


def _plot_grouped_bars(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot a group of bars for each row of `table`, with one bar for each column."""
    ax = style.prepare_bar_axes(ax, table.index, bars_per_row=table.shape[1])
    height, handles = 0.8 / table.shape[1], []
    for k, (values, color) in enumerate(zip(table.to_numpy().T, SERIES_COLORS, strict=False)):
        centers = np.arange(len(table)) - 0.4 + (k + 0.5) * height
        handles.append(style.draw_bars(ax, centers, np.nan_to_num(values), height, color))
        for y in centers[np.isnan(values)]:
            ax.text(0, y, " not a feature", va="center", size="x-small", color=color)
    ax.set_xlim(0, 1.05 * table.max(axis=None) or 1)
    style.add_legend(ax, handles, table.columns, loc="best")
    return ax


def what_if(result: WhatIf | pd.DataFrame, *, top: int | None = 12, ax: Axes | None = None) -> Axes:
    """Plot each feature's mean absolute attribution before and after a change.

    Parameters
    ----------
    result : WhatIf or pandas.DataFrame
        Result of `Stride.what_if`, or a table like its `reliance`, such as the mean of several.
    top : int or None, default=12
        Maximum number of features to show, chosen by the size of their change. None shows all.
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
    >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
    >>> ax = sa.plots.what_if(explainer.what_if(X, {"b": 1}))
    >>> print(ax.get_title("left"))
    After a change to b
    Mean prediction: 0 → 2
    """
    check_top(top)
    if isinstance(result, pd.DataFrame):
        table, title = result, "Before and after the change"
    else:
        check_type(result, WhatIf, "explainer.what_if(X, changes)")
        table, names = result.reliance, result.before.schema.names
        labels = dict(zip(names, truncate_names(names, style.NAME_WIDTH), strict=True))
        changed = style.shorten_name(", ".join(labels.get(n, n) for n in result.changed), 36)
        title = f"After a change to {changed}\n{style.shorten_name(result.format_headline(), 60)}"
    shown = table.iloc[np.lexsort([-table["before"], -table["change"].abs()])[:top]]
    shown = shown.sort_values("before", ascending=False)
    ax, y = style.prepare_bar_axes(ax, shown.index), np.arange(len(shown))
    ax.barh(y - 0.19, shown["before"], 0.38, color=GRAY, label="before")
    bars = ax.barh(y + 0.19, shown["after"], 0.38, color=BLUE, label="after")
    lengths = shown[["before", "after"]].max(axis=1)
    for bar, length, change in zip(bars, lengths, shown["change"], strict=True):
        if abs(change) > 1e-4 * lengths.max():
            style.annotate_number(ax, (length, bar.get_y()), f"{change:+.2g}")
    ax.set_xlim(0, 1.18 * lengths.max() or 1)
    ax.legend(loc=_choose_legend_location(lengths))
    suffix = style.format_shown_count(len(shown), len(table), "shown")
    ax.set_xlabel(f"Reliance: mean |attribution|{suffix}")
    style.set_title(ax, title)
    return ax


def surgery(result: pd.DataFrame, *, top: int | None = 12, ax: Axes | None = None) -> Axes:
    """Plot the drop in score without each component.

    Parameters
    ----------
    result : pandas.DataFrame
        Result of `Stride.surgery`.
    top : int or None, default=12
        Maximum number of components to show. None shows all.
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
    >>> model = lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b
    >>> ax = sa.plots.surgery(sa.Stride(model).fit(X).surgery(X, model(X)))
    >>> ax.get_xlabel()
    'R² lost without it (from 1)'
    """
    check_type(result, pd.DataFrame, "explainer.surgery(X, y)")
    check_top(top)
    shown = result.iloc[:top]
    ax, drops = style.prepare_bar_axes(ax, truncate_labels(shown.index, 50), 64), shown["drop"]
    bars = ax.barh(np.arange(len(shown)), drops, 0.7, color=np.where(drops > 0, ORANGE, GRAY))
    ax.bar_label(bars, fmt="{:.2g}", padding=3, size="small")
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.margins(x=0.2)
    label = f"{style.shorten_name(result.attrs.get('metric', 'Score'))} lost without it"
    if shown.empty:
        ax.text(0.5, 0.5, "no interactions", ha="center", transform=ax.transAxes)
    elif "before" in shown:
        label += f" (from {shown['before'].iloc[0]:.3g})"
    ax.set_xlabel(label, **style.get_text_options())
    style.set_title(ax, "Surgery" + style.format_shown_count(len(shown), len(result), "components"))
    return ax


def sobol_by_order(explainer: Explainer, *, ax: Axes | None = None) -> Axes:
    """Plot the fraction of the variance in main effects, in pairs, and in each higher order.

    The highest orders are summed in the last bar.

    Parameters
    ----------
    explainer : fitted explainer
        `Stride` or OAK estimator of one output.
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
    >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
    >>> ax = sa.plots.sobol_by_order(explainer)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['main effects', 'pairs']
    """
    check_type(explainer, Explainer, "fitting a Stride or an OAKRegressor")
    indices = explainer.sobol("order")
    tail_sums = indices.to_numpy()[::-1].cumsum()[::-1]
    last_order = int(np.clip((tail_sums >= _MIN_TAIL_FRACTION).sum() + 1, 4, _MAX_ORDER_BARS))
    fractions = [*indices.iloc[: last_order - 1], *tail_sums[last_order - 1 : last_order]]
    order_names = {1: "main effects", 2: "pairs", 3: "triples"}
    names = [order_names.get(order, f"order {order}") for order in range(1, len(fractions) + 1)]
    if len(fractions) < len(indices) or indices.attrs.get("includes_higher_orders"):
        names[-1] += " and above"
    ax, y = style.prepare_bar_axes(ax, names), np.arange(len(names))
    bars = ax.barh(y, fractions, 0.7, color=np.where(y == 0, BLUE, ORANGE))
    ax.bar_label(bars, fmt="{:.1%}", padding=3)
    ax.set(xlim=(0, 1.13), xlabel="Share of variance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    style.set_title(ax, "Variance by order")
    return ax
