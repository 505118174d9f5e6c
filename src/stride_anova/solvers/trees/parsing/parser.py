"""Parse a model's trees into ensembles, and the conversion from a table to their columns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array
from stride_anova.models.errors import UnrecognizedModelError, UnsupportedModelError
from stride_anova.models.lineage import ColumnLineage, mark_equality_test, trace_lineage
from stride_anova.models.model_input import ModelInput, check_no_dates
from stride_anova.models.predictor import Predictor
from stride_anova.models.tree_nodes import KnownCategories, TreeModel, TreeNodes
from stride_anova.solvers.trees.bins import Bins
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.parsing.conditions import build_conditions, has_category_splits
from stride_anova.solvers.trees.parsing.conversion import (
    ColumnLayout,
    InputConverter,
    plan_layout,
)
from stride_anova.table import Schema, Table


class ParsedEnsemble(NamedTuple):
    """A model's trees, with one ensemble for each explained output.

    `output_terms` has, for each of those, the library's output and the factor that converts it to
    the explained scale. `lineages` describes the columns of the library's input matrix, and is
    empty if the split columns are the encoded rows.
    """

    bins: Bins  # of the split columns
    ensembles: dict[Hashable, Ensemble]
    output_terms: dict[Hashable, tuple[int, float]]
    converter: InputConverter
    lineages: Sequence[ColumnLineage]

    def get_column_features(self, schema: Schema) -> Array:
        """Return the index of the feature that each split column belongs to."""
        return schema.feature_by_encoded_row[self.converter.layout.sources]


def parse_trees(model: Predictor, schema: Schema, table: Table) -> ParsedEnsemble:
    """Parse the trees for tables like `table`, without validating them against the model.

    Each ensemble is the sum of the trees, on the scale of the margin if the model is a booster.
    Raises UnsupportedModelError if that sum cannot be expressed exactly.
    """
    if (trees := model.adapter.trees) is None:
        raise UnrecognizedModelError("it is not a tree model of a supported library")
    names, lineages = model.get_column_order(table), []
    if model.steps:
        lineages = trace_lineage(model.steps, list(map(ColumnLineage, names)))
        names = [lineage.column for lineage in lineages]
    for lineage in lineages:
        if lineage.non_monotonic_step:  # bisection cannot find its thresholds on the raw column
            raise UnsupportedModelError(f"its step {lineage.non_monotonic_step} is not monotonic")
    nodes = trees.parse_nodes()
    if len(names) != nodes.n_columns or None in names:
        raise UnsupportedModelError("the table lacks some of its input columns")
    model_input = ModelInput(model, lineages)
    encoded_rows = np.array([schema.encoded_row_by_column[str(name)] for name in names])

    if not model.steps and _is_identity(trees, nodes, table):
        sources = np.arange(len(schema.encoded_features))
        layout = ColumnLayout(encoded_rows, np.zeros(len(names), np.int64), sources)
        zero_is_missing = has_categories = False
    else:
        transform_example = cache(partial(model_input.transform_example, table))
        lineages = lineages or list(map(ColumnLineage, names))
        needs_categories = (
            has_category_splits(nodes) or nodes.derived_column_sources or not model.steps
        )
        categories = trees.get_categories(transform_example()) if needs_categories else {}
        lineages, has_categories = _add_categories(lineages, nodes, categories), bool(categories)
        encoded_rows = np.append(encoded_rows, encoded_rows[list(nodes.derived_column_sources)])
        check_no_dates(schema, table, encoded_rows)
        used = np.flatnonzero(np.bincount(nodes.column[nodes.split_nodes]))
        layout = plan_layout(lineages, encoded_rows, used, len(schema.encoded_features))
        zero_is_missing = (
            trees.sparse_zeros_are_missing
            and bool(layout.one_hot_codes.any())
            and hasattr(transform_example(), "toarray")
        )
    bins, conditions = build_conditions(nodes, layout, zero_is_missing)
    converter = InputConverter(model_input, trees, nodes, layout, has_categories)
    output_terms = model.get_output_terms(len(nodes.offset))
    ensembles = {
        label: Ensemble.from_nodes(nodes, conditions, *term) for label, term in output_terms.items()
    }
    return ParsedEnsemble(bins, ensembles, output_terms, converter, lineages)


def _is_identity(trees: TreeModel, nodes: TreeNodes, table: Table) -> bool:
    """Return whether the library compares the encoded values with its thresholds directly."""
    return (
        nodes.is_conversion_neutral
        and set(table.kinds) == {"n"}
        and not has_category_splits(nodes)
        and not nodes.missing_ranges
        and not (trees.sparse_zeros_are_missing and table.is_sparse)
    )


def _add_categories(
    lineages: Sequence[ColumnLineage], nodes: TreeNodes, categories: Mapping[int, KnownCategories]
) -> list[ColumnLineage]:
    """Return the lineage of each matrix column, after the library's own encoding of categories."""
    result = list(lineages)
    codes_by_column: dict[int, list[Array]] = {}
    if (splits := nodes.category_splits) is not None:
        columns = nodes.column[splits.nodes].tolist()
        for column, codes in zip(columns, splits.code_sets, strict=True):
            codes_by_column.setdefault(column, []).append(codes)
    for column in {*categories, *codes_by_column}:
        lineage = result[column] = mark_equality_test(result[column])
        if lineage.categories is not None or lineage.is_rescaled:
            continue
        if column in categories:
            values, alike = categories[column]
            result[column] = replace(lineage, categories=tuple(values), encodes_unknown_alike=alike)
        else:
            codes = np.unique(np.concatenate(codes_by_column[column])).tolist()
            result[column] = replace(lineage, special_values=(*lineage.special_values, *codes))
    return [*result, *(result[source] for source in nodes.derived_column_sources)]
