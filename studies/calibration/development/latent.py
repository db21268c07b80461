"""Factor loadings and item response."""

from itertools import product

import numpy as np
from scipy.special import expit, logit

from calibration.inner import any_effects, binary, linear_effects, table, unit
from calibration.outer import posterior
from calibration.truth import Sample

FACTOR = "y ~ normal(loading[j]*f[g], sd); f[g] ~ normal(0, 1)"


def _one_factor(rng, people, items, prior):
    u, loading, sd = unit(rng), rng.uniform(0.6, 1.4, items), rng.uniform(0.3, 0.7)
    y = u * rng.normal(rng.normal(size=(people, 1)) * loading, sd)

    def likelihood(loading, sd):
        value, f = linear_effects(y, 0, [loading], sd)
        return value, lambda r: {"f[0]": f(0, r)}

    priors = f"loading[j] ~ {prior(u, loading)}; sd ~ halfnormal({u})"
    starts = [(sign * u * loading, u * sd) for sign in (1, -1)]
    return posterior(table(y), FACTOR, priors, likelihood, "loading[0] loading[2] sd", starts)


def _lopsided(rng):
    """A normal prior that leaves the mirrored loadings 2% to 40% of the mass."""
    odds = -logit(rng.uniform(0.02, 0.4))
    return lambda u, loading: f"normal({u * odds / (2 * loading.sum()):.3g}, {u})"


def factor_mirrored(rng):
    return _one_factor(rng, 20, 3, lambda u, _: f"normal(0, {2 * u})")


def factor_lopsided(rng):
    return _one_factor(rng, 250, 4, _lopsided(rng))


def factor_positive(rng):
    return _one_factor(rng, 100, 4, lambda u, _: f"lognormal({np.log(u):.3g}, 1)")


def two_factors(rng):
    u, loading, first = unit(rng), rng.uniform(0.7, 1.4, 6), 1.0 * (np.arange(6) < 3)
    y = u * rng.normal(np.repeat(rng.normal(size=(60, 2)), 3, 1) * loading, 0.5)

    def likelihood(loading, sd):
        value, f = linear_effects(y, 0, [loading * first, loading * (1 - first)], sd)
        return value, lambda r: {"h[0]": f(0, r, 1)}

    model = "y ~ normal(loading[j]*(first*f[g] + (1 - first)*h[g]), sd); f[g] ~ normal(0, 1); h[g] ~ normal(0, 1)"
    priors = f"loading[j] ~ normal({rng.uniform(0, 0.3) * u:.3g}, {u}); sd ~ halfnormal({u})"
    starts = [(u * loading * np.repeat(signs, 3), u / 2) for signs in product((1, -1), repeat=2)]
    data = table(y, first=first)
    return posterior(data, model, priors, likelihood, "loading[0] loading[4] sd", starts, power=18, restarts=0)


def three_separate_factors(rng):
    """Eight modes, whose weights are products, since the three blocks share nothing."""
    data, lines, truth = {}, [], {}
    for k in "123":
        block = _one_factor(rng, 30, 3, _lopsided(rng))
        data |= {"g": block.data["g"], "j": block.data["j"], f"y{k}": block.data["y"]}
        text = block.model.replace("y ~", f"y{k} ~").replace("f[g]", f"f{k}[g]")
        lines.append(text.replace("loading", f"loading{k}").replace("sd", f"sd{k}"))
        truth[f"loading{k}[0]"] = block.truth["loading[0]"]
    return Sample(data, "\n".join(lines), truth | {"f3[0]": block.truth["f[0]"]})


def rasch(rng):
    b, tau = rng.normal(size=5), rng.uniform(0.8, 1.6)
    y = rng.binomial(1, expit(rng.normal(0, tau, (120, 1)) - b))

    def likelihood(b, tau):
        value, z = any_effects(binary, y, lambda z: tau * z - b, 22)
        return value, lambda r: {"ability[0]": tau * z(0, r)}

    model = "y ~ bernoulli(logistic(ability[g] - b[j])); ability[g] ~ normal(0, tau)"
    return posterior(table(y), model, "b[j] ~ normal(0, 2); tau ~ halfnormal(2)", likelihood, "b[0] tau", [(b, tau)])


def items_with_free_signs(rng):
    a, b = rng.uniform(1.2, 2, 4), rng.normal(0, 0.6, 4)
    y = rng.binomial(1, expit(a * rng.normal(size=(200, 1)) - b))

    def likelihood(a, b):
        value, z = any_effects(binary, y, lambda z: a * z - b, 24)
        return value, lambda r: {"ability[0]": z(0, r)}

    model = "y ~ bernoulli(logistic(a[j]*ability[g] - b[j])); ability[g] ~ normal(0, 1)"
    priors = f"a[j] ~ normal({rng.uniform(0, 0.3):.2f}, 1); b[j] ~ normal(0, 2)"
    return posterior(table(y), model, priors, likelihood, "a[0] b[1]", [(a, b), (-a, b)], power=18, restarts=0)
