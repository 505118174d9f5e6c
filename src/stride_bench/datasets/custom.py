"""A user's CSV or Parquet file, described under `own_datasets` in the configuration."""

import numpy as np
import pandas as pd

from stride_anova.io.reading import match_column, read_table
from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

MAX_CATEGORIES = 200
MIN_ROWS = 20
# XGBoost or LightGBM refuses these characters in a feature's name.
_ESCAPES = {ord(character): f"%{ord(character):X}" for character in '[]{}<:,"'}


def run(job: Job) -> None:
    settings = job.settings["source"]
    data = read_table(get_verified_files(job)[0], drop=settings["drop"]).rename(columns=str)
    if (name := match_column(settings["target"], data.columns)) is None:
        raise ValueError(f"there is no column {settings['target']!r}; the columns are {list(data)}")
    target = data.pop(name)
    if len(data) < MIN_ROWS or data.shape[1] == 0:
        raise ValueError(f"the benchmark needs at least {MIN_ROWS} rows and one feature")
    if target.isna().any():
        raise ValueError(f"the target {target.name!r} is missing in {target.isna().sum()} rows")
    if settings["task"] == "classification":
        target = _binarize_target(target, settings["positive"])
    elif not pd.api.types.is_numeric_dtype(target):
        raise ValueError(f"the target {target.name!r} is not numeric: set `task: classification`")
    features = pd.get_dummies(pd.DataFrame({name: _convert_feature(data[name]) for name in data}))
    save_dataset(job, features.rename(columns=lambda name: name.translate(_ESCAPES)), target)


def _binarize_target(target: pd.Series, positive: object) -> pd.Series:
    classes = sorted(target.unique().tolist())
    if positive is None and len(classes) == 2:
        positive = classes[1]
    if positive not in classes or len(classes) < 2:
        raise ValueError(
            f"the target {target.name!r} has the classes {classes[:20]}: it needs two or more, "
            "and `positive` must name one of them unless there are just two"
        )
    return target == positive


def _convert_feature(column: pd.Series) -> pd.Series:
    if pd.api.types.is_datetime64_any_dtype(column):
        return (column - column.min()).dt.total_seconds()
    if pd.api.types.is_numeric_dtype(column):
        column = column.astype("float64")
        if np.isinf(column).any():
            raise ValueError(f"the column {column.name!r} has an infinite value")
    elif column.nunique() > MAX_CATEGORIES:
        raise ValueError(
            f"the text column {column.name!r} has {column.nunique()} values, and one-hot encoding "
            f"takes at most {MAX_CATEGORIES}: list it under `drop`"
        )
    return column
