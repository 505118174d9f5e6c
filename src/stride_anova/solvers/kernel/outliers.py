"""Keep a few outlying outputs from dominating a fit.

The components are still centered and orthonormal over all rows. But the fit takes its scale from
the inliers, weights an outlier by its relative error, and regresses on basis functions that are
standardized over the inliers. Without outliers, none of this has any effect.
"""

import numpy as np

from stride_anova._typing import Array
from stride_anova.solvers.kernel.basis import UnivariateBasis
from stride_anova.solvers.kernel.knot_grid import compute_inner_product
from stride_anova.solvers.kernel.terms import expand_shifted_terms

# An outlier is further than OUTLIER_Z_SCORE standard deviations from the median, where the standard
# deviation is that of the outputs with WINSORIZED_FRACTION clipped at each end.
OUTLIER_Z_SCORE, WINSORIZED_FRACTION = 30, 0.05
# An output range above this multiple of the inlier radius would overflow float32 sums.
MAX_RANGE_RATIO = 1e15
# A basis function, whose variance is 1, is rescaled if its variance over the inliers is below this.
MIN_INLIER_VARIANCE = 0.25


class InlierRange:
    """The inliers of each output, given a sample of `outputs` (n_outputs, n_samples)."""

    def __init__(self, outputs: Array) -> None:
        ordered, tail_size = np.sort(outputs, axis=1), int(WINSORIZED_FRACTION * outputs.shape[1])
        low, high = ordered[:, [tail_size]], ordered[:, [-1 - tail_size]]
        radius = OUTLIER_Z_SCORE * compute_mean_and_std(np.clip(outputs, low, high))[1]
        # The few high probabilities of a rare class are signal, not outliers.
        is_probability = (ordered[:, :1] >= 0) & (ordered[:, -1:] <= 1)
        would_overflow = np.ptp(outputs, axis=1, keepdims=True) / MAX_RANGE_RATIO > radius
        self._median = ordered[:, [outputs.shape[1] // 2]]
        self._radius = np.where((low == high) | is_probability | would_overflow, np.inf, radius)

    def compute_robust_weights(self, outputs: Array) -> Array:
        """Compute the factor on the error at each of `outputs`, which is 1 for an inlier."""
        return 1 / np.maximum(np.abs(outputs - self._median) / self._radius, 1)

    def find_outlier_samples(self, outputs: Array) -> Array:
        """Return whether any output of each sample is an outlier, as (n_samples,)."""
        return np.asarray((self.compute_robust_weights(outputs) < 1).any(axis=0))

    def replace_outliers(self, outputs: Array) -> Array:
        """Return `outputs` with the median in place of each outlier."""
        return np.where(self.compute_robust_weights(outputs) < 1, self._median, outputs)


def compute_mean_and_std(outputs: Array) -> tuple[Array, Array]:
    """Compute both as (n_outputs, 1), without overflow or underflow. A constant has std 1."""
    shifted = outputs - outputs[:, :1]
    scale = np.abs(shifted).max(axis=1, keepdims=True)
    scale[scale == 0] = 1
    std = (shifted / scale).std(axis=1, keepdims=True)
    std[std == 0] = 1
    return outputs[:, :1] + shifted.mean(axis=1, keepdims=True), scale * std


class RescaledBasis:
    """A `basis` in which the functions that vary mostly on outliers are standardized.

    `inlier_masses` holds the mass matrices of the inliers. If `has_ice_priors`, the priors were
    measured on all rows and are rescaled too. Otherwise they already describe the inliers.
    """

    def __init__(self, basis: UnivariateBasis, inlier_masses: Array, has_ice_priors: bool) -> None:
        functions = basis.functions._replace(tables=basis.functions.tables.copy())
        self._shifts, self._scales = np.zeros(len(basis.means)), np.ones(len(basis.means))
        for p, table in enumerate(functions.list_tables()):
            mass = inlier_masses[functions.features[p]]
            mean = compute_inner_product(mass, table, np.ones(len(table)))
            variance = compute_inner_product(mass, table - mean, table - mean)
            if 0 < variance < MIN_INLIER_VARIANCE:
                self._shifts[p], self._scales[p] = mean, np.sqrt(variance)
                table[:] = (table - mean) / self._scales[p]
        scales = self._scales if has_ice_priors else 1
        self.basis = UnivariateBasis(functions, basis.means * scales, basis.variances * scales**2)

    def compute_robust_weights(self, basis_values: Array) -> Array:
        """Compute the factor on each sample's error that bounds the rescaled `basis_values`."""
        z_scores = np.abs(basis_values[self._scales < 1])
        return OUTLIER_Z_SCORE / z_scores.max(axis=0, initial=OUTLIER_Z_SCORE)

    def restore_terms(self, terms: Array, coefficients: Array) -> tuple[Array, Array, float]:
        """Express a sum of terms in the original basis, as terms, coefficients and a constant."""
        scales = np.append(self._scales, 1)[terms].prod(axis=1)
        return expand_shifted_terms(terms, coefficients / scales, self._shifts)
