"""Likelihoods with the effects integrated out, and the other pieces that kinds share.

Parameters have the shape (points, 1), and responses (groups, rows). An integral comes with `draw(group, uniforms)`,
which draws that group's effect given each point.
"""

import numpy as np
from scipy.special import ndtri

from calibration.outer import FINENESS, log_sum


def unit(rng):
    return float(f"{10 ** rng.uniform(-2, 3):.2g}")


def table(y, **columns):
    """Return one row for each cell of y, with its group `g`, its place `j` and the other columns."""
    g, j = np.indices(y.shape)
    return {name: np.broadcast_to(x, y.shape).ravel() for name, x in {"y": y, "g": g, "j": j, **columns}.items()}


def standardised(noise, x=None):
    """Noise of mean 0 and sd 1 that is orthogonal to x, so that a design alone sets the weights of its modes."""
    noise = noise - noise.mean()
    if x is not None:
        noise -= x * (x @ noise) / (x @ x)
    return noise / noise.std()


def normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def mixture(*parts):
    """The log-likelihood of rows, from pairs of a weight and a log-density."""
    return log_sum(np.array([np.log(weight) + density for weight, density in parts])).sum(1)


def linear_effects(y, mean, loadings, sd):
    """Integrate y[g] = mean + sum of loadings[k]*z[g, k] + noise over standard normal z, in closed form."""
    mean, sd, *loadings = np.broadcast_arrays(mean, sd, *loadings, y[:1])[:-1]
    groups, centred = len(y), y - y.mean(0)
    scatter, shift = centred.T @ centred, y.mean(0) - mean
    weighted = np.stack(loadings, 1) / sd[:, None] ** 2
    precision = np.nan_to_num(weighted @ np.stack(loadings, 2)).clip(-1e12, 1e12) + np.eye(len(loadings))
    cov, pulled = np.linalg.inv(precision), weighted @ shift[..., None]
    explained = weighted @ scatter @ weighted.mT + groups * pulled * pulled.mT
    squares = ((scatter.diagonal() + groups * shift**2) / sd**2).sum(1) - (cov * explained).sum((1, 2))
    value = -np.where(squares > 0, squares, np.inf) / 2
    value -= groups * (np.log(sd).sum(1) + np.linalg.slogdet(precision)[1] / 2)

    def draw(g, uniforms, k=0):
        centre = (cov @ weighted @ (y[g] - mean)[..., None])[:, k]
        return centre + np.sqrt(cov[:, k, k, None]) * ndtri(uniforms[0])

    return value, draw


def normal_means(y, se, mean, tau):
    """Integrate y[g] ~ normal(u[g], se[g]) over u[g] ~ normal(mean, tau), in closed form."""

    def draw(g, uniforms):
        centre, error = (np.broadcast_to(x, (len(tau), len(y)))[:, [g]] for x in (mean, se))
        share = tau**2 / (tau**2 + error**2)
        return centre + share * (y[g] - centre) + np.sqrt(share) * error * ndtri(uniforms[0])

    return normal(y, mean, np.sqrt(se**2 + tau**2)).sum(1), draw


def random_intercepts(y, x, a, b, tau, sd):
    """Integrate y = a + b*x + u[g] + noise over u[g] ~ normal(0, tau): the group means and the rest are independent."""
    (groups, rows), dy, dx = y.shape, y - y.mean(1)[:, None], x - x.mean(1)[:, None]
    squares = np.sum(dy**2) - 2 * b * np.sum(dx * dy) + b**2 * np.sum(dx**2)
    centre = a + b * x.mean(1)
    value, draw = normal_means(y.mean(1), sd / np.sqrt(rows), centre, tau)
    value -= (squares / (2 * sd**2) + groups * (rows - 1) * np.log(sd))[:, 0]
    return value, lambda g, uniforms: draw(g, uniforms) - centre[:, [g]]


def binary(y, logit):
    return logit @ y.T - softplus(logit).sum(-1, keepdims=True)


def counts(y, log_rate):
    return log_rate @ y.T - np.exp(log_rate).sum(-1, keepdims=True)


