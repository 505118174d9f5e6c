"""The interface of columns that a model computes from a table before it predicts."""

from typing import Any, Protocol

from stride_anova._typing import Array, Floats
from stride_anova.table.base import Table


class DerivedColumns(Protocol):
    """The inputs of a model's final step, such as a pipeline's transformed columns.

    `Schema` appends them to the encoded values, so every analysis has the model's inputs.
    """

    @property
    def column_count(self) -> int:
        """The number of appended rows. 0 if the model takes the encoded values unchanged."""

    @property
    def transformed_columns(self) -> frozenset[str]:
        """The table's columns that pass through a pipeline step."""

    def transform_table(self, table: Table, values: Floats) -> Floats:
        """Compute the derived columns of real rows, as an array of shape (column_count, n_rows).

        `values` holds the same rows, encoded. Raises ValueError unless the result is exact.
        """

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        """Recompute, in place, the derived rows of `values` that depend on `encoded_rows`."""

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return a JSON header and arrays that replace the model in a saved file."""
