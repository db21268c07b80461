"""The length of a record, as return levels use it, against the count of its seasons or its days."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th


def daily(seed=1, years=20):
    days = pd.date_range("1990-01-01", f"{1989 + years}-12-31")
    rain = np.random.default_rng(seed).gamma(0.8, 8, len(days))
    return pd.DataFrame({"date": days, "year": days.year, "month": days.month, "rain": rain, "n": 1})


RAIN, SUMMER = daily(), "month >= 6 and month <= 8"
STATIONS = pd.concat([RAIN.assign(station="A"), daily(2, 10).assign(station="B")]).sort_values(["date", "station"])
OUTAGES = RAIN[~(RAIN.date.between("1995-03-01", "1995-09-30") | RAIN.date.between("2002-01-01", "2002-04-15"))]
PATCHY = RAIN[np.random.default_rng(3).random(len(RAIN)) > 0.03]
MONTHLY = RAIN[RAIN.date.dt.day == 1]
CASES = {
    "a season of one station": (STATIONS, f'station == "A" and {SUMMER}', 20),
    "a season of two stations": (STATIONS, SUMMER, 30),
    "one station": (STATIONS, 'station == "A"', 20),
    "two summers": (RAIN, f"year >= 2008 and {SUMMER}", 2),
    "two months": (RAIN, "month == 3 or month == 10", 20),
    "winters": (RAIN, "month == 12 or month <= 2", 20),
    "some years of a season": (RAIN, "month == 7 and (year < 1995 or year >= 2005)", 10),
    "a season beside outages": (OUTAGES, "month == 11", 20),
    "a season in an outage": (OUTAGES, "month == 7", 19),
    "outages": (OUTAGES, None, len(OUTAGES) / 365.25),
    "absent days": (PATCHY, "month == 7", (PATCHY.month == 7).sum() / 31),
    "a file of summers": (RAIN.query(SUMMER), None, 20),
    "a year and a half with an outage": (RAIN.iloc[np.r_[:210, 300:540]], None, 450 / 365.25),
}


def years_of(fit, values, threshold=0):
    """The length of record that an exponential return level implies."""
    excess = values[values > threshold] - threshold
    return 50 * len(excess) / np.exp((float(fit.return_level(50)) - threshold) / excess.mean())


def fitted(data, where, **options):
    fit = th.fit(data, "rain ~ exponential", where=where, **{"per_year": 365.25, **options})
    return years_of(fit, (data.query(where) if where else data).rain)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_dates_give_the_length_of_the_record(case, as_text):
    data, where, years = CASES[case]
    data = data.assign(date=data.date.dt.strftime("%d/%m/%Y")) if as_text else data
    assert fitted(data, where) == pytest.approx(years, rel=0.005)


@pytest.mark.parametrize("case", ["one station", "two summers", "winters", "a season beside outages", "absent days"])
def test_the_order_of_the_rows_stands_in_for_dates(case):
    data, where, years = CASES[case]
    # With no dates, nothing shows that 3% of the days are absent.
    assert fitted(data.drop(columns="date"), where) == pytest.approx(years, rel=0.04 if data is PATCHY else 0.005)


@pytest.mark.parametrize("columns", [["date", "month", "rain", "n"], ["month", "rain", "n"]])
def test_counted_rows_have_seasons_too(columns):
    assert fitted(RAIN[columns], "month == 7", counts="n") == pytest.approx(20)


def test_one_month_of_monthly_values_spans_every_year():
    assert fitted(MONTHLY, "month == 7", per_year=12) == pytest.approx(20)
    assert th.fit(MONTHLY, "rain ~ exponential", per_year=12, by="month").table["years"].tolist() == pytest.approx(
        [20] * 12
    )


def test_every_twelfth_row_with_no_dates_may_be_a_month_or_a_station():
    with pytest.raises(th.DataError, match="years="):
        fitted(MONTHLY[["month", "rain"]], "month == 7", per_year=12)


def test_groups_are_measured_by_their_dates():
    fits = th.fit(STATIONS, "rain ~ exponential", per_year=365.25, by="station", where=SUMMER)
    assert fits.table["years"].tolist() == pytest.approx([20, 10])


@pytest.mark.parametrize("seed", range(10))
def test_a_list_of_events_is_no_season(seed):
    events = RAIN.sample(40 * (seed + 1), random_state=seed).sort_index()
    assert fitted(events, None, per_year=len(events) / 20) == pytest.approx(20)


@pytest.mark.parametrize("share", [0.03, 0.3, 0.6])
@pytest.mark.parametrize("where", ["kind == 1", f"kind == 1 and {SUMMER}"])
def test_dates_do_not_settle_scattered_rows(where, share):
    with pytest.raises(th.DataError, match="years="):
        fitted(RAIN.assign(kind=1 * (np.random.default_rng(0).random(len(RAIN)) < share)), where)


def test_empty_years_are_not_counted():
    data = RAIN.assign(rain=RAIN.rain.mask(RAIN.year.between(1996, 2000)))
    fit = th.fit(data, "rain ~ exponential", threshold=20, per_year=365.25, missing="drop")
    assert "span 15 years" in fit.notes[0] and years_of(fit, data.rain, 20) == pytest.approx(15, rel=1e-3)
