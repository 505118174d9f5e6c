"""Plot one row's attributions as steps from the baseline to the model's output."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.special import expit

from stride_anova._typing import Floats, Subset
from stride_anova.analyses.indexing import find_row_positions
from stride_anova.analyses.summary import describe_output, format_count
from stride_anova.analyses.values import decode_row_values, format_value
from stride_anova.explanation import Explanation
from stride_anova.plots import style
from stride_anova.plots.style import BLUE, GRAY, PALE_BLUE, PALE_RED, RED
from stride_anova.plots.validation import check_top, check_type

_MIN_STEP_FRACTION = 1e-4  # of the largest step; a smaller step gets no bar of its own
_NAME_WIDTH, _VALUE_WIDTH = 26, 36  # characters


class _Step(NamedTuple):
    name: str
    size: float
    color: str


def waterfall(
    explanation: Explanation,
    row: Hashable = None,
    *,
    label: Hashable = None,
    components: bool = False,
    top: int | None = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot one row's attributions as steps from the baseline to the model's output.

    Parameters
    ----------
    explanation : Explanation
        Explanation of one output.
    row : int or hashable, default=None
        Position of the row if an integer, and otherwise its label. The default is the first row.
    label : hashable, default=None
        Label of the row, for an index of integers. Pass either `row` or `label`.
    components : bool, default=False
        Whether the steps are main effects and interactions instead of attributions.
    top : int or None, default=10
        Maximum number of steps to show. The others are summed in one more. None shows all.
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
    >>> ax = sa.plots.waterfall(explanation, 1)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a = -1', 'b = 1']
    """
    check_type(explanation, Explanation, "explainer.explain(X)")
    check_top(top)
    position = _find_position(explanation.index, row, label)
    selected, scale = explanation.iloc[position], explanation.scale
    result, steps = selected.single_output, _compute_steps(selected, components, top)
    start, output = result.baseline, result.output[0]
    total = start + sum(step.size for step in steps)
    end_name, end = ("reconstruction", total) if np.isnan(output) else ("output", output)
    if abs(end - total) > _MIN_STEP_FRACTION * max((abs(step.size) for step in steps), default=0):
        name = "unlisted interactions" if result.decomposition.is_exact else "residual"
        steps.append(_Step(name, end - total, GRAY))

    ax = style.prepare_bar_axes(ax, [step.name for step in steps], _NAME_WIDTH + _VALUE_WIDTH + 3)
    _draw_steps(ax, start, steps)
    start_line = ax.axvline(start, color="0.5", linestyle=":", zorder=0.9)
    end_line = ax.axvline(end, color="0.2", linewidth=0.8, zorder=0.9)
    pale = [Patch(color=step.color) for step in steps if step.color in (PALE_RED, PALE_BLUE)][:1]
    labels = [_format_total("baseline", start, scale), _format_total(end_name, end, scale)]
    labels += ["pale: interaction"] * len(pale)
    ax.set_ylim(top=-2.3 - 0.8 * len(pale))  # leaves space for the legend
    style.add_legend(ax, [start_line, end_line, *pale], labels, loc="upper center", framealpha=1)
    output_name = style.shorten_name(describe_output(scale, explanation.labels[0]), 60)
    ax.set_xlabel(output_name[0].upper() + output_name[1:], **style.get_text_options())
    style.set_title(ax, format_row_title(explanation.index, position))
    return ax


def _find_position(index: pd.Index, row: Hashable, label: Hashable) -> int:
    if row is not None and label is not None:
        raise ValueError(f"Pass either row or label, not both row={row!r} and label={label!r}.")
    if label is None and (row is None or isinstance(row, int | np.integer)):
        if not -len(index) <= (position := int(row or 0)) < len(index):
            raise ValueError(
                f"row is a position from 0 to {len(index) - 1}, not {row!r}. "
                f"For the row with that label, pass label={row!r}."
            )
        return position % len(index)
    label = row if label is None else label
    if len(positions := find_row_positions(index, label, by_label=True)) > 1:
        raise ValueError(f"{len(positions):,} rows have the label {label!r}. Pass a position.")
    return int(positions[0])


def format_row_title(index: pd.Index, position: int) -> str:
    """Name a row by its label and by its position, unless the two are the same."""
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return f"Row {position}"
    label = index[position : position + 1].tolist()[0]
    name = "label" if index.name is None else style.shorten_name(index.name, 20)
    title = f"Row with {name} {style.shorten_name(label, 40)}"
    return title if len(index) == 1 else f"{title} (at position {position})"


def _compute_steps(row: Explanation, components: bool, top: int | None) -> list[_Step]:
    """List the largest attributions or components of one row, and then the sum of the others."""
    decomposition, values = row.single_output.decomposition, row.rows.read_all()
    if components:
        subsets = list(decomposition.subsets)
        sizes = decomposition.compute_components(values, subsets)[:, 0]
    else:
        subsets = [(j,) for j in range(decomposition.n_features)]
        sizes = row.single_output.attributions[:, 0]
    order = np.argsort(-np.abs(sizes), kind="stable")[: np.count_nonzero(sizes)]
    steps = []
    for k in order[np.abs(sizes[order]) >= _MIN_STEP_FRACTION * np.abs(sizes).max()][:top]:
        positive, negative = (RED, BLUE) if len(subsets[k]) == 1 else (PALE_RED, PALE_BLUE)
        name = _format_step_name(row, subsets[k], values)
        steps.append(_Step(name, sizes[k], positive if sizes[k] > 0 else negative))
    if len(remaining := order[len(steps) :]):
        name = format_count(len(remaining), "other component" if components else "other feature")
        steps.append(_Step(name, sizes[remaining].sum(), "0.8"))
    return steps


def _format_step_name(row: Explanation, subset: Subset, values: Floats) -> str:
    names = style.shorten_names(row.schema.names, max(8, min(_NAME_WIDTH, 48 // len(subset))))
    if len(subset) > 1:
        return " × ".join(names[j] for j in subset)
    value = format_value(decode_row_values(row, subset[0], values, np.zeros(1, int))[0])
    # Truncating a list in the middle would join the digits of two numbers, so it loses its end.
    if len(value) > _VALUE_WIDTH and ", " in value[: _VALUE_WIDTH - 1]:
        value = value[: _VALUE_WIDTH - 1].rpartition(", ")[0] + ", …"
    return f"{names[subset[0]]} = {style.shorten_name(value, _VALUE_WIDTH)}"


def _draw_steps(ax: Axes, baseline: float, steps: list[_Step]) -> None:
    sizes = [step.size for step in steps]
    y, totals = np.arange(len(sizes)), baseline + np.cumsum([0, *sizes])
    style.draw_bars(ax, y, sizes, 0.7, [step.color for step in steps], totals[:-1])
    ax.vlines(totals[1:-1], y[:-1] - 0.35, y[1:] + 0.35, color="0.4", linewidth=0.6)
    for k, size in enumerate(sizes):
        text = f"{size:+,.0f}" if 1e3 <= abs(size) < 1e9 else f"{size:+.3g}"
        style.annotate_number(ax, (totals[k] + max(size, 0), k), text)
    span = np.ptp(totals) or abs(baseline) or 1.0
    ax.set_xlim(totals.min() - 0.05 * span, totals.max() + 0.22 * span)


def _format_total(name: str, value: float, scale: str) -> str:
    """Format a legend label. Log-odds are followed by their probability."""
    text = f"{value:.3g} (p = {expit(value):.3g})" if scale == "log-odds" else format_value(value)
    return f"{name} {text}".replace("-", "−")
