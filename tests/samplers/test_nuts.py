"""NUTS against exact posteriors. A check fails by chance about once in 150,000 runs (4.5 Monte Carlo errors)."""

import _thread
import ctypes
import math
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import types
from scipy import stats
from scipy.special import digamma
from threadpoolctl import threadpool_limits

from thetahat.diagnostics import diagnose
from thetahat.errors import FitError
from thetahat.kernel.base import Native
from thetahat.kernel.compiled.callback import callback_native
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts import integrator, runner, sample, sampler, segments
from thetahat.samplers.nuts import warmup as adaptation
from thetahat.samplers.nuts.metric import Metric
from thetahat.target.base import Posterior, Proposer

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@cache
def compiled(function):
    reals = types.CPointer(types.float64)
    signature = types.float64(reals, reals, reals, types.CPointer(types.int64), reals)
    return numba.cfunc(signature, error_model="numpy")(function)


def target_of(function, dimension, data=(), start=0.0, spread=1.0):
    """`function` has the arguments of a `Native`; its integers are the dimension and the length of the data."""
    code = compiled(function)
    native = Native(code.address, np.array(data, float), np.array([dimension, len(data)], np.int64), 0, code)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 5)(code.address)
    gradient = np.empty(dimension)
    rest = gradient.ctypes.data, native.reals.ctypes.data, native.integers.ctypes.data, None
    kernel = SimpleNamespace(value=lambda x: np.array([[call(p.ctypes.data, *rest) for p in x[0]]]), keep=gradient)
    starts, spreads = np.full((1, 1, dimension), start), np.full((1, dimension), spread)
    return Posterior(kernel, None, ("x",) * dimension, Proposer.around(starts, spreads), native=lambda: native)


def assert_quantiles(draws, quantiles, least_ess=400):
    below = diagnose(draws <= np.reshape(quantiles, (-1, 1, 1)))
    np.testing.assert_array_less(np.abs(below.mean - LEVELS), 4.5 * below.mcse_mean)
    assert diagnose(draws).ess_bulk > least_ess


def grid_quantiles(grid, density):
    return np.interp(LEVELS, (np.cumsum(density) - density / 2) / density.sum(), grid)


def normal(x, gradient, data, sizes, _):
    size, total = sizes[0], 0.0
    for i in range(size):
        gradient[i] = 0.0
        for j in range(size):
            gradient[i] -= data[size + i * size + j] * (x[j] - data[j])
        total += gradient[i] * (x[i] - data[i]) / 2
    return total


def normal_target(mean, covariance, **options):
    return target_of(normal, len(mean), [*mean, *np.linalg.inv(covariance).ravel()], **options)


def rotated(dimension, condition):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    return axes * np.geomspace(1, condition, dimension) @ axes.T


NORMALS = {
    "one parameter": ([3.0], [[4.0]], 0.0),
    "far and narrow": ([1e8, 0, 5], np.diag([0.03, 1e5, 1e-6]) ** 2, 0.0),
    "thin ridge": ([1e8, 0], np.array([[1, 0.99999], [0.99999, 1]]) * np.outer([0.03, 1e4], [0.03, 1e4]), [1e8 + 5, 0]),
    "ill conditioned": (np.full(25, 10.0), rotated(25, 1e6), 0.0),
}


@pytest.mark.parametrize("case", NORMALS)
def test_normal_from_a_poor_guess(case):
    mean, covariance, start = NORMALS[case]
    chains = sample(normal_target(mean, covariance, start=start), Plan(0))
    white = (chains.points - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_quantiles(white[:, :, -1], stats.norm.ppf(LEVELS), 1000)
    assert_quantiles((white**2).sum(-1), stats.chi2.ppf(LEVELS, len(mean)))
    assert chains.trouble is None
    assert chains.statistics["n_steps"].mean() < 10
    np.testing.assert_allclose(chains.statistics["lp"], -(white**2).sum(-1) / 2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("error", [1, 1e-4, 1e4])
def test_normal_approximation_is_used_but_not_trusted(error):
    covariance = rotated(25, 1e6)
    factor = np.linalg.cholesky(covariance)
    factor[:, 0] *= error
    chains = sample(normal_target(np.zeros(25), covariance), Plan(0, centre=np.zeros(25), factor=factor))
    assert_quantiles(-2 * chains.statistics["lp"], stats.chi2.ppf(LEVELS, 25))
    assert chains.details["gradients"] < (40_000 if error == 1 else 300_000)


@pytest.mark.parametrize(
    ("covariance", "chosen"),
    [
        (np.diag(np.geomspace(1, 1e4, 20)), "diagonal"),
        (np.eye(40) + 5, "low_rank"),
        (rotated(6, 1e6), "dense"),
    ],
)
def test_choice_of_metric(covariance, chosen):
    chains = sample(normal_target(np.zeros(len(covariance)), covariance), Plan(0))
    assert chains.details["metric"] == chosen
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS, scale=np.sqrt(covariance[0, 0])))


