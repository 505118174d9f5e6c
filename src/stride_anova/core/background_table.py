"""Convert the sampler's background rows to the container and dtypes that the model takes."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names
from stride_anova.core.fitted import Fitted
from stride_anova.table import Feature, Table
from stride_anova.table.base import cast_if_lossless
from stride_anova.table.feature import to_python_scalar


def prepend_background(fitted: Fitted, table: Table) -> Table:
    """Return the background rows followed by those of `table`, in its container and dtypes."""
    schema, (values, *_, frame) = fitted.schema, fitted.get_sampling_rows()
    n_features = len(schema.features)
    if schema.is_numeric and (stacked := table.prepend_floats(values[:n_features].T)) is not None:
        return stacked
    columns = {}
    for index in range(n_features):
        for row in schema.get_encoded_rows(index):
            feature = schema.encoded_features[row]
            name = feature.columns[0]
            column = table.get_column(name)
            prefix = decode_column(feature, values[row], column) if frame is None else frame[name]
            if prefix.dtype != column.dtype:
                prefix = cast_if_lossless(prefix, column.dtype)
            columns[name] = pd.concat([prefix, column], ignore_index=True)
    rows = np.append(np.zeros(values.shape[1], np.intp), np.arange(table.n_rows))
    return table.take_rows(rows).assign_columns(columns)


def decode_column(feature: Feature, values: Floats, template: pd.Series) -> pd.Series:
    """Decode `values` to the element type of the column `template`."""
    if feature.kind == "categorical":
        return _decode_categories(feature, values, template)
    example = next(iter(template.dropna().head(1)), None)
    if feature.kind == "datetime":
        timestamps = pd.Series(feature.decode(values))
        if isinstance(template.dtype, pd.PeriodDtype):
            return timestamps.dt.to_period(template.dtype.freq)
        if isinstance(example, date) and not isinstance(example, datetime):
            return timestamps.dt.date
        if timezone := getattr(example, "tzinfo", None) or getattr(template.dtype, "tz", None):
            utc_timestamps = pd.to_datetime(np.round(values * 1e6), unit="us", utc=True)
            return pd.Series(utc_timestamps.tz_convert(timezone))
        return timestamps
    if template.dtype.kind == "m" or isinstance(example, timedelta):
        return pd.Series(pd.to_timedelta(values, unit="s"))
    if isinstance(example, Decimal):
        return pd.Series([Decimal(str(value)) for value in values])
    return pd.Series(values)


def _decode_categories(feature: Feature, values: Floats, template: pd.Series) -> pd.Series:
    """Decode category codes, taking objects that the schema stores as strings from `template`."""
    is_categorical = isinstance(template.dtype, pd.CategoricalDtype)
    categories = template.dtype.categories if is_categorical else template.dropna().unique()
    objects = {to_python_scalar(category): category for category in categories.tolist()}
    has_objects = any(category != label for label, category in objects.items())
    if has_objects and (absent := [label for label in feature.categories if label not in objects]):
        raise ValueError(
            f"Column {feature.columns[0]!r} holds objects, and a loaded explainer stores the "
            f"categories {format_names(absent)} only as strings. Give the column a category dtype "
            "with every category."
        )
    labels = [np.nan if label is None else label for label in feature.decode(values)]
    return pd.Series([objects.get(label, label) for label in labels], dtype=object)
