"""Soil, hydrology, weather, extremes and seismology."""

import numpy as np
from scipy import stats

from recovery.held_out._helpers import _cross, _draw
from recovery.problem import Problem


def dual_porosity_retention(rng: np.random.Generator) -> Problem:
    """Durner's sum of two van Genuchten curves for the water that a structured soil holds."""
    p = _draw(rng, theta_r=(0.04, 0.1), theta_s=(0.42, 0.55), w=(0.25, 0.5), sd=(0.002, 0.005))
    q = _draw(rng, alpha1=(0.04, 0.15), n1=(1.9, 3), alpha2=(6e-4, 2.5e-3), n2=(1.4, 1.9))
    suction = np.r_[0, np.geomspace(1, 15000, 40), 5e4, 1.5e5, 5e5].round(1)
    coarse = (1 + (q.alpha1 * suction) ** q.n1) ** (1 / q.n1 - 1)
    fine = (1 + (q.alpha2 * suction) ** q.n2) ** (1 / q.n2 - 1)
    water = p.theta_r + (p.theta_s - p.theta_r) * (p.w * coarse + (1 - p.w) * fine)
    model = """
        water ~ normal(theta_r + (theta_s - theta_r)*Se, sd)
        Se = w/(1 + (alpha1*h)^n1)^(1 - 1/n1) + (1 - w)/(1 + (alpha2*h)^n2)^(1 - 1/n2)
        require 0 < w < 1
        require alpha1 > alpha2
        require n1 > 1
        require n2 > 1
    """
    return Problem({"h": suction, "water": rng.normal(water, p.sd)}, model, vars(p) | vars(q))


def rating_curve(rng: np.random.Generator) -> Problem:
    """Discharge against stage above sea level, with a second power law once the river leaves its banks."""
    p = _draw(rng, C1=(12, 40), h0=(212, 213), b1=(1.5, 2.1), C2=(70, 180), b2=(1.4, 1.9), sd=(0.03, 0.07))
    p.bank = p.h0 + float(rng.uniform(1.8, 2.6))
    stage = (p.h0 + 0.15 + 4.3 * rng.beta(0.9, 1.3, 75)).round(3)
    flow = p.C1 * (stage - p.h0) ** p.b1 + p.C2 * np.maximum(stage - p.bank, 0) ** p.b2
    model = "discharge ~ lognormal(log(C1*(stage - h0)^b1 + C2*max(stage - bank, 0)^b2), sd)"
    return Problem({"stage": stage, "discharge": rng.lognormal(np.log(flow), p.sd)}, model, vars(p))


def rainfall_intensity_duration(rng: np.random.Generator) -> Problem:
    """Annual maxima of rain over seven durations, as one GEV that scales with the duration."""
    p = _draw(rng, m=(2.6, 3.8), sigma0=(80, 300), theta=(4, 15), eta=(0.62, 0.82), xi=(0.03, 0.2))
    minutes = np.repeat([5.0, 10, 30, 60, 180, 720, 1440], 35)
    scale = p.sigma0 / (minutes + p.theta) ** p.eta
    intensity = stats.genextreme.rvs(-p.xi, p.m * scale, scale, random_state=rng)
    model = """
        mm_per_hour ~ gev(m*s, s, xi)
        s = sigma0/(minutes + theta)^eta
    """
    return Problem({"minutes": minutes, "mm_per_hour": intensity}, model, vars(p))


def aftershock_sequence(rng: np.random.Generator) -> Problem:
    """Counts of aftershocks by the modified Omori law, with a second sequence after a known large one."""
    p = _draw(rng, K1=(80, 300), K2=(20, 80), c=(0.02, 0.15), p=(1.05, 1.35), background=(0.3, 1.2))
    edges = np.r_[np.geomspace(0.01, 12, 30), 12 + np.geomspace(0.01, 350, 40)]
    begin, end = edges[:-1], edges[1:]

    def expected(since: float) -> np.ndarray:
        return np.diff((np.maximum(edges - since, 0) + p.c) ** (1 - p.p)) / (1 - p.p)

    events = rng.poisson(p.background * (end - begin) + p.K1 * expected(0) + p.K2 * expected(12))
    model = """
        events ~ poisson(background*(end - begin) + K1*first + K2*second)
        first = ((end + c)^(1 - p) - (begin + c)^(1 - p))/(1 - p)
        second = ((max(end - 12, 0) + c)^(1 - p) - (max(begin - 12, 0) + c)^(1 - p))/(1 - p)
    """
    return Problem({"begin": begin, "end": end, "events": events}, model, vars(p))


def rainfall_runoff(rng: np.random.Generator) -> Problem:
    """Daily flow from a quick and a slow store, fed by the rain that a wetness index lets through."""
    p = _draw(rng, c=(0.002, 0.005), drying=(8, 25), aq=(0.35, 0.7), a_slow=(0.94, 0.985), share=(0.4, 0.7))
    p.slow0, p.sd = float(rng.uniform(0.2, 0.8)), float(rng.uniform(0.08, 0.18))
    n = 365
    rain = (rng.gamma(0.8, 11, n) * (rng.random(n) < 0.35)).round(1)
    wetness, quick, slow = 40.0, 0.0, p.slow0
    flow = [slow]
    for fall in rain[1:]:
        wetness = fall + (1 - 1 / p.drying) * wetness
        effective = p.c * wetness * fall
        quick = p.aq * quick + (1 - p.aq) * p.share * effective
        slow = p.a_slow * slow + (1 - p.a_slow) * (1 - p.share) * effective
        flow.append(quick + slow)
    model = """
        flow ~ lognormal(log(quick + slow), sd)
        wetness = rain + (1 - 1/drying)*lag(wetness)
        quick = aq*lag(quick) + (1 - aq)*share*c*wetness*rain
        slow = a_slow*lag(slow) + (1 - a_slow)*(1 - share)*c*wetness*rain
        initial(wetness) = 40
        initial(quick) = 0
        initial(slow) = slow0
    """
    return Problem({"rain": rain, "flow": rng.lognormal(np.log(flow), p.sd)}, model, vars(p))


def soil_temperature_wave(rng: np.random.Generator) -> Problem:
    """The daily heat wave, damped and delayed with depth, with the diffusivity in square metres a second."""
    p = _draw(rng, Tmean=(12, 24), gradient=(-8, -1), A=(5, 12), kappa=(2e-7, 9e-7), peak=(12, 15), sd=(0.15, 0.5))
    depth, hour = _cross([0.02, 0.05, 0.1, 0.2, 0.4], np.arange(0, 72.0, 2))
    damping = np.sqrt(p.kappa * 86400 / np.pi)
    wave = p.A * np.exp(-depth / damping) * np.cos(2 * np.pi * (hour - p.peak) / 24 - depth / damping)
    model = """
        celsius ~ normal(Tmean + gradient*depth + A*exp(-z)*cos(2*pi*(hour - peak)/24 - z), sd)
        z = depth/sqrt(2*kappa/7.2722e-5)
    """
    celsius = rng.normal(p.Tmean + p.gradient * depth + wave, p.sd)
    return Problem({"depth": depth, "hour": hour, "celsius": celsius}, model, vars(p))
