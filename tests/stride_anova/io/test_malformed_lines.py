"""A CSV line with the wrong number of fields is reported by its line number."""

import pytest

from stride_anova.io.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")


def make_lines(row_count, delimiter=",", decimal="."):
    rows = [["a", "b", "c"], *([f"{index}{decimal}5"] * 3 for index in range(row_count))]
    return [delimiter.join(row) for row in rows]


def read_lines(directory, lines, line_end="\n"):
    path = directory / "rows.csv"
    path.write_text(line_end.join(lines), encoding="utf-8", newline="")
    return read_table(path)


@pytest.mark.parametrize(
    ("delimiter", "decimal"), [(",", "."), (";", "."), (";", ","), ("\t", "."), ("|", ".")]
)
@pytest.mark.parametrize("line_number", [2, 17, 41])
def test_short_line_is_reported_for_every_dialect(tmp_path, delimiter, decimal, line_number):
    lines = make_lines(40, delimiter, decimal)
    lines[line_number - 1] = lines[line_number - 1].rpartition(delimiter)[0]
    with pytest.raises(ValueError, match=f"Line {line_number}, .*Columns: 3 Found: 2"):
        read_lines(tmp_path, lines)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "title", [["Sales"], ["Sales", ""], ["Sales, Q3", ""], ["", ""], ["\ufeffSales,,", ",,"]]
)
def test_line_number_counts_title_lines(tmp_path, title, line_end):
    lines = [*title, *make_lines(40)]
    lines[19] = "1,2"
    with pytest.raises(ValueError, match="Line 20, '1,2'"):
        read_lines(tmp_path, lines, line_end)


def test_line_number_counts_blank_lines_and_quoted_line_breaks(tmp_path):
    lines = ["a,b,c", 'é,"x', 'y",3', "4,5,6", "  ", "", "7,8", "9,10,11"]
    with pytest.raises(ValueError, match="Line 7, '7,8'"):
        read_lines(tmp_path, lines)


@pytest.mark.parametrize("complete_row_count", [0, 3, 30_000])
def test_first_of_many_short_lines_is_reported(tmp_path, complete_row_count):
    with pytest.raises(ValueError, match=f"Line {complete_row_count + 2}, '1,2'"):
        read_lines(tmp_path, [*make_lines(complete_row_count), *["1,2"] * 30])


@pytest.mark.parametrize(("line", "field_count"), [("1", 1), ("1,2,3,4,5", 5)])
def test_error_states_field_count(tmp_path, line, field_count):
    with pytest.raises(ValueError, match=f"Line 7, .*Columns: 3 Found: {field_count}"):
        read_lines(tmp_path, [*make_lines(5), line, "1,2,3"])


def test_line_of_spaces_below_title_is_skipped(tmp_path):
    frame = read_lines(tmp_path, ["Sales", "", "a,b", "1,2", "  ", "3,4"])
    assert frame.to_dict("list") == {"a": [1, 3], "b": [2, 4]}
