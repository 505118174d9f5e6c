"""The kernel method's compiled functions, against NumPy implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from scipy.spatial.distance import pdist

import stride_anova as sa
from stride_anova.solvers.kernel.base_kernels import compute_median_bandwidth
from stride_anova.solvers.kernel.eigenfunctions import compute_eigenfunctions
from stride_anova.solvers.kernel.expansion import Expansion
from stride_anova.solvers.kernel.knot_grid import (
    CATEGORICAL,
    LINEAR,
    STEPS,
    compute_marginals,
    locate_values,
)
from stride_anova.solvers.kernel.knot_placement import place_knots, search_sorted_rows
from stride_anova.solvers.kernel.regression import RegressionData, RidgeRegression, _take_new_terms
from stride_anova.solvers.kernel.screening import Screening
from stride_anova.solvers.kernel.terms import evaluate_terms


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def locate_with_numpy(values, kind, knots):
    if kind == LINEAR:
        positions = np.interp(values, knots, np.arange(len(knots)))
    elif kind == STEPS:
        positions = np.searchsorted(knots, values)
    else:
        positions = np.where(values < 0, len(knots) + 1, values)
    return np.where(np.isnan(values), len(knots), positions)


@pytest.mark.parametrize(
    ("kind", "knots", "values"),
    [
        (LINEAR, [-1, 0, 0.5, 3], [-9, -1, -0.2, 0, 0.7, 3, 1e300, np.nan]),
        (LINEAR, [2], [1, 2, 3, np.nan]),
        (STEPS, [-1, 0.5, np.inf], [-9, -1, 0, 0.5, 0.6, np.nan]),
        (CATEGORICAL, [0, 1, 2], [0, 2, 1, -1, np.nan]),
    ],
)
def test_locate_values_matches_numpy(kind, knots, values):
    knots, values, actual = np.array(knots, float), np.array(values), np.empty(len(values))
    locate_values(values, kind, knots, actual)
    assert_allclose(actual, locate_with_numpy(values, kind, knots))


def test_search_sorted_rows_counts_smaller_values(rng):
    for size in (1, 2, 7, 64):
        sorted_values = np.sort(rng.integers(0, 9, (3, size))).astype(float)
        rows, values = rng.integers(3, size=200).astype(np.int32), rng.integers(-2, 20, 200) / 2
        expected = (sorted_values[rows] < values[:, None]).sum(axis=1)
        assert_array_equal(search_sorted_rows(sorted_values, rows, values), expected)


@pytest.fixture
def mass_matrices(rng):
    """One feature's mass matrix in banded form, and in dense form from its hat functions."""
    values, weights = rng.exponential(size=(1, 300)), rng.dirichlet(np.ones(300))
    values[0, :20] = np.nan
    screening = Screening.create_uniform(1)
    grid = place_knots(values, rng.permutation(300), np.zeros(1, int), screening, 9)
    positions, n_slots = grid.find_positions(values), len(grid.knots) + 1
    hat_functions = np.maximum(1 - np.abs(positions.T - np.arange(n_slots)), 0)
    _, masses, slot_rows = compute_marginals(grid, positions, weights)
    assert_array_equal(values[0, slot_rows[0, : n_slots - 1]], grid.knots)
    return masses[0], hat_functions.T @ (weights[:, None] * hat_functions)


def test_banded_mass_matrix_matches_dense(mass_matrices):
    (diagonal, off_diagonal), dense = mass_matrices
    assert_allclose(diagonal[: len(dense)], np.diag(dense))
    assert_allclose(off_diagonal[: len(dense) - 1], np.diag(dense, 1), atol=1e-15)


def test_eigenfunctions_are_orthonormal_and_match_eigh(mass_matrices, rng):
    banded, dense = mass_matrices
    curves = rng.normal(size=(len(dense), 4)) * [1, 0.1, 0.01, 0.001]
    gram = curves @ curves.T
    basis, variances, _ = compute_eigenfunctions(gram, banded, np.zeros(len(dense)), 1, 3, 0.0)
    assert_allclose(basis @ dense @ basis.T, np.eye(3), atol=1e-12)
    assert_allclose(basis @ dense.sum(axis=1), 0, atol=1e-12)
    centered = curves - dense.sum(axis=1) @ curves
    expected = eigh(centered.T @ dense @ centered, eigvals_only=True)[::-1]
    assert_allclose(variances, expected[:3], rtol=1e-4)


