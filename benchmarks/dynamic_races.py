"""Races of time series and of equations, at any length. A peer that needs a start gets one within 20% of the truth."""

import numpy as np
from racing import Contestant, Race, in_r, normal_loglik, thetahat
from scipy import stats
from scipy.integrate import odeint
from scipy.optimize import least_squares, minimize
from scipy.signal import lfilter


def arma_series(rows, ar, ma):
    warm_up = 200
    return lambda rng: {"y": 10 + lfilter([1, *ma], [1, *np.negative(ar)], rng.normal(size=warm_up + rows))[warm_up:]}


def conditional_arma(rows, samples=1):
    model = "y ~ normal(m, sd); e = y - m; m = c + phi1*lag(y) + phi2*lag(y, 2) + theta*lag(e)"
    return Race(arma_series(rows, [0.9, -0.3], [0.4]), thetahat(model), in_r("conditional_arma"), samples)


def exact_arma(rows, samples=1):
    model = """y ~ normal(m, sd*sqrt(v)); m = mu + phi*lag(y - mu) + theta*lag((y - m)/v); initial(m) = mu
        v = 1 + theta^2 - theta^2/lag(v); initial(v) = (1 + 2*phi*theta + theta^2)/(1 - phi^2)"""
    return Race(arma_series(rows, [0.6], [0.3]), thetahat(model), in_r("exact_arma"), samples)


def garch(rows, samples=1):
    """Both keep the variance stationary, and take it and the squared shock to be 1 before the first row."""
    model = "y ~ normal(mu, sqrt(h)); h = w + a*lag(y - mu)^2 + b*lag(h); initial(h) = w + a + b; require a + b < 1"

    def draw(rng):
        shocks, variance = rng.normal(size=rows), 1.0
        for row in range(rows):
            shocks[row] *= np.sqrt(variance)
            variance = 0.05 + 0.1 * shocks[row] ** 2 + 0.85 * variance
        return {"y": 0.1 + shocks}

    def fit(data):
        from arch import arch_model

        return arch_model(data["y"], rescale=False).fit(disp="off", backcast=1.0)

    return Race(draw, thetahat(model), Contestant(fit, lambda result, _: result.loglikelihood), samples)


def field(times, samples=1):
    """Fisher's equation. The peer has central differences on 101 nodes, and knows that its Jacobian is banded."""
    model = """d(u)/d(t) = D*d(u, x, x) + r*u*(1 - u); initial(u) = 0.1 + 0.1*cos(pi*x); y ~ normal(u, sd)
        boundary(d(u, x), 0) = 0; boundary(d(u, x), 1) = 0"""
    grid, t = np.linspace(0, 1, 101), np.linspace(0, 5, times + 1)

    def solved(spread, rate):
        def change(u, _):
            return spread * 1e4 * np.diff(np.concatenate([u[1:2], u, u[-2:-1]]), 2) + rate * u * (1 - u)

        return odeint(change, 0.1 + 0.1 * np.cos(np.pi * grid), t, ml=1, mu=1, rtol=1e-6)[1:, 10::20].ravel()

    def draw(rng):
        return {"t": t[1:].repeat(5), "x": np.tile(grid[10::20], times), "y": rng.normal(solved(0.02, 1), 0.02)}

    def fit(data):
        return least_squares(lambda at: solved(*at) - data["y"], [0.024, 0.8], diff_step=1e-4)

    peer = Contestant(fit, lambda result, _: normal_loglik(result.fun))
    return Race(draw, thetahat(model, method="least_squares"), peer, samples)


def diffusion(noise, rows, samples=1):
    """The peer has the exact distribution of the square-root process. With a free power, we must sum a series."""
    model, step = f"d(x) = k*(m - x)*d(t) + s*{noise}*d(W); initial(x) = 3", 1 / 12

    def transition(x, k, m, s):
        """Return the degrees of freedom, noncentrality and scale of the next value."""
        scale = s**2 * -np.expm1(-k * step) / (4 * k)
        return 4 * k * m / s**2, x * np.exp(-k * step) / scale, scale

    def draw(rng):
        x = np.full(rows, 3.0)
        for row in range(1, rows):
            df, noncentrality, scale = transition(x[row - 1], 1, 3, 0.5)
            x[row] = scale * rng.noncentral_chisquare(df, noncentrality)
        return {"t": step * np.arange(rows), "x": x}

    def cost(logs, x):
        df, noncentrality, scale = transition(x[:-1], *np.exp(logs))
        return -stats.ncx2.logpdf(x[1:], df, noncentrality, scale=scale).mean()

    def fit(data):
        return minimize(cost, np.log([0.8, 3.5, 0.6]), (data["x"],), method="L-BFGS-B")

    return Race(draw, thetahat(model), Contestant(fit, lambda result, _: -result.fun * (rows - 1)), samples)
