"""The parameter values that the battery tries for each family, and the means to evaluate a law at them."""

import numpy as np
import pytest

from thetahat.algebra.axes import length, sum_terms
from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import data, symbol
from thetahat.families import FAMILIES, numeric

CASES = {
    "normal": [(3, 2)],
    "lognormal": [(1, 0.6)],
    "student_t": [(7, 3, 2), (0.7, -1, 0.5)],
    "cauchy": [(3, 2)],
    "logistic": [(3, 2)],
    "laplace": [(3, 2)],
    "halfnormal": [(2,)],
    "halfcauchy": [(2,)],
    "half_student_t": [(6, 2)],
    "skew_normal": [(3, 2, 4), (3, 2, -1.5)],
    "johnson_su": [(-0.8, 1.7, 3, 2)],
    "birnbaum_saunders": [(0.6, 3)],
    "inverse_gaussian": [(3, 5), (3, 0.4)],
    "gamma": [(3.5, 2), (0.3, 2), (400, 0.1)],
    "invgamma": [(5.5, 2)],
    "chi2": [(4.5,), (0.6,)],
    "exponential": [(2.5,)],
    "nakagami": [(1.8, 3)],
    "rayleigh": [(2,)],
    "weibull": [(1.7, 3), (0.5, 3), (60, 3)],
    "frechet": [(4.5, 3)],
    "loglogistic": [(4.5, 3)],
    "gompertz": [(0.4, 3), (0.001, 10)],
    "gompertz_hazard": [(0.3, 0.15)],
    "weibull3": [(2.4, 3, 10)],
    "lognormal3": [(1, 0.5, 10)],
    "pearson3": [(3, 2, 0.9), (3, 2, -1.2), (3, 2, 0.05), (3, 2, 0)],
    "gengamma": [(1, 0.4, 0.7), (1, 0.2, -0.6), (1, 0.4, 0.04)],
    "gumbel": [(3, 2)],
    "gumbel_min": [(3, 2)],
    "gev": [(3, 2, 0.2), (3, 2, -0.3), (3, 2, 0), (3, 2, 1.3)],
    "genlogistic": [(3, 2, 0.15), (3, 2, -0.2), (3, 2, 0)],
    "genpareto": [(2, 0.2), (2, -0.3), (2, 0), (2, 1.3)],
    "pareto": [(4.5, 2)],
    "lomax": [(4.5, 2)],
    "burr": [(2.5, 3, 2)],
    "uniform": [(2, 7)],
    "beta": [(2.5, 4), (0.6, 0.8)],
    "loguniform": [(2, 70)],
    "von_mises": [(0, 2.5), (2.6, 1.2), (-1, 300)],
    "poisson": [(3.7,), (250,)],
    "discrete_uniform": [(2, 9)],
    "bernoulli": [(0.3,)],
    "geometric": [(0.2,)],
    "negbinom": [(6, 1.7)],
    "binomial": [(14, 0.35)],
    "gamma_mean": [(7, 3.5)],
    "beta_mean": [(0.4, 6.5)],
    "beta_binomial": [(14, 2.5, 1.4)],
    "beta_binomial_mean": [(14, 0.6, 3.9)],
}
every_case = pytest.mark.parametrize(
    ("family", "values"),
    [pytest.param(FAMILIES[name], values, id=f"{name}{values}") for name, each in CASES.items() for values in each],
)

ROWS = "rows"
X = data("x", ROWS)


def free(family, values):
    """The law with a symbol for each argument that can be estimated, and those symbols' values."""
    fillers = [v if a.role == "known" else symbol(a.name) for a, v in zip(family.arguments, values, strict=True)]
    return family(*fillers), {
        f: np.full((1, 1, 1), float(v)) for f, v in zip(fillers, values, strict=True) if f is not v
    }


def rows(x):
    x = np.asarray(x, float).reshape(1, 1, -1)
    return {X: x, length(ROWS): np.array(float(x.size))}


def at(expr, x, known=None):
    return np.broadcast_to(evaluate(expr, {**(known or {}), **rows(x)}), (1, 1, np.size(x))).ravel()


def slopes(scalar, known, fixed):
    return np.array([part.item() for part in evaluate_all(gradient(scalar, tuple(known)), {**known, **fixed})])


def differences(function, known, step=1e-5):
    """Fourth-order central differences of `function(known)` in each symbol."""
    found = []
    for unknown, value in known.items():
        h = step * (abs(value.item()) or 1)
        near, far = (
            function({**known, unknown: value + k * h}) - function({**known, unknown: value - k * h}) for k in (1, 2)
        )
        found.append((8 * near - far) / (12 * h))
    return np.array(found)


def check_gradient(expr, x, known):
    """The reverse derivative of the sum over the rows, and the forward one of each row, against differences."""
    expected = differences(lambda moved: at(expr, x, moved), known)
    size = abs(expected).max() + 1
    np.testing.assert_allclose(slopes(sum_terms(ROWS, expr), known, rows(x)), expected.sum(1), atol=1e-6 * size)
    np.testing.assert_allclose([at(derivative(expr, s), x, known) for s in known], expected, atol=1e-6 * size)


def quantiles(law, known, p=(0.002, 0.03, 0.21, 0.47, 0.74, 0.96, 0.998)):
    return numeric.quantile(law, np.reshape(p, (1, 1, -1)), known).ravel()


def check_draws(law, known, log_cdf):
    """By the Dvoretzky-Kiefer-Wolfowitz inequality, right draws fail less than once in a million."""
    n = 20_000
    drawn = numeric.draw(law, np.random.default_rng(0), (1, 1, n), known)
    assert drawn.shape == (1, 1, n)
    x = quantiles(law, known, np.linspace(0.02, 0.98, 25))
    distance = (x >= drawn[0].T).mean(0) - np.exp(at(log_cdf, x, known))
    assert abs(distance).max() < np.sqrt(np.log(2e6) / (2 * n))
