"""Which rows count: `where=` on empty cells, several responses, censored cells, and the length of a record."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import thetahat as th

RNG = np.random.default_rng(13)
Y = RNG.normal(50, 10, 40)
YEARS = {"year": np.r_[np.arange(1940, 1970.0), [np.nan] * 10], "site": ["a"] * 30 + ["b"] * 10, "y": Y}


@pytest.mark.parametrize("where", ["year >= 1950", "not year < 1950", "year != 1945", 'year > 1950 or site == "c0"'])
@pytest.mark.parametrize("by", [None, "site"])
def test_where_refuses_an_empty_cell_that_decides_a_row(where, by):
    data = YEARS | {"site": ["c0", *YEARS["site"][1:]]}
    with pytest.raises(th.DataError, match=r"10 of 40 values of 'year' are missing.*missing=\"drop\""):
        th.fit(data, "y ~ normal", where=where, by=by)


def test_where_drops_undecided_rows_when_asked_and_says_so():
    fit = th.fit(YEARS, "y ~ normal", where="not year < 1950", missing="drop")
    assert fit.params["loc"] == pytest.approx(Y[10:30].mean())
    assert any("10 of the others" in note for note in fit.notes)


def test_where_ignores_an_empty_cell_that_decides_nothing():
    assert th.fit(YEARS, "y ~ normal", where='site == "a" and year >= 1950').n == 20


def with_gaps(values, gaps):
    return np.where(np.isin(np.arange(len(values)), gaps), np.nan, values)


def two_experiments():
    """Two lines of different lengths, side by side as in a spreadsheet."""
    rng = np.random.default_rng(3)
    x, z = rng.uniform(1, 5, (2, 30))
    u, v = 2 * x + rng.normal(0, 1, 30), 1 + 2 * z + rng.normal(0, 1, 30)
    return pd.DataFrame(
        {"x": with_gaps(x, range(18, 30)), "u": with_gaps(u, [2, *range(18, 30)]), "z": z, "v": with_gaps(v, [2, 5, 7])}
    )


@pytest.mark.parametrize("method", ["mle", "least_squares", "map"])
def test_a_row_counts_for_the_responses_that_it_has(method, tmp_path):
    data = two_experiments()
    first, second = data.dropna(subset=["u"]), data.dropna(subset=["v"])
    design = np.r_[np.c_[0 * first.x, first.x], np.c_[1 + 0 * second.z, second.z]]
    right = np.linalg.lstsq(design, np.r_[first.u, second.v])[0]
    priors = {"a": "flat", "b": "flat", "sd": "flat"} if method == "map" else None
    fit = th.fit(data, "u ~ normal(b*x, sd); v ~ normal(a + b*z, sd)", missing="drop", method=method, priors=priors)
    assert [fit.params["a"], fit.params["b"]] == pytest.approx(right, rel=1e-6)
    assert any("'u' has 17 of the 29 rows" in note for note in fit.notes)
    assert th.load(fit.save(tmp_path / "fit.thetahat")).params == fit.params


def test_each_response_of_any_family_keeps_its_own_rows():
    rng = np.random.default_rng(4)
    data = {
        "n": with_gaps(np.full(60, 12.0), range(20)),
        "k": with_gaps(rng.binomial(12, 0.3, 60), range(25)),
        "t": with_gaps(rng.exponential(5, 60), range(40, 60)),
        "failed": with_gaps(rng.random(60) < 0.7, range(40, 60)),
        "g": ["a", "b"] * 30,
    }
    model, frame = "k ~ binomial(n=n, p=p); survival(t, failed) ~ exponential(rate=rate)", pd.DataFrame(data)

    def right(rows):
        return [rows.k.mean() / 12, rows.failed.sum() / rows.t.sum()]

    assert list(th.fit(data, model, missing="drop").params.values()) == pytest.approx(right(frame))
    table = th.fit(data, model, missing="drop", by="g").table
    assert table.loc["b", ["p", "rate"]].tolist() == pytest.approx(right(frame[frame.g == "b"]))


def lead():
    x = np.random.default_rng(5).lognormal(0, 1, 80).round(2)
    cells = ["<0.5" if each < 0.5 else ">4" if each > 4 else str(each) for each in x]
    exact, below, above = x[(x >= 0.5) & (x <= 4)], (x < 0.5).sum(), (x > 4).sum()

    def loss(point):
        law = stats.lognorm(np.exp(point[1]), scale=np.exp(point[0]))
        return -(law.logpdf(exact).sum() + below * law.logcdf(0.5) + above * law.logsf(4))

    found = optimize.minimize(loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12})
    return cells, found.x[0], np.exp(found.x[1]), -found.fun


@pytest.mark.parametrize(
    ("model", "sign"),
    [("lognormal", 1), ("log(lead) ~ normal", 1), ("log(1/lead) ~ normal", -1), ("1/lead ~ lognormal", -1)],
)
def test_cells_with_a_limit_are_fitted_as_censored(model, sign, tmp_path):
    cells, location, scale, loglik = lead()
    (path := tmp_path / "lead.csv").write_text("\n".join(["lead", *cells]))
    fit = th.fit(path, model)
    assert [*fit.params.values(), fit.loglik] == pytest.approx([sign * location, scale, loglik], abs=1e-6)
    assert any("censored" in note for note in fit.notes)
    again = th.load(fit.save(tmp_path / "fit.thetahat"))
    assert tuple(again.quantile(0.9)) == pytest.approx(tuple(fit.quantile(0.9)))


def test_censored_cells_by_group(tmp_path):
    cells, location, _, _ = lead()
    fits = th.fit({"lead": cells * 2, "g": ["a"] * 80 + ["b"] * 80}, "lead ~ lognormal", by="g")
    assert fits.table["meanlog"].tolist() == pytest.approx([location] * 2, abs=1e-6)
    assert th.load(fits.save(tmp_path / "fits.thetahat"))["b"].params == pytest.approx(fits["b"].params)


@pytest.mark.parametrize(("cell", "most"), [("<5", 4), ("<=5", 5)])
def test_a_suppressed_count_excludes_its_limit(cell, most):
    counts = np.random.default_rng(6).poisson(6, 60)
    exact = counts[counts > most]
    found = optimize.minimize_scalar(
        lambda rate: -stats.poisson.logpmf(exact, rate).sum() - (60 - len(exact)) * stats.poisson.logcdf(most, rate),
        bounds=(1, 20),
        options={"xatol": 1e-9},
    )
    fit = th.fit({"k": [str(k) if k > most else cell for k in counts]}, "poisson")
    assert fit.params["rate"] == pytest.approx(found.x, rel=1e-6)


@pytest.mark.parametrize(
    "model", ["y ~ normal(a*lead, sd)", "y ~ lead", "(lead > 1) ~ bernoulli", "(lead - 2)^2 ~ gamma"]
)
def test_censored_cells_are_refused_where_they_would_pass_for_exact(model):
    with pytest.raises(th.DataError, match="censored"):
        th.fit({"lead": lead()[0], "y": np.arange(80.0)}, model)


@pytest.mark.parametrize("transform", ["log10({})", "log({}/100)"])
def test_a_lower_bound_of_zero_is_an_open_end(transform):
    x = np.random.default_rng(7).lognormal(5, 1, 50)
    data = {"lower": np.where(x < 80, 0, x), "upper": np.maximum(x, 80)}
    model = f"between({transform.format('lower')}, {transform.format('upper')}) ~ normal"
    assert th.fit(data, model).loglik == pytest.approx(th.fit(data, "between(lower, upper) ~ lognormal").loglik)


@pytest.fixture(scope="module")
def rain():
    rng, dates = np.random.default_rng(8), pd.date_range("1980-01-01", "1999-12-31")
    wet = rng.random(len(dates)) < 0.3
    return pd.DataFrame(
        {"rain": wet * rng.exponential(10, len(dates)), "wet": 1 * wet, "year": dates.year, "month": dates.month}
    )


def level_by_hand(peaks, years):
    return 20 + (peaks - 20).mean() * np.log(100 * len(peaks) / years)


@pytest.mark.parametrize(
    ("where", "years"),
    [
        ("rain > 0", 20),
        ("year >= 1990", 10),
        ("year >= 1990 and rain > 1", 10),
        ("year < 1985 or year >= 1995", 10),
        ("month >= 6 and month <= 8", 20),
        ("(month == 12 or month <= 2) and rain > 0", 20),
        ("month != 2", 20),
    ],
)
def test_the_rate_of_peaks_follows_the_record_that_is_left(rain, where, years):
    peaks = rain.query(where).query("rain > 20").rain
    fit = th.fit(rain, "rain ~ exponential", threshold=20, per_year=365.25, where=where)
    assert float(fit.return_level(100)) == pytest.approx(level_by_hand(peaks, years), rel=2e-4)


def test_a_season_may_count_its_own_rows_in_a_year(rain):
    where = "month >= 6 and month <= 8"
    fit = th.fit(rain, "rain ~ exponential", threshold=20, per_year=92, where=where)
    assert float(fit.return_level(100)) == pytest.approx(level_by_hand(rain.query(where).query("rain > 20").rain, 20))


def test_scattered_rows_need_the_length_of_their_record(rain, tmp_path):
    with pytest.raises(th.DataError, match="years="):
        th.fit(rain, "rain ~ exponential", threshold=20, per_year=365.25, where="wet == 1")
    fit = th.fit(rain, "rain ~ exponential", threshold=20, years=20, where="wet == 1")
    for each in fit, th.load(fit.save(tmp_path / "fit.thetahat")):
        assert float(each.return_level(100)) == pytest.approx(level_by_hand(rain.rain[rain.rain > 20], 20))


def test_wet_days_keep_their_rate_without_a_threshold(rain, tmp_path):
    fit, wet = th.fit(rain, "rain ~ exponential", per_year=365.25, where="rain > 0"), rain.rain[rain.rain > 0]
    for each in fit, th.load(fit.save(tmp_path / "fit.thetahat")):
        assert float(each.return_level(100)) == pytest.approx(wet.mean() * np.log(100 * len(wet) / 20))


def test_months_share_one_record_and_stations_have_their_own(rain):
    by_month = th.fit(rain, "rain ~ exponential", threshold=20, per_year=365.25, by="month").return_level(100)
    assert by_month["estimate"].iloc[6] == pytest.approx(level_by_hand(rain.query("month == 7 and rain > 20").rain, 20))
    stations = pd.concat([rain.assign(station=k) for k in "abc"]).sort_index(kind="stable")
    levels = th.fit(stations, "rain ~ exponential", threshold=20, per_year=365.25, by="station", where="rain > 0")
    assert levels.return_level(100)["estimate"].tolist() == pytest.approx(
        [level_by_hand(rain.rain[rain.rain > 20], 20)] * 3
    )


def test_stations_listed_in_any_order_within_a_day_have_their_own_records(rain):
    days = rain.iloc[:3000]
    stations = pd.concat([days.assign(station=k) for k in "abcde"]).sample(frac=1, random_state=1)
    fits = th.fit(stations.sort_index(kind="stable"), "rain ~ exponential", threshold=20, per_year=365, by="station")
    right = level_by_hand(days.rain[days.rain > 20], 3000 / 365)
    assert fits.return_level(100)["estimate"].tolist() == pytest.approx([right] * 5)


def test_a_named_index_is_not_the_column_that_a_bare_family_means():
    frame = pd.DataFrame({"y": Y, "x": Y % 3}, index=pd.RangeIndex(1980, 2020, name="year"))
    assert th.fit(frame[["y"]], "normal").params["loc"] == pytest.approx(Y.mean())
    assert list(th.fit(frame, "y ~ .").params) == ["coef[Intercept]", "coef[x]", "scale"]


def test_a_test_of_fit_sees_only_the_rows_that_each_response_has():
    data = two_experiments()
    fit = th.fit(data, "u ~ normal(b*x, sd); v ~ normal(a + b*z, sd)", missing="drop", seed=1)
    b, sd, a = (fit.params[name] for name in ("b", "sd", "a"))
    residuals = pd.concat([data.u - b * data.x, data.v - a - b * data.z]).dropna() / sd
    assert next(iter(fit.gof(resamples=19).values())).statistic == pytest.approx(
        stats.kstest(residuals, "norm").statistic
    )


@pytest.mark.parametrize("cell", [">5", "<7"])
def test_a_cell_that_may_or_may_not_be_a_peak_is_refused(cell):
    with pytest.raises(th.DataError, match="across the threshold"):
        th.fit([cell, "7", "8", "9", "6.5", "11", "2"], "exponential", threshold=6)