def funnel(x, gradient, data, sizes, _):
    """x[0] is normal with sd data[0], and is the log of the others' variance."""
    precision, squares = math.exp(-x[0]), 0.0
    for i in range(1, sizes[0]):
        squares += x[i] ** 2 * precision
        gradient[i] = -x[i] * precision
    gradient[0] = (squares - sizes[0] + 1) / 2 - x[0] / data[0] ** 2
    return -(squares + (sizes[0] - 1) * x[0] + (x[0] / data[0]) ** 2) / 2


@pytest.mark.parametrize("target_accept", [0.3, 0.8])
def test_subdivided_steps_are_exact_in_a_funnel(target_accept):
    chains = next(segments(target_of(funnel, 2, [2]), Plan(0, draws=50_000), target_accept=target_accept))
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS, scale=2), 10_000)


def test_a_deep_funnel_is_reported():
    chains = sample(target_of(funnel, 3, [9]), Plan(0))
    assert chains.details["divergences"] == chains.statistics["diverging"].sum() > 0
    assert "divergence" in chains.trouble


def test_slow_energy_is_reported_or_thinned_away(monkeypatch):
    target = target_of(funnel, 60, [1])
    chains = next(each for each in islice(segments(target, Plan(0)), 3) if not each.trouble)
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS), 100)
    monkeypatch.setattr(adaptation, "_MOST_THINNING", 1)
    assert "E-BFMI" in sample(target, Plan(0)).trouble


def bounded(x, gradient, data, sizes, _):
    gradient[0], gradient[1], gradient[2] = -x[0], 0.0, -1.0
    if abs(x[1]) > 1:
        return math.nan
    return -math.inf if min(x[0], x[2]) < 0 else -(x[0] ** 2) / 2 - x[2]


def test_support_boundaries_are_rejections_and_leave_the_step_alone():
    chains = sample(target_of(bounded, 3, start=0.5), Plan(0, draws=30_000))
    for i, law in enumerate([stats.halfnorm, stats.uniform(-1, 2), stats.expon]):
        assert_quantiles(chains.points[:, :, i], law.ppf(LEVELS), 8000)
    assert chains.trouble is None
    assert chains.details["left_support"] > 10_000
    assert chains.details["step_size"] > 0.1


def frechet(x, gradient, data, sizes, _):
    gradient[0] = 2 / x[0] ** 3 - 3 / x[0]
    return -3 * math.log(x[0]) - x[0] ** -2.0 if x[0] > 0 else -math.inf


def student(x, gradient, data, sizes, _):
    total = 0.0
    for i in range(sizes[0]):
        gradient[i] = -(data[0] + 1) * x[i] / (data[0] + x[i] ** 2)
        total -= (data[0] + 1) / 2 * math.log1p(x[i] ** 2 / data[0])
    return total


def test_a_steep_boundary():
    chains = sample(target_of(frechet, 1, start=1.0), Plan(0, draws=10_000))
    assert_quantiles(chains.points[:, :, 0], stats.invweibull.ppf(LEVELS, 2))
    assert chains.trouble is None


@pytest.mark.parametrize("df", [1, 3])
def test_heavy_tails(df):
    chains = sample(target_of(student, 2, [df]), Plan(0, draws=10_000))
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, df), 600)


def test_two_stages_are_exact_and_save_gradients_in_many_dimensions(monkeypatch):
    target = target_of(student, 300, [20])
    chains = sample(target, Plan(0))
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, 20), 3000)
    # The mean log-density, which an error in the energy would shift in all the coordinates together.
    found = diagnose(chains.statistics["lp"])
    assert abs(found.mean + 300 * 10.5 * (digamma(10.5) - digamma(10))) < 4.5 * found.mcse_mean
    monkeypatch.setattr(integrator, "_STAGED_DIMENSION", math.inf)
    assert chains.details["gradients"] < 0.6 * sample(target, Plan(0)).details["gradients"]


def schools(x, gradient, data, sizes, _):
    tau = math.exp(x[1])
    total = x[1] - x[0] ** 2 / 50 - math.log1p(tau**2 / 25)
    gradient[0], gradient[1] = -x[0] / 25, 1 - 2 * tau**2 / (25 + tau**2)
    for j in range(8):
        residual = (EFFECTS[j] - x[0] - tau * x[2 + j]) / ERRORS[j]
        total -= (residual**2 + x[2 + j] ** 2) / 2
        gradient[0] += residual / ERRORS[j]
        gradient[1] += residual / ERRORS[j] * tau * x[2 + j]
        gradient[2 + j] = residual / ERRORS[j] * tau - x[2 + j]
    return total


