"""The record of the weighted background rows from which the residual is sampled."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import pandas as pd

from stride_anova._typing import Floats


class SamplingRows(NamedTuple):
    """Every row of a background, or a weighted subsample of a large one."""

    values: Floats  # encoded, as `Fitted.background` is
    weights: Floats  # (n_rows,), positive
    # By label, the standard error that subsampling gives the residual's mean: 0 for all rows.
    subsample_errors: Mapping[Hashable, float]
    # The residual's magnitude on each row if it is heavy-tailed, for importance sampling.
    tail_scores: Floats | None = None
    has_steps: bool = False  # whether the model is piecewise constant along its features
    frame: pd.DataFrame | None = None  # as `Fitted.background_frame`
