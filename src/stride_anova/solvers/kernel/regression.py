"""Steps 2 and 3 of Algorithm 1: select terms greedily, and solve one ridge regression on them."""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array
from stride_anova.solvers.kernel.basis import UnivariateBasis
from stride_anova.solvers.kernel.stages import StageConfig
from stride_anova.solvers.kernel.terms import create_main_terms, evaluate_terms

# A main term's prior variance, as a fraction of its function's entry in the basis's `variances`.
MAIN_PRIOR = 0.2
# An interaction's prior variance is the total of those `variances` times the product of its
# factors' fractions of it, times INTERACTION_PRIOR, and halved for each factor after the second.
INTERACTION_PRIOR = 2.0
# A term is selected only if it explains this fraction of the output's variance.
MIN_GAIN = 1e-8
# Additional ridge penalties, relative to the Gram matrix's diagonal, to try in turn.
JITTERS = (1e-6, 1e-4, 1e-2)


class RegressionData(NamedTuple):
    """Float32 arrays: `basis_values` (n_functions, n_samples), and the others (n_samples,)."""

    basis_values: Array
    targets: Array
    sqrt_weights: Array

    def compute_design(self, terms: Array, out: Array | None = None) -> Array:
        """Compute the weighted values of `terms`, as (n_terms, n_samples)."""
        out = np.empty((len(terms), len(self.targets)), np.float32) if out is None else out
        return evaluate_terms(self.basis_values, terms, self.sqrt_weights, out)


class RidgeRegression:
    """A ridge regression on up to `capacity` terms, each with its own prior variance.

    The first term must be the constant.
    """

    def __init__(self, data: RegressionData, order: int, capacity: int) -> None:
        self._data = data
        self._targets = self.residuals = data.targets * data.sqrt_weights
        self.noise_variance = float(self._targets @ self._targets) / len(self._targets)
        self.terms, self.prior_variances = np.empty((0, order), np.int64), np.empty(0)
        self._design = np.empty((capacity, len(self._targets)), np.float32)
        self._gram = np.zeros((capacity, capacity), np.float32)
        self._moments = np.empty(capacity)

    def add_terms(self, terms: Array, prior_variances: Array) -> None:
        """Extend the Gram matrix by `terms`, solve, and update the noise and prior variances."""
        start, stop, n_samples = len(self.terms), len(self.terms) + len(terms), len(self._targets)
        design = self._data.compute_design(terms, self._design[start:stop])
        self._gram[start:stop, :start] = design @ self._design[:start].T
        self._gram[start:stop, start:stop] = design @ design.T
        self._moments[start:stop] = design @ self._targets
        self.terms = np.concatenate([self.terms, terms])
        self.prior_variances = np.concatenate([self.prior_variances, prior_variances])
        self._solve_ridge()
        self.residuals = self._targets - self.coefficients @ self._design[:stop]
        degrees_of_freedom = max(n_samples - stop, n_samples / 4)
        self.noise_variance = float(self.residuals @ self.residuals) / degrees_of_freedom
        self.prior_variances = np.maximum(self.prior_variances, np.square(self.coefficients) / 4)

    def add_samples(self, data: RegressionData) -> Array:
        """Solve again with `data` added. Return its weighted squared errors before that."""
        size, design = len(self.terms), data.compute_design(self.terms)
        targets = data.targets * data.sqrt_weights
        errors = np.square(targets - self.coefficients @ design, dtype=np.float64)
        self._gram[:size, :size] += design @ design.T
        self._moments[:size] += design @ targets
        self._solve_ridge()
        return errors

    def merge_main_effects(self, means: Array) -> tuple[Array, Array, float]:
        """Return the terms, coefficients and constant, with `means[p]` x function p added."""
        orders, main_coefficients = (self.terms >= 0).sum(axis=1), means.copy()
        main_coefficients[self.terms[orders == 1, 0]] += self.coefficients[orders == 1]
        main_terms = create_main_terms(len(means), self.terms.shape[1])
        terms = np.concatenate([main_terms, self.terms[orders > 1]])
        coefficients = np.concatenate([main_coefficients, self.coefficients[orders > 1]])
        return terms, coefficients, float(self.coefficients[0])

    def _solve_ridge(self) -> None:
        size = len(self.terms)
        gram, penalties = self._gram[:size, :size], self.noise_variance / self.prior_variances
        # The Gram matrix has float32 rounding errors, which the jitter must dominate.
        for jitter in JITTERS:
            system = gram.astype(np.float64)
            ridge = jitter * (gram.diagonal() + gram[0, 0]) + penalties
            system.flat[size + 1 :: size + 1] += ridge[1:]  # the constant is not penalized
            _, solution, status = lapack.dposv(system.T, self._moments[:size], overwrite_a=True)
            if status == 0:
                self.coefficients = solution.astype(np.float32)
                return
        raise ValueError("The regression overflowed. Check sample_weight for values near 0.")


