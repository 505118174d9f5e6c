"""The model's output with one feature replaced: for each row (ICE), and on average."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova._utils.formatting import format_names
from stride_anova._utils.parallel import split_rows
from stride_anova.analyses.effect import select_points
from stride_anova.analyses.mixed_array import to_storable_labels
from stride_anova.analyses.values import decode_values
from stride_anova.core.background_table import decode_column
from stride_anova.core.fitted import Fitted
from stride_anova.table import Table
from stride_anova.table.group import Group

MAX_STEPS, QUANTILE_COUNT = 256, 51
BATCH_ROWS = 2**15  # the rows of a small table are repeated for several values, up to this many


class Grid(NamedTuple):
    """Values of the feature at `feature_index`: their `labels`, and its `columns` for each."""

    feature_index: int
    labels: pd.Index
    columns: dict[str, pd.Series]


def tabulate_partial_dependence(fitted: Fitted, name: Hashable, values: Any) -> pd.Series:
    table, weights = fitted.read_whole_background()
    grid = _parse_grid(fitted, table, name, values)
    return pd.Series(average_ice(fitted, table, weights, grid), grid.labels, name="output")


def tabulate_ice(fitted: Fitted, table: Table, name: Hashable, values: Any) -> pd.DataFrame:
    grid = _parse_grid(fitted, table, name, values)
    return pd.DataFrame(
        compute_ice(fitted, table, grid).T, table.index, to_storable_labels(grid.labels)
    )


def compute_ice(fitted: Fitted, table: Table, grid: Grid) -> Floats:
    """Compute the output of each row at each value, as (n_values, n_rows)."""
    return np.hstack([curves for _, curves in _iter_ice(fitted, table, grid)])


def average_ice(fitted: Fitted, table: Table, weights: Floats, grid: Grid) -> Floats:
    """Compute the weighted mean output at each value, as (n_values,)."""
    sums = [curves @ weights[chunk] for chunk, curves in _iter_ice(fitted, table, grid)]
    return np.asarray(np.sum(sums, axis=0) / weights.sum())


def build_grid(fitted: Fitted, table: Table, index: int, points: Floats) -> Grid:
    """Decode the `points` of the feature at `index` to the types of the columns of `table`."""
    feature, columns = fitted.schema.features[index], {}
    encoded = feature.get_member_values(points) if isinstance(feature, Group) else [points]
    for row, values in zip(fitted.schema.get_encoded_rows(index), encoded, strict=True):
        member = fitted.schema.encoded_features[row]
        columns[member.columns[0]] = decode_column(
            member, values, table.get_column(member.columns[0])
        )
    return Grid(index, decode_values(feature, points).rename(feature.name), columns)


def _parse_grid(fitted: Fitted, table: Table, name: Hashable, values: Any) -> Grid:
    index = fitted.schema.find_feature(name)
    feature = fitted.schema.features[index]
    if values is None:
        return build_grid(fitted, table, index, _select_default_points(fitted, index))
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"values must be a non-empty sequence of values, not {values!r}.")
    labels = pd.Index(values).rename(feature.name)
    if not isinstance(feature, Group):
        return Grid(index, labels, {feature.columns[0]: pd.Series(labels)})
    if ((codes := pd.Index(feature.categories).get_indexer(labels)) < 0).any():
        raise ValueError(
            f"values must be among the categories of the group {feature.name!r}: "
            f"{format_names(feature.categories)}."
        )
    return build_grid(fitted, table, index, codes.astype(np.float64))


def _select_default_points(fitted: Fitted, index: int) -> Floats:
    """Select each category, a value on each step if there are at most MAX_STEPS, or quantiles."""
    thresholds = fitted.decomposition.find_thresholds(index)
    if thresholds is None or len(thresholds) >= MAX_STEPS:
        return select_points(
            fitted, index, None, QUANTILE_COUNT if thresholds is None else MAX_STEPS
        )
    return select_points(fitted, index, thresholds, MAX_STEPS)


def _iter_ice(fitted: Fitted, table: Table, grid: Grid) -> Iterator[tuple[slice, Floats]]:
    """Yield chunks of rows, each with its outputs of shape (n_values, chunk_size)."""
    schema, decomposition, count = fitted.schema, fitted.decomposition, len(grid.labels)
    evaluate = None
    if fitted.is_exact:
        encoded_grid = schema.encode(
            _replace_feature(fitted, table.take_rows(slice(0, 1)), grid, np.arange(count))
        )
        evaluate = decomposition.create_ice_evaluator(grid.feature_index, encoded_grid)
    for chunk in split_rows(table.n_rows, max(count, schema.value_count)):
        rows = table.take_rows(chunk)
        yield (
            chunk,
            evaluate(schema.encode(rows)) if evaluate else _evaluate_grid(fitted, rows, grid),
        )


def _evaluate_grid(fitted: Fitted, table: Table, grid: Grid) -> Floats:
    """Evaluate the model on every combination of a value and a row."""
    curves, step = np.empty((len(grid.labels), table.n_rows)), max(1, BATCH_ROWS // table.n_rows)
    for start in range(0, len(curves), step):
        indices = np.arange(start, min(start + step, len(curves)))
        outputs = fitted.compute_outputs(_replace_feature(fitted, table, grid, indices))
        if outputs is None:
            raise ValueError(
                "Partial dependence and ICE require the model, and this explainer has none."
            )
        curves[indices] = outputs.reshape(len(indices), table.n_rows)
    return curves


def _replace_feature(fitted: Fitted, table: Table, grid: Grid, indices: Array) -> Table:
    """Repeat `table` once for each of the values at `indices`, with the feature set to it."""
    repeated = table.take_rows(np.tile(np.arange(table.n_rows), len(indices)))
    indices = np.repeat(indices, table.n_rows)
    columns = {name: column.iloc[indices] for name, column in grid.columns.items()}
    return fitted.schema.align(repeated.assign_columns(columns))
