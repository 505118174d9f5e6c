"""The whole background rows that the interventional measure averages over, as bin indices."""

from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import map_chunks
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE, select_sample_rows
from stride_anova.solvers.trees.bins import Bins, from_tiles
from stride_anova.table.encoded_rows import EncodedRows


class BinnedBackground(NamedTuple):
    """`bin_indices` has shape (n_columns, n_rows). The `weights` are positive and sum to 1."""

    bin_indices: Array
    weights: Floats

    def sample_rows(self) -> "BinnedBackground":
        """Return all rows, or BACKGROUND_SAMPLE_SIZE of them that are drawn with a fixed seed."""
        if len(self.weights) <= BACKGROUND_SAMPLE_SIZE:
            return self
        rows = select_sample_rows(self.weights, np.random.default_rng(0))
        weights = np.full(BACKGROUND_SAMPLE_SIZE, 1 / BACKGROUND_SAMPLE_SIZE)
        return BinnedBackground(self.bin_indices[:, rows], weights)


def bin_background(bins: Bins, rows: EncodedRows, weights: Floats) -> BinnedBackground:
    """Bin every row of positive weight, in the smallest integer dtype that holds its bins."""
    dtype = np.min_scalar_type(bins.counts.max())

    def bin_chunk(chunk: slice) -> Array:
        tiles = bins.digitize(rows.read_chunk(chunk)[-len(bins.counts) :]).astype(dtype)
        return from_tiles(tiles, chunk.stop - chunk.start).compress(weights[chunk] > 0, axis=1)

    bin_indices = np.hstack(list(map_chunks(bin_chunk, rows.chunks)))
    return BinnedBackground(bin_indices, weights[weights > 0] / weights.sum())
