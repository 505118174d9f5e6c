import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from stride_anova.table import Schema, as_table

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan
DAY = 86_400

# A column, its kind, and its encoding.
COLUMNS = {
    "float32": (pd.Series([1.5, nan, 3], dtype="float32"), "numeric", [1.5, nan, 3]),
    "int": (pd.Series([2**60 + 1, 0, 1]), "numeric", [2.0**60, 0, 1]),
    "Int64": (pd.Series([1, pd.NA, 3], dtype="Int64"), "numeric", [1, nan, 3]),
    "arrow": (pd.Series([1, None, 3], dtype="int32[pyarrow]"), "numeric", [1, nan, 3]),
    "objects": (pd.Series([1, pd.NA, 2.5], dtype=object), "numeric", [1, nan, 2.5]),
    "decimal": (pd.Series([Decimal("1.5"), None, Decimal(2)]), "numeric", [1.5, nan, 2]),
    "nothing": (pd.Series([None] * 3), "numeric", [nan] * 3),
    "sparse": (pd.Series([0, 2, 0], dtype="Sparse[int]"), "numeric", [0, 2, 0]),
    "duration": (pd.Series(pd.to_timedelta(["1D", None, "2s"])), "numeric", [DAY, nan, 2]),
    "bool": (pd.Series([True, False, True]), "categorical", [1, 0, 1]),
    "boolean": (pd.Series([True, None, False], dtype="boolean"), "categorical", [1, nan, 0]),
    "text": (pd.Series(["b", None, "a"]), "categorical", [1, nan, 0]),
    "object text": (pd.Series(["b", None, 1], dtype=object), "categorical", [1, nan, 0]),
    "category": (
        pd.Series(pd.Categorical(["low", None, "high"], ["low", "unused", "high"], ordered=True)),
        "categorical",
        [0, nan, 1],
    ),
    "interval": (pd.Series(pd.cut([11, 3, nan], [2, 10, 20])), "categorical", [1, 0, nan]),
    "datetime": (
        pd.Series(pd.to_datetime(["1970-01-02", None, "1969-12-31"])),
        "datetime",
        [DAY, nan, -DAY],
    ),
    "zoned": (
        pd.Series(pd.to_datetime(["1970-01-02", None, "1970-01-01"]).tz_localize("Europe/Paris")),
        "datetime",
        [DAY - 3600, nan, -3600],
    ),
    "date": (
        pd.Series([dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)]),
        "datetime",
        [DAY, nan, 0],
    ),
    "period": (
        pd.Series(["1970-02", None, "1970-01"], dtype="period[M]"),
        "datetime",
        [31 * DAY, nan, 0],
    ),
}
FRAME = pd.DataFrame({name: column for name, (column, _, _) in COLUMNS.items()})
ENCODED = np.array([values for _, _, values in COLUMNS.values()])


def infer_schema(X, groups=None):
    table = as_table(X)
    return Schema.infer(table, groups), table


def align_and_encode(schema, X):
    return schema.encode(schema.align(X))


@pytest.mark.parametrize("name", COLUMNS)
def test_each_dtype_is_encoded(name):
    schema, table = infer_schema(FRAME[[name]])
    assert schema.features[0].kind == COLUMNS[name][1]
    assert_array_equal(schema.encode(table), [COLUMNS[name][2]])


def test_schema_round_trips_through_json():
    schema, _ = infer_schema(FRAME, {"pair": ["text", "float32"]})
    restored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert [f.categories for f in restored.features] == [f.categories for f in schema.features]
    assert_array_equal(align_and_encode(restored, FRAME), align_and_encode(schema, FRAME))
    assert_frame_equal(restored.align(FRAME).native, FRAME)


def test_decode_returns_categories_and_local_datetimes():
    schema, _ = infer_schema(FRAME[["category", "zoned"]])
    category, zoned = schema.features
    assert category.decode([1, nan, -1, 0]).tolist() == ["high", None, None, "low"]
    assert_array_equal(zoned.decode([-3600, nan]), np.array(["1970-01-01", "NaT"], "M8[us]"))


