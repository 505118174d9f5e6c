"""Convert bins, ensembles and marginals to the arrays of a saved file, and back.

Compiled code does not check indices, so every index is validated when it is read.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stride_anova._typing import Array
from stride_anova.solvers.trees.binned_background import BinnedBackground
from stride_anova.solvers.trees.bins import Bins
from stride_anova.solvers.trees.ensemble import Ensemble
from stride_anova.solvers.trees.marginals import Marginals
from stride_anova.solvers.trees.splits import LEAF, NO_SET, SPLIT

_SAVED_SPLIT_FIELDS = {"set_offset": "set", "stack_slot": "place"}
_SAVED_SPLIT = np.dtype([(_SAVED_SPLIT_FIELDS.get(name, name), kind) for name, kind in SPLIT.descr])  # type: ignore[misc]
_BACKGROUND_KEYS = "background.bins", "background.weights"
# Each attribute's key in the file, and its dtype. A Python type marks a scalar.
_SAVED_ATTRIBUTES: dict[type, dict[str, tuple[str, Any]]] = {
    Bins: {
        "offsets": ("cells.start", np.int64),
        "edges": ("cells.edges", np.float64),
        "is_absent_missing": ("cells.is_absent_missing", bool),
    },
    Ensemble: {
        "splits": ("ensemble.splits", _SAVED_SPLIT),
        "sets": ("ensemble.sets", np.uint8),
        "constant": ("ensemble.constant", float),
    },
    Marginals: {
        "column_features": ("marginals.feature", np.int64),
        "offsets": ("marginals.start", np.int64),
        "weights": ("marginals.weights", np.float64),
        "bin_offsets": ("marginals.cell_start", np.int64),
        "bin_indices": ("marginals.cells", np.int32),
        "n_background_rows": ("marginals.n_rows", int),
    },
}


def pack_arrays(*records: Bins | Ensemble | Marginals) -> dict[str, Array]:
    arrays = {}
    for record in records:
        for name, (key, dtype) in _SAVED_ATTRIBUTES[type(record)].items():
            array = np.asarray(getattr(record, name))
            arrays[key] = array.view(dtype) if dtype is _SAVED_SPLIT else array
    return arrays


def pack_background(background: BinnedBackground | None) -> dict[str, Array]:
    return {} if background is None else dict(zip(_BACKGROUND_KEYS, background, strict=True))


def check_array(key: str, is_valid: Any, requirement: str) -> None:
    """Raise ValueError, naming the saved array `key`, unless all of `is_valid` is true."""
    if not np.asarray(is_valid).all():
        raise ValueError(f"Invalid TreeDecomposition: {key} must {requirement}.")


def unpack_bins(arrays: Mapping[str, Array]) -> Bins:
    bins = _read_record(Bins, arrays)
    offsets, edges = bins.offsets, bins.edges
    is_partition = len(offsets) > 1 and (offsets[0], offsets[-1]) == (0, len(edges))
    check_array("cells.start", is_partition and bins.counts >= 2, "partition cells.edges")
    is_sorted = np.isin(np.flatnonzero(edges[1:] < edges[:-1]) + 1, offsets).all()
    check_array("cells.edges", is_sorted and np.isfinite(edges), "be finite and sorted")
    return bins


def unpack_ensemble(arrays: Mapping[str, Array], bins: Bins) -> Ensemble:
    ensemble, key = _read_record(Ensemble, arrays), "ensemble.splits"
    splits = ensemble.splits
    check_array("ensemble.sets", ensemble.sets <= 1, "hold only 0 and 1")
    check_array("ensemble.constant", np.isfinite(ensemble.constant), "be finite")
    check_array(key, _is_depth_first(splits), "form trees in depth-first order")
    check_array(key, splits["column"] < len(bins.counts), "have columns in range")
    counts, low, width = bins.counts[splits["column"]], splits["low"], splits["width"]
    is_inverted = (low > 1) & (width == 2**32 - 1)
    is_in_range = (low <= counts) & ((width <= counts - low) | is_inverted)
    check_array(key, is_in_range, "have bins in range")
    set_ends = (splits["set_offset"] + counts)[splits["set_offset"] != NO_SET]
    check_array(key, set_ends <= len(ensemble.sets), "have sets in range")
    values, cover = [splits["left_value"], splits["right_value"]], splits["left_cover"]
    check_array(key, np.isfinite(values), "have finite values")
    check_array(key, (cover >= 0) & (cover <= 1), "have covers between 0 and 1")
    return ensemble


def unpack_marginals(arrays: Mapping[str, Array], bins: Bins) -> Marginals:
    marginals = _read_record(Marginals, arrays)
    column_features, offsets, weights, bin_offsets, bin_indices, row_count = marginals
    sizes, features = np.diff(offsets), np.arange(marginals.n_features)
    check_array("marginals.n_rows", row_count > 0, "be positive")
    check_array("marginals.feature", len(column_features) == len(bins.counts), "cover all columns")
    is_valid: Any = np.array_equal(column_features[: len(features)], features)
    is_valid &= (column_features >= 0) & (column_features < len(features))
    check_array("marginals.feature", is_valid, "match marginals.start")
    is_group = marginals.is_group
    is_valid = np.where(is_group, sizes > 0, sizes == bins.counts[features]).all()
    is_valid = is_valid and (offsets[0], offsets[-1]) == (0, len(weights))
    check_array("marginals.start", is_valid, "partition marginals.weights by feature")
    is_valid = (weights >= 0).all() and np.allclose(np.add.reduceat(weights, offsets[:-1]), 1)
    check_array("marginals.weights", is_valid, "be a probability distribution for each feature")
    check_array("marginals.cell_start", len(bin_offsets) == len(bins.counts), "cover all columns")
    for column, (start, feature) in enumerate(zip(bin_offsets, column_features, strict=True)):
        size = sizes[feature]
        check_array("marginals.cell_start", 0 <= start <= len(bin_indices) - size, "be in range")
        indices = bin_indices[start : start + size]
        is_in_range = (indices >= 0) & (indices < bins.counts[column])
        is_valid = is_in_range if is_group[feature] else indices == np.arange(size)
        check_array("marginals.cells", is_valid, "hold the bin of each support point")
    return marginals


def unpack_background(arrays: Mapping[str, Array], bins: Bins) -> BinnedBackground:
    indices, weights = (np.array(arrays[key], order="C") for key in _BACKGROUND_KEYS)
    is_valid = weights.ndim == 1 and weights.dtype == np.float64 and np.isclose(weights.sum(), 1)
    check_array("background.weights", is_valid and weights > 0, "be positive and sum to 1")
    is_valid = indices.dtype.kind == "u" and indices.shape == (len(bins.counts), len(weights))
    is_in_range = is_valid and indices.max(axis=1) < bins.counts
    check_array("background.bins", is_in_range, "hold a bin index for each column and row")
    return BinnedBackground(indices, weights)


def _read_record(cls: type, arrays: Mapping[str, Array]) -> Any:
    attributes = {}
    for name, (key, dtype) in _SAVED_ATTRIBUTES[cls].items():
        array = np.array(arrays[key], order="C")
        if any(dtype is scalar_type for scalar_type in (bool, int, float)):
            attributes[name] = dtype(array)
        else:
            is_valid = array.ndim == 1 and array.dtype == dtype
            check_array(key, is_valid, f"be a vector of dtype {np.dtype(dtype)}")
            attributes[name] = array.view(SPLIT) if dtype is _SAVED_SPLIT else array
    return cls(**attributes)


def _is_depth_first(splits: Array) -> bool:
    """Return whether the parents, children and stack slots describe trees in depth-first order."""
    indices, slots, parents = np.arange(len(splits)), splits["stack_slot"], splits["parent"]
    is_child, depths = slots != 0, slots.astype(np.int64) >> 1
    if not np.where(is_child, parents < indices, parents == 0).all():
        return False
    children = np.full((2, len(splits)), LEAF)
    children[slots[is_child] & 1, parents[is_child]] = indices[is_child]
    # A split's parent must be the last preceding split whose depth is one less.
    order = np.argsort(depths, kind="stable")
    keys = depths[order] * len(splits) + order
    expected_parents = order[np.searchsorted(keys, (depths - 1) * len(splits) + indices) - 1]
    return bool(
        (children == [splits["left"], splits["right"]]).all()
        and (children != LEAF).sum() == is_child.sum()
        and ((depths == depths[parents] + 1) & (parents == expected_parents))[is_child].all()
        and (depths[1:] <= depths[:-1] + 1).all()
    )
