"""Detect a heavy-tailed residual on the background rows, and subsample rows without losing it.

`outputs` and `residuals` have shape (n_outputs, n_rows), and `probabilities` (n_rows,).
"""

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.core.background_tails import compute_row_proposal

# A residual is heavy-tailed above this ratio of its RMS to its mean magnitude (1.25 if normal).
MIN_RMS_RATIO = 3.5
# It is negligible below this mean magnitude, relative to the outputs' typical deviation.
MIN_RELATIVE_MAGNITUDE = 0.002
TYPICAL_QUANTILE = 0.9


def compute_tail_scores(outputs: Floats, residuals: Floats, probabilities: Floats) -> Floats | None:
    """Sum each row's relative magnitudes of what is heavy-tailed. None if no residual is.

    Outputs count too: a row that the fit has matched can still have large residuals once mixed.
    """
    values = np.array([outputs, residuals])
    magnitudes = np.abs(values - np.median(values, axis=-1, keepdims=True))
    means = magnitudes @ probabilities
    scores = magnitudes / np.where(means > 0, means, 1)[..., None]
    min_means = MIN_RELATIVE_MAGNITUDE * np.quantile(magnitudes[0], TYPICAL_QUANTILE, axis=1)
    is_heavy = (np.square(scores) @ probabilities > MIN_RMS_RATIO**2) & (means[1] > min_means)
    return scores[is_heavy].sum(axis=0) if is_heavy[1].any() else None


def subsample_by_score(
    probabilities: Floats, scores: Floats, count: int, rng: np.random.Generator
) -> tuple[Array, Floats]:
    """Return the indices and Horvitz-Thompson weights of at most `count` rows.

    A row with a large score is included with certainty, and has its own probability as weight.
    """
    inclusions = np.minimum(count * compute_row_proposal(probabilities, scores), 1)
    order = np.argsort(scores, kind="stable")  # systematic sampling then stratifies by score
    thresholds = np.floor(np.append(0, np.cumsum(inclusions[order])) + rng.random())
    rows = np.sort(order[np.diff(thresholds) > 0])
    return rows, probabilities[rows] / inclusions[rows]


def estimate_subsample_errors(
    residuals: Floats, probabilities: Floats, original_probabilities: Floats
) -> Floats:
    """Estimate the standard error of each residual's mean on a subsample, as (n_outputs,).

    `original_probabilities` are those that the subsample's rows have in the whole background.
    """
    deviations = residuals - (residuals @ probabilities)[:, None]
    factors = probabilities * np.maximum(probabilities - original_probabilities, 0)
    return np.hypot.reduce(deviations * np.sqrt(factors), axis=1)
