import numpy as np
import pytest
from dynamics.checks import assert_gradient_matches_differences, assert_recovers, bound, loglik
from scipy import optimize, stats

import thetahat as th

AR = "y ~ normal(c + a*lag(y), sd)"
ARMA = "y ~ normal(m, sd); m = c + phi*lag(y) + theta*lag(e); e = y - m"
GARCH = "y ~ normal(mu, sqrt(h)); h = w + a*lag(y - mu)^2 + b*lag(h); initial(h) = 1"
EXACT_ARMA = """
    y ~ normal(m, sd*sqrt(v))
    m = mu + phi*lag(y - mu) + theta*lag((y - m)/v)
    v = 1 + theta^2 - theta^2/lag(v)
    initial(m) = mu
    initial(v) = (1 + 2*phi*theta + theta^2)/(1 - phi^2)
"""


@pytest.fixture(scope="module")
def y():
    shocks, series = np.random.default_rng(0).normal(size=301), [2.0]
    for t in range(1, 300):
        series.append(1 + 0.6 * series[-1] + shocks[t] + 0.4 * shocks[t - 1])
    return np.array(series)


def regression(now, *others):
    return np.linalg.lstsq(np.column_stack([np.ones(len(now)), *others]), now)[0]


@pytest.mark.parametrize("text", ["y ~ normal(c + a*lag(y) + b*lag(y, 2) + g*x, sd)", "y ~ lag(y) + lag(y, 2) + x"])
def test_an_autoregression_is_a_regression_on_the_rows_that_have_their_lags(y, text):
    x = np.cos(np.arange(300))
    fit = th.fit({"y": y, "x": x}, text)
    assert fit.n == 298
    np.testing.assert_allclose(list(fit.params.values())[:4], regression(y[2:], y[1:-1], y[:-2], x[2:]), rtol=1e-8)


def test_interleaved_series_keep_their_own_lags(y):
    fit = th.fit({"y": y, "unit": ["a", "b", "c"] * 100}, AR, series="unit")
    np.testing.assert_allclose([fit.params["c"], fit.params["a"]], regression(y[3:], y[:-3]), rtol=1e-8)


@pytest.mark.parametrize("options", [{"missing": "drop"}, {"where": "keep == 1"}])
def test_a_lag_does_not_reach_across_rows_that_were_left_out(y, options, tmp_path):
    keep = np.arange(300) % 10 != 4
    fit = th.fit({"y": np.where(keep, y, np.nan), "keep": 1 * keep}, AR, **options)
    pairs = keep[1:] & keep[:-1]
    np.testing.assert_allclose([fit.params["c"], fit.params["a"]], regression(y[1:][pairs], y[:-1][pairs]), rtol=1e-8)
    assert "afresh after each of the 30 gaps" in str(fit)
    fit.save(tmp_path / "fit.thetahat")
    assert th.load(tmp_path / "fit.thetahat").n == fit.n == pairs.sum()


