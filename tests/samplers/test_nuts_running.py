"""How a run of NUTS keeps to its plan, and what it does with memory, threads, errors and interrupts."""

import _thread
import math
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from samplers.densities import (
    LEVELS,
    assert_quantiles,
    bounded,
    normal_target,
    rotated,
    student,
    target_of,
)
from scipy import stats
from threadpoolctl import threadpool_limits

from thetahat.diagnostics import diagnose
from thetahat.errors import FitError
from thetahat.kernel.compiled.callback import callback_native
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts import runner, sample, sampler
from thetahat.samplers.nuts import warmup as adaptation
from thetahat.samplers.nuts.metric import Metric

pytestmark = pytest.mark.filterwarnings("error")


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
