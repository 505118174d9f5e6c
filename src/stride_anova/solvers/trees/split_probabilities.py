"""The branch probabilities and node means of an ensemble under a measure.

The conditions on the path to a node confine each feature to a *region*: a subset of its support
points. The *region of a split* is that of its own feature. Formulas in this package write p for
the probability of a split's region, and r for the probability of going left given that region.

A feature is *set-valued* if it is a group or is split by categories. Any other feature's region is
an interval of bins, with or without the bin for missing values.
"""

from dataclasses import dataclass

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.splits import LEAF, get_left_slot, goes_left, is_threshold

SPLIT_STATS = np.dtype(
    [
        ("feature", "u4"),
        # The nearest ancestor on the same feature, and the stack slot of its child on this path,
        # which has this split's region. Without one, the slot is 0 and the region is everything.
        ("previous_split", "u4"),
        ("region_slot", "u4"),
        ("n_path_features", "u4"),  # distinct features on the path, including this split's
        ("p_region", "f8"),  # p
        ("p_left", "f8"),  # r
        ("p_others", "f8"),  # the product of the probabilities of the other features' regions
        ("left_mean", "f8"),  # the expected leaf value below each child
        ("right_mean", "f8"),
    ]
)
# The state of each stack slot. Each pass over the splits uses some of the fields.
_STACK_ENTRY = np.dtype(
    [
        ("start", "u4"),  # the region is the support points in range(start, end)
        ("end", "u4"),
        ("has_missing", "u4"),
        # These three are indexed by depth, and describe the current path's split at that depth.
        ("feature", "u4"),
        ("split", "u4"),
        ("stack_slot", "u4"),
        ("p_region", "f8"),
        ("nonzero_product", "f8"),  # of the probabilities of all features' regions
        ("zero_count", "f8"),
        ("mean", "f8"),
    ]
)


@dataclass(frozen=True, eq=False)
class WeightedEnsemble:
    """An ensemble and its statistics under one measure."""

    ensemble: Ensemble
    stats: Array  # (n_splits,) of SPLIT_STATS
    n_features: int
    is_set_valued: Array  # (n_features,)
    n_stack_slots: int  # greater than the stack slot of any split or leaf
    tree_means: Floats  # (n_trees,)
    max_path_features: Array  # (n_trees,): the maximum of `n_path_features`
    output_scale: float  # the largest difference between the means of two siblings, or else 1
    baseline: float

    @property
    def max_depth(self) -> int:
        """The largest number of splits on a path."""
        return self.n_stack_slots // 2 - 1


def compute_split_probabilities(
    ensemble: Ensemble, marginals: Marginals, use_cover: bool = False
) -> WeightedEnsemble:
    """Weight the splits by the product of `marginals` or, with `use_cover`, by training cover."""
    splits, stats = ensemble.splits, np.empty(len(ensemble.splits), SPLIT_STATS)
    n_slots, n_trees = int(splits["stack_slot"].max(initial=0)) + 4, len(ensemble.roots) - 1
    is_set_valued, stack = marginals.is_group, np.ones(n_slots, _STACK_ENTRY)
    is_set_valued[marginals.column_features[splits["column"][~is_threshold(splits)]]] = True
    _split_intervals(splits, marginals, np.empty(len(marginals.weights)), stack, stats)
    if use_cover:
        stats["p_left"] = splits["left_cover"]
    elif is_set_valued.any():
        points = np.arange(len(marginals.weights))
        _split_sets(splits, ensemble.sets, marginals, is_set_valued, points, stack, stats)
    _propagate_probabilities(splits, stack, stats)
    means, max_features = np.empty(n_trees), np.zeros(n_trees, np.int64)
    scale = _propagate_means(splits, stack, stats, means, max_features) or 1.0
    baseline, n_features = float(ensemble.constant + means.sum()), marginals.n_features
    return WeightedEnsemble(
        ensemble, stats, n_features, is_set_valued, n_slots, means, max_features, scale, baseline
    )


