"""Credit Default, with the names that the publisher's workbook gives X1 to X23."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = [
    *("ID", "LIMIT_BAL", "SEX", "EDUCATION", "MARRIAGE", "AGE"),
    *(f"PAY_{month}" for month in (0, 2, 3, 4, 5, 6)),
    *(f"{amount}_AMT{month}" for amount in ("BILL", "PAY") for month in range(1, 7)),
    "default",
]


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], header=0, names=NAMES).drop(columns="ID")
    save_dataset(job, data, data.pop("default"))
