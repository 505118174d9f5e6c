"""Validate true targets, and encode them for comparison with a model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova._utils.formatting import format_names


def to_target_array(y: Any) -> Array:
    """Convert y to an array, with a single column as a vector."""
    array = np.asarray(y)
    return array[:, 0] if array.shape[1:] == (1,) else array


def encode_targets(y: Any, labels: Sequence[Any], n_rows: int, is_classifier: bool) -> Floats:
    """Validate y and convert it to the shape (n_outputs, n_rows), with classes one-hot encoded."""
    y = to_target_array(y)
    if y.shape not in ((n_rows,), (n_rows, len(labels))):
        raise ValueError(
            f"y has the shape {y.shape}, and X has {n_rows} rows and {len(labels)} output(s)."
        )
    if pd.isna(y).any():
        raise ValueError("y has missing values. Remove those rows from X and y.")
    if y.ndim == 1 and labels != (None,) and (is_classifier or len(labels) > 1):
        targets = np.array([y.astype(object) == label for label in labels], dtype=np.float64)
        if not targets.any():
            actual, expected = format_names(pd.unique(y).tolist(), 5), format_names(labels)
            raise ValueError(f"y holds {actual}, and none of the classes explained: {expected}.")
        return targets
    try:
        targets = y.astype(np.float64).reshape(n_rows, -1).T
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numbers, as the model's output is: {error}") from error
    if not np.isfinite(targets).all():
        raise ValueError("y holds an infinity.")
    if is_classifier and (targets.min() < 0 or targets.max() > 1):
        raise ValueError("The model gives a probability with no class label, so y must be 0 or 1.")
    return targets
