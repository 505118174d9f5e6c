"""The compiled loops over pairs of rows.

Every feature's kernel has the same form, in fields that `precompute_terms` gives for each row:

    k(a, b) = AMPLITUDE_a AMPLITUDE_b exp(-(POSITION_a - POSITION_b)²) - MEAN_a MEAN_b
              + LINEAR_a LINEAR_b

The first line is the feature's RBF term and the second its linear term. Each has one parameter.

A loop pairs `rows`, of shape (n_rows, n_features, FIELD_COUNT), with a `tile` of other rows, of
shape (n_features, FIELD_COUNT, tile_width). The index i runs over `rows`, d over the features and j
over the tile. j is innermost, so that the loops vectorize. e_r is the elementary symmetric
polynomial of order r in the features' kernels.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from stride_anova._jit.decorators import jit
from stride_anova._typing import Floats

# MEAN_SLOPE is the derivative of MEAN in the RBF term's log parameter. IS_SCALE is 1 if that
# parameter multiplies the term, and 0 if it is an inverse squared lengthscale. VARIANCE is k(a, a).
FIELD_COUNT = 7
POSITION, AMPLITUDE, MEAN, LINEAR, MEAN_SLOPE, IS_SCALE, VARIANCE = range(FIELD_COUNT)

_MAX_DISTANCE = 70.0  # exp(-70) counts as 0, and its powers are not yet slow subnormal numbers
_LN_2 = math.log(2)
_EXPONENT_BIAS = 2.0**52 + 1023  # added to an integer, this leaves its exponent in the low bits
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(12))


@intrinsic
def _shift_to_exponent(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(types.int64)
        shifted = builder.shl(builder.bitcast(arguments[0], integer), integer(52))
        return builder.bitcast(shifted, arguments[0].type)

    return types.float64(types.float64), generate


@jit
def compute_negative_exp(distance: float) -> float:
    """Compute exp(-distance) for distance >= 0. Unlike the C library's exp, this vectorizes."""
    exponent = -distance if distance < _MAX_DISTANCE else -_MAX_DISTANCE
    binary_exponent = np.rint(exponent * (1 / _LN_2))
    x, c = exponent - binary_exponent * _LN_2, _TAYLOR_COEFFICIENTS
    square = x * x
    # Estrin's scheme: unlike Horner's steps, the three cubics have no data dependency.
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    series = low + (middle + high * square**2) * square**2
    return series * _shift_to_exponent(binary_exponent + _EXPONENT_BIAS)  # type: ignore[call-arg]


@jit
def add_rbf_means(positions: Floats, nodes: Floats, probabilities: Floats, out: Floats) -> None:
    """Add the RBF's mean over `nodes` at each position to out[0], and its derivative to out[1].

    `out` has shape (2, n_positions). The derivative is in the log inverse squared lengthscale.
    """
    for node in range(len(nodes)):
        node_position, probability = nodes[node], probabilities[node]
        for j in range(len(positions)):
            distance = (positions[j] - node_position) ** 2
            distance = distance if distance < _MAX_DISTANCE else _MAX_DISTANCE
            rbf = probability * compute_negative_exp(distance)
            out[0, j] += rbf
            out[1, j] -= rbf * distance


@jit
def _fill_polynomials(
    row: Floats, tile: Floats, width: int, kernels: Floats, polynomials: Floats
) -> None:
    """Evaluate the kernels between one row and the first `width` rows of `tile`.

    `polynomials`, of shape (n_orders, tile_width), receives e_0, e_1, ... `kernels`, of shape
    (n_features, 2, tile_width), receives each kernel and its unconstrained RBF. A caller that needs
    only the polynomials passes a buffer for one feature, which stays in the CPU cache.
    """
    for order in range(len(polynomials)):
        for j in range(width):
            polynomials[order, j] = order == 0
    for d in range(len(row)):
        slot = min(d, len(kernels) - 1)
        position, amplitude = row[d, POSITION], row[d, AMPLITUDE]
        mean, linear = row[d, MEAN], row[d, LINEAR]
        if amplitude:
            for j in range(width):
                kernels[slot, 1, j] = compute_negative_exp((position - tile[d, POSITION, j]) ** 2)
            for j in range(width):  # one loop for both would run out of registers
                rbf = amplitude * tile[d, AMPLITUDE, j] * kernels[slot, 1, j]
                kernels[slot, 1, j] = rbf
                kernels[slot, 0, j] = rbf - mean * tile[d, MEAN, j] + linear * tile[d, LINEAR, j]
        else:
            for j in range(width):
                kernels[slot, 0, j] = linear * tile[d, LINEAR, j]
        for order in range(min(d + 1, len(polynomials) - 1), 0, -1):
            higher, lower = polynomials[order], polynomials[order - 1]
            for j in range(width):
                higher[j] += kernels[slot, 0, j] * lower[j]


@jit
def _sum_polynomials(weights: Floats, polynomials: Floats, width: int, out: Floats) -> None:
    """Write the sum over r of weights[r] * e_r to `out`."""
    for j in range(width):
        out[j] = 0
    for order in range(len(weights)):
        weight = weights[order]
        for j in range(width):
            out[j] += weight * polynomials[order, j]


