import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from stride_anova.io.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN_CSV = "größe,city,count\n1.5,Zürich,1\n1200.25,Besançon,\n3,Zürich,7\n"
EXPECTED = pd.DataFrame(
    {"größe": [1.5, 1200.25, 3], "city": ["Zürich", "Besançon", "Zürich"], "count": [1, np.nan, 7]}
)
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(text, file_encoding="utf-8", **options):
        path = tmp_path / "rows [1]*.csv"
        path.write_bytes(text.encode(file_encoding))
        return read_table(path, **options)

    return read_csv


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , "),
        EUROPEAN_CSV,
        EUROPEAN_CSV.replace("1200", "1.200"),
        EUROPEAN_CSV.replace("1200", "1\u00a0200"),
        CLEAN_CSV.replace("1200.25", '"1,200.25"'),
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        "Survey of 2024\n\n" + CLEAN_CSV,
        "Survey, second wave;;\n;;\n" + EUROPEAN_CSV,
        CLEAN_CSV.replace("\n3", "\n  \n3"),
        EUROPEAN_CSV.replace("\n3", "\n  \n3"),
        CLEAN_CSV.replace("\n", "\r\n", 2),
        "sep=;\n" + EUROPEAN_CSV,
        "\n" + CLEAN_CSV.replace("\n", "\n\n") + ",,\n",
        CLEAN_CSV.replace("\n", ",,\n"),
        CLEAN_CSV.replace("Besançon,", "Besançon,N/A"),
        CLEAN_CSV.replace("3,Z", "größe,city,count\n3,Z"),
    ],
)
def test_csv_variants_parse_to_same_frame(read_csv, text):
    assert_frame_equal(read_csv(text), EXPECTED)


def test_decimal_commas_in_every_field_are_not_delimiters(read_csv):
    assert read_csv("a;b\n1,5;2,5\n3,5;4,25\n").to_dict("list") == {
        "a": [1.5, 3.5],
        "b": [2.5, 4.25],
    }


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_file_requires_encoding_argument(read_csv, encoding):
    with pytest.raises(ValueError, match="encoding"):
        read_csv(CLEAN_CSV, encoding)
    assert_frame_equal(read_csv(CLEAN_CSV, encoding, encoding=encoding), EXPECTED)


def test_floats_and_row_labels_round_trip(read_csv):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 2)), ["p", "q", "r"], ["0", "1"])
    assert read_csv(frame.to_csv()).to_dict() == frame.to_dict()


def test_dates_and_booleans_are_parsed(read_csv):
    frame = read_csv(
        "iso,local,flag,word\n2024-01-02,02.01.2024,TRUE,yes\n2024-03-25,25.03.2024,false,no"
    )
    dates = [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-03-25")]
    assert frame.to_dict("list") == {
        "iso": dates,
        "local": dates,
        "flag": [True, False],
        "word": ["yes", "no"],
    }


def test_decimal_mark_comes_from_other_columns_or_argument(read_csv):
    assert read_csv("a;b\n1.234;0,5\n7;2\n")["a"].tolist() == [1234, 7]
    assert read_csv("a;b\n1.234;1\n7;2\n", decimal=".")["a"].tolist() == [1.234, 7]
    assert read_csv("a,b\n1.234,1\n7,2\n")["a"].tolist() == [1.234, 7]


def test_fields_beyond_sampled_rows_are_validated(read_csv):
    frame = read_csv("a,b,c\n" + "1,0.5,2\n" * 30_000 + "1.5,NA,\n")
    assert frame.iloc[-1].fillna(-1).tolist() == [1.5, -1, -1]
    with pytest.raises(ValueError, match=r"Line 30002, .*Found: 3"):
        read_csv("a,b\n" + "1,2\n" * 30_000 + "1,2,3\n")


def test_columns_and_categories_use_requested_spelling(read_csv):
    frame = read_csv(
        "ZIP,Country,note\n007,NA,5%\n12,CO\u0302TE,6%\n",
        columns=["zip", "country"],
        categories={"zip": ["007", "12"], "country": ["NA", "Côte"]},
    )
    assert frame.to_dict("list") == {"zip": ["007", "12"], "country": ["NA", "Côte"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("a,b\n", "needs a header"),
        ("1.5,2\n3,4\n5,6\n", "holds data"),
        ("1,2.5,300\n3,4,5\n5,6,7\n", "holds data"),
        ("a,a\n1,2\n3,4\n", "named 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3, '4,5'"),
        ('a,b,c\n1,"2,3\n4,5,6\n7,8,9\n', "quote"),
        ("a;b\n1,234;1\n7;2\n", "'a', row 1, '1,234' could hold a decimal mark"),
        ("a;b\n1.234;1\n7;2\n", "decimal mark"),
        ("a;b\n1.5;1\n2,5;2\n", "row 2, '2,5' has another decimal mark"),
        ("a,b\n1.5,1\n2.5,2\nabout 3,3\n", "row 3, 'about 3' is not a number"),
        ("a,b\n$1.50,1\n$2,2\n", "sign or unit"),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "day or the month"),
        ("a,b\n2024-02-30,1\n2024-02-03,2\n", "'2024-02-30' is not a date"),
        ("a,b\n2024-02-03,1\n5 Jan 2024,2\n", "row 2, '5 Jan 2024' has another format"),
        ("a,b\n25/02/2024,1\n2024-02-03,2\n", "row 2, '2024-02-03' has another format"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "looks like a sum"),
        ("a,b\n1,2\n" + "a,b,c\n" + "1,2,3\n" * 9, "one table"),
        ("a,b,\n1,2,\n,,\n" + "a,b,c\n" + "1,2,3\n" * 9, "one table"),
        ("a,b\n1,2\n3,4\nb,a\n5,6\n", "header of another table"),
        ("a,b\nx,y,z\nu,v,w\nr,s,t\n", "line 1 with 'a', 'b' has fewer fields"),
        ("a,b\n2024-01-01 10:00Z,1\n2024-01-01 11:00,2\n", "has no offset"),
    ],
)
def test_ambiguous_file_raises_with_cause(read_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read_csv(text)


def test_parquet_keeps_its_dtypes_and_index(tmp_path):
    frame = EXPECTED.astype({"city": "category"}).set_axis(pd.Index([7, 5, 6], name="id"))
    frame.to_parquet(tmp_path / "rows.PARQUET")
    assert_frame_equal(read_table(tmp_path / "rows.PARQUET", index="id"), frame)


def test_hive_partition_in_path_adds_no_column(tmp_path, monkeypatch):
    (directory := tmp_path / "year=2024").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    EXPECTED.to_parquet(directory / "rows.parquet")
    EXPECTED.to_csv(directory / "rows.csv", index=False)
    for name in ("rows.parquet", "rows.csv"):
        assert_frame_equal(read_table(directory / name), EXPECTED)


def test_workbook_with_several_sheets_requires_sheet_or_columns(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "rows.xlsx") as writer:
        EXPECTED[["city"]].to_excel(writer, sheet_name="2023", index=False)
        EXPECTED.to_excel(writer, sheet_name="2024", index=False)
    assert_frame_equal(read_table(path, sheet="2024"), EXPECTED)
    with pytest.raises(ValueError, match="Its sheets are '2023', '2024'"):
        read_table(path)
    assert_frame_equal(read_table(path, columns=["city", "count"]), EXPECTED[["city", "count"]])
    path.write_text(CLEAN_CSV)
    with pytest.raises(ValueError, match=r"not an \.xlsx workbook"):
        read_table(path)
