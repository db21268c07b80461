"""Dynamic models, against SciPy, statsmodels and arch. A peer that needs a start gets one within 20% of the truth."""

from functools import partial

import numpy as np
from scipy import stats
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares, minimize
from timing import case, milliseconds

import thetahat as th


@case("ODE by least squares", "least_squares over solve_ivp", 20)
def ode():
    def solved(rate, capacity, harvest):
        def change(_, u):
            return [rate * u[0] * (1 - u[0] / capacity) - u[0] * u[1], (harvest * u[0] - 0.5) * u[1]]

        return solve_ivp(change, (0, 30), [2, 0.5], t_eval=t, rtol=1e-8, atol=1e-8).y[0]

    t, start = np.linspace(0.5, 30, 60), {"r": 1.1, "K": 8, "h": 0.25}
    y = np.random.default_rng(0).normal(solved(1, 10, 0.3), 0.1)
    model = """d(u)/d(t) = r*u*(1 - u/K) - u*v; d(v)/d(t) = (h*u - 0.5)*v; initial(u) = 2; initial(v) = 0.5
        y ~ normal(u, sd)"""
    ours = milliseconds(lambda: th.fit({"t": t, "y": y}, model, method="least_squares", start=start))
    return ours, milliseconds(lambda: least_squares(lambda p: solved(*p) - y, list(start.values())))


def garch(rows):
    from arch import arch_model

    model = "y ~ normal(mu, sqrt(h)); h = w + a*(lag(y) - mu)^2 + b*lag(h); initial(h) = 1"
    samples = [th.simulate(model, {"mu": 0.1, "w": 0.05, "a": 0.1, "b": 0.85}, n=rows, seed=seed) for seed in range(3)]
    samples = [each["y"].to_numpy() for each in samples]
    ours = milliseconds(lambda: [th.fit({"y": y}, model) for y in samples])
    return ours / 3, milliseconds(lambda: [arch_model(y).fit(disp="off") for y in samples]) / 3


def arma(rows):
    """Both maximise the exact likelihood."""
    from statsmodels.tsa.arima.model import ARIMA

    model = """y ~ normal(m, sd*sqrt(v)); m = mu + phi*lag(y - mu) + theta*lag((y - m)/v); initial(m) = mu
        v = 1 + theta^2 - theta^2/lag(v); initial(v) = (1 + 2*phi*theta + theta^2)/(1 - phi^2)"""
    y = th.simulate(model, {"mu": 3, "phi": 0.6, "theta": 0.3, "sd": 2}, n=rows, seed=0)["y"].to_numpy()
    return milliseconds(lambda: th.fit({"y": y}, model)), milliseconds(lambda: ARIMA(y, order=(1, 0, 1)).fit())


