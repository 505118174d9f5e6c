"""The variances of components, of their sums by order and by feature, and of the whole ensemble.

Private attributes and methods hold variances in units of `output_scale` squared.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from stride_anova._typing import Array, Floats, Subset
from stride_anova._utils.quasi_monte_carlo import SOBOL_STANDARD_ERROR
from stride_anova.core.decomposition import sum_by_feature, sum_by_order
from stride_anova.solvers.trees.cpu.components import iterate_terms
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.split_probabilities import (
    WeightedEnsemble,
    compute_split_probabilities,
)
from stride_anova.solvers.trees.variances.grids import Grid, Stratifier
from stride_anova.solvers.trees.variances.importance_sampling import ImportanceSampler
from stride_anova.solvers.trees.variances.regions import Regions
from stride_anova.solvers.trees.variances.sobol_estimator import SobolEstimator

# Grid sizes, and the fraction of the variance from which a component is refined to each.
COARSE_SIZE, FINE_SIZE, FINEST_SIZE = 2**12, 2**17, 2**22
MIN_FRACTION_BY_SIZE = {FINE_SIZE: 0.001, FINEST_SIZE: 0.03}
# A coarse grid can miss a narrow peak, so this many of the top-ranked interactions skip it.
LEADING_INTERACTIONS = 48
MAX_BATCH_ELEMENTS = 2**23  # of the grids that are in memory together
BLOCK_SPLITS = 2**15  # splits whose terms are listed at a time
# The standard error that the total may add to a Sobol index, if no component is sampled.
GRID_INDEX_ERROR = 0.0005


class Variances:
    """The variances of one ensemble, computed lazily apart from `leading`.

    `subsets` are the main effects, and then the interactions by rank. `is_complete` says that no
    other subset has a component. Under measure="path" the components are not orthogonal, and the
    totals are those of the ensemble under the product measure.
    """

    def __init__(
        self,
        weighted: WeightedEnsemble,
        marginals: Marginals,
        split_variances: Floats,
        subsets: Sequence[Subset],
        measure: str,
        is_complete: bool,
    ) -> None:
        self._weighted, self._marginals, self._subsets = weighted, marginals, subsets
        self._is_orthogonal = measure != "path"
        self._sums_to_total = is_complete and self._is_orthogonal
        self._stratifier = Stratifier(weighted, marginals, split_variances)
        self._leading_subsets = subsets[: weighted.n_features + LEADING_INTERACTIONS]
        grids: dict[int, Grid] = {}
        variances, is_sampled = self._compute_on_grids(self._leading_subsets, FINE_SIZE, 0, grids)
        min_variance = MIN_FRACTION_BY_SIZE[FINE_SIZE] * variances.sum()
        self._control_variances = {
            grid: variances[index]
            for index, grid in grids.items()
            if variances[index] >= min_variance or len(grid.subset) == 1
        }
        # The total must be precise enough for the largest variance's Sobol index.
        max_error = SOBOL_STANDARD_ERROR if is_sampled.any() else GRID_INDEX_ERROR
        self._total_precision = variances.max() * self._is_orthogonal, max_error
        self._leading = self._add_sampled(self._leading_subsets, variances, is_sampled)

    @property
    def leading(self) -> Floats:
        """The variances of the main effects and of the first LEADING_INTERACTIONS interactions."""
        return self._leading * self._weighted.output_scale**2

    @cached_property
    def listed(self) -> Floats:
        """The variances of all `subsets`."""
        subsets = self._subsets[len(self._leading) :]
        variances, is_sampled = self._compute_on_grids(subsets, COARSE_SIZE, self._leading.sum())
        variances = self._add_sampled(subsets, variances, is_sampled)
        return np.append(self._leading, variances) * self._weighted.output_scale**2

    @property
    def total(self) -> float:
        """The ensemble's variance."""
        if self._sums_to_total:
            return float(self.listed.sum())
        lower_bound = self._leading.sum() if self._is_orthogonal else 0.0
        return float(max(lower_bound, self._sampled_total) * self._weighted.output_scale**2)

    @cached_property
    def by_order(self) -> Floats:
        """The sum over all subsets of each size, from 1 to the most features on any path."""
        if self._sums_to_total:
            return sum_by_order(self._subsets, self.listed)
        return self.total * self._estimator.estimate_order_indices()

    @cached_property
    def by_feature(self) -> Floats:
        """For each feature, the sum over all subsets that contain it."""
        if self._sums_to_total:
            return sum_by_feature(self._subsets, self.listed)
        variances = self.total * self._estimator.estimate_total_indices()
        if self._is_orthogonal:
            return np.maximum(variances, sum_by_feature(self._leading_subsets, self.leading))
        return variances

    @cached_property
    def _estimator(self) -> SobolEstimator:
        weighted, marginals = self._weighted, self._marginals
        if self._is_orthogonal:
            return SobolEstimator(ImportanceSampler(weighted, marginals), self._control_variances)
        weighted = compute_split_probabilities(weighted.ensemble, marginals)
        return SobolEstimator(ImportanceSampler(weighted, marginals), {})

    @cached_property
    def _sampled_total(self) -> float:
        variance = self._estimator.estimate_variance(*self._total_precision)
        return variance * (self._estimator.output_scale / self._weighted.output_scale) ** 2

    def _compute_on_grids(
        self,
        subsets: Sequence[Subset],
        first_size: int,
        other_variance: float,
        accurate_grids: dict[int, Grid] | None = None,
    ) -> tuple[Floats, Array]:
        """Compute all variances on grids of `first_size`, and the larger ones on finer grids.

        Returns the variances, and a mask of the subsets that must be sampled instead.
        `other_variance` is that of the components outside `subsets`. If `accurate_grids` is given,
        it receives each subset's finest accurate grid, by index.
        """
        variances, is_sampled = np.zeros(len(subsets)), np.zeros(len(subsets), bool)
        counts = np.bincount(self._weighted.stats["feature"], minlength=self._weighted.n_features)
        is_pending = np.array([counts[subset[0]] > 0 for subset in subsets], bool)
        for size in sorted({first_size, FINE_SIZE, FINEST_SIZE}):
            if size > first_size:
                total = other_variance + variances.sum()
                is_pending &= variances >= MIN_FRACTION_BY_SIZE[size] * total
            if self._is_orthogonal and size == FINE_SIZE:
                for index in np.flatnonzero(is_pending).tolist():
                    is_sampled[index] = self._stratifier.merges_unordered(subsets[index], size)
                is_pending &= ~is_sampled
            for index, grid in self._iterate_grids(subsets, np.flatnonzero(is_pending), size):
                variances[index] = grid.finalize()
                is_pending[index] = not all(axis.is_exact for axis in grid.axes)
                if accurate_grids is not None and grid.is_accurate:
                    accurate_grids[index] = grid
        return variances, is_sampled

    def _add_sampled(self, subsets: Sequence[Subset], variances: Floats, mask: Array) -> Floats:
        """Replace `variances[mask]` by Monte Carlo estimates, and return `variances`."""
        if sampled := [subsets[index] for index in np.flatnonzero(mask).tolist()]:
            sobol_indices = self._estimator.estimate_component_indices(sampled)
            variances[mask] = sobol_indices * self._sampled_total
        return variances

    def _iterate_grids(
        self, subsets: Sequence[Subset], indices: Array, size: int
    ) -> Iterator[tuple[int, Grid]]:
        """Yield each of `indices` with its subset's grid, to which all terms have been added."""
        batch, element_count = {}, 0
        for index in indices.tolist():
            batch[index] = Grid(subsets[index], self._stratifier.choose_axes(subsets[index], size))
            element_count += len(batch[index].values)
            if element_count >= MAX_BATCH_ELEMENTS or index == indices[-1]:
                self._add_terms(list(batch.values()))
                yield from batch.items()
                batch, element_count = {}, 0

    def _add_terms(self, grids: list[Grid]) -> None:
        weighted, scale = self._weighted, 1 / self._weighted.output_scale
        regions = Regions.from_ensemble(weighted, self._marginals)
        for block in iterate_terms(weighted, [grid.subset for grid in grids], BLOCK_SPLITS):
            order = np.argsort(block.terms["subset"].astype(np.uint16), kind="stable")
            terms, factors = block.terms.take(order), block.factors.take(order, axis=0)
            bounds = np.searchsorted(terms["subset"], np.arange(len(grids) + 1)).tolist()
            for grid, (start, end) in zip(grids, pairwise(bounds), strict=True):
                if end > start:
                    grid.add_terms(regions, terms[start:end], factors[start:end], scale)
