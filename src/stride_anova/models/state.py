"""Detect that a model was changed in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stride_anova.models.pipelines import unwrap_pipeline

_IGNORED_PARAMETERS = frozenset({"n_jobs", "verbose", "memory"})


class ModelState:
    """A snapshot of a model's final estimator, its trees' state, and its steps' attributes.

    scikit-learn rebinds attributes and never mutates their arrays, so references are sufficient.
    """

    def __init__(self, model: Any, tree_state: Any) -> None:
        steps, final = unwrap_pipeline(model)
        self._objects, self._tree_state = [final, *_flatten_attributes(steps)], tree_state

    def matches(self, other: "ModelState") -> bool:
        return (
            len(self._objects) == len(other._objects)
            and all(map(_is_same, self._objects, other._objects))
            and self._tree_state == other._tree_state
        )


def _flatten_attributes(value: Any) -> Iterator[Any]:
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = {
            name: item for name, item in vars(value).items() if name not in _IGNORED_PARAMETERS
        }
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten_attributes(item)
    else:
        yield value


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    # Some steps assign their feature names again in every `transform`.
    is_comparable = isinstance(first, np.ndarray | pd.Index | str | int | float)
    return is_comparable and np.array_equal(first, second)
