"""Find the values in a file that the model's encoders were not fitted on."""

import shlex
import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from stride_anova._utils.formatting import format_names
from stride_anova.analyses.summary import format_count
from stride_anova.cli.encoder_inputs import collect_encoder_inputs
from stride_anova.io.fields import is_missing_marker
from stride_anova.io.reading import match_column
from stride_anova.models.predictor import Predictor
from stride_anova.table import as_table

MAX_LISTED_CATEGORIES = 5


def find_unknown_categories(model: Predictor, frame: pd.DataFrame) -> dict[Hashable, pd.Series]:
    """Return, by column of `frame`, the values that an encoder in `model` was not fitted on."""
    masks: dict[Hashable, np.ndarray] = {}
    # A step may raise anything on these rows. The explanation then raises the same error.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        X = model.to_model_input(model.select_fitted_columns(as_table(frame)))
        for values, categories in collect_encoder_inputs(model.estimator, X):
            is_unknown = (values.notna() & ~values.astype(object).isin(categories)).to_numpy()
            name = _find_source_column(frame, values, is_unknown) if is_unknown.any() else None
            if name is not None:
                masks[name] = masks.get(name, False) | is_unknown
    unknown = {name: frame[name][masks[name]].dropna() for name in frame if name in masks}
    return {name: values for name, values in unknown.items() if len(values)}


def _find_source_column(frame: pd.DataFrame, values: pd.Series, is_unknown: np.ndarray) -> Hashable:
    """Find the column that `values` came from: by name, or else by content. None if derived."""
    if (
        isinstance(values.name, str)
        and (name := match_column(values.name, frame.columns)) is not None
    ):
        return name
    received = values.astype(str).to_numpy()
    is_equal = frame[is_unknown].astype(str).to_numpy() == received[is_unknown, None]
    candidates = frame.columns[is_equal.all(axis=0)]
    equal_counts = {name: (frame[name].astype(str) == received).sum() for name in candidates}
    return max(equal_counts, key=equal_counts.__getitem__, default=None)


def check_missing_markers(unknown: Mapping[Hashable, pd.Series], file_name: str) -> None:
    """Raise a ValueError if an unknown category looks like a marker of missing values."""
    for name, values in unknown.items():
        for marker in filter(is_missing_marker, values.unique()):
            raise ValueError(
                f"In {file_name}, column {name!r} holds {marker!r} in "
                f"{format_count((values == marker).sum(), 'row')}, and the model has no such "
                "category. If it marks missing values, add "
                f"--na-values={shlex.quote(marker.strip())}"
            )


def format_unknown_categories(unknown: Mapping[Hashable, pd.Series], file_name: str) -> list[str]:
    """Return one line for each column, with its counts of unknown categories and of their rows."""
    lines = []
    for name, values in unknown.items():
        categories = values.drop_duplicates().tolist()
        noun = "category" if len(categories) == 1 else "categories"
        lines.append(
            f"In {file_name}, column {name!r} has {len(categories):,} unknown {noun} in "
            f"{format_count(len(values), 'row')}: "
            f"{format_names(categories, MAX_LISTED_CATEGORIES)}."
        )
    return lines
