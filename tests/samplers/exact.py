"""Posteriors known in closed form, and a check of draws against them."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import thetahat as th

# With 40 batches, one check in 80,000 strays this far by chance.
LIMIT, BATCHES = 5, 40


def misses(draws, truth):
    """The statistics that lie too many Monte Carlo errors from the truth. Batch means give the errors."""
    standard = (draws - truth.mean()) / truth.std()
    checks = {"mean": (standard, 0), "sd": (standard**2, 1)}
    checks |= {f"{p:.1%} quantile": (draws <= truth.ppf(p), p) for p in (0.025, 0.5, 0.975)}
    found = []
    for name, (values, expected) in checks.items():
        means = values.reshape(BATCHES, -1).mean(1)
        error = means.std(ddof=1) / np.sqrt(BATCHES)
        if 0 < expected < 1:
            # Draws that have too few in a tail also vary too little there, so take the variance at the truth.
            error *= np.sqrt(expected * (1 - expected) / values.var())
        if not abs(means.mean() - expected) < LIMIT * error:
            found.append(f"{name}: {means.mean():.4f} for {expected}, with an error of {error:.4f}")
        if name == "mean" and error > 0.05:
            found.append("too few effective draws to judge")
    return found


@dataclass
class Problem:
    """`margins` maps a parameter's name, or a function of the draws, to its exact distribution."""

    data: dict
    model: str
    margins: dict

    def fit(self, **options):
        return th.fit(self.data, self.model, method="mcmc", **{"draws": 5000, "seed": 1, **options})

    def misses(self, fit):
        return [
            f"{key} {miss}"
            for key, truth in self.margins.items()
            for miss in misses(key(fit.draws) if callable(key) else fit.draws[key], truth)
        ]


def normal():
    """A normal-inverse-gamma prior."""
    y = np.array([4.1, 6.3, 5.2, 3.7, 7.9, 5.5, 4.8, 6.6, 5.1, 2.9, 6.0, 5.8])
    n, weight = len(y), len(y) + 1
    shape, scale = 3 + n / 2, 4 + n * y.var() / 2 + n / weight * (y.mean() - 3) ** 2 / 2
    margins = {
        "mu": stats.t(2 * shape, (3 + y.sum()) / weight, np.sqrt(scale / shape / weight)),
        "v": stats.invgamma(shape, scale=scale),
    }
    return Problem({"y": y}, "y ~ normal(mu, sqrt(v)); mu ~ normal(3, sqrt(v)); v ~ invgamma(3, 4)", margins)


def poisson_near_zero():
    margins = {"rate": stats.gamma(1.5, scale=1 / 7)}
    return Problem({"y": [0, 0, 1, 0, 0]}, "y ~ poisson(rate); rate ~ gamma(0.5, rate=2)", margins)


def binomial():
    return Problem({"y": [4, 3, 4]}, "y ~ binomial(4, p); p ~ beta(1.5, 0.8)", {"p": stats.beta(12.5, 1.8)})


def regression():
    """The coefficients have a correlation near -0.9; their sum at the mean of x shows whether the draws keep it."""
    x = np.linspace(1, 9, 20)
    y = 2 * x - 1 + np.random.default_rng(0).normal(0, 1.5, 20)
    design = np.column_stack([x, np.ones(20)])
    best, (squares,), _, _ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 18)
    margins = {
        "a": stats.t(18, best[0], errors[0]),
        "b": stats.t(18, best[1], errors[1]),
        (lambda draws: 5 * draws["a"] + draws["b"]): stats.t(18, y.mean(), np.sqrt(squares / 18 / 20)),
        (lambda draws: draws["sd"] ** 2): stats.invgamma(9, scale=squares / 2),
    }
    return Problem({"x": x, "y": y}, "y ~ normal(a*x + b, sd); a ~ flat; b ~ flat; sd ~ log_flat", margins)


NORMAL, POISSON, BINOMIAL, REGRESSION = normal(), poisson_near_zero(), binomial(), regression()
PROBLEMS = {"normal": NORMAL, "poisson": POISSON, "binomial": BINOMIAL, "regression": REGRESSION}
