"""Look up names, and format them for messages, tables and plots."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from os.path import commonprefix
from typing import Any

import numpy as np


def find_index(name: Hashable, index_by_name: Mapping[str, int], noun: str) -> int:
    """Return the index of `name`. An integer that is not a name is itself taken as an index."""
    if str(name) in index_by_name:
        return index_by_name[str(name)]
    if isinstance(name, int | np.integer) and 0 <= name < len(index_by_name):
        return int(name)
    raise ValueError(f"There is no {noun} {name!r}. The {noun}s are {format_names(index_by_name)}.")


def format_names(names: Iterable[Any], max_count: int = 20) -> str:
    """Join the reprs of the first `max_count` names, and count the remaining ones."""
    reprs = [repr(name) for name in names]
    suffix = f" and {len(reprs) - max_count:,} more" if len(reprs) > max_count else ""
    return ", ".join(reprs[:max_count]) + suffix


def check_unique(names: Sequence[str], noun: str) -> None:
    if len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"More than one {noun} is named {format_names(duplicates)}.")


def to_printable(name: object) -> str:
    """Convert `name` to a string, with a space for each line break or control character."""
    return "".join(character if character.isprintable() else " " for character in str(name))


def truncate_names(names: Iterable[object], width: int) -> list[str]:
    """Truncate names to `width`. Those that would collide keep the substring where they differ."""
    full_names = [to_printable(name) for name in names]
    head, tail = width // 2, (width - 1) // 2
    collisions = defaultdict(list)
    for name in set(full_names):
        collisions[name if len(name) <= width else f"{name[:head]}…{name[-tail:]}"].append(name)
    truncated = {}
    for short_name, group in collisions.items():
        start = max(0, len(commonprefix(group)) - head)  # noqa: RUF071 (these are not paths)
        for name in group:
            substring = name[start : start + width - 2]
            truncated[name] = short_name if len(group) == 1 else f"…{substring}…"
    return [truncated[name] for name in full_names]


def truncate_labels(labels: Iterable[str], width: int) -> list[str]:
    """Truncate component labels to about `width`, keeping part of every feature name in them."""
    # Names are the tokens at even indices, and separators those at odd indices.
    token_lists = [re.split(r"(:| \+ )", label) for label in labels]
    names = [name for tokens in token_lists for name in tokens[::2]]

    @cache
    def map_to_short_names(name_width: int) -> dict[str, str]:
        return dict(zip(names, truncate_names(names, name_width), strict=True))

    for tokens in token_lists:
        if len("".join(tokens)) > width:
            short_names = map_to_short_names(max(8, width // len(tokens[::2]) - 1))
            tokens[::2] = [short_names[name] for name in tokens[::2]]
    return [to_printable("".join(tokens)) for tokens in token_lists]
