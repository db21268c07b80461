"""Growth, ecology, fisheries, forestry and agriculture."""

import numpy as np

from recovery.held_out._helpers import _cross, _draw, _labels, _negbinom, _solve
from recovery.problem import Problem


def seasonal_fish_growth(rng: np.random.Generator) -> Problem:
    """Somers' seasonal von Bertalanffy curve, for fish that the net keeps only above a length."""
    p = _draw(rng, Linf=(280, 520), K=(0.35, 0.7), t0=(-0.4, -0.05), C=(0.5, 0.95), ts=(-0.3, 0.3), cv=(0.04, 0.08))
    age = np.minimum(0.3 + rng.gamma(1.5, 1.3, 320), 9).round(2)
    season = p.C * p.K / (2 * np.pi) * (np.sin(2 * np.pi * (age - p.ts)) - np.sin(2 * np.pi * (p.t0 - p.ts)))
    mean = p.Linf * -np.expm1(-p.K * (age - p.t0) - season)
    length = rng.normal(mean, p.cv * mean)
    kept = length > 160
    model = """
        length ~ truncated(normal(L, cv*L), lower=160)
        L = Linf*(1 - exp(-K*(age - t0) - C*K/(2*pi)*(sin(2*pi*(age - ts)) - sin(2*pi*(t0 - ts)))))
    """
    return Problem({"age": age[kept], "length": length[kept]}, model, vars(p))


def stand_height(rng: np.random.Generator) -> Problem:
    """Chapman-Richards growth of dominant height, with an asymptote for each plot that falls with elevation."""
    p = _draw(rng, Hmax=(36, 48), lapse=(-0.012, -0.005), k=(0.02, 0.045), c=(1.2, 2), tau=(1.5, 3.5), sd=(0.3, 0.7))
    plot, visit = _cross(np.arange(20), np.arange(7))
    age = rng.integers(8, 50, 20)[plot] + 8.0 * visit
    elevation = rng.uniform(200, 1400, 20).round(-1)[plot]
    asymptote = p.Hmax + p.lapse * elevation + rng.normal(0, p.tau, 20)[plot]
    height = rng.normal(1.3 + asymptote * (1 - np.exp(-p.k * age)) ** p.c, p.sd)
    model = """
        height ~ normal(1.3 + (Hmax + lapse*elevation + u[plot])*(1 - exp(-k*age))^c, sd)
        u[plot] ~ normal(0, tau)
    """
    return Problem({"plot": _labels("P", plot), "age": age, "elevation": elevation, "height": height}, model, vars(p))


def bacterial_growth(rng: np.random.Generator) -> Problem:
    """Baranyi's curve of plate counts at three temperatures, with Ratkowsky's square-root law for the rate."""
    p = _draw(rng, N0=(200, 5000), Nmax=(3e8, 4e9), b=(0.02, 0.032), Tmin=(-3, 2), h0=(1.5, 4), sd=(0.1, 0.22))
    celsius, step = _cross([8.0, 14.0, 22.0], np.arange(14))
    hours = (step * 2.1 / (p.b * (celsius - p.Tmin)) ** 2).round()
    work = (p.b * (celsius - p.Tmin)) ** 2 * hours
    adjusted = work + np.log(np.exp(-work) + np.exp(-p.h0) - np.exp(-work - p.h0))
    cells = p.Nmax / (1 + (p.Nmax / p.N0 - 1) * np.exp(-adjusted))
    model = """
        log_cfu ~ normal(log10(N0) + (mu*A - log(1 + (exp(mu*A) - 1)*N0/Nmax))/log(10), sd)
        A = hours + log(exp(-mu*hours) + exp(-h0) - exp(-mu*hours - h0))/mu
        mu = (b*(celsius - Tmin))^2
    """
    return Problem({"celsius": celsius, "hours": hours, "log_cfu": rng.normal(np.log10(cells), p.sd)}, model, vars(p))


