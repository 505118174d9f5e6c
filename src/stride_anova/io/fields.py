"""Parse a column of strings as numbers, dates, booleans or categories, or report the bad field."""

import datetime
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

SAMPLE_ROWS = 1000
NUMBER_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_DIGIT_SEPARATOR = "[ '’\u00a0\u202f]"  # noqa: RUF001
_CURRENCY = "[$€£¥%\\s\u00a0\u202f()]|USD|EUR|GBP|CHF"
_ISO_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d?:.*)?"
_NUMERIC_DATE = r"\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)(?:,? \d\d?:.*)?"
_NAMED_DATE = r"(?:\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, )(?:\d{4}|\d\d)(?: \d\d?:.*)?"
_DATE_PATTERNS = _ISO_DATE, _NUMERIC_DATE, _NAMED_DATE
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
# pandas' default missing markers. The model's training data was most likely read by pandas.
_PANDAS_MARKERS = ["#N/A", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]
_ALL_MARKERS = [*map(str.lower, _PANDAS_MARKERS), "nat", "n.a.", "?", "-", "--", ".", "\\n"]
# Up to this many unique integers among strings are categories, as in 1, 2, 3, "4 or more".
_MAX_INTEGER_CATEGORIES = 10


def normalize_text(text: object) -> str:
    """Remove differences in Unicode form, letter case, outer spaces, and space or underscore."""
    return normalize("NFKC", str(text)).strip().casefold().replace(" ", "_")


def is_missing_marker(value: object) -> bool:
    """Return whether `value` is a string that files commonly use for a missing value."""
    return isinstance(value, str) and value.strip().lower() in _ALL_MARKERS


def mask_na_values(
    column: pd.Series, na_values: Sequence[str], categories: Collection[Any]
) -> pd.Series:
    """Replace `na_values` with NaN, except those that are among the column's known `categories`.

    A numeric marker matches by value, so "-999" also matches -999.0 in a numeric column.
    """
    if not na_values or column.dtype.kind in "bmM":
        return column
    normalized = set(map(normalize_text, categories))
    markers = [marker for marker in na_values if normalize_text(marker) not in normalized]
    numbers = [float(marker) for marker in markers if re.fullmatch(NUMBER_PATTERN, marker)]
    numbers = [number for number in numbers if number not in categories]
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.cat.categories
        return column.cat.remove_categories(
            [value for value in values if str(value).strip() in markers or value in numbers]
        )
    if column.dtype.kind in "iuf":
        values = column.to_numpy(na_value=0)
        # NumPy compares a Python float in the array's own precision, which may be float32.
        is_marker = np.any([values == number for number in numbers], axis=0)
        return column.mask(is_marker) if is_marker.any() else column
    return column.mask(column.astype(str).str.strip().isin(markers))


