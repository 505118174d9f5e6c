"""Lay out one feature along an axis: its bins, the rows in each, and the tick labels."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from stride_anova._typing import Array, Floats
from stride_anova.analyses.values import MISSING_LABEL, decode_values, format_value
from stride_anova.plots import style
from stride_anova.plots.point_masses import compute_intervals, find_point_masses
from stride_anova.table import Feature
from stride_anova.table.group import Group

MAX_CATEGORIES, CLUSTER_BIN_COUNT, MAX_NAMED_MASSES = 15, 8, 3
MAX_DISCRETE_VALUES = 8  # a numeric feature with no more values is laid out like categories
MAX_UNMARKED_INTEGERS = 40  # in so narrow a range, each integer is visible without a point mass


class FeatureAxis:
    """The bins of one feature along an axis, built from `samples` of its encoded values.

    Either the first `range_bin_count` bins divide a continuous range, into about `resolution`
    parts, or that count is 0 and each bin stands for one value. Missing values have the last bin.

    Attributes
    ----------
    points : ndarray of shape (n_bins,)
        The encoded value at which each bin is evaluated.
    edges, centers : ndarray of shape (n_bins + 1,) and (n_bins,)
        The bins' axis coordinates.
    mass_bins : ndarray of shape (n_masses,)
        The bins within the range that stand for a point mass of one of the `samples`.
    row_bins : ndarray of shape (n_rows,)
        The bin of each row of the concatenated `samples`, or -1 for a row that is in none.
    covered_row_bins : ndarray of shape (n_rows,)
        For a row that lies in a point mass's bin but has another value, that bin. Otherwise -1.
    curve_range : tuple of float
        The encoded values between which a curve is drawn, if there is a range.
    is_integer : bool
        Whether there is a range, and it holds only integers.
    """

    points: Floats
    edges: Array
    row_bins: Array

    def __init__(
        self, feature: Feature, name: str, samples: Sequence[Floats], resolution: int
    ) -> None:
        self.feature, self._name, values = feature, name, np.concatenate(samples)
        self.range_bin_count, self.is_integer = 0, False
        self.mass_bins, self.covered_row_bins = np.empty(0, np.intp), np.full(len(values), -1)
        self._notes: list[str] = []
        is_missing = np.isnan(values)
        observed = values[values >= 0] if feature.kind == "categorical" else values[~is_missing]
        unique, counts = np.unique(observed, return_counts=True)
        self._means = _compute_cluster_means(feature) if len(unique) > MAX_CATEGORIES else None
        if self._means is not None:
            self._bin_clusters(values, unique, counts, self._means[unique.astype(int)])
        elif feature.kind == "categorical" or len(unique) <= MAX_DISCRETE_VALUES:
            self._bin_categories(values, unique, counts)
        else:
            self._bin_range(values, samples, resolution)
        self._has_missing = bool(is_missing.any())
        if self._has_missing:  # after a range, an empty bin separates the missing values from it
            self.points = np.append(self.points, [np.nan] * (2 if self.range_bin_count else 1))
            self.row_bins[is_missing] = len(self.points) - 1
        if not len(self.points):
            raise ValueError(f"{feature.name!r} has only unseen categories in these rows.")
        if not self.range_bin_count:
            self.edges = np.arange(len(self.points) + 1) - 0.5
        elif self._has_missing:
            offsets = np.ptp(self.edges) * np.array([0.1, 0.18])
            self.edges = np.append(self.edges, self.edges[-1] + offsets)
        self.centers = (self.edges[:-1] + self.edges[1:]) / 2

    def _bin_categories(self, values: Floats, unique: Floats, counts: Array) -> None:
        self.points = unique[np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])]
        self.row_bins = np.full(len(values), -1)
        for index, point in enumerate(self.points):
            self.row_bins[values == point] = index
        if len(unique) > MAX_CATEGORIES:
            noun = "clusters" if getattr(self.feature, "quantiles", ()) else "levels"
            self._notes.append(f"{MAX_CATEGORIES} most frequent of {len(unique):,} {noun}")

    def _bin_clusters(self, values: Floats, codes: Floats, counts: Array, means: Floats) -> None:
        """Bin a group's clusters by quantiles of `means`. The largest cluster represents a bin."""
        order = np.argsort(means, kind="stable")
        rows_before = np.cumsum(counts[order]) - counts[order]
        bins = np.unique(rows_before * CLUSTER_BIN_COUNT // counts.sum(), return_inverse=True)[1]
        self.points = pd.Series(counts[order], codes[order]).groupby(bins).idxmax().to_numpy()
        self._bin_by_code = pd.Series(bins, codes[order])
        self.row_bins = self._bin_by_code.reindex(values, fill_value=-1).to_numpy(copy=True)
        self._notes.append(f"example rows, by the mean of {len(self.feature.columns)} columns")

    def _bin_range(self, values: Floats, samples: Sequence[Floats], resolution: int) -> None:
        observed = values[~np.isnan(values)]
        low, high = observed.min(), observed.max()
        self.is_integer = self.feature.kind == "numeric" and bool((observed % 1 == 0).all())
        fractions = find_point_masses(samples)
        masses = np.array(list(fractions))
        other_values = observed[~np.isin(observed, masses)]
        if not (self.is_integer and high - low < resolution):  # else each integer has its own bin
            low, high = _trim_outliers(low, high, other_values, masses)
        if self.is_integer:
            step = np.ceil((high - low + 1) / resolution)  # the number of integers in each bin
            edges = np.arange(np.floor(low) - 0.5, high + step, step)
        else:
            edges = np.linspace(low, high, resolution + 1)
        self._range = self.curve_range = start, end = edges[0], edges[-1]
        is_inside = (values >= start) & (values <= end)
        if self.is_integer and high - low < MAX_UNMARKED_INTEGERS:
            masses = masses[:0]
        if len(masses):
            intervals = compute_intervals(masses, other_values, high - low)
            edges, self.mass_bins = _insert_intervals(edges, intervals)
            # The curve stops at the point masses whose intervals lie outside the range.
            below = masses[(intervals[:, 0] < low) & (masses[0] == low)]
            above = masses[(intervals[:, 1] > high) & (masses[-1] == high)]
            self.curve_range = below.max(initial=start), above.min(initial=end)
            self._notes.append("up to " * (len(samples) > 1) + self._describe_masses(fractions))
        if outside_count := len(observed) - is_inside.sum():
            self._notes.append(f"{outside_count / len(observed):.1%} of rows lie beyond")
        self.range_bin_count, self.edges = len(edges) - 1, self.to_coordinates(edges)
        self.points = (edges[:-1] + edges[1:]) / 2
        self.points[self.mass_bins] = masses
        self.row_bins = np.where(is_inside, np.digitize(values, edges[1:-1]), -1)
        is_covered = np.isin(self.row_bins, self.mass_bins) & ~np.isin(values, masses)
        self.covered_row_bins[is_covered] = self.row_bins[is_covered]
        self.row_bins[is_covered] = -1
        for index, mass in zip(self.mass_bins, masses, strict=True):
            self.row_bins[values == mass] = index

    def _describe_masses(self, fractions: dict[float, float]) -> str:
        named_count = len(fractions) if len(fractions) <= MAX_NAMED_MASSES else 1
        masses = sorted(sorted(fractions, key=lambda mass: -fractions[mass])[:named_count])
        values = decode_values(self.feature, np.array(masses))
        text = ", ".join(
            f"{min(fractions[mass], 0.99):.0%}{' of rows' * (named_count == 1)} at "
            f"{format_value(value)}"
            for mass, value in zip(masses, values, strict=True)
        )
        unnamed_count = len(fractions) - named_count
        return text.replace("at -", "at −") + f"; {unnamed_count} more marked" * bool(unnamed_count)

    def to_coordinates(self, values: Floats) -> Floats:
        """Convert encoded values in the range to axis coordinates."""
        if self.feature.kind != "datetime":
            return values
        # Only the ends are converted, because local time is not monotonic at a clock change.
        start, end = dates.date2num(self.feature.decode(self._range))
        return np.asarray(start + (values - self._range[0]) * ((end - start) / np.ptp(self._range)))

    def locate_values(self, values: Floats) -> Floats:
        """Return the coordinate of each encoded value, or NaN if the axis does not show it.

        Values that have a bin of their own are jittered within it.
        """
        coordinates, bins = np.full(len(values), np.nan), np.full(len(values), -1)
        if self.range_bin_count:
            is_inside = (values >= self._range[0]) & (values <= self._range[1])
            coordinates[is_inside] = self.to_coordinates(values[is_inside])
        if self._means is not None:
            bins = self._bin_by_code.reindex(values, fill_value=-1).to_numpy(copy=True)
        for index in self.mass_bins if self.range_bin_count else range(len(self.points)):
            bins[values == self.points[index]] = index
        if self._has_missing:
            bins[np.isnan(values)] = len(self.points) - 1
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(values))
        if self.is_integer and np.ptp(self._range) <= MAX_UNMARKED_INTEGERS:
            coordinates += jitter
        jittered = self.centers[bins] + jitter * np.diff(self.edges)[bins]
        return np.where(bins >= 0, jittered, coordinates)

    def set_labels(self, axis: Axis) -> None:
        """Set the axis label, and ticks that show decoded values."""
        width = 38 if style.measure_width([self._name]) == len(self._name) else 19
        notes = [textwrap.fill(f"({note})", 38) for note in self._notes]
        text = "\n".join([textwrap.fill(self._name, width), *notes])
        axis.set_label_text(text, **style.get_text_options())
        if self.range_bin_count:
            ticks, labels = self._select_range_ticks(axis)
            if self._has_missing:
                ticks, labels = np.append(ticks, self.centers[-1]), [*labels, MISSING_LABEL]
            axis.set_ticks(ticks, labels)
        else:
            labels = [*self._format_discrete_values(), *[MISSING_LABEL] * self._has_missing]
            style.set_name_ticks(axis, self.centers, labels, 20)

    def _format_discrete_values(self) -> Iterable[Any]:
        points = self.points[~np.isnan(self.points)]
        if self._means is not None:
            means = self._means[points.astype(int)]
            return _format_numbers(np.array([float(f"{mean:.2g}") for mean in means]))
        values = self.feature.decode(points)
        if self.feature.kind == "datetime":
            return np.datetime_as_string(values, unit="auto")
        return _format_numbers(values) if self.feature.kind == "numeric" else values

    def _select_range_ticks(self, axis: Axis) -> tuple[Floats, list[str]]:
        """Select ticks at round values, and on the x axis drop those whose labels would overlap."""
        low, high = self.to_coordinates(np.array(self._range))
        if self.feature.kind == "numeric":
            locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=self.is_integer)
            ticks = np.asarray(locator.tick_values(low, high))
            ticks = ticks[(ticks >= low) & (ticks <= high)]
            labels = _format_numbers(ticks)
        else:
            ticks, labels = _select_date_ticks(low, high)
        ticks, labels = self._align_ticks_with_masses(ticks, labels)
        if axis is axis.axes.xaxis and len(ticks) > 1:
            inches = style.estimate_width_inches(axis.axes)
            character_width = style.CHARACTER_INCHES * np.ptp(self.edges) / inches
            label_width = character_width * (style.measure_width(labels) + 1)
            is_shown = np.arange(len(ticks)) % np.ceil(label_width / np.diff(ticks).min()) == 0
            if self._has_missing:
                missing_width = character_width * len(MISSING_LABEL)
                is_shown &= ticks < self.centers[-1] - (label_width + missing_width) / 2
            ticks, labels = ticks[is_shown], list(compress(labels, is_shown))
        return ticks, labels

    def _align_ticks_with_masses(self, ticks: Floats, texts: list[str]) -> tuple[Floats, list[str]]:
        """Move a tick at a point mass to its bin's center, and drop other ticks in that bin."""
        is_shown, aligned = np.ones(len(ticks), bool), ticks.copy()
        for k in self.mass_bins:
            start, end = self.edges[k : k + 2]
            is_at_mass = np.abs(ticks - self.to_coordinates(self.points[k])) < 1e-9 * (end - start)
            aligned[is_at_mass] = self.centers[k]
            is_shown &= is_at_mass | (aligned != ticks) | (ticks <= start) | (ticks >= end)
        return aligned[is_shown], list(compress(texts, is_shown))


