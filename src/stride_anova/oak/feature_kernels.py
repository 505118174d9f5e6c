"""Univariate kernels whose sample paths have mean zero under the feature's measure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak import loops, pairwise
from stride_anova.oak.loops import AMPLITUDE, IS_SCALE, LINEAR, MEAN, MEAN_SLOPE, POSITION, VARIANCE

_MAX_INPUT = 1e6  # inputs are clipped to this, far beyond the range of any RBF
_CATEGORY_SPACING = 10.0  # RBFs at positions this far apart do not overlap


class FeatureKernel(ABC):
    """A kernel on one feature, whose positive parameter `ard_weight` deactivates it at zero.

    Methods take transformed `inputs` of shape (n_rows,). An unseen category or missing value has no
    covariance with the training values, so its effect has mean zero and the prior's variance.
    """

    ard_weight: float
    has_terms: ClassVar = (True, False)  # whether it has an RBF term and a linear term

    @property
    def parameters(self) -> tuple[float, ...]:
        return (self.ard_weight,)

    @property
    def lengthscale(self) -> float:
        """The lengthscale of the RBF, or NaN for a kernel without one."""
        return np.nan

    def with_parameters(self, parameters: Sequence[float]) -> Self:
        return replace(self, ard_weight=parameters[0])  # type: ignore[type-var]

    @abstractmethod
    def precompute_terms(self, inputs: Floats) -> Floats:
        """Compute the fields from which `loops` evaluates the kernel: (FIELD_COUNT, n_rows)."""

    @abstractmethod
    def factor_integrals(self, inputs: Floats) -> Floats:
        """Compute F, of shape (n_rows, rank), where (F F')[a, b] is the mean of k(a, s) k(s, b).

        The mean is over s, under the feature's measure.
        """

    @abstractmethod
    def get_quadrature(self) -> tuple[Floats, Floats]:
        """Return the nodes and weights that integrate over the feature's measure."""

    def compute_covariance(self, left: Floats, right: Floats) -> Floats:
        """Compute k(a, b) from precomputed terms, with shape (n_left_rows, n_right_rows)."""
        return pairwise.compute_covariance(left[None], right[None], np.array([0.0, 1.0]))

    def compute_extrapolation_variance(self, distances: Floats) -> Floats:
        """Compute the variance that an effect gains at `distances` from the transform's range."""
        return self.ard_weight * -np.expm1(-(distances**2))


@dataclass(frozen=True)
class RBFKernel(FeatureKernel):
    """The kernel exp(-ard_weight (a - b)² / 2) - u(a) u(b), constrained under N(0, 1).

    `ard_weight` is 1 / lengthscale². u is the unconstrained kernel's mean over one argument,
    divided by the square root of its mean over both.
    """

    ard_weight: float = 1.0

    @property
    def lengthscale(self) -> float:
        return self.ard_weight**-0.5

    def compute_projection(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Compute u and its derivative in log(ard_weight), each of shape (n_rows,)."""
        s = self.ard_weight
        exponent = -0.5 * s / (1 + s) * inputs**2
        u = (1 + 2 * s) ** 0.25 / (1 + s) ** 0.5 * np.exp(exponent)
        return u, u * (0.5 * s / (1 + 2 * s) + (exponent - 0.5 * s) / (1 + s))

    def precompute_terms(self, inputs: Floats) -> Floats:
        is_missing = np.isnan(inputs)
        inputs = np.where(is_missing, 0, np.clip(inputs, -_MAX_INPUT, _MAX_INPUT))
        terms = np.zeros((loops.FIELD_COUNT, len(inputs)))
        terms[POSITION], terms[AMPLITUDE] = inputs * (self.ard_weight / 2) ** 0.5, 1
        terms[MEAN], terms[MEAN_SLOPE] = self.compute_projection(inputs)
        terms[VARIANCE] = 1 - terms[MEAN] ** 2
        terms[:, is_missing] = 0
        terms[VARIANCE, is_missing] = 1 - (1 + 2 * self.ard_weight) ** -0.5  # the mean variance
        return terms

    def compute_extrapolation_variance(self, distances: Floats) -> Floats:
        """Compute the unconstrained kernel's variance, conditional on its value at the boundary."""
        return -np.expm1(-self.ard_weight * distances**2)

    def factor_integrals(self, inputs: Floats) -> Floats:
        """Compute the coefficients of k(a, .) on the unconstrained kernel's Hermite eigenfunctions.

        The closed form, a sum of four Gaussians, cancels catastrophically at long lengthscales.
        """
        a, b = 0.25, self.ard_weight / 2
        c = np.sqrt(a * a + 2 * a * b)
        decay = b / (a + b + c)
        count = max(3, int(np.log(1e-13) / np.log(decay)) + 3)
        eigenvalues = np.sqrt(2 * a / (a + b + c)) * decay ** np.arange(count)
        functions, means = np.zeros((count, len(inputs))), np.zeros(count)
        argument = 2 * np.sqrt(c) * inputs
        functions[0] = (c / a) ** 0.25 * np.exp((a - c) * inputs**2)
        functions[1] = argument * functions[0]
        means[0] = (c / a) ** 0.25 / np.sqrt(2 * (c + a))
        for j in range(2, count):
            step = np.sqrt((j - 1) / j)
            functions[j] = argument * functions[j - 1] / np.sqrt(j) - step * functions[j - 2]
            means[j] = step * (c - a) / (c + a) * means[j - 2]
        constraint = self.compute_projection(inputs)[0] * (1 + 2 * self.ard_weight) ** 0.25
        return np.nan_to_num((functions.T - np.outer(constraint, means)) * eigenvalues)

    def get_quadrature(self) -> tuple[Floats, Floats]:
        """Return the trapezoid rule, with a step below the shortest lengthscale."""
        nodes = np.linspace(-7, 7, 351)
        density = np.exp(-0.5 * nodes**2)
        return nodes, density / density.sum()


@dataclass(frozen=True, kw_only=True)
class EmpiricalRBFKernel(RBFKernel):
    """The RBF kernel for a non-normal marginal, constrained under `probabilities` at `nodes`."""

    nodes: Floats
    probabilities: Floats

    def compute_projection(self, inputs: Floats) -> tuple[Floats, Floats]:
        scale = (self.ard_weight / 2) ** 0.5
        positions = scale * np.concatenate([self.nodes, inputs])
        mean, slope = moments = np.zeros((2, len(positions)))
        loops.add_rbf_means(positions, scale * self.nodes, self.probabilities, moments)
        count = len(self.nodes)
        total, total_slope = mean[:count] @ self.probabilities, slope[:count] @ self.probabilities
        slope -= 0.5 * total_slope / total * mean
        return mean[count:] / np.sqrt(total), slope[count:] / np.sqrt(total)

    def factor_integrals(self, inputs: Floats) -> Floats:
        terms, node_terms = self.precompute_terms(inputs), self.precompute_terms(self.nodes)
        return self.compute_covariance(terms, node_terms) * np.sqrt(self.probabilities)

    def get_quadrature(self) -> tuple[Floats, Floats]:
        return self.nodes, self.probabilities


@dataclass(frozen=True)
class BinaryKernel(FeatureKernel):
    """The kernel ard_weight (a - p)(b - p) on 0 and 1, where p is the `probability` of 1."""

    probability: float
    ard_weight: float = 1.0

    has_terms: ClassVar = (False, True)

    def precompute_terms(self, inputs: Floats) -> Floats:
        terms = np.zeros((loops.FIELD_COUNT, len(inputs)))
        terms[LINEAR] = self.ard_weight**0.5 * np.nan_to_num(inputs - self.probability)
        terms[VARIANCE] = np.where(np.isnan(inputs), self._variance, terms[LINEAR] ** 2)
        return terms

    def factor_integrals(self, inputs: Floats) -> Floats:
        return self._variance**0.5 * self.precompute_terms(inputs)[LINEAR, :, None]

    def get_quadrature(self) -> tuple[Floats, Floats]:
        return np.array([0.0, 1.0]), np.array([1 - self.probability, self.probability])

    @property
    def _variance(self) -> float:
        return self.ard_weight * self.probability * (1 - self.probability)


@dataclass(frozen=True)
class CategoricalKernel(FeatureKernel):
    """The kernel ard_weight ([a = b] - p_a p_b / sum p²), constrained under `probabilities` p.

    Inputs are category codes from 0. The last probability is that of a missing value.
    """

    probabilities: Floats
    ard_weight: float = 1.0

    def precompute_terms(self, inputs: Floats) -> Floats:
        codes = np.nan_to_num(inputs, nan=len(self.probabilities) - 1)
        probabilities = np.where(codes < 0, 0, self.probabilities[codes.astype(int)])
        terms = np.zeros((loops.FIELD_COUNT, len(inputs)))
        terms[POSITION], terms[AMPLITUDE] = _CATEGORY_SPACING * codes, self.ard_weight**0.5
        terms[MEAN] = terms[AMPLITUDE] * probabilities / np.linalg.norm(self.probabilities)
        terms[MEAN_SLOPE], terms[IS_SCALE] = terms[MEAN] / 2, 1
        terms[VARIANCE] = self.ard_weight - terms[MEAN] ** 2
        return terms

    def factor_integrals(self, inputs: Floats) -> Floats:
        terms, probabilities = self.precompute_terms(inputs), self.probabilities
        present = np.unique(np.nan_to_num(inputs, nan=len(probabilities) - 1)).astype(int)
        covariance = self.compute_covariance(terms, self.precompute_terms(1.0 * present))
        # The columns of the categories that are absent from `inputs` are all parallel, so one
        # column with their combined norm replaces them.
        absent_norm = np.sqrt(np.sum(np.delete(probabilities, present) ** 3))
        absent_norm /= np.linalg.norm(probabilities)
        absent_column = self.ard_weight**0.5 * absent_norm * terms[MEAN]
        return np.column_stack([covariance * np.sqrt(probabilities[present]), absent_column])

    def get_quadrature(self) -> tuple[Floats, Floats]:
        return np.r_[np.arange(len(self.probabilities) - 1), np.nan], self.probabilities


@dataclass(frozen=True)
class MissingAwareKernel(FeatureKernel):
    """A kernel on the observed values, plus a binary kernel on the missing indicator."""

    observed: FeatureKernel
    missing: BinaryKernel

    has_terms: ClassVar = (True, True)

    @property
    def parameters(self) -> tuple[float, ...]:
        return self.observed.parameters + self.missing.parameters

    @property
    def lengthscale(self) -> float:
        return self.observed.lengthscale

    def with_parameters(self, parameters: Sequence[float]) -> Self:
        observed = self.observed.with_parameters(parameters[:1])
        return type(self)(observed, self.missing.with_parameters(parameters[1:]))

    def precompute_terms(self, inputs: Floats) -> Floats:
        observed = np.where(np.isnan(inputs), 0, self.observed.precompute_terms(inputs))
        return observed + self.missing.precompute_terms(1.0 * np.isnan(inputs))

    def compute_extrapolation_variance(self, distances: Floats) -> Floats:
        return self.observed.compute_extrapolation_variance(distances)

    def factor_integrals(self, inputs: Floats) -> Floats:
        observed = self.observed.factor_integrals(inputs) * np.sqrt(1 - self.missing.probability)
        return np.hstack([observed, self.missing.factor_integrals(1.0 * np.isnan(inputs))])

    def get_quadrature(self) -> tuple[Floats, Floats]:
        nodes, weights = self.observed.get_quadrature()
        probability = self.missing.probability
        return np.r_[nodes, np.nan], np.r_[(1 - probability) * weights, probability]
