"""Individual conditional expectation (ICE) curves: the output along one feature's knots."""

from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array
from stride_anova.solvers.kernel.screening import MAX_SQUARED_CHANGE, Screening

# A model is piecewise constant if more than this fraction of the segments that lie between two
# changing segments are flat.
MIN_FLAT_FRACTION = 0.002


class IceCurves(NamedTuple):
    """At point k, the feature `features[k]` has the value `values[k]`.

    The points are the slots on which a row lies, sorted by feature and then by slot. `outputs` has
    shape (n_outputs, n_points, n_curves), in standard deviations.
    """

    features: Array
    values: Array
    outputs: Array

    def is_piecewise_constant(self) -> bool:
        """Detect flat segments between changes, which trees have and clipped functions do not."""
        changes = np.diff(self.outputs[0], axis=0) != 0
        is_between = (self.features[3:] == self.features[:-3])[:, None] & changes[:-2] & changes[2:]
        flat_count = np.count_nonzero(is_between & ~changes[1:-1])
        return bool(flat_count > MIN_FLAT_FRACTION * np.count_nonzero(is_between))

    def has_steps(self) -> bool:
        """Detect a piecewise constant model, or one whose curves change at only a few knots."""
        changes = np.diff(self.outputs[0], axis=0) != 0
        features, is_within = self.features[1:], self.features[1:] == self.features[:-1]
        is_used = is_within & np.isin(features, features[is_within & changes.any(axis=1)])
        is_sparse = 2 * np.count_nonzero(changes[is_used]) < changes[is_used].size
        return bool(is_sparse) or self.is_piecewise_constant()

    def refine_screening(self, importances: Array) -> Screening:
        """Return a screening from the changes between adjacent knots, filling zero importances."""
        starts = np.flatnonzero(self.features[1:] == self.features[:-1])
        squares = np.square(np.diff(self.outputs, axis=1)[:, starts]).mean(axis=(0, 2))
        squares = np.minimum(squares, MAX_SQUARED_CHANGE)
        features = self.features[starts].astype(np.int32)
        # The variance of a linear function with the same total variation.
        variances = np.bincount(features, np.sqrt(squares), len(importances)) ** 2 / 12
        importances = np.where(importances > 0, importances, variances)
        lows, highs = self.values[starts], self.values[starts + 1]
        return Screening(importances, features, lows, highs, squares)
