"""Hidden states, seen through noise."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from recovery.models._simulation import between, draw, panel
from recovery.problem import Problem

_WALK = "level[t] ~ normal(lag(level[t]), tau)"


def _autoregression(rng, weight, sd, count):
    """Return a stationary series about zero."""
    shocks = rng.normal(0, sd, count)
    shocks[0] /= np.sqrt(1 - weight**2)
    return lfilter([1], [1, -weight], shocks)


def river_level_with_gaps(rng):
    """A local level in large units, with a tenth of its years lost."""
    p = draw(rng, sd=(8e7, 2e8), tau=(1e7, 1e8))
    flow, kept = rng.normal(1e9 + rng.normal(0, p.tau, 110).cumsum(), p.sd), rng.random(110) > 0.1
    return Problem(
        {"t": np.arange(1871, 1981)[kept], "flow": flow[kept]}, f"flow ~ normal(level[t], sd); {_WALK}", vars(p)
    )


def local_trend_of_output(rng):
    """A level and a slope that both wander. One of the three variances is often estimated as zero."""
    p = draw(rng, sd=(0.002, 0.01), tau=(0.002, 0.01), eta=(2e-4, 2e-3))
    slope = 0.006 + rng.normal(0, p.eta, 160).cumsum()
    y = rng.normal(9 + rng.normal(slope, p.tau).cumsum(), p.sd)
    model = """
        y ~ normal(level[t], sd)
        level[t] ~ normal(lag(level[t]) + lag(slope[t]), tau)
        slope[t] ~ normal(lag(slope[t]), eta)
    """
    return Problem({"t": np.arange(160), "y": y}, model, vars(p))


def sales_over_a_drifting_base(rng):
    """A regression on the price, whose intercept is a random walk in each of four shops."""
    p = draw(rng, b=(-40, -10), sd=(10, 30), tau=(3, 15))
    (shop, t), price = panel(4, range(50)), rng.uniform(3, 6, 200)
    sales = rng.normal(500 + rng.normal(0, p.tau, (4, 50)).cumsum(1).ravel() + p.b * price, p.sd)
    data = {"shop": shop, "t": t, "price": price, "sales": sales}
    return Problem(data, f"sales ~ normal(level[t] + b*price, sd); {_WALK}", vars(p), {"series": "shop"})


def noisy_autoregression(rng):
    """A sensor's error, on a signal that may alternate or persist."""
    p = draw(rng, m=(900, 1100), phi=(0.6, 0.95), tau=(1, 3), sd=(1, 3))
    p.phi *= rng.choice([-1, 1, 1])
    y = rng.normal(p.m + _autoregression(rng, p.phi, p.tau, 250), p.sd)
    model = "y ~ normal(u[t], sd); u[t] ~ normal(m + phi*(lag(u[t]) - m), tau)"
    return Problem({"t": np.arange(250), "y": y}, model, vars(p))


def stochastic_volatility(rng):
    """Daily returns whose log variance is a stationary autoregression."""
    p = draw(rng, mu=(-10, -8), phi=(0.9, 0.98), tau=(0.15, 0.35))
    r = rng.normal(0, np.exp((p.mu + _autoregression(rng, p.phi, p.tau, 600)) / 2))
    model = """
        r ~ normal(0, exp(h[t]/2))
        h[t] ~ normal(mu + phi*(lag(h[t]) - mu), tau)
        initial(h) ~ normal(mu, tau/sqrt(1 - phi^2))
    """
    return Problem({"t": np.arange(600), "r": r}, model, vars(p))


def cases_over_a_random_walk(rng):
    """Weekly counts, often small, with a yearly cycle."""
    p, t = draw(rng, tau=(0.04, 0.2), b=(0.2, 0.8)), np.arange(156)
    rate = np.exp(between(rng, 0.5, 3) + rng.normal(0, p.tau, 156).cumsum() + p.b * np.cos(2 * np.pi * t / 52))
    model = f"cases ~ poisson(exp(level[t] + b*cos(2*pi*t/52))); {_WALK}"
    return Problem({"t": t, "cases": rng.poisson(rate)}, model, vars(p))


def polls_of_drifting_support(rng):
    """Several polls on some days, and none on others."""
    p, t = draw(rng, tau=(0.01, 0.06)), np.sort(rng.integers(0, 120, 90))
    asked = rng.integers(500, 2000, 90)
    yes = rng.binomial(asked, expit(-0.4 + rng.normal(0, p.tau, 120).cumsum()[t]))
    return Problem({"t": t, "asked": asked, "yes": yes}, f"yes ~ binomial(asked, logistic(level[t])); {_WALK}", vars(p))


def diffusion_seen_with_noise(rng):
    """A bead in a trap, in metres and at uneven times in seconds."""
    p = draw(rng, k=(50, 200), m=(1e-6, 3e-6), sd=(5e-9, 2e-8))
    spread, t = between(rng, 2e-8, 5e-8), rng.exponential(2e-3, 300).cumsum()
    p.s, u = spread * np.sqrt(2 * p.k), [rng.normal(0, spread)]
    for kept in np.exp(-p.k * np.diff(t)):
        u.append(rng.normal(kept * u[-1], spread * np.sqrt(1 - kept**2)))
    model = "d(u) = k*(m - u)*d(t) + s*d(W); y ~ normal(u, sd)"
    return Problem({"t": t, "y": rng.normal(p.m + np.array(u), p.sd)}, model, vars(p))


def coupled_populations(rng):
    """The log numbers of prey and predators, each about its own mean and counted with error."""
    p = draw(rng, a=(0.6, 0.85), b=(-0.45, -0.2), c=(0.2, 0.45), e=(0.6, 0.85), tau=(0.1, 0.3), sd=(0.05, 0.15))
    p.m, p.n, states = between(rng, 6, 8), between(rng, 3, 5), [np.zeros(2)]
    for shock in rng.normal(0, p.tau, (169, 2)):
        states.append(np.array([[p.a, p.b], [p.c, p.e]]) @ states[-1] + shock)
    prey, predators = rng.normal(np.add(states[20:], [p.m, p.n]), p.sd).T
    model = """
        prey ~ normal(m + u[t], sd); predators ~ normal(n + v[t], sd)
        u[t] ~ normal(a*lag(u[t]) + b*lag(v[t]), tau)
        v[t] ~ normal(c*lag(u[t]) + e*lag(v[t]), tau)
    """
    return Problem({"t": np.arange(150), "prey": prey, "predators": predators}, model, vars(p))


def ricker_population_counted(rng):
    """A state whose law is not linear in its past, seen through counts."""
    p, logs = draw(rng, r=(0.5, 1.5), b=(0.002, 0.02), tau=(0.1, 0.3)), [3.0]
    for shock in rng.normal(0, p.tau, 79):
        logs.append(logs[-1] + p.r - p.b * np.exp(logs[-1]) + shock)
    model = "seen ~ poisson(exp(u[t])); u[t] ~ normal(lag(u[t]) + r - b*exp(lag(u[t])), tau)"
    return Problem({"t": np.arange(80), "seen": rng.poisson(np.exp(logs))}, model, vars(p))
