"""Estimate a function's variance in orders 1 to 3 from its values on independent draws.

Each component is tabulated on bins of its features, once from each half of the rows. The halves'
errors are independent, so the inner product of the two tables is an unbiased estimate of the
binned component's variance. Variation within a bin, or among the features left out, is not counted.
"""

from functools import reduce
from itertools import combinations
from math import comb

import numpy as np

from stride_anova._typing import Array, Floats

# For each order from 1, the number of leading features whose subsets are tabulated.
FEATURE_LIMITS = (1000, 96, 24)
# The total size of the tables of one order. The standard error grows with its square root.
MAX_TABLE_ELEMENTS, MAX_BINS = 2**23, 256


def estimate_binned_variances(sorted_values: Floats, ranks: Array, outputs: Floats) -> Floats:
    """Estimate the variance in each order from 1, of shape (len(FEATURE_LIMITS),).

    `sorted_values` (n_features, n_background_rows) is the background with each feature sorted, and
    `ranks` (n_features, n_rows) indexes it. The two halves of the rows must be independent.
    `outputs` (n_rows,) should have a mean near 0.
    """
    background_size, half_size = sorted_values.shape[1], len(outputs) // 2
    first_ranks = np.array([values.searchsorted(values) for values in sorted_values])
    half_indices = np.repeat(np.arange(2, dtype=np.int32), half_size)
    variances = np.zeros(len(FEATURE_LIMITS))
    # Bins are narrowest in the tails, where models tend to change most.
    coordinates = np.arccos(1 - 2 * first_ranks / background_size) / np.pi
    for order, limit in enumerate(FEATURE_LIMITS[: len(ranks)], start=1):
        subset_count = comb(min(len(ranks), limit), order)
        bin_count = min(int((MAX_TABLE_ELEMENTS / subset_count) ** (1 / order)), MAX_BINS)
        bins, probabilities = [], []
        for coordinate, row_ranks in zip(coordinates[:limit], ranks, strict=False):
            has_few_values = len(np.unique(coordinate)) <= bin_count
            keys = coordinate if has_few_values else np.floor(coordinate * bin_count)
            bin_of_rank = np.unique(keys, return_inverse=True)[1]
            bins.append(bin_of_rank.astype(np.uint8)[row_ranks])
            probabilities.append(np.bincount(bin_of_rank) / background_size)
        for subset in combinations(range(len(bins)), order):
            indices = half_indices.copy()
            for feature in subset:
                indices *= len(probabilities[feature])
                indices += bins[feature]
            marginals = [probabilities[feature] for feature in subset]
            joint = reduce(np.multiply.outer, marginals)
            sums = np.bincount(indices, outputs, 2 * joint.size).reshape(2, *joint.shape)
            tables = sums / (half_size * joint)
            for axis, weights in enumerate(marginals, start=1):
                tables -= np.expand_dims(np.tensordot(tables, weights, (axis, 0)), axis)
            variances[order - 1] += np.sum(joint * tables[0] * tables[1])
    return variances
