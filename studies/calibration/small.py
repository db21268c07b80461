"""Kinds of awkward small posterior, each with a log-density written apart from the library, for quadrature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit

from calibration.outer import FINENESS
from calibration.truth import Marginal, Sample

CELLS = {1: 40_000, 2: 600, 3: 110}


@dataclass(frozen=True)
class Kind:
    """`data(rng)` gives columns. `row(data, *parameters)` gives each row's log-likelihood along the last axis."""

    name: str
    model: str
    priors: dict[str, str]
    data: Callable
    row: Callable

    def __call__(self, rng):
        data = self.data(rng)
        truth = dict(zip(self.priors, marginals(self, data), strict=True))
        return Sample(data, self.model, truth, {"priors": self.priors})


def prior_law(text):
    name, numbers = text.rstrip(")").split("(")
    a, *rest = map(float, numbers.split(","))
    return {
        "normal": lambda: stats.norm(a, *rest),
        "cauchy": lambda: stats.cauchy(a, *rest),
        "lognormal": lambda: stats.lognorm(rest[0], scale=np.exp(a)),
        "gamma": lambda: stats.gamma(a, scale=rest[0]),
        "uniform": lambda: stats.uniform(a, rest[0] - a),
        "beta": lambda: stats.beta(a, *rest),
        "halfnormal": lambda: stats.halfnorm(scale=a),
        "halfcauchy": lambda: stats.halfcauchy(scale=a),
    }[name]()


def marginals(kind, data):
    """Each parameter's marginal. The grid begins at the prior's quantiles and moves to the mass."""
    laws = [prior_law(text) for text in kind.priors.values()]
    cells = round(CELLS[len(laws)] * FINENESS.get() ** (1 / len(laws)))
    scores = [np.linspace(-7, 7, cells + 1)] * len(laws)

    def value(law, z):
        return np.where(z < 0, law.ppf(stats.norm.cdf(z)), law.isf(stats.norm.sf(z)))

    for _ in range(4):
        middles = [(z[1:] + z[:-1]) / 2 for z in scores]
        grid = np.meshgrid(*map(value, laws, middles), indexing="ij", sparse=True)
        log_mass = sum(np.ix_(*(np.log(np.diff(z)) - m**2 / 2 for z, m in zip(scores, middles, strict=True))))
        with np.errstate(all="ignore"):
            for row in zip(*data.values(), strict=True):
                log_mass = log_mass + kind.row(dict(zip(data, row, strict=True)), *grid)
        log_mass = np.fmax(log_mass, -np.inf)
        mass = np.exp(log_mass - log_mass.max())
        masses = [mass.sum(tuple(j for j in range(len(laws)) if j != i)) / mass.sum() for i in range(len(laws))]
        found = [Marginal.of_cells(value(law, z), m) for law, z, m in zip(laws, scores, masses, strict=True)]
        scores = [regrid(z, m) for z, m in zip(scores, masses, strict=True)]
    return found


def regrid(edges, mass):
    """Cells that are narrow where the mass is, and still cover the tails."""
    width = np.diff(edges)
    share = np.convolve(mass / width, np.ones(3), "same") ** 0.4 * width
    share = np.append(0, np.cumsum(share / share.sum() + 0.03 * width / width.sum()))
    return np.interp(np.linspace(0, share[-1], len(edges)), share, edges)


def normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd)


def cauchy(y, loc, scale):
    return -np.log1p(((y - loc) / scale) ** 2) - np.log(scale)


def weibull(y, shape, scale):
    return np.log(shape / scale) + (shape - 1) * np.log(y / scale) - (y / scale) ** shape


def gev(y, loc, scale, shape):
    t = np.log1p(shape * (y - loc) / scale) / shape
    return -np.log(scale) - (1 + shape) * t - np.exp(-t)


def logistic(d, a, b):
    return log_expit((2 * d["y"] - 1) * (a + b * d["x"]))


def curve(x, mean, sd):
    x = np.asarray(x, dtype=float)
    return lambda rng: {"x": x, "y": rng.normal(mean(x), sd)}


