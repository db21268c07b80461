"""Dates as covariates, and extremes that are chosen by their times."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th

DATES = pd.date_range("1980-07-01", "2009-12-31")
RAIN = pd.DataFrame({"date": DATES, "mm": np.random.default_rng(3).exponential(4, len(DATES))})


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
def test_a_date_is_a_number_in_the_stated_unit(form, tmp_path):
    rows = RAIN[::37].assign(day=(DATES[::37] - pd.Timestamp("2000-01-01")).days)
    fit = th.fit(
        rows.assign(date=rows["date"].dt.strftime(form)) if form else rows, 'mm ~ days(date, since="2000-01-01")'
    )
    truth = th.fit(rows, "mm ~ day")
    assert list(fit.params.values()) == pytest.approx(list(truth.params.values()))
    found = th.load(fit.save(tmp_path / "fit")).quantile(0.5, at={"date": "2000-02-03"})
    assert found.estimate == pytest.approx(truth.quantile(0.5, at={"day": 33}).estimate)


def test_dates_that_could_be_read_two_ways_or_not_at_all_are_refused():
    for dates, words in (
        (["03/01/20", "02/05/20", "04/02/20"], "could come first"),
        (["2020-01-01", "soon", "2020-03-01"], "not a date"),
    ):
        with pytest.raises(th.DataError, match=words):
            th.fit({"date": dates, "y": [1, 3, 2.0]}, "y ~ normal(a*years(date), 1)")


@pytest.mark.parametrize(("left", "pick"), [("mm", "max"), ("-mm", "min")])
def test_blocks_leave_out_an_incomplete_year(left, pick):
    fit = th.fit(RAIN, f"{left} ~ normal", time="date", block="year")
    truth = th.fit({"mm": RAIN.groupby(DATES.year)["mm"].agg(pick)[1:]}, f"{left} ~ normal")
    assert fit.params == pytest.approx(truth.params)
    assert "1980" in fit.notes[1]


def test_clusters_have_one_peak_each_and_the_record_gives_their_rate(tmp_path):
    fit = th.fit(RAIN.sample(frac=1, random_state=0), "genpareto", threshold=12, time="date", decluster="3d")
    high = RAIN[RAIN["mm"] > 12]
    peaks = high.groupby((high["date"].diff().dt.days > 3).cumsum())["mm"].max()
    truth = th.fit(peaks.to_numpy(), "genpareto", threshold=12, years=len(DATES) / 365.25).return_level(50)
    assert tuple(th.load(fit.save(tmp_path / "fit")).return_level(50)) == pytest.approx(tuple(truth), rel=1e-5)
    x, excess = fit.plot("threshold").axes[0].lines[0].get_data()
    assert excess[5] == pytest.approx(peaks[peaks > x[5]].mean() - x[5])


def test_a_list_of_events_spans_its_own_times():
    events = th.fit(RAIN[RAIN["mm"] > 10], "genpareto", threshold=12, time="date")
    whole = th.fit(RAIN, "genpareto", threshold=12, time="date")
    assert events.return_level(50).estimate == pytest.approx(whole.return_level(50).estimate, rel=1e-3)


def test_lags_start_afresh_after_a_gap_in_the_named_column():
    rows = {"y": RAIN["mm"][:60].to_numpy(), "visit": np.r_[:30, 50:80]}
    truth = th.fit({"y": rows["y"], "t": rows["visit"]}, "y ~ lag(y)")
    assert th.fit(rows, "y ~ lag(y)", time="visit").params == pytest.approx(truth.params)
    assert truth.params != pytest.approx(th.fit({"y": rows["y"]}, "y ~ lag(y)").params)


@pytest.mark.parametrize("rows", [RAIN[DATES.day_of_week < 5], RAIN[RAIN["mm"] > 0.3]], ids=["weekdays", "wet days"])
def test_short_breaks_are_part_of_the_record(rows):
    found, truth = (th.fit(rows, "genpareto", threshold=12, **how) for how in ({"time": "date"}, {"years": 29.5}))
    assert found.return_level(50).estimate == pytest.approx(truth.return_level(50).estimate, rel=1e-3)


def test_calendar_years_count_in_full_and_are_too_coarse_for_months():
    rows = RAIN.assign(year=DATES.year).query("1980 < year < 1986")
    assert "span 5 years" in th.fit(rows, "mm ~ genpareto", time="year", threshold=12).notes[0]
    for how in ({"block": "month"}, {"threshold": 12, "decluster": "3d"}):
        with pytest.raises(th.DataError, match="too coarse"):
            th.fit(rows, "mm ~ gumbel", time="year", **how)


@pytest.mark.parametrize(
    "how", [{"block": "year"}, {"threshold": 12}, {"threshold": 12, "years": 9, "decluster": "1d"}]
)
def test_several_stations_are_not_taken_for_one(how):
    with pytest.raises(th.DataError, match="several stations"):
        th.fit(pd.concat([RAIN, RAIN.assign(mm=RAIN["mm"][::-1].to_numpy())]), "mm ~ gumbel", time="date", **how)


def test_the_return_level_of_minima_is_a_low(tmp_path):
    fit = th.load(th.fit(RAIN.assign(z=-RAIN["mm"]), "-z ~ gumbel", time="date", block="year").save(tmp_path / "fit"))
    assert fit.return_level(100).estimate == pytest.approx(fit.quantile(0.01).estimate)
    periods, levels = fit.plot("return_level").axes[0].lines[-1].get_data()
    assert levels[-1] == pytest.approx(fit.return_level(periods[-1]).estimate)


def test_a_new_date_that_could_be_read_two_ways_is_refused():
    with pytest.raises(th.DataError, match="could come first"):
        th.fit(RAIN[::99], "mm ~ years(date)").predict({"date": ["01/02/2000"]})


def test_the_threshold_plot_follows_the_left_side_and_never_stops_a_report(tmp_path):
    fit = th.fit(RAIN.assign(z=-RAIN["mm"]), "-z ~ genpareto", threshold=12)
    x, excess = fit.plot("threshold").axes[0].lines[0].get_data()
    assert excess[5] == pytest.approx(RAIN["mm"][RAIN["mm"] > x[5]].mean() - x[5])
    rounded = th.fit(RAIN["mm"].clip(upper=30).round(), "exponential", threshold=12.5)
    assert rounded.report(tmp_path / "report.html").exists()
