"""Wine Quality: the red wines, or the red and the white ones together."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job


def run(job: Job) -> None:
    data = pd.concat(
        [pd.read_csv(path, sep=";") for path in get_verified_files(job)], ignore_index=True
    )
    save_dataset(job, data, data.pop("quality"))
