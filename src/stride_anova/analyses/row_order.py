"""Check that per-row values, which are matched to X by position, are in the order of X."""

from typing import Any

import pandas as pd


def check_same_order(X: Any, values: Any, name: str) -> None:
    """Raise ValueError if matching `values` to X by label and by position would disagree."""
    if not isinstance(X, pd.DataFrame) or not isinstance(values, pd.Series | pd.DataFrame):
        return
    if not X.index.equals(values.index) and X.index.isin(values.index).all():
        raise ValueError(
            f"{name} has the row labels of X in another order. "
            "Match them by label with .loc[X.index], or by position with .to_numpy()."
        )
