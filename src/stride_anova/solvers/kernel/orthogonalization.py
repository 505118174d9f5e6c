"""Convert components from the product measure to measure="data"."""

from dataclasses import replace

import numpy as np

from stride_anova._typing import Array
from stride_anova.solvers.kernel.expansion import Expansion
from stride_anova.solvers.kernel.terms import evaluate_terms

# Directions with a smaller relative singular value keep the product measure's coefficients.
RCOND = 1e-6


def orthogonalize_on_rows(expansion: Expansion, basis_values: Array, weights: Array) -> Expansion:
    """Make each interaction orthogonal to its lower orders on the rows, keeping the same sum.

    From the highest order down, an interaction's projection on the constant and on the terms of its
    proper subsets moves to those terms. `basis_values` has shape (n_functions, n_rows).
    """
    terms = np.vstack([expansion.terms, np.full(expansion.terms.shape[1], -1)])
    coefficients = np.append(expansion.coefficients, expansion.baseline)
    term_features = np.append(expansion.functions.features, -1)[terms]
    term_orders, sqrt_weights = (terms >= 0).sum(axis=1), np.sqrt(weights)

    def compute_design(indices: Array) -> Array:
        out = np.empty((len(indices), len(weights)))
        return evaluate_terms(basis_values, terms[indices], sqrt_weights, out)

    components = []
    for s, subset in reversed(list(enumerate(expansion.subsets))):
        indices = np.arange(*expansion.term_offsets[s : s + 2])
        component_coefficients = coefficients[indices]
        component = component_coefficients @ compute_design(indices)
        if len(subset) > 1:
            is_within = np.isin(term_features, [*subset, -1]).all(axis=1)
            lower_terms = np.flatnonzero(is_within & (term_orders < len(subset)))
            design = compute_design(lower_terms)
            projection = np.linalg.lstsq(design @ design.T, design @ component, rcond=RCOND)[0]
            coefficients[lower_terms] += projection
            component -= projection @ design
            indices = np.append(indices, lower_terms)
            component_coefficients = np.append(component_coefficients, -projection)
        components.append((indices, component_coefficients, component @ component))
    all_indices, all_coefficients, variances = zip(*reversed(components), strict=True)
    return replace(
        expansion,
        terms=terms[np.concatenate(all_indices)],
        coefficients=np.concatenate(all_coefficients),
        term_offsets=np.cumsum([0, *map(len, all_indices)]),
        variances=np.array(variances),
        constant=coefficients[-1:],
    )
