"""Detect duplicate rows, such as a join or a repeated export creates.

A duplicate repeats its original's noise. Treated as an independent observation, it implies that
there is no noise, and the process then interpolates every row. But if the features and the target
take few values, equal rows also occur by chance, and each of those is a valid observation.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stride_anova._typing import Floats

# Equal rows are candidates if independent columns would give under this fraction of their count.
_MAX_EXPECTED_FRACTION = 0.01
_MIN_AGREEMENT = 0.5  # from 0 if rows with equal features agree on y only by chance, to 1 if always

Codes = NDArray[np.intp]


def find_duplicates(values: Floats, y: Floats) -> NDArray[np.bool_]:
    """Mark the rows that duplicate an earlier one. `values` has shape (n_features, n_rows)."""
    x_codes, log_probability = np.zeros(len(y), np.intp), np.zeros(len(y))
    for codes in map(_factorize_column, values):
        x_codes = _combine_codes(x_codes, codes)
        log_probability += np.log(_count_equal_codes(codes) / len(y))
        if x_codes.max() == len(y) - 1:  # all rows differ already
            return np.zeros(len(y), bool)
    y_codes = _factorize_column(y)
    row_codes = _combine_codes(x_codes, y_codes)
    x_counts, y_counts, row_counts = map(_count_equal_codes, (x_codes, y_codes, row_codes))
    expected_counts = np.exp(log_probability) * y_counts  # if the columns were independent
    is_candidate = (expected_counts < _MAX_EXPECTED_FRACTION * row_counts) & (x_counts > 1)
    if not is_candidate.any():
        return is_candidate

    # Dependent features also repeat. Those rows often disagree on y, unlike duplicates.
    disagreement = np.mean(((x_counts - row_counts) / np.maximum(x_counts - 1, 1))[is_candidate])
    chance_disagreement = 1 - np.mean(y_counts[is_candidate]) / len(y)
    x_determines_y = disagreement < (1 - _MIN_AGREEMENT) * chance_disagreement
    is_confirmed = (row_counts == y_counts) | (x_determines_y & (row_counts == x_counts))
    return is_candidate & is_confirmed & pd.Index(row_codes).duplicated()


def _factorize_column(column: Floats | Codes) -> Codes:
    return pd.factorize(column, use_na_sentinel=False)[0]


def _combine_codes(first: Codes, second: Codes) -> Codes:
    return _factorize_column(first * (second.max() + 1) + second)


def _count_equal_codes(codes: Codes) -> Codes:
    """Return, for each row, the number of rows with its code."""
    return np.bincount(codes)[codes]
