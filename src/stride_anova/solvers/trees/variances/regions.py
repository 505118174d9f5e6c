"""Recover the region of a node from the splits above it, in compiled code.

A region is given as a split's `index` and the stack `slot` of one of its children. It is a subset
of the support points of that split's feature, or all of them if `slot` is 0.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from stride_anova._jit.decorators import jit_inline
from stride_anova._typing import Array
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import goes_left


class Regions(NamedTuple):
    """The fields of `WeightedEnsemble` and `Marginals` that define the regions."""

    splits: Array
    sets: Array
    stats: Array
    is_set_valued: Array
    bin_offsets: Array
    bin_indices: Array

    @classmethod
    def from_ensemble(cls, weighted: WeightedEnsemble, marginals: Marginals) -> Self:
        splits, sets, stats = weighted.ensemble.splits, weighted.ensemble.sets, weighted.stats
        bins = marginals.bin_offsets, marginals.bin_indices
        return cls(splits, sets, stats, weighted.is_set_valued, *bins)


@jit_inline
def point_goes_left(regions: Regions, index: int, point: int) -> bool:
    split = regions.splits[index]
    bin_index = regions.bin_indices[regions.bin_offsets[split.column] + point]
    return goes_left(split, regions.sets, bin_index)


@jit_inline
def is_in_region(regions: Regions, index: int, slot: int, point: int) -> bool:
    while slot and point_goes_left(regions, index, point) != slot & 1:
        index, slot = regions.stats[index].previous_split, regions.stats[index].region_slot
    return slot == 0


@jit_inline
def find_interval(regions: Regions, index: int, slot: int, n_points: int) -> tuple[int, int, bool]:
    """Return (start, end, has_missing) for the region of a feature that is not set-valued."""
    start, end, has_missing = 1, n_points, True
    while slot:
        split, stat = regions.splits[index], regions.stats[index]
        edge: Any = np.int64(split.low + split.width)
        start, end = (max(start, edge), end) if slot & 1 else (start, min(end, edge))
        has_missing &= split.low == slot & 1
        index, slot = stat.previous_split, stat.region_slot
    return start, max(start, end), has_missing
