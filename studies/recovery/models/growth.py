"""Growth of populations, organisms and markets."""

import numpy as np
from scipy import stats
from scipy.special import expit

from recovery.models._simulation import (
    between,
    draw,
    gamma_around,
    panel,
)
from recovery.problem import Problem


def gompertz_in_years(rng):
    """Gompertz's curve in calendar years."""
    p = draw(rng, K=(100, 1000), r=(0.08, 0.25), t0=(1985, 2003))
    p.sd = p.K * between(rng, 0.01, 0.04)
    year = np.arange(1975.0, 2024)
    y = rng.normal(p.K * np.exp(-np.exp(-p.r * (year - p.t0))), p.sd)
    return Problem({"year": year, "y": y}, "y ~ normal(K*exp(-exp(-r*(year - t0))), sd)", vars(p))


def census_logistic(rng):
    """A logistic population whose exponent has a raw intercept, as in a + b*year."""
    p = draw(rng, K=(2e7, 5e8), b=(0.02, 0.04), sd=(0.01, 0.05))
    p.a = p.b * between(rng, 1900, 1970)
    year = np.arange(1790.0, 2021, 10)
    people = rng.lognormal(np.log(p.K * expit(p.b * year - p.a)), p.sd)
    return Problem({"year": year, "people": people}, "people ~ lognormal(log(K/(1 + exp(a - b*year))), sd)", vars(p))


def exponential_in_years(rng):
    """Carbon dioxide as a constant plus an exponential, with a yearly cycle."""
    p = draw(rng, base=(250, 280), a=(35, 60), tau=(40, 65), amp=(2, 4), phase=(-3, 3), sd=(0.3, 0.9))
    year = np.arange(1960, 2020, 1 / 6)
    mean = p.base + p.a * np.exp((year - 1958) / p.tau) + p.amp * np.sin(2 * np.pi * year + p.phase)
    model = "ppm ~ normal(base + a*exp((year - 1958)/tau) + amp*sin(2*pi*year + phase), sd)"
    return Problem({"year": year, "ppm": rng.normal(mean, p.sd)}, model, vars(p))


def richards(rng):
    """Richards' curve for the dry mass of a crop, by day of the year."""
    p = draw(rng, A=(8e3, 2e4), k=(0.06, 0.14), tm=(170, 200), nu=(0.5, 2.5), shape=(150, 800))
    day = np.repeat(np.arange(130.0, 280, 7), 2)
    mass = gamma_around(rng, p.A * (1 + p.nu * np.exp(-p.k * (day - p.tm))) ** (-1 / p.nu), p.shape)
    return Problem({"day": day, "kg": mass}, "kg ~ gamma_mean(A*(1 + nu*exp(-k*(day - tm)))^(-1/nu), shape)", vars(p))


def baranyi(rng):
    """Baranyi and Roberts' bacterial growth with a lag, in colony counts."""
    p = draw(rng, N0=(1e2, 1e4), Nmax=(1e8, 5e9), mu=(0.5, 1), delay=(2, 8), sd=(0.08, 0.2))
    t = np.arange(0.0, 49, 2)
    a = t + np.log(np.exp(-p.mu * t) + np.exp(-p.mu * p.delay) - np.exp(-p.mu * (t + p.delay))) / p.mu
    cfu = 10 ** rng.normal(np.log10(p.Nmax / (1 + (p.Nmax / p.N0 - 1) * np.exp(-p.mu * a))), p.sd)
    model = """
        log10(cfu) ~ normal(log10(Nmax/(1 + (Nmax/N0 - 1)*exp(-mu*A))), sd)
        A = t + log(exp(-mu*t) + exp(-mu*delay) - exp(-mu*(t + delay)))/mu
    """
    return Problem({"t": t, "cfu": cfu}, model, vars(p))


