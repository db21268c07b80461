"""Kinds that played no part in building the sampler. Run them to judge a change, and never to tune it."""

from itertools import product

import numpy as np
from scipy.special import betaincinv, betaln, expit, logit

from calibration.inner import (
    absorbed,
    any_effects,
    binary,
    counts,
    errors,
    linear_effects,
    mixture,
    normal,
    normal_means,
    random_intercepts,
    scale_mixture,
    solve,
    standardised,
    student_scale,
    table,
    unit,
)
from calibration.outer import FINENESS, balanced, posterior
from calibration.truth import Marginal, Sample


def questionnaire_with_a_reversed_item(rng):
    u, loading, sd = unit(rng), rng.uniform(0.7, 1.2, 3) * [1, -1, 1], rng.uniform(0.6, 0.9, 3)
    y = u * rng.normal(3 + rng.normal(size=(130, 1)) * loading, sd)

    def likelihood(m, loading, sd):
        value, trait = linear_effects(y, m, [loading], sd)
        return value, lambda r: {"trait[3]": trait(3, r)}

    model = "y ~ normal(m + loading[j]*trait[g], sd[j]); trait[g] ~ normal(0, 1)"
    priors = f"""m ~ normal(0, {10 * u}); loading[j] ~ normal({rng.uniform(0.2, 1) * u:.3g}, {u})
        sd[j] ~ lognormal({np.log(u):.3g}, 0.5)"""
    starts = [(3 * u, sign * u * loading, u * sd) for sign in (1, -1)]
    return posterior(table(y), model, priors, likelihood, "loading[1] sd[0] m", starts, power=18)


def general_and_contrast_factors(rng):
    u, general, c = unit(rng), rng.uniform(0.8, 1.3, 4), rng.uniform(0.7, 1.1)
    side = np.array([-1, -1, 1, 1])
    y = u * rng.normal(rng.normal(size=(25, 1)) * general + rng.normal(size=(25, 1)) * c * side, 0.4)

    def likelihood(general, c, sd):
        value, f = linear_effects(y, 0, [general, c * side], sd)
        return value, lambda r: {"f[2]": f(2, r)}

    model = "y ~ normal(general[j]*f[g] + c*side*h[g], sd); f[g] ~ normal(0, 1); h[g] ~ normal(0, 1)"
    priors = f"general[j] ~ normal(0, {u}); c ~ normal({rng.uniform(0, 1.5) * u:.3g}, {u}); sd ~ exponential({1 / u})"
    starts = [(i * u * general, k * u * c, 0.4 * u) for i, k in product((1, -1), repeat=2)]
    return posterior(table(y, side=side), model, priors, likelihood, "general[0] c sd", starts, power=18)


def species_counts_on_a_gradient(rng):
    a, loading = rng.uniform(0.3, 1), rng.uniform(0.4, 0.7, 3) * [1, 1, -1]
    y = rng.poisson(np.exp(a + loading * rng.normal(size=(50, 1))))

    def likelihood(a, loading):
        value, z = any_effects(counts, y, lambda z: a + loading * z, 48)
        return value, lambda r: {"site[0]": z(0, r)}

    model = "y ~ poisson(exp(a + loading[j]*site[g])); site[g] ~ normal(0, 1)"
    priors = f"a ~ normal(0, 2); loading[j] ~ normal({rng.uniform(0, 0.8):.2f}, 0.7)"
    starts = [(a, loading), (a, -loading)]
    return posterior(table(y), model, priors, likelihood, "a loading[0] loading[2]", starts, power=15, restarts=2)


def two_parameter_items(rng):
    a, b = rng.lognormal(0.2, 0.25, 4), rng.normal(0, 0.8, 4)
    y = rng.binomial(1, expit(a * (rng.normal(size=(150, 1)) - b)))

    def likelihood(a, b):
        value, z = any_effects(binary, y, lambda z: a * (z - b), 24)
        return value, lambda r: {"ability[0]": z(0, r)}

    model = "y ~ bernoulli(logistic(a[j]*(ability[g] - b[j]))); ability[g] ~ normal(0, 1)"
    priors = "a[j] ~ lognormal(0, 0.5); b[j] ~ normal(0, 1.5)"
    return posterior(table(y), model, priors, likelihood, "a[0] b[0] b[3]", [(a, b)], power=18, restarts=1)


