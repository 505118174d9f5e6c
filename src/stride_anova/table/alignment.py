"""Convert rows to the columns, column order and dtypes of the background."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._utils.formatting import format_names
from stride_anova.table.array_table import ArrayTable
from stride_anova.table.base import Table, cast_if_lossless
from stride_anova.table.conversion import as_table
from stride_anova.table.frame_table import ColumnLayout, FrameTable, LazyFrameTable


class Aligner:
    """Aligns tables with the `layout` of a background.

    `transformed_columns` is None for a model that may need any dtype restored. Otherwise numeric
    columns keep their precision, which decides the side of a split threshold, and the columns in
    that set keep their missing markers, which an encoder distinguishes.
    """

    def __init__(
        self,
        layout: ColumnLayout,
        numeric_columns: frozenset[str],
        transformed_columns: frozenset[str] | None,
    ) -> None:
        self._columns, kinds, self._has_names, self._labels, self._dtypes = layout
        self._numeric_columns = numeric_columns
        self._keeps_precision = transformed_columns is not None
        self._transformed_columns = transformed_columns or frozenset()
        self._has_row_fast_path = "o" not in kinds and not transformed_columns
        # Declaring every column numeric makes `Schema.encode` validate the boolean ones.
        self._row_layout = layout._replace(kinds="n" * len(kinds))
        self._matched_labels: pd.Index | None = None

    def align(self, X: Any) -> Table:
        is_row = isinstance(X, pd.Series) or (isinstance(X, pd.DataFrame) and len(X) == 1)
        row = self._align_numeric_row(X) if is_row and self._has_row_fast_path else None
        return row or self._align_table(X)

    def _align_numeric_row(self, row: pd.Series | pd.DataFrame) -> Table | None:
        """Align a single row without one pandas call for each column, or return None."""
        # Rows of one frame share its column index, and comparing identity avoids a slow `tolist`.
        labels = row.columns if isinstance(row, pd.DataFrame) else row.index
        if not labels.is_(self._matched_labels) and labels.tolist() != self._labels:
            return None
        self._matched_labels = labels
        values = row.to_numpy()
        if isinstance(row, pd.DataFrame) and values.dtype.kind not in "fiu":
            return None
        try:
            floats = values.astype(np.float64).reshape(1, -1)
        except (TypeError, ValueError):
            return None
        index = row.index if row.ndim == 2 else pd.Index([0 if row.name is None else row.name])
        return LazyFrameTable(
            self._row_layout, lambda: self._align_table(row).native, floats, index
        )

    def _align_table(self, X: Any) -> Table:
        table = as_table(X)
        if table.has_names and (self._has_names or set(table.columns) == set(self._columns)):
            table = self._select_by_name(table)
        elif len(table.columns) != len(self._columns):
            raise ValueError(
                f"X has {len(table.columns)} columns, and the background has {len(self._columns)}."
            )
        if not self._has_names:
            table = self._to_array_table(table) if table.has_names else table
            return table.name_columns(self._columns)
        if not table.has_names or isinstance(X, pd.Series | Mapping | list):
            return self._to_frame_table(table, getattr(X, "dtype", None))
        if not isinstance(table, FrameTable):
            # Each frame library assigns its own category codes, and a booster stores pandas' codes.
            has_categories = any(isinstance(dtype, pd.CategoricalDtype) for dtype in self._dtypes)
            if not has_categories or self._transformed_columns:
                return table
            table = FrameTable(table.to_pandas())
        restored = {
            j: self._restore_dtype(table.get_column_at(j), j)
            for j, (dtype, fitted) in enumerate(zip(table.dtypes, self._dtypes, strict=False))
            if dtype is not fitted
            and _needs_cast(dtype, fitted)
            and not self._keeps_dtype(dtype, j)
        }
        return table.replace_columns(restored) if restored else table

    def _select_by_name(self, table: Table) -> Table:
        if table.columns == self._columns:
            return table
        present = set(table.columns)
        if missing := [name for name in self._columns if name not in present]:
            raise ValueError(f"X lacks columns that the background has: {format_names(missing)}.")
        return table.select_columns([table.get_column_index(name) for name in self._columns])

    def _keeps_dtype(self, dtype: Any, index: int) -> bool:
        """Return whether the column at `index` keeps `dtype` instead of the background's dtype."""
        name = self._columns[index]
        if not self._keeps_precision or isinstance(dtype, pd.CategoricalDtype):
            return name in self._transformed_columns
        if dtype.kind in "iufb":
            return name in self._numeric_columns
        return name in self._transformed_columns and name not in self._numeric_columns

    def _to_array_table(self, table: Table) -> Table:
        """Convert named rows for a model that was fitted on an array."""
        if not self._numeric_columns.issuperset(self._columns):
            return ArrayTable(table.to_pandas().to_numpy(), index=table.index)
        array = table.to_float_array()
        if array is None:
            array = table.to_pandas().to_numpy(np.float64, na_value=np.nan)
        elif self._transformed_columns:
            dtype = np.result_type(*map(table.get_dtype_at, range(len(self._columns))))
            array = array.astype(dtype) if dtype.kind == "f" else array
        return ArrayTable(array, index=table.index)

    def _to_frame_table(self, table: Table, container_dtype: Any) -> Table:
        """Convert rows whose container has one dtype, or none, for all columns."""
        labels, float_values = pd.Index(self._labels or self._columns), table.to_float_array()
        is_float64 = all(dtype == np.float64 for dtype in self._dtypes)
        if float_values is not None and is_float64 and not self._transformed_columns:
            return FrameTable(pd.DataFrame(float_values, table.index, labels))
        original = [table.get_column_at(index) for index in range(len(labels))]
        restored = list(map(self._restore_dtype, original, range(len(labels))))
        numeric = [j for j, name in enumerate(self._columns) if name in self._numeric_columns]
        if self._keeps_precision and not _is_same_precision(
            [original[j] for j in numeric], [restored[j] for j in numeric], container_dtype, table
        ):
            for index in numeric:
                restored[index] = _convert_objects_to_floats(original[index])
        return FrameTable(pd.DataFrame(dict(enumerate(restored))).set_axis(labels, axis=1))

    def _restore_dtype(self, column: pd.Series, index: int) -> pd.Series:
        dtype = self._dtypes[index] if self._dtypes else None
        column = column.infer_objects() if dtype is None else cast_if_lossless(column, dtype)
        is_cast = dtype is not None and column.dtype == dtype
        is_numeric = self._columns[index] in self._numeric_columns
        return _convert_objects_to_floats(column) if is_numeric and not is_cast else column


