"""Spectra, resonances, oscillations and other physics."""

import numpy as np
from scipy import stats

from recovery.models._simulation import (
    between,
    draw,
    solve,
)
from recovery.problem import Problem


def overlapping_peaks(rng):
    """Two Gaussian infrared bands on a sloping baseline, in wavenumbers."""
    p = draw(rng, a1=(0.3, 1), m1=(1625, 1640), w1=(6, 11), a2=(0.2, 0.8), m2=(1655, 1675), w2=(7, 13))
    vars(p).update(vars(draw(rng, b0=(0.2, 0.5), b1=(-1e-4, 1e-4), sd=(0.004, 0.02))))
    x = np.arange(1550.0, 1751, 2)
    bands = p.a1 * np.exp(-(((x - p.m1) / p.w1) ** 2) / 2) + p.a2 * np.exp(-(((x - p.m2) / p.w2) ** 2) / 2)
    model = "y ~ normal(a1*exp(-(x - m1)^2/(2*w1^2)) + a2*exp(-(x - m2)^2/(2*w2^2)) + b0 + b1*x, sd)"
    return Problem({"x": x, "y": rng.normal(bands + p.b0 + p.b1 * x, p.sd)}, model, vars(p))


def pseudo_voigt(rng):
    """Counts in a diffraction peak that is almost Gaussian, so that its Lorentzian share is often zero."""
    p = draw(rng, height=(300, 5000), centre=(43.1, 43.7), fwhm=(0.08, 0.25), eta=(0.002, 0.15), bg=(20, 150))
    angle = np.linspace(42.5, 44.3, 181)
    z = (2 * (angle - p.centre) / p.fwhm) ** 2
    counts = rng.poisson(p.bg + p.height * (p.eta / (1 + z) + (1 - p.eta) * 2**-z))
    model = """
        hits ~ poisson(bg + height*(eta/(1 + z) + (1 - eta)*exp(-log(2)*z)))
        z = (2*(angle - centre)/fwhm)^2
        require 0 <= eta <= 1
    """
    return Problem({"angle": angle, "hits": counts}, model, vars(p))


def three_lorentzians(rng):
    """Three Raman lines of one width."""
    p = draw(rng, a1=(200, 900), x1=(420, 520), a2=(200, 900), x2=(580, 700), a3=(80, 400), x3=(740, 880))
    vars(p).update(vars(draw(rng, g=(5, 14), c=(50, 300), sd=(8, 20))))
    x = np.arange(350.0, 950, 2)
    lines = sum(a * p.g**2 / ((x - m) ** 2 + p.g**2) for a, m in [(p.a1, p.x1), (p.a2, p.x2), (p.a3, p.x3)])
    model = "y ~ normal(c + a1*g^2/((x - x1)^2 + g^2) + a2*g^2/((x - x2)^2 + g^2) + a3*g^2/((x - x3)^2 + g^2), sd)"
    return Problem({"x": x, "y": rng.normal(p.c + lines, p.sd)}, model, vars(p))


def absorption_line(rng):
    """A narrow line in a stellar continuum, in metres and W/m^3, with known errors."""
    p = draw(rng, f0=(1e-14, 1e-12), depth=(0.4, 2), centre=(6.555e-7, 6.572e-7), width=(6e-11, 2e-10))
    x = np.linspace(6.54e-7, 6.59e-7, 200)
    err = p.f0 * rng.uniform(0.02, 0.05, 200)
    flux = rng.normal(p.f0 * np.exp(-p.depth * np.exp(-(((x - p.centre) / p.width) ** 2))), err)
    model = "flux ~ normal(f0*exp(-depth*exp(-((wavelength - centre)/width)^2)), err)"
    return Problem({"wavelength": x, "flux": flux, "err": err}, model, vars(p))