@jit
def _fill_partial(coefficients: Floats, kernel: Floats, width: int, out: Floats) -> None:
    """Write the derivative of the sum over r of weights[r] * e_r in one feature's kernel to `out`.

    The derivative of e_r is e_(r-1) of the other kernels: the sum over p of (-kernel)^p e_(r-1-p).
    So the result is a polynomial in -kernel, where coefficients[p] combines weights[p + 1:].
    """
    last = len(coefficients) - 1
    for j in range(width):
        out[j] = coefficients[last, j]
    for power in range(last - 1, -1, -1):
        for j in range(width):
            out[j] = coefficients[power, j] - kernel[j] * out[j]


@jit
def fill_covariance(
    rows: Floats, tile: Floats, variances: Floats, is_triangular: bool, start: int, out: Floats
) -> None:
    """Write K to the columns of `out` from `start`. If `is_triangular`, only those with j <= i."""
    tile_width = tile.shape[2]
    kernels, polynomials = np.empty((1, 2, tile_width)), np.empty((len(variances), tile_width))
    for i in range(len(rows)):
        width = min(tile_width, i + 1) if is_triangular else tile_width
        _fill_polynomials(rows[i], tile, width, kernels, polynomials)
        _sum_polynomials(variances, polynomials, width, out[i, start:])


@jit
def add_shapley_values(
    rows: Floats, tile: Floats, order_weights: Floats, weights: Floats, out: Floats
) -> None:
    """Add k_d * d(sum of order_weights[r] e_r)/dk_d @ weights to `out`: (n_rows, n_features)."""
    width, order_count = tile.shape[2], len(order_weights)
    kernels, polynomials = np.empty((len(tile), 2, width)), np.empty((order_count, width))
    coefficients, partial = np.empty((order_count - 1, width)), np.empty(width)
    for i in range(len(rows)):
        _fill_polynomials(rows[i], tile, width, kernels, polynomials)
        for power in range(order_count - 1):
            _sum_polynomials(order_weights[power + 1 :], polynomials, width, coefficients[power])
        for d in range(len(tile)):
            _fill_partial(coefficients, kernels[d, 0], width, partial)
            total = 0.0
            for j in range(width):
                total += partial[j] * kernels[d, 0, j] * weights[j]
            out[i, d] += total


@jit
def _add_row_products(
    derivative: Floats, width: int, i: int, matrix_row: Floats, vector: Floats, product: Floats
) -> float:
    """Add row i of a symmetric matrix's lower triangle, `derivative`, to its product with `vector`.

    Returns the row's contribution to the trace of its product with another symmetric matrix.
    """
    trace, total, element = 0.0, 0.0, vector[i]
    for j in range(width):
        trace += derivative[j] * matrix_row[j]
        total += derivative[j] * vector[j]
        product[j] += derivative[j] * element
    product[i] += total
    return 2 * trace


@jit
def add_derivatives(
    rows: Floats,
    tile: Floats,
    variances: Floats,
    start: int,
    matrix: Floats,
    vector: Floats,
    traces: Floats,
    products: Floats,
) -> None:
    """Add to trace(matrix @ dK) and dK @ vector, for dK in the logarithm of each parameter.

    `tile` begins at rows[start]. Only the lower triangle of `matrix` is read. `traces` and
    `products` have a slot for each feature's RBF and linear terms, and then one for each variance.
    """
    feature_count, tile_width, order_count = len(tile), tile.shape[2], len(variances)
    kernels = np.empty((feature_count, 2, tile_width))
    polynomials = np.empty((order_count, tile_width))
    coefficients = np.empty((order_count - 1, tile_width))
    partial, derivative = np.empty(tile_width), np.empty(tile_width)
    rows, vector = rows[start:], vector[start:]
    for i in range(len(rows)):
        width, row, matrix_row = min(tile_width, i + 1), rows[i], matrix[start + i, start:]
        _fill_polynomials(row, tile, width, kernels, polynomials)
        if i < tile_width:  # the diagonal belongs to both triangles
            for order in range(order_count):
                polynomials[order, i] /= 2
        for power in range(order_count - 1):
            _sum_polynomials(variances[power + 1 :], polynomials, width, coefficients[power])
        for slot in range(2 * feature_count + order_count):
            d = slot // 2
            if d >= feature_count:
                order = slot - 2 * feature_count
                for j in range(width):
                    derivative[j] = variances[order] * polynomials[order, j]
            elif slot % 2 == 0 and row[d, AMPLITUDE]:
                _fill_partial(coefficients, kernels[d, 0], width, partial)
                position, is_scale = row[d, POSITION], row[d, IS_SCALE]
                mean, mean_slope = row[d, MEAN], row[d, MEAN_SLOPE]
                for j in range(width):
                    rbf = kernels[d, 1, j] * (is_scale - (position - tile[d, POSITION, j]) ** 2)
                    constraint = mean * tile[d, MEAN_SLOPE, j] + mean_slope * tile[d, MEAN, j]
                    derivative[j] = partial[j] * (rbf - constraint)
            elif slot % 2 == 1 and row[d, LINEAR]:
                _fill_partial(coefficients, kernels[d, 0], width, partial)
                linear = row[d, LINEAR]
                for j in range(width):
                    derivative[j] = partial[j] * linear * tile[d, LINEAR, j]
            else:
                continue
            product = products[slot, start:]
            traces[slot] += _add_row_products(derivative, width, i, matrix_row, vector, product)
