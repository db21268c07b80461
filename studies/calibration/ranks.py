"""Simulation-based calibration: over data drawn from the prior, the true value's rank must be uniform."""

import numpy as np
from scipy import stats

import thetahat as th
from calibration.small import prior_law

GROUPS = np.repeat(np.arange(6), [1, 2, 3, 5, 8, 13])
SIMULATED = {
    "gamma": ("y ~ gamma(k, s)", {"k": "lognormal(0.5, 0.5)", "s": "lognormal(0, 1)"}, {"x": np.zeros(6)}),
    "GEV": (
        "y ~ gev(m, s, k)",
        {"m": "normal(0, 3)", "s": "lognormal(0, 1)", "k": "normal(0, 0.2)"},
        {"x": np.zeros(20)},
    ),
    "logistic": (
        "y ~ bernoulli(logistic(a + b*x))",
        {"a": "normal(0, 1)", "b": "normal(0, 3)"},
        {"x": np.linspace(-1, 1, 25)},
    ),
    "groups": (
        "y ~ normal(u[g], s); u[g] ~ normal(m, t)",
        {"m": "normal(0, 2)", "t": "halfnormal(1)", "s": "lognormal(0, 0.5)"},
        {"g": GROUPS},
    ),
}


def simulation_based(repeats, seed):
    """Print each model's tests of uniformity, and return whether all pass."""
    p_values = []
    for label, (model, priors, covariates) in SIMULATED.items():
        rng, ranks, gave_up = np.random.default_rng([seed, len(label)]), [], 0
        for _ in range(repeats):
            truth = {name: prior_law(text).rvs(random_state=rng) for name, text in priors.items()}
            data = th.simulate(model, truth, data=covariates, seed=int(rng.integers(2**31)))
            try:
                draws = th.fit(data, model, priors=priors, seed=int(rng.integers(2**31))).draws
            except th.FitError:
                gave_up += 1
                continue
            ranks.append([np.mean(draws[name] < value) for name, value in truth.items()])
        found = [stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)]
        print(f"ranks, {label:9} gave up {gave_up}; uniformity p = {', '.join(f'{p:.2f}' for p in found)}", flush=True)
        p_values += found
    return min(p_values) > 0.01 / len(p_values)
