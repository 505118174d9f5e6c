"""Sums of components on rows, by order and by feature, without listing any subset.

Both functions take the product measure, and return arrays in units of `output_scale`.
"""

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, splat, store
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import LEAF, get_left_slot, goes_left, select_left


def sum_components_by_order(weighted: WeightedEnsemble, tiles: Array, max_order: int) -> Floats:
    """Sum all f_S of each size from 1 to `max_order`, into shape (max_order, n_tiles * LANES).

    `max_order` must be at least the number of distinct features on any path.

    Let each feature keep the row's value with probability t. The expected output less the baseline
    is then the polynomial whose coefficient of t^k is the sum of order k. It is evaluated on the
    complex unit circle, where a discrete Fourier transform recovers the coefficients stably. The
    points avoid t = -1, a pole of `gains`, and those below the real axis follow by conjugation.
    """
    splits, sets, stats = weighted.ensemble.splits, weighted.ensemble.sets, weighted.stats
    point_count = (max_order + 1) // 2
    points = np.exp(1j * np.pi * (np.arange(point_count) + 0.5) / point_count)
    gains = (points / (points + (1 - points) * stats["p_region"][:, None])).astype(np.complex64)
    deltas = ((stats["left_mean"] - stats["right_mean"]) / weighted.output_scale).astype(np.float32)
    stack = allocate_aligned(weighted.n_stack_slots * (1 + 2 * point_count) * LANES, np.float32)
    values = allocate_aligned(len(tiles) * 2 * point_count * LANES, np.float32)
    scratch = np.empty(LANES, np.int32)
    _evaluate_polynomial(splits, sets, stats, gains, deltas, tiles, stack, scratch, values)
    parts = values.reshape(len(tiles), 2 * point_count, LANES).transpose(1, 0, 2)
    powers = points ** np.arange(1, max_order + 1)[:, None]
    return np.asarray(powers.view(np.float64) @ parts.reshape(len(parts), -1) / point_count)


def sum_components_by_feature(weighted: WeightedEnsemble, tiles: Array) -> Floats:
    """Sum all f_S with j in S for each feature j, into shape (n_features, n_tiles * LANES).

    That sum is the output less its expectation over feature j alone.
    """
    ensemble = weighted.ensemble
    sums = np.zeros((len(tiles) * LANES, weighted.n_features))
    _add_feature_deviations(
        ensemble.splits, ensemble.sets, weighted.stats, ensemble.roots, tiles,
        np.empty(weighted.n_stack_slots, np.uint32), np.empty(weighted.n_stack_slots), sums,
    )  # fmt: skip
    return sums.T / weighted.output_scale


@jit_no_alloc
def _evaluate_polynomial(
    splits: Array, sets: Array, stats: Array, gains: Array, deltas: Array, tiles: Array,
    stack: Array, scratch: Array, values: Array,
) -> None:  # fmt: skip
    """Add the polynomial's real and imaginary parts to `values` (n_tiles, n_points, 2, LANES).

    A split sends the fraction r + e x gain of its node's probability to the left, with e as in
    `cpu.components`. The excess over r adds the difference of the children's means. A node's stack
    slot holds the indicator of its region, and then its complex probability at each point.

    `gains` (n_splits, n_points) is t / m(t) as in `cpu.traversal`, and `deltas` (n_splits,) is the
    left child's mean less the right child's.
    """
    point_count = gains.shape[1]
    stride = (1 + 2 * point_count) * LANES
    store(stack, 0, splat(np.float32(1)))
    for point in range(point_count):
        store(stack, (1 + 2 * point) * LANES, splat(np.float32(1)))
    for tile in range(len(tiles)):
        for index in range(len(splits)):
            split, stat = splits[index], stats[index]
            in_region, r = load(stack, stat.region_slot * stride), splat(np.float32(stat.p_left))
            in_left = select_left(split, sets, tiles, tile, scratch, in_region)
            node, left = split.stack_slot * stride, get_left_slot(split) * stride
            store(stack, left, in_left)
            store(stack, left + stride, in_region - in_left)
            centered, difference = in_left - r * in_region, splat(deltas[index])
            for point in range(point_count):
                offset, gain = (1 + 2 * point) * LANES, gains[index, point]
                real, imag = load(stack, node + offset), load(stack, node + offset + LANES)
                excess_real = centered * (real * splat(gain.real) - imag * splat(gain.imag))
                excess_imag = centered * (real * splat(gain.imag) + imag * splat(gain.real))
                target = (tile * point_count + point) * 2 * LANES
                store(values, target, load(values, target) + excess_real * difference)
                target += LANES
                store(values, target, load(values, target) + excess_imag * difference)
                left_real, left_imag = r * real + excess_real, r * imag + excess_imag
                if split.left != LEAF:
                    store(stack, left + offset, left_real)
                    store(stack, left + offset + LANES, left_imag)
                if split.right != LEAF:
                    store(stack, left + stride + offset, real - left_real)
                    store(stack, left + stride + offset + LANES, imag - left_imag)


@jit_no_alloc
def _add_feature_deviations(
    splits: Array, sets: Array, stats: Array, roots: Array, tiles: Array, stack: Array,
    probabilities: Array, sums: Array,
) -> None:  # fmt: skip
    """Add to `sums` (n_rows, n_features) each tree's output less its mean over each feature."""
    for tree in range(len(roots) - 1):
        for row in range(len(sums)):
            bin_indices = tiles[row // LANES, :, row % LANES]
            index = np.uint32(roots[tree])
            while True:
                split = splits[index]
                is_left = goes_left(split, sets, bin_indices[split.column])
                if (split.left if is_left else split.right) == LEAF:
                    break
                index = split.left if is_left else split.right
            output = split.left_value if is_left else split.right_value
            while True:  # ascend; below a feature's first split, average over it
                feature, size = stats[index].feature, int(not stats[index].region_slot)
                stack[0], probabilities[0] = index, 1.0
                while size:
                    size -= 1
                    split, stat = splits[stack[size]], stats[stack[size]]
                    p_node = probabilities[size]
                    r = 1.0 * goes_left(split, sets, bin_indices[split.column])
                    r = stat.p_left if stat.feature == feature else r
                    for child, value, probability in (
                        (split.left, split.left_value, p_node * r),
                        (split.right, split.right_value, p_node * (1 - r)),
                    ):
                        if child == LEAF:
                            sums[row, feature] += probability * (output - value)
                        elif probability > 0:
                            stack[size], probabilities[size] = child, probability
                            size += 1
                if not splits[index].stack_slot:
                    break
                index = splits[index].parent
