"""How the time and the memory of a latent model grow with its size."""

import time
import tracemalloc
from functools import partial

import numpy as np
from latent import (
    CROSSED,
    FACTOR,
    LEVEL,
    MATERN,
    NESTED,
    SLOPES,
    SMOOTHS,
    classes,
    curves,
    growth_curves,
    outcomes,
    path,
    ratings,
    visits,
    walk,
)
from timing import case

import thetahat as th


def seconds_of(call):
    began = time.process_time()
    call()
    return time.process_time() - began


def bytes_of(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(draw, rows, model, options, cost, unit):
    """Return the cost of a fit with its standard errors, and ten times the cost at a tenth of the size."""
    samples = draw(np.random.default_rng(0), rows), draw(np.random.default_rng(0), rows // 10)
    large, small = (lambda data=data: th.fit(data, model, threads=1, **options).se for data in samples)
    small()
    return cost(large) / unit, 10 * cost(small) / unit


MLE = {"method": "mle"}
for name, *job in [
    ("slopes, 50,000 groups", growth_curves, 500_000, SLOPES, MLE),
    ("50,000 × 300 crossed levels", lambda rng, rows: ratings(rng, rows, rows // 10, 300), 500_000, CROSSED, MLE),
    ("50,000 levels nested in 10,000", classes, 500_000, NESTED, MLE),
    ("logistic, 20,000 groups", outcomes, 500_000, "y ~ x + z + (1 | g)", MLE | {"family": "bernoulli"}),
    ("a factor of 5,000 levels", lambda rng, n: visits(rng, n, n // 200), 1_000_000, FACTOR, {"family": "poisson"}),
    ("a local level of 1,000,000 points", walk, 1_000_000, LEVEL, MLE),
    ("a Matérn process of 1,000,000 points", path, 1_000_000, MATERN, MLE),
    ("smooths of 1,000,000 rows", curves, 1_000_000, SMOOTHS, {"method": "reml"}),
]:
    case(f"growth in time, {name}", "10 × a tenth of it", 0.667)(partial(growth, *job, seconds_of, 1e-3))
    case(f"growth in memory, {name}", "10 × a tenth of it", 0.9, "MB")(partial(growth, *job, bytes_of, 1e6))
