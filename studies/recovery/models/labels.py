"""Classes, vectors, and labels that are summed out."""

import numpy as np
from scipy.special import expit, softmax

from recovery.models._simulation import between, coefficients, draw, panel
from recovery.problem import Problem


def _pick(rng, shares):
    """Draw a label from each row of probabilities."""
    return (rng.random((len(shares), 1)) > shares.cumsum(1)).sum(1)


def _chain(rng, transitions, count):
    states = [rng.integers(len(transitions))]
    for _ in range(count - 1):
        states.append(rng.choice(len(transitions), p=transitions[states[-1]]))
    return np.array(states)


def _transitions(rng, size):
    """Return a matrix that mostly stays, and its free entries by name."""
    matrix = rng.uniform(0.06, 0.3, (size, size)) / (size - 1) * (1 - np.eye(size))
    named = {f"transition[{i + 1},{j + 1}]": x for (i, j), x in np.ndenumerate(matrix) if i != j}
    return matrix + np.diag(1 - matrix.sum(1)), named


def _numbered(stem, values):
    return {f"{stem}{k}": x for k, x in enumerate(values, 1)}


def _weights(rng, size):
    weights = rng.dirichlet(np.full(size, 8))
    return weights, _numbered("weight", weights[:-1])


def satisfaction_by_income(rng):
    """Five grades, on columns in raw units."""
    p, income, age = (
        draw(rng, a=(1e-5, 4e-5), b=(-0.03, -0.01)),
        rng.lognormal(10.6, 0.4, 400),
        rng.uniform(18, 80, 400),
    )
    eta = p.a * income + p.b * age
    cuts = eta.mean() + np.array([-2, -0.8, 0.4, 1.8])
    data = {"grade": 1 + np.digitize(rng.logistic(eta), cuts), "income": income, "age": age}
    truth = coefficients(income=p.a, age=p.b) | _numbered("cut", cuts)
    return Problem(data, "grade ~ income + age", truth, {"family": "ordinal"})


def pain_scores_of_patients(rng):
    p, (patient, week) = draw(rng, b=(-0.5, -0.1), tau=(0.5, 2)), panel(40, range(5))
    cuts = 2 * p.b + np.array([-1.2, 0, 1.3])
    pain = 1 + np.digitize(rng.normal(p.b * week + rng.normal(0, p.tau, 40)[patient]), cuts)
    model = 'pain ~ ordinal(b*week + u[patient], link="probit"); u[patient] ~ normal(0, tau)'
    return Problem({"pain": pain, "week": week, "patient": patient}, model, vars(p) | _numbered("cut", cuts))


def severity_along_a_saturating_dose(rng):
    p, dose = draw(rng, top=(3, 6), half=(20, 80)), np.repeat([0, 10, 30, 100, 300, 1000], 50)
    cuts = p.top * np.array([0.1, 0.5, 0.9])
    grade = 1 + np.digitize(rng.logistic(p.top * dose / (p.half + dose)), cuts)
    model = "grade ~ ordinal(top*dose/(half + dose))"
    return Problem({"grade": grade, "dose": dose}, model, vars(p) | _numbered("cut", cuts))


def choice_of_transport(rng):
    km, slopes = rng.gamma(3, 4, 500), np.array([0, between(rng, 0.05, 0.15), between(rng, 0.15, 0.3)])
    intercepts = -12 * slopes + [0, *rng.normal(0, 0.4, 2)]
    mode = np.array(["bike", "bus", "car"])[_pick(rng, softmax(intercepts + km[:, None] * slopes, 1))]
    truth = {
        f"coef_{label}[{term}]": own[k]
        for k, label in ((1, "bus"), (2, "car"))
        for term, own in (("Intercept", intercepts), ("km", slopes))
    }
    return Problem({"mode": mode, "km": km}, "mode ~ km", truth, {"family": "categorical"})


