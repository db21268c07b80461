import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from thetahat import DataError
from thetahat.tables import as_table

COLUMNS = {
    "x": [1.5, None, 3.0],
    "n": [10, 2, None],
    "ok": [True, None, False],
    "site": ["s10", "s2", None],
    "day": [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1), None],
}
FORMS = {
    "dict": dict,
    "records": lambda columns: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.RecordBatch.from_pydict,
    "round trip": lambda columns: as_table(columns).to_frame(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_kind_of_table_gives_the_same_columns(form):
    table = as_table(form(COLUMNS))
    assert [table.kind(name) for name in table.names] == ["number", "number", "boolean", "text", "date"]
    assert_array_equal(table.numbers("x"), [1.5, np.nan, 3])
    assert_array_equal(table.numbers("ok"), [1, np.nan, 0])
    for name, labels in {"n": ("2", "10"), "site": ("s2", "s10"), "day": ("2020-01-01", "2020-01-02")}.items():
        assert_array_equal(table.levels(name)[0], [1, 0, -1])
        assert table.levels(name)[1] == labels
    with pytest.raises(DataError, match="'s10' in column 'site', row 1"):
        table.numbers("site")
    with pytest.raises(DataError, match="is a date"):
        table.numbers("day")


@pytest.mark.parametrize(
    "data",
    [
        [1, 2, 3],
        range(1, 4),
        iter([1, 2, 3]),
        ["1", 2.0, Decimal(3)],
        np.array([[1], [2], [3]], dtype=np.float32),
        pd.Series([1, 2, 3], index=[9, 8, 7]),
        pd.Index([1, 2, 3]),
        pl.Series([1, 2, 3]),
        pa.array([1, 2, 3]),
    ],
)
def test_one_column(data):
    values = as_table(data).numbers("x")
    assert values.dtype == np.float64
    assert values.tolist() == [1, 2, 3]


def test_series_keep_their_name():
    assert as_table(pd.Series([1], name="q")).names == as_table(pl.Series("q", [1])).names == ("q",)


def test_masked_and_named_values_are_missing():
    assert_array_equal(as_table(np.ma.masked_equal([1, -9], -9)).numbers("x"), [1, np.nan])
    assert_array_equal(as_table([1, -9], na="-9.0").numbers("x"), [1, np.nan])


def test_floats_are_not_copied():
    values = np.ones(5)
    assert as_table({"a": values}).numbers("a") is values


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pd.Series(pd.Categorical([1, 3, 1], categories=[3, 2, 1])), ("3", "1")),
        (pl.Series(["1", "3", "1"], dtype=pl.Enum(["3", "2", "1"])), ("3", "1")),
        (pl.Series(["3", "1", "3"], dtype=pl.Categorical), ("1", "3")),
    ],
)
def test_categoricals_are_text_in_their_own_order(column, labels):
    table = as_table(column)
    assert table.kind("x") == "text"
    assert table.levels("x")[1] == labels
    assert table.levels("x")[0].tolist() == [1, 0, 1]


def test_many_whole_numbers_as_levels():
    values = np.random.default_rng(0).integers(-1, 50, 5000) * 2.0 + 1
    codes, labels = as_table(values).levels("x")
    assert_array_equal(np.array(labels, dtype=float)[codes], values)
    assert labels[:3] == ("-1", "1", "3")


def test_taken_rows_are_located_in_the_original():
    table = as_table(list("abcd")).take([3, 1, 2]).take(np.array([False, True, True]))
    assert (table.n_rows, table.locate(0), table.levels("x")[1]) == (2, "row 2", ("b", "c"))


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (3.0, "single float"),
        (None, "single NoneType"),
        ({"x": 1}, "single int"),
        ([], "no rows"),
        ({}, "no columns"),
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        ([[1, 2], [3, 4]], r"shape \(2, 2\)"),
        ([[1, 2], [3]], "unequal"),
        ([1j], "complex"),
        ({"x": [1], "y": [1, 2]}, "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "named 'x'"),
        ({"X": [1]}, "did you mean 'X'"),
        ([1, "oops", 3], "'oops' in column 'x', row 2"),
    ],
)
def test_bad_data(data, phrase):
    with pytest.raises(DataError, match=phrase):
        as_table(data).numbers("x")


def test_a_fault_in_an_unused_column_never_fires():
    assert as_table({"x": [1], "z": [1j]}).numbers("x").tolist() == [1]


def test_arrays_and_small_files_need_no_heavy_imports(tmp_path):
    (tmp_path / "small.csv").write_text("x\n1\n2\n")
    script = (
        "import sys; from thetahat.tables import as_table\n"
        "for data in ([1, 2], {'x': [1, None]}, 'small.csv'): as_table(data).numbers('x')\n"
        "assert not {'pandas', 'pyarrow', 'narwhals'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
