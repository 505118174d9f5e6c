"""Run the YearPredictionMSD loader on the synthetic file, which has no hash in the catalog."""

from dataclasses import replace

from stride_bench.datasets import year_prediction
from stride_bench.runner.hashing import hash_file
from stride_bench.runner.job import Job


def run(job: Job) -> None:
    source = {"sha256": [hash_file(job.input("files"))]}
    year_prediction.run(replace(job, settings={"source": source}))
