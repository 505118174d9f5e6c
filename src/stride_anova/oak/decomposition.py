"""The fitted Gaussian process in the units of the data. Its mean is a `Decomposition`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from stride_anova._typing import Floats, Subset
from stride_anova._utils.blas import limit_blas_threads
from stride_anova.core.decomposition import Decomposition
from stride_anova.oak import loops
from stride_anova.oak.component_variances import ComponentVariances
from stride_anova.oak.input_transform import Transform, apply_transforms
from stride_anova.oak.packing import Arrays, pack_value, unpack_value
from stride_anova.oak.pairwise import BLOCK_ELEMENTS, TILE_ELEMENTS, KernelTerms, slice_rows
from stride_anova.oak.posterior_state import InputBlock, PosteriorState
from stride_anova.oak.validation import validate_posterior


@dataclass(frozen=True, eq=False)
class Posterior(Decomposition):
    """The posterior of y = target_mean + target_std * f(transformed inputs).

    Methods take encoded `values` of shape (n_features, n_rows).
    """

    fit: PosteriorState
    transforms: Sequence[Transform | None]
    target_mean: float
    target_std: float

    is_exact = True

    @property
    def n_features(self) -> int:
        return len(self.transforms)

    @property
    def baseline(self) -> float:
        constant = self.fit.kernel.order_variances[0] * self.fit.weights.sum()
        return float(self.target_mean + self.target_std * constant)

    @property
    def subsets(self) -> Sequence[Subset]:
        return self._variances.listed[0]

    @limit_blas_threads()
    def compute_output(self, values: Floats) -> Floats:
        """Compute the posterior mean, of shape (n_rows,)."""
        mean = np.empty(values.shape[1])
        for block in self._iterate_blocks(values):
            covariance = self.fit.kernel.compute_covariance(block.terms, self._inducing_terms)
            mean[block.rows] = self.fit.compute_mean(covariance, None, block)
        return self.target_mean + self.target_std * mean

    def compute_mean_and_std(self, values: Floats, include_noise: bool) -> tuple[Floats, Floats]:
        """Compute the posterior mean and standard deviation, each of shape (n_rows,).

        With `include_noise`, the standard deviation is that of a new target, and otherwise of f.
        """
        mean, variance = self._compute_moments(values, None)
        std = np.sqrt(variance + include_noise * self.fit.noise)
        return self.target_mean + self.target_std * mean, self.target_std * std

    def compute_component_moments(self, values: Floats, subset: Subset) -> tuple[Floats, Floats]:
        """Compute one component's posterior mean and standard deviation, of shape (n_rows,)."""
        mean, variance = self._compute_moments(values, subset)
        return self.target_std * mean, self.target_std * np.sqrt(variance)

    def compute_component_std(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        """Compute the components' posterior standard deviations, of shape (n_subsets, n_rows)."""
        stds = [self.compute_component_moments(values, subset)[1] for subset in subsets]
        return np.reshape(stds, (-1, values.shape[1]))

    @limit_blas_threads()
    def compute_attributions(self, values: Floats) -> Floats:
        """Compute the Shapley values of the posterior mean, of shape (n_features, n_rows)."""
        result = np.empty(values.shape)
        for rows, inputs, _, terms in self._iterate_blocks(values):
            result[:, rows] = self.fit.compute_attributions(inputs, terms, self._inducing_terms)
        return self.target_std * result

    @limit_blas_threads()
    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        """Compute the posterior mean of each component, of shape (n_subsets, n_rows)."""
        weights, features = self.fit.weights, set().union(*subsets)
        result = np.empty((len(subsets), values.shape[1]))
        for block_rows, _, _, terms in self._iterate_blocks(values):
            for rows in slice_rows(terms.shape[2], len(weights), TILE_ELEMENTS):
                matrices = {d: self._compute_covariance(d, terms[d][:, rows]) for d in features}
                prefix, product = None, weights
                for index, subset in enumerate(subsets):
                    if subset[:-1] != prefix:  # consecutive subsets reuse their common prefix
                        prefix = subset[:-1]
                        product = reduce(np.multiply, [matrices[d] for d in prefix], weights)
                    result[index, block_rows][rows] = np.vecdot(product, matrices[subset[-1]])
        scales = np.array([self._get_order_variance(subset) for subset in subsets])
        result *= self.target_std * scales[:, None]
        if (pooled := self.fit.pooled) is not None:
            inputs = apply_transforms(self.transforms, values)
            for index, (feature, *other_features) in enumerate(subsets):
                if not other_features:
                    result[index] += self.target_std * pooled.compute_mean(feature, inputs[feature])
        return result

    def compute_variances(self) -> Floats:
        """Compute the variance of each listed component of the mean, of shape (n_subsets,)."""
        return self.target_std**2 * self._variances.listed[1]

    def compute_main_effect_variances(self) -> Floats:
        return self.target_std**2 * self._variances.main_effects

    def compute_variances_by_order(self) -> Floats:
        return self.target_std**2 * self._variances.by_order

    def compute_variances_by_feature(self) -> Floats:
        if self._variances.lists_all:
            return super().compute_variances_by_feature()
        return self.target_std**2 * self._variances.by_feature

    def compute_total_variance(self) -> float:
        if self._variances.lists_all:
            return float(self.compute_variances().sum())
        return float(self.compute_variances_by_order().sum())

    def compute_reconstruction(self, values: Floats) -> Floats:
        if self._variances.lists_all:
            return self.compute_output(values)
        slices = slice_rows(values.shape[1], len(self.subsets), BLOCK_ELEMENTS)
        blocks = (self.compute_components(values[:, rows], self.subsets) for rows in slices)
        return self.baseline + np.concatenate([block.sum(axis=0) for block in blocks])

    def to_arrays(self) -> dict[str, Floats]:
        return pack_value(self, "posterior")

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Posterior":
        """Invert `to_arrays`. Raises ValueError if an array is missing, unknown or invalid."""
        result = unpack_value(arrays, "posterior")
        if not isinstance(result, cls):
            raise ValueError(f"Invalid Posterior: the arrays hold a {type(result).__name__}.")
        validate_posterior(result.fit, result.transforms, result.target_mean, result.target_std)
        return result

    @cached_property
    def _variances(self) -> ComponentVariances:
        return ComponentVariances(self.fit)

    @cached_property
    def _inducing_terms(self) -> KernelTerms:
        return self.fit.kernel.precompute_terms(self.fit.inducing_points)

    @limit_blas_threads()
    def _compute_moments(self, values: Floats, subset: Subset | None) -> tuple[Floats, Floats]:
        """Compute the standardized mean and variance of a component, or of f for None."""
        mean, variance = np.empty((2, values.shape[1]))
        for block in self._iterate_blocks(values):
            if subset is None:
                prior = self.fit.kernel.compute_diagonal(block.terms)
                covariance = self.fit.kernel.compute_covariance(block.terms, self._inducing_terms)
            else:
                scale = self._get_order_variance(subset)
                prior = scale * block.terms[list(subset), loops.VARIANCE].prod(axis=0)
                matrices = (self._compute_covariance(d, block.terms[d]) for d in subset)
                covariance = scale * reduce(np.multiply, matrices)
            mean[block.rows] = self.fit.compute_mean(covariance, subset, block)
            variance[block.rows] = self.fit.compute_variance(prior, covariance, subset, block)
        return mean, variance

    def _iterate_blocks(self, values: Floats) -> Iterator[InputBlock]:
        kernel, row_size = self.fit.kernel, max(len(self.fit.variance_factor), 8 * len(values), 256)
        for rows in slice_rows(values.shape[1], row_size, BLOCK_ELEMENTS):
            inputs = apply_transforms(self.transforms, values[:, rows])
            terms, distances = kernel.precompute_terms(inputs), np.zeros(inputs.shape)
            # Outside its transform's range, an effect has a constant mean and a growing variance.
            # No inducing point lies there, so only the prior variance changes.
            for d, transform in enumerate(self.transforms):
                if transform is not None:
                    distances[d] = transform.compute_outside_distance(values[d, rows])
                if distances[d].any():
                    added = kernel.features[d].compute_extrapolation_variance(distances[d])
                    terms[d, loops.VARIANCE] += added
            yield InputBlock(rows, inputs, distances, terms)

    def _get_order_variance(self, subset: Subset) -> float:
        kernel = self.fit.kernel
        return kernel.order_variances[len(subset)] if len(subset) <= kernel.max_order else 0.0

    def _compute_covariance(self, feature: int, terms: Floats) -> Floats:
        """Compute one feature's kernel with the inducing points, of shape (n_rows, n_inducing)."""
        kernel = self.fit.kernel.features[feature]
        return kernel.compute_covariance(terms, self._inducing_terms[feature])
