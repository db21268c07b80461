"""How often do the 95% intervals of `moments` hold the truth, where each row has a distribution of its own?

python studies/moment_coverage.py [--samples 2000] [--seed 0]
"""

import argparse

import numpy as np

import thetahat as th

ROWS = 100
X, T = {"x": np.linspace(0, 2, ROWS)}, {"t": np.linspace(0, 10, ROWS)}
GROWTH = "d(u)/d(t) = r*u*(1 - u/K); initial(u) = 5; "
# The model that makes the data, its values and columns, and the model that is fitted if that is another.
CASES = {
    "a line": ("y ~ normal(a + b*x, sd)", {"a": 1, "b": 2, "sd": 1}, X, None),
    "a line, with a spread that grows unmodelled": (
        "y ~ normal(a + b*x, 0.2 + x^2)",
        {"a": 1, "b": 2},
        X,
        "y ~ normal(a + b*x, sd)",
    ),
    "overdispersed counts, fitted as Poisson": (
        "y ~ negbinom(exp(a + b*x), 2)",
        {"a": 1, "b": 0.7},
        X,
        "y ~ poisson(exp(a + b*x))",
    ),
    "a logistic regression": ("y ~ bernoulli(logistic(a + b*x))", {"a": -1, "b": 1}, X, None),
    "a Weibull regression": ("y ~ weibull(k, exp(a + b*x))", {"a": 0, "b": 1, "k": 2}, X, None),
    "an autoregression": ("y ~ normal(a + b*lag(y), sd)", {"a": 1, "b": 0.5, "sd": 1}, X, None),
    "an ODE with counts": (GROWTH + "y ~ poisson(u)", {"r": 0.9, "K": 100}, T, None),
    "geometric Brownian motion": ("d(y) = a*y*d(t) + b*y*d(W); initial(y) = 1", {"a": 0.1, "b": 0.3}, T, None),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name, (source, truth, columns, fitted) in CASES.items():
        seeds = given.seed * given.samples + np.arange(given.samples)
        frames = [th.simulate(source, truth, data=columns, seed=seed) for seed in seeds]
        data = {key: np.concatenate([each[key] for each in frames]) for key in frames[0]}
        fits = th.fit(data | {"sample": seeds.repeat(ROWS)}, fitted or source, method="moments", by="sample")
        ends = {key: fits.interval(key) for key in truth}
        shares = (f"{k} {100 * ((ends[k]['lower'] < x) & (ends[k]['upper'] > x)).mean():.1f}" for k, x in truth.items())
        print(f"| {name} | {', '.join(shares)} |", flush=True)
