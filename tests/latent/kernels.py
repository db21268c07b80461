"""Gaussian processes by dense linear algebra, from the textbook's formulas (Rasmussen and Williams 2006)."""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

KERNELS = {
    "squared_exponential": lambda d: np.exp(-(d**2) / 2),
    "exponential": lambda d: np.exp(-d),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 * d**2 / 3) * np.exp(-(5**0.5) * d),
}


def covariance(kernel, first, second, sd, length, period=None):
    """The points have shape (rows,) or (inputs, rows), and there may be a length for each input."""
    first, second = (np.atleast_2d(each).T for each in (first, second))
    if kernel == "periodic":
        return sd**2 * np.exp(-2 * (np.sin(np.pi * cdist(first, second) / period) / length) ** 2)
    return sd**2 * KERNELS[kernel](cdist(first / length, second / length))


def drawn(rng, matrix):
    return np.linalg.cholesky(matrix + 1e-9 * matrix[0, 0] * np.eye(len(matrix))) @ rng.normal(size=len(matrix))


def loglik(residuals, matrix):
    root = np.linalg.cholesky(matrix)
    z = linalg.solve_triangular(root, residuals, lower=True)
    return -z @ z / 2 - np.log(root.diagonal()).sum() - len(z) * np.log(2 * np.pi) / 2


def newton(function, fit, names):
    """Return the function at a fit's estimate, the step to its maximum in the fit's standard errors, and its own."""
    point, se = (np.array([each[name] for name in names]) for each in (fit.params, fit.se))
    steps = 0.01 * np.diag(se)
    slope = np.array([function(*point + a) - function(*point - a) for a in steps]) / 0.02
    hessian = np.zeros(steps.shape)
    for i, j in zip(*np.triu_indices(len(point)), strict=True):
        corners = (s * t * function(*point + s * steps[i] + t * steps[j]) for s in (1, -1) for t in (1, -1))
        hessian[i, j] = hessian[j, i] = -sum(corners) / 0.02**2
    return function(*point), np.linalg.solve(hessian, slope), se * np.sqrt(np.linalg.inv(hessian).diagonal())
