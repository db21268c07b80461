"""Mixed models, funnels and priors at odds with the data."""

import numpy as np
from scipy.special import expit, gammaincinv, gammaln

from calibration.inner import (
    any_effects,
    binary,
    counts,
    linear_effects,
    normal,
    normal_means,
    random_intercepts,
    scale_mixture,
    standardised,
    student_scale,
    table,
    unit,
)
from calibration.outer import balanced, posterior

MEANS = "y ~ normal(u[g], se); u[g] ~ normal(m, tau)"


def _intercepts(x, y, priors, starts, power=17):
    def likelihood(a, b, tau, sd):
        value, u = random_intercepts(y, x, a, b, tau, sd)
        return value, lambda r: {"g_effect[0]": u(0, r)}

    text = "coef[Intercept] ~ {}; coef[x] ~ {}; sd_g ~ {}; scale ~ {}".format(*priors)
    return posterior(table(y, x=x), "y ~ x + (1 | g)", text, likelihood, "coef[x] sd_g scale", starts, power=power)


def linear_intercepts(rng):
    u, (a, b), tau = unit(rng), rng.normal(0, 2, 2), rng.uniform(0.3, 2)
    x = rng.normal(size=(rng.integers(10, 80), 5))
    y = u * rng.normal(a + b * x + rng.normal(0, tau, (len(x), 1)))
    priors = [f"normal(0, {10 * u})"] * 2 + [f"halfnormal({3 * u})"] * 2
    return _intercepts(x, y, priors, [u * np.array([a, b, tau, 1])])


def linear_slopes(rng):
    u, (a, b), rho, x = unit(rng), rng.normal(0, 2, 2), rng.uniform(-0.6, 0.6), np.arange(6.0)
    z = rng.normal(size=(2, 30, 1))
    y = u * rng.normal(a + 1.5 * z[0] + (b + 0.5 * (rho * z[0] + np.sqrt(1 - rho**2) * z[1])) * x)

    def likelihood(a, b, tau, slope, rho, sd):
        value, z = linear_effects(y, a + b * x, [tau + slope * rho * x, slope * np.sqrt(1 - rho**2) * x], sd)
        return value, lambda r: {"g_effect[0]": tau * z(0, r)}

    priors = f"""coef[Intercept] ~ normal(0, {10 * u}); coef[x] ~ normal(0, {5 * u}); sd_g ~ halfnormal({3 * u})
        sd_g_x ~ halfnormal({u}); corr_g_x ~ uniform(-1, 1); scale ~ exponential({1 / u})"""
    start = (a * u, b * u, 1.5 * u, u / 2, rho, u)
    watch = "coef[x] sd_g_x corr_g_x"
    return posterior(table(y, x=x), "y ~ x + (1 + x | g)", priors, likelihood, watch, [start], power=18, restarts=1)


def within_between_linear(rng):
    """Either the effects absorb the slope between groups, or the noise absorbs the slope within them."""
    u, groups, gap, side = unit(rng), rng.integers(16, 60), rng.uniform(3, 5), np.array([-1, 1]) / np.sqrt(2)
    centre = standardised(rng.normal(size=groups))
    within = standardised(rng.normal(size=groups), centre)
    noise, effect = standardised(rng.normal(size=groups), within), standardised(rng.normal(size=groups), centre)
    centre *= 6 * np.exp(rng.uniform(-3, 3) / groups)
    x = centre[:, None] + within[:, None] * side
    y = u * ((6 * effect + (1 - gap) * centre)[:, None] + (within + noise)[:, None] * side)
    priors = [f"normal(0, {20 * u})"] * 2 + [f"lognormal({np.log(5 * u):.3g}, 2)"] * 2
    return _intercepts(x, y, priors, u * np.array([[0, 1, 6 * gap, 1], [0, 1 - gap, 5, gap]]))


