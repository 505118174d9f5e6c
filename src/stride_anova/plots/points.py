"""Sample the rows of a scatter plot, and color its points by a feature's values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba
from matplotlib.lines import Line2D

from stride_anova._typing import Array, Floats
from stride_anova.plots import style
from stride_anova.table import Schema
from stride_anova.table.feature import BOOLEAN_CATEGORIES
from stride_anova.table.group import Group

MAX_POINTS = 3_000  # for each feature, besides the extremes
MISSING_COLOR = "0.7"
COLORMAP = LinearSegmentedColormap.from_list("values", ["#2f86d6", "#8a5fb5", "#e0352b"])


def select_rows(attributions: Floats) -> Array:
    """Select ascending row indices: a random sample, and each feature's extreme `attributions`."""
    row_count = attributions.shape[1]
    sample = np.random.default_rng(0).choice(row_count, min(row_count, MAX_POINTS), replace=False)
    return np.union1d(sample, [attributions.argmin(axis=1), attributions.argmax(axis=1)])


def describe_sample(shown_count: int, row_count: int) -> str:
    return f", {shown_count:,} of {row_count:,} rows" if shown_count < row_count else ""


def get_ordered_values(schema: Schema, values: Floats, index: int) -> Floats | None:
    """Return numbers (n_rows,) that order a feature's encoded `values`, or None for categories.

    A clustered group of numeric columns is ordered by their mean.
    """
    feature, rows = schema.features[index], schema.get_encoded_rows(index)
    if feature.kind != "categorical":
        return np.asarray(values[index])
    if feature.categories == BOOLEAN_CATEGORIES and isinstance(feature.categories[0], bool):
        return np.where(values[index] < 0, np.nan, values[index])
    is_numeric = all(schema.encoded_features[row].kind == "numeric" for row in rows)
    if is_numeric and isinstance(feature, Group) and feature.quantiles:
        return np.asarray(values[rows.start : rows.stop].mean(axis=0))
    return None


def rank_numbers(numbers: Floats) -> tuple[Floats, Floats]:
    """Return the distinct `numbers`, and the position of each on the color scale, from 0 to 1.

    It is the mean of two ranks. That among the rows keeps rare extremes from using up the scale,
    and that among the distinct values does the same for a value that most rows share.
    """
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    rows_below = np.cumsum(counts) - counts
    row_ranks = rows_below / rows_below.max(initial=1)
    return distinct, (row_ranks + np.linspace(0, 1, len(distinct))) / 2


def compute_rank_colors(numbers: Floats) -> Floats:
    """Return RGBA colors of shape (n_rows, 4), by `rank_numbers`."""
    (distinct, positions), is_present = rank_numbers(numbers), ~np.isnan(numbers)
    colors = np.tile(to_rgba(MISSING_COLOR), (len(numbers), 1))
    colors[is_present] = COLORMAP(positions[distinct.searchsorted(numbers[is_present])])
    return colors


def draw_points(ax: Axes, x: Floats, y: Floats, colors: Floats, row_count: int) -> None:
    """Draw in random order, so that the order of the rows does not decide which color is on top."""
    order = np.random.default_rng(0).permutation(len(x))
    size = float(np.clip(400 / np.sqrt(row_count), 7, 24))
    ax.scatter(x[order], y[order], size, colors[order], alpha=0.8, linewidths=0, rasterized=True)


def add_colorbar(ax: Axes, label: str, ticks: Any, tick_labels: list[str]) -> Colorbar:
    """Add the scale of `compute_rank_colors`, with `ticks` in [0, 1]."""
    mappable = ScalarMappable(Normalize(0, 1), COLORMAP)
    colorbar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0, 0.025, 1)))
    colorbar.set_ticks(ticks, labels=tick_labels, size="small", **style.get_text_options())
    colorbar.set_label(label, **style.get_text_options())
    colorbar.ax.spines["outline"].set_visible(False)
    return colorbar


def create_marker(color: Any) -> Line2D:
    return Line2D([], [], color=color, marker="o", markersize=5, linestyle="")
