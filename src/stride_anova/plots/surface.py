"""Plot the interaction of two features as a surface."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from scipy.ndimage import gaussian_filter1d

from stride_anova._typing import Floats, Subset
from stride_anova.analyses.effect import build_grid_rows
from stride_anova.base_explainer import Explainer
from stride_anova.explanation import Explanation
from stride_anova.plots import style
from stride_anova.plots.feature_axis import FeatureAxis
from stride_anova.plots.plot_data import PlotData

_BIN_COUNT = 64  # along each axis


def pair(
    source: Explanation | Explainer,
    first: Hashable,
    second: Hashable,
    *,
    with_main_effects: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the interaction of two features as a surface that fades to gray where there are no rows.

    Parameters
    ----------
    source : Explanation or fitted explainer
        The rows are an explanation's own, or a sample of an explainer's background.
    first, second : str or int
        Names or positions of the features on the horizontal and the vertical axis.
    with_main_effects : bool, default=False
        Whether to plot ``f_i + f_j + f_ij`` instead of ``f_ij``.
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
    >>> ax = sa.plots.pair(explanation, "a", "b")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('a', 'b')
    """
    data = PlotData(source)
    i, j = data.schema.find_feature(first), data.schema.find_feature(second)
    if i == j:
        raise ValueError(f"first and second must be different features, not {first!r} twice.")
    x_axis, y_axis = (
        FeatureAxis(data.schema.features[k], data.format_axis_name(k), [data.values[k]], _BIN_COUNT)
        for k in (i, j)
    )
    x_grid, y_grid = np.meshgrid(x_axis.points, y_axis.points)
    subsets: list[Subset] = [(i,), (j,)] if with_main_effects else []
    values = build_grid_rows(data.schema, data.values, {i: x_grid.ravel(), j: y_grid.ravel()})
    components = data.decomposition.compute_components(values, [*subsets, (min(i, j), max(i, j))])
    surface = components.sum(axis=0).reshape(x_grid.shape)
    opacity = _compute_opacity(x_axis, y_axis)
    # The colors span the surface near the rows. The lower bound keeps a tiny interaction pale.
    max_near_rows = np.abs(surface[opacity >= 0.5 * opacity.max()]).max()
    limit = max(max_near_rows, 0.01 * np.sqrt(data.decomposition.compute_total_variance())) or 1.0

    ax = style.prepare_axes(ax, 6.2, 4.8)
    norm, colormap = Normalize(-limit, limit), style.DIVERGING_COLORMAP
    mesh = ax.pcolormesh(x_axis.edges, y_axis.edges, surface, norm=norm, cmap=colormap)
    mesh.set(alpha=opacity, rasterized=True)
    for axis, draw_line in ((x_axis, ax.axvline), (y_axis, ax.axhline)):
        for edge in np.unique(axis.edges[[axis.mass_bins, axis.mass_bins + 1]]):
            draw_line(edge, color="0.25", linewidth=0.6)
    x_axis.set_labels(ax.xaxis)
    y_axis.set_labels(ax.yaxis)
    ax.set(xlim=x_axis.edges[[0, -1]], ylim=y_axis.edges[[0, -1]], facecolor="0.8")
    # A colorbar made from the mesh would inherit its opacity.
    colorbar = ax.figure.colorbar(ScalarMappable(norm, colormap), ax=ax)
    colorbar.set_label(f"Effect on the {data.output_name}", **style.get_text_options())
    title = "Main effects and interaction" if with_main_effects else "Interaction"
    if np.abs(components[-1]).max() <= 1e-5 * limit:
        title = f"{'Main effects; no' if with_main_effects else 'No'} interaction found"
    style.set_title(ax, f"{title} (grey: no data)")
    return ax


def _compute_opacity(x_axis: FeatureAxis, y_axis: FeatureAxis) -> Floats:
    """Compute opacities (n_y_bins, n_x_bins), from 0 where no row is near up to 1."""
    is_shown = (x_axis.row_bins >= 0) & (y_axis.row_bins >= 0)
    density = np.zeros((len(y_axis.points), len(x_axis.points)))
    np.add.at(density, (y_axis.row_bins[is_shown], x_axis.row_bins[is_shown]), 1)
    if not x_axis.range_bin_count and not y_axis.range_bin_count:
        return np.minimum(density, 1)
    # The bandwidth grows as the rows get fewer. An isolated row shows at about half opacity.
    bandwidth = np.clip(0.9 / np.sqrt(max(is_shown.sum(), 1)), 0.015, 0.06)
    for view, axis in ((density, y_axis), (density.T, x_axis)):
        if axis.range_bin_count:
            sigma = max(0.4, bandwidth * axis.range_bin_count)
            bins = np.setdiff1d(np.arange(axis.range_bin_count), axis.mass_bins)
            view[bins] = gaussian_filter1d(view[bins], sigma, 0) * sigma * np.sqrt(2 * np.pi)
    return 1 - np.exp(-density)