@pytest.mark.parametrize("columns", [list(COLUMNS), ["float32", "int", "bool"]])
def test_mix_rows_preserves_values_and_dtypes(columns):
    frame = FRAME[columns]
    schema, table = infer_schema(frame)
    source_rows = np.random.default_rng(0).integers(3, size=(len(columns), 7))
    mixed = schema.mix_rows(table, source_rows)
    pairs = zip(columns, source_rows, strict=True)
    expected = pd.concat([frame[c].iloc[rows].reset_index(drop=True) for c, rows in pairs], axis=1)
    assert_frame_equal(mixed.native, expected)
    assert_frame_equal(mixed.take_rows(slice(2, 5)).native, expected[2:5])
    assert_array_equal(
        schema.encode(mixed), np.take_along_axis(schema.encode(table), source_rows, 1)
    )


@pytest.mark.parametrize("row", range(3))
def test_align_restores_dtypes_of_series_row(row):
    frame = FRAME.set_axis(["p", "q", "r"])
    schema, _ = infer_schema(frame)
    table = schema.align(frame.iloc[row])
    assert_frame_equal(
        table.native.drop(columns="objects"), frame.iloc[[row]].drop(columns="objects")
    )
    assert_array_equal(schema.encode(table), ENCODED[:, [row]])


def test_align_converts_numeric_series_row_exactly():
    frame = FRAME[["float32", "int", "bool"]].set_axis(["p", "q", "r"])
    schema, table = infer_schema(frame)
    row = schema.align(frame.loc["p"])
    assert row.index.tolist() == ["p"]
    assert_array_equal(schema.encode(row), schema.encode(table)[:, :1])
    assert_frame_equal(row.native, frame[:1], check_exact=True)
    assert_frame_equal(schema.mix_rows(row, np.zeros((3, 1), int)).native, frame[:1].set_axis([0]))


POLARS = pl.DataFrame(
    {
        "n": pl.Series([1, None, 3], dtype=pl.Int8),
        "e": pl.Series(["lo", "hi", None], dtype=pl.Enum(["hi", "lo"])),
        "s": ["b", "a", None],
        "d": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
        "b": [True, None, False],
    }
)


@pytest.mark.parametrize("X", [POLARS, POLARS.to_arrow()], ids=["polars", "arrow"])
def test_polars_and_arrow_keep_container_and_dtypes(X):
    schema, table = infer_schema(X)
    expected = np.array([[1, nan, 3], [1, 0, nan], [1, 0, nan], [DAY, nan, 0], [1, nan, 0]])
    assert_array_equal(schema.encode(table), expected)
    source_rows = np.random.default_rng(0).integers(3, size=(5, 6))
    mixed = schema.mix_rows(table, source_rows)
    assert mixed.native.schema == X.schema
    assert_array_equal(schema.encode(mixed), np.take_along_axis(expected, source_rows, 1))
    assert table.assign_columns({"n": 7, "d": dt.date(2020, 1, 1)}).native.schema == X.schema
    assert table.assign_columns({"n": table.get_column("n") + 0.5}).get_column("n")[2] == 3.5
    assert table.assign_columns({"n": 1000}).get_column("n")[0] == 1000
    assert table.assign_columns({"e": "new"}).get_column("e")[0] == "new"


@pytest.mark.parametrize(
    "container",
    [np.array, np.float32, np.int16, np.asfortranarray, sparse.csr_array, sparse.dok_matrix, list],
)
def test_arrays_keep_their_dtype(container):
    X = container([[1.0, 0.0], [0.0, 4.0], [5.0, 6.0]])
    schema, table = infer_schema(X)
    mixed = schema.mix_rows(table, np.array([[0, 2], [1, 0]])).native
    assert mixed.dtype == getattr(X, "dtype", float)
    assert sparse.issparse(mixed) == sparse.issparse(X)
    assert sparse.csr_array(mixed).toarray().tolist() == [[1, 4], [5, 0]]


