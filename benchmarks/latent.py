"""Mixed models, hidden states, Gaussian processes and smooths: races against the fastest tools.

GPBoost, glum, scikit-learn and celerite2 give no standard errors here, and lme4 skips its check of the optimum.
"""

from functools import partial

import numpy as np
from racing import Contestant, Race, in_r, thetahat
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import poisson
from workloads import unequal_groups

SLOPES, CROSSED, NESTED = "y ~ x + (1 + x | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ x + (1 | h/g)"
FACTOR = "y ~ x1 + x2 + x3 + x4 + x5 + C(g)"
LEVEL = "y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]), tau)"
TREND = """y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]) + lag(slope[t]), tau)
    slope[t] ~ normal(lag(slope[t]), eta)"""
MATERN, SMOOTHS = 'y ~ 0 + gp(t, kernel="matern32")', "y ~ s(a) + s(b) + s(c, k=20)"


def growth_curves(rng, rows=180):
    g, x = divmod(np.arange(rows), 10)
    level, slope = rng.multivariate_normal([250, 10], [[570, 11], [11, 33]], rows // 10)[g].T
    return {"y": rng.normal(level + slope * x, 25), "x": x, "g": g}


def ratings(rng, rows=73_421, raters=2972, items=1128):
    g, h, x = unequal_groups(rng, rows, raters, 0.5), unequal_groups(rng, rows, items, 1), rng.integers(2, size=rows)
    effects = 0.3 * rng.normal(size=raters)[g] + 0.5 * rng.normal(size=items)[h]
    return {"y": rng.normal(3 - 0.1 * x + effects, 1.2), "x": x, "g": g, "h": h}


def classes(rng, rows):
    """Ten pupils to a class, and five classes to a school."""
    g, h, x = np.arange(rows) // 10, np.arange(rows) // 50, rng.normal(size=rows)
    return {
        "y": rng.normal(x + 0.5 * rng.normal(size=rows)[g] + 0.7 * rng.normal(size=rows)[h]),
        "x": x,
        "g": g,
        "h": h,
    }


def outcomes(rng, rows=50_000, slope_sd=0.0):
    g, (x, z), covariance = unequal_groups(rng, rows, rows // 25, 0.5), rng.normal(size=(2, rows)), 0.24 * slope_sd
    level, slope = rng.multivariate_normal([-0.5, 0.7], [[0.64, covariance], [covariance, slope_sd**2]], rows // 25)[
        g
    ].T
    return {"y": (rng.random(rows) < expit(level + slope * x - 0.4 * z)).astype(int), "x": x, "z": z, "g": g}


def visits(rng, rows=200_000, levels=500):
    x, g = rng.normal(size=(5, rows)), unequal_groups(rng, rows, levels, 0.5)
    rates = np.exp(0.3 * rng.normal(size=5) @ x / 5**0.5 + rng.normal(0, 0.5, levels)[g])
    return {"y": rng.poisson(rates), **{f"x{k}": each for k, each in enumerate(x, 1)}, "g": g}


def walk(rng, rows=10_000, drift_sd=0.0):
    steps = 0.5 * rng.normal(size=rows) + drift_sd * rng.normal(size=rows).cumsum()
    return {"y": rng.normal(steps.cumsum()), "t": np.arange(rows)}


def surface(rng, rows=1000):
    """A sum of many waves has the squared exponential's covariance, here with a length of 1.5."""
    points, waves = 10 * rng.random((rows, 2)), 2000
    heights = np.cos(points @ rng.normal(0, 1 / 1.5, (2, waves)) + rng.uniform(0, 2 * np.pi, waves)).sum(1)
    return {"y": rng.normal(heights * np.sqrt(2 / waves), 0.3), "a": points[:, 0], "b": points[:, 1]}


def path(rng, rows=100_000):
    """Noise that has passed twice through one exponential filter is Matérn 3/2. A tenth of a fine grid is seen."""
    fading, values = np.exp(-np.sqrt(3) / 50), rng.normal(size=10 * rows)
    values = lfilter([1], [1, -fading], lfilter([1], [1, -fading], values))
    seen = np.flatnonzero(rng.permutation(10 * rows) < rows)
    return {"y": rng.normal(values[seen] / values.std(), 0.3), "t": seen / 10}


def curves(rng, rows=100_000):
    a, b, c = rng.random((3, rows))
    bumps = 9 * np.exp(-np.square((c - 0.23) / 0.15)) + 3 * np.exp(-np.square((c - 0.68) / 0.17))
    return {"y": rng.normal(2 * np.sin(np.pi * a) + np.exp(2 * b) + bumps, 2), "a": a, "b": b, "c": c}


def estimates(*names):
    return lambda fit: [fit.params[name] for name in names]


def gpboost(groups, columns, answer, **options):
    def fit(data):
        import gpboost

        model = gpboost.GPModel(group_data=np.transpose([data[g] for g in groups]), num_parallel_threads=1, **options)
        return model.fit(data["y"], np.transpose([np.ones(len(data["y"])), *(data[x] for x in columns)]))

    return Contestant(fit, lambda model, _: answer(model))


def crossed():
    """The peer's determinant is stochastic."""
    peer = gpboost("gh", "x", lambda x: -x.get_current_neg_log_likelihood(), matrix_inversion_method="iterative")
    return Race(ratings, thetahat(CROSSED, method="mle"), peer, tolerance=0.5)


def logistic(effects, peer, slope_sd):
    """The peers stop at Laplace's approximation, whose log-likelihood is lower, so the coefficients are compared."""
    names = "coef[Intercept]", "coef[x]", "coef[z]"
    ours = thetahat(f"y ~ x + z + ({effects} | g)", estimates(*names), family="bernoulli", method="mle")
    return Race(partial(outcomes, slope_sd=slope_sd), ours, peer, tolerance=0.005, compares_loglik=False)


def large_factor():
    def fit(data):
        import pandas as pd
        from glum import GeneralizedLinearRegressor

        columns = pd.DataFrame(data).drop(columns="y").astype({"g": "category"})
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6)
        return model.fit(columns, data["y"]), columns

    peer = Contestant(fit, lambda found, data: poisson.logpmf(data["y"], found[0].predict(found[1])).sum())
    return Race(visits, thetahat(FACTOR, family="poisson"), peer)


def local_level():
    """The peer's log-likelihood has a term for the first level."""
    ours = thetahat(LEVEL, estimates("sd", "tau"), method="mle")
    return Race(walk, ours, in_r("StructTS"), samples=3, tolerance=1e-3, compares_loglik=False)


def local_trend():
    def fit(data):
        from statsmodels.tsa.statespace.structural import UnobservedComponents

        return UnobservedComponents(data["y"], "lltrend").fit(disp=False)

    return Race(partial(walk, drift_sd=0.02), thetahat(TREND, method="mle"), Contestant(fit, lambda x, _: x.llf))


def exact_process():
    def fit(data):
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

        model = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(0.1))
        return model.fit(np.transpose([data["a"], data["b"]]), data["y"])

    peer = Contestant(fit, lambda model, _: model.log_marginal_likelihood_value_)
    return Race(surface, thetahat("y ~ 0 + gp(a, b)", method="mle"), peer)


