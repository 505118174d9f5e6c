"""Heart Disease (Cleveland), without the six rows that have a missing value."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], names=NAMES.split(), na_values="?").dropna()
    save_dataset(job, data, data.pop("num") > 0)
