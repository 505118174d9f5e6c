"""Train the network on the model's outputs.

The hidden layer's optimizer is SOAP (Vyas et al. 2024): Adam in the eigenbases of the gradient's
row and column covariances. Each input also has a learned gain, which decays for an input that the
model ignores, so that it adds no noise.
"""

from collections.abc import Callable

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._jit.simd import LANES, clamp, load, splat, store
from stride_anova._typing import Array, Floats
from stride_anova._utils.blas import limit_blas_threads
from stride_anova.sampling.surrogate.inputs import InputEncoder
from stride_anova.sampling.surrogate.network import (
    HIDDEN_UNITS,
    Network,
    Weights,
    apply_activation,
    apply_bias_and_softmax,
    apply_output_layer,
)

BATCH_SIZE, EPOCHS = 512, 12
LEARNING_RATE, GAIN_RATE_FACTOR, WARMUP_STEPS = 0.02, 3.0, 50
BETA_1, BETA_2, COVARIANCE_DECAY = 0.9, 0.99, 0.92
COVARIANCE_UPDATE_INTERVAL, EIGENBASIS_UPDATE_INTERVAL = 4, 64  # in steps
INITIAL_OUTPUT_STD, INITIAL_SQUARE_GAIN = 0.3, 0.3
PROBABILITY_ATOL = 1e-6
MAX_TARGET_Z_SCORE = 100  # prevents overflow in float32


class Trainer:
    """Trains a network on samples whose source rows index the background's `values`.

    A pilot sample of `outputs` (n_outputs, n_samples) determines the scaling of the targets, and
    whether they are probabilities, for which the network has a softmax.
    """

    def __init__(
        self, encoder: InputEncoder, values: Floats, outputs: Floats, rng: np.random.Generator
    ) -> None:
        self._encoder, self._inputs, self._rng = encoder, encoder.encode(values), rng
        n_outputs, max_sum = len(outputs), outputs.sum(axis=0).max()
        self._has_softmax = bool(outputs.min() >= 0 and max_sum <= 1 + PROBABILITY_ATOL)
        self._mean, self._scale = outputs.mean(1, keepdims=True), outputs.std(1, keepdims=True)
        # The last column of the output layer is its bias.
        std = INITIAL_OUTPUT_STD / HIDDEN_UNITS**0.5
        output = rng.normal(0, std, (n_outputs, HIDDEN_UNITS + 1))
        if self._has_softmax:
            priors = np.maximum(np.append(self._mean, 1 - self._mean.sum()), PROBABILITY_ATOL**2)
            output[:, -1] = np.log(priors[:-1] / priors[-1])
            self._mean, self._scale = np.zeros((n_outputs, 1)), np.ones((n_outputs, 1))
        hidden = rng.normal(0, encoder.n_inputs**-0.5, (encoder.n_inputs, HIDDEN_UNITS))
        hidden[-1] += 0.5  # the center of the activation's quadratic segment
        self._hidden, self._output = hidden.astype(np.float32), output.astype(np.float32)
        self._gains = np.ones((encoder.n_inputs, 1), np.float32)
        self._gains[encoder.square_indices] = INITIAL_SQUARE_GAIN
        self._optimizers = _Soap(self._hidden), _Adam(self._output), _Adam(self._gains)
        self._source_rows = np.empty((0, len(encoder.features)), np.int32)
        self._targets = np.empty((0, n_outputs), np.float32)

    def add_samples(self, source_rows: Array, outputs: Floats) -> None:
        """Add samples in random order, with the model's `outputs` (n_outputs, n_samples)."""
        targets = (outputs - self._mean) / np.where(self._scale > 0, self._scale, 1)
        targets = np.clip(targets, -MAX_TARGET_Z_SCORE, MAX_TARGET_Z_SCORE)
        source_rows = source_rows[self._encoder.features].T
        self._source_rows = np.vstack([self._source_rows, source_rows], dtype=np.int32)
        self._targets = np.vstack([self._targets, targets.T], dtype=np.float32)

    def train_network(self, on_progress: Callable[[int], object]) -> Network:
        """Continue from the current weights for EPOCHS epochs over all samples added so far."""
        source_rows, targets = map(np.ascontiguousarray, (self._source_rows, self._targets))
        count = len(targets)
        starts = self._rng.integers(count - BATCH_SIZE + 1, size=EPOCHS * count // BATCH_SIZE)
        batch = np.empty((BATCH_SIZE, self._encoder.n_inputs), np.float32)
        with limit_blas_threads():
            for step, start in enumerate(starts):
                _densify_inputs(*self._inputs, source_rows[start : start + BATCH_SIZE], batch)
                rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1) * (1 - step / len(starts))
                self._update_weights(batch, targets[start : start + BATCH_SIZE], rate)
                on_progress(BATCH_SIZE)
        return Network(self._encoder, self._get_weights(), self._mean, self._scale)

    def _get_weights(self) -> Weights:
        output, bias = self._output[:, :-1].copy(), self._output[:, -1].copy()
        return Weights(self._hidden * self._gains, output, bias, self._has_softmax)

    def _update_weights(self, batch: Array, targets: Array, rate: float) -> None:
        hidden_optimizer, output_optimizer, gain_optimizer = self._optimizers
        weights = self._get_weights()
        preactivations = batch @ weights.hidden
        output_gradient, errors = _backpropagate_errors(weights, preactivations, targets)
        output_gradient = np.column_stack([output_gradient, errors.sum(axis=0)])
        self._output -= output_optimizer.compute_step(output_gradient, rate)
        gradient = (batch.T @ preactivations) * self._gains
        gain_gradient = np.einsum("pq,pq->p", gradient, self._hidden)[:, None]
        self._gains *= np.exp(-gain_optimizer.compute_step(gain_gradient, GAIN_RATE_FACTOR * rate))
        self._hidden -= hidden_optimizer.compute_step(gradient, rate)


