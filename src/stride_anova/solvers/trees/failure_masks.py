"""Track which conditions of a tree's path each row fails.

Number the distinct features on the path to a node from 0, by first appearance. That number is the
feature's *position*. A row's *failure mask* at the node has the bit of each position whose
conditions the row fails. It is stored in as many int32 words as the longest path requires.

A *leaf parent* is a split with a leaf as a child. Its leaves depend on a row only through:

- the failure mask without the bit of the split's own feature, and
- the *own value*: the value of the leaf that the row reaches by that feature alone, or else 0.
"""

from typing import Any, NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_inline, jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, select_in_range, splat, store
from stride_anova._typing import Array
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import CONDITION_FIELDS, LEAF, get_left_slot, select_left

WORD_BITS = 32

# A split with its position on the path. Leaf values are centered on their tree's mean, in units of
# `output_scale`. A child that is not a leaf has the value 0.
PATH_STEP = np.dtype(
    [
        *((name, "u4") for name in [*CONDITION_FIELDS, "stack_slot", "feature"]),
        ("position", "u4"),
        ("n_path_features", "u4"),
        ("left_value", "f8"),
        ("right_value", "f8"),
    ]
)


class MaskBuffers(NamedTuple):
    """The state of some tiles of rows during a depth-first traversal."""

    stack: Array  # (n_stack_slots, n_words, n_rows): the failure masks at each node of the path
    masks: Array  # (n_words, n_rows): those at the last leaf parent, without its own bit
    own_values: Array  # (n_rows,): at the last leaf parent
    scratch: Array


def count_mask_words(weighted: WeightedEnsemble) -> int:
    return -(-int(weighted.max_path_features.max(initial=1)) // WORD_BITS)


def allocate_buffers(weighted: WeightedEnsemble, n_tiles: int, dtype: type) -> MaskBuffers:
    shape = weighted.n_stack_slots + 1, count_mask_words(weighted), n_tiles * LANES
    masks = allocate_aligned(shape[0] * shape[1] * shape[2], np.int32).reshape(shape)
    own_values = allocate_aligned(shape[2], dtype)
    return MaskBuffers(masks[:-1], masks[-1], own_values, np.empty(LANES, np.int32))


def build_path_steps(weighted: WeightedEnsemble) -> Array:
    """Return a PATH_STEP for each split."""
    steps, splits = np.empty(len(weighted.stats), PATH_STEP), weighted.ensemble.splits
    _fill_steps(splits, weighted.stats, weighted.tree_means, 1 / weighted.output_scale, steps)
    return steps


@jit_no_alloc
def _fill_steps(splits: Array, stats: Array, tree_means: Array, scale: float, steps: Array) -> None:
    tree = -1
    for index in range(len(splits)):
        split, stat, step = splits[index], stats[index], steps[index]
        tree += split.stack_slot == 0
        step.column, step.low, step.width = split.column, split.low, split.width
        step.set_offset, step.stack_slot = split.set_offset, split.stack_slot
        step.feature, step.n_path_features = stat.feature, stat.n_path_features
        step.position = stat.n_path_features - 1
        if stat.region_slot:
            step.position = steps[stat.previous_split].position
        step.left_value = (split.left_value - tree_means[tree]) * scale * (split.left == LEAF)
        step.right_value = (split.right_value - tree_means[tree]) * scale * (split.right == LEAF)


@jit_inline
def splat_bit(position: int) -> Any:
    """Return the vector that has the bit of `position`, within its word, in every lane."""
    return splat(np.int32(1 << (position & WORD_BITS - 1)))


@jit_inline
def select_zero(words: Any, vector: Any) -> Any:
    """Return `vector` in the lanes where `words` is 0, and 0 elsewhere."""
    return select_in_range(words, 0, 1, vector)


@jit_inline
def select_nonzero(words: Any, vector: Any) -> Any:
    """Return `vector` in the lanes where `words` is not 0, and 0 elsewhere."""
    return select_in_range(words, 1, -1, vector)


@jit_no_alloc
def apply_step(
    step: Any, is_leaf_parent: bool, sets: Array, tiles: Array, buffers: MaskBuffers
) -> None:
    """Store the masks of the step's children and, at a leaf parent, `masks` and `own_values`."""
    stack, masks, own_values, scratch = buffers
    node, left = step.stack_slot * masks.size, get_left_slot(step) * masks.size
    right, own_word = left + masks.size, step.position // WORD_BITS
    left_value = splat(own_values.dtype.type(step.left_value))
    right_value = splat(own_values.dtype.type(step.right_value))
    for word in range(len(masks)):
        bit = splat_bit(step.position) if word == own_word else splat(np.int32(0))
        for tile in range(len(tiles)):
            offset = word * masks.shape[1] + tile * LANES
            mask = load(stack, node + offset)
            left_bit = select_left(step, sets, tiles, tile, scratch, bit)
            left_mask, right_mask = mask | (left_bit ^ bit), mask | left_bit
            store(stack, left + offset, left_mask)
            store(stack, right + offset, right_mask)
            if is_leaf_parent:
                store(masks, offset, (mask | bit) ^ bit)
            if is_leaf_parent and word == own_word:
                own_value = select_zero(left_mask & bit, left_value)
                own_value = own_value + select_zero(right_mask & bit, right_value)
                store(own_values, tile * LANES, own_value)
