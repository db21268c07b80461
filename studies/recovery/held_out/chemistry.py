"""Chemical kinetics, biochemistry, spectroscopy and electrochemistry."""

import numpy as np
from scipy import special

from recovery.held_out._helpers import _cross, _draw, _labels, _solve
from recovery.problem import Problem


def resin_cure(rng: np.random.Generator) -> Problem:
    """Kamal's autocatalytic cure rate at four temperatures, with raw Arrhenius factors and energies."""
    p = _draw(rng, E1=(55e3, 80e3), E2=(45e3, 65e3), m=(0.6, 1.2), n=(1.2, 2.0), cv=(0.015, 0.04))
    p.A1 = float(rng.uniform(2e-4, 6e-4) * np.exp(p.E1 / (8.314 * 410)))
    p.A2 = float(rng.uniform(3e-3, 9e-3) * np.exp(p.E2 / (8.314 * 410)))
    celsius, alpha = _cross([110.0, 125.0, 140.0, 155.0], np.linspace(0.02, 0.9, 18))
    rt = 8.314 * (celsius + 273.15)
    rate = (p.A1 * np.exp(-p.E1 / rt) + p.A2 * np.exp(-p.E2 / rt) * alpha**p.m) * (1 - alpha) ** p.n
    model = """
        rate ~ normal(fitted, cv*fitted)
        fitted = (k1 + k2*alpha^m)*(1 - alpha)^n
        k1 = A1*exp(-E1/(8.314*(celsius + 273.15)))
        k2 = A2*exp(-E2/(8.314*(celsius + 273.15)))
    """
    return Problem({"celsius": celsius, "alpha": alpha, "rate": rng.normal(rate, p.cv * rate)}, model, vars(p))


def host_guest_titration(rng: np.random.Generator) -> Problem:
    """An NMR titration of one-to-one binding with ligand depletion, in moles per litre."""
    p = _draw(rng, Ka=(800, 2e4), free=(7.1, 8.2), purity=(0.85, 1.05), sd=(0.001, 0.004))
    p.bound = p.free + float(rng.choice([-1, 1]) * rng.uniform(0.3, 1.1))
    equivalents = np.r_[np.arange(0, 2.01, 0.2), 2.5, 3, 4, 5, 7, 10]
    host = 1e-3 / (1 + 0.02 * equivalents)
    guest = host * equivalents
    total = host + p.purity * guest + 1 / p.Ka
    complexed = (total - np.sqrt(total**2 - 4 * host * p.purity * guest)) / 2
    ppm = rng.normal(p.free + (p.bound - p.free) * complexed / host, p.sd)
    model = """
        ppm ~ normal(free + (bound - free)*HG/H0, sd)
        HG = 0.5*(b - sqrt(b^2 - 4*H0*purity*G0))
        b = H0 + purity*G0 + 1/Ka
    """
    return Problem({"H0": host, "G0": guest, "ppm": ppm}, model, vars(p))


def protein_melting(rng: np.random.Generator) -> Problem:
    """Two-state thermal unfolding by circular dichroism, with sloping baselines in kelvin."""
    p = _draw(rng, dH=(2e5, 5e5), Tm=(318, 345), mN=(8, 30), mU=(-20, -5), sd=(80, 250))
    p.yN = float(rng.uniform(-22000, -14000) - 298 * p.mN)
    p.yU = float(rng.uniform(-5000, -2500) - 360 * p.mU)
    kelvin = np.arange(10.0, 95.0) + 273.15
    unfolded = special.expit(p.dH / 8.314 * (1 / p.Tm - 1 / kelvin))
    signal = (1 - unfolded) * (p.yN + p.mN * kelvin) + unfolded * (p.yU + p.mU * kelvin)
    model = """
        ellipticity ~ normal((yN + mN*T + (yU + mU*T)*K)/(1 + K), sd)
        K = exp(-dH*(1 - T/Tm)/(8.314*T))
    """
    return Problem({"T": kelvin, "ellipticity": rng.normal(signal, p.sd)}, model, vars(p))


def carbon_raman_bands(rng: np.random.Generator) -> Problem:
    """Two Lorentzian bands of soot and a Gaussian between them, on a sloping fluorescence background."""
    p = _draw(rng, hD=(2500, 6000), xD=(1335, 1360), wD=(90, 170), hG=(3000, 6000), xG=(1585, 1605), wG=(45, 75))
    q = _draw(rng, hA=(700, 1500), xA=(1490, 1530), wA=(110, 170), b0=(200, 1500), b1=(0.2, 1.5), sd=(30, 80))
    shift = np.arange(900.0, 2000.0, 4)
    bands = p.hD / (1 + 4 * ((shift - p.xD) / p.wD) ** 2) + p.hG / (1 + 4 * ((shift - p.xG) / p.wG) ** 2)
    bands += q.hA * np.exp(-4 * np.log(2) * ((shift - q.xA) / q.wA) ** 2)
    model = """
        intensity ~ normal(D + G + amorphous + b0 + b1*shift, sd)
        D = hD/(1 + 4*((shift - xD)/wD)^2)
        G = hG/(1 + 4*((shift - xG)/wG)^2)
        amorphous = hA*exp(-4*log(2)*((shift - xA)/wA)^2)
        require xD < xA
        require xA < xG
    """
    data = {"shift": shift, "intensity": rng.normal(bands + q.b0 + q.b1 * shift, q.sd)}
    return Problem(data, model, vars(p) | vars(q))


