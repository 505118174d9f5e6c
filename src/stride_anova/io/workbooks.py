"""Read a workbook's sheet as a grid of strings, and report the cells that have no value."""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from stride_anova._utils.formatting import format_names
from stride_anova.io.csv_files import clean_grid
from stride_anova.io.fields import SAMPLE_ROWS, normalize_text

# A cell without a value holds this prefix and its error message, which is raised only if the cell
# is in a selected column. XML forbids the character, so no workbook contains it.
_INVALID_PREFIX = "\ufffe"

CellRows = list[tuple[Any, ...]]  # of openpyxl cells


def read_workbook_grid(
    path: Path, sheet: str | None, columns: Sequence[str], na_values: Collection[str]
) -> pd.DataFrame:
    """Read the sheet named `sheet`, or else the only one that holds `columns`."""
    sheets = _load_sheets(path, data_only=False)
    # openpyxl gives either the formulas or their stored values, so formulas need a second pass.
    cells = (cell for rows in sheets.values() for row in rows for cell in row)
    has_formulas = any(cell.data_type == "f" for cell in cells)
    stored = _load_sheets(path, data_only=True) if has_formulas else sheets
    grids = {name: _build_grid(name, sheets[name], stored[name], na_values) for name in sheets}
    grids = {name: grid for name, grid in grids.items() if not grid.empty}
    candidates = [grid for name, grid in grids.items() if sheet in (None, name)]
    if len(candidates) > 1:
        candidates = [grid for grid in candidates if _contains_names(grid, columns)]
    if grids and len(candidates) != 1:
        raise ValueError(f"Its sheets are {format_names(grids)}. Select one with --sheet.")
    return candidates[0] if grids else pd.DataFrame()


def _contains_names(grid: pd.DataFrame, names: Sequence[str]) -> bool:
    values = set(map(normalize_text, grid.head(SAMPLE_ROWS).values.flat))
    return values.issuperset(map(normalize_text, names))


def find_invalid_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the mask of the error values and of the formulas that have no stored value."""
    return cells.apply(lambda text: text.str.startswith(_INVALID_PREFIX, na=False)).astype(bool)


def check_cell_values(cells: pd.DataFrame) -> None:
    """Raise a ValueError that names the first cell without a value."""
    row_indices, column_indices = find_invalid_cells(cells).to_numpy().nonzero()
    if len(row_indices):
        raise ValueError(cells.iat[row_indices[0], column_indices[0]].removeprefix(_INVALID_PREFIX))


def _load_sheets(path: Path, data_only: bool) -> dict[str, CellRows]:
    from openpyxl import load_workbook  # imported late, because it is slow to import

    try:
        workbook = load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    except (BadZipFile, KeyError) as error:
        raise ValueError("It is not an .xlsx workbook, or it has a password.") from error
    with closing(workbook):
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some writers store a wrong range
        return {sheet.title: list(sheet.rows) for sheet in workbook.worksheets}


def _build_grid(
    sheet: str, rows: CellRows, stored_rows: CellRows, na_values: Collection[str]
) -> pd.DataFrame:
    strings = [
        [_format_cell(sheet, *cells, na_values) for cells in zip(row, stored_row, strict=True)]
        for row, stored_row in zip(rows, stored_rows, strict=True)
    ]
    width = max(map(len, strings), default=0)
    padded = [row + [None] * (width - len(row)) for row in strings]
    return clean_grid(pd.DataFrame(padded, dtype=object))


def _format_cell(sheet: str, cell: Any, stored_cell: Any, na_values: Collection[str]) -> str | None:
    value = stored_cell.value
    if value is None:
        # A formula whose stored result is the empty string has the type "str".
        if cell.data_type != "f" or stored_cell.data_type == "str":
            return None
        reason = "a formula with no stored value. Save the file from a spreadsheet application"
    elif stored_cell.data_type == "e" and value not in na_values:
        reason = f"the error value {value}. Correct it, or add --na-values {value!r}"
    else:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return f"{_INVALID_PREFIX}Cell {cell.coordinate} of sheet {sheet!r} holds {reason}."
