"""The surrogate's compiled functions, against NumPy implementations."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.special import softmax

from stride_anova.core.background import Background
from stride_anova.sampling.surrogate.inputs import MAX_INPUTS, InputEncoder
from stride_anova.sampling.surrogate.network import HIDDEN_UNITS, Network, Weights
from stride_anova.sampling.surrogate.permutations import PermutationSampler
from stride_anova.sampling.surrogate.training import _backpropagate_errors

# A numeric feature with a missing value, a categorical one, one that is no input, and a binary one.
VALUES = np.array(
    [[0.5, -1, 2, np.nan, 0.5, 4], [0, 1, 2, 2, 1, 0], [1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 0]]
)
ENCODER = InputEncoder.from_values(VALUES, np.array([0, 3, 0, 0]), np.array([1, 0, 3]))


def compute_raw_outputs(weights, preactivations):
    quadratic = np.maximum(preactivations, 0) ** 2 / 2
    activations = np.where(preactivations > 1, preactivations - 0.5, quadratic)
    logits = activations @ weights.output.T + weights.output_bias
    if not weights.has_softmax:
        return logits
    return softmax(np.c_[logits, 0 * logits[:, 0]], axis=1)[:, :-1]


def predict_with_numpy(network, values):
    indices, inputs = ENCODER.encode(values)
    hidden = network.weights.hidden.astype(float)
    projections = inputs[..., :1] * hidden[indices] + inputs[..., 1:] * hidden[indices + 1]
    raw_outputs = compute_raw_outputs(network.weights, projections.sum(1) + hidden[-1])
    return network.mean + network.scale * raw_outputs.T


@pytest.fixture(params=list(product([1, 3], [False, True])))
def network(request):
    (n_outputs, has_softmax), rng = request.param, np.random.default_rng(0)
    hidden = rng.normal(size=(ENCODER.n_inputs, HIDDEN_UNITS))
    output, bias = rng.normal(0, 0.1, (n_outputs, HIDDEN_UNITS)), rng.normal(size=n_outputs)
    weights = Weights(*(array.astype(np.float32) for array in (hidden, output, bias)), has_softmax)
    return Network(ENCODER, weights, np.ones((n_outputs, 1)), np.ones((n_outputs, 1)))


def test_predictions_and_changes_match_numpy(network):
    base_outputs = predict_with_numpy(network, VALUES)
    np.testing.assert_allclose(network.predict(VALUES), base_outputs, atol=1e-5)
    replacements, (rows, features) = VALUES[:, ::-1], np.nonzero(np.ones((6, 4)))
    perturbed = VALUES[:, rows]
    perturbed[features, np.arange(24)] = replacements[features, rows]
    expected = predict_with_numpy(network, perturbed) - base_outputs[:, rows]
    actual = network.compute_changes(VALUES, replacements, rows, features)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_permutation_sampling_matches_enumerated_shapley_values(network):
    grid, row = np.array(list(product(*VALUES))).T, VALUES[:, [2]]
    expected = np.zeros((len(network.scale), 4))
    for order in permutations(range(4)):
        samples = grid.copy()
        for feature in order:
            previous, samples[feature] = predict_with_numpy(network, samples), row[feature]
            expected[:, feature] += (predict_with_numpy(network, samples) - previous).mean(1) / 24
    seeds = np.arange(100, dtype=np.uint64) * 1000
    sampler = PermutationSampler(network, Background(VALUES))
    actual, variances = sampler.estimate_attributions(row.repeat(100, 1), seeds, np.full(100, 8))
    np.testing.assert_allclose(actual.mean(axis=1), expected, atol=0.01)
    np.testing.assert_allclose(actual.std(axis=1), np.sqrt(variances.mean(axis=1)), rtol=0.3)


def test_gradient_matches_finite_difference(network):
    rng, weights = np.random.default_rng(1), network.weights
    preactivations = rng.normal(size=(5, HIDDEN_UNITS))
    targets = rng.random((5, len(weights.output_bias))) / 3
    direction = rng.normal(size=preactivations.shape)
    weight_direction = rng.normal(size=weights.output.shape)

    def compute_loss(step):
        new_weights = weights._replace(output=weights.output + step * weight_direction)
        outputs = compute_raw_outputs(new_weights, preactivations + step * direction)
        if not weights.has_softmax:
            return np.square(outputs - targets).sum() / 2
        other_class_loss = -(1 - targets.sum(1)) @ np.log(1 - outputs.sum(1))
        return other_class_loss - np.sum(targets * np.log(outputs))

    gradient = preactivations.astype(np.float32)
    weight_gradient, _ = _backpropagate_errors(weights, gradient, targets.astype(np.float32))
    actual = np.sum(gradient * direction) + np.sum(weight_gradient * weight_direction)
    assert actual == pytest.approx((compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6, rel=1e-3)


def test_outlier_is_clipped_and_does_not_affect_scaling():
    values = np.random.default_rng(0).normal(size=(1, 500))
    values[0, 0] = 1e200
    _, inputs = InputEncoder.from_values(values, np.array([0]), np.array([0])).encode(values)
    assert inputs[1:, 0, 0].std() == pytest.approx(1, abs=0.05)
    assert inputs.max() < 100


def test_encoder_keeps_leading_features_up_to_max_inputs():
    values, features = np.random.default_rng(0).normal(size=(300, 20)), np.arange(300)[::-1]
    encoder = InputEncoder.from_values(values, np.zeros(300, int), features)
    assert encoder.features.tolist() == features[: MAX_INPUTS // 2].tolist()
