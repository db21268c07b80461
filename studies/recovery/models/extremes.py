"""Extremes with trends, and mixtures."""

import numpy as np
from scipy import stats
from scipy.special import expit

from recovery.models._simulation import (
    between,
    draw,
)
from recovery.problem import Problem


def gev_with_trend(rng):
    """Annual floods whose location and scale drift with the raw calendar year."""
    p = draw(rng, b=(1, 6), g=(0.001, 0.008), shape=(-0.15, 0.3))
    p.a, p.c = between(rng, 800, 2000) - 1980 * p.b, np.log(between(rng, 150, 400)) - 1980 * p.g
    year = np.arange(1940.0, 2024)
    flow = stats.genextreme.rvs(-p.shape, p.a + p.b * year, np.exp(p.c + p.g * year), random_state=rng)
    return Problem({"year": year, "flow": flow}, "flow ~ gev(a + b*year, exp(c + g*year), shape)", vars(p))


def rainfall_durations(rng):
    """Greatest intensities of rain in m/s, scaled across durations in seconds."""
    p = draw(rng, m=(2.5, 4), s=(3e-4, 2e-3), offset=(200, 900), eta=(0.6, 0.8), xi=(0.02, 0.25))
    seconds = np.repeat([300.0, 900, 1800, 3600, 10800, 21600, 86400], 30)
    scale = p.s / (seconds + p.offset) ** p.eta
    rain = stats.genextreme.rvs(-p.xi, p.m * scale, scale, random_state=rng)
    model = "rain ~ gev(m*sigma, sigma, xi); sigma = s/(seconds + offset)^eta"
    return Problem({"seconds": seconds, "rain": rain}, model, vars(p))


def seasonal_excesses(rng):
    """Wave heights over a threshold, with a seasonal scale and a bounded tail."""
    p = draw(rng, s=(0.6, 1.5), amp=(0.2, 0.6), peak=(0, 60), xi=(-0.3, -0.05))
    day = rng.uniform(0, 365, 200)
    scale = p.s * np.exp(p.amp * np.cos(2 * np.pi * (day - p.peak) / 365))
    data = {"day": day, "excess": stats.genpareto.rvs(p.xi, 0, scale, random_state=rng)}
    return Problem(data, "excess ~ genpareto(s*exp(amp*cos(2*pi*(day - peak)/365)), xi)", vars(p))


def regional_floods(rng):
    """Floods at twelve gauges that share a growth curve, each with its own index flood."""
    p = draw(rng, a=(5, 7), tau=(0.3, 0.8), cv=(0.2, 0.35), xi=(0.02, 0.2))
    gauge = np.repeat(np.arange(12), 25)
    index = rng.lognormal(p.a, p.tau, 12)[gauge]
    flow = stats.genextreme.rvs(-p.xi, index, p.cv * index, random_state=rng)
    model = "flow ~ gev(index[gauge], cv*index[gauge], xi); index[gauge] ~ lognormal(a, tau)"
    return Problem({"gauge": gauge, "flow": flow}, model, vars(p))


def falling_disaster_rate(rng):
    """Yearly counts whose rate drops over a few years, at an unknown date."""
    p = draw(rng, before=(8, 20), after=(1, 4), change=(1880, 1930), width=(2, 6))
    year = np.arange(1851.0, 1963)
    count = rng.poisson(p.after + (p.before - p.after) * expit((p.change - year) / p.width))
    model = "disasters ~ poisson(after + (before - after)/(1 + exp((year - change)/width)))"
    return Problem({"year": year, "disasters": count}, model, vars(p))


def three_cohorts(rng):
    """The lengths of fish from three year classes, with one coefficient of variation."""
    p = draw(rng, w1=(0.35, 0.55), w2=(0.5, 0.7), m1=(110, 140), m2=(200, 235), m3=(290, 340), cv=(0.06, 0.09))
    mean = rng.choice([p.m1, p.m2, p.m3], 300, p=[p.w1, (1 - p.w1) * p.w2, (1 - p.w1) * (1 - p.w2)])
    model = "mm ~ mixture(w1, normal(m1, cv*m1), mixture(w2, normal(m2, cv*m2), normal(m3, cv*m3)))"
    return Problem({"mm": rng.normal(mean, p.cv * mean)}, model, vars(p))


def two_regressions(rng):
    """Points from two lines that cross, with no record of which."""
    p = draw(rng, w=(0.3, 0.7), a1=(100, 300), b1=(0.02, 0.05), a2=(500, 800), b2=(-0.02, 0.005), sd=(20, 50))
    x = rng.uniform(0, 2e4, 150)
    y = rng.normal(np.where(rng.random(150) < p.w, p.a1 + p.b1 * x, p.a2 + p.b2 * x), p.sd)
    return Problem({"x": x, "y": y}, "y ~ mixture(w, normal(a1 + b1*x, sd), normal(a2 + b2*x, sd))", vars(p))


def channel_dwell_times(rng):
    """Openings of an ion channel in seconds: two exponentials, unseen below the recorder's dead time."""
    p = draw(rng, w=(0.4, 0.75), fast=(2e-4, 6e-4), slow=(3e-3, 2e-2))
    dwell = rng.exponential(np.where(rng.random(400) < p.w, p.fast, p.slow))
    model = "dwell ~ truncated(mixture(w, exponential(1/fast), exponential(1/slow)), lower=1e-4)"
    return Problem({"dwell": dwell[dwell > 1e-4]}, model, vars(p))
