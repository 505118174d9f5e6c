"""The scaling study's tables and plot."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.versions import describe_versions

METHODS = {
    "stride": ("STRIDE", "#0072B2"),
    "treeshap": ("TreeSHAP", "#444444"),
    "woodelf": ("woodelf", "#CC79A7"),
}
AXES = {"rows": "Rows", "features": "Features", "order": "Largest order of interaction"}
# A process reuses the memory that it has freed, so a smaller rise than this cannot be measured.
MIN_MEASURABLE_MB = 1


def run(job: Job) -> None:
    stride, two_cores = (pd.read_parquet(job.input(name)) for name in ("stride", "two_cores"))
    measured = pd.concat(
        [stride, *map(pd.read_parquet, job.inputs.get("peers", []))], ignore_index=True
    )
    settings = job.settings
    forest = ", ".join(f"{key}={value}" for key, value in settings["forest"].items())
    description = (
        f"Synthetic data and a random forest classifier ({forest}). One thread. "
        f"A method is stopped at {settings['cap_seconds']} s, and not tried on anything larger."
    )
    _plot_scaling(measured, settings, description).savefig(job.output("plot"), dpi=120)
    _write_size_table(job.outputs["sizes"], measured, description)
    _write_largest_table(job.outputs["largest"], stride, two_cores)


def _write_size_table(paths: list[Path], measured: pd.DataFrame, description: str) -> None:
    values = measured.drop(columns="checksum")
    formatted = pd.DataFrame(
        {
            "Method": values["method"].map(lambda method: METHODS[method][0]),
            "Varying": values["axis"],
            "Rows": values["rows"].map("{:,}".format),
            "Features": values["features"].map("{:,}".format),
            "Order": values["order"].map(str).where(values["method"] == "stride"),
            "Seconds": values["seconds"].map("{:.3g}".format).where(values["finished"], "stopped"),
            "Peak MB": values["peak_mb"].map("{:,.0f}".format, na_action="ignore"),
            "Held-out R²": values["heldout_r2"].map("{:.3f}".format, na_action="ignore"),
        }
    )
    memory_note = (
        "Peak memory is the rise in resident memory, so it includes the result but not the input."
    )
    write_table(
        paths,
        values,
        formatted,
        title="Scaling on synthetic data",
        notes=[description, memory_note, _describe_conditions(measured)],
    )


def _describe_conditions(measured: pd.DataFrame) -> str:
    """The methods are timed in separate jobs, which may be from different days."""
    medians = 1000 * measured.groupby("method", sort=False)["calibration_seconds"].median()
    calibrations = ", ".join(f"{ms:.2f} ms for {METHODS[name][0]}" for name, ms in medians.items())
    contended_count = measured["is_contended"].eq(True).sum()
    return (
        f"The calibration workload took {calibrations}. "
        f"Timings under CPU contention: {contended_count}. "
        + describe_versions("shap", "woodelf-explainer")
    )


def _write_largest_table(paths: list[Path], stride: pd.DataFrame, two_cores: pd.DataFrame) -> None:
    by_rows, parallel = stride[stride["axis"] == "rows"], two_cores.iloc[0]
    serial = by_rows.set_index("rows").reindex([parallel["rows"]]).iloc[0]
    growth = 10 ** (np.log(by_rows["seconds"]).diff() / np.log(by_rows["rows"]).diff()).max()
    values = {
        "rows": parallel["rows"],
        "features": parallel["features"],
        "threads": parallel["threads"],
        "tenfold_growth": growth,
        "seconds": serial["seconds"],
        "first_seconds": serial["first_seconds"],
        "threaded_seconds": parallel["seconds"],
        "speedup": serial["seconds"] / parallel["seconds"],
        "equal": bool(serial["checksum"] == parallel["checksum"]),
        "working_mb": max(serial["peak_mb"] - serial["result_mb"], 0),
        "threaded_working_mb": max(parallel["peak_mb"] - parallel["result_mb"], 0),
    }
    threaded = f"on {parallel['threads']} threads"
    formatted = {
        "Largest time ratio for ten times the rows": f"{growth:.1f}",
        "Seconds on one thread": f"{values['seconds']:.3g}",
        "Seconds on one thread, the first time": f"{values['first_seconds']:.3g}",
        f"Seconds {threaded}": f"{values['threaded_seconds']:.3g}",
        f"Speed-up {threaded}": f"{values['speedup']:.2f}×",
        "The attributions are equal, bit for bit": "yes" if values["equal"] else "no",
        "MB beyond input and result, on one thread": f"{values['working_mb']:,.0f}",
        f"MB beyond input and result, {threaded}": f"{values['threaded_working_mb']:,.0f}",
    }
    shape = f"{parallel['rows']:,} rows × {parallel['features']:,} features"
    write_table(
        paths,
        pd.DataFrame([values]),
        pd.DataFrame(formatted.items(), columns=["Measure", "Value"]),
        title=f"STRIDE on {shape} of synthetic data",
        notes=[] if by_rows["finished"].all() and parallel["finished"] else ["A run was stopped."],
    )


def _plot_scaling(measured: pd.DataFrame, settings: dict[str, Any], description: str) -> Figure:
    figure = Figure(figsize=(11, 7), layout="constrained")
    grid = figure.subplots(2, len(AXES), sharex="col", sharey="row")
    for (time_ax, memory_ax), (axis, label) in zip(grid.T, AXES.items(), strict=True):
        _draw_panels(time_ax, memory_ax, measured, axis, settings)
        fixed = settings["base"] | {axis: None}
        templates = {"rows": "{:,} rows", "features": "{:,} features", "order": "order {}"}
        title = ", ".join(templates[key].format(fixed[key]) for key in AXES if key != axis)
        time_ax.set_title(title, fontsize="medium")
        sizes = measured.loc[measured["axis"] == axis, "size"].unique()
        memory_ax.set(xlabel=label, xscale="linear" if axis == "order" else "log")
        memory_ax.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize="small")
    for ax in grid.flat:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:,g}")
        ax.minorticks_off()
        ax.grid(color="#e5e5e5")
        ax.spines[["top", "right"]].set_visible(False)
    grid[0, 0].set_ylabel("Seconds")
    grid[1, 0].set_ylabel(
        f"Peak MB beyond the input\n(less than {MIN_MEASURABLE_MB} is drawn as {MIN_MEASURABLE_MB})"
    )
    figure.suptitle("Time and memory on synthetic data", fontweight="bold")
    marker_note = "▲ marks a stopped run. Dashed methods have no order to set."
    legend = grid[0, 0].get_legend_handles_labels()
    style: dict[str, Any] = {"ncols": 3, "frameon": False, "title_fontsize": "small"}
    figure.legend(
        *legend, loc="outside lower center", title=f"{description}\n{marker_note}", **style
    )
    return figure


def _draw_panels(
    time_ax: Axes, memory_ax: Axes, measured: pd.DataFrame, axis: str, settings: dict[str, Any]
) -> None:
    for method, method_runs in measured.groupby("method", sort=False):
        name, colour = METHODS[method]
        method_runs = method_runs.assign(
            peak_mb=method_runs["peak_mb"].clip(lower=MIN_MEASURABLE_MB)
        )
        runs = method_runs[method_runs["axis"] == axis]
        base = method_runs[
            (method_runs[list(AXES)] == pd.Series(settings["base"])[list(AXES)]).all(axis=1)
        ]
        for ax, column in ((time_ax, "seconds"), (memory_ax, "peak_mb")):
            ax.plot(runs["size"], runs[column], "o-", color=colour, label=name)
            if runs.empty and not base.empty:
                ax.axhline(base[column].iloc[0], color=colour, linestyle="--")
        stopped = runs.loc[~runs["finished"], "size"]
        time_ax.plot(stopped, [settings["cap_seconds"]] * len(stopped), "^", color=colour)