def scale_prior_too_small(rng):
    """The groups differ by far more than the prior allows, so the noise may take the blame."""
    u, x = unit(rng), rng.normal(size=(12, 3))
    effect = 5 * standardised(rng.normal(size=12))
    y = u * rng.normal(x + effect[:, None])

    def build(centre, power):
        priors = [f"normal(0, {10 * u})"] * 2 + [f"lognormal({np.log(u) + centre:.4f}, 0.5)", f"halfcauchy({2 * u})"]
        return _intercepts(x, y, priors, u * np.array([[0, 1, 3, 1], [0, 1, np.exp(centre), 5]]), power)

    return balanced(rng, build, -5, -1, "sd_g", u)


def _arms(family, name, x, y, starts, nodes, power=15):
    """A generalised mixed model whose groups share a few designs: x is (arms, rows), and y (arms, groups, rows)."""

    def likelihood(a, b, tau):
        arms = [any_effects(family, y[k], lambda z, k=k: a + b * x[k] + tau * z, nodes) for k in range(len(x))]
        return sum(value for value, _ in arms), lambda r: {"g_effect[0]": tau * arms[0][1](0, r)}

    data = table(np.vstack(y), x=np.repeat(x, y.shape[1], 0))
    priors = "coef[Intercept] ~ normal(0, 3); coef[x] ~ normal(0, 2); sd_g ~ halfnormal(2)"
    watch = "coef[Intercept] coef[x] sd_g"
    return posterior(data, "y ~ x + (1 | g)", priors, likelihood, watch, starts, power=power, restarts=1, family=name)


def logistic_intercepts(rng):
    (a, b), tau, x = rng.normal(0, 0.7, 2), rng.uniform(0.5, 1.5), np.linspace(-1, 1, 6)[None]
    y = rng.binomial(1, expit(a + b * x + rng.normal(0, tau, (1, 60, 1))))
    return _arms(binary, "bernoulli", x, y, [(a, b, tau)], 32)


def _within_between(rng, family, name, centre, within, y, nodes, finest):
    """The outcome rises within groups and falls between them. The range of x within a group balances the two."""

    def build(width, power):
        starts = [(0, -1 / centre.max(), 0.2), (0, 1 / width, 1 + centre.max() / width)]
        return _arms(family, name, centre + width * within, y, starts, nodes, min(power, finest))

    return balanced(rng, build, 0.1, 1.5, "coef[x]", 0)


def within_between_binary(rng):
    centre, within = np.array([[-2.0], [0], [2]]), np.linspace(-0.8, 0.8, 3)
    y = rng.binomial(10, expit((1.2 * within - 0.6 * centre)[:, None] + rng.normal(0, 0.1, (3, 5, 1))))
    return _within_between(
        rng, lambda y, logit: 10 * binary(y / 10, logit), "binomial(n=10)", centre, within, y, 128, 15
    )


def within_between_counts(rng):
    centre, within = np.array([[-2.0], [0], [2]]), np.linspace(-1, 1, 4)
    y = rng.poisson(np.exp(1.2 + (0.7 * within - 0.4 * centre)[:, None] + rng.normal(0, 0.05, (3, 7, 1))))
    return _within_between(rng, counts, "poisson", centre, within, y, 280, 14)


def gamma_poisson_rates(rng):
    u, shape = unit(rng), rng.uniform(1, 5)
    exposure = rng.lognormal(1, 0.8, 80) / u
    y = rng.poisson(exposure * rng.gamma(shape, u / shape, 80))

    def likelihood(k, s):
        terms = gammaln(y + k) - gammaln(k) + y * np.log(s) - (y + k) * np.log1p(s * exposure)
        return terms.sum(1), lambda r: {"rate[0]": gammaincinv(k + y[0], r[0]) / (1 / s + exposure[0])}

    data, model = {"y": y, "g": np.arange(80), "exposure": exposure}, "y ~ poisson(rate[g]*exposure)"
    priors = f"k ~ lognormal(1, 1); s ~ lognormal({np.log(u):.3g}, 1.5)"
    return posterior(data, f"{model}; rate[g] ~ gamma(k, s)", priors, likelihood, "k s", [(shape, u / shape)], power=15)