def test_groups_fitted_apart_do_not_join_rows_that_where_left_out(y):
    data = {"y": y, "unit": np.arange(300) // 150, "keep": 1 * (np.arange(300) % 10 != 4)}
    fits = th.fit(data, AR, by="unit", where="keep == 1")
    alone = th.fit({name: x[:150] for name, x in data.items()}, AR, where="keep == 1")
    assert next(iter(fits.values())).params == pytest.approx(alone.params)


@pytest.mark.parametrize(("name", "times"), [("day", np.arange(300).astype("datetime64[D]")), ("Year", np.arange(300))])
def test_rows_that_run_backwards_in_time_get_a_note(y, name, times):
    for step in (1, -1):
        notes = " ".join(th.fit({"y": y, name: times[::step]}, AR).solution.notes)
        assert (f"{name!r} does not rise" in notes) == (step < 0)


def test_exact_arma_matches_statsmodels(y):
    from statsmodels.tsa.arima.model import ARIMA

    theirs, fit = ARIMA(y, order=(1, 0, 1)).fit(), th.fit({"y": y}, EXACT_ARMA)
    ours = [fit.params["mu"], fit.params["phi"], fit.params["theta"], fit.params["sd"] ** 2]
    assert fit.loglik == pytest.approx(theirs.model.loglike(ours), abs=1e-6)
    assert fit.loglik >= theirs.llf - 1e-6
    np.testing.assert_allclose(ours, theirs.params, atol=1e-3)


def test_conditional_arma_minimises_the_filtered_residuals(y):
    from scipy.signal import lfilter

    best = optimize.least_squares(
        lambda p: lfilter([1], [1, p[2]], y[1:] - p[0] - p[1] * y[:-1]), [0, 0, 0], ftol=1e-14
    )
    fit = th.fit({"y": y}, ARMA, method="least_squares")
    np.testing.assert_allclose([fit.params[name] for name in ("c", "phi", "theta")], best.x, atol=1e-5)


def test_garch_likelihood_is_that_of_a_plain_loop(y):
    h = [1.0]
    for value in y[:-1]:
        h.append(0.3 + 0.2 * (value - 2) ** 2 + 0.7 * h[-1])
    found = loglik(bound({"y": y}, GARCH), {"mu": 2, "w": 0.3, "a": 0.2, "b": 0.7})
    assert found == pytest.approx(stats.norm.logpdf(y, 2, np.sqrt(h)).sum(), rel=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        GARCH,
        EXACT_ARMA,
        "y ~ normal(m, sqrt(h)); m = c[unit] + t1*lag(e) + t2*lag(e, 3); e = y - m; h = w + a*lag(e)^2 + b*lag(h);"
        "initial(h) = h0",
        "y ~ normal(c[unit] + a*lag(y - c[unit]), exp(g)); g = w + b*tanh(lag(g)); initial(g) = w",
    ],
)
def test_gradients_match_differences(y, text):
    model = bound({"y": y, "unit": np.arange(300) % 2}, text, series="unit")
    assert_gradient_matches_differences(model, {name: 0.2 + 0.02 * i for i, name in enumerate(model.names)})


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (ARMA, {"c": 50, "phi": 0.6, "theta": -0.9, "sd": 2}),
        (GARCH.replace("= 1", "= 1e-4"), {"mu": 1e-3, "w": 5e-6, "a": 0.1, "b": 0.85}),
        ("y ~ poisson(r); r = w + a*lag(y) + b*lag(r); initial(r) = 5", {"w": 1, "a": 0.3, "b": 0.5}),
        ("y ~ normal(a*lag(z), 1); z ~ normal(b*lag(z) + c*y, 1)", {"a": 0.4, "b": 0.3, "c": -0.5}),
    ],
)
def test_simulated_parameters_are_recovered(text, truth):
    assert_recovers(text, truth, n=2000)


def test_a_simulation_starts_where_it_is_told_or_else_in_its_steady_state():
    params = {"c": 100, "a": 0.9, "sd": 1e-9}
    np.testing.assert_allclose(th.simulate(f"{AR}; initial(y) = 0", params, n=3)["y"], [0, 100, 190])
    np.testing.assert_allclose(th.simulate(AR, params, n=3)["y"], 1000)


@pytest.mark.parametrize("text", [AR, "y ~ lag(y)"])
def test_a_forecast_has_the_textbook_mean_and_band(text):
    y = th.simulate(AR, {"c": 1, "a": 0.7, "sd": 2}, n=5000, seed=1)["y"].to_numpy()
    fit = th.fit({"y": y}, text, seed=1)
    c, a, sd = fit.params.values()
    steps = np.arange(1, 7)
    mean, spread = c / (1 - a) + a**steps * (y[-1] - c / (1 - a)), sd * np.sqrt((1 - a ** (2 * steps)) / (1 - a**2))
    forecast = fit.predict(6, "observation")
    np.testing.assert_allclose(forecast["estimate"], mean, rtol=1e-8)
    # A 2.5% quantile of 20,000 paths has a standard error of 0.019 sd.
    np.testing.assert_allclose((forecast["upper"] - mean) / spread, 1.96, atol=0.08)
    np.testing.assert_allclose((mean - forecast["lower"]) / spread, 1.96, atol=0.08)
    # The mean's own error, one step ahead, is the regression's; 500 vectors give it to 3%.
    step = np.array([1, y[-1]])
    assert fit.predict(1)["se"][0] == pytest.approx(np.sqrt(step @ np.asarray(fit.cov)[:2, :2] @ step), rel=0.13)


