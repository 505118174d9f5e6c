"""Decode Universal Binary JSON as XGBoost writes it, which is much faster to parse than JSON.

Only XGBoost's subset is supported: every length is an int64, arrays are length-prefixed, and
objects end in a brace. No existing decoder returns typed arrays as NumPy arrays.
"""

from struct import Struct
from typing import Any

import numpy as np

_FORMAT_CODES = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))
_NUMBER_STRUCTS = {marker: Struct(f">{code}") for marker, code in _FORMAT_CODES.items()}
_DTYPES = {marker: np.dtype(f">{code}") for marker, code in _FORMAT_CODES.items()}
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING = b"{}[$S"
_LENGTH = Struct(">xq")  # skips the type marker


def decode_ubjson(data: bytes) -> Any:
    """Decode `data` like `json.loads`, but return typed arrays as read-only NumPy arrays."""
    return _decode_value(data, 0)[0]


def _decode_value(data: bytes, offset: int) -> tuple[Any, int]:
    """Return the value that starts at `offset`, and the offset after its end."""
    marker, offset = data[offset], offset + 1
    if marker == _ARRAY and data[offset] == _TYPED:
        dtype, (count,) = _DTYPES[data[offset + 1]], _LENGTH.unpack_from(data, offset + 3)
        offset += 3 + _LENGTH.size
        return np.frombuffer(data, dtype, count, offset), offset + count * dtype.itemsize
    if marker == _ARRAY:
        items: list[Any] = [None] * _LENGTH.unpack_from(data, offset + 1)[0]
        offset += 1 + _LENGTH.size
        for index in range(len(items)):
            items[index], offset = _decode_value(data, offset)
        return items, offset
    if marker == _OBJECT:
        fields = {}
        while data[offset] != _OBJECT_END:
            key, offset = _decode_string(data, offset)
            fields[key], offset = _decode_value(data, offset)
        return fields, offset + 1
    if marker == _STRING:
        return _decode_string(data, offset)
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], offset
    number = _NUMBER_STRUCTS[marker]
    return number.unpack_from(data, offset)[0], offset + number.size


def _decode_string(data: bytes, offset: int) -> tuple[str, int]:
    start = offset + _LENGTH.size
    end = start + _LENGTH.unpack_from(data, offset)[0]
    return data[start:end].decode(), end
