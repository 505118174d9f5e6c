"""Individual conditional expectation (ICE) curves of trees, in one traversal for each row.

The traversal carries a range of grid points. A split on the varied feature divides that range into
runs that go the same way, and any other split follows the row. A leaf adds its value to its range,
as the two ends of a difference array.
"""

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.bins import from_tiles
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.splits import LEAF, goes_left

MAX_GRID_POINTS = 512  # of one traversal, which bounds the memory of `runs`


def evaluate_ice(
    ensemble: Ensemble, is_varied: Array, grid: Array, tiles: Array, n_rows: int
) -> Floats:
    """Compute the output of each row at each grid point, as (n_points, n_rows).

    `grid` (n_columns, n_points) has the bin indices that replace those of `tiles` in the columns
    where `is_varied` (n_columns,) is True.
    """
    rows = np.ascontiguousarray(from_tiles(tiles, n_rows).T)
    splits, roots, blocks = ensemble.splits, ensemble.roots, []
    for start in range(0, grid.shape[1], MAX_GRID_POINTS):
        block = np.ascontiguousarray(grid[:, start : start + MAX_GRID_POINTS])
        count = block.shape[1]
        runs = np.empty((np.diff(roots).max(initial=0), count), np.int16)
        stack, changes = np.empty((count + 1, 3), np.uint32), np.zeros((n_rows, count + 1))
        _add_changes(splits, ensemble.sets, roots, is_varied, block, rows, runs, stack, changes)
        blocks.append(changes[:, :-1].cumsum(axis=1).T)
    return np.vstack(blocks) + ensemble.constant


@jit_no_alloc
def _add_changes(
    splits: Array, sets: Array, roots: Array, is_varied: Array, grid: Array, rows: Array,
    runs: Array, stack: Array, changes: Array,
) -> None:  # fmt: skip
    """Fill the difference array `changes`, of shape (n_rows, n_points + 1).

    For each varied split of the current tree and each grid point, `runs` holds twice the end of the
    point's run, plus 1 if it goes left. `stack` holds disjoint ranges as (split, start, stop).
    """
    count = grid.shape[1]
    for tree in range(len(roots) - 1):
        root = roots[tree]
        for index in range(root, roots[tree + 1]):
            split, run = splits[index], -1
            if is_varied[split.column]:
                for point in range(count - 1, -1, -1):
                    side = int(goes_left(split, sets, grid[split.column, point]))
                    if run < 0 or run & 1 != side:
                        run = 2 * (point + 1) + side
                    runs[index - root, point] = run
        for row in range(len(rows)):
            node, start, stop, top = np.uint32(root), np.uint32(0), np.uint32(count), 0
            while True:
                split = splits[node]
                if is_varied[split.column]:
                    code = runs[np.uint32(node - root), start]
                    is_left, end = bool(code & 1), np.uint32(code >> 1)
                    if end < stop:
                        stack[top, 0], stack[top, 1], stack[top, 2] = node, end, stop
                        top, stop = top + 1, end
                else:
                    is_left = goes_left(split, sets, rows[row, split.column])
                node = split.left if is_left else split.right
                if node == LEAF:
                    value = split.left_value if is_left else split.right_value
                    changes[row, start] += value
                    changes[row, stop] -= value
                    if not top:
                        break
                    top -= 1
                    node, start, stop = stack[top, 0], stack[top, 1], stack[top, 2]
