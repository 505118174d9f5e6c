"""Variances of the posterior mean's components, under the product of the features' measures.

Let L_d hold the integrals of k_d(a, s) k_d(s, b) over s, for all pairs of inducing points a and b.
The variance of subset S is order_variance² * weights' L_S weights, where L_S is the elementwise
product of L_d over the features d in S.

On nearly noiseless data, the terms of that sum cancel and little precision remains. Each L_d has a
factor F_d with L_d = F_d F_d', which turns the variance into a sum of squares. That loses half as
many digits, so it is used unless it exceeds _MAX_FACTOR_COST.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

from stride_anova._typing import Floats, Subset
from stride_anova._utils.blas import limit_blas_threads
from stride_anova.oak.additive_kernel import compute_symmetric_polynomials
from stride_anova.oak.pairwise import BLOCK_ELEMENTS, TILE_ELEMENTS, slice_rows
from stride_anova.oak.posterior_state import PosteriorState

MAX_SUBSETS = 200_000  # up to this many components, all are listed
_MAX_SEARCHED, _MAX_LISTED = 20_000, 1_000  # of subsets, if there are more
_MAX_FACTOR_COST = 3e10  # multiplications


class ComponentVariances:
    """The variances of one fit, each computed when it is first needed."""

    def __init__(self, fit: PosteriorState) -> None:
        self._fit, self._scales = fit, fit.kernel.order_variances**2
        self._max_order = fit.kernel.max_order
        self._features = list(range(len(fit.kernel.features)))
        self.lists_all = self._count_subsets(len(self._features)) <= MAX_SUBSETS

    @cached_property
    @limit_blas_threads()
    def main_effects(self) -> Floats:
        fit = self._fit
        if fit.pooled is None:
            return self._scales[1] * _sum_by_factors(fit.weights, self._factors, 1)
        variances = np.empty(len(self._features))
        for d, kernel in enumerate(fit.kernel.features):  # a pooled term needs quadrature
            nodes, weights = kernel.get_quadrature()
            effect = fit.pooled.compute_mean(d, nodes)
            inducing_terms = kernel.precompute_terms(fit.inducing_points[d])
            for rows in slice_rows(len(nodes), len(fit.weights), BLOCK_ELEMENTS):
                terms = kernel.precompute_terms(nodes[rows])
                covariance = kernel.compute_covariance(terms, inducing_terms)
                effect[rows] += fit.kernel.order_variances[1] * (covariance @ fit.weights)
            variances[d] = weights @ effect**2
        return variances

    @cached_property
    @limit_blas_threads()
    def by_order(self) -> Floats:
        """The total variance of each order from 1 to max_order, including unlisted subsets."""
        cheap, expensive = _split_orders(self._factors, self._max_order)
        totals = np.zeros(self._max_order)
        for order in expensive:  # a subset counts toward each of its features
            totals[order - 1] = self._feature_totals[order - 1].sum() / order
        totals[0] = self.main_effects.sum()
        for order in cheap:
            squares = _sum_by_factors(self._fit.weights, self._factors, order)
            totals[order - 1] = self._scales[order] * squares.sum()
        return totals

    @property
    def by_feature(self) -> Floats:
        """The total variance of the components that contain each feature."""
        return self.main_effects + self._feature_totals[1:].sum(axis=0)

    @cached_property
    @limit_blas_threads()
    def listed(self) -> tuple[list[Subset], Floats]:
        """The listed subsets and their variances, sorted by order and then lexicographically.

        Above MAX_SUBSETS, these are the main effects and the largest interactions among the
        features with the largest interaction variance.
        """
        if self.lists_all:
            return self._compute_subset_variances(self._features)
        count = sum(self._count_subsets(d + 1) <= _MAX_SEARCHED for d in self._features)
        strongest = np.argsort(-self._feature_totals[1:].sum(axis=0), kind="stable")[:count]
        subsets, variances = self._compute_subset_variances(sorted(strongest.tolist()))
        largest = count + np.sort(np.argsort(-variances[count:], kind="stable")[:_MAX_LISTED])
        main_effects: list[Subset] = [(d,) for d in self._features]
        interactions = [subsets[index] for index in largest]
        return main_effects + interactions, np.r_[self.main_effects, variances[largest]]

    def _count_subsets(self, feature_count: int) -> int:
        return sum(comb(feature_count, order) for order in range(1, self._max_order + 1))

    def _compute_subset_variances(self, features: list[int]) -> tuple[list[Subset], Floats]:
        """Return every subset of `features` up to max_order, and its variance."""
        weights, factors = self._fit.weights, [self._factors[d] for d in features]
        cheap, expensive = _split_orders(factors, min(self._max_order, len(features)))
        sums = {order: _sum_by_factors(weights, factors, order) for order in cheap}
        for order in expensive:
            tiles = _iterate_tiles(weights, factors)
            sums[order] = np.maximum(sum(_sum_by_integrals(*tile, order) for tile in tiles), 0)
        orders = sorted(sums)
        subsets = [subset for order in [1, *orders] for subset in combinations(features, order)]
        interactions = [self._scales[order] * sums[order] for order in orders]
        return subsets, np.concatenate([self.main_effects[features], *interactions])

    @cached_property
    @limit_blas_threads()
    def _feature_totals(self) -> Floats:
        """The total variance of the components by order and feature: (n_orders, n_features)."""
        totals = np.zeros((self._max_order, len(self._features)))
        for integrals, pair_weights in _iterate_tiles(self._fit.weights, self._factors):
            polynomials = compute_symmetric_polynomials(integrals, self._max_order - 1)
            polynomials *= pair_weights
            # The subsets of order r that contain d sum to L_d * e_(r-1) of the other features,
            # which is the sum over p from 1 to r of -(-L_d)^p e_(r-p).
            power = integrals.copy()
            for p in range(self._max_order):
                totals[p:] += (-1) ** p * polynomials[: self._max_order - p] @ power.T
                power *= integrals
        return self._scales[1:, None] * np.maximum(totals, 0)

    @cached_property
    def _factors(self) -> list[Floats]:
        """The factors F_d, of shape (n_inducing, rank), truncated to their numerical rank."""
        factors = []
        for d, kernel in enumerate(self._fit.kernel.features):
            factor = kernel.factor_integrals(self._fit.inducing_points[d])
            vectors, values, _ = np.linalg.svd(factor, full_matrices=False)
            rank = max(1, int(np.sum(values > 1e-12 * max(values[0], 1))))
            factors.append(vectors[:, :rank] * values[:rank])
        return factors


def _split_orders(factors: Sequence[Floats], max_order: int) -> tuple[list[int], list[int]]:
    """Split the orders from 2 into those within the cost limit of the factors, and the others."""
    ranks = [np.array([factor.shape[1]], float) for factor in factors]
    costs = len(factors[0]) * compute_symmetric_polynomials(ranks, max_order)[:, 0]
    orders = [r for r in range(2, max_order + 1) if comb(len(factors), r) <= MAX_SUBSETS]
    cheap = [r for r in orders if costs[r] <= _MAX_FACTOR_COST]
    return cheap, [r for r in range(2, max_order + 1) if r not in cheap]


def _sum_by_factors(weights: Floats, factors: Sequence[Floats], order: int) -> Floats:
    """Compute weights' L_S weights for each subset S of size `order`, as a sum of squares."""
    stacked = np.hstack(factors)
    starts = np.cumsum([0, *(factor.shape[1] for factor in factors[:-1])])

    def extend_product(product: Floats, first: int, remaining: int) -> Floats:
        """Extend `product`, of shape (n_columns, n_inducing), by subsets of later features."""
        if remaining == 1:
            squares = np.square(product @ stacked[:, starts[first] :]).sum(axis=0)
            return np.add.reduceat(squares, starts[first:] - starts[first])
        sums = []
        for d in range(first, len(factors) - remaining + 1):
            slices = slice_rows(len(product), factors[d].size, BLOCK_ELEMENTS)
            blocks = (product[rows, None] * factors[d].T for rows in slices)
            products = (block.reshape(-1, len(weights)) for block in blocks)
            sums.append(sum(extend_product(block, d + 1, remaining - 1) for block in products))
        return np.concatenate(sums)

    return extend_product(weights[None], 0, order)


def _sum_by_integrals(integrals: Floats, pair_weights: Floats, order: int) -> Floats:
    """Compute one tile's part of weights' L_S weights, for each subset S of size `order`.

    One matrix product covers all subsets that differ only in their last two features.
    """
    sums = []
    for prefix in combinations(range(len(integrals) - 2), order - 2):
        remaining = integrals[prefix[-1] + 1 if prefix else 0 :]
        weighted = remaining * (pair_weights * integrals[list(prefix)].prod(axis=0))
        sums.append((weighted @ remaining.T)[np.triu_indices(len(remaining), 1)])
    return np.concatenate(sums)


def _iterate_tiles(weights: Floats, factors: Sequence[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """Yield L_d, of shape (n_features, n_pairs), and the weights of those inducing point pairs."""
    start, size = 0, len(weights)
    while start < size:
        rows = slice(start, start + max(1, TILE_ELEMENTS // (size - start)))
        integrals = np.array([(factor[rows] @ factor[start:].T).ravel() for factor in factors])
        pair_weights = np.outer(weights[rows], weights[start:])
        pair_weights[:, len(pair_weights) :] *= 2  # by symmetry, these pairs count twice
        yield integrals, pair_weights.ravel()
        start = rows.stop
