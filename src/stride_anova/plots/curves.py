"""Plot main effects as curves over a histogram of the rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import StepPatch

from stride_anova._typing import Array, Floats
from stride_anova.analyses.effect import build_grid_rows
from stride_anova.analyses.recoding import recode_feature, recode_members
from stride_anova.analyses.uncertainty import Uncertainty
from stride_anova.base_explainer import Explainer
from stride_anova.comparison import check_same_scale
from stride_anova.explanation import Explanation
from stride_anova.plots import style
from stride_anova.plots.feature_axis import FeatureAxis
from stride_anova.plots.plot_data import PlotData
from stride_anova.plots.validation import check_series_count, check_top
from stride_anova.table import Feature
from stride_anova.table.feature import UNSEEN_CODE
from stride_anova.table.group import Group

HISTOGRAM_BINS, _CURVE_POINTS = 40, 320
_MAX_STEPS = 2_000  # finer steps are narrower than a pixel
_MAX_RANKING_ROWS = 2_000
_MAX_MASS_RATIO = 2  # of a point mass's bar to the tallest other bar

Sources = Explanation | Explainer | Mapping[Any, Explanation | Explainer]


def main_effect(
    source: Sources,
    feature: Hashable,
    *,
    uncertainty: Uncertainty | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a feature's main effect over a histogram of its values.

    Parameters
    ----------
    source : Explanation, fitted explainer or mapping of name to either
        The histogram shows an explanation's rows, or a sample of an explainer's background. A
        mapping overlays up to 8 curves and adds a legend.
    feature : str or int
        Name or position of the feature.
    uncertainty : Uncertainty, default=None
        Result of `Stride.uncertainty` for the same explainer, drawn as a band. Without it, a
        Gaussian process gets a band of ±2 posterior standard deviations.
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
    >>> ax = sa.plots.main_effect(explanation, "a")
    >>> ax.get_xlabel()
    'a'
    """
    plotter = CurvePlotter(source, uncertainty)
    name = plotter.find_feature_name(feature)
    ax = style.prepare_axes(ax, 5.4, 3.8)
    set_y_limits(ax, plotter.draw_feature(ax, name))
    plotter.set_y_label(ax)
    plotter.add_legend(ax)
    return ax


def main_effects(
    source: Sources,
    features: Sequence[Hashable] | None = None,
    *,
    top: int | None = 6,
    uncertainty: Uncertainty | None = None,
    ax: Any = None,
) -> np.ndarray:
    """Plot several main effects, each in its own axes, with the same vertical limits.

    Parameters
    ----------
    source : Explanation, fitted explainer or mapping of name to either
        The histogram shows an explanation's rows, or a sample of an explainer's background. A
        mapping overlays up to 8 curves and adds a legend.
    features : sequence of str or int, default=None
        Names or positions of the features. If None, those with the largest main effects.
    top : int or None, default=6
        Maximum number of features, if neither `features` nor `ax` is given. None shows all.
    uncertainty : Uncertainty, default=None
        Result of `Stride.uncertainty` for the same explainer, drawn as a band. Without it, a
        Gaussian process gets a band of ±2 posterior standard deviations.
    ax : array-like of matplotlib.axes.Axes, default=None
        One Axes for each feature. If None, a new figure is created.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (n_plotted_features,)
        The axes drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
    >>> [ax.get_xlabel() for ax in sa.plots.main_effects(explanation)]
    ['a', 'b']
    """
    plotter = CurvePlotter(source, uncertainty)
    check_top(top)
    if features is None:
        features = plotter.rank_features()[: top if ax is None else np.size(ax)]
    features = [features] if isinstance(features, str) else features
    names = [plotter.find_feature_name(feature) for feature in features]
    if not names or (ax is not None and np.size(ax) < len(names)):
        raise ValueError("features must not be empty, and ax must be None or have Axes for each.")
    panels = np.ravel(_create_panels(len(names)) if ax is None else ax)[: len(names)]
    y_values = np.concatenate(list(map(plotter.draw_feature, panels, names)))
    for panel in panels:
        set_y_limits(panel, y_values)
        spec = panel.get_subplotspec()
        if spec is None or spec.is_first_col():
            plotter.set_y_label(panel)
    plotter.add_legend(panels[0])
    return panels


