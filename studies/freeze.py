"""Record the public API's results on many models and seeds, and compare two such records.

    python studies/freeze.py record before.json      (on the code before a change)
    python studies/freeze.py record after.json
    python studies/freeze.py compare before.json after.json

It shows that a change of design left the results alone, not that they are right. Point estimates must agree within a
thousandth of a standard error, and random results within five Monte Carlo errors.
"""

import argparse
import json
import sys
from functools import partial

import numpy as np
import pandas as pd

import thetahat as th

SEEDS = (0, 1)
SAMPLES = {
    "normal": "normal(10, 2)",
    "lognormal": "lognormal(1, 0.6)",
    "gamma": "gamma(3, 2)",
    "weibull": "weibull(1.7, 40)",
    "gev": "gev(100, 30, 0.1)",
    "genpareto": "genpareto(scale=3, shape=0.2)",
    "student_t": "student_t(4, 1, 2)",
    "beta": "beta(2, 5)",
    "laplace": "laplace(0, 2)",
    "cauchy": "cauchy(3, 1)",
    "uniform": "uniform(2, 9)",
    "weibull3": "gamma(6, 1)",
    "gengamma": "gamma(3, 2)",
    "burr": "lognormal(1, 0.6)",
    "skew_normal": "gumbel(0, 1)",
    "poisson": "poisson(4)",
    "negbinom": "poisson(6)",
    "zero_inflated(poisson)": "zero_inflated(0.3, poisson(5))",
    "truncated(normal, lower=9)": "truncated(normal(10, 2), lower=9)",
    "mixture(normal, normal)": "mixture(0.4, normal(0, 1), normal(5, 1.5))",
}
PLAIN_METHODS = ("mle", "moments", "least_squares", "map", "mcmc", "lmoments", "spacings", "cdf_distance")
# Each model with the values to simulate it at.
MODELS = [
    ("y ~ normal(a*exp(-k*t) + c, sd)", {"a": 5, "k": 0.5, "c": 1, "sd": 0.2}),
    ("y ~ normal(a*exp(-k*t) + b*exp(-m*t), sd)", {"a": 5, "k": 0.2, "b": 8, "m": 2, "sd": 0.05}),
    ("y ~ normal(top/(1 + (ec50/t)^hill), sd)", {"top": 90, "ec50": 3, "hill": 2, "sd": 3}),
    ("y ~ normal(a*sin(w*t + phase) + c, sd)", {"a": 2, "w": 3, "phase": 1, "c": 0, "sd": 0.3}),
    ("y ~ normal(h*exp(-(t - m)^2/(2*w^2)), sd)", {"h": 4, "m": 6, "w": 0.8, "sd": 0.1}),
    ("y ~ normal(a + b*max(t - knot, 0), sd)", {"a": 1, "b": 2, "knot": 4.1, "sd": 0.3}),
    ("y ~ student_t(4, a*t^p, sd)", {"a": 2, "p": 0.7, "sd": 0.2}),
    ("y ~ laplace(a + b*x, s)", {"a": 1, "b": 2, "s": 0.5}),
    ("y ~ gev(loc=a + b*t, scale=s, shape=xi)", {"a": 10, "b": 0.5, "s": 2, "xi": 0.1}),
    ("y ~ poisson(exp(a + b*x))", {"a": 1, "b": 0.5}),
    ("y ~ normal(m, sqrt(t + tau^2))", {"m": 1, "tau": 3}),
    ("y ~ normal(a*x, s); v ~ normal(a*t + b, s)", {"a": 1, "b": 2, "s": 0.5}),
    ("y ~ normal(a + b*x, s); require b > 0.4", {"a": 1, "b": 0.5, "s": 1}),
    ("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"m": 1, "s": 1, "tau": 2}),
    ("y ~ poisson(r[g]); r[g] ~ gamma(shape=c, scale=s)", {"c": 4, "s": 2}),
    ("y ~ normal(a[g]*exp(-k*t), s); a[g] ~ lognormal(m, w)", {"k": 0.3, "s": 0.2, "m": 2, "w": 0.3}),
    ("y ~ normal(c + p*lag(y), s)", {"c": 1, "p": 0.6, "s": 1}),
    ("y ~ normal(m, s); m = p*lag(y) + q*lag(e); e = y - m", {"p": 0.6, "q": 0.4, "s": 1}),
    ("d(u)/d(t) = r*u*(1 - u/K); initial(u) = u0; y ~ normal(u, s)", {"r": 0.9, "K": 50, "u0": 2, "s": 1}),
    ("d(y) = k*(m - y)*d(t) + s*d(W); initial(y) = 1", {"k": 2, "m": 1, "s": 0.5}),
]
FORMULAS = [
    ("y ~ x + t", None),
    ("y ~ x*arm + poly(t, 2)", None),
    ("y ~ x + C(site)", None),
    ("y ~ x + arm; coef[x] = 1", None),
    ("count ~ x + arm + offset(log(t))", "poisson"),
    ("count ~ x + C(site)", "poisson"),
    ("count ~ x", "negbinom"),
    ("event ~ x + t", "bernoulli"),
    ("survival(life, event) ~ x", "weibull"),
    ("y ~ x", "laplace"),
    ("y ~ x + (1 | g)", None),
    ("y ~ x + (1 + x | g)", None),
    ("count ~ x + (1 | g)", "poisson"),
    ("y ~ x + I(2*x)", None),
]


def covariates(seed, n=120):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), np.arange(n) % 8
    mean = 1 + x * (1 + 0.5 * rng.normal(size=8)[g]) + rng.normal(size=8)[g]
    known = pd.DataFrame({"x": x, "t": np.linspace(0.1, 10, n), "g": g})
    return known, known.assign(
        arm=rng.choice(list("abc"), n),
        site=np.arange(n) % 20,
        y=rng.normal(mean),
        count=rng.poisson(np.exp(1.5 + 0.3 * mean)),
        event=rng.random(n) < 1 / (1 + np.exp(-x)),
        life=np.exp(0.5 * x) * rng.weibull(1.5, n),
    )


