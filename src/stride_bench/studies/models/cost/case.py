"""A model with its rows, and the error measure for its attributions."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FAMILIES = {"mlp": "MLP", "svm": "SVM", "stack": "Stack", "boosting": "Boosted probability"}
TRAINING_ROWS, SVM_ROWS = 5000, 500


@dataclass
class BenchmarkCase:
    """Calling it returns the output to explain, and adds the row count to `model_rows`."""

    model: Any
    train: np.ndarray
    test: np.ndarray
    model_rows: int = 0

    @classmethod
    def from_file(cls, path: Path) -> "BenchmarkCase":
        return pickle.loads(path.read_bytes())

    def sample_latin_hypercube(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the product of the training rows' marginals: (sample_count, n_features)."""
        row_count, feature_count = self.train.shape
        strata = np.arange(sample_count)[:, None] + rng.random((sample_count, feature_count))
        ranks = (strata * row_count / sample_count).astype(int)
        return rng.permuted(np.take_along_axis(np.sort(self.train, axis=0), ranks, axis=0), axis=0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        self.model_rows += len(rows)
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(rows)[:, 1]
        return getattr(self.model, "decision_function", self.model.predict)(rows)


def estimate_attribution_error(values: np.ndarray, references: np.ndarray) -> float:
    """Use two independent estimates of the exact values, whose noise cancels in the product."""
    first, second = references
    squared_error = np.sum((values - first) * (values - second)) / np.sum(first * second)
    return float(np.sqrt(max(squared_error, 0)))
