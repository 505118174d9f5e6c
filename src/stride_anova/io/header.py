"""Find the one table in a grid of strings: its header, and the rows below it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stride_anova._utils.formatting import format_names
from stride_anova.io.fields import NUMBER_PATTERN, normalize_text

MAX_TITLE_LINES = 10  # more lines than this above a header count as another table
NOT_A_TABLE_MESSAGE = "It is not a table: check for unbalanced quotes and unequal row lengths."
_HEADER_MESSAGE = "It needs a header that names every column, and rows of the same length."


def extract_table(grid: pd.DataFrame, skipped_lines: Sequence[Sequence[str]] = ()) -> pd.DataFrame:
    """Return the rows below the header, which is the first full row, numbered from 0.

    `skipped_lines` holds the fields of any lines before the grid. Column names may repeat.
    """
    is_nonempty = grid.notna().any(axis=1).to_numpy()
    if grid.shape[1] == 1 and grid.iloc[is_nonempty, 0].str.contains("[,;\t|]").mean() > 0.5:
        raise ValueError(NOT_A_TABLE_MESSAGE)
    is_full = grid.iloc[:, 1:].notna().all(axis=1).to_numpy() & is_nonempty
    if not is_full[:-1].any():
        raise ValueError(_HEADER_MESSAGE)
    start = int(is_full.argmax())
    header, rows = grid.iloc[start], grid.iloc[start + 1 :]
    _check_is_title(skipped_lines, grid.iloc[:start].fillna("").to_numpy().tolist())
    names = header.dropna()
    equals_header = pd.DataFrame({j: rows[j] == name for j, name in names.items()}).fillna(False)
    is_duplicate = equals_header.all(axis=1)  # the headers of concatenated files
    # Empty records are dropped after the numbering, so that later rows keep their numbers.
    rows = rows[~is_duplicate].reset_index(drop=True).dropna(how="all")
    _check_header(names, equals_header[~is_duplicate].any())
    if rows.empty:
        raise ValueError("It has no rows below its header.")
    _check_is_one_table(names, rows)
    if normalize_text(rows.iloc[-1, 0]).rstrip(":") in ("total", "totals", "grand_total"):
        raise ValueError(f"Its last row, {rows.iloc[-1, 0]!r}, looks like a sum. Remove that row.")
    if rows.index[-1] == len(rows) - 1:
        rows = rows.reset_index(drop=True)
    if pd.isna(header.iloc[0]):  # how pandas and R write row names
        rows, header = rows.set_index(rows.columns[0]).rename_axis(None), header.iloc[1:]
    return rows.set_axis(header.tolist(), axis=1)


def _check_is_title(skipped: Sequence[Sequence[str]], rows: Sequence[Sequence[str]]) -> None:
    """Raise unless the lines above the header are a title: a few lines of one field each.

    One line other than the last may contain a delimiter.
    """
    lines = [[field for field in line if field.strip()] for line in [*skipped, *rows]]
    widths = np.array([len(line) for line in lines], dtype=int)
    if (widths > 1).sum() > 1 or (widths[-1:] > 1).any() or (widths > 0).sum() > MAX_TITLE_LINES:
        index = int((widths >= min(2, widths.max())).argmax())
        # The grid omits blank lines, so only the skipped lines have a known number.
        line = f"line {index + 1}" if index < len(skipped) else "line"
        raise ValueError(
            f"Its {line} with {format_names(lines[index], 5)} has fewer fields than the rows "
            f"below it. The file must hold one table. {_HEADER_MESSAGE}"
        )


def _check_is_one_table(header: pd.Series, rows: pd.DataFrame) -> None:
    names = header[~header.str.fullmatch(NUMBER_PATTERN)].tolist()
    candidates = rows[rows.isin(names).sum(axis=1) > max(1, len(header) / 2)]
    # If many rows hold the columns' names, those are ordinary values, as in a ranking of products.
    if 0 < len(candidates) <= MAX_TITLE_LINES:
        raise ValueError(
            f"Its row {candidates.index[0] + 1}, {format_names(candidates.iloc[0].dropna(), 5)}, "
            "is the header of another table. The file must hold one table."
        )


def _check_header(header: pd.Series, occurs_in_column: pd.Series) -> None:
    """Raise if most of `header` is data: numbers, or values that occur in their own column."""
    is_number = header.str.replace(",", ".").str.fullmatch(NUMBER_PATTERN)
    numbers = header[is_number].str.replace(",", ".").astype(float)
    # Numbers can be names if they increase, as indices, years and wavelengths do.
    steps = numbers.diff().dropna()
    is_uniform = steps.nunique() == 1 and (len(steps) > 1 or numbers.tolist() == [0, 1])
    is_sequence = (steps > 0).all() and (is_uniform or len(steps) >= 8)
    if not is_sequence and (is_number | occurs_in_column).mean() > 0.5:
        raise ValueError(
            f"Its first full row, {format_names(header, 5)}, holds data. {_HEADER_MESSAGE}"
        )
