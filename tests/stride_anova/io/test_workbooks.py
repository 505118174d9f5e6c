"""Formulas and error values in workbooks."""

from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from stride_anova.io.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [["id", "a", "b"], ["p", 1, 2.5], ["q", 3, 4.5], ["r", 5, 6.5]]


def write_workbook(directory, rows=ROWS, **cells):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Data"
    for row in rows:
        workbook.active.append(row)
    for coordinate, value in cells.items():
        workbook.active[coordinate] = value
    workbook.save(directory / "rows.xlsx")
    return directory / "rows.xlsx"


def store_formula_result(path, data_type, result):
    """Add the result of the formula in C3, as a spreadsheet application does when it saves."""
    with ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    before, _, after = members["xl/worksheets/sheet1.xml"].partition('<c r="C3"')
    cell = f'<c r="C3" t="{data_type}"><f>B3*2</f><v>{result}</v></c>'
    members["xl/worksheets/sheet1.xml"] = before + cell + after.partition("</c>")[2]
    with ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("coordinate", ["C3", "A4", "B1"], ids=["number", "index", "header"])
@pytest.mark.parametrize(
    ("value", "reason"),
    [("=1+1", "no stored value"), ("#DIV/0!", "#DIV/0!"), ("#N/A", "#N/A"), ("#REF!", "#REF!")],
)
def test_cell_without_value_is_named(tmp_path, coordinate, value, reason):
    path = write_workbook(tmp_path, **{coordinate: value})
    with pytest.raises(ValueError, match=f"Cell {coordinate} of sheet 'Data' .*{reason}"):
        read_table(path, columns=["a", "b"], index="id")


def test_empty_first_row_is_skipped(tmp_path):
    assert read_table(write_workbook(tmp_path, [[], *ROWS])).columns.tolist() == ROWS[0]


def test_coordinate_counts_title_rows_and_empty_columns(tmp_path):
    rows = [[None, "Sales"], [], *([None, *row] for row in ROWS)]
    with pytest.raises(ValueError, match="Cell D5 "):
        read_table(write_workbook(tmp_path, rows, D5="#VALUE!"))


@pytest.mark.parametrize(("data_type", "result", "expected"), [("n", 6, 6), ("str", "", np.nan)])
def test_formula_is_read_by_stored_value(tmp_path, data_type, result, expected):
    store_formula_result(path := write_workbook(tmp_path, C3="=B3*2"), data_type, result)
    assert_array_equal(read_table(path)["b"], [2.5, expected, 6.5])


def test_formula_with_stored_error_is_named(tmp_path):
    store_formula_result(path := write_workbook(tmp_path, C3="=B3*2"), "e", "#NUM!")
    with pytest.raises(ValueError, match=r"Cell C3 .*#NUM!"):
        read_table(path)


@pytest.mark.parametrize("options", [{"columns": ["a"]}, {"drop": ["id", "b"]}])
def test_cells_outside_selected_columns_are_ignored(tmp_path, options):
    path = write_workbook(tmp_path, [["=TODAY()"], *ROWS], C3="=B3*2", C4="#REF!", C6="#DIV/0!")
    assert read_table(path, **options).to_dict("list") == {"a": [1, 3, 5]}


def test_error_value_in_na_values_is_missing(tmp_path):
    frame = read_table(write_workbook(tmp_path, C3="#DIV/0!"), na_values=["#DIV/0!"])
    assert_array_equal(frame["b"], [2.5, np.nan, 6.5])
