"""Express a linear model's margins as weighted sums of terms, each of one raw column.

A raw column that the steps turn into one input column has that column as its term. One that they
turn into several, such as a one-hot encoding, has a term for each margin: their weighted sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stride_anova._typing import Array, Floats
from stride_anova.models.errors import UnrecognizedModelError, UnsupportedModelError
from stride_anova.models.lineage import ColumnLineage, trace_lineage
from stride_anova.models.model_input import check_no_dates
from stride_anova.models.predictor import Predictor
from stride_anova.table import Schema, Table


class ParsedLinearModel(NamedTuple):
    """`lineages` is empty and `projection` is None if the terms are encoded rows themselves."""

    parameters: Floats  # as `LinearModel.read_parameters` returns them
    sources: Array  # for each term, the encoded row that it is computed from
    coefficients: Floats  # (n_margins, n_terms)
    lineages: Sequence[ColumnLineage] = ()  # of the final estimator's input columns
    projection: csr_array | None = None  # (n_terms, n_input_columns)


def parse_linear_model(model: Predictor, schema: Schema, table: Table) -> ParsedLinearModel:
    """Parse the model for tables like `table`, or raise UnsupportedModelError."""
    if model.adapter.linear is None:
        raise UnrecognizedModelError("it is not a linear model of a supported library")
    parameters, names = model.adapter.linear.read_parameters(), model.get_column_order(table)
    weights, lineages = parameters[:, :-1], []
    categorical = set(schema.categorical_columns.values())
    if model.steps or not categorical.isdisjoint(names):
        lineages = trace_lineage(model.steps, list(map(ColumnLineage, names)))
        names = [lineage.column for lineage in lineages]
    if len(names) != weights.shape[1] or None in names:
        raise UnsupportedModelError("the table lacks some of its input columns")
    encoded_rows = np.array([schema.encoded_row_by_column[str(name)] for name in names])
    if "o" in table.kinds:
        check_no_dates(schema, table, encoded_rows)
    if not lineages:
        return ParsedLinearModel(parameters, encoded_rows, weights)
    sources: list[int] = []
    coefficients, entries = [], []
    for row in np.unique(encoded_rows).tolist():
        columns = np.flatnonzero(encoded_rows == row)
        is_single = len(columns) == 1
        coefficients.append(weights[:, columns] if is_single else np.eye(len(weights)))
        for term_weights in np.ones((1, 1)) if is_single else weights[:, columns]:
            entries.append((term_weights, np.full(len(columns), len(sources)), columns))
            sources.append(row)
    data, *indices = map(np.concatenate, zip(*entries, strict=True))
    projection = csr_array((data, tuple(indices)), shape=(len(sources), len(names)))
    return ParsedLinearModel(
        parameters, np.array(sources), np.hstack(coefficients), lineages, projection
    )
