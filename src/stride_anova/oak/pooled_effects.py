"""The posterior of the pooled effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np

from stride_anova._typing import Floats, Subset
from stride_anova.oak.basis import FeatureBasis, get_column_slices
from stride_anova.oak.local_scales import compute_shrinkage_variances
from stride_anova.oak.pooled_design import PooledPrior

_MAX_DISTANCE = 10.0  # the largest distance beyond the training range that still adds variance


@dataclass(frozen=True)
class PooledEffects:
    """A term of each feature's main effect: its basis functions times `scales` @ `coefficients`.

    `scales` and `coefficients` have shape (n_functions,), and the coefficients have the prior
    N(0, I). `variance_factor`, of shape (rank, n_functions), continues the columns of
    `PosteriorState.variance_factor`. `pair_variance` is the variance of weak interactions that the
    mean omits. `shrinkage_variances`, of shape (n_features,), adds to the main effects' variances.
    """

    bases: Sequence[FeatureBasis]
    scales: Floats
    coefficients: Floats
    variance_factor: Floats
    shrinkage_variances: Floats
    pair_variance: float = 0.0

    @classmethod
    def from_coefficients(
        cls, prior: PooledPrior, coefficients: Floats, variance_factor: Floats
    ) -> "PooledEffects":
        """Build the effects from the posterior of their coefficients."""
        design, scales = prior.design, prior.compute_scales()
        variances = 1 - np.square(variance_factor).sum(axis=0)
        weights, columns = scales**2 * design.mean_squares, get_column_slices(design.bases)
        shrinkage_variances = compute_shrinkage_variances(coefficients, variances, weights, columns)
        return cls(design.bases, scales, coefficients, variance_factor, shrinkage_variances)

    def compute_mean(self, feature: int, inputs: Floats) -> Floats:
        """Return one feature's pooled effect at its transformed `inputs`, of shape (n_rows,)."""
        return self._evaluate(feature, inputs) @ self.coefficients[self._column_slices[feature]]

    def compute_means(self, inputs: Floats) -> Floats:
        """Return every feature's pooled effect, of the shape of `inputs`: (n_features, n_rows)."""
        return np.array([self.compute_mean(feature, row) for feature, row in enumerate(inputs)])

    def compute_variance_terms(
        self, inputs: Floats, distances: Floats, features: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """Return the prior variance of these features' effects, and their `variance_factor` term.

        `inputs` are transformed values, and `distances` are from the range of their transforms,
        both of shape (n_features, n_rows). The results have shapes (n_rows,) and (n_rows, rank).
        """
        functions = [self._evaluate(feature, inputs[feature]) for feature in features]
        prior_variance = np.zeros(inputs.shape[1])
        for feature, values in zip(features, functions, strict=True):
            # An effect at an unseen value, or beyond the range, is independent of the coefficients.
            unexplained = ~values.any(axis=1) + np.minimum(distances[feature], _MAX_DISTANCE) ** 2
            scale = self.scales[self._column_slices[feature]].max(initial=0)
            prior_variance += np.vecdot(values, values) + scale**2 * unexplained
        columns = np.r_[tuple(self._column_slices[feature] for feature in features)]
        return prior_variance, np.hstack(functions) @ self.variance_factor[:, columns].T

    def get_added_variance(self, subset: Subset | None) -> float:
        """Return the constant added to the variance of one component, or with no `subset` of f."""
        if subset is None:
            return self.pair_variance
        if len(subset) == 1:
            return float(self.shrinkage_variances[subset[0]])
        has_pair = len(subset) == 2 and all(len(self.bases[index].groups) for index in subset)
        return self.pair_variance / comb(len(self.bases), 2) if has_pair else 0.0

    @cached_property
    def _column_slices(self) -> list[slice]:
        return get_column_slices(self.bases)

    def _evaluate(self, feature: int, inputs: Floats) -> Floats:
        return self.bases[feature].evaluate(inputs) * self.scales[self._column_slices[feature]]
