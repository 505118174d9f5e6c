"""The decomposition of the exponential of an additive margin, under the product measure.

With u_j the ratio of exp(main effect j) to its background mean, minus 1, the output is
f_0 * prod(1 + u_j), and the component f_S is f_0 times the product of u_j over S.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import roots_sh_legendre

from stride_anova._typing import Array, Floats, Subset
from stride_anova.core.decomposition import Decomposition
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.solvers.linear.decomposition import LinearDecomposition
from stride_anova.solvers.linear.lookup import TermLookup, check_array
from stride_anova.solvers.trees.interaction_ranking import MAX_LISTED_INTERACTIONS
from stride_anova.table import Schema
from stride_anova.table.encoded_rows import EncodedRows

# This is exact for twice as many features. With more, its error is still below rounding error.
MAX_QUADRATURE_POINTS = 64


@dataclass(frozen=True, eq=False)
class LogLinkDecomposition(Decomposition):
    """The exponential of `margin`. Each array has one element for each feature."""

    margin: LinearDecomposition
    log_means: Floats  # the logarithm of the mean of exp(main effect)
    relative_variances: Floats  # the variance of u_j
    max_order: int

    is_exact = True

    @classmethod
    def from_margin(
        cls, margin: LinearDecomposition, rows: EncodedRows, weights: Floats, max_order: int
    ) -> Self:
        """Average over the background `rows`, whose `weights` sum to 1."""
        means, squares = np.zeros((2, margin.n_features))
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in rows.chunks:
                changes = np.expm1(margin.compute_attributions(rows.read_chunk(chunk)))
                means += changes @ weights[chunk]
                squares += np.square(changes) @ weights[chunk]
            variances = np.maximum(squares - means**2, 0) / (1 + means) ** 2
            result = cls(margin, np.log1p(means), variances, max_order)
            if not np.isfinite(result.compute_total_variance()):
                raise UnsupportedModelError("the variance of its prediction overflows")
        return result

    @property
    def n_features(self) -> int:
        return self.margin.n_features

    @cached_property
    def baseline(self) -> float:
        return float(np.exp(self.margin.baseline + self.log_means.sum()))

    @cached_property
    def subsets(self) -> Sequence[Subset]:
        interactions = _find_largest_products(self.relative_variances, self.max_order)
        return [*self.margin.subsets, *sorted(interactions, key=lambda item: (len(item), item))]

    def compute_attributions(self, values: Floats) -> Floats:
        """Compute f_0 * u_i times the integral over t in [0, 1] of prod_{j != i} (1 + t u_j)."""
        changes = self._compute_changes(values)
        point_count, integrals = -(-self.n_features // 2), np.zeros_like(changes)
        points, weights = roots_sh_legendre(min(point_count, MAX_QUADRATURE_POINTS))
        with np.errstate(over="ignore", invalid="ignore"):
            for point, weight in zip(points, weights, strict=True):
                factors = 1 + point * changes  # positive, since u > -1
                integrals += weight * factors.prod(axis=0) / factors
            attributions = self.baseline * changes * integrals
        if not np.isfinite(attributions).all():
            raise ValueError("The prediction overflows on rows of X. Use scale='margin'.")
        return attributions

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        return self.baseline * _multiply_subsets(self._compute_changes(values), subsets)

    def compute_output(self, values: Floats) -> Floats:
        return np.exp(self.margin.compute_output(values))

    def compute_reconstruction(self, values: Floats) -> Floats:
        changes = self._compute_changes(values)
        products = (changes[list(subset)].prod(axis=0) for subset in self.subsets)
        return self.baseline * sum(products, np.ones(values.shape[1]))

    def compute_variances(self) -> Floats:
        return np.square(self.baseline) * _multiply_subsets(self.relative_variances, self.subsets)

    def compute_total_variance(self) -> float:
        return float(np.square(self.baseline) * np.expm1(np.log1p(self.relative_variances).sum()))

    def compute_variances_by_order(self) -> Floats:
        sums = np.ones(1)  # the coefficients of prod(1 + t * variance)
        for variance in self.relative_variances:
            sums = np.convolve(sums, [1, variance])
        return self.baseline**2 * sums[1 : max(2, np.count_nonzero(sums))]

    def compute_variances_by_feature(self) -> Floats:
        variances = self.relative_variances
        return self.baseline**2 * np.prod(1 + variances) * variances / (1 + variances)

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"log_means": self.log_means, "relative_variances": self.relative_variances}
        return self.margin.to_arrays() | arrays | {"max_order": np.array(self.max_order)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        margin, max_order = LinearDecomposition.from_arrays(arrays), int(arrays["max_order"])
        check_array("max_order", max_order >= 1, "be at least 1")
        for key in "log_means", "relative_variances":
            is_valid = arrays[key].shape == (margin.n_features,) and np.isfinite(arrays[key]).all()
            check_array(key, is_valid, "hold a finite number for each feature")
        return cls(margin, arrays["log_means"], arrays["relative_variances"], max_order)

    @classmethod
    def load_inputs(cls, header: dict[str, Any], arrays: dict[str, Array]) -> TermLookup:
        return TermLookup.from_state(header, arrays)

    def bind_schema(self, schema: Schema) -> Self:
        self.margin.bind_schema(schema)
        return self

    def _compute_changes(self, values: Floats) -> Floats:
        """Compute u, as (n_features, n_rows)."""
        with np.errstate(over="ignore"):
            return np.expm1(self.margin.compute_attributions(values) - self.log_means[:, None])


def _multiply_subsets(factors: Floats, subsets: Sequence[Subset]) -> Floats:
    """Multiply `factors` along their first axis, over each of `subsets`."""
    products = [factors[list(subset)].prod(axis=0) for subset in subsets]
    return np.reshape(products, (len(subsets), *factors.shape[1:]))


def _find_largest_products(factors: Floats, max_order: int) -> list[Subset]:
    """Find the subsets of 2 to `max_order` indices with the largest positive products of `factors`.

    Without its smallest factor, a largest subset of one size is among the largest of the size
    before. So a beam search finds them all.
    """
    limit = MAX_LISTED_INTERACTIONS
    indices = np.argsort(-factors, kind="stable")[
        : min(np.count_nonzero(factors), limit + max_order)
    ]
    ranks, factors = np.arange(len(indices)), factors[indices]
    members, products = ranks[:, None], factors
    found: list[tuple[float, Subset]] = []
    for _ in range(min(max_order, len(indices)) - 1):
        parents, added = np.nonzero(members[:, -1:] < ranks)
        products = products[parents] * factors[added]
        best = np.argsort(-products, kind="stable")[:limit]
        members, products = np.column_stack([members[parents[best]], added[best]]), products[best]
        found += zip(products.tolist(), map(tuple, np.sort(indices[members]).tolist()), strict=True)
    return [subset for _, subset in sorted(found, reverse=True)[:limit]]
