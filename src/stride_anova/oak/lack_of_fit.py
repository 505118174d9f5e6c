"""Estimate the lack of fit of a posterior on many rows, from the structure in its residuals.

The kernel's parameters are fitted on a sample. All rows can reveal finer detail, such as a kink,
for which that kernel is too smooth. The posterior variance does not include this error, and on many
rows it is the larger of the two.
"""

from itertools import combinations

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak.posterior_state import LackOfFit

_MAIN_EFFECT_BINS, _PAIR_BINS = 100, 20  # along each feature
_MAX_PAIRED_FEATURES = 20  # pairs are tested among the features with the largest prior variance
_PAIR_DETECTION_FRACTION = 0.6  # of a pair's lack of fit, which the means of its coarse bins show
_MIN_Z_SCORE = 3.0


def estimate_lack_of_fit(
    inputs: Floats, importances: Floats, residuals: Floats, weights: Floats, fitted_noise: float
) -> list[LackOfFit]:
    """Run an analysis of variance of `residuals` over bins of each feature, and then of each pair.

    `inputs` has shape (n_features, n_rows), and `importances` ranks its features. `weights` are the
    rows' inverse noise variances. `fitted_noise` is the variance of the noise that the posterior
    mean has fitted. The bins' means lack it, so it is added to the result.
    """
    ranking = np.argsort(-importances, kind="stable").tolist()
    paired_features = sorted(ranking[:_MAX_PAIRED_FEATURES])
    pair_bins = {d: _assign_bins(inputs[d], _PAIR_BINS) for d in paired_features}
    variances = {}
    for subset in [*combinations(ranking, 1), *combinations(pair_bins, 2)]:
        if len(subset) == 1:
            bins = _assign_bins(inputs[subset[0]], _MAIN_EFFECT_BINS)
        else:
            bins = pair_bins[subset[0]] * (_PAIR_BINS + 1) + pair_bins[subset[1]]
        bin_weights = np.maximum(np.bincount(bins, weights), 1e-300)
        sums, squares = (np.bincount(bins, (weights * residuals) ** power) for power in (1, 2))
        # A squared sum minus its squares has only products of two different rows' residuals.
        # Those have mean zero under noise, even if it is heteroscedastic.
        excess = np.sum((sums**2 - squares) / bin_weights)
        if excess > _MIN_Z_SCORE * np.sqrt(2) * np.linalg.norm(squares / bin_weights):
            fraction = 1 if len(subset) == 1 else _PAIR_DETECTION_FRACTION
            variances[subset] = float(excess / weights.sum()) / fraction
            # Remove this effect, so that a correlated feature does not count it again.
            residuals = residuals - (sums / bin_weights)[bins]
    total = sum(variances.values())
    return [
        LackOfFit(np.array(subset, float), variance * (1 + fitted_noise / total))
        for subset, variance in variances.items()
    ]


def _assign_bins(inputs: Floats, count: int) -> np.ndarray:
    """Assign each row to one of `count` quantile bins. Missing values get the index `count`."""
    sorted_inputs = np.sort(inputs)  # NaN comes last
    edges = sorted_inputs[np.arange(1, count) * len(inputs) // count]
    return np.where(np.isnan(inputs), count, np.searchsorted(edges, inputs))
