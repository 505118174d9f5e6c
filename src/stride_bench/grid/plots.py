"""The benchmark's plots, each as PNG and PDF."""

from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from stride_bench.grid import formatting, paper
from stride_bench.runner.job import Job

Styles = dict[str, dict[str, Any]]

# Okabe and Ito's colour-blind-safe palette, extended. Each method also has its own marker.
COLOURS = ["#0072B2", "#56B4E9", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#882255", "#999933"]
MARKERS = "osD^vPXph*"
DATASET_PLOTS = {
    "speedup": (
        "Speed-up over TreeSHAP",
        {"speedup": "To the attributions", "with_components_speedup": "With the listed components"},
    ),
    "fidelity": (
        "Fidelity of the listed components",
        {"r2": "R² on the explained rows", "heldout_r2": "R² on held-out rows"},
    ),
    "spearman": (
        "Agreement with TreeSHAP's ranking of features",
        {"spearman_main": "Spearman, main effects", "spearman_total": "Spearman, Shapley values"},
    ),
}
# Sizes are in inches. The width is that of a paper's text, so the fonts need no scaling.
WIDTH, LINE_HEIGHT, CHARACTER_WIDTH = 7, 0.18, 0.07
NOTE_LINE_LENGTH = 115
STYLE: Any = {
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a data set's label may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#dddddd",
}


def run(job: Job) -> None:
    scores = pd.read_parquet(job.input("scores"))
    with rc_context(STYLE):
        for name, paths in job.outputs.items():
            if name in DATASET_PLOTS:
                figure = plot_by_dataset(scores, *DATASET_PLOTS[name])
            else:
                figure = plot_error_against_time(scores)
            for path in paths:
                figure.savefig(path, dpi=150)


def plot_by_dataset(scores: pd.DataFrame, title: str, panels: dict[str, str]) -> Figure:
    """Draw each seed as a dot, by data set and method, with the paper's value."""
    labels = scores.groupby("dataset", sort=False)["label"].first()
    plotted = scores[scores["method"] != "treeshap"].dropna(subset=list(panels), how="all")
    styles = {
        name: s for name, s in _assign_styles(scores).items() if name in set(plotted["method"])
    }
    notes = [f"Small marks are seeds ({scores['seed'].nunique()}) and large ones their mean."]
    has_paper = formatting.is_paper_model(scores) and labels.index.isin(paper.FIGURES.index).any()
    paper_style = {"the paper": {"color": "black", "marker": "|"}} if has_paper else {}
    notes += formatting.describe_subset(scores) if has_paper else []
    notes += _describe_timings(scores) if "speedup" in panels else []
    names = [fill(label, 20) for label in labels]
    max_label_length = max(len(line) for name in names for line in name.splitlines())
    height = max(1.2, len(labels) * max(0.36, 0.075 * len(styles)))
    figure = _create_figure(
        scores,
        title,
        styles | paper_style,
        notes,
        height,
        left=0.25 + CHARACTER_WIDTH * max_label_length,
    )

    axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for ax, (metric, heading) in zip(axes, panels.items(), strict=True):
        _draw_seeds(ax, plotted, metric, labels.index, styles)
        if has_paper and metric in paper.FIGURES:
            values = paper.FIGURES[metric].reindex(labels.index)
            ax.plot(values, range(len(labels)), "k|", markersize=16, markeredgewidth=1.5)
        for row in range(0, len(labels), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", zorder=0)
        ax.set_xlabel(heading)
        ax.grid(axis="x")
        ax.tick_params(axis="y", length=0)
    for ax in axes if "speedup" in panels else ():
        _format_ratio_axis(ax, max_decades=2.5)
    axes[0].set_yticks(range(len(labels)), names)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def plot_error_against_time(scores: pd.DataFrame) -> Figure:
    styles = _assign_styles(scores)
    games = scores.groupby("method")["game"].first()
    notes = [
        "Small marks are data sets, and large ones the median time and mean error over them. "
        "Each method's error is against the exact values of the game in brackets.",
        *_describe_timings(scores),
    ]
    legend = {f"{name} ({games[name]})": style for name, style in styles.items()}
    figure = _create_figure(
        scores, "Attribution error against time", legend, notes, height=3, left=0.75
    )
    ax = figure.subplots()
    for method, cells in scores.groupby("method", sort=False):
        times = np.exp(-np.log(cells["speedup"]).groupby(cells["dataset"]).mean())
        errors = cells.groupby("dataset")["error"].mean(skipna=False)
        ax.plot(times, errors, ls="", ms=3.5, mew=0, alpha=0.55, **styles[method])
        ax.plot(times.median(), errors.mean(), ms=9, mec="white", zorder=3, **styles[method])
    _format_ratio_axis(ax, max_decades=4)
    ax.set(xlabel="Time to the attributions / TreeSHAP's time", ylabel="Attribution error")
    ax.set_ylim(top=max(ax.get_ylim()[1], 0.05), bottom=-0.04 * max(ax.get_ylim()[1], 0.05))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.grid()
    return figure


def _assign_styles(scores: pd.DataFrame) -> Styles:
    methods = [name for name in scores["method"].unique() if name != "treeshap"]
    styles = {
        name: {"color": colour, "marker": marker}
        for name, colour, marker in zip(methods, cycle(COLOURS), cycle(MARKERS))
    }
    return styles | {"treeshap": {"color": "#444444", "marker": "d"}}


def _describe_timings(scores: pd.DataFrame) -> list[str]:
    has_marks = bool(formatting.describe_marks(scores))
    marks = ["Some times were measured under different conditions: see Table 1."] * has_marks
    return formatting.describe_extrapolations(scores) + marks


def _create_figure(
    scores: pd.DataFrame, title: str, legend: Styles, notes: list[str], height: float, left: float
) -> Figure:
    """Create a figure with its title, legend and notes, and space for axes of `height` inches.

    The margins are computed here, because matplotlib's layout engine would triple the time.
    """
    versions = formatting.describe_peer_versions(scores)
    text = fill(
        " ".join([f"Model: {formatting.describe_model(scores)}.", *notes, versions]),
        NOTE_LINE_LENGTH,
    )
    legend_columns = max(1, int(WIDTH / (0.6 + CHARACTER_WIDTH * max(map(len, legend), default=0))))
    text_height = 0.1 + 0.8 * LINE_HEIGHT * len(text.splitlines())
    bottom = text_height + 0.65 + LINE_HEIGHT * np.ceil(len(legend) / legend_columns)
    total_height = bottom + height + 0.4
    figure = Figure(figsize=(WIDTH, total_height))
    figure.subplots_adjust(
        left / WIDTH, bottom / total_height, 0.97, 1 - 0.4 / total_height, wspace=0.08
    )
    figure.suptitle(title, y=1 - 0.1 / total_height, fontweight="bold")
    figure.text(0.5, 0.05 / total_height, text, ha="center", va="bottom", fontsize=7.5)
    figure.legend(
        [Line2D([], [], ls="", markersize=7, **style) for style in legend.values()],
        list(legend),
        loc="lower center",
        bbox_to_anchor=(0.5, (text_height - 0.05) / total_height),
        ncols=legend_columns,
        frameon=False,
        handletextpad=0.2,
        columnspacing=1.2,
    )
    return figure


def _draw_seeds(
    ax: Axes, scores: pd.DataFrame, metric: str, datasets: pd.Index, styles: Styles
) -> None:
    # One very negative R² would compress the axis.
    lower_limit = 0 if metric.endswith("r2") else -np.inf
    for index, (method, style) in enumerate(styles.items()):
        cells = scores[scores["method"] == method]
        values, offset = cells[metric], 0.85 * ((index + 0.5) / len(styles) - 0.5)
        rows = datasets.get_indexer(cells["dataset"]) + offset
        if metric.endswith("speedup"):
            means = np.exp(np.log(values).groupby(cells["dataset"]).mean())
        else:
            means = values.groupby(cells["dataset"]).mean(skipna=False)
        ax.plot(values.clip(lower=lower_limit), rows, ls="", ms=2.5, mew=0, alpha=0.55, **style)
        mean_positions = np.arange(len(datasets)) + offset
        means = means.where(means >= lower_limit).reindex(datasets)
        ax.plot(means, mean_positions, ls="", ms=6, mec="white", mew=0.5, **style)
        if (is_below := (values < lower_limit).to_numpy()).any():
            ax.plot([lower_limit] * is_below.sum(), rows[is_below], "<", color=style["color"])
            ax.set_title("◀ marks a seed below 0", fontsize="small", loc="left", pad=2)


def _format_ratio_axis(ax: Axes, max_decades: float) -> None:
    """An axis that spans less than `max_decades` also gets ticks at 3, 30 and so on."""
    ax.axvline(1, color="grey", linestyle="--", linewidth=1)
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(
        LogLocator(subs=(1, 3) if decades < max_decades else (1,), numticks=20)
    )
    ax.xaxis.set_major_formatter("{x:,g}×")
    ax.xaxis.set_minor_locator(NullLocator())
