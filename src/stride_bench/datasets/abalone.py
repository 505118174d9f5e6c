"""Abalone: the number of rings from sex and seven measurements."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = "sex length diameter height whole_weight shucked_weight viscera_weight shell_weight rings"


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], names=NAMES.split())
    save_dataset(job, data, data.pop("rings"))
