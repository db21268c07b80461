"""Ecology and fisheries."""

import numpy as np
from scipy.special import expit

from recovery.models._simulation import (
    between,
    draw,
    negbinom_around,
    solve,
    solve_delayed,
)
from recovery.problem import Problem


def lynx_and_hares(rng):
    """Lotka and Volterra's cycles, in pelts by calendar year."""
    p = draw(rng, a=(0.45, 0.75), b=(2e-5, 3.5e-5), c=(0.7, 1), e=(2e-5, 3e-5), H0=(2e4, 4e4), L0=(4e3, 8e3))
    p.sd = between(rng, 0.1, 0.25)
    year = np.arange(1900.0, 1921)
    h, y = solve(lambda _, u: [u[0] * (p.a - p.b * u[1]), u[1] * (p.e * u[0] - p.c)], [p.H0, p.L0], year, 1900)
    model = """
        d(H)/d(year) = a*H - b*H*L
        d(L)/d(year) = e*H*L - c*L
        initial(H, 1900) = H0; initial(L, 1900) = L0
        hares ~ lognormal(log(H), sd); lynx ~ lognormal(log(L), sd)
    """
    data = {"year": year, "hares": rng.lognormal(np.log(h), p.sd), "lynx": rng.lognormal(np.log(y), p.sd)}
    return Problem(data, model, vars(p))


def blowflies(rng):
    """Nicholson's delay equation, which cycles."""
    p = draw(rng, P=(4, 8), N0=(400, 900), delta=(0.15, 0.25), tau=(12, 16), size=(40, 150))
    t = np.arange(2.0, 121, 2)
    flies = solve_delayed(lambda n, past: p.P * past * np.exp(-past / p.N0) - p.delta * n, 200.0, p.tau, t)
    model = """
        d(N)/d(t) = P*N(t - tau)*exp(-N(t - tau)/N0) - delta*N
        history(N) = 200
        adults ~ negbinom(N, size)
    """
    return Problem({"t": t, "adults": negbinom_around(rng, flies, p.size)}, model, vars(p))


def delayed_logistic(rng):
    """Hutchinson's equation for water fleas, which overshoot their capacity."""
    p = draw(rng, tau=(3, 7), K=(2e3, 3e4), u0=(100, 600), sd=(0.05, 0.15))
    p.r = between(rng, 1.1, 1.7) / p.tau
    t = np.arange(2.0, 81, 2)
    fleas = solve_delayed(lambda u, past: p.r * u * (1 - past / p.K), p.u0, p.tau, t)
    model = "d(u)/d(t) = r*u*(1 - u(t - tau)/K); history(u) = u0; fleas ~ lognormal(log(u), sd)"
    return Problem({"t": t, "fleas": rng.lognormal(np.log(fleas), p.sd)}, model, vars(p))


def surplus_production(rng):
    """Schaefer's biomass in tonnes, fished down and then rested, seen through a catch rate."""
    p = draw(rng, r=(0.25, 0.6), K=(5e4, 2e6), q=(1e-6, 1e-4), sd=(0.05, 0.15))
    year = np.arange(1980.0, 2020)
    biomass, catch = [p.K], []
    for share in p.r * np.interp(year, [1980, 1998, 2004, 2019], [0.1, 0.9, 0.25, 0.3]):
        catch.append(share * biomass[-1])
        biomass.append(biomass[-1] * (1 + p.r * (1 - biomass[-1] / p.K)) - catch[-1])
    model = """
        cpue ~ lognormal(log(q*B), sd)
        B = lag(B) + r*lag(B)*(1 - lag(B)/K) - lag(catch)
        initial(B) = K
    """
    cpue = rng.lognormal(np.log(p.q * np.array(biomass[:-1])), p.sd)
    return Problem({"year": year, "catch": np.array(catch), "cpue": cpue}, model, vars(p))


def shepherd_recruitment(rng):
    """Recruits in numbers against spawners in tonnes."""
    p = draw(rng, a=(500, 5000), K=(4e4, 1.2e5), c=(1, 2.5), sd=(0.2, 0.4))
    ssb = np.exp(rng.uniform(np.log(5e3), np.log(5e5), 45))
    recruits = rng.lognormal(np.log(p.a * ssb / (1 + (ssb / p.K) ** p.c)), p.sd)
    return Problem({"ssb": ssb, "R": recruits}, "R ~ lognormal(log(a*ssb/(1 + (ssb/K)^c)), sd)", vars(p))


