"""Split rows into chunks of bounded memory, and process the chunks on a thread pool."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from typing import TypeVar

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.progress import create_progress_bar

MAX_CHUNK_ELEMENTS = 2**20  # the maximum of rows × width in a chunk of more than MIN_CHUNK_ROWS
MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 2**8, 2**14
# The work that justifies starting a thread, in operations of about a nanosecond.
MIN_OPERATIONS_PER_THREAD = 2**21

Result = TypeVar("Result")
_local = threading.local()


def split_rows(n_rows: int, width: int) -> list[slice]:
    """Split `n_rows` rows of `width` elements into chunks.

    The chunks depend only on the shape, so that no result depends on the thread count.
    """
    chunk_size = max(MIN_CHUNK_ROWS, min(MAX_CHUNK_ROWS, MAX_CHUNK_ELEMENTS // max(width, 1)))
    chunk_count = -(-n_rows // chunk_size)
    # An even chunk count balances the load between threads.
    return _split_evenly(n_rows, chunk_count + (chunk_count > 1) * (chunk_count % 2))


def _split_evenly(n_rows: int, chunk_count: int) -> list[slice]:
    step = max(1, -(-n_rows // max(chunk_count, 1)))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _get_thread_count() -> int:
    """Return 1 on a pool's thread, else NUMBA_NUM_THREADS if set, else the usable core count."""
    if hasattr(_local, "in_pool"):
        return 1
    return max(1, int(os.environ.get("NUMBA_NUM_THREADS") or _count_usable_cores()))


@cache
def _count_usable_cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def run_chunks(
    chunks: Sequence[slice],
    parallel_task: Callable[[slice], None],
    serial_task: Callable[[slice], None] | None = None,
    progress: bool | str = "auto",
) -> None:
    """Run `parallel_task` on each chunk in a pool, and then `serial_task` on the calling thread."""
    if len(chunks) == 1:
        parallel_task(chunks[0])
        if serial_task:
            serial_task(chunks[0])
        return

    with (
        create_progress_bar(chunks[-1].stop, "Explaining", "rows", progress) as bar,
        closing(map_chunks(parallel_task, chunks)) as results,
    ):
        for chunk, _ in zip(chunks, results, strict=True):
            if serial_task:
                serial_task(chunk)
            bar.update(chunk.stop - chunk.start)


def map_chunks(
    function: Callable[[slice], Result], chunks: Sequence[slice]
) -> Generator[Result, None, None]:
    """Yield `function(chunk)` for each chunk in order, computed on a thread pool."""
    if len(chunks) == 1 or (thread_count := _get_thread_count()) == 1:
        yield from map(function, chunks)
        return
    pool = ThreadPoolExecutor(thread_count, initializer=partial(setattr, _local, "in_pool", True))
    try:
        yield from pool.map(function, chunks)
    finally:
        pool.shutdown(cancel_futures=True)


def map_rows_parallel(
    function: Callable[[slice], Floats], n_rows: int, operations_per_row: int
) -> Floats:
    """Apply `function` to one slice of rows per thread, and concatenate the results on axis 1.

    The slices depend on the thread count, so `function` must compute each row independently.
    """
    max_threads = n_rows * operations_per_row // MIN_OPERATIONS_PER_THREAD
    if max_threads < 2 or (thread_count := min(max_threads, _get_thread_count())) == 1:
        return function(slice(0, n_rows))
    return np.hstack(list(map_chunks(function, _split_evenly(n_rows, thread_count))))
