"""Compute the split columns of a tree model that is in memory."""

from functools import cached_property
from typing import Any

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.model_input import MAX_MATRIX_ELEMENTS
from stride_anova.models.predictor import Predictor
from stride_anova.models.row_requirements import RowRequirements
from stride_anova.solvers.trees.parsing.conversion import ConvertedRows
from stride_anova.solvers.trees.parsing.inversion import build_lookup
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.solvers.trees.parsing.parser import ParsedEnsemble
from stride_anova.solvers.trees.parsing.synthetic_rows import TransformEvaluator
from stride_anova.solvers.trees.parsing.validation import Validator
from stride_anova.table import Schema, Table


class TreeInputs:
    """Converts real rows with the model's own code, and synthetic ones by a lookup.

    It implements `DerivedColumns`. Set `background` to encoded rows before the lookup is used.
    """

    background: Floats

    def __init__(
        self, model: Predictor, parsed: ParsedEnsemble, schema: Schema, table: Table
    ) -> None:
        self._converter, self._is_identity = parsed.converter, not parsed.lineages
        targets, _, sources = parsed.converter.layout
        self._is_in_model_order = targets.tolist() == list(range(len(schema.encoded_features)))
        self.evaluator = TransformEvaluator(parsed, schema, table)
        self.column_count = 0 if self._is_identity else len(sources)
        self.transformed_columns = frozenset(self.evaluator.transformed_columns)
        categorical = schema.categorical_columns.items()
        category_rows = [row for row, name in categorical if name not in self.transformed_columns]
        self._validator = Validator(model, parsed, category_rows)

    @cached_property
    def lookup(self) -> InputLookup:
        return build_lookup(self.evaluator, self.background)

    def transform_table(self, table: Table, values: Floats) -> Floats:
        targets = self._converter.layout.targets
        if self._is_identity:
            if table.is_sparse and self._converter.sparse_zeros_are_missing:
                RowRequirements([], is_sparse=False).check_sparsity(table)
            matrix = values.T if self._is_in_model_order else values[targets].T
            self._validator.validate(table, values, ConvertedRows(None, matrix, values))
            return values[:0]
        step = max(256, MAX_MATRIX_ELEMENTS // len(targets))
        if table.n_rows <= step:
            return self._convert(table, values)
        bounds = np.linspace(0, table.n_rows, -(-table.n_rows // step) + 1).astype(int).tolist()
        chunks = list(map(slice, bounds[:-1], bounds[1:]))
        return np.hstack([self._convert(table.take_rows(rows), values[:, rows]) for rows in chunks])

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        if not self._is_identity:
            self.lookup.update_values(values, encoded_rows)

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return self.lookup.to_state()

    def _convert(self, table: Table, values: Floats) -> Floats:
        converted = self._converter.convert(table)
        self._validator.validate(table, values, converted)
        return converted.split_values
