"""Draw rows from the product of the marginals, with more of them in the outlier leaves.

On a heavy-tailed target, leaves of very low probability hold most of the variance, and plain
sampling misses them. The proposal's density relative to the product measure is proportional to

    1 + the sum over the trees t of (std_t / sum of all std) * max(z_t(x)² - OUTLIER_Z_SCORE², 0),

where z_t is the z-score of tree t's output. By the Cauchy-Schwarz inequality, the ensemble's
squared deviation from its mean is then at most a constant times this density.
"""

from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit, jit_inline, jit_no_alloc
from stride_anova._jit.hashing import draw_uniform, hash_splitmix64
from stride_anova._jit.simd import LANES
from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.bins import allocate_tiles
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import LEAF, get_left_slot
from stride_anova.solvers.trees.variances.regions import Regions, find_interval, is_in_region

OUTLIER_Z_SCORE = 4.0
_MAX_QUANTILE = 1 - 2.0**-52


class SampledRows(NamedTuple):
    """Synthetic rows. Outputs are deviations from the baseline, in units of `output_scale`."""

    support_points: Array  # (n_features, n_rows)
    tiles: Array
    outputs: Floats  # (n_rows,)
    weights: Floats  # (n_rows,): the importance weights, whose expectation is 1


class _Distributions(NamedTuple):
    """Feature j's distribution is in the elements from `offsets[j]` to `offsets[j + 1]`."""

    offsets: Array
    cdf: Floats
    inverse_cdf: Array  # element k of a feature's n is its support point at the quantile k / n


class ImportanceSampler:
    """Maps points of the unit cube to rows. `weighted` must be under the product measure."""

    def __init__(self, weighted: WeightedEnsemble, marginals: Marginals) -> None:
        self.weighted, self.marginals = weighted, marginals
        self._used_features = np.flatnonzero(np.bincount(weighted.stats["feature"]))
        self.dimension = 1 + len(self._used_features)
        self._regions, cdfs = Regions.from_ensemble(weighted, marginals), marginals.compute_cdfs()
        inverses = [cdf.searchsorted(np.arange(len(cdf)) / len(cdf), "right") for cdf in cdfs]
        tables = np.concatenate(cdfs), np.concatenate(inverses)
        self._distributions = _Distributions(marginals.offsets, *tables)
        self._leaves, densities, probabilities, self.is_constant = _find_outlier_leaves(weighted)
        self._density = _build_density(weighted.ensemble, self._leaves, densities)
        self._mixture_bounds = np.cumsum(np.append(1.0, densities * probabilities))

    def draw_rows(self, points: Floats) -> SampledRows:
        """Map `points`, of shape (dimension, n_rows), to rows.

        The first coordinate selects an outlier leaf or none, and the others select support points.
        """
        weighted, marginals, row_count = self.weighted, self.marginals, points.shape[1]
        quantiles = np.zeros((marginals.n_features, row_count))
        quantiles[self._used_features] = points[1:]
        total_mass = self._mixture_bounds[-1]
        choices = np.searchsorted(self._mixture_bounds[:-1], points[0] * total_mass, "right")
        rows = np.argsort(choices, kind="stable")[np.count_nonzero(choices == 0) :]
        selected, row_offsets = np.unique(choices[rows], return_index=True)
        leaves, row_offsets = self._leaves[selected - 1], np.append(row_offsets, len(rows))
        _confine_to_leaves(self._regions, self._distributions, leaves, row_offsets, rows, quantiles)
        support_points = np.empty(quantiles.shape, np.int32)
        tiles = allocate_tiles(len(marginals.column_features), row_count)
        _invert_cdfs(marginals, self._distributions, quantiles, support_points, tiles)
        outputs = weighted.ensemble.evaluate(tiles, row_count) - weighted.baseline
        weights = total_mass / self._density.evaluate(tiles, row_count)
        return SampledRows(support_points, tiles, outputs / weighted.output_scale, weights)


def _find_outlier_leaves(weighted: WeightedEnsemble) -> tuple[Array, Floats, Floats, bool]:
    """Return (leaves, densities, probabilities) of the outliers, and whether no tree varies.

    A leaf's index is twice its parent split's index, plus 1 for a right child.
    """
    splits, stats = weighted.ensemble.splits, weighted.stats
    leaves = np.flatnonzero(np.column_stack([splits["left"] == LEAF, splits["right"] == LEAF]))
    parents, is_right = leaves >> 1, leaves & 1
    trees = np.cumsum(splits["stack_slot"] == 0)[parents] - 1
    p_nodes = stats["p_others"] * stats["p_region"]
    probabilities = p_nodes[parents] * abs(is_right - stats["p_left"][parents])
    values = np.where(is_right, splits["right_value"][parents], splits["left_value"][parents])
    squares = np.square((values - weighted.tree_means[trees]) / weighted.output_scale)
    stds = np.sqrt(np.bincount(trees, probabilities * squares))
    excess = squares - np.square(OUTLIER_Z_SCORE * stds[trees])
    outliers = np.flatnonzero((excess > 0) & (probabilities > 0) & (stds[trees] > 0))
    densities = excess[outliers] / (stds[trees[outliers]] * stds.sum())
    return leaves[outliers], densities, probabilities[outliers], not stds.any()


