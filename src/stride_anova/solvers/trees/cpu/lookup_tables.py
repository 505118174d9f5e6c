"""Tabulate what each leaf of a shallow tree adds to the Shapley values, as in Fast TreeSHAP v2.

A *leaf parent* is a split with a leaf as a child. What its leaves add for a row depends only on the
row's *path bitmask*. That has a bit for each distinct feature above the split, which is set if the
row fails the path's conditions on the feature, and then a bit for going left at the split. So each
leaf parent has a table with a row for each bitmask and BLOCK_SIZE columns. Consecutive leaf parents
form a *table group*, within which each table column stands for one feature.

A table row is the integral over t of a product, with a factor for each feature on the path. Let the
feature's region have the probability p, and let s be 1 for a row inside it and 0 otherwise. The
factor is s - p in the feature's own column, and p + (s - p) t in the others. For the split's own
feature, s is the value of the leaf that the row reaches, or 0, and p is the expectation of that.
"""

from typing import Any, NamedTuple

import numpy as np

from stride_anova._jit.blocks import BLOCK_SIZE, ROW_OFFSET_STEP, sum_rows
from stride_anova._jit.decorators import jit_inline, jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, splat, store
from stride_anova._typing import Array
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import LEAF, get_left_slot

MAX_DEPTH = 6  # so that a bitmask fits in a byte
# The stack holds the bitmasks of BATCH_ROWS rows for each stack slot, and then for each split.
BATCH_ROWS, STACK_SLOTS, MAX_TREE_SPLITS = 4 * LANES, 2 * MAX_DEPTH + 2, 2**MAX_DEPTH
_FIRST_BIT = BLOCK_SIZE // ROW_OFFSET_STEP  # makes a bitmask its row's offset for `gather_rows`
_MAX_PRODUCTS = 8  # a table is the outer product of two lists of at most this many products

_CONDITION = np.dtype(
    [
        ("column_offset", "u4"),  # within a tile of bins
        ("low", "u4"),
        ("width", "u4"),
        ("set_offset", "u4"),
        ("node", "u4"),  # these two are offsets of stack slots
        ("left", "u4"),
        ("feature_bit", "u1"),  # set at the child that a row does not go to
        ("left_bit", "u1"),  # set at a leaf parent if the row goes left
    ],
    align=True,
)
# A feature's latest table group, identified by its first split's index plus 1, and its column.
_ASSIGNMENT = np.dtype([("group_id", "u4"), ("column", "u4")])
# Three arrays in one: entry k has the k-th distinct feature on the current path, the position on
# its path of the feature of the tree's k-th split, and the offset of the k-th product in a table.
_WORK_ENTRY = np.dtype([("feature", "u4"), ("position", "u4"), ("offset", "u4")])


