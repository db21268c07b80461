"""Many parameters: regressions, scale mixtures, and modes among independent or ordinary parameters."""

import numpy as np
from scipy.special import logit

from calibration.inner import half_cauchy_scale, normal, normal_means, ridge, scale_mixture, table, unit
from calibration.outer import FINENESS, posterior
from calibration.truth import Marginal, Sample


def _regression(rng, rows, columns, correlation):
    u, x = unit(rng), rng.normal(size=(rows, columns))
    x = np.sqrt(1 - correlation) * x + np.sqrt(correlation) * rng.normal(size=(rows, 1))
    y = u * rng.normal(x @ rng.normal(0, 0.5, columns))
    data = {"y": y} | {f"x{k}": column for k, column in enumerate(x.T)}
    return u, data, "y ~ 0 + " + " + ".join(list(data)[1:]), ridge(x, y)


def wide_regression(rng):
    u, data, formula, integral = _regression(rng, 400, 150, rng.uniform(0, 0.8))

    def likelihood(sd):
        value, b = integral(u, sd)
        return value, lambda r: {"coef[x0]": b(0, r), "coef[x149]": b(149, r)}

    model = f"{formula}; coef ~ normal(0, {u})"
    return posterior(data, model, f"scale ~ halfnormal({3 * u})", likelihood, "scale", [(u,)], power=14)


def ridge_with_more_columns_than_rows(rng):
    u, data, formula, integral = _regression(rng, 50, 80, 0.3)

    def likelihood(tau, sd):
        value, b = integral(tau, sd)
        return value, lambda r: {"coef[x0]": b(0, r)}

    priors = f"tau ~ halfnormal({u}); scale ~ lognormal({np.log(u):.3g}, 0.5)"
    return posterior(data, f"{formula}; coef ~ normal(0, tau)", priors, likelihood, "tau scale", [(u / 2, u)], power=16)


def _sparse_means(rng, groups, statements, prior, log_density, span):
    u, y = unit(rng), rng.normal(size=groups)
    y[:5] = [rng.uniform(3, 4), *rng.normal(0, 6, 4)]
    y *= u

    def likelihood(tau):
        value, b = scale_mixture(y, u, 0, tau, log_density, span, 48)
        return value, lambda r: {"b[0]": b(0, r), "b[1]": b(1, r), "b[9]": b(9, r)}

    data, model = {"y": y, "g": np.arange(groups)}, f"y ~ normal(b[g], {u}); {statements}"
    return posterior(data, model, f"tau ~ {prior}({u})", likelihood, "tau", [(u / 3,)], power=14, restarts=1)


def horseshoe(rng):
    statements = "b[g] ~ normal(0, tau*lam[g]); lam[g] ~ halfcauchy(1)"
    return _sparse_means(rng, 40, statements, "halfcauchy", half_cauchy_scale, (-10, 10))


def lasso_as_scale_mixture(rng):
    statements = "b[g] ~ normal(0, tau*sqrt(v[g])); v[g] ~ exponential(1)"
    return _sparse_means(rng, 30, statements, "halfnormal", lambda s: 2 * s - np.exp(2 * s), (-7, 2.5))


def many_unknown_signs(rng):
    """Each parameter has two modes of its own, so the posterior has 2^n."""
    u, groups, mean = unit(rng), rng.integers(8, 60), round(rng.uniform(0.1, 0.8), 2)
    y = u * rng.normal(rng.uniform(1, 2, (groups, 1)) ** 2, 0.3, (groups, 3))

    def marginal(g):
        def density(a):
            return normal(y[g, :, None], u * a**2, 0.3 * u).sum(0) + normal(a, mean, 1)

        return Marginal.of_density(density, -4, 4, 20_000 * FINENESS.get())

    model = f"y ~ normal({u}*a[g]^2, {0.3 * u}); a[g] ~ normal({mean}, 1)"
    return Sample(table(y), model, {f"a[{g}]": marginal(g) for g in (0, 1, 2, groups - 1)})


def one_sign_among_hundreds(rng):
    u, groups, c = unit(rng), rng.integers(100, 495), rng.uniform(1, 2)
    y = u * rng.normal(rng.normal(0, 1.5, (groups, 1)) + c**2 * np.array([-1, 1]))
    level, contrast = y.mean(1), (y[:, 1] - y[:, 0]) / 2

    def likelihood(c, tau, sd):
        value, effect = normal_means(level, sd / np.sqrt(2), 0, tau)
        return value + normal(contrast, u * c**2, sd / np.sqrt(2)).sum(1), lambda r: {"u[0]": effect(0, r)}

    model = f"y ~ normal(u[g] + {u}*c^2*x, sd); u[g] ~ normal(0, tau)"
    mean = -logit(rng.uniform(0.02, 0.5)) / (2 * c)
    priors = f"c ~ normal({mean:.3g}, 1); tau ~ halfnormal({3 * u}); sd ~ halfnormal({3 * u})"
    starts = [(sign * c, 1.5 * u, u) for sign in (1, -1)]
    return posterior(table(y, x=np.array([-1, 1])), model, priors, likelihood, "c tau sd", starts, power=16, restarts=1)


def narrow_and_wide_modes(rng):
    """exp(c) - c takes each value twice, on a gentle slope and on a steep one. The steep root has 2% to 50%."""
    u, level, x = unit(rng), rng.uniform(5, 9), rng.normal(size=(3, 30))
    steep = np.log(level + np.log(level + np.log(level)))
    y, z = u * rng.normal(level, 1, 30), u * rng.normal(x.T @ [1, -1, 0.5])
    log_odds = logit(rng.uniform(0.02, 0.5)) + np.log(np.expm1(steep))
    mean = 25 * log_odds / (steep + level) + (steep - level) / 2

    def likelihood(c, b1, b2, b3, sd):
        return (normal(y, u * (np.exp(c) - c), sd) + normal(z, np.hstack([b1, b2, b3]) @ x, sd)).sum(1)

    model = f"y ~ normal({u}*(exp(c) - c), sd); z ~ normal(b1*x1 + b2*x2 + b3*x3, sd)"
    slopes = "".join(f"b{k} ~ normal(0, {3 * u}); " for k in "123")
    priors = f"c ~ normal({mean:.3g}, 5); {slopes}sd ~ halfnormal({2 * u})"
    data, starts = {"y": y, "z": z, "x1": x[0], "x2": x[1], "x3": x[2]}, [(c, u, -u, 0, u) for c in (steep, -level)]
    return posterior(data, model, priors, likelihood, "c b1 sd", starts, power=18)
