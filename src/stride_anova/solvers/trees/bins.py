"""Discretize each column into bins: the intervals between its split thresholds.

Bin 0 holds missing values. Any other value is in bin 1 plus the number of edges below it.

Compiled code takes bin indices as *tiles*: an int32 array of shape (n_tiles, n_columns, LANES), in
which each tile holds LANES consecutive rows. The last tile is padded with bin 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stride_anova._jit.decorators import jit_inline, jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned
from stride_anova._typing import Array, Floats
from stride_anova.models.tree_nodes import AT_MOST, BELOW_IN_FLOAT32

MAX_THRESHOLD = 1e300
_EXTRA_MANTISSA_BITS = 29  # of float64 over float32
_FLOAT32_ULP = 1 << _EXTRA_MANTISSA_BITS  # in float64 ULPs
_MIN_FLOAT32_SUBNORMAL = 2.0**-149


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of all columns. Column c has the sorted `edges[offsets[c] : offsets[c + 1]]`.

    With `is_absent_missing`, 0.0 denotes an entry that a sparse matrix does not store, and counts
    as missing. A stored zero is encoded as -0.0.
    """

    offsets: Array
    edges: Floats
    is_absent_missing: bool = False

    @cached_property
    def counts(self) -> Array:
        """The number of bins of each column, including the bin for missing values."""
        return self.offsets[1:] - self.offsets[:-1] + 2

    def get_edges(self, column: int) -> Floats:
        return self.edges[self.offsets[column] : self.offsets[column + 1]]

    def digitize(self, values: Floats) -> Array:
        """Return the bin indices of `values`, of shape (n_columns, n_rows), as tiles."""
        if len(values) != len(self.offsets) - 1:
            raise ValueError(f"Expected {len(self.offsets) - 1} columns, got {len(values)}.")
        if self.is_absent_missing:
            values = np.where((values == 0) & ~np.signbit(values), np.nan, values)
        tiles = allocate_tiles(*values.shape)
        _search_edges(np.ascontiguousarray(values, np.float64), self.offsets, self.edges, tiles)
        return tiles


def allocate_tiles(n_columns: int, n_rows: int) -> Array:
    shape = (-(-n_rows // LANES), n_columns, LANES)
    return allocate_aligned(shape[0] * n_columns * LANES, np.int32).reshape(shape)


def to_tiles(bin_indices: Array) -> Array:
    """Convert an array of shape (n_columns, n_rows) to tiles."""
    tiles = allocate_tiles(*bin_indices.shape)
    padded = np.pad(bin_indices, [(0, 0), (0, -bin_indices.shape[1] % LANES)])
    tiles[:] = padded.reshape(len(bin_indices), -1, LANES).transpose(1, 0, 2)
    return tiles


def from_tiles(tiles: Array, n_rows: int) -> Array:
    """Convert tiles to an array of shape (n_columns, n_rows)."""
    return tiles.transpose(1, 0, 2).reshape(tiles.shape[1], len(tiles) * LANES)[:, :n_rows]


@jit_no_alloc
def _search_edges(values: Array, offsets: Array, edges: Array, tiles: Array) -> None:
    """Fill zeroed `tiles` by branchless binary searches, interleaved over each tile's rows."""
    for column in range(len(values)):
        for tile in range(len(tiles)):
            row = np.uint64(tile * LANES)
            count = np.uint64(LANES if tile < len(tiles) - 1 else values.shape[1] - tile * LANES)
            start, remaining = offsets[column], offsets[column + 1] - offsets[column]
            while remaining:
                step = (remaining + 1) >> 1
                for lane in range(count):
                    index = tiles[tile, column, lane]
                    edge = edges[np.uint64(start + step - 1 + index)]
                    tiles[tile, column, lane] = index + step * (edge < values[column, row + lane])
                remaining >>= 1
            for lane in range(count):
                value = values[column, row + lane]
                tiles[tile, column, lane] += value == value  # NaN stays in bin 0


def build_bins(
    columns: Array, thresholds: Floats, n_columns: int, comparison: str
) -> tuple[Bins, Array]:
    """Build the bins that splits define. `columns` and `thresholds` have shape (n_splits,).

    Also returns, for each split, the last bin whose values satisfy `comparison`.
    """
    thresholds = thresholds.clip(-MAX_THRESHOLD, MAX_THRESHOLD)
    if comparison == AT_MOST:
        order = np.argsort(thresholds)
    else:
        order = np.empty(len(thresholds), np.int64)
        _round_thresholds(thresholds.view(np.int64), int(comparison == BELOW_IN_FLOAT32), order)
        order.sort()
    offsets, last_bins = np.zeros(n_columns + 1, np.int64), np.empty(len(thresholds), np.int32)
    edges, last_edges = np.empty(len(thresholds)), np.full(n_columns, -np.inf)
    _collect_edges(order, columns, thresholds, last_edges, offsets, last_bins, edges)
    edges, ulp = edges[: offsets[-1]], _MIN_FLOAT32_SUBNORMAL
    if comparison != AT_MOST and (is_subnormal := np.abs(edges) < 2**23 * ulp).any():
        multiples = np.floor(edges[is_subnormal] / ulp)
        midpoints = (multiples + 0.5) * ulp
        edges[is_subnormal] = np.where(multiples % 2, np.nextafter(midpoints, -np.inf), midpoints)
    return Bins(offsets, edges), last_bins


@jit_inline
def _to_ordinal(bits: Array) -> Array:
    """Map a float's bits to an integer that sorts as the float does. It is its own inverse."""
    sign = bits >> 63
    return (bits ^ (sign & (2**63 - 1))) - sign


@jit_no_alloc
def _round_thresholds(bits: Array, is_strict: int, sort_keys: Array) -> None:
    """Replace each threshold by the largest float64 that goes left once rounded to float32.

    `sort_keys` sort as the thresholds do and hold the split's index in their low bits, because
    sorting them is several times faster than an argsort.
    """
    for index in range(len(bits)):
        rounded = (_to_ordinal(bits[index]) - is_strict) & -_FLOAT32_ULP
        sort_keys[index] = rounded | index
        is_odd = rounded >> _EXTRA_MANTISSA_BITS & 1  # ties round to the even float32
        bits[index] = _to_ordinal(rounded + _FLOAT32_ULP // 2 - is_odd)


@jit_no_alloc
def _collect_edges(
    order: Array, columns: Array, thresholds: Array, last_edges: Array, offsets: Array,
    last_bins: Array, edges: Array,
) -> None:  # fmt: skip
    """Fill `offsets`, `last_bins` and `edges` from each column's distinct `thresholds`.

    The low bits of `order` are the split indices by ascending threshold.
    """
    for rank in range(len(order)):
        index = np.uint64(order[rank] & _FLOAT32_ULP - 1)
        column = np.uint32(columns[index])
        offsets[column + 1] += thresholds[index] > last_edges[column]
        last_edges[column], last_bins[index] = thresholds[index], offsets[column + 1]
    for k in range(len(last_edges)):
        offsets[k + 1] += offsets[k]
    for k in range(len(thresholds)):
        edges[np.uint64(offsets[np.uint32(columns[k])] + last_bins[k] - 1)] = thresholds[k]
