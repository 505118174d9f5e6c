"""Find the feature with which another interacts most."""

import numpy as np

from stride_anova._typing import Floats
from stride_anova.core.decomposition import Decomposition

# A pair is ignored if its mean |f_ij| is below this fraction of the feature's mean |phi_i|.
MIN_PAIR_FRACTION = 1e-3


def find_strongest_partner(
    decomposition: Decomposition, values: Floats, index: int, attributions: Floats
) -> int | None:
    """Find the j of the listed pair with the largest mean |f_ij| on the encoded `values`.

    `attributions` (n_rows,) are those of the feature i, which is at `index`.
    """
    pairs = [subset for subset in decomposition.subsets if len(subset) == 2 and index in subset]
    if not pairs:
        return None
    means = np.abs(decomposition.compute_components(values, pairs)).mean(axis=1)
    if means.max() <= MIN_PAIR_FRACTION * np.abs(attributions).mean():
        return None
    return sum(pairs[means.argmax()]) - index
