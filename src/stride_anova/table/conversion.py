"""Wrap the user's X in the `Table` subclass for its container type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stride_anova.table.array_table import ArrayTable, wrap_sparse_matrix
from stride_anova.table.base import Table
from stride_anova.table.frame_table import FrameTable
from stride_anova.table.limits import MAX_ROWS, MAX_SPARSE_ELEMENTS, check_limit


def as_table(X: Any) -> Table:
    """Wrap a data frame, an array, a sparse matrix, lists of values, or a single row."""
    if isinstance(X, Table):
        return X
    table = _wrap_container(X)
    if not table.n_rows or not table.columns:
        raise ValueError(
            f"X is empty: it has {table.n_rows} rows and {len(table.columns)} columns."
        )
    check_limit(table.n_rows, MAX_ROWS, "rows", "Fit on a sample, and explain the rows in batches.")
    return table


def _wrap_container(X: Any) -> Table:
    if isinstance(X, pd.DataFrame):
        return FrameTable(X)
    if isinstance(X, np.ndarray):
        return _wrap_array(X)
    if isinstance(X, pd.Series):
        return FrameTable(X.to_frame().T.infer_objects())
    if hasattr(X, "toarray"):  # checked first, because a DOK matrix is also a Mapping
        size = int(np.prod(X.shape, dtype=np.int64))
        advice = "A sparse matrix is converted to a dense array, so pass fewer rows at a time."
        check_limit(size, MAX_SPARSE_ELEMENTS, "elements (rows × columns)", advice)
        return wrap_sparse_matrix(X)
    if isinstance(X, Mapping):
        is_one_row = all(np.ndim(value) == 0 for value in X.values())
        return FrameTable(pd.DataFrame([X] if is_one_row else X))
    if isinstance(X, list | tuple):
        if X and isinstance(X[0], Mapping):
            return FrameTable(pd.DataFrame(X))
        array = np.array(X)
        # NumPy converts numbers to strings when a row holds both.
        return _wrap_array(np.array(X, dtype=object) if array.dtype.kind == "U" else array)
    return _wrap_narwhals_frame(X)


def _wrap_array(array: np.ndarray) -> Table:
    if array.dtype.names:
        return FrameTable(pd.DataFrame(array))
    if array.ndim not in (1, 2):
        raise ValueError(f"X must have the shape (rows, columns), not {array.shape}.")
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    return ArrayTable(np.atleast_2d(np.asarray(array)))


def _wrap_narwhals_frame(X: Any) -> Table:
    import narwhals as nw

    from stride_anova.table.narwhals_table import NarwhalsTable

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return NarwhalsTable(frame)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    raise TypeError(f"X must be a data frame, an array or a sparse matrix, not {type(X).__name__}.")
