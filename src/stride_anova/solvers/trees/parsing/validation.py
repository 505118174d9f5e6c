"""Validate parsed trees against the model's own output."""

from typing import Any

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.pipelines import unwrap_pipeline
from stride_anova.models.predictor import Predictor
from stride_anova.models.tree_nodes import Matrix
from stride_anova.solvers.trees.parsing.conversion import ConvertedRows
from stride_anova.solvers.trees.parsing.parser import ParsedEnsemble
from stride_anova.table import Table, as_table

VALIDATION_ROW_COUNT = 32
# With fewer rows than this, evaluating the model on them costs less than serializing its trees.
MIN_ROWS_TO_COMPARE_TREES = 512
# XGBoost sums its trees in float32, so a relative difference of this size is rounding error.
PREDICTION_RTOL = 2e-5
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class PredictionMismatchError(ValueError):
    """The parsed trees do not give the model's output."""


class Validator:
    """Evaluates the model on a sample of the first rows, and on later rows that it may reject.

    `category_rows` are the encoded rows of which the sample must hold every value.
    """

    def __init__(self, model: Predictor, parsed: ParsedEnsemble, category_rows: list[int]) -> None:
        assert model.adapter.trees is not None
        self._model, self._trees, self._parsed = model, model.adapter.trees, parsed
        if model.steps:
            final = unwrap_pipeline(model.adapter.estimator).final
            self._final_model = Predictor(final, model.target, model.scale)
        self._category_rows, self._has_run = category_rows, False
        self._seen_missing: set[int] = set()

    def validate(self, table: Table, values: Floats, converted: ConvertedRows) -> None:
        """Raise PredictionMismatchError, or the model's own error for a row that it rejects."""
        _, matrix, split_values = converted
        is_small = table.n_rows < MIN_ROWS_TO_COMPARE_TREES
        if is_small and self._has_run and self._trees.needs_checksum:
            self._compare_converted(matrix, split_values, np.arange(table.n_rows))
        rows, missing = self._find_edge_case_rows(split_values)
        if not self._has_run:
            sample = np.arange(0, table.n_rows, -(-table.n_rows // VALIDATION_ROW_COUNT))
            # A forest has no link function to validate, and its `predict` has a high overhead.
            needs_model = len(rows) or isinstance(self._trees, Booster)
            if needs_model or not self._compare_converted(matrix, split_values, sample):
                first_rows = [np.unique(values[row], True)[1] for row in self._category_rows]
                rows = np.unique(np.concatenate([rows, sample, *first_rows]))
        if len(rows):
            expected = self._predict(table, converted.transformed, rows)
            self._compare(expected, None, split_values[:, rows], rows)
        self._has_run = True
        self._seen_missing |= missing

    def _predict(self, table: Table, transformed: Any, rows: Array) -> Floats:
        """Call the public method. A pipeline's steps have already run, and are not run again."""
        model = self._model
        if not model.steps:
            return model(table.take_rows(rows))
        from sklearn.utils import _safe_indexing

        transformed = transformed.tocsr() if hasattr(transformed, "tocsr") else transformed
        model.call_count += 1
        model.evaluation_count += len(rows)
        return self._final_model(as_table(_safe_indexing(transformed, rows)))

    def _find_edge_case_rows(self, values: Floats) -> tuple[Array, set[int]]:
        """Return the rows with a column's first missing value or with a float32 overflow.

        Also returns the split columns that have such a missing value.
        """
        rows: list[int] = []
        missing = set()
        is_in_range = np.einsum("ij,ij->i", values, values) < _MAX_FLOAT32**2
        for index in () if is_in_range.all() else np.flatnonzero(~is_in_range).tolist():
            rows += np.flatnonzero(np.abs(values[index]) > _MAX_FLOAT32)[:1].tolist()
            if index not in self._seen_missing and (is_nan := np.isnan(values[index])).any():
                # XGBoost rejects a Polars category column that holds only missing values.
                rows += [int(is_nan.argmax()), int(is_nan.argmin())]
                missing.add(index)
        return np.array(rows, np.intp), missing

    def _compare_converted(self, matrix: Matrix, split_values: Floats, rows: Array) -> bool:
        """Compare `rows` on the library's input matrix. Return False if that is unsupported."""
        if len(rows) < matrix.shape[0]:
            matrix = (matrix if isinstance(matrix, np.ndarray) else matrix.tocsr())[rows]
        if (prediction := self._trees.predict_converted(matrix)) is None:
            return False
        tree_count, sums = prediction
        expected = [factor * sums[output] for output, factor in self._parsed.output_terms.values()]
        self._compare(expected, tree_count, split_values[:, rows], rows)
        return True

    def _compare(
        self, expected: Floats | list[Floats], tree_count: int | None, values: Floats, rows: Array
    ) -> None:
        tiles = self._parsed.bins.digitize(values)
        for ensemble, outputs in zip(self._parsed.ensembles.values(), expected, strict=True):
            actual = ensemble.evaluate(tiles, len(rows), tree_count)
            errors = np.abs(actual - outputs)
            scale = np.abs(outputs).max() + (0 if tree_count else abs(ensemble.constant))
            error = errors.max() / PREDICTION_RTOL
            if not error <= scale and not error <= ensemble.max_abs_leaf_value:
                worst = errors.argmax()
                raise PredictionMismatchError(
                    f"The model gives {outputs[worst]:.6g} for row {rows[worst]} of X, and the "
                    f"explainer's trees give {actual[worst]:.6g}. Fit the explainer again on this "
                    "model, or use method='kernel'."
                )