def errors(sd):
    """The normal family for `any_effects`."""

    def family(y, mean):
        squares = (y**2).sum(1) - 2 * mean @ y.T + (mean**2).sum(-1, keepdims=True)
        return squares * (-0.5 / sd**2) - y.shape[1] * np.log(sd)

    return family


def pick(log_mass, u):
    """Draw indices (points, copies) along the first axis of `log_mass` (nodes, points)."""
    below = np.exp(log_mass - log_sum(log_mass)).cumsum(0)[:-1]
    return (below[..., None] < u).sum(0)


def any_effects(family, y, predictor, nodes=32):
    """Integrate each group over its standard normal z by the trapezoid rule. `predictor(z)` gives a group's rows."""
    reach = 4.5 + FINENESS.get()
    z, step = np.linspace(-reach, reach, nodes * FINENESS.get(), retstep=True)
    z, (patterns, repeats) = z[:, None, None], np.unique(y, axis=0, return_counts=True)
    value = log_sum(family(patterns, predictor(z)) - z**2 / 2) @ repeats

    def draw(g, uniforms):
        moved = z + step * (uniforms[1, :, :1] - 0.5)  # A random shift of the nodes makes the draws continuous.
        log_mass = (family(y[[g]], predictor(moved)) - moved**2 / 2)[..., 0]
        return np.take_along_axis(moved[..., 0].T, pick(log_mass, uniforms[0]), 1)

    return value, draw


def scale_mixture(y, se, mean, tau, log_density, span=(-9, 9), nodes=36):
    """Integrate y[g] ~ normal(u[g], se) over u[g] ~ normal(mean, tau*s[g]), given the log-density of log s[g]."""
    grid = np.linspace(*span, nodes * FINENESS.get())[:, None, None]
    variance = (tau * np.exp(grid)) ** 2 + se**2
    logs = (y - mean) ** 2 * (-0.5 / variance) + (log_density(grid) - np.log(variance) / 2)

    def draw(g, uniforms):
        share = 1 - se**2 / np.take_along_axis(variance[..., 0].T, pick(logs[..., g], uniforms[0]), 1)
        return mean + share * (y[g] - mean) + np.sqrt(share) * se * ndtri(uniforms[1])

    return log_sum(logs).sum(1), draw


def half_cauchy_scale(log_s):
    return log_s - softplus(2 * log_s)


def student_scale(df):
    return lambda log_s: -df * (log_s + np.exp(-2 * log_s) / 2)


def ridge(x, y):
    """Return the integral of y = x @ b + noise over b ~ normal(0, tau), as a function of tau and the noise's sd."""
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    along = left.T @ y
    rest, spare = max(y @ y - along @ along, 0), len(y) - len(singular)

    def integral(tau, sd):
        variance = (tau * singular) ** 2 + sd**2

        def draw(k, uniforms):
            centre = tau**2 * (singular * along / variance) @ right[:, [k]]
            spread = tau * np.sqrt(1 - (tau * singular) ** 2 / variance @ right[:, [k]] ** 2)
            return centre + spread * ndtri(uniforms[0])

        return normal(along, 0, np.sqrt(variance)).sum(1) - (rest / (2 * sd**2) + spare * np.log(sd))[:, 0], draw

    return integral


def solve(slope, start, step, rows, substeps=4):
    """Return the states (states, points, rows) at the times step, 2*step, ..., by the classical Runge-Kutta rule."""
    substeps *= FINENESS.get()
    state, h, path = np.array(np.broadcast_arrays(*start), dtype=float), step / substeps, []
    for _ in range(rows * substeps):
        k1 = np.array(slope(*state))
        k2 = np.array(slope(*(state + h / 2 * k1)))
        k3 = np.array(slope(*(state + h / 2 * k2)))
        state = state + h / 6 * (k1 + 2 * (k2 + k3) + np.array(slope(*(state + h * k3))))
        path.append(state)
    return np.concatenate(path[substeps - 1 :: substeps], -1)


def absorbed(t, ka, ke):
    """The share of an oral dose that is in the body."""
    return ka * (np.exp(-ke * t) - np.exp(-ka * t)) / (ka - ke)
