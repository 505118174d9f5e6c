"""SIMD vectors of LANES elements for compiled code, such as one element for each row of a tile.

numba's auto-vectorisation of loops over rows is two to three times slower than these. LLVM splits
each vector into as many registers as the processor needs, so the code is portable.

The functions with an empty body are intrinsics, which exist only inside compiled code. An offset is
a flat index into a C-contiguous array, and is not bounds-checked.
"""

import operator
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from stride_anova._typing import Array

LANES = 32
_CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of a vector with `count` elements."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Lanes) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


def allocate_aligned(size: int, dtype: type) -> Array:
    """Allocate zeros of shape (size,) that start on a cache line boundary."""
    buffer: Array = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    start = -addressof(c_char.from_buffer(buffer.data)) % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size]


def load(array: Array, offset: int) -> Any:
    """Load array.flat[offset : offset + LANES]."""


def store(array: Array, offset: int, vector: Any) -> None:
    """Assign array.flat[offset : offset + len(vector)] = vector."""


def splat(scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""


def load_broadcast(array: Array, offset: int) -> Any:
    """Return splat(array.flat[offset])."""


def widen(vector: Any) -> Any:
    """Convert a float vector to float64."""


def clamp(vector: Any) -> Any:
    """Clip a float32 vector to [0, 1]."""


def sum_lanes(vector: Any) -> Any:
    """Compute vector.sum() by pairwise addition."""


def has_zero(vector: Any) -> Any:
    """Compute (vector == 0).any() for an integer vector."""


def select_in_range(bins: Any, low: int, width: int, vector: Any) -> Any:
    """Return `vector` where (bins - low) mod 2³² < width mod 2³², and zero elsewhere."""


def declare_return_type(intrinsic: Callable[..., Any], typer: Callable[..., Any]) -> None:
    """Register `typer`, which maps argument types to the return type, or to None if invalid."""
    type_callable(intrinsic)(lambda context: typer)


def _type_load(array: Any, offset: Any) -> Lanes | None:
    return Lanes(array.dtype) if array.layout == "C" else None


declare_return_type(load, _type_load)
declare_return_type(load_broadcast, _type_load)
declare_return_type(
    store, lambda array, offset, vector: types.none if vector.dtype == array.dtype else None
)
declare_return_type(splat, lambda scalar: Lanes(scalar))
declare_return_type(widen, lambda vector: Lanes(types.float64))
declare_return_type(clamp, lambda vector: vector if vector == Lanes(types.float32) else None)
declare_return_type(has_zero, lambda vector: types.boolean)
declare_return_type(sum_lanes, lambda vector: vector.dtype)
declare_return_type(
    select_in_range, lambda bins, low, width, vector: vector if bins == Lanes(types.int32) else None
)


def emit_address(context: Any, builder: Any, argument_types: Any, arguments: Any) -> Any:
    """Emit the pointer to array.flat[offset], where `arguments` starts with (array, offset)."""
    array = context.make_array(argument_types[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], argument_types[1], types.intp)
    return builder.gep(array.data, [offset])


def emit_load(builder: Any, address: Any, count: int) -> Any:
    vector_type = ir.VectorType(address.type.pointee, count)
    return builder.load(builder.bitcast(address, vector_type.as_pointer()), align=1)


def emit_store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def emit_shuffle(builder: Any, first: Any, second: Any, mask: Sequence[int]) -> Any:
    """Emit concatenate([first, second])[mask]."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(mask))(list(mask)))


def _emit_splat(builder: Any, scalar: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, _INT32(0))
    return emit_shuffle(builder, vector, undefined, [0] * LANES)


@lower_builtin(load, types.Array, types.Integer)
def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return emit_load(builder, emit_address(context, builder, signature.args, arguments), LANES)


@lower_builtin(store, types.Array, types.Integer, Lanes)
def _lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    emit_store(builder, emit_address(context, builder, signature.args, arguments), arguments[2])
    return context.get_dummy_value()


@lower_builtin(splat, types.Number)
def _lower_splat(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _emit_splat(builder, arguments[0])


@lower_builtin(load_broadcast, types.Array, types.Integer)
def _lower_load_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = emit_address(context, builder, signature.args, arguments)
    return _emit_splat(builder, builder.load(address))


@lower_builtin(widen, Lanes)
def _lower_widen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if signature.args[0] == signature.return_type:
        return arguments[0]
    return builder.fpext(arguments[0], context.get_value_type(signature.return_type))


@lower_builtin(clamp, Lanes)
def _lower_clamp(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # A float compares with 0 and 1 as its int32 bits do, and integer comparisons do not occupy
    # the floating-point units.
    bits = builder.bitcast(arguments[0], ir.VectorType(_INT32, LANES))
    for comparison, bound in ((">", 0), ("<", np.float32(1).view(np.int32))):
        bounds = _emit_splat(builder, _INT32(int(bound)))
        bits = builder.select(builder.icmp_signed(comparison, bits, bounds), bits, bounds)
    return builder.bitcast(bits, arguments[0].type)


@lower_builtin(sum_lanes, Lanes)
def _lower_sum_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = arguments[0]
    while half := vector.type.count // 2:
        halves = (emit_shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half))
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, _INT32(0))


@lower_builtin(has_zero, Lanes)
def _lower_has_zero(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    is_zero = builder.icmp_signed("==", arguments[0], ir.Constant(arguments[0].type, None))
    bits = builder.bitcast(is_zero, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@lower_builtin(select_in_range, Lanes, types.Integer, types.Integer, Lanes)
def _lower_select_in_range(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    low, width = (
        context.cast(builder, arguments[k], signature.args[k], types.int32) for k in (1, 2)
    )
    # AVX2 compares only signed integers, so both operands are shifted by 2³¹.
    shift = _INT32(-(2**31))
    shifted = builder.add(arguments[0], _emit_splat(builder, builder.sub(shift, low)))
    in_range = builder.icmp_signed("<", shifted, _emit_splat(builder, builder.add(shift, width)))
    return builder.select(in_range, arguments[3], ir.Constant(arguments[3].type, None))


def _register_operator(operation: Callable[..., Any], instruction: str, *flags: str) -> None:
    declare_return_type(operation, lambda a, b: a if isinstance(a, Lanes) and a == b else None)

    @lower_builtin(operation, Lanes, Lanes)
    def _lower_operator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=flags)


_register_operator(operator.add, "fadd", "contract")
_register_operator(operator.sub, "fsub", "contract")
_register_operator(operator.mul, "fmul", "contract")
_register_operator(operator.truediv, "fdiv")
_register_operator(operator.xor, "xor")
_register_operator(operator.and_, "and_")
_register_operator(operator.or_, "or_")