def seizure_counts(rng):
    a, b, tau, visit = rng.uniform(0, 1), rng.normal(-0.1, 0.1), rng.uniform(0.3, 0.7), np.arange(4.0)
    y = rng.poisson(np.exp(a + b * visit + rng.normal(0, tau, (45, 1))))

    def likelihood(a, b, tau):
        value, z = any_effects(counts, y, lambda z: a + b * visit + tau * z, 72)
        return value, lambda r: {"g_effect[0]": tau * z(0, r)}

    priors = "coef[Intercept] ~ normal(0, 5); coef[visit] ~ normal(0, 1); sd_g ~ exponential(1)"
    data, model, watch = table(y, visit=visit), "y ~ visit + (1 | g)", "coef[Intercept] coef[visit] sd_g"
    return posterior(data, model, priors, likelihood, watch, [(a, b, tau)], power=16, restarts=1, family="poisson")


def casks_within_batches(rng):
    u, (between, within) = unit(rng), rng.uniform(0.5, 2.5, 2)
    y = u * rng.normal(60 + rng.normal(0, between, (10, 1, 1)) + rng.normal(0, within, (10, 3, 1)), 1, (10, 3, 2))
    casks, batches = y.mean(2), y.mean((1, 2))
    squares = np.sum((y - casks[..., None]) ** 2), np.sum((casks - batches[:, None]) ** 2)

    def likelihood(m, between, within, sd):
        spread = np.sqrt(within**2 + sd**2 / 2)
        value, batch = normal_means(batches, spread / np.sqrt(3), m, between)
        rest = squares[0] / (2 * sd**2) + 30 * np.log(sd) + squares[1] / (2 * spread**2) + 20 * np.log(spread)
        return value - rest[:, 0], lambda r: {"batch_effect[0]": batch(0, r) - m}

    batch, cask, _ = np.indices(y.shape).reshape(3, -1)
    priors = f"""coef[Intercept] ~ normal({50 * u}, {30 * u}); sd_batch ~ halfcauchy({2 * u})
        sd_batch_cask ~ halfcauchy({2 * u}); scale ~ halfcauchy({2 * u})"""
    data, start = {"y": y.ravel(), "batch": batch, "cask": cask}, u * np.array([60, between, within, 1])
    return posterior(data, "y ~ 1 + (1 | batch/cask)", priors, likelihood, "sd_batch sd_batch_cask scale", [start])


def ecological_reversal(rng):
    u, groups = unit(rng), rng.integers(12, 40)
    centre, within = rng.normal(0, 3, (groups, 1)), rng.normal(size=(groups, 4))
    y = u * rng.normal(10 + 2 * centre - 1.5 * within + rng.normal(size=(groups, 1)), 1)

    def build(width, power):
        x = centre + width * within

        def likelihood(a, b, tau, sd):
            value, effect = random_intercepts(y, x, a, b, tau, sd)
            return value, lambda r: {"level[0]": a + effect(0, r)}

        model = "y ~ normal(level[g] + b*x, sd); level[g] ~ normal(a, tau)"
        priors = f"a ~ normal(0, {30 * u}); b ~ normal(0, {10 * u}); "
        priors += f"tau ~ halfcauchy({5 * u}); sd ~ halfcauchy({5 * u})"
        starts = u * np.array([[10, 2, 0.5, 2], [10, -1.5 / width, 6 + 4.5 / width, 1]])
        return posterior(table(y, x=x), model, priors, likelihood, "b tau sd", starts, power=power + 2)

    return balanced(rng, build, 1.5, 0.05, "b", 0)


