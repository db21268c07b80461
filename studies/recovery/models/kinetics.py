"""Enzyme and chemical kinetics, and binding."""

import numpy as np

from recovery.models._simulation import (
    between,
    draw,
    solve,
)
from recovery.problem import Problem


def michaelis_menten(rng):
    """Initial rates in mol/s against a concentration in mol/L."""
    p = draw(rng, Vmax=(1e-9, 1e-7), Km=(1e-6, 1e-4))
    p.sd = p.Vmax * between(rng, 0.02, 0.06)
    s = np.repeat(p.Km * between(rng, 0.5, 2) * np.geomspace(0.1, 12, 8), 2)
    return Problem({"S": s, "v": rng.normal(p.Vmax * s / (p.Km + s), p.sd)}, "v ~ normal(Vmax*S/(Km + S), sd)", vars(p))


def substrate_inhibition(rng):
    """Haldane's rate law, with errors in proportion to the rate."""
    p = draw(rng, Vmax=(50, 900), Km=(0.05, 0.4), Ki=(2, 12), cv=(0.03, 0.1))
    s = np.repeat(np.geomspace(0.01, 50, 12), 2)
    mean = p.Vmax * s / (p.Km + s + s**2 / p.Ki)
    model = "v ~ normal(rate, cv*rate); rate = Vmax*S/(Km + S + S^2/Ki)"
    return Problem({"S": s, "v": rng.normal(mean, p.cv * mean)}, model, vars(p))


def mixed_inhibition(rng):
    """Rates over a grid of substrate in mol/L and inhibitor in nanomolar amounts."""
    p = draw(rng, Vmax=(2, 40), Km=(2e-5, 2e-4), Ki=(5e-9, 4e-8), alpha=(1.5, 6))
    p.sd = p.Vmax * between(rng, 0.01, 0.03)
    s, i = (x.ravel() for x in np.meshgrid(np.geomspace(1e-5, 1e-3, 8), [0, 1e-8, 3e-8, 1e-7, 3e-7]))
    v = rng.normal(p.Vmax * s / (p.Km * (1 + i / p.Ki) + s * (1 + i / (p.alpha * p.Ki))), p.sd)
    model = "v ~ normal(Vmax*S/(Km*(1 + inh/Ki) + S*(1 + inh/(alpha*Ki))), sd)"
    return Problem({"S": s, "inh": i, "v": v}, model, vars(p))


def arrhenius(rng):
    """A rate constant against kelvin, with the prefactor and the energy in J/mol as they stand."""
    p = draw(rng, A=(1e8, 1e13), Ea=(5e4, 1.1e5))
    kelvin = np.linspace(293, 353, 16)
    mean = p.A * np.exp(-p.Ea / (8.314 * kelvin))
    p.sd = mean.max() * between(rng, 0.005, 0.02)
    return Problem({"T": kelvin, "k": rng.normal(mean, p.sd)}, "k ~ normal(A*exp(-Ea/(8.314*T)), sd)", vars(p))


def tight_binding(rng):
    """Morrison's quadratic for an inhibitor as scarce as its enzyme."""
    p = draw(rng, v0=(0.5, 20), E=(5e-9, 2e-8), Ki=(5e-10, 4e-9))
    p.sd = p.v0 * between(rng, 0.01, 0.03)
    i = np.r_[0, np.geomspace(5e-10, 2e-7, 19)]
    total = p.E + i + p.Ki
    v = rng.normal(p.v0 * (1 - (total - np.sqrt(total**2 - 4 * p.E * i)) / (2 * p.E)), p.sd)
    model = "v ~ normal(v0*(1 - (E + inh + Ki - sqrt((E + inh + Ki)^2 - 4*E*inh))/(2*E)), sd)"
    return Problem({"inh": i, "v": v}, model, vars(p))


