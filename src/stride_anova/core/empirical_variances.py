"""The variances of components that are not orthogonal, over a sample of whole background rows."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from stride_anova._typing import Floats, Subset

LEADING_INTERACTIONS = 48


class EmpiricalVariances:
    """Computes each variance lazily, with the rows' `weights`, which sum to 1.

    `compute_components` maps subsets to their values on the rows, of shape (n_subsets, n_rows), and
    `outputs` has shape (n_rows,). `subsets` has the main effects, then the interactions by rank.
    """

    def __init__(
        self,
        compute_components: Callable[[Sequence[Subset]], Floats],
        outputs: Floats,
        weights: Floats,
        subsets: Sequence[Subset],
    ) -> None:
        self._compute_components, self._weights, self._subsets = (
            compute_components,
            weights,
            subsets,
        )
        self.total = float(self._compute_variances(outputs))
        n_features = sum(len(subset) == 1 for subset in subsets)
        components = compute_components(subsets[: n_features + LEADING_INTERACTIONS])
        # The variances of the main effects and of the first LEADING_INTERACTIONS interactions.
        self.leading = self._compute_variances(components)
        # The variance of the sum of all interactions, listed or not.
        self.interactions = float(self._compute_variances(outputs - components[:n_features].sum(0)))

    @cached_property
    def listed(self) -> Floats:
        """The variances of all `subsets`."""
        if not (remaining := self._subsets[len(self.leading) :]):
            return self.leading
        return np.append(self.leading, self._compute_variances(self._compute_components(remaining)))

    def _compute_variances(self, values: Floats) -> Floats:
        return np.square(values - (values @ self._weights)[..., None]) @ self._weights