def fish_above_mesh_size(rng):
    """Von Bertalanffy's growth, from a net that holds no fish under 250 mm."""
    p = draw(rng, Linf=(550, 900), k=(0.15, 0.35), t0=(-1, 0), cv=(0.07, 0.13))
    age = 1.0 + np.minimum(rng.geometric(0.22, 300) - 1, 15)
    mean = p.Linf * -np.expm1(-p.k * (age - p.t0))
    mm = rng.normal(mean, p.cv * mean)
    model = "mm ~ truncated(normal(L, cv*L), lower=250); L = Linf*(1 - exp(-k*(age - t0)))"
    return Problem({"age": age[mm > 250], "mm": mm[mm > 250]}, model, vars(p))


def trouser_trawl(rng):
    """The selectivity of a net beside a control, with an unknown split between the two."""
    p = draw(rng, L50=(26, 34), SR=(4, 8), split=(0.42, 0.6))
    cm = np.arange(16.0, 51)
    total, kept = 5 + rng.poisson(90 * np.exp(-(((cm - 32) / 11) ** 2))), expit(np.log(9) * (cm - p.L50) / p.SR)
    test = rng.binomial(total, p.split * kept / (p.split * kept + 1 - p.split))
    model = "test ~ binomial(total, split*r/(split*r + 1 - split)); r = logistic(log(9)*(cm - L50)/SR)"
    return Problem({"cm": cm, "total": total, "test": test}, model, vars(p))


def thermal_performance(rng):
    """Sharpe and Schoolfield's rate of development, in kelvin and electronvolts."""
    p = draw(rng, r0=(1e-7, 1e-5), E=(0.45, 0.9), Eh=(2.5, 5), Th=(302, 309), sd=(0.05, 0.15))
    kelvin = np.repeat(np.arange(280.0, 319, 3), 3)
    rate = p.r0 * np.exp(p.E / 8.617e-5 * (1 / 293 - 1 / kelvin)) * expit(p.Eh / 8.617e-5 * (1 / kelvin - 1 / p.Th))
    model = "rate ~ lognormal(log(r0*exp(E/k*(1/293 - 1/T))/(1 + exp(Eh/k*(1/Th - 1/T)))), sd); k = 8.617e-5"
    return Problem({"T": kelvin, "rate": rng.lognormal(np.log(rate), p.sd)}, model, vars(p))


def light_response(rng):
    """A leaf's photosynthesis as a non-rectangular hyperbola, whose curvature is at most 1."""
    p = draw(rng, phi=(0.04, 0.07), Amax=(12, 35), theta=(0.7, 0.99), Rd=(0.5, 2.5), sd=(0.2, 0.6))
    q = np.array([0.0, 20, 40, 60, 100, 150, 200, 300, 400, 600, 800, 1000, 1300, 1600, 2000])
    total = p.phi * q + p.Amax
    mean = (total - np.sqrt(total**2 - 4 * p.theta * p.phi * q * p.Amax)) / (2 * p.theta) - p.Rd
    model = """
        A ~ normal((phi*Q + Amax - sqrt((phi*Q + Amax)^2 - 4*theta*phi*Q*Amax))/(2*theta) - Rd, sd)
        require 0 < theta <= 1
    """
    return Problem({"Q": q, "A": rng.normal(mean, p.sd)}, model, vars(p))


def species_niche(rng):
    """Counts along a gradient of altitude, with sites where the species is absent."""
    p = draw(rng, absent=(0.15, 0.4), peak=(8, 40), best=(1200, 2200), tolerance=(150, 400), size=(1.5, 6))
    metres = rng.uniform(500, 3000, 200)
    seen = negbinom_around(rng, p.peak * np.exp(-(((metres - p.best) / p.tolerance) ** 2) / 2), p.size)
    model = "seen ~ zero_inflated(absent, negbinom(peak*exp(-(metres - best)^2/(2*tolerance^2)), size))"
    return Problem({"metres": metres, "seen": seen * (rng.random(200) > p.absent)}, model, vars(p))


def homing_directions(rng):
    """The headings of birds, most towards home and the others scattered around another bearing."""
    p = draw(rng, w=(0.55, 0.8), home=(2.2, 3.1), k1=(6, 20), other=(-1, 0.5), k2=(1.5, 4))
    heading = np.where(rng.random(200) < p.w, rng.vonmises(p.home, p.k1, 200), rng.vonmises(p.other, p.k2, 200))
    return Problem({"heading": heading}, "heading ~ mixture(w, von_mises(home, k1), von_mises(other, k2))", vars(p))
