"""Compute a component's variance from its values on a grid of its features' support points.

If all support points fit on the grid, the variance is exact. Otherwise adjacent points are merged
into a stratum, represented by its weighted median. Strata are narrowest where the trees vary most.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array, Floats, Subset
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.variances.regions import (
    Regions,
    find_interval,
    is_in_region,
    point_goes_left,
)

# A grid with fewer strata on a merged axis would bias the estimates that use it as a control.
MIN_ACCURATE_STRATA = 128


class Strata(NamedTuple):
    """One axis of a grid: a partition of a feature's support points."""

    points: Array  # (n_strata,): the sorted representative of each stratum
    weights: Floats  # (n_strata,)
    stratum_by_point: Array  # (n_points,)
    ranks: Array  # (n_points + 1,): the number of representatives below each support point
    is_exact: bool  # whether no support points are merged


class _GridArrays(NamedTuple):
    """A grid for compiled code. `points` and `ranks` are those of all axes, concatenated."""

    subset: Array
    shape: Array
    offsets: Array  # (n_axes + 1, 2): of each axis in `points` and in `ranks`
    points: Array
    ranks: Array
    values: Floats


class Grid:
    """The values of f_S, flattened. Call `add_terms` with all of its terms, and then `finalize`."""

    def __init__(self, subset: Subset, axes: Sequence[Strata]) -> None:
        self.subset, self.axes = subset, axes
        shape = np.array([len(axis.points) for axis in axes])
        self.values = np.zeros(shape.prod())
        offsets = np.cumsum([(0, 0), *((len(axis.points), len(axis.ranks)) for axis in axes)], 0)
        points = np.concatenate([axis.points for axis in axes])
        ranks = np.concatenate([axis.ranks for axis in axes])
        self._arrays = _GridArrays(np.array(subset), shape, offsets, points, ranks, self.values)

    @property
    def is_accurate(self) -> bool:
        return all(axis.is_exact or len(axis.points) >= MIN_ACCURATE_STRATA for axis in self.axes)

    def add_terms(self, regions: Regions, terms: Array, factors: Array, scale: float) -> None:
        """Add the finite differences of the terms times `scale`, which are sparse."""
        shape = len(self.axes), max(len(axis.points) for axis in self.axes)
        scratch = np.empty(shape), np.empty(shape, np.int64), *np.zeros((2, shape[0]), np.int64)
        _add_differences(self._arrays, regions, terms, factors, scale, scratch)

    def finalize(self) -> float:
        """Turn the finite differences into values, and return their variance."""
        weights = np.concatenate([axis.weights for axis in self.axes])
        return _integrate_grid(self.values, self._arrays.shape, weights)

    def evaluate(self, points: Array) -> Floats:
        """Return the values at the support `points`, of shape (n_features, n_rows)."""
        indices = self.axes[0].stratum_by_point.take(points[self.subset[0]])
        for feature, axis in zip(self.subset[1:], self.axes[1:], strict=True):
            indices = indices * len(axis.points) + axis.stratum_by_point.take(points[feature])
        return self.values.take(indices)