class _Adam:
    def __init__(self, parameters: Array) -> None:
        self._mean, self._square = np.zeros_like(parameters), np.zeros_like(parameters)
        self._step_count = 0

    def compute_step(self, gradient: Array, rate: float) -> Array:
        self._step_count += 1
        corrected_rate = rate * (1 - BETA_2**self._step_count) ** 0.5
        return _compute_adam_step(gradient, self._mean, self._square, corrected_rate)


class _Soap(_Adam):
    def __init__(self, parameters: Array) -> None:
        super().__init__(parameters)
        self._left, self._right = (np.eye(size, dtype=np.float32) for size in parameters.shape)
        self._covariances = [0 * self._left, 0 * self._right]

    def compute_step(self, gradient: Array, rate: float) -> Array:
        if self._step_count % COVARIANCE_UPDATE_INTERVAL == 0:
            for covariance, matrix in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance *= COVARIANCE_DECAY
                covariance += matrix @ matrix.T
        if self._step_count % EIGENBASIS_UPDATE_INTERVAL == 0:
            mean = self._left @ self._mean @ self._right.T
            self._left, self._right = (np.linalg.eigh(matrix)[1] for matrix in self._covariances)
            self._mean = self._left.T @ mean @ self._right
        rotated_step = super().compute_step(self._left.T @ gradient @ self._right, rate)
        return self._left @ rotated_step @ self._right.T


@jit
def _compute_adam_step(gradient: Array, mean: Array, square: Array, rate: float) -> Array:
    """Update the moment estimates `mean` and `square` in place, and return the step."""
    step, step_size = np.empty_like(gradient), np.float32(rate)
    for p in range(len(gradient)):
        for q in range(gradient.shape[1]):
            mean[p, q] += np.float32(1 - BETA_1) * (gradient[p, q] - mean[p, q])
            square[p, q] += np.float32(1 - BETA_2) * (gradient[p, q] ** 2 - square[p, q])
            step[p, q] = step_size * mean[p, q] / (np.sqrt(square[p, q]) + np.float32(1e-9))
    return step


@jit
def _densify_inputs(indices: Array, inputs: Array, source_rows: Array, out: Array) -> None:
    """Write the inputs of `source_rows` (n_samples, n_features) to `out` (n_samples, n_inputs)."""
    out[:] = 0
    for i in range(len(source_rows)):
        for j in range(source_rows.shape[1]):
            row = source_rows[i, j]
            out[i, indices[row, j]] += inputs[row, j, 0]
            out[i, indices[row, j] + 1] += inputs[row, j, 1]
        out[i, -1] = 1


@jit
def _backpropagate_errors(
    weights: Weights, preactivations: Array, targets: Array
) -> tuple[Array, Array]:
    """Overwrite `preactivations` (n_samples, HIDDEN_UNITS) with the loss's gradient in them.

    Returns the gradient in the output weights, and the errors (n_samples, n_outputs). The errors
    are the gradient in the logits, both for the squared error and for a softmax's cross-entropy.
    """
    _, output_weights, bias, has_softmax = weights
    gradient, errors = np.zeros_like(output_weights), np.empty_like(targets)
    for i in range(len(targets)):
        apply_output_layer(output_weights, preactivations, i * HIDDEN_UNITS, errors, i)
    apply_bias_and_softmax(bias, has_softmax, errors, len(errors))
    for i in range(len(targets)):
        for k in range(len(bias)):
            errors[i, k] -= targets[i, k]
        for unit in range(0, HIDDEN_UNITS, LANES):
            value, upstream = load(preactivations, i * HIDDEN_UNITS + unit), splat(np.float32(0))
            for k in range(len(bias)):
                error, index = splat(errors[i, k]), k * HIDDEN_UNITS + unit
                store(gradient, index, load(gradient, index) + error * apply_activation(value))
                upstream = upstream + error * load(output_weights, index)
            store(preactivations, i * HIDDEN_UNITS + unit, upstream * clamp(value))
    return gradient, errors
