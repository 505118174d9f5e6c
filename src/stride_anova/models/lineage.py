"""Trace each column that a pipeline outputs to the raw column that it is computed from.

A step is known to be column-wise from its class and its parameters, never from evaluating it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.pipelines import find_unknown_setting, get_sklearn_class
from stride_anova.table import Schema
from stride_anova.table.feature import to_python_scalar

_ENCODER_PARAMETERS = "categories dtype handle_unknown min_frequency max_categories"
_UNION_PARAMETERS = "n_jobs transformer_weights verbose verbose_feature_names_out"
# The parameters under which each class is known to be column-wise. Scalers are also monotonic.
_SCALERS = {
    "Binarizer": "threshold copy",
    "KBinsDiscretizer": "n_bins encode strategy quantile_method dtype subsample random_state",
    "MaxAbsScaler": "copy clip",
    "MinMaxScaler": "feature_range copy clip",
    "PowerTransformer": "method standardize copy",
    "QuantileTransformer": (
        "n_quantiles output_distribution ignore_implicit_zeros subsample random_state copy"
    ),
    "RobustScaler": "with_centering with_scaling quantile_range copy unit_variance",
    "StandardScaler": "copy with_mean with_std",
}
_AFFINE_SCALERS = ("MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler")
_IMPUTERS = {
    "MissingIndicator": "missing_values features sparse error_on_new",
    "SimpleImputer": "missing_values strategy fill_value copy add_indicator keep_empty_features",
}
_ENCODERS = {
    "OneHotEncoder": f"{_ENCODER_PARAMETERS} drop sparse_output feature_name_combiner",
    "OrdinalEncoder": f"{_ENCODER_PARAMETERS} unknown_value encoded_missing_value",
    "TargetEncoder": "categories target_type smooth cv shuffle random_state",
}
_KNOWN_PARAMETERS = {
    **_SCALERS,
    **_IMPUTERS,
    **_ENCODERS,
    "ColumnTransformer": (
        f"transformers remainder sparse_threshold force_int_remainder_cols {_UNION_PARAMETERS}"
    ),
    "FeatureUnion": f"transformer_list {_UNION_PARAMETERS}",
    "FunctionTransformer": (
        "func inverse_func validate accept_sparse check_inverse feature_names_out kw_args "
        "inv_kw_args"
    ),
    "Pipeline": "steps transform_input memory verbose",
    "SplineTransformer": (
        "n_knots degree knots extrapolation include_bias order handle_missing sparse_output"
    ),
}


@dataclass(frozen=True)
class ColumnLineage:
    """The raw source column of a pipeline's output column, and the transformations applied."""

    column: str | None  # None if the table lacks it
    is_transformed: bool = False
    is_rescaled: bool = False
    is_affine: bool = True  # whether it is an affine function of a raw value that is not missing
    # The class of a step whose output is not monotonic in a continuous value, if any.
    non_monotonic_step: str | None = None
    # False if a step compares a rescaled value for equality. Bisection cannot find those values.
    is_invertible: bool = True
    # The raw categories that an encoder was fitted on. None if no encoder processes the column.
    categories: tuple[Any, ...] | None = None
    encodes_unknown_alike: bool = True  # whether all values outside `categories` are encoded alike
    # Raw values that a step tests for, such as an imputer's `missing_values`.
    special_values: tuple[float, ...] = ()
    # For an unmodified one-hot column: an identifier of its encoding, and its index within it.
    one_hot: tuple[object, int] | None = None
    warns_of_unknown: bool = False  # whether an encoder emits a warning for unknown categories


def group_lineages(
    lineages: Sequence[ColumnLineage], schema: Schema
) -> dict[int, list[ColumnLineage]]:
    """Group `lineages` by the index of their source column's row in the encoded values."""
    groups: dict[int, list[ColumnLineage]] = {}
    for lineage in lineages:
        groups.setdefault(schema.encoded_row_by_column[str(lineage.column)], []).append(lineage)
    return groups


def get_known_categories(lineages: Sequence[ColumnLineage]) -> list[Any]:
    """Return the raw categories that the encoders of `lineages` were fitted on."""
    distinct = {id(lineage.categories): lineage.categories for lineage in lineages}
    return [value for categories in distinct.values() for value in categories or ()]


def add_known_categories(schema: Schema, lineages: Sequence[ColumnLineage]) -> None:
    """Add the categories that the model knows and the background lacks to their features."""
    for row, row_lineages in group_lineages(lineages, schema).items():
        feature = schema.encoded_features[row]
        categories = list(map(to_python_scalar, get_known_categories(row_lineages)))
        # A column that is missing in the whole background looks numeric.
        if feature.kind == "categorical" or any(isinstance(value, str) for value in categories):
            feature.kind = "categorical"
            feature.categories = tuple(dict.fromkeys([*feature.categories, *categories]))


def trace_lineage(steps: Sequence[Any], inputs: list[ColumnLineage]) -> list[ColumnLineage]:
    """Return the lineage of the last step's output, given that of the first step's input."""
    for step in steps:
        inputs = _trace_step(step, inputs)
    return inputs


