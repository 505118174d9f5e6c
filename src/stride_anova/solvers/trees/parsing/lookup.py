"""Map raw values to split columns without the model: for plots, and for a loaded explainer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.row_requirements import RowRequirements, create_unknown_value_error
from stride_anova.solvers.trees.bins import Bins, from_tiles
from stride_anova.solvers.trees.serialization import check_array, pack_arrays, unpack_bins
from stride_anova.table import Table


@dataclass(frozen=True, eq=False)
class InputLookup:
    """Each split column as a step function of one encoded row. It implements `DerivedColumns`.

    `bins` bins the encoded rows. `is_exact` says, for each bin of each encoded row in turn,
    whether the lookup equals the model's conversion there.
    `values` holds, for each split column in turn, its value in each bin of its row in `sources`.
    """

    bins: Bins
    is_exact: Array
    sources: Array
    values: Floats
    requirements: RowRequirements

    @property
    def lookup(self) -> Self:
        return self

    @property
    def column_count(self) -> int:
        return len(self.sources)

    @property
    def transformed_columns(self) -> frozenset[str]:
        return frozenset(self.requirements.transformed_columns)

    def get_values(self, split_column: int) -> Floats:
        """Return a split column's value in each bin of its encoded row."""
        return self.values[self._offsets[split_column] : self._offsets[split_column + 1]]

    def transform_table(self, table: Table, values: Floats) -> Floats:
        requirements = self.requirements
        requirements.check_table(table, values)
        if not self.column_count and self.is_exact.all():
            return values[:0]
        is_integer_array = not table.has_names and table.get_dtype_at(0).kind in "iu"
        if is_integer_array and requirements.rounds_integer_arrays and not requirements.dtypes:
            values = values.astype(np.float32).astype(np.float64)
        indices, counts = self._find_bins(values), self.bins.counts
        if not (is_exact := self.is_exact[(np.cumsum(counts) - counts)[:, None] + indices]).all():
            index, row = np.argwhere(~is_exact)[0]
            raise create_unknown_value_error(table, requirements.columns[index], row)
        return self.values[self._offsets[:-1, None] + indices[self.sources]]

    def append_columns(self, values: Floats) -> Floats:
        """Return encoded `values` with their split columns appended, whether exact or not."""
        values = np.vstack([values, np.empty((self.column_count, values.shape[1]))])
        self.update_values(values, range(len(self.bins.counts)))
        return values

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        encoded_count = len(values) - self.column_count
        columns = np.flatnonzero(np.isin(self.sources, encoded_rows))
        if len(columns):
            indices = self._find_bins(values[:encoded_count])[self.sources[columns]]
            values[encoded_count + columns] = self.values[self._offsets[columns, None] + indices]

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"is_exact": self.is_exact, "sources": self.sources, "values": self.values}
        return asdict(self.requirements), arrays | pack_arrays(self.bins)

    @classmethod
    def from_state(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Invert `to_state`. Raises ValueError if an array is invalid."""
        bins, requirements = unpack_bins(arrays), RowRequirements(**header)
        is_exact, sources, values = arrays["is_exact"], arrays["sources"], arrays["values"]
        counts, indices = bins.counts, np.arange(len(requirements.columns))
        check_array("inputs/cells.start", len(counts) == len(indices), "match the header's columns")
        is_valid = (is_exact.dtype, is_exact.shape) == (bool, (counts.sum(),))
        check_array("inputs/is_exact", is_valid, "hold a boolean for each bin")
        is_valid = (sources.dtype, sources.ndim) == (np.int64, 1)
        check_array("inputs/sources", is_valid and np.isin(sources, indices), "be in range")
        is_valid = (values.dtype, values.shape) == (np.float64, (counts[sources].sum(),))
        check_array("inputs/values", is_valid and ~np.isinf(values), "be finite or NaN in each bin")
        return cls(bins, is_exact, sources, values, requirements)

    def _find_bins(self, values: Floats) -> Array:
        return from_tiles(self.bins.digitize(values), values.shape[1])

    @cached_property
    def _offsets(self) -> Array:
        return np.append(0, np.cumsum(self.bins.counts[self.sources]))
