"""The sum of kernel products over all feature subsets up to an order, without enumerating them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak import loops
from stride_anova.oak.feature_kernels import FeatureKernel
from stride_anova.oak.pairwise import KernelTerms, compute_covariance, iterate_tiles, to_row_major


def compute_symmetric_polynomials(variables: Sequence[Floats] | Floats, max_order: int) -> Floats:
    """Compute the elementary symmetric polynomials e_0 to e_max_order, elementwise.

    The result has shape (max_order + 1, *variables[0].shape). The Newton-Girard identities give the
    same polynomials, but lose precision at high orders.
    """
    polynomials = np.zeros((max_order + 1, *variables[0].shape))
    polynomials[0] = 1
    for index, variable in enumerate(variables):
        for order in range(min(index + 1, max_order), 0, -1):
            polynomials[order] += variable * polynomials[order - 1]
    return polynomials


@dataclass(frozen=True)
class AdditiveKernel:
    """The kernel K = the sum over r from 0 of order_variances[r] * e_r(k_1, ..., k_D).

    Methods take transformed `inputs` of shape (n_features, n_rows), or their precomputed terms.
    """

    features: Sequence[FeatureKernel]
    order_variances: Floats

    @property
    def max_order(self) -> int:
        return len(self.order_variances) - 1

    @property
    def parameters(self) -> Floats:
        """The features' parameters, then the order variances."""
        feature_parameters = [value for kernel in self.features for value in kernel.parameters]
        return np.concatenate([feature_parameters, self.order_variances])

    def with_parameters(self, parameters: Floats) -> "AdditiveKernel":
        remaining = iter(parameters.tolist())
        features = [
            kernel.with_parameters([next(remaining) for _ in kernel.parameters])
            for kernel in self.features
        ]
        return AdditiveKernel(features, parameters[-len(self.order_variances) :])

    def precompute_terms(self, inputs: Floats) -> KernelTerms:
        columns = zip(self.features, inputs, strict=True)
        return np.array([kernel.precompute_terms(row) for kernel, row in columns])

    def compute_covariance(self, left: KernelTerms, right: KernelTerms) -> Floats:
        """Compute K, of shape (n_left_rows, n_right_rows)."""
        return compute_covariance(left, right, self.order_variances)

    def compute_diagonal(self, terms: KernelTerms) -> Floats:
        variances = terms[:, loops.VARIANCE]
        return self.order_variances @ compute_symmetric_polynomials(variances, self.max_order)

    def compute_feature_variances(self, inputs: Floats) -> Floats:
        """Compute the mean prior variance of each feature's kernel. It is 0 for an inactive one."""
        return self.precompute_terms(inputs)[:, loops.VARIANCE].mean(axis=1)

    def compute_order_scales(self, inputs: Floats) -> Floats:
        """Compute the mean prior variance of each order, for an order variance of 1."""
        variances = self.precompute_terms(inputs)[:, loops.VARIANCE]
        return compute_symmetric_polynomials(variances, self.max_order).mean(axis=1)

    def compute_upper_covariance(self, terms: KernelTerms) -> Floats:
        """Compute the upper triangle of K, of shape (n_rows, n_rows), in Fortran order."""
        rows, matrix = to_row_major(terms), np.zeros((terms.shape[2],) * 2)
        for start, tile in iterate_tiles(terms):
            out = matrix[start:]
            loops.fill_covariance(rows[start:], tile, self.order_variances, True, start, out)
        return matrix.T

    def compute_shapley(self, left: KernelTerms, right: KernelTerms, weights: Floats) -> Floats:
        """Compute the Shapley values of K @ weights, of shape (n_features, n_left_rows).

        The subsets of size r that contain feature d sum to k_d * de_r/dk_d, and d gets 1/r of each.
        """
        order_weights = self.order_variances / np.maximum(np.arange(self.max_order + 1), 1)
        rows, result = to_row_major(left), np.zeros((left.shape[2], len(left)))
        for start, tile in iterate_tiles(right):
            loops.add_shapley_values(rows, tile, order_weights, weights[start:], result)
        return result.T

    def compute_derivatives(
        self, terms: KernelTerms, matrix: Floats, vector: Floats
    ) -> tuple[Floats, Floats]:
        """Compute trace(matrix @ dK) and dK @ vector, for dK in the logarithm of each parameter.

        `matrix` is an upper triangle in Fortran order. The results have shapes (n_parameters,) and
        (n_parameters, n_rows).
        """
        rows, variances = to_row_major(terms), self.order_variances
        # The loop has a slot for both terms of every feature, whether it has them or not.
        term_flags = np.ravel([kernel.has_terms for kernel in self.features])
        is_parameter = np.r_[term_flags, [True] * len(variances)]
        traces, products = np.zeros(len(is_parameter)), np.zeros((len(is_parameter), len(vector)))
        for start, tile in iterate_tiles(terms):
            loops.add_derivatives(rows, tile, variances, start, matrix.T, vector, traces, products)
        return traces[is_parameter], products[is_parameter]
