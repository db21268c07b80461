"""Pharmacology, laboratory medicine, imaging and epidemiology."""

import numpy as np
from scipy import special

from recovery.held_out._helpers import _cross, _draw, _labels, _negbinom, _solve
from recovery.problem import Problem


def population_two_compartment(rng: np.random.Generator) -> Problem:
    """A bolus with two-compartment disposition, allometric clearance, and subject effects on clearance and volume."""
    p = _draw(rng, TVCL=(4, 12), TVV1=(12, 30), Q=(8, 20), V2=(40, 100))
    q = _draw(rng, omega_CL=(0.15, 0.35), omega_V1=(0.15, 0.3), sigma=(0.08, 0.16))
    subject, hours = _cross(np.arange(16), [0.1, 0.33, 0.75, 1.5, 3, 6, 12, 24])
    weight = rng.normal(74, 11, 16).round()[subject]
    clearance = p.TVCL * (weight / 70) ** 0.75 * rng.lognormal(0, q.omega_CL, 16)[subject]
    volume = p.TVV1 * rng.lognormal(0, q.omega_V1, 16)[subject]
    k10, k12, k21 = clearance / volume, p.Q / volume, p.Q / p.V2
    total = k10 + k12 + k21
    slow = (total - np.sqrt(total**2 - 4 * k10 * k21)) / 2
    fast = total - slow
    share = (fast - k21) / (fast - slow)
    level = 250e3 / volume * (share * np.exp(-fast * hours) + (1 - share) * np.exp(-slow * hours))
    model = """
        DV ~ lognormal(log(250000/V1*(F*exp(-L1*TIME) + (1 - F)*exp(-L2*TIME))), sigma)
        CL = TVCL*(WT/70)^0.75*exp(eta_CL[ID])
        V1 = TVV1*exp(eta_V1[ID])
        S = CL/V1 + Q/V1 + Q/V2
        L2 = (S - sqrt(S^2 - 4*CL/V1*Q/V2))/2
        L1 = S - L2
        F = (L1 - Q/V2)/(L1 - L2)
        eta_CL[ID] ~ normal(0, omega_CL)
        eta_V1[ID] ~ normal(0, omega_V1)
    """
    data = {"ID": _labels("S", subject), "TIME": hours, "WT": weight, "DV": rng.lognormal(np.log(level), q.sigma)}
    return Problem(data, model, vars(p) | vars(q))


def indirect_response(rng: np.random.Generator) -> Problem:
    """A biomarker whose production a drug of known kinetics inhibits, at three doses."""
    p = _draw(rng, kout=(0.06, 0.25), Imax=(0.65, 0.92), IC50=(150, 700), hill=(1, 2), cv=(0.03, 0.08))
    p.kin = p.kout * float(rng.uniform(80, 400))
    doses, times = np.array([20.0, 80.0, 400.0]), np.array([0.5, 1, 2, 4, 6, 8, 12, 18, 24, 32, 40, 48, 60, 72, 96])

    def course(mg: float) -> np.ndarray:
        def slopes(t: float, level: np.ndarray) -> np.ndarray:
            drug = mg * 1000 / 35 * np.exp(-0.11 * t)
            return p.kin * (1 - p.Imax / (1 + (p.IC50 / drug) ** p.hill)) - p.kout * level

        return _solve(slopes, [p.kin / p.kout], times)[0]

    mean = np.concatenate([course(mg) for mg in doses])
    arm, hours = _cross(np.arange(3), times)
    model = """
        Cp = mg*1000/35*exp(-0.11*t)
        d(R)/d(t) = kin*(1 - Imax*Cp^hill/(IC50^hill + Cp^hill)) - kout*R
        initial(R) = kin/kout
        marker ~ normal(R, cv*R)
        require 0 < Imax < 1
    """
    data = {"arm": _labels("A", arm), "t": hours, "mg": doses[arm], "marker": rng.normal(mean, p.cv * mean)}
    return Problem(data, model, vars(p), {"series": "arm"})


def viral_decay(rng: np.random.Generator) -> Problem:
    """Two phases of viral decline under treatment, with loads below the assay's limit censored."""
    p = _draw(rng, P1=(5e4, 8e5), delta=(0.4, 0.9), P2=(800, 5000), mu=(0.05, 0.09), sd=(0.15, 0.35))
    day = np.repeat([0.0, 1, 2, 3, 5, 7, 10, 14, 21, 28, 35, 42, 56, 70, 84, 98], 2)
    copies = rng.lognormal(np.log(p.P1 * np.exp(-p.delta * day) + p.P2 * np.exp(-p.mu * day)), p.sd)
    data = {"day": day, "low": np.where(copies < 50, np.nan, copies), "high": np.maximum(copies, 50)}
    model = "between(low, high) ~ lognormal(log(P1*exp(-delta*day) + P2*exp(-mu*day)), sd)"
    return Problem(data, model, vars(p))


