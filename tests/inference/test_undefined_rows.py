"""Where the model has no distribution, an answer says so, and is never built from the draws that survive."""

import re

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
T = np.linspace(0.1, 3, 25)
GROWTH = {"t": T, "y": 1 / (1 - 0.2 * T) + RNG.normal(0, 0.05, 25)}
# The solution is u0/(1 - k*u0*t).
SQUARE = "d(u)/d(t) = k*u^2; initial(u) = u0; y ~ normal(%s, sd)"


def number_after(words, error):
    return float(re.search(words + r"([\d.]+)", str(error.value))[1])


@pytest.mark.parametrize("mean", ["u", "where(u < 50, u, 50)"])
def test_a_blow_up_is_named_with_its_time(mean):
    fit = th.fit(GROWTH, SQUARE % mean)
    k, u0 = fit.params["k"], fit.params["u0"]
    assert fit.predict({"t": [4]})["estimate"][0] == pytest.approx(u0 / (1 - 4 * k * u0), rel=1e-4)
    with pytest.raises(th.ModelError, match=r"at t = 6: the solution blows up") as error:
        fit.predict({"t": [4, 1e4, 6]})
    assert number_after("up to t = ", error) == pytest.approx(1 / (k * u0), rel=1e-3)
    for ask in (lambda: fit.predict(40), lambda: fit.quantile(0.5, at={"t": 6}), lambda: fit.to_scipy(at={"t": 6})):
        with pytest.raises(th.ModelError, match="blows up"):
            ask()


def test_draws_that_blow_up_are_counted():
    fit = th.fit(GROWTH, SQUARE % "u", method="mcmc", seed=0)
    poles = 1 / (fit.draws["k"] * fit.draws["u0"])
    t = np.quantile(poles, 0.2)
    with pytest.raises(th.ModelError, match="of the draws") as error:
        fit.predict({"t": [t]}, "observation")
    assert number_after(" in ", error) == pytest.approx(20, abs=0.5)
    assert number_after("up to t = ", error) == pytest.approx(poles.min(), rel=1e-3)


def test_doses_of_the_new_rows_can_cause_it():
    data = GROWTH | {"amount": np.where(np.arange(25) == 3, 0.01, np.nan)}
    fit = th.fit(data, SQUARE % "u" + "; dose(u) = amount")
    with pytest.raises(th.ModelError, match=r"at t = 2: the solution blows up"):
        fit.predict({"t": [0, 1, 2], "amount": [None, 50, None]})
    with pytest.raises(th.ModelError, match=r"up to t = 4\.\d"):
        fit.predict({"t": [7]})


def test_an_argument_beyond_its_range_is_named():
    fit = th.fit({"t": T, "y": RNG.poisson(20 - 5 * T)}, "y ~ poisson(a + b*t)")
    with pytest.raises(th.ModelError, match=r"row 2 of the new data \(t = 9\): the rate of poisson lies outside"):
        fit.predict({"t": [1, 9]})
    with pytest.raises(th.ModelError, match="at t = 9: the rate"):
        fit.expect(at={"t": [1, 9]})
    with pytest.raises(th.ModelError, match="loc of normal is not a number"):
        th.fit({"t": T, "y": np.sqrt(5 - T) + RNG.normal(0, 0.05, 25)}, "y ~ normal(sqrt(a - t), sd)").predict({"t": 6})


def test_a_forecast_whose_paths_fail_is_refused():
    text = "y ~ normal(a*sqrt(lag(y)), sd); initial(y) = 4"
    fit = th.fit(th.simulate(text, {"a": 2, "sd": 1}, n=40, seed=0), text, seed=0)
    assert np.isfinite(fit.predict(1, "observation")).all(axis=None)
    with pytest.raises(th.ModelError, match=r"of the draws.*not a number"):
        fit.predict(50, "observation")


@pytest.mark.parametrize(
    ("text", "new"),
    [
        ("d(v)/d(t) = k*v^2; d(u)/d(t) = 1e6*(v - u); initial(v) = u0; initial(u) = 1", {"t": [600]}),
        (
            "d(u)/d(t) = 0.1*d(u, x, x) + k*u^2; initial(u) = 1; boundary(d(u, x), 0) = 0; boundary(d(u, x), 1) = 0",
            {"t": [6], "x": 0.5},
        ),
    ],
)
def test_the_stiff_solver_does_not_step_through_a_pole(text, new):
    fit = th.fit(GROWTH | {"x": np.full(25, 0.5)}, text + "; y ~ normal(u, sd)")
    with pytest.raises(th.ModelError, match="blows up") as error:
        fit.predict(new)
    assert number_after("up to t = ", error) == pytest.approx(1 / fit.params["k"] / fit.params.get("u0", 1), rel=2e-3)


@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_an_interval_that_holds_a_blow_up_has_no_upper_end(kind):
    fit = th.fit(GROWTH, SQUARE % "u")
    pole = fit.interval("1/(k*u0)", kind="wald")
    found = fit.predict({"t": [pole.estimate - 4 * pole.se, pole.estimate - 0.3 * pole.se]}, kind)
    assert np.isinf(found["upper"]).tolist() == [False, True] and np.isfinite(found[["estimate", "lower"]]).all(
        axis=None
    )


def test_a_rate_that_has_decayed_to_rounding_is_zero():
    fit = th.fit({"t": T, "y": RNG.poisson(100 * np.exp(-T))}, "d(u)/d(t) = -k*u; initial(u) = u0; y ~ poisson(u)")
    for kind in ("mean", "observation"):
        found = fit.predict({"t": [30, 100, 1000, 1e5]}, kind)
        assert ((found["estimate"] >= 0) & (found["estimate"] < 1e-5) & (found["lower"] >= 0)).all()


def test_a_mean_that_may_be_infinite_has_no_upper_end():
    x = (1 - (np.arange(40) + 0.5) / 40) ** (-1 / 1.1) - 1
    assert th.fit(x, "lomax").predict({"any": [0]})["upper"][0] == np.inf


def test_a_row_that_lacks_a_covariate_has_no_prediction():
    x, u = np.where(T < 2, T, np.nan), np.where((T < 2) & (T > 0.2), 2 * T, np.nan) + RNG.normal(0, 0.1, 25)
    fit = th.fit(GROWTH | {"x": x, "u": u}, "u ~ normal(b*x, sd); y ~ normal(b*t, sd)", missing="drop")
    np.testing.assert_allclose(fit.predict()["estimate"], fit.params["b"] * np.r_[x, T])
