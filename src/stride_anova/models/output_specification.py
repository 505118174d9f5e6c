"""Specify which outputs of a model are explained and on which scale, and validate them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.formatting import check_unique, format_names
from stride_anova.models.adapters.base import Adapter
from stride_anova.table.feature import to_python_scalar

SCALES = ("auto", "prediction", "probability", "log-odds", "margin")
# Clipping bound. Forests return probabilities of exactly 0 and 1, whose log-odds are infinite.
MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class OutputSpecification:
    """The explained outputs of a model, and their scale."""

    scale: str
    # The explained outputs are the margin times this factor. If None, they come from `predict`.
    margin_factor: float | None
    labels: tuple[Any, ...] = (None,)  # of the explained outputs; None for a single output
    indices: tuple[int, ...] = ()  # of the explained outputs, among the model's output columns
    column_count: int = 0  # of the model's output; 0 while it is unknown

    @classmethod
    def from_adapter(cls, adapter: Adapter, target: Any, requested_scale: str) -> Self:
        """Create the specification that the model declares, without evaluating the model."""
        scale = _select_scale(requested_scale, adapter)
        declared = cls(scale, {"margin": 1.0, "log-odds": adapter.log_odds_factor}.get(scale))
        if adapter.classes is None:
            return declared
        return declared.select_outputs(adapter.classes, target, adapter.default_outputs)

    def select_outputs(
        self, labels: Sequence[Any], target: Any, default: dict[Any, int] | None = None
    ) -> Self:
        """Return a copy that explains `target`, given the `labels` of all output columns.

        If `target` is None, it explains `default` (label -> column index), or else every column.
        """
        check_unique([str(label) for label in labels], "output of the model")
        columns = {label: column for column, label in enumerate(labels)}
        if target is None:
            selected = default or columns
        elif list(labels) == [None]:
            raise ValueError(f"target is {target!r}, but the model has only one output.")
        else:
            requested = list(map(to_python_scalar, target if np.ndim(target) else [target]))
            if not requested or any(label not in columns for label in requested):
                raise ValueError(f"target must be among {format_names(labels)}, not {target!r}.")
            selected = {labels[columns[label]]: columns[label] for label in requested}
        indices = tuple(selected.values())
        return replace(self, labels=tuple(selected), indices=indices, column_count=len(labels))

    def select_columns(self, matrix: Floats) -> Floats:
        """Validate a (n_rows, column_count) output, and return it as (len(labels), n_rows)."""
        if (count := matrix.shape[1]) != self.column_count:
            raise ValueError(f"The model returned {count} output columns, not {self.column_count}.")
        outputs = matrix.T[list(self.indices)]
        if not np.isfinite(outputs).all():
            count = (~np.isfinite(outputs)).any(axis=0).sum()
            raise ValueError(
                f"The model returned NaN or an infinity for {count:,} of {len(matrix):,} rows. "
                "It must be finite on the rows of X and on rows that mix their values; "
                "`groups` keeps columns together that must not be mixed."
            )
        return outputs

    def apply_scale(self, outputs: Floats) -> Floats:
        """Convert the result of `select_columns` to `scale`."""
        if self.margin_factor:
            return self.margin_factor * outputs
        if self.scale != "prediction" and not are_probabilities(outputs):
            raise ValueError(
                f"scale={self.scale!r} needs probabilities, but the model returned values "
                f"from {outputs.min():g} to {outputs.max():g}."
            )
        return to_log_odds(outputs) if self.scale == "log-odds" else outputs


def _select_scale(requested: str, adapter: Adapter) -> str:
    if requested not in SCALES:
        raise ValueError(f"scale must be one of {format_names(SCALES)}, not {requested!r}.")
    if requested == "auto" and adapter.booster is not None and adapter.booster.is_classifier:
        return "log-odds" if adapter.log_odds_factor else "margin"
    if requested in ("auto", "prediction"):
        return adapter.scale or "prediction"
    if requested == "margin":
        if adapter.booster is None and (adapter.linear is None or not adapter.predict_margin):
            raise ValueError("scale='margin' requires a gradient-boosted model or a linear model.")
        return "log-odds" if adapter.log_odds_factor == 1 else "margin"
    if adapter.scale not in (None, "probability"):
        raise ValueError(f"scale={requested!r} needs probabilities, but the model returns none.")
    return requested


def to_output_matrix(raw_output: Any, row_count: int) -> Floats:
    """Convert a model's return value to a float array of shape (row_count, n_outputs)."""
    if raw_output is None:
        raise ValueError("The model returned None. It must return a number for each row.")
    try:
        outputs = np.asarray(raw_output, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model must return numbers, such as a classifier's probabilities: {error}"
        ) from error
    if outputs.ndim not in (1, 2) or len(outputs) != row_count or not outputs.size:
        raise ValueError(
            f"The model returned the shape {outputs.shape} for {row_count} rows. "
            f"It must be ({row_count},) or ({row_count}, n_outputs)."
        )
    return outputs.reshape(row_count, -1)


def are_probabilities(outputs: Floats) -> bool:
    return not (outputs.min() < -MIN_PROBABILITY or outputs.max() > 1 + MIN_PROBABILITY)


def to_log_odds(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(clipped) - np.log1p(-clipped)
