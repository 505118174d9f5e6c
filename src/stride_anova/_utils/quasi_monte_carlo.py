"""Estimate integrals over the unit cube by randomized quasi-Monte Carlo.

Each replicate is a Kronecker sequence with its own random shift. The seed is fixed, so results
are deterministic, and the variance between replicates gives the standard error.
"""

from collections.abc import Callable, Iterator

import numpy as np

from stride_anova._typing import Array, Floats

REPLICATE_COUNT = 16
MAX_BATCH_ELEMENTS, MAX_BATCH_POINTS = 2**20, 2**13
# Target standard error of a Sobol index. The documented error bound is five times this.
SOBOL_STANDARD_ERROR = 0.002

# Maps points (dimension, points) and their stratum's index to statistics (statistics, points).
Integrand = Callable[[Floats, int], Floats]


def iterate_replicate_means(
    integrand: Integrand, dimension: int, first_count: int, max_count: int, stratum_count: int = 1
) -> Iterator[Floats]:
    """Yield each replicate's running means, of shape (statistics, REPLICATE_COUNT).

    The total point count starts at `first_count`, and doubles while it stays within `max_count`.
    Each stratum gets equally many points, so the means are averages over the strata too.
    """
    increments = np.sqrt(_list_primes(dimension))[:, None, None] % 1
    shifts = np.random.default_rng(0).random((dimension, 1, REPLICATE_COUNT))
    batch_size = max(1, min(MAX_BATCH_POINTS, MAX_BATCH_ELEMENTS // dimension) // REPLICATE_COUNT)
    first_size = max(1, first_count // (REPLICATE_COUNT * stratum_count))
    sums: Floats | float = 0.0
    size = 0  # points evaluated so far, per replicate
    while True:
        stratum_size = size // stratum_count or first_size
        for stratum in range(stratum_count):
            for start in range(0, stratum_size, batch_size):
                indices = size + np.arange(start, min(start + batch_size, stratum_size))
                points = (increments * indices[:, None] + shifts).reshape(dimension, -1)
                points -= np.floor(points)
                statistics = integrand(points, stratum)
                sums = sums + statistics.reshape(-1, len(indices), REPLICATE_COUNT).sum(axis=1)
            size += stratum_size
        yield np.asarray(sums) / size
        if 2 * size * REPLICATE_COUNT > max_count:
            return


def compute_standard_error(replicate_means: Floats) -> Floats:
    """Compute the standard error of the mean over the last axis, of length REPLICATE_COUNT."""
    return np.asarray(replicate_means.std(axis=-1, ddof=1) / np.sqrt(REPLICATE_COUNT))


def compute_ratios(numerators: Floats, denominator: Floats) -> tuple[Floats, Floats]:
    """Compute ratios of means over the replicates, and their delta-method standard errors.

    `numerators` has shape (statistics, replicates), and `denominator` (replicates,). A denominator
    whose mean is not positive gives zeros, with infinite errors.
    """
    if (scale := denominator.mean()) <= 0:
        return np.zeros(len(numerators)), np.full(len(numerators), np.inf)
    ratios = numerators.mean(axis=1) / scale
    return ratios, compute_standard_error((numerators - ratios[:, None] * denominator) / scale)


def _list_primes(count: int) -> Array:
    is_prime = np.ones(20 * count + 20, bool)
    is_prime[:2] = False
    for number in range(2, int(len(is_prime) ** 0.5) + 1):
        is_prime[number * number :: number] = False
    return np.flatnonzero(is_prime)[:count]
