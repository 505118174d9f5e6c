"""Online Shoppers: whether a visit ended in a purchase."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0])
    save_dataset(job, data, data.pop("Revenue"))
