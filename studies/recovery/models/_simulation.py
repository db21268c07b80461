"""What the models' simulations share. None of it uses thetahat."""

from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp


def between(rng, low, high):
    """Draw a number: evenly in the logarithm if the range is positive and spans a factor of two, else evenly."""
    if 0 < 2 * low <= high:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))
    return float(rng.uniform(low, high))


def draw(rng, **ranges):
    """Draw each parameter from its range. `vars` of the result is a problem's truth."""
    return SimpleNamespace(**{name: between(rng, *ends) for name, ends in ranges.items()})


def coefficients(**values):
    return {f"coef[{name}]": value for name, value in values.items()}


def panel(groups, design):
    """Return the group's number and the design's value in each row, where every group has the whole design."""
    return np.repeat(np.arange(groups), len(design)), np.tile(np.asarray(design, float), groups)


def gamma_around(rng, mean, shape):
    return rng.gamma(shape, mean / shape)


def negbinom_around(rng, mean, size):
    return rng.negative_binomial(size, size / (size + mean))


def right_censored(life, limit):
    return {"time": np.minimum(life, limit), "event": (life <= limit).astype(int)}


def solve(rates, initial, times, start=0.0):
    """Return each state of an ordinary differential equation at the sorted times."""
    return solve_ivp(rates, (start, times[-1]), initial, "LSODA", times, rtol=1e-10, atol=1e-20).y


def solve_delayed(rate, history, delay, times):
    """Solve u' = rate(u, u a delay earlier) from a constant history, by the method of steps."""
    values, past = np.empty(len(times)), lambda _: [history]
    for start in np.arange(0, times[-1] + delay, delay):

        def rates(t, u, past=past):
            return [rate(u[0], past(t - delay)[0])]

        past = solve_ivp(rates, (start, start + delay), past(start), "DOP853", dense_output=True, rtol=1e-9).sol
        if (inside := (times >= start) & (times < start + delay)).any():
            values[inside] = past(times[inside])[0]
    return values
