"""Limit BLAS to one thread.

NumPy and SciPy each bundle a BLAS with its own thread pool. When small calls alternate between the
two, the pools contend for cores, and on a loaded machine a fit takes many times longer.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  (only a BLAS that is already loaded can be limited)
from threadpoolctl import ThreadpoolController

_lock, _active_limit, _holder_count = Lock(), ExitStack(), 0


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Hold the process-wide limit, which is reference-counted across threads and nested calls."""
    global _holder_count
    with _lock:
        if not _holder_count:
            _active_limit.enter_context(_get_blas_controller().limit(limits=1))
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _active_limit.close()
