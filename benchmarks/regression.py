"""Regressions through the formula interface, against statsmodels and curve_fit."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit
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
