"""Raise glibc's threshold for returning freed memory to the operating system."""

from functools import cache

import numpy as np

_BLOCK_BYTES = 8 << 20


@cache
def reuse_freed_memory() -> None:
    """Allocate one large block and free it, which makes glibc keep freed memory from then on.

    Otherwise glibc returns a fit's few megabytes to the system after every call, and mapping them
    again takes a third of a small fit's time.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