def _means(y, se, priors, starts):
    def likelihood(m, tau):
        value, u = normal_means(y, se, m, tau)
        return value, lambda r: {"u[0]": u(0, r)}

    return posterior({"y": y, "se": se, "g": np.arange(len(y))}, MEANS, priors, likelihood, "m tau", starts)


def few_schools(rng):
    u, se = unit(rng), rng.uniform(9, 18, 8)
    y = u * rng.normal(rng.normal(5, rng.uniform(0, 8), 8), se)
    return _means(y, u * se, f"m ~ normal(0, {5 * u}); tau ~ halfcauchy({5 * u})", [(4 * u, 3 * u)])


def location_prior_far_off(rng):
    """Either the mean leaves its prior, or the spread grows to reach the groups."""
    u, far = unit(rng), rng.uniform(6.6, 7.8)
    y = u * (far + 0.4 * standardised(rng.normal(size=8)))
    return _means(y, np.full(8, 0.3 * u), f"m ~ normal(0, {u}); tau ~ halfcauchy({u})", [(far * u, u / 3), (u, 6 * u)])


def deep_funnel(rng):
    """Neal's funnel, with data that bound only its mouth."""
    u, groups = unit(rng), rng.integers(9, 40)
    y = u * rng.normal(0, np.hypot(1, rng.uniform(0, 0.7)), groups)

    def likelihood(v):
        value, x = normal_means(y, u, 0, u * np.exp(v / 2))
        return value, lambda r: {"x[0]": x(0, r)}

    model = f"y ~ normal(x[g], {u}); x[g] ~ normal(0, {u}*exp(v/2))"
    return posterior({"y": y, "g": np.arange(groups)}, model, "v ~ normal(0, 3)", likelihood, "v", [(-1,)], power=15)


def outlying_groups(rng):
    """Under heavy-tailed effects, each of two outlying groups is either noise or real."""
    u, y = unit(rng), rng.normal(0, 1, 30)
    y[:2] = rng.uniform(4.6, 5.6, 2) * [1, -1]
    y *= u

    def likelihood(m, tau):
        value, effect = scale_mixture(y, u, m, tau, student_scale(2), (-2, 8), 30)
        return value, lambda r: {"u[0]": effect(0, r), "u[1]": effect(1, r)}

    model = f"y ~ normal(u[g], {u}); u[g] ~ student_t(2, m, tau)"
    priors = f"m ~ normal(0, {5 * u}); tau ~ lognormal({np.log(0.03 * u):.3g}, 0.4)"
    return posterior({"y": y, "g": np.arange(30)}, model, priors, likelihood, "m tau", [(0, 0.03 * u)], power=15)


def heavy_priors_far_off(rng):
    """Each of two slopes stays in its narrow Cauchy prior or follows the data."""
    u, x = unit(rng), np.linalg.qr(rng.normal(size=(40, 2)))[0].T
    b = rng.uniform(3.2, 4.4, 2)
    noise = rng.normal(size=40)
    y = u * (b @ x + noise - noise @ x.T @ x)
    model, narrow = "y ~ normal(a + b1*x1 + b2*x2, sd)", f"cauchy(0, {0.05 * u})"
    priors = f"a ~ normal(0, {5 * u}); b1 ~ {narrow}; b2 ~ {narrow}; sd ~ halfnormal({2 * u})"

    def likelihood(a, b1, b2, sd):
        return normal(y, a + b1 * x[0] + b2 * x[1], sd).sum(1)

    starts = [(0, i * u * b[0], k * u * b[1], u) for i in (0, 1) for k in (0, 1)]
    return posterior({"y": y, "x1": x[0], "x2": x[1]}, model, priors, likelihood, "b1 b2 sd", starts, power=19)
