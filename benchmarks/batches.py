"""Many series at once, against a loop."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
from minuit import maximum
from peers import numpyro_rate
from timing import case, milliseconds, on_cores, timed_runs
from workloads import workload

import thetahat as th


def grid(series):
    data, model = workload("B3", n=series * 50)
    return data["y"].reshape(series, 50), model


@case("mle of 100,000 GEV series", "an iminuit loop", 15)
def maxima():
    x, _ = grid(100_000)
    loop = milliseconds(lambda: [maximum("gev", row) for row in x[:200]]) * len(x) / 200
    return milliseconds(lambda: th.fit(x, "gev", axis=1)), loop


@case("mle of 500,000 GEV series on two cores", "one core", 1.7)
def two_cores():
    x, _ = grid(500_000)  # No worker is started for less than a second of work.
    with on_cores(2):
        both = milliseconds(lambda: th.fit(x, "gev", axis=1))
    return both, milliseconds(lambda: th.fit(x, "gev", axis=1))


def formulas(formula, mean):
    rng = np.random.default_rng(600)
    x = rng.normal(size=600 * 50)
    data = {"g": np.arange(600).repeat(50), "x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))}
    ours = milliseconds(lambda: th.fit(data, formula, family="poisson", by="g").table)
    return ours, milliseconds(lambda: th.fit(data, f"y ~ poisson(exp({mean}))", by="g").table)


for formula, mean in ("y ~ x", "a + b*x"), ("y ~ poly(x, 2)", "a + b*x + c*x^2"):
    case(f"600 Poisson regressions, {formula}", "the same spelled out", 1 / 1.5)(partial(formulas, formula, mean))


@case("posteriors of 500 GEV series", "NumPyro, dense, one by one", 20, "draws/s")
def posteriors():
    x, model = grid(500)
    runs = timed_runs(lambda seed: th.fit(x, model.replace("y ~ ", ""), axis=1, seed=seed), 0)
    ours = np.median([fits.table["ess_bulk"].sum() / seconds for seconds, fits in runs])
    return ours, np.mean([numpyro_rate("B3", {"y": row}, dense=True) for row in x[:3]])


_LARGE_BATCH = """
import re, sys, time
import thetahat as th
from batches import grid
x, model = grid(int(sys.argv[1]))
th.fit(x[:64], model.replace("y ~ ", ""), axis=1)
began = time.perf_counter()
th.fit(x, model.replace("y ~ ", ""), axis=1, seed=1).table
print((time.perf_counter() - began) * 1e3 / len(x))
# getrusage would report the parent's peak, which a child inherits.
print(int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) * 1024 / 1e6)
"""


@cache
def time_and_memory(series):
    """In a fresh process on Linux: the milliseconds for each series, and the megabytes of its peak."""
    command = [sys.executable, "-c", _LARGE_BATCH, str(series)]
    return list(map(float, subprocess.check_output(command, cwd=Path(__file__).parent).split()))


@case("each of 100,000 posteriors", "each of 4,000", 0.9)
def growth():
    return time_and_memory(100_000)[0], time_and_memory(4000)[0]


@case("the whole process at 100,000 posteriors", "the limit", 1, "MB")
def memory():
    return time_and_memory(100_000)[1], 1000
