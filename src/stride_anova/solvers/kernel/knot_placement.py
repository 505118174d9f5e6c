"""Place each feature's knots where the rows are dense and where the model's output changes."""

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array
from stride_anova.solvers.kernel.knot_grid import CATEGORICAL, LINEAR, KnotGrid
from stride_anova.solvers.kernel.screening import Screening

MIN_KNOTS = 4
# The knot count is proportional to importance ** IMPORTANCE_EXPONENT. The most important feature
# gets `max_knots` only if its importance is at least MIN_LEADING_IMPORTANCE.
IMPORTANCE_EXPONENT, MIN_LEADING_IMPORTANCE = 0.25, 0.1


def place_knots(
    values: Array, rows: Array, category_counts: Array, screening: Screening, max_knots: int
) -> KnotGrid:
    """Select up to `max_knots` knots for each numeric feature, and one for each category.

    `values` has shape (n_features, n_rows). The candidates are its extremes and its values in
    `rows`. `category_counts` is 0 for a numeric feature.
    """
    relative = screening.importances / max(screening.importances.max(), MIN_LEADING_IMPORTANCE)
    counts = np.maximum(max_knots * relative**IMPORTANCE_EXPONENT, MIN_KNOTS).astype(np.int64)
    candidates = values.take(rows, axis=1)
    if candidates.shape != values.shape:
        candidates[:, 0], candidates[:, 1] = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
    candidates.sort(axis=1)
    sizes, ranks = _remove_duplicates(candidates)
    changes = _distribute_changes(candidates, sizes, screening)
    knots = [
        np.arange(category_counts[j], dtype=np.float64)
        if category_counts[j]
        else _select_knots(candidates[j, :size], ranks[j], changes[j], counts[j])
        for j, size in enumerate(sizes)
    ]
    kinds = np.where(category_counts > 0, CATEGORICAL, LINEAR)
    return KnotGrid(kinds, np.cumsum([0, *map(len, knots)]), np.concatenate(knots))


@jit
def search_sorted_rows(sorted_values: Array, rows: Array, values: Array) -> Array:
    """Compute `searchsorted(sorted_values[rows[k]], values[k])` for each k.

    The bisections are branchless and advance together, so that their memory accesses overlap.
    """
    flat, size = sorted_values.ravel(), sorted_values.shape[1]
    indices = np.empty(len(rows), np.uint32)
    for k in range(len(rows)):
        indices[k] = rows[k] * size
    while size:
        step = np.uint32((size + 1) // 2)
        for k in range(len(rows)):
            indices[k] += step * np.uint32(flat[indices[k] + step - np.uint32(1)] < values[k])
        size //= 2
    for k in range(len(rows)):
        indices[k] -= rows[k] * sorted_values.shape[1]
    return indices


@jit
def _remove_duplicates(candidates: Array) -> tuple[Array, Array]:
    """Move the distinct non-NaN values of each sorted row to its front, and pad it with infinity.

    Returns each row's number of distinct values, and the original rank of each of them.
    """
    sizes, ranks = np.zeros(len(candidates), np.int64), np.empty(candidates.shape, np.float32)
    for j in range(len(candidates)):
        size, previous = 0, -np.inf
        for i in range(candidates.shape[1]):
            value = candidates[j, i]
            candidates[j, size], ranks[j, size] = value, i
            size += value > previous
            previous = value
        sizes[j] = size
        candidates[j, size:] = np.inf
    return sizes, ranks


@jit
def _distribute_changes(candidates: Array, sizes: Array, screening: Screening) -> Array:
    """Divide each change of `screening` evenly among the intervals between candidates it spans."""
    _, features, lows, highs, squared_changes = screening
    changes = np.zeros(candidates.shape, np.float32)
    starts = search_sorted_rows(candidates, features, lows)
    stops = search_sorted_rows(candidates, features, highs)
    for k, j in enumerate(features):
        change = np.sqrt(squared_changes[k]) / (stops[k] - starts[k])
        for interval in range(starts[k], min(stops[k], sizes[j] - 1)):
            changes[j, interval] += change
    return changes


@jit
def _select_knots(candidates: Array, ranks: Array, changes: Array, max_count: int) -> Array:
    """Select up to `max_count` candidates, evenly spaced in rank, range and output change."""
    size = len(candidates)
    if size <= max_count:
        return candidates if size else np.zeros(1)
    # The square root keeps a few outliers from taking most of the range's weight.
    total_width, total_change = 0.0, 1e-30
    for i in range(size - 1):
        total_width += np.sqrt(candidates[i + 1] - candidates[i])
        total_change += changes[i]
    n_criteria = 3.0 if total_change > 1e-30 else 2.0
    knots, count, cumulative = np.full(max_count, candidates[0]), 1, 0.0
    for i in range(size - 1):
        # The number of knots that the interval from candidate i to i + 1 is due.
        quota = (ranks[i + 1] - ranks[i]) / (ranks[size - 1] - ranks[0]) + changes[i] / total_change
        width = np.sqrt(candidates[i + 1] - candidates[i])
        quota = (quota + width / total_width) * (max_count - 1) / n_criteria
        if quota >= 1 and knots[count - 1] < candidates[i] and count < max_count - 1:
            knots[count] = candidates[i]  # such an interval gets a knot at both ends
            count += 1
        cumulative += quota
        if i == size - 2 or (cumulative >= 1 and count < max_count - 1):
            knots[count] = candidates[i + 1]
            count += 1
            cumulative %= 1
    return knots[:count]
