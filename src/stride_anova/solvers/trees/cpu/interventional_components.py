"""Components under the interventional measure, from the histograms of `mask_histograms`.

For one background row, a leaf parent adds to f_S a product over the features of its path: the
row's indicator minus the background row's for a feature in S, and the background row's for any
other. Let R be S without the split's own feature. The product is nonzero only if an entry's mask B
is within R, and the row fails exactly the other features of R. Each of those gives a factor of -1.
The own feature gives s w - m if it is in S, and m if not.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, splat, store
from stride_anova._typing import Array, Floats, Subset
from stride_anova.solvers.trees.failure_masks import (
    WORD_BITS,
    MaskBuffers,
    allocate_buffers,
    apply_step,
    select_zero,
)
from stride_anova.solvers.trees.mask_histograms import HistogramBlock, MaskHistograms

BLOCK_TILES = 16  # tiles that share one search for the subsets on each path


class _SubsetSearch(NamedTuple):
    """The subsets in CSR form, and the buffers with which to find those on a path."""

    members: Array
    member_offsets: Array  # (n_subsets + 1,)
    by_first_member: Array  # the subset indices, sorted by their first member
    first_member_offsets: Array  # (n_features + 1,), into `by_first_member`
    path_features: Array  # by position
    positions: Array  # by feature; valid only where `path_features` agrees
    mask: Array  # (n_words,): the positions of R


def evaluate_interventional_components(
    histograms: MaskHistograms, subsets: Sequence[Subset], tiles: Array, sum_subsets: bool = False
) -> Floats:
    """Return each f_S, of shape (n_subsets, n_tiles * LANES), or one row with their sum."""
    weighted, height = histograms.weighted, 1 if sum_subsets else len(subsets)
    members, offsets = np.fromiter(chain(*subsets), np.int64), np.cumsum([0, *map(len, subsets)])
    order = np.argsort(members[offsets[:-1]], kind="stable")
    bounds = np.searchsorted(members[offsets[order]], np.arange(weighted.n_features + 1))
    buffers = allocate_buffers(weighted, min(len(tiles), BLOCK_TILES), np.float64)
    path = np.zeros(weighted.max_depth, np.int64), np.zeros(weighted.n_features, np.int64)
    mask = np.empty(len(buffers.masks), np.int32)
    search = _SubsetSearch(members, offsets, order, bounds, *path, mask)
    out = allocate_aligned(height * len(tiles) * LANES, np.float64).reshape(height, -1)
    for block in histograms.iterate_blocks():
        _add_components(block, weighted.ensemble.sets, tiles, buffers, search, out)
    out *= weighted.output_scale
    return out


@jit_no_alloc
def _add_components(
    block: HistogramBlock, sets: Array, tiles: Array, buffers: MaskBuffers, search: _SubsetSearch,
    out: Array,
) -> None:  # fmt: skip
    members, member_offsets, by_first_member, bounds, path_features, positions, mask = search
    for first_tile in range(0, len(tiles), BLOCK_TILES):
        block_tiles = tiles[first_tile : first_tile + BLOCK_TILES]
        for index in range(len(block.steps)):
            step, is_leaf_parent = (
                block.steps[index],
                block.offsets[index + 1] > block.offsets[index],
            )
            apply_step(step, is_leaf_parent, sets, block_tiles, buffers)
            path_features[step.position], positions[step.feature] = step.feature, step.position
            for feature in path_features[: step.n_path_features * is_leaf_parent]:
                for subset in by_first_member[bounds[feature] : bounds[feature + 1]]:
                    for word in range(len(mask)):
                        mask[word] = 0
                    size, has_own_feature = 0, False
                    for member in members[member_offsets[subset] : member_offsets[subset + 1]]:
                        position = positions[member]
                        if position >= step.n_path_features or path_features[position] != member:
                            break
                        if position == step.position:
                            has_own_feature = True
                        else:
                            mask[position // WORD_BITS] |= 1 << position % WORD_BITS
                            size += 1
                    else:
                        start = first_tile * LANES
                        rows = out[
                            subset * (len(out) > 1), start : start + len(block_tiles) * LANES
                        ]
                        _add_subset(block, index, mask, size, has_own_feature, buffers, rows)


@jit_no_alloc
def _add_subset(
    block: HistogramBlock, index: int, mask: Array, size: int, has_own_feature: bool,
    buffers: MaskBuffers, out: Array,
) -> None:  # fmt: skip
    """Add what one leaf parent gives the subset whose R has `size` features, at `mask`."""
    masks, own_values = buffers.masks, buffers.own_values
    for entry in range(block.offsets[index], block.offsets[index + 1]):
        if block.bit_counts[entry] > size:
            break
        is_within = True
        for word in range(len(mask)):
            is_within &= block.masks[entry, word] & ~mask[word] == 0
        if not is_within:
            continue
        sign = 1 - 2 * ((size - block.bit_counts[entry]) & 1)
        w, m = sign * block.sums[entry, 0], sign * block.sums[entry, 1]
        slope, intercept = (w, -m) if has_own_feature else (0.0, m)
        for row in range(0, len(out), LANES):
            mismatch = splat(np.int32(0))
            for word in range(len(mask)):
                failures = load(masks, word * masks.shape[1] + row) & splat(mask[word])
                expected = splat(np.int32(mask[word] ^ block.masks[entry, word]))
                mismatch = mismatch | (failures ^ expected)
            value = load(own_values, row) * splat(slope) + splat(intercept)
            store(out, row, load(out, row) + select_zero(mismatch, value))
