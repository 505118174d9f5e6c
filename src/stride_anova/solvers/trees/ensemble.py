"""One output of a tree model, as a flat array of splits on bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES
from stride_anova._typing import Array, Floats
from stride_anova.models.tree_nodes import TreeNodes
from stride_anova.solvers.trees.evaluation import add_leaf_values
from stride_anova.solvers.trees.splits import LEAF, SPLIT

# Pruning fewer of the splits does not repay making symmetric trees asymmetric.
MIN_PRUNED_FRACTION = 0.25


class SplitConditions(NamedTuple):
    """The `CONDITION_FIELDS` of `SPLIT` for each of `TreeNodes.split_nodes`, and their `sets`."""

    column: Array
    low: Array
    width: Array
    set_offset: Array
    sets: Array


class _NodeArrays(NamedTuple):
    """The fields of `TreeNodes` for one output, each of shape (n_nodes,)."""

    left: Array
    right: Array
    value: Array
    cover: Array
    split_indices: Array


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`constant` plus a sum of trees. Each tree's `splits` are in depth-first order, left first."""

    splits: Array
    sets: Array
    constant: float

    @classmethod
    def from_nodes(
        cls, nodes: TreeNodes, conditions: SplitConditions, output: int, factor: float
    ) -> Self:
        """Build the ensemble of one `output` of the model, multiplied by `factor`."""
        trees = slice(None) if nodes.tree_outputs is None else nodes.tree_outputs == output
        value = nodes.value[output if nodes.tree_outputs is None else 0] * (factor * nodes.scale)
        sizes = nodes.tree_sizes[trees]
        roots, node_count = nodes.tree_sizes.cumsum()[trees] - sizes, int(sizes.sum())
        arrays = _NodeArrays(nodes.left, nodes.right, value, nodes.cover, nodes.split_indices)
        if len(nodes.value) > 2:  # most subtrees of a deep multiclass tree lack any given class
            pruned = arrays._replace(left=nodes.left.copy(), value=value.copy())
            if _prune_splits(pruned, roots, sizes) > MIN_PRUNED_FRACTION * node_count / 2:
                arrays = pruned
        splits, stack = np.empty(node_count // 2, SPLIT), np.empty((node_count + 1, 3), np.uint32)
        count, constant = _flatten_trees(arrays, conditions, roots.astype(np.uint32), stack, splits)
        return cls(splits[:count], conditions.sets, factor * nodes.offset[output] + constant)

    @cached_property
    def roots(self) -> Array:
        """The index of each tree's first split, followed by the number of splits."""
        is_root = np.ones(len(self.splits) + 1, bool)
        np.equal(self.splits["stack_slot"], 0, out=is_root[:-1])
        return is_root.nonzero()[0]

    @cached_property
    def max_abs_leaf_value(self) -> float:
        splits = self.splits
        leaves = [splits[f"{side}_value"][splits[side] == LEAF] for side in ("left", "right")]
        return float(np.abs(np.concatenate(leaves)).max(initial=0))

    def partition_trees(self, block_splits: int) -> Array:
        """Return the tree indices that delimit blocks of about `block_splits` splits."""
        n_trees = len(self.roots) - 1
        step = max(1, block_splits * n_trees // max(len(self.splits), 1))
        return np.array([*range(0, n_trees, step), n_trees])

    def select_splits(self, is_selected: Array) -> "Ensemble":
        """Return the selected splits, which must include their ancestors. Others become leaves."""
        splits = self.splits[is_selected]
        new_indices = np.where(is_selected, np.cumsum(is_selected) - 1, LEAF)
        for field in ("left", "right", "parent"):
            splits[field] = new_indices[splits[field]]
        return Ensemble(splits, self.sets, 0.0)

    def evaluate(self, tiles: Array, n_rows: int, n_trees: int | None = None) -> Floats:
        """Compute the output, or the sum of the first `n_trees` trees, of shape (n_rows,)."""
        out = np.full(len(tiles) * LANES, self.constant if n_trees is None else 0.0)
        roots = self.roots if n_trees is None else self.roots[: n_trees + 1]
        add_leaf_values(self.splits, self.sets, roots, tiles, out)
        return out[:n_rows]


@jit_no_alloc
def _prune_splits(nodes: _NodeArrays, roots: Array, sizes: Array) -> int:
    """Turn each non-root split whose leaves are all equal into a leaf, and return their count."""
    left, value, count = nodes.left, nodes.value, 0
    for tree, root in enumerate(roots):
        for node in range(root + sizes[tree] - 1, root, -1):
            if left[node] >= 0:
                first, second = root + left[node], root + nodes.right[node]
                if left[first] < 0 and left[second] < 0 and value[first] == value[second]:
                    left[node], value[node] = -1, value[first]
                    count += 1
    return count


@jit_no_alloc
def _flatten_trees(
    nodes: _NodeArrays, conditions: SplitConditions, roots: Array, stack: Array, splits: Array
) -> tuple[int, float]:
    """Fill `splits`. Return their count, and the sum of the trees that are a single leaf."""
    count, constant = 0, 0.0
    for root in roots:
        if nodes.left[root] < 0:
            constant += nodes.value[root]
            continue
        stack[0, 0], stack[0, 1], stack[0, 2] = root, 0, 0
        top = 1
        while top:
            top -= 1
            node, slot, parent = stack[top, 0], stack[top, 1], stack[top, 2]
            split, index = splits[np.uint32(count)], nodes.split_indices[node]
            split.column, split.set_offset = conditions.column[index], conditions.set_offset[index]
            split.low, split.width = conditions.low[index], conditions.width[index]
            split.stack_slot, split.parent = slot, parent
            splits[parent].right += count * (slot & 1)
            left, right = np.uint32(root + nodes.left[node]), np.uint32(root + nodes.right[node])
            split.left, split.right = (count + 1) * (nodes.left[left] >= 0), LEAF
            split.left_value, split.right_value = nodes.value[left], nodes.value[right]
            cover = nodes.cover[left] + nodes.cover[right]
            split.left_cover = nodes.cover[left] / cover if cover > 0 else 0.5
            # Both children are written without a branch, but only a split stays on the stack.
            stack[top, 0], stack[top, 1], stack[top, 2] = right, (slot | 1) + 2, count
            top += nodes.left[right] >= 0
            stack[top, 0], stack[top, 1], stack[top, 2] = left, (slot | 1) + 1, count
            top += nodes.left[left] >= 0
            count += 1
    return count, constant