def slope_prior_from_another_study(rng):
    u, x = unit(rng), rng.normal(size=15)
    y = u * rng.normal(1 + 20 * x)

    def likelihood(a, b, sd):
        return normal(y, a + b * x, sd).sum(1)

    def build(width, power):
        priors = f"a ~ normal(0, {5 * u}); b ~ normal(0, {width * u:.5g}); sd ~ halfcauchy({3 * u})"
        starts, model = u * np.array([[1, 20, 1], [1, 4, 15]]), "y ~ normal(a + b*x, sd)"
        return posterior({"y": y, "x": x}, model, priors, likelihood, "a b sd", starts, power=power + 2)

    return balanced(rng, build, 1.2, 4, "b", 14 * u)


def one_discordant_laboratory(rng):
    u, y = unit(rng), 20 + 0.8 * standardised(rng.normal(size=120))
    y[0] = 20 + rng.uniform(3.6, 4.8)
    y *= u

    def likelihood(m, tau):
        value, bias = scale_mixture(y, u, m, tau, student_scale(1), (-2, 11), 36)
        return value, lambda r: {"lab[0]": bias(0, r), "lab[1]": bias(1, r)}

    model = f"y ~ normal(lab[g], {u}); lab[g] ~ cauchy(m, tau)"
    priors = f"m ~ normal({20 * u}, {10 * u}); tau ~ lognormal({np.log(0.02 * u):.3g}, 0.5)"
    data = {"y": y, "g": np.arange(120)}
    return posterior(data, model, priors, likelihood, "m tau", [(20 * u, 0.02 * u)], power=14, restarts=1)


def depot_injection_population(rng):
    u, ka, ke, t = unit(rng), rng.uniform(0.05, 0.1), rng.uniform(0.5, 1), np.array([1.0, 2, 4, 8, 16, 32])
    y = rng.lognormal(np.log(50 * absorbed(t, ka, ke) / rng.lognormal(np.log(u), 0.25, (rng.integers(8, 70), 1))), 0.2)

    def likelihood(ka, ke, m, tau, sd):
        value, z = linear_effects(np.log(y), np.log(50 * absorbed(t, ka, ke)) - m, [-tau], sd)
        return value, lambda r: {"volume[0]": np.exp(m + tau * z(0, r))}

    model = """d(depot)/d(t) = -ka*depot; d(body)/d(t) = ka*depot - ke*body; initial(depot) = 50; initial(body) = 0
        y ~ lognormal(log(body/volume[g]), sd); volume[g] ~ lognormal(m, tau)"""
    priors = f"""ka ~ lognormal(-1.5, 1.5); ke ~ lognormal(-1.5, 1.5)
        m ~ normal({np.log(u) + rng.uniform(0, 2):.3g}, 1); tau ~ halfnormal(0.5); sd ~ halfnormal(0.5)"""
    starts = [(ka, ke, np.log(u), 0.25, 0.2), (ke, ka, np.log(u * ke / ka), 0.25, 0.2)]
    return posterior(table(y, t=t), model, priors, likelihood, "ka m tau", starts, series="g")


def gompertz_chicks(rng):
    u, k, t = unit(rng), rng.uniform(0.08, 0.14), np.linspace(0, 42, 7)
    y = u * rng.normal(100 * np.exp(-3 * np.exp(-rng.lognormal(np.log(k), 0.15, (12, 1)) * t)), 5)

    def likelihood(top, b, m, tau, sd):
        value, z = any_effects(errors(sd), y, lambda z: top * np.exp(-b * np.exp(-np.exp(m + tau * z) * t)), 48)
        return value, lambda r: {"k[0]": np.exp(m + tau * z(0, r))}

    model = "y ~ normal(top*exp(-b*exp(-k[g]*t)), sd); k[g] ~ lognormal(m, tau)"
    priors = f"""top ~ lognormal({np.log(80 * u):.3g}, 1); b ~ lognormal(1, 1); m ~ normal(-2, 1)
        tau ~ halfnormal(0.5); sd ~ halfnormal({10 * u})"""
    start = (100 * u, 3, np.log(k), 0.15, 5 * u)
    return posterior(table(y, t=t), model, priors, likelihood, "top b tau", [start], restarts=1)


