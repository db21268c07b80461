"""The forms that exist to avoid cancellation, with their derivatives, on both back ends against 120 digits."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest

from thetahat.algebra import expr as e
from thetahat.algebra import functions as f
from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.incomplete import gamma_log_odds, log_beta_lower
from thetahat.algebra.special import log_below_tangent, stirling_remainder

SMALL = [sign * size for sign in (1, -1) for size in (1e-14, 1e-7, 9e-4, 1.1e-3, 0.02, 0.3)]
WIDE = [-200, -40, -1, -1e-9, 0, 1e-9, 2, 40, 200]
CASES = [
    (e.logistic, lambda x: 1 / (1 + mp.exp(-x)), [WIDE]),
    (e.softplus, lambda x: mp.log1p(mp.exp(x)), [WIDE]),
    (log_below_tangent, lambda r: mp.log(r) - (r - 1), [[1e-30, *(1 + u for u in SMALL), 50]]),
    (f.log1mexp, lambda x: mp.log(-mp.expm1(x)), [[-200, -40, -0.7, -0.69, -1e-12]]),
    (f.logaddexp, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [[-90, 1, 100], [-90, 2, 99]]),
    (f.log1p_over, lambda z, s: mp.log1p(s * z) / s if s else z, [[-2, 1, 3], [0, *SMALL]]),
    (f.expm1_over, lambda z, s: mp.expm1(s * z) / s if s else z, [[-2, 1, 3], [0, *SMALL]]),
    (
        stirling_remainder,
        lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2,
        [[1e-8, 0.5, 3, 15.9, 16, 1e3, 1e12]],
    ),
]


@pytest.mark.parametrize("axis", ["", "rows"])
@pytest.mark.parametrize(("op", "exact", "grids"), CASES, ids=[case[0].name for case in CASES])
def test_value_and_derivatives(kernel_type, op, exact, grids, axis):
    unknowns = tuple(e.symbol(f"x{i}", axis) for i in range(len(grids)))
    points = np.array(list(itertools.product(*grids)), float)
    kernel = kernel_type(sum_over(axis, op(*unknowns)), unknowns, {length(axis): np.ones((1, 1, 1))})
    values, slopes = kernel.value_and_gradient(points[None])
    with mp.workdps(120):
        for point, value, slope in zip(points, values[0], slopes[0], strict=True):
            at = list(map(mp.mpf, point))
            assert value == pytest.approx(float(exact(*at)), rel=5e-12, abs=0)
            expected = [float(mp.diff(exact, at, order.tolist())) for order in np.eye(len(at), dtype=int)]
            assert slope == pytest.approx(expected, rel=1e-11, abs=0)


def _gamma_odds(a, x):
    return mp.log(mp.gammainc(a, 0, x) / mp.gammainc(a, x, mp.inf))


def _log_beta(a, b, t):
    if t > mp.log(a / b):
        return mp.log1p(-mp.betainc(b, a, 0, 1 / (1 + mp.exp(t)), regularized=True))
    return mp.log(mp.betainc(a, b, 0, 1 / (1 + mp.exp(-t)), regularized=True))


SHAPES = [1e-4, 0.011, 0.5, 3.7, 60, 900]
GAMMA = [(a, x) for a in SHAPES for x in (1e-12, 0.3 * a, 0.97 * a, a + 0.99, a + 1.01, a + 3 * a**0.5, 4 * a + 800)]
BETA = [(a, b, np.log(a / b) + t) for a in SHAPES for b in SHAPES[1::2] for t in (-12, -0.4, 0.01, 0.3, 3)]


@pytest.mark.parametrize("axis", ["", "rows"])
@pytest.mark.parametrize(
    ("op", "exact", "points"), [(gamma_log_odds, _gamma_odds, GAMMA), (log_beta_lower, _log_beta, BETA)]
)
def test_incomplete_functions_in_every_region(kernel_type, op, exact, points, axis):
    """Along the rows, neighbouring lanes take different pieces."""
    points = np.array(points, float)
    unknowns = tuple(e.symbol(f"x{i}", axis) for i in range(points.shape[1]))
    weights, size = e.data("weights", axis), len(points) if axis else 1
    values = {length(axis): np.full((1, 1, 1), size), weights: np.eye(size)[:, None]}
    kernel = kernel_type(sum_over(axis, op(*unknowns) * weights), unknowns, values)
    found, slopes = kernel.value_and_gradient(np.tile(points.T.ravel(), (size, 1, 1)) if axis else points[None])
    slopes = slopes.reshape(len(points), -1, size).sum(2)
    expected, by_first = _exactly(exact, tuple(map(tuple, points)))
    np.testing.assert_allclose(found.ravel(), expected, rtol=2e-12, atol=1e-13)
    np.testing.assert_allclose(slopes[:, 0], by_first, rtol=1e-7, atol=1e-9)


@functools.cache
def _exactly(exact, points):
    with mp.workdps(40):
        points, step = [list(map(mp.mpf, point)) for point in points], mp.mpf(1e-18)
        values = [exact(*point) for point in points]
        slopes = [(exact(a + step, *rest) - value) / step for (a, *rest), value in zip(points, values, strict=True)]
    return np.array(values, float), np.array(slopes, float)