class Stratifier:
    """Chooses the axes of any subset's grid."""

    def __init__(
        self, weighted: WeightedEnsemble, marginals: Marginals, split_variances: Floats
    ) -> None:
        splits, features = weighted.ensemble.splits, weighted.stats["feature"]
        offsets, size = marginals.offsets, len(marginals.weights)
        edges = offsets[features] + splits["low"] + splits["width"]  # the first point on the right
        is_inner = ~weighted.is_set_valued[features] & (edges < offsets[1:][features])
        self._jump_sizes = np.bincount(edges[is_inner], np.sqrt(split_variances[is_inner]), size)
        self._marginals, self._is_set_valued = marginals, weighted.is_set_valued
        self._point_counts = np.add.reduceat(marginals.weights > 0, offsets[:-1]).tolist()
        self._cache: dict[tuple[int, int], Strata] = {}

    def choose_axes(self, subset: Subset, size: int) -> list[Strata]:
        """Return the axes of a grid of about `size` elements.

        A feature with few support points leaves more strata to the others.
        """
        axes: dict[int, Strata] = {}
        for feature in sorted(subset, key=self._point_counts.__getitem__):
            count = min(int(size ** (1 / (len(subset) - len(axes)))), self._point_counts[feature])
            if (feature, count) not in self._cache:
                self._cache[feature, count] = self._build_strata(feature, count)
            axes[feature] = self._cache[feature, count]
            size = max(1, size // len(axes[feature].points))
        return [axes[feature] for feature in subset]

    def merges_unordered(self, subset: Subset, size: int) -> bool:
        """Return whether a grid of `size` elements merges support points of a set-valued feature.

        Adjacent points of such a feature are not similar, so that grid misrepresents the component.
        """
        axes = zip(subset, self.choose_axes(subset, size), strict=True)
        return any(self._is_set_valued[feature] and not axis.is_exact for feature, axis in axes)

    def _build_strata(self, feature: int, max_count: int) -> Strata:
        weights, start = self._marginals.get_weights(feature), self._marginals.offsets[feature]
        points = representatives = np.flatnonzero(weights)
        strata, mass = np.arange(len(points)), weights[points]
        totals = mass
        if len(points) > max_count:
            # Half of the strata follow the square root of the mass, and half the trees' jumps.
            by_mass = np.cumsum(np.sqrt(mass)) - np.sqrt(mass) / 2
            by_jumps = np.cumsum(self._jump_sizes[start : start + len(weights)])[points]
            by_jumps -= by_jumps[0]
            position = by_mass / by_mass[-1] + by_jumps / (by_jumps[-1] or 1)
            strata = np.minimum(position * (max_count / position[-1]), max_count - 1).astype(int)
            if max_count > 2 and not self._is_set_valued[feature]:
                strata[points == 0] = -1  # missing values are adjacent to no other bin
            strata = np.cumsum(np.diff(strata, prepend=strata[0]) > 0)
            totals = np.bincount(strata, mass).astype(np.float64)
            medians = np.searchsorted(np.cumsum(mass), np.cumsum(totals) - totals / 2)
            representatives = points[np.minimum(medians, len(points) - 1)]
        stratum_by_point = np.zeros(len(weights), np.intp)
        stratum_by_point[points] = strata
        ranks = np.searchsorted(representatives, np.arange(len(weights) + 1))
        return Strata(representatives, totals, stratum_by_point, ranks, len(totals) == len(points))


@partial(jit, _nrt=False)  # counting references to `regions` would cost 25% more time
def _add_differences(
    grid: _GridArrays, regions: Regions, terms: Array, factors: Array, scale: float, scratch: Any
) -> None:
    """Add each term's mixed finite differences over all axes to `grid.values`.

    A term is a product of one step function for each axis, so those differences are the outer
    product of the functions' jumps.
    """
    subset, shape, offsets, points, ranks, values = grid
    jumps, jump_indices, jump_counts, counter = scratch
    stats, n_axes = regions.stats, len(subset)
    for term in range(len(terms)):
        n_factors, n_products = 0, 1
        for axis in range(n_axes):
            # The step function has a value on each side of a split, and one outside its region.
            index = terms[term].split
            on_left, on_right, outside = 1 - stats[index].p_left, -stats[index].p_left, 0.0
            if stats[index].feature != subset[axis]:
                factor, n_factors = factors[term, n_factors], n_factors + 1
                index, outside, is_right = factor.split, -factor.p_region, factor.stack_slot & 1
                on_left, on_right = outside + 1 - is_right, outside + is_right
            split, base = regions.splits[index], offsets[axis, 1]
            previous, slot = stats[index].previous_split, stats[index].region_slot
            n_points = offsets[axis + 1, 1] - base - 1
            start, end, has_missing = find_interval(regions, previous, slot, n_points)
            edge = min(max(np.int64(split.low + split.width), start), end)
            on_missing = (on_right if split.low else on_left) if has_missing else outside
            bounds = (0, 1, start, edge, end)
            steps = (on_missing, outside, on_left, on_right, outside)
            is_ordered, count, current = not regions.is_set_valued[subset[axis]], 0, 0.0
            for k in range(5 if is_ordered else shape[axis]):
                if is_ordered:
                    stratum, value = ranks[base + bounds[k]], steps[k]
                    if stratum == (ranks[base + bounds[k + 1]] if k < 4 else shape[axis]):
                        continue  # no stratum lies in this step
                else:
                    stratum, value, point = k, outside, points[offsets[axis, 0] + k]
                    if is_in_region(regions, previous, slot, point):
                        value = on_left if point_goes_left(regions, index, point) else on_right
                if value != current:
                    jump_indices[axis, count], jumps[axis, count] = stratum, value - current
                    current, count = value, count + 1
            jump_counts[axis], n_products = count, n_products * count
        for _ in range(n_products):  # `counter` is a mixed-radix number with one digit per axis
            element, product, carry = 0, terms[term].weight * scale, 1
            for axis in range(n_axes):
                element = element * shape[axis] + jump_indices[axis, counter[axis]]
                product *= jumps[axis, counter[axis]]
                counter[axis] += carry
                carry = counter[axis] == jump_counts[axis]
                counter[axis] *= not carry
            values[element] += product


@jit
def _integrate_grid(values: Array, shape: Array, weights: Array) -> float:
    """Sum `values` cumulatively along each axis, in place, and return their variance.

    `weights` holds the probabilities of all axes, concatenated.
    """
    stride = len(values)
    for length in shape:
        span, stride = stride, stride // length
        for start in range(0, len(values), span):
            source = values[start : start + span - stride]
            target = values[start + stride : start + span]
            for k in range(len(target)):
                target[k] += source[k]
    mean, mean_square, length = 0.0, 0.0, shape[-1]
    last_weights = weights[len(weights) - length :]
    for row in range(len(values) // length):
        weight, index, offset = 1.0, row, len(weights) - length
        for axis in range(len(shape) - 2, -1, -1):
            offset -= shape[axis]
            weight, index = weight * weights[offset + index % shape[axis]], index // shape[axis]
        row_values = values[row * length : (row + 1) * length]
        for k in range(length):
            mean += weight * last_weights[k] * row_values[k]
            mean_square += weight * last_weights[k] * row_values[k] ** 2
    return max(mean_square - mean**2, 0.0)