def _trim_outliers(low: float, high: float, values: Floats, masses: Floats) -> tuple[float, float]:
    """Move `low` and `high` in to the 1st and 99th percentiles of `values` if they lie far beyond.

    The range always includes the point `masses`.
    """
    inliers = np.append(np.quantile(values, [0.01, 0.99]) if len(values) else [], masses)
    start, end = inliers.min(), inliers.max()
    margin = (end - start) / 2 or np.inf
    return start if low < start - margin else low, end if high > end + margin else high


def _insert_intervals(edges: Floats, intervals: Floats) -> tuple[Floats, Array]:
    """Make each of `intervals` (n_masses, 2) one bin. Return the new edges and those bins."""
    margin = (edges[1] - edges[0]) / 2  # an edge this near an interval would leave a thin bin
    is_covered = (edges > intervals[:, :1] - margin) & (edges <= intervals[:, 1:] + margin)
    is_gap = intervals[1:, 0] - intervals[:-1, 1] > 1e-3 * margin
    starts = intervals[np.append(True, is_gap), 0]
    merged = np.sort(np.concatenate([edges[~is_covered.any(axis=0)], starts, intervals[:, 1]]))
    return merged, np.searchsorted(merged, intervals[:, 1]) - 1


def _compute_cluster_means(feature: Feature) -> Floats | None:
    """Average the columns of each cluster (n_clusters,), for a group of 3 or more numeric ones."""
    if not isinstance(feature, Group) or not feature.quantiles or len(feature.members) <= 2:
        return None
    members = feature.get_member_values(np.arange(len(feature.categories), dtype=np.float64))
    if any(member.kind != "numeric" for member in feature.members) or np.isnan(members).any():
        return None
    return members.mean(axis=0)


def _select_date_ticks(low: float, high: float) -> tuple[Floats, list[str]]:
    locator = dates.AutoDateLocator(minticks=2, maxticks=5)
    ticks = np.asarray(locator.tick_values(dates.num2date(low), dates.num2date(high)))
    ticks, days = ticks[(ticks >= low) & (ticks <= high)], high - low
    date_format = "%Y-%m" if days > 180 else "%Y-%m-%d" if days > 5 else "%Y-%m-%d\n%H:%M:%S"
    return ticks, [f"{timestamp:{date_format}}" for timestamp in dates.num2date(ticks)]


def _format_numbers(values: Floats) -> list[str]:
    """Format with enough digits to be distinct. Round thousands are abbreviated, as in 200k."""
    largest = np.abs(values).max(initial=0)
    for factor, suffix in ((1e6, "M"), (1e3, "k")):
        if max(factor, 1e4) <= largest < 1e3 * factor and not (values % (factor / 10)).any():
            return [label + suffix * (label != "0") for label in _format_numbers(values / factor)]
    for digits in (7, 10, 17):
        labels = [f"{value + 0.0:.{digits}g}".replace("-", "−") for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels
