"""Soils, sorbents, fluids and solids."""

import numpy as np

from recovery.models._simulation import (
    between,
    draw,
    panel,
)
from recovery.problem import Problem


def van_genuchten(rng):
    """Water retention against suction in pascals, with a residual content that is often zero."""
    p = draw(rng, tr=(0.005, 0.08), ts=(0.38, 0.52), alpha=(5e-5, 8e-4), n=(1.15, 1.8), sd=(0.004, 0.012))
    h = np.r_[0, np.geomspace(100, 1.5e6, 17)]
    theta = rng.normal(p.tr + (p.ts - p.tr) * (1 + (p.alpha * h) ** p.n) ** (1 / p.n - 1), p.sd)
    model = "theta ~ normal(tr + (ts - tr)/(1 + (alpha*h)^n)^(1 - 1/n), sd); require tr >= 0; require n > 1"
    return Problem({"h": h, "theta": theta}, model, vars(p))


def brooks_corey(rng):
    """Water retention with a kink where air enters."""
    p = draw(rng, tr=(0.03, 0.1), ts=(0.35, 0.48), hb=(10, 70), lam=(0.35, 1.2), sd=(0.004, 0.012))
    h = np.geomspace(1, 15000, 28)
    theta = rng.normal(p.tr + (p.ts - p.tr) * np.minimum(1, (p.hb / h) ** p.lam), p.sd)
    return Problem(
        {"h": h, "theta": theta}, "theta ~ normal(where(h < hb, ts, tr + (ts - tr)*(hb/h)^lam), sd)", vars(p)
    )


def tracer_breakthrough(rng):
    """A pulse of tracer 20 m downstream in an aquifer, in SI units."""
    p = draw(rng, M=(0.01, 1), v=(1e-5, 3e-5), D=(2e-6, 2e-5))
    t = np.linspace(1e5, 4e6, 60)
    mean = p.M / np.sqrt(4 * np.pi * p.D * t) * np.exp(-((20 - p.v * t) ** 2) / (4 * p.D * t))
    p.sd = mean.max() * between(rng, 0.02, 0.05)
    model = "c ~ normal(M/sqrt(4*pi*D*t)*exp(-(20 - v*t)^2/(4*D*t)), sd)"
    return Problem({"t": t, "c": rng.normal(mean, p.sd)}, model, vars(p))


def rating_curve(rng):
    """Discharge as a power of the stage above an unknown bed, in metres above the sea."""
    p = draw(rng, C=(8, 60), h0=(211.2, 211.8), b=(1.5, 2.4), sd=(0.03, 0.1))
    stage = 212 + rng.exponential(0.9, 40)
    flow = rng.lognormal(np.log(p.C * (stage - p.h0) ** p.b), p.sd)
    return Problem({"stage": stage, "Q": flow}, "Q ~ lognormal(log(C) + b*log(stage - h0), sd)", vars(p))


def dual_site_langmuir(rng):
    """Gas on two kinds of site, against pressure in pascals."""
    p = draw(rng, q1=(0.8, 2.5), b1=(5e-4, 5e-3), q2=(2, 6), b2=(3e-6, 3e-5), sd=(0.01, 0.05))
    pa = np.geomspace(20, 1e6, 30)
    q = rng.normal(p.q1 * p.b1 * pa / (1 + p.b1 * pa) + p.q2 * p.b2 * pa / (1 + p.b2 * pa), p.sd)
    return Problem({"P": pa, "q": q}, "q ~ normal(q1*b1*P/(1 + b1*P) + q2*b2*P/(1 + b2*P), sd)", vars(p))


def toth_isotherms(rng):
    """Toth's isotherm at three temperatures, with a prefactor per pascal and a heat in J/mol."""
    p = draw(rng, qs=(3, 9), heat=(2e4, 3.5e4), n=(0.45, 0.95), sd=(0.01, 0.05))
    p.b0 = between(rng, 2e-5, 2e-4) * np.exp(-p.heat / (8.314 * 298))
    pa, kelvin = (x.ravel() for x in np.meshgrid(np.geomspace(500, 1e6, 12), [273.0, 298, 333]))
    bp = p.b0 * np.exp(p.heat / (8.314 * kelvin)) * pa
    model = "q ~ normal(qs*b*P/(1 + (b*P)^n)^(1/n), sd); b = b0*exp(heat/(8.314*T))"
    return Problem(
        {"P": pa, "T": kelvin, "q": rng.normal(p.qs * bp / (1 + bp**p.n) ** (1 / p.n), p.sd)}, model, vars(p)
    )


