"""German Credit: 13 coded attributes and 7 integers. The positive class is bad credit."""

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = """checking_account duration credit_history purpose amount savings employed_since
installment_rate status_and_sex other_debtors residence_since property age other_plans housing
existing_credits job dependants telephone foreign_worker credit"""


def run(job: Job) -> None:
    data = pd.read_csv(get_verified_files(job)[0], sep=" ", names=NAMES.split())
    save_dataset(job, data, data.pop("credit") == 2)
