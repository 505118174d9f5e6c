"""The benchmark's tables, each built by one function from the cells' scores."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stride_bench.grid import formatting, paper
from stride_bench.grid.formatting import (
    CLOCKS_NOTE,
    ERROR_NOTE,
    FIDELITY_NOTE,
    HEADINGS,
    format_column,
)
from stride_bench.grid.intervals import Estimate, estimate_mean_of_means, estimate_statistic
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.timing import is_marked

GROUP_KEYS = ["method", "kind", "package", "game", "dataset", "label", "task", "features"]
# Maps the prefix of each clock's columns to its name in headings.
CLOCKS = {"": "to attributions", "with_components_": "with components"}


class Table(NamedTuple):
    title: str
    values: pd.DataFrame
    formatted: pd.DataFrame
    notes: list[str]


def summarize_seeds(scores: pd.DataFrame, metrics: Iterable[str] = HEADINGS) -> pd.DataFrame:
    """Return the mean, interval and sd over seeds, for each method and data set.

    Times and speed-ups have geometric means, so that a row's times divide to its speed-up. A metric
    that is NaN for one seed has a NaN mean.
    """
    rows = []
    for _, method_scores in scores.groupby("method", sort=False):
        for keys, cells in method_scores.groupby(GROUP_KEYS, sort=False, dropna=False):
            row = dict(zip(GROUP_KEYS, keys, strict=True))
            row |= {"seeds": len(cells), **_summarize_marks(cells)}
            for name in metrics:
                values = cells[name].to_numpy()
                is_geometric = name.endswith(("seconds", "speedup"))
                mean = estimate_mean_of_means([np.log(values) if is_geometric else values])
                row |= _flatten_estimate(name, mean.exponentiate() if is_geometric else mean)
                row[f"{name}_sd"] = values.std(ddof=1) if len(values) > 1 else np.nan
            rows.append(row)
    return pd.DataFrame(rows)


def build_headline(scores: pd.DataFrame) -> Table:
    rows = []
    for method, cells in scores[scores["method"] != "treeshap"].groupby("method", sort=False):
        by_seed = cells.pivot(index="dataset", columns="seed", values=list(HEADINGS))
        row = {"method": method, **cells.iloc[0][["package", "game"]], "datasets": len(by_seed)}
        for prefix in CLOCKS:
            log_speedups = np.log(by_seed[f"{prefix}speedup"].to_numpy())
            for name, statistic in (("median", _compute_log_median), ("slowest", np.min)):
                estimate = estimate_statistic(log_speedups, statistic).exponentiate()
                row |= _flatten_estimate(f"{prefix}{name}_speedup", estimate)
        for name in ("error", "r2", "heldout_r2", "spearman_total"):
            row |= _flatten_estimate(name, estimate_mean_of_means(by_seed[name].to_numpy()))
        rows.append(row | _summarize_marks(cells))
    datasets = scores["dataset"].unique()
    notes = ["Scores are means over the data sets.", CLOCKS_NOTE, ERROR_NOTE, FIDELITY_NOTE]
    if formatting.is_paper_model(scores) and np.isin(datasets, paper.FIGURES.index).all():
        rows.append(_summarize_paper(paper.FIGURES.loc[datasets]))
        notes += formatting.describe_subset(scores)
    values = pd.DataFrame(rows)
    columns = {"Method": values["method"], "Version": values["package"]}
    for prefix, clock in CLOCKS.items():
        medians = format_column(values, f"{prefix}median_speedup", interval=True)
        columns[f"Median speed-up {clock}"] = medians
        columns[f"Slowest {clock}"] = format_column(values, f"{prefix}slowest_speedup")
    columns |= {
        "Attribution error": format_column(values, "error", interval=True),
        "Game": values["game"],
        "R²": format_column(values, "r2"),
        "Held-out R²": format_column(values, "heldout_r2"),
        "Spearman": format_column(values, "spearman_total"),
    }
    treeshap = " ".join(scores.loc[scores["method"] == "treeshap", "package"].unique())
    title = (
        f"Against TreeSHAP ({treeshap}), over {formatting.format_count(len(datasets), 'data set')}"
    )
    return Table(title, values, pd.DataFrame(columns), notes)


def build_table1(scores: pd.DataFrame) -> Table:
    means = summarize_seeds(scores[scores["method"] != "treeshap"])
    formatted = _format_keys(means).assign(d=means["features"])
    for name in [name for name in HEADINGS if name != "phi_r2"]:
        has_interval = name.endswith(("speedup", "error"))
        formatted[HEADINGS[name]] = format_column(means, name, interval=has_interval)
    formatted.insert(formatted.columns.get_loc("R²"), "Game", means["game"])
    values = means.loc[:, ~means.columns.str.endswith("_sd")]
    notes = [CLOCKS_NOTE, ERROR_NOTE, FIDELITY_NOTE]
    return Table("Table 1: means over seeds", values, formatted, notes)


def build_table3(scores: pd.DataFrame) -> Table:
    means = summarize_seeds(scores[scores["method"] != "treeshap"])
    formatted = _format_keys(means).assign(
        **{heading: format_column(means, name, sd=True) for name, heading in HEADINGS.items()}
    )
    formatted.insert(formatted.columns.get_loc("R²"), "Game", means["game"])
    phi_note = "R² of φ compares the attributions with TreeSHAP's, value by value."
    notes = [CLOCKS_NOTE, ERROR_NOTE, FIDELITY_NOTE, phi_note]
    return Table("Table 3: mean ± sd over seeds", means, formatted, notes)


def build_paper_comparison(scores: pd.DataFrame) -> Table:
    means = summarize_seeds(scores, [name for name in paper.FIGURES if name != "features"])
    paper_figures = paper.FIGURES.add_prefix("paper_")
    joined = means[means["kind"] == "stride"].join(paper_figures, on="dataset", how="inner")
    joined = joined.reset_index(drop=True)
    formatted = _format_keys(joined)
    columns = ["method", "dataset", "label", "seeds", *_summarize_marks(scores)]
    for name in paper.FIGURES:
        columns += [f"paper_{name}", name]
        pairs = zip(
            format_column(joined, f"paper_{name}"), format_column(joined, name), strict=True
        )
        formatted[HEADINGS.get(name, "d")] = list(map(" / ".join, pairs))
    paper_note = "The paper explains random forests of 200 trees and depth 6, on an Apple M1."
    notes = [paper_note, CLOCKS_NOTE, *formatting.describe_subset(scores)]
    return Table("The paper's figure / ours", joined[columns], formatted, notes)


def build_peer_comparison(scores: pd.DataFrame) -> Table:
    title = "stride against its peers"
    peers, stride = scores[scores["kind"] != "stride"], scores[scores["method"] == "stride"]
    if stride.empty:
        empty = pd.DataFrame(columns=["peer"])
        return Table(title, empty, empty, ["The method stride was not run."])
    cells = peers.merge(stride, on=["dataset", "seed"], suffixes=("", "_stride"))
    cells["same_cpu"] &= cells["same_cpu_stride"]
    cells["same_speed"] &= cells["same_speed_stride"]
    cells["disturbed"] |= cells["disturbed_stride"]
    cells["peer_seconds"], cells["stride_seconds"] = cells["seconds"], cells["seconds_stride"]
    cells["speedup"] = cells["peer_seconds"] / cells["stride_seconds"]
    values = summarize_seeds(cells, ["peer_seconds", "stride_seconds", "speedup", "error"])
    values = values.rename(columns={"method": "peer"})
    columns = {
        "Data set": values["label"],
        "Peer": values["peer"],
        "Version": values["package"],
        "Peer (s)": format_column(values, "peer_seconds"),
        "stride (s)": format_column(values, "stride_seconds"),
        "Speed-up over the peer": format_column(values, "speedup", interval=True),
        "The peer's error": format_column(values, "error", interval=True),
        "Game": values["game"],
    }
    notes = ["Both times are to the attributions.", ERROR_NOTE]
    return Table(title, values, pd.DataFrame(columns), notes)


TABLE_BUILDERS = {
    "headline": build_headline,
    "table1": build_table1,
    "table3": build_table3,
    "paper": build_paper_comparison,
    "peers": build_peer_comparison,
}


def run(job: Job) -> None:
    scores = pd.read_parquet(job.input("scores"))
    model = formatting.describe_model(scores)
    methods = [formatting.describe_peer_versions(scores), *formatting.describe_methods(scores)]
    for name, paths in job.outputs.items():
        table = TABLE_BUILDERS[name](scores)
        write_table(
            paths,
            table.values.assign(model=model),
            table.formatted,
            title=f"{table.title}. Model: {model}",
            notes=[
                *formatting.describe_marks(scores),
                " ".join([formatting.describe_conditions(scores), *table.notes]),
                " ".join(methods),
            ],
        )


def _compute_log_median(log_values: np.ndarray) -> float:
    return np.log(np.median(np.exp(log_values)))


def _summarize_paper(figures: pd.DataFrame) -> dict[str, Any]:
    return {
        "method": "the paper's Table 1",
        "datasets": len(figures),
        "with_components_median_speedup": figures["with_components_speedup"].median(),
        "with_components_slowest_speedup": figures["with_components_speedup"].min(),
        **figures[["r2", "spearman_total"]].mean(),
        **{"same_cpu": True, "same_speed": True, "disturbed": False, "marked": False},
    }


def _flatten_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    low = np.maximum(estimate.low, 0) if name == "error" else estimate.low
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": estimate.high}


def _summarize_marks(cells: pd.DataFrame) -> dict[str, bool]:
    return {
        "same_cpu": cells["same_cpu"].all(),
        "same_speed": cells["same_speed"].all(),
        "disturbed": cells["disturbed"].any(),
        "marked": is_marked(cells).any(),
    }


def _format_keys(means: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"Data set": means["label"], "Method": means["method"]})
