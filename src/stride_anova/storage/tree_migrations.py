"""Migrate the trees of file version 2, which split on bins of the raw columns."""

from dataclasses import replace
from typing import cast

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.parallel import split_rows
from stride_anova.core.fitted import Fitted
from stride_anova.models.row_requirements import RowRequirements
from stride_anova.solvers.trees.binding import parse_same_model
from stride_anova.solvers.trees.bins import Bins
from stride_anova.solvers.trees.cpu.symmetric import is_symmetric
from stride_anova.solvers.trees.decomposition import TreeDecomposition
from stride_anova.solvers.trees.marginals import compute_marginals
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.table import Schema, Table


def migrate_to_model_columns(fitted: Fitted, table: Table) -> Fitted:
    """Return the same fit with trees that split on the model's own columns, as a new fit's do."""
    parsed, inputs = parse_same_model(fitted, table)
    if not inputs.column_count:
        return replace(fitted, migrate=None)
    first = cast(TreeDecomposition, fitted.decompositions[fitted.labels[0]])
    schema, inputs.background = fitted.schema.with_derived(inputs), fitted.background
    for row in inputs.evaluator.numeric_categories.keys() & find_discrete_columns(first.bins):
        inputs.evaluator.numeric_categories[row] = first.bins.get_edges(row)[1::2]
    values, weights = build_equivalent_background(first, schema)
    values, background = map(inputs.lookup.append_columns, (values, fitted.background))
    chunks, features = split_rows(len(weights), len(values)), parsed.get_column_features(schema)
    marginals = compute_marginals(parsed.bins, features, lambda s: values[:, s], chunks, weights)
    marginals = marginals._replace(n_background_rows=first.marginals.n_background_rows)
    shared = replace(first, bins=parsed.bins, marginals=marginals, inputs=inputs)
    trees = {label: replace(shared, ensemble=parsed.ensembles[label]) for label in fitted.labels}
    return replace(fitted, schema=schema, decompositions=trees, background=background, migrate=None)


def find_discrete_columns(bins: Bins) -> list[int]:
    """Return the columns in which file version 2 gave each category a bin of its own."""
    return [
        column
        for column in range(len(bins.counts))
        if len(edges := bins.get_edges(column))
        and np.array_equal(edges[::2], np.nextafter(edges[1::2], -np.inf))
    ]


def build_version_2_lookup(decomposition: TreeDecomposition, schema: Schema) -> InputLookup:
    """Describe the rows that trees from file version 2, which split on raw values, can explain."""
    bins = decomposition.bins
    is_exact = [np.ones(count, bool) for count in bins.counts]
    # Symmetric trees are CatBoost's, whose categories outside the background were not saved.
    if is_symmetric(decomposition.ensemble, min_depth=2, max_depth=16):
        for column in find_discrete_columns(bins):
            is_exact[column][1::2] = False
    columns = [feature.columns[0] for feature in schema.encoded_features]
    requirements = RowRequirements(columns, True if bins.is_absent_missing else None)
    sources = np.empty(0, np.int64)
    return InputLookup(bins, np.concatenate(is_exact), sources, np.empty(0), requirements)


def build_equivalent_background(
    decomposition: TreeDecomposition, schema: Schema
) -> tuple[Floats, Floats]:
    """Return encoded rows and weights that have the marginals of trees from file version 2.

    Each row takes every feature at the same quantile, so one row serves all features.
    """
    bins, marginals = decomposition.bins, decomposition.marginals
    cdfs = marginals.compute_cdfs()
    bounds = np.unique(np.concatenate([[0], *cdfs]))
    values, discrete = np.empty((len(bins.counts), len(bounds) - 1)), find_discrete_columns(bins)
    for column, feature in enumerate(marginals.column_features):
        support_points = np.searchsorted(cdfs[feature], bounds[1:])
        indices = marginals.bin_indices[marginals.bin_offsets[column] + support_points]
        edges = bins.get_edges(column) if bins.counts[column] > 2 else np.zeros(1)
        upper = np.array([np.nan, *edges, edges[-1] + max(1e-3 * abs(edges[-1]), 1e-3)])
        if schema.encoded_features[column].kind == "categorical" and column not in discrete:
            upper = np.array([np.nan, *np.floor(edges), 1])  # a boolean column
        elif column not in discrete:
            lower = np.array([np.nan, edges[0] - max(1e-3 * abs(edges[0]), 1e-3), *edges])
            midpoints = (lower + upper) / 2
            upper = np.where(midpoints > lower, midpoints, upper)
        values[column] = upper[indices]
    return values, np.diff(bounds)
