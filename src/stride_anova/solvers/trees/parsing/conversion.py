"""Compute the split columns of a table's rows: the values that an ensemble compares.

Rows go forward through the pipeline's own steps and the library's own conversion, in the precision
that they were given in. Split column k belongs to encoded row k of the schema. A raw column that
the model uses in several forms has further split columns after those. The columns of one one-hot
encoding share a split column, which holds the code of the hot column, or 0.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.lineage import ColumnLineage
from stride_anova.models.model_input import ModelInput
from stride_anova.models.tree_nodes import Matrix, TreeModel, TreeNodes
from stride_anova.table import Table


class ColumnLayout(NamedTuple):
    """How the columns of the library's input matrix map to split columns."""

    targets: Array  # for each matrix column, its split column; -1 if no split uses it
    one_hot_codes: Array  # for each matrix column, its code from 1 if it is one-hot, else 0
    sources: Array  # for each split column, the encoded row that it is computed from


class ConvertedRows(NamedTuple):
    """The same rows at each stage of their conversion."""

    transformed: Any  # the output of the pipeline's steps
    matrix: Matrix  # the library's floats, of shape (n_rows, n_matrix_columns)
    split_values: Floats  # (n_split_columns, n_rows), with NaN for a missing value


def plan_layout(
    lineages: Sequence[ColumnLineage], encoded_rows: Array, used: Array, encoded_count: int
) -> ColumnLayout:
    """Assign split columns to the `used` matrix columns, which come from `encoded_rows`."""
    targets, codes = np.full(len(lineages), -1), np.zeros(len(lineages), np.int64)
    sources, is_assigned = list(range(encoded_count)), np.zeros(encoded_count, bool)
    target_by_key: dict[Any, int] = {}
    code_by_index: dict[Any, dict[int, int]] = {}
    for column in used.tolist():
        key, index = lineages[column].one_hot or (column, None)
        if key not in target_by_key:
            row = int(encoded_rows[column])
            target_by_key[key] = len(sources) if is_assigned[row] else row
            sources += [row] * bool(is_assigned[row])
            is_assigned[row] = True
        targets[column] = target_by_key[key]
        if index is not None:
            encoding = code_by_index.setdefault(key, {})
            codes[column] = encoding.setdefault(index, len(encoding) + 1)
    return ColumnLayout(targets, codes, np.array(sources))


class InputConverter:
    """Computes the library's input matrix from a table, and the split columns from that matrix."""

    def __init__(
        self,
        model_input: ModelInput,
        trees: TreeModel,
        nodes: TreeNodes,
        layout: ColumnLayout,
        has_categories: bool,
    ) -> None:
        self.model_input, self.layout, self._has_categories = model_input, layout, has_categories
        self.sparse_zeros_are_missing = trees.sparse_zeros_are_missing
        self.rounds_integer_arrays = trees.rounds_integer_arrays
        self._convert_input: Callable[[Any], Matrix] = nodes.convert_input
        self._one_hot_columns = np.flatnonzero(layout.one_hot_codes)
        self._numeric_columns = np.flatnonzero((layout.targets >= 0) & (layout.one_hot_codes == 0))
        self.missing_ranges: Mapping[int, tuple[float, float]] = {
            int(layout.targets[column]): nodes.missing_ranges[column]
            for column in (self._numeric_columns.tolist() if nodes.missing_ranges else ())
            if column in nodes.missing_ranges
        }

    def convert(self, table: Table, is_synthetic: bool = False) -> ConvertedRows:
        X = self.model_input.transform(table, not self._has_categories, is_synthetic)
        matrix = self._convert_input(X)
        return ConvertedRows(X, matrix, self._to_split_values(matrix))

    def _to_split_values(self, matrix: Matrix) -> Floats:
        targets, codes, sources = self.layout
        result = np.zeros((len(sources), matrix.shape[0]))
        if isinstance(matrix, np.ndarray):
            result[targets[self._numeric_columns]] = matrix.T[self._numeric_columns]
            rows, indices = np.nonzero(matrix[:, self._one_hot_columns])
            columns = self._one_hot_columns[indices]
            result[targets[columns], rows] = codes[columns]
        else:
            if self.sparse_zeros_are_missing:
                result[targets[self._numeric_columns]] = np.nan
            entries = matrix.tocoo()
            entry_targets, entry_codes = targets[entries.col], codes[entries.col]
            is_used = (entry_targets >= 0) & ((entry_codes == 0) | (entries.data != 0))
            entry_values = np.where(entry_codes > 0, entry_codes, entries.data)
            result[entry_targets[is_used], entries.row[is_used]] = entry_values[is_used]
        for target, (low, high) in self.missing_ranges.items():
            values = result[target]
            values[(values > low) & (values <= high)] = np.nan
        return result