def driven_resonator(rng):
    """The amplitude of a cantilever in metres, against hertz."""
    p = draw(rng, A=(1e-10, 1e-9), f0=(2.9e5, 3.1e5), Q=(80, 400), sd=(0.02, 0.08))
    f = np.linspace(2.8e5, 3.2e5, 201)
    mean = p.A * p.f0**2 / np.hypot(p.f0**2 - f**2, f * p.f0 / p.Q)
    model = "amp ~ lognormal(log(A*f0^2/sqrt((f0^2 - f^2)^2 + (f*f0/Q)^2)), sd)"
    return Problem({"f": f, "amp": rng.lognormal(np.log(mean), p.sd)}, model, vars(p))


def fano_resonance(rng):
    """An asymmetric line in a cross-section, in electronvolts."""
    p = draw(rng, s0=(0.5, 2), q=(-3, -0.8), Er=(60.05, 60.25), G=(0.02, 0.06), sb=(0.1, 0.6), sd=(0.04, 0.12))
    energy = np.linspace(59.8, 60.5, 141)
    eps = 2 * (energy - p.Er) / p.G
    sigma = rng.normal(p.s0 * (p.q + eps) ** 2 / (1 + eps**2) + p.sb, p.sd)
    model = "sigma ~ normal(s0*(q + eps)^2/(1 + eps^2) + sb, sd); eps = 2*(E - Er)/G"
    return Problem({"E": energy, "sigma": sigma}, model, vars(p))


def ramsey_fringes(rng):
    """A qubit's damped oscillation, from 200 shots at each delay in seconds."""
    p = draw(rng, A=(0.3, 0.44), T2=(5e-6, 2e-5), f=(2e5, 1.2e6), phi=(-1, 1), c=(0.46, 0.54))
    t = np.linspace(0, 2e-5, 101)
    ones = rng.binomial(200, p.c + p.A * np.exp(-t / p.T2) * np.cos(2 * np.pi * p.f * t + p.phi))
    return Problem({"t": t, "ones": ones}, "ones ~ binomial(200, c + A*exp(-t/T2)*cos(2*pi*f*t + phi))", vars(p))


def radial_velocity(rng):
    """A planet on a circular orbit, seen on scattered Julian dates with known errors and a jitter."""
    p = draw(rng, K=(15, 80), P=(3, 60), v0=(-3e4, 3e4), jitter=(2, 6))
    p.t0 = 2459000 + rng.uniform(0, p.P)
    jd, err = np.sort(2459000 + rng.uniform(0, 400, 50)), rng.uniform(1.5, 4, 50)
    rv = rng.normal(p.v0 + p.K * np.sin(2 * np.pi * (jd - p.t0) / p.P), np.hypot(err, p.jitter))
    model = "rv ~ normal(v0 + K*sin(2*pi*(jd - t0)/P), sqrt(err^2 + jitter^2))"
    return Problem({"jd": jd, "rv": rv, "err": err}, model, vars(p))


def two_tones(rng):
    """Two tidal constituents of unknown frequency, sampled hourly."""
    p = draw(rng, a1=(0.8, 2), w1=(0.48, 0.53), p1=(-3, 3), a2=(0.2, 0.6), w2=(0.23, 0.28), p2=(-3, 3))
    vars(p).update(vars(draw(rng, z0=(2, 6), sd=(0.08, 0.25))))
    t = np.arange(240.0)
    level = rng.normal(p.z0 + p.a1 * np.cos(p.w1 * t - p.p1) + p.a2 * np.cos(p.w2 * t - p.p2), p.sd)
    return Problem({"t": t, "h": level}, "h ~ normal(z0 + a1*cos(w1*t - p1) + a2*cos(w2*t - p2), sd)", vars(p))


def planck_spectrum(rng):
    """A grey body's radiance against wavelength in metres."""
    p = draw(rng, emissivity=(0.2, 0.9), T=(1200, 3200))
    x = np.linspace(5e-7, 5e-6, 60)
    mean = p.emissivity * 1.191e-16 / x**5 / np.expm1(1.4388e-2 / (x * p.T))
    p.sd = mean.max() * between(rng, 0.01, 0.03)
    model = "B ~ normal(emissivity*1.191e-16/lam^5/(exp(1.4388e-2/(lam*T)) - 1), sd)"
    return Problem({"lam": x, "B": rng.normal(mean, p.sd)}, model, vars(p))


