"""NumPy arrays and SciPy sparse matrices as tables."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stride_anova.table.base import FloatArray, Indices, Table, mix_float_columns

# The letters of `Table.kinds`, by `numpy.dtype.kind`. Any other dtype is "o".
COLUMN_KINDS = {"f": "n", "i": "n", "u": "n", "b": "b"}
_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))


@lru_cache(maxsize=16)
def _get_default_names(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(n_columns))


class ArrayTable(Table):
    """A table of shape (n_rows, n_columns), which `to_native` copies into the model's container."""

    has_names = False

    def __init__(
        self,
        array: NDArray[Any],
        to_native: Callable[[NDArray[Any]], Any] = np.ndarray.copy,
        index: pd.Index | None = None,
        columns: tuple[str, ...] = (),
    ) -> None:
        self._array = array
        self._to_native = to_native
        self._index = index
        self.is_sparse = isinstance(to_native, partial)
        self.n_rows, n_columns = array.shape
        self.columns = columns or _get_default_names(n_columns)
        self.kinds = COLUMN_KINDS.get(array.dtype.kind, "o") * n_columns

    @property
    def index(self) -> pd.Index:
        return super().index if self._index is None else self._index

    @property
    def native(self) -> Any:
        return self._to_native(self._array)

    def take_rows(self, rows: slice | Indices) -> Table:
        index = None if self._index is None else self._index[rows]
        return ArrayTable(self._array[rows], self._to_native, index, self.columns)

    def select_columns(self, indices: Sequence[int]) -> Table:
        return ArrayTable(self._array[:, list(indices)], self._to_native, self._index)

    def mix_columns(self, source_rows: Indices) -> Table:
        if self._array.dtype in _FLOAT_DTYPES:
            mixed = mix_float_columns(self._array, source_rows)
        else:
            mixed = np.take_along_axis(self._array.T, source_rows, 1).T
        return ArrayTable(mixed, self._to_native, columns=self.columns)

    def name_columns(self, names: Sequence[str]) -> Table:
        if self.columns == tuple(names):
            return self
        return ArrayTable(self._array, self._to_native, self._index, tuple(names))

    def to_array(self) -> NDArray[Any] | None:
        return None if self.is_sparse or "o" in self.kinds else self._array

    def prepend_floats(self, values: FloatArray) -> Table | None:
        if self._array.dtype not in _FLOAT_DTYPES:
            return None
        stacked = np.vstack([values, self._array], dtype=self._array.dtype)
        return ArrayTable(stacked, self._to_native, columns=self.columns)

    def get_column_at(self, index: int) -> pd.Series:
        return pd.Series(self._array[:, index], self.index, name=self.columns[index])

    def _convert_to_floats(self) -> FloatArray:
        return self._array if self._array.dtype in _FLOAT_DTYPES else self._array.astype(np.float64)

    def replace_columns(self, columns: dict[int, pd.Series]) -> Table:
        replacements = {index: column.to_numpy() for index, column in columns.items()}
        array = self._array.astype(np.result_type(self._array, *replacements.values()))
        for index, values in replacements.items():
            array[:, index] = values
        return ArrayTable(array, self._to_native, self._index, self.columns)


def wrap_sparse_matrix(matrix: Any) -> ArrayTable:
    """Densify a sparse matrix, with -0.0 for an explicit zero and 0.0 for an absent entry.

    The model gets a sparse matrix again, with the same entries stored, because XGBoost treats an
    absent entry as missing and an explicit zero as zero.
    """
    entries = matrix.reshape(-1, matrix.shape[-1]).tocoo(copy=True)
    entries.sum_duplicates()
    array, is_zero = entries.toarray(), entries.data == 0
    if is_zero.any():
        array = array if array.dtype.kind == "f" else array.astype(np.float64)
        array[entries.row[is_zero], entries.col[is_zero]] = -0.0
    return ArrayTable(array, partial(_to_sparse, type(entries.tocsr())))


def _to_sparse(matrix_type: Any, array: NDArray[Any]) -> Any:
    stored = np.nonzero((array != 0) | np.signbit(array))
    values = array[stored]
    values[values == 0] = 0
    return matrix_type((values, stored), shape=array.shape)
