"""The kernel method's decomposition: sums of products of tabulated functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from stride_anova._jit.decorators import jit
from stride_anova._typing import Array, Floats, Subset
from stride_anova.core.decomposition import ApproximateDecomposition
from stride_anova.core.empirical_variances import EmpiricalVariances
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE
from stride_anova.solvers.kernel.interventional import expand_interventional_terms
from stride_anova.solvers.kernel.knot_grid import (
    KnotGrid,
    TabulatedFunctions,
    compute_inner_product,
    compute_marginals,
    interpolate_table,
    locate_values,
)
from stride_anova.solvers.kernel.terms import create_main_terms, expand_shifted_terms
from stride_anova.solvers.kernel.validation import validate_expansion_arrays

TILE_ROWS = 128
CANCELLATION_RTOL = 1e-15
# The attribute that each key of a saved file holds, in the order of the constructors' arguments.
STORED_ATTRIBUTES = {
    "kind": "functions.grid.kinds",
    "mark_start": "functions.grid.offsets",
    "marks": "functions.grid.knots",
    "feature": "functions.features",
    "table_start": "functions.offsets",
    "tables": "functions.tables",
    "terms": "terms",
    "coefficients": "coefficients",
    "term_start": "term_offsets",
    "members": "subset_features",
    "component_variances": "variances",
    "constant": "constant",
}


@dataclass(frozen=True, eq=False)
class Expansion(ApproximateDecomposition):
    """A linear combination of `terms` in `functions`, grouped into components that are all listed.

    Component s has the features `subset_features[s]`, padded with -1, the variance `variances[s]`,
    and the terms `term_offsets[s]` to `term_offsets[s + 1]`. `constant` has shape (1,).
    Interventional components are not orthogonal, so `sum_variances` then holds the variance of the
    sum of all components, and that of the sum of the interactions.
    """

    functions: TabulatedFunctions
    terms: Array
    coefficients: Array
    term_offsets: Array
    subset_features: Array
    variances: Array
    constant: Array
    measure: str = "product"
    sum_variances: Array | None = None

    @classmethod
    def from_terms(
        cls, functions: TabulatedFunctions, terms: Array, coefficients: Array, baseline: float
    ) -> "Expansion":
        """Group the terms by their features, which gives the product measure's components."""
        term_subsets = np.append(functions.features, -1)[terms]
        order, offsets, subsets = group_by_subset(term_subsets, len(functions.grid.kinds))
        terms, coefficients = terms[order], coefficients[order]
        components = np.repeat(np.arange(len(subsets)), np.diff(offsets))
        variances = np.bincount(components, coefficients**2, len(subsets)).astype(np.float64)
        constant = np.array([baseline])
        return cls(functions, terms, coefficients, offsets, subsets, variances, constant)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Expansion":
        validate_expansion_arrays(arrays, set(STORED_ATTRIBUTES))
        fields = [np.array(arrays[key], order="C") for key in STORED_ATTRIBUTES]
        functions = TabulatedFunctions(KnotGrid(*fields[:3]), *fields[3:6])
        terms, coefficients, offsets, subsets, variances, constant = fields[6:]
        sums = arrays.get("sum_variances")
        measure = "product" if sums is None else "interventional"
        return cls(
            functions, terms, coefficients, offsets, subsets, variances, constant, measure, sums
        )

    def to_arrays(self) -> dict[str, Array]:
        arrays = {key: attrgetter(attribute)(self) for key, attribute in STORED_ATTRIBUTES.items()}
        if self.sum_variances is not None:
            arrays["sum_variances"] = self.sum_variances
        return arrays

    @property
    def baseline(self) -> float:
        return float(self.constant[0])

    @property
    def n_features(self) -> int:
        return len(self.functions.grid.kinds)

    @cached_property
    def subsets(self) -> Sequence[Subset]:
        return [tuple(j for j in subset if j >= 0) for subset in self.subset_features.tolist()]

    @cached_property
    def _subset_indices(self) -> dict[Subset, int]:
        return {subset: index for index, subset in enumerate(self.subsets)}

    def compute_variances(self) -> Floats:
        return self.variances.copy()

    def compute_total_variance(self) -> float:
        return float(self.variances.sum() if self.sum_variances is None else self.sum_variances[0])

    def compute_interaction_variance(self) -> float:
        if self.sum_variances is None:
            return super().compute_interaction_variance()
        return float(self.sum_variances[1])

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        indices = np.array([self._subset_indices.get(subset, -1) for subset in subsets], np.int64)
        listed = np.flatnonzero(indices >= 0)
        return self._sum_components(values, indices[listed], listed.reshape(-1, 1), len(subsets))

    def compute_attributions(self, values: Floats) -> Floats:
        indices = np.arange(len(self.subset_features))
        return self._sum_components(values, indices, self.subset_features, self.n_features)

    def compute_replacement_changes(self, values: Floats, replacements: Floats) -> Floats:
        return _compute_changes(self.functions, *self._merged_terms, values, replacements)

    @cached_property
    def _merged_terms(self) -> tuple[Array, Array]:
        """The terms and coefficients of the sum. Interventional components repeat each other's."""
        if self.measure != "interventional":
            return self.terms, self.coefficients
        no_shifts = np.zeros(len(self.functions.features))
        terms, coefficients, _ = expand_shifted_terms(self.terms, self.coefficients, no_shifts)
        is_kept = abs(coefficients) > CANCELLATION_RTOL * abs(coefficients).max(initial=0)
        return terms[is_kept], coefficients[is_kept].astype(np.float64)

    def to_interventional(
        self,
        chunks: Iterable[tuple[Floats, Floats]],
        sample: tuple[Floats, Floats],
        mean_output: float | None = None,
    ) -> "Expansion":
        """Decompose the same function over whole background rows.

        `chunks` yields their encoded values and weights, and the variances are those on the values
        and weights of `sample`. The baseline is `mean_output`, if that is given.
        """
        functions, (values, weights) = self.functions, sample
        term_subsets, terms, coefficients, constant = expand_interventional_terms(
            functions, self.terms, self.coefficients, chunks
        )
        order, offsets, subsets = group_by_subset(term_subsets, self.n_features)
        baseline = self.baseline + constant if mean_output is None else mean_output
        arrays = terms[order], coefficients[order], offsets, subsets, np.zeros(len(subsets))
        result = Expansion(functions, *arrays, np.array([baseline]), "interventional")
        variances = EmpiricalVariances(
            partial(result.compute_components, values),
            result.compute_output(values),
            weights / weights.sum(),
            result.subsets,
        )
        sum_variances = np.array([variances.total, variances.interactions])
        return replace(result, variances=variances.listed, sum_variances=sum_variances)

    def recenter_components(self, values: Floats, weights: Floats | None = None) -> "Expansion":
        weights = np.ones(values.shape[1]) if weights is None else weights
        if self.measure == "interventional":
            rows = slice(None, None, -(-len(weights) // BACKGROUND_SAMPLE_SIZE))
            return self.to_interventional([(values, weights)], (values[:, rows], weights[rows]))
        grid = self.functions.grid
        positions = grid.find_positions(np.array(values, order="C"))
        masses = compute_marginals(grid, positions, weights / weights.sum()).masses
        functions = self.functions._replace(tables=self.functions.tables.copy())
        means = np.zeros(len(functions.features))
        for p, table in enumerate(functions.list_tables()):
            mass = masses[functions.features[p]]
            means[p] = compute_inner_product(mass, table, np.ones(len(table)))
            table -= means[p]
        terms, coefficients, constant = expand_shifted_terms(self.terms, self.coefficients, -means)
        return self.from_terms(functions, terms, coefficients, self.baseline + constant)

    def _sum_components(self, values: Floats, indices: Array, targets: Array, size: int) -> Floats:
        if len(values) < self.n_features:
            raise ValueError(f"Expected {self.n_features} features, got {len(values)}.")
        values, out = np.require(values, np.float64, ["C", "W"]), np.zeros((size, values.shape[1]))
        terms = self.terms, self.coefficients, self.term_offsets
        _add_components(self.functions, *terms, values, indices, targets, out)
        return out


def group_by_subset(term_subsets: Array, n_features: int) -> tuple[Array, Array, Array]:
    """Group terms by `term_subsets` (n_terms, order), the features of each one's component.

    Returns the order of the terms, and the `term_offsets` and `subset_features` of an `Expansion`.
    """
    # Every feature has a main effect, even if it has no terms.
    subsets = np.vstack([create_main_terms(n_features, term_subsets.shape[1]), term_subsets])
    order = np.lexsort([*subsets.T[::-1], (subsets >= 0).sum(axis=1)])
    subsets, is_term = subsets[order], order >= n_features
    is_first = np.append(True, (subsets[1:] != subsets[:-1]).any(axis=1))
    components, subsets = (np.cumsum(is_first) - 1)[is_term], subsets[is_first]
    offsets = np.searchsorted(components, np.arange(len(subsets) + 1))
    return order[is_term] - n_features, offsets, subsets


@jit
def _evaluate_tile(
    functions: TabulatedFunctions, is_needed: Array, values: Array, start: int, out: Array
) -> int:
    """Evaluate the needed functions on the tile of rows from `start`, and return its row count.

    `values` has shape (n_features, n_rows), and `out` (n_functions, TILE_ROWS).
    """
    (kinds, knot_offsets, all_knots), features, offsets, tables = functions
    size, located_feature = min(TILE_ROWS, values.shape[1] - start), -1
    positions = np.empty(size)
    for p, j in enumerate(features):
        if is_needed[p]:
            if j != located_feature:
                located_feature, knots = j, all_knots[knot_offsets[j] : knot_offsets[j + 1]]
                locate_values(values[j, start : start + size], kinds[j], knots, positions)
            interpolate_table(tables[offsets[p] :], positions, kinds[j], out[p])
    return size


@jit
def _add_components(
    functions: TabulatedFunctions, terms: Array, coefficients: Array, term_offsets: Array,
    values: Array, indices: Array, targets: Array, out: Array,
) -> None:  # fmt: skip
    """Divide component `indices[k]` equally among the rows `targets[k]` (-1 pads) of `out`."""
    is_needed = np.zeros(len(functions.features) + 1, np.bool_)  # the last takes the padding
    for index in indices:
        for t in range(term_offsets[index], term_offsets[index + 1]):
            for p in terms[t]:
                is_needed[p] = True
    basis_values = np.empty((len(functions.features), TILE_ROWS))
    product, component = np.empty(TILE_ROWS), np.empty(TILE_ROWS)
    for start in range(0, values.shape[1], TILE_ROWS):
        size = _evaluate_tile(functions, is_needed, values, start, basis_values)
        for k, index in enumerate(indices):
            for i in range(size):
                component[i] = 0
            for t in range(term_offsets[index], term_offsets[index + 1]):
                for i in range(size):
                    product[i] = coefficients[t]
                for p in terms[t]:
                    if p >= 0:
                        for i in range(size):
                            product[i] *= basis_values[p, i]
                for i in range(size):
                    component[i] += product[i]
            n_targets = 0
            for target in targets[k]:
                n_targets += target >= 0
            fraction = 1 / n_targets
            for target in targets[k, :n_targets]:
                total = out[target, start:]
                for i in range(size):
                    total[i] += fraction * component[i]


@jit
def _compute_changes(
    functions: TabulatedFunctions, terms: Array, coefficients: Array, values: Array, new: Array
) -> Array:
    """Compute the change in the sum of terms as each feature alone goes from `values` to `new`.

    The sum is linear in each feature's functions, so its gradient in them gives all the changes.
    """
    shape, is_needed = (len(functions.features), TILE_ROWS), functions.features >= 0
    basis_values, new_basis_values, gradient = np.empty(shape), np.empty(shape), np.empty(shape)
    product, out = np.empty(TILE_ROWS), np.zeros(values.shape)
    for start in range(0, values.shape[1], TILE_ROWS):
        size = _evaluate_tile(functions, is_needed, values, start, basis_values)
        gradient[:] = 0
        for t in range(len(terms)):
            for p in terms[t]:
                if p >= 0:
                    for i in range(size):
                        product[i] = coefficients[t]
                    for q in terms[t]:
                        if q >= 0 and q != p:
                            for i in range(size):
                                product[i] *= basis_values[q, i]
                    for i in range(size):
                        gradient[p, i] += product[i]
        _evaluate_tile(functions, is_needed, new, start, new_basis_values)
        for p, j in enumerate(functions.features):
            changes = out[j, start:]
            for i in range(size):
                changes[i] += gradient[p, i] * (new_basis_values[p, i] - basis_values[p, i])
    return out
