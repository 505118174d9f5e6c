"""The interface of a functional ANOVA decomposition, which every solver returns."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from stride_anova._typing import Array, Floats, Subset
from stride_anova.table import Schema
from stride_anova.table.derived import DerivedColumns


class Decomposition(Protocol):
    """One output of a model as f_0 plus a component f_S for each subset S of the features.

    Methods take encoded `values` of shape (n_features, n_rows): numbers unchanged, categories as
    codes from 0, NaN for a missing value and -1 for an unseen category. The member columns of
    groups follow as additional rows. Subclasses inherit the methods that have a body.
    """

    # Whether the components of all orders sum to the model's output, with no residual.
    is_exact: bool = False
    # "interventional" if absent features come from one whole background row, and "path" if they
    # are marginalized with the training cover of each tree node. Neither is orthogonal.
    measure: str = "product"

    @property
    def n_features(self) -> int: ...

    @property
    def baseline(self) -> float:
        """The constant component f_0."""

    @property
    def subsets(self) -> Sequence[Subset]:
        """The listed components: every main effect in feature order, then the interactions.

        Where there are too many interactions to list, these are the largest.
        """

    def compute_variances(self) -> Floats:
        """Compute the variance of each listed component under `measure`, as (n_subsets,)."""

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        """Compute f_S for any `subsets`, listed or not, as (n_subsets, n_rows)."""

    def compute_attributions(self, values: Floats) -> Floats:
        """Compute the Shapley values of the sum of all components, as (n_features, n_rows)."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to save, from which `from_arrays` restores this decomposition."""

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Decomposition":
        """Restore the result of `to_arrays`. Raises ValueError if the arrays are inconsistent."""

    @classmethod
    def load_inputs(cls, header: dict[str, Any], arrays: dict[str, Array]) -> DerivedColumns:
        """Restore the result of `DerivedColumns.to_state`, if the class uses derived columns."""
        raise ValueError(f"{cls.__name__} has no derived columns")

    def bind_schema(self, schema: Schema) -> "Decomposition":
        """Return a loaded decomposition, linked to its schema. Raises ValueError on a mismatch."""
        return self

    def compute_output(self, values: Floats) -> Floats:
        """Compute f_0 plus every component, listed or not, as (n_rows,)."""
        return self.compute_attributions(values).sum(axis=0) + self.baseline

    def compute_reconstruction(self, values: Floats) -> Floats:
        """Compute f_0 plus the listed components, as (n_rows,)."""
        return self.compute_output(values)

    def find_largest_interactions(self, count: int) -> tuple[list[Subset], Floats]:
        """Return up to `count` interactions and their variances, by descending variance."""
        subsets, variances = self.subsets, self.compute_variances()
        indices = self.n_features + np.argsort(-variances[self.n_features :], kind="stable")[:count]
        return [subsets[index] for index in indices], variances[indices]

    def compute_total_variance(self) -> float:
        """Sum the variances of all components, listed or not."""
        return float(self.compute_variances().sum())

    def compute_main_effect_variances(self) -> Floats:
        """Compute the variance of each feature's main effect, as (n_features,)."""
        return self.compute_variances()[: self.n_features]

    def compute_interaction_variance(self) -> float:
        """Compute the variance of the sum of all interactions, listed or not."""
        return float(self.compute_total_variance() - self.compute_main_effect_variances().sum())

    def compute_variances_by_order(self) -> Floats:
        """Sum the variances of all components, listed or not, of each order from 1.

        This and `compute_variances_by_feature` are undefined under the interventional measure.
        """
        return sum_by_order(self.subsets, self.compute_variances())

    def compute_variances_by_feature(self) -> Floats:
        """Sum the variances of all components, listed or not, that contain each feature."""
        return sum_by_feature(self.subsets, self.compute_variances())

    def compute_component_std(self, values: Floats, subsets: Sequence[Subset]) -> Floats | None:
        """Compute the posterior standard deviation of f_S, as (n_subsets, n_rows), if any."""
        return None

    def create_ice_evaluator(self, feature: int, grid: Floats) -> Callable[[Floats], Floats] | None:
        """Return a function of `values` that is faster than `compute_output` at each point, if any.

        It computes the output with `feature` taken from each of the encoded rows `grid` in turn, as
        (n_points, n_rows).
        """
        return None

    def find_thresholds(self, feature: int) -> Floats | None:
        """Return the sorted values just above which piecewise constant components jump, if any."""
        return None


class ApproximateDecomposition(Decomposition, Protocol):
    """What a decomposition with `is_exact=False` adds, so that its residual can be sampled."""

    def compute_replacement_changes(self, values: Floats, replacements: Floats) -> Floats:
        """Compute how `compute_output` changes when one feature at a time is replaced.

        The arguments and the result have shape (n_features, n_rows). Element [j, i] is the change
        in row i when `values[j, i]` alone becomes `replacements[j, i]`.
        """

    def recenter_components(self, values: Floats, weights: Floats | None = None) -> Decomposition:
        """Decompose the same function under `measure`, with weighted `values` as background."""


def is_rounding(variance: float, mean: float) -> bool:
    """Return whether `variance` is within the rounding error of a constant equal to `mean`."""
    return variance <= (1e-13 * mean) ** 2


def sum_by_order(subsets: Sequence[Subset], variances: Floats) -> Floats:
    """Sum `variances` over the `subsets` of each size, from 1."""
    return np.bincount([len(subset) for subset in subsets], variances)[1:].astype(np.float64)


def sum_by_feature(subsets: Sequence[Subset], variances: Floats) -> Floats:
    """Sum `variances` over the `subsets` that contain each feature."""
    repeated = np.repeat(variances, [len(subset) for subset in subsets])
    return np.bincount(np.concatenate(subsets), repeated).astype(np.float64)
