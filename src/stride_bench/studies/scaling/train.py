"""The scaling study's synthetic data, and a forest for each number of features."""

import pickle

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from stride_bench.runner.job import Job

TRAINING_ROWS = 5000


def make_synthetic_rows(row_count: int, feature_count: int, seed: int) -> pd.DataFrame:
    """Draw independent standard normal features, without a second copy in memory."""
    values = np.random.default_rng(seed).standard_normal((feature_count, row_count))
    return pd.DataFrame(values.T, columns=[f"x{j}" for j in range(feature_count)], copy=False)


def _train_forest(feature_count: int, settings: dict[str, int]) -> RandomForestClassifier:
    """Every feature matters, the j-th as 1 / j, and the first three interact."""
    rows = make_synthetic_rows(TRAINING_ROWS, feature_count, seed=0)
    x = rows.to_numpy().T
    score = 1 / np.arange(1, feature_count + 1) @ x + x[0] * x[1] + x[0] * x[1] * x[2] / 2
    return RandomForestClassifier(**settings, random_state=0).fit(rows, score > 0)


def run(job: Job) -> None:
    forests = {
        count: _train_forest(count, job.settings["forest"]) for count in job.settings["features"]
    }
    job.output("forests").write_bytes(pickle.dumps(forests))
