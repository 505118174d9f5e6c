"""Polars frames, Arrow tables and the other frames that narwhals supports, as tables."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from stride_anova._utils.formatting import check_unique
from stride_anova.table.base import FloatArray, Indices, Table


class NarwhalsTable(Table):
    has_null_values = True

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame = frame
        self.n_rows = len(frame)
        self.columns = tuple(frame.columns)
        check_unique(self.columns, "column")
        self.kinds = "".join(map(_get_kind, frame.iter_columns()))

    @property
    def native(self) -> Any:
        return self._frame.clone().to_native()

    def to_array(self) -> None:
        return None

    def take_rows(self, rows: slice | Indices) -> Table:
        return NarwhalsTable(self._frame[rows])

    def select_columns(self, indices: Sequence[int]) -> Table:
        return NarwhalsTable(self._frame[:, list(indices)])

    def mix_columns(self, source_rows: Indices) -> Table:
        pairs = zip(self._frame.iter_columns(), source_rows, strict=True)
        columns = [series[rows] for series, rows in pairs]
        return NarwhalsTable(self._frame[source_rows[0]].with_columns(columns))

    def get_column_at(self, index: int) -> pd.Series:
        series = self._frame.get_column(self.columns[index])
        if series.dtype == nw.Categorical:  # Arrow drops nulls when it converts unsigned codes
            series = series.cast(nw.String)
        return series.to_pandas()

    def _convert_to_floats(self) -> FloatArray:
        return np.array([series.to_numpy() for series in self._frame.iter_columns()], float).T

    def replace_columns(self, columns: dict[int, pd.Series]) -> Table:
        replacements = []
        for index, column in columns.items():
            name = self.columns[index]
            dtype = self._frame.schema[name]
            if dtype.is_float() and column.dtype in (np.float32, np.float64):
                series = nw.new_series(name, column.to_numpy(), backend=self._frame.implementation)
                replacements.append(series.fill_nan(None))
                continue
            values = column.astype(object).where(column.notna(), None).tolist()
            series = nw.new_series(name, values, backend=self._frame.implementation)
            replacements.append(_cast_if_lossless(series, dtype))
        return NarwhalsTable(self._frame.with_columns(replacements))


def _cast_if_lossless(series: nw.Series[Any], dtype: Any) -> nw.Series[Any]:
    try:
        cast = series.cast(dtype)
    except Exception:  # each backend raises its own exception types
        return series
    may_round = dtype.is_float() or dtype.is_temporal()
    return cast if may_round or cast.to_list() == series.to_list() else series


def _get_kind(series: nw.Series[Any]) -> str:
    if series.dtype.is_float() or series.dtype.is_integer():
        return "n"
    return "b" if series.dtype == nw.Boolean and not series.null_count() else "o"
