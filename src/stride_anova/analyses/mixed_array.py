"""A pandas array of objects of several types, which Arrow and Parquet store as strings."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take

from stride_anova._typing import Array

# The results of `infer_dtype` for objects that Arrow converts to one type.
_UNIFORM_TYPES = {"integer", "floating", "mixed-integer-float", "string", "boolean", "empty"}
_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


def to_storable_series(values: Array) -> pd.Series:
    """Wrap an object array, as a `MixedArray` if Arrow may have no type for its elements."""
    if pd.api.types.infer_dtype(values, skipna=True) in _UNIFORM_TYPES:
        return pd.Series(values, dtype=object)
    return pd.Series(MixedArray(values))


def to_storable_labels(labels: pd.Index) -> pd.Index:
    """Wrap the column labels that pandas cannot restore from Parquet, so that it reads strings."""
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(labels.tolist(), name=labels.name)
    if labels.dtype == bool:  # `loc[True]` requires this dtype
        return labels
    if labels.inferred_type in ("boolean", "interval", "mixed", "mixed-integer"):
        return pd.Index(MixedArray(labels.to_numpy(object)), name=labels.name)
    return labels


class MixedDtype(ExtensionDtype):
    """A Parquet file records the name "object", so it can be read without this package."""

    name, type = "object", object
    base = "string"  # the `str` accessor reads this to accept an extension array

    @classmethod
    def construct_array_type(cls) -> Any:
        return MixedArray


class MixedArray(ExtensionArray):
    """Behaves as the object array `values`, except in its conversion to Arrow."""

    dtype = MixedDtype()

    def __init__(self, values: Array) -> None:
        self._objects = values

    def __arrow_array__(self, type: Any = None) -> pa.Array:
        strings = [None if pd.isna(value) else str(value) for value in self._objects]
        return pa.array(strings, type or pa.string())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._objects, dtype) if copy else np.asarray(self._objects, dtype)

    def __len__(self) -> int:
        return len(self._objects)

    def __getitem__(self, key: Any) -> Any:
        if pd.api.types.is_integer(key):
            return self._objects[key]
        return MixedArray(self._objects[pd.api.indexers.check_array_indexer(self, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._objects[pd.api.indexers.check_array_indexer(self, key)] = value

    def __getattr__(self, name: str) -> Any:
        """Delegate the methods behind `Series.str` to pandas' own object array."""
        if not name.startswith("_str_"):
            raise AttributeError(name)
        return getattr(pd.arrays.NumpyExtensionArray(self._objects), name)

    @property
    def nbytes(self) -> int:
        return self._objects.nbytes

    def isna(self) -> Array:
        return np.asarray(pd.isna(self._objects))

    def copy(self) -> "MixedArray":
        return MixedArray(self._objects.copy())

    def take(self, indices: Any, allow_fill: bool = False, fill_value: Any = None) -> "MixedArray":
        fill_value = np.nan if fill_value is None else fill_value
        return MixedArray(
            take(self._objects, indices, allow_fill=allow_fill, fill_value=fill_value)
        )

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        result = getattr(pd.Series(self._objects, dtype=object), name)(**options)
        return np.array([result]) if keepdims else result

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "MixedArray":
        return cls(np.fromiter(scalars, object, len(scalars)))

    @classmethod
    def _from_factorized(cls, values: Array, original: Any) -> "MixedArray":
        return cls(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Any]) -> "MixedArray":
        return cls(np.concatenate([np.asarray(array) for array in to_concat]))


def _create_operator(name: str) -> Callable[..., Any]:
    """Create the method `name`, which applies the operator of an object Series."""

    def apply_operator(array: MixedArray, *others: Any) -> Any:
        if any(isinstance(other, pd.Series | pd.DataFrame | pd.Index) for other in others):
            return NotImplemented
        operands = [np.asarray(x) if isinstance(x, MixedArray) else x for x in others]
        series = pd.Series(np.asarray(array), dtype=object)
        return operator.methodcaller(name, *operands)(series).to_numpy(copy=True)

    return apply_operator


for _name in [*_COMPARISONS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "neg", "abs"]:
    setattr(MixedArray, f"__{_name}__", _create_operator(f"__{_name}__"))
