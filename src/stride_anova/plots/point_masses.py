"""Find point masses, the values that many rows share, and give each an interval of the axis."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from stride_anova._typing import Floats

# A point mass has at least this fraction of the rows, and this many.
MIN_FRACTION, MIN_ROW_COUNT = 0.03, 8
# Below this fraction, it also has this many times the median row count of the values near it, so
# that the most frequent values of a smooth distribution of counts are not point masses.
LARGE_FRACTION, MIN_RATIO = 0.1, 5
# The width of one point mass, and of all together at most, as fractions of the feature's range.
WIDTH, MAX_TOTAL_WIDTH = 0.05, 0.4


def find_point_masses(samples: Sequence[Floats]) -> dict[float, float]:
    """Map each point mass of any of `samples`, in ascending order, to its largest fraction."""
    fractions: dict[float, float] = {}
    for sample in samples:
        values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        for index in np.flatnonzero(counts >= max(MIN_FRACTION * len(sample), MIN_ROW_COUNT)):
            value, fraction = float(values[index]), float(counts[index] / len(sample))
            radius = WIDTH / 2 * np.ptp(np.nanquantile(sample, [0.01, 0.99]))
            nearby = counts[(np.abs(values - value) <= radius) & (values != value)]
            median_count = np.median(nearby) if len(nearby) else 0
            if fraction >= LARGE_FRACTION or counts[index] >= MIN_RATIO * median_count:
                fractions[value] = max(fraction, fractions.get(value, 0))
    return dict(sorted(fractions.items()))


def compute_intervals(masses: Floats, other_values: Floats, extent: float) -> Floats:
    """Compute disjoint intervals (n_masses, 2) for the sorted `masses`, in a range of `extent`.

    All have the same width. A run of adjacent intervals is centered on its masses. It moves to one
    side of them if it then covers less than half as many `other_values`, as at an end of the range.
    """
    width = extent * min(WIDTH, MAX_TOTAL_WIDTH / len(masses))
    offsets = width * np.arange(len(masses))
    regression = isotonic_regression(masses - offsets)
    starts = regression.x + offsets - width / 2
    for first, end in pairwise(regression.blocks):
        length = width * (end - first)
        min_start = starts[first - 1] + width if first else -np.inf
        max_start = starts[end] - length if end < len(masses) else np.inf
        candidates = np.array([starts[first], masses[end - 1] - length, masses[first]])
        lows = candidates.clip(min_start, max_start)
        counts = [np.sum((other_values > low) & (other_values < low + length)) for low in lows]
        starts[first:end] += lows[np.argmin(np.multiply(counts, [1, 2, 2]))] - starts[first]
    return starts[:, None] + np.array([0, width])
