"""Subtract one model's explanation from another's, on the same rows."""

from collections.abc import Hashable, Sequence

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names
from stride_anova.analyses.recoding import recode_feature
from stride_anova.analyses.weighted_sum import Term, WeightedSum, stack_terms
from stride_anova.core.explained import Explained, OutputExplanation
from stride_anova.table import Schema
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.encoded_rows import EncodedRows
from stride_anova.table.frame_table import ColumnLayout

SCALE_SUFFIX = " difference"


def subtract_explanations(first: Explained, second: Explained) -> Explained:
    """Explain the first model's output minus the second's, over the features of either."""
    pairs = _pair_outputs(first, second)
    schema = _merge_schemas(first.schema, second.schema)
    first_values, second_values = first.rows.read_all(), second.rows.read_all()
    _check_same_rows(first, second, first_values, second_values)
    values, unseen = np.empty((schema.value_count, first.rows.n_rows)), {}
    for source, source_values in ((second, second_values), (first, first_values)):
        for own_index, name in enumerate(source.schema.names):
            index = schema.find_feature(name)
            own_rows = [own_index, *source.schema.get_encoded_rows(own_index)]
            for own_row, row in zip(
                own_rows, [index, *schema.get_encoded_rows(index)], strict=True
            ):
                values[row] = source_values[own_row]
                unseen[row] = source.rows.unseen_categories.get(own_row, {})
    parts = [(first.schema, first_values, 1.0), (second.schema, second_values, -1.0)]
    schema, rows, terms = stack_terms(schema, values, parts)
    rows.unseen_categories = {row: categories for row, categories in unseen.items() if categories}
    results = {label: _subtract_outputs(*pair, terms, rows) for label, pair in pairs.items()}
    scale = first.scale.removesuffix(SCALE_SUFFIX) + SCALE_SUFFIX
    return Explained(schema, ComponentNames(schema.names), rows, first.index, scale, results)


def _pair_outputs(
    first: Explained, second: Explained
) -> dict[Hashable, tuple[OutputExplanation, OutputExplanation]]:
    """Match the outputs by label. An output without a label matches any single output."""
    if first.scale != second.scale:
        raise ValueError(
            f"The explanations have different scales: {first.scale!r} and {second.scale!r}. "
            "Explain both with the same `scale`."
        )
    results, others = first.output_explanations, second.output_explanations
    measures = [next(iter(r.values())).decomposition.measure for r in (results, others)]
    if measures[0] != measures[1]:
        raise ValueError(
            f"The explanations have different measures: {measures[0]!r} and {measures[1]!r}. "
            "Explain both with the same `measure`."
        )
    if len(results) == len(others) == 1 and (None in results or None in others):
        return {first.labels[0]: (first.single_output, second.single_output)}
    if results.keys() != others.keys():
        raise ValueError(
            f"The explanations have different outputs: {format_names(results)} in the first, and "
            f"{format_names(others)} in the second. Select the same one with explanation[label]."
        )
    return {label: (results[label], others[label]) for label in results}


def _merge_schemas(first: Schema, second: Schema) -> Schema:
    """Return the features of `first`, and then those that only `second` has."""
    features = {feature.name: feature for feature in first.features}
    for feature in second.features:
        if (other := features.get(feature.name)) is None:
            is_compatible = set(feature.columns).isdisjoint(first.columns)
        else:
            is_compatible = (other.kind, other.columns) == (feature.kind, feature.columns)
        if not is_compatible:
            raise ValueError(
                f"The explanations have different types or groups for {feature.name!r}. "
                "Explain both with the same dtypes and `groups`."
            )
        features.setdefault(feature.name, feature)
    columns = tuple(dict.fromkeys([*first.columns, *second.columns]))
    return Schema(list(features.values()), ColumnLayout(columns, "o" * len(columns), True, [], []))


def _check_same_rows(
    first: Explained, second: Explained, first_values: Floats, second_values: Floats
) -> None:
    prefix = "The explanations have different rows:"
    if len(first.index) != len(second.index):
        raise ValueError(f"{prefix} {len(first.index):,} and {len(second.index):,} of them.")
    if not first.index.equals(second.index):
        raise ValueError(f"{prefix} their index labels differ, or are in another order.")
    for column, row in first.schema.encoded_row_by_column.items():
        if (other_row := second.schema.encoded_row_by_column.get(column)) is None:
            continue
        feature, other = (
            first.schema.encoded_features[row],
            second.schema.encoded_features[other_row],
        )
        values, others = first_values[row], recode_feature(second_values[other_row], other, feature)
        is_equal = (values == others) | (np.isnan(values) & np.isnan(others))
        if other.kind == "categorical":  # a category that only the first background has
            is_equal |= (second_values[other_row] < 0) & (
                recode_feature(values, feature, other) < 0
            )
        if not is_equal.all():
            label = first.index[~is_equal].tolist()[0]
            raise ValueError(f"{prefix} the column {column!r} differs in the row {label!r}.")


def _subtract_outputs(
    first: OutputExplanation, second: OutputExplanation, terms: Sequence[Term], rows: EncodedRows
) -> OutputExplanation:
    """Subtract the results. Their sampling errors are combined as if they were independent."""
    decomposition = WeightedSum(terms, [first.decomposition, second.decomposition], rows)
    attributions, errors = np.zeros((2, decomposition.n_features, rows.n_rows))
    for term, result in zip(terms, (first, second), strict=True):
        attributions[term.features] += term.mean_weight * result.attributions
        if result.standard_errors is not None:
            errors[term.features] = np.hypot(errors[term.features], result.standard_errors)
    has_errors = not decomposition.is_exact and None not in (first.error, second.error)
    masks = [r.budget_exhausted for r in (first, second) if r.budget_exhausted is not None]
    baselines = [
        r.baseline if r.row_baselines is None else r.row_baselines for r in (first, second)
    ]
    row_baselines = np.asarray(baselines[0] - baselines[1])
    return OutputExplanation(
        decomposition,
        rows,
        first.baseline - second.baseline,
        attributions,
        precomputed_output=first.output - second.output,
        standard_errors=errors if has_errors else None,
        budget_exhausted=np.logical_or.reduce(masks) if masks else None,
        row_baselines=row_baselines if row_baselines.ndim else None,
    )
