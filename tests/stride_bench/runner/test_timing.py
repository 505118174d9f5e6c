from itertools import chain, repeat

import numpy as np
import pytest

from stride_bench.runner import timing


class MockClock:
    """Each call advances the clock by the next (wall seconds, CPU seconds) of `durations`."""

    def __init__(self, durations):
        self.durations, self.time = iter(durations), np.zeros(2)

    def advance_time(self, *_):
        self.time = self.time + next(self.durations)
        return "result"


def make_uncontended(*seconds):
    return [(value, value) for value in seconds]


@pytest.fixture
def make_clock(monkeypatch):
    def install_clock(durations, calibrations=()):
        """`calibrations` follow the initial ones, and all others take 1 second."""
        seconds = chain(repeat(1, timing.INITIAL_CALIBRATIONS), calibrations, repeat(1))
        monkeypatch.setattr(timing, "_time_calibration", seconds.__next__)
        calibrator = timing._Calibrator()
        monkeypatch.setattr(timing, "_get_calibrator", lambda: calibrator)
        clock = MockClock(durations)
        monkeypatch.setattr(timing, "_read_clocks", lambda: clock.time)
        monkeypatch.setattr(timing, "contended_timings", [])
        return clock

    return install_clock


@pytest.mark.parametrize(
    ("durations", "seconds", "run_count", "is_contended"),
    [
        (make_uncontended(2, 5), 2, 1, False),
        (make_uncontended(0.9, 0.2, 0.3, 5), 0.3, 3, False),
        (make_uncontended(*[0.001] * 20), 0.001, 9, False),
        ([(6, 2), (2.1, 2.1)], 2.1, 1, False),  # the contended run is repeated
        ([(6, 2), (5, 2), *[(7, 2)] * 3], 5, 1, True),  # a wall time, never the CPU time
    ],
)
def test_time_is_the_median_of_uncontended_runs(
    make_clock, durations, seconds, run_count, is_contended
):
    result, actual = timing.time_call(make_clock(durations).advance_time)
    assert (result, actual.runs, actual.is_contended) == ("result", run_count, is_contended)
    assert actual.seconds == pytest.approx(seconds)
    assert timing.contended_timings == [actual] * is_contended


def test_only_the_second_clock_includes_the_follow_up(make_clock):
    clock = make_clock(make_uncontended(*[0.001, 0.04] * 3, *[0.001] * 6))
    _, actual = timing.time_call(clock.advance_time, clock.advance_time)
    assert (actual.seconds, actual.total_seconds, actual.runs) == pytest.approx((0.001, 0.041, 9))


def test_contention_in_the_follow_up_repeats_the_run(make_clock):
    clock = make_clock([(1, 1), (9, 2), (1.5, 1.5), (2, 2)])
    _, actual = timing.time_call(clock.advance_time, clock.advance_time)
    assert (actual.seconds, actual.total_seconds, actual.is_contended) == (1.5, 3.5, False)


def test_run_waits_for_full_speed_and_is_repeated_if_it_ends_in_a_slowdown(make_clock):
    clock = make_clock(make_uncontended(3, 2), calibrations=[1.5, 1.5, 1, 1.5, 1.5, 1.02])
    _, actual = timing.time_call(clock.advance_time)
    assert (actual.seconds, actual.calibration_seconds, actual.is_contended) == (2, 1.02, False)


def test_persistent_slowdown_is_reported_as_measured_and_marked(make_clock):
    clock = make_clock(make_uncontended(*[3] * 5), calibrations=repeat(1.5))
    _, actual = timing.time_call(clock.advance_time)
    assert (actual.seconds, actual.calibration_seconds, actual.is_contended) == (3, 1.5, True)


def test_speed_change_needs_a_calibration_ratio_above_the_threshold():
    calibrations = np.array([1.05, 1.8, 0.5, np.nan])
    assert timing.has_speed_changed(calibrations, 1).tolist() == [False, True, True, False]
