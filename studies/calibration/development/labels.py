"""Classes, vectors, and labels that are summed out."""

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

from calibration.inner import unit
from calibration.outer import posterior


def ordinal_with_few_rows(rng):
    x, b = rng.normal(size=25), rng.uniform(0, 2)
    y = np.append([0, 1, 2], np.digitize(rng.logistic(b * x[3:]), [-1, 1]))

    def likelihood(b, low, high):
        edges = np.hstack([np.full_like(b, -np.inf), low, high, np.full_like(b, np.inf)])
        return np.log((expit(edges[:, y + 1] - b * x) - expit(edges[:, y] - b * x)).clip(0)).sum(1)

    priors = "b ~ normal(0, 3); low ~ normal(-1, 2); high ~ normal(1, 2)"
    model = "y ~ ordinal(b*x, cuts=(low, high))"
    return posterior({"x": x, "y": y}, model, priors, likelihood, "b low high", [(b, -1, 1)], power=15)


def categorical_with_a_rare_class(rng):
    x, slope = rng.normal(size=50), rng.uniform(0, 2)
    y = np.append([0, 1, 2], (np.c_[0 * x, slope * x, -2.5 - x] + rng.gumbel(size=(50, 3))).argmax(1)[3:])

    def likelihood(b, a, c):
        return log_softmax(np.stack([0 * b * x, b * x, a + c * x], 2), 2)[:, range(50), y].sum(1)

    model, priors = "y ~ categorical(softmax(0, b*x, a + c*x))", "b ~ normal(0, 3); a ~ normal(0, 5); c ~ normal(0, 3)"
    return posterior({"x": x, "y": y}, model, priors, likelihood, "b a c", [(slope, -2.5, -1)], power=15)


def hidden_markov_counts(rng):
    rates = np.array([2, rng.uniform(4, 9)])
    y = rng.poisson(rates[(rng.random(80) < 0.15).cumsum() % 2])

    def likelihood(up, down, low, high):
        share, total = 0.5, 0
        for count in y:
            parts = (1 - share) * stats.poisson.pmf(count, low), share * stats.poisson.pmf(count, high)
            total += np.log(sum(parts))
            share = (parts[0] * up + parts[1] * (1 - down)) / sum(parts)
        return total[:, 0]

    model = "y ~ hmm(poisson(low), poisson(high), transitions=((1 - up, up), (down, 1 - down)))"
    priors = "up ~ beta(1, 3); down ~ beta(1, 3); low ~ lognormal(0.5, 0.5); high ~ lognormal(2, 0.5)"
    starts = [(0.15, 0.15, *rates), (0.15, 0.15, *rates[::-1])]
    return posterior({"y": y}, model, priors, likelihood, "up low high", starts, power=15, restarts=1)


def correlation_of_a_few_pairs(rng):
    u, r, z = unit(rng), rng.uniform(-0.95, 0.95), rng.normal(size=(2, 8))
    a, b = u * z[0], u * (r * z[0] + np.sqrt(1 - r**2) * z[1])

    def likelihood(sa, sb, r):
        return (stats.norm.logpdf(a, 0, sa) + stats.norm.logpdf(b, r * sb * a / sa, sb * np.sqrt(1 - r**2))).sum(1)

    priors = f"sa ~ halfcauchy({u}); sb ~ halfcauchy({u}); r ~ uniform(-1, 1)"
    model = "(a, b) ~ mvnormal((0, 0), (sa, sb), r)"
    return posterior({"a": a, "b": b}, model, priors, likelihood, "sa sb r", [(u, u, r)], power=15)


def shares_of_a_whole(rng):
    alpha = rng.uniform(0.5, 6, 3)
    x = rng.dirichlet(alpha, 8)

    def likelihood(a, b, c):
        first = stats.beta.logpdf(x[:, 0], a, b + c)
        return (first + stats.beta.logpdf(x[:, 1] / x[:, 1:].sum(1), b, c)).sum(1)

    priors, data = "; ".join(f"{name} ~ lognormal(1, 1.5)" for name in "abc"), dict(zip("uvw", x.T, strict=True))
    return posterior(data, "(u, v, w) ~ dirichlet(a, b, c)", priors, likelihood, "a b c", [tuple(alpha)], power=15)


def faint_change_point(rng):
    t, rates = np.arange(40), (3, rng.uniform(1, 2.5))
    y = rng.poisson(np.where(t < rng.integers(5, 35), *rates))

    def likelihood(early, late):
        before, after = (stats.poisson.logpmf(y, rate).cumsum(1) for rate in (early, late))
        return logsumexp((before + after[:, -1:] - after)[:, :-1], 1)

    model = "y ~ poisson(where(t < switch, early, late)); switch ~ discrete_uniform(1, 39)"
    priors = "early ~ exponential(0.3); late ~ exponential(0.3)"
    return posterior({"t": t, "y": y}, model, priors, likelihood, "early late", [rates], power=16)


def abundance_at_each_site(rng):
    mean, seen = rng.uniform(2, 8), rng.uniform(0.3, 0.7)
    y, sizes = rng.binomial(rng.poisson(mean, 15), seen, (3, 15)), np.arange(80)[:, None]

    def likelihood(m, p):
        ways, total = stats.binom.logpmf(y[:, None], sizes, 0.5).sum(0) + 3 * sizes * np.log(2), y.sum(0)
        by_size = stats.poisson.logpmf(sizes.T, m) + 3 * sizes.T * np.log1p(-p)
        return (logsumexp(by_size[:, :, None] + ways, 1) + total * np.log(p / (1 - p))).sum(1)

    data = {"y": y.ravel(), "site": np.tile(range(15), 3)}
    model, priors = "y ~ binomial(n[site], p); n[site] ~ poisson(m)", "m ~ uniform(0, 30); p ~ beta(2, 2)"
    return posterior(data, model, priors, likelihood, "m p", [(mean, seen)], power=13, restarts=1)