def select_terms(
    basis: UnivariateBasis, data: RegressionData, order: int, stage: StageConfig
) -> RidgeRegression:
    """Regress on main terms, then add in rounds the interactions that best explain the residual."""
    variances, n_samples = basis.variances, len(data.targets)
    main_terms = create_main_terms(len(variances), order)
    ranking = np.argsort(-variances, kind="stable")
    mains, factors = ranking[: stage.main_terms], ranking[: stage.factors]
    capacity = 1 + len(mains) + min(stage.interaction_terms, n_samples // 2)
    fit = RidgeRegression(data, order, capacity)
    terms = np.vstack([np.full(order, -1), main_terms[mains]])
    fit.add_terms(terms, np.append(np.inf, MAIN_PRIOR * variances[mains]))
    if order == 1 or len(variances) < 2:
        return fit

    factor_values, features = data.basis_values[factors], basis.functions.features
    factor_squares = np.square(factor_values)
    fractions = np.append(variances / variances.sum() / 2, 1)
    for remaining_rounds in range(max(stage.selection_rounds, order), 0, -1):
        orders = (fit.terms >= 0).sum(axis=1)
        extendable = np.flatnonzero((orders > 1) & (orders < order))
        scores = np.square(fit.coefficients[extendable]) + fit.prior_variances[extendable]
        extended = extendable[np.argsort(-scores, kind="stable")[: stage.factors]]
        parents = np.vstack([main_terms[factors], fit.terms[extended]])
        parent_values = data.compute_design(parents)
        # The candidates are all products of a parent and a factor, scored by matrix products.
        moments = (parent_values * fit.residuals) @ factor_values.T
        squared_norms = np.square(parent_values, out=parent_values) @ factor_squares.T
        factor_priors = 2 * INTERACTION_PRIOR * variances[factors]
        priors = np.outer(fractions[parents].prod(axis=1), factor_priors) + 1e-30
        gains = (np.square(moments) / (squared_norms + fit.noise_variance / priors + 1e-30)).ravel()
        candidates = np.flatnonzero(gains > MIN_GAIN * n_samples)
        candidates = candidates[np.argsort(-gains[candidates])]
        count = ceil((capacity - len(fit.terms)) / min(remaining_rounds, stage.selection_rounds))
        terms, selected = _take_new_terms(candidates, parents, factors, features, fit.terms, count)
        if not len(terms):
            break
        fit.add_terms(terms, priors.ravel()[selected])
    return fit


@jit
def _take_new_terms(
    candidates: Array, parents: Array, factors: Array, features: Array, existing: Array, count: int
) -> tuple[Array, Array]:
    """Return the terms and values of the first `count` valid `candidates`.

    A candidate is a flat index into parents x factors. It is skipped if its term is among the
    `existing` or earlier ones, or has two functions of one of the `features`.
    """
    order = existing.shape[1]
    terms, selected = np.empty((count, order), np.int64), np.empty(count, np.int64)
    hashes = np.zeros(len(existing) + count, np.int64)
    for t in range(len(existing)):
        for p in existing[t]:
            hashes[t] = hashes[t] * 1000003 + p
    n_selected = 0
    for candidate in candidates:
        if n_selected == count:
            break
        term, factor, conflicts = terms[n_selected], factors[candidate % len(factors)], 0
        for k in range(order):
            term[k] = parents[candidate // len(factors), k]
            conflicts += term[k] >= 0 and features[term[k]] == features[factor]
        k = order - 1
        while k > 0 and not 0 <= term[k - 1] < factor:  # insert the factor in sorted order
            term[k] = term[k - 1]
            k -= 1
        term[k], term_hash = factor, 0
        for p in term:
            term_hash = term_hash * 1000003 + p
        for t in range(len(existing) + n_selected):
            conflicts += hashes[t] == term_hash
        if not conflicts:
            hashes[len(existing) + n_selected], selected[n_selected] = term_hash, candidate
            n_selected += 1
    return terms[:n_selected], selected[:n_selected]
