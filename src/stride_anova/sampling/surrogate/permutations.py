"""Estimate the network's Shapley values by antithetic permutation sampling.

Each permutation starts from a background sample, and adds the explained row's features one at a
time. It is paired with its reverse. The samples of a *block* of permutations form a Latin
hypercube. Blocks are independent, so the variance between them gives the standard error.
"""

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._jit.hashing import draw_integer, hash_splitmix64
from stride_anova._jit.simd import LANES, load, store
from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import map_rows_parallel
from stride_anova.core.background import Background, draw_latin_hypercube_ranks
from stride_anova.sampling.surrogate.inputs import SparseInputs
from stride_anova.sampling.surrogate.network import (
    HIDDEN_UNITS,
    Network,
    Weights,
    apply_bias_and_softmax,
    apply_hidden_layer,
    apply_output_layer,
    get_entry,
    project_entry,
)

BLOCK_SIZE = 64
# The network is bounded, so this many quantiles represent a weighted or large background, and this
# many systematic draws represent weighted whole rows.
MAX_QUANTILES, WEIGHTED_ROW_COUNT = 4_096, 2**15
BLOCK_NANOSECONDS = 80 * BLOCK_SIZE  # approximate, for each feature
# The offsets of the preactivations of a permutation and its reverse, after the explained row's.
FORWARD, REVERSE = HIDDEN_UNITS, 2 * HIDDEN_UNITS


class PermutationSampler:
    def __init__(self, network: Network, background: Background) -> None:
        self._network = network
        self._is_joint = background.is_joint
        self._inputs = network.encoder.encode(background.gather_values(_select_rows(background)))

    def estimate_attributions(
        self, values: Floats, seeds: Array, counts: Array
    ) -> tuple[Floats, Floats]:
        """Estimate the Shapley values of the raw outputs, from `counts[i]` blocks for row i.

        `values` has shape (n_features, n_rows). Returns the estimates and their variances, both of
        shape (n_outputs, n_rows, n_features).
        """
        weights, encoder = self._network.weights, self._network.encoder
        inputs, features, n_outputs = encoder.encode(values), encoder.features, len(weights.output)

        def sample_chunk(rows: slice) -> Floats:
            result = np.zeros((2, rows.stop - rows.start, n_outputs, len(values)))
            for i, row in enumerate(range(rows.start, rows.stop)):
                blocks = np.zeros((counts[row], n_outputs, len(features)))
                _sample_blocks(
                    weights, inputs, row, self._inputs, self._is_joint, seeds[row], blocks
                )
                blocks /= 2 * BLOCK_SIZE
                result[0, i][:, features] = blocks.mean(axis=0)
                result[1, i][:, features] = blocks.var(axis=0, ddof=1) / counts[row]
            return result

        row_cost = int(counts.mean() * len(features) * BLOCK_NANOSECONDS)
        means, variances = map_rows_parallel(sample_chunk, len(seeds), row_cost).swapaxes(1, 2)
        return means, variances


def _select_rows(background: Background) -> Array:
    """Return equally weighted source rows: whole rows, or else sorted columns."""
    if background.is_joint:
        rows = np.arange(background.size)
        if background.is_weighted:
            rows = background.draw_rows(rows, WEIGHTED_ROW_COUNT, np.random.default_rng(0))
        return np.tile(rows, (background.n_features, 1))
    is_reduced = background.is_weighted or background.size > MAX_QUANTILES
    return background.stratify_columns(MAX_QUANTILES) if is_reduced else background.order


@jit
def _sample_blocks(
    weights: Weights, rows: SparseInputs, row: int, background: SparseInputs, is_joint: bool,
    seed: np.uint64, out: Array,
) -> None:  # fmt: skip
    """Add the marginal contributions of `row` to `out` (n_blocks, n_outputs, n_encoded_features).

    `background` has whole rows if `is_joint`, and otherwise sorted columns.
    """
    hidden, output_weights, bias, has_softmax = weights
    (indices, inputs), (background_indices, background_inputs) = rows, background
    n_features, n_background = indices.shape[1], len(background_indices)
    deltas = np.empty((n_features, HIDDEN_UNITS), np.float32)
    sums = np.empty((3, HIDDEN_UNITS), np.float32)  # preactivations
    # Even rows follow the permutation. Odd rows follow its reverse, from the explained row back.
    outputs = np.empty((2 * n_features + 2, len(bias)), np.float32)
    ranks, order = np.zeros((n_features, BLOCK_SIZE), np.int64), np.zeros(n_features, np.int64)
    apply_hidden_layer(hidden, indices, inputs, row, sums)
    for block in range(len(out)):
        state = hash_splitmix64(seed + np.uint64(block))
        state = draw_latin_hypercube_ranks(state, n_background, ranks)
        for sample in range(BLOCK_SIZE):
            n_steps = 0  # the features whose background value differs from the row's
            for unit in range(0, HIDDEN_UNITS, LANES):
                store(sums, FORWARD + unit, load(sums, unit))
                store(sums, REVERSE + unit, load(sums, unit))
            for j in range(n_features):
                new = get_entry(indices, inputs, row, j)
                rank = ranks[0 if is_joint else j, sample]
                old = get_entry(background_indices, background_inputs, rank, j)
                if new != old:
                    for unit in range(0, HIDDEN_UNITS, LANES):
                        delta = project_entry(hidden, new, unit) - project_entry(hidden, old, unit)
                        store(deltas, j * HIDDEN_UNITS + unit, delta)
                        store(sums, FORWARD + unit, load(sums, FORWARD + unit) - delta)
                    state = hash_splitmix64(state)
                    index = draw_integer(state, n_steps + 1)
                    order[n_steps] = order[index]
                    order[index] = j
                    n_steps += 1
            for step in range(n_steps + 1):
                if step:
                    for unit in range(0, HIDDEN_UNITS, LANES):
                        delta = load(deltas, order[step - 1] * HIDDEN_UNITS + unit)
                        store(sums, FORWARD + unit, load(sums, FORWARD + unit) + delta)
                        store(sums, REVERSE + unit, load(sums, REVERSE + unit) - delta)
                apply_output_layer(output_weights, sums, FORWARD, outputs, 2 * step)
                apply_output_layer(output_weights, sums, REVERSE, outputs, 2 * step + 1)
            apply_bias_and_softmax(bias, has_softmax, outputs, 2 * n_steps + 2)
            for step in range(n_steps):
                for k in range(len(bias)):
                    forward = outputs[2 * step + 2, k] - outputs[2 * step, k]
                    reverse = outputs[2 * step + 1, k] - outputs[2 * step + 3, k]
                    out[block, k, order[step]] += forward + reverse
