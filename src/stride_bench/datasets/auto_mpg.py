"""Auto MPG, without the cars' names and the six rows that lack horsepower."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = "mpg cylinders displacement horsepower weight acceleration model_year origin name"


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], sep=r"\s+", names=NAMES.split(), na_values="?")
    data = data.drop(columns="name").dropna()
    save_dataset(job, data, data.pop("mpg"))
