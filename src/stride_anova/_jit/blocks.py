"""BLOCK_SIZE × BLOCK_SIZE matrices for compiled code, each held as one row-major SIMD vector.

As in `simd`, these functions exist only inside compiled code, and offsets are not bounds-checked.
"""

from typing import Any

from numba import types
from numba.extending import lower_builtin

from stride_anova._jit.simd import (
    Lanes,
    declare_return_type,
    emit_address,
    emit_load,
    emit_shuffle,
    emit_store,
)
from stride_anova._typing import Array

BLOCK_SIZE = 8
# The unit of a row offset, in elements. Two float32 are 8 bytes, the largest index scale of x86.
ROW_OFFSET_STEP = 2


def gather_rows(table: Array, offset: int, row_offsets: Array, start: int) -> Any:
    """Load a block whose row k is at table.flat[offset + ROW_OFFSET_STEP * row_offset].

    Here `row_offset` is row_offsets.flat[start + k].
    """


def add_columns(sums: Array, offset: int, targets: Array, start: int, block: Any) -> None:
    """Add column k to the BLOCK_SIZE elements at sums.flat[offset + targets.flat[start + k]]."""


def sum_rows(vector: Any) -> Any:
    """Compute vector.reshape(-1, BLOCK_SIZE).sum(axis=0)."""


declare_return_type(
    gather_rows, lambda table, offset, row_offsets, start: Lanes(table.dtype, BLOCK_SIZE**2)
)
declare_return_type(
    add_columns,
    lambda sums, offset, targets, start, block: (
        types.none if block == Lanes(sums.dtype, BLOCK_SIZE**2) else None
    ),
)
declare_return_type(sum_rows, lambda vector: Lanes(vector.dtype, BLOCK_SIZE))


def _emit_row_split(builder: Any, vector: Any) -> list[Any]:
    starts = range(0, vector.type.count, BLOCK_SIZE)
    return [emit_shuffle(builder, vector, vector, range(k, k + BLOCK_SIZE)) for k in starts]


def _emit_row_addresses(
    context: Any, builder: Any, signature: Any, arguments: Any, step: int
) -> list[Any]:
    """Emit BLOCK_SIZE pointers into the first array, at offsets that are read from the second."""
    base = emit_address(context, builder, signature.args, arguments)
    pointer = emit_address(context, builder, signature.args[2:], arguments[2:])
    intp = context.get_value_type(types.intp)
    if pointer.type.pointee.width == 8:  # a single 64-bit load keeps load ports free for the rows
        word = builder.load(builder.bitcast(pointer, intp.as_pointer()), align=1)
        offsets = [
            builder.and_(builder.lshr(word, intp(8 * k)), intp(255)) for k in range(BLOCK_SIZE)
        ]
    else:
        offsets = [builder.load(builder.gep(pointer, [intp(k)])) for k in range(BLOCK_SIZE)]
    return [builder.gep(base, [builder.mul(builder.zext(k, intp), intp(step))]) for k in offsets]


@lower_builtin(gather_rows, types.Array, types.Integer, types.Array, types.Integer)
def _lower_gather_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    addresses = _emit_row_addresses(context, builder, signature, arguments, ROW_OFFSET_STEP)
    vectors = [emit_load(builder, address, BLOCK_SIZE) for address in addresses]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


@lower_builtin(add_columns, types.Array, types.Integer, types.Array, types.Integer, Lanes)
def _lower_add_columns(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows = _emit_row_split(builder, arguments[4])
    # Swapping the off-diagonal sub-blocks of size 1, 2 and then 4 transposes the block.
    for size in (1, 2, 4):
        upper = [k + (BLOCK_SIZE - size) * bool(k & size) for k in range(BLOCK_SIZE)]
        masks = upper, [k + size for k in upper]
        for k in (k for k in range(BLOCK_SIZE) if not k & size):
            pair = rows[k], rows[k + size]
            rows[k], rows[k + size] = (emit_shuffle(builder, *pair, mask) for mask in masks)
    addresses = _emit_row_addresses(context, builder, signature, arguments, 1)
    for address, column in zip(addresses, rows, strict=True):
        emit_store(builder, address, builder.fadd(emit_load(builder, address, BLOCK_SIZE), column))
    return context.get_dummy_value()


@lower_builtin(sum_rows, Lanes)
def _lower_sum_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    total, *remaining_rows = _emit_row_split(builder, arguments[0])
    for row in remaining_rows:
        total = builder.fadd(total, row, flags=("contract",))
    return total
