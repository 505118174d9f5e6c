"""Evaluate the split columns at synthetic values of the raw columns."""

from collections.abc import Mapping
from typing import Any

from stride_anova._typing import Floats
from stride_anova.models.synthetic_rows import ColumnEvaluator
from stride_anova.solvers.trees.parsing.parser import ParsedEnsemble
from stride_anova.table import Schema, Table, as_table


class TransformEvaluator(ColumnEvaluator):
    """Evaluates the split columns as functions of single encoded rows."""

    def __init__(self, parsed: ParsedEnsemble, schema: Schema, table: Table) -> None:
        super().__init__(parsed.converter.model_input, parsed.lineages, schema, table)
        self.converter, self.bins = parsed.converter, parsed.bins

    def evaluate(self, columns: Mapping[int, Any]) -> dict[int, Floats]:
        if not columns:
            return {}
        converter, table = self.converter, self.build_table(columns)
        if (
            table.is_sparse
            and converter.sparse_zeros_are_missing
            and not converter.model_input.steps
        ):
            table = as_table(table.to_float_array())  # `Bins` marks the absent entries
        outputs = converter.convert(table, is_synthetic=True).split_values
        sources = converter.layout.sources
        return {row: outputs[sources == row, : len(values)] for row, values in columns.items()}
