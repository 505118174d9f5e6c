"""Pass a table forward through a pipeline's own steps."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from threading import Lock
from typing import Any

import numpy as np

from stride_anova._typing import Array
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.lineage import ColumnLineage
from stride_anova.models.pipelines import apply_steps
from stride_anova.models.predictor import Predictor
from stride_anova.table import Schema, Table

MAX_CACHED_ROWS = 4_096
MAX_MATRIX_ELEMENTS = 2**24  # of a pipeline's output, for one call of its steps
_STEPS_LOCK = Lock()  # scikit-learn's input checks change process-wide warning filters


class ModelInput:
    """Converts a table to the final estimator's input, with a copy of the pipeline's steps.

    The copy keeps earlier explanations valid when the pipeline is fitted again.
    """

    def __init__(self, model: Predictor, lineages: Sequence[ColumnLineage]) -> None:
        self._model, self.steps = model, deepcopy(model.steps)
        self._warns_of_unknown = any(lineage.warns_of_unknown for lineage in lineages)
        self._cached: tuple[Table, Any] | None = None
        if self.steps:
            from sklearn import get_config

            self._config = get_config()  # scikit-learn's is local to each thread

    def transform_example(self, table: Table) -> Any:
        """Transform the table, or its first row. A whole table's result is cached for one use."""
        if not self.steps or table.n_rows > MAX_CACHED_ROWS:
            return self.transform(table.take_rows(slice(0, 1)))
        self._cached = table, self.transform(table)
        return self._cached[1]

    def transform(self, table: Table, as_array: bool = False, is_synthetic: bool = False) -> Any:
        """Apply the steps. With `as_array` and no steps, a numeric table becomes an array."""
        cached, self._cached = self._cached, None
        if cached is not None and cached[0] is table:
            return cached[1]
        table = self._model.select_fitted_columns(table)
        if not self.steps:
            array = table.to_array() if as_array else None
            return self._model.to_model_input(table) if array is None else array
        from sklearn import config_context

        with _STEPS_LOCK, config_context(**self._config), ExitStack() as stack:
            if is_synthetic:
                stack.enter_context(np.errstate(all="ignore"))
            if is_synthetic and self._warns_of_unknown:
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Found unknown categories")
            return apply_steps(self.steps, self._model.to_model_input(table))


def check_no_dates(schema: Schema, table: Table, encoded_rows: Array) -> None:
    """Raise UnsupportedModelError if one of `encoded_rows` holds dates or durations."""
    for row in np.unique(encoded_rows).tolist():
        feature = schema.encoded_features[row]
        index = table.get_column_index(name := feature.columns[0])
        is_duration = table.kinds[index] == "o" and table.get_dtype_at(index).kind == "m"
        if feature.kind == "datetime" or is_duration:
            raise UnsupportedModelError(f"its column {name!r} holds dates or durations")
