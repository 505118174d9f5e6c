"""Find where piecewise monotonic functions cross thresholds, to the last bit of their input."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from stride_anova._typing import Array, Floats

# One step evaluates about this many points of each function, since a call's cost is mostly fixed.
POINTS_PER_STEP = 8_192

Evaluate = Callable[[Mapping[int, Array]], dict[int, Floats]]


def find_breakpoints(
    evaluate: Evaluate, seeds: Mapping[int, Array], thresholds: Mapping[int, Sequence[Floats]]
) -> dict[int, tuple[Floats, Floats]]:
    """Find the intervals within which no output of a function crosses one of its thresholds.

    `evaluate` maps the points of several functions to their outputs, of shape (n_outputs,
    n_points). Each function is searched in the dtype of its sorted `seeds`, and must be monotonic
    between them, apart from returning NaN at a threshold.

    Returns, for each function, the last point of each interval and the outputs at that point.
    """
    points, outputs, result = dict(seeds), evaluate(seeds), {}
    while True:
        open_intervals = {}
        for key in points:
            changes = find_bin_changes(outputs[key], thresholds[key])
            is_end = np.append(changes, True) | np.append(True, changes)
            points[key], outputs[key] = points[key][is_end], outputs[key][:, is_end]
            ordinals = _to_ordinals(points[key])
            is_last = np.append(changes, True)[is_end]
            if (is_open := is_last[:-1] & (ordinals[:-1] + 1 < ordinals[1:])).any():
                open_intervals[key] = ordinals[:-1][is_open], ordinals[1:][is_open]
            result[key] = points[key][is_last].astype(np.float64), outputs[key][:, is_last]
        if not open_intervals:
            return result
        part_count = max(2, POINTS_PER_STEP // max(len(low) for low, _ in open_intervals.values()))
        new_points = {
            key: _from_ordinals(_subdivide(*interval, part_count), points[key].dtype)
            for key, interval in open_intervals.items()
        }
        for key, new_outputs in evaluate(new_points).items():
            points[key], order = np.unique(np.append(points[key], new_points[key]), True)
            outputs[key] = np.hstack([outputs[key], new_outputs])[:, order]


def find_bin_changes(outputs: Iterable[Floats], thresholds: Sequence[Floats]) -> Array:
    """Return whether some output crosses a threshold between each point and the next."""
    bins = [
        np.where(np.isnan(values), -1, np.searchsorted(edges, values))
        for values, edges in zip(outputs, thresholds, strict=True)
    ]
    return np.asarray(np.diff(bins).any(axis=0))


def _to_ordinals(points: Array) -> Array:
    """Return integers in the order of `points`, on which adjacent values differ by one."""
    if points.dtype.kind != "f":
        return points.astype(np.int64)
    bits = np.abs(points).view(f"i{points.itemsize}").astype(np.int64)
    return np.where(points < 0, -bits, bits)


def _from_ordinals(ordinals: Array, dtype: np.dtype) -> Array:
    if dtype.kind != "f":
        return ordinals.astype(dtype)
    magnitudes = np.abs(ordinals).astype(f"i{dtype.itemsize}").view(dtype)
    return np.where(ordinals < 0, -magnitudes, magnitudes)


def _subdivide(low: Array, high: Array, part_count: int) -> Array:
    """Return evenly spaced integers strictly between each `low` and its `high`."""
    span = (high - low).view(np.uint64)[:, None]  # it can exceed the range of int64
    step = np.maximum(span // np.uint64(part_count), np.uint64(1))
    offsets = step * np.arange(1, part_count, dtype=np.uint64)
    return (low[:, None] + offsets.view(np.int64))[offsets < span]
