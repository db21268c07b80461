import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thetahat import DataError
from thetahat.tables import as_table

CELLS = ["<0.5", "1.25", "> 100", "NA", "<=0.5", "≥7"] * 10
ENDS = np.tile([[-np.inf, 1.25, 100, np.nan, -np.inf, 7], [0.5, 1.25, np.inf, np.nan, 0.5, np.inf]], 10)


def check(table):
    assert table.kind("y") == table.take([1]).kind("y") == "censored"
    assert_allclose(table.bounds("y"), ENDS, rtol=1e-15)
    assert table.bounds("y")[1][0] < table.bounds("y")[1][4] == 0.5  # For counts, <5 is not <=5.
    assert_allclose(table.take([2, 1]).bounds("y"), ENDS[:, [2, 1]])
    assert table.take([1]).numbers("y") == 1.25
    with pytest.raises(DataError, match=r"'<0\.5' in column 'y'.*censored.*response"):
        table.numbers("y")


def test_limits_in_a_file(from_file):
    table = from_file([["n", "y"], *enumerate(CELLS)])
    check(table)
    assert_array_equal(table.bounds("n"), [range(60)] * 2)


def test_limits_in_memory(from_memory):
    check(from_memory({"y": CELLS}))


@pytest.mark.parametrize("text", ["y\n≤0,5\n<0,5\n2,25", "g;y\na;≤0,5\nb;<0,5\nc;2,25"])
def test_limits_with_decimal_commas(text):
    assert_allclose(as_table(io.StringIO(text)).bounds("y")[1], [0.5, 0.5, 2.25])


@pytest.mark.parametrize("bands", [["<18", "18-64", ">65"], ["<65", ">=65"], ["0", "0", "1-5", ">5"]])
def test_bands_are_text(bands):
    table = as_table(bands * 3)
    assert table.kind("x") == "text"
    assert set(table.levels("x")[1]) == set(bands)


@pytest.mark.parametrize("cell", ["<LOD", "ND", "< DL", "n.d."])
@pytest.mark.parametrize("count", [1, 9])
def test_a_nondetect_needs_its_limit(cell, count):
    with pytest.raises(DataError, match=r"censored.*between"):
        as_table(["1.5", "<1", *[cell] * count]).bounds("x")


def test_a_nondetect_in_the_last_row_is_no_summary(from_file):
    table = from_file([["x", "y"], *([n + 0.5, n] for n in range(30)), [7.5, "<LOD"]])
    assert len(table.numbers("x")) == 31