def test_eight_schools():
    chains = sample(target_of(schools, 10), Plan(0, draws=5000))
    grid = np.linspace(-12, 6, 2000)
    covariances = [np.diag(ERRORS**2 + tau**2) + 25 for tau in np.exp(grid)]
    density = [stats.multivariate_normal.pdf(EFFECTS, cov=covariance) for covariance in covariances]
    density *= stats.halfcauchy.pdf(np.exp(grid), scale=5) * np.exp(grid)
    assert_quantiles(chains.points[:, :, 1], grid_quantiles(grid, density), 6000)
    assert chains.trouble is None
    assert chains.details["gradients"] < 250_000


def saturation(x, gradient, data, sizes, _):
    """Michaelis-Menten in the logs of its constants, with errors of sd 0.03 and priors of sd 3."""
    rows = sizes[1] // 2
    total = -(x[0] ** 2 + x[1] ** 2) / 18
    gradient[0], gradient[1] = -x[0] / 9, -x[1] / 9
    for i in range(rows):
        share = data[i] / (math.exp(x[1]) + data[i])
        rate = math.exp(x[0]) * share
        residual = (data[rows + i] - rate) / 0.03
        total -= residual**2 / 2
        gradient[0] += residual * rate / 0.03
        gradient[1] -= residual * rate * (1 - share) / 0.03
    return total


def test_a_curved_ridge():
    dose = np.linspace(0.1, 1, 8)
    rate = 2 * dose / (3 + dose) + np.random.default_rng(0).normal(0, 0.03, 8)
    chains = sample(target_of(saturation, 2, [*dose, *rate]), Plan(0, draws=10_000))
    top, half = np.linspace(-3, 14, 1500)[:, None], np.linspace(-3, 14, 600)
    squares = sum((y - np.exp(top) * x / (np.exp(half) + x)) ** 2 for x, y in zip(dose, rate, strict=True))
    density = np.exp(-squares / (2 * 0.03**2) - (top**2 + half**2) / 18).sum(0)
    assert_quantiles(chains.points[:, :, 1], grid_quantiles(half, density), 2000)


def regression(x, gradient, data, sizes, _):
    """Flat priors on the coefficients and on the log of the sd, which comes last. Each row ends with its response."""
    width = sizes[0]
    rows, precision, squares = sizes[1] // width, math.exp(-2 * x[width - 1]), 0.0
    for j in range(width):
        gradient[j] = 0.0
    for i in range(rows):
        residual = data[(i + 1) * width - 1]
        for j in range(width - 1):
            residual -= data[i * width + j] * x[j]
        squares += residual**2 * precision
        for j in range(width - 1):
            gradient[j] += residual * precision * data[i * width + j]
    gradient[width - 1] = squares - rows
    return -squares / 2 - rows * x[width - 1]


def test_regression_with_three_residual_degrees_of_freedom():
    table = np.random.default_rng(0).normal(size=(13, 11))
    design = table[:, :-1]
    estimate, (squares,), _, _ = np.linalg.lstsq(design, table[:, -1])
    chains = sample(target_of(regression, 11, table.ravel()), Plan(0, draws=3000))
    error = np.sqrt(squares / 3 * np.linalg.inv(design.T @ design)[0, 0])
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, 3, estimate[0], error))
    assert_quantiles(squares * np.exp(-2 * chains.points[:, :, -1]), stats.chi2.ppf(LEVELS, 3))


