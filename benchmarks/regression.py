"""Regressions through the formula interface, against statsmodels and curve_fit."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit, differential_evolution
from timing import case, milliseconds
from workloads import workload

import thetahat as th


def linear_model(family, n):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    frame = pd.DataFrame(workload("B5", n=n)[0])
    formula = "y ~ " + " + ".join(frame.columns[1:])
    if family == "normal":
        frame["y"] += frame["x0"] + np.random.default_rng(0).normal(size=n)
    theirs = smf.ols if family == "normal" else partial(smf.glm, family=sm.families.Binomial())
    return milliseconds(lambda: th.fit(frame, formula, family=family).se), milliseconds(
        lambda: theirs(formula, frame).fit().bse
    )


for family, title in (("normal", "OLS"), ("bernoulli", "logistic GLM")):
    for n in (1000, 1_000_000):
        case(f"{title}, {n:,} rows", "statsmodels", 2)(partial(linear_model, family, n))


@case("Poisson GLM, a factor of 100 levels, 50,000 rows", "statsmodels", 2)
def large_factor():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(100)
    frame = pd.DataFrame({"x": rng.normal(size=50_000), "g": rng.integers(0, 100, 50_000)})
    frame["y"] = rng.poisson(np.exp(0.2 * frame["x"] + rng.normal(0, 0.4, 100)[frame["g"]]))
    ours = milliseconds(lambda: th.fit(frame, "y ~ x + C(g)", family="poisson").se)
    return ours, milliseconds(lambda: smf.glm("y ~ x + C(g)", frame, family=sm.families.Poisson()).fit().bse)


def curve(n):
    def decay(t, a, k, c):
        return a * np.exp(-k * t) + c

    t, start = np.linspace(0, 10, n), {"a": 1, "k": 1, "c": 1}
    y = np.random.default_rng(0).normal(decay(t, 5, 0.4, 2), 0.2)
    ours = milliseconds(
        lambda: th.fit({"t": t, "y": y}, "y ~ normal(a*exp(-k*t) + c)", method="least_squares", start=start)
    )
    return ours, milliseconds(lambda: curve_fit(decay, t, y, list(start.values())))


for n in (1000, 10_000, 100_000):
    case(f"curve, {n:,} rows", "curve_fit", 2)(partial(curve, n))


# The text, the true values, the ends of x, and the sd.
EVERYDAY = {
    "Michaelis-Menten": ("top*x/(half + x)", {"top": 200, "half": 0.6}, (0.05, 4), 5),
    "decay": ("a*exp(-k*x) + c", {"a": 5, "k": 0.4, "c": 2}, (0, 10), 0.2),
    "four-parameter logistic": ("c + a/(1 + (half/x)**h)", {"c": 5, "a": 90, "half": 3, "h": 1.3}, (0.1, 30), 4),
    "Gompertz": ("a*exp(-b*exp(-k*x))", {"a": 100, "b": 5, "k": 0.3}, (0, 20), 3),
    "Gaussian peak": ("a*exp(-((x - m)/w)**2) + c", {"a": 10, "m": 42, "w": 7, "c": 1}, (20, 70), 0.5),
    "power law": ("a*x**b", {"a": 2, "b": 0.75}, (1, 50), 1),
}


@np.errstate(all="ignore")
def everyday_curve(name, started):
    """With no start, SciPy is told that each value lies between a tenth and ten times the truth."""
    text, truth, ends, sd = EVERYDAY[name]
    function, x = eval(f"lambda x, {', '.join(truth)}: {text}", {"exp": np.exp}), np.linspace(*ends, 30)
    y = np.random.default_rng(0).normal(function(x, **truth), sd)
    start = {key: 1.1 * value for key, value in truth.items()} if started else None

    def searched():
        bounds = [(value / 10, value * 10) for value in truth.values()]
        options = {"polish": False, "vectorized": True, "updating": "deferred", "seed": 0}
        return differential_evolution(lambda p: np.square(function(x[:, None], *p).T - y).sum(1), bounds, **options).x

    ours = milliseconds(lambda: th.fit({"x": x, "y": y}, f"y ~ normal({text})", method="least_squares", start=start))
    return ours, milliseconds(lambda: curve_fit(function, x, y, list(start.values()) if start else searched()))


for name in EVERYDAY:
    case(f"{name}, 30 rows, good start", "curve_fit", 2)(partial(everyday_curve, name, True))
    case(f"{name}, 30 rows, no start", "differential_evolution, then curve_fit", 2)(
        partial(everyday_curve, name, False)
    )


@case("negative binomial GLM with a factor, 100,000 rows", "statsmodels", 2)
def negative_binomial():
    import statsmodels.formula.api as smf

    rng, n = np.random.default_rng(0), 100_000
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abcd"), n)})
    frame["y"] = rng.poisson(np.exp(1 + 0.5 * frame["x"] + 0.3 * (frame["g"] == "b")) * rng.gamma(2, 0.5, n))
    ours = milliseconds(lambda: th.fit(frame, "y ~ x + g", family="negbinom"))
    return ours, milliseconds(lambda: smf.negativebinomial("y ~ x + g", frame).fit(disp=0).bse)


@case("linear mixed model, 85 groups", "MixedLM", 5)
def mixed():
    import statsmodels.formula.api as smf

    frame = pd.DataFrame(workload("B6")[0])
    ours = milliseconds(lambda: th.fit(frame, "y ~ x + (1 | group)", method="mle"))
    return ours, milliseconds(lambda: smf.mixedlm("y ~ x", frame, groups="group").fit(reml=False))
