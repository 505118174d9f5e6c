"""Select rows of an explanation by label or position."""

from dataclasses import fields, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from stride_anova._typing import Array
from stride_anova.core.explained import Explained, OutputExplanation
from stride_anova.table.encoded_rows import EncodedRows

ExplainedT = TypeVar("ExplainedT", bound=Explained)


class RowIndexer(Generic[ExplainedT]):
    """The type of `Explanation.loc` and `Explanation.iloc`. Keys mean what they do in pandas."""

    __iter__ = None  # otherwise Python would iterate by passing 0, 1, ... to `__getitem__`

    def __init__(self, explanation: ExplainedT, by_label: bool) -> None:
        self._explanation, self._by_label = explanation, by_label

    def __getitem__(self, key: Any) -> ExplainedT:
        explanation = self._explanation
        positions = find_row_positions(explanation.index, key, self._by_label)
        rows, results = _take_encoded_rows(explanation, positions), explanation.output_explanations
        results = {label: _take_output_rows(results[label], rows, positions) for label in results}
        index = explanation.index[positions]
        return replace(explanation, rows=rows, index=index, output_explanations=results)


def find_row_positions(index: pd.Index, key: Any, by_label: bool) -> Array:
    rows = pd.Series(np.arange(len(index)), index)
    try:
        positions = np.atleast_1d(rows.loc[key] if by_label else rows.iloc[key])
    except KeyError as error:
        label = index[:1].tolist()[0]
        raise KeyError(f"No row has the label {error}. The first row's is {label!r}.") from None
    if not len(positions):
        raise ValueError("The key selects no row, and an explanation requires at least one.")
    return positions


def _take_encoded_rows(explanation: Explained, positions: Array) -> EncodedRows:
    sorted_positions, order = np.unique(positions, return_inverse=True)
    values = explanation.rows.take_rows(sorted_positions).take(order, axis=1)
    rows = EncodedRows(explanation.schema, values=values)
    rows.unseen_categories = {
        feature: {new: unseen[old] for new, old in enumerate(positions.tolist()) if old in unseen}
        for feature, unseen in explanation.rows.unseen_categories.items()
    }
    return rows


def _take_output_rows(
    result: OutputExplanation, rows: EncodedRows, positions: Array
) -> OutputExplanation:
    """Select `positions` in every array field, each of which has the shape (..., n_rows)."""
    changes: dict[str, Any] = {"rows": rows}
    for field in fields(result):
        if isinstance(value := getattr(result, field.name), np.ndarray):
            changes[field.name] = value.take(positions, axis=-1)
    if not np.array_equal(np.sort(positions), np.arange(result.rows.n_rows)):
        changes["row_relation"] = "other"
    if "row_baselines" in changes:
        changes["baseline"] = float(changes["row_baselines"].mean())
    return replace(result, **changes)
