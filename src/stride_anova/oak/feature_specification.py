"""Select a transform and a kernel for each feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak import feature_kernels, input_transform
from stride_anova.oak.feature_kernels import BinaryKernel, FeatureKernel, MissingAwareKernel
from stride_anova.oak.input_transform import Transform
from stride_anova.oak.pooled_design import PooledDesign
from stride_anova.table import Feature

_MIN_WIDE_FEATURES = 15  # a table with at least this many features gets pooled effects
_MAX_TIED_FRACTION = 0.05  # a feature with more of its rows on one value cannot be made normal
_LONG_TAIL_RATIO = 1.5  # a tail is long if it extends this many times as far as a normal sample's
_NODE_SPACING = 0.05  # closer inputs are merged into one node of an empirical measure

_Option = tuple[Transform | None, FeatureKernel]


@dataclass(frozen=True)
class FeatureSpecification:
    """Each feature's transform and kernel, and the transformed `inputs`: (n_features, n_rows).

    Only a wide table has a `pooled` design.
    """

    transforms: Sequence[Transform | None]
    kernels: Sequence[FeatureKernel]
    inputs: Floats
    pooled: PooledDesign | None

    def get_kernel(self, feature: int, ard_weight: float) -> FeatureKernel:
        """Return a feature's kernel with every parameter set to `ard_weight`."""
        kernel = self.kernels[feature]
        return kernel.with_parameters([ard_weight] * len(kernel.parameters))

    def get_pooled_grams(self, row_count: int) -> Sequence[Floats]:
        return () if self.pooled is None else self.pooled.get_grams(row_count)


def build_specifications(
    features: Sequence[Feature], values: Floats, normalize: bool | str
) -> list[FeatureSpecification]:
    """Build the specification that maps each numeric feature to a normal marginal.

    With normalize="auto", a second one only standardizes the features without a long tail. Making a
    bounded feature normal stretches its ends, so a smooth response needs more rows there.
    """
    options = [_list_options(*column, normalize) for column in zip(features, values, strict=True)]
    result = []
    for choice in range(max(map(len, options))):
        transforms, kernels = zip(*(option[-choice] for option in options), strict=True)
        inputs = input_transform.apply_transforms(transforms, values)
        pooled = PooledDesign(kernels, inputs) if len(kernels) >= _MIN_WIDE_FEATURES else None
        pooled = (
            pooled if pooled and pooled.group_count else None
        )  # constant features have no group
        result.append(FeatureSpecification(transforms, kernels, inputs, pooled))
    return result


def _list_options(feature: Feature, values: Floats, normalize: bool | str) -> list[_Option]:
    if feature.kind == "categorical":
        missing_code = len(feature.categories)
        codes = np.nan_to_num(values, nan=missing_code).astype(int)
        counts = np.bincount(codes, minlength=missing_code + 1)
        return [(None, feature_kernels.CategoricalKernel(counts / len(values)))]
    observed = values[~np.isnan(values)]
    options: list[_Option] = [(None, feature_kernels.RBFKernel())]
    if normalize:
        options = _list_numeric_options(observed, include_affine=normalize == "auto")
    if 0 < len(observed) < len(values):
        indicator = BinaryKernel(1 - len(observed) / len(values))
        return [(transform, MissingAwareKernel(kernel, indicator)) for transform, kernel in options]
    return options


def _list_numeric_options(observed: Floats, include_affine: bool) -> list[_Option]:
    distinct, counts = np.unique(observed, return_counts=True)
    fractions = counts / len(observed)
    if len(distinct) <= 2:  # with one value or none, the kernel is zero
        transform = input_transform.fit_indicator_transform(distinct)
        return [(transform, BinaryKernel(float(fractions[1:].sum())))]

    normal = input_transform.fit_normal_transform(distinct, counts.astype(float))
    options: list[_Option] = [(normal, feature_kernels.RBFKernel())]
    if fractions.max() > _MAX_TIED_FRACTION:
        options = [(normal, _build_empirical_kernel(normal(distinct), fractions))]
    if include_affine:
        affine = input_transform.fit_standard_transform(distinct, fractions)
        max_extent = _LONG_TAIL_RATIO * np.abs(normal.transformed_values).max()
        if np.abs(affine.transformed_values).max() < max_extent:
            options.append((affine, _build_empirical_kernel(affine(distinct), fractions)))
    return options


def _build_empirical_kernel(inputs: Floats, fractions: Floats) -> FeatureKernel:
    _, node_indices = np.unique(np.round(inputs / _NODE_SPACING), return_inverse=True)
    probabilities = np.bincount(node_indices, fractions).astype(float)
    nodes = np.bincount(node_indices, fractions * inputs) / probabilities
    return feature_kernels.EmpiricalRBFKernel(nodes=nodes, probabilities=probabilities)