def _needs_cast(dtype: Any, fitted: Any) -> bool:
    """Return whether `dtype` differs from the background's dtype, `fitted`, for the model."""
    if fitted is None or dtype.kind == fitted.kind == "f":  # a narrower float would round
        return False
    # pandas' equality ignores the order of categories, which determines the codes a model gets.
    is_category = isinstance(dtype, pd.CategoricalDtype)
    return dtype != fitted or (is_category and not dtype.categories.equals(fitted.categories))


def _convert_objects_to_floats(column: pd.Series) -> pd.Series:
    """Cast an object column of numbers and None to float64. Return any other column unchanged."""
    if column.dtype != object:
        return column
    return cast_if_lossless(column.where(column.notna(), np.nan), np.dtype(np.float64))


def _is_same_precision(
    original: list[pd.Series], restored: list[pd.Series], container_dtype: Any, table: Table
) -> bool:
    """Return whether the `original` numeric columns could have been cast from `restored`."""
    dtypes = [column.dtype for column in restored]
    is_numpy = all(isinstance(dtype, np.dtype) for dtype in [*dtypes, container_dtype])
    is_float = is_numpy and container_dtype.kind == "f" and bool(dtypes)
    if is_float and (not table.has_names or np.result_type(*dtypes) != container_dtype):
        return False
    return all(
        new.dtype.kind != "f" or old.dropna().tolist() == new.dropna().tolist()
        for old, new in zip(original, restored, strict=True)
    )