def latent_period_or_recovery(rng):
    t = np.arange(4.0, 68, 4)

    def infected(beta, sigma, gamma):
        def slope(s, e, i):
            return -beta * s * i, beta * s * i - sigma * e, sigma * e - gamma * i

        return solve(slope, (0.998 + 0 * beta, 0.002, 0), 4, 16, 6)[2]

    gamma = rng.uniform(0.12, 0.18)
    beta, sigma = gamma * rng.uniform(3, 4), gamma * rng.uniform(2.5, 3.5)
    y = rng.poisson(3000 * infected(*np.reshape([beta, sigma, gamma], (3, 1, 1)))[0])

    def likelihood(beta, sigma, gamma, size):
        mean = size * infected(beta, sigma, gamma)
        return (y * np.log(mean) - mean).sum(1)

    model = """d(S)/d(t) = -beta*S*I; d(E)/d(t) = beta*S*I - sigma*E; d(I)/d(t) = sigma*E - gamma*I
        initial(S) = 0.998; initial(E) = 0.002; initial(I) = 0; y ~ poisson(size*I)"""
    priors = "beta ~ lognormal(-0.3, 0.7); sigma ~ lognormal(-1.3, 0.6); gamma ~ lognormal(-1.4, 0.6); "
    priors += "size ~ lognormal(8.3, 1)"
    starts = [(beta, sigma, gamma, 3000), (beta * sigma / gamma, gamma, sigma, 3000 * sigma / gamma)]
    return posterior({"y": y, "t": t}, model, priors, likelihood, "beta sigma size", starts, power=16, restarts=1)


def predator_and_prey(rng):
    u, t = unit(rng), np.arange(1.0, 15)

    def path(a, b, c, e):
        return solve(
            lambda x, z: (a - b * np.exp(z), e * np.exp(x) - c), (np.log(30 * u) + 0 * a, np.log(5 * u)), 1, 14
        )

    true = np.array([0.55, 0.028 / u, 0.8, 0.024 / u]) * rng.lognormal(0, 0.1, 4)
    logs = rng.normal(path(*true.reshape(4, 1, 1)), 0.2)

    def likelihood(a, b, c, e, sd):
        return normal(logs, path(a, b, c, e), sd).sum((0, 2))

    model = f"""d(H)/d(t) = a*H - b*H*L; d(L)/d(t) = e*H*L - c*L; initial(H) = {30 * u}; initial(L) = {5 * u}
        hare ~ lognormal(log(H), sd); lynx ~ lognormal(log(L), sd)"""
    rate = f"lognormal({np.log(0.04 / u):.3g}, 0.7)"
    priors = f"a ~ lognormal(-0.3, 0.5); b ~ {rate}; c ~ lognormal(-0.3, 0.5); e ~ {rate}; sd ~ lognormal(-1, 1)"
    data = {"t": t, "hare": np.exp(logs[0, 0]), "lynx": np.exp(logs[1, 0])}
    return posterior(data, model, priors, likelihood, "a b e sd", [(*true, 0.2)], restarts=2)


def light_and_heavy_users(rng):
    w, low, high = rng.uniform(0.3, 0.8), rng.uniform(1, 3), rng.uniform(8, 15)
    y = rng.poisson(np.where(rng.random(150) < w, low, high))

    def likelihood(a, b, w):
        return mixture((w, y * np.log(a) - a), (1 - w, y * np.log(b) - b))

    model, priors = (
        "y ~ mixture(w, poisson(a), poisson(b))",
        "a ~ lognormal(1.5, 1); b ~ lognormal(1.5, 1); w ~ beta(1, 1)",
    )
    return posterior({"y": y}, model, priors, likelihood, "a b w", [(low, high, w)], within=lambda a, b, _: a < b)


