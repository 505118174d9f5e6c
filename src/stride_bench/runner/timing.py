"""Time a call, detect CPU contention, and calibrate the machine's speed. No time is adjusted."""

import gc
import resource
import time
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import Any, NamedTuple, TypeVar

import numpy as np

Result = TypeVar("Result")

SINGLE_RUN_SECONDS = 1  # a call that takes at least this long is timed once
MIN_RUNS, MAX_RUNS, TARGET_TOTAL_SECONDS = 3, 9, 0.1
# A run is contended if wall time > (1 + CONTENTION_FRACTION) * CPU time + CONTENTION_SECONDS.
CONTENTION_FRACTION, CONTENTION_SECONDS = 0.1, 2e-4
# On a virtual machine, another guest on the same core takes no CPU time but slows the calibration.
# So a run is also contended if that then takes this many times the process's fastest calibration.
CONTENDED_CALIBRATION_RATIO = 1.25
MAX_CONTENDED_RUNS = 5
CALIBRATION_RUNS = 3
# Two calibration times within this ratio count as the same machine speed.
MAX_CALIBRATION_RATIO = 1.1
# A process calibrates this often to find its full speed, and before a run to wait for that speed.
INITIAL_CALIBRATIONS, MAX_WAITING_CALIBRATIONS = 50, 500


class Timing(NamedTuple):
    """`total_seconds` includes the follow-up call. `is_contended` says that every run was."""

    seconds: float
    total_seconds: float
    cpu_seconds: float
    runs: int
    calibration_seconds: float
    is_contended: bool


class _Run(NamedTuple):
    seconds: float
    total_seconds: float
    cpu_seconds: float
    calibration_seconds: float
    is_contended: bool


class _Calibrator:
    """Measures the machine's speed, and records the fastest calibration time."""

    def __init__(self) -> None:
        self.min_seconds = min(_time_calibration() for _ in range(INITIAL_CALIBRATIONS))

    def wait_for_full_speed(self) -> float:
        """Return the first calibration time that is near the fastest, or else the last one."""
        for _ in range(MAX_WAITING_CALIBRATIONS):
            self.min_seconds = min(self.min_seconds, seconds := _time_calibration())
            if seconds <= MAX_CALIBRATION_RATIO**0.5 * self.min_seconds:
                break
        return seconds

    def is_contended(self) -> bool:
        seconds = min(_time_calibration(), _time_calibration())  # the first may meet cold caches
        return seconds > CONTENDED_CALIBRATION_RATIO * self.min_seconds


_get_calibrator = cache(_Calibrator)

# The runner notes these in the provenance record, so that `publish` refuses the job's results.
contended_timings: list[Timing] = []


def time_call(
    call: Callable[[], Result], follow_up: Callable[[Result], object] | None = None
) -> tuple[Result, Timing]:
    """Time one run of a long call, or take the median of several runs of a short one.

    `total_seconds` also includes `follow_up(result)`. That is skipped in later runs, once it has
    taken TARGET_TOTAL_SECONDS in all. A contended run is repeated. If all runs are contended, the
    one with the shortest wall time is reported.
    """
    uncontended_runs: list[_Run] = []
    contended_runs: list[_Run] = []
    complete_runs: list[_Run] = []  # uncontended runs that included the follow-up
    gc.collect()
    while True:
        follow_up_seconds = sum(run.total_seconds - run.seconds for run in complete_runs)
        is_complete = follow_up_seconds < TARGET_TOTAL_SECONDS
        result, run = _time_run(call, follow_up if is_complete else None)
        (contended_runs if run.is_contended else uncontended_runs).append(run)
        if is_complete and not run.is_contended:
            complete_runs.append(run)
        if (
            _has_enough_runs([run.seconds for run in uncontended_runs])
            or len(contended_runs) == MAX_CONTENDED_RUNS
        ):
            break
        del result

    runs = uncontended_runs or [min(contended_runs)]
    timing = Timing(
        seconds=median(run.seconds for run in runs),
        total_seconds=median(run.total_seconds for run in complete_runs or runs),
        cpu_seconds=median(run.cpu_seconds for run in runs),
        runs=len(runs),
        calibration_seconds=median(run.calibration_seconds for run in runs),
        is_contended=not uncontended_runs,
    )
    if timing.is_contended:
        contended_timings.append(timing)
    return result, timing


def has_speed_changed(first_calibration: Any, second_calibration: Any) -> Any:
    """Compare calibration times element by element. An unknown time (NaN) gives False."""
    return np.abs(np.log(first_calibration / second_calibration)) > np.log(MAX_CALIBRATION_RATIO)


def is_marked(scores: Any) -> Any:
    """Whether the speed-up in each row of a table of scores has to be timed again."""
    return scores["disturbed"] | ~scores["same_cpu"] | ~scores["same_speed"]


def _has_enough_runs(times: list[float]) -> bool:
    if len(times) >= MIN_RUNS:
        return len(times) == MAX_RUNS or sum(times) >= TARGET_TOTAL_SECONDS
    return bool(times) and times[0] >= SINGLE_RUN_SECONDS


def _time_run(
    call: Callable[[], Result], follow_up: Callable[[Result], object] | None
) -> tuple[Result, _Run]:
    calibration_seconds = _get_calibrator().wait_for_full_speed()
    start = _read_clocks()
    result = call()
    call_end = _read_clocks()
    if follow_up:
        follow_up(result)
    follow_up_end = _read_clocks()
    wall, cpu = np.subtract([call_end, follow_up_end], start).T.tolist()
    limits = [(1 + CONTENTION_FRACTION) * seconds + CONTENTION_SECONDS for seconds in cpu]
    is_contended = bool(np.greater(wall, limits).any()) or _get_calibrator().is_contended()
    return result, _Run(wall[0], wall[1], cpu[0], calibration_seconds, is_contended)


def _read_clocks() -> tuple[float, float]:
    """Return the wall time and the CPU time, which includes that of finished child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def _time_calibration() -> float:
    """Return the median CPU time of a fixed workload, without a first run that fills the caches.

    The workload allocates no arrays, because allocation time depends on the process's history.
    """
    values, indices, scratch_buffer = _make_calibration_data()
    seconds = []
    for _ in range(1 + CALIBRATION_RUNS):
        start = time.thread_time()
        for _ in range(4):
            sum(number * number % 7 for number in range(1000))
            np.take(values, indices, out=scratch_buffer, mode="clip")
            np.cumsum(scratch_buffer, out=scratch_buffer)
            np.sqrt(scratch_buffer, out=scratch_buffer)
        seconds.append(time.thread_time() - start)
    return median(seconds[1:])


@cache
def _make_calibration_data() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random(20_000), rng.integers(20_000, size=10_000), np.ones(10_000)
