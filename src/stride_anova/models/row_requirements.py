"""The dtypes, sparsity and missing values for which a saved lookup of a model's inputs is exact."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stride_anova._typing import Floats
from stride_anova.models.synthetic_rows import ColumnEvaluator
from stride_anova.table import Table

MAX_FLOAT32_INTEGER = 2**24
LOAD_ADVICE = "Pass model= to sa.load()"


@dataclass(frozen=True)
class RowRequirements:
    """The format that rows must have for a lookup to equal the model's own conversion.

    The field names are keys of a saved file's header. `dtypes` has the background's dtype of each
    numeric column that a pipeline takes. `missing_types` has the type of the missing values of each
    categorical column that passes through a step.
    """

    columns: list[str]  # the raw column of each encoded row
    is_sparse: bool | None = None  # None if both formats are accepted
    dtypes: Mapping[str, str] = field(default_factory=dict)
    requires_dtypes: bool = False  # whether the lookup was computed in `dtypes`, and not in float64
    missing_types: Mapping[str, str] = field(default_factory=dict)
    transformed_columns: list[str] = field(default_factory=list)
    rounds_integer_arrays: bool = False  # to float32, as LightGBM does

    def check_sparsity(self, table: Table) -> None:
        if self.is_sparse not in (None, table.is_sparse):
            raise ValueError(
                f"X is {'sparse' if table.is_sparse else 'dense'} and the background was not, and "
                "the model treats the formats differently. Pass X in the background's format."
            )

    def check_table(self, table: Table, values: Floats) -> None:
        """Raise ValueError unless the rows have the required format."""
        self.check_sparsity(table)
        dtypes = {name: table.get_dtype_at(table.get_column_index(name)) for name in self.dtypes}
        is_rounded = (
            self.rounds_integer_arrays
            and all(dtype.kind in "iub" for dtype in dtypes.values())
            and (np.abs(values) > MAX_FLOAT32_INTEGER).any()
        )
        for name, dtype in dtypes.items():
            is_sensitive = self.requires_dtypes or is_rounded or _is_narrow_float(dtype)
            if is_sensitive and str(dtype) != self.dtypes[name]:
                raise ValueError(
                    f"Column {name!r} has the dtype {dtype}, and the background had "
                    f"{self.dtypes[name]}. The pipeline's result depends on it. {LOAD_ADVICE}, or "
                    "cast the column."
                )
        for name, expected in self.missing_types.items():
            has_missing = np.isnan(values[self.columns.index(name)]).any()
            if has_missing and (actual := _get_missing_types(table, name) - {expected}):
                raise ValueError(
                    f"Column {name!r} has missing values of type {actual.pop()}, and the saved "
                    f"explainer knows only {expected}. {LOAD_ADVICE}."
                )


def create_unknown_value_error(table: Table, name: str, row: int) -> ValueError:
    """Create the error for a value of the column `name` that a saved lookup does not cover."""
    return ValueError(
        f"Column {name!r} has the value {table.get_column(name).tolist()[row]!r}, and the "
        f"saved explainer does not know what the model does with it. {LOAD_ADVICE}."
    )


def infer_requirements(
    evaluator: ColumnEvaluator,
    sparse_zeros_are_missing: bool = False,
    rounds_integer_arrays: bool = False,
) -> RowRequirements:
    """Return the requirements of a lookup that is computed from the background's format."""
    model_input, transformed = evaluator.model_input, evaluator.transformed_columns
    has_steps, rounds = bool(model_input.steps), rounds_integer_arrays
    is_sparse = evaluator.is_sparse if has_steps or sparse_zeros_are_missing else None
    if not has_steps:
        return RowRequirements(evaluator.names, is_sparse, rounds_integer_arrays=rounds)
    output = model_input.transform(evaluator.template, is_synthetic=True)
    requires_dtypes = rounds and getattr(output, "dtype", np.dtype(float)).kind in "iu"
    dtypes, missing_types = {}, {}
    for row, missing_value in evaluator.missing_values.items():
        name, dtype = evaluator.names[row], evaluator.get_dtype(row)
        if dtype.kind in "iufb" or evaluator.features[row].kind == "numeric":
            dtypes[name], requires_dtypes = str(dtype), requires_dtypes or _is_narrow_float(dtype)
        elif name in transformed:
            table = evaluator.build_table({row: [missing_value]})
            missing_types[name] = _get_missing_types(table, name).pop()
    return RowRequirements(
        evaluator.names, is_sparse, dtypes, requires_dtypes, missing_types, transformed, rounds
    )


def _is_narrow_float(dtype: Any) -> bool:
    return dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8


def _get_missing_types(table: Table, name: str) -> set[str]:
    """Return the names of the types that a pipeline's steps see for a column's missing values."""
    if table.has_null_values:
        return {"NoneType"}
    column = table.get_column(name)
    markers = column[column.isna()].tolist()
    return {"float" if isinstance(x, np.floating) else type(x).__name__ for x in markers}
