"""Background statistics that account for the difference between the mean output and baseline."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from stride_anova._typing import Floats
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE
from stride_anova.table import Schema, Table

CHECKSUM_ROWS = 1_024
# Relative to the outputs' standard deviation. Exact attributions are summed in float32.
ROUNDING_RTOL = 1e-6

# Whether the explained rows are the background itself, its rows without their weights, or neither.
RowRelation = Literal["background", "unweighted", "other"]


class BackgroundFingerprint(NamedTuple):
    """Identifies a background that the stored sample does not hold in full."""

    row_count: int
    checksum: int
    is_weighted: bool

    def compare_rows(self, schema: Schema, table: Table) -> RowRelation:
        if table.n_rows != self.row_count or _compute_checksum(schema, table) != self.checksum:
            return "other"
        return "unweighted" if self.is_weighted else "background"


def compute_fingerprint(
    schema: Schema, table: Table, weights: Floats
) -> BackgroundFingerprint | None:
    """Return the fingerprint of a background, or None if the stored sample holds all of it."""
    is_weighted = bool(weights.min() < weights.max())
    if table.n_rows < BACKGROUND_SAMPLE_SIZE and not is_weighted:
        return None
    return BackgroundFingerprint(table.n_rows, _compute_checksum(schema, table), is_weighted)


def _compute_checksum(schema: Schema, table: Table) -> int:
    """Compute the checksum of evenly spaced rows, so that the cost is independent of n_rows."""
    row_indices = np.arange(0, table.n_rows, -(-table.n_rows // CHECKSUM_ROWS))
    values = schema.with_derived(None).encode(table.take_rows(row_indices))
    return zlib.crc32(np.where(np.isnan(values), np.inf, values + 0.0).tobytes())


class BackgroundMean(NamedTuple):
    """The model's mean output on whole background rows, with standard errors."""

    mean: float
    mean_error: float
    # The mean of the main effects. It is 0 unless the baseline uses fitted marginals, as OAK does.
    main_effect_mean: float
    interaction_error: float  # of `mean` - `main_effect_mean`
    rounding_error: float  # included in both errors
    residual_std: float
    is_sampled: bool  # whether these come from a sample of the background


class LazyBackgroundMean:
    """Calls `compute` on first use, since most explanations are never printed."""

    def __init__(self, compute: Callable[[], BackgroundMean]) -> None:
        self._compute = compute

    @cached_property
    def value(self) -> BackgroundMean:
        return self._compute()


def estimate_background_mean(
    values: Floats, is_centered: bool, decomposition: Decomposition, outputs: Floats | None
) -> BackgroundMean:
    """Estimate the mean output from the stored sample's encoded `values` (n_features, n_rows).

    `outputs` has shape (n_rows,), and is None for an exact decomposition. If `is_centered`, the
    main effects have mean 0 on the whole background, and serve as a control variate.
    """
    reconstruction, row_count = decomposition.compute_output(values), values.shape[1]
    outputs = reconstruction if outputs is None else outputs
    subsets = [(feature,) for feature in range(decomposition.n_features)]
    main_effects = decomposition.compute_components(values, subsets).sum(axis=0)
    is_sampled = row_count >= BACKGROUND_SAMPLE_SIZE
    is_controlled, rounding_error = is_sampled and is_centered, float(ROUNDING_RTOL * outputs.std())

    def compute_error(samples: Floats) -> float:
        return float(is_sampled * samples.std() / np.sqrt(row_count) + rounding_error)

    samples = outputs - main_effects if is_controlled else outputs
    return BackgroundMean(
        mean=float(samples.mean()),
        mean_error=compute_error(samples),
        main_effect_mean=0.0 if is_controlled else float(main_effects.mean()),
        interaction_error=compute_error(outputs - main_effects),
        rounding_error=rounding_error,
        residual_std=float((outputs - reconstruction).std()),
        is_sampled=is_sampled,
    )
