"""The public calls: their defaults, their refusals, and what they promise about seeds, units and imports."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

X = np.random.default_rng(0).gamma(3, 2, 200)
TRUTHS = {
    "normal": {"loc": 3, "scale": 2},
    "lognormal": {"meanlog": 1, "sdlog": 0.4},
    "gamma": {"shape": 3, "scale": 2},
    "invgamma": {"shape": 8, "scale": 5},
    "chi2": {"df": 4},
    "uniform": {"lower": -1, "upper": 4},
    "halfnormal": {"scale": 2},
    "weibull": {"shape": 1.7, "scale": 10},
    "gev": {"loc": 100, "scale": 30, "shape": 0.1},
}


@pytest.mark.parametrize("family", TRUTHS)
def test_every_core_method_recovers_simulated_parameters(family):
    truth = TRUTHS[family]
    fits = th.compare(th.simulate(family, truth, n=2000, seed=0), family, truth=truth, seed=0)
    assert list(fits) == ["moments", "least_squares", "mle", "map", "mcmc"]
    for fit in fits.values():
        for name, value in truth.items():
            # An end of the uniform has no standard error; it is within a few gaps between the points.
            assert abs(fit.params[name] - value) < np.fmax(4.5 * fit.se[name], 0.05 * (family == "uniform")), fit.method


@pytest.mark.parametrize(
    ("data", "family", "cause"),
    [
        ([], "normal", "no rows|empty"),
        ([2.0] * 9, "normal", "constant"),
        ([2.0], "gamma", "constant"),
        ([1.0, 2.0], "gev", "too few"),
        (["a", "b", "c"], "normal", "text"),
        ([1, 2, "two", 4], "normal", "'two'.*row 3"),
        ([1, np.nan, 3, None], "normal", "2 of 4 .* missing .*row 2 and row 4"),
        ([1, np.inf, 3], "normal", "infinite .*row 2"),
        ([1, -2, 3], "gamma", "below 0 .*row 2"),
        ([1, 0, 3], "lognormal", "zero .*row 2"),
        ([1, 2.5, 3], "poisson", "not whole .*row 2"),
        ([1, 2, 9], "uniform(0, u); u ~ uniform(0, 5)", "no value of 'u'"),
    ],
)
@pytest.mark.parametrize("call", [th.fit, th.compare])
def test_bad_data_name_their_cause(call, data, family, cause):
    with pytest.raises(th.ModelError if "'u'" in cause else th.DataError, match=cause):
        call(data, family)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "mlee"}, "did you mean 'mle'"),
        ({"sampler": "nutz"}, "did you mean 'nuts'"),
        ({"priors": {"shap": "normal(0, 1)"}}, "did you mean 'shape'"),
        ({"priors": {"shape": 3}}, "fixed="),
        ({"start": {"rate": 1}}, "unknown parameter 'rate'"),
        ({"start": {"shape": -1}}, "must lie between 0 and inf"),
        ({"start": {"shape": "big"}}, "finite number"),
        ({"fixed": {"shap": 1}}, "did you mean 'shape'"),
        ({"drws": 10}, "did you mean 'draws'"),
        ({"draws": 0}, "whole number"),
        ({"draws": 10**8, "chains": 100}, "GB"),
        ({"seed": -1}, "whole number"),
        ({"bins": 20}, "option of least_squares"),
        ({"proposal": 0.1}, "metropolis"),
        ({"missing": "skip"}, "error or drop"),
        ({"backend": "fortran"}, "unknown backend"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.fit(X, "gamma", **options)


def test_default_method_follows_the_priors():
    assert th.fit(X, "gamma").method == "mle"
    assert th.fit(X, "gamma", priors={"shape": "chi2(2)"}).method == "mcmc"
    assert th.fit(X, "gamma", draws=500).draws["shape"].shape == (4, 500)


def test_dropped_rows_are_reported():
    fit = th.fit([*X, np.nan], "gamma", missing="drop")
    assert (fit.n, fit.params) == (200, th.fit(X, "gamma").params)
    assert "1 of 201" in fit.notes[0]


def test_a_fit_does_not_change():
    data = X.copy()
    fit = th.fit(data, "gamma")
    before = fit.params, fit.loglik, th.fit(X, "gamma").quantile(0.9).upper
    fit.params["shape"] = 0
    fit.cov[:] = 0
    data *= 2
    assert (fit.params, fit.loglik, fit.quantile(0.9).upper) == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.params = {}


def test_a_seed_gives_one_result_and_is_recorded():
    first = th.fit(X, "gamma", method="mcmc")
    assert th.fit(X, "gamma", method="mcmc", seed=first.seed).params == first.params
    assert th.fit(X, "gamma", method="mcmc", seed=first.seed + 1).params != first.params


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_every_method_follows_the_units(unit):
    plain, scaled = (th.compare(X * factor, "gev", seed=0) for factor in (1, unit))
    for method, fit in plain.items():
        back = np.array(list(scaled[method].params.values())) / [unit, unit, 1]
        assert back == pytest.approx(list(fit.params.values()), rel=1e-5), method


def test_comparison_keeps_the_reason_for_a_method_that_does_not_apply():
    fits = th.compare({"x": np.arange(200.0), "y": X}, "y ~ cauchy(a*x + b)", seed=0)
    assert "moments" not in fits
    assert "no known mean" in str(fits.failures["moments"])


def test_simulate_follows_the_model():
    x = np.linspace(0, 1, 4000)
    frame = th.simulate("log(y) ~ normal(a*x, sd); k ~ poisson(y)", {"a": 2, "sd": 0.5}, data={"x": x}, seed=0)
    assert isinstance(frame, pd.DataFrame)
    assert stats.kstest((np.log(frame["y"]) - 2 * x) / 0.5, "norm").pvalue > 1e-3
    assert abs((frame["k"] - frame["y"]).sum()) < 4 * np.sqrt(frame["y"].sum())


@pytest.mark.parametrize(
    ("params", "options", "cause"),
    [
        ({"shape": 2}, {"n": 5}, "no value for scale"),
        ({"shape": 2, "scale": -1}, {"n": 5}, "scale must lie in"),
        ({"shape": 2, "scale": 1, "loc": 0}, {"n": 5}, "unknown parameter 'loc'"),
        ({"shape": 2, "scale": 1}, {}, "give n="),
        ({"shape": 2, "scale": 1}, {"n": 10**12}, "whole number"),
    ],
)
def test_simulate_refuses_bad_requests(params, options, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.simulate("gamma", params, **options)


def test_a_small_fit_imports_nothing_heavy():
    script = """
