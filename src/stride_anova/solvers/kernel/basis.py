"""Step 1 of Algorithm 1: a low-rank orthonormal basis for each feature.

The basis is the leading eigenfunctions of a kernel under the feature's marginal. The default kernel
is the covariance of the model's ICE curves along the feature, whose eigenfunctions express the
feature's main effect and interactions in the fewest terms.
"""

from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array
from stride_anova.solvers.kernel.base_kernels import compute_knot_gram
from stride_anova.solvers.kernel.eigenfunctions import (
    apply_mass_matrix,
    compute_centered_trace,
    compute_eigenfunctions,
    dot,
)
from stride_anova.solvers.kernel.knot_grid import (
    CATEGORICAL,
    EXTRA_SLOTS,
    KnotGrid,
    Marginals,
    TabulatedFunctions,
)
from stride_anova.solvers.kernel.screening import MIN_SQUARED_CHANGE
from stride_anova.solvers.kernel.stages import StageConfig

# The mean ICE curve is a feature's first basis function. But if it has less than MIN_MEAN_FRACTION
# of the variance of at least MIN_CURVES curves, their eigenfunctions are better factors for
# interactions, and the mean curve has the rank DEFERRED_MEAN_RANK.
MIN_CURVES, MIN_MEAN_FRACTION, DEFERRED_MEAN_RANK = 12, 0.9, 3
# The weight of a generic kernel that is added to the curves' covariance, for shapes they miss.
GENERIC_KERNEL_WEIGHT = 0.05
# At least this fraction of a function's variance is available for interactions.
MIN_INTERACTION_FRACTION = 0.02
# Both fractions are of at most this variance, relative to the inlier outputs'. Only outliers cause
# a larger one, and they say nothing about the inliers.
MAX_VARIANCE = 4.0


class UnivariateBasis(NamedTuple):
    """Basis functions with priors of shape (n_functions,), in units of the output's std.

    `means` is each function's expected coefficient as a main effect, and `variances` the variance
    that it may explain beyond that, alone or in interactions.
    """

    functions: TabulatedFunctions
    means: Array
    variances: Array

    def select_functions(self, count: int) -> "UnivariateBasis":
        """Keep the `count` functions of largest variance, and all with a non-negligible mean."""
        is_selected = np.square(self.means) > 1e-9 * self.variances
        is_selected[np.argsort(-self.variances, kind="stable")[:count]] = True
        grid, features, offsets, tables = self.functions
        functions = TabulatedFunctions(grid, features[is_selected], offsets[is_selected], tables)
        return UnivariateBasis(functions, self.means[is_selected], self.variances[is_selected])


def build_ice_basis(
    outputs: Array, marginals: Marginals, importances: Array, stage: StageConfig
) -> UnivariateBasis:
    """Build the basis from the covariance of the ICE curves `outputs` (n_points, n_curves)."""
    arrays = _decompose_curves(outputs, marginals, importances, stage.max_rank, stage.min_variance)
    return _create_basis(marginals.grid, *arrays)


def build_kernel_basis(
    name: str, values: Array, marginals: Marginals, importances: Array, stage: StageConfig
) -> UnivariateBasis:
    """Build the basis from the base kernel `name`, with one function for each category.

    "auto" gives a linear function, followed by the eigenfunctions of the Laplace kernel. `values`
    (n_features, n_rows) determines the bandwidths.
    """
    grid, features, tables, variances = marginals.grid, [], [], []
    for j in np.flatnonzero(importances > 0):
        knots, mass = grid.knots[grid.offsets[j] : grid.offsets[j + 1]], marginals.masses[j]
        gram, line, rank = np.eye(len(knots) + 1), np.zeros(len(knots) + 1), len(knots)
        if grid.kinds[j] != CATEGORICAL:
            kernel, rank = "laplace" if name == "auto" else name, min(stage.max_rank, rank)
            gram[:-1, :-1] = compute_knot_gram(kernel, knots, values[j])
            if name == "auto":
                line[:-1] = (knots - np.median(knots)) / (np.ptp(knots) or 1)
        gram *= importances[j] / max(compute_centered_trace(gram, mass), 1e-300)
        min_variance = 1e-9 * importances[j]
        basis, eigenvalues, _ = compute_eigenfunctions(gram, mass, line, 1, rank, min_variance)
        features += [j] * len(basis)
        tables += [np.append(table, 0) for table in basis]
        variances += eigenvalues.tolist()
    arrays = np.array(features, np.int64), np.concatenate([*tables, [0.0]]), np.array(variances)
    return _create_basis(grid, *arrays, np.zeros(len(features)))