def carreau_yasuda(rng):
    """The viscosity of a polymer solution over seven decades of shear rate."""
    p = draw(rng, eta0=(20, 2000), eta_inf=(0.02, 0.2), lam=(0.5, 10), a=(0.8, 2.5), n=(0.15, 0.35), sd=(0.02, 0.06))
    rate = np.geomspace(1e-2, 1e5, 36)
    mean = p.eta_inf + (p.eta0 - p.eta_inf) * (1 + (p.lam * rate) ** p.a) ** ((p.n - 1) / p.a)
    model = "log(eta) ~ normal(log(eta_inf + (eta0 - eta_inf)*(1 + (lam*rate)^a)^((n - 1)/a)), sd)"
    return Problem({"rate": rate, "eta": rng.lognormal(np.log(mean), p.sd)}, model, vars(p))


def herschel_bulkley(rng):
    """A fluid whose yield stress is too small to be sure of."""
    p = draw(rng, tau0=(0.05, 2), K=(2, 12), n=(0.3, 0.7), sd=(0.5, 2))
    rate = np.geomspace(0.5, 500, 20)
    model = "stress ~ normal(tau0 + K*rate^n, sd); require tau0 >= 0"
    return Problem({"rate": rate, "stress": rng.normal(p.tau0 + p.K * rate**p.n, p.sd)}, model, vars(p))


def maxwell_modes(rng):
    """Storage and loss moduli in pascals, from two relaxation times."""
    p = draw(rng, G1=(1e5, 1e6), t1=(2e-3, 2e-2), G2=(5e3, 5e4), t2=(0.3, 5), sd=(0.02, 0.08))
    w = np.geomspace(0.02, 2000, 26)
    modulus = sum(g * 1j * w * t / (1 + 1j * w * t) for g, t in [(p.G1, p.t1), (p.G2, p.t2)])
    model = """
        storage ~ lognormal(log(G1*(w*t1)^2/(1 + (w*t1)^2) + G2*(w*t2)^2/(1 + (w*t2)^2)), sd)
        loss ~ lognormal(log(G1*w*t1/(1 + (w*t1)^2) + G2*w*t2/(1 + (w*t2)^2)), sd)
    """
    storage, loss = rng.lognormal(np.log([modulus.real, modulus.imag]), p.sd)
    return Problem({"w": w, "storage": storage, "loss": loss}, model, vars(p))


def glass_viscosity(rng):
    """The Vogel-Fulcher-Tammann law, with its pole below the measured temperatures."""
    p = draw(rng, eta0=(1e-4, 1e-2), B=(8e3, 1.2e4), T0=(450, 560), sd=(0.05, 0.2))
    kelvin = np.linspace(820, 1700, 20)
    eta = p.eta0 * np.exp(p.B / (kelvin - p.T0)) * rng.lognormal(0, p.sd, 20)
    return Problem({"T": kelvin, "eta": eta}, "eta ~ lognormal(log(eta0*exp(B/(T - T0))), sd)", vars(p))


def fertiliser_plateau(rng):
    """A yield that rises as a quadratic and then levels off, in fields of different fertility."""
    p = draw(rng, top=(9e3, 1.3e4), c=(0.1, 0.25), join=(120, 200), tau=(400, 1200), sd=(200, 500))
    field, n = panel(8, np.arange(0, 281, 40))
    crop = rng.normal(p.top + rng.normal(0, p.tau, 8)[field] - p.c * np.minimum(n - p.join, 0) ** 2, p.sd)
    model = "crop ~ normal(top + u[field] - c*min(N - join, 0)^2, sd); u[field] ~ normal(0, tau)"
    return Problem({"field": field, "N": n, "crop": crop}, model, vars(p))