def _trace_step(step: Any, inputs: list[ColumnLineage]) -> list[ColumnLineage]:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else inputs
    name = _get_class_name(step)
    if name == "Pipeline":
        return trace_lineage([inner for _, inner in step.steps], inputs)
    if name == "FeatureUnion":
        branches = [(key, branch, inputs) for key, branch in step.transformer_list]
        return _trace_branches(step, branches)
    if name == "ColumnTransformer":
        indices = step._transformer_to_input_indices
        branches = [
            (key, branch, [inputs[index] for index in indices[key]])
            for key, branch, _ in step.transformers_
        ]
        return _trace_branches(step, branches)
    if name == "FunctionTransformer" and step.func is None:
        return inputs
    if name in _SCALERS and getattr(step, "encode", "ordinal") == "ordinal":
        is_affine = name in _AFFINE_SCALERS and not getattr(step, "clip", False)
        return [_mark_rescaled(lineage, is_affine) for lineage in inputs]
    if name == "KBinsDiscretizer":
        return _trace_basis(name, inputs, step.n_bins_)
    if name == "SplineTransformer":
        return _trace_basis(name, inputs, [step.n_features_out_ // len(inputs)] * len(inputs))
    if name in _IMPUTERS:
        return _trace_imputer(step, inputs)
    if name in _ENCODERS:
        return _trace_encoder(step, inputs, is_one_hot=name == "OneHotEncoder")
    if name and hasattr(step, "get_support"):
        return [inputs[index] for index in step.get_support(indices=True)]
    raise UnsupportedModelError(f"its step {type(step).__name__} is not known to be column-wise")


def _get_class_name(step: Any) -> str:
    """Return the name of the scikit-learn class that implements `transform`, or an empty string."""
    step_class = get_sklearn_class(step)
    if step_class is None or step_class.__name__ in ("TransformerMixin", "BaseEstimator"):
        return ""
    name = step_class.__name__
    known = _KNOWN_PARAMETERS.get(name)
    if known and (setting := find_unknown_setting(step, step_class, known)):
        raise UnsupportedModelError(f"its step {name} has the unknown setting {setting}")
    return name


def _trace_branches(
    step: Any, branches: list[tuple[str, Any, list[ColumnLineage]]]
) -> list[ColumnLineage]:
    outputs: list[ColumnLineage] = []
    for key, branch, inputs in branches:
        traced = _trace_step(branch, inputs) if inputs else []
        is_weighted = (step.transformer_weights or {}).get(key) is not None
        outputs += map(_mark_rescaled, traced) if is_weighted else traced
    return outputs


def _mark_rescaled(lineage: ColumnLineage, is_affine: bool = True) -> ColumnLineage:
    is_affine &= lineage.is_affine
    return replace(
        lineage, is_transformed=True, is_rescaled=True, is_affine=is_affine, one_hot=None
    )


def _trace_basis(
    name: str, inputs: list[ColumnLineage], widths: Sequence[int]
) -> list[ColumnLineage]:
    """Trace the step `name`, which expands each input into `widths` basis functions."""
    expanded = [
        replace(_mark_rescaled(lineage, False), non_monotonic_step=name) for lineage in inputs
    ]
    return [lineage for lineage, width in zip(expanded, widths, strict=True) for _ in range(width)]


def mark_equality_test(lineage: ColumnLineage) -> ColumnLineage:
    """Return the lineage of a column after a step has compared it with fixed values."""
    is_traceable = not lineage.is_rescaled or lineage.categories is not None
    is_invertible = lineage.is_invertible and is_traceable
    return replace(lineage, is_affine=False, is_invertible=is_invertible, one_hot=None)


def _trace_imputer(step: Any, inputs: list[ColumnLineage]) -> list[ColumnLineage]:
    inputs = [replace(lineage, is_transformed=True, one_hot=None) for lineage in inputs]
    if isinstance(marker := step.missing_values, str):
        # A later encoder does not list `marker`, and does not treat it as an unknown category.
        inputs = [replace(lineage, encodes_unknown_alike=False) for lineage in inputs]
    elif not pd.isna(marker):
        inputs = [
            replace(mark_equality_test(lineage), special_values=(*lineage.special_values, marker))
            for lineage in inputs
        ]
    if hasattr(step, "features_"):  # an indicator
        return [inputs[index] for index in step.features_]
    is_output = ~pd.isna(step.statistics_) | step.keep_empty_features
    indicator_indices = step.indicator_.features_ if step.add_indicator else ()
    return [inputs[index] for index in (*np.flatnonzero(is_output), *indicator_indices)]


def _trace_encoder(step: Any, inputs: list[ColumnLineage], is_one_hot: bool) -> list[ColumnLineage]:
    widths = getattr(step, "_n_features_outs", None)
    if widths is None:
        is_multiclass = getattr(step, "target_type_", None) == "multiclass"
        widths = [len(step.classes_) if is_multiclass else 1] * len(inputs)
    handle_unknown = getattr(step, "handle_unknown", None)
    drops_category = getattr(step, "drop", None) is not None
    warns_of_unknown = handle_unknown == "warn" or (drops_category and handle_unknown != "error")
    outputs = []
    for lineage, categories, width in zip(inputs, step.categories_, widths, strict=True):
        lineage = replace(
            mark_equality_test(lineage),
            is_transformed=True,
            warns_of_unknown=lineage.warns_of_unknown or warns_of_unknown,
        )
        if lineage.categories is None and not lineage.is_rescaled:
            lineage = replace(lineage, categories=tuple(categories[~pd.isna(categories)].tolist()))
        encoding = object()
        outputs += [
            replace(lineage, one_hot=(encoding, index)) if is_one_hot else lineage
            for index in range(width)
        ]
    return outputs
