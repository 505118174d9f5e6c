"""The models that the grid can explain. Each has a module with `make_model`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

_MARGIN_OPTIONS = {"xgboost": {"output_margin": True}, "lightgbm": {"raw_score": True}}


def get_library_name(model: Any) -> str:
    """Return the top-level package of the model's class."""
    return type(model).__module__.partition(".")[0]


def output(model: Any, rows: pd.DataFrame) -> np.ndarray:
    """Return the model output that every method explains.

    That is a booster's margin, a forest classifier's probability of the second class, or else the
    prediction.
    """
    if get_library_name(model) in _MARGIN_OPTIONS:
        return model.predict(rows, **_MARGIN_OPTIONS[get_library_name(model)])
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)
