"""Concatenate the cells' scores, and check that they cover exactly the configured grid."""

import sys
from itertools import product

import pandas as pd

from stride_bench.runner.job import Job


def run(job: Job) -> None:
    labels = job.settings["labels"]
    scores = pd.concat(map(pd.read_parquet, job.inputs["scores"]), ignore_index=True)
    actual = set(zip(scores["dataset"], scores["seed"], scores["method"], strict=True))
    expected = set(product(labels, job.settings["seeds"], job.settings["methods"]))
    if actual != expected or len(scores) != len(expected):
        sys.exit(f"The scores do not match the grid. Missing or extra: {sorted(actual ^ expected)}")
    scores.insert(1, "label", scores["dataset"].map(labels))
    scores.to_parquet(job.output("scores"), index=False)
