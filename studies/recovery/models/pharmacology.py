"""Pharmacokinetics and dose response."""

import numpy as np
from scipy import stats

from recovery.models._simulation import (
    between,
    draw,
    gamma_around,
    panel,
    solve,
)
from recovery.problem import Problem

_HOURS = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 24, 36])


def _oral(t, dose, ka, ke, volume):
    return dose * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))


def oral_dose_with_lag(rng):
    """Bateman's curve after a lag, with additive and proportional errors."""
    p = draw(rng, ka=(0.8, 2.5), ke=(0.06, 0.25), V=(2e4, 8e4), tlag=(0.3, 0.9), prop=(0.04, 0.1), add=(1e-5, 5e-5))
    t = np.repeat(_HOURS, 2)
    mean = _oral(np.maximum(t - p.tlag, 0), 250, p.ka, p.ke, p.V)
    model = """
        conc ~ normal(f, sqrt(add^2 + (prop*f)^2))
        f = 250*ka/(V*(ka - ke))*(exp(-ke*s) - exp(-ka*s))
        s = max(t - tlag, 0)
        require ka > ke
    """
    return Problem({"t": t, "conc": rng.normal(mean, np.hypot(p.add, p.prop * mean))}, model, vars(p))


def two_compartments(rng):
    """An intravenous bolus, in clearances and volumes."""
    p = draw(rng, CL=(3, 8), V1=(8, 20), Q=(6, 15), V2=(30, 70), sd=(0.04, 0.12))
    k10, k12, k21 = p.CL / p.V1, p.Q / p.V1, p.Q / p.V2
    central, _ = solve(lambda _, u: [k21 * u[1] - (k10 + k12) * u[0], k12 * u[0] - k21 * u[1]], [1e5, 0], _HOURS)
    model = """
        conc ~ lognormal(log(1e5/V1*((a - k21)*exp(-a*t) + (k21 - b)*exp(-b*t))/(a - b)), sd)
        k10 = CL/V1; k12 = Q/V1; k21 = Q/V2; total = k10 + k12 + k21
        a = (total + sqrt(total^2 - 4*k10*k21))/2
        b = k10*k21/a
    """
    return Problem({"t": _HOURS, "conc": rng.lognormal(np.log(central / p.V1), p.sd)}, model, vars(p))


def below_quantification(rng):
    """An oral dose whose lowest concentrations are known only to be under the assay's limit."""
    p = draw(rng, ka=(0.8, 2.5), CL=(5, 12), V=(25, 45), sd=(0.1, 0.25))
    t = np.repeat(_HOURS, 3)
    conc = rng.lognormal(np.log(_oral(t, 1e5, p.ka, p.CL / p.V, p.V)), p.sd)
    data = {"t": t, "lo": np.where(conc < 250, np.nan, conc), "hi": np.maximum(conc, 250)}
    model = """
        between(lo, hi) ~ lognormal(log(1e5*ka/(V*ka - CL)*(exp(-CL/V*t) - exp(-ka*t))), sd)
        require ka > CL/V
    """
    return Problem(data, model, vars(p))


