"""Lags follow a column that is clearly the time: across its calendar, but never across a gap."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import thetahat as th

Y = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=200))
KEPT = ~np.isin(np.arange(200), [*range(31, 37), *range(88, 98), *range(150, 175)])
DAYS, MONTHS = pd.date_range("2021-02-20", periods=200), pd.date_range("2001-01-01", periods=200, freq="MS")
HOURS = pd.date_range("2021-11-03", periods=200, freq="h", tz="America/New_York")
CLOCKS = {
    "days": {"when": DAYS},
    "text": {"when": DAYS.strftime("%Y-%m-%d")},
    "day first": {"when": DAYS.strftime("%d/%m/%Y")},
    "month first": {"when": DAYS.strftime("%m/%d/%Y")},
    "month named": {"when": DAYS.strftime("%d %b %Y")},
    "categories": {"when": pd.Categorical(DAYS.strftime("%d/%m/%Y"))},
    "date objects": {"when": DAYS.date},
    "zoned days": {"when": DAYS.tz_localize("Europe/London")},
    "zoned hours": {"when": HOURS},
    "zoned text": {"when": HOURS.astype(str)},
    "months": {"when": MONTHS},
    "months, day first": {"when": MONTHS.strftime("%d.%m.%Y")},
    "month ends": {"when": pd.date_range("2001-01-01", periods=200, freq="BME")},
    "months as text": {"when": MONTHS.strftime("%Y-%m")},
    "quarters": {"when": pd.period_range("1960", periods=200, freq="Q")},
    "working days": {"when": pd.bdate_range("2021-01-01", periods=200)},
    "packed": {"date": DAYS.strftime("%Y%m%d").astype(int)},
    "parts": {"Year": MONTHS.year, "Month": MONTHS.month},
    "decimals": {"time": np.round(2000 + np.arange(200) / 12, 2)},
    "seconds": {"time_s": np.arange(200) * 0.1},
}


def slope(kept):
    pairs = kept[1:] & kept[:-1]
    return np.polyfit(Y[:-1][pairs], Y[1:][pairs], 1)[0]


def fitted(data, model="y ~ lag(y)", **options):
    fit = th.fit(data, model, **options)
    return fit, fit.params.get("coef[lag(y)]"), " ".join(fit.notes)


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_calendar_is_no_gap_but_missing_steps_are(clock):
    data = pd.DataFrame({"y": Y, **CLOCKS[clock]})
    fit, found, _ = fitted(data)
    assert found == pytest.approx(slope(np.ones(200, bool))) and len(fit.notes) == 1
    _, found, notes = fitted(data[KEPT])
    assert found == pytest.approx(slope(KEPT)) and f"{data.columns[1]!r} skips ahead" in notes and "3 gaps" in notes


@pytest.mark.parametrize("clock", ["days", "day first", "working days"])
@pytest.mark.parametrize("order", [np.arange(159)[::-1], np.random.default_rng(0).permutation(159)])
def test_lags_follow_dates_that_are_out_of_order(clock, order):
    _, found, notes = fitted(pd.DataFrame({"y": Y, **CLOCKS[clock]})[KEPT].iloc[order])
    assert found == pytest.approx(slope(KEPT)) and "'when' does not rise" in notes


@pytest.mark.parametrize("step", [1, -1])
def test_gaps_in_a_panel_and_dropped_rows_add_up(step, tmp_path):
    seen = np.arange(200) % 17 > 0
    data = pd.DataFrame(
        {"y": np.where(seen, Y, np.nan), "day": DAYS[np.arange(200) % 100], "id": np.arange(200) // 100}
    )
    fit, found, _ = fitted(data[KEPT].sort_values("day")[::step], series="id", missing="drop")
    pairs = (KEPT & seen)[1:] & (KEPT & seen)[:-1] & (np.arange(199) != 99)
    assert found == pytest.approx(np.polyfit(Y[:-1][pairs], Y[1:][pairs], 1)[0])
    assert th.load(fit.save(tmp_path / "fit.thetahat")).n == fit.n == pairs.sum()


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"when": pd.bdate_range("2021-01-01", periods=204).delete([11, 50, 51, 120])}, "holidays (3 here)"),
        ({"when": pd.date_range("2021-01-04 09:00", periods=200, freq="bh")}, "nights (24 here)"),
        ({"when": DAYS[0] + pd.to_timedelta(np.random.default_rng(0).integers(1, 30, 200).cumsum(), "D")}, "uneven"),
        ({"time": 2000 + np.arange(200) // 4 + (np.arange(200) % 4 + 1) / 10}, "skips ahead at row 5"),
        ({"record": np.r_[:100, 120:220]}, "skips ahead at row 101"),
    ],
)
def test_an_unclear_column_is_named_and_changes_nothing(columns, words):
    fit, _, notes = fitted({"y": Y, **columns})
    assert fit.n == 199 and words in notes and repr(*columns) in notes


@pytest.mark.parametrize("span", ["(t - lag(t))", "apart"])
def test_a_model_that_allows_for_the_step_keeps_its_rows(span):
    t = np.flatnonzero(KEPT)
    fit, *_ = fitted({"y": Y[KEPT], "t": t, "apart": np.diff(t, prepend=-1)}, f"y ~ normal(exp(-k*{span})*lag(y), sd)")
    assert fit.n == len(t) - 1


def test_numbers_that_follow_trading_days_make_no_gaps():
    days = pd.bdate_range("2021-01-01", periods=203).delete([11, 50, 120])
    for columns in ({"date": days, "day": days.day}, {"day": days.day}, {"day": days.day_of_year}):
        assert fitted({"y": Y, **columns})[0].n == 199


def test_only_the_model_and_not_a_comment_can_allow_for_the_steps():
    data = {"time": np.r_[0:50, 60:110], "y": np.random.default_rng(0).normal(size=100)}
    assert th.fit(data, "y ~ normal(a*lag(y), sd)  # not time - lag(time)").n == 98
    fit = th.fit(data, "y ~ normal(a*lag(y), sd*sqrt(gap)); gap = time - lag(time, 1)")
    y, weights = data["y"], 1 / np.diff(data["time"])
    assert fit.n == 99
    assert fit.params["a"] == pytest.approx((weights * y[1:]) @ y[:-1] / (weights @ y[:-1] ** 2))
