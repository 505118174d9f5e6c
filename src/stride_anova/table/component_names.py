"""Format and parse the names of components, and select outputs by label."""

import csv
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar, cast

import pandas as pd

from stride_anova._typing import Subset
from stride_anova._utils.formatting import find_index, format_names
from stride_anova.table.base import Table
from stride_anova.table.frame_table import FrameTable

Value = TypeVar("Value")
ComponentName = str | tuple[str, ...]

_NEEDS_QUOTES = re.compile('[:"\r\n]')


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class ComponentNames:
    """Converts between subsets of a schema's features and their names, such as `a:b`."""

    def __init__(self, names: Sequence[str], columns: pd.Index | None = None) -> None:
        """Reuse `columns`, a frame's index of these `names`, since building an index is slow."""
        self.names = names
        self._columns = None
        if columns is not None and isinstance(columns.dtype, pd.StringDtype):
            self._columns = columns if columns.name is None else columns.rename(None)

    @classmethod
    def from_table(cls, names: Sequence[str], table: Table) -> "ComponentNames":
        is_same = isinstance(table, FrameTable) and table.labels == list(names)
        return cls(names, cast(FrameTable, table).frame.columns if is_same else None)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names) if self._columns is None else self._columns

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def get_feature_labels(self) -> pd.Index:
        """Return a view of the names, so that naming one result's axis affects no other result."""
        return self._index.view()

    def format_name(self, subset: Subset) -> str:
        """Return `a` or `a:b`. In an interaction, quote the names that would make it ambiguous."""
        names = [self.names[index] for index in subset]
        if len(names) == 1:
            return names[0]
        label = ":".join(_quote(name) if _NEEDS_QUOTES.search(name) else name for name in names)
        return ":".join(map(_quote, names)) if label in self._index_by_name else label

    def get_component_labels(self, subsets: Iterable[Subset]) -> pd.Index:
        return pd.Index([self.format_name(subset) for subset in subsets], dtype=self._index.dtype)

    def parse_name(self, name: ComponentName) -> Subset:
        """Return the subset for a name such as `a:b` or a tuple of feature names, in any order."""
        if isinstance(name, tuple):
            parts = list(name)
        elif str(name) in self._index_by_name:
            parts = [name]
        else:
            parts = next(csv.reader([str(name)], delimiter=":")) or [name]
        subset = tuple(sorted({find_index(part, self._index_by_name, "feature") for part in parts}))
        if len(subset) != len(parts) or not subset:
            raise ValueError(f"Component {name!r} must name one or more features, each only once.")
        return subset


def select_output(outputs: Mapping[Hashable, Value], label: Hashable) -> dict[Hashable, Value]:
    """Return a mapping with only the entry of `outputs` whose key equals `label`."""
    if label in outputs:
        return {key: value for key, value in outputs.items() if key == label}
    if list(outputs) == [None]:
        raise KeyError(f"There is no output {label!r}: the model has one output, with no label.")
    raise KeyError(
        f"There is no output {label!r}. The outputs explained are {format_names(outputs)}."
    )


def get_only_output(outputs: Mapping[Hashable, Value], variable_name: str) -> Value:
    """Return the single value in `outputs`, or raise an error that shows how to select one."""
    if len(outputs) > 1:
        raise ValueError(
            f"The model has {len(outputs)} outputs: {format_names(outputs)}. "
            f"Choose one first, as in {variable_name}[{next(iter(outputs))!r}]."
        )
    return next(iter(outputs.values()))
