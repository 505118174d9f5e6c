"""Shapley values by one traversal of each tree, with Gauss-Radau quadrature.

Let each feature keep the row's value with probability t, and otherwise be drawn from the measure.
The tree's expected output is then a nested mixture: a split mixes its children's expected outputs,
and gives one child, whose conditional probability is r, the weight

    a(t) = r + e t / m(t),   where m(t) = t + (1 - t) p.

The *centered indicator* e is (1 if the row goes to that child, else 0) - r, and is 0 if the row is
outside the split's region. A feature's Shapley value is the integral over t of what its splits add
to the derivative: for each, the probability of reaching it, times a'(t) = e p / m(t)², times the
difference of its children. A traversal passes those probabilities down and the expected outputs up.

The integrand is a polynomial of degree k - 1, for k distinct features on a path. One quadrature
point is t = 0, where the derivative is the main effect and needs no traversal.

The traversal uses float32, unless the leaves differ too much in magnitude. For accuracy, a(t) is
taken for the *minor* child, which is the less probable one. The other is the *major* child.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_jacobi

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import (
    LANES,
    allocate_aligned,
    load,
    load_broadcast,
    select_in_range,
    splat,
    store,
    widen,
)
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import LEAF, get_left_slot, load_operands

BLOCK_SPLITS = 512  # splits that are applied to all tiles together, so that they stay in the cache
FLUSH_SPLITS = 16_384  # splits after which the float32 sums are added to the float64 result
# Above this ratio of the largest split's effect to a typical one's, float32 loses the typical ones.
MAX_FLOAT32_RANGE = 100
_PRECISION_SAMPLE_SIZE = 256

# A stack slot holds these vectors: the indicator of the node's region, its centered indicator, and
# for each quadrature point the probability of reaching it, later replaced by its expected output.
_CENTERED, _POINTS = LANES, 2 * LANES
_NO_PARENT = 2**32 - 1

# A step is a split with everything precomputed that does not depend on the row.
_STEP_INDICES = [
    ("column_offset", "u4"),  # within a tile of bins
    ("low", "u4"),  # the condition for going to the minor child
    ("width", "u4"),
    ("set_offset", "u4"),
    ("feature_offset", "u4"),  # within a tile of sums
    ("region", "u4"),  # these four are offsets of stack slots
    ("node", "u4"),
    ("minor", "u4"),
    ("major", "u4"),
    ("factor_offset", "u4"),
    ("completed_parent", "u4"),  # the parent, if this is the last of its children to be visited
    ("minor_stride", "u2"),  # between the vectors of two points; 0 for a leaf, which has only one
    ("major_stride", "u2"),
]
# `zero_weight` is the quadrature weight of t = 0, times `p_others`.
_STEP_VALUES = ["p_minor", "zero_weight", "minor_mean", "major_mean"]


class _TraversalPlan(NamedTuple):
    steps: Array  # (n_splits,)
    factors: Array  # t / m(t) and p / m(t)², for each quadrature point of each step
    sets: Array
    roots: Array
    point_counts: Array  # (n_trees,)
    rules: Array  # from `_build_quadrature_rules`
    blocks: Array  # the tree indices that delimit blocks of BLOCK_SPLITS
    output_scale: float


def choose_precision(weighted: WeightedEnsemble) -> type:
    """Return float32, unless the rounding error of the largest leaves would swamp typical rows."""
    sample = weighted.stats[:: len(weighted.stats) // _PRECISION_SAMPLE_SIZE | 1]
    effects = np.sort(np.abs(sample["left_mean"] - sample["right_mean"]))
    effects = effects[np.searchsorted(effects, 0, "right") :]
    typical_effect = effects[len(effects) // 4] if len(effects) else np.inf
    # The typical effects of the trees add up like independent terms.
    limit = MAX_FLOAT32_RANGE * typical_effect * np.sqrt(len(weighted.tree_means) or 1)
    return np.float64 if weighted.output_scale > limit else np.float32


def _count_quadrature_points(n_features: Array, dtype: type) -> Array:
    """Return each tree's number of points, given its most distinct features k on a path.

    With t = 0, k // 2 further points are exact. Above k = 17, 2 √k points leave an error below
    float32's rounding, and above k = 64, 4 √k points leave one below float64's.
    """
    return np.minimum(n_features / 2, dtype().itemsize / 2 * np.sqrt(n_features)).astype(np.int64)


@cache
def _get_step_dtype(dtype: type) -> np.dtype:
    return np.dtype([*_STEP_INDICES, *((name, dtype) for name in _STEP_VALUES)])


@cache
def _build_quadrature_rules(max_count: int, dtype: type) -> Array:
    """Return an array of shape (max_count + 1, 2, max_count).

    Entry [n] has n points in (0, 1), and their weights. The weight of t = 0 is 1 / (n + 1)².
    """
    rules: Array = np.zeros((max_count + 1, 2, max_count), dtype)
    for count in range(1, max_count + 1):
        points, weights = roots_jacobi(count, 0, 1)
        rules[count, :, :count] = (points + 1) / 2, weights / (points + 1) / 2
    return rules


class TraversalShapley:
    """Computes the Shapley values of any ensemble. Thread-safe."""

    def __init__(self, weighted: WeightedEnsemble, dtype: type) -> None:
        ensemble, roots = weighted.ensemble, weighted.ensemble.roots
        counts = _count_quadrature_points(weighted.max_path_features, dtype)
        rules = _build_quadrature_rules(int(counts.max(initial=1)), dtype)
        stride = _POINTS + rules.shape[2] * LANES
        self._n_features, self._dtype = weighted.n_features, dtype
        self._stack_size = weighted.n_stack_slots * stride
        steps = np.empty(len(ensemble.splits), _get_step_dtype(dtype))
        factors: Array = np.empty(2 * int((roots[1:] - roots[:-1]) @ counts), dtype)
        blocks = ensemble.partition_trees(BLOCK_SPLITS)
        self._plan = _TraversalPlan(
            steps, factors, ensemble.sets, roots, counts, rules, blocks, weighted.output_scale
        )
        _fill_plan(self._plan, ensemble.splits, weighted.stats, weighted.tree_means, stride)

    def __call__(self, tiles: Array, n_rows: int) -> Floats:
        """Return the attributions, of shape (n_features, n_tiles * LANES)."""
        out = np.zeros((self._n_features, len(tiles) * LANES))
        stack = allocate_aligned(self._stack_size, self._dtype)
        sums = allocate_aligned(out.size, self._dtype)
        _traverse_trees(self._plan, tiles, stack, np.empty(LANES, np.int32), sums, out)
        return out


@jit_no_alloc
def _fill_plan(
    plan: _TraversalPlan, splits: Array, stats: Array, tree_means: Array, stride: int
) -> None:
    """Fill `steps` and `factors`. Means are centered on their tree's, in `output_scale` units."""
    rules, factors, scale, offset = plan.rules, plan.factors, 1 / plan.output_scale, np.uint64(0)
    for tree, count in enumerate(plan.point_counts):
        n_points, zero_weight = np.uint64(count), 1 / ((count + 1) * (count + 1))
        for index in range(np.uint64(plan.roots[tree]), np.uint64(plan.roots[tree + 1])):
            split, stat, step = splits[index], stats[index], plan.steps[index]
            is_right, left_slot = stat.p_left > 0.5, get_left_slot(split)
            step.column_offset, step.feature_offset = split.column * LANES, stat.feature * LANES
            step.low, step.set_offset = split.low + split.width * is_right, split.set_offset
            step.width = split.width * (1 - 2 * is_right)  # modulo 2³², this inverts the condition
            step.region, step.node = stat.region_slot * stride, split.stack_slot * stride
            step.minor = (left_slot + is_right) * stride
            step.major = (left_slot + 1 - is_right) * stride
            step.minor_stride = LANES * ((split.right if is_right else split.left) != LEAF)
            step.major_stride = LANES * ((split.left if is_right else split.right) != LEAF)
            is_last = (split.stack_slot > 0) & (splits[split.parent].right <= index)
            step.completed_parent = split.parent if is_last else _NO_PARENT
            step.p_minor = 1 - stat.p_left if is_right else stat.p_left
            step.zero_weight, step.factor_offset = stat.p_others * zero_weight, offset
            left, right = stat.left_mean - tree_means[tree], stat.right_mean - tree_means[tree]
            step.minor_mean = (right if is_right else left) * scale
            step.major_mean = (left if is_right else right) * scale
            p = rules.dtype.type(stat.p_region)
            for k in range(n_points):
                t = rules[n_points, 0, k]
                inverse = rules.dtype.type(1) / (t + p - t * p)
                factors[offset], factors[offset + np.uint64(1)] = t * inverse, p * inverse * inverse
                offset += np.uint64(2)


