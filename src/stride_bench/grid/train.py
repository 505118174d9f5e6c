"""Split a data set and train its model."""

import pickle
from importlib import import_module

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from stride_bench.datasets import IS_TEST, OUTPUT, TARGET, load_dataset
from stride_bench.models import output
from stride_bench.runner.job import Job

TEST_FRACTION = 0.2
HELD_OUT_ROWS = 2000


def split_rows(target: pd.Series, task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training and the test rows, each in random order."""
    return train_test_split(
        np.arange(len(target)),
        test_size=TEST_FRACTION,
        stratify=target if task == "classification" else None,
        random_state=seed,
    )


def run(job: Job) -> None:
    task, seed = job.settings["task"], job.settings["seed"]
    features, target = load_dataset(job.input("data"))
    if task == "classification":
        target = target.astype(int)
    train, test = split_rows(target, task, seed)
    model_module = import_module(f"stride_bench.models.{job.settings['model']}")
    model = model_module.make_model(task, seed, **job.settings["options"])
    # Trees work in float32, and casting first avoids a float64 copy of the training rows.
    model.fit(features.astype("float32").iloc[train], target.iloc[train])

    stored_indices = np.concatenate([test, train[:HELD_OUT_ROWS]])
    rows = features.iloc[stored_indices].reset_index(drop=True)
    extra_columns = {
        TARGET: target.to_numpy()[stored_indices],
        OUTPUT: output(model, rows),
        IS_TEST: np.arange(len(stored_indices)) < len(test),
    }
    job.output("model").write_bytes(pickle.dumps(model))
    pd.concat([rows, pd.DataFrame(extra_columns)], axis=1).to_parquet(
        job.output("rows"), index=False
    )
