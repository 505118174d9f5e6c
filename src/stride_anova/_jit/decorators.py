"""numba decorators with the library's compilation options and cache invalidation."""

import zlib
from collections.abc import Callable
from inspect import isfunction
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# "reassoc" lets sums vectorise. "nnan" is left out, because NaN marks missing values.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
}


def _hash_dependencies(function: Callable[..., Any]) -> int:
    """Hash the options, global constants and other modules' callees compiled into `function`."""
    parts = [repr(sorted(_OPTIONS["fastmath"])).encode()]
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if isinstance(value, int | float):
            parts.append(repr(value).encode())
        elif callee := value.py_func if is_jitted(value) else value if isfunction(value) else None:
            parts.append(callee.__qualname__.encode())
            if callee.__module__ != function.__module__:
                parts.append(Path(callee.__code__.co_filename).read_bytes())
    return zlib.crc32(b"".join(parts))


def jit(function: Function, **options: Any) -> Function:
    """Compile on first use, and cache the machine code on disk if any directory is writable."""
    # numba invalidates its cache only if the function's own file changes, but keys it by name.
    function.__qualname__ += f"_{_hash_dependencies(function):08x}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS | options)(function))
    except RuntimeError:  # a read-only install, run by a user with no home directory
        return cast(Function, numba.njit(**_OPTIONS | options)(function))


def jit_no_alloc(function: Function) -> Function:
    """Compile a function that allocates no arrays, without reassociating its sums.

    Reference counting is disabled, because it costs more than the body of a tight loop. That also
    shortens compilation.
    """
    return jit(function, _nrt=False, no_cfunc_wrapper=True, fastmath={"contract"})


def jit_inline(function: Function) -> Function:
    """Compile a small function by inlining it into each compiled caller."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