def of_fit(data, model, method, **keywords):
    """Each figure with its tolerance."""
    fit = th.fit(data, model, method=method, seed=1, **keywords)
    if method == "mcmc":
        errors = fit.diagnostics["mcse"]
        return fit.status, {name: (x, 5 * 2**0.5 * errors[name]) for name, x in fit.params.items()}
    if method not in ("mle", "map") and not fit.statistics:
        return fit.status, {name: (x, 1e-4 * abs(x)) for name, x in fit.params.items()}
    figures = {name: (x, 1e-3 * np.nan_to_num(fit.se[name]) + 1e-7 * abs(x)) for name, x in fit.params.items()}
    figures |= {f"se {name}": (x, 2e-3 * x) for name, x in fit.se.items()} | {"loglik": (fit.loglik, 1e-4)}
    name = next(iter(fit.params))
    figures |= {f"end {k}": (x, 10 * figures[name][1]) for k, x in enumerate(fit.interval(name))}
    return fit.status, figures


def of_frame(call, share=1e-4):
    table = call().select_dtypes("number")
    return "ok", {f"{row} {name}": (x, share * abs(x)) for name in table for row, x in table[name].items()}


def of_queries(x, method):
    fit = th.fit(x, "gev", method=method, seed=1)
    answers = fit.quantile(0.9), fit.return_level(100), fit.sf(200), fit.expect("min(x, 150)")
    share = 1e-4 if method == "mle" else 0.1
    return "ok", {f"{i} {k}": (x, share * abs(x)) for i, each in enumerate(answers) for k, x in enumerate(each)}


def cases(seed):
    for family, truth in SAMPLES.items():
        x = th.simulate(truth, n=(40, 400)[seed % 2], seed=seed)
        for method in PLAIN_METHODS:
            yield f"{family}, {method}", partial(of_fit, x, family, method)
    known, frame = covariates(seed)
    for model, truth in MODELS:
        data = th.simulate(model, truth, data=known, seed=seed)
        for method in ("mle", "least_squares", "map", "mcmc"):
            yield f"{model}, {method}", partial(of_fit, data, model, method)
    for formula, family in FORMULAS:
        for method in ("mle", "map", "mcmc"):
            yield f"{formula}, {family}, {method}", partial(of_fit, frame, formula, method, family=family)
        yield f"{formula}, {family}, predict", partial(of_frame, partial(predicted, frame, formula, family), 1e-3)
    maxima = th.simulate(SAMPLES["gev"], n=360, seed=seed)
    for method in ("mle", "lmoments", "mcmc"):
        yield f"queries, {method}", partial(of_queries, maxima, method)
    yield "rank", partial(of_frame, lambda: th.rank(maxima).table[["loglik", "aicc"]])
    grouped = {"y": maxima, "g": np.arange(360) % 6}
    yield "rank by", partial(of_frame, lambda: th.rank(grouped, ["gev", "gumbel", "lognormal"], by="g").table)
    yield "compare", partial(of_frame, lambda: th.compare(maxima, "gumbel", seed=1).table, 0.1)
    yield "levels by", partial(of_frame, lambda: th.fit(grouped, "gev", by="g").return_level(50))
    for model, family in (("y ~ x + t", None), ("count ~ x", "poisson"), ("y ~ normal(a*exp(b*x), s)", None)):
        yield f"{model}, by", partial(of_frame, partial(by_arm, frame, model, family), 1e-3)


def predicted(frame, formula, family):
    return th.fit(frame, formula, family=family, method="mle", seed=1).predict(frame[:3])


def by_arm(frame, model, family):
    return th.fit(frame, model, family=family, by="arm").table


def record(path):
    results = {}
    for seed in SEEDS:
        for name, case in cases(seed):
            try:
                results[f"{name}, seed {seed}"] = case()
            except th.Error as error:
                results[f"{name}, seed {seed}"] = type(error).__name__, {}
    with open(path, "w", encoding="utf-8") as file:
        json.dump(results, file, default=float)
    print(f"{len(results)} results, with {sum(len(figures) for _, figures in results.values()):,} figures")


def difference(before, after):
    if before[0] != after[0] or list(before[1]) != list(after[1]):
        return f"{before[0]} with {len(before[1])} figures became {after[0]} with {len(after[1])}"
    for name, (old, tolerance) in before[1].items():
        new = after[1][name][0]
        if not (old == new or abs(new - old) <= tolerance + 1e-12 or (old != old and new != new)):
            return f"{name} was {old:.8g}, and is {new:.8g}"
    return None


def compare(*paths):
    with open(paths[0], encoding="utf-8") as first, open(paths[1], encoding="utf-8") as second:
        before, after = json.load(first), json.load(second)
    changes = {name: found for name in before if (found := difference(before[name], after[name]))}
    print(*(f"{name}: {change}" for name, change in changes.items()), sep="\n")
    print(f"{len(before) - len(changes)} of {len(before)} results agree")
    return bool(changes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("paths", nargs="+")
    given = parser.parse_args()
    sys.exit({"record": record, "compare": compare}[given.action](*given.paths))