def fluorescence_lifetimes(rng: np.random.Generator) -> Problem:
    """Photon counts of two decays convolved with a Gaussian instrument response, in picoseconds."""
    p = _draw(rng, a1=(1500, 6000), tau1=(350, 900), a2=(600, 3000), tau2=(2400, 4500))
    q = _draw(rng, t0=(1500, 3000), irf=(80, 180), dark=(3, 25))
    ps = np.arange(0, 20000.0, 64)

    def decay(tau: float) -> np.ndarray:
        elapsed = ps - q.t0
        return np.exp(q.irf**2 / (2 * tau**2) - elapsed / tau) * special.ndtr(elapsed / q.irf - q.irf / tau)

    model = """
        photons ~ poisson(dark + a1*fast + a2*slow)
        fast = exp(irf^2/(2*tau1^2) - (ps - t0)/tau1)*normal_cdf((ps - t0)/irf - irf/tau1)
        slow = exp(irf^2/(2*tau2^2) - (ps - t0)/tau2)*normal_cdf((ps - t0)/irf - irf/tau2)
    """
    photons = rng.poisson(q.dark + p.a1 * decay(p.tau1) + p.a2 * decay(p.tau2))
    return Problem({"ps": ps, "photons": photons}, model, vars(p) | vars(q))


def electrode_impedance(rng: np.random.Generator) -> Problem:
    """Both parts of the impedance of a depressed arc in series with a Warburg element, weighted by modulus."""
    p = _draw(rng, Rs=(8, 60), Rct=(300, 5000), Q=(3e-6, 4e-5), n=(0.72, 0.94), Aw=(80, 600), s=(0.005, 0.02))
    hertz = np.logspace(5, -1.5, 53)
    omega = 2 * np.pi * hertz
    z = p.Rs + 1 / (1 / p.Rct + p.Q * (1j * omega) ** p.n) + p.Aw * (1 - 1j) / np.sqrt(omega)
    modulus = np.abs(z)
    model = """
        Zre ~ normal(Rs + g/(g^2 + b^2) + Aw/sqrt(w), s*Zmod)
        Zim ~ normal(-b/(g^2 + b^2) - Aw/sqrt(w), s*Zmod)
        g = 1/Rct + Q*w^n*cos(n*pi/2)
        b = Q*w^n*sin(n*pi/2)
        w = 2*pi*Hz
        require 0 < n < 1
    """
    real, imaginary = rng.normal(z.real, p.s * modulus), rng.normal(z.imag, p.s * modulus)
    return Problem({"Hz": hertz, "Zre": real, "Zim": imaginary, "Zmod": modulus}, model, vars(p))


def batch_hydrogenation(rng: np.random.Generator) -> Problem:
    """Consecutive Langmuir-Hinshelwood steps in batches of three strengths, in seconds and moles per cubic metre."""
    p = _draw(rng, k1=(1.5e-3, 4e-3), k2=(3e-4, 9e-4), KA=(3e-3, 1e-2), KB=(1.5e-3, 5e-3), sd=(2, 6))

    def slopes(_: float, state: np.ndarray) -> list[float]:
        a, b = state
        vacant = 1 / (1 + p.KA * a + p.KB * b)
        return [-p.k1 * a * vacant, (p.k1 * a - p.k2 * b) * vacant]

    charges, times = np.array([150.0, 400.0, 800.0]), 60.0 * np.array([2, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180])
    alkyne, alkene = rng.normal(np.hstack([_solve(slopes, [charge, 0], times) for charge in charges]), p.sd)
    run, seconds = _cross(np.arange(3), times)
    model = """
        d(A)/d(t) = -k1*A/(1 + KA*A + KB*B)
        d(B)/d(t) = (k1*A - k2*B)/(1 + KA*A + KB*B)
        initial(A) = charge
        initial(B) = 0
        alkyne ~ normal(A, sd)
        alkene ~ normal(B, sd)
    """
    data = {"run": _labels("R", run), "t": seconds, "charge": charges[run], "alkyne": alkyne, "alkene": alkene}
    return Problem(data, model, vars(p), {"series": "run"})
