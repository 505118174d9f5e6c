"""Validate the arguments of the plotting functions."""

from stride_anova.plots.style import SERIES_COLORS


def check_type(value: object, expected: type, origin: str) -> None:
    """Raise TypeError unless `value` is an `expected`, which the call `origin` returns."""
    if not isinstance(value, expected):
        raise TypeError(f"This plot takes the result of {origin}, not {type(value).__name__}.")


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise ValueError(f"top must be a positive integer or None, not {top!r}.")


def check_series_count(count: int) -> None:
    if not 0 < count <= len(SERIES_COLORS):
        raise ValueError(f"A plot shows from 1 to {len(SERIES_COLORS)} explanations, not {count}.")
