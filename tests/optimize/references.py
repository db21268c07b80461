"""Right values for the tests of the search, from SciPy and closed forms."""

import numpy as np
from scipy import optimize


def normal_loglik(squares, n):
    """Return the highest log-likelihood of normal errors with this residual sum of squares."""
    return -n / 2 * (np.log(2 * np.pi * squares / n) + 1)


def curve_from(curve, y, start):
    """Return the least-squares point that SciPy reaches from the start, and its log-likelihood."""
    found = optimize.least_squares(lambda p: curve(*p) - y, start, x_scale="jac", xtol=1e-14, ftol=1e-14)
    return found.x, normal_loglik(2 * found.cost, len(y))


def maximum_from(loglik, start):
    """Return the maximum that Nelder and Mead's method reaches from the start, and its height."""
    options = {"xatol": 1e-6, "fatol": 1e-8, "maxfev": 5000}
    found = optimize.minimize(lambda p: -loglik(*p), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def linear_loglik(columns, y):
    """Return the highest log-likelihood of a linear regression on these columns."""
    design = np.column_stack(columns)
    return normal_loglik(np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2), len(y))


def local_maxima(heights):
    """Return the places on a grid that are higher than both neighbours, the highest first."""
    places = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:]))
    return places[np.argsort(-heights[places])]
