"""Linear and generalised linear models with group effects."""

import numpy as np

from recovery.models._simulation import (
    between,
    draw,
    negbinom_around,
    panel,
)
from recovery.problem import Problem


def _coefficients(**values):
    return {f"coef[{name}]": value for name, value in values.items()}


def confounded_intercepts(rng):
    """Random intercepts far wider than the noise, with a covariate that varies mostly between the groups."""
    p = draw(rng, sd_site=(5, 30), scale=(0.3, 1))
    a, b, site = between(rng, 50, 200), between(rng, -2, -0.5), np.repeat(np.arange(8), 4)
    x = rng.normal(rng.normal(20, 8, 8)[site], 0.5)
    y = rng.normal(a + b * x + rng.normal(0, p.sd_site, 8)[site], p.scale)
    return Problem({"site": site, "x": x, "y": y}, "y ~ x + (1 | site)", _coefficients(Intercept=a, x=b) | vars(p))


def correlated_slopes(rng):
    """Reaction times over days without sleep, with an intercept and a slope for each subject."""
    p = draw(rng, sd_subject=(10, 30), sd_subject_days=(2, 7), corr_subject_days=(-0.5, 0.9), scale=(20, 35))
    a, b, (subject, days) = between(rng, 230, 280), between(rng, 5, 15), panel(14, np.arange(8))
    z = rng.multivariate_normal([0, 0], [[1, p.corr_subject_days], [p.corr_subject_days, 1]], 14)[subject]
    ms = rng.normal(a + p.sd_subject * z[:, 0] + (b + p.sd_subject_days * z[:, 1]) * days, p.scale)
    truth = _coefficients(Intercept=a, days=b) | vars(p)
    return Problem({"subject": subject, "days": days, "ms": ms}, "ms ~ days + (1 + days | subject)", truth)


def crossed_gauge_study(rng):
    """Diameters in metres by part and by operator, whose variance is often estimated as zero."""
    p = draw(rng, sd_part=(2e-6, 1e-5), sd_operator=(1e-7, 1e-6), scale=(1e-6, 2e-6))
    mean, part, operator = between(rng, 0.01, 0.05), np.repeat(np.arange(10), 8), np.tile(np.arange(4), 20)
    y = rng.normal(mean + rng.normal(0, p.sd_part, 10)[part] + rng.normal(0, p.sd_operator, 4)[operator], p.scale)
    truth = _coefficients(Intercept=mean) | vars(p)
    return Problem({"part": part, "operator": operator, "y": y}, "y ~ 1 + (1 | part) + (1 | operator)", truth)


def bird_counts(rng):
    """Overdispersed counts on survey routes, with a trend in the calendar year."""
    p = draw(rng, sd_route=(0.3, 1), size=(2, 10))
    b, (route, year) = between(rng, -0.06, 0.03), panel(15, np.arange(2005, 2020))
    a = between(rng, 1.5, 3) - 2012 * b
    birds = negbinom_around(rng, np.exp(a + b * year + rng.normal(0, p.sd_route, 15)[route]), p.size)
    data, truth = {"route": route, "year": year, "birds": birds}, _coefficients(Intercept=a, year=b) | vars(p)
    return Problem(data, "birds ~ year + (1 | route)", truth, {"family": "negbinom"})


def infections_by_herd(rng):
    """Infected animals out of those tested, by a complementary log-log link."""
    p = draw(rng, sd_herd=(0.3, 1))
    a, b, herd = between(rng, -4.5, -3), between(rng, 0.002, 0.005), np.repeat(np.arange(15), 4)
    kg, tested = rng.uniform(200, 700, 60), rng.integers(10, 40, 60)
    ill = rng.binomial(tested, -np.expm1(-np.exp(a + b * kg + rng.normal(0, p.sd_herd, 15)[herd])))
    data, truth = {"herd": herd, "kg": kg, "tested": tested, "ill": ill}, _coefficients(Intercept=a, kg=b) | vars(p)
    return Problem(data, "ill ~ kg + (1 | herd)", truth, {"family": "binomial(n=tested)", "link": "cloglog"})


def meta_regression(rng):
    """Trials with known errors, a trend in their year, and little heterogeneity."""
    p = draw(rng, b=(-0.02, 0.02), tau=(0.02, 0.25))
    p.a = between(rng, -0.6, -0.1) - 2000 * p.b
    year, se = rng.integers(1980, 2020, 18).astype(float), rng.uniform(0.08, 0.4, 18)
    data = {"trial": np.arange(18), "year": year, "se": se, "y": rng.normal(p.a + p.b * year, np.hypot(se, p.tau))}
    return Problem(data, "y ~ normal(a + b*year + u[trial], se); u[trial] ~ normal(0, tau)", vars(p))


def decay_by_reactor(rng):
    """Second-order decay as an equation, with a rate constant for each run."""
    p = draw(rng, log_k=(-7, -5.5), tau=(0.2, 0.5), c0=(80, 150), sd=(1, 3))
    run, t = panel(8, [1, 2, 4, 8, 15, 30, 60])
    c = rng.normal(p.c0 / (1 + rng.lognormal(p.log_k, p.tau, 8)[run] * p.c0 * t), p.sd)
    model = "d(u)/d(t) = -k[run]*u^2; initial(u) = c0; c ~ normal(u, sd); k[run] ~ lognormal(log_k, tau)"
    return Problem({"run": run, "t": t, "c": c}, model, vars(p), {"series": "run"})
