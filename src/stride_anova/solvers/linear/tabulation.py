"""Compute terms with the model's own steps, and tabulate them for a `TermLookup`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stride_anova._typing import Floats
from stride_anova.models.lineage import get_known_categories
from stride_anova.models.model_input import ModelInput
from stride_anova.models.predictor import Predictor
from stride_anova.models.synthetic_rows import ColumnEvaluator, create_unseen_value
from stride_anova.models.tree_nodes import to_float_matrix
from stride_anova.solvers.linear.lookup import TermCurve
from stride_anova.solvers.linear.parser import ParsedLinearModel
from stride_anova.table import Schema, Table

# Steps compute float32 rows in float32, so a relative difference of this size is rounding error.
TERM_RTOL = 1e-5


class TermEvaluator(ColumnEvaluator):
    """Evaluates the terms on real rows, and as functions of single encoded rows."""

    def __init__(
        self, model: Predictor, parsed: ParsedLinearModel, schema: Schema, table: Table
    ) -> None:
        super().__init__(ModelInput(model, parsed.lineages), parsed.lineages, schema, table)
        self.sources, self._projection = parsed.sources, parsed.projection

    def compute_terms(self, table: Table, is_synthetic: bool = False) -> Floats:
        """Pass `table` through the steps, and return its terms, of shape (n_terms, n_rows)."""
        X = self.model_input.transform(table, as_array=True, is_synthetic=is_synthetic)
        terms = self._projection @ to_float_matrix(X).T
        return terms.toarray() if hasattr(terms, "toarray") else terms

    def evaluate(self, columns: Mapping[int, Any]) -> dict[int, Floats]:
        if not columns:
            return {}
        terms = self.compute_terms(self.build_table(columns), is_synthetic=True)
        terms[np.isinf(terms)] = np.nan
        return {row: terms[self.sources == row, : len(values)] for row, values in columns.items()}

    def is_affine(self, row: int) -> bool:
        is_numeric = self.features[row].kind == "numeric"
        return is_numeric and all(lineage.is_affine for lineage in self.lineages[row])

    def is_closed(self, row: int) -> bool:
        """Return whether all values that the encoders do not list have the same terms."""
        return all(
            item.categories is not None and item.encodes_unknown_alike and not item.special_values
            for item in self.lineages[row]
        )


def tabulate_curves(evaluator: TermEvaluator, background: Floats) -> dict[int, TermCurve]:
    """Tabulate the terms of each encoded row. `background` holds encoded rows and their terms."""
    points, raw_values, unseen = {}, {}, {}
    for row in evaluator.lineages:
        if (feature := evaluator.features[row]).kind == "categorical":
            known = evaluator.get_raw_categories(row)
            points[row] = np.arange(len(known), dtype=np.float64)
        else:
            points[row] = _select_points(evaluator, row, background[row])
            known = points[row].tolist()
        if known:
            raw_values[row] = known
        if known and evaluator.is_closed(row):
            unseen[row] = [create_unseen_value(feature.categories or known)]
    missing = {row: [value] for row, value in evaluator.missing_values.items()}
    results = [evaluator.evaluate_valid(columns) for columns in (raw_values, missing, unseen)]
    curves, background_terms = {}, background[len(evaluator.features) :]
    for row in evaluator.lineages:
        observed = background_terms[evaluator.sources == row]
        terms = np.full((len(observed), len(points[row]) + 2), np.nan)
        for result, columns in zip(results, (np.s_[:-2], np.s_[-2:-1], np.s_[-1:]), strict=True):
            terms[:, columns] = result.get(row, np.nan)
        curve = TermCurve(points[row], terms, evaluator.is_affine(row))
        curves[row] = _reconcile_curve(curve, background[row], observed)
    return curves


def _select_points(evaluator: TermEvaluator, row: int, values: Floats) -> Floats:
    """Select the values at which a numeric row is tabulated, given its background `values`."""
    points = np.unique(values[~np.isnan(values)])
    if evaluator.is_affine(row):
        start = points[len(points) // 2] if len(points) else 0.0
        return np.array([start, start + np.ceil(np.abs(points).max(initial=1))])
    known = get_known_categories(evaluator.lineages[row])
    points = np.unique(np.concatenate([points, evaluator.numeric_categories.get(row, ()), known]))
    return points[~np.isnan(points)]


def _reconcile_curve(curve: TermCurve, values: Floats, terms: Floats) -> TermCurve:
    """Return `curve` if it gives the real `terms` at `values`, or else a curve of only those.

    They differ if a step rejects a synthetic value, or if one does not represent a real value.
    """
    is_present = ~np.isnan(values)
    points, indices = np.unique(values[is_present], return_index=True)
    expected = terms[:, is_present][:, indices]
    if not are_close(curve.evaluate(points), expected).all():
        tail = np.column_stack([curve.terms[:, -2], np.full(len(terms), np.nan)])
        return TermCurve(points, np.hstack([expected, tail]), is_affine=False)
    return curve


def are_close(actual: Floats, expected: Floats) -> Any:
    """Compare terms of shape (n_terms, n_values), relative to the largest of each term."""
    scales = np.fmax.reduce(np.abs(expected), axis=1, keepdims=True, initial=0)
    return np.abs(actual - expected) <= TERM_RTOL * scales
