"""Shapley values of symmetric (oblivious) trees, such as CatBoost's, by table lookup.

Such a tree has one condition for each level, so a row's outcomes form one of 2^depth bitmasks. The
traversal runs once for each bitmask, and each row looks up the result for its own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, splat, store
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.bins import to_tiles
from stride_anova.solvers.trees.cpu.traversal import TraversalShapley
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import CONDITION_FIELDS, NO_SET, select_left

# Shallower trees are as fast to traverse, and deeper ones have too many bitmasks to tabulate.
MIN_DEPTH, MAX_DEPTH = 4, 8
BLOCK_TILES = 32  # tiles that pass through all trees together, so that their sums stay in the cache


class _LevelTables(NamedTuple):
    """The levels of all trees. Tree k has those in range(offsets[k], offsets[k + 1])."""

    offsets: Array
    splits: Array  # (n_levels,): the leftmost split of each level
    sets: Array
    features: Array  # (n_levels,)
    attributions: Floats  # (n_levels, n_bitmasks)


def is_symmetric(
    ensemble: Ensemble, min_depth: int = MIN_DEPTH, max_depth: int = MAX_DEPTH
) -> bool:
    """Return whether all trees are full, have one condition per level, and suit the depth range."""
    splits, sizes = ensemble.splits, ensemble.roots[1:] - ensemble.roots[:-1]
    if (sizes & (sizes + 1)).any() or not 2**min_depth - 1 <= sizes.max(initial=0) < 2**max_depth:
        return False
    depths = splits["stack_slot"] >> 1
    if (2 << depths > np.repeat(sizes + 1, sizes)).any():
        return False
    leftmost = np.repeat(ensemble.roots[:-1], sizes) + depths
    return all((splits[name] == splits[name][leftmost]).all() for name in CONDITION_FIELDS)


class SymmetricShapley:
    """Computes the Shapley values of a symmetric ensemble. Thread-safe."""

    def __init__(self, weighted: WeightedEnsemble, dtype: type[np.floating]) -> None:
        ensemble, sizes = weighted.ensemble, np.diff(weighted.ensemble.roots)
        tree_depths = np.frexp(sizes)[1].astype(np.int64)
        offsets, max_depth = np.append(0, np.cumsum(tree_depths)), tree_depths.max()
        # In this copy, each level tests one bit of the bitmask and counts as a separate feature.
        splits, stats = ensemble.splits.copy(), weighted.stats.copy()
        splits["column"] = depths = splits["stack_slot"] >> 1
        splits["low"], splits["width"], splits["set_offset"] = 1, 1, NO_SET
        stats["feature"] = np.repeat(offsets[:-1], sizes) + depths
        by_level = replace(
            weighted, ensemble=replace(ensemble, splits=splits), stats=stats, n_features=offsets[-1]
        )
        bits = np.arange(2**max_depth) >> np.arange(max_depth)[:, None] & 1
        attributions = TraversalShapley(by_level, dtype)(to_tiles(bits), 2**max_depth)
        leftmost = np.arange(offsets[-1]) + np.repeat((ensemble.roots - offsets)[:-1], tree_depths)
        splits, features = ensemble.splits.take(leftmost), weighted.stats["feature"][leftmost]
        self._tables = _LevelTables(offsets, splits, ensemble.sets, features, attributions)
        self._n_features = weighted.n_features

    def __call__(self, tiles: Array, n_rows: int) -> Floats:
        """Return the attributions, of shape (n_features, n_tiles * LANES)."""
        out = np.zeros((self._n_features, len(tiles) * LANES))
        scratch, bitmasks = np.empty(LANES, np.int32), np.empty(LANES, np.uint32)
        _add_attributions(self._tables, tiles, scratch, bitmasks, out)
        return out


@jit_no_alloc
def _add_attributions(
    tables: _LevelTables, tiles: Array, scratch: Array, bitmasks: Array, out: Array
) -> None:
    offsets, splits, sets, features, attributions = tables
    for block in range(0, len(tiles), BLOCK_TILES):
        for tree in range(len(offsets) - 1):
            start, end = np.uint64(offsets[tree]), np.uint64(offsets[tree + 1])
            for tile in range(block, min(block + BLOCK_TILES, len(tiles))):
                bitmask = splat(np.uint32(0))
                for level in range(start, end):
                    bit = splat(np.uint32(1 << (level - start)))
                    bitmask = bitmask ^ select_left(splits[level], sets, tiles, tile, scratch, bit)
                store(bitmasks, 0, bitmask)
                for level in range(start, end):
                    feature = features[level]
                    for lane in range(LANES):
                        row = np.uint64(tile * LANES + lane)
                        out[feature, row] += attributions[level, bitmasks[lane]]
