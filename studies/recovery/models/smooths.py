"""Penalised smooths. Each has its `k`, so that all the fits of a sample share one likelihood."""

import numpy as np
from scipy.special import expit

from recovery.models._simulation import between, coefficients, draw, gamma_around
from recovery.problem import Problem


def _centred(name, x, curve):
    """Return a curve without its mean, and as its truth its slope and how far it lies from that line."""
    slope, intercept = np.polyfit(x - x.mean(), curve, 1)
    sd = np.std(curve - slope * x) + 1e-3 * np.std(curve)
    return curve - intercept, {f"slope_{name}": slope, f"sd_{name}": sd}


def temperature_with_a_ripple(rng):
    """A slow warming and a faint cycle of years, which may or may not be worth following."""
    p, year = draw(rng, scale=(0.08, 0.2)), np.arange(1900.0, 2021)
    ripple = p.scale * between(rng, 0.3, 1.2) * np.sin(year / between(rng, 2.5, 5))
    curve, truth = _centred("smooth_year", year, ((year - 1900) / 120) ** 2 + ripple)
    data = {"year": year, "celsius": rng.normal(14 + curve, p.scale)}
    return Problem(data, "celsius ~ s(year, k=25)", truth | coefficients(Intercept=14) | vars(p))


def deaths_by_heat_and_ozone(rng):
    """Daily counts, U-shaped in the temperature and straight in the ozone, which goes with it."""
    a, heat = between(rng, 2, 4), rng.normal(15, 8, 400)
    ozone = rng.lognormal(3 + 0.03 * heat, 0.3)
    first, truth = _centred("smooth_heat", heat, between(rng, 3e-4, 2e-3) * (heat - 18) ** 2)
    second, more = _centred("smooth_ozone", ozone, between(rng, 5e-4, 3e-3) * ozone)
    data = {"heat": heat, "ozone": ozone, "deaths": rng.poisson(np.exp(a + first + second))}
    truth |= more | coefficients(Intercept=a)
    return Problem(data, "deaths ~ s(heat, k=10) + s(ozone, k=10)", truth, {"family": "poisson"})


def presence_by_elevation(rng):
    """Whether a plant grows in each plot, which it does in a band of heights."""
    a, metres = between(rng, -1.5, 0), rng.uniform(200, 2500, 300)
    niche = between(rng, 2, 4) * np.exp(-(((metres - between(rng, 900, 1700)) / between(rng, 200, 600)) ** 2))
    curve, truth = _centred("smooth_metres", metres, niche)
    data = {"metres": metres, "present": rng.binomial(1, expit(a + curve))}
    return Problem(data, "present ~ s(metres, k=12)", truth | coefficients(Intercept=a), {"family": "bernoulli"})


def claims_by_age_and_fleet(rng):
    """Skewed costs, with a curve in the driver's age and an effect for each fleet."""
    p = draw(rng, shape=(1, 5), sd_fleet=(0.1, 0.6))
    a, age, fleet = between(rng, 7, 9), rng.integers(18, 80, 400).astype(float), rng.integers(0, 20, 400)
    curve, truth = _centred("smooth_age", age, between(rng, 0.5, 1.5) * np.exp((18 - age) / 6) + age / 200)
    cost = gamma_around(rng, np.exp(a + curve + rng.normal(0, p.sd_fleet, 20)[fleet]), p.shape)
    truth |= coefficients(Intercept=a) | vars(p)
    return Problem(
        {"age": age, "fleet": fleet, "cost": cost}, "cost ~ s(age, k=10) + (1 | fleet)", truth, {"family": "gamma"}
    )


def growth_chart(rng):
    """Weights whose median and spread both follow the age."""
    p, months = draw(rng, a=(9, 13), b=(-0.3, 0.4)), 60 * rng.random(400) ** 1.5
    mean, truth = _centred("smooth_months", months, between(rng, 1.5, 2.2) * np.sqrt(months))
    spread, more = _centred("smooth2_months", months, between(rng, 0.2, 0.5) * np.log1p(months))
    data = {"months": months, "kg": rng.normal(p.a + mean, np.exp(p.b + spread))}
    return Problem(data, "kg ~ normal(a + s(months, k=12), exp(b + s(months, k=8)))", truth | more | vars(p))


def daily_cycle_by_site(rng):
    """A curve for each of three sites, of which one has none."""
    p, hour, site = draw(rng, scale=(2, 6)), rng.uniform(0, 24, 240), np.repeat([*"abc"], 80)
    level, truth = np.empty(240), coefficients(**{"Intercept": 40, "site[T.b]": 5, "site[T.c]": 10})
    for k, name in enumerate("abc"):
        own = hour[site == name]
        curve, more = _centred(f"smooth_hour_site_{name}", own, 0.01 * own + 4 * k * np.sin(own / between(rng, 1.5, 4)))
        level[site == name], truth = 40 + 5 * k + curve, truth | more
    data = {"hour": hour, "site": site, "decibels": rng.normal(level, p.scale)}
    return Problem(data, "decibels ~ s(hour, by=site, k=10)", truth | vars(p))


def sea_level_maxima(rng):
    """Annual maxima with a bounded tail, whose location rises ever faster."""
    p, year = draw(rng, scale=(80, 150), shape=(-0.25, 0.1)), np.arange(1880.0, 2020)
    curve, truth = _centred("smooth_year", year, between(rng, 200, 900) * ((year - 1880) / 140) ** 3)
    mm = 4000 + curve + p.scale * np.expm1(p.shape * rng.gumbel(size=140)) / p.shape
    return Problem(
        {"year": year, "mm": mm},
        "mm ~ s(year, k=10)",
        truth | coefficients(Intercept=4000) | vars(p),
        {"family": "gev"},
    )
