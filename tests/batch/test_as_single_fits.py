"""A batch says and does what the single fits of its series do, in memory, on Dask and once it is saved."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from batch.panels import gauges

import thetahat as th

PEAKS = {"threshold": 1.0, "per_year": 365.25}


def no_index(frame):
    return dd.from_pandas(frame, 3).clear_divisions()


def reloaded(result, folder):
    return th.load(result.save(folder / "result"))


@pytest.fixture(params=[pd.DataFrame, no_index])
def held(request):
    return request.param


@pytest.fixture(scope="module")
def days():
    rng, dates = np.random.default_rng(0), pd.date_range("2001-01-01", "2008-12-31")
    rain = rng.exponential(1, len(dates)) * (rng.random(len(dates)) < 0.4)
    return pd.DataFrame({"date": dates, "half": dates.month > 6, "rain": rain, "flag": "good"})


def exponential_level(rain, years, period):
    excesses = rain[rain > 1] - 1
    return 1 + excesses.mean() * np.log(period * len(excesses) / years)


def test_each_station_has_a_record_that_dry_days_do_not_shorten(days, held, tmp_path):
    frame = pd.concat([days.assign(site="long"), days[:1461].assign(site="short")], ignore_index=True)
    frame.loc[0, ["flag", "rain"]] = "bad", 0.0
    fits = th.fit(held(frame), "rain ~ exponential", by="site", where='rain > 0 and flag != "bad"', **PEAKS)
    expected = [exponential_level(days["rain"][1:], 8, 100), exponential_level(days["rain"][:1461], 4, 100)]
    for each in (fits, reloaded(fits, tmp_path)):
        assert list(each.table["years"]) == pytest.approx([8, 4], rel=1e-3)
        levels = each.return_level(100, kind="wald")
        assert list(levels["estimate"]) == pytest.approx(expected, rel=1e-3)
        assert "in years" in levels["note"]["short"]
    assert "4 to 7.997 years" in repr(fits)


def test_seasons_share_one_record(days, held, tmp_path):
    fits = th.fit(held(days), "rain ~ exponential", by="half", **PEAKS)
    expected = [exponential_level(rows["rain"], 8, 100) for _, rows in days.groupby("half")]
    for each in (fits, reloaded(fits, tmp_path)):
        assert list(each.return_level(100, kind="wald")["estimate"]) == pytest.approx(expected, rel=1e-6)


def test_lags_start_afresh_where_the_dates_skip(held, tmp_path):
    frame = gauges(2).sort_values("year", ignore_index=True).query("year != 1990")
    fits, alone = th.fit(held(frame), "flow ~ lag(flow)", by="gauge"), frame[frame["gauge"] == "g1"]
    assert reloaded(fits, tmp_path)["g1"].n == fits.table["n"]["g1"] == len(alone) - 2
    assert "'year' skips" in repr(fits)


def test_censored_cells_are_fitted_beside_a_series_with_a_bad_cell(held, tmp_path):
    frame = gauges(4).sort_values("gauge", ignore_index=True)
    frame["flow"] = frame["flow"].round(1).astype(str).mask((frame["flow"] < 95) & (frame["gauge"] == "g1"), "<95")
    frame.loc[len(frame) - 1, "flow"] = "1o2"
    fits = th.fit(held(frame), "flow ~ lognormal", by="gauge")
    assert list(fits.failures) == ["g3"]
    assert "censored" in fits.table["note"]["g1"]
    for label in ("g0", "g1"):
        alone = th.fit(frame[frame["gauge"] == label], "flow ~ lognormal")
        assert fits.params.loc[label].to_dict() == pytest.approx(alone.params, rel=1e-5)
        assert reloaded(fits, tmp_path)[label].quantile(0.1).lower == pytest.approx(alone.quantile(0.1).lower, rel=1e-4)


def test_a_bad_cell_does_not_spoil_the_saved_rows_of_other_series(tmp_path):
    frame = gauges(3).astype({"year": object})
    frame.loc[frame["gauge"].eq("g0").idxmax(), "year"] = "199o"
    fits = th.fit(frame, "flow ~ normal(a + b*year, sd)", by="gauge")
    pd.testing.assert_frame_equal(reloaded(fits, tmp_path).interval(kind="wald"), fits.interval(kind="wald"))


def test_rankings_show_the_notes_of_their_candidates_with_safe_labels():
    frame = pd.DataFrame({"g": "\x1b[31mred", "x": np.linspace(1, 2, 30)})
    rankings = th.rank(frame, ["normal", "student_t"], by="g")
    note = th.fit(frame["x"], "student_t").notes[0]
    assert note in rankings.table["note"].iloc[1]
    assert f"\\x1b[31mred: (student_t) {note}" in " ".join(repr(rankings).split())
    with pytest.raises(th.ModelError, match="level must be a number"):
        rankings.quantile(0.5, level="0.9")


@pytest.mark.parametrize("code", [888, 999, -9999])
def test_a_code_is_caught_although_another_series_is_larger(held, code, tmp_path):
    flows = np.random.default_rng(0).gamma(9, [[1], [1], [300]], (3, 30))
    flows[1, 4] = code
    frame = pd.DataFrame({"g": np.repeat([0, 1, 2], 30), "flow": flows.ravel()})
    for data, how in ((held(frame), {"by": "g"}), (flows, {"axis": 1})):
        fits = th.fit(data, "normal", **how)
        assert list(fits.failures) == [1]
        assert f"na={code}" in fits.failures[1]
        assert reloaded(fits, tmp_path)[0].quantile(0.5).estimate == pytest.approx(flows[0].mean())
        dropped = th.fit(data, "normal", na=code, missing="drop", **how).params["loc"][1]
        assert dropped == pytest.approx(np.delete(flows[1], 4).mean())
        assert th.fit(data, "normal", not_na=code, **how).params["loc"][1] == pytest.approx(flows[1].mean())


@pytest.mark.parametrize("labels", [["1.1", "1.10", "2"], ["F", "N", "T"]])
def test_labels_stay_as_written(held, labels, tmp_path):
    frame = pd.DataFrame({"plot": np.repeat(labels, 10), "y": np.arange(30.0)})
    for data in (held(frame), held(frame).set_index("plot")):
        fits = reloaded(th.fit(data, "normal", by="plot"), tmp_path)
        assert fits.params["loc"].to_dict() == pytest.approx(dict(zip(labels, [4.5, 14.5, 24.5], strict=True)))


def test_a_saved_condition_still_tells_its_labels_apart(tmp_path):
    frame = pd.DataFrame({"g": 1, "plot": ["1.1", "1.10", "1.10"] * 10, "y": np.arange(30.0)})
    frame.to_csv(path := tmp_path / "plots.csv", index=False)
    fits = th.fit(path, "y ~ exponential", by="g", threshold=-1, where='plot == "1.10"')
    assert reloaded(fits, tmp_path)[1].n == 20


def test_notes_on_the_file_are_the_whole_batchs(tmp_path):
    (path := tmp_path / "flows.csv").write_text(gauges(2).replace("g1", "Saône").to_csv(index=False), "cp1252")
    (note,) = th.fit(path, "flow ~ normal").notes
    assert reloaded(th.fit(path, "flow ~ normal", by="gauge"), tmp_path).notes == (note,)


def test_series_that_the_first_release_solved_together_keep_their_years():
    frame = gauges(3, (30, 31)).sort_values("gauge")
    expected = th.fit(frame, "flow ~ normal", by="gauge", per_year=2).return_level(10, kind="wald")["estimate"]
    batch = th.fit(frame, "flow ~ normal", by="gauge").batch
    old = th.Fits(replace(batch, job=replace(batch.job, rows=replace(batch.job.rows, per_year=2))))
    assert list(old.return_level(10, kind="wald")["estimate"]) == pytest.approx(list(expected))
