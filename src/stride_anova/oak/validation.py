"""Check an unpacked posterior, before compiled code reads its arrays.

Each check takes the `path` of its value, which is the key in the saved file.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.basis import INDICATOR, MAX_DEGREE, CategoryBasis, PolynomialBasis
from stride_anova.oak.feature_kernels import (
    BinaryKernel,
    CategoricalKernel,
    EmpiricalRBFKernel,
    FeatureKernel,
    MissingAwareKernel,
    RBFKernel,
)
from stride_anova.oak.input_transform import Transform
from stride_anova.oak.pooled_effects import PooledEffects
from stride_anova.oak.posterior_state import LackOfFit, PosteriorState

# Far above any fitted value. The Sobol integrals allocate memory in proportion to its square root.
_MAX_ARD_WEIGHT = 1e4
_PROBABILITY_ATOL = 1e-6


def validate_posterior(
    fit: PosteriorState, transforms: Sequence[Transform | None], mean: float, std: float
) -> None:
    """Raise ValueError unless the fields of a `Posterior` are finite and consistent."""
    _require_scalar(mean, "posterior.centre")
    _require_scalar(std, "posterior.spread", low=0)
    _validate_fit(fit, "posterior.fit")
    _require_list(transforms, "posterior.transforms", len(fit.inducing_points))
    for index, (transform, kernel) in enumerate(zip(transforms, fit.kernel.features, strict=True)):
        if transform is not None:
            _validate_transform(transform, f"posterior.transforms.{index}", kernel)


def _validate_fit(fit: PosteriorState, path: str) -> None:
    _require_type(fit, path, PosteriorState)
    _require_type(fit.kernel, f"{path}.kernel", AdditiveKernel)
    kernels, order_variances = fit.kernel.features, fit.kernel.order_variances
    _require_list(kernels, f"{path}.kernel.features")
    _require_array(order_variances, f"{path}.kernel.order_variances", (None,), low=0)
    is_valid = 1 <= fit.kernel.max_order <= len(kernels)
    _require(is_valid, f"{path}.kernel.order_variances", f"have 2 to {len(kernels) + 1} elements")
    _require_array(fit.weights, f"{path}.weights", (None,))
    max_rank = point_count = len(fit.weights)
    _require(point_count > 0, f"{path}.weights", "not be empty")
    _require_shape(fit.inducing_points, f"{path}.anchors", (len(kernels), point_count))
    for index, (kernel, inputs) in enumerate(zip(kernels, fit.inducing_points, strict=True)):
        _validate_kernel(kernel, f"{path}.kernel.features.{index}", FeatureKernel)
        _validate_inducing_points(inputs, f"{path}.anchors[{index}]", kernel)

    _require_array(fit.variance_factor, f"{path}.reducer", (None, point_count))
    rank = len(fit.variance_factor)
    if fit.pooled is not None:
        _validate_pooled_effects(fit.pooled, f"{path}.pooled", kernels, rank)
        max_rank += len(fit.pooled.scales)  # with inducing points, each pooled function adds a row
    _require(rank in (point_count, max_rank), f"{path}.reducer", f"not have {rank} rows")

    _require_scalar(fit.noise, f"{path}.noise", low=0)
    _require_scalar(fit.shrinkage, f"{path}.shrinkage", low=0, high=1)
    if (variances := fit.centering_variances) is not None:
        _require_array(variances, f"{path}.centring", (len(kernels),), low=0)
    _require_list(fit.lack_of_fit, f"{path}.misfits")
    for index, term in enumerate(fit.lack_of_fit):
        term_path = f"{path}.misfits.{index}"
        _require_type(term, term_path, LackOfFit)
        _require_indices(term.features, f"{term_path}.features", len(kernels))
        _require(len(term.features) in (1, 2), f"{term_path}.features", "have 1 or 2 elements")
        _require_scalar(term.variance, f"{term_path}.variance", low=0)


def _validate_kernel(kernel: FeatureKernel, path: str, *types: type) -> None:
    _require_type(kernel, path, *types)
    if isinstance(kernel, MissingAwareKernel):
        _validate_kernel(kernel.observed, f"{path}.observed", RBFKernel, BinaryKernel)
        _validate_kernel(kernel.missing, f"{path}.missing", BinaryKernel)
        return
    _require_scalar(kernel.ard_weight, f"{path}.strength", np.finfo(float).eps, _MAX_ARD_WEIGHT)
    if isinstance(kernel, BinaryKernel):
        _require_scalar(kernel.probability, f"{path}.share", low=0, high=1)
    if isinstance(kernel, CategoricalKernel | EmpiricalRBFKernel):
        probabilities = kernel.probabilities
        _require_array(probabilities, f"{path}.shares", (None,), low=0)
        _require(abs(probabilities.sum() - 1) < _PROBABILITY_ATOL, f"{path}.shares", "sum to 1")
    if isinstance(kernel, EmpiricalRBFKernel):
        _require_array(kernel.nodes, f"{path}.nodes", kernel.probabilities.shape)


def _validate_inducing_points(inputs: Floats, path: str, kernel: FeatureKernel) -> None:
    """Check one feature's inputs. NaN is valid only if the feature had missing values."""
    observed = inputs[~np.isnan(inputs)]
    if isinstance(kernel, CategoricalKernel):
        _require_indices(observed, path, len(kernel.probabilities) - 1)
        has_missing = kernel.probabilities[-1] > 0
    else:
        _require_array(observed, path, (None,))
        has_missing = isinstance(kernel, MissingAwareKernel) or len(observed) == 0
    is_valid = has_missing or len(observed) == len(inputs)
    _require(is_valid, path, "not hold NaN, because the feature had no missing values")