@jit_no_alloc
def _traverse_trees(
    plan: _TraversalPlan, tiles: Array, stack: Array, scratch: Array, sums: Array, out: Array
) -> None:
    """Add the attributions to `out`. `sums` is a zeroed buffer of (n_tiles, n_features, LANES)."""
    steps, factors, sets, roots, point_counts, rules, blocks, output_scale = plan
    flushed = 0
    store(stack, 0, splat(rules.dtype.type(1)))
    for block in range(len(blocks) - 1):
        for tile in range(len(tiles)):
            tile_offset, sums_offset = tile * tiles.shape[1] * LANES, tile * len(out) * LANES
            for tree in range(blocks[block], blocks[block + 1]):
                n_points = point_counts[tree]
                for k in range(n_points):
                    store(stack, _POINTS + k * LANES, splat(rules[n_points, 1, k]))
                for index in range(np.uint64(roots[tree]), np.uint64(roots[tree + 1])):
                    step = steps[index]
                    offset = tile_offset + step.column_offset
                    operands = load_operands(tiles, offset, step.set_offset, sets, scratch)
                    in_region, r = load(stack, step.region), splat(step.p_minor)
                    in_child = select_in_range(operands, step.low, step.width, in_region)
                    centered = in_child - r * in_region
                    node, minor, major, base = step.node, step.minor, step.major, step.factor_offset

                    if step.minor_stride and step.major_stride:  # neither child is a leaf
                        store(stack, node + _CENTERED, centered)
                        store(stack, minor, in_child)
                        store(stack, major, in_region - in_child)
                        for k in range(n_points):
                            p_node = load(stack, node + _POINTS + k * LANES)
                            weight = r + centered * load_broadcast(factors, base + 2 * k)
                            p_child = p_node * weight
                            store(stack, minor + _POINTS + k * LANES, p_child)
                            store(stack, major + _POINTS + k * LANES, p_node - p_child)
                        continue

                    if step.minor_stride or step.major_stride:  # one child is a leaf
                        store(stack, node + _CENTERED, centered)
                        child, leaf, value = minor, major, step.major_mean
                        if step.major_stride:
                            child, leaf, value = major, minor, step.minor_mean
                            in_child = in_region - in_child
                            r = splat(rules.dtype.type(1) - step.p_minor)
                            centered = splat(rules.dtype.type(0)) - centered
                        store(stack, child, in_child)
                        store(stack, leaf + _POINTS, splat(value))
                        for k in range(n_points):
                            p_node = load(stack, node + _POINTS + k * LANES)
                            weight = r + centered * load_broadcast(factors, base + 2 * k)
                            store(stack, child + _POINTS + k * LANES, p_node * weight)
                        continue

                    # Both children are leaves. Complete this split, and then its ancestors.
                    delta = step.minor_mean - step.major_mean
                    mean = splat(step.major_mean + step.p_minor * delta)
                    centered, integral = centered * splat(delta), splat(step.zero_weight)
                    for k in range(n_points):
                        point, factor = node + _POINTS + k * LANES, base + 2 * k
                        slope = load(stack, point) * load_broadcast(factors, factor + 1)
                        integral = integral + slope
                        store(stack, point, mean + centered * load_broadcast(factors, factor))
                    while True:
                        target = sums_offset + step.feature_offset
                        store(sums, target, load(sums, target) + centered * integral)
                        if step.completed_parent == _NO_PARENT:
                            break
                        step = steps[step.completed_parent]
                        node, minor, major = step.node, step.minor, step.major
                        minor_stride, major_stride = step.minor_stride, step.major_stride
                        r, base = splat(step.p_minor), step.factor_offset
                        centered = load(stack, node + _CENTERED)
                        integral = splat(step.zero_weight * (step.minor_mean - step.major_mean))
                        for k in range(n_points):
                            point, factor = node + _POINTS + k * LANES, base + 2 * k
                            output = load(stack, major + _POINTS + k * major_stride)
                            deltas = load(stack, minor + _POINTS + k * minor_stride) - output
                            slope = load(stack, point) * load_broadcast(factors, factor + 1)
                            integral = integral + slope * deltas
                            weight = r + centered * load_broadcast(factors, factor)
                            store(stack, point, output + weight * deltas)

        end = roots[blocks[block + 1]]
        if end - flushed >= FLUSH_SPLITS or end == len(steps):
            flushed, scale = end, splat(output_scale)
            for tile in range(len(tiles)):
                for j in range(len(out)):
                    source, target = (tile * len(out) + j) * LANES, (j * len(tiles) + tile) * LANES
                    store(out, target, load(out, target) + widen(load(sums, source)) * scale)
                    store(sums, source, splat(rules.dtype.type(0)))