def protein_melting(rng):
    """Two-state unfolding by van 't Hoff's equation, between sloping baselines."""
    p = draw(rng, Tm=(318, 345), dH=(2e5, 5e5), yn=(-30, -24), mn=(0.005, 0.02), yu=(-2, 2), mu=(-0.02, -0.005))
    p.sd = between(rng, 0.1, 0.4)
    kelvin = np.arange(283.0, 369)
    k = np.exp(p.dH / 8.314 * (1 / p.Tm - 1 / kelvin))
    signal = rng.normal((p.yn + p.mn * kelvin + (p.yu + p.mu * kelvin) * k) / (1 + k), p.sd)
    model = "signal ~ normal((yn + mn*T + (yu + mu*T)*K)/(1 + K), sd); K = exp(dH/8.314*(1/Tm - 1/T))"
    return Problem({"T": kelvin, "signal": signal}, model, vars(p))


def avrami(rng):
    """The crystallised fraction after an induction time, in seconds."""
    p = draw(rng, n=(2, 3.5), t0=(100, 400), sd=(0.005, 0.02))
    p.k = between(rng, 600, 1400) ** -p.n
    t = np.linspace(0, 3600, 61)
    x = rng.normal(1 - np.exp(-p.k * np.maximum(t - p.t0, 0) ** p.n), p.sd)
    return Problem({"t": t, "x": x}, "x ~ normal(1 - exp(-k*max(t - t0, 0)^n), sd)", vars(p))


def fluorescence_lifetimes(rng):
    """Photon counts from two lifetimes in seconds, over a background."""
    p = draw(rng, a1=(2e3, 1e4), tau1=(4e-10, 1.2e-9), a2=(5e2, 4e3), tau2=(3e-9, 7e-9), bg=(3, 30))
    t = np.arange(256) * 2e-10
    counts = rng.poisson(p.a1 * np.exp(-t / p.tau1) + p.a2 * np.exp(-t / p.tau2) + p.bg)
    model = "photons ~ poisson(a1*exp(-t/tau1) + a2*exp(-t/tau2) + bg); require tau1 < tau2"
    return Problem({"t": t, "photons": counts}, model, vars(p))


def consecutive_reactions(rng):
    """A dimerises to B, which decays; both are measured, in mol/L over seconds."""
    p = draw(rng, k1=(0.5, 4), k2=(3e-4, 2e-3), A0=(1e-3, 3e-3), sd=(1e-5, 3e-5))
    t = np.linspace(60, 5400, 24)
    a, b = solve(lambda _, u: [-2 * p.k1 * u[0] ** 2, p.k1 * u[0] ** 2 - p.k2 * u[1]], [p.A0, 0], t)
    model = """
        d(A)/d(t) = -2*k1*A^2
        d(B)/d(t) = k1*A^2 - k2*B
        initial(A) = A0; initial(B) = 0
        monomer ~ normal(A, sd); dimer ~ normal(B, sd)
    """
    return Problem({"t": t, "monomer": rng.normal(a, p.sd), "dimer": rng.normal(b, p.sd)}, model, vars(p))


def monod_batch(rng):
    """Cells that grow on a substrate until it runs out."""
    p = draw(rng, mumax=(0.3, 0.6), Ks=(1, 4), Y=(0.3, 0.55), X0=(0.04, 0.15), sx=(0.03, 0.08), ss=(0.1, 0.3))
    t = np.arange(1.0, 25)
    x, s = solve(lambda _, u: p.mumax * u[1] / (p.Ks + u[1]) * u[0] * np.array([1, -1 / p.Y]), [p.X0, 15], t)
    model = """
        d(X)/d(t) = mumax*S/(Ks + S)*X
        d(S)/d(t) = -mumax*S/(Ks + S)*X/Y
        initial(X) = X0; initial(S) = 15
        biomass ~ lognormal(log(X), sx); glucose ~ normal(S, ss)
    """
    return Problem({"t": t, "biomass": rng.lognormal(np.log(x), p.sx), "glucose": rng.normal(s, p.ss)}, model, vars(p))