def _validate_transform(transform: Transform, path: str, kernel: FeatureKernel) -> None:
    _require(not isinstance(kernel, CategoricalKernel), path, "be None for a categorical feature")
    _require_type(transform, path, Transform)
    _require_scalar(transform.slope, f"{path}.slope", low=0)
    _require_array(transform.values, f"{path}.values", (None,))
    for name, table in (("values", transform.values), ("scores", transform.transformed_values)):
        _require_array(table, f"{path}.{name}", transform.values.shape)
        is_valid = len(table) >= 2 and (table[1:] >= table[:-1]).all()
        _require(is_valid, f"{path}.{name}", "be sorted, with at least 2 elements")


def _validate_pooled_effects(
    pooled: PooledEffects, path: str, kernels: Sequence[FeatureKernel], rank: int
) -> None:
    _require_type(pooled, path, PooledEffects)
    _require_list(pooled.bases, f"{path}.bases", len(kernels))
    for index, (basis, kernel) in enumerate(zip(pooled.bases, kernels, strict=True)):
        _validate_basis(basis, f"{path}.bases.{index}", kernel)
    function_count = sum(len(basis.groups) for basis in pooled.bases)
    _require_array(pooled.scales, f"{path}.scales", (function_count,), low=0)
    _require_array(pooled.coefficients, f"{path}.coefficients", (function_count,))
    _require_array(pooled.variance_factor, f"{path}.variance_factor", (rank, function_count))
    _require_array(pooled.shrinkage_variances, f"{path}.shrinkage_variances", (len(kernels),), 0)
    _require_scalar(pooled.pair_variance, f"{path}.pair_variance", low=0)


def _validate_basis(basis: Any, path: str, kernel: FeatureKernel) -> None:
    if isinstance(kernel, CategoricalKernel):
        missing_code = len(kernel.probabilities) - 1
        _require_type(basis, path, CategoryBasis)
        _require_indices(basis.categories, f"{path}.categories", missing_code + 1)
        _require_array(basis.probabilities, f"{path}.probabilities", basis.categories.shape, 0, 1)
        _require_scalar(basis.missing_code, f"{path}.missing_code", missing_code, missing_code)
        return
    _require_type(basis, path, PolynomialBasis)
    _require_array(basis.limits, f"{path}.limits", (2,))
    _require(basis.limits[0] <= basis.limits[1], f"{path}.limits", "be sorted")
    _require_indices(basis.groups, f"{path}.groups", INDICATOR + 1)
    _require_array(basis.coefficients, f"{path}.coefficients", (MAX_DEGREE + 2, len(basis.groups)))


def _require_indices(value: Any, path: str, count: int) -> None:
    _require_array(value, path, (None,), 0, count - 1)
    _require((value % 1 == 0).all(), path, "hold integers")


def _require_array(
    value: Any, path: str, shape: tuple[int | None, ...], low: float = -np.inf, high: float = np.inf
) -> None:
    _require_shape(value, path, shape)
    _require_bounds(value, path, low, high)


def _require_scalar(value: Any, path: str, low: float = -np.inf, high: float = np.inf) -> None:
    _require_type(value, path, float)
    _require_bounds(value, path, low, high)


def _require_shape(value: Any, path: str, shape: tuple[int | None, ...]) -> None:
    """Require a float64 array of this `shape`, in which None allows any length."""
    _require_type(value, path, np.ndarray)
    sizes = zip(shape, value.shape, strict=True)
    is_valid = value.ndim == len(shape) and all(size in (None, actual) for size, actual in sizes)
    _require(is_valid, path, f"have shape {shape}, not {value.shape}")
    _require(value.dtype == np.float64, path, f"have dtype float64, not {value.dtype}")


def _require_bounds(value: Floats | float, path: str, low: float, high: float) -> None:
    _require(np.isfinite(value).all(), path, "be finite")
    _require(np.all((low <= value) & (value <= high)), path, f"be in [{low:g}, {high:g}]")


def _require_list(value: Any, path: str, length: int | None = None) -> None:
    _require_type(value, path, list, tuple)
    _require(length in (None, len(value)), path, f"have length {length}, not {len(value)}")


def _require_type(value: Any, path: str, *types: type) -> None:
    expected = " or ".join(expected_type.__name__ for expected_type in types)
    _require(isinstance(value, types), path, f"be of type {expected}, not {type(value).__name__}")


def _require(condition: bool | np.bool_, path: str, requirement: str) -> None:
    if not condition:
        raise ValueError(f"Invalid Posterior: {path} must {requirement}.")
