"""The table of costs at equal error, and the plot of error against cost."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.versions import describe_versions
from stride_bench.studies.models.cost.case import FAMILIES, SVM_ROWS, TRAINING_ROWS

DEFAULT_TOLERANCE = 0.05
COLUMNS = {
    "plain_error": ("Not completed", "{:.1%}"),
    "error": ("Error", "{:.1%}"),
    "stated_error": ("Stated", "{:.1%}"),
    "covered": ("Within 2 s.e.", "{:.0%}"),
    "model_rows": ("Model rows", "{:,.0f}"),
    "peer_model_rows": ("Best peer's", "{:,.0f}"),
    "rows_ratio": ("Fewer rows", "{:,.1f}×"),
    "seconds": ("Seconds", "{:,.1f}"),
    "peer_seconds": ("Fastest peer's", "{:,.0f}"),
    "time_ratio": ("Faster", "{:,.1f}×"),
}
STYLES = {
    "STRIDE": {"color": "#0072B2", "marker": "o", "linestyle": "-"},
    "shap Permutation": {"color": "#D55E00", "marker": "s", "linestyle": ""},
    "shap Kernel": {"color": "#E69F00", "marker": "^", "linestyle": ""},
    "shapiq KernelSHAP": {"color": "#009E73", "marker": "x", "linestyle": ""},
}


def compare_at_equal_error(
    stride: pd.DataFrame, peers: pd.DataFrame, times: pd.DataFrame
) -> dict[str, Any]:
    """Scale each peer's cost at each budget to STRIDE's error as 1 / error². Take the minimum."""
    default = stride[stride["tolerance"] == DEFAULT_TOLERANCE].iloc[0]
    stride_time = times[times["method"] == "STRIDE"].iloc[0]
    speeds = times.assign(per_model_row=times["seconds"] / times["model_rows"])
    keys = ["method", "per_feature", "budget"]
    peers = peers.merge(speeds[[*keys, "per_model_row"]], on=keys)
    required_rows = peers["model_rows"] * (peers["error"] / default["error"]) ** 2
    seconds = required_rows * peers["per_model_row"] * stride_time["rows"]
    model_rows = stride_time["model_rows"] / stride_time["rows"]
    return {
        "rows": stride_time["rows"],
        "plain_error": stride.loc[stride["tolerance"].isna(), "error"].item(),
        **default[["error", "stated_error", "covered"]],
        "model_rows": model_rows,
        "peer_model_rows": required_rows.min(),
        "rows_ratio": required_rows.min() / model_rows,
        "seconds": stride_time["seconds"],
        "peer_seconds": seconds.min(),
        "time_ratio": seconds.min() / stride_time["seconds"],
        "best_peer": peers["method"][required_rows.idxmin()],
        "fastest_peer": peers["method"][seconds.idxmin()],
    }


def run(job: Job) -> None:
    settings, records, points = job.settings, [], []
    cases = product(settings["labels"], (FAMILIES[name] for name in settings["families"]))
    files = zip(*(job.inputs[name] for name in ("stride", "peers", "times")), strict=True)
    for (label, family), paths in zip(cases, files, strict=True):
        stride, peers, times = map(pd.read_parquet, paths)
        records.append(
            {"family": family, "label": label} | compare_at_equal_error(stride, peers, times)
        )
        points.append(pd.concat([stride, peers]).assign(family=family, label=label))
    values = pd.DataFrame(records)
    median = values[list(COLUMNS)].median().to_dict() | {"family": "Median", "label": ""}
    values = pd.concat([values, pd.DataFrame([median])], ignore_index=True)
    formatted = pd.DataFrame({"Model": values["family"], "Data set": values["label"]})
    for column, (heading, template) in COLUMNS.items():
        formatted[heading] = values[column].map(template.format)
    counts = " or ".join(f"{count:,.0f}" for count in values["rows"].dropna().unique())
    notes = [
        f"STRIDE, with its defaults, is fitted on up to {TRAINING_ROWS:,} training rows and "
        f"explains {counts} test rows. Model rows are for each explained row, and seconds for all "
        "of them, on one thread. Both include the fit, and the training of any surrogate.",
        f"Errors are measured on the first {settings['scored_rows']} of those rows, against two "
        "independent runs of plain permutation sampling. Stated is explanation.error.",
        "The peers are shap's PermutationExplainer and KernelExplainer, and shapiq's KernelSHAP "
        "with paired sampling. Their costs are estimates: each ran at several budgets, its cost "
        "at each was scaled to STRIDE's error as 1 / error², and the lowest is shown. Their "
        f"seconds per model row were timed on {settings['timed_rows']} of the explained rows.",
        f"The SVM is trained on {SVM_ROWS:,} rows. The stack joins an MLP, boosted trees and a "
        "linear model. On a regression data set, the boosted classifier predicts whether the "
        "target is above its median. STRIDE calls the boosted trees through its compiled "
        "evaluator, and those rows count too.",
        describe_versions("shap", "shapiq"),
    ]
    if settings["completed_rows"] < values["rows"].max():
        notes[0] += (
            f" Completion ran on a subset of {settings['completed_rows']:,} of the rows, and its "
            "cost was scaled up to all of them."
        )
    title = "Cost at equal attribution error"
    write_table(job.outputs["table"], values, formatted, title=title, notes=notes)
    all_points = pd.concat(points, ignore_index=True)
    all_points.to_parquet(job.output("points"), index=False)
    with rc_context({"text.parse_math": False}):
        _plot_costs(all_points, settings["scored_rows"]).savefig(job.output("plot"), dpi=110)


def _plot_costs(points: pd.DataFrame, scored_rows: int) -> Figure:
    labels, families = points["label"].unique(), points["family"].unique()
    size = (max(8, 1 + 2.9 * len(families)), 1.6 + 2.2 * len(labels))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(labels), len(families), sharex=True, sharey=True, squeeze=False)
    for ax, (label, family) in zip(np.ravel(axes), product(labels, families), strict=True):
        panel_points = points[(points["label"] == label) & (points["family"] == family)]
        ax.axhline(DEFAULT_TOLERANCE, color="grey", linewidth=0.8, linestyle="--")
        for method, style in STYLES.items():
            method_points = panel_points[panel_points["method"] == method]
            ax.plot(
                method_points["model_rows"],
                method_points["error"],
                label=method,
                markersize=5,
                **style,
            )
        ax.set(xscale="log", yscale="log", yticks=[0.01, 0.02, 0.05, 0.1, 0.2, 0.4])
        ax.set_title(f"{family}\n{label}", fontsize=9)
        ax.yaxis.set(major_formatter=PercentFormatter(1, 0), minor_formatter=NullFormatter())
        ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        ax.grid(color="#e5e5e5")
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[-1]:
        ax.set_xlabel("Model rows for each explained row")
    figure.supylabel(f"Attribution error on {scored_rows} rows", fontsize=10)
    figure.suptitle(
        "Error against cost (lower left is better)\n"
        "STRIDE, with its fit: not completed, then at tolerances of 20%, 10% and 5%"
    )
    legend = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(STYLES), frameon=False)
    return figure
