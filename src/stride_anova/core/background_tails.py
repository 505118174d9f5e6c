"""Importance sampling of the few background values that dominate a heavy-tailed residual.

A fraction of the samples takes one feature from a row with a large *tail score*. The proposal is a
defensive mixture with the background itself, so no importance weight exceeds 1 / (1 - fraction).
"""

import numpy as np

from stride_anova._typing import Array, Floats

TAIL_SAMPLE_FRACTION = 0.5
# A row's score also depends on its other features. So this fraction of a feature's tail samples is
# drawn by tail probability alone.
RANK_SAMPLE_FRACTION = 0.25


def compute_row_proposal(probabilities: Floats, scores: Floats) -> Floats:
    """Compute the probability with which to draw each whole row. All arrays are (n_rows,)."""
    tail_probabilities = probabilities * scores / (probabilities @ scores)
    return (1 - TAIL_SAMPLE_FRACTION) * probabilities + TAIL_SAMPLE_FRACTION * tail_probabilities


class TailProposal:
    """A distribution over (feature, row) pairs, for draws by column.

    A row's score is divided among its features in inverse proportion to their `tail_probabilities`,
    of shape (n_features, n_rows). `probabilities` and `scores` have shape (n_rows,).
    """

    def __init__(self, probabilities: Floats, scores: Floats, tail_probabilities: Floats) -> None:
        rarities = 1 / tail_probabilities
        densities = rarities / rarities.sum(axis=0) * scores / (probabilities @ scores)
        feature_masses = (densities @ probabilities)[:, None]
        by_rank = feature_masses * rarities / (rarities @ probabilities)[:, None]
        densities += RANK_SAMPLE_FRACTION * (by_rank - densities)
        self._densities = TAIL_SAMPLE_FRACTION * densities  # relative to `probabilities`
        self._feature_masses = TAIL_SAMPLE_FRACTION * feature_masses
        self._cumulative = np.cumsum(self._densities * probabilities)

    def insert_tail_values(self, quantiles: Floats, *source_rows: Array) -> None:
        """Overwrite one feature of the samples whose `quantiles` (n_samples,) are low, in place."""
        samples = np.flatnonzero(quantiles < self._cumulative[-1])
        pairs = self._cumulative.searchsorted(quantiles[samples], "right")
        features, rows = np.divmod(pairs, self._densities.shape[1])
        for array in source_rows:
            array[features, samples] = rows

    def compute_density_terms(self, source_rows: Array, factors: Floats | float = 1.0) -> Floats:
        """Compute what each value adds to the ratio of proposal to background density, from 1.

        For values that were drawn conditionally, `factors` is the probability of the condition.
        """
        densities = np.take_along_axis(self._densities, source_rows, axis=1)
        return factors * densities - self._feature_masses
