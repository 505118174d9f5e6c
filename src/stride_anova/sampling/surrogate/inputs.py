"""Convert feature values to the network's inputs.

A numeric feature has two inputs: its z-score, and the centered square of that. Categories and
missing values are one-hot. So a value sets at most two adjacent inputs, and is stored sparsely as
the first one's index and two input values.
"""

from dataclasses import dataclass

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array, Floats

# Training time is quadratic in the number of inputs, so the least important features are dropped.
MAX_INPUTS, MAX_CATEGORIES = 256, 32
# The fraction of a feature's values at each end that is winsorized when computing its scale.
WINSORIZED_FRACTION = 0.001
# Z-scores are clipped to this multiple of the winsorized range, which bounds the network's outputs.
CLIP_RANGE_FACTOR = 3.0

# Indices of shape (n_rows, n_encoded_features), and values with an additional axis of length 2.
SparseInputs = tuple[Array, Array]


@dataclass(frozen=True)
class InputEncoder:
    """The feature `features[j]` has the inputs `offsets[j]` to `offsets[j + 1]`.

    A final input is the constant 1. Row j of `scalings` is the result of `_compute_scaling`.
    """

    features: Array
    offsets: Array
    category_counts: Array
    scalings: Floats

    @classmethod
    def from_values(cls, values: Floats, category_counts: Array, features: Array) -> "InputEncoder":
        """Fit to background `values` (n_features, n_rows), using `features` up to MAX_INPUTS."""
        counts = np.minimum(category_counts[features], MAX_CATEGORIES)
        scalings = np.array([_compute_scaling(values[feature]) for feature in features])
        has_square, has_missing = scalings[:, -2] > 0, scalings[:, -1] > 0
        stops = np.cumsum(np.where(counts > 0, counts, 1 + has_square) + has_missing)
        size = np.searchsorted(stops, MAX_INPUTS, "right")
        return cls(features[:size], np.append(0, stops[:size]), counts[:size], scalings[:size])

    @property
    def n_inputs(self) -> int:
        return int(self.offsets[-1]) + 1

    @property
    def square_indices(self) -> Array:
        """The indices of the inputs that are squared z-scores."""
        return self.offsets[:-1][(self.category_counts == 0) & (self.scalings[:, -2] > 0)] + 1

    def encode(self, values: Floats) -> SparseInputs:
        """Convert `values` of shape (n_features, n_rows), which has all the model's features."""
        values = np.require(values, np.float64, ["C", "W"])
        return _encode_inputs(
            values, self.features, self.offsets, self.category_counts, self.scalings
        )


def _compute_scaling(values: Floats) -> tuple[float, ...]:
    """Return one feature's mean, std, z-score bounds, weight of the square, and has_missing."""
    finite = np.sort(values[np.isfinite(values)])
    has_missing = float(np.isnan(values).any())
    if len(finite) < 2 or finite[0] == finite[-1]:
        return 0, 1, 0, 0, 0, has_missing
    tail_size = int(np.ceil(WINSORIZED_FRACTION * len(finite)))
    tail_size *= finite[tail_size] < finite[-1 - tail_size]
    low, span = finite[tail_size], finite[-1 - tail_size] - finite[tail_size]
    normalized = np.clip((finite - low) / span, 0, 1)
    mean, std = normalized.mean(), normalized.std()
    squares = np.square((normalized - mean) / std)
    # The square of a binary feature is collinear with its z-score.
    square_weight = 1 / max(squares.std(), 0.5) if len(np.unique(normalized)) > 2 else 0
    bounds = CLIP_RANGE_FACTOR * -mean / std, CLIP_RANGE_FACTOR * (1 - mean) / std
    return low + mean * span, std * span, *bounds, square_weight, has_missing


@jit
def _encode_inputs(
    values: Array, features: Array, offsets: Array, category_counts: Array, scalings: Array
) -> SparseInputs:
    indices = np.empty((values.shape[1], len(features)), np.int32)
    inputs = np.zeros((values.shape[1], len(features), 2), np.float32)
    for j, feature in enumerate(features):
        mean, std, low, high, square_weight, has_missing = scalings[j]
        for i, value in enumerate(values[feature]):
            indices[i, j] = offsets[j]
            if np.isnan(value):
                indices[i, j], inputs[i, j, 0] = offsets[j + 1] - 1, has_missing
            elif not category_counts[j]:
                z_score = min(max((value - mean) / std, low), high)
                inputs[i, j, 0], inputs[i, j, 1] = z_score, (z_score**2 - 1) * square_weight
            elif 0 <= value < category_counts[j]:
                indices[i, j], inputs[i, j, 0] = offsets[j] + int(value), 1
    return indices, inputs
