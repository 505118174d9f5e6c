"""A cell of the grid: one data set and seed, with its model and the rows to explain."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stride_bench.datasets import IS_TEST, OUTPUT, TARGET


@dataclass(frozen=True)
class Cell:
    """`held_out` holds training rows, which no explainer is fitted on."""

    model: Any
    test: pd.DataFrame
    test_target: pd.Series
    held_out: pd.DataFrame

    @classmethod
    def from_files(cls, model_path: Path, rows_path: Path) -> "Cell":
        data = pd.read_parquet(rows_path)
        is_test = data.pop(IS_TEST)
        features = data.drop(columns=[TARGET, OUTPUT])
        return cls(
            pickle.loads(model_path.read_bytes()),
            features[is_test].copy(),
            data[TARGET][is_test],
            features[~is_test].copy(),
        )
