"""A kernel's leading eigenfunctions under one feature's marginal distribution.

Functions are tables over slots, `gram` is the kernel between slots, and `mass` is the feature's
mass matrix (see `knot_grid`). Power iteration is used because only a few eigenfunctions are needed
from each of many small matrices.
"""

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array

POWER_ITERATIONS = 4


@jit
def dot(u: Array, v: Array) -> float:
    total = 0.0
    for k in range(len(u)):
        total += u[k] * v[k]
    return total


@jit
def apply_mass_matrix(mass: Array, u: Array, out: Array) -> None:
    """Set `out` so that `dot(v, out)` is E[u v]."""
    for k in range(len(u)):
        out[k] = mass[0, k] * u[k]
    for k in range(len(u) - 1):
        out[k] += mass[1, k] * u[k + 1]
    for k in range(len(u) - 1):
        out[k + 1] += mass[1, k] * u[k]


@jit
def _orthonormalize_function(basis: Array, duals: Array, r: int, mass: Array) -> bool:
    """Orthonormalize `basis[r]` against the previous rows. Return False if it is in their span.

    `duals` holds the mass matrix times each row of `basis`, and is updated too.
    """
    u = basis[r]
    apply_mass_matrix(mass, u, duals[r])
    initial_squared_norm = dot(u, duals[r])
    for previous in range(r):
        projection = dot(u, duals[previous])
        for k in range(len(u)):
            u[k] -= projection * basis[previous, k]
    apply_mass_matrix(mass, u, duals[r])
    squared_norm = dot(u, duals[r])
    if not squared_norm > 1e-20 * initial_squared_norm:
        return False
    scale = 1 / np.sqrt(squared_norm)
    for k in range(len(u)):
        u[k] *= scale
        duals[r, k] *= scale
    return True


@jit
def compute_eigenfunctions(
    gram: Array, mass: Array, curve: Array, curve_rank: int, max_rank: int, min_variance: float
) -> tuple[Array, Array, Array]:
    """Compute up to `max_rank` centered orthonormal eigenfunctions, down to `min_variance`.

    Function number `curve_rank`, counted from 1, is instead `curve` orthonormalized against the
    previous ones, so that the basis spans `curve`. Returns the tables (n_functions, n_slots), the
    variances under the kernel, and the coefficients of `curve`.
    """
    n_slots = len(gram)
    basis, duals = np.ones((max_rank + 1, n_slots)), np.empty((max_rank + 1, n_slots))
    variances, coefficients = np.zeros(max_rank + 1), np.zeros(max_rank + 1)
    _orthonormalize_function(basis, duals, 0, mass)  # the constant function
    r = 1
    while r <= max_rank:
        for k in range(n_slots):
            basis[r, k] = curve[k]
        if r != curve_rank or not _orthonormalize_function(basis, duals, r, mass):
            for k in range(n_slots):  # an arbitrary start vector
                basis[r, k] = (k * (k + 7 * r) * 0.6180339887 * r) % 1
            is_independent = _orthonormalize_function(basis, duals, r, mass)
            for _ in range(POWER_ITERATIONS):
                for k in range(n_slots):
                    basis[r, k] = dot(gram[k], duals[r])
                is_independent = is_independent and _orthonormalize_function(basis, duals, r, mass)
            if not is_independent:
                break
        _orthonormalize_function(
            basis, duals, r, mass
        )  # a second pass removes the cancellation error
        for k in range(n_slots):
            variances[r] += duals[r, k] * dot(gram[k], duals[r])
        if r > max(curve_rank, 2) and variances[r] < min_variance:
            break
        coefficients[r] = dot(curve, duals[r])
        r += 1
    for k in range(n_slots):
        if mass[0, k] == 0:  # a category or missing value that no row has gets no effect
            basis[:r, k] = 0
    return basis[1:r], variances[1:r], coefficients[1:r]


@jit
def compute_centered_trace(gram: Array, mass: Array) -> float:
    """Approximate the total variance of the kernel `gram`."""
    probabilities = np.empty(len(gram))
    apply_mass_matrix(mass, np.ones(len(gram)), probabilities)
    total = 0.0
    for k in range(len(gram)):
        total += probabilities[k] * (gram[k, k] - dot(gram[k], probabilities))
    return total
