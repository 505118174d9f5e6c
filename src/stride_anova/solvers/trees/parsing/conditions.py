"""Restate a library's splits as conditions on the bins of the split columns."""

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.tree_nodes import BELOW_IN_FLOAT32, CategorySplits, TreeNodes
from stride_anova.solvers.trees.bins import Bins, build_bins
from stride_anova.solvers.trees.ensemble import SplitConditions
from stride_anova.solvers.trees.parsing.conversion import ColumnLayout


def has_category_splits(nodes: TreeNodes) -> bool:
    return nodes.category_splits is not None and len(nodes.category_splits.nodes) > 0


def build_conditions(
    nodes: TreeNodes, layout: ColumnLayout, zero_is_missing: bool
) -> tuple[Bins, SplitConditions]:
    """Return the bins of the split columns, and a condition for each of `nodes.split_nodes`.

    `zero_is_missing` says that the zeros of one-hot columns are absent from a sparse matrix, and
    that the library takes those as missing.
    """
    matrix_columns, thresholds = nodes.column[nodes.split_nodes], nodes.threshold[nodes.split_nodes]
    columns = layout.targets.astype(np.int32)[matrix_columns]
    low = (nodes.missing_left[nodes.split_nodes] == 0).astype(np.int32)
    sets, set_offsets = np.zeros(1, np.uint8), np.zeros(len(low), np.int32)
    category_splits = nodes.category_splits if has_category_splits(nodes) else None
    n_columns = len(layout.sources)
    if category_splits is None and not layout.one_hot_codes.any():
        bins, last_bins = build_bins(columns, thresholds, n_columns, nodes.comparison)
        return bins, SplitConditions(columns, low, last_bins + 1 - low, set_offsets, sets)

    # Each code gets a bin of its own, from artificial thresholds around it.
    codes = layout.one_hot_codes[matrix_columns]
    one_hot = np.flatnonzero(codes)
    left_if_0, left_if_1 = _evaluate_one_hot(nodes, nodes.split_nodes[one_hot], zero_is_missing)
    thresholds[one_hot] = codes[one_hot] - 0.5
    all_columns, all_thresholds = columns, thresholds
    if category_splits is not None:
        split_indices = nodes.split_indices[category_splits.nodes]
        if np.isin(np.delete(columns, split_indices), columns[split_indices]).any():
            raise UnsupportedModelError("it splits one column both by thresholds and by categories")
        code_splits = np.repeat(split_indices, list(map(len, category_splits.code_sets)))
        bounds = _get_code_bounds(category_splits, nodes.comparison)
        thresholds[split_indices] = -1
        all_columns = np.concatenate([columns, columns[code_splits], columns[code_splits]])
        all_thresholds = np.concatenate([thresholds, *bounds])
    bins, last_bins = build_bins(all_columns, all_thresholds, n_columns, nodes.comparison)
    width = last_bins[: len(low)] + 1 - low

    # A width of -1 wraps around, and so selects every bin but the one before `low`.
    low[one_hot] = codes[one_hot] + 1 + left_if_0
    width[one_hot] = np.where(left_if_0, -1, left_if_1)
    is_constant = one_hot[left_if_0 & left_if_1]
    low[is_constant], width[is_constant] = 0, bins.counts[columns[is_constant]]

    if category_splits is not None:
        sizes = bins.counts[columns[split_indices]]
        set_offsets[split_indices] = 1 + np.cumsum(sizes) - sizes
        sets = np.full(1 + sizes.sum(), not category_splits.members_go_left, np.uint8)
        member_bins = last_bins[len(last_bins) - len(code_splits) :]
        sets[set_offsets[code_splits] + member_bins] = category_splits.members_go_left
        sets[set_offsets[split_indices]] = 1 - low[split_indices]
        low[split_indices] = width[split_indices] = 1
    return bins, SplitConditions(columns, low, width, set_offsets, sets)


def _evaluate_one_hot(nodes: TreeNodes, split_nodes: Array, zero_is_missing: bool) -> list[Array]:
    """Return whether a 0, and whether a 1, goes left at each of `split_nodes`."""
    thresholds, ranges, outcomes = nodes.threshold[split_nodes], nodes.missing_ranges.items(), []
    for value in (0, 1):
        missing_columns = [column for column, (low, high) in ranges if low < value <= high]
        is_missing = np.isin(nodes.column[split_nodes], missing_columns)
        is_missing |= zero_is_missing and value == 0
        passes = value < thresholds if nodes.comparison == BELOW_IN_FLOAT32 else value <= thresholds
        outcomes.append(np.where(is_missing, nodes.missing_left[split_nodes] != 0, passes))
    return outcomes


def _get_code_bounds(category_splits: CategorySplits, comparison: str) -> list[Floats]:
    """Return the thresholds below and above the values that have each code of each set."""
    codes = np.concatenate(category_splits.code_sets).astype(np.float64)
    if comparison == BELOW_IN_FLOAT32:
        return [codes, codes + 1]
    lower, upper = np.nextafter([codes, codes + 1], -np.inf)
    return [np.where((codes == 0) & category_splits.truncates_toward_zero, -1, lower), upper]