def population_oral(rng):
    """Twelve subjects with their own clearance and absorption, as in the theophylline study."""
    p = draw(rng, tvka=(1, 2.2), tvcl=(2, 4), V=(25, 40), om_ka=(0.25, 0.5), om_cl=(0.15, 0.35), sd=(0.3, 0.7))
    subject, t = panel(12, [0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    ka, cl = rng.lognormal(np.log(p.tvka), p.om_ka, 12), rng.lognormal(np.log(p.tvcl), p.om_cl, 12)
    conc = rng.normal(_oral(t, 320, ka[subject], cl[subject] / p.V, p.V), p.sd)
    model = """
        conc ~ normal(320*ka/(V*ka - CL)*(exp(-CL/V*t) - exp(-ka*t)), sd)
        ka = tvka*exp(eta1[subject]); CL = tvcl*exp(eta2[subject])
        eta1[subject] ~ normal(0, om_ka); eta2[subject] ~ normal(0, om_cl)
    """
    return Problem({"subject": subject, "t": t, "conc": conc}, model, vars(p))


def saturable_elimination(rng):
    """Michaelis-Menten elimination after two oral doses."""
    p = draw(rng, ka=(0.8, 2), Vmax=(20, 45), Km=(2, 6), V=(30, 50), sd=(0.03, 0.08))
    first, second = _HOURS[:-1], _HOURS[1:-1:2]

    def rates(_, u):
        return [-p.ka * u[0], p.ka * u[0] - p.Vmax * u[1] / (p.Km * p.V + u[1])]

    early = solve(rates, [300, 0], first)
    amount = np.r_[early[1], solve(rates, early[:, -1] + [900, 0], second)[1]]
    model = """
        d(gut)/d(t) = -ka*gut
        d(body)/d(t) = ka*gut - Vmax*(body/V)/(Km + body/V)
        initial(gut) = 300; initial(body) = 0; dose(gut, 24) = 900
        conc ~ lognormal(log(body/V), sd)
    """
    return Problem({"t": np.r_[first, 24 + second], "conc": rng.lognormal(np.log(amount / p.V), p.sd)}, model, vars(p))


def indirect_response(rng):
    """A drug that inhibits the production of a marker, by at most all of it."""
    p = draw(rng, kin=(20, 80), kout=(0.15, 0.5), Imax=(0.9, 0.999), IC50=(20, 150))
    p.sd = p.kin / p.kout * between(rng, 0.02, 0.05)
    t = np.arange(0.0, 50, 2)

    def rates(t, u):
        return p.kin * (1 - p.Imax / (1 + p.IC50 / (1000 * np.exp(-0.2 * t)))) - p.kout * u

    model = """
        d(R)/d(t) = kin*(1 - Imax*C/(IC50 + C)) - kout*R
        C = 1000*exp(-0.2*t)
        initial(R) = kin/kout
        marker ~ normal(R, sd)
        require Imax <= 1
    """
    return Problem({"t": t, "marker": rng.normal(solve(rates, [p.kin / p.kout], t)[0], p.sd)}, model, vars(p))


def hill_with_outliers(rng):
    """A four-parameter logistic in mol/L, with untreated controls and heavy-tailed errors."""
    p = draw(rng, top=(2e5, 2e6), bottom=(5e3, 3e4), ec50=(3e-9, 1e-6), hill=(0.7, 2.5))
    p.s = p.top * between(rng, 0.015, 0.04)
    dose = np.repeat(np.r_[0, np.geomspace(1e-10, 1e-4, 11)], 3)
    y = p.bottom + (p.top - p.bottom) / (1 + (dose / p.ec50) ** p.hill) + p.s * rng.standard_t(3, 36)
    model = "signal ~ student_t(3, bottom + (top - bottom)/(1 + (conc/ec50)^hill), s)"
    return Problem({"conc": dose, "signal": y}, model, vars(p))


def five_parameter_logistic(rng):
    """An asymmetric immunoassay standard curve, with gamma errors."""
    p = draw(rng, a=(0.03, 0.1), top=(2.5, 3.8), c=(100, 800), b=(0.9, 1.6), g=(0.5, 1.8), shape=(400, 2000))
    x = np.repeat(np.geomspace(0.5, 5e4, 14), 2)
    od = gamma_around(rng, p.top + (p.a - p.top) / (1 + (x / p.c) ** p.b) ** p.g, p.shape)
    return Problem({"pg": x, "od": od}, "od ~ gamma_mean(top + (a - top)/(1 + (pg/c)^b)^g, shape)", vars(p))


def hormesis(rng):
    """Brain and Cousens' curve, which rises at low doses before it falls."""
    p = draw(rng, c=(2, 10), top=(80, 120), e=(5, 30), b=(2, 3.5), sd=(2, 5))
    p.f = p.top / p.e * between(rng, 0.5, 1.5)
    x = np.repeat(np.r_[0, np.geomspace(0.3, 1000, 10)], 4)
    y = rng.normal(p.c + (p.top - p.c + p.f * x) / (1 + (x / p.e) ** p.b), p.sd)
    return Problem({"x": x, "y": y}, "y ~ normal(c + (top - c + f*x)/(1 + (x/e)^b), sd); require f >= 0", vars(p))


def probit_with_natural_deaths(rng):
    """A bioassay with Abbott's correction for a natural mortality that is often estimated as zero."""
    p = draw(rng, c=(0.003, 0.08), ld50=(2e-4, 3e-3), slope=(1.5, 4))
    x = np.repeat(np.geomspace(2e-5, 2e-2, 8), 2)
    dead = rng.binomial(30, p.c + (1 - p.c) * stats.norm.cdf(p.slope * np.log10(x / p.ld50)))
    model = "dead ~ binomial(30, c + (1 - c)*normal_cdf(slope*log10(conc/ld50))); require c >= 0"
    return Problem({"conc": x, "dead": dead}, model, vars(p))


def emax_by_patient(rng):
    """A dose-ranging crossover, with a baseline and a potency for each patient."""
    p = draw(rng, e0=(140, 165), emax=(-40, -20), ed50=(15, 80), s0=(6, 14), om=(0.3, 0.7), sd=(2, 4))
    patient, mg = panel(20, [0, 5, 15, 50, 150, 500])
    base, potency = rng.normal(p.e0, p.s0, 20), p.ed50 * rng.lognormal(0, p.om, 20)
    bp = rng.normal(base[patient] + p.emax * mg / (potency[patient] + mg), p.sd)
    model = """
        bp ~ normal(base[patient] + emax*mg/(ed50*exp(eta[patient]) + mg), sd)
        base[patient] ~ normal(e0, s0); eta[patient] ~ normal(0, om)
    """
    return Problem({"patient": patient, "mg": mg, "bp": bp}, model, vars(p))
