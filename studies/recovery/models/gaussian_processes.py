"""Gaussian processes in time and space, with each kernel."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from recovery.models._simulation import between, coefficients, draw
from recovery.problem import Problem


def _drawn(rng, kernel, *inputs):
    """Return a process with an sd of 1, at inputs in units of its length."""
    points = np.column_stack(inputs)
    return np.linalg.cholesky(kernel(cdist(points, points)) + 1e-9 * np.eye(len(points))) @ rng.normal(size=len(points))


def _squared_exponential(d):
    return np.exp(-(d**2) / 2)


def _matern32(d):
    return (1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d)


def _matern52(d):
    return (1 + np.sqrt(5) * d + 5 * d**2 / 3) * np.exp(-np.sqrt(5) * d)


def baseline_of_a_spectrum(rng):
    """Wavelengths in metres, with a length from a hundredth of their range to a third."""
    p = draw(rng, sd_gp_metres=(100, 500), length_gp_metres=(4e-9, 1e-7), scale=(30, 150))
    metres = np.linspace(4e-7, 7e-7, 100)
    y = rng.normal(2000 + p.sd_gp_metres * _drawn(rng, _squared_exponential, metres / p.length_gp_metres), p.scale)
    return Problem({"metres": metres, "y": y}, "y ~ gp(metres)", coefficients(Intercept=2000) | vars(p))


def quasar_light_curve(rng):
    """A damped random walk with known error bars, seen in seasons."""
    p = draw(rng, m=(18, 20), amplitude=(0.1, 0.4), days=(30, 300))
    t, error = np.sort(53000 + 365 * rng.integers(0, 8, 200) + rng.uniform(0, 120, 200)), rng.uniform(0.02, 0.08, 200)
    magnitude = rng.normal(p.m + p.amplitude * _drawn(rng, lambda d: np.exp(-d), t / p.days), error)
    model = 'magnitude ~ normal(m + f[t], error); f[t] ~ gp(amplitude, days, kernel="exponential")'
    return Problem({"t": t, "error": error, "magnitude": magnitude}, model, vars(p))


def trend_with_wandering_errors(rng):
    """A line in the calendar year, whose errors are smooth."""
    p, year = draw(rng, sd_gp_year=(0.5, 3), length_gp_year=(0.5, 5), scale=(0.2, 1)), 1980 + np.arange(400) / 12
    b = between(rng, 1, 2.5)
    ppm = rng.normal(340 + b * (year - 1980) + p.sd_gp_year * _drawn(rng, _matern52, year / p.length_gp_year), p.scale)
    truth = coefficients(Intercept=340 - 1980 * b, year=b) | vars(p)
    return Problem({"year": year, "ppm": ppm}, 'ppm ~ year + gp(year, kernel="matern52")', truth)


def spotted_star(rng):
    """A shape that repeats with an unknown period, seen at random times."""
    p = draw(rng, sd_gp_t=(0.01, 0.03), length_gp_t=(0.7, 2), period_gp_t=(2, 15), scale=(0.002, 0.006))
    t = np.sort(rng.uniform(0, 80, 100))
    shape = _drawn(rng, lambda d: np.exp(-2 * np.sin(np.pi * d) ** 2 / p.length_gp_t**2), t / p.period_gp_t)
    data = {"t": t, "flux": rng.normal(1 + p.sd_gp_t * shape, p.scale)}
    return Problem(data, 'flux ~ gp(t, kernel="periodic")', coefficients(Intercept=1) | vars(p))


def zinc_in_a_flood_plain(rng):
    """Kriging on map coordinates, with a covariate."""
    p = draw(rng, a=(5, 7), b=(-0.4, -0.1), sill=(0.3, 0.8), reach=(150, 900), nugget=(0.1, 0.3))
    east, north, height = rng.uniform(178e3, 181e3, 120), rng.uniform(330e3, 334e3, 120), rng.normal(0, 1, 120)
    field = p.sill * _drawn(rng, _matern32, east / p.reach, north / p.reach)
    zinc = rng.lognormal(p.a + p.b * height + field, p.nugget)
    model = 'log(zinc) ~ normal(a + b*height + gp(east, north, kernel="matern32", scale=sill, length=reach), nugget)'
    return Problem({"east": east, "north": north, "height": height, "zinc": zinc}, model, vars(p))


def emulator_of_unlike_inputs(rng):
    """A yield over a temperature and a pressure, each with its own length."""
    p, name = draw(rng, sd=(0.3, 1.5), m=(40, 70), sill=(5, 15)), "length_gp_heat_pressure"
    heat, pressure = rng.uniform(300, 400, 70), rng.uniform(1e5, 1e6, 70)
    kelvins, pascals = between(rng, 15, 60), between(rng, 1e5, 8e5)
    y = rng.normal(p.m + p.sill * _drawn(rng, _squared_exponential, heat / kelvins, pressure / pascals), p.sd)
    model = 'y ~ normal(m + gp(heat, pressure, scale=sill, lengths="separate"), sd)'
    truth = vars(p) | {f"{name}_heat": kelvins, f"{name}_pressure": pascals}
    return Problem({"heat": heat, "pressure": pressure, "y": y}, model, truth)


def accidents_by_year(rng):
    """Small counts whose rate drifts."""
    p, year = draw(rng, sd_gp_year=(0.4, 1), length_gp_year=(5, 30)), np.arange(1851.0, 1963)
    a = between(rng, 0.3, 2)
    n = rng.poisson(np.exp(a + p.sd_gp_year * _drawn(rng, _matern32, year / p.length_gp_year)))
    truth = coefficients(Intercept=a) | vars(p)
    return Problem({"year": year, "n": n}, 'n ~ gp(year, kernel="matern32")', truth, {"family": "poisson"})


def prevalence_in_villages(rng):
    """Positive tests out of those made, over a map."""
    p = draw(rng, a=(-2, 0), sill=(0.5, 1.2), reach=(8, 30))
    east, north, tested = rng.uniform(0, 100, 70), rng.uniform(0, 100, 70), rng.integers(10, 60, 70)
    ill = rng.binomial(tested, expit(p.a + p.sill * _drawn(rng, _squared_exponential, east / p.reach, north / p.reach)))
    model = "ill ~ binomial(tested, logistic(a + gp(east, north, scale=sill, length=reach)))"
    return Problem({"east": east, "north": north, "tested": tested, "ill": ill}, model, vars(p))
