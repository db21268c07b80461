"""The samplers chosen by name, beside the loops that people write."""

import math
import random

import numpy as np
from timing import case, draws_a_second, milliseconds
from workloads import workload

import thetahat as th


def ours(name, sampler):
    data, model = workload(name)
    return draws_a_second(lambda seed: th.fit(data, model, sampler=sampler, seed=seed), lambda fit: fit.draws)


def plain_componentwise(values):
    def log_chi2(x, df):
        return (df / 2 - 1) * math.log(x / 2) - x / 2 - math.lgamma(df / 2)

    def log_posterior(shape, scale):
        constant = shape * math.log(scale) - math.lgamma(shape)
        loglik = sum(constant - (shape + 1) * math.log(y) - scale / y for y in values)
        return loglik + log_chi2(shape, 2) + log_chi2(scale, 3)

    chain, rng = [[2, 0.5]], random.Random(1)
    height = log_posterior(*chain[0])
    for _ in range(10_000):
        chain.append(state := chain[-1].copy())
        for i, old in enumerate(chain[-2]):
            state[i] = new = rng.gammavariate(old / 2, 2)
            offered = log_posterior(*state)
            if offered - height + log_chi2(old, new) - log_chi2(new, old) > -rng.expovariate(1):
                height = offered
            else:
                state[i] = old
    return chain


@case("componentwise, chi2(current), 10,000 sweeps", "plain Python loop", 10)
def chi_square_proposal():
    data, model = workload("B1")
    options = {"proposal": "chi2(current)", "start": {"shape": 2, "scale": 0.5}, "chains": 1, "draws": 9000, "seed": 1}
    mine = milliseconds(lambda: th.fit(data, model, sampler="componentwise", **options))
    return mine, milliseconds(lambda: plain_componentwise(data["y"].tolist()))


def plain_gibbs(data, seed):
    """Without the bounds of the uniform priors, which the posterior does not reach."""
    rng, design = np.random.default_rng(seed), np.column_stack([data["x"], np.ones(len(data["x"]))])
    gram, pull, draws, sd = design.T @ design, design.T @ data["y"], np.empty((4, 1500, 3)), 10
    for draw in draws.reshape(-1, 3):
        covariance = np.linalg.inv(gram / sd**2 + np.diag([0, 1 / 25]))
        draw[:2] = covariance @ pull / sd**2 + np.linalg.cholesky(covariance) @ rng.standard_normal(2)
        residuals = data["y"] - design @ draw[:2]
        draw[2] = sd = math.sqrt(residuals @ residuals / rng.chisquare(len(residuals) - 1))
    return {"all": draws[:, 500:]}


@case("gibbs, straight line", "plain NumPy loop", 10, "draws/s")
def gibbs():
    data, _ = workload("B2")
    return ours("B2", "gibbs"), draws_a_second(lambda seed: plain_gibbs(data, seed), dict)
