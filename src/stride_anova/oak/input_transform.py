"""Smooth, monotonic transforms from one feature to a standard scale, and their inverses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri

from stride_anova._typing import Floats

_MAX_Z_SCORE = 3.0  # in standard errors, between a transformed value and its normal quantile
_STEPS_PER_KNOT = 64  # of the lookup table
_MARGIN = 0.5  # the table's extent beyond the training range, in transformed units
_MAX_DISTANCE = 1e9  # far above the longest lengthscale


@dataclass(frozen=True)
class Transform:
    """A piecewise linear, increasing lookup table that is constant outside its range.

    It maps `values` to `transformed_values`, both of shape (n_entries,), and NaN to NaN.
    """

    values: Floats
    transformed_values: Floats
    slope: float = 0.0  # transformed units per feature unit, for distances outside the table

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.values, self.transformed_values)

    def compute_outside_distance(self, values: Floats) -> Floats:
        """Compute each value's distance from the table's range, in transformed units; 0 for NaN."""
        distance = np.fmax(np.fmax(self.values[0] - values, values - self.values[-1]), 0)
        with np.errstate(over="ignore"):
            return np.minimum(self.slope * distance, _MAX_DISTANCE)

    def inverse(self, scores: Floats) -> Floats:
        """Map transformed values back to the feature's units."""
        return np.interp(scores, self.transformed_values, self.values)


def apply_transforms(transforms: Sequence[Transform | None], values: Floats) -> Floats:
    """Convert encoded values to the kernels' inputs. Both have shape (n_features, n_rows)."""
    pairs = zip(transforms, values, strict=True)
    return np.array([row if transform is None else transform(row) for transform, row in pairs])


def fit_normal_transform(distinct: Floats, counts: Floats) -> Transform:
    """Fit a transform to N(0, 1), from sorted `distinct` values and their `counts`.

    Interpolating every rank's normal quantile would add sampling noise to a smooth response. So a
    monotone cubic passes through a few knots, and gains more only where its error is significant.
    """
    total = counts.sum()
    cdf = (np.cumsum(counts) - counts / 2) / total
    quantiles = ndtri(cdf)
    standard_error = np.sqrt(2 * np.pi * cdf * (1 - cdf) / total) * np.exp(quantiles**2 / 2)
    knots = np.array([0, len(distinct) - 1])
    while True:
        transform = _interpolate_knots(distinct[knots], quantiles[knots])
        is_inaccurate = np.abs(transform(distinct) - quantiles) > _MAX_Z_SCORE * standard_error
        is_inaccurate[knots] = False
        if not is_inaccurate.any():
            return transform
        intervals = np.unique(np.searchsorted(knots, np.flatnonzero(is_inaccurate)))
        low, high = knots[intervals - 1], knots[intervals]
        midpoints = np.searchsorted(quantiles, (quantiles[low] + quantiles[high]) / 2)
        knots = np.union1d(knots, np.clip(midpoints, low + 1, high - 1))


def fit_standard_transform(distinct: Floats, counts: Floats) -> Transform:
    """Fit the affine transform to mean 0 and variance 1."""
    position = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    position -= np.average(position, weights=counts)
    std = np.sqrt(np.average(position**2, weights=counts))
    return _interpolate_knots(distinct[[0, -1]], position[[0, -1]] / std)


def fit_indicator_transform(distinct: Floats) -> Transform:
    """Map two sorted values to 0 and 1. A constant maps to 0, with its magnitude as the unit."""
    if len(distinct) == 2:
        return Transform(distinct, np.array([0.0, 1.0]), float(1 / (distinct[1] - distinct[0])))
    value = float(distinct[0]) if len(distinct) else 0.0
    return Transform(np.full(2, value), np.zeros(2), 1 / (abs(value) or 1))


def _interpolate_knots(values: Floats, targets: Floats) -> Transform:
    """Tabulate the monotone cubic that maps `values` to `targets`, with a margin at each end."""
    positions = np.linspace(0, len(targets) - 1, (len(targets) - 1) * _STEPS_PER_KNOT + 1)
    grid = np.interp(positions, np.arange(len(targets)), targets)
    curve = np.maximum.accumulate(PchipInterpolator(targets, values)(grid))
    slope = float((targets[-1] - targets[0]) / (values[-1] - values[0]))
    margin = _MARGIN / slope
    return Transform(
        np.r_[curve[0] - margin, curve, curve[-1] + margin],
        np.r_[grid[0] - _MARGIN, grid, grid[-1] + _MARGIN],
        slope,
    )
