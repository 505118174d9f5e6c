"""The timing comparisons as one table."""

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.versions import describe_versions

MODELS = {
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "grown_forest": "Fully grown forest",
    "paper_forest": "The paper's forest",
}
PEERS = {"pairs": "shap's interaction values", "woodelf": "woodelf", "shapiq": "shapiq"}
PEER_PACKAGES = ("xgboost", "lightgbm", "catboost", "shap", "shapiq", "woodelf-explainer")
NOTES = [
    "One thread, from the fitted model and rows to attributions, with reading and checking. Models "
    "have their library's defaults. Rows are drawn from the data set, and repeat if it has too "
    "few.",
    "Where a peer was timed on fewer rows, its time for each row is scaled up and its fixed time "
    "is not. Against interaction values, our time is that for every pair's component.",
    'The error is that of measure="path" against the library\'s built-in values. Memory is the '
    "peak beyond the result.",
]


def _get_peer_label(row: pd.Series) -> str:
    return PEERS.get(row["peer"], "shap" if row["model"].endswith("forest") else "built-in values")


def run(job: Job) -> None:
    values = pd.concat(map(pd.read_parquet, job.inputs["comparisons"]), ignore_index=True)
    values = values.reindex(
        columns=list(dict.fromkeys([*values, "error", "printing_seconds", "megabytes"]))
    )
    values["speedup"] = values["peer_seconds"] / values["seconds"]

    def format_column(column: str, template: str) -> pd.Series:
        return values[column].map(template.format, na_action="ignore")

    formatted = pd.DataFrame(
        {
            "Model": values["model"].map(MODELS),
            "Data set": values["dataset"].map(job.settings["labels"]),
            "Rows": format_column("rows", "{:,}"),
            "Peer": values.apply(_get_peer_label, axis=1),
            "Time (s)": format_column("seconds", "{:.3g}"),
            "Peer (s)": values["peer_seconds"].map(
                lambda s: f"{s:,.0f}" if s >= 100 else f"{s:.3g}"
            ),
            "Speed-up": format_column("speedup", "{:,.1f}"),
            "Peer timed on": format_column("peer_rows", "{:,} rows").where(
                values["peer_rows"] < values["rows"], "all"
            ),
            "Error": format_column("error", "{:.0e}"),
            "Printing (s)": format_column("printing_seconds", "{:.2f}"),
            "Memory (MB)": format_column("megabytes", "{:.0f}"),
        }
    )
    versions = describe_versions(*PEER_PACKAGES)
    write_table(
        job.outputs["table"],
        values,
        formatted,
        title="Exact values for trees",
        notes=[*NOTES, versions],
    )
