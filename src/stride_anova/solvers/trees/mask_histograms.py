"""The background statistics of the interventional measure.

Each leaf parent has a histogram of the background rows' failure masks (see `failure_masks`). An
*entry* of it has one distinct mask, the total weight w of its rows, and the weighted sum m of their
own values. Shapley values and components depend on the background only through these entries.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.binned_background import BinnedBackground
from stride_anova.solvers.trees.bins import to_tiles
from stride_anova.solvers.trees.failure_masks import (
    MaskBuffers,
    allocate_buffers,
    apply_step,
    build_path_steps,
    count_mask_words,
)
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import LEAF

# Deep trees can have an entry for each leaf parent and background row. So entries are computed in
# blocks, and the blocks beyond the cache, about 200 MB, are computed again for each call.
MAX_BLOCK_ENTRIES, MAX_CACHED_ENTRIES = 2**19, 2**23
# Masks of up to this many bits index a table directly, and longer ones are hashed. The table has
# several copies, because consecutive additions to one address would wait for each other.
MAX_DIRECT_BITS, _TABLE_COPIES = 12, 4
_HASH_MULTIPLIER = 0x9E3779B1


class HistogramBlock(NamedTuple):
    """Step k has the entries in range(offsets[k], offsets[k + 1]), by ascending `bit_counts`.

    The steps are consecutive splits. The ancestors of the first come before them, without entries.
    """

    steps: Array  # (n_steps,) of PATH_STEP
    offsets: Array  # (n_steps + 1,)
    masks: Array  # (n_entries, n_words)
    bit_counts: Array  # (n_entries,): the number of set bits in each mask
    sums: Floats  # (n_entries, 2): w and m


class _Histogram(NamedTuple):
    """The unsorted entries of one leaf parent, and the scratch buffers that compute them."""

    masks: Array
    bit_counts: Array
    sums: Floats
    direct_table: Floats  # (2**MAX_DIRECT_BITS, _TABLE_COPIES, 2), all zero between uses
    hash_table: Array  # entry indices, or -1. Its length is a power of 2.
    next_indices: Array  # (max_path_features + 1,), for the counting sort


class MaskHistograms:
    """The histograms of all leaf parents of an ensemble, computed lazily. Thread-safe."""

    def __init__(self, weighted: WeightedEnsemble, background: BinnedBackground) -> None:
        self.weighted, self._weights = weighted, background.weights
        self._tiles, self._steps = to_tiles(background.bin_indices), build_path_steps(weighted)
        splits = weighted.ensemble.splits
        mask_counts = 2 ** (np.minimum(weighted.stats["n_path_features"], 62).astype(np.int64) - 1)
        is_leaf_parent = (splits["left"] == LEAF) | (splits["right"] == LEAF)
        self._capacities = np.minimum(mask_counts, len(self._weights)) * is_leaf_parent
        self._cached_blocks: list[HistogramBlock] = []
        self._cached_entry_count, self._lock = 0, Lock()

    def compute_mean_output(self) -> float:
        outputs = self.weighted.ensemble.evaluate(self._tiles, len(self._weights))
        return float(outputs[0] + (outputs - outputs[0]) @ self._weights)  # exact for a constant

    @cached_property
    def whole_block(self) -> HistogramBlock:
        """One block of all splits. Its size is bounded only if the trees are shallow."""
        return self._compute_block(0, len(self._steps))

    def iterate_blocks(self) -> Iterator[HistogramBlock]:
        block_indices = np.cumsum(self._capacities) // MAX_BLOCK_ENTRIES
        starts = np.flatnonzero(np.diff(block_indices, prepend=-1)).tolist()
        if len(starts) == 1:
            yield self.whole_block
            return
        for index, (start, end) in enumerate(pairwise([*starts, len(self._steps)])):
            with self._lock:
                has_capacity = self._cached_entry_count < MAX_CACHED_ENTRIES
                if index == len(self._cached_blocks) and has_capacity:
                    self._cached_blocks.append(self._compute_block(start, end))
                    self._cached_entry_count += len(self._cached_blocks[-1].sums)
            is_cached = index < len(self._cached_blocks)
            yield self._cached_blocks[index] if is_cached else self._compute_block(start, end)

    def _compute_block(self, start: int, end: int) -> HistogramBlock:
        weighted, splits, path = self.weighted, self.weighted.ensemble.splits, [start]
        while start < end and splits["stack_slot"][path[0]]:
            path.insert(0, int(splits["parent"][path[0]]))
        steps = np.concatenate([self._steps[path[:-1]], self._steps[start:end]])
        capacities = np.pad(self._capacities[start:end], (len(path) - 1, 0))
        offsets, max_capacity = np.zeros(len(steps) + 1, np.int64), int(capacities.max(initial=0))
        block = HistogramBlock(steps, offsets, *self._allocate_entries(capacities.sum()))
        histogram = _Histogram(
            *self._allocate_entries(max_capacity),
            np.zeros((2**MAX_DIRECT_BITS, _TABLE_COPIES, 2)),
            np.empty(2 << max_capacity.bit_length(), np.int32),
            np.empty(weighted.max_path_features.max(initial=0) + 1, np.int64),
        )
        buffers = allocate_buffers(weighted, len(self._tiles), np.float64)
        sets = weighted.ensemble.sets
        _fill_block(block, capacities, sets, self._tiles, self._weights, buffers, histogram)
        return HistogramBlock(steps, offsets, *(array[: offsets[-1]].copy() for array in block[2:]))

    def _allocate_entries(self, count: int) -> tuple[Array, Array, Floats]:
        masks = np.empty((count, count_mask_words(self.weighted)), np.int32)
        return masks, np.empty(count, np.uint16), np.empty((count, 2))


@jit_no_alloc
def _fill_block(
    block: HistogramBlock, capacities: Array, sets: Array, tiles: Array, weights: Array,
    buffers: MaskBuffers, histogram: _Histogram,
) -> None:  # fmt: skip
    for index in range(len(block.steps)):
        step, count = block.steps[index], 0
        apply_step(step, capacities[index] > 0, sets, tiles, buffers)
        if capacities[index]:
            n_bits = int(np.int64(step.n_path_features))
            if n_bits <= MAX_DIRECT_BITS and 1 << n_bits <= 2 * len(weights):
                count = _count_directly(buffers, weights, n_bits, histogram)
            else:
                count = _count_by_hashing(buffers, weights, histogram)
            _append_sorted(histogram, count, n_bits, block, block.offsets[index])
        block.offsets[index + 1] = block.offsets[index] + count


@jit_no_alloc
def _count_directly(buffers: MaskBuffers, weights: Array, n_bits: int, out: _Histogram) -> int:
    """Fill `out.masks` and `out.sums`, and return the number of entries."""
    masks, own_values, table, count = buffers.masks, buffers.own_values, out.direct_table, 0
    for row in range(np.uint64(len(weights))):
        mask, copy = np.uint32(masks[0, row]), row % np.uint64(_TABLE_COPIES)
        weight, weighted_value = weights[row], weights[row] * own_values[row]
        table[mask, copy, 0] += weight
        table[mask, copy, 1] += weighted_value
    for candidate in range(1 << n_bits):
        weight = weighted_value = 0.0
        for k in range(_TABLE_COPIES):
            weight += table[candidate, k, 0]
            weighted_value += table[candidate, k, 1]
            table[candidate, k, 0] = table[candidate, k, 1] = 0
        if weight > 0:
            for word in range(len(masks)):
                out.masks[count, word] = candidate * (word == 0)
            out.sums[count, 0], out.sums[count, 1] = weight, weighted_value
            count += 1
    return count


@jit_no_alloc
def _count_by_hashing(buffers: MaskBuffers, weights: Array, out: _Histogram) -> int:
    """Do what `_count_directly` does, with linear probing."""
    masks, table, count = buffers.masks, out.hash_table, 0
    for k in range(len(table)):
        table[k] = -1
    for row in range(len(weights)):
        key = 0
        for word in range(len(masks)):
            key = (key + masks[word, row]) * _HASH_MULTIPLIER & 0xFFFFFFFF
        slot, is_found = key * len(table) >> 32, False
        while not is_found:
            if table[slot] < 0:
                table[slot], out.sums[count, 0], out.sums[count, 1] = count, 0, 0
                for word in range(len(masks)):
                    out.masks[count, word] = masks[word, row]
                count += 1
            entry, is_found = np.uint32(table[slot]), True
            for word in range(len(masks)):
                is_found &= out.masks[entry, word] == masks[word, row]
            slot = (slot + 1) & (len(table) - 1)
        out.sums[entry, 0] += weights[row]
        out.sums[entry, 1] += weights[row] * buffers.own_values[row]
    return count


@jit_no_alloc
def _append_sorted(
    histogram: _Histogram, count: int, n_bits: int, block: HistogramBlock, start: int
) -> None:
    """Copy `count` entries to the block from index `start`, by a counting sort on the bit count."""
    masks, bit_counts, sums, _, _, next_indices = histogram
    for k in range(n_bits + 1):
        next_indices[k] = 0
    for entry in range(count):
        bit_count = 0
        for word in range(masks.shape[1]):
            bits = np.int64(np.uint32(masks[entry, word]))
            while bits:
                bits, bit_count = bits & bits - 1, bit_count + 1
        bit_counts[entry] = bit_count
        next_indices[bit_count + 1] += 1
    next_indices[0] = start
    for k in range(n_bits):
        next_indices[k + 1] += next_indices[k]
    for entry in range(count):
        target = np.uint64(next_indices[bit_counts[entry]])
        next_indices[bit_counts[entry]] += 1
        for word in range(masks.shape[1]):
            block.masks[target, word] = masks[entry, word]
        block.bit_counts[target] = bit_counts[entry]
        block.sums[target, 0], block.sums[target, 1] = sums[entry, 0], sums[entry, 1]