def four_cohorts(rng):
    """The weights are uniform on the simplex, so all four components are interchangeable."""
    u, centres = unit(rng), np.cumsum(rng.uniform(5, 7, 4))
    y = u * rng.normal(np.repeat(centres, rng.integers(15, 40, 4)))

    def likelihood(a, b, c, e, sd, w, p, q):
        weights = w * p, w * (1 - p), (1 - w) * q, (1 - w) * (1 - q)
        return mixture(*zip(weights, (normal(y, centre, sd) for centre in (a, b, c, e)), strict=True))

    def ascending(a, b, c, e, *_):
        return (a < b) & (b < c) & (c < e)

    model = "y ~ mixture(w, mixture(p, normal(a, sd), normal(b, sd)), mixture(q, normal(c, sd), normal(e, sd)))"
    priors = "".join(f"{name} ~ normal({15 * u}, {10 * u}); " for name in "abce")
    priors += f"sd ~ halfnormal({2 * u}); w ~ beta(2, 2); p ~ beta(1, 1); q ~ beta(1, 1)"
    start = (*u * centres, u, 0.5, 0.5, 0.5)
    return posterior({"y": y}, model, priors, likelihood, "a b e w", [start], within=ascending)


def two_spectral_lines(rng):
    u, x, c = unit(rng), np.linspace(400, 440, 80), np.array([rng.uniform(410, 417), rng.uniform(422, 430)])
    heights = rng.uniform(3, 6, 2)
    y = u * rng.normal(heights @ (1 / (1 + ((x - c[:, None]) / 2) ** 2)), 0.3)

    def likelihood(c1, c2, h1, h2, w, sd):
        value = normal(y, h1 / (1 + ((x - c1) / w) ** 2) + h2 / (1 + ((x - c2) / w) ** 2), sd).sum(1)
        return value, lambda _: {"left": np.minimum(c1, c2), "area": (h1 + h2) * w}

    model = """y ~ normal(h1/(1 + ((x - c1)/w)^2) + h2/(1 + ((x - c2)/w)^2), sd)
        left = min(c1, c2); area = (h1 + h2)*w"""
    priors = f"""c1 ~ uniform(400, 440); c2 ~ uniform(400, 440); h1 ~ halfnormal({8 * u}); h2 ~ halfnormal({8 * u})
        w ~ lognormal(1, 0.7); sd ~ halfnormal({u})"""
    start = (*c, *u * heights, 2, 0.3 * u)
    return posterior({"y": y, "x": x}, model, priors, likelihood, "w sd", [start], within=lambda c1, c2, *_: c1 < c2)


def amplitude_of_either_sign(rng):
    u, t, period, phase = unit(rng), np.sort(rng.uniform(-30, 30, 50)), rng.uniform(9, 15), rng.uniform(0.9, 1.7)
    y = u * rng.normal(5 + 2 * np.sin(2 * np.pi * t / period + phase), 0.8)

    def likelihood(m, a, period, phase, sd):
        return normal(y, m + a * np.sin(2 * np.pi * t / period + phase), sd).sum(1)

    model = "y ~ normal(m + a*sin(2*pi*t/period + phase), sd)"
    priors = f"""m ~ normal(0, {10 * u}); a ~ normal(0, {3 * u}); period ~ lognormal(2.5, 0.4); phase ~ normal(0, 1.5)
        sd ~ halfnormal({2 * u})"""
    starts = [(5 * u, 2 * u * (-1) ** k, period, phase + k * np.pi, 0.8 * u) for k in range(-3, 3)]
    return posterior({"y": y, "t": t}, model, priors, likelihood, "a period phase sd", starts, power=18)


def pairs_of_readings_that_disagree(rng):
    u, groups = unit(rng), rng.integers(6, 40)
    y = u * (rng.normal(0, 2, (groups, 1)) + rng.uniform(4, 12, (groups, 1)) * [-1, 1])

    def marginal(g):
        def density(m):
            return normal(m, 0, 6 * u) - 2.5 * np.log1p(((y[g, :, None] - m) / (0.3 * u)) ** 2 / 4).sum(0)

        return Marginal.of_density(density, -40 * u, 40 * u, 40_000 * FINENESS.get())

    model = f"y ~ student_t(4, m[g], {0.3 * u}); m[g] ~ normal(0, {6 * u})"
    return Sample(table(y), model, {f"m[{g}]": marginal(g) for g in range(4)})


