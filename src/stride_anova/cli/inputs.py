"""Read the command's input files into the frames that the model and the report need."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names
from stride_anova.analyses.values import format_value
from stride_anova.cli import model_introspection
from stride_anova.cli.trial_predictions import check_missing_values, resolve_ambiguous_columns
from stride_anova.cli.unknown_categories import (
    check_missing_markers,
    find_unknown_categories,
    format_unknown_categories,
)
from stride_anova.io.reading import get_matching_columns, is_parquet, match_column, read_table
from stride_anova.models.predictor import Predictor
from stride_anova.table import as_table

MAX_SEGMENTS = 8  # a numeric or datetime column with more unique values is binned by quartile


def read_model_input(
    model: Predictor, path: Path, options: Namespace
) -> tuple[pd.DataFrame, list[str]]:
    """Read a file with the columns and dtypes that `model` was fitted on.

    Also returns a warning for each column that has unknown categories.
    """
    estimator, names = model.estimator, list(model.feature_names or ())
    dropped = model_introspection.find_dropped_columns(estimator, names)
    frame = _read_with_options(
        path,
        options,
        columns=[name for name in names if name not in dropped] or None,
        categories=model_introspection.collect_categories(estimator, names),
        keep_leading_zeros=True,
    )
    n_columns = model_introspection.count_columns(estimator) or frame.shape[1]
    if not names and n_columns != frame.shape[1]:
        raise ValueError(
            f"The model takes {n_columns} columns by position, and {path.name} has "
            f"{frame.shape[1]}: {format_names(frame.columns)}. Exclude the others with --drop."
        )
    frame = model_introspection.cast_categorical_columns(frame, estimator)

    def predict(rows: pd.DataFrame) -> Floats:
        return Predictor(estimator, scale=options.scale)(as_table(rows))

    if not is_parquet(path):
        string_categories = model_introspection.collect_string_categories(estimator)
        frame = resolve_ambiguous_columns(frame, predict, string_categories)
    unknown = find_unknown_categories(model, frame)
    check_missing_markers(unknown, path.name)
    check_missing_values(frame, predict, path.name)
    return frame, format_unknown_categories(unknown, path.name)


def read_features_and_predictions(options: Namespace) -> tuple[pd.DataFrame, Floats]:
    frame = _read_with_options(options.data, options, timezone=options.timezone or "UTC")
    predictions = frame.pop(get_matching_columns([options.predictions], frame)[0])
    if predictions.dtype.kind not in "iufb":
        raise ValueError(f"Column {predictions.name!r} must hold numbers, such as probabilities.")
    outputs = predictions.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(outputs).all():
        row = np.isfinite(outputs).argmin() + 1
        raise ValueError(f"Column {predictions.name!r} has no finite number in row {row}.")
    for name, column in frame.items():
        if pd.api.types.is_string_dtype(column) and column.is_unique:
            raise ValueError(
                f"Column {name!r} differs in every row, so it would fit any output. "
                "Exclude it with --index or --drop."
            )
    return frame, outputs


def read_segments(options: Namespace, frame: pd.DataFrame) -> pd.Series | None:
    """Return each row's segment from the `--by` column, which need not be a feature."""
    if options.by is None:
        return None
    if (name := match_column(options.by, frame.columns)) is None:
        name = options.by
        frame = _read_with_options(
            options.data, options, columns=[name], drop=(), keep_leading_zeros=True
        )
    labels = frame[name]
    if labels.dtype.kind not in "iufM" or labels.nunique() <= MAX_SEGMENTS:
        return labels
    edges = labels.quantile([0.25, 0.5, 0.75], interpolation="lower").unique()
    bins = pd.Series(edges.searchsorted(labels), labels.index).mask(labels.isna())
    ranges = labels.groupby(bins.to_numpy()).agg(["min", "max"])
    names = {
        bin_index: format_value(low)
        if low == high
        else f"{format_value(low)} to {format_value(high)}"
        for bin_index, low, high in ranges.itertuples()
    }
    return bins.map(names).astype(pd.CategoricalDtype(pd.unique(pd.Series(names)))).rename(name)


def find_report_rows(options: Namespace, frame: pd.DataFrame) -> list[int]:
    """Return the index of each `--row`, which is a label as in the output files' first column."""
    indices = []
    labels = frame.index.map(str) if options.row else frame.index
    for label in options.row:
        matches = np.flatnonzero(labels == label)
        if len(matches) != 1:
            raise ValueError(
                f"--row {label} must name one row, and it matches {len(matches):,}. The first "
                f"row labels are {format_names(labels[:4])}. --index selects the label column."
            )
        indices.append(int(matches[0]))
    return indices


def _read_with_options(path: Path, options: Namespace, **overrides: Any) -> pd.DataFrame:
    names = "index", "drop", "na_values", "decimal", "timezone", "encoding", "sheet"
    arguments = {name: getattr(options, name) for name in names}
    if path != options.data:  # the background file may lack the --index and --drop columns
        ignored = [*options.drop, *filter(None, [options.index])]
        arguments |= {"index": None, "drop": (), "ignore": ignored}
    return read_table(path, **arguments | overrides)
