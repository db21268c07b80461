"""A forecast for a time is for that time, however many steps ahead it lies."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import thetahat as th

RNG = np.random.default_rng(0)
T = np.arange(200)
Y = signal.lfilter([1], [1, -0.8], 0.02 * T + RNG.normal(size=200))
X = RNG.normal(size=200)


def test_ten_steps_ahead_have_the_ten_step_mean_and_spread():
    fit = th.fit({"t": T, "y": Y}, "y ~ normal(c + a*lag(y) + b*t, sd)", seed=0)
    c, a, b, sd = (fit.params[name] for name in ("c", "a", "b", "sd"))
    means = [Y[-1]]
    for t in range(200, 210):
        means.append(c + a * means[-1] + b * t)
    found = fit.predict({"t": [209, 50, 202, 209]}, "observation")
    assert found["estimate"].tolist() == pytest.approx([means[10], c + a * Y[49] + b * 50, means[3], means[10]])
    spread = np.hypot(sd * np.sqrt((a ** (2 * np.arange(10))).sum()), fit.predict({"t": [209]})["se"][0])
    assert found["se"][0] == pytest.approx(spread, rel=0.04)
    np.testing.assert_allclose(fit.predict({"t": [7, 3]}), fit.predict().iloc[[7, 3]])
    assert fit.predict(10)["estimate"].tolist() == pytest.approx(means[1:])


@pytest.mark.parametrize(
    "times",
    [
        np.arange(1800, 2020),
        np.round(2000 + np.arange(220) / 12, 2),
        pd.date_range("2001-01-31", periods=220, freq="ME"),
        pd.bdate_range("2021-01-01", periods=220).strftime("%d/%m/%Y"),
        pd.date_range("2021-10-29", periods=220, freq="h", tz="America/New_York"),
    ],
)
@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(m, sd); m = c + a*lag(y) + b*lag(e); e = y - m",
        "y ~ normal(a*lag(y), sqrt(h)); h = w + 0.01*lag(y)^2 + 0.5*lag(h); initial(h) = 1",
    ],
)
def test_a_time_that_is_not_in_the_model_counts_the_steps(times, text):
    fit = th.fit({"when": times[:200], "y": Y}, text, seed=0)
    found = fit.predict({"when": times[[209, 200, 204]]}, "observation")
    np.testing.assert_allclose(found, fit.predict(10, "observation").iloc[[9, 0, 4]])


def test_each_series_of_a_panel_goes_on_from_its_own_end(tmp_path):
    first = T < 120
    data = {"year": np.where(first, T, T - 100), "id": np.where(first, "a", "b"), "size": 1 + first, "y": Y}
    fit = th.fit(data, "y ~ normal(c*size + a*lag(y), sd)", series="id", seed=0)
    c, a = fit.params["c"], fit.params["a"]
    exact = [a**k * last + c * size * (1 - a**k) / (1 - a) for k, last, size in ((23, Y[-1], 1), (3, Y[119], 2))]
    new = {"year": 122, "id": ["b", "a"], "size": [1, 2]}
    for each in (fit, th.load(fit.save(tmp_path / "fit.thetahat"))):
        assert each.predict(new)["estimate"].tolist() == pytest.approx(exact)


def test_a_series_of_its_own_keeps_to_its_times():
    fit = th.fit({"t": T, "y": Y}, "y ~ normal(a*lag(y), sd)", seed=0)
    a = fit.params["a"]
    found = fit.predict({"t": [12, 1, 0, 7, 8], "y": [None, 2, 1, 3, 4]})["estimate"]
    np.testing.assert_allclose(found, [4 * a**4, a, np.nan, np.nan, 3 * a])


def test_results_keep_the_order_of_rows_whose_dates_run_backwards(tmp_path):
    days = pd.date_range("2021-01-01", periods=203)
    fit = th.fit({"day": days[199::-1], "y": Y[::-1]}, "y ~ normal(a*lag(y), sd)", seed=0)
    a = fit.params["a"]
    for each in (fit, th.load(fit.save(tmp_path / "fit.thetahat"))):
        np.testing.assert_allclose(each.predict()["estimate"], [*(a * Y[-2::-1]), np.nan])
        assert each.predict({"day": days[-1:]})["estimate"][0] == pytest.approx(a**3 * Y[-1])
        assert (each.predictive(draws=3)["y"][:, -1] == Y[0]).all()


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"t": [209], "x": 0}, "'t' is 209 at row 1, .* 'x' is unknown"),
        ({"t": [200, 202], "x": 0}, "'t' is 202 at row 2, .* 'x' is unknown"),
        ({"t": [200.5], "x": 0}, "none of the times"),
        ({"t": [200, 200], "x": [0, 1]}, "other values of 'x'"),
        ({"t": [50], "x": 0}, "among the fitted rows"),
        ({"t": [-3], "x": 0}, "no fitted row"),
        ({"t": [1e9], "x": 0}, "at most 10,000"),
    ],
)
@pytest.mark.parametrize("text", ["y ~ lag(y) + x", "y ~ lag(x) + t"])
def test_steps_that_cannot_be_filled_in_are_refused(new, words, text):
    with pytest.raises(th.DataError, match=words):
        th.fit({"t": T, "y": Y, "x": X}, text).predict(new)


def test_a_time_that_counts_no_steps_is_refused():
    with pytest.raises(th.DataError, match="fitted data have no 't'"):
        th.fit({"y": Y}, "y ~ lag(y)").predict({"t": [209]})
    t = RNG.exponential(size=200).cumsum()
    fit = th.fit({"t": t, "y": Y}, "y ~ lag(y) + t")
    assert len(fit.predict({"t": t[-1] + np.array([0.4, 2])})) == 2
    with pytest.raises(th.DataError, match="cannot be the next row"):
        fit.predict({"t": [t[-1] + 50]})


def test_a_diffusion_takes_times_in_any_order():
    fit = th.fit({"t": T, "x": Y}, "d(x) = k*(m - x)*d(t) + s*d(W)", seed=0)
    k, m = fit.params["k"], fit.params["m"]
    exact = m + (Y[[199, 49, 199, 199]] - m) * np.exp(-k * np.array([10, 1, 0.5, 10]))
    assert fit.predict({"t": [209, 50, 199.5, 209]})["estimate"].tolist() == pytest.approx(exact)


def berlin(start, step="h", periods=230):
    return pd.date_range(start, periods=periods, freq=step, tz="Europe/Berlin")


ZONED = {
    "spring ahead": berlin("2021-03-19 14:00"),
    "spring within": berlin("2021-03-25", "15min", 400)[170:],
    "autumn ahead": berlin("2021-10-22 14:00"),
    "autumn within": berlin("2021-10-28"),
    "no change": berlin("2021-06-01"),
    "days": berlin("2021-04-10", "D"),
    "days in Tokyo": pd.bdate_range("2021-01-01", periods=230, tz="Asia/Tokyo"),
    "months": berlin("2001-01-01", "MS"),
    "opening hours": berlin("2021-02-22 09:00", "bh"),
}


@pytest.mark.parametrize("name", ZONED)
def test_a_change_of_the_clocks_is_neither_a_gap_nor_a_step(name, tmp_path):
    times = ZONED[name]
    fit = th.fit(pd.DataFrame({"when": times[:200], "y": Y}), "y ~ normal(c + a*lag(y), sd)", seed=0)
    a, c = np.polyfit(Y[:-1], Y[1:], 1)
    assert fit.params["a"] == pytest.approx(a)
    exact, time = pytest.approx(a**12 * Y[-1] + c * (1 - a**12) / (1 - a), rel=1e-5), times[[211]]
    for asked in time, time.tz_convert("UTC"), time.tz_localize(None), time.astype(str):
        assert fit.predict({"when": asked})["estimate"][0] == exact
    assert th.load(fit.save(tmp_path / "fit.thetahat")).predict({"when": time})["estimate"][0] == exact


def test_times_written_with_offsets_need_one_in_a_forecast():
    times = ZONED["spring ahead"]
    fit = th.fit({"when": times[:200].astype(str), "y": Y}, "y ~ lag(y)", seed=0)
    np.testing.assert_allclose(fit.predict({"when": times[[211]].tz_convert("UTC")}), fit.predict(12).iloc[[11]])
    with pytest.raises(th.DataError, match="offset from UTC"):
        fit.predict({"when": times[[211]].tz_localize(None)})