def delay(rows):
    def solved(rate, capacity, lag):
        pieces = [lambda time: np.full((1, *np.shape(time)), 20.0)]

        def change(time, u):
            return rate * u * (1 - pieces[-1](time - lag) / capacity)

        for start in np.arange(0, t[-1] + 1e-9, lag):
            found = solve_ivp(change, (start, start + lag), pieces[-1](start), dense_output=True, rtol=1e-6)
            pieces.append(found.sol)
        return np.concatenate([piece(t[t // lag == k])[0] for k, piece in enumerate(pieces[1:]) if k in t // lag])

    t, start = np.linspace(0.5, 30, rows), {"r": 0.7, "K": 110, "tau": 1.7}
    y = np.random.default_rng(0).normal(solved(0.8, 100, 1.8), 5)
    model = "d(u)/d(t) = r*u*(1 - u(t - tau)/K); history(u) = 20; y ~ normal(u, sd)"
    ours = milliseconds(lambda: th.fit({"t": t, "y": y}, model, method="least_squares"))
    return ours, milliseconds(lambda: least_squares(lambda p: solved(*p) - y, list(start.values()), diff_step=1e-4))


def field(times):
    """Fisher's equation. The peer has central differences on 101 nodes, and knows that its Jacobian is banded."""
    grid, t = np.linspace(0, 1, 101), np.linspace(0, 5, times + 1)

    def solved(spread, rate):
        def change(u, _):
            return spread * 1e4 * np.diff(np.concatenate([u[1:2], u, u[-2:-1]]), 2) + rate * u * (1 - u)

        return odeint(change, 0.1 + 0.1 * np.cos(np.pi * grid), t, ml=1, mu=1, rtol=1e-6)[1:, 10::20].ravel()

    y = np.random.default_rng(0).normal(solved(0.02, 1), 0.02)
    data = {"t": t[1:].repeat(5), "x": np.tile(grid[10::20], times), "y": y}
    model = """d(u)/d(t) = D*d(u, x, x) + r*u*(1 - u); initial(u) = 0.1 + 0.1*cos(pi*x); y ~ normal(u, sd)
        boundary(d(u, x), 0) = 0; boundary(d(u, x), 1) = 0"""
    ours = milliseconds(lambda: th.fit(data, model, method="least_squares"))
    return ours, milliseconds(lambda: least_squares(lambda p: solved(*p) - y, [0.024, 0.8], diff_step=1e-4))


def diffusion(noise, rows):
    """The peer has the exact law of the square-root process. With a free power, we must sum a series."""
    model, t = "d(x) = k*(m - x)*d(t) + s*{}*d(W); initial(x) = 3", np.arange(rows) / 12
    x = th.simulate(model.format("sqrt(x)"), {"k": 1, "m": 3, "s": 0.5}, data={"t": t}, seed=0)["x"].to_numpy()

    def cost(logs):
        k, m, s = np.exp(logs)
        scale = s**2 * -np.expm1(-k / 12) / (4 * k)
        return -stats.ncx2.logpdf(x[1:], 4 * k * m / s**2, x[:-1] * np.exp(-k / 12) / scale, scale=scale).mean()

    ours = milliseconds(lambda: th.fit({"t": t, "x": x}, model.format(noise)))
    return ours, milliseconds(lambda: minimize(cost, np.log([0.8, 3.5, 0.6]), method="L-BFGS-B"))


def population(subjects):
    """Three effects for each subject. The peer does less: it fits each subject alone, and pools nothing."""
    model = """d(gut)/d(t) = -ka[id]*gut; d(body)/d(t) = ka[id]*gut - cl[id]/v[id]*body; y ~ normal(body/v[id], sd)
        initial(gut) = 320; initial(body) = 0
        ka[id] ~ lognormal(mka, ska); cl[id] ~ lognormal(mcl, scl); v[id] ~ lognormal(mv, sv)"""
    truth = {"mka": 0.4, "ska": 0.6, "mcl": 1, "scl": 0.27, "mv": 3.5, "sv": 0.15, "sd": 0.5}
    t = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    design = {"t": np.tile(t, subjects), "id": np.arange(subjects).repeat(len(t))}
    data = th.simulate(model, truth, data=design, series="id", seed=0)

    def errors(logs, y):
        ka, cl, v = np.exp(logs)
        found = solve_ivp(lambda _, u: [-ka * u[0], ka * u[0] - cl / v * u[1]], (0, 24), [320, 0], t_eval=t, rtol=1e-6)
        return found.y[1] / v - y

    some = data["y"].to_numpy().reshape(subjects, -1)[:6]
    theirs = milliseconds(lambda: [least_squares(errors, [0.4, 1, 3.5], args=(y,), diff_step=1e-4) for y in some])
    return milliseconds(lambda: th.fit(data, model, series="id", method="mle")), theirs * subjects / len(some)


for size in (200, 2000, 50_000):
    case(f"GARCH by mle, {size:,} rows", "arch", 2)(partial(garch, size))
for size in (200, 20_000):
    case(f"ARMA by mle, {size:,} rows", "statsmodels", 2)(partial(arma, size))
for size in (60, 3000):
    case(f"delay equation, {size:,} rows", "least_squares over the method of steps", 5)(partial(delay, size))
for size in (10, 200):
    case(f"PDE, {5 * size:,} rows", "least_squares over odeint", 1)(partial(field, size))
for size in (500, 50_000):
    for name, noise in ("exact", "sqrt(x)"), ("with a free power", "x^g"):
        case(f"SDE {name}, {size:,} rows", "minimize over ncx2", 1)(partial(diffusion, noise, size))
for size in (12, 200):
    case(f"population ODE by mle, {size} subjects", "least_squares over solve_ivp, each alone", 1)(
        partial(population, size)
    )
