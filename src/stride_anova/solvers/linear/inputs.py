"""Compute the terms of a linear model that is in memory."""

from functools import cached_property
from typing import Any

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.model_input import MAX_MATRIX_ELEMENTS
from stride_anova.models.predictor import Predictor
from stride_anova.models.row_requirements import RowRequirements, infer_requirements
from stride_anova.models.state import ModelState
from stride_anova.solvers.linear.lookup import TermLookup
from stride_anova.solvers.linear.parser import ParsedLinearModel
from stride_anova.solvers.linear.tabulation import TermEvaluator, tabulate_curves
from stride_anova.table import Schema, Table


class LinearInputs:
    """Computes terms with the model's own steps. It implements `DerivedColumns`.

    Set `background` to encoded rows before the lookup is used.
    """

    background: Floats

    def __init__(
        self, model: Predictor, parsed: ParsedLinearModel, schema: Schema, table: Table
    ) -> None:
        self._model, self._parsed, self._state = model, parsed, _get_state(model, parsed.parameters)
        self.evaluator = TermEvaluator(model, parsed, schema, table)
        self.column_count = len(parsed.sources) if parsed.lineages else 0
        self.transformed_columns = frozenset(self.evaluator.transformed_columns)

    @cached_property
    def lookup(self) -> TermLookup:
        parsed, evaluator = self._parsed, self.evaluator
        curves = tabulate_curves(evaluator, self.background)
        requirements = infer_requirements(evaluator) if curves else RowRequirements(evaluator.names)
        return TermLookup(parsed.parameters, parsed.sources, curves, requirements)

    def is_current(self) -> bool:
        """Return whether the model's parameters and steps are unchanged."""
        assert self._model.adapter.linear is not None
        parameters = self._model.adapter.linear.read_parameters()
        return self._state.matches(_get_state(self._model, parameters))

    def transform_table(self, table: Table, values: Floats) -> Floats:
        if not self.column_count:
            if np.isnan(values.sum()):
                self._check_finite(table, values[self._parsed.sources])
            return values[:0]
        step = max(256, MAX_MATRIX_ELEMENTS // len(self._parsed.lineages))
        chunks = (table.take_rows(slice(i, i + step)) for i in range(0, table.n_rows, step))
        tables = chunks if table.n_rows > step else [table]
        terms = np.hstack([self.evaluator.compute_terms(chunk) for chunk in tables])
        self._check_finite(table, terms)
        return terms

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        if not self.column_count:
            return
        self.lookup.update_values(values, encoded_rows)
        evaluator, terms = self.evaluator, values[-self.column_count :]
        for row in evaluator.lineages.keys() & encoded_rows:
            # The lookup only interpolates a non-linear step, so the step itself is evaluated.
            is_tabulated = evaluator.is_affine(row) or evaluator.is_closed(row)
            indices = np.flatnonzero(~np.isnan(values[row]))
            if evaluator.features[row].kind == "numeric" and not is_tabulated and len(indices):
                for result in evaluator.evaluate_valid(
                    {row: values[row, indices].tolist()}
                ).values():
                    terms[np.ix_(evaluator.sources == row, indices)] = result

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return self.lookup.to_state()

    def _check_finite(self, table: Table, terms: Floats) -> None:
        """Raise the model's own error for a row whose terms are not finite."""
        if len(rows := np.flatnonzero(~np.isfinite(terms).all(axis=0))):
            self._model(table.take_rows(rows[:1]))
            raise ValueError(f"The model's input is not finite for row {rows[0]} of X.")


def _get_state(model: Predictor, parameters: Floats) -> ModelState:
    return ModelState(model.adapter.estimator, parameters.tobytes())