def test_bandwidth_is_median_pairwise_distance(rng):
    values = rng.normal(size=101)
    assert compute_median_bandwidth(values) == pytest.approx(np.median(pdist(values[:, None])))


def test_knots_bracket_a_discontinuity(rng):
    values = rng.random((1, 200))
    low, high = values[values < 0.3].max(keepdims=True), values[values > 0.3].min(keepdims=True)
    screening = Screening(np.ones(1), np.zeros(1, np.int32), low, high, np.ones(1))
    knots = place_knots(values, np.arange(200), np.zeros(1, int), screening, 16).knots
    assert {*low, *high, values.min(), values.max()} <= set(knots)


def test_new_terms_exclude_duplicates_and_repeated_features():
    features, factors = np.array([0, 0, 1, 2]), np.arange(4)
    parents, existing = np.array([[0, -1, -1], [2, -1, -1], [1, 3, -1]]), np.array([[0, 3, -1]])
    terms, _ = _take_new_terms(np.arange(12), parents, factors, features, existing, 9)
    assert terms.tolist() == [[0, 2, -1], [1, 2, -1], [2, 3, -1], [1, 2, 3]]


def test_incremental_regression_matches_one_weighted_ridge_solve(rng):
    values, targets = rng.normal(size=(4, 300)).astype("f4"), rng.normal(size=300).astype("f4")
    sqrt_weights = rng.uniform(0.5, 2, 300).astype("f4")
    terms = np.array([[-1, -1], [0, -1], [1, -1], [0, 2], [1, 3]])
    design = np.vstack([values, np.ones(300)])[terms].prod(axis=1) * sqrt_weights
    actual = evaluate_terms(values, terms, sqrt_weights, np.empty((5, 300), "f4"))
    assert_allclose(actual, design, rtol=1e-6)

    first, second = (
        RegressionData(values[:, rows].copy(), targets[rows], sqrt_weights[rows])
        for rows in (slice(200), slice(200, None))
    )
    regression = RidgeRegression(first, 2, 5)
    regression.add_terms(terms[:3], np.full(3, 0.01))
    regression.add_terms(terms[3:], np.full(2, 0.01))
    regression.add_samples(second)
    penalties = regression.noise_variance / regression.prior_variances[1:]
    system = design @ design.T + np.diag([0, *penalties])
    expected = np.linalg.solve(system, design @ (targets * sqrt_weights))
    assert_allclose(regression.coefficients, expected, atol=1e-6)


@pytest.fixture(scope="module")
def expansion():
    X = np.random.default_rng(0).normal(size=(300, 3))
    return sa.Stride(lambda X: np.sin(X.sum(axis=1)), probes=500).fit(X).decompositions_[None]


def test_components_and_attributions_match_numpy(expansion, rng):
    values, subsets = rng.normal(size=(3, 333)) * 2, expansion.subsets
    grid, features, offsets, tables = expansion.functions
    basis_values = []
    for j, offset in zip(features, offsets, strict=True):
        knots = grid.knots[grid.offsets[j] : grid.offsets[j + 1]]
        basis_values.append(np.interp(values[j], knots, tables[offset:][: len(knots)]))
    terms = np.array([*basis_values, np.ones(333)])[expansion.terms].prod(axis=1)
    expected = np.add.reduceat(expansion.coefficients[:, None] * terms, expansion.term_offsets[:-1])
    fractions = [[(j in subset) / len(subset) for subset in subsets] for j in range(3)]
    assert_allclose(expansion.compute_components(values, subsets), expected, atol=1e-12)
    selected = expansion.compute_components(values, [subsets[4], (0,)])
    assert_allclose(selected, expected[[4, 0]], atol=1e-12)
    assert_allclose(expansion.compute_attributions(values), fractions @ expected, atol=1e-12)


def test_replacement_changes_match_output_differences(expansion, rng):
    values, replacements = rng.normal(size=(2, 3, 333))
    for j, actual in enumerate(expansion.compute_replacement_changes(values, replacements)):
        perturbed = values.copy()
        perturbed[j] = replacements[j]
        expected = expansion.compute_output(perturbed) - expansion.compute_output(values)
        assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["kind", "mark_start", "feature", "table_start", "terms", "term_start", "members"]
)
def test_out_of_range_index_raises_value_error(expansion, name):
    arrays = expansion.to_arrays()
    assert Expansion.from_arrays(arrays).subsets == expansion.subsets
    with pytest.raises(ValueError, match=f"Invalid Expansion: {name} must"):
        Expansion.from_arrays({**arrays, name: arrays[name] + 10**6})
