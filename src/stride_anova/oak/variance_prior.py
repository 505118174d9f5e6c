"""A boundary-avoiding prior on the variances of a wide table's model.

With few rows, the marginal likelihood often peaks where a variance is 0, although it is almost as
high at variances that matter. Bands computed at that peak are far too narrow. Under this prior on
the logarithm of each variance, the mode is close to the posterior mean instead: where the rows show
no effect, it is about half the standard error of the variance.

Each variance, divided by a scale, has a beta prime distribution: its density is proportional to
ratio ** (shape - 1) / (1 + ratio) ** (shape + TAIL_SHAPE).
"""

from typing import NamedTuple

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak import loops
from stride_anova.oak.additive_kernel import AdditiveKernel, compute_symmetric_polynomials
from stride_anova.oak.likelihood import Gaussian
from stride_anova.oak.pairwise import KernelTerms

SIGNAL_SHAPE, _NOISE_SHAPE, TAIL_SHAPE = 0.25, 1.0, 1.0


class Penalty(NamedTuple):
    """A negative log prior, with its gradient and a positive semidefinite curvature."""

    value: float
    gradient: Floats
    curvature: Floats


def compute_variance_penalty(
    kernel: AdditiveKernel, likelihood: Gaussian, parameters: Floats
) -> Penalty:
    """Return the penalty and its derivatives in the logarithms of `parameters`.

    `parameters` are the kernel's, then the pooled variances, then any noise variance. `likelihood`
    must have been evaluated at them last. The prior is on the variance that each order adds to f on
    the likelihood's rows, which also depends on the features' parameters.
    """
    order_scales, scale_gradients = _differentiate_scales(kernel, likelihood.terms)
    order_count, first_variance = scale_gradients.shape
    ratios = parameters[first_variance:] / likelihood.typical_variance
    ratios[:order_count] *= order_scales
    jacobian = np.eye(len(parameters))[first_variance:]  # of the log ratios
    jacobian[:order_count, :first_variance] = scale_gradients
    jacobian[:order_count, :first_variance] /= np.maximum(order_scales, 1e-300)[:, None]
    shapes = np.full(len(ratios), SIGNAL_SHAPE)
    if likelihood.has_noise:
        shapes[-1] = _NOISE_SHAPE

    is_present = ratios > 0  # an order above the number of non-constant features has no variance
    ratios, shapes, jacobian = ratios[is_present], shapes[is_present], jacobian[is_present]
    exponents, fractions = shapes + TAIL_SHAPE, ratios / (1 + ratios)
    # The true curvature vanishes in both tails. The added term keeps Newton's steps finite there.
    curvatures = exponents * fractions * (1 - fractions) + shapes / 2
    return Penalty(
        float(exponents @ np.log1p(ratios) - shapes @ np.log(ratios)),
        (exponents * fractions - shapes) @ jacobian,
        jacobian.T * curvatures @ jacobian,
    )


def _differentiate_scales(kernel: AdditiveKernel, terms: KernelTerms) -> tuple[Floats, Floats]:
    """Return e_r of the features' mean variances, and its gradient in their log parameters.

    The shapes are (n_orders,) and (n_orders, n_feature_parameters).
    """
    mean_variances = terms[:, loops.VARIANCE].mean(axis=1)
    order_scales = compute_symmetric_polynomials(mean_variances[:, None], kernel.max_order)[:, 0]
    partials = np.zeros((len(order_scales), len(mean_variances)))  # e_(r-1) of the other features
    for order in range(1, len(order_scales)):
        partials[order] = order_scales[order - 1] - mean_variances * partials[order - 1]
    rbf_slopes = terms[:, loops.IS_SCALE] * terms[:, loops.AMPLITUDE] ** 2
    rbf_slopes -= 2 * terms[:, loops.MEAN] * terms[:, loops.MEAN_SLOPE]
    slopes = np.column_stack([rbf_slopes.mean(axis=1), np.mean(terms[:, loops.LINEAR] ** 2, 1)])
    has_parameter = np.array([feature.has_terms for feature in kernel.features])
    return order_scales, (partials[:, :, None] * slopes)[:, has_parameter]
