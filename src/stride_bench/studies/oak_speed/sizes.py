"""The table of fits on wide and on long synthetic tables."""

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job

_COLUMNS = {
    "function": ("Function", "{}"),
    "rows": ("Rows", "{:,}"),
    "features": ("Features", "{}"),
    "noise": ("Noise sd", "{:g}"),
    "inducing_rows": ("Inducing rows", "{:,}"),
    "seconds": ("Fit (s)", "{:.1f}"),
    "megabytes": ("Peak (MB)", "{:,}"),
    "rmse": ("RMSE", "{:.3f}"),
    "coverage": ("Coverage", "{:.1%}"),
}
_NOTES = [
    "One thread. RMSE and the coverage of 95% bands are against the function itself, on new rows.",
    "A noise of 'classes' means OAKClassifier, with the function as the log-odds.",
]


def run(job: Job) -> None:
    values = pd.concat(map(pd.read_parquet, job.inputs["measured"]), ignore_index=True)
    formatted = pd.DataFrame(
        {heading: values[key].map(template.format) for key, (heading, template) in _COLUMNS.items()}
    ).replace({"Noise sd": {"nan": "classes"}})
    write_table(
        job.outputs["table"], values, formatted, title="OAK on synthetic tables", notes=_NOTES
    )
