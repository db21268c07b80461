"""`th.sample` on users' own functions."""

import math

import numpy as np
import pytest

import thetahat as th
from thetahat.diagnostics import diagnose

MEAN = np.array([1e4, -2.0, 3e-4])
FACTOR = np.array([[50, 0, 0], [0.9, 0.3, 0], [0, 1e-5, 1e-5]])
PRECISION = np.linalg.inv(FACTOR @ FACTOR.T)


def log_density(x):
    return -0.5 * (x - MEAN) @ PRECISION @ (x - MEAN)


def gradient(x):
    return (MEAN - x) @ PRECISION


def assert_mean(draws, truth):
    found = diagnose(np.asarray(draws, dtype=float))
    assert np.all(np.abs(found.mean - truth) < 4 * found.mcse_mean)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (log_density, {}),
        (log_density, {"gradient": gradient, "sampler": "nuts"}),
        (lambda x: (log_density(x), gradient(x)), {"gradient": True}),
        (lambda x: 0.5 * (gradient(x) * (x - MEAN)).sum(1), {"vectorized": True}),
        (lambda x: 0.5 * (gradient(x) * (x - MEAN)).sum(1), {"vectorized": True, "sampler": "nuts"}),
        (log_density, {"sampler": "metropolis", "draws": 3000}),
    ],
)
def test_badly_scaled_normal(function, options):
    draws = np.array(list(th.sample(function, [0, 0, 0], seed=0, **options).draws.values()))
    assert_mean(draws, MEAN)
    assert_mean((draws - MEAN[:, None, None]) ** 2, np.square(FACTOR).sum(1))


def test_numba_function():
    import numba

    assert_mean(th.sample(numba.njit(lambda x: -abs(x[0] - 2)), [0.5], seed=0).draws["x0"], 2)


@pytest.mark.parametrize("options", [{}, {"sampler": "nuts", "gradient": lambda p: [2 / p["rate"] - 1]}])
def test_names_and_bounds(options):
    fit = th.sample(
        lambda p: 2 * math.log(p["rate"]) - p["rate"], {"rate": 1}, bounds={"rate": (0, None)}, seed=0, **options
    )
    assert_mean(fit.draws["rate"], 3)


def test_two_modes_far_from_the_start():
    fit = th.sample(lambda x: np.logaddexp(-0.5 * (x + 6) ** 2, math.log(3) - 0.5 * (x - 6) ** 2), -6.0, seed=0)
    assert_mean(fit.draws["x"] > 0, 0.75)


def test_own_proposal_with_its_hastings_ratio():
    def stretch(current, rng):
        step = rng.normal(0, 1)
        return current * math.exp(step), step

    def gamma(x):
        return 2 * math.log(x[0]) - x[0] if x[0] > 0 else -math.inf

    assert_mean(th.sample(gamma, [1.0], sampler="metropolis", proposal=stretch, seed=0).draws["x0"], 3)


@pytest.mark.parametrize("sampler", ["auto", "nuts", "metropolis", "gibbs", "smc"])
def test_an_exception_reaches_the_user_intact(sampler):
    calls, fault = [], KeyError("mine")

    def failing(x):
        calls.append(1)
        if len(calls) > 3000:
            raise fault
        return -0.5 * x @ x

    with pytest.raises(KeyError) as caught:
        th.sample(failing, [0.1, 0.2], sampler=sampler, seed=0)
    assert caught.value is fault


@pytest.mark.parametrize(
    ("function", "start", "options", "cause"),
    [
        (lambda x: -math.inf, [0], {}, "not finite at the start"),
        (lambda x: None, [0], {}, "must return one number"),
        (lambda x: -(x**2), [0, 1], {}, "must return one number"),
        (log_density, MEAN, {"gradient": lambda x: -gradient(x)}, "gradient does not match"),
        (log_density, [0, np.nan, 0], {}, "finite numbers"),
        (log_density, MEAN, {"bounds": {"x1": (0, 1)}}, "inside its bounds"),
        (log_density, MEAN, {"names": ["a"]}, "3 different names"),
    ],
)
def test_refusals(function, start, options, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.sample(function, start, **options)


def test_a_density_with_no_finite_mass_is_an_error():
    with pytest.raises(th.FitError, match=r"improper.* x1 goes to"):
        th.sample(lambda x: -0.5 * x[0] ** 2, [0.0, 0.0], seed=0)


def test_the_result_prints_summarises_plots_and_converts():
    fit = th.sample(log_density, MEAN, names=["a", "b", "c"], seed=0)
    assert "independence" in repr(fit)
    assert list(fit.summary().index) == ["a", "b", "c"]
    assert fit.interval("b").lower == pytest.approx(-2 - 1.96 * math.hypot(0.9, 0.3), abs=0.25)
    assert fit.plot().axes
    assert fit.to_arviz().posterior["a"].shape == (4, 1000)
    with pytest.raises(th.ModelError):
        fit.quantile(0.5)