def _build_density(ensemble: Ensemble, leaves: Array, densities: Floats) -> Ensemble:
    """Build an ensemble that gives 1 plus the `densities` of the `leaves` that a row reaches."""
    is_ancestor, frontier = np.zeros(len(ensemble.splits), bool), leaves >> 1
    while len(frontier):
        is_ancestor[frontier] = True
        frontier = ensemble.splits["parent"][frontier[ensemble.splits["stack_slot"][frontier] > 0]]
        frontier = np.unique(frontier[~is_ancestor[frontier]])
    splits = ensemble.select_splits(is_ancestor).splits
    values = np.zeros((len(splits), 2))
    values[np.searchsorted(np.flatnonzero(is_ancestor), leaves >> 1), leaves & 1] = densities
    splits["left_value"], splits["right_value"] = values.T
    return Ensemble(splits, ensemble.sets, 1.0)


@jit_inline
def _find_support_point(distributions: _Distributions, feature: int, quantile: float) -> int:
    start, end = distributions.offsets[feature], distributions.offsets[feature + 1]
    quantile = min(quantile, _MAX_QUANTILE)
    point = distributions.inverse_cdf[np.uint64(start + np.int64(quantile * (end - start)))]
    while distributions.cdf[np.uint64(start + point)] <= quantile:
        point += 1
    return int(point)


@jit_inline
def _list_intervals(
    regions: Regions, index: int, slot: int, cdf: Floats, lower: Floats, mass: Floats
) -> int:
    """Write a region as intervals of quantiles, and return their count.

    Interval k starts at `lower[k]`, and has the length `mass[k + 1] - mass[k]`.
    """
    if not regions.is_set_valued[regions.stats[index].feature]:
        start, end, has_missing = find_interval(regions, index, slot, len(cdf))
        lower[0], lower[1], mass[1] = 0.0, cdf[start - 1], has_missing * cdf[0]
        mass[2] = mass[1] + cdf[end - 1] - lower[1]
        return 2
    count = 0
    for point in range(len(cdf)):
        if is_in_region(regions, index, slot, point):
            lower[count] = cdf[point - 1] if point else 0.0
            mass[count + 1] = mass[count] + (cdf[point] - lower[count])
            count += 1
    return count


@jit_no_alloc
def _confine_to_region(
    regions: Regions, distributions: _Distributions, index: int, slot: int, rows: Array,
    quantiles: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Map one feature's uniform `quantiles[rows]` to uniform quantiles within a region."""
    stat = regions.stats[index]
    feature, probability = stat.feature, stat.p_region * abs((slot & 1) - stat.p_left)
    cdf = distributions.cdf[distributions.offsets[feature] : distributions.offsets[feature + 1]]
    if regions.is_set_valued[feature] and len(rows) < probability * len(cdf):
        for row in rows:  # rejection sampling then tests fewer points than listing the region does
            state = np.uint64(quantiles[row] * 2.0**53)
            while not is_in_region(
                regions, index, slot, _find_support_point(distributions, feature, quantiles[row])
            ):
                state = hash_splitmix64(state)
                quantiles[row] = draw_uniform(state)
        return
    lower, mass = scratch[0], scratch[1]
    count = _list_intervals(regions, index, slot, cdf, lower, mass)
    for row in rows:
        target, first, last = quantiles[row] * mass[count], 0, count - 1
        while first < last:
            middle = (first + last + 1) // 2
            first, last = (middle, last) if mass[middle] <= target else (first, middle - 1)
        quantiles[row] = lower[first] + (target - mass[first])


@jit
def _confine_to_leaves(
    regions: Regions, distributions: _Distributions, leaves: Array, row_offsets: Array, rows: Array,
    quantiles: Floats,
) -> None:  # fmt: skip
    """Map uniform `quantiles` (n_features, n_rows) to uniform quantiles within a leaf's regions.

    The rows of `leaves[k]` are `rows[row_offsets[k] : row_offsets[k + 1]]`.
    """
    last_leaf, scratch = np.full(len(quantiles), -1), np.empty((2, len(distributions.cdf) + 1))
    scratch[:, 0] = 0.0
    for k in range(len(leaves)):
        index, leaf_rows = leaves[k] >> 1, rows[row_offsets[k] : row_offsets[k + 1]]
        slot = get_left_slot(regions.splits[index]) + (leaves[k] & 1)
        while slot:
            split, feature = regions.splits[index], regions.stats[index].feature
            if last_leaf[feature] != k:  # the deepest split on a feature gives its whole region
                last_leaf[feature], values = k, quantiles[feature]
                _confine_to_region(regions, distributions, index, slot, leaf_rows, values, scratch)
            index, slot = split.parent, split.stack_slot


@jit_no_alloc
def _invert_cdfs(
    marginals: Marginals, distributions: _Distributions, quantiles: Floats, points: Array,
    tiles: Array,
) -> None:  # fmt: skip
    """Fill `points` (n_features, n_rows) from `quantiles`, and `tiles` with the points' bins."""
    for feature in range(len(quantiles)):
        for row in range(quantiles.shape[1]):
            quantile = quantiles[feature, row]
            points[feature, row] = _find_support_point(distributions, feature, quantile)
    for column, feature in enumerate(marginals.column_features):
        offset = marginals.bin_offsets[column]
        for row in range(quantiles.shape[1]):
            bin_index = marginals.bin_indices[np.uint64(offset + points[feature, row])]
            tiles[np.uint64(row // LANES), column, np.uint64(row % LANES)] = bin_index
