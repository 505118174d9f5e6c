"""One module per data set, so that an edit to one loader reruns only that data set."""

from pathlib import Path

import pandas as pd

from stride_bench.runner.hashing import hash_file
from stride_bench.runner.job import Job

# The columns that are not features. The last two are in a cell's rows only.
TARGET, OUTPUT, IS_TEST = "(target)", "(output)", "(test)"


def get_verified_files(job: Job) -> list[Path]:
    """Return the job's input files, after checking them against the expected hashes."""
    files = job.inputs.get("files", [])
    for path, expected in zip(files, job.settings["source"]["sha256"], strict=True):
        if hash_file(path) != expected:
            raise ValueError(f"{path} does not have the sha256 {expected}: delete it and rerun")
    return files


def save_dataset(job: Job, features: pd.DataFrame, target: pd.Series) -> None:
    """Write float64 features, with text one-hot encoded, and the target as the last column."""
    data = pd.get_dummies(features) if _has_text(features) else features
    if data.columns.has_duplicates:
        duplicate = data.columns[data.columns.duplicated()][0]
        raise ValueError(f"one-hot encoding gives two columns named {duplicate!r}: rename one")
    data = pd.concat([data, target.rename(TARGET)], axis=1).astype("float64")
    data.to_parquet(job.output("data"), index=False, row_group_size=50_000)


def load_dataset(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the target of a prepared data set."""
    data = pd.read_parquet(path)
    return data, data.pop(TARGET)


def _has_text(features: pd.DataFrame) -> bool:
    return not all(map(pd.api.types.is_numeric_dtype, features.dtypes))
