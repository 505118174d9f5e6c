"""A network with one hidden layer, so that changing one feature is one pass over the hidden units.

The compiled functions process LANES hidden units at a time, and index arrays as if flattened.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit, jit_inline
from stride_anova._jit.simd import LANES, clamp, load, splat, store, sum_lanes
from stride_anova._typing import Array, Floats
from stride_anova.sampling.surrogate.inputs import InputEncoder, SparseInputs

HIDDEN_UNITS = 6 * LANES


class Weights(NamedTuple):
    """The parameters, in float32. A softmax has an extra class with logit 0, for all the others."""

    hidden: Array  # (n_inputs, HIDDEN_UNITS); the last row is the bias
    output: Array  # (n_outputs, HIDDEN_UNITS)
    output_bias: Array  # (n_outputs,)
    has_softmax: bool


@dataclass(frozen=True)
class Network:
    """Predicts `mean` + `scale` x its raw outputs. Both have shape (n_outputs, 1)."""

    encoder: InputEncoder
    weights: Weights
    mean: Floats
    scale: Floats

    def predict(self, values: Floats) -> Floats:
        """Map encoded `values` (n_features, n_rows) to outputs (n_outputs, n_rows)."""
        return self.mean + self.scale * self._predict_raw(self.encoder.encode(values)).T

    def compute_changes(
        self, values: Floats, replacements: Floats, rows: Array, features: Array
    ) -> Floats:
        """Compute the changes that `ControlVariate` describes. It is fastest for sorted `rows`."""
        indices = np.full(len(values), -1)
        indices[self.encoder.features] = np.arange(len(self.encoder.features))
        base, new = self.encoder.encode(values), self.encoder.encode(replacements)
        outputs = _predict_perturbed(self.weights, base, new, np.array(rows), indices[features])
        return self.scale * (outputs - self._predict_raw(base)[rows]).T

    def _predict_raw(self, inputs: SparseInputs) -> Array:
        rows = np.arange(len(inputs[0]))
        return _predict_perturbed(self.weights, inputs, inputs, rows, np.full(len(rows), -1))


@jit_inline
def apply_activation(preactivation: Any) -> Any:
    """Apply a ReLU that is quadratic on [0, 1]. Its derivative is `clamp`."""
    return clamp(preactivation) * (preactivation - splat(np.float32(0.5)) * clamp(preactivation))


@jit_inline
def get_entry(indices: Array, inputs: Array, row: int, feature: int) -> tuple[int, float, float]:
    """Return one feature's entry of `SparseInputs`."""
    return indices[row, feature], inputs[row, feature, 0], inputs[row, feature, 1]


@jit_inline
def project_entry(hidden: Array, entry: tuple[int, float, float], unit: int) -> Any:
    """Compute what `entry` adds to the preactivations of the LANES hidden units from `unit`."""
    row = entry[0] * HIDDEN_UNITS + unit
    return splat(entry[1]) * load(hidden, row) + splat(entry[2]) * load(hidden, row + HIDDEN_UNITS)


@jit_inline
def apply_hidden_layer(hidden: Array, indices: Array, inputs: Array, row: int, out: Array) -> None:
    """Write the preactivations of `row` to the first HIDDEN_UNITS elements of `out`."""
    for unit in range(0, HIDDEN_UNITS, LANES):
        total = load(hidden, hidden.size - HIDDEN_UNITS + unit)
        for j in range(indices.shape[1]):
            total = total + project_entry(hidden, get_entry(indices, inputs, row, j), unit)
        store(out, unit, total)


@jit_inline
def apply_output_layer(
    output_weights: Array, preactivations: Array, start: int, out: Array, row: int
) -> None:
    """Write the logits of `preactivations.flat[start:]`, without the bias, to `out[row]`."""
    for k in range(len(output_weights)):
        total = splat(np.float32(0))
        for unit in range(0, HIDDEN_UNITS, LANES):
            activation = apply_activation(load(preactivations, start + unit))
            total = total + load(output_weights, k * HIDDEN_UNITS + unit) * activation
        out[row, k] = sum_lanes(total)


@jit
def apply_bias_and_softmax(bias: Array, has_softmax: bool, logits: Array, n_rows: int) -> None:
    """Convert the first `n_rows` rows of `logits` (n, n_outputs) to raw outputs, in place."""
    for i in range(n_rows):
        largest = np.float32(0)
        for k in range(len(bias)):
            logits[i, k] += bias[k]
            largest = max(largest, logits[i, k])
        if has_softmax:
            total = np.exp(-largest) if largest else np.float32(1)
            for k in range(len(bias)):
                logit = logits[i, k]
                logits[i, k] = np.exp(logit - largest) if logit < largest else np.float32(1)
                total += logits[i, k]
            for k in range(len(bias)):
                logits[i, k] /= total


@jit
def _predict_perturbed(
    weights: Weights, base: SparseInputs, replacements: SparseInputs, rows: Array, features: Array
) -> Array:
    """Return the raw outputs (len(rows), n_outputs) of `rows` of `base`, with `features` replaced.

    `features` indexes the encoder's features, and is -1 where no input changes.
    """
    hidden, output_weights, bias, has_softmax = weights
    (indices, inputs), (new_indices, new_inputs) = base, replacements
    preactivations = np.empty((2, HIDDEN_UNITS), np.float32)  # of the base, and perturbed
    outputs = np.empty((len(rows), len(bias)), np.float32)
    for k in range(len(rows)):
        row, j = rows[k], features[k]
        if k == 0 or row != rows[k - 1]:
            apply_hidden_layer(hidden, indices, inputs, row, preactivations)
        if j >= 0:
            old = get_entry(indices, inputs, row, j)
            new = get_entry(new_indices, new_inputs, row, j)
            for unit in range(0, HIDDEN_UNITS, LANES):
                delta = project_entry(hidden, new, unit) - project_entry(hidden, old, unit)
                store(preactivations, HIDDEN_UNITS + unit, load(preactivations, unit) + delta)
        apply_output_layer(output_weights, preactivations, HIDDEN_UNITS * (j >= 0), outputs, k)
    apply_bias_and_softmax(bias, has_softmax, outputs, len(outputs))
    return outputs
