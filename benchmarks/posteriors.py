"""Effective draws per second of the whole call, diagnostics included."""

from functools import cache, partial

import numpy as np
from peers import emcee_rate, numpyro_rate, nutpie_rate
from timing import case, draws_a_second, first_call, milliseconds, on_cores
from workloads import workload

import thetahat as th

BEST_PEERS = [
    ("B1", "inverse gamma", "nutpie, low rank", 10, partial(nutpie_rate, low_rank=True)),
    ("B2", "straight line", "NumPyro, jitted", 4, numpyro_rate),
    ("B3", "GEV", "NumPyro, dense", 8, partial(numpyro_rate, dense=True)),
    ("B4", "censored Weibull", "nutpie", 40, nutpie_rate),
    ("B5", "logistic regression", "NumPyro, dense", 10, partial(numpyro_rate, dense=True)),
    ("B6", "85 groups", "nutpie", 4, nutpie_rate),
    ("B7", "Lotka-Volterra", "NumPyro, dense", 5, partial(numpyro_rate, dense=True)),
    ("schools", "(eight)", "nutpie", 10, nutpie_rate),
    ("heavy tails", "(400 values)", "NumPyro, dense", 2, partial(numpyro_rate, dense=True)),
    ("dose-response", "(60 rows)", "NumPyro, dense", 10, partial(numpyro_rate, dense=True)),
    ("wide logistic", "(2,000 rows, 101 coefficients)", "NumPyro, jitted", 10, numpyro_rate),
    ("mixed linear", "(5,000 rows, 200 groups)", "nutpie", 10, nutpie_rate),
    ("mixed logistic", "(5,000 rows, 200 groups)", "nutpie", 2, nutpie_rate),
    ("W16", "item response (500 people, 30 items)", "NumPyro, jitted", 20, partial(numpyro_rate, warmup=500)),
    ("W17", "crossed (10,000 rows, 500 by 200 groups)", "nutpie", 20, partial(nutpie_rate, centred=False)),
    ("W18", "slopes (10,000 rows, 1,000 groups)", "nutpie", 20, nutpie_rate),
    ("local level", "(200 points)", "nutpie", 5, nutpie_rate),
    ("volatility", "(stochastic, 1,000 points)", "nutpie", 5, nutpie_rate),
    ("hidden Markov", "(3 states, 1,000 rows)", "NumPyro, dense", 10, partial(numpyro_rate, dense=True)),
    ("ordinal mixed", "(2,000 rows, 100 groups)", "nutpie", 10, nutpie_rate),
]


@cache
def against(name, peer_rate):
    data, model = workload(name)
    first_call(lambda: th.fit(data, model, seed=0))
    return draws_a_second(lambda seed: th.fit(data, model, seed=seed), lambda fit: fit.draws), peer_rate(name, data)


for name, title, peer, goal, rate in BEST_PEERS:
    case(f"{name} {title}", peer, goal, "draws/s")(partial(against, name, rate))


@case("geometric mean of the first seven", "the best of each", 30, "draws/s")
def standard_seven():
    return tuple(np.exp(np.log([against(name, rate) for name, *_, rate in BEST_PEERS[:7]]).mean(0)))


@case("B6 on two cores", "one core", 1.6)
def two_cores():
    data, model = workload("B6")
    with on_cores(2):
        both = milliseconds(lambda: th.fit(data, model, seed=1), 2)
    return both, milliseconds(lambda: th.fit(data, model, seed=1), 2)


def python_function(size):
    """A robust regression with `size` parameters, written as an emcee user would write it."""
    rng = np.random.default_rng(size)
    design = rng.normal(size=(60, size - 1))
    y = design.sum(1) + rng.standard_t(4, 60)

    def log_density(theta):
        residuals = (y - design @ theta[1:]) * np.exp(-theta[0])
        return -2.5 * np.log1p(residuals**2 / 4).sum() - len(y) * theta[0] - theta @ theta / 50

    start = np.append(0, np.ones(size - 1))
    ours = draws_a_second(lambda seed: th.sample(log_density, start, seed=seed), lambda fit: fit.draws)
    return ours, emcee_rate(log_density, start)


for size in (2, 5, 10):
    case(f"sample, {size} parameters", "emcee", 3, "draws/s")(partial(python_function, size))
