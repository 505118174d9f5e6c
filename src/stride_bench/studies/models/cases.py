"""The trained models that the models study's jobs exchange."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

SVM_ROWS = 2000
MAX_ROWS = 50_000


@dataclass(frozen=True)
class Case:
    family: str
    seed: int
    model: Any
    score: float  # on the test rows: R², or a classifier's accuracy
    train: pd.DataFrame
    test: pd.DataFrame


def load_cases(path: Path) -> list[Case]:
    return pickle.loads(path.read_bytes())
