"""Astronomy, acoustics, materials, electronics and reliability."""

import numpy as np
from scipy import linalg

from recovery.held_out._helpers import _cross, _draw, _labels
from recovery.problem import Problem


def radial_velocity(rng: np.random.Generator) -> Problem:
    """A planet on a slightly eccentric orbit, seen on scattered nights with known errors and a stellar jitter."""
    p = _draw(rng, P=(4, 60), K=(25, 120), e=(0.05, 0.15), omega=(-3, 3), systemic=(-3e4, 3e4), jitter=(2, 5))
    p.Tc = 2459200 + p.P * float(rng.uniform(-0.5, 0.5))
    n = 60
    bjd = 2459000 + np.sort(rng.choice(np.r_[0:170, 330:500], n, replace=False)) + rng.uniform(0.55, 0.85, n)
    error = rng.uniform(1, 3, n).round(2)
    longitude = 2 * np.pi * (bjd - p.Tc) / p.P
    velocity = p.systemic + p.K * (np.cos(longitude) + p.e * np.cos(2 * longitude - p.omega))
    model = """
        rv ~ normal(systemic + K*(cos(L) + e*cos(2*L - omega)), sqrt(err^2 + jitter^2))
        L = 2*pi*(bjd - Tc)/P
    """
    return Problem({"bjd": bjd, "err": error, "rv": rng.normal(velocity, np.hypot(error, p.jitter))}, model, vars(p))


def microlensing_event(rng: np.random.Generator) -> Problem:
    """A blended point-lens light curve in magnitudes, with heavy-tailed photometric errors."""
    p = _draw(rng, t0=(2458620, 2458700), tE=(12, 45), u0=(0.05, 0.35), fs=(0.4, 0.9), baseline=(16.5, 19), s=(1, 1.4))
    hjd = np.sort(rng.uniform(2458530, 2458790, 240))
    u = np.hypot(p.u0, (hjd - p.t0) / p.tE)
    mean = p.baseline - 2.5 * np.log10(p.fs * (u**2 + 2) / (u * np.sqrt(u**2 + 4)) + 1 - p.fs)
    error = np.hypot(0.004, 0.02 * 10 ** (0.3 * (mean - 18)))
    model = """
        mag ~ student_t(4, baseline - 2.5*log10(fs*A + 1 - fs), s*err)
        A = (u^2 + 2)/(u*sqrt(u^2 + 4))
        u = sqrt(u0^2 + ((hjd - t0)/tE)^2)
    """
    magnitude = mean + p.s * error * rng.standard_t(4, hjd.size)
    return Problem({"hjd": hjd, "err": error, "mag": magnitude}, model, vars(p))


def struck_bar(rng: np.random.Generator) -> Problem:
    """Two damped modes of a struck bar, recorded at 8 kilohertz in pascals."""
    p = _draw(rng, A1=(0.4, 1.5), f1=(260, 700), zeta1=(0.005, 0.02), phi1=(-3, 3), sd=(0.01, 0.04))
    q = _draw(rng, A2=(0.15, 0.6), zeta2=(0.004, 0.015), phi2=(-3, 3))
    q.f2 = p.f1 * float(rng.uniform(2.6, 2.9))
    t = np.arange(400) / 8000
    first = p.A1 * np.exp(-2 * np.pi * p.f1 * p.zeta1 * t) * np.sin(2 * np.pi * p.f1 * t + p.phi1)
    second = q.A2 * np.exp(-2 * np.pi * q.f2 * q.zeta2 * t) * np.sin(2 * np.pi * q.f2 * t + q.phi2)
    model = """
        pressure ~ normal(first + second, sd)
        first = A1*exp(-2*pi*f1*zeta1*t)*sin(2*pi*f1*t + phi1)
        second = A2*exp(-2*pi*f2*zeta2*t)*sin(2*pi*f2*t + phi2)
    """
    return Problem({"t": t, "pressure": rng.normal(first + second, p.sd)}, model, vars(p) | vars(q))


def fatigue_with_runouts(rng: np.random.Generator) -> Problem:
    """Cycles to failure above a fatigue limit, with tests stopped at ten million cycles."""
    p = _draw(rng, m=(1.8, 3), limit=(240, 285), shape=(2, 4.5))
    p.C = float(rng.uniform(1.5e7, 4e7) * (300 - p.limit) ** p.m)
    stress = np.repeat([300.0, 315, 335, 360, 400, 450, 520, 600], 7)
    life = p.C * (stress - p.limit) ** -p.m * rng.weibull(p.shape, stress.size)
    data = {"MPa": stress, "cycles": np.minimum(life, 1e7).round(), "broke": (life < 1e7).astype(int)}
    return Problem(data, "survival(cycles, broke) ~ weibull(shape, C/(MPa - limit)^m)", vars(p))


