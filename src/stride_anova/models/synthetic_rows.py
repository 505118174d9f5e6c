"""Pass synthetic values of the raw columns through the model's own input conversion."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.models.lineage import ColumnLineage, get_known_categories, group_lineages
from stride_anova.models.model_input import ModelInput
from stride_anova.table import Schema, Table, as_table
from stride_anova.table.base import cast_if_lossless
from stride_anova.table.feature import to_python_scalar

UNSEEN_CATEGORY = "an unseen category"


def create_unseen_value(known: Sequence[Any]) -> Any:
    """Create a string or a number, like the `known` values, that is not among them."""
    is_string = not known or any(isinstance(value, str) for value in known)
    return UNSEEN_CATEGORY if is_string else 2 * abs(int(max(known))) + 2


class ColumnEvaluator(ABC):
    """Evaluates derived columns as functions of single encoded rows, keyed by their index.

    It retains only these summaries of the background `table`: a one-row `template`, the missing
    value of each object column, and the `numeric_categories` of numeric columns that are encoded.
    """

    def __init__(
        self,
        model_input: ModelInput,
        lineages: Sequence[ColumnLineage],
        schema: Schema,
        table: Table,
    ) -> None:
        self.model_input, self.is_sparse = model_input, table.is_sparse
        self.features = schema.encoded_features
        self.names = [feature.columns[0] for feature in self.features]
        self.lineages = group_lineages(lineages, schema)
        self.transformed_columns: list[str] = []
        self.numeric_categories: dict[int, Floats] = {}
        self.missing_values: dict[int, Any] = dict.fromkeys(self.lineages, np.nan)
        if self.lineages:
            first_row = table.take_rows(np.zeros(1, np.intp)).native
            self.template = as_table(first_row).name_columns(table.columns)
        for row, lineages in self.lineages.items():
            feature, name = self.features[row], self.names[row]
            if feature.kind == "numeric" and any(item.categories is not None for item in lineages):
                self.numeric_categories[row] = np.unique(feature.encode(table))
            if any(lineage.is_transformed for lineage in lineages):
                self.transformed_columns.append(name)
                column = table.get_column(name) if feature.kind == "categorical" else None
                if column is not None and column.dtype == object:
                    self.missing_values[row] = next(iter(column[column.isna()]), np.nan)

    def get_dtype(self, row: int) -> Any:
        return self.template.get_column(self.names[row]).dtype

    def get_raw_categories(self, row: int) -> list[Any]:
        """Return a feature's categories as the objects that the steps know, such as intervals."""
        known = get_known_categories(self.lineages[row])
        originals = [*getattr(self.get_dtype(row), "categories", ()), *known]
        by_scalar = {to_python_scalar(original): original for original in originals}
        return [by_scalar.get(category, category) for category in self.features[row].categories]

    def build_table(self, columns: Mapping[int, Any]) -> Table:
        """Return copies of the template with these encoded rows replaced.

        An array keeps its dtype. A list takes the template's dtype if that can hold its values.
        Shorter columns repeat.
        """
        row_count, replaced = max(map(len, columns.values())), {}
        for row, values in columns.items():
            index = self.template.get_column_index(self.names[row])
            dtype = self.template.get_dtype_at(index)
            column = pd.Series(values, dtype=getattr(values, "dtype", object))
            if not isinstance(values, np.ndarray) and dtype != np.dtype(object):
                column = cast_if_lossless(column.infer_objects(), dtype)
            elif column.dtype == getattr(dtype, "numpy_dtype", dtype):
                column = column.astype(dtype)
            replaced[index] = column.iloc[np.arange(row_count) % len(values)].reset_index(drop=True)
        return self.template.take_rows(np.zeros(row_count, np.intp)).replace_columns(replaced)

    @abstractmethod
    def evaluate(self, columns: Mapping[int, Any]) -> dict[int, Floats]:
        """Return each encoded row's derived columns at its values, as (n_columns, n_values)."""

    def evaluate_valid(self, columns: Mapping[int, Any]) -> dict[int, Floats]:
        """Like `evaluate`, but omit the encoded rows whose values raise an error."""
        try:
            return self.evaluate(columns)
        except MemoryError:
            raise
        except Exception:  # each step and library has its own error types
            if len(columns) == 1:
                return {}
        items, half = list(columns.items()), len(columns) // 2
        return self.evaluate_valid(dict(items[:half])) | self.evaluate_valid(dict(items[half:]))
