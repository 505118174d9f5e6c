"""Subsample a weighted table, so that the cost of a fit does not grow with its row count."""

from typing import Any

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import map_chunks, split_rows
from stride_anova.table import Schema, Table
from stride_anova.table.encoded_rows import EncodedRows

MAX_FIT_ROWS = 20_000
BACKGROUND_SAMPLE_SIZE = 2_000
# The largest fraction of a subsample that is reserved for extreme, missing and rare values.
MAX_COVERAGE_FRACTION = 0.25
# A weight below this fraction of the largest vanishes in float32 sums, and is set to zero.
MIN_RELATIVE_WEIGHT = 1e-12


def validate_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Return weights of shape (n_rows,), scaled to a maximum of 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and non-negative.")
    weights = np.where(weights > MIN_RELATIVE_WEIGHT * weights.max(), weights, 0)
    if not weights.any():
        raise ValueError("sample_weight must be positive for at least one row.")
    return weights / weights.max()


def select_fit_rows(
    schema: Schema, table: Table, weights: Floats, max_rows: int, rng: np.random.Generator
) -> tuple[Array | None, Floats]:
    """Return the indices (None for all rows) and weights of a subsample of at most `max_rows`.

    A random sample would miss rare categories and truncate the tails. So it also includes
    *coverage rows*, which hold each feature's minimum, maximum, missing value and categories.
    """
    size, positive_rows = min(MAX_FIT_ROWS, max_rows), np.flatnonzero(weights)
    if len(positive_rows) <= size:
        return None if len(positive_rows) == len(weights) else positive_rows, weights[positive_rows]
    coverage_rows = rng.permutation(_find_coverage_rows(schema, table, weights))
    coverage_rows = coverage_rows[: int(MAX_COVERAGE_FRACTION * size)]
    remaining_weights = weights.copy()
    remaining_weights[coverage_rows] = 0
    sample = _draw_weighted_rows(remaining_weights, size - len(coverage_rows), rng)
    sampled_rows, counts = np.unique(sample, return_counts=True)
    sampled_weights = counts * remaining_weights.sum() / counts.sum()
    rows = np.append(coverage_rows, sampled_rows)
    order = np.argsort(rows)
    return rows[order], np.append(weights[coverage_rows], sampled_weights)[order]


def select_sample_rows(weights: Floats, rng: np.random.Generator) -> Array | slice:
    """Select up to BACKGROUND_SAMPLE_SIZE rows that represent weighted rows with equal weights."""
    if np.ptp(weights) > 0:
        return _draw_weighted_rows(weights, BACKGROUND_SAMPLE_SIZE, rng)
    if len(weights) <= BACKGROUND_SAMPLE_SIZE:
        return slice(None)
    return np.sort(rng.permutation(len(weights))[:BACKGROUND_SAMPLE_SIZE])


def sample_background(rows: EncodedRows, weights: Floats) -> Floats:
    """Sample rows for plots. No exact result depends on them, so the seed is fixed."""
    if rows.n_rows <= BACKGROUND_SAMPLE_SIZE and weights.min() == 1:
        return rows.read_all()
    selected = select_sample_rows(weights, np.random.default_rng(0))
    return rows.take_rows(np.sort(np.arange(rows.n_rows)[selected]))


def draw_systematic_sample(
    rows: Array, weights: Floats, count: int, rng: np.random.Generator
) -> Array:
    """Draw `count` of the indices `rows` in proportion to `weights[rows]`, in random order.

    The number of times that a row is drawn differs from its expectation by less than 1.
    """
    if not count:
        return rows[:0]
    cumulative = np.cumsum(weights[rows])
    points = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(rows[np.searchsorted(cumulative[:-1], points)])


def _draw_weighted_rows(weights: Floats, count: int, rng: np.random.Generator) -> Array:
    return draw_systematic_sample(rng.permutation(np.flatnonzero(weights)), weights, count, rng)


def _find_coverage_rows(schema: Schema, table: Table, weights: Floats) -> Array:
    category_counts = schema.common_category_counts

    def search_chunk(chunk: slice) -> tuple[Array, Array]:
        values = schema.encode(table.take_rows(chunk))[: len(category_counts)]
        rows, scores = _score_coverage_rows(values, weights[chunk], category_counts)
        return rows + chunk.start, scores

    results = map_chunks(search_chunk, split_rows(table.n_rows, len(category_counts)))
    rows, scores = map(np.array, zip(*results, strict=True))
    best_rows = rows[scores.argmax(axis=0), np.arange(rows.shape[1])]
    return np.unique(best_rows[np.isfinite(scores.max(axis=0))])


@jit
def _score_coverage_rows(
    values: Array, weights: Array, category_counts: Array
) -> tuple[Array, Array]:
    """Find a row for each feature's minimum, maximum, missing value and categories, in that order.

    Returns the row indices, and scores by which to compare chunks: -inf where there is no row.
    """
    size = 3 * len(values) + category_counts.sum()
    rows, scores = np.zeros(size, np.int64), np.full(size, -np.inf)
    start = 0
    for j in range(len(values)):
        column, is_numeric, low, high = values[j], category_counts[j] == 0, np.inf, -np.inf
        for i in range(len(weights)):
            value = column[i]
            if ((low <= value) & (value <= high) & is_numeric) or weights[i] == 0:
                continue
            if np.isnan(value):
                rows[start + 2], scores[start + 2] = i, 0
            elif 0 <= value < category_counts[j]:
                rows[start + 3 + int(value)], scores[start + 3 + int(value)] = i, 0
            else:
                if value < low:
                    low, rows[start], scores[start] = value, i, -value
                if value > high:
                    high, rows[start + 1], scores[start + 1] = value, i, value
        start += 3 + category_counts[j]
    return rows, scores
