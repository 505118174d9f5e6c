"""The record of a split, and its evaluation on one row or on a tile in compiled code.

A row goes left if (bin - low) mod 2³² < width. A threshold has a `low` of 0 if missing values go
left and 1 otherwise, and a split on one category of a one-hot encoding has a higher one. A split on
a set of categories first replaces the bin by `sets[set_offset + bin]`, which is 0 or 1.

Depth-first traversals keep the state of each node in its *stack slot*, which is twice its depth,
plus 1 for a right child. A root has slot 0, and siblings have consecutive slots.
"""

from typing import Any

import numpy as np

from stride_anova._jit.decorators import jit_inline
from stride_anova._jit.simd import LANES, load, select_in_range, store
from stride_anova._typing import Array

LEAF = 0  # a child index that is free, since split 0 is a root
NO_SET = 0  # a set offset that is free, since `sets[0]` is padding

SPLIT = np.dtype(
    [
        ("column", "u4"),
        ("low", "u4"),
        ("width", "u4"),
        ("set_offset", "u4"),
        ("left", "u4"),  # the index of the child split, or LEAF
        ("right", "u4"),
        ("stack_slot", "u4"),
        ("parent", "u4"),  # 0 for a root
        ("left_value", "f8"),  # defined only if that child is a leaf
        ("right_value", "f8"),
        ("left_cover", "f8"),  # the fraction of this split's training data that went left
    ]
)
CONDITION_FIELDS = ["column", "low", "width", "set_offset"]


def is_threshold(splits: Array) -> Array:
    """Return whether each split compares with a threshold, and not with categories."""
    return (splits["set_offset"] == NO_SET) & (splits["low"] <= 1)


@jit_inline
def get_left_slot(split: Any) -> Any:
    return (split.stack_slot | 1) + 1


@jit_inline
def goes_left(split: Any, sets: Array, bin_index: int) -> bool:
    operand = bin_index if split.set_offset == NO_SET else sets[split.set_offset + bin_index]
    return bool(np.uint32(operand - split.low) < split.width)


@jit_inline
def load_operands(tiles: Array, offset: int, set_offset: int, sets: Array, scratch: Array) -> Any:
    """Load the vector that a split compares with its range: the bins at `offset`, or set flags."""
    bin_indices = load(tiles, offset)
    if set_offset == NO_SET:
        return bin_indices
    store(scratch, 0, bin_indices)
    for lane in range(LANES):
        scratch[lane] = sets[np.uint32(set_offset + scratch[lane])]
    return load(scratch, 0)


@jit_inline
def select_left(
    split: Any, sets: Array, tiles: Array, tile: int, scratch: Array, vector: Any
) -> Any:
    """Return `vector` in the lanes of the rows of `tiles[tile]` that go left, and 0 elsewhere."""
    offset = (tile * tiles.shape[1] + split.column) * LANES
    operands = load_operands(tiles, offset, split.set_offset, sets, scratch)
    return select_in_range(operands, split.low, split.width, vector)
