"""Shapley values of shallow trees, by summing rows of the tables from `lookup_tables`.

`traversal` does arithmetic for every row at every split. Here a row only computes its path bitmask
at each leaf parent, sums a table group's rows as vectors, and adds each column to its feature.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from stride_anova._jit.blocks import BLOCK_SIZE, add_columns, gather_rows
from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, select_in_range, splat, store
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.cpu.lookup_tables import (
    BATCH_ROWS,
    MAX_DEPTH,
    MAX_TREE_SPLITS,
    STACK_SLOTS,
    LookupTables,
    allocate_tables,
    fill_tables,
)
from stride_anova.solvers.trees.cpu.traversal import FLUSH_SPLITS
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import load_operands

MIN_DEPTH, MIN_BACKGROUND_ROWS = 4, 256  # below either, the traversal is faster
BLOCK_SPLITS = 256  # splits that are tabulated at a time, so that their tables stay in the cache
# Building the tables dominates a call with few tiles, so they are cached if such a call is not the
# first. The limit on the trees keeps the cache below 64 MB.
MAX_TILES_TO_CACHE, MAX_TREES_TO_CACHE = 4, 1024


def prefers_lookup_tables(weighted: WeightedEnsemble, marginals: Marginals) -> bool:
    """Return whether lookup is faster than traversal for as many rows as the background has."""
    is_shallow = MIN_DEPTH <= weighted.max_depth <= MAX_DEPTH
    return is_shallow and marginals.n_background_rows >= MIN_BACKGROUND_ROWS


class LookupTableShapley:
    """Computes the Shapley values of a shallow ensemble in float32. Thread-safe.

    `fill` has the signature of `fill_tables`, and determines the measure.
    """

    def __init__(self, weighted: WeightedEnsemble, fill: Callable[..., None] = fill_tables) -> None:
        self._weighted, self._fill, self._has_run = weighted, fill, False
        self._tree_ranges = list(pairwise(weighted.ensemble.partition_trees(FLUSH_SPLITS).tolist()))
        self._cached_tables: list[LookupTables] = []

    def __call__(self, tiles: Array, n_rows: int) -> Floats:
        """Return the attributions, of shape (n_features, n_tiles * LANES)."""
        weighted, roots = self._weighted, self._weighted.ensemble.roots
        out = np.zeros((weighted.n_features, len(tiles), LANES))
        sums = allocate_aligned(out.size, np.float32).reshape(len(tiles), -1, LANES)
        stack = allocate_aligned((STACK_SLOTS + MAX_TREE_SPLITS) * BATCH_ROWS, np.uint8)
        arguments = weighted.ensemble.sets, tiles, n_rows, stack, np.empty(LANES, np.int32), sums
        cached_tables = self._get_cached_tables(len(tiles))
        if not cached_tables:
            builder, tables = allocate_tables(weighted, BLOCK_SPLITS)
        for index, (first_tree, end_tree) in enumerate(self._tree_ranges):
            step = end_tree if cached_tables else BLOCK_SPLITS >> weighted.max_depth
            for start in range(first_tree, end_tree, step):
                end = min(start + step, end_tree)
                if cached_tables:
                    tables = cached_tables[index]
                else:
                    self._fill(builder, tables, start, end)
                _add_table_rows(tables, roots[start : end + 1], *arguments)
            out += sums.swapaxes(0, 1)
            sums.fill(0)
        out *= weighted.output_scale
        return out.reshape(weighted.n_features, -1)

    def _get_cached_tables(self, n_tiles: int) -> list[LookupTables]:
        """Return the tables of each tree range, or an empty list if they are not worth caching."""
        roots = self._weighted.ensemble.roots
        is_small = n_tiles <= MAX_TILES_TO_CACHE and len(roots) <= MAX_TREES_TO_CACHE
        if self._has_run and is_small and not self._cached_tables:
            all_tables = []
            for start, end in self._tree_ranges:
                builder, tables = allocate_tables(self._weighted, roots[end] - roots[start])
                self._fill(builder, tables, start, end)
                all_tables.append(tables)
            self._cached_tables = all_tables  # other threads must not see a partial list
        self._has_run = True
        return self._cached_tables


@jit_no_alloc
def _add_table_rows(
    tables: LookupTables, roots: Array, sets: Array, tiles: Array, n_rows: int, stack: Array,
    scratch: Array, sums: Array,
) -> None:  # fmt: skip
    """Add the trees that `roots` delimits to `sums`, of shape (n_tiles, n_features, LANES)."""
    conditions, stack_offsets, table_offsets, group_ends, tree_ends, sum_offsets, values = tables
    first_group = first_parent = np.uint32(0)
    for tree in range(len(roots) - 1):
        start, end = np.uint64(roots[tree] - roots[0]), np.uint64(roots[tree + 1] - roots[0])
        for row in range(0, n_rows, BATCH_ROWS):
            count, result = min(BATCH_ROWS, n_rows - row), STACK_SLOTS * BATCH_ROWS
            for index in range(start, end):
                condition = conditions[index]
                column_offset, set_offset = condition.column_offset, condition.set_offset
                low, width = condition.low, condition.width
                node, left = condition.node, condition.left
                bit, left_bit = splat(condition.feature_bit), splat(condition.left_bit)
                for lane in range(0, count, LANES):
                    offset = (row + lane) * tiles.shape[1] + column_offset
                    operands = load_operands(tiles, offset, set_offset, sets, scratch)
                    is_left = select_in_range(operands, low, width, splat(np.uint8(255)))
                    bitmask = load(stack, node + lane)
                    store(stack, result + lane, bitmask | (is_left & left_bit))
                    store(stack, left + lane, bitmask | ((is_left & bit) ^ bit))
                    store(stack, left + BATCH_ROWS + lane, bitmask | (is_left & bit))
                result += BATCH_ROWS
            parent = first_parent
            for group in range(first_group, tree_ends[tree]):
                for lane in range(0, count, BLOCK_SIZE):
                    offset = stack_offsets[parent] + lane
                    total = gather_rows(values, table_offsets[parent], stack, offset)
                    for k in range(np.uint32(parent + 1), group_ends[group]):
                        offset = stack_offsets[k] + lane
                        total = total + gather_rows(values, table_offsets[k], stack, offset)
                    offset = (row + (lane & -LANES)) * sums.shape[1] + (lane & LANES - 1)
                    add_columns(sums, offset, sum_offsets, group * BLOCK_SIZE, total)
                parent = group_ends[group]
        first_group = tree_ends[tree]
        first_parent = group_ends[first_group - 1]
