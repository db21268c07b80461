"""The quickest way that we know to fit a distribution without thetahat: iminuit, on a likelihood compiled by Numba."""

import math
from functools import cache

import numpy as np

MINUIT = "iminuit, a Numba likelihood"
_OUTSIDE = 1e10


def _gev(parameters, y):
    loc, scale, shape = parameters
    if scale <= 0:
        return _OUTSIDE
    total = 0.0
    for each in y:
        z = shape * (each - loc) / scale
        if z <= -1:
            return _OUTSIDE
        reduced = np.log1p(z) / shape
        total += (1 + shape) * reduced + np.exp(-reduced)
    return total + y.size * np.log(scale)


def _student_t(parameters, y):
    df, loc, scale = parameters
    if df <= 0 or scale <= 0:
        return _OUTSIDE
    total = 0.0
    for each in y:
        total += np.log1p(((each - loc) / scale) ** 2 / df)
    peak = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - np.log(np.sqrt(np.pi * df) * scale)
    return (df + 1) / 2 * total - y.size * peak


def _weibull(parameters, logs):
    shape, scale = parameters
    if shape <= 0 or scale <= 0:
        return _OUTSIDE
    total, centre = 0.0, np.log(scale)
    for each in logs:
        total += np.exp(shape * (each - centre)) - (shape - 1) * (each - centre)
    return total - logs.size * np.log(shape / scale)


def _gev_start(y):
    scale = y.std() * np.sqrt(6) / np.pi  # The Gumbel with the sample's moments.
    return (y.mean() - np.euler_gamma * scale, scale, 0.05), (scale / 10, scale / 10, 0.1)


def _student_t_start(y):
    return (5, y.mean(), 0.8 * y.std()), (1, y.std() / 10, y.std() / 10)


def _weibull_start(logs):
    shape = np.pi / np.sqrt(6) / logs.std()
    scale = np.exp(logs.mean() + np.euler_gamma / shape)
    return (shape, scale), (shape / 10, scale / 10)


# Minus the log-likelihood; a start with its first steps; and the form in which both take the data.
_FAMILIES = {
    "gev": (_gev, _gev_start, np.asarray),
    "student_t": (_student_t, _student_t_start, np.asarray),
    "weibull": (_weibull, _weibull_start, np.log),
}


@cache
def _compiled(function):
    import numba

    return numba.njit(error_model="numpy")(function)


def maximum(family, y):
    """Return the greatest log-likelihood. Compiling is left to the first call."""
    from iminuit import Minuit

    function, start, prepare = _FAMILIES[family]
    cost, values = _compiled(function), prepare(y)
    first, steps = start(values)
    minuit = Minuit(lambda at: cost(at, values), first)
    minuit.errordef, minuit.errors = 0.5, steps
    return -minuit.migrad().fval
