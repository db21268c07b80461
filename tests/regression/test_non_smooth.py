"""Objectives that are not smooth, against linear programming and the lasso's conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import thetahat as th


@pytest.mark.parametrize(("n", "origin", "unit"), [(30, 0, 1), (100, 2000, 1e-9), (300, 0, 1e9), (2000, 2000, 1)])
def test_laplace_errors_give_least_absolute_deviations(n, origin, unit):
    rng = np.random.default_rng(n)
    x, g = rng.normal(size=n), np.arange(n) % 4
    z = x + g + rng.laplace(size=n)
    design = np.c_[np.ones(n), x, np.eye(4)[g, 1:]]
    scale = -optimize.linprog(-z, A_eq=design.T, b_eq=np.zeros(5), bounds=(-1, 1)).fun / n * unit
    error = scale * np.sqrt(np.linalg.inv(design.T @ design)[1, 1])
    data, model = {"z": z * unit, "x": x + origin, "g": g}, "z ~ laplace(linear(x + C(g)), s)"
    fit = th.fit(data, model, method="mle")
    assert_allclose(fit.params["s"], scale, rtol=2e-5)
    assert_allclose([fit.se["coef[x]"], th.fit(data, model, method="map").se["coef[x]"]], error, rtol=0.15)


def test_a_laplace_prior_gives_the_lasso():
    rng = np.random.default_rng(0)
    design = np.linalg.qr(rng.normal(size=(40, 6))).Q
    y = design @ [5, -4, 0, 0, 0.5, 3] + rng.normal(size=40)
    data = {"y": y, **{f"x{i}": column for i, column in enumerate(design.T)}}
    fit = th.fit(data, "y ~ 0 + .; coef ~ laplace(0, 0.5)", family="normal(scale=1)", method="map")
    free = design.T @ y
    assert_allclose(list(fit.params.values()), np.sign(free) * (np.abs(free) - 2).clip(0), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_breakpoint_is_sought_between_every_two_rows(seed):
    x = np.linspace(0, 10, 21)
    y = 1 + 0.5 * np.minimum(x, 6.1) + 0.4 * np.random.default_rng(seed).normal(size=21)
    least = min(np.polyfit(np.minimum(x, t), y, 1, full=True)[1][0] for t in np.linspace(1, 10, 901))
    a, b, t, _ = th.fit({"x": x, "y": y}, "y ~ normal(a + b*min(x, t), sd)").params.values()
    assert np.square(y - a - b * np.minimum(x, t)).sum() < least * (1 + 1e-6)