@jit_no_alloc
def _split_intervals(
    splits: Array, marginals: Marginals, cumulative: Array, stack: Array, stats: Array
) -> None:
    """Find each split's region, and its `p_left` as if no feature were set-valued."""
    offsets, weights = marginals.offsets, marginals.weights
    # Each feature's sums start from zero, so that an empty region has a probability of exactly 0.
    for j in range(len(offsets) - 1):
        total = 0.0
        for point in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
            total += weights[point] * (point > offsets[j])
            cumulative[point] = total
    for index in range(len(splits)):
        split, stat = splits[index], stats[index]
        feature = np.uint32(marginals.column_features[split.column])
        depth = previous_depth = np.uint32(split.stack_slot >> 1)
        entry = stack[depth]
        entry.feature, entry.split, entry.stack_slot = feature, index, split.stack_slot
        for k in range(depth):
            previous_depth = np.uint32(k) if stack[k].feature == feature else previous_depth
        is_new = previous_depth == depth
        stat.feature, stat.previous_split = feature, stack[previous_depth].split
        stat.region_slot = 0 if is_new else stack[previous_depth + np.uint32(1)].stack_slot
        stat.n_path_features = stats[split.parent].n_path_features + is_new if depth else 1

        region, missing_point = stack[stat.region_slot], np.uint32(offsets[feature])
        start = np.uint32(missing_point + 1) if is_new else region.start
        end = np.uint32(offsets[feature + 1]) if is_new else region.end
        has_missing = is_new | (region.has_missing > 0)
        edge = np.uint32(missing_point + split.low + split.width)
        edge = start if edge < start else end if edge > end else edge
        below, missing = cumulative[np.uint32(edge - 1)], has_missing * weights[missing_point]
        left_mass = below - cumulative[np.uint32(start - 1)] + missing * (split.low == 0)
        right_mass = cumulative[np.uint32(end - 1)] - below + missing * split.low
        stat.p_left = left_mass / (left_mass + right_mass) if left_mass > 0 else 0.0
        left, right = stack[get_left_slot(split)], stack[get_left_slot(split) + 1]
        left.start, left.end, left.has_missing = start, edge, has_missing & (split.low == 0)
        right.start, right.end, right.has_missing = edge, end, has_missing & split.low


@jit_no_alloc
def _split_sets(
    splits: Array, sets: Array, marginals: Marginals, is_set_valued: Array, points: Array,
    stack: Array, stats: Array,
) -> None:  # fmt: skip
    """Correct `p_left` for set-valued features.

    A region is a slice of `points`, which each split partitions in place, as quicksort does.
    """
    for index in range(len(splits)):
        split, stat = splits[index], stats[index]
        if not is_set_valued[stat.feature]:
            continue
        start, end = marginals.offsets[stat.feature], marginals.offsets[stat.feature + 1]
        bin_offset = marginals.bin_offsets[split.column] - start
        if stat.region_slot:
            start, end = stack[stat.region_slot].start, stack[stat.region_slot].end
        pivot, left_mass, right_mass = start, 0.0, 0.0
        for k in range(start, end):
            point = points[k]
            if goes_left(split, sets, marginals.bin_indices[bin_offset + point]):
                points[k], points[pivot] = points[pivot], point
                pivot += 1
                left_mass += marginals.weights[point]
            else:
                right_mass += marginals.weights[point]
        stat.p_left = left_mass / (left_mass + right_mass) if left_mass > 0 else 0.0
        left, right = stack[get_left_slot(split)], stack[get_left_slot(split) + 1]
        left.start, left.end, right.start, right.end = start, pivot, pivot, end


@jit_no_alloc
def _propagate_probabilities(splits: Array, stack: Array, stats: Array) -> None:
    """Fill `p_region` and `p_others`. Zeros are counted, so that they can be divided out."""
    stack[0].p_region, stack[0].nonzero_product, stack[0].zero_count = 1, 1, 0
    for index in range(len(splits)):
        split, stat = splits[index], stats[index]
        node, p = stack[split.stack_slot], stack[stat.region_slot].p_region
        product, zero_count = node.nonzero_product / (p + (p == 0)), node.zero_count - (p == 0)
        stat.p_region, stat.p_others = p, product * (zero_count == 0)
        for is_right in range(2):
            child = stack[get_left_slot(split) + is_right]
            child.p_region = p_child = p * (1 - stat.p_left if is_right else stat.p_left)
            child.nonzero_product = product * (p_child + (p_child == 0))
            child.zero_count = zero_count + (p_child == 0)


@jit_no_alloc
def _propagate_means(
    splits: Array, stack: Array, stats: Array, tree_means: Array, max_features: Array
) -> float:
    """Fill the means bottom-up, and `max_features`. Return the largest difference of siblings."""
    tree, scale = len(tree_means) - 1, 0.0
    for k in range(len(splits)):
        index = np.uint64(len(splits) - 1 - k)  # in reverse, children precede their parent
        split, stat = splits[index], stats[index]
        left, right = stack[get_left_slot(split)].mean, stack[get_left_slot(split) + 1].mean
        stat.left_mean = left = split.left_value if split.left == LEAF else left
        stat.right_mean = right = split.right_value if split.right == LEAF else right
        mean = stat.p_left * left + (1 - stat.p_left) * right
        tree_means[tree] = stack[split.stack_slot].mean = mean
        scale = abs(left - right) if abs(left - right) > scale else scale
        max_features[tree] = max(max_features[tree], stat.n_path_features)
        tree -= split.stack_slot == 0
    return scale
