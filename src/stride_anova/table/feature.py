"""Infer a column's type, encode its values as floats, and decode them again."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from stride_anova._typing import Floats
from stride_anova.table.base import Table
from stride_anova.table.limits import MAX_COMMON_CATEGORIES

UNSEEN_CODE = -1.0
BOOLEAN_CATEGORIES = (False, True)
_SECOND = pd.Timedelta(1, "s").as_unit("s")
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
# Results of `pandas.api.types.infer_dtype`.
_NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DATETIME_TYPES = {"datetime64", "datetime", "date", "period"}
_DURATION_TYPES = {"timedelta64", "timedelta"}

Label = str | int | float | bool


@dataclass(slots=True)
class Feature:
    """One input of the decomindex. Its fields are part of the file format.

    A datetime is encoded as seconds since 1970, and a duration, whose kind is "numeric", as
    seconds. A category is encoded as its index in `categories`, or else as UNSEEN_CODE. They are
    sorted by value or, if there are more than MAX_COMMON_CATEGORIES, by descending frequency.
    """

    name: str
    columns: tuple[str, ...]
    kind: Literal["numeric", "datetime", "categorical"] = "numeric"
    categories: tuple[Label, ...] = ()
    timezone: str | None = None

    def encode(self, table: Table) -> Floats:
        """Encode this feature's column of `table`, with shape (n_rows,)."""
        column = table.get_column(self.columns[0])
        try:
            if self.kind == "categorical":
                return self._encode_categories(column)
            if self.kind == "datetime":
                return self._encode_datetimes(column)
            return _encode_numbers(column)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {self.columns[0]!r} was {self.kind} in the background, "
                f"and these values are not: {error}"
            ) from error

    def decode(self, values: ArrayLike) -> NDArray[Any]:
        """Decode to numbers, categories (None if missing or unseen), or naive local datetimes."""
        encoded = np.asarray(values, dtype=np.float64)
        if self.kind == "categorical":
            labels = np.array([*self.categories, None], dtype=object)
            return labels[np.nan_to_num(encoded, nan=UNSEEN_CODE).astype(np.intp)]
        if self.kind == "datetime":
            utc = pd.DatetimeIndex(np.round(encoded.ravel() * 1e6).astype("M8[us]"), tz="UTC")
            local = utc.tz_convert(self.timezone).tz_localize(None)
            return local.to_numpy().reshape(encoded.shape)
        return encoded

    def _encode_categories(self, column: pd.Series) -> Floats:
        inverse, uniques = pd.factorize(column)
        lookup = {category: code for code, category in enumerate(self.categories)}  # 1 matches 1.0
        codes = [lookup.get(to_python_scalar(value), UNSEEN_CODE) for value in uniques.tolist()]
        return np.array([*codes, np.nan])[inverse]

    def _encode_datetimes(self, column: pd.Series) -> Floats:
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        if column.dtype.kind in "iufb" and column.notna().any():
            raise TypeError(f"their dtype is {column.dtype}")
        if column.dtype.kind != "M":
            column = pd.to_datetime(column, format="ISO8601", utc=column.dtype == object)
        timestamps = pd.DatetimeIndex(column)
        if timestamps.tz is None:
            timestamps = timestamps.tz_localize(self.timezone or "UTC")
        return ((timestamps - _EPOCH) / _SECOND).to_numpy(np.float64, na_value=np.nan)


def _encode_numbers(column: pd.Series) -> Floats:
    if column.dtype.kind in "cM":
        raise TypeError(f"their dtype is {column.dtype}")
    if pd.api.types.infer_dtype(column) in _DURATION_TYPES:
        column = pd.to_timedelta(column) / _SECOND
    if column.dtype.kind not in "iufb":
        column = column.astype(object).where(column.notna(), np.nan)
    return column.to_numpy(np.float64, na_value=np.nan)


def to_python_scalar(value: Any) -> Label:
    """Convert a category or class to a built-in scalar that JSON can hold, or else to a string."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, str | int | float) else str(value)


def label_to_json(label: Any) -> Any:
    """Serialise a column label, which is a tuple if the columns are a MultiIndex."""
    return list(map(label_to_json, label)) if isinstance(label, tuple) else to_python_scalar(label)


def label_from_json(saved: Any) -> Any:
    return tuple(map(label_from_json, saved)) if isinstance(saved, list) else saved


def to_python_scalars(classes: Any) -> tuple[Label, ...]:
    return tuple(map(to_python_scalar, np.asarray(classes).tolist()))


def infer_feature(table: Table, index: int) -> Feature:
    name, kind = table.columns[index], table.kinds[index]
    if kind == "n":
        return Feature(name, (name,))
    if kind == "b":
        return Feature(name, (name,), "categorical", BOOLEAN_CATEGORIES)
    column = table.get_column_at(index)
    inferred_type = pd.api.types.infer_dtype(column if column.dtype != object else column.dropna())
    if inferred_type in _NUMERIC_TYPES | _DURATION_TYPES:
        return Feature(name, (name,))
    if inferred_type in _DATETIME_TYPES:
        return Feature(name, (name,), "datetime", timezone=_get_timezone_name(column))
    if inferred_type == "complex":
        raise ValueError(f"Column {name!r} holds complex numbers, which cannot be explained.")
    return Feature(name, (name,), "categorical", _infer_categories(name, column))


def _get_timezone_name(column: pd.Series) -> str | None:
    zone = pd.DatetimeIndex(column.iloc[:1]).tz if column.dtype.kind == "M" else None
    if zone is None:
        return None
    return f"dateutil/{zone._filename}" if hasattr(zone, "_filename") else str(zone)


def _infer_categories(name: str, column: pd.Series) -> tuple[Label, ...]:
    try:
        uniques = column.dropna().unique()
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"Column {name!r} must hold single values, not lists: {error}") from error
    if len(uniques) > MAX_COMMON_CATEGORIES:
        codes, uniques = pd.factorize(column.dropna())
        by_frequency = uniques[np.argsort(-np.bincount(codes), kind="stable")]
        return tuple(dict.fromkeys(map(to_python_scalar, by_frequency)))
    if isinstance(uniques, pd.Categorical):
        return tuple(dict.fromkeys(map(to_python_scalar, uniques.sort_values())))
    categories = set(map(to_python_scalar, uniques))
    return tuple(sorted(categories, key=lambda category: (isinstance(category, str), category)))
