"""Decode and format encoded feature values for display."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stride_anova._typing import Array, Floats
from stride_anova.core.explained import Explained
from stride_anova.table import Feature
from stride_anova.table.feature import UNSEEN_CODE
from stride_anova.table.group import Group

MISSING_LABEL, UNSEEN_LABEL = "missing", "unseen level"
GROUP_DIGITS = 6  # significant digits of a non-integer in a group's value


def decode_values(feature: Feature, values: Floats) -> pd.Index:
    """Decode to numbers, categories, or timestamps in their time zone. Missing is NaN or NaT."""
    if feature.kind == "numeric":
        return pd.Index(values)
    if feature.kind == "datetime":
        timestamps = pd.DatetimeIndex(np.round(values * 1e6).astype("M8[us]"), tz="UTC")
        return timestamps.tz_convert(feature.timezone)
    labels = np.array([*feature.categories, np.nan, UNSEEN_LABEL], dtype=object)
    codes = np.nan_to_num(values, nan=len(feature.categories)).astype(np.intp)
    return pd.Index(labels[codes], dtype=object)


def decode_row_values(explanation: Explained, index: int, values: Floats, rows: Array) -> Array:
    """Decode feature `index` of some explained rows to objects, of shape (n_rows,).

    `rows` (n_rows,) holds their positions in the explanation, and `values` (n_values, n_rows) their
    encoding. A group's value is a string. For a clustered group or an unseen combination, it lists
    the row's own column values rather than those of the nearest category.
    """
    schema = explanation.schema
    feature, members = schema.features[index], schema.get_encoded_rows(index)
    result = _decode_column(explanation, index, values[index], rows)
    if not isinstance(feature, Group):
        return result
    if np.isinf(values[members.start]).any():  # file format 1 stored only the group's category
        return "similar to " + result if feature.quantiles else result
    if (mask := (values[index] == UNSEEN_CODE) | bool(feature.quantiles)).any():
        texts = [_format_column(explanation, k, values[k, mask], rows[mask]) for k in members]
        result[mask] = pc.binary_join_element_wise(*texts, ", ").to_numpy(zero_copy_only=False)
    return result


def _decode_column(explanation: Explained, index: int, values: Floats, rows: Array) -> Array:
    """Decode `encoded_features[index]` to objects, restoring integers and unseen categories."""
    feature = explanation.schema.encoded_features[index]
    result = decode_values(feature, values).to_numpy(object, copy=True)
    if feature.kind == "numeric":
        is_integer = (values == np.floor(values)) & (np.abs(values) < 2**53)
        result[is_integer] = values[is_integer].astype(np.int64)
    elif unseen := explanation.rows.unseen_categories.get(index):
        is_unseen = values == UNSEEN_CODE
        result[is_unseen] = [unseen[row] for row in rows[is_unseen].tolist()]
    return result


def _format_column(explanation: Explained, index: int, values: Floats, rows: Array) -> pa.Array:
    """Format `encoded_features[index]` as strings. Arrow formats numbers faster than Python."""
    if explanation.schema.encoded_features[index].kind != "numeric":
        decoded = _decode_column(explanation, index, values, rows)
        codes, unique_values = pd.factorize(decoded, use_na_sentinel=False)
        return pa.array([format_value(value) for value in unique_values]).take(codes)
    with np.errstate(divide="ignore"):
        decimals = GROUP_DIGITS - 1 - np.floor(np.log10(np.abs(values)))
    power = 10 ** np.clip(decimals, 0, 300)
    rounded = pa.array(np.round(values * power) / power + 0.0, from_pandas=True)
    return rounded.cast(pa.string()).fill_null(MISSING_LABEL)


def format_value(value: Any) -> str:
    """Format a decoded value for a plot or a sentence."""
    if pd.isna(value):
        return MISSING_LABEL
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float) or (type(value) is int and abs(value) < 1e15):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:.5g}"
    return str(value)
