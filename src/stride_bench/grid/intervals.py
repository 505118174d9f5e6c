"""Estimates over seeds, with 95% intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """With one seed there is no interval, and `low` and `high` are NaN."""

    value: float
    low: float
    high: float

    def exponentiate(self) -> "Estimate":
        return Estimate(*np.exp(self))


def estimate_mean_of_means(groups: Sequence[np.ndarray]) -> Estimate:
    """Student's interval for one group. For several, Welch's, with the groups treated as fixed."""
    value = float(np.mean([group.mean() for group in groups]))
    sizes = np.array([len(group) for group in groups])
    if sizes.min() < 2:
        return Estimate(value, np.nan, np.nan)
    variances = np.array([group.var(ddof=1) for group in groups]) / sizes
    total_variance = variances.sum()
    degrees_of_freedom = (
        1 / (np.square(variances / total_variance) / (sizes - 1)).sum() if total_variance > 0 else 1
    )
    return _make_interval(value, np.sqrt(total_variance) / len(groups), degrees_of_freedom)


def estimate_statistic(values: np.ndarray, statistic: Callable[[np.ndarray], float]) -> Estimate:
    """Apply `statistic` to the row means of (n_datasets, n_seeds) values. Jackknife interval."""
    value, seed_count = float(statistic(values.mean(axis=1))), values.shape[1]
    if seed_count < 2:
        return Estimate(value, np.nan, np.nan)
    leave_one_out = [
        statistic(np.delete(values, seed, axis=1).mean(axis=1)) for seed in range(seed_count)
    ]
    return _make_interval(value, np.sqrt((seed_count - 1) * np.var(leave_one_out)), seed_count - 1)


def _make_interval(value: float, standard_error: float, degrees_of_freedom: float) -> Estimate:
    half_width = stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * standard_error
    return Estimate(value, value - half_width, value + half_width)
