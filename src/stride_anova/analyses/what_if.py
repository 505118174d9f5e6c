"""Change features of some rows, and compare the explanations before and after."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names, to_printable
from stride_anova.analyses.importance import compute_mean_abs_attributions
from stride_anova.analyses.indexing import ExplainedT
from stride_anova.analyses.row_order import check_same_order
from stride_anova.analyses.summary import TOP_COUNT, describe_output
from stride_anova.table import Schema, Table
from stride_anova.table.group import Group


@dataclass(frozen=True, repr=False)
class WhatIf(Generic[ExplainedT]):
    """Explanations of the same rows before and after a change to some features.

    `Stride.what_if` returns it; it is not constructed directly. For a model with several classes
    or outputs, select one with ``result[label]``.

    Attributes
    ----------
    before, after : Explanation
        Explanations of the original rows and of the changed rows.
    changed : tuple of str
        Names of the changed features or group columns.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
    >>> result = explainer.what_if(X, {"b": 1})
    >>> result.reliance.loc["a"].round(1).to_dict()
    {'before': 3.0, 'after': 3.5, 'change': 0.5}
    """

    before: ExplainedT
    after: ExplainedT
    changed: tuple[str, ...]

    def __getitem__(self, label: Hashable) -> "WhatIf[ExplainedT]":
        """Select one class or output."""
        return WhatIf(self.before[label], self.after[label], self.changed)

    @property
    def output(self) -> pd.DataFrame:
        """The output ``before``, ``after`` and ``change``, as a DataFrame of shape (n_rows, 3)."""
        before, after = self.before.single_output.output, self.after.single_output.output
        return _tabulate_change(before, after, self.before.index)

    @property
    def reliance(self) -> pd.DataFrame:
        """Mean absolute attributions ``before``, ``after`` and ``change``.

        A DataFrame of shape (n_features, 3).
        """
        results = self.before.single_output, self.after.single_output
        before, after = map(compute_mean_abs_attributions, results)
        features = self.before.component_names.get_feature_labels().rename("feature")
        return _tabulate_change(before, after, features)

    def format_headline(self) -> str:
        """Internal: format the mean output, or without a model the mean reconstruction."""
        before, after = self.before.single_output, self.after.single_output
        output_name = describe_output(self.before.scale, self.before.labels[0])
        means = before.output.mean(), after.output.mean()
        if np.isnan(means[0]):
            output_name = f"reconstructed {output_name}"
            means = before.reconstruction.mean(), after.reconstruction.mean()
        return f"Mean {output_name}: {means[0]:.4g} → {means[1]:.4g}"

    def __repr__(self) -> str:
        lines = [f"What if: a change to {format_names(self.changed)}"]
        lines += [self[label].format_headline() for label in self.before.labels]
        if len(self.before.labels) > 1:
            return "\n".join(lines)
        before, after = self.before.single_output, self.after.single_output
        if before.error is None or after.error is None:
            if np.isfinite(before.r2 + after.r2):
                lines.append(f"R² of the decomposition: {before.r2:.3f} → {after.r2:.3f}")
        elif not before.decomposition.is_exact:
            lines.append(f"Estimated attribution error: {before.error:.1%} → {after.error:.1%}")
        table = self.reliance.sort_values("change", key=abs, ascending=False).head(TOP_COUNT)
        text = table.rename(to_printable).rename_axis(None).to_string(float_format="{:.4g}".format)
        return "\n".join([*lines, "Largest changes in reliance (mean |attribution|)", text])


def _tabulate_change(before: Floats, after: Floats, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({"before": before, "after": after, "change": after - before}, index)


def apply_changes(
    schema: Schema, X: Any, table: Table, changes: Mapping[Any, Any], shift: Mapping[Any, Any]
) -> tuple[Table, tuple[str, ...]]:
    """Return a changed copy of `table`, which is X aligned, and the names of what was changed."""
    if not isinstance(changes, Mapping) or not isinstance(shift, Mapping):
        raise TypeError("changes and shift must map features to values, as in {'age': 40}.")
    if not changes and not shift:
        raise ValueError("Nothing changes: give changes={feature: value} or shift={feature: step}.")
    new_columns: dict[str, Any] = {}
    changed_names = []
    for mapping, is_shift in ((changes, False), (shift, True)):
        for key, change in mapping.items():
            name, columns = _compute_new_columns(schema, X, table, key, change, is_shift)
            if not new_columns.keys().isdisjoint(columns):
                raise ValueError(f"{name!r} is changed twice. Use one function for both changes.")
            new_columns.update(columns)
            changed_names.append(name)
    return table.assign_columns(new_columns), tuple(changed_names)


def _compute_new_columns(
    schema: Schema, X: Any, table: Table, key: Hashable, change: Any, is_shift: bool
) -> tuple[str, dict[str, Any]]:
    """Return the name of the feature or group column that `key` means, and its new columns."""
    if str(key) in schema.columns and str(key) not in schema.names:
        name = column = str(key)
    else:
        feature = schema.features[schema.find_feature(key)]
        name, column = feature.name, feature.columns[0]
        if is_shift and feature.kind == "categorical":
            raise ValueError(f"{name!r} is categorical, so it can be set but not shifted.")
        if isinstance(feature, Group):
            return name, _get_group_columns(feature, change)
    if callable(change) and not is_shift:
        change = change(table.get_column(column).copy())
        if change is None:
            raise ValueError(f"The function for {name!r} returned None, not the new values.")
    values = _align_values(change, X, table, name)
    values = _add_shift(table.get_column(column), values, name) if is_shift else values
    return name, {column: values}


def _align_values(values: Any, X: Any, table: Table, name: str) -> Any:
    """Check that `values` is a scalar or has one element per row. A Series gets `table`'s index."""
    if np.shape(values) not in ((), (table.n_rows,)):
        raise ValueError(
            f"{name!r} needs one value, or one for each of the {table.n_rows} rows, "
            f"not the shape {np.shape(values)}."
        )
    check_same_order(X, values, f"The change to {name!r}")
    return values.set_axis(table.index) if isinstance(values, pd.Series) else values


def _add_shift(column: pd.Series, shift: Any, name: str) -> pd.Series:
    if column.dtype.kind in "iu":  # narrow integers would overflow
        column = column.astype(np.int64 if isinstance(column.dtype, np.dtype) else "Int64")
    try:
        return column + shift
    except TypeError as error:
        raise ValueError(f"{name!r} cannot be shifted by {shift!r}: {error}") from error


def _get_group_columns(group: Group, category: Any) -> dict[str, Any]:
    """Return the value of each of the group's columns in one of its categories."""
    if not isinstance(category, str) or category not in group.categories:
        raise ValueError(
            f"The group {group.name!r} can be set to one of {format_names(group.categories)}. "
            f"For anything else, change its columns: {format_names(group.columns)}."
        )
    code = group.categories.index(category)
    return {column: values[code] for column, values in group.get_columns_by_category().items()}