def test_memory_is_linear_in_the_dimension(monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_DEPTH", 5)
    target = target_of(student, 5000, [30])
    sample(target_of(student, 1, [30]), Plan(0, draws=1))
    tracemalloc.start()
    chains = sample(target, Plan(0, chains=2, draws=20, warmup=110))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 2
    assert chains.warmup.shape == (2, 0, 5000)
    assert chains.points.var() == pytest.approx(30 / 28, rel=0.05)


def test_threads_and_blocks_do_not_change_the_draws(monkeypatch):
    target = normal_target(np.zeros(25), rotated(25, 100))
    plain = sample(target, Plan(1, draws=200, threads=1))
    monkeypatch.setattr(runner, "_BLOCK_SECONDS", 1e-6)
    monkeypatch.setattr(runner, "_THREAD_SECONDS", -1)
    other = sample(target, Plan(1, draws=200, threads=3))
    np.testing.assert_array_equal(other.points, plain.points)
    assert other.details == plain.details
    assert not np.isin(plain.points[0], plain.points[1:]).any()
    assert not np.isin(sample(target, Plan(2, draws=200)).points, plain.points).any()


def test_threads_of_the_linear_algebra_library_do_not_change_the_draws(monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_DEPTH", 5)
    target, found = normal_target(np.zeros(150), rotated(150, 1e6)), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(sample(target, Plan(0, draws=5, warmup=150)).points)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("warmup", [0, 1, 15, 30, 100, 1000])
def test_planned_warmup_is_kept_to(chains, warmup):
    result = sample(target_of(student, 3, [5]), Plan(0, chains=chains, draws=7, warmup=warmup))
    assert result.warmup.shape == (chains, warmup, 3)
    assert result.points.shape == (chains, 7, 3)
    assert {value.shape for value in result.statistics.values()} == {(chains, 7)}


def test_chosen_start_is_used(monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_DEPTH", 1)
    target = target_of(student, 1, [1], start=1e4, spread=1e-3)
    plan = Plan(0, draws=1, warmup=0, centre=np.zeros(1), from_start=True)
    np.testing.assert_allclose(sample(target, plan).points, 1e4, atol=0.01)


def test_a_run_begins_at_the_positions_written():
    target, metric = target_of(student, 2, [1]), Metric.diagonal(np.ones(2))
    with closing(runner.Runner(target.native(), np.zeros((4, 2)), Plan(0), 1)) as chains:
        for place in (1e3, -50.0):
            chains.positions[:] = place
            window = chains.run(1, metric, np.full(4, 1e-3), runner.Rules(0.8), lambda _: None)
            np.testing.assert_allclose(window.points, place, atol=0.01)
            np.testing.assert_allclose(window.statistics["lp"], -np.log1p(window.points**2).sum(-1))
            np.testing.assert_array_equal(chains.positions, window.points[:, 0])


def test_a_coordinate_of_no_scale_is_held():
    covariance = rotated(4, 1e3)
    target, metric = normal_target(np.zeros(4), covariance), Metric.diagonal(np.array([1.0, 1, 1, 0]))
    with closing(runner.Runner(target.native(), np.full((4, 4), 2.0), Plan(0), 10)) as chains:
        warmup = adaptation.Warmup(chains, metric, 1, 0.8, None, lambda _: None)
        warmup.run(informed=False)
        points = chains.run(2000, warmup.metric, warmup.steps, runner.Rules(0.8), lambda _: None).points
    assert (points[:, :, 3] == 2).all()
    assert warmup.length < 300
    slope = covariance[0, 3] / covariance[3, 3]
    sd = np.sqrt(covariance[0, 0] - slope * covariance[0, 3])
    assert_quantiles(points[:, :, 0], stats.norm.ppf(LEVELS, 2 * slope, sd), 2000)


def broken(x, gradient, data, sizes, _):
    gradient[0] = data[0]
    return data[1] * x[0]


@pytest.mark.parametrize("slope", [math.nan, math.inf])
def test_a_useless_gradient_is_reported(slope):
    assert sample(target_of(broken, 1, [slope, 0]), Plan(0, draws=100)).trouble


@pytest.mark.parametrize("slope", [0, 1])
def test_an_improper_target_ends_and_shows_it(slope, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_DEPTH", 6)
    chains = sample(target_of(broken, 1, [slope, slope]), Plan(0, draws=100))
    assert chains.trouble or diagnose(chains.points[:, :, 0]).rhat > 1.1


def test_a_start_outside_the_support_is_refused():
    with pytest.raises(FitError, match="not finite"):
        sample(target_of(bounded, 3, start=-1.0), Plan(0))


def test_exception_from_python_arrives_intact():
    error, callers = ZeroDivisionError("mine"), []

    def value_and_gradient(points):
        callers.append(threading.get_ident())
        if len(callers) == 2000:
            raise error
        return -(points**2).sum(-1) / 2, -points

    native = callback_native(SimpleNamespace(value_and_gradient=value_and_gradient), 2)
    with pytest.raises(ZeroDivisionError) as caught:
        sample(replace(target_of(student, 2, [5]), native=lambda: native), Plan(0, threads=2))
    assert caught.value is error
    assert set(callers) == {threading.get_ident()}


def test_interrupt_stops_every_thread(monkeypatch, request):
    target = target_of(student, 50, [5])
    sample(target, Plan(0, draws=1))
    monkeypatch.setattr(adaptation, "_thinning", lambda _: 2000)
    # A process that a shell started in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    before, began = threading.active_count(), time.monotonic()
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sample(target, Plan(0, threads=2))
    timer.join()
    assert time.monotonic() - began < 3
    assert threading.active_count() == before


def test_sampling_does_not_load_numba():
    fit = "th.fit({'y': [1, 3, 2, 5, 4]}, 'y ~ normal', sampler='nuts', seed=0)"
    code = f"import sys, thetahat as th; {fit}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