def immunoassay_plates(rng: np.random.Generator) -> Problem:
    """A five-parameter logistic standard curve, with a gain for each plate and noise that grows with the signal."""
    p = _draw(rng, A=(0.04, 0.12), B=(0.9, 1.5), C=(150, 900), D=(2.4, 3.6), G=(0.5, 1.6))
    q = _draw(rng, plate_sd=(0.06, 0.15), cv=(0.025, 0.06))
    plate, pg_ml, _ = _cross(np.arange(8), np.r_[0, 30000 / 3.0 ** np.arange(9)], [0, 1])
    curve = p.D + (p.A - p.D) / (1 + (pg_ml / p.C) ** p.B) ** p.G
    mean = curve * rng.lognormal(0, q.plate_sd, 8)[plate]
    model = """
        OD ~ normal(mu, cv*mu)
        mu = gain[plate]*(D + (A - D)/(1 + (pg_ml/C)^B)^G)
        gain[plate] ~ lognormal(0, plate_sd)
    """
    data = {"plate": _labels("P", plate), "pg_ml": pg_ml, "OD": rng.normal(mean, q.cv * mean)}
    return Problem(data, model, vars(p) | vars(q))


def relapse_after_transplant(rng: np.random.Generator) -> Problem:
    """Days to relapse as a mixture of early and late Weibull risks, with staggered ends of follow-up."""
    p = _draw(rng, b0=(-3.2, -2.2), b_age=(0.03, 0.05), k_early=(1.6, 2.8), early=(70, 160))
    q = _draw(rng, k_late=(1.3, 2.2), late=(1300, 2400))
    n = 350
    age = rng.integers(20, 75, n).astype(float)
    is_early = rng.random(n) < special.expit(p.b0 + p.b_age * age)
    relapse = np.where(is_early, p.early * rng.weibull(p.k_early, n), q.late * rng.weibull(q.k_late, n))
    followed = rng.uniform(365, 3000, n)
    model = """
        survival(days, relapsed) ~ mixture(w, weibull(k_early, early), weibull(k_late, late))
        w = logistic(b0 + b_age*age)
    """
    data = {"age": age, "days": np.minimum(relapse, followed), "relapsed": (relapse <= followed).astype(int)}
    return Problem(data, model, vars(p) | vars(q))


def outbreak_with_lockdown(rng: np.random.Generator) -> Problem:
    """Overdispersed daily cases of an SEIR epidemic whose transmission falls around an unknown day."""
    p = _draw(rng, beta=(0.5, 0.75), cut=(0.72, 0.88), t_lock=(28, 42), E0=(10, 60), size=(10, 40))

    def slopes(t: float, state: np.ndarray) -> list[float]:
        susceptible, exposed, infectious = state
        infections = p.beta * (1 - p.cut * special.expit((t - p.t_lock) / 2)) * susceptible * infectious / 2.5e6
        return [-infections, infections - exposed / 4, exposed / 4 - infectious / 5]

    day = np.arange(1.0, 91)
    exposed = _solve(slopes, [2.5e6 - p.E0, p.E0, 0], day)[1]
    model = """
        force = beta*(1 - cut*logistic((day - t_lock)/2))*I/2500000
        d(S)/d(day) = -force*S
        d(E)/d(day) = force*S - E/4
        d(I)/d(day) = E/4 - I/5
        initial(S) = 2500000 - E0
        initial(E) = E0
        initial(I) = 0
        cases ~ negbinom(0.4*E/4, size)
    """
    return Problem({"day": day, "cases": _negbinom(rng, 0.1 * exposed, p.size)}, model, vars(p))


def malaria_serosurvey(rng: np.random.Generator) -> Problem:
    """A reversible catalytic model of seroprevalence by age, with a fall in transmission some years ago."""
    p = _draw(rng, before=(0.1, 0.25), after=(0.008, 0.025), rho=(0.008, 0.02), ago=(7, 16))
    age = np.arange(1, 61) + 0.5
    tested = rng.poisson(130 * np.exp(-age / 40)) + 10
    old, recent = np.maximum(age - p.ago, 0), np.minimum(age, p.ago)
    then = p.before / (p.before + p.rho) * -np.expm1(-(p.before + p.rho) * old)
    plateau = p.after / (p.after + p.rho)
    prevalence = plateau + (then - plateau) * np.exp(-(p.after + p.rho) * recent)
    model = """
        positive ~ binomial(tested, after/(after + rho)*(1 - decay) + earlier*decay)
        earlier = before/(before + rho)*(1 - exp(-(before + rho)*max(age - ago, 0)))
        decay = exp(-(after + rho)*min(age, ago))
    """
    return Problem({"age": age, "tested": tested, "positive": rng.binomial(tested, prevalence)}, model, vars(p))


def diffusion_mri(rng: np.random.Generator) -> Problem:
    """Intravoxel incoherent motion with a noise floor, in square millimetres a second."""
    p = _draw(rng, S0=(600, 2500), f=(0.12, 0.32), D=(8e-4, 1.6e-3), Dstar=(0.02, 0.08))
    p.noise = p.S0 / float(rng.uniform(70, 160))
    b = np.repeat([0.0, 5, 10, 20, 30, 50, 75, 100, 150, 200, 400, 600, 800, 1000], 3)
    clean = p.S0 * (p.f * np.exp(-b * p.Dstar) + (1 - p.f) * np.exp(-b * p.D))
    model = """
        signal ~ normal(sqrt(S^2 + noise^2), noise)
        S = S0*(f*exp(-b*Dstar) + (1 - f)*exp(-b*D))
        require 0 < f < 1
        require Dstar > D
    """
    return Problem({"b": b, "signal": rng.normal(np.hypot(clean, p.noise), p.noise)}, model, vars(p))
