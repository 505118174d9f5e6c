"""Approximations of the model whose Shapley values need no model evaluations."""

from typing import Protocol, cast

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.core.decomposition import ApproximateDecomposition
from stride_anova.core.fitted import Fitted
from stride_anova.sampling.residual_statistics import ResidualStatistics


class ControlVariate(Protocol):
    """An approximation that the sampler subtracts from the model to reduce its variance.

    Methods take encoded `values` of shape (n_features, n_rows). The baseline and attributions are
    given as corrections to those of the fitted decompositions, which an explanation already has.
    """

    baseline_correction: Floats  # (n_outputs,)
    row_cost: int  # the time of `estimate_corrections` for one row, in model evaluations

    def compute_outputs(self, values: Floats) -> Floats:
        """Evaluate the approximation, as (n_outputs, n_rows)."""

    def compute_changes(
        self, values: Floats, replacements: Floats, rows: Array, features: Array
    ) -> Floats:
        """Compute the changes in the outputs under perturbations, as (n_outputs, len(rows)).

        Perturbation k gives the feature `features[k]` of the row `rows[k]` its value in
        `replacements`, which has the shape of `values`.
        """

    def estimate_corrections(
        self, values: Floats, seeds: Array, statistics: ResidualStatistics, final: Floats | None
    ) -> tuple[Floats, Floats]:
        """Estimate the approximation's attributions minus those of the decompositions.

        Returns the corrections, and their variances in units of `statistics.output_scale` squared,
        both of shape (n_outputs, n_rows, n_features). `seeds` has one seed for each row. The error
        is kept small relative to the `final` attributions of that shape if they are given, and
        otherwise to the approximation's own.
        """


class ComponentControlVariate(ControlVariate):
    """The sum of the fitted components, whose attributions need no correction."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self.baseline_correction, self.row_cost = np.zeros(len(fitted.labels)), 0

    def compute_outputs(self, values: Floats) -> Floats:
        return self._fitted.sum_components(values)

    def compute_changes(
        self, values: Floats, replacements: Floats, rows: Array, features: Array
    ) -> Floats:
        changes = [
            decomposition.compute_replacement_changes(values, replacements)[features, rows]
            for decomposition in get_approximate_decompositions(self._fitted)
        ]
        return np.array(changes)

    def estimate_corrections(
        self, values: Floats, seeds: Array, statistics: ResidualStatistics, final: Floats | None
    ) -> tuple[Floats, Floats]:
        shape = len(self._fitted.labels), len(seeds), len(values)
        return np.zeros(shape), np.zeros(shape)


def get_approximate_decompositions(fitted: Fitted) -> list[ApproximateDecomposition]:
    """Return the decomposition of each output of a fit that is not exact."""
    return cast(list[ApproximateDecomposition], list(fitted.decompositions.values()))
