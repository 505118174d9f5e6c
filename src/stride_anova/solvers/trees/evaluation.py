"""Evaluate trees on tiles of rows, with the algorithm that suits the trees' size."""

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, splat, store
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.splits import LEAF, SPLIT, get_left_slot, goes_left, select_left

# Up to this many splits per tree, evaluating every split on a tile beats following each row's path.
MAX_VECTORIZED_SPLITS = 200
BLOCK_TILES = 64  # tiles that pass through all trees together, so that they stay in the cache
# Splits are also read as flat uint32 and float64 arrays, to select a child without a branch.
_UINTS_PER_SPLIT, _RIGHT_CHILD = SPLIT.itemsize // 4, 5
_FLOATS_PER_SPLIT, _RIGHT_VALUE = SPLIT.itemsize // 8, 5


def add_leaf_values(splits: Array, sets: Array, roots: Array, tiles: Array, out: Floats) -> None:
    """Add the trees that `roots` delimits to `out`, of shape (n_tiles * LANES,)."""
    floats = splits.view(np.float64)
    if roots[-1] <= MAX_VECTORIZED_SPLITS * (len(roots) - 1):
        slot_count = int(splits["stack_slot"][: roots[-1]].max(initial=0)) + 4
        stack, scratch = allocate_aligned(slot_count * LANES, np.uint32), np.empty(LANES, np.int32)
        _evaluate_bottom_up(splits, floats, sets, roots, tiles, stack, scratch, out)
    else:
        state = np.empty((2, LANES), np.uint32)
        _evaluate_top_down(splits, splits.view(np.uint32), floats, sets, roots, tiles, state, out)


@jit_no_alloc
def _evaluate_bottom_up(
    splits: Array, floats: Array, sets: Array, roots: Array, tiles: Array, stack: Array,
    scratch: Array, out: Array,
) -> None:  # fmt: skip
    """Store, for each split, the index in `floats` of the leaf that each row reaches from it."""
    for block in range(0, len(tiles), BLOCK_TILES):
        for tree in range(len(roots) - 1):
            for tile in range(block, min(block + BLOCK_TILES, len(tiles))):
                for index in range(roots[tree + 1] - 1, roots[tree] - 1, -1):
                    split, leaf = splits[np.uint64(index)], index * _FLOATS_PER_SPLIT + _RIGHT_VALUE
                    child = get_left_slot(split) * LANES
                    left = splat(np.uint32(leaf - 1)) if split.left == LEAF else load(stack, child)
                    child += LANES
                    right = splat(np.uint32(leaf)) if split.right == LEAF else load(stack, child)
                    reached = right ^ select_left(split, sets, tiles, tile, scratch, left ^ right)
                    store(stack, split.stack_slot * LANES, reached)
                for lane in range(LANES):
                    out[np.uint64(tile * LANES + lane)] += floats[stack[lane]]


@jit_no_alloc
def _evaluate_top_down(
    splits: Array, uints: Array, floats: Array, sets: Array, roots: Array, tiles: Array,
    state: Array, out: Array,
) -> None:  # fmt: skip
    """Follow the paths of a tile's rows in lockstep, so that their cache misses overlap.

    `state`, of shape (2, LANES), holds each row's current split and whether it goes left there.
    """
    for block in range(0, len(tiles), BLOCK_TILES):
        for tree in range(len(roots) - 1):
            for tile in range(block, min(block + BLOCK_TILES, len(tiles))):
                store(state, 0, splat(np.uint32(roots[tree])))
                is_active = 1
                while is_active:
                    is_active = 0
                    for lane in range(LANES):
                        index = state[0, lane]
                        split = splits[index]
                        is_left = goes_left(split, sets, tiles[np.uint64(tile), split.column, lane])
                        child = uints[index * _UINTS_PER_SPLIT + _RIGHT_CHILD - is_left]
                        state[0, lane], state[1, lane] = index if child == LEAF else child, is_left
                        is_active |= child
                for lane in range(LANES):
                    leaf = state[0, lane] * _FLOATS_PER_SPLIT + _RIGHT_VALUE - state[1, lane]
                    out[np.uint64(tile * LANES + lane)] += floats[np.uint64(leaf)]
