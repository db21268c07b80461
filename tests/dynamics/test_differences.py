"""Differences in model text, queries about the next row, and tests of autocorrelation."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

rng = np.random.default_rng(0)
N = 144
SHOCKS = rng.normal(0, 0.04, N + 13)
CHANGES = SHOCKS[13:] - 0.4 * SHOCKS[12:-1] - 0.6 * SHOCKS[1:-12] + 0.24 * SHOCKS[:-13]
SALES = np.exp(5 + CHANGES.reshape(-1, 12).cumsum(0).ravel().cumsum())
WALK = 100 * np.exp(rng.normal(0.01, 0.05, N).cumsum())
AIRLINE = "w ~ normal(m, sd); w = diff(diff(log(y), 12)); m = a*lag(e) + b*lag(e, 12) + a*b*lag(e, 13); e = w - m"


def test_the_airline_model_agrees_with_r():
    """R: f = arima(ts(log(SALES), frequency=12), c(0, 1, 1), c(0, 1, 1), method="CSS"), predict(f) and Box.test."""
    fit = th.fit({"y": SALES}, AIRLINE, seed=1)
    assert fit.params == pytest.approx({"a": -0.35070, "b": -0.57189, "sd": 0.03909}, abs=1e-4)
    assert fit.gof(resamples=19)["ljung_box"].statistic == pytest.approx(24.815, abs=0.01)
    fixed = th.fit({"y": SALES}, AIRLINE, fixed={key: fit.params[key] for key in "ab"}, seed=1)
    found = np.log(fixed.predict(24, "observation").loc[[0, 11, 23], ["lower", "upper"]].to_numpy())
    centre, se = np.array([6.92612, 7.04093, 7.19299]), np.array([0.03909, 0.09281, 0.15760])
    # Of 20,000 paths, a 2.5% quantile has an error of 0.02 se. The uncertainty in sd widens the band by as much.
    assert (abs(found - (centre + np.outer([-1.96, 1.96], se)).T) < 0.1 * se[:, None]).all()


@pytest.mark.parametrize("left", ["diff(log(y))", "log(y) - lag(log(y))", "log(y/lag(y))"])
def test_lags_on_the_left_are_as_lags_on_the_right(left, tmp_path):
    fit = th.load(th.fit({"y": WALK}, f"{left} ~ normal(c, s)", seed=1).save(tmp_path / "fit"))
    moved = th.fit({"y": WALK}, "log(y) ~ normal(lag(log(y)) + c, s)", seed=1)
    assert fit.loglik == pytest.approx(moved.loglik)
    for rows in (None, 3):
        np.testing.assert_allclose(fit.predict(rows, "observation"), moved.predict(rows, "observation"), 1e-2)
    np.testing.assert_allclose(
        fit.predict().estimate[1:], WALK[:-1] * np.exp(fit.params["c"] + fit.params["s"] ** 2 / 2)
    )
    np.testing.assert_allclose(fit.residuals(), moved.residuals(), atol=1e-6)
    assert np.isnan(fit.residuals()[0])


def test_differences_are_simulated_in_the_units_of_the_column():
    drawn = th.simulate("diff(log(y)) ~ normal(c, s); initial(y) = 100", {"c": 0.1, "s": 1e-9}, n=4, seed=1)
    np.testing.assert_allclose(drawn.y, 100 * np.exp(0.1 * np.arange(4)), 1e-7)


def test_a_column_may_be_called_diff():
    fit = th.fit({"y": WALK, "diff": SALES}, "diff(y) ~ diff + diff(diff, 2)")
    design = np.column_stack([np.ones(N - 2), SALES[2:], SALES[2:] - SALES[:-2]])
    np.testing.assert_allclose(list(fit.params.values())[:3], np.linalg.lstsq(design, np.diff(WALK)[1:])[0])


def test_the_first_row_has_no_difference_to_lie_outside_the_support():
    fit, plain = th.fit({"y": WALK.cumsum()}, "log(diff(y)) ~ normal"), th.fit(WALK[1:], "lognormal")
    assert fit.loglik == pytest.approx(plain.loglik)


def test_a_squared_difference_has_no_forecast():
    with pytest.raises(th.ModelError, match="rises or falls"):
        th.fit({"y": WALK}, "diff(y)^2 ~ exponential").predict(2)


def test_the_value_at_risk_is_that_of_the_next_row():
    garch = "r ~ normal(0, sqrt(h)); h = w + a*lag(r)^2 + b*lag(h); initial(h) = 1"
    returns = th.simulate(garch, {"w": 0.1, "a": 0.2, "b": 0.7}, n=500, seed=1).r
    fit, variance = th.fit({"r": returns}, garch), 1
    for r in returns:
        variance = fit.params["w"] + fit.params["a"] * r**2 + fit.params["b"] * variance
    risk = fit.quantile(0.01, kind="wald")
    assert risk.estimate == pytest.approx(stats.norm.ppf(0.01) * np.sqrt(variance))
    assert "next row" in " ".join(risk.notes)
    with pytest.raises(th.ModelError, match="ask predict"):
        fit.return_level(100)


def test_a_query_about_the_next_row_is_in_its_units_and_at_its_covariates():
    fit = th.fit({"y": WALK, "x": SALES}, "diff(log(y)) ~ normal(b*x, s)")
    expected = stats.lognorm(fit.params["s"], scale=WALK[-1] * np.exp(200 * fit.params["b"]))
    assert fit.sf(WALK[-1], at={"x": 200}).estimate == pytest.approx(expected.sf(WALK[-1]))
    assert fit.expect(at={"x": 200}).estimate == pytest.approx(expected.mean())
    with pytest.raises(th.ModelError, match="depends on its 'x'"):
        fit.quantile(0.5)


def test_samples_from_a_formula_have_their_own_lags():
    forms = "y ~ lag(y)", "y ~ normal(a + b*lag(y), s)"
    formula, spelled = (th.fit({"y": WALK}, each, seed=1).gof(resamples=99).to_frame() for each in forms)
    np.testing.assert_allclose(formula, spelled, 1e-5)


def test_a_seasonal_pattern_is_reported(tmp_path):
    y = np.random.default_rng(0).normal(size=N + 12)
    fit = th.fit({"y": y[12:] + y[:-12]}, "y ~ normal(a*lag(y), s)", seed=1)
    assert fit.gof(resamples=99)["lb"].pvalue <= 0.05
    assert "they are autocorrelated" in fit.report(tmp_path / "fit.html").read_text("utf-8")


@pytest.mark.parametrize(
    "forms", [("y ~ lag(y)", "y ~ normal(a + b*lag(y), s)"), ("diff(y) ~ normal", "y ~ normal(lag(y) + c, s)")]
)
def test_a_bootstrap_keeps_the_rows_in_order(forms):
    short, spelled = (th.fit({"y": WALK}, each, seed=1).interval(kind="bootstrap").to_frame() for each in forms)
    np.testing.assert_allclose(short, spelled, 1e-4)