def four_year_classes_of_fish(rng):
    (weights, truth), loc = _weights(rng, 4), 120 + rng.uniform(50, 90, 4).cumsum()
    scale, age = rng.uniform(8, 18, 4), rng.choice(4, 600, p=weights)
    truth |= _numbered("loc", loc) | _numbered("scale", scale)
    return Problem({"mm": rng.normal(loc[age], scale[age])}, "mm ~ mixture(normal, k=4)", truth)


def three_kinds_of_claimant(rng):
    (weights, truth), rate = _weights(rng, 3), np.array([0.4, 4, 13]) * rng.uniform(0.7, 1.4, 3)
    claims = rng.poisson(rate[rng.choice(3, 700, p=weights)])
    return Problem({"claims": claims}, "claims ~ mixture(poisson, k=3)", truth | _numbered("rate", rate))


def two_price_lines(rng):
    p = draw(rng, weight=(0.3, 0.7), a1=(2e4, 4e4), a2=(6e4, 9e4), b1=(2e3, 3e3), b2=(900, 1500), s=(8e3, 2e4))
    area, first = rng.uniform(30, 160, 250), rng.random(250) < p.weight
    price = rng.normal(np.where(first, p.a1 + p.b1 * area, p.a2 + p.b2 * area), p.s)
    model = "price ~ mixture(normal(a1 + b1*area, s), normal(a2 + b2*area, s))"
    return Problem({"price": price, "area": area}, model, vars(p))


def two_clouds_of_cells(rng):
    p, r = draw(rng, weight1=(0.25, 0.75)), rng.uniform(-0.7, 0.7, 2)
    loc, scale = np.array([[300, 2], [520, 2 + rng.uniform(-1, 1)]]), rng.uniform(0.6, 1.4, (2, 2)) * [60, 0.3]
    kind, z = 1 * (rng.random(300) > p.weight1), rng.normal(size=(2, 300))
    size, grain = loc[kind].T + scale[kind].T * [z[0], r[kind] * z[0] + np.sqrt(1 - r[kind] ** 2) * z[1]]
    truth = vars(p) | {f"corr{k + 1}_size_grain": r[k] for k in range(2)}
    for stem, values in (("loc", loc), ("scale", scale)):
        truth |= {f"{stem}{k + 1}_{('size', 'grain')[j]}": x for (k, j), x in np.ndenumerate(values)}
    return Problem({"size": size, "grain": grain}, "(size, grain) ~ mixture(mvnormal, k=2)", truth)


def calm_and_wild_markets(rng):
    """The states differ in their spread alone."""
    (matrix, truth), p = _transitions(rng, 2), draw(rng, m=(1e-4, 8e-4), s1=(0.004, 0.008), s2=(0.016, 0.03))
    change = rng.normal(p.m, np.array([p.s1, p.s2])[_chain(rng, matrix, 600)])
    return Problem({"change": change}, "change ~ hmm(normal(m, s1), normal(m, s2))", truth | vars(p))


def three_rates_of_earthquakes(rng):
    (matrix, truth), rate = _transitions(rng, 3), np.array([11, 20, 32]) * rng.uniform(0.9, 1.1, 3)
    count = rng.poisson(rate[_chain(rng, matrix, 300)])
    return Problem({"count": count}, "count ~ hmm(poisson, k=3)", truth | _numbered("rate", rate))


def steps_and_dives_of_seals(rng):
    """Two responses share a chain, which starts afresh for each animal."""
    (matrix, truth), p = _transitions(rng, 2), draw(rng, m1=(40, 90), m2=(300, 700), r1=(4, 8), r2=(0.5, 2), a=(2, 5))
    state = np.concatenate([_chain(rng, matrix, 80) for _ in range(4)])
    step, dives = rng.gamma(p.a, np.array([p.m1, p.m2])[state] / p.a), rng.poisson(np.array([p.r1, p.r2])[state])
    model = "(step, dives) ~ hmm((gamma_mean(m1, a), poisson(r1)), (gamma_mean(m2, a), poisson(r2)))"
    data = {"step": step, "dives": dives, "seal": np.repeat(range(4), 80)}
    return Problem(data, model, truth | vars(p), {"series": "seal"})