def test_rows_with_a_known_past_are_predicted_one_step_ahead(y):
    fit = th.fit({"y": y}, AR)
    c, a, _ = fit.params.values()
    np.testing.assert_allclose(fit.predict()["estimate"], [np.nan, *(c + a * y[:-1])])
    np.testing.assert_allclose(fit.predict({"y": [1, 2, None]})["estimate"], [np.nan, c + a, c + 2 * a])


def test_a_bootstrap_draws_whole_series(y):
    fit = th.fit({"y": y}, AR, seed=1)
    series = fit.predictive(draws=200)["y"]
    assert (series[:, 0] == y[0]).all()
    assert np.mean([regression(x[1:], x[:-1])[1] for x in series]) == pytest.approx(fit.params["a"], abs=0.025)
    assert fit.interval(kind="bootstrap").se["a"] == pytest.approx(fit.se["a"], rel=0.15)


def test_compare_sets_the_methods_that_apply_side_by_side(y):
    table = th.compare({"y": y}, ARMA, seed=1)
    for method in ("least_squares", "map", "mcmc"):
        assert table[method].params["phi"] == pytest.approx(
            table["mle"].params["phi"], abs=0.3 * table["mle"].se["phi"]
        )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GARCH.removesuffix("; initial(h) = 1"), {}, r"add initial\(h\)"),
        ("y ~ normal(a*lag(y, 0), sd)", {}, "positive whole number"),
        ("y ~ normal(lag(a), sd)", {}, "the same in every row"),
        ("y ~ normal(m, sd); m = a*m + lag(y); initial(m) = 0", {}, "a lag is missing"),
        (AR, {"counts": "unit"}, "rows repeat"),
        (AR, {"series": "unti"}, "unit"),
        (AR, {"where": "unit == 1"}, "series="),
        ("y ~ normal", {"series": "unit"}, "by="),
    ],
)
def test_slips_are_named(y, text, options, message):
    with pytest.raises(th.Error, match=message):
        th.fit({"y": y, "unit": 1 + np.arange(300) % 2}, text, **options)


def test_a_short_arma_is_fitted_where_its_filter_is_stable():
    """This sample was once fitted with theta = -1.38."""
    text = "y ~ normal(m, sd); m = c + phi*lag(y) + second*lag(y, 2) + theta*lag(e); e = y - m"
    data = th.simulate(text, {"c": 1, "phi": 0.4, "second": 0.2, "theta": 0.4, "sd": 1}, n=60, seed=13)
    assert abs(th.fit(data, text).params["theta"]) < 1


def test_a_residual_may_be_that_of_a_transform_and_no_row_predicts_itself():
    y = np.exp(np.random.default_rng(4).normal(0, 0.1, 90).cumsum())
    model = "{0} ~ normal(m, sd); m = lag({0}, 3) + a*lag(e); e = {0} - m"
    expected = th.fit({"z": np.log(y)}, model.format("z"))
    for start in ("", "; initial(m) = log(y)"):
        fit = th.fit({"y": y}, model.format("log(y)") + start)
        assert fit.n == 87
        assert fit.params == pytest.approx(expected.params, rel=1e-5)
        ahead = np.exp(expected.predict(2, "observation")["upper"])
        np.testing.assert_allclose(fit.predict(2, "observation")["upper"], ahead, rtol=0.02)
