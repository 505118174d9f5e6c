"""A library-independent representation of a model's trees, and the interface that parses them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stride_anova._typing import Array, Floats
from stride_anova._utils.formatting import format_names
from stride_anova.models.errors import UnsupportedModelError

# The comparison in a split's condition. A row that satisfies the condition goes left.
AT_MOST, AT_MOST_IN_FLOAT32, BELOW_IN_FLOAT32 = "x <= t", "float32(x) <= t", "float32(x) < t"

Matrix = Any  # a NumPy array or a SciPy sparse matrix


class KnownCategories(NamedTuple):
    """The categories that a model encodes in one column."""

    values: Sequence[Any]
    encodes_unknown_alike: bool = True  # whether all categories outside `values` are encoded alike


class CategorySplits(NamedTuple):
    """The nodes that test whether a category code is in a set, and ignore their threshold."""

    nodes: Array
    code_sets: Sequence[Array]  # one for each node
    members_go_left: bool
    truncates_toward_zero: bool = False  # whether a value between -1 and 0 has the code 0


def to_float_matrix(
    X: Any, encode: Callable[[int, pd.Series], Floats | None] | None = None
) -> Matrix:
    """Convert X to floats. A sparse matrix stays sparse.

    `encode(index, column)` returns the codes of a frame's column, or None for a numeric column.
    """
    if hasattr(X, "toarray"):
        return X
    if not hasattr(X, "columns"):
        array = np.asarray(X)
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    frame = to_pandas(X)
    if encode is None and all(
        isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in frame.dtypes
    ):
        return frame.to_numpy(np.float64)
    matrix = np.empty(frame.shape, order="F")
    for index, (_, column) in enumerate(frame.items()):
        codes = encode(index, column) if encode else None
        matrix[:, index] = column.to_numpy(np.float64, na_value=np.nan) if codes is None else codes
    return matrix


@dataclass
class TreeNodes:
    """The nodes of all trees, concatenated. Each tree's root is its first node.

    Arrays have shape (n_nodes,) unless a comment gives another.
    """

    tree_sizes: Array  # (n_trees,): the node count of each tree
    left: Array  # the child's index relative to the tree's root; negative at a leaf
    right: Array
    column: Array
    threshold: Array
    missing_left: Array
    cover: Array  # the weight of the training rows that reached the node
    value: Array  # (n_outputs, n_nodes), or (1, n_nodes) if each tree has one output
    offset: Floats  # (n_outputs,): added to the sum of the trees
    comparison: str
    n_columns: int
    scale: float = 1.0  # multiplies `value`
    tree_outputs: Array | None = None  # (n_trees,): the output index, if each tree has one output
    category_splits: CategorySplits | None = None
    # By column index, an interval (low, high] of values that also count as missing.
    missing_ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    # The library's conversion of its input to a float matrix of shape (n_rows, n_columns), with
    # categories as codes. It must not change when the model does.
    convert_input: Callable[[Any], Matrix] = to_float_matrix
    # False if `convert_input` can change a numeric array beyond the rounding in `comparison`.
    is_conversion_neutral: bool = True
    # `convert_input` appends one column for each entry, computed from that input column.
    derived_column_sources: Sequence[int] = ()

    @cached_property
    def split_nodes(self) -> Array:
        """The indices of the nodes that are not leaves."""
        return (self.left >= 0).nonzero()[0]

    @cached_property
    def split_indices(self) -> Array:
        """The index of each node in `split_nodes`. Uninitialized at leaves."""
        indices = np.empty(len(self.left), np.uint32)
        indices[self.split_nodes] = np.arange(len(self.split_nodes), dtype=np.uint32)
        return indices


class TreeModel(ABC):
    """The interface through which a library's tree model is parsed and checked for changes."""

    # Whether an entry that a sparse matrix does not store is missing, and not zero.
    sparse_zeros_are_missing = False
    # Whether `get_state` misses some changes, which only `serialize_trees` detects.
    needs_checksum = False
    rounds_integer_arrays = False  # to float32, although it compares floats in float64
    _checksum = 0

    @abstractmethod
    def parse_nodes(self) -> TreeNodes:
        """Parse the trees. Raises UnsupportedModelError if `TreeNodes` cannot represent them."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return a value, cheap to compute, that compares unequal once the trees have changed."""

    def serialize_trees(self) -> bytes:
        """Return all the trees as bytes, if they can change without changing `get_state`."""
        return b""

    def serialize_for_parsing(self) -> bytes:
        """Serialize the trees for `parse_nodes`, and record their checksum for `has_same_trees`."""
        data = self.serialize_trees()
        self._checksum = zlib.crc32(data)
        return data

    def has_same_trees(self) -> bool:
        """Return whether the trees still have the checksum that they had in `parse_nodes`."""
        return zlib.crc32(self.serialize_trees()) == self._checksum

    def get_categories(self, X: Any) -> Mapping[int, KnownCategories]:
        """Return the categories of each column of X that the model encodes."""
        return {}

    def predict_converted(self, matrix: Matrix) -> tuple[int | None, Floats] | None:
        """Evaluate the library's trees on converted rows, if that is faster than `predict`.

        Returns (tree_count, sums), with sums of shape (n_outputs, n_rows). A `tree_count` other
        than None means that only the first trees were evaluated.
        """
        return None


def to_pandas(X: Any) -> pd.DataFrame:
    if isinstance(X, pa.Table):  # its metadata can name dtypes that its columns no longer have
        return X.to_pandas(ignore_metadata=True)
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def get_frame_categories(X: Any) -> dict[int, Sequence[Any]]:
    """Return the categories of each `category` column of a frame, by column index."""
    return {
        index: dtype.categories
        for index, dtype in enumerate(to_pandas(X).dtypes if hasattr(X, "columns") else ())
        if isinstance(dtype, pd.CategoricalDtype)
    }


def map_codes(column: pd.Series, category_codes: Any) -> Floats:
    """Replace each category of a `category` column by its entry in `category_codes`."""
    return np.append(np.asarray(category_codes, np.float64), np.nan)[column.array.codes]


def unpack_bitset(bitset: Array) -> Array:
    """Return the indices of the set bits in an array of 32-bit words."""
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def check_fields(fields: Iterable[str], known_fields: str) -> None:
    """Raise UnsupportedModelError for a field outside the space-separated `known_fields`.

    A field from a newer library version may change the meaning of the others.
    """
    if unknown := sorted(set(fields).difference(known_fields.split())):
        raise UnsupportedModelError(f"its trees have the unknown fields {format_names(unknown)}")
