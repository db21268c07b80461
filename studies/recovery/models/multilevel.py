"""Linear and generalised linear models with group effects."""

import numpy as np
from scipy.special import expit

from recovery.models._simulation import (
    between,
    coefficients,
    draw,
    negbinom_around,
    panel,
)
from recovery.problem import Problem


def confounded_intercepts(rng):
    """Random intercepts far wider than the noise, with a covariate that varies mostly between the groups."""
    p = draw(rng, sd_site=(5, 30), scale=(0.3, 1))
    a, b, site = between(rng, 50, 200), between(rng, -2, -0.5), np.repeat(np.arange(8), 4)
    x = rng.normal(rng.normal(20, 8, 8)[site], 0.5)
    y = rng.normal(a + b * x + rng.normal(0, p.sd_site, 8)[site], p.scale)
    return Problem({"site": site, "x": x, "y": y}, "y ~ x + (1 | site)", coefficients(Intercept=a, x=b) | vars(p))


def correlated_slopes(rng):
    """Reaction times over days without sleep, with an intercept and a slope for each subject."""
    p = draw(rng, sd_subject=(10, 30), sd_subject_days=(2, 7), corr_subject_days=(-0.5, 0.9), scale=(20, 35))
    a, b, (subject, days) = between(rng, 230, 280), between(rng, 5, 15), panel(14, np.arange(8))
    z = rng.multivariate_normal([0, 0], [[1, p.corr_subject_days], [p.corr_subject_days, 1]], 14)[subject]
    ms = rng.normal(a + p.sd_subject * z[:, 0] + (b + p.sd_subject_days * z[:, 1]) * days, p.scale)
    truth = coefficients(Intercept=a, days=b) | vars(p)
    return Problem({"subject": subject, "days": days, "ms": ms}, "ms ~ days + (1 + days | subject)", truth)


def crossed_gauge_study(rng):
    """Diameters in metres by part and by operator, whose variance is often estimated as zero."""
    p = draw(rng, sd_part=(2e-6, 1e-5), sd_operator=(1e-7, 1e-6), scale=(1e-6, 2e-6))
    mean, part, operator = between(rng, 0.01, 0.05), np.repeat(np.arange(10), 8), np.tile(np.arange(4), 20)
    y = rng.normal(mean + rng.normal(0, p.sd_part, 10)[part] + rng.normal(0, p.sd_operator, 4)[operator], p.scale)
    truth = coefficients(Intercept=mean) | vars(p)
    return Problem({"part": part, "operator": operator, "y": y}, "y ~ 1 + (1 | part) + (1 | operator)", truth)


def bird_counts(rng):
    """Overdispersed counts on survey routes, with a trend in the calendar year."""
    p = draw(rng, sd_route=(0.3, 1), size=(2, 10))
    b, (route, year) = between(rng, -0.06, 0.03), panel(15, np.arange(2005, 2020))
    a = between(rng, 1.5, 3) - 2012 * b
    birds = negbinom_around(rng, np.exp(a + b * year + rng.normal(0, p.sd_route, 15)[route]), p.size)
    data, truth = {"route": route, "year": year, "birds": birds}, coefficients(Intercept=a, year=b) | vars(p)
    return Problem(data, "birds ~ year + (1 | route)", truth, {"family": "negbinom"})


def infections_by_herd(rng):
    """Infected animals out of those tested, by a complementary log-log link."""
    p = draw(rng, sd_herd=(0.3, 1))
    a, b, herd = between(rng, -4.5, -3), between(rng, 0.002, 0.005), np.repeat(np.arange(15), 4)
    kg, tested = rng.uniform(200, 700, 60), rng.integers(10, 40, 60)
    ill = rng.binomial(tested, -np.expm1(-np.exp(a + b * kg + rng.normal(0, p.sd_herd, 15)[herd])))
    data, truth = {"herd": herd, "kg": kg, "tested": tested, "ill": ill}, coefficients(Intercept=a, kg=b) | vars(p)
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


def relapse_by_patient(rng):
    """A few yes-or-no visits for each patient, who differ so much that Laplace's approximation is far off."""
    p = draw(rng, sd_patient=(1.5, 4))
    a, b, c = between(rng, -1.5, 0.5), between(rng, -0.4, -0.1), between(rng, -1, 0)
    patient, month = panel(90, [0, 1, 3, 6, 9])
    drug = patient % 2
    ill = rng.binomial(1, expit(a + b * month + c * drug + rng.normal(0, p.sd_patient, 90)[patient]))
    data = {"patient": patient, "month": month, "drug": drug, "ill": ill}
    truth = coefficients(Intercept=a, month=b, drug=c) | vars(p)
    return Problem(data, "ill ~ month + drug + (1 | patient)", truth, {"family": "bernoulli"})