class CurvePlotter:
    """Draws the main effects of one source, or overlays those of several named sources."""

    feature_axis: FeatureAxis  # of the last feature drawn

    def __init__(
        self,
        source: Sources,
        uncertainty: Uncertainty | None,
        colors: Sequence[str] = style.SERIES_COLORS,
    ) -> None:
        self.is_overlay, self.uncertainty = isinstance(source, Mapping), uncertainty
        sources = source if isinstance(source, Mapping) else {None: source}
        check_series_count(len(sources))
        self.names, self.series = list(sources), list(map(PlotData, sources.values()))
        check_same_scale({name: self.series[k].scale for k, name in enumerate(sources)})
        self.colors = dict(zip(self.series, colors, strict=False))
        if uncertainty is not None and not any(map(self._find_uncertainty, self.series)):
            raise ValueError("uncertainty belongs to another explainer or output than source.")

    def find_feature_name(self, feature: Hashable) -> str:
        """Resolve a name in any source, or a position in the first."""
        if any(str(feature) in data.schema.names for data in self.series):
            return str(feature)
        schema = self.series[0].schema
        return schema.names[schema.find_feature(feature)]

    def rank_features(self) -> list[str]:
        """List the features in descending order of their largest mean |f_i| in any source."""
        means: dict[str, float] = {}
        for data in self.series:
            values = data.values[:, :_MAX_RANKING_ROWS].copy()
            subsets = [(j,) for j in range(len(data.schema.names))]
            effects = data.decomposition.compute_components(values, subsets)
            for name, mean in zip(data.schema.names, np.abs(effects).mean(axis=1), strict=True):
                means[name] = max(mean, means.get(name, 0))
        return sorted(means, key=lambda name: -means[name])

    def draw_feature(self, ax: Axes, name: str) -> list[float]:
        """Draw the feature for each source that has it. Return the y values drawn."""
        pairs = [(d, d.schema.find_feature(name)) for d in self.series if name in d.schema.names]
        feature = _merge_features([data.schema.features[j] for data, j in pairs])
        samples = [recode_feature(d.values[j], d.schema.features[j], feature) for d, j in pairs]
        axis_name = pairs[0][0].format_axis_name(pairs[0][1])
        axis = self.feature_axis = FeatureAxis(feature, axis_name, samples, HISTOGRAM_BINS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.axhline(0, color="0.6", linewidth=0.7)
        sample_ends = np.cumsum([len(sample) for sample in samples])[:-1]
        bins = np.hsplit(np.array([axis.row_bins, axis.covered_row_bins]), sample_ends)
        y_values = [0.0]
        for k, (data, index) in enumerate(pairs):
            draw_histogram(ax, axis, bins[k], self.colors[data] if self.is_overlay else None)
            offset = 0.5 * ((k + 0.5) / len(pairs) - 0.5)
            y_values += self._draw_effect(ax, axis, data, index, offset)
        axis.set_labels(ax.xaxis)
        ax.set_xlim(axis.edges[0], axis.edges[-1])
        return y_values

    def _draw_effect(
        self, ax: Axes, axis: FeatureAxis, data: PlotData, index: int, offset: float
    ) -> list[float]:
        """Draw a curve over the range, and a marker for each discrete value and point mass.

        `offset` shifts a marker by that fraction of its bin. Returns the extreme y values drawn.
        """
        color, y_values = self.colors[data], []

        def evaluate_effect(points: Floats) -> tuple[Floats, Floats | None, str | None]:
            effect, errors, label = self._compute_effect(data, index, axis.feature, points)
            y_values.extend([np.fmin.reduce(effect - errors), np.fmax.reduce(effect + errors)])
            return effect, errors if label else None, label

        if axis.range_bin_count:
            thresholds = data.decomposition.find_thresholds(index)
            x, points = select_curve_points(axis, thresholds)
            effect, errors, label = evaluate_effect(points)
            step: Any = None if thresholds is None else "post"
            ax.plot(x, effect, color=color, drawstyle="steps-post" if step else "default")
            if errors is not None:
                low, high = effect - errors, effect + errors
                ax.fill_between(x, low, high, label=label, step=step, color=color, alpha=0.25)
        # After a range, the only discrete value is missing, which follows an empty bin.
        discrete = slice(axis.range_bin_count + 1 if axis.range_bin_count else 0, None)
        if len(points := axis.points[discrete]):
            effect, errors, label = evaluate_effect(points)
            x = axis.centers[discrete] + (0 if axis.range_bin_count else offset)
            label = None if axis.range_bin_count else label  # the curve's band has the label
            ax.errorbar(x, effect, errors, fmt="o", color=color, label=label)
        if len(bins := axis.mass_bins):
            effect, errors, _ = evaluate_effect(axis.points[bins])
            starts, ends = axis.edges[bins], axis.edges[bins + 1]
            x = axis.centers[bins] + offset * (ends - starts)
            ax.errorbar(x, effect, errors, [x - starts, ends - x], fmt="o", color=color)
        return y_values

    def _compute_effect(
        self, data: PlotData, index: int, merged: Feature, points: Floats
    ) -> tuple[Floats, Floats, str | None]:
        """Compute f_i at `points` (n_points,), which are in the encoding of `merged`.

        Also returns the band's half-width at each point and its label, or zeros and None.
        """
        schema, subsets, feature = data.schema, [(index,)], data.schema.features[index]
        codes = recode_feature(points, merged, feature)
        values = build_grid_rows(schema, data.values, {index: codes})
        if isinstance(merged, Group) and isinstance(feature, Group):
            schema.set_feature(values, index, codes, recode_members(points, merged, feature))
        effect = data.decomposition.compute_components(values, subsets)[0]
        if feature.kind == "categorical":  # a category that only another source has is not drawn
            effect = np.where(codes == UNSEEN_CODE, np.nan, effect)
        if uncertainty := self._find_uncertainty(data):
            half_widths = uncertainty.compute_half_widths(values, subsets)[0]
            return effect, half_widths, f"{100 * uncertainty.level:g}% band"
        if (std := data.decomposition.compute_component_std(values, subsets)) is not None:
            return effect, 2 * std[0], "±2 sd"
        return effect, np.zeros(len(points)), None

    def _find_uncertainty(self, data: PlotData) -> Uncertainty | None:
        """Select the output of `uncertainty` that has the decomposition of `data`, if any."""
        if self.uncertainty is not None:
            for label, decomposition in self.uncertainty.fitted.decompositions.items():
                if decomposition is data.decomposition:
                    return self.uncertainty[label]
        return None

    def set_y_label(self, ax: Axes) -> None:
        output_names = {data.output_name for data in self.series}
        output_name = output_names.pop() if len(output_names) == 1 else "output"
        ax.set_ylabel(f"Main effect on the\n{output_name}", **style.get_text_options())

    def add_legend(self, ax: Axes) -> None:
        handles, labels = ax.get_legend_handles_labels()
        bands = dict(zip(labels, handles, strict=True))  # one for each distinct label
        names = self.names if self.is_overlay else []
        lines = [Line2D([], [], color=color) for color in style.SERIES_COLORS[: len(names)]]
        if lines or bands:
            style.add_legend(ax, [*lines, *bands.values()], [*names, *bands])


def _merge_features(features: Sequence[Feature]) -> Feature:
    """Return the first of `features`, extended with the categories that only the others have."""
    first = features[0]
    if any((other.kind, other.columns) != (first.kind, first.columns) for other in features):
        raise ValueError(
            f"{first.name!r} has another kind or other columns in one of these explanations, so "
            "its curves cannot share an axis."
        )
    if isinstance(first, Group):
        return first
    categories = dict.fromkeys(category for feature in features for category in feature.categories)
    return replace(first, categories=tuple(categories))


def select_curve_points(
    axis: FeatureAxis, thresholds: Floats | None, count: int = _CURVE_POINTS
) -> tuple[Floats, Floats]:
    """Select x coordinates and the encoded value to evaluate for each, both (n_points,).

    With `thresholds`, each coordinate starts a step, and its value lies within that step.
    """
    low, high = axis.curve_range
    if thresholds is None:
        points = np.linspace(low, high, count)
        return axis.to_coordinates(points), points
    if axis.is_integer:  # puts each integer in the middle of its step rather than at an end
        thresholds = np.unique(np.floor(thresholds) + 0.5)
    edges = np.concatenate([[low], thresholds[(thresholds > low) & (thresholds < high)], [high]])
    if len(edges) > _MAX_STEPS:
        edges = np.linspace(low, high, _MAX_STEPS)
    points = np.floor(edges[1:]) if axis.is_integer else (edges[:-1] + edges[1:]) / 2
    return axis.to_coordinates(edges), np.append(points, points[-1])


def draw_histogram(ax: Axes, axis: FeatureAxis, bins: Array, color: str | None) -> None:
    """Draw a gray histogram, or a translucent one in `color`, with darker bars for point masses.

    `bins` (2, n_rows) holds one source's `row_bins` and `covered_row_bins`.
    """
    widths = np.diff(axis.edges) * (1 if axis.range_bin_count else 0.7)
    density, covered = (np.bincount(row[row >= 0], minlength=len(widths)) / widths for row in bins)
    is_mass = np.isin(np.arange(len(widths)), axis.mass_bins)
    regular = np.where(is_mass, covered, density)
    # The bars of point masses are clipped, so that they do not flatten the regular ones.
    masses = np.minimum(density * is_mass, _MAX_MASS_RATIO * regular.max() or np.inf)
    layers = [(regular, widths, "0.82", 0.2), (masses, 0.7 * widths, "0.55", 0.45)]
    for densities, bar_widths, gray, alpha in layers[: 1 + bool(is_mass.any())]:
        heights = 0.16 * densities / (max(regular.max(), masses.max()) or 1)
        # One outline is much faster to build than a patch for each bar.
        edges = (axis.centers[:, None] + np.outer(bar_widths, [-0.5, 0.5])).ravel()
        outline = np.column_stack([heights, np.zeros(len(heights))]).ravel()[:-1]
        patch = StepPatch(outline, edges, transform=ax.get_xaxis_transform(), fill=True)
        patch.set(color=color or gray, alpha=alpha if color else 1, linewidth=0)
        ax.add_artist(patch)


def _create_panels(count: int) -> Array:
    import matplotlib.pyplot as plt

    column_count = 2 if count == 4 else min(count, 3)
    row_count = -(-count // column_count)
    size = (0.4 + 3.6 * column_count, 3.1 * row_count)
    panels = np.ravel(plt.subplots(row_count, column_count, figsize=size, layout="constrained")[1])
    for unused in panels[count:]:
        unused.remove()
    return panels


def set_y_limits(ax: Axes, y_values: Sequence[float] | Floats) -> None:
    low, high = np.nanmin(y_values), np.nanmax(y_values)
    span = high - low or 1.0
    ax.set_ylim(low - 0.28 * span, high + 0.08 * span)  # the histogram stays below the curve