def markov_process():
    def fit(data):
        from celerite2 import GaussianProcess
        from celerite2.terms import Matern32Term

        def mean_loss(logs):
            scale, length, noise = np.exp(logs)
            process = GaussianProcess(Matern32Term(sigma=scale, rho=length, eps=1e-3), data["t"], diag=noise**2)
            return -process.log_likelihood(data["y"]) / len(data["t"])

        return minimize(mean_loss, np.log([1, 3, 0.5]), method="L-BFGS-B", options={"eps": 1e-6})

    return Race(path, thetahat(MATERN, method="mle"), Contestant(fit, lambda found, x: -found.fun * len(x["t"])))


def additive():
    """The two have other knots, so the sd of the noise is compared."""
    return Race(curves, thetahat(SMOOTHS, estimates("scale"), method="reml"), in_r("bam"), 1, 1e-3, False)


BINARY = gpboost("g", "xz", lambda model: np.ravel(model.get_coef())[:3], likelihood="bernoulli_logit")
RACES = [
    (
        "linear mixed, slopes, 180 rows",
        "lme4",
        3,
        Race(growth_curves, thetahat(SLOPES, method="mle"), in_r("lmer"), 10),
    ),
    ("linear mixed, 2,972 × 1,128 crossed levels, 73,421 rows", "GPBoost", 2, crossed()),
    ("logistic mixed, 2,000 groups, 50,000 rows", "GPBoost", 2, logistic("1", BINARY, 0)),
    ("logistic mixed, the same with slopes", "lme4", 4, logistic("1 + x", in_r("glmer"), 0.5)),
    ("Poisson, a factor of 500 levels, 200,000 rows", "glum", 4, large_factor()),
    ("local level, 10,000 points", "R's StructTS", 2, local_level()),
    ("local linear trend, 10,000 points", "statsmodels", 10, local_trend()),
    ("Gaussian process, 2 inputs, 1,000 points", "scikit-learn", 2, exact_process()),
    ("Matérn 3/2 process, 100,000 points", "celerite2", 2, markov_process()),
    ("3 smooths, 100,000 rows", "mgcv's bam, discrete", 2, additive()),
]
