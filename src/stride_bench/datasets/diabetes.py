"""Diabetes, as scikit-learn ships it."""

from sklearn.datasets import load_diabetes

from stride_bench.datasets import save_dataset
from stride_bench.runner.job import Job


def run(job: Job) -> None:
    save_dataset(job, *load_diabetes(return_X_y=True, as_frame=True))