def test_nested_lists_keep_numbers_and_strings():
    schema, table = infer_schema([[1.5, "b"], [2, "a"]])
    assert schema.encode(table).tolist() == [[1.5, 2], [1, 0]]


def test_assign_columns_upcasts_only_if_cast_is_lossy():
    table = as_table(FRAME)
    assert table.assign_columns({"int": 2.0, "text": "c"}).native.dtypes.equals(FRAME.dtypes)
    changed = table.assign_columns({"int": [0.5, 1, 2], "category": "new", "bool": nan}).native
    assert changed["int"].tolist() == [0.5, 1, 2]
    assert changed["category"].tolist() == ["new"] * 3
    assert changed["bool"].isna().all()
    assert FRAME["int"][1] == 0
    assert as_table(np.eye(2, dtype=int)).assign_columns({1: 0.5}).native.tolist() == [
        [1, 0.5],
        [0, 0.5],
    ]
    assert as_table(np.eye(2, dtype="f4")).assign_columns({"x0": 0.1}).native.dtype == "f4"


def test_non_boolean_value_in_boolean_column_is_unseen():
    schema, _ = infer_schema(pd.DataFrame({"flag": [True, False]}))
    assert_array_equal(
        align_and_encode(schema, pd.DataFrame({"flag": [1, 0, 2, nan]})), [[1, 0, -1, nan]]
    )


def test_align_converts_between_arrays_and_frames():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    assert_frame_equal(infer_schema(frame)[0].align(frame.to_numpy()).native, frame)
    table = infer_schema(frame.to_numpy())[0].align(frame.set_axis(["p", "q"]))
    assert isinstance(table.native, np.ndarray)
    assert table.index.tolist() == ["p", "q"]


def test_align_restores_background_dtypes_if_lossless():
    frame = FRAME[["category", "Int64", "int", "float32"]][1:].assign(code=pd.Categorical([2, 1]))
    schema, _ = infer_schema(frame)
    converted = frame.astype({"Int64": float, "int": float, "code": float})
    converted["category"] = converted["category"].cat.as_unordered().cat.remove_unused_categories()
    assert_frame_equal(schema.align(converted).native, frame)
    aligned = schema.align(frame.assign(int=0.5, float32=0.1, category="new")).native
    assert aligned.iloc[0][["category", "int", "float32"]].tolist() == ["new", 0.5, 0.1]


def test_high_cardinality_categories_are_ordered_by_frequency():
    frame = pd.DataFrame({"code": [*map(str, range(3000)), "2999", "2999", "70", None]})
    schema, table = infer_schema(frame)
    (feature,) = schema.features
    assert feature.categories[:2] == ("2999", "70")
    assert feature.decode(schema.encode(table)[0]).tolist() == [*frame["code"][:-1], None]


@pytest.mark.parametrize("dtype", [float, "float32", int])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_matrix_keeps_explicit_zeros(container, dtype):
    matrix = container(([0, 2, 0], ([0, 0, 1], [0, 1, 2])), shape=(2, 3), dtype=dtype)
    schema, table = infer_schema(matrix)
    mixed = schema.mix_rows(table, np.array([[0, 1], [1, 0], [1, 1]])).native.tocoo()
    entries = set(zip(mixed.row, mixed.col, mixed.data, strict=True))
    assert entries == {(0, 0, 0), (0, 2, 0), (1, 1, 2), (1, 2, 0)}
    assert matrix.nnz == table.native.nnz == 3


def test_tuple_labels_round_trip_through_json():
    frame = pd.DataFrame(np.eye(2), columns=pd.MultiIndex.from_tuples([("rent", 1), ("rent", 2)]))
    schema = Schema.from_dict(json.loads(json.dumps(infer_schema(frame)[0].to_dict())))
    for rows in (frame, frame.to_numpy()):
        assert_frame_equal(schema.align(rows).native, frame)


