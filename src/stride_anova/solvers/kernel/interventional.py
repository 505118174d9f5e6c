"""Convert components from the product measure to measure="interventional".

A term with the factors T adds to the component of each subset S of T the mean, over whole
background rows z, of prod_{j in S} (g_j(x_j) - g_j(z_j)) * prod_{j in T - S} g_j(z_j). That is the
sum over the subsets U of S of (-1)^|S - U| * prod_{j in U} g_j(x_j) * the joint moment of T - U.
"""

from collections.abc import Iterable
from itertools import product

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import split_rows
from stride_anova.solvers.kernel.knot_grid import TabulatedFunctions
from stride_anova.solvers.kernel.terms import evaluate_terms, select_factors

# The role of a term's factor: outside S, in S - U, or in U.
OUTSIDE, SUBTRACTED, RETAINED = range(3)


def expand_interventional_terms(
    functions: TabulatedFunctions,
    all_terms: Array,
    all_coefficients: Floats,
    chunks: Iterable[tuple[Floats, Floats]],
) -> tuple[Array, Array, Floats, float]:
    """Decompose a sum of terms over the rows whose encoded values and weights `chunks` yields.

    Returns the features of each new term's component, the terms, their coefficients and a constant.
    """
    parts = []
    for roles in map(np.array, product(range(3), repeat=all_terms.shape[1])):
        is_valid = (all_terms[:, roles != OUTSIDE] >= 0).all(axis=1)
        masks = roles != OUTSIDE, roles == RETAINED, roles != RETAINED
        sign = (-1) ** np.count_nonzero(roles == SUBTRACTED)
        factors = [select_factors(all_terms[is_valid], mask) for mask in masks]
        parts.append([*factors, sign * all_coefficients[is_valid]])
    members, terms, moment_terms, coefficients = map(np.concatenate, zip(*parts, strict=True))
    moment_terms, inverse = np.unique(moment_terms, axis=0, return_inverse=True)
    coefficients *= _compute_moments(functions, moment_terms, chunks)[inverse.ravel()]

    keys = np.hstack([np.append(functions.features, -1)[members], terms])
    keys, inverse = np.unique(keys, axis=0, return_inverse=True)
    coefficients, is_constant = np.bincount(inverse.ravel(), coefficients), keys[:, 0] < 0
    term_subsets, terms = np.hsplit(keys[~is_constant], 2)
    constant = float(coefficients[is_constant].sum())
    return term_subsets, terms, coefficients[~is_constant].astype(np.float64), constant


def _compute_moments(
    functions: TabulatedFunctions, terms: Array, chunks: Iterable[tuple[Floats, Floats]]
) -> Floats:
    """Compute the weighted mean of each term over whole rows, as (n_terms,)."""
    sums, total_weight = np.zeros(len(terms)), 0.0
    for values, weights in chunks:
        for batch in split_rows(len(weights), len(terms) + len(functions.features)):
            positions = functions.grid.find_positions(np.array(values[:, batch], order="C"))
            basis_values = functions.evaluate(positions, np.indices(positions.shape, np.int32)[1])
            out = np.empty((len(terms), positions.shape[1]))
            sums += evaluate_terms(basis_values, terms, weights[batch], out).sum(axis=1)
        total_weight += weights.sum()
    return sums / total_weight
