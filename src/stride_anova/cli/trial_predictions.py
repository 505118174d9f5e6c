"""Evaluate the model on sample rows, to resolve ambiguous column types and locate input errors."""

import warnings
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd

from stride_anova._typing import Floats

MAX_TRIAL_ROWS = 500
MAX_TRIALS = 128
SERIAL_DATE_RANGE = 1_000, 80_000  # the years 1902 to 2119, as a spreadsheet's day numbers
_SERIAL_DATE_ORIGIN = "1899-12-30"

Predict = Callable[[pd.DataFrame], Floats]
# The non-numeric interpretation of each ambiguous column: strings, or None for serial dates.
Alternatives = dict[Hashable, pd.Series | None]


def resolve_ambiguous_columns(
    frame: pd.DataFrame, predict: Predict, string_categories: Collection[str]
) -> pd.DataFrame:
    """Convert each column of digits to strings or to numbers, whichever the model uses.

    `string_categories` are those of all encoders in the model. A numeric column that the model uses
    as dates raises ValueError, because spreadsheet applications differ in their date origin.
    """
    numeric = frame.copy(deep=False)
    alternatives: Alternatives = {}
    for name, column in frame.items():
        if column.dtype.kind not in "iuf":
            if pd.api.types.is_string_dtype(column.dropna()) and _is_zero_padded(column.dropna()):
                numeric[name], alternatives[name] = pd.to_numeric(column), column
        elif (strings := _to_string_categories(column, string_categories)) is not None:
            alternatives[name] = strings
        elif column.notna().any() and column.dropna().between(*SERIAL_DATE_RANGE).all():
            alternatives[name] = None
    if not alternatives:
        return frame
    trials = _TypeTrials(numeric, alternatives, predict)
    if (converted := trials.find_minimal_conversion()) is None:
        return numeric  # the explanation then raises the model's own error
    for name in alternatives:
        is_converted = trials.prefers_alternative(converted, name)
        converted = converted | {name} if is_converted else converted - {name}
    for name in filter(converted.__contains__, alternatives):
        if alternatives[name] is None:
            raise ValueError(
                f"Column {name!r} holds numbers such as {frame[name].dropna().iloc[0]:g}, and the "
                "model expects dates. In the spreadsheet, format that column as dates."
            )
        numeric[name] = alternatives[name]
    return numeric


def _is_zero_padded(text: pd.Series) -> bool:
    is_digits = len(text) and text.head(MAX_TRIAL_ROWS).astype(str).str.fullmatch(r"\d+").all()
    return bool(is_digits and text.str.fullmatch(r"\d+").all() and text.str.match(r"0\d").any())


def _to_string_categories(column: pd.Series, categories: Collection[str]) -> pd.Series | None:
    """Convert a column of integers to strings if most are among `categories`, else return None."""
    uniques = column.dropna().unique()
    if not categories or not len(uniques) or (uniques != np.floor(uniques)).any():
        return None
    padded = {code.lstrip("0") or "0": code for code in sorted(categories) if code.isdecimal()}
    strings = column.map({value: padded.get(f"{value:.0f}", f"{value:.0f}") for value in uniques})
    return strings if strings.dropna().isin(categories).mean() > 0.5 else None


class _TypeTrials:
    """Evaluates the model on sample rows, with some columns converted to their alternative type."""

    def __init__(self, numeric: pd.DataFrame, alternatives: Alternatives, predict: Predict) -> None:
        self.numeric, self.alternatives, self.predict = numeric, alternatives, predict
        shuffled = np.random.default_rng(0).permutation(len(numeric))
        # One missing or infinite value can make a model fail in every trial.
        is_infinite = np.isinf(numeric.select_dtypes("floating")).any(axis=1).to_numpy()
        finite = shuffled[(numeric.notna().all(axis=1).to_numpy() & ~is_infinite)[shuffled]]
        self.row_indices = (finite if len(finite) > len(shuffled) / 2 else shuffled)[
            :MAX_TRIAL_ROWS
        ]

    def find_minimal_conversion(self) -> set[Hashable] | None:
        """Return a smallest set of columns whose conversion lets the model run, or None."""
        sizes = range(len(self.alternatives) + 1)
        candidates = chain.from_iterable(combinations(self.alternatives, size) for size in sizes)
        for converted in islice(candidates, MAX_TRIALS):
            if self.evaluate(converted) is not None:
                return set(converted)
        return None

    def prefers_alternative(self, converted: set[Hashable], name: Hashable) -> bool:
        """Return whether to convert column `name`, given the other `converted` columns."""
        excluded, included = converted - {name}, converted | {name}
        numeric_outputs, alternative_outputs = self.evaluate(excluded), self.evaluate(included)
        if numeric_outputs is None or alternative_outputs is None:
            return alternative_outputs is not None
        if _are_close(numeric_outputs, alternative_outputs):
            return False
        # A model that misinterprets a column, as unknown categories or as timestamps in 1970, gives
        # the same outputs when the column is permuted.
        uses_numeric = not _are_close(numeric_outputs, self.evaluate(excluded, permuted=name))
        uses_alternative = not _are_close(alternative_outputs, self.evaluate(included, name))
        if self.alternatives[name] is None:
            return uses_alternative and not uses_numeric
        return uses_alternative or not uses_numeric

    def evaluate(self, converted: Collection[Hashable], permuted: Hashable = None) -> Floats | None:
        """Predict with the column `permuted` in reverse order. Return None if the model raises."""
        rows = self.numeric.iloc[self.row_indices].reset_index(drop=True)
        for name in converted:
            if (strings := self.alternatives[name]) is None:
                days = rows[name].astype(float)
                rows[name] = pd.to_datetime(days, unit="D", origin=_SERIAL_DATE_ORIGIN)
            else:
                rows[name] = strings.iloc[self.row_indices].reset_index(drop=True)
        if permuted is not None:
            rows[permuted] = rows[permuted].iloc[::-1].reset_index(drop=True)
        return _try_predict(self.predict, rows)


def check_missing_values(frame: pd.DataFrame, predict: Predict, file_name: str) -> None:
    """Raise a ValueError with the row and column of a missing value that the model rejects."""
    is_missing = frame.isna().to_numpy()
    complete_row = frame.iloc[np.flatnonzero(~is_missing.any(axis=1))[:1]]
    if not is_missing.any() or complete_row.empty or _try_predict(predict, complete_row) is None:
        return
    for column in np.flatnonzero(is_missing.any(axis=0))[:MAX_TRIALS]:
        row = is_missing[:, column].argmax()
        trial_row = complete_row.copy()
        trial_row.isetitem(column, frame.iloc[[row], column].set_axis(trial_row.index))
        if _try_predict(predict, trial_row) is None:
            raise ValueError(
                f"In {file_name}, column {frame.columns[column]!r} has no value in row {row + 1}, "
                "and the model rejects missing values in that column."
            )


def _try_predict(predict: Predict, rows: pd.DataFrame) -> Floats | None:
    # A user's model can raise anything.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return predict(rows)
    return None


def _are_close(first: Floats, second: Floats | None) -> bool:
    return second is not None and np.allclose(first, second, rtol=1e-7, atol=1e-12)