def sceptical_prior_among_hundreds(rng):
    u, groups = unit(rng), rng.integers(100, 400)
    x, noise = np.tile([-0.5, 0.5], (groups, 1)), standardised(rng.normal(size=groups))[:, None]
    se = np.sqrt(2 / groups)
    y = u * (rng.normal(4, 1.5, (groups, 1)) + (rng.uniform(4, 5) * se + np.sqrt(2) * noise) * x)

    def likelihood(a, b, tau, sd):
        value, effect = random_intercepts(y, x, a, b, tau, sd)
        return value, lambda r: {"g_effect[0]": effect(0, r)}

    priors = f"""coef[Intercept] ~ normal(0, {10 * u}); coef[x] ~ cauchy(0, {0.003 * se * u:.3g})
        sd_g ~ halfnormal({3 * u}); scale ~ halfnormal({3 * u})"""
    starts = u * np.array([[4, 0, 1.3, 1], [4, 4 * se, 1.3, 1]])
    return posterior(table(y, x=x), "y ~ x + (1 | g)", priors, likelihood, "coef[x] sd_g scale", starts, power=16)


def student_shrinkage(rng):
    u = unit(rng)
    y = u * rng.normal(rng.uniform(0.7, 2) * rng.standard_t(3, 50))

    def likelihood(tau):
        value, b = scale_mixture(y, u, 0, tau, student_scale(3), (-2, 6), 32)
        return value, lambda r: {"b[0]": b(0, r), "b[1]": b(1, r)}

    model = f"y ~ normal(b[g], {u}); b[g] ~ normal(0, tau*sqrt(v[g])); v[g] ~ invgamma(1.5, 1.5)"
    data = {"y": y, "g": np.arange(50)}
    return posterior(data, model, f"tau ~ halfcauchy({u})", likelihood, "tau", [(u,)], power=14, restarts=1)


def tumour_rates(rng):
    """Rates that differ little leave a funnel towards a large precision."""
    n, mean, precision = rng.integers(10, 50, 40), rng.uniform(0.1, 0.3), np.exp(rng.uniform(2.5, 5))
    y = rng.binomial(n, rng.beta(mean * precision, (1 - mean) * precision, 40))

    def likelihood(m, log_k):
        a, b = expit(m) * np.exp(log_k), expit(-m) * np.exp(log_k)
        value = (betaln(a + y, b + n - y) - betaln(a, b)).sum(1)
        return value, lambda r: {"p[0]": betaincinv(a + y[0], b + n[0] - y[0], r[0])}

    model = "y ~ binomial(n, p[g]); p[g] ~ beta_mean(logistic(m), exp(log_k))"
    data, start = {"y": y, "n": n, "g": np.arange(40)}, (logit(mean), 3)
    return posterior(data, model, "m ~ normal(0, 1.5); log_k ~ normal(3, 2)", likelihood, "m log_k", [start], power=15)


def hundreds_of_cell_means(rng):
    u, groups = unit(rng), rng.integers(200, 499)
    y = u * rng.normal(rng.normal(20, 5, (groups, 1)), 2, (groups, 3))
    squares = np.sum((y - y.mean(1)[:, None]) ** 2)

    def likelihood(sd):
        value, m = normal_means(y.mean(1), sd / np.sqrt(3), 20 * u, np.full_like(sd, 10 * u))
        value -= (squares / (2 * sd**2) + 2 * groups * np.log(sd))[:, 0]
        return value, lambda r: {"m[0]": m(0, r), "m[150]": m(150, r)}

    model = f"y ~ normal(m[g], sd); m[g] ~ normal({20 * u}, {10 * u})"
    return posterior(table(y), model, f"sd ~ halfcauchy({5 * u})", likelihood, "sd", [(2 * u,)], power=14)
