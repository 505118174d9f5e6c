"""Plot partial dependence, with the individual conditional expectation (ICE) of some rows."""

from collections.abc import Hashable
from numbers import Integral

import numpy as np
from matplotlib.axes import Axes

from stride_anova._typing import Floats
from stride_anova.analyses.partial_dependence import (
    QUANTILE_COUNT,
    average_ice,
    build_grid,
    compute_ice,
)
from stride_anova.base_explainer import Explainer
from stride_anova.plots import style
from stride_anova.plots.curves import (
    HISTOGRAM_BINS,
    draw_histogram,
    select_curve_points,
    set_y_limits,
)
from stride_anova.plots.feature_axis import FeatureAxis
from stride_anova.plots.plot_data import PlotData
from stride_anova.plots.validation import check_type

_DEFAULT_ICE_COUNT = 50


def partial_dependence(
    explainer: Explainer,
    feature: Hashable,
    *,
    ice: bool | int = False,
    centered: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean output of the background rows as one feature's value is replaced.

    Parameters
    ----------
    explainer : fitted explainer
        `Stride` or OAK estimator of one output, as `compute_partial_dependence` requires.
    feature : str or int
        Name or position of the feature.
    ice : bool or int, default=False
        Number of randomly drawn background rows that get a line of their own. True means 50.
    centered : bool, default=False
        Whether to subtract from each line its output at the first value on the axis.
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
    >>> sa.plots.partial_dependence(explainer, "a", ice=5).get_title("left")
    'Partial dependence, and ICE of 5 rows'
    """
    check_type(explainer, Explainer, "fitting a Stride or an OAKRegressor")
    if not isinstance(ice, Integral) or ice < 0:
        raise ValueError(f"ice must be True, False or a number of rows, not {ice!r}.")
    data, (table, weights) = PlotData(explainer), explainer.fitted.read_whole_background()
    fitted, index = explainer.fitted, data.schema.find_feature(feature)
    name, samples = data.format_axis_name(index), [data.values[index]]
    axis = FeatureAxis(data.schema.features[index], name, samples, HISTOGRAM_BINS)
    x, points, thresholds = np.empty(0), np.empty(0), data.decomposition.find_thresholds(index)
    bins = np.arange(len(axis.points))  # those that are drawn as markers
    if axis.range_bin_count:
        x, points = select_curve_points(axis, thresholds, QUANTILE_COUNT)
        if axis.is_integer and thresholds is None:
            x = points = np.unique(np.clip(points.round(), np.ceil(points[0]), points[-1] // 1))
        bins = np.append(axis.mass_bins, bins[axis.range_bin_count + 1 :])

    grid = build_grid(fitted, table, index, np.append(points, axis.points[bins]))
    curves = average_ice(fitted, table, weights, grid)[:, None]
    if count := min(_DEFAULT_ICE_COUNT if ice is True else int(ice), np.count_nonzero(weights)):
        rows = np.random.default_rng(0).choice(len(weights), count, False, weights / weights.sum())
        curves = np.hstack([curves, compute_ice(fitted, table.take_rows(np.sort(rows)), grid)])
    if centered:
        curves = curves - curves[np.append(x, axis.centers[bins]).argmin()]

    ax = style.prepare_axes(ax, 5.4, 3.8)
    draw_histogram(ax, axis, np.array([axis.row_bins, axis.covered_row_bins]), None)
    if len(x):
        _draw_lines(ax, x, curves[: len(x)], "default" if thresholds is None else "steps-post")
    for center, width, outputs in zip(
        axis.centers[bins], np.diff(axis.edges)[bins], curves[len(x) :], strict=True
    ):
        ends = center + width * np.array([-0.35, 0.35])
        _draw_lines(ax, ends, np.array([outputs, outputs]), "default")
    ax.plot(axis.centers[bins], curves[len(x) :, 0], "o", color=style.BLUE, zorder=3)
    axis.set_labels(ax.xaxis)
    ax.set_xlim(axis.edges[0], axis.edges[-1])
    set_y_limits(ax, curves.ravel())
    label = f"{'Change in the' if centered else 'Mean'}\n{data.output_name}"
    ax.set_ylabel(label, **style.get_text_options())
    style.set_title(ax, "Partial dependence" + f", and ICE of {count:,} rows" * bool(count))
    return ax


def _draw_lines(ax: Axes, x: Floats, curves: Floats, drawstyle: str) -> None:
    """Draw the columns of `curves`: first the mean, and then the rows."""
    ax.plot(x, curves[:, 0], color=style.BLUE, linewidth=2.2, drawstyle=drawstyle, zorder=3)
    if curves.shape[1] > 1:
        ax.plot(x, curves[:, 1:], color=style.GRAY, linewidth=0.6, alpha=0.5, drawstyle=drawstyle)
