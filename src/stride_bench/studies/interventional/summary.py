"""The timings of interventional values as one table."""

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.versions import describe_versions
from stride_bench.studies.trees.summary import MODELS

PEER_COLUMNS = {"shap_seconds": "shap (s)", "woodelf_seconds": "woodelf (s)"}
NOTE = (
    "One thread, from the fitted model, background and rows to attributions. Boosters have their "
    "library's defaults. shap runs with enable_experimental=True. The speed-up is over the faster "
    "of the peers that were timed. The difference is the attribution error against shap's values."
)


def run(job: Job) -> None:
    values = pd.concat(map(pd.read_parquet, job.inputs["times"]), ignore_index=True)
    peer_columns = [name for name in PEER_COLUMNS if name in values]
    values["speedup"] = values[peer_columns].min(axis=1) / values["seconds"]

    def format_column(column: str, template: str) -> pd.Series:
        return values[column].map(template.format, na_action="ignore")

    formatted = pd.DataFrame(
        {
            "Model": values["model"].map(MODELS),
            "Data set": values["dataset"].map(job.settings["labels"]),
            "Rows": format_column("rows", "{:,}"),
            "Background rows": format_column("background_rows", "{:,}"),
            "Time (s)": format_column("seconds", "{:.3g}"),
            **{PEER_COLUMNS[name]: format_column(name, "{:.3g}") for name in peer_columns},
            "Speed-up": format_column("speedup", "{:,.1f}"),
            "Difference": format_column("difference", "{:.0e}"),
        }
    )
    versions = describe_versions("shap", "woodelf-explainer", "xgboost", "lightgbm", "catboost")
    title = "Interventional values for trees"
    write_table(job.outputs["table"], values, formatted, title=title, notes=[NOTE, versions])