def _get_number_pattern(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark and optional thousands marks."""
    point, thousands = (r"\.", ",") if decimal == "." else (",", r"\.")
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{thousands}|{_DIGIT_SEPARATOR})\d{{3}})+)"
    return rf"[+−-]?(?:(?:{integer}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?|[iI]nf(?:inity)?)"


def _drop_missing(text: pd.Series) -> pd.Series:
    return text[text.notna() & ~text.str.lower().isin(_ALL_MARKERS)]


def find_decimal_marks(text: pd.Series) -> list[str]:
    """Return the decimal marks under which every field is a number. Empty if no field has one."""
    values = _drop_missing(text)
    if not values.str.contains("[.,]").any():
        return []
    return [mark for mark in ".," if values.str.fullmatch(_get_number_pattern(mark)).all()]


def has_leading_zeros(text: pd.Series) -> bool:
    """Return whether every field is digits, and some have a leading zero, as 02134 does."""
    if not text.str.startswith("0").any() or not text.str.fullmatch(r"0\d+").any():
        return False
    return bool(_drop_missing(text).str.fullmatch(r"\d+").all())


def parse_column(text: pd.Series, decimal: str | None, timezone: str | None = None) -> pd.Series:
    """Infer the type of a column of strings, and convert it.

    `decimal` applies to a column such as 1,234 that is numeric with either decimal mark. Timestamps
    with a UTC offset are converted to `timezone`, or keep their offset if it is None.
    """
    if (numbers := _parse_plain_numbers(text)) is not None:
        return numbers
    values = _drop_missing(text)
    marks = find_decimal_marks(values)
    if len(marks) == 2 and decimal is None:
        reason = "could hold a decimal mark or a thousands mark. Specify the decimal mark"
        _reject_fields(values[values.str.contains("[.,]")], reason)
    if marks or values.str.fullmatch(_get_number_pattern(".")).all():
        return _parse_numbers(values, marks[0] if len(marks) == 1 else decimal).reindex(text.index)
    if values.str.lower().isin(["true", "false"]).all():
        return (values.str.lower() == "true").astype(bool).reindex(text.index)
    if values.str.fullmatch(f"(?:{'|'.join(_DATE_PATTERNS)})").all():
        return _parse_dates(values, timezone).reindex(text.index)
    if values.str.contains(r"\d").any():
        _check_is_categorical(values)
    return parse_strings(text)


def parse_strings(text: pd.Series) -> pd.Series:
    """Keep a column as strings, with NaN for the markers that pandas reads as missing."""
    return _to_default_dtype(text.mask(text.isin(_PANDAS_MARKERS)))


def parse_categories(text: pd.Series, categories: Sequence[str]) -> pd.Series:
    """Map each field to the spelling that it has in `categories`, so that "007" stays a string."""
    # A spreadsheet drops a code's leading zeros, so 7 means "007" if no other category could be 7.
    counts = Counter(category.lstrip("0") for category in categories)
    codes = [code for code in categories if code.isdecimal() and counts[code.lstrip("0")] == 1]
    spelling = {code.lstrip("0") or "0": code for code in codes}
    spelling |= {normalize_text(category): category for category in categories}
    spelling |= {category.strip(): category for category in categories}

    def respell(value: str) -> Any:
        default = np.nan if value in _PANDAS_MARKERS else value
        return spelling.get(value, spelling.get(normalize_text(value), default))

    return _to_default_dtype(text.map({value: respell(value) for value in text.dropna().unique()}))


def _to_default_dtype(text: pd.Series) -> pd.Series:
    """Convert Arrow strings to the dtype that `pandas.read_csv` gives strings."""
    objects = text.astype(object).where(text.notna(), np.nan)
    return objects.infer_objects() if text.notna().any() else objects


def _reject_fields(invalid: pd.Series, reason: str) -> None:
    """Raise a ValueError for the first of the `invalid` fields, if there is one."""
    if not invalid.empty:
        row = int(invalid.index[0]) + 1
        raise ValueError(f"In column {invalid.name!r}, row {row}, {invalid.iloc[0]!r} {reason}.")


def _parse_plain_numbers(text: pd.Series) -> pd.Series | None:
    """Parse unformatted numbers without matching a pattern to every field, or return None."""
    sample = text.head(SAMPLE_ROWS).dropna()
    is_integer = len(sample) > 0 and sample.str.fullmatch(r"-?\d+").all()
    if not is_integer and find_decimal_marks(sample) != ["."]:
        return None
    try:
        numbers = text.astype("int64[pyarrow]" if is_integer else "float64[pyarrow]")
    except ValueError:
        return None
    dtype = np.int64 if is_integer and not numbers.hasnans else np.float64
    return pd.Series(numbers.to_numpy(dtype, na_value=np.nan if numbers.hasnans else 0), text.index)


def _parse_numbers(values: pd.Series, decimal: str | None) -> pd.Series:
    thousands = r"\." if decimal == "," else ","
    digits = values.str.replace(f"{thousands}|{_DIGIT_SEPARATOR}|^\\+", "", regex=True)
    digits = digits.str.replace(",", ".").str.replace("−", "-")
    is_integer = len(digits) and digits.str.fullmatch(r"-?\d{1,18}").all()
    dtype = "int64" if is_integer else "float64"
    return digits.astype(f"{dtype}[pyarrow]").astype(dtype)


def _parse_dates(values: pd.Series, timezone: str | None) -> pd.Series:
    has_offset = values.str.count(_UTC_OFFSET) > 0
    if not has_offset.any():
        return _parse_timestamps(values, utc=False)
    _reject_fields(values[~has_offset], "has no offset from UTC, unlike other timestamps")
    timestamps = _parse_timestamps(values, utc=True)
    if timezone is not None:
        return timestamps.dt.tz_convert(timezone)
    local = _parse_timestamps(values.str.replace(_UTC_OFFSET, r"\1", regex=True), utc=False)
    offsets = local - timestamps.dt.tz_localize(None)
    reason = "changes the UTC offset. Specify the time zone, as in --timezone Europe/Berlin"
    _reject_fields(values[offsets != offsets.iloc[0]], reason)
    return timestamps.dt.tz_convert(datetime.timezone(offsets.iloc[0].to_pytimedelta()))


def _parse_timestamps(values: pd.Series, utc: bool) -> pd.Series:
    parse = partial(pd.to_datetime, values, errors="coerce", utc=utc)
    if values.str.fullmatch(_ISO_DATE).all():
        candidates = [parse(format="ISO8601")]
    else:
        candidates = [parse(format="mixed", dayfirst=order) for order in _find_day_orders(values)]
    _reject_fields(values[candidates[0].isna()], "is not a date")
    ambiguous = values[candidates[0] != candidates[-1]]
    _reject_fields(ambiguous, "could start with the day or the month. Write dates as 2024-12-31")
    return candidates[0]


def _find_day_orders(values: pd.Series) -> list[bool]:
    """Return the values of `dayfirst` under which every date is valid."""
    pattern = next(pattern for pattern in _DATE_PATTERNS if re.fullmatch(pattern, values.iloc[0]))
    _reject_fields(values[~values.str.fullmatch(pattern)], "has another format than earlier dates")
    if pattern == _NAMED_DATE:
        return [False]
    first, second = values.str.extract(r"(\d+)\D(\d+)").astype(int).max()
    if min(first, second) > 12:
        _reject_fields(values, "starts a column that mixes day-first and month-first dates")
    return [order for order, month in ((True, second), (False, first)) if month <= 12]


def _check_is_categorical(values: pd.Series) -> None:
    """Raise for numbers or dates that only a few invalid fields or a unit would make strings."""
    any_number = f"(?:{_get_number_pattern('.')}|{_get_number_pattern(',')})"
    is_number = values.str.fullmatch(any_number)
    numbers, non_numbers = values[is_number], values[~is_number]
    if non_numbers.empty:
        with_comma = values[~values.str.fullmatch(_get_number_pattern("."))]
        _reject_fields(with_comma, "has another decimal mark than other fields")
    if values.str.replace(_CURRENCY, "", regex=True).str.fullmatch(any_number).all():
        _reject_fields(non_numbers, "is a number with a sign or unit. Save it as a plain number")
    is_numeric = numbers.nunique() > _MAX_INTEGER_CATEGORIES or numbers.str.contains("[.,]").any()
    if is_number.mean() > 0.5 and is_numeric:
        _reject_fields(non_numbers, "is not a number like the rest. Correct or clear it")
    is_date = values.str.fullmatch(f"(?:{_ISO_DATE}|{_NUMERIC_DATE})")
    if is_date.mean() > 0.5:
        _reject_fields(values[~is_date], "is not a date like the rest. Correct or clear it")