def _build_basis() -> Array:
    """Return three vectors for each table column, each of shape (n_points, BLOCK_SIZE).

    At the Gauss-Legendre points t they are: 0 in that column and 1 elsewhere; 1 in it and t
    elsewhere; and the quadrature weight in it and 0 elsewhere.
    """
    points, weights = np.polynomial.legendre.leggauss(LANES // BLOCK_SIZE)
    one_hot = np.broadcast_to(np.eye(BLOCK_SIZE)[:, None], (BLOCK_SIZE, len(points), BLOCK_SIZE))
    slope = one_hot + (1 - one_hot) * (points[:, None] + 1) / 2
    basis = allocate_aligned(3 * BLOCK_SIZE * LANES, np.float32)
    basis[:] = np.stack([1 - one_hot, slope, one_hot * weights[:, None] / 2], axis=1).ravel()
    return basis


_BASIS = _build_basis()


class LookupTables(NamedTuple):
    """The tables of consecutive trees. All indices count from the first of those trees."""

    conditions: Array  # for each split
    stack_offsets: Array  # for each leaf parent, of its bitmasks
    table_offsets: Array  # for each leaf parent, into `values`
    group_ends: Array  # for each table group, the index past its last leaf parent
    tree_ends: Array  # for each tree, the index past its last table group
    sum_offsets: Array  # for each column of each table group, of its feature within a tile of sums
    values: Array


class TableBuilder(NamedTuple):
    """The inputs and the scratch buffers of `fill_tables`."""

    splits: Array
    stats: Array
    roots: Array
    tree_means: Array
    scale: float
    basis: Array
    assignments: Array  # (n_features,) of _ASSIGNMENT
    work: Array  # (MAX_TREE_SPLITS,) of _WORK_ENTRY
    p_regions: Array  # [stack slot, k] is p for the k-th distinct feature on the path to that slot
    products: Array  # (2 * _MAX_PRODUCTS, LANES)


def allocate_tables(weighted: WeightedEnsemble, n_splits: int) -> tuple[Any, Any]:
    """Allocate a `TableBuilder` and `LookupTables` for up to `n_splits` splits at a time.

    Both are returned as plain tuples. The kernels run once for every few trees, and numba's
    dispatch on a NamedTuple would make a call on 100 rows about 5% slower.
    """
    builder = TableBuilder(
        weighted.ensemble.splits, weighted.stats, weighted.ensemble.roots, weighted.tree_means,
        1 / weighted.output_scale, _BASIS, np.zeros(weighted.n_features, _ASSIGNMENT),
        np.zeros(MAX_TREE_SPLITS, _WORK_ENTRY), np.zeros((STACK_SLOTS, MAX_DEPTH)),
        allocate_aligned(2 * _MAX_PRODUCTS * LANES, np.float32),
    )  # fmt: skip
    values = allocate_aligned(n_splits * BLOCK_SIZE << weighted.max_depth, np.float32)
    indices = *np.empty((4, n_splits), np.uint32), np.zeros(n_splits * BLOCK_SIZE, np.uint32)
    tables = LookupTables._make([np.empty(n_splits, _CONDITION), *indices, values])
    return tuple(builder), tuple(tables)


@jit_inline
def _compute_factor(basis: Array, column: int, p: float, s: float) -> Any:
    intercept = splat(np.float32(p)) * load(basis, 3 * column * LANES)
    return intercept + splat(np.float32(s - p)) * load(basis, (3 * column + 1) * LANES)


@jit_no_alloc
def fill_tables(builder: TableBuilder, tables: LookupTables, start: int, end: int) -> None:
    """Tabulate the trees in range(start, end). Leaves are centered on their tree's mean."""
    splits, stats, roots, means, scale, basis, assignments, work, p_regions, products = builder
    conditions, stack_offsets, table_offsets, group_ends, tree_ends, sum_offsets, values = tables
    leaf_parent, group, group_id, table_offset = 0, -1, 0, 0
    for tree in range(start, end):
        root, n_columns = np.uint32(roots[tree]), BLOCK_SIZE + 1  # so that a new group starts
        for index in range(root, np.uint32(roots[tree + 1])):
            split, stat = splits[index], stats[index]
            n_features, is_new = stat.n_path_features, stat.region_slot == 0
            n_above, left = n_features - is_new, np.uint32(get_left_slot(split))
            position = np.uint32(n_above if is_new else work[stat.previous_split - root].position)
            work[index - root].position, work[position].feature = position, stat.feature
            condition = conditions[np.uint32(index - roots[start])]
            condition.column_offset, condition.set_offset = split.column * LANES, split.set_offset
            condition.low, condition.width = split.low, split.width
            condition.node, condition.left = split.stack_slot * BATCH_ROWS, left * BATCH_ROWS
            condition.feature_bit = _FIRST_BIT << position
            condition.left_bit, right = _FIRST_BIT << n_above, np.uint32(left + 1)
            p_left, p_right = stat.p_region * stat.p_left, stat.p_region * (1 - stat.p_left)
            if split.left != LEAF or split.right != LEAF:
                for k in range(MAX_DEPTH):
                    p_regions[left, k] = p_regions[right, k] = p_regions[split.stack_slot, k]
                p_regions[left, position], p_regions[right, position] = p_left, p_right
                if split.left != LEAF and split.right != LEAF:
                    continue

            # Assign a column to each path feature, in a new group if the current one is too full.
            n_required = n_columns
            for k in range(MAX_DEPTH):
                n_required += (k < n_features) & (assignments[work[k].feature].group_id != group_id)
            if n_required > BLOCK_SIZE:
                group, group_id, n_columns = group + 1, index + 1, 0
            weights = splat(np.float32(0))
            for k in range(n_features):
                assigned = assignments[work[k].feature]
                assigned.column = n_columns if assigned.group_id != group_id else assigned.column
                n_columns += assigned.group_id != group_id
                assigned.group_id, target = group_id, group * BLOCK_SIZE + assigned.column
                sum_offsets[np.uint32(target)] = work[k].feature * LANES
                weights = weights + load(basis, (3 * assigned.column + 2) * LANES)
            stack_offsets[np.uint32(leaf_parent)] = (STACK_SLOTS + index - root) * BATCH_ROWS
            table_offsets[np.uint32(leaf_parent)] = table_offset
            group_ends[np.uint32(group)] = leaf_parent = leaf_parent + 1

            # The first list starts with the split's own factor, and the second with the weights.
            on_left = (split.left_value - means[tree]) * scale if split.left == LEAF else 0.0
            on_right = (split.right_value - means[tree]) * scale if split.right == LEAF else 0.0
            mean, column = on_left * p_left + on_right * p_right, assignments[stat.feature].column
            outside = _compute_factor(basis, column, mean, 0.0)
            store(products, 0, _compute_factor(basis, column, mean, on_right))
            store(products, LANES, _compute_factor(basis, column, mean, on_left))
            store(products, 2 * LANES, outside)
            store(products, 3 * LANES, outside)
            store(products, _MAX_PRODUCTS * LANES, weights)
            work[1].offset, work[2].offset = BLOCK_SIZE << n_above, BLOCK_SIZE << position
            work[3].offset = work[1].offset + work[2].offset
            n_first, n_second = 2 if is_new else 4, 1
            for k in range(n_features):  # each other feature doubles one of the lists
                if k == position:
                    continue
                p, column = p_regions[split.stack_slot, k], assignments[work[k].feature].column
                inside = _compute_factor(basis, column, p, 1.0)
                outside = _compute_factor(basis, column, p, 0.0)
                if n_second < _MAX_PRODUCTS:
                    base, size, n_second = _MAX_PRODUCTS, n_second, 2 * n_second
                else:
                    base, size, n_first = 0, n_first, 2 * n_first
                for i in range(base, base + size):
                    product = load(products, i * LANES)
                    store(products, i * LANES, product * inside)
                    store(products, (i + size) * LANES, product * outside)
                    work[np.uint32(i + size)].offset = work[np.uint32(i)].offset + (BLOCK_SIZE << k)
            for i in range(n_first):
                product, offset = load(products, i * LANES), table_offset + work[i].offset
                for k in range(_MAX_PRODUCTS, _MAX_PRODUCTS + n_second):
                    integral = sum_rows(product * load(products, k * LANES))
                    store(values, offset + work[k].offset, integral)
            table_offset += 2 * BLOCK_SIZE << n_above
        tree_ends[tree - start] = group + 1
