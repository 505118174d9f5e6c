"""Evaluate any model on a table, in batches, and return its validated outputs."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import expit

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names
from stride_anova.models.adapters import create_adapter
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.adapters.scikit_learn import is_fitted_without_names
from stride_anova.models.output_specification import (
    OutputSpecification,
    are_probabilities,
    to_output_matrix,
)
from stride_anova.models.pipelines import is_implemented_by, unwrap_pipeline
from stride_anova.models.state import ModelState
from stride_anova.table import Table
from stride_anova.table.feature import to_python_scalar
from stride_anova.table.frame_table import FrameTable

MAX_BATCH_ELEMENTS, MAX_BATCH_ROWS = 2**22, 2**16
# Log-odds are computed from the margin only if, on the first LOG_ODDS_CHECK_ROWS rows, they
# reproduce the model's probabilities to within PROBABILITY_ATOL.
PROBABILITY_ATOL, LOG_ODDS_CHECK_ROWS = 1e-5, 256


class CompiledPredictor(Protocol):
    """A faster, thread-safe replacement for the model's own methods, for some tables."""

    def supports_table(self, table: Table) -> bool: ...

    def __call__(self, table: Table) -> Floats: ...


class Predictor:
    """A model as a function from a table to its explained outputs, with evaluation counters.

    `target` and `scale` are the options of `Stride`. `specification` starts as the model declares
    it. Some properties show only in the model's output, so the first evaluation resolves it, unless
    `is_resolved` is already set. After that it does not change.
    """

    def __init__(self, model: Any, target: Any = None, scale: str = "auto") -> None:
        self.estimator, self.target = model, target
        self.adapter = adapter = create_adapter(model)
        self.specification = OutputSpecification.from_adapter(adapter, target, scale)
        self.is_resolved, self._infers_scale = False, scale == "auto"
        self.classes, self.is_classifier = adapter.classes, adapter.classes is not None
        self.call_count = self.evaluation_count = 0
        self.steps, self._state = unwrap_pipeline(adapter.estimator).steps, self._get_state()
        self.compiled_predictor: CompiledPredictor | None = None
        self.has_tried_compiling = False

    @property
    def scale(self) -> str:
        return self.specification.scale

    @property
    def margin_factor(self) -> float | None:
        return self.specification.margin_factor

    @property
    def output_labels(self) -> tuple[Any, ...]:
        return self.specification.labels

    @property
    def output_indices(self) -> tuple[int, ...]:
        return self.specification.indices

    @property
    def output_column_count(self) -> int:
        return self.specification.column_count

    @property
    def feature_names(self) -> Sequence[str] | None:
        """The names of the model's training columns, or None if it did not record them."""
        return self.adapter.feature_names

    @property
    def is_sum_of_trees(self) -> bool:
        """Whether the explained outputs are known to be a multiple of the trees' sum."""
        trees, is_native_scale = self.adapter.trees, self.scale == self.adapter.scale
        if isinstance(trees, Booster):
            is_native_scale &= trees.predicts_margin and self.scale != "probability"
        return bool(self.margin_factor) or is_native_scale

    def is_compiled(self, table: Table) -> bool:
        """Return whether `table` is evaluated by the thread-safe `compiled_predictor`."""
        return self.compiled_predictor is not None and self.compiled_predictor.supports_table(table)

    def refresh(self) -> None:
        """Rebuild the adapter if the model may have been refitted in place.

        Raises ValueError if the model's columns or classes have changed.
        """
        if self.is_current(compare_trees=True):
            return
        adapter = create_adapter(self.estimator)
        if (adapter.feature_names, adapter.classes) != (self.feature_names, self.classes):
            raise ValueError(
                "The model's columns or classes have changed since the explainer was fitted. "
                "Fit the explainer again."
            )
        self.adapter, self.compiled_predictor = adapter, None
        self.steps, self._state = unwrap_pipeline(adapter.estimator).steps, self._get_state()

    def is_current(self, compare_trees: bool) -> bool:
        """Return whether the model's trees and steps are unchanged. Always False without trees.

        Some changes are detected only with `compare_trees`, which is linear in the model's size.
        """
        trees = self.adapter.trees
        if trees is None or not self._get_state().matches(self._state):
            return False
        return not compare_trees or trees.has_same_trees()

    def _get_state(self) -> ModelState:
        trees = self.adapter.trees
        return ModelState(self.adapter.estimator if trees else None, trees and trees.get_state())

    def set_output_count(self, count: int) -> None:
        """Label `count` outputs by index without evaluating the model, unless they have labels."""
        if not self.output_column_count:
            labels = range(count) if count > 1 else [None]
            self.specification = self.specification.select_outputs(labels, self.target)

    def get_output_terms(self, margin_count: int) -> dict[Hashable, tuple[int, float]]:
        """Return, by label, the index of each explained output's margin and its factor."""
        self.set_output_count(margin_count)
        factor = self.margin_factor or 1
        # A binary classifier has its second class's margin. The first class has the opposite one.
        is_binary = margin_count == 1 and len(self.classes or ()) == 2
        return {
            label: (0, (2 * column - 1) * factor) if is_binary else (column, factor)
            for label, column in zip(self.output_labels, self.output_indices, strict=True)
        }

    def restore_specification(self, scale: str, labels: Sequence[Any]) -> None:
        """Take the scale and a classifier's explained labels from a saved record.

        Raises ValueError if a classifier cannot return them. The record has no column indices, so
        the first evaluation still finds those of a model without classes.
        """
        is_inferred = self._infers_scale and (self.scale, scale) == ("probability", "prediction")
        if is_inferred and not is_implemented_by(self.estimator, "sklearn"):
            self.specification = replace(self.specification, scale=scale)
        self._infers_scale = False
        if self.classes is None:
            return
        if self.scale != scale or not set(labels) <= set(self.classes):
            raise ValueError(
                f"The file explains the {scale} of {format_names(labels)}, and the model gives the "
                f"{self.scale} of {format_names(self.classes)}. Pass the model that was explained."
            )
        self.target = list(labels)
        self.specification = self.specification.select_outputs(self.classes, self.target)

    def get_column_order(self, table: Table) -> list[str | None]:
        """Return the table's name for each input column of the model, or None if it lacks one."""
        names = self.feature_names
        if names is None or not table.has_names or table.columns == tuple(names):
            return list(table.columns)
        indices = _find_column_indices(names, table)
        return [table.columns[indices[name]] if name in indices else None for name in names]

    def __call__(self, table: Table) -> Floats:
        """Compute the explained outputs, of shape (len(output_labels), n_rows)."""
        if self.compiled_predictor is not None and self.compiled_predictor.supports_table(table):
            self.call_count += 1
            self.evaluation_count += table.n_rows
            return self.compiled_predictor(table)
        table = self.select_fitted_columns(table)
        batch_size = max(1, min(MAX_BATCH_ROWS, MAX_BATCH_ELEMENTS // len(table.columns)))
        if table.n_rows <= batch_size:
            return self._evaluate_batch(table)
        slices = (slice(start, start + batch_size) for start in range(0, table.n_rows, batch_size))
        return np.hstack([self._evaluate_batch(table.take_rows(rows)) for rows in slices])

    def select_fitted_columns(self, table: Table) -> Table:
        """Select the model's training columns, in their training order."""
        names = self.feature_names
        if names is None or table.columns == tuple(names):
            return table
        if not table.has_names:
            if len(table.columns) != len(names):
                raise ValueError(
                    f"X has {len(table.columns)} columns, but the model expects {len(names)}."
                )
            return table
        indices = _find_column_indices(names, table)
        if missing := [name for name in names if name not in indices]:
            if self.steps:
                return table  # a pipeline does not need the columns that it drops
            raise ValueError(
                f"X lacks columns that the model was fitted on: {format_names(missing)}."
            )
        order = list(indices.values())
        return table if order == list(range(len(table.columns))) else table.select_columns(order)

    def to_model_input(self, table: Table) -> Any:
        """Convert `table` to the container that the model expects.

        scikit-learn warns if only one of the training data and the input has column names.
        """
        if self.feature_names is None:
            labels = _get_column_labels(table)
            has_string_names = table.has_names and all(isinstance(label, str) for label in labels)
            if has_string_names and is_fitted_without_names(self.adapter.estimator):
                return table.to_pandas().to_numpy(copy=True)
            return table.native
        X = table.native
        # XGBoost, LightGBM and CatBoost interpret the values of an array as category codes.
        booster = self.adapter.booster
        accepts_codes = booster is not None and booster.accepts_category_codes and not self.steps
        if isinstance(X, np.ndarray) and not accepts_codes:
            return pd.DataFrame(X, columns=list(self.feature_names)).infer_objects()
        return X

    def _evaluate_batch(self, table: Table) -> Floats:
        self.call_count += 1
        self.evaluation_count += table.n_rows
        if self.is_resolved:
            raw_output = self._call_model(table, bool(self.margin_factor))
            matrix = to_output_matrix(raw_output, table.n_rows)
        else:
            self.specification, matrix = self._resolve_specification(table)
            self.is_resolved = True
        return self.specification.apply_scale(self.specification.select_columns(matrix))

    def _call_model(self, table: Table, use_margin: bool) -> Any:
        method = self.adapter.predict_margin if use_margin else self.adapter.predict
        assert method is not None
        return method(self.to_model_input(table))

    def _resolve_specification(self, table: Table) -> tuple[OutputSpecification, Floats]:
        """Evaluate the model, and return the resolved specification and the output matrix."""
        resolved = self.specification
        if self.scale == "log-odds" and not self._margin_gives_log_odds(table):
            resolved = replace(resolved, margin_factor=None)
        use_margin = bool(resolved.margin_factor)
        raw_output = self._call_model(table, use_margin)
        matrix = to_output_matrix(raw_output, table.n_rows)
        labels = range(matrix.shape[1])
        if self._is_multilabel(matrix, use_margin):
            resolved = resolved.select_outputs(labels, self.target)
        elif not resolved.column_count:
            names = raw_output.columns if isinstance(raw_output, pd.DataFrame) else labels
            names = list(map(to_python_scalar, names)) if len(labels) > 1 else [None]
            resolved = resolved.select_outputs(names, self.target)
        outputs = resolved.select_columns(matrix)
        if self._infers_scale and not use_margin and not are_probabilities(outputs):
            resolved = replace(resolved, scale="prediction")  # predict_proba can return margins
        return resolved, matrix

    def _margin_gives_log_odds(self, table: Table) -> bool:
        if not self.margin_factor:
            return False
        sample = table.take_rows(slice(0, LOG_ODDS_CHECK_ROWS))
        margins = to_output_matrix(self._call_model(sample, use_margin=True), sample.n_rows)
        expected = to_output_matrix(self._call_model(sample, use_margin=False), sample.n_rows)
        return margins.shape == expected.shape and not (
            np.abs(expit(self.margin_factor * margins) - expected).max() > PROBABILITY_ATOL
        )

    def _is_multilabel(self, matrix: Floats, is_margin: bool) -> bool:
        """Detect a model with the classes (0, 1) whose output columns are not complementary."""
        if not self.adapter.may_be_multilabel or self.classes != (0, 1):
            return False
        total = 1 if self.adapter.scale == "probability" and not is_margin else 0
        return matrix.shape[1] > 2 or not np.allclose(matrix.sum(axis=1), total, atol=1e-3)


def _get_column_labels(table: Table) -> Sequence[Any]:
    return table.labels if isinstance(table, FrameTable) else table.columns


def _find_column_indices(names: Sequence[str], table: Table) -> dict[str, int]:
    """Map each of the model's column `names` that `table` has to its index in `table`."""
    # LightGBM replaces spaces in a name by underscores. XGBoost joins a tuple label with spaces.
    indices = {column.replace(" ", "_"): index for index, column in enumerate(table.columns)}
    for index, label in enumerate(_get_column_labels(table)):
        if isinstance(label, tuple):
            indices[" ".join(map(str, label))] = index
    indices.update({column: index for index, column in enumerate(table.columns)})
    return {name: indices[name] for name in names if name in indices}