def turnout_by_district(rng):
    """Whether people voted, with an intercept and a slope in their age for each district."""
    p = draw(rng, sd_district=(0.4, 1.2), sd_district_age=(0.2, 0.8), corr_district_age=(-0.6, 0.6))
    a, b, district, age = between(rng, -0.5, 1), between(rng, 0.2, 0.8), rng.integers(0, 30, 600), rng.normal(size=600)
    z = rng.multivariate_normal([0, 0], [[1, p.corr_district_age], [p.corr_district_age, 1]], 30)[district]
    voted = rng.binomial(1, expit(a + p.sd_district * z[:, 0] + (b + p.sd_district_age * z[:, 1]) * age))
    data, truth = {"district": district, "age": age, "voted": voted}, coefficients(Intercept=a, age=b) | vars(p)
    return Problem(data, "voted ~ age + (1 + age | district)", truth, {"family": "bernoulli"})


def pupils_in_classes_in_schools(rng):
    """Test scores with uneven classes, whose labels repeat in every school."""
    p = draw(rng, sd_school=(2, 15), sd_school_room=(1, 10), scale=(20, 40))
    a, b = between(rng, 400, 500), between(rng, 1e-4, 1e-3)
    school, room = rng.integers(0, 12, 300), rng.integers(0, 4, 300)
    income = rng.lognormal(10.5, 0.5, 300)
    effects = rng.normal(0, p.sd_school, 12)[school] + rng.normal(0, p.sd_school_room, (12, 4))[school, room]
    data = {"school": school, "room": room, "income": income, "score": rng.normal(a + b * income + effects, p.scale)}
    return Problem(data, "score ~ income + (1 | school/room)", coefficients(Intercept=a, income=b) | vars(p))


def ticks_on_chicks(rng):
    """Counts on the chicks of broods, which are nested in places."""
    p = draw(rng, sd_place=(0.3, 1), sd_place_brood=(0.4, 1.2))
    b, (place, brood) = between(rng, -0.03, -0.01), panel(15, np.repeat(range(3), 4))
    a, brood, metres = between(rng, 0, 1.5) - 460 * b, brood.astype(int), rng.uniform(400, 530, 15)[place]
    effects = rng.normal(0, p.sd_place, 15)[place] + rng.normal(0, p.sd_place_brood, (15, 3))[place, brood]
    data = {"place": place, "brood": brood, "metres": metres, "ticks": rng.poisson(np.exp(a + b * metres + effects))}
    truth = coefficients(Intercept=a, metres=b) | vars(p)
    return Problem(data, "ticks ~ metres + (1 | place/brood)", truth, {"family": "poisson"})


def words_by_readers(rng):
    """Right and wrong answers of readers crossed with words, of which each reader sees only some."""
    p = draw(rng, sd_reader=(0.5, 1.5), sd_word=(0.3, 1.5))
    a, b, (reader, word) = between(rng, 0, 1.5), between(rng, 0.2, 1), np.nonzero(rng.random((30, 24)) < 0.7)
    primed = (reader + word) % 2
    effects = rng.normal(0, p.sd_reader, 30)[reader] + rng.normal(0, p.sd_word, 24)[word]
    data = {"reader": reader, "word": word, "primed": primed, "right": rng.binomial(1, expit(a + b * primed + effects))}
    truth = coefficients(Intercept=a, primed=b) | vars(p)
    return Problem(data, "right ~ primed + (1 | reader) + (1 | word)", truth, {"family": "bernoulli"})


def floods_by_gauge(rng):
    """Annual maxima with an upper bound, which each gauge's own location moves."""
    p = draw(rng, sd_gauge=(20, 60), scale=(15, 30), shape=(-0.3, -0.05))
    a, gauge = between(rng, 200, 400), np.repeat(np.arange(10), 25)
    flow = a + rng.normal(0, p.sd_gauge, 10)[gauge] + p.scale * np.expm1(p.shape * rng.gumbel(size=250)) / p.shape
    truth = coefficients(Intercept=a) | vars(p)
    return Problem({"gauge": gauge, "flow": flow}, "flow ~ 1 + (1 | gauge)", truth, {"family": "gev"})
