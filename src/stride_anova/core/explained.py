"""The record of an explanation, as arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.core.background_mean import LazyBackgroundMean, RowRelation
from stride_anova.core.decomposition import Decomposition
from stride_anova.table import Schema
from stride_anova.table.component_names import ComponentNames, get_only_output, select_output
from stride_anova.table.encoded_rows import EncodedRows

MAX_COMPONENT_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class OutputExplanation:
    """The explanation of one output.

    The output and the reconstruction are computed on first use if the decomposition is exact, and
    are precomputed otherwise. `standard_errors`, `budget_exhausted` and `baseline_error` are None
    unless the residual was sampled.
    """

    decomposition: Decomposition
    rows: EncodedRows
    baseline: float
    attributions: Floats  # (n_features, n_rows)
    fidelity: float | None = None
    precomputed_output: Floats | None = None
    precomputed_reconstruction: Floats | None = None
    standard_errors: Floats | None = None  # (n_features, n_rows)
    # (n_rows,): whether a row reached `max_evals` before its error was within the tolerance.
    budget_exhausted: Array | None = None
    baseline_error: float | None = None  # the baseline's standard error
    background_mean: LazyBackgroundMean | None = None  # None in files before format 3
    row_relation: RowRelation = "other"
    # (n_rows,) for a loss, whose baseline depends on the target. `baseline` is then their mean.
    row_baselines: Floats | None = None

    @cached_property
    def output(self) -> Floats:
        """The model's output, of shape (n_rows,). NaN without a model."""
        if self.precomputed_output is not None:
            return self.precomputed_output
        return self.rows.map_rows(self.decomposition.compute_output)

    @cached_property
    def reconstruction(self) -> Floats:
        """f_0 plus the listed components, of shape (n_rows,)."""
        if self.precomputed_reconstruction is not None:
            return self.precomputed_reconstruction
        return self.rows.map_rows(self.decomposition.compute_reconstruction)

    @property
    def error(self) -> float | None:
        """The estimated RMS error of the attributions, relative to their RMS.

        None if there is a residual and it was not sampled.
        """
        if self.decomposition.is_exact:
            return 0.0
        if self.standard_errors is None:
            return None
        if not (scale := self.standard_errors.max(initial=0)):
            return 0.0
        error_norm = np.linalg.norm(self.standard_errors / scale)
        return float(error_norm / (np.linalg.norm(self.attributions / scale) or error_norm))

    @property
    def r2(self) -> float:
        """R² of the reconstruction. A constant output scores 1 if it is matched, else NaN."""
        error = np.mean(np.square(self.output - self.reconstruction))
        if np.ptp(self.output) == 0:
            return 1.0 if error <= 1e-18 * self.output[0] ** 2 else np.nan
        return float(1 - error / np.var(self.output))


@dataclass(frozen=True, eq=False, repr=False)
class Explained:
    """Rows with an `OutputExplanation` for each output. `Explanation` adds the pandas tables."""

    schema: Schema
    component_names: ComponentNames
    rows: EncodedRows
    index: pd.Index
    scale: str
    output_explanations: Mapping[Hashable, OutputExplanation]
    fallback_reason: str | None = None

    __iter__ = None  # indexing is by label, so disable iteration through __getitem__

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """The classes or outputs explained; `(None,)` for a model's single, unnamed output."""
        return tuple(self.output_explanations)

    @property
    def single_output(self) -> OutputExplanation:
        """The explanation of the only output. Raises an error if there are several."""
        return get_only_output(self.output_explanations, "explanation")

    def __getitem__(self, label: Hashable) -> Self:
        return replace(self, output_explanations=select_output(self.output_explanations, label))


def check_component_memory(n_columns: int, n_rows: int) -> None:
    """Raise MemoryError if a table of components would exceed MAX_COMPONENT_BYTES."""
    if (size := 8 * n_columns * n_rows) > MAX_COMPONENT_BYTES:
        raise MemoryError(
            f"{n_columns:,} columns of components for {n_rows:,} rows would take "
            f"{size / 2**30:.1f} GiB, and the limit is {MAX_COMPONENT_BYTES / 2**30:g} GiB. "
            "Call select_components(names) for a subset, or explain fewer rows at a time."
        )
