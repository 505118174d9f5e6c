"""Encode a frame's categories as the installed XGBoost does."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.tree_nodes import KnownCategories, map_codes


class CategoryEncoder:
    """An encoder from categories to codes, by the keys that models store since XGBoost 3.1.

    For a column without stored keys, it uses the frame's codes.
    """

    def __init__(
        self, stored_columns: Sequence[dict[str, Any]], version: list[int], missing: float
    ) -> None:
        self._missing = missing
        # Before 3.4, UTF-8 names from pandas are sliced at character offsets, not byte offsets.
        self._truncates_names = version < [3, 4]
        # Before 3.3, an unknown category takes the code of the next key in sorted order.
        self._accepts_unknown = version < [3, 3]
        # Before 3.5, the `missing` marker also applies to the codes of a frame's categories.
        self._marks_codes = version < [3, 5]
        self._keys: dict[int, list[Any]] = {}
        for index, stored in enumerate(stored_columns):
            values = stored.get("utf8_bytes", stored.get("values"))  # renamed in XGBoost 3.5
            if values is None:
                raise UnsupportedModelError(f"its category encoder has the fields {list(stored)}")
            if "offsets" not in stored:
                self._keys[index] = np.asarray(values).tolist()
            elif len(stored["offsets"]):
                data = np.asarray(values).astype(np.uint8).tobytes()
                self._keys[index] = [data[start:end] for start, end in pairwise(stored["offsets"])]

    def get_categories(self, index: int, frame_categories: Sequence[Any]) -> KnownCategories:
        keys, categories = self._keys.get(index), list(frame_categories)
        if keys is None:
            return KnownCategories(categories)
        if self._to_keys(categories)[: len(keys)] == keys:
            known_values = categories[: len(keys)]
        else:
            known_values = [
                key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys
            ]
        return KnownCategories(known_values, encodes_unknown_alike=not self._accepts_unknown)

    def encode(self, is_pandas: bool, index: int, column: pd.Series) -> Floats | None:
        """Return the codes of a `category` column, and None for any other."""
        if not isinstance(column.dtype, pd.CategoricalDtype):
            return None
        if not is_pandas and self._missing >= 0:
            raise UnsupportedModelError(
                f"missing={self._missing:g} applies to the codes of Arrow's categories"
            )
        categories = column.dtype.categories.tolist()
        if index not in self._keys:
            return self._apply_marker(map_codes(column, range(len(categories))), column)
        entries = sorted((_to_sort_key(key), code) for code, key in enumerate(self._keys[index]))
        category_codes = []
        for key in map(_to_sort_key, self._to_keys(categories, is_pandas)):
            rank = bisect_left(entries, (key,))
            is_found = rank < len(entries) and (self._accepts_unknown or entries[rank][0] == key)
            category_codes.append(entries[rank][1] if is_found else -1)
        codes = map_codes(column, category_codes)
        if (is_unknown := codes < 0).any():
            raise ValueError(
                f"Column {column.name!r} has the category {column[is_unknown].tolist()[0]!r}, "
                "which was not in the XGBoost model's training set."
            )
        return self._apply_marker(codes, column)

    def _apply_marker(self, codes: Floats, column: pd.Series) -> Floats:
        codes[codes == self._missing] += 0.5  # this exempts the model's codes from the marker
        if self._marks_codes:
            codes[column.array.codes == self._missing] = np.nan
        return codes

    def _to_keys(self, categories: list[Any], is_pandas: bool = True) -> list[Any]:
        if not all(isinstance(category, str) for category in categories):
            return categories
        if not (self._truncates_names and is_pandas):
            return [category.encode() for category in categories]
        data, offsets = "".join(categories).encode(), accumulate(map(len, categories), initial=0)
        return [data[start:end] for start, end in pairwise(offsets)]


def _to_sort_key(key: Any) -> Any:
    """Return a key that sorts names by their signed bytes, as XGBoost does."""
    return np.frombuffer(key, np.int8).tolist() if isinstance(key, bytes) else key
