"""Beside a parameter at its limit, the others have the errors and tests of the limiting model."""

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, 150)
TREND = np.exp(0.5 * X)
# Each sample lies well on the far side of the limit, so that the fit ends there.
CASES = {
    "gompertz": (RNG.gamma(0.6, TREND), "gompertz(k, exp(a + b*x))", "exponential(exp(-a - b*x))"),
    "lomax": (RNG.gamma(2, TREND), "lomax(k, exp(a + b*x))", "exponential(exp(-a - b*x))"),
    "burr": (RNG.uniform(0, TREND), "burr(k, c, exp(a + b*x))", "weibull(c, exp(a + b*x))"),
    "student_t": (X + RNG.uniform(size=150), "student_t(df, a + b*x, s)", "normal(a + b*x, s)"),
    "zero_inflated": (
        np.round(TREND) + RNG.integers(0, 2, 150),
        "zero_inflated(p, negbinom(exp(a + b*x), size))",
        "poisson(exp(a + b*x))",
    ),
    "require": (RNG.normal(X, 0.7), "normal(a + b*x, sqrt(1 + v)); require v > 0", "normal(a + b*x, 1)"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_slope_has_the_limiting_models_error(name):
    y, *models = CASES[name]
    fit, limiting = (th.fit({"x": X, "y": y}, f"y ~ {each}") for each in models)
    assert fit.status == "boundary" and fit.loglik == pytest.approx(limiting.loglik, abs=1e-3)
    for options in {"kind": "wald"}, {"robust": True}:
        mine, theirs = (each.summary(**options).loc["b", ["se", "lower", "upper", "z"]] for each in (fit, limiting))
        assert mine.tolist() == pytest.approx(theirs.tolist(), rel=1e-3)


def test_a_limit_along_a_curved_ridge():
    x = np.random.default_rng(1).uniform(size=80)
    fit = th.fit(x, "johnson_su")
    limiting = th.fit(-np.sign(fit.params["a"]) * x, "lognormal3")
    assert fit.status == "boundary" and fit.se["loc"] == pytest.approx(limiting.se["loc"], rel=0.02)


def test_a_parameter_that_becomes_an_end_of_the_support_has_no_error():
    x = np.abs(np.random.default_rng(0).normal(0, 2, 60))
    fit = th.fit(x, "skew_normal")
    assert fit.params["shape"] == np.inf and np.isnan(fit.se["loc"])
    assert fit.se["scale"] == pytest.approx(np.sqrt(np.mean((x - x.min()) ** 2) / 120), rel=1e-3)
