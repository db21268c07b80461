"""Epidemics, within hosts and between them."""

import numpy as np
from scipy.special import expit

from recovery.models._simulation import (
    between,
    draw,
    negbinom_around,
    solve,
)
from recovery.problem import Problem


def sir_prevalence(rng):
    """Pupils in bed during an outbreak, with the contact rate per pair of pupils."""
    p = draw(rng, gamma=(0.3, 0.6), I0=(1, 5))
    p.beta = p.gamma * between(rng, 2, 4.5) / 763
    t = np.arange(1.0, 26)
    _, ill = solve(lambda _, u: [-p.beta * u[0] * u[1], (p.beta * u[0] - p.gamma) * u[1]], [763 - p.I0, p.I0], t)
    model = """
        d(S)/d(t) = -beta*S*I
        d(I)/d(t) = beta*S*I - gamma*I
        initial(S) = 763 - I0; initial(I) = I0
        in_bed ~ poisson(I)
    """
    return Problem({"t": t, "in_bed": rng.poisson(ill)}, model, vars(p))


def sir_underreported(rng):
    """A share of a city's daily infections, overdispersed, in terms of R0 and the infectious period."""
    p = draw(rng, R0=(1.6, 3), days=(3, 7), I0=(20, 300), rho=(0.05, 0.4), size=(15, 60))
    t = np.arange(2.0, 141, 2)

    def rates(_, u):
        infections = p.R0 / p.days * u[0] * u[1] / 1e6
        return [-infections, infections - u[1] / p.days]

    s, i = solve(rates, [1e6, p.I0], t)
    model = """
        d(S)/d(t) = -new
        d(I)/d(t) = new - I/days
        new = R0/days*S*I/1e6
        initial(S) = 1e6; initial(I) = I0
        cases ~ negbinom(rho*new, size)
    """
    return Problem({"t": t, "cases": negbinom_around(rng, p.rho * p.R0 / p.days * s * i / 1e6, p.size)}, model, vars(p))


def seir_with_lockdown(rng):
    """Cases of a disease whose transmission falls on an unknown day."""
    p = draw(rng, beta=(0.55, 0.9), drop=(0.75, 0.9), day=(22, 34), E0=(10, 80), size=(20, 80))
    t = np.arange(1.0, 71)

    def rates(t, u):
        infections = p.beta * (1 - p.drop * expit((t - p.day) / 1.5)) * u[0] * u[2] / 5e6
        return [-infections, infections - u[1] / 4, u[1] / 4 - u[2] / 5]

    model = """
        d(S)/d(t) = -force*S
        d(E)/d(t) = force*S - E/4
        d(I)/d(t) = E/4 - I/5
        force = beta*(1 - drop*logistic((t - day)/1.5))*I/5e6
        initial(S) = 5e6; initial(E) = E0; initial(I) = 0
        cases ~ negbinom(E/4, size)
    """
    return Problem(
        {"t": t, "cases": negbinom_around(rng, solve(rates, [5e6, p.E0, 0], t)[1] / 4, p.size)}, model, vars(p)
    )


def viral_load(rng):
    """A virus limited by its target cells, with loads under the limit of detection censored."""
    p = draw(rng, beta=(2e-5, 4e-5), prod=(0.01, 0.02), delta=(2, 3.5), V0=(0.05, 1), sd=(0.15, 0.35))
    t = np.arange(0.5, 10.1, 0.25)

    def rates(_, u):
        return [-p.beta * u[0] * u[2], p.beta * u[0] * u[2] - p.delta * u[1], p.prod * u[1] - 10 * u[2]]

    load = rng.normal(np.log10(solve(rates, [4e8, 0, p.V0], t)[2]), p.sd)
    model = """
        d(T)/d(t) = -beta*T*V
        d(I)/d(t) = beta*T*V - delta*I
        d(V)/d(t) = prod*I - 10*V
        initial(T) = 4e8; initial(I) = 0; initial(V) = V0
        between(lo, hi) ~ normal(log10(V), sd)
    """
    return Problem({"t": t, "lo": np.where(load < 0.5, np.nan, load), "hi": np.maximum(load, 0.5)}, model, vars(p))


def seroprevalence(rng):
    """A catalytic model by age, with a rate of losing antibodies that may be zero."""
    p = draw(rng, force=(0.04, 0.2), waning=(1e-4, 5e-3))
    age, tested = np.arange(1.0, 46, 2), rng.integers(20, 70, 23)
    positive = rng.binomial(tested, p.force / (p.force + p.waning) * -np.expm1(-(p.force + p.waning) * age))
    model = """
        positive ~ binomial(tested, force/(force + waning)*(1 - exp(-(force + waning)*age)))
        require waning >= 0
    """
    return Problem({"age": age, "tested": tested, "positive": positive}, model, vars(p))


def incubation_period(rng):
    """Onsets known to within a few days, and seen only if they came before the study closed."""
    p = draw(rng, meanlog=(1.4, 1.9), sdlog=(0.35, 0.6))
    days, window = rng.lognormal(p.meanlog, p.sdlog, 200), 2.0 * rng.integers(2, 11, 200)
    lo, window = 2 * np.floor(days[days < window] / 2), window[days < window]
    model = "between(lo, hi) ~ truncated(lognormal(meanlog, sdlog), upper=window)"
    return Problem({"lo": lo, "hi": lo + 2, "window": window}, model, vars(p))


def endemic_counts(rng):
    """Weekly cases: a seasonal background, plus a share of last week's."""
    p = draw(rng, a=(1, 3), b=(0.4, 1), phase=(-3, 3), spread=(0.3, 0.7), size=(5, 20))
    week, cases = np.arange(260.0), [10]
    for background in np.exp(p.a + p.b * np.sin(2 * np.pi * week[1:] / 52 + p.phase)):
        cases.append(negbinom_around(rng, background + p.spread * cases[-1], p.size))
    model = "cases ~ negbinom(exp(a + b*sin(2*pi*week/52 + phase)) + spread*lag(cases), size)"
    return Problem({"week": week, "cases": np.array(cases)}, model, vars(p))
