"""Univariate functions as lookup tables over each feature's knots.

A function's *table* has a slot for each knot, then a slot for missing values, then a slot that is
always 0 for unseen categories. A value's *position* is a slot index, fractional between two knots,
at which the table is interpolated. Positions are clamped to the outer knots, so every function is
bounded.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array

# The knots are points of linear interpolation, upper edges of steps, or category codes. Saved files
# hold these values, and only those of version 0.1.0 have STEPS.
LINEAR, STEPS, CATEGORICAL = 0, 1, 2
EXTRA_SLOTS = 2


class KnotGrid(NamedTuple):
    """Feature j has the knots `knots[offsets[j]:offsets[j + 1]]`, of the kind `kinds[j]`."""

    kinds: Array
    offsets: Array
    knots: Array

    @property
    def slot_counts(self) -> Array:
        """The length of each feature's tables."""
        return np.diff(self.offsets) + EXTRA_SLOTS

    def find_positions(self, values: Array) -> Array:
        """Return the positions of `values`. Both have shape (n_features, n_rows)."""
        positions = np.empty(values.shape)
        for j, (start, stop) in enumerate(pairwise(self.offsets.tolist())):
            locate_values(values[j], self.kinds[j], self.knots[start:stop], positions[j])
        return positions


@jit
def locate_values(values: Array, kind: int, knots: Array, out: Array) -> None:
    """Write the positions of one feature's `values` to `out`."""
    n_rows, last = len(values), len(knots) - 1
    if kind == CATEGORICAL:
        for i in range(n_rows):
            out[i] = values[i] if 0 <= values[i] <= last else last + 2
    else:
        for i in range(n_rows):
            out[i] = 0
        # A linear scan vectorizes, which makes it faster than bisection at these sizes.
        for k in range(1 if kind == LINEAR else 0, last):
            knot = knots[k]
            for i in range(n_rows):
                out[i] += values[i] > knot
        if kind == LINEAR and last > 0:
            for i in range(n_rows):
                slot = np.uint32(out[i])
                low, high = knots[slot], knots[slot + np.uint32(1)]
                out[i] += min(max((values[i] - low) / (high - low), 0.0), 1.0)
    for i in range(n_rows):
        out[i] = last + 1 if np.isnan(values[i]) else out[i]


@jit
def interpolate_table(table: Array, positions: Array, kind: int, out: Array) -> None:
    """Write one function's values at `positions` to `out`."""
    if kind != LINEAR:
        for i in range(len(positions)):
            out[i] = table[np.uint32(positions[i])]
        return
    for i in range(len(positions)):
        k = np.uint32(positions[i])
        out[i] = table[k] + (positions[i] - k) * (table[k + np.uint32(1)] - table[k])


class Marginals(NamedTuple):
    """Each feature's weighted distribution over the slots of `grid`.

    A feature's *mass matrix* M gives E[u v] = u @ M @ v for any tables u and v. It is symmetric and
    tridiagonal, so `masses` holds its diagonal and off-diagonal, as (n_features, 2, max_slots).
    `slot_rows` (n_features, max_slots) has the index of a row that lies exactly on a slot, or -1.
    """

    grid: KnotGrid
    masses: Array
    slot_rows: Array


@jit
def compute_marginals(grid: KnotGrid, positions: Array, weights: Array) -> Marginals:
    """Accumulate rows at `positions` (n_features, n_rows), whose `weights` sum to 1."""
    max_slots = max(grid.offsets[1:] - grid.offsets[:-1]) + EXTRA_SLOTS + 1  # 1 for `slot + 1`
    masses = np.zeros((len(positions), 2, max_slots))
    slot_rows = np.full((len(positions), max_slots), -1, np.int32)
    for j in range(len(positions)):
        for i in range(len(weights)):
            slot = np.uint32(positions[j, i])
            fraction = positions[j, i] - slot
            masses[j, 0, slot] += weights[i] * (1 - fraction) ** 2
            masses[j, 0, slot + 1] += weights[i] * fraction**2
            masses[j, 1, slot] += weights[i] * fraction * (1 - fraction)
            slot_rows[j, slot] = i if fraction == 0 else slot_rows[j, slot]
    return Marginals(grid, masses, slot_rows)


def compute_inner_product(mass: Array, u: Array, v: Array) -> float:
    """Compute E[u v] for two tables of the feature whose mass matrix is `mass`."""
    diagonal, off_diagonal = mass[0, : len(u)], mass[1, : len(u) - 1]
    return float(diagonal @ (u * v) + off_diagonal @ (u[:-1] * v[1:] + u[1:] * v[:-1]))


class TabulatedFunctions(NamedTuple):
    """Univariate functions in feature order.

    Function p depends on the feature `features[p]`, and its table starts at `tables[offsets[p]]`.
    """

    grid: KnotGrid
    features: Array
    offsets: Array
    tables: Array

    def list_tables(self) -> list[Array]:
        """Return a view of each function's table."""
        stops = self.offsets + self.grid.slot_counts[self.features]
        return [self.tables[start:stop] for start, stop in zip(self.offsets, stops, strict=True)]

    def evaluate(self, positions: Array, source_rows: Array, dtype: type = np.float64) -> Array:
        """Evaluate on samples of the rows at `positions`, as (n_functions, n_samples)."""
        out: Array = np.empty((len(self.features), source_rows.shape[1]), dtype)
        _evaluate_samples(self, positions, np.ascontiguousarray(source_rows), out)
        return out


@jit
def _evaluate_samples(
    functions: TabulatedFunctions, positions: Array, source_rows: Array, out: Array
) -> None:
    (kinds, _, _), features, offsets, tables = functions
    sample_positions = np.empty(source_rows.shape[1])
    for p, j in enumerate(features):
        if p == 0 or j != features[p - 1]:
            for i in range(len(sample_positions)):
                sample_positions[i] = positions[j, np.uint32(source_rows[j, i])]
        interpolate_table(tables[offsets[p] :], sample_positions, kinds[j], out[p])
