"""How a case is declared and timed."""

import os
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from thetahat.diagnostics import diagnose

_ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


@dataclass(frozen=True)
class Case:
    """`measure` returns our figure, the peer's and any remark. A unit that ends in "/s" is a rate, not a cost."""

    name: str
    peer: str
    goal: float
    unit: str
    measure: Callable[[], tuple]


CASES: list[Case] = []


class Settings:
    """What the command line may change."""

    repeats = 25


class FirstCall:
    """The seconds of thetahat's first call in the present case, if that has measured it."""

    seconds = None


def first_call(call):
    """Call it, with a model that this process has not compiled, and keep the time."""
    began = time.perf_counter()
    call()
    FirstCall.seconds = time.perf_counter() - began


class MissingPeer(ImportError):
    """A peer outside Python is not installed."""

    def __init__(self, name):
        super().__init__(name=name)


def case(name, peer, goal, unit="ms"):
    def declare(measure):
        CASES.append(Case(name, peer, goal, unit, measure))
        return measure

    return declare


@contextmanager
def on_cores(count):
    if _ALL_CORES is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _ALL_CORES[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def timed_runs(call, budget):
    """(seconds, result) of `call(seed)`: after one call to warm up, three repeats, and more while `budget` lasts."""
    call(0)
    runs, began = [], time.perf_counter()
    while len(runs) < Settings.repeats and (len(runs) < 3 or time.perf_counter() - began < budget):
        start = time.perf_counter()
        result = call(len(runs) + 1)
        runs.append((time.perf_counter() - start, result))
    return runs


def milliseconds(call, budget=0.5):
    """The median wall time of `call()`, warm."""
    return 1e3 * float(np.median([seconds for seconds, _ in timed_runs(lambda _: call() is None, budget)]))


def least_ess(draws):
    """`draws` maps names to arrays of shape (chains, draws, ...)."""
    return min(diagnose(np.moveaxis(np.asarray(x), (0, 1), (-2, -1))).ess_bulk.min() for x in draws.values())


def draws_a_second(sample, draws_of, budget=1.0):
    """The median, over seeds, of the smallest bulk ESS divided by the wall time of the whole call."""
    return float(np.median([least_ess(draws_of(result)) / seconds for seconds, result in timed_runs(sample, budget)]))
