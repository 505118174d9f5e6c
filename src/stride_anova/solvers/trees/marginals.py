"""Each feature's discrete distribution over the background rows, at the resolution of the bins."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES
from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import map_chunks
from stride_anova.solvers.trees.bins import Bins, from_tiles


class Marginals(NamedTuple):
    """The distributions of all features, each over its *support points*.

    A feature with one column has a support point for each bin. A *group*, which is a feature with
    several columns, has one for each combination of their bins that occurs in the background.

    Feature j's support points have the probabilities `weights[offsets[j] : offsets[j + 1]]`.
    Column c belongs to the feature `column_features[c]`, and column j is the first of feature j.
    At its feature's support point k, column c has the bin `bin_indices[bin_offsets[c] + k]`.
    """

    column_features: Array
    offsets: Array
    weights: Floats
    bin_offsets: Array
    bin_indices: Array
    n_background_rows: int

    @property
    def n_features(self) -> int:
        return len(self.offsets) - 1

    @property
    def is_group(self) -> Array:
        return np.bincount(self.column_features) > 1

    def get_weights(self, feature: int) -> Floats:
        return self.weights[self.offsets[feature] : self.offsets[feature + 1]]

    def compute_cdfs(self) -> list[Floats]:
        """Return each feature's cumulative distribution function at its support points."""
        sums = [np.cumsum(self.get_weights(feature)) for feature in range(self.n_features)]
        return [cumulative / cumulative[-1] for cumulative in sums]


def compute_marginals(
    bins: Bins,
    column_features: Array,
    read_values: Callable[[slice], Floats],
    chunks: Sequence[slice],
    row_weights: Floats,
) -> Marginals:
    """Compute weighted histograms of the background, one chunk of rows at a time.

    The last rows of `read_values(chunk)` are the columns of `bins`, each of shape (n_chunk_rows,).
    """
    counts, n_features = bins.counts, int(column_features.max()) + 1
    column_offsets = np.append(0, np.cumsum(counts))
    groups = {
        feature: np.flatnonzero(column_features == feature)
        for feature in dict.fromkeys(column_features[n_features:].tolist())
    }

    def compute_histograms(chunk: slice) -> tuple[Floats, list[tuple[Array, Floats]]]:
        tiles, weights = bins.digitize(read_values(chunk)[-len(counts) :]), row_weights[chunk]
        histogram = np.zeros(column_offsets[-1])
        _add_to_histogram(tiles, weights, column_offsets, histogram)
        combinations = (from_tiles(tiles[:, columns], len(weights)) for columns in groups.values())
        return histogram, [_merge_duplicates(indices, weights) for indices in combinations]

    histogram, joint_histograms = np.zeros(column_offsets[-1]), []
    for chunk_histogram, joint_histogram in map_chunks(compute_histograms, chunks):
        histogram += chunk_histogram
        joint_histograms.append(joint_histogram)
    total_weight, offsets = histogram[: counts[0]].sum(), column_offsets[: n_features + 1]
    # All single-column features share the first segment, in which support point k is bin k.
    segments, bin_offsets = [np.arange(counts.max(), dtype=np.int32)], np.zeros_like(counts)
    if groups:
        weights, size = np.split(histogram[: offsets[-1]], offsets[1:-1]), len(segments[0])
        for index, (feature, columns) in enumerate(groups.items()):
            by_chunk = zip(*(joint[index] for joint in joint_histograms), strict=True)
            points, weights[feature] = _merge_duplicates(*map(np.hstack, by_chunk))
            bin_offsets[columns] = size + points.shape[1] * np.arange(len(columns))
            segments.append(points.ravel())
            size += points.size
        offsets, histogram = np.cumsum([0, *map(len, weights)]), np.concatenate(weights)
    histogram, indices = histogram / total_weight, np.concatenate(segments)
    return Marginals(column_features, offsets, histogram, bin_offsets, indices, len(row_weights))


def _merge_duplicates(combinations: Array, weights: Floats) -> tuple[Array, Floats]:
    """Return the distinct, sorted `combinations` (n_columns, n_rows) and their total weights."""
    order = np.lexsort(combinations[::-1])
    combinations = combinations[:, order]
    starts = np.flatnonzero(np.append(True, np.diff(combinations).any(axis=0)))
    return combinations[:, starts], np.add.reduceat(weights[order], starts)


@jit_no_alloc
def _add_to_histogram(tiles: Array, weights: Array, offsets: Array, histogram: Array) -> None:
    for row in range(len(weights)):
        tile, lane, weight = np.uint64(row // LANES), np.uint64(row % LANES), weights[row]
        for column in range(tiles.shape[1]):
            histogram[np.uint64(offsets[column] + tiles[tile, column, lane])] += weight
