"""Interventional Shapley values, from the histograms of `mask_histograms`.

At a leaf parent, let a row have the failure mask A and the own value s, and let an entry have the
mask B and the sums w and m. If A and B overlap, no mixture of those rows reaches the leaves.
Otherwise a coalition reaches them if it contains B and nothing of A. It is then worth s w if it
contains the split's own feature, and m if not. That is the sum of two games:

    m times the game of (A, B), and s w - m times the game of (A, B and the own feature).

With a bits in A, b bits in B and C(a, b) = a! b! / (a + b)!, the game of (A, B) has the Shapley
value C(a, b) / b for each feature in B, and -C(a, b) / a for each feature in A.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from stride_anova._jit.blocks import BLOCK_SIZE
from stride_anova._jit.decorators import jit_inline, jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, has_zero, load, splat, store, widen
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.cpu.lookup_tables import (
    MAX_DEPTH,
    LookupTables,
    TableBuilder,
    fill_tables,
)
from stride_anova.solvers.trees.failure_masks import (
    WORD_BITS,
    MaskBuffers,
    allocate_buffers,
    apply_step,
    select_nonzero,
    select_zero,
    splat_bit,
)
from stride_anova.solvers.trees.mask_histograms import HistogramBlock, MaskHistograms

BLOCK_TILES = 8  # tiles that pass through a block together, so that their sums stay in the cache
_count_trailing_zeros: Any = numbers.trailing_zeros


class InterventionalShapley:
    """Computes the interventional Shapley values of any ensemble. Thread-safe."""

    def __init__(self, histograms: MaskHistograms, dtype: type) -> None:
        self._histograms, self._dtype = histograms, dtype

    def __call__(self, tiles: Array, n_rows: int) -> Floats:
        """Return the attributions, of shape (n_features, n_tiles * LANES)."""
        weighted = self._histograms.weighted
        out = allocate_aligned(len(tiles) * weighted.n_features * LANES, np.float64)
        out = out.reshape(len(tiles), weighted.n_features, LANES)
        buffers = allocate_buffers(weighted, BLOCK_TILES, self._dtype)
        features = np.empty(weighted.max_depth, np.uint32)
        by_position = allocate_aligned(weighted.max_depth * LANES, self._dtype)
        arguments = weighted.ensemble.sets, tiles, buffers, features, by_position, out
        for block in self._histograms.iterate_blocks():
            _add_attributions(block, *arguments)
        return out.transpose(1, 0, 2).reshape(weighted.n_features, -1) * weighted.output_scale


def fill_interventional_tables(
    histograms: MaskHistograms, builder: TableBuilder, tables: LookupTables, start: int, end: int
) -> None:
    """Lay out the tables as `fill_tables` does, and replace their values by interventional ones."""
    fill_tables(builder, tables, start, end)
    roots, stats = histograms.weighted.ensemble.roots, histograms.weighted.stats
    block: Any = tuple(histograms.whole_block)  # numba dispatches faster on a plain tuple
    masks, features = np.zeros((1, LANES), np.int32), np.empty(MAX_DEPTH, np.uint32)
    floats = np.empty(LANES, np.float32), np.empty(MAX_DEPTH * LANES, np.float32)
    _replace_values(block, stats, roots[start], roots[end], tables, features, masks, *floats)


@jit_inline
def _load_failures(masks: Array, row: int, position: int) -> Any:
    """Return a vector that is nonzero for the rows whose mask has the bit of `position`."""
    return load(masks, position // WORD_BITS * masks.shape[1] + row) & splat_bit(position)


@jit_inline
def _attribute_tile(
    block: HistogramBlock, index: int, masks: Array, own_values: Array, row: int, out: Array
) -> None:
    """Store what the leaf parent `index` adds for the tile at `row`, as a vector per position."""
    steps, offsets, entry_masks, bit_counts, sums = block
    to_float, n_positions = out.dtype.type, np.int64(steps[index].n_path_features)
    zero, one, s = splat(to_float(0)), splat(to_float(1)), load(own_values, row)
    a, own_total, negative_total, coefficient = zero, zero, zero, one
    for position in range(n_positions):
        a = a + select_nonzero(_load_failures(masks, row, position), one)
        store(out, position * LANES, zero)
    entry, end, b = np.uint64(offsets[index]), np.uint64(offsets[index + 1]), 0
    while entry < end:
        # `coefficient` is C(a, b), and `own_factor` is C(a, b + 1) / (b + 1).
        own_factor = coefficient / (a + splat(to_float(b + 1)))
        w_factor, m_factor = (
            s * own_factor,
            coefficient * splat(to_float(1 / (b or 1))) - own_factor,
        )
        w_total, m_total = zero, zero
        while entry < end and bit_counts[entry] == b:
            overlap = load(masks, row) & splat(entry_masks[entry, 0])
            for word in range(1, len(masks)):
                row_word = load(masks, word * masks.shape[1] + row)
                overlap = overlap | (row_word & splat(entry_masks[entry, word]))
            if has_zero(overlap):
                w = select_zero(overlap, splat(to_float(sums[entry, 0])))
                m = select_zero(overlap, splat(to_float(sums[entry, 1])))
                w_total, m_total, positive = w_total + w, m_total + m, w * w_factor + m * m_factor
                for word in range(len(masks)):
                    bits = np.int64(np.uint32(entry_masks[entry, word]))
                    while bits:
                        target = (word * WORD_BITS + _count_trailing_zeros(bits)) * LANES
                        store(out, target, load(out, target) + positive)
                        bits &= bits - 1
            entry += np.uint64(1)
        b += 1
        own = own_factor * (s * w_total - m_total)
        own_total = own_total + own
        negative_total = negative_total + coefficient * m_total + own * splat(to_float(b))
        coefficient = own_factor * splat(to_float(b))
    store(out, steps[index].position * LANES, own_total)
    negative = negative_total / a
    for position in range(n_positions):
        failures = _load_failures(masks, row, position)
        store(
            out, position * LANES, load(out, position * LANES) - select_nonzero(failures, negative)
        )


@jit_no_alloc
def _add_attributions(
    block: HistogramBlock, sets: Array, tiles: Array, buffers: MaskBuffers, features: Array,
    by_position: Array, out: Array,
) -> None:  # fmt: skip
    """Add the block to `out`, of shape (n_tiles, n_features, LANES). `features` is by position."""
    for first_tile in range(0, len(tiles), BLOCK_TILES):
        block_tiles = tiles[first_tile : first_tile + BLOCK_TILES]
        for index in range(len(block.steps)):
            step, is_leaf_parent = (
                block.steps[index],
                block.offsets[index + 1] > block.offsets[index],
            )
            apply_step(step, is_leaf_parent, sets, block_tiles, buffers)
            features[step.position] = step.feature
            for tile in range(len(block_tiles) * is_leaf_parent):
                row = tile * LANES
                _attribute_tile(block, index, buffers.masks, buffers.own_values, row, by_position)
                for position in range(step.n_path_features):
                    target = ((first_tile + tile) * out.shape[1] + features[position]) * LANES
                    value = widen(load(by_position, position * LANES))
                    store(out, target, load(out, target) + value)


@jit_no_alloc
def _replace_values(
    block: HistogramBlock, stats: Array, start: int, end: int, tables: LookupTables,
    features: Array, masks: Array, own_values: Array, by_position: Array,
) -> None:  # fmt: skip
    """Attribute every path bitmask of the splits in range(start, end), as if it were a row."""
    steps, offsets = block[0], block[1]
    _, _, table_offsets, group_ends, _, sum_offsets, values = tables
    leaf_parent = group = 0
    for index in range(start, end):
        step = steps[index]
        features[step.position] = step.feature
        if offsets[index + 1] == offsets[index]:
            continue
        group += leaf_parent == group_ends[group]
        left_bit = 1 << (step.n_path_features - (stats[index].region_slot == 0))
        own_bit = (1 << step.position) & (left_bit - 1)
        for first_bitmask in range(0, 2 * left_bit, LANES):
            for lane in range(LANES):
                bitmask = first_bitmask + lane
                masks[0, lane] = bitmask & (left_bit - 1) & ~own_bit
                value = step.left_value if bitmask & left_bit else step.right_value
                own_values[lane] = 0 if bitmask & own_bit else value
            _attribute_tile(block, index, masks, own_values, 0, by_position)
            offset = table_offsets[leaf_parent] + first_bitmask * BLOCK_SIZE
            for position in range(step.n_path_features):
                column = 0
                while sum_offsets[group * BLOCK_SIZE + column] != features[position] * LANES:
                    column += 1
                for lane in range(min(LANES, 2 * left_bit)):
                    target = np.uint64(offset + lane * BLOCK_SIZE + column)
                    values[target] = by_position[np.uint64(position * LANES + lane)]
        leaf_parent += 1