def binary(n, slope):
    x = np.linspace(-1, 1, n)
    return lambda rng: {"x": x, "y": (rng.random(n) < expit(slope * x)) * 1.0}


def censored(rng):
    life = np.append(0.5, 4 * rng.weibull(1.5, 19))
    return {"y": np.minimum(life, 1), "e": (life < 1) * 1.0}


WIDE, POSITIVE = "normal(0, 10)", "lognormal(0, 1.5)"
KINDS = [
    Kind("normal, n=3", "y ~ normal(m, s)", {"m": WIDE, "s": "halfcauchy(2)"},
         lambda rng: {"y": rng.normal(size=3)}, lambda d, m, s: normal(d["y"], m, s)),
    Kind("normal, prior in conflict", "y ~ normal(m, s)", {"m": "normal(0, 1)", "s": "halfcauchy(1)"},
         lambda rng: {"y": rng.normal(6.5, 0.7, 6)}, lambda d, m, s: normal(d["y"], m, s)),
    Kind("heavy prior in conflict", "y ~ normal(m, 2)", {"m": "cauchy(0, 0.3)"},
         lambda rng: {"y": rng.normal(4, 1, 2)}, lambda d, m: normal(d["y"], m, 2)),
    Kind("Cauchy, n=4", "y ~ cauchy(m, s)", {"m": WIDE, "s": POSITIVE},
         lambda rng: {"y": rng.standard_cauchy(4)}, lambda d, m, s: cauchy(d["y"], m, s)),
    Kind("Cauchy, scattered points", "y ~ cauchy(m, 0.3)", {"m": WIDE},
         lambda rng: {"y": rng.uniform(-10, 10, 5)}, lambda d, m: cauchy(d["y"], m, 0.3)),
    Kind("t, unknown df", "y ~ student_t(v, 0, s)", {"v": "gamma(2, 10)", "s": POSITIVE},
         lambda rng: {"y": rng.standard_t(2, 12)}, lambda d, v, s: stats.t.logpdf(d["y"], v, 0, s)),
    Kind("gamma, n=4", "y ~ gamma(k, s)", {"k": POSITIVE, "s": POSITIVE},
         lambda rng: {"y": rng.gamma(2, 1, 4)}, lambda d, k, s: stats.gamma.logpdf(d["y"], k, scale=s)),
    Kind("Weibull, few failures", "survival(y, e) ~ weibull(k, s)", {"k": "lognormal(0, 1)", "s": POSITIVE},
         censored, lambda d, k, s: np.where(d["e"] > 0, weibull(d["y"], k, s), -((d["y"] / s) ** k))),
    Kind("Weibull with a threshold", "y ~ weibull3(k, s, c)",
         {"k": "lognormal(1, 0.4)", "s": POSITIVE, "c": "normal(0, 2)"},
         lambda rng: {"y": 2 * rng.weibull(3, 20)}, lambda d, k, s, c: weibull(d["y"] - c, k, s)),
    Kind("GEV, n=12", "y ~ gev(m, s, k)", {"m": WIDE, "s": POSITIVE, "k": "normal(0, 0.3)"},
         lambda rng: {"y": rng.gumbel(size=12)}, lambda d, m, s, k: gev(d["y"], m, s, k)),
    Kind("Pareto tail, n=8", "y ~ genpareto(s, k)", {"s": POSITIVE, "k": "normal(0.2, 0.3)"},
         lambda rng: {"y": rng.pareto(3, 8)}, lambda d, s, k: stats.genpareto.logpdf(d["y"], k, scale=s)),
    Kind("uniform's end", "y ~ uniform(0, u)", {"u": POSITIVE},
         lambda rng: {"y": rng.uniform(0, 2, 3)}, lambda d, u: np.where(d["y"] < u, -np.log(u), -np.inf)),
    Kind("Poisson, all zeros", "y ~ poisson(r)", {"r": "gamma(0.5, 2)"},
         lambda rng: {"y": np.zeros(rng.integers(2, 9))}, lambda d, r: d["y"] - r),
    Kind("negative binomial, n=8", "y ~ negbinom(m, k)", {"m": POSITIVE, "k": POSITIVE},
         lambda rng: {"y": rng.negative_binomial(1, 0.3, 8)},
         lambda d, m, k: stats.nbinom.logpmf(d["y"], k, k / (k + m))),
    Kind("zero inflation", "y ~ zero_inflated(p, poisson(r))", {"p": "beta(1, 1)", "r": POSITIVE},
         lambda rng: {"y": rng.poisson(1, 15) * (rng.random(15) < 0.6)},
         lambda d, p, r: np.log(p * (d["y"] == 0) + (1 - p) * stats.poisson.pmf(d["y"], r))),
    Kind("near separation", "y ~ bernoulli(logistic(a + b*x))", {"a": WIDE, "b": WIDE}, binary(12, 5), logistic),
    Kind("full separation", "y ~ bernoulli(logistic(a + b*x))", {"a": "normal(0, 5)", "b": "normal(0, 25)"},
         binary(8, 60), logistic),
    Kind("Michaelis-Menten ridge", "y ~ normal(v*x/(k + x), 0.1)", {"v": POSITIVE, "k": POSITIVE},
         curve([0.1, 0.2, 0.4, 0.6, 0.8, 1], lambda x: 2 * x / (2 + x), 0.1),
         lambda d, v, k: normal(d["y"], v * d["x"] / (k + d["x"]), 0.1)),
    Kind("decay seen late", "y ~ normal(a*exp(-k*x), 0.1)", {"a": POSITIVE, "k": POSITIVE},
         curve([1, 1.5, 2, 3, 4], lambda x: 2 * np.exp(-1.5 * x), 0.1),
         lambda d, a, k: normal(d["y"], a * np.exp(-k * d["x"]), 0.1)),
    Kind("product of two", "y ~ normal(a*b, 0.5)", {"a": "normal(0.3, 1)", "b": "normal(0, 1)"},
         lambda rng: {"y": rng.normal(1, 0.5, 4)}, lambda d, a, b: normal(d["y"], a * b, 0.5)),
    Kind("banana", "y ~ normal(a + b^2, 0.5)", {"a": "normal(0, 1)", "b": "normal(0, 1)"},
         lambda rng: {"y": rng.normal(1, 0.5, 6)}, lambda d, a, b: normal(d["y"], a + b**2, 0.5)),
    Kind("sign unknown", "y ~ normal(a^2*x, 0.3)", {"a": "normal(0.4, 1)"},
         curve([1, 2, 3], lambda x: 2 * x, 0.3), lambda d, a: normal(d["y"], a**2 * d["x"], 0.3)),
    Kind("mixture, labels free", "y ~ mixture(0.4, normal(a, 1), normal(b, 1))",
         {"a": "normal(0, 4)", "b": "normal(1, 4)"},
         lambda rng: {"y": rng.normal(np.where(rng.random(20) < 0.4, -2, 2))},
         lambda d, a, b: np.logaddexp(np.log(0.4) + normal(d["y"], a, 1), np.log(0.6) + normal(d["y"], b, 1))),
    Kind("frequency, weak signal", "y ~ normal(a*sin(f*x), 0.7)", {"a": "normal(0, 1)", "f": "uniform(0.2, 5)"},
         curve([0.3, 1.1, 1.9, 3.2, 4.4, 5.1, 6.7, 8, 9.6], lambda x: np.sin(2 * x), 0.7),
         lambda d, a, f: normal(d["y"], a * np.sin(f * d["x"]), 0.7)),
    Kind("change point", "y ~ normal(b*max(x - c, 0), 0.5)", {"b": "normal(0, 2)", "c": "uniform(0, 9)"},
         curve(np.arange(10), lambda x: 0.5 * np.maximum(x - 5, 0), 0.5),
         lambda d, b, c: normal(d["y"], b * np.maximum(d["x"] - c, 0), 0.5)),
    Kind("line through 4 points", "y ~ normal(a + b*x, s)", {"a": WIDE, "b": WIDE, "s": "halfnormal(3)"},
         curve([-1.5, -0.5, 0.5, 1.5], lambda x: x, 0.5), lambda d, a, b, s: normal(d["y"], a + b * d["x"], s)),
]  # fmt: skip
