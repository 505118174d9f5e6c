"""pandas data frames as tables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stride_anova._utils.formatting import check_unique
from stride_anova.table.array_table import COLUMN_KINDS
from stride_anova.table.base import FloatArray, Indices, Table, mix_float_columns


class ColumnLayout(NamedTuple):
    """The description of a table's columns, without its rows.

    The first three fields are as in `Table`. `labels` and `dtypes` are those of a pandas frame, and
    empty for any other container.
    """

    columns: tuple[str, ...]
    kinds: str
    has_names: bool
    labels: list[Any]
    dtypes: list[Any]


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.n_rows = len(frame)
        self.labels = frame.columns.tolist()
        self.dtypes = frame.dtypes.tolist()
        self.columns = tuple(map(str, self.labels))
        check_unique(self.columns, "column")
        dtype_kinds = [dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in self.dtypes]
        self.kinds = "".join([COLUMN_KINDS.get(kind, "o") for kind in dtype_kinds])

    @property
    def index(self) -> pd.Index:
        return self.frame.index

    @property
    def native(self) -> Any:
        return self.frame.copy()

    def take_rows(self, rows: slice | Indices) -> Table:
        if (cached_floats := vars(self).get("float_values")) is not None:
            return LazyFrameTable(self, lambda: self.frame.iloc[rows], cached_floats[rows])
        # Converting only the selected rows bounds the memory of a pass over a large frame.
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        if isinstance(rows, slice) and rows.step is None and n_rows == self.n_rows:
            return self
        return LazyFrameTable(self, lambda: self.frame.iloc[rows], n_rows)

    def select_columns(self, indices: Sequence[int]) -> Table:
        return FrameTable(self.frame.iloc[:, list(indices)])

    def mix_columns(self, source_rows: Indices) -> Table:
        values = self.to_float_array()
        if values is None:
            return LazyFrameTable(self, lambda: self._gather(source_rows), source_rows.shape[1])
        mixed = mix_float_columns(values, source_rows)
        if set(self.dtypes) == {values.dtype}:
            return LazyFrameTable(
                self, lambda: pd.DataFrame(mixed, columns=self.frame.columns), mixed
            )
        # float64 cannot represent every int64, so the frame is gathered from the original columns.
        return LazyFrameTable(self, lambda: self._gather(source_rows), mixed)

    def prepend_floats(self, values: FloatArray) -> Table | None:
        if set(self.dtypes) != {np.dtype(np.float64)}:
            return None
        stacked = np.vstack([values, self.float_values])
        return LazyFrameTable(
            self, lambda: pd.DataFrame(stacked, columns=pd.Index(self.labels)), stacked
        )

    def get_column_at(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index]

    def get_dtype_at(self, index: int) -> Any:
        return self.dtypes[index]

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.frame.items()]

    def _gather(self, source_rows: Indices) -> pd.DataFrame:
        """Build the frame of `mix_columns`, with each column's own dtype."""
        columns: dict[int, Any] = {}
        for j, (series, rows) in enumerate(zip(self._series, source_rows, strict=True)):
            if series.dtype == object:  # pandas would infer another dtype for an object array
                columns[j] = pd.Series(series.to_numpy()[rows], dtype=object)
            else:
                columns[j] = series.to_numpy()[rows] if self.kinds[j] != "o" else series.array[rows]
        return pd.DataFrame(columns).set_axis(self.frame.columns, axis=1)

    def _convert_to_floats(self) -> FloatArray:
        return self.frame.to_numpy(dtype=np.float64)

    def replace_columns(self, columns: dict[int, pd.Series]) -> Table:
        frame = self.frame.copy(deep=False)
        for index, column in columns.items():
            frame.isetitem(index, column.set_axis(frame.index))
        return FrameTable(frame)


class LazyFrameTable(FrameTable):
    """A table whose frame is built on first use, because pandas constructors are slow."""

    def __init__(
        self,
        layout: FrameTable | ColumnLayout,
        build_frame: Callable[[], pd.DataFrame],
        rows: FloatArray | int,
        index: pd.Index | None = None,
    ) -> None:
        """Take `rows` as floats of shape (n_rows, n_columns) if available, or else as n_rows."""
        self._build_frame, self._index = build_frame, index
        self.labels, self.dtypes = layout.labels, layout.dtypes
        self.columns, self.kinds = layout.columns, layout.kinds
        if isinstance(rows, int):
            self.n_rows = rows
        else:
            self.n_rows, self.float_values = len(rows), rows

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self._index is None else self._index

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._build_frame()
