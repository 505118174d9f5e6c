"""Choose the algorithm that computes an ensemble's Shapley values.

The choice must not depend on the batch of rows, or the results would too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.solvers.trees.cpu.interventional import (
    InterventionalShapley,
    fill_interventional_tables,
)
from stride_anova.solvers.trees.cpu.lookup_tables import MAX_DEPTH
from stride_anova.solvers.trees.cpu.symmetric import SymmetricShapley, is_symmetric
from stride_anova.solvers.trees.cpu.table_lookup import LookupTableShapley, prefers_lookup_tables
from stride_anova.solvers.trees.cpu.traversal import TraversalShapley, choose_precision
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.mask_histograms import MaskHistograms
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble

# Maps tiles and their row count to attributions, of shape (n_features, n_tiles * LANES).
Backend = Callable[[Array, int], Floats]


def create_backend(
    weighted: WeightedEnsemble, marginals: Marginals, histograms: MaskHistograms | None
) -> Backend:
    """Return the fastest algorithm. `histograms` is given only for the interventional measure."""
    dtype = choose_precision(weighted)
    if histograms is not None:
        if dtype == np.float32 and weighted.max_depth <= MAX_DEPTH:
            return LookupTableShapley(weighted, partial(fill_interventional_tables, histograms))
        return InterventionalShapley(histograms, dtype)
    if is_symmetric(weighted.ensemble):
        return SymmetricShapley(weighted, dtype)
    if dtype == np.float32 and prefers_lookup_tables(weighted, marginals):
        return LookupTableShapley(weighted)
    return TraversalShapley(weighted, dtype)