import sys, thetahat as th
heavy = {"numba", "llvmlite", "pandas", "matplotlib", "scipy.stats", "scipy.optimize"}
x = th.simulate("gamma(3, 2)", n=500, seed=0)
th.fit(x, "gamma")
print(sorted(heavy & set(sys.modules)))
th.compare(x, "gamma", seed=0)
print(sorted(heavy & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["['llvmlite']"] * 2


def test_digits_as_strings_are_never_silently_a_slope():
    data = {"y": X[:30], "g": ["12", "7", "30"] * 10}
    with pytest.raises(th.DataError, match=r"C\(g\)"):
        th.fit(data, "y ~ g")
    assert [len(th.fit(data, f"y ~ {term}(g)").params) for term in "CI"] == [4, 3]


def test_a_default_prior_that_matters_is_pointed_out():
    separated = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    assert "default prior" in th.fit(separated, "y ~ bernoulli(logistic(b*x))", method="mcmc", seed=0).notes[-1]
    assert not th.fit(X, "normal", method="mcmc", seed=0).notes


@pytest.mark.parametrize("origin", [0, 2005])
def test_default_priors_leave_a_growth_rate_alone_at_any_origin(origin):
    t = np.arange(-15.0, 16)
    data = {"t": t + origin, "y": np.random.default_rng(0).normal(5 * np.exp(0.05 * t), 0.5)}
    classical, posterior = (
        th.fit(data, "y ~ normal(a*exp(b*t), s)", method=m, seed=0) for m in ("least_squares", "mcmc")
    )
    assert abs(posterior.params["b"] - classical.params["b"]) < 0.2 * classical.se["b"]
    assert th.fit(data, classical.model, method="map").params["b"] == pytest.approx(classical.params["b"], rel=0.005)
    assert posterior.se["b"] == pytest.approx(classical.se["b"], rel=0.15)


def test_results_and_errors_cross_between_processes():
    fits = th.compare(X, "gamma", methods=["mle", "mcmc"], seed=0)
    copies = pickle.loads(pickle.dumps(fits))
    assert np.array_equal(copies["mcmc"].draws["shape"], fits["mcmc"].draws["shape"])
    assert pickle.loads(pickle.dumps(fits["mle"])).quantile(0.9).upper == pytest.approx(fits["mle"].quantile(0.9).upper)
    with pytest.raises(th.FitError) as caught:
        th.fit({"t": [1, 2, 3], "failed": [0, 0, 1]}, "survival(t, failed) ~ weibull")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_prior_or_a_fixed_value_chooses_the_rate():
    assert th.fit(X, "gamma", fixed={"rate": 0.5}).params == pytest.approx(th.fit(X, "gamma(scale=2)").params)
    assert list(th.fit(X, "gamma", priors={"rate": "gamma(1, 1)"}, seed=0).params) == ["shape", "rate"]