def preece_baines(rng):
    """A child's height through the adolescent spurt."""
    p = draw(rng, h1=(165, 185), s0=(0.09, 0.13), s1=(0.9, 1.4), theta=(12, 15), sd=(0.3, 0.7))
    p.ht = p.h1 - between(rng, 10, 14)
    age = np.arange(2, 20.1, 0.5)
    mean = p.h1 - 2 * (p.h1 - p.ht) / (np.exp(p.s0 * (age - p.theta)) + np.exp(p.s1 * (age - p.theta)))
    model = "cm ~ normal(h1 - 2*(h1 - ht)/(exp(s0*(age - theta)) + exp(s1*(age - theta))), sd)"
    return Problem({"age": age, "cm": rng.normal(mean, p.sd)}, model, vars(p))


def orange_trees(rng):
    """Logistic growth in days, with an asymptote for each tree."""
    p = draw(rng, asym=(150, 240), xmid=(600, 850), scal=(250, 400), tau=(20, 40), sd=(5, 10))
    tree, age = panel(8, [118, 484, 664, 1004, 1231, 1372, 1582])
    girth = rng.normal(rng.normal(p.asym, p.tau, 8)[tree] * expit((age - p.xmid) / p.scal), p.sd)
    model = "girth ~ normal((asym + u[tree])/(1 + exp((xmid - age)/scal)), sd); u[tree] ~ normal(0, tau)"
    return Problem({"tree": tree, "age": age, "girth": girth}, model, vars(p))


def adoption_by_country(rng):
    """Logistic adoption in calendar years, with a ceiling and a midpoint for each country."""
    p = draw(rng, log_top=(4, 4.8), s_top=(0.1, 0.3), mid=(2000, 2008), s_mid=(1.5, 4), r=(0.3, 0.6), sd=(1.5, 4))
    country, year = panel(10, np.arange(1990, 2022, 2))
    top, half = rng.lognormal(p.log_top, p.s_top, 10), rng.normal(p.mid, p.s_mid, 10)
    phones = rng.normal(top[country] * expit(p.r * (year - half[country])), p.sd)
    model = """
        phones ~ normal(top[country]/(1 + exp(-r*(year - half[country]))), sd)
        top[country] ~ lognormal(log_top, s_top); half[country] ~ normal(mid, s_mid)
    """
    return Problem({"country": country, "year": year, "phones": phones}, model, vars(p))


def bass_diffusion(rng):
    """Yearly sales of a new product by Bass's model."""
    p = draw(rng, m=(1e6, 8e7), p=(0.004, 0.03), q=(0.3, 0.6))
    year = np.arange(1996.0, 2016)
    e = np.exp(-(p.p + p.q) * (year - 1995))
    mean = p.m * (p.p + p.q) ** 2 / p.p * e / (1 + p.q / p.p * e) ** 2
    p.sd = mean.max() * between(rng, 0.02, 0.07)
    model = "sales ~ normal(m*(p + q)^2/p*e/(1 + q/p*e)^2, sd); e = exp(-(p + q)*(year - 1995))"
    return Problem({"year": year, "sales": rng.normal(mean, p.sd)}, model, vars(p))


def hubbert_cycles(rng):
    """Oil production in barrels, as two Hubbert cycles."""
    p = draw(rng, Q1=(2e10, 6e10), r1=(0.1, 0.18), y1=(1962, 1975), Q2=(1e10, 3e10), r2=(0.18, 0.3), y2=(2000, 2010))
    p.sd = between(rng, 0.04, 0.1)
    year = np.arange(1935.0, 2024)
    mean = p.Q1 * stats.logistic.pdf(year, p.y1, 1 / p.r1) + p.Q2 * stats.logistic.pdf(year, p.y2, 1 / p.r2)
    model = """
        barrels ~ lognormal(log(Q1*r1*e1/(1 + e1)^2 + Q2*r2*e2/(1 + e2)^2), sd)
        e1 = exp(-r1*(year - y1)); e2 = exp(-r2*(year - y2))
    """
    return Problem({"year": year, "barrels": rng.lognormal(np.log(mean), p.sd)}, model, vars(p))
