"""YearPredictionMSD: a song's year from 12 timbre means and 78 covariances, zipped or not."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = ["year", *(f"mean_{i}" for i in range(1, 13)), *(f"cov_{i}" for i in range(1, 79))]


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], names=NAMES, dtype="float64")
    save_dataset(job, data, data.pop("year"))
