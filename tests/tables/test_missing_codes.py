import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import thetahat as th
from thetahat import DataError
from thetahat.tables import as_table, trusted_table
from thetahat.tables.sentinels import _looks_like_code, may_be_codes

RANDOM = np.random.default_rng(0)
WARM = RANDOM.normal(15, 5, 200).round(1)
CODES = [-9999, -999, -99.99, -99, 999.9, 9999, 99999, 1e20, 9.96921e36, -3.4028235e38, -32768]


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 1), (np.float32, 500)])
def test_a_code_is_an_error_that_either_option_settles(code, dtype, count):
    values = np.r_[WARM, [code] * count].astype(dtype)
    with pytest.raises(DataError, match=r"row 201.* na=.* not_na=") as caught:
        as_table(values).numbers("x")
    advised = re.search(r" na=(\S+)", str(caught.value))[1]
    assert float(advised) == code
    assert np.isnan(as_table(values, na=advised).numbers("x")).sum() == count
    assert_array_equal(as_table(values, not_na=code).numbers("x"), values)


@pytest.mark.parametrize("extra", [[], ["<2"]])
def test_two_codes_in_a_file(from_file, extra):
    rows = [["y"], *([y] for y in [*WARM.tolist(), "-9999.0", -999, *extra])]
    with pytest.raises(DataError, match="na=-9999 "):
        from_file(rows).bounds("y")
    with pytest.raises(DataError, match="na=-999 "):
        from_file(rows, na=-9999).bounds("y")
    assert from_file(rows, na=-9999, not_na=-999).bounds("y")[0][201] == -999


@pytest.mark.parametrize(
    ("others", "code"),
    [
        (RANDOM.integers(1, 6, 60), 99),
        (RANDOM.integers(0, 360, 200), 999),
        (RANDOM.lognormal(8, 1, 100), -999),
        (RANDOM.exponential(8, 300).round() * RANDOM.integers(0, 2, 300), 9999),
        ([1.2, 1.5, 1.1], -9999),
    ],
)
def test_codes_among_other_shapes_of_data(others, code):
    with pytest.raises(DataError, match="looks like a code"):
        as_table(np.r_[others, code]).numbers("x")


@pytest.mark.parametrize("top", [99, 999, 9999, -99, -999])
def test_the_extreme_of_a_heavy_tail_is_seldom_refused(top):
    """Scale each sample so that its extreme is the code. The stated rate is 1% for three digits and 5% for four."""
    draws = np.random.default_rng(1)
    refused = 0
    for _ in range(100):
        for values in draws.standard_cauchy(100), draws.standard_t(3, 30), draws.lognormal(0, 2, 50):
            at = np.abs(values).argmax()
            values *= top / values[at]
            values[at] = top
            try:
                as_table(values).numbers("x")
            except DataError:
                refused += 1
    expected = 300 * (0.05 if top == 9999 else 0.01)
    assert refused <= expected + 3 * np.sqrt(expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_screen_for_many_series_passes_every_code_and_little_else(dtype):
    digits = [*range(1, 1000), 6999, 7999, 99925, 32767, 32768, 65535, 2147483647, 2147483648, 4294967295]
    digits += [digit * count + last for digit in "6789" for count in range(3, 10) for last in "56789"]
    typed = [float(f"{sign}{x}e{power}") for x in digits for power in range(-10, 13) for sign in "+-"]
    values = np.array(typed, dtype)
    codes = values[[_looks_like_code(float(x)) for x in values]]
    assert len(codes) > 1000
    assert may_be_codes(codes).all()
    assert may_be_codes(np.linspace(66, 1000, 9973, dtype=dtype)).mean() < 0.01


def test_the_whole_column_decides():
    wide = as_table(np.r_[1, 2, 3, 2, 999, np.arange(0, 990, 10)])
    assert wide.take(range(5)).numbers("x")[-1] == 999
    coded = as_table(np.r_[WARM, -9999])
    assert_array_equal(coded.take(range(200)).numbers("x"), WARM)
    with pytest.raises(DataError, match="looks like a code"):
        coded.take([200]).numbers("x")


def test_trusted_values_are_not_checked():
    assert trusted_table({"x": np.r_[WARM, -9999]}).numbers("x")[-1] == -9999


def test_labels_and_unused_columns_are_not_checked():
    data = {"y": WARM, "g": [1, 2, 3, 9999] * 50, "unused": np.r_[WARM[1:], -9999]}
    assert len(th.fit(data, "y ~ normal", by="g")) == 4
    assert th.fit(data, "y ~ C(g)").n == 200


def test_a_code_that_was_kept_is_kept_in_a_saved_result(tmp_path):
    th.fit(np.r_[WARM, -9999], "normal", not_na=-9999).save(tmp_path / "kept.thetahat")
    assert th.load(tmp_path / "kept.thetahat").n == 201


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        (np.linspace(18, 89, 24).round(), [999]),
        (np.linspace(-11, 21, 24), [-99.99]),
        ([1, 2, 3, 4, 5] * 10, [77, 88, 99]),
        ([1, 2, 3, 4, 5] * 10, [98, 99]),
        (WARM, [-7999]),
        ([9.99, 19.99, 49.99] * 9, [9999]),
    ],
)
def test_codes_in_small_samples_and_behind_other_codes(others, codes):
    with pytest.raises(DataError, match="looks like a code"):
        as_table(np.r_[others, codes]).numbers("x")


@pytest.mark.parametrize(
    "values", [[9.99, 29.99, 99.99] * 30, [19, 29, 39, 49, 99] * 30, 10.0 ** np.arange(24), [2e15, 5e15, 1e18] * 30]
)
def test_prices_and_powers_of_ten_are_data(values):
    assert_array_equal(as_table(values).numbers("x"), values)


@pytest.mark.parametrize("extra", [[], ["1,000.5"]])
def test_a_condition_may_see_codes_that_other_uses_refuse(from_file, extra):
    table = from_file([["y", "g"], *([y, "a"] for y in [-9999, *WARM.tolist(), *extra])], decimal=".")
    kept = table.trusting().numbers("y") != -9999
    assert_array_equal(table.take(kept).numbers("y")[:200], WARM)
    with pytest.raises(DataError, match="looks like a code"):
        table.numbers("y")


def test_a_condition_may_leave_a_code_out_but_not_keep_it():
    kept = np.linspace(3, 12, 40)
    data = {"t": np.r_[kept, -9999, -9999]}
    assert th.fit(data, "t ~ normal", where="t != -9999").params["loc"] == pytest.approx(kept.mean())
    with pytest.raises(th.DataError, match="-9999"):
        th.fit(data, "t ~ normal", where="t < 15")