def _create_basis(
    grid: KnotGrid, features: Array, tables: Array, total_variances: Array, means: Array
) -> UnivariateBasis:
    """Wrap consecutive `tables`, which end with one extra element that interpolation may read."""
    offsets = np.append(0, grid.slot_counts[features].cumsum())[:-1]
    min_variances = MIN_INTERACTION_FRACTION * np.minimum(total_variances, MAX_VARIANCE)
    variances = np.maximum(total_variances - means**2, min_variances) + 1e-30
    return UnivariateBasis(TabulatedFunctions(grid, features, offsets, tables), means, variances)


@jit
def _decompose_curves(
    outputs: Array, marginals: Marginals, importances: Array, max_rank: int, min_variance: float
) -> tuple[Array, Array, Array, Array]:
    """Compute every feature's eigenfunctions, as the arrays that `_create_basis` takes."""
    (kinds, offsets, knots), masses, slot_rows = marginals
    features = np.empty(len(kinds) * max_rank, np.int64)
    variances, means = np.empty(len(features)), np.empty(len(features))
    tables = np.zeros(max_rank * (len(knots) + EXTRA_SLOTS * len(kinds)) + 1)
    count = table_size = point = 0
    for j in range(len(kinds)):
        n_slots, first_point = offsets[j + 1] - offsets[j] + 1, point
        curves = np.zeros((outputs.shape[1], n_slots))
        for k in range(n_slots):
            if slot_rows[j, k] >= 0:
                for curve in range(len(curves)):
                    curves[curve, k] = outputs[point, curve] - outputs[first_point, curve]
                point += 1
        moments = _compute_ice_kernel(curves, kinds[j] != CATEGORICAL, importances[j], masses[j])
        gram, mean, variance, mean_variance = moments
        if variance + importances[j] < MIN_SQUARED_CHANGE:
            continue
        is_deferred = len(curves) >= MIN_CURVES and mean_variance < MIN_MEAN_FRACTION * variance
        mean_rank, rank = DEFERRED_MEAN_RANK if is_deferred else 1, min(max_rank, n_slots - 1)
        basis, eigenvalues, coefficients = compute_eigenfunctions(
            gram, masses[j], mean, mean_rank, rank, min_variance
        )
        for r in range(len(basis)):
            features[count], variances[count], means[count] = j, eigenvalues[r], coefficients[r]
            for k in range(n_slots):
                tables[table_size + k] = basis[r, k]
            count, table_size = count + 1, table_size + n_slots + 1
    return features[:count], tables[: table_size + 1], variances[:count], means[:count]


@jit
def _compute_ice_kernel(
    curves: Array, is_ordered: bool, importance: float, mass: Array
) -> tuple[Array, Array, float, float]:
    """Center `curves` (n_curves, n_slots) in place, and compute their second moments.

    Returns the kernel (n_slots, n_slots), the mean curve, the curves' variance and the mean's.
    """
    n_slots = curves.shape[1]
    gram, mean, probabilities = np.empty((n_slots, n_slots)), np.zeros(n_slots), np.empty(n_slots)
    apply_mass_matrix(mass, np.ones(n_slots), probabilities)
    variance = 0.0
    for curve in curves:
        offset = dot(curve, probabilities)
        for k in range(n_slots):
            curve[k] -= offset
            mean[k] += curve[k] / len(curves)
            variance += probabilities[k] * curve[k] ** 2 / len(curves)
    # The generic kernel decreases linearly with the distance between knot indices, as a wide
    # Laplace kernel does. A category or a missing value is equally far from all other slots.
    for a in range(n_slots):
        for b in range(n_slots):
            has_distance = is_ordered and max(a, b) < n_slots - 1
            gram[a, b] = -abs(a - b) / n_slots if has_distance else -0.5 * (a != b)
    scale = GENERIC_KERNEL_WEIGHT * min(variance + importance, MAX_VARIANCE)
    scale /= max(compute_centered_trace(gram, mass), 1e-300)
    for a in range(n_slots):
        for b in range(n_slots):
            gram[a, b] *= scale
        for curve in curves:
            weight = curve[a] / len(curves)
            for b in range(n_slots):
                gram[a, b] += weight * curve[b]
    mean_variance = 0.0
    for k in range(n_slots):
        mean_variance += probabilities[k] * mean[k] ** 2
    return gram, mean, variance, mean_variance
