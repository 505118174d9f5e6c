"""The interface to every container of rows."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stride_anova._jit.decorators import jit
from stride_anova._utils.formatting import find_index

Indices = NDArray[np.integer]
FloatArray = NDArray[np.floating]  # float32 or float64


class Table(ABC):
    """Rows with named columns. No method mutates the wrapped container."""

    n_rows: int
    columns: tuple[str, ...]
    # One letter per column: "n" for NumPy numbers, "b" for NumPy booleans, "o" for any other type.
    kinds: str
    # False for arrays, whose columns are matched by index, and named x0, x1, ... by default.
    has_names = True
    is_sparse = False
    has_null_values = False  # whether a missing value is a null, which NumPy converts to None

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.n_rows)

    @property
    @abstractmethod
    def native(self) -> Any:
        """A copy in the original container and dtypes, which a model may mutate."""

    def to_float_array(self) -> FloatArray | None:
        """Return cached floats of shape (n_rows, n_columns), or None if a column has kind "o"."""
        return None if "o" in self.kinds else self.float_values

    def to_array(self) -> NDArray[Any] | None:
        """Return a dense numeric array that a model treats like the container, or None."""
        return self.to_float_array()

    @abstractmethod
    def take_rows(self, rows: slice | Indices) -> "Table": ...

    @abstractmethod
    def select_columns(self, indices: Sequence[int]) -> "Table": ...

    @abstractmethod
    def mix_columns(self, source_rows: Indices) -> "Table":
        """Build new rows, of which row i takes column j from row source_rows[j, i]."""

    def name_columns(self, names: Sequence[str]) -> "Table":
        """Return an array's table with `names` for its columns. A frame keeps its own names."""
        return self

    def prepend_floats(self, values: FloatArray) -> "Table | None":
        """Stack `values`, of shape (n_new_rows, n_columns), above these rows.

        Returns None unless all columns have the same float dtype.
        """
        return None

    def get_column(self, name: Hashable) -> pd.Series:
        return self.get_column_at(self.get_column_index(name))

    @abstractmethod
    def get_column_at(self, index: int) -> pd.Series: ...

    def get_dtype_at(self, index: int) -> Any:
        return self.get_column_at(index).dtype

    def assign_columns(self, changes: Mapping[Any, Any]) -> "Table":
        """Return a copy with each named column set to a scalar, or to one value per row.

        A column keeps its dtype if that can represent the new values.
        """
        replacements = {}
        for name, values in changes.items():
            index = self.get_column_index(name)
            row_index = pd.RangeIndex(self.n_rows) if np.ndim(values) == 0 else None
            column = pd.Series(values, row_index).reset_index(drop=True)
            if len(column) != self.n_rows:
                raise ValueError(f"Column {name!r} needs {self.n_rows} values, not {len(column)}.")
            replacements[index] = cast_if_lossless(column, self.get_dtype_at(index))
        return self.replace_columns(replacements)

    def get_column_index(self, name: Hashable) -> int:
        return find_index(name, self._index_by_name, "column")

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.get_column_at(j) for j, name in enumerate(self.columns)})

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.columns)}

    @cached_property
    def float_values(self) -> FloatArray:
        """The cache of `to_float_array`, which a subclass may fill in advance."""
        return self._convert_to_floats()

    @abstractmethod
    def _convert_to_floats(self) -> FloatArray: ...

    @abstractmethod
    def replace_columns(self, columns: dict[int, pd.Series]) -> "Table":
        """Return a copy with the columns at these indices replaced."""


def cast_if_lossless(values: pd.Series, dtype: Any) -> pd.Series:
    """Cast `values` to `dtype`, unless that would change them by more than float rounding.

    A categorical dtype is extended by the values that are not among its categories.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        seen = set(dtype.categories)
        unseen = [value for value in values.dropna().unique() if value not in seen]
        categories = [*dtype.categories, *unseen] if unseen else dtype.categories
        return values.astype(object).astype(pd.CategoricalDtype(categories, dtype.ordered))
    if values.dtype == dtype:
        return values
    is_present = values.notna()
    if dtype.kind in "mM" and values.dtype.kind in "iufb" and is_present.any():
        return values
    try:
        cast = values.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return values
    if not np.array_equal(is_present, cast.notna()):
        return values
    if dtype.kind in "fmM":
        return cast
    return cast if values[is_present].tolist() == cast[is_present].tolist() else values


def mix_float_columns(values: FloatArray, source_rows: Indices) -> FloatArray:
    """Apply `Table.mix_columns` to `values`, of shape (n_rows, n_columns).

    `source_rows` has shape (n_columns, n_new_rows). The result has shape (n_new_rows, n_columns),
    and its transpose is C-contiguous, as encoded values are.
    """
    gathered = np.empty(source_rows.shape, values.dtype)
    _gather_floats(values, source_rows, gathered)
    return gathered.T


@jit
def _gather_floats(values: FloatArray, source_rows: Indices, gathered: FloatArray) -> None:
    for j in range(source_rows.shape[0]):
        for i in range(source_rows.shape[1]):
            gathered[j, i] = values[np.uint64(source_rows[j, i]), j]