def switching_autoregression(rng):
    (matrix, truth), p = _transitions(rng, 2), draw(rng, c1=(-1.5, -0.8), c2=(0.8, 1.5), phi=(0.2, 0.6), s=(0.5, 0.9))
    growth = [0.0]
    for state in _chain(rng, matrix, 250):
        growth.append(rng.normal((p.c1, p.c2)[state] + p.phi * growth[-1], p.s))
    model = "y ~ hmm(normal(c1 + phi*lag(y), s), normal(c2 + phi*lag(y), s))"
    return Problem({"y": np.array(growth)}, model, truth | vars(p))


def heavy_tailed_pair_of_returns(rng):
    p = draw(rng, df=(3, 8), loc_a=(1e-4, 1e-3), loc_b=(1e-4, 1e-3), scale_a=(0.005, 0.02), scale_b=(0.01, 0.04))
    r, z = rng.uniform(-0.9, 0.9), rng.normal(size=(2, 400)) / np.sqrt(rng.chisquare(p.df, 400) / p.df)
    data = {"a": p.loc_a + p.scale_a * z[0], "b": p.loc_b + p.scale_b * (r * z[0] + np.sqrt(1 - r**2) * z[1])}
    return Problem(data, "(a, b) ~ mvt", vars(p) | {"corr_a_b": r})


def soil_along_a_depth(rng):
    p, depth = draw(rng, a=(4, 20), b=(0.005, 0.02), c=(2, 10), g=(2, 10)), rng.uniform(10, 100, 60)
    parts = rng.gamma(np.c_[p.a * np.exp(-p.b * depth), np.full((60, 2), [p.c, p.g])])
    data = dict(zip(("sand", "silt", "clay"), parts.T / parts.sum(1), strict=True), depth=depth)
    return Problem(data, "(sand, silt, clay) ~ dirichlet(a*exp(-b*depth), c, g)", vars(p))


def overdispersed_votes(rng):
    p = draw(rng, a=(2, 20), b=(2, 20), c=(1, 5))
    votes = rng.multinomial(rng.integers(30, 300, 50), rng.dirichlet([p.a, p.b, p.c], 50))
    model = "(red, blue, green) ~ dirichlet_multinomial(a, b, c)"
    return Problem(dict(zip(("red", "blue", "green"), votes.T, strict=True)), model, vars(p))


def accidents_before_and_after(rng):
    p, year = draw(rng, early=(2.5, 5), late=(0.5, 1.5)), np.arange(1900, 1990)
    count = rng.poisson(np.where(year < rng.integers(1915, 1975), p.early, p.late))
    model = "count ~ poisson(where(year < switch, early, late)); switch ~ discrete_uniform(1901, 1989)"
    return Problem({"count": count, "year": year}, model, vars(p))


def birds_counted_on_four_visits(rng):
    p, (site, _) = draw(rng, a=(0.8, 2), b=(0.005, 0.015), seen=(0.35, 0.7)), panel(60, range(4))
    cover = rng.uniform(0, 100, 60)
    count = rng.binomial(rng.poisson(np.exp(p.a + p.b * cover))[site], p.seen)
    model = "count ~ binomial(n[site], seen); n[site] ~ poisson(exp(a + b*cover))"
    return Problem({"count": count, "site": site, "cover": cover[site]}, model, vars(p))


def occupied_ponds(rng):
    p, (pond, _) = draw(rng, a=(1, 3), b=(-0.004, -0.002), found=(0.3, 0.7)), panel(120, range(4))
    height = rng.uniform(100, 1200, 120)
    heard = (rng.random(120) < expit(p.a + p.b * height))[pond] * rng.binomial(1, p.found, 480)
    model = "heard ~ bernoulli(z[pond]*found); z[pond] ~ bernoulli(logistic(a + b*height))"
    return Problem({"heard": heard, "pond": pond, "height": height[pond]}, model, vars(p))