def predator_prey_pelts(rng: np.random.Generator) -> Problem:
    """Lotka-Volterra cycles in yearly numbers of pelts, from an unknown first state."""
    p = _draw(rng, a=(0.45, 0.75), b=(2e-5, 3.5e-5), c=(0.6, 1), e=(1.8e-5, 3e-5), s_hare=(0.12, 0.25))
    p.s_lynx = float(rng.uniform(0.12, 0.25))
    p.H0, p.L0 = p.c / p.e * float(rng.uniform(0.6, 1.6)), p.a / p.b * float(rng.uniform(0.2, 0.45))

    def slopes(_: float, state: np.ndarray) -> list[float]:
        prey, predators = state
        return [prey * (p.a - p.b * predators), predators * (p.e * prey - p.c)]

    elapsed = np.arange(28.0)
    hares, lynxes = np.log(_solve(slopes, [p.H0, p.L0], elapsed))
    model = """
        d(H)/d(year) = a*H - b*H*L
        d(L)/d(year) = e*H*L - c*L
        initial(H, 1895) = H0
        initial(L, 1895) = L0
        hare ~ lognormal(log(H), s_hare)
        lynx ~ lognormal(log(L), s_lynx)
    """
    data = {"year": 1895 + elapsed, "hare": rng.lognormal(hares, p.s_hare), "lynx": rng.lognormal(lynxes, p.s_lynx)}
    return Problem(data, model, vars(p))


def thermal_performance(rng: np.random.Generator) -> Problem:
    """A Sharpe-Schoolfield curve of an insect's development rate, with inactivation in the heat."""
    p = _draw(rng, r20=(0.02, 0.09), E=(0.5, 0.9), Eh=(2.5, 5), Th=(302, 309), shape=(60, 200))
    celsius = np.repeat(np.arange(8.0, 43, 3), 5)
    kelvin = celsius + 273.15
    rise = np.exp(p.E / 8.617e-5 * (1 / 293.15 - 1 / kelvin))
    mean = p.r20 * rise / (1 + np.exp(p.Eh / 8.617e-5 * (1 / p.Th - 1 / kelvin)))
    model = """
        rate ~ gamma_mean(r20*exp(E/8.617e-5*(1/293.15 - 1/T))/(1 + exp(Eh/8.617e-5*(1/Th - 1/T))), shape)
        T = celsius + 273.15
    """
    return Problem({"celsius": celsius, "rate": rng.gamma(p.shape, mean / p.shape)}, model, vars(p))


def seed_shadow(rng: np.random.Generator) -> Problem:
    """Seeds in traps on a map grid, around a parent tree of unknown position, by the 2Dt dispersal kernel."""
    p = _draw(rng, seeds=(6e4, 3e5), u=(150, 600), tail=(0.8, 2), x0=(4230, 4290), y0=(8130, 8190), size=(3, 10))
    east, north = _cross(4200.0 + 10 * np.arange(13), 8100.0 + 10 * np.arange(13))
    squared = (east - p.x0) ** 2 + (north - p.y0) ** 2
    mean = 0.5 * p.seeds * p.tail / (np.pi * p.u * (1 + squared / p.u) ** (p.tail + 1))
    model = """
        caught ~ negbinom(0.5*seeds*tail/(pi*u*(1 + r2/u)^(tail + 1)), size)
        r2 = (east - x0)^2 + (north - y0)^2
    """
    return Problem({"east": east, "north": north, "caught": _negbinom(rng, mean, p.size)}, model, vars(p))


def nitrogen_trial(rng: np.random.Generator) -> Problem:
    """A quadratic-plateau response of maize to nitrogen, with an effect of each field, in kilograms a hectare."""
    p = _draw(rng, a=(4500, 7500), b=(40, 75), tau=(400, 1000), sd=(250, 500))
    p.c = -p.b / (2 * float(rng.uniform(120, 210)))
    field, nitrogen, _ = _cross(np.arange(10), np.arange(0, 281.0, 40), [0, 1])
    useful = np.minimum(nitrogen, -p.b / (2 * p.c))
    grain = rng.normal(p.a + p.b * useful + p.c * useful**2 + rng.normal(0, p.tau, 10)[field], p.sd)
    model = """
        grain ~ normal(where(N < -b/(2*c), a + b*N + c*N^2, a - b^2/(4*c)) + u[field], sd)
        u[field] ~ normal(0, tau)
    """
    return Problem({"field": _labels("F", field), "N": nitrogen, "grain": grain}, model, vars(p))
