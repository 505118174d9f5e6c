"""Split work on pairs of rows into blocks that fit in memory, and tiles that fit in the cache."""

from collections.abc import Iterator

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak import loops

BLOCK_ELEMENTS = 2**21  # of a covariance matrix, held in memory at once
TILE_ELEMENTS = 16_000  # of a matrix that is processed at once, so that it fits in the CPU cache
_TILE_WIDTH = 256  # rows in a tile, chosen so that their terms fit in the CPU cache

KernelTerms = Floats  # from `precompute_terms`, of shape (n_features, FIELD_COUNT, n_rows)


def compute_covariance(left: KernelTerms, right: KernelTerms, variances: Floats) -> Floats:
    """Compute K = the sum over r of variances[r] * e_r, of shape (n_left_rows, n_right_rows)."""
    rows, matrix = to_row_major(left), np.empty((left.shape[2], right.shape[2]))
    for start, tile in iterate_tiles(right):
        loops.fill_covariance(rows, tile, variances, False, start, matrix)
    return matrix


def slice_rows(row_count: int, row_size: int, max_elements: int) -> Iterator[slice]:
    """Split the rows of a matrix into consecutive slices of about `max_elements` elements."""
    step = max(1, max_elements // row_size)
    return (slice(start, start + step) for start in range(0, row_count, step))


def to_row_major(terms: KernelTerms) -> Floats:
    """Transpose to the shape (n_rows, n_features, FIELD_COUNT)."""
    return np.ascontiguousarray(terms.transpose(2, 0, 1))


def iterate_tiles(terms: KernelTerms) -> Iterator[tuple[int, KernelTerms]]:
    """Yield the first row index and a contiguous copy of each tile."""
    for start in range(0, terms.shape[2], _TILE_WIDTH):
        yield start, np.ascontiguousarray(terms[:, :, start : start + _TILE_WIDTH])
