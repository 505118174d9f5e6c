"""A few centred basis functions of each feature, which span its weak main effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak.feature_kernels import CategoricalKernel, FeatureKernel, MissingAwareKernel

# The variance groups: basis functions of one group share a prior variance across all features.
LINEAR, LOW_DEGREE, HIGH_DEGREE, INDICATOR = range(4)

_DEGREE_GROUPS = (LINEAR, LOW_DEGREE, LOW_DEGREE, HIGH_DEGREE, HIGH_DEGREE, HIGH_DEGREE)
MAX_DEGREE = len(_DEGREE_GROUPS)
_WARP_SCALE = 2.5  # degrees above 1 are powers of tanh(input / _WARP_SCALE), to bound the tails
_RANK_TOLERANCE = 1e-6  # a function with a smaller relative residual norm is linearly dependent


@dataclass(frozen=True)
class PolynomialBasis:
    """Orthonormal polynomials of a numeric input, then its missing indicator if it has one.

    Inputs are clipped to `limits`, of shape (2,). `coefficients`, of shape (MAX_DEGREE + 2,
    n_functions), combines the columns of `_evaluate_monomials`. `groups`, of shape (n_functions,),
    holds each function's variance group.
    """

    limits: Floats
    coefficients: Floats
    groups: Floats

    def evaluate(self, inputs: Floats) -> Floats:
        """Return the functions at the transformed `inputs`, of shape (n_rows, n_functions)."""
        return _evaluate_monomials(inputs, self.limits) @ self.coefficients


@dataclass(frozen=True)
class CategoryBasis:
    """Centred indicators of `categories`, which are codes with the given `probabilities`.

    A missing value has the code `missing_code`. An unseen category has a negative code, and every
    function is 0 there.
    """

    categories: Floats
    probabilities: Floats
    missing_code: float

    @property
    def groups(self) -> Floats:
        return np.full(len(self.categories), float(INDICATOR))

    def evaluate(self, inputs: Floats) -> Floats:
        """Return the functions at the codes `inputs`, of shape (n_rows, n_functions)."""
        codes = np.nan_to_num(inputs, nan=self.missing_code)[:, None]
        return ((codes == self.categories) - self.probabilities) * (codes >= 0)


FeatureBasis = PolynomialBasis | CategoryBasis


def build_basis(kernel: FeatureKernel, inputs: Floats, max_categories: int) -> FeatureBasis:
    """Build the basis of one feature, centred under the measure of its `kernel`.

    `inputs` are its transformed training values. Only the `max_categories` most frequent categories
    get an indicator.
    """
    nodes, weights = kernel.get_quadrature()
    if isinstance(kernel, CategoricalKernel):
        categories = np.argsort(-weights, kind="stable")[:max_categories]
        categories = categories[(weights[categories] > 0) & (weights[categories] < 1)]
        return CategoryBasis(categories.astype(float), weights[categories], len(weights) - 1.0)

    observed = inputs[~np.isnan(inputs)]
    limits = np.array([observed.min(), observed.max()]) if len(observed) else np.zeros(2)
    monomials = _evaluate_monomials(nodes, limits) * np.sqrt(weights)[:, None]
    identity = np.eye(MAX_DEGREE + 2)
    # Gram-Schmidt from the indicator of being observed, so that each polynomial has mean zero.
    columns, groups = [identity[0] / np.linalg.norm(monomials[:, 0])], []
    for degree, group in enumerate(_DEGREE_GROUPS, start=1):
        column = identity[degree]
        for previous in columns:
            column = column - (monomials @ previous) @ (monomials @ column) * previous
        norm = np.linalg.norm(monomials @ column)
        if norm > _RANK_TOLERANCE * np.linalg.norm(monomials[:, degree]):
            columns.append(column / norm)
            groups.append(group)
    if isinstance(kernel, MissingAwareKernel):
        probability = kernel.missing.probability
        columns.append((1 - probability) * identity[-1] - probability * identity[0])
        groups.append(INDICATOR)
    return PolynomialBasis(limits, np.array(columns).T[:, 1:], np.array(groups, float))


def get_column_slices(bases: Sequence[FeatureBasis]) -> list[slice]:
    """Return the columns of each feature's functions, where all features' are concatenated."""
    boundaries = accumulate((len(basis.groups) for basis in bases), initial=0)
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def _evaluate_monomials(inputs: Floats, limits: Floats) -> Floats:
    """Return the observed indicator, degrees 1 to MAX_DEGREE and the missing indicator."""
    is_missing = np.isnan(inputs)
    clipped = np.where(is_missing, 0, np.clip(inputs, *limits))
    monomials = np.vander(np.tanh(clipped / _WARP_SCALE), MAX_DEGREE + 2, increasing=True)
    monomials[:, 0], monomials[:, 1], monomials[:, -1] = ~is_missing, clipped, is_missing
    return monomials
