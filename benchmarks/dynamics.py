"""Dynamic models, against SciPy, R and arch. A peer that needs a start gets one within 20% of the truth."""

from dataclasses import replace
from functools import partial

import numpy as np
from dynamic_races import diffusion, exact_arma, field, garch
from racing import Contestant, Race, normal_loglik, thetahat
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares
from timing import case, milliseconds

import thetahat as th


def ode():
    """Both get the same start. At this tolerance, odeint's estimate agrees with ours."""
    t, start = np.linspace(0, 30, 61), {"r": 1.1, "K": 8, "h": 0.25}
    model = """d(u)/d(t) = r*u*(1 - u/K) - u*v; d(v)/d(t) = (h*u - 0.5)*v; initial(u) = 2; initial(v) = 0.5
        y ~ normal(u, sd)"""

    def solved(rate, capacity, harvest):
        def change(u, _):
            return [rate * u[0] * (1 - u[0] / capacity) - u[0] * u[1], (harvest * u[0] - 0.5) * u[1]]

        return odeint(change, [2, 0.5], t, rtol=1e-6, atol=1e-6)[1:, 0]

    def fit(data):
        return least_squares(lambda p: solved(*p) - data["y"], list(start.values()), diff_step=1e-4)

    ours, peer = (
        thetahat(model, method="least_squares", start=start),
        Contestant(fit, lambda x, _: normal_loglik(x.fun)),
    )
    return Race(lambda rng: {"t": t[1:], "y": rng.normal(solved(1, 10, 0.3), 0.1)}, ours, peer, 3)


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
        found = odeint(lambda u, _: [-ka * u[0], ka * u[0] - cl / v * u[1]], [320, 0], np.append(0, t), rtol=1e-6)
        return found[1:, 1] / v - y

    some = data["y"].to_numpy().reshape(subjects, -1)[:6]
    theirs = milliseconds(lambda: [least_squares(errors, [0.4, 1, 3.5], args=(y,), diff_step=1e-4) for y in some])
    return milliseconds(lambda: th.fit(data, model, series="id", method="mle")), theirs * subjects / len(some)


case("ODE by least squares", "least_squares over odeint", 10)(ode())
for name, peer, goal, race in [
    ("exact ARMA(1, 1), 200 rows", "R's arima", 2, exact_arma(200, samples=20)),
    ("GARCH(1, 1), 200 rows", "arch", 2, garch(200, samples=10)),
    ("PDE, 50 rows", "least_squares over odeint", 2, field(10, samples=3)),
    ("SDE exact, 500 rows", "minimize over ncx2", 2, diffusion("sqrt(x)", 500, samples=10)),
]:
    case(name, peer, goal)(race)
for size in (2000, 50_000):
    case(f"GARCH(1, 1), {size:,} rows", "arch", 2)(garch(size))
case("exact ARMA(1, 1), 20,000 rows", "R's arima", 2)(exact_arma(20_000))
for size in (60, 3000):
    case(f"delay equation, {size:,} rows", "least_squares over the method of steps", 5)(partial(delay, size))
case("PDE, 1,000 rows", "least_squares over odeint", 1)(field(200))
case("SDE exact, 50,000 rows", "minimize over ncx2", 1)(diffusion("sqrt(x)", 50_000))
for size in (500, 50_000):
    # The peer fits only the special case, so there is no common answer.
    race = replace(diffusion("x^g", size), tolerance=np.inf)
    case(f"SDE with a free power, {size:,} rows", "minimize over ncx2", 1)(race)
for size in (12, 200):
    case(f"population ODE by mle, {size} subjects", "least_squares over odeint, each alone", 1)(
        partial(population, size)
    )
