"""The peak memory that each job recorded."""

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.provenance import read_record


def run(job: Job) -> None:
    files = {name: job.input(name) for name in ("prepare", "train")}
    files |= {path.stem: path for path in job.inputs["methods"]}
    peaks = [(name, (read_record(path) or {})["peak_mb"]) for name, path in files.items()]
    write_table(
        job.outputs["table"],
        pd.DataFrame(peaks, columns=["Job", "Peak MB"]),
        title=f"Peak resident memory on {job.settings['rows']:,} synthetic rows of 90 features",
        notes=[f"Each tree is grown on a sample of {job.settings['tree_rows']:,} rows."],
    )