def test_one_hot_group_is_labelled_by_active_column():
    frame = pd.DataFrame({"red": [1, 0, 0], "x": [1.0, 2, 3], "blue": [False, True, False]})
    schema, table = infer_schema(frame, {"colour": ["red", "blue"]})
    assert schema.names == ("colour", "x")
    assert schema.features[0].decode(schema.encode(table)[0]).tolist() == ["red", "blue", "none"]
    assert align_and_encode(schema, frame.assign(red=1))[0].tolist() == [0, -1, 0]


def test_continuous_group_encodes_to_nearby_representative():
    points, new_points = np.random.default_rng(0).uniform(size=(2, 3000, 2)) * [1, 1000]
    schema, _ = infer_schema(points, {"place": [0, 1]})
    (group,) = schema.features
    assert 200 < len(set(group.categories)) == len(group.categories) <= 256
    representatives = np.array(group.combinations)[
        align_and_encode(schema, new_points)[0].astype(int)
    ]
    # On a 16 x 16 grid a coordinate has a mean absolute error of 1/64.
    assert (np.abs(representatives - new_points).mean(axis=0) / [1, 1000] < 1.25 / 64).all()


@pytest.mark.parametrize(
    ("X", "groups", "message"),
    [
        (np.empty((0, 3)), None, "empty"),
        (pd.DataFrame(index=range(3)), None, "empty"),
        ([], None, "empty"),
        (np.ones((2, 2, 2)), None, "shape"),
        (np.ones((2, 5001)), None, "5,001 features"),
        (np.broadcast_to(0.0, (100_000_001, 1)), None, "100,000,001 rows"),
        (sparse.csr_array((100_000, 2_000)), None, "sparse"),
        (pd.DataFrame({"tags": [[1], [2]]}), None, "'tags' must hold single values"),
        (pd.DataFrame({"z": [1j, 2]}), None, "'z' holds complex"),
        (pd.DataFrame([[1, 2]] * 2, columns=[1, "1"]), None, "named '1'"),
        (FRAME, {"g": ["int", "typo"]}, "no column 'typo'"),
        (FRAME, {"g": ["int"], "h": ["int", "bool"]}, "'int' is in group 'g'"),
        (FRAME, {"text": ["int", "bool"]}, "named 'text'"),
        (FRAME, {"g": []}, "no columns"),
        (FRAME, [["int", "bool"]], "must map"),
        (POLARS.lazy(), None, "Collect"),
        (pa.array([1]), None, "must be a data frame"),
        ("rows.csv", None, "not str"),
    ],
)
def test_invalid_table_or_groups_raise_with_cause(X, groups, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer_schema(X, groups)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"int": "many"}, "'int' was numeric"),
        ({"int": pd.Timestamp(0)}, "'int' was numeric"),
        ({"datetime": 5}, "'datetime' was datetime"),
        ({"Int64": -np.inf}, "'Int64' holds an infinity"),
    ],
)
def test_encode_rejects_values_of_other_kind(change, message):
    with pytest.raises(ValueError, match=message):
        align_and_encode(infer_schema(FRAME)[0], FRAME.assign(**change))


def test_single_row_frame_encodes_like_row_in_batch():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, nan, 2]}, index=list("xyz"))
    schema = Schema.infer(as_table(frame))
    expected = schema.encode(schema.align(frame))[:, [1]]
    for rows in (frame, frame, frame[["b", "a"]], frame.astype(float), frame.astype(object)):
        table = schema.align(rows[1:2])
        np.testing.assert_array_equal(schema.encode(table), expected)
        pd.testing.assert_frame_equal(table.native, frame[1:2])
    with pytest.raises(ValueError, match="'b'"):
        schema.align(frame[:1].rename(columns={"b": "c"}))
