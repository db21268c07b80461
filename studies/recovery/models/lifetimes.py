"""Demography, survival and reliability."""

import numpy as np

from recovery.models._simulation import (
    between,
    draw,
    panel,
    right_censored,
)
from recovery.problem import Problem


def gompertz_makeham(rng):
    """Adult deaths by age, with a constant hazard that is small or nil."""
    p = draw(rng, c=(1e-5, 8e-4), a=(1e-5, 8e-5), b=(0.085, 0.11))
    age = np.arange(40.0, 96)
    exposure = 8000 * np.exp(-(((age - 40) / 35) ** 3))
    deaths = rng.poisson(exposure * (p.c + p.a * np.exp(p.b * age)))
    model = "deaths ~ poisson(exposure*(c + a*exp(b*age))); require c >= 0"
    return Problem({"age": age, "exposure": exposure, "deaths": deaths}, model, vars(p))


def siler(rng):
    """Deaths over the whole of life, from infant, constant and senescent hazards."""
    p = draw(rng, a1=(0.02, 0.2), b1=(0.6, 1.5), a2=(1e-3, 8e-3), a3=(2e-5, 2e-4), b3=(0.08, 0.1))
    age = np.arange(0.5, 90)
    exposure = 2e4 * np.exp(-age / 40)
    deaths = rng.poisson(exposure * (p.a1 * np.exp(-p.b1 * age) + p.a2 + p.a3 * np.exp(p.b3 * age)))
    model = "deaths ~ poisson(exposure*(a1*exp(-b1*age) + a2 + a3*exp(b3*age)))"
    return Problem({"age": age, "exposure": exposure, "deaths": deaths}, model, vars(p))


def heligman_pollard(rng):
    """The odds of dying at each age, in eight parameters, with a hump of accidents."""
    p = draw(rng, A=(5e-4, 2e-3), B=(0.01, 0.06), C=(0.09, 0.13), D=(5e-4, 1.5e-3), E=(7, 15), F=(19, 24))
    vars(p).update(vars(draw(rng, G=(3e-5, 8e-5), H=(1.09, 1.11))))
    age, alive = np.arange(0.0, 86), np.full(86, 300_000)
    hump = p.D * np.exp(-p.E * np.log(np.maximum(age, 1e-9) / p.F) ** 2)
    odds = p.A ** ((age + p.B) ** p.C) + hump + p.G * p.H**age
    model = """
        deaths ~ binomial(alive, odds/(1 + odds))
        odds = A^((age + B)^C) + D*exp(-E*(log(age) - log(F))^2) + G*H^age
    """
    return Problem({"age": age, "alive": alive, "deaths": rng.binomial(alive, odds / (1 + odds))}, model, vars(p))


def hadwiger_fertility(rng):
    """Births by the mother's age."""
    p = draw(rng, a=(0.8, 1.6), b=(3, 4.2), c=(26, 32))
    age, women = np.arange(15.0, 50), rng.integers(3000, 6000, 35)
    rate = p.a * p.b / p.c * (p.c / age) ** 1.5 * np.exp(-(p.b**2) * (p.c / age + age / p.c - 2))
    model = "births ~ poisson(women*a*b/c*(c/age)^1.5*exp(-b^2*(c/age + age/c - 2)))"
    return Problem({"age": age, "women": women, "births": rng.poisson(women * rate)}, model, vars(p))


def late_entry(rng):
    """Gompertz lives of residents, who enter at an old age and are followed for ten years."""
    p = draw(rng, a=(1e-5, 1e-4), b=(0.085, 0.11))
    entry = rng.uniform(65, 90, 300)
    life = np.log(np.exp(p.b * entry) + p.b / p.a * rng.exponential(size=300)) / p.b
    model = "survival(time, event) ~ truncated(gompertz(shape=a/b, scale=1/b), lower=entry)"
    return Problem({**right_censored(life, entry + 10), "entry": entry}, model, vars(p))


def accelerated_life(rng):
    """Weibull lives under heat and voltage, in a test that stops at 5,000 hours."""
    p = draw(rng, Ea=(0.5, 0.9), n=(1.5, 3.5), shape=(1.2, 3.5))
    p.A = between(rng, 1500, 3000) * np.exp(-p.Ea / (8.617e-5 * 398)) * 100**p.n
    kelvin, volts = np.repeat([378.0, 398, 423], 30), np.tile([70.0, 100, 140], 30)
    life = p.A * np.exp(p.Ea / (8.617e-5 * kelvin)) * volts**-p.n * rng.weibull(p.shape, 90)
    model = "survival(time, event) ~ weibull(shape, A*exp(Ea/(8.617e-5*T))*volts^(-n))"
    return Problem({**right_censored(life, 5000), "T": kelvin, "volts": volts}, model, vars(p))


def fatigue_limit(rng):
    """Cycles to failure above an endurance limit in pascals, with run-outs."""
    p = draw(rng, limit=(2e8, 2.7e8), m=(1.5, 2.8), sd=(0.2, 0.5))
    p.c = np.log(between(rng, 2e5, 6e5)) + p.m * np.log(1.5e8)
    stress = np.repeat([2.9e8, 3.1e8, 3.4e8, 3.8e8, 4.4e8, 5.2e8, 6.2e8], 6)
    cycles = rng.lognormal(p.c - p.m * np.log(stress - p.limit), p.sd)
    model = "survival(time, event) ~ lognormal(c - m*log(stress - limit), sd)"
    return Problem({**right_censored(cycles, 3e6), "stress": stress}, model, vars(p))


def weak_subpopulation(rng):
    """Early failures and wear-out, as two Weibulls, censored at the end of the test."""
    p = draw(rng, w=(0.15, 0.35), k1=(0.8, 1.6), s1=(100, 500), k2=(3, 6), s2=(6e3, 1e4))
    life = np.where(rng.random(200) < p.w, p.s1 * rng.weibull(p.k1, 200), p.s2 * rng.weibull(p.k2, 200))
    model = "survival(time, event) ~ mixture(w, weibull(k1, s1), weibull(k2, s2))"
    return Problem(right_censored(life, 9000), model, vars(p))


def cure_fraction(rng):
    """A trial in which some patients never relapse, with the censored likelihood written out."""
    p = draw(rng, cured=(0.2, 0.5), k=(1, 2), s=(250, 600))
    life = np.where(rng.random(200) < p.cured, np.inf, p.s * rng.weibull(p.k, 200))
    model = """
        time ~ density(where(event == 1, log((1 - cured)*k/s) + (k - 1)*log(time/s) - H, log(tail)))
        H = (time/s)^k; tail = cured + (1 - cured)*exp(-H)
        require 0 <= cured <= 1
    """
    return Problem(right_censored(life, rng.uniform(700, 2500, 200)), model, vars(p))


def shared_frailty(rng):
    """Censored Weibull lives, with an effect for each batch."""
    p = draw(rng, b0=(7, 9), b1=(-0.8, -0.3), tau=(0.2, 0.6), shape=(1.2, 3))
    batch, load = panel(15, [0, 0, 0, 0, 1, 1, 1, 1])
    life = np.exp(p.b0 + p.b1 * load + rng.normal(0, p.tau, 15)[batch]) * rng.weibull(p.shape, 120)
    data = {**right_censored(life, np.exp(p.b0)), "batch": batch, "load": load}
    model = "survival(time, event) ~ weibull(shape, exp(b0 + b1*load + u[batch])); u[batch] ~ normal(0, tau)"
    return Problem(data, model, vars(p))
