"""Read a CSV file as a grid of strings, before its header is identified."""

import csv
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import pandas as pd

from stride_anova.io.fields import SAMPLE_ROWS
from stride_anova.io.header import MAX_TITLE_LINES, NOT_A_TABLE_MESSAGE

_STRING_OPTIONS = "header=false, all_varchar=true, quote='\"', escape='\"', comment=''"
# A line of only spaces is rejected too, but it holds no data. A line has one entry for each missing
# or extra field, and the entry that is sorted first states its true number of fields.
_FIRST_REJECTED_LINE = """
    SELECT line_byte_position, csv_line, error_message FROM reject_errors
    WHERE regexp_matches(csv_line, '[^\\s\u00a0]')
    ORDER BY line, column_idx::BIGINT * if(error_type = 'TOO MANY COLUMNS', -1, 1) LIMIT 1
"""


class _Scan(NamedTuple):
    """The result of one call of DuckDB's `read_csv`."""

    grid: pd.DataFrame
    skipped_lines: list[list[str]]
    column_count: int
    error: str | None  # describes the first line that DuckDB rejected


def read_csv_grid(path: Path, encoding: str) -> tuple[pd.DataFrame, list[list[str]]]:
    """Return the grid, and the fields of any skipped lines above it, such as a title."""
    # DuckDB requires UTF-8 with uniform line endings, and treats * and [ in a path as a glob.
    with TemporaryDirectory() as directory, path.open(encoding=encoding) as source:
        copy = Path(directory, "table.csv")
        with copy.open("w", encoding="utf-8") as target:
            shutil.copyfileobj(source, target)
        if not copy.stat().st_size:
            return pd.DataFrame(), []
        try:
            scan = _scan_table(copy, "")
            if delimiter := _find_missed_delimiter(scan.grid.dropna(how="all")):
                scan = _scan_table(copy, f", sep='{delimiter}'")
        except duckdb.Error as error:
            raise ValueError(_format_duckdb_error(error)) from error
    if scan.error:
        raise ValueError(scan.error)
    return scan.grid, scan.skipped_lines


def _scan_table(path: Path, options: str) -> _Scan:
    """Scan strictly, or else with `store_rejects`, under which DuckDB reports malformed lines.

    The strict sniffer discards a delimiter if a single line has another number of fields.
    """
    with suppress(duckdb.InvalidInputException):
        if _is_table(scan := _scan_csv(path, options)):
            return scan
    # With `store_rejects`, the first line sets the number of fields, so a title must be skipped.
    # One line of a title may contain a delimiter: the header is one of the first two that do.
    scans = (
        _scan_csv(path, f"{options}, skip={line_index}", store_rejects=True)
        for line_index in range(MAX_TITLE_LINES + 1)
    )
    candidates = list(islice(filter(_is_table, scans), 2))
    if not candidates:
        return _scan_csv(path, options)
    return max(candidates, key=lambda scan: len(scan.grid))


def _is_table(scan: _Scan) -> bool:
    """Return whether `scan` has several columns, and skipped no line that fills as many."""
    field_counts = [sum(map(bool, fields)) for fields in scan.skipped_lines]
    return scan.column_count > max([1, *field_counts])


def _scan_csv(path: Path, options: str, store_rejects: bool = False) -> _Scan:
    arguments = (
        f"(?, {_STRING_OPTIONS}, hive_partitioning=false, store_rejects={store_rejects}{options})"
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET enable_progress_bar=false")
        query = f"SELECT SkipRows, Delimiter FROM sniff_csv{arguments}"
        ((skip_count, delimiter),) = connection.execute(query, [str(path)]).fetchall()
        rows = connection.sql(f"FROM read_csv{arguments}", params=[str(path)]).to_arrow_table()
        rejected = connection.execute(_FIRST_REJECTED_LINE).fetchall() if store_rejects else []
    with path.open(encoding="utf-8-sig", newline="") as file:
        skipped_lines = list(islice(csv.reader(file, delimiter=delimiter[0]), skip_count))
    error = _format_rejected_line(path, *rejected[0]) if rejected else None
    return _Scan(clean_grid(rows.to_pandas()), skipped_lines, rows.num_columns, error)


def _format_rejected_line(path: Path, byte_position: int, text: str, message: str) -> str:
    """Number the line as an editor does. DuckDB's own number omits line breaks within quotes."""
    line = text.lstrip("\r\n")  # `text` starts with the blank lines before it
    with path.open("rb") as file:
        preceding = file.read(byte_position - 1) + text.removesuffix(line).encode()
    line_number = preceding.count(b"\n") + 1
    return f"Line {line_number}, {line[:80]!r}: {message.rstrip('.')}."


def clean_grid(raw: pd.DataFrame) -> pd.DataFrame:
    """Strip each field, and drop empty columns and lines of only spaces or dashes.

    A record of empty fields is kept, because it counts when the rows are numbered.
    """
    raw = raw.astype("string[pyarrow]")
    if raw.empty:
        return raw
    grid = raw.apply(lambda text: text.str.strip(" \u00a0"))
    grid = grid.mask(grid == "")
    is_empty = grid.isna().all(axis=1)
    is_spaces = is_empty & (raw.iloc[:, 0].fillna("") != "") & raw.iloc[:, 1:].isna().all(axis=1)
    is_dashes = ~is_empty & (grid.isna() | grid.isin(["-", "--", "---"])).all(axis=1)
    return grid[~(is_spaces | is_dashes)].dropna(how="all", axis=1)


def _find_missed_delimiter(grid: pd.DataFrame) -> str | None:
    """Return a delimiter that every row still contains, as when decimal commas were split on."""
    lines = ["".join(row) for row in grid.head(SAMPLE_ROWS).fillna("").to_numpy()]
    for delimiter in ";\t":
        if lines and all(delimiter in line for line in lines):
            return delimiter
    return None


def _format_duckdb_error(error: Exception) -> str:
    if "Error when sniffing" in str(error):
        return NOT_A_TABLE_MESSAGE
    return " ".join(str(error).partition("Possible")[0].split())[:400]