def diode(rng):
    """Shockley's equation with a series resistance, solved for the voltage."""
    p = draw(rng, Is=(1e-14, 1e-9), n=(1.05, 1.9), Rs=(0.5, 8), sd=(5e-4, 3e-3))
    amps = np.geomspace(1e-7, 0.05, 25)
    volts = rng.normal(p.n * 0.02585 * np.log1p(amps / p.Is) + p.Rs * amps, p.sd)
    return Problem({"amps": amps, "V": volts}, "V ~ normal(n*0.02585*log(amps/Is + 1) + Rs*amps, sd)", vars(p))


def critical_exponent(rng):
    """A magnetisation that vanishes as a power of the distance to the Curie point."""
    p = draw(rng, M0=(3e5, 9e5), Tc=(622, 634), beta=(0.3, 0.45), sd=(2e3, 6e3))
    kelvin = np.arange(570.0, 645, 1.5)
    m = rng.normal(p.M0 * np.maximum(1 - kelvin / p.Tc, 0) ** p.beta, p.sd)
    return Problem({"T": kelvin, "M": m}, "M ~ normal(M0*max(1 - T/Tc, 0)^beta, sd)", vars(p))


def bump_on_background(rng):
    """The masses of events in a window: a Gaussian signal over an exponential background."""
    p = draw(rng, share=(0.12, 0.3), m=(118, 135), width=(1.2, 2.5), slope=(0.02, 0.05))
    background = stats.truncexpon.rvs(60 * p.slope, 100, 1 / p.slope, 400, random_state=rng)
    mass = np.where(rng.random(400) < p.share, rng.normal(p.m, p.width, 400), background)
    model = "mass ~ mixture(share, normal(m, width), truncated(exponential(slope), 100, 160))"
    return Problem({"mass": mass}, model, vars(p))


def pendulum(rng):
    """A damped pendulum released from a large angle."""
    p = draw(rng, L=(0.4, 1.5), c=(0.1, 0.4), theta0=(1, 2.4), sd=(0.02, 0.08))
    t = np.arange(1, 101) / 10
    angle, _ = solve(lambda _, u: [u[1], -9.81 / p.L * np.sin(u[0]) - p.c * u[1]], [p.theta0, 0], t)
    model = """
        d(theta)/d(t) = omega
        d(omega)/d(t) = -9.81/L*sin(theta) - c*omega
        initial(theta) = theta0; initial(omega) = 0
        angle ~ normal(theta, sd)
    """
    return Problem({"t": t, "angle": rng.normal(angle, p.sd)}, model, vars(p))


def cooling_slab(rng):
    """Heat that diffuses out of a 5 cm slab and is lost along it, in SI units."""
    p = draw(rng, D=(3e-7, 2e-6), loss=(3e-4, 2e-3), sd=(0.1, 0.4))
    t, x = (each.ravel() for each in np.meshgrid(np.arange(30.0, 630, 60), [0.008, 0.017, 0.025, 0.04], indexing="ij"))
    modes = [a * np.sin(k * x) * np.exp(-(p.D * k**2 + p.loss) * t) for a, k in [(60, 20 * np.pi), (25, 40 * np.pi)]]
    model = """
        d(u)/d(t) = D*d(u, x, x) - loss*(u - 293)
        initial(u) = 293 + 60*sin(pi*x/0.05) + 25*sin(2*pi*x/0.05)
        boundary(u, 0) = 293; boundary(u, 0.05) = 293
        kelvin ~ normal(u, sd)
    """
    return Problem({"t": t, "x": x, "kelvin": rng.normal(293 + sum(modes), p.sd)}, model, vars(p))