def humidity_life_test(rng: np.random.Generator) -> Problem:
    """Peck's law for the lives of chips in heat and damp, with failures found only at inspections."""
    p = _draw(rng, n=(2.2, 3.2), Ea=(0.65, 0.9), sigma=(0.4, 0.8))
    p.A = float(rng.uniform(900, 1800) * 85**p.n * np.exp(-p.Ea / (8.617e-5 * 358.15)))
    celsius, humidity, _ = _cross([85.0, 105.0, 120.0], [60.0, 85.0], np.arange(25))
    median = p.A * humidity**-p.n * np.exp(p.Ea / (8.617e-5 * (celsius + 273.15)))
    inspections = np.array([24.0, 48, 96, 168, 250, 500, 750, 1000, 1500, 2000])
    passed = np.searchsorted(inspections, rng.lognormal(np.log(median), p.sigma))
    good, failed = np.r_[np.nan, inspections][passed], np.r_[inspections, np.nan][passed]
    model = "between(good, failed) ~ lognormal(log(A*RH^(-n)*exp(Ea/(8.617e-5*(celsius + 273.15)))), sigma)"
    return Problem({"celsius": celsius, "RH": humidity, "good": good, "failed": failed}, model, vars(p))


def battery_fade(rng: np.random.Generator) -> Problem:
    """Capacity that fades by a power law and then falls over a knee, whose place varies among cells."""
    p = _draw(rng, Q0=(2900, 3300), a=(3, 9), z=(0.45, 0.6), width=(90, 160), knee=(900, 1200), spread=(40, 90))
    p.sd = float(rng.uniform(4, 10))
    cell, cycle = _cross(np.arange(10), np.arange(0, 1251.0, 50))
    knee = rng.normal(p.knee, p.spread, 10)[cell]
    capacity = rng.normal(p.Q0 - p.a * cycle**p.z - 100 * np.exp((cycle - knee) / p.width), p.sd)
    working = capacity > 0.6 * p.Q0
    model = """
        mAh ~ normal(Q0 - a*cycle^z - 100*exp((cycle - onset[cell])/width), sd)
        onset[cell] ~ normal(knee, spread)
    """
    data = {"cell": _labels("C", cell)[working], "cycle": cycle[working], "mAh": capacity[working]}
    return Problem(data, model, vars(p))


def polymer_relaxation(rng: np.random.Generator) -> Problem:
    """A Prony series of three terms for the relaxation modulus of a polymer, in pascals."""
    p = _draw(rng, Einf=(2e6, 1e7), E1=(4e8, 1.2e9), E2=(1e8, 3e8), E3=(1.5e7, 6e7), sd=(0.01, 0.035))
    q = _draw(rng, tau1=(0.05, 0.3), tau2=(2, 12), tau3=(100, 700))
    t = np.geomspace(0.01, 1e4, 49)
    modulus = p.Einf + p.E1 * np.exp(-t / q.tau1) + p.E2 * np.exp(-t / q.tau2) + p.E3 * np.exp(-t / q.tau3)
    model = """
        log(modulus) ~ normal(log(Einf + E1*exp(-t/tau1) + E2*exp(-t/tau2) + E3*exp(-t/tau3)), sd)
        require tau1 < tau2 < tau3
    """
    return Problem({"t": t, "modulus": rng.lognormal(np.log(modulus), p.sd)}, model, vars(p) | vars(q))


def building_heat_balance(rng: np.random.Generator) -> Problem:
    """A house as two heat stores, driven by a heater and the weather, in seconds, watts and joules."""
    p = _draw(rng, Ci=(1.5e6, 5e6), Cw=(1.5e7, 4e7), Ri=(8e-4, 2e-3), Ro=(4e-3, 9e-3), Tw0=(13, 17), sd=(0.05, 0.15))
    n = 144
    t = 3600.0 * np.arange(n)
    outside = (5 - 4 * np.cos(2 * np.pi * (t / 86400 - 0.15)) + np.cumsum(rng.normal(0, 0.3, n))).round(1)
    watts = np.repeat(rng.choice([0.0, 2000.0, 4500.0], n // 6), 6)
    rates = np.zeros((4, 4))  # the room, the wall, and the two inputs, which hold for an hour
    rates[0] = np.array([-1 / p.Ri, 1 / p.Ri, 0, 1]) / p.Ci
    rates[1] = np.array([1 / p.Ri, -1 / p.Ri - 1 / p.Ro, 1 / p.Ro, 0]) / p.Cw
    hour = linalg.expm(3600 * rates)[:2]
    states = [np.array([18, p.Tw0])]
    for row in range(n - 1):
        states.append(hour @ np.r_[states[-1], outside[row], watts[row]])
    model = """
        d(Ti)/d(t) = ((Tw - Ti)/Ri + watts)/Ci
        d(Tw)/d(t) = ((Ti - Tw)/Ri + (outside - Tw)/Ro)/Cw
        initial(Ti) = 18
        initial(Tw) = Tw0
        room ~ normal(Ti, sd)
    """
    room = rng.normal(np.array(states)[:, 0], p.sd)
    return Problem({"t": t, "outside": outside, "watts": watts, "room": room}, model, vars(p))
