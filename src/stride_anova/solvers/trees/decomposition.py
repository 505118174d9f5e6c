"""The functional ANOVA decomposition of one ensemble. Every derived quantity is computed lazily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from stride_anova._typing import Array, Floats, Subset
from stride_anova._utils.parallel import map_rows_parallel
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.empirical_variances import EmpiricalVariances
from stride_anova.solvers.trees import serialization
from stride_anova.solvers.trees.backends import Backend, create_backend
from stride_anova.solvers.trees.binned_background import BinnedBackground
from stride_anova.solvers.trees.bins import MAX_THRESHOLD, Bins, from_tiles, to_tiles
from stride_anova.solvers.trees.cpu.components import evaluate_components
from stride_anova.solvers.trees.cpu.interventional_components import (
    evaluate_interventional_components,
)
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.ice import evaluate_ice
from stride_anova.solvers.trees.interaction_ranking import (
    MAX_LISTED_INTERACTIONS,
    compute_split_variances,
    rank_interactions,
)
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.mask_histograms import MaskHistograms
from stride_anova.solvers.trees.parsing.bisection import find_bin_changes
from stride_anova.solvers.trees.parsing.inputs import TreeInputs
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.solvers.trees.split_probabilities import (
    WeightedEnsemble,
    compute_split_probabilities,
)
from stride_anova.solvers.trees.splits import is_threshold
from stride_anova.solvers.trees.variances.listed import Variances
from stride_anova.table import Schema

MEASURES = ("product", "interventional", "path")
# A request for at most this many of the largest interactions searches only `Variances.leading`.
MAX_LEADING_RESULTS = 10


@dataclass(frozen=True, eq=False)
class TreeDecomposition(Decomposition):
    """The components and Shapley values of a sum of trees.

    `measure` is "product" for the product of `marginals`, "interventional" for the whole rows of
    `background`, or "path" for the training cover.
    """

    bins: Bins
    ensemble: Ensemble
    marginals: Marginals
    max_order: int
    measure: str = "product"
    inputs: TreeInputs | InputLookup | None = None  # maps raw values to the ensemble's columns
    background: BinnedBackground | None = None  # None unless the measure is interventional

    is_exact = True

    @property
    def n_features(self) -> int:
        return self.marginals.n_features

    @cached_property
    def baseline(self) -> float:
        return (
            self._histograms.compute_mean_output() if self._histograms else self._weighted.baseline
        )

    @cached_property
    def subsets(self) -> Sequence[Subset]:
        return sorted(self._ranked_subsets, key=lambda subset: (len(subset), subset))

    def compute_attributions(self, values: Floats) -> Floats:
        return self._map_tiles(values, self._backend)

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        if not len(subsets):
            return np.empty((0, values.shape[1]))
        evaluate = partial(self._evaluate_components, subsets)
        return self._map_tiles(values, lambda tiles, _: evaluate(tiles))

    def compute_reconstruction(self, values: Floats) -> Floats:
        evaluate = partial(self._evaluate_components, self.subsets, sum_subsets=True)
        return self._map_tiles(values, lambda tiles, _: evaluate(tiles))[0] + self.baseline

    def compute_output(self, values: Floats) -> Floats:
        return self.ensemble.evaluate(self._to_tiles(values), values.shape[1])

    def compute_variances(self) -> Floats:
        variance_by_subset = dict(zip(self._ranked_subsets, self._variances.listed, strict=True))
        return np.array([variance_by_subset[subset] for subset in self.subsets])

    def find_largest_interactions(self, count: int) -> tuple[list[Subset], Floats]:
        values = self._variances.leading if count <= MAX_LEADING_RESULTS else self._variances.listed
        indices = self.n_features + np.argsort(-values[self.n_features :], kind="stable")[:count]
        return [self._ranked_subsets[index] for index in indices], values[indices]

    def compute_total_variance(self) -> float:
        return self._variances.total

    def compute_main_effect_variances(self) -> Floats:
        return self._variances.leading[: self.n_features]

    def compute_interaction_variance(self) -> float:
        if isinstance(self._variances, EmpiricalVariances):
            return self._variances.interactions
        return super().compute_interaction_variance()

    def compute_variances_by_order(self) -> Floats:
        return cast(Variances, self._variances).by_order

    def compute_variances_by_feature(self) -> Floats:
        return cast(Variances, self._variances).by_feature

    def create_ice_evaluator(self, feature: int, grid: Floats) -> Callable[[Floats], Floats]:
        is_varied = self.marginals.column_features == feature
        bin_indices = from_tiles(self._to_tiles(grid), grid.shape[1])
        evaluate = partial(evaluate_ice, self.ensemble, is_varied, bin_indices)
        return lambda values: self._map_tiles(values, evaluate)

    def find_thresholds(self, feature: int) -> Floats | None:
        columns = np.flatnonzero(self.marginals.column_features == feature).tolist()
        if self.inputs is None or not self.inputs.column_count:
            return None if len(columns) > 1 else self._get_thresholds(feature)
        lookup = self.inputs.lookup
        if (lookup.sources[columns] != feature).any():  # a group of raw columns
            return None
        values = [lookup.get_values(column)[1:] for column in columns]
        thresholds = list(map(self._get_thresholds, columns))
        return lookup.bins.get_edges(feature)[find_bin_changes(values, thresholds)]

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"max_order": np.array(self.max_order), "measure": np.array(self.measure)}
        arrays |= serialization.pack_background(self.background)
        return arrays | serialization.pack_arrays(self.bins, self.ensemble, self.marginals)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        max_order, measure = int(arrays["max_order"]), str(arrays["measure"])
        serialization.check_array("max_order", max_order >= 1, "be at least 1")
        serialization.check_array("measure", measure in MEASURES, f"be one of {MEASURES}")
        bins = serialization.unpack_bins(arrays)
        ensemble = serialization.unpack_ensemble(arrays, bins)
        marginals = serialization.unpack_marginals(arrays, bins)
        rows = (
            serialization.unpack_background(arrays, bins) if measure == "interventional" else None
        )
        return cls(bins, ensemble, marginals, max_order, measure, background=rows)

    @classmethod
    def load_inputs(cls, header: dict[str, Any], arrays: dict[str, Array]) -> InputLookup:
        return InputLookup.from_state(header, arrays)

    def bind_schema(self, schema: Schema) -> Self:
        lookup, encoded_count = schema.derived, len(schema.encoded_features)
        if not (
            isinstance(lookup, InputLookup)
            and len(lookup.bins.counts) == encoded_count
            and len(self.bins.counts) == (lookup.column_count or encoded_count)
        ):
            raise ValueError("inputs/ must map the schema's features to the columns of the trees")
        return replace(self, inputs=lookup)

    def _get_thresholds(self, column: int) -> Floats:
        """Return the bin edges of a column, less those that only other outputs' trees split at."""
        splits, edges = self.ensemble.splits, self.bins.get_edges(column)
        splits = splits[splits["column"] == column]
        if is_threshold(splits).all():
            indices = np.unique(splits["low"].astype(np.intp) + splits["width"] - 2)
            edges = edges[indices[(indices >= 0) & (indices < len(edges))]]
        return np.unique(edges[np.abs(edges) < MAX_THRESHOLD / 2])

    def _to_tiles(self, values: Floats) -> Array:
        """Bin the split columns, which are the last rows of `values`."""
        return self.bins.digitize(values[len(values) - len(self.bins.counts) :])

    def _map_tiles(self, values: Floats, compute: Callable[[Array, int], Floats]) -> Floats:
        """Apply `compute(tiles, n_rows)` to row slices in parallel, and drop the padding."""

        def compute_slice(rows: slice) -> Floats:
            n_rows = rows.stop - rows.start
            return compute(self._to_tiles(values[:, rows]), n_rows)[:, :n_rows]

        return map_rows_parallel(compute_slice, values.shape[1], len(self.ensemble.splits))

    def _evaluate_components(
        self, subsets: Sequence[Subset], tiles: Array, sum_subsets: bool = False
    ) -> Floats:
        if self._histograms:
            return evaluate_interventional_components(self._histograms, subsets, tiles, sum_subsets)
        return evaluate_components(self._weighted, subsets, tiles, sum_subsets)

    @cached_property
    def _weighted(self) -> WeightedEnsemble:
        """Under the interventional measure, the product measure's: it ranks the interactions."""
        return compute_split_probabilities(self.ensemble, self.marginals, self.measure == "path")

    @cached_property
    def _histograms(self) -> MaskHistograms | None:
        return None if self.background is None else MaskHistograms(self._weighted, self.background)

    @cached_property
    def _backend(self) -> Backend:
        return create_backend(self._weighted, self.marginals, self._histograms)

    @cached_property
    def _split_variances(self) -> Floats:
        return compute_split_variances(self._weighted)

    @cached_property
    def _ranked_subsets(self) -> list[Subset]:
        """The main effects, and then the listed interactions by descending norm bound."""
        interactions = rank_interactions(self._weighted, self._split_variances, self.max_order)
        return [*((feature,) for feature in range(self.n_features)), *interactions]

    @cached_property
    def _variances(self) -> Variances | EmpiricalVariances:
        weighted, subsets = self._weighted, self._ranked_subsets
        if self.background is not None:
            bin_indices, weights = self.background.sample_rows()
            tiles, n_rows = to_tiles(bin_indices), len(weights)
            return EmpiricalVariances(
                lambda subsets: self._evaluate_components(subsets, tiles)[:, :n_rows],
                self.ensemble.evaluate(tiles, n_rows),
                weights,
                subsets,
            )
        is_complete = (
            weighted.max_path_features.max(initial=0) <= self.max_order
            and len(subsets) < self.n_features + MAX_LISTED_INTERACTIONS
        )
        return Variances(
            weighted, self.marginals, self._split_variances, subsets, self.measure, is_complete
        )
