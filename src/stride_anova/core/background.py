"""The background distribution, from which absent features take their values.

Every random draw of background values is a method of `Background`, or one of the compiled
functions at the end of this module.

A draw of whole rows returns row indices. A draw by column returns `source_rows`, an integer array
of shape (n_features, n_samples) whose element [j, i] is the index of the row that supplies feature
j of sample i. So a model receives only values and dtypes that occur in the data.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit, jit_inline
from stride_anova._jit.hashing import draw_integer, draw_uniform, hash_splitmix64
from stride_anova._typing import Array, Floats
from stride_anova.core.background_tails import TailProposal, compute_row_proposal
from stride_anova.core.row_selection import draw_systematic_sample
from stride_anova.table import Feature

MAX_BATCH_ELEMENTS = 2**20
# A category is rare if its frequency is at most RARE_CATEGORY_FREQUENCY, and a number if its tail
# probability is at most RARE_TAIL_PROBABILITY. A point mass has the threshold of a category.
RARE_CATEGORY_FREQUENCY, RARE_TAIL_PROBABILITY = 0.02, 0.0025
MIN_POINT_MASS_ROWS, MIN_POINT_MASS = 3, 0.00149
# The probability that `Background.mix_rows` replaces a value.
REPLACEMENT_PROBABILITY = 0.4


class Ranks(NamedTuple):
    """The ranks of values in the sorted background columns. Each has shape (n_rows, n_features).

    The background values of rank `low` (inclusive) to `high` (exclusive) equal the value.
    `is_rare` is True for a rare category or a tail value, where a fit had little data.
    """

    low: Array
    high: Array
    is_rare: Array
    probability_distinct: Floats  # that a background value differs from the value


class RandomNumbers(NamedTuple):
    """The inputs of `Background.draw_absent_values`, which make it a deterministic function."""

    states: Array  # (n_features, n_samples): hashes, for the values of absent features
    feature_quantiles: Floats  # (n_features, n_samples): for the values that replace the row's
    sample_quantiles: Floats  # (n_samples,): for a whole row, or a tail value


class AbsentValues(NamedTuple):
    """Background values for coalition samples, as source rows, with their importance weights.

    `distinct_rows` is `rows`, or a second draw where the sample has the explained row's value.
    `weights` (n_features, n_samples) multiplies a feature's marginal contribution, and is 0 where
    that is known to be 0. `sample_weights` (n_samples,) multiplies a sample's output.
    """

    rows: Array
    distinct_rows: Array
    weights: Floats
    sample_weights: Floats


class Background:
    """Encoded `values` of shape (n_features, n_rows), with `weights` of shape (n_rows,).

    The weights are equal by default. Absent features come from one whole row if `is_joint`, and
    otherwise from the product of the marginals. `tail_scores` (n_rows,) enables importance sampling
    in the methods that return weights.
    """

    def __init__(
        self,
        values: Floats,
        weights: Floats | None = None,
        tail_scores: Floats | None = None,
        is_joint: bool = False,
    ) -> None:
        self.values, self.tail_scores, self.is_joint = values, tail_scores, is_joint
        self.n_features, self.size = values.shape
        self.weights = np.ones(self.size) if weights is None else weights
        self.probabilities = self.weights / self.weights.sum()
        self.is_weighted = bool(np.ptp(self.weights) > 0)
        self.batch_size = max(1, MAX_BATCH_ELEMENTS // self.n_features)  # in samples

    @cached_property
    def order(self) -> Array:
        """The row indices that sort each feature, of shape (n_features, n_rows)."""
        return _to_sort_keys(self.values).argsort(axis=1, kind="stable").astype(np.int32)

    @cached_property
    def _sorted_keys(self) -> Floats:
        return _to_sort_keys(self.gather_values(self.order))

    @cached_property
    def _row_ranks(self) -> Array:
        """The inverse permutations of `order`."""
        return self.order.argsort(axis=1).astype(np.int32)

    @cached_property
    def _cumulative(self) -> Floats:
        """The probability below each rank, as (n_features, n_rows + 1). Empty if unweighted."""
        if not self.is_weighted:
            return np.empty((self.n_features, 0))
        sums = np.pad(np.cumsum(self.weights[self.order], axis=1), [(0, 0), (1, 0)])
        return sums / sums[:, -1:]

    @cached_property
    def _row_proposal(self) -> Floats:
        scores, probabilities = self.tail_scores, self.probabilities
        return probabilities if scores is None else compute_row_proposal(probabilities, scores)

    @cached_property
    def _tail_proposal(self) -> TailProposal | None:
        if self.tail_scores is None:
            return None
        below, at_most = map(self._compute_cdf, self._search_ranks(self.values))
        tail_probabilities = np.maximum(np.minimum(at_most, 1 - below).T, self.probabilities)
        return TailProposal(self.probabilities, self.tail_scores, tail_probabilities)

    def gather_values(self, source_rows: Array) -> Floats:
        """Return the encoded values of samples, of shape (n_features, n_samples)."""
        return np.take_along_axis(self.values, source_rows, axis=1)

    def find_ranks(self, values: Floats, features: Sequence[Feature]) -> Ranks:
        """Rank encoded `values` of shape (n_features, n_rows) among the background's."""
        low, high = self._search_ranks(values)
        missing_ranks, _ = self._search_ranks(np.full((self.n_features, 1), np.nan))
        below, at_most, observed = map(self._compute_cdf, (low, high, missing_ranks))
        is_category = np.isnan(values.T) | [bool(feature.categories) for feature in features]
        masses = np.where(is_category, at_most - below, np.minimum(at_most, observed - below))
        is_category |= (high - low >= MIN_POINT_MASS_ROWS) & (at_most - below >= MIN_POINT_MASS)
        thresholds = np.where(is_category, RARE_CATEGORY_FREQUENCY, RARE_TAIL_PROBABILITY)
        is_rare = masses <= thresholds + 1e-12
        # A quantized group gives the same code to different rows, so equal codes are not ties.
        is_quantized = np.array([bool(getattr(feature, "quantiles", ())) for feature in features])
        high, distinct = np.where(is_quantized, low, high), 1 - (at_most - below) * ~is_quantized
        return Ranks(low, high, is_rare & ~is_quantized, distinct)

    def _search_ranks(self, values: Floats) -> tuple[Array, Array]:
        """Return `Ranks.low` and `Ranks.high` of `values` (n_features, n_rows)."""
        pairs = list(zip(self._sorted_keys, _to_sort_keys(values), strict=True))
        low = np.column_stack([column.searchsorted(keys, "left") for column, keys in pairs])
        high = np.column_stack([column.searchsorted(keys, "right") for column, keys in pairs])
        return low, high

    def _compute_cdf(self, ranks: Array) -> Floats:
        """Compute the probability below `ranks`, of shape (n_rows, n_features)."""
        if not self.is_weighted:
            return ranks / self.size
        return np.take_along_axis(self._cumulative.T, ranks, axis=0)

    def shuffle_rows(self, rng: np.random.Generator) -> Array:
        """Return all row indices in random order."""
        return rng.permutation(self.size).astype(np.int32)

    def draw_rows(
        self, rows: Array, count: int, rng: np.random.Generator, weights: Floats | None = None
    ) -> Array:
        """Draw `count` whole rows from the indices `rows`, by systematic sampling.

        `weights` of shape (n_rows,) replaces the background's weights, for importance sampling.
        """
        weights = self.probabilities if weights is None else weights
        return draw_systematic_sample(rows, weights, count, rng)

    def draw_latin_hypercube(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the source rows of a Latin hypercube sample of the product of the marginals."""
        strata = rng.permuted(np.tile(np.arange(count), (self.n_features, 1)), axis=1)
        points = strata + rng.random(strata.shape)
        if self.is_weighted:
            ranks = np.array(list(map(np.searchsorted, self._cumulative[:, 1:-1], points / count)))
        else:
            ranks = (points * (self.size / count)).astype(np.intp)
        return np.take_along_axis(self.order, ranks, axis=1)

    def draw_weighted_samples(self, count: int, rng: np.random.Generator) -> tuple[Array, Floats]:
        """Draw samples in which every feature is absent, as source rows and importance weights."""
        if self.is_joint:
            return self._select_whole_rows((np.arange(count) + rng.random(count)) / count)
        source_rows = self.draw_latin_hypercube(count, rng)
        if (proposal := self._tail_proposal) is None:
            return source_rows, np.ones(count)
        proposal.insert_tail_values((np.arange(count) + rng.random(count)) / count, source_rows)
        return source_rows, 1 / (1 + proposal.compute_density_terms(source_rows).sum(axis=0))

    def draw_absent_values(
        self, in_coalition: Array, rows: Array, ranks: Ranks, numbers: RandomNumbers
    ) -> AbsentValues:
        """Complete the coalitions `in_coalition` (n_features, n_samples) of `rows` of `ranks`."""
        if self.is_joint:
            drawn, sample_weights = self._select_whole_rows(numbers.sample_quantiles)
            drawn_ranks = self._row_ranks[:, drawn[0]]
            is_distinct = (drawn_ranks < ranks.low[rows].T) | (drawn_ranks >= ranks.high[rows].T)
            return AbsentValues(drawn, drawn, is_distinct * sample_weights, sample_weights)
        tables = self.order, self._cumulative
        drawn, distinct = _draw_by_column(in_coalition, rows, ranks, numbers, *tables)
        weights = ranks.probability_distinct[rows].T
        if (proposal := self._tail_proposal) is None:
            return AbsentValues(drawn, distinct, weights, np.ones(len(rows)))
        proposal.insert_tail_values(numbers.sample_quantiles, drawn, distinct)
        terms = proposal.compute_density_terms(drawn) * ~in_coalition
        sample_ratios = 1 + terms.sum(axis=0)
        ratios = sample_ratios - terms + proposal.compute_density_terms(distinct, weights)
        return AbsentValues(drawn, distinct, weights / ratios, 1 / sample_ratios)

    def _select_whole_rows(self, quantiles: Floats) -> tuple[Array, Floats]:
        """Return the source rows at `quantiles` of the proposal, and their importance weights."""
        rows = np.cumsum(self._row_proposal)[:-1].searchsorted(quantiles, "right")
        source_rows = np.tile(rows.astype(np.int32), (self.n_features, 1))
        return source_rows, self.probabilities[rows] / self._row_proposal[rows]

    def draw_coalition_samples(self, count: int, rng: np.random.Generator) -> Array:
        """Draw source rows that take a random coalition from one row, and the rest as absent.

        Each sample has its own inclusion probability, which is uniform on [0, 1).
        """

        def draw_indices(*shape: int) -> Array:
            if self.is_weighted:
                return rng.choice(self.size, shape, p=self.probabilities).astype(np.int32)
            return rng.integers(self.size, size=shape, dtype=np.int32)

        source_rows, base_rows = (
            draw_indices(1 if self.is_joint else self.n_features, count),
            draw_indices(count),
        )
        return np.where(
            rng.random((self.n_features, count)) < rng.random(count), base_rows, source_rows
        )

    def mix_rows(self, rows: Array, replacement_rows: Array, rng: np.random.Generator) -> Array:
        """Draw the source rows of copies of `rows`, with some values from `replacement_rows`.

        Samples with an odd index draw a replacement for each column. The others use one whole
        row for all columns, which keeps them closer to the data.
        """
        element_count = self.n_features * len(rows)
        bits = rng.bit_generator.random_raw((element_count + 1) // 2).view(np.uint32)
        return _mix_rows(rows, replacement_rows, bits[:element_count].reshape(self.n_features, -1))

    def stratify_columns(self, count: int) -> Array:
        """Return the source rows of `count` evenly spaced weighted quantiles of each feature."""
        quantiles = (np.arange(count) + 0.5) / count * self.weights.sum()
        orders = map(np.argsort, self.values)
        rows = [order[np.cumsum(self.weights[order]).searchsorted(quantiles)] for order in orders]
        return np.array(rows, np.int32)


def _to_sort_keys(values: Floats) -> Floats:
    """Separate -0.0, which encodes a stored zero of a sparse matrix, from an absent entry's 0.0."""
    return np.where((values == 0) & np.signbit(values), -np.finfo(float).tiny, values)


@jit
def _mix_rows(rows: Array, replacement_rows: Array, bits: Array) -> Array:
    """Use the low byte of `bits` to decide whether to replace, and the high bits for the row."""
    source_rows = np.empty(bits.shape, np.int32)
    threshold, count = np.uint32(REPLACEMENT_PROBABILITY * 256), np.uint64(len(replacement_rows))
    for j in range(len(bits)):
        for i in range(len(rows)):
            row = replacement_rows[(np.uint64(bits[j if i % 2 else 0, i]) * count) >> np.uint64(32)]
            source_rows[j, i] = row if bits[j, i] & np.uint32(255) < threshold else rows[i]
    return source_rows


@jit
def _draw_by_column(
    in_coalition: Array, rows: Array, ranks: Ranks, numbers: RandomNumbers, order: Array,
    cumulative: Floats,
) -> tuple[Array, Array]:  # fmt: skip
    """Draw `AbsentValues.rows` and `distinct_rows`. `cumulative` is empty for equal weights."""
    (n_features, size), is_weighted = order.shape, cumulative.size > 0
    lows, highs, (states, quantiles, _) = ranks.low, ranks.high, numbers
    drawn, distinct = np.empty(states.shape, np.int32), np.empty(states.shape, np.int32)
    for j in range(n_features):
        cdf = cumulative[j]
        boundaries = cdf[1:-1]
        for i, row in enumerate(rows):
            low, high = lows[row, j], highs[row, j]
            if is_weighted:
                rank = np.searchsorted(boundaries, draw_uniform(hash_splitmix64(~states[j, i])))
            else:
                rank = np.int64(draw_integer(states[j, i], size))
            drawn[j, i] = order[j, rank]
            if in_coalition[j, i] or low <= rank < high:
                if is_weighted:
                    tie_mass = cdf[high] - cdf[low]
                    point = quantiles[j, i] * (1 - tie_mass)
                    rank = np.searchsorted(boundaries, point + tie_mass * (point >= cdf[low]))
                else:
                    rank = np.int64(select_distinct_rank(quantiles[j, i], size, low, high))
            distinct[j, i] = order[j, rank]
    return drawn, distinct


@jit_inline
def select_distinct_rank(quantile: float, row_count: int, low: int, high: int) -> int:
    """Return the rank at `quantile` of one sorted column, excluding the ties in [low, high)."""
    rank = int(quantile * (row_count - (high - low)))
    return min(rank + (high - low) * (rank >= low), row_count - 1)


@jit
def draw_latin_hypercube_ranks(state: np.uint64, row_count: int, ranks: Array) -> np.uint64:
    """Fill `ranks` (n_features, n_samples) with a Latin hypercube, and return the next state."""
    stratum_size = row_count / ranks.shape[1]
    for j in range(len(ranks)):
        for stratum in range(ranks.shape[1]):  # an inside-out Fisher-Yates shuffle
            state = hash_splitmix64(state)
            index = draw_integer(state, stratum + 1)
            ranks[j, stratum] = ranks[j, index]
            ranks[j, index] = int((stratum + draw_uniform(state)) * stratum_size)
    return state
