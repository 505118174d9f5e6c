"""The paper's base kernels, on knots that are centered and divided by the bandwidth."""

from collections.abc import Callable

import numpy as np

from stride_anova._typing import Array

BANDWIDTH_SAMPLE_SIZE = 200

BASE_KERNELS: dict[str, Callable[[Array, Array], Array]] = {
    "rbf": lambda x, t: np.exp(-0.5 * (x - t) ** 2),
    "laplace": lambda x, t: np.exp(-np.abs(x - t)),
    "poly": lambda x, t: (1 + x * t) ** 3,
}


def compute_median_bandwidth(values: Array) -> float:
    """Return the median nonzero distance between one feature's `values`, or 0 if there is none."""
    sample = values[~np.isnan(values)][:BANDWIDTH_SAMPLE_SIZE]
    distances = np.abs(sample[:, None] - sample)
    distances = distances[distances > 0]
    return float(np.median(distances)) if len(distances) else 0.0


def compute_knot_gram(name: str, knots: Array, values: Array) -> Array:
    """Evaluate the kernel `name` as (n_knots, n_knots), with the bandwidth of `values`."""
    bandwidth = compute_median_bandwidth(values) or np.ptp(knots) or 1.0
    x = (knots - np.median(knots)) / bandwidth
    return BASE_KERNELS[name](x[:, None], x[None, :])
