"""Operations on terms, which are products of basis functions of distinct features.

An array of terms has shape (n_terms, order). Each row holds the sorted indices of one term's
factors, padded with -1. Under the product of the marginals, all terms are orthonormal.
"""

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array


def create_main_terms(count: int, order: int) -> Array:
    """Return the terms that have one factor each, from 0 to `count` - 1."""
    terms = np.full((count, order), -1)
    terms[:, 0] = np.arange(count)
    return terms


def select_factors(terms: Array, mask: Array) -> Array:
    """Return the terms that have only the factors where `mask`, which broadcasts, is True."""
    terms = np.where(mask, terms, -1)
    return np.take_along_axis(terms, np.argsort(terms < 0, axis=1, kind="stable"), axis=1)


@jit
def evaluate_terms(basis_values: Array, terms: Array, weights: Array, out: Array) -> Array:
    """Write each term's values times `weights` to `out` (n_terms, n_samples), and return it.

    `basis_values` has shape (n_functions, n_samples).
    """
    ones = np.ones(len(weights), basis_values.dtype)
    for t in range(len(terms)):
        product, factors = out[t], terms[t]
        first = basis_values[factors[0]] if factors[0] >= 0 else ones
        second = basis_values[factors[1]] if len(factors) > 1 and factors[1] >= 0 else ones
        for i in range(len(weights)):
            product[i] = weights[i] * first[i] * second[i]
        for p in factors[2:]:
            if p >= 0:
                factor_values = basis_values[p]
                for i in range(len(weights)):
                    product[i] *= factor_values[i]
    return out


def expand_shifted_terms(
    terms: Array, coefficients: Array, shifts: Array
) -> tuple[Array, Array, float]:
    """Expand a sum of products of (function p - `shifts[p]`) to terms, coefficients, a constant."""
    shifts = np.append(shifts, 0)
    for column in range(terms.shape[1]):
        is_shifted = shifts[terms[:, column]] != 0
        new_terms = terms[is_shifted]
        new_coefficients = -coefficients[is_shifted] * shifts[new_terms[:, column]]
        new_terms[:, column] = -1
        terms = np.vstack([terms, new_terms])
        coefficients = np.append(coefficients, new_coefficients)
    terms, inverse = np.unique(select_factors(terms, terms >= 0), axis=0, return_inverse=True)
    coefficients, is_constant = np.bincount(inverse.ravel(), coefficients), terms[:, 0] < 0
    return terms[~is_constant], coefficients[~is_constant], float(coefficients[is_constant].sum())
