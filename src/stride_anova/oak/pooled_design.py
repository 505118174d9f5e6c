"""The prior of the pooled effects: a weak main effect for every feature of a wide table.

A few rows cannot tell whether one feature has a weak effect, but they can tell how large the weak
effects of many features are together. So the basis functions of one variance group share a prior
variance across all features, and the marginal likelihood estimates it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular

from stride_anova._typing import Floats
from stride_anova.oak.basis import MAX_DEGREE, build_basis, get_column_slices
from stride_anova.oak.feature_kernels import FeatureKernel

_MAX_FUNCTIONS = 3_000  # over all features; it limits the categories that get an indicator
_MAX_NORM_ROWS = 2_000  # from which the functions' mean squares are estimated
_JITTER = 1e-9  # relative to the trace of a feature's information matrix


class PooledDesign:
    """The basis functions of all features, and their values on the training rows.

    A pooled variance is the prior variance that one group of functions adds to f, as a mean over
    the rows. `group_indices` holds the index of each function's pooled variance. A group without a
    function has none.
    """

    def __init__(self, kernels: Sequence[FeatureKernel], inputs: Floats) -> None:
        """`inputs` are the transformed training rows, of shape (n_features, n_rows)."""
        max_categories = max(MAX_DEGREE, _MAX_FUNCTIONS // len(kernels))
        features = zip(kernels, inputs, strict=True)
        self.bases = [build_basis(kernel, values, max_categories) for kernel, values in features]
        self._inputs, self._column_slices = inputs, get_column_slices(self.bases)
        groups = np.concatenate([basis.groups for basis in self.bases])
        self.group_indices = np.unique(groups, return_inverse=True)[1]
        self.mean_squares = np.square(self.evaluate(slice(_MAX_NORM_ROWS))).mean(axis=0)
        self.group_norms = np.bincount(self.group_indices, self.mean_squares)
        self.group_count = len(self.group_norms)
        self._cached_grams: dict[int, list[Floats]] = {}

    def evaluate(self, rows: slice) -> Floats:
        """Return every function on these training rows, of shape (n_rows, n_functions)."""
        inputs = self._inputs[:, rows]
        return np.hstack([basis.evaluate(inputs[index]) for index, basis in enumerate(self.bases)])

    def evaluate_linear(self, rows: slice) -> Floats:
        """Return the first function of each non-constant feature, with a mean square of 1."""
        columns = [span.start for span in self._column_slices if span.stop > span.start]
        return self.evaluate(rows)[:, columns] / np.sqrt(self.mean_squares[columns])

    def get_grams(self, row_count: int) -> list[Floats]:
        """Return each group's covariance on the first rows, for a pooled variance of 1.

        Each is an upper triangle in Fortran order.
        """
        if row_count not in self._cached_grams:
            functions = self.evaluate(slice(row_count))
            self._cached_grams[row_count] = [
                blas.dsyrk(1 / norm, functions[:, self.group_indices == group])
                for group, norm in enumerate(self.group_norms)
            ]
        return self._cached_grams[row_count]

    def compute_log_bayes_factors(self, cholesky_factor: Floats, weights: Floats) -> Floats:
        """Return each feature's log Bayes factor for a larger main effect than the model has.

        The model's covariance on the first rows is C = U' U, with U the upper triangular
        `cholesky_factor`, and `weights` is C⁻¹ y. The alternative adds the feature's first k
        functions under Zellner's g-prior. The result is the maximum over k and g.
        """
        functions = self.evaluate(slice(len(weights)))
        gradient = weights @ functions
        whitened = blas.dtrsm(1, cholesky_factor, functions, trans_a=True)
        log_bayes_factors = np.zeros(len(self.bases))
        for feature, columns in enumerate(self._column_slices):
            information = whitened[:, columns].T @ whitened[:, columns]
            if information.any():
                information += _JITTER * information.trace() * np.eye(len(information))
                factor = np.linalg.cholesky(information)
                z_scores = solve_triangular(factor, gradient[columns], lower=True)
                counts = np.arange(1, len(z_scores) + 1)
                ratios = np.maximum(np.cumsum(z_scores**2) / counts, 1)
                log_bayes_factors[feature] = np.max(counts * (ratios - 1 - np.log(ratios))) / 2
        return log_bayes_factors


class PooledPrior(NamedTuple):
    """A pooled design, and the pooled variance of each of its groups."""

    design: PooledDesign
    variances: Floats

    def compute_scales(self) -> Floats:
        """Return the prior standard deviation of each function's coefficient."""
        return np.sqrt(self.variances / self.design.group_norms)[self.design.group_indices]

    def evaluate(self, rows: slice) -> Floats:
        """Return the functions, scaled for coefficients of variance 1: (n_rows, n_functions)."""
        return self.design.evaluate(rows) * self.compute_scales()
