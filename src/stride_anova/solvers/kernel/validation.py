"""Check the saved arrays of an `Expansion`, before compiled code indexes with them.

Arrays are named by their keys in a file, which `expansion.STORED_ATTRIBUTES` maps to attributes.
"""

from collections.abc import Mapping

import numpy as np

from stride_anova._typing import Array
from stride_anova.solvers.kernel.knot_grid import CATEGORICAL, EXTRA_SLOTS, LINEAR, STEPS

_FLOAT_ARRAYS = ("marks", "tables", "coefficients", "component_variances", "constant")
_OPTIONAL_ARRAY = "sum_variances"  # of floats, under the interventional measure
_MATRICES = ("terms", "members")


def validate_expansion_arrays(arrays: Mapping[str, Array], names: set[str]) -> None:
    """Raise ValueError unless `arrays` has the required `names`, finite and consistent."""
    if mismatched := sorted(names ^ (set(arrays) - {_OPTIONAL_ARRAY})):
        raise ValueError(f"Invalid Expansion: the arrays {mismatched} are missing or unexpected.")
    for name, array in arrays.items():
        dtype = np.dtype(np.float64 if name in (*_FLOAT_ARRAYS, _OPTIONAL_ARRAY) else np.int64)
        ndim = 2 if name in _MATRICES else 1
        _require(array.dtype == dtype and array.ndim == ndim, name, f"be {ndim}-D and {dtype}")
        _require(name == "marks" or np.isfinite(array).all(), name, "be finite")
    _validate_knots(arrays["kind"], arrays["mark_start"], arrays["marks"])
    _validate_functions(arrays)
    _validate_components(arrays)
    if _OPTIONAL_ARRAY in arrays:
        _require_length(arrays[_OPTIONAL_ARRAY], _OPTIONAL_ARRAY, 2)


def _validate_knots(kinds: Array, offsets: Array, knots: Array) -> None:
    _require_range(kinds, "kind", LINEAR, CATEGORICAL + 1)
    _require_offsets(offsets, "mark_start", len(kinds), len(knots), min_length=1)
    for kind, feature_knots in zip(kinds, np.split(knots, offsets[1:-1]), strict=False):
        if kind == CATEGORICAL:
            is_valid = np.array_equal(feature_knots, np.arange(len(feature_knots)))
            _require(is_valid, "marks", "be the codes 0, 1, ... for a categorical feature")
            continue
        # The last step has no upper edge.
        is_unbounded = kind == STEPS and feature_knots[-1] == np.inf
        finite_knots = feature_knots[:-1] if is_unbounded else feature_knots
        _require(np.isfinite(finite_knots).all(), "marks", "be finite")
        is_increasing = (finite_knots[1:] > finite_knots[:-1]).all()
        _require(is_increasing, "marks", "increase strictly within each feature")


def _validate_functions(arrays: Mapping[str, Array]) -> None:
    features, offsets, size = arrays["feature"], arrays["table_start"], len(arrays["tables"])
    _require_range(features, "feature", 0, len(arrays["kind"]))
    _require_length(offsets, "table_start", len(features))
    _require_range(offsets, "table_start", 0, size)
    stops = offsets + np.diff(arrays["mark_start"])[features] + EXTRA_SLOTS
    _require((stops < size).all(), "tables", "hold every function of table_start")
    _require((stops[:-1] <= offsets[1:]).all(), "table_start", "give each function its own table")


def _validate_components(arrays: Mapping[str, Array]) -> None:
    terms, members, offsets = arrays["terms"], arrays["members"], arrays["term_start"]
    _require(members.size > 0, "members", "not be empty")
    _require_range(members, "members", -1, len(arrays["kind"]))
    left, right = members[:, :-1], members[:, 1:]
    is_sorted = (members[:, 0] >= 0).all() and ((right < 0) | (left >= 0) & (left < right)).all()
    _require(is_sorted, "members", "hold increasing feature indices in each row, then -1")
    _require(len(np.unique(members, axis=0)) == len(members), "members", "have distinct rows")
    _require_offsets(offsets, "term_start", len(members), len(terms), min_length=0)
    _require(terms.shape[1] == members.shape[1], "terms", "have as many columns as members")
    _require_range(terms, "terms", -1, len(arrays["feature"]))
    term_features = np.append(arrays["feature"], -1)[terms]
    term_members = np.repeat(members, np.diff(offsets), axis=0)
    is_member = (term_features[:, :, None] == term_members[:, None]).any(axis=2)
    _require((is_member | (terms < 0)).all(), "terms", "use only their component's features")
    _require_length(arrays["coefficients"], "coefficients", len(terms))
    _require_length(arrays["component_variances"], "component_variances", len(members))
    _require((arrays["component_variances"] >= 0).all(), "component_variances", "be non-negative")
    _require_length(arrays["constant"], "constant", 1)


def _require_offsets(offsets: Array, name: str, count: int, size: int, min_length: int) -> None:
    """Require `offsets` to split `size` elements into `count` runs of at least `min_length`."""
    _require_length(offsets, name, count + 1)
    _require_range(offsets, name, 0, size + 1)
    is_valid = offsets[0] == 0 and offsets[-1] == size and (np.diff(offsets) >= min_length).all()
    _require(is_valid, name, f"increase from 0 to {size} in steps of at least {min_length}")


def _require_range(indices: Array, name: str, start: int, stop: int) -> None:
    _require(((start <= indices) & (indices < stop)).all(), name, f"be in [{start}, {stop})")


def _require_length(array: Array, name: str, length: int) -> None:
    _require(len(array) == length, name, f"have length {length}, not {len(array)}")


def _require(condition: bool | np.bool_, name: str, requirement: str) -> None:
    if not condition:
        raise ValueError(f"Invalid Expansion: {name} must {requirement}.")
