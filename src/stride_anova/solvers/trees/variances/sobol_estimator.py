"""Estimate the variances that no grid gives, from importance-sampled rows.

Components are orthogonal, so any sum g of components of f has the variance E[(f - f_0) g]. The
factor f - f_0 is what `ImportanceSampler` bounds, so the estimate's own variance is at most a
constant times that of g, however heavy the tails.

Subtracting the components that are known on grids from that factor, as control variates, usually
lowers the variance but loosens the bound. So each estimate is made with and without them, and the
one with the smaller standard error is returned.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

import numpy as np

from stride_anova._jit.simd import LANES
from stride_anova._typing import Array, Floats, Subset
from stride_anova._utils.quasi_monte_carlo import (
    REPLICATE_COUNT,
    SOBOL_STANDARD_ERROR,
    compute_ratios,
    compute_standard_error,
    iterate_replicate_means,
)
from stride_anova.solvers.trees.cpu.components import evaluate_components
from stride_anova.solvers.trees.split_probabilities import (
    WeightedEnsemble,
    compute_split_probabilities,
)
from stride_anova.solvers.trees.variances.component_sums import (
    sum_components_by_feature,
    sum_components_by_order,
)
from stride_anova.solvers.trees.variances.grids import Grid
from stride_anova.solvers.trees.variances.importance_sampling import ImportanceSampler, SampledRows

FIRST_ROWS, MAX_ROWS = 2**13, 2**22
# A control variate stays within this many standard deviations of the grid components' sum.
MAX_CONTROL_Z_SCORE = 5.0
# A sum of components costs a pass over all splits. It is linear in the trees, so each row is given
# only one block of trees, of about this many splits.
BLOCK_SPLITS, MAX_BLOCK_COUNT = 2**12, 64


class SobolEstimator:
    """The variance and the Sobol indices of one ensemble, under the product measure.

    `variances` maps components on accurate grids to their variances. All variances are in units of
    `output_scale` squared.
    """

    def __init__(self, sampler: ImportanceSampler, variances: dict[Grid, float]) -> None:
        self._sampler, self._grid_total = sampler, sum(variances.values())
        self.output_scale = sampler.weighted.output_scale
        limit = MAX_CONTROL_Z_SCORE * np.sqrt(self._grid_total)
        self._unbounded = [g for g in variances if max(g.values.max(), -g.values.min()) > limit]
        self._controls = {g: variances[g] for g in variances if g not in self._unbounded}

    def estimate_variance(self, numerator: float, max_error: float) -> float:
        """Sample until `numerator` / variance has a standard error of at most `max_error`."""
        if self._sampler.is_constant:
            return 0.0

        def compute_products(points: Floats, _: int) -> Floats:
            rows = self._sampler.draw_rows(points)
            factors = _compute_factors(rows, self._controls)
            unbounded = sum(grid.evaluate(rows.support_points) for grid in self._unbounded)
            return rows.weights * factors * (factors[1] - unbounded)

        dimension = self._sampler.dimension
        for means in iterate_replicate_means(compute_products, dimension, FIRST_ROWS, MAX_ROWS):
            errors = compute_standard_error(means)
            total = max(self._grid_total + means[errors.argmin()].mean(), 0.0)
            if errors.min() * numerator <= max_error * total**2:
                break
        return float(total)

    def estimate_order_indices(self) -> Floats:
        """Estimate the Sobol index of each order, up to the most features on any path."""
        max_order = int(self._sampler.weighted.max_path_features.max(initial=1))
        controlled = np.zeros(max_order)
        for grid, variance in self._controls.items():
            controlled[len(grid.subset) - 1] += variance
        compute_sums = partial(sum_components_by_order, max_order=max_order)
        indices = self._estimate_indices(compute_sums, controlled)
        return indices / (indices.sum() or 1)

    def estimate_total_indices(self) -> Floats:
        """Estimate the total Sobol index of each feature."""
        controlled = np.zeros(self._sampler.weighted.n_features)
        for grid, variance in self._controls.items():
            controlled[list(grid.subset)] += variance
        return self._estimate_indices(sum_components_by_feature, controlled)

    def estimate_component_indices(self, subsets: Sequence[Subset]) -> Floats:
        """Estimate the Sobol index of each of `subsets`, none of which is in `variances`."""
        return self._estimate_indices(
            lambda block, tiles: evaluate_components(block, subsets, tiles) / block.output_scale,
            np.zeros(len(subsets)),
        )

    def _estimate_indices(
        self, compute_sums: Callable[[WeightedEnsemble, Array], Floats], controlled: Floats
    ) -> Floats:
        """Estimate the fraction of the variance in each of several sums of components.

        `compute_sums(block, tiles)` has shape (n_sums, n_tiles * LANES), in units of the block's
        `output_scale`. `controlled` (n_sums,) is the variance of the control variates in each sum.
        """
        if self._sampler.is_constant:
            return np.zeros(len(controlled))

        def compute_products(points: Floats, block_index: int) -> Floats:
            rows, block = self._sampler.draw_rows(points), self._blocks[block_index]
            row_count, scale = points.shape[1], block.output_scale
            outputs = (block.ensemble.evaluate(rows.tiles, row_count) - block.baseline) / scale
            sums = np.vstack([outputs, compute_sums(block, rows.tiles)[:, :row_count]])
            weights = len(self._blocks) * scale / self.output_scale * rows.weights
            factors = weights * _compute_factors(rows, self._controls)
            return (factors[:, None] * sums).reshape(-1, row_count)

        offsets = np.append(sum(self._controls.values()), controlled)[:, None]
        first_rows = max(FIRST_ROWS, len(self._blocks) * REPLICATE_COUNT * LANES)
        for means in iterate_replicate_means(
            compute_products, self._sampler.dimension, first_rows, MAX_ROWS, len(self._blocks)
        ):
            raw_means, controlled_means = np.split(means, 2)
            candidates = (raw_means, offsets + controlled_means)
            estimates = [compute_ratios(candidate[1:], candidate[0]) for candidate in candidates]
            indices, errors = min(estimates, key=lambda estimate: estimate[1].max())
            if errors.max() <= SOBOL_STANDARD_ERROR:
                break
        return indices.clip(0, 1)

    @cached_property
    def _blocks(self) -> list[WeightedEnsemble]:
        """The trees, interleaved so that each block has both early and late ones of a booster."""
        ensemble = self._sampler.weighted.ensemble
        sizes = np.diff(ensemble.roots)
        count = min(len(sizes), -(-len(ensemble.splits) // BLOCK_SPLITS), MAX_BLOCK_COUNT)
        block_indices = np.repeat(np.arange(len(sizes)) % count, sizes)
        blocks = (ensemble.select_splits(block_indices == index) for index in range(count))
        return [compute_split_probabilities(block, self._sampler.marginals) for block in blocks]


def _compute_factors(rows: SampledRows, controls: Iterable[Grid]) -> Floats:
    """Return f - f_0, and the same less the `controls`, of shape (2, n_rows)."""
    control_sum = sum(grid.evaluate(rows.support_points) for grid in controls)
    return np.array([rows.outputs, rows.outputs - control_sum])
