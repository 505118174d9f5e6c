"""Evaluate a model on samples given as `source_rows` (see `core.background`), in bounded memory."""

import sys
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array, Floats


class Perturbations(NamedTuple):
    """Samples that each differ in one feature from a sample of `base`.

    `base` holds source rows, of shape (n_features, n_base_samples). Perturbation k is its sample
    `base_indices[k]`, with the feature `features[k]` taken from the row `replacement_rows[k]`.
    """

    base: Array
    base_indices: Array
    features: Array
    replacement_rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.base), len(self.features)


class BatchEvaluator:
    """Calls `predict` on at most `batch_size` samples at a time, and counts the evaluations.

    `predict` maps source rows to outputs of shape (n_outputs, n_samples). It is for the caller to
    stay within `remaining_evaluations`.
    """

    def __init__(
        self, predict: Callable[[Array], Floats], batch_size: int, budget: int = sys.maxsize
    ) -> None:
        self._predict, self._batch_size = predict, max(1, batch_size)
        self.remaining_evaluations = budget

    def evaluate(self, *groups: Array | Perturbations) -> list[Floats]:
        """Return the outputs (n_outputs, n_samples) of each group. Groups share their batches."""
        offsets, batches = [0, *accumulate(group.shape[1] for group in groups)], []
        for batch_start in range(0, offsets[-1], self._batch_size):
            parts = [
                _take_batch(group, batch_start - start, self._batch_size)
                for group, start in zip(groups, offsets, strict=False)
            ]
            batches.append(self._predict(np.ascontiguousarray(np.concatenate(parts, axis=1))))
        self.remaining_evaluations -= offsets[-1]
        outputs = np.concatenate(batches, axis=1)
        return [outputs[:, start:stop] for start, stop in pairwise(offsets)]


def _take_batch(group: Array | Perturbations, start: int, size: int) -> Array:
    """Return the source rows of the samples of `group` in [start, start + size), for any start."""
    batch = slice(max(start, 0), max(start + size, 0))
    if not isinstance(group, Perturbations):
        return group[:, batch]
    source_rows, features = group.base.take(group.base_indices[batch], 1), group.features[batch]
    source_rows[features, np.arange(len(features))] = group.replacement_rows[batch]
    return source_rows
