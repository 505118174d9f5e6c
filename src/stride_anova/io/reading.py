"""Read a CSV, Excel or Parquet file into a typed data frame."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow.parquet import ParquetFile

from stride_anova._utils.formatting import check_unique, format_names
from stride_anova.io import fields
from stride_anova.io.csv_files import read_csv_grid
from stride_anova.io.header import extract_table
from stride_anova.io.workbooks import check_cell_values, find_invalid_cells, read_workbook_grid

Categories = Mapping[Any, Sequence[Any]]  # by column name

# The ways in which a model's name for a column may differ from the file's, strictest first.
_NAME_NORMALIZERS: list[Callable[[Any], str]] = [
    lambda name: str(name).replace(" ", "_"),  # as LightGBM stores a name
    lambda name: " ".join(map(str, name)) if isinstance(name, tuple) else name,  # as XGBoost does
    fields.normalize_text,
    lambda name: fields.normalize_text(name).strip("_"),  # LightGBM also replaces outer spaces
]


class _ColumnSelection(NamedTuple):
    """The arguments of `read_table` that select columns."""

    columns: Sequence[str] | None
    drop: Sequence[str]
    ignore: Sequence[str]
    index_column: str | None


def read_table(
    path: str | PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    ignore: Sequence[str] = (),
    index: str | None = None,
    categories: Categories | None = None,
    keep_leading_zeros: bool = False,
    na_values: Sequence[str] = (),
    decimal: str | None = None,
    timezone: str | None = "UTC",
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read the one table in a file. Raise a ValueError with the cause if anything is ambiguous.

    Column names in the arguments match in any letter case. Only the columns that are read must
    have unique names.

    Parameters
    ----------
    path : str or path-like
        A Parquet file or a workbook, by its suffix, or else a CSV file.
    columns : sequence of str, default=None
        The columns to read. If None, all are read.
    drop, ignore : sequence of str, default=()
        Columns to leave out. Those in `drop` must exist, and those in `ignore` need not.
    index : str, default=None
        The column that labels the rows.
    categories : mapping, default=None
        The known categories of some columns, whose spelling the values are given.
    keep_leading_zeros : bool, default=False
        Whether any other column of codes such as 02134 is read as strings.
    na_values : sequence of str, default=()
        Additional missing markers, for every column whose `categories` do not include them.
    decimal : {".", ","}, default=None
        The decimal mark of ambiguous numbers such as 1,234. If None, it is inferred.
    timezone : str or None, default="UTC"
        The time zone for timestamps with a UTC offset. If None, they keep their offset.
    encoding : str, default="utf-8"
        The encoding of a CSV file.
    sheet : str, default=None
        The sheet of a workbook. If None, the only one that holds `columns` is read.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    selection = _ColumnSelection(columns, drop, ignore, index)
    try:
        if is_parquet(path):
            with ParquetFile(path) as file:  # unlike `pd.read_parquet`, it allows duplicate names
                frame = _select_columns(file.read().to_pandas(), selection)
            return _mask_columns(frame, na_values, _match_categories(categories, frame))
        if is_workbook := path.suffix.lower() in (".xlsx", ".xlsm"):
            table = extract_table(read_workbook_grid(path, sheet, columns or (), na_values))
            table = _exclude_invalid_cells(table, selection)
        else:
            table = extract_table(*read_csv_grid(path, encoding))
        strings = _select_columns(table, selection)
        row_labels = strings.index
        # Error messages number the rows as the file does, even if a column labels them.
        strings.index = table.index if table.index.dtype.kind == "i" else pd.RangeIndex(len(table))
        matched = _match_categories(categories, strings)
        strings = _mask_columns(strings, na_values, matched)
        if decimal is None:
            sample = strings.loc[:, ~strings.columns.isin(matched)].head(fields.SAMPLE_ROWS)
            decimal = "." if is_workbook else _infer_decimal_mark(sample, path)

        def parse(text: pd.Series) -> pd.Series:
            if names := [value for value in matched.get(text.name, ()) if isinstance(value, str)]:
                return fields.parse_categories(text, names)
            if keep_leading_zeros and text.name not in matched and fields.has_leading_zeros(text):
                return fields.parse_strings(text)
            return fields.parse_column(text, decimal, timezone)

        frame = pd.DataFrame({name: parse(text) for name, text in strings.items()}, strings.index)
    except UnicodeError as error:
        reason = f"Its encoding is not {encoding}. Save it as UTF-8, or specify its encoding."
        raise ValueError(f"Cannot read {path.name}. {reason}") from error
    except ValueError as error:
        raise ValueError(f"Cannot read {path.name}. {error}") from error
    return _mask_columns(frame, na_values, matched).set_axis(row_labels)  # the numeric markers


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def match_column(name: str, columns: Iterable[Any]) -> Any:
    """Return the column `name`, else the only column that equals it when normalised, else None."""
    columns = list(columns)
    if name in columns:
        return name
    for normalize in _NAME_NORMALIZERS:
        key = normalize(name)
        if similar := {column for column in columns if normalize(column) == key}:
            return similar.pop() if len(similar) == 1 else None
    return None


def get_matching_columns(names: Sequence[str], frame: pd.DataFrame) -> list[Any]:
    """Return the column of `frame` that matches each name. Raise a ValueError if one has none."""
    matches = [match_column(name, frame.columns) for name in names]
    if missing := {name for name, column in zip(names, matches, strict=True) if column is None}:
        raise ValueError(
            f"There is no column {format_names(sorted(missing))}. "
            f"The columns are {format_names(frame.columns)}."
        )
    return matches


def _exclude_invalid_cells(table: pd.DataFrame, selection: _ColumnSelection) -> pd.DataFrame:
    """Raise for a workbook cell without a value in the selected columns, and ignore any others."""
    columns = selection.columns
    if columns is None or any(match_column(name, table.columns) is None for name in columns):
        check_cell_values(table.columns.to_frame())
    selected = _select_columns(table, selection)
    check_cell_values(selected.index.astype(str).to_frame())
    check_cell_values(selected)
    # A formula that is filled down below the data does not make a record.
    is_empty = table.isna().to_numpy() | find_invalid_cells(table).to_numpy()
    return table[~is_empty.all(axis=1)]


def _match_categories(categories: Categories | None, frame: pd.DataFrame) -> Categories:
    return {
        match_column(name, frame.columns): values for name, values in (categories or {}).items()
    }


def _mask_columns(
    frame: pd.DataFrame, na_values: Sequence[str], categories: Categories
) -> pd.DataFrame:
    if not na_values:
        return frame
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        frame[name] = fields.mask_na_values(column, na_values, categories.get(name, ()))
    return frame


def _select_columns(frame: pd.DataFrame, selection: _ColumnSelection) -> pd.DataFrame:
    """Set the index, and keep the selected columns, in the file's order and under their names."""
    columns, drop, ignore, index = selection
    drop = [*drop, *(name for name in ignore if not columns and match_column(name, frame.columns))]
    index = None if index == frame.index.name else index  # a Parquet file can store its index
    excluded = drop if index is None else [*drop, index]
    requested = [*(columns or ()), *excluded]
    matches = dict(zip(requested, get_matching_columns(requested, frame), strict=True))
    dropped = [matches[name] for name in drop]
    used = [column for column in frame.columns if columns is None or column in matches.values()]
    check_unique([column for column in used if column not in dropped], "column")
    if index is not None:
        check_unique([column for column in frame.columns if column == matches[index]], "column")
        frame = frame.set_index(matches[index], drop=False)
    if columns is None:
        return frame.drop(columns=[matches[name] for name in excluded])
    check_unique([matches[name] for name in columns], "requested column")
    names = {matches[name]: name for name in columns if matches[name] not in dropped}
    # LightGBM stores a name's spaces as underscores, but still accepts the file's spelling.
    renames = {old: new for old, new in names.items() if str(old).replace(" ", "_") != new}
    return frame[[column for column in frame.columns if column in names]].rename(columns=renames)


def _infer_decimal_mark(sample: pd.DataFrame, path: Path) -> str | None:
    """Return the decimal mark of a CSV file from a `sample` of its fields, or None if ambiguous."""
    candidates = [fields.find_decimal_marks(text) for _, text in sample.items()]
    unambiguous = {marks[0] for marks in candidates if len(marks) == 1}
    if len(unambiguous) == 1:
        return unambiguous.pop()
    ambiguous = sample.loc[:, [len(marks) == 2 for marks in candidates]]
    if unambiguous or any(text.str.contains(",", na=False).any() for _, text in ambiguous.items()):
        return None
    # 1.234 has a decimal point, unless semicolons indicate a locale with a decimal comma.
    with path.open("rb") as file:
        head = file.read(2**16)
    return None if head.count(b";") > head.count(b",") else "."
