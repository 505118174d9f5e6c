"""The features and column layout of the background, and the encoding of rows as floats."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.formatting import check_unique, find_index
from stride_anova.table.alignment import Aligner
from stride_anova.table.base import Indices, Table
from stride_anova.table.derived import DerivedColumns
from stride_anova.table.feature import (
    BOOLEAN_CATEGORIES,
    UNSEEN_CODE,
    Feature,
    infer_feature,
    label_from_json,
    label_to_json,
    to_python_scalar,
)
from stride_anova.table.frame_table import ColumnLayout, FrameTable
from stride_anova.table.group import Group, check_no_infinity, infer_group
from stride_anova.table.limits import MAX_COMMON_CATEGORIES, MAX_FEATURES, check_limit

Groups = Mapping[Any, Iterable[Hashable]]


class Schema:
    """Aligns tables with the background, and encodes them as arrays of shape (value_count, n_rows).

    The first axis of such an array, the "encoded rows", holds the features, then the members of
    each group, and then the `derived` columns.
    """

    derived: DerivedColumns | None = None

    def __init__(self, features: Sequence[Feature], layout: ColumnLayout) -> None:
        self.features = tuple(features)
        self.names = tuple([feature.name for feature in features])
        self.columns = layout.columns
        self._layout = layout
        self._is_grouped = len(features) != len(self.columns)

    @classmethod
    def infer(cls, table: Table, groups: Groups | None = None) -> "Schema":
        """Infer one feature for each entry of `groups` (name to columns) and each other column."""
        members = {} if groups is None else _resolve_groups(table, groups)
        n_features = len(table.columns) - sum(len(indices) - 1 for indices in members.values())
        check_limit(n_features, MAX_FEATURES, "features", "Join related columns with `groups`.")
        features = [infer_feature(table, j) for j in range(len(table.columns))]
        if members:
            features = _merge_groups(features, members, table)
        labels, dtypes = (table.labels, table.dtypes) if isinstance(table, FrameTable) else ([], [])
        layout = ColumnLayout(table.columns, table.kinds, table.has_names, labels, dtypes)
        return cls(features, layout)

    def find_feature(self, name: Hashable) -> int:
        return find_index(name, self._index_by_name, "feature")

    def align(self, X: Any) -> Table:
        """Give X the background's columns and dtypes. Columns match by name if both have names."""
        return self._aligner.align(X)

    @cached_property
    def _aligner(self) -> Aligner:
        dtypes = dict(zip(self.columns, self._layout.dtypes, strict=False))
        numeric_columns = frozenset(
            feature.columns[0]
            for feature in self.encoded_features
            if not isinstance(feature, Group)
            and (feature.kind == "numeric" or feature.categories == BOOLEAN_CATEGORIES)
            and not _is_category_or_duration(dtypes.get(feature.columns[0]))
        )
        transformed_columns = self.derived.transformed_columns if self.derived else None
        return Aligner(self._layout, numeric_columns, transformed_columns)

    def with_derived(self, derived: DerivedColumns | None) -> "Schema":
        """Return a copy that appends the `derived` columns to the encoded values."""
        schema = Schema(self.features, self._layout)
        schema.derived = derived
        return schema

    @property
    def value_count(self) -> int:
        """The number of encoded values per table row."""
        return len(self.encoded_features) + (self.derived.column_count if self.derived else 0)

    def encode(self, table: Table) -> Floats:
        """Encode an aligned table as the solvers' input, of shape (value_count, n_rows)."""
        values = self._encode_features(table)
        if self.derived is None:
            return values
        derived_values = self.derived.transform_table(table, values)
        return np.concatenate([values, derived_values]) if len(derived_values) else values

    def _encode_features(self, table: Table) -> Floats:
        float_values, kinds = table.to_float_array(), self._layout.kinds
        if float_values is not None and not self._is_grouped and "o" not in kinds:
            values = np.array(float_values.T, dtype=np.float64, order="C")
            if table.kinds != kinds:
                is_bool = np.array([kind == "b" for kind in kinds])[:, None]
                values[is_bool & np.isfinite(values) & (values != 0) & (values != 1)] = UNSEEN_CODE
        else:
            values = np.empty((len(self.encoded_features), table.n_rows))
            # pandas is slow per column, so a frame's numeric columns are converted in one call.
            numeric = []
            if isinstance(table, FrameTable) and not self._is_grouped:
                numeric = [j for j, kind in enumerate(kinds) if kind == table.kinds[j] == "n"]
                values[numeric] = table.frame.take(numeric, axis=1).to_numpy(np.float64).T
            for j in sorted(set(range(len(values))).difference(numeric, self._member_rows)):
                values[j] = self.encoded_features[j].encode(table)
            for j, rows in self._member_rows.items():
                check_no_infinity(values[rows], self.encoded_features[rows])
                values[j] = cast(Group, self.features[j]).encode_members(values[rows])
        check_no_infinity(values, self.encoded_features)
        return values

    @cached_property
    def encoded_features(self) -> tuple[Feature, ...]:
        """The feature of each encoded row: every feature, and then each group's members.

        One category of a group can represent many combinations, so its members are encoded too.
        """
        groups = [feature for feature in self.features if isinstance(feature, Group)]
        return (*self.features, *(member for group in groups for member in group.members))

    @cached_property
    def encoded_row_by_column(self) -> dict[str, int]:
        """The encoded row of each of the table's columns."""
        pairs = enumerate(self.encoded_features)
        return {feature.columns[0]: row for row, feature in pairs if not isinstance(feature, Group)}

    @cached_property
    def feature_by_encoded_row(self) -> Indices:
        """The index of the feature that each encoded row belongs to."""
        indices = np.arange(len(self.encoded_features))
        for index, rows in self._member_rows.items():
            indices[rows] = index
        return indices

    @cached_property
    def categorical_columns(self) -> dict[int, str]:
        """The name of each categorical column, by encoded row."""
        return {
            row: column
            for column, row in self.encoded_row_by_column.items()
            if self.encoded_features[row].kind == "categorical"
        }

    @property
    def is_numeric(self) -> bool:
        """Whether every feature is one column of NumPy numbers, which encoding only casts."""
        return not self._is_grouped and set(self._layout.kinds) == {"n"}

    @property
    def common_category_counts(self) -> Indices:
        """Each feature's category count, capped at MAX_COMMON_CATEGORIES. 0 if not categorical."""
        return np.array([min(len(f.categories), MAX_COMMON_CATEGORIES) for f in self.features])

    def get_encoded_rows(self, index: int) -> range:
        """Return the encoded rows of the columns of the feature at `index`."""
        rows = self._member_rows.get(index, slice(index, index + 1))
        return range(rows.start, rows.stop)

    def set_feature(
        self, values: Floats, index: int, new_values: Floats, member_values: Floats | None = None
    ) -> None:
        """Assign `new_values` to the feature at `index` in the encoded `values`, in place.

        A group's members get `member_values`, or by default the values of the new categories.
        """
        values[index] = new_values
        if isinstance(feature := self.features[index], Group):
            if member_values is None:
                member_values = feature.get_member_values(values[index])
            values[self._member_rows[index]] = member_values
        if self.derived is not None:
            self.derived.update_values(values, self.get_encoded_rows(index))

    @cached_property
    def _member_rows(self) -> dict[int, slice]:
        """The encoded rows of each group's members, by the group's feature index."""
        member_rows, start = {}, len(self.features)
        for index, feature in enumerate(self.features):
            if isinstance(feature, Group):
                member_rows[index] = slice(start, start := start + len(feature.members))
        return member_rows

    def mix_rows(self, table: Table, source_rows: Indices) -> Table:
        """Build rows in the table's container: row i takes feature j from row source_rows[j, i]."""
        if self._is_grouped:
            source_rows = source_rows[self._feature_index_by_column]
        return table.mix_columns(source_rows)

    def get_pandas_objects(self) -> dict[str, Any]:
        """Return the column labels and dtypes, which `to_dict` can only approximate."""
        return {"labels": self._layout.labels, "dtypes": self._layout.dtypes}

    def set_pandas_objects(self, labels: Sequence[Any], dtypes: Sequence[Any]) -> None:
        self._layout = self._layout._replace(labels=list(labels), dtypes=list(dtypes))

    def to_dict(self) -> dict[str, Any]:
        """Convert the schema to JSON-serialisable values. The keys are part of the file format."""
        return {
            "features": [asdict(f, dict_factory=_to_stored_keys) for f in self.features],
            "columns": self.columns,
            "kinds": self._layout.kinds,
            "named": self._layout.has_names,
            "labels": list(map(label_to_json, self._layout.labels)),
            "dtypes": list(map(dtype_to_json, self._layout.dtypes)),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        features = list(map(_feature_from_json, saved["features"]))
        dtypes = list(map(_dtype_from_json, saved["dtypes"]))
        labels = list(map(label_from_json, saved["labels"]))
        columns = tuple(saved["columns"])
        return cls(features, ColumnLayout(columns, saved["kinds"], saved["named"], labels, dtypes))

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def _feature_index_by_column(self) -> list[int]:
        indices = {name: j for j, feature in enumerate(self.features) for name in feature.columns}
        return [indices[name] for name in self.columns]


def _is_category_or_duration(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or getattr(dtype, "kind", None) == "m"


def _resolve_groups(table: Table, groups: Groups) -> dict[str, list[int]]:
    """Validate `groups`, and return the column indices of each."""
    if not isinstance(groups, Mapping):
        raise TypeError("groups must map each group's name to a list of its columns.")
    members: dict[str, list[int]] = {}
    owners: dict[int, str] = {}
    for name, columns in groups.items():
        columns = [columns] if isinstance(columns, str) else columns
        indices = list(map(table.get_column_index, columns))
        if not indices:
            raise ValueError(f"Group {name!r} has no columns.")
        for j in indices:
            if j in owners:
                raise ValueError(
                    f"Column {table.columns[j]!r} is in group {owners[j]!r} and again in {name!r}."
                )
            owners[j] = name
        members[str(name)] = indices
    return members


def _merge_groups(
    features: list[Feature], member_indices: dict[str, list[int]], table: Table
) -> list[Feature]:
    """Replace the members of each group by one feature, at the index of its first column."""
    by_index = dict(enumerate(features))
    for name, indices in member_indices.items():
        members = [by_index.pop(j) for j in indices]
        is_single = len(members) == 1
        group = replace(members[0], name=name) if is_single else infer_group(name, members, table)
        by_index[min(indices)] = group
    merged = [by_index[j] for j in sorted(by_index)]
    check_unique([feature.name for feature in merged], "feature or group")
    return merged


def _to_stored_keys(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {"levels" if name == "categories" else name: value for name, value in fields}


def _feature_from_json(saved: Mapping[str, Any]) -> Feature:
    fields = {**saved, "columns": tuple(saved["columns"])}
    fields["categories"] = tuple(fields.pop("levels"))
    if "members" not in saved:
        return Feature(**fields)
    return Group(**{**fields, "members": tuple(map(_feature_from_json, saved["members"]))})


def dtype_to_json(dtype: Any) -> Any:
    """Serialise `dtype`, or return None if it cannot be restored. Its column is then never cast."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return None if dtype is None else str(dtype)
    categories = dtype.categories.tolist()
    if all(to_python_scalar(category) is category for category in categories):
        return {"categories": categories, "ordered": bool(dtype.ordered)}
    return None


def _dtype_from_json(saved: Any) -> Any:
    if isinstance(saved, dict):
        return pd.CategoricalDtype(**saved)
    try:
        return None if saved is None else pd.api.types.pandas_dtype(saved)
    except (TypeError, NotImplementedError):  # some Arrow types cannot be parsed from their names
        return None
