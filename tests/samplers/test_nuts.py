"""NUTS against exact posteriors. A check fails by chance about once in 150,000 runs (4.5 Monte Carlo errors)."""

import math
from itertools import islice

import numpy as np
import pytest
from samplers.densities import LEVELS, assert_quantiles, bounded, normal_target, rotated, student, target_of
from scipy import stats
from scipy.special import digamma

from thetahat.diagnostics import diagnose
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts import integrator, sample, segments
from thetahat.samplers.nuts import warmup as adaptation

pytestmark = pytest.mark.filterwarnings("error")

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def grid_quantiles(grid, density):
    return np.interp(LEVELS, (np.cumsum(density) - density / 2) / density.sum(), grid)


NORMALS = {
    "one parameter": ([3.0], [[4.0]], 0.0),
    "far and narrow": ([1e8, 0, 5], np.diag([0.03, 1e5, 1e-6]) ** 2, 0.0),
    "thin ridge": ([1e8, 0], np.array([[1, 0.99999], [0.99999, 1]]) * np.outer([0.03, 1e4], [0.03, 1e4]), [1e8 + 5, 0]),
    "ill conditioned": (np.full(25, 10.0), rotated(25, 1e6), 0.0),
}


@pytest.mark.parametrize("case", NORMALS)
def test_normal_from_a_poor_guess(case):
    mean, covariance, start = NORMALS[case]
    chains = sample(normal_target(mean, covariance, start=start), Plan(0))
    white = (chains.points - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_quantiles(white[:, :, -1], stats.norm.ppf(LEVELS), 1000)
    assert_quantiles((white**2).sum(-1), stats.chi2.ppf(LEVELS, len(mean)))
    assert chains.trouble is None
    assert chains.statistics["n_steps"].mean() < 10
    np.testing.assert_allclose(chains.statistics["lp"], -(white**2).sum(-1) / 2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("error", [1, 1e-4, 1e4])
def test_normal_approximation_is_used_but_not_trusted(error):
    covariance = rotated(25, 1e6)
    factor = np.linalg.cholesky(covariance)
    factor[:, 0] *= error
    chains = sample(normal_target(np.zeros(25), covariance), Plan(0, centre=np.zeros(25), factor=factor))
    assert_quantiles(-2 * chains.statistics["lp"], stats.chi2.ppf(LEVELS, 25))
    assert chains.details["gradients"] < (40_000 if error == 1 else 300_000)


@pytest.mark.parametrize(
    ("covariance", "chosen"),
    [
        (np.diag(np.geomspace(1, 1e4, 20)), "diagonal"),
        (np.eye(40) + 5, "low_rank"),
        (rotated(6, 1e6), "dense"),
    ],
)
def test_choice_of_metric(covariance, chosen):
    chains = sample(normal_target(np.zeros(len(covariance)), covariance), Plan(0))
    assert chains.details["metric"] == chosen
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS, scale=np.sqrt(covariance[0, 0])))


def funnel(x, gradient, data, sizes, _):
    """x[0] is normal with sd data[0], and is the log of the others' variance."""
    precision, squares = math.exp(-x[0]), 0.0
    for i in range(1, sizes[0]):
        squares += x[i] ** 2 * precision
        gradient[i] = -x[i] * precision
    gradient[0] = (squares - sizes[0] + 1) / 2 - x[0] / data[0] ** 2
    return -(squares + (sizes[0] - 1) * x[0] + (x[0] / data[0]) ** 2) / 2


@pytest.mark.parametrize("target_accept", [0.3, 0.8])
def test_subdivided_steps_are_exact_in_a_funnel(target_accept):
    chains = next(segments(target_of(funnel, 2, [2]), Plan(0, draws=50_000), target_accept=target_accept))
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS, scale=2), 10_000)


def test_a_deep_funnel_is_reported():
    chains = sample(target_of(funnel, 3, [9]), Plan(0))
    assert chains.details["divergences"] == chains.statistics["diverging"].sum() > 0
    assert "divergence" in chains.trouble


def test_slow_energy_is_reported_or_thinned_away(monkeypatch):
    target = target_of(funnel, 60, [1])
    chains = next(each for each in islice(segments(target, Plan(0)), 3) if not each.trouble)
    assert_quantiles(chains.points[:, :, 0], stats.norm.ppf(LEVELS), 100)
    monkeypatch.setattr(adaptation, "_MOST_THINNING", 1)
    assert "E-BFMI" in sample(target, Plan(0)).trouble


def test_support_boundaries_are_rejections_and_leave_the_step_alone():
    chains = sample(target_of(bounded, 3, start=0.5), Plan(0, draws=30_000))
    for i, law in enumerate([stats.halfnorm, stats.uniform(-1, 2), stats.expon]):
        assert_quantiles(chains.points[:, :, i], law.ppf(LEVELS), 8000)
    assert chains.trouble is None
    assert chains.details["left_support"] > 10_000
    assert chains.details["step_size"] > 0.1


def frechet(x, gradient, data, sizes, _):
    gradient[0] = 2 / x[0] ** 3 - 3 / x[0]
    return -3 * math.log(x[0]) - x[0] ** -2.0 if x[0] > 0 else -math.inf


def test_a_steep_boundary():
    chains = sample(target_of(frechet, 1, start=1.0), Plan(0, draws=10_000))
    assert_quantiles(chains.points[:, :, 0], stats.invweibull.ppf(LEVELS, 2))
    assert chains.trouble is None


@pytest.mark.parametrize("df", [1, 3])
def test_heavy_tails(df):
    chains = sample(target_of(student, 2, [df]), Plan(0, draws=10_000))
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, df), 600)


def test_two_stages_are_exact_and_save_gradients_in_many_dimensions(monkeypatch):
    target = target_of(student, 300, [20])
    chains = sample(target, Plan(0))
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, 20), 3000)
    # The mean log-density, which an error in the energy would shift in all the coordinates together.
    found = diagnose(chains.statistics["lp"])
    assert abs(found.mean + 300 * 10.5 * (digamma(10.5) - digamma(10))) < 4.5 * found.mcse_mean
    monkeypatch.setattr(integrator, "_STAGED_DIMENSION", math.inf)
    assert chains.details["gradients"] < 0.6 * sample(target, Plan(0)).details["gradients"]


def schools(x, gradient, data, sizes, _):
    tau = math.exp(x[1])
    total = x[1] - x[0] ** 2 / 50 - math.log1p(tau**2 / 25)
    gradient[0], gradient[1] = -x[0] / 25, 1 - 2 * tau**2 / (25 + tau**2)
    for j in range(8):
        residual = (EFFECTS[j] - x[0] - tau * x[2 + j]) / ERRORS[j]
        total -= (residual**2 + x[2 + j] ** 2) / 2
        gradient[0] += residual / ERRORS[j]
        gradient[1] += residual / ERRORS[j] * tau * x[2 + j]
        gradient[2 + j] = residual / ERRORS[j] * tau - x[2 + j]
    return total


def test_eight_schools():
    chains = sample(target_of(schools, 10), Plan(0, draws=5000))
    grid = np.linspace(-12, 6, 2000)
    covariances = [np.diag(ERRORS**2 + tau**2) + 25 for tau in np.exp(grid)]
    density = [stats.multivariate_normal.pdf(EFFECTS, cov=covariance) for covariance in covariances]
    density *= stats.halfcauchy.pdf(np.exp(grid), scale=5) * np.exp(grid)
    assert_quantiles(chains.points[:, :, 1], grid_quantiles(grid, density), 6000)
    assert chains.trouble is None
    assert chains.details["gradients"] < 250_000


def saturation(x, gradient, data, sizes, _):
    """Michaelis-Menten in the logs of its constants, with errors of sd 0.03 and priors of sd 3."""
    rows = sizes[1] // 2
    total = -(x[0] ** 2 + x[1] ** 2) / 18
    gradient[0], gradient[1] = -x[0] / 9, -x[1] / 9
    for i in range(rows):
        share = data[i] / (math.exp(x[1]) + data[i])
        rate = math.exp(x[0]) * share
        residual = (data[rows + i] - rate) / 0.03
        total -= residual**2 / 2
        gradient[0] += residual * rate / 0.03
        gradient[1] -= residual * rate * (1 - share) / 0.03
    return total


def test_a_curved_ridge():
    dose = np.linspace(0.1, 1, 8)
    rate = 2 * dose / (3 + dose) + np.random.default_rng(0).normal(0, 0.03, 8)
    chains = sample(target_of(saturation, 2, [*dose, *rate]), Plan(0, draws=10_000))
    top, half = np.linspace(-3, 14, 1500)[:, None], np.linspace(-3, 14, 600)
    squares = sum((y - np.exp(top) * x / (np.exp(half) + x)) ** 2 for x, y in zip(dose, rate, strict=True))
    density = np.exp(-squares / (2 * 0.03**2) - (top**2 + half**2) / 18).sum(0)
    assert_quantiles(chains.points[:, :, 1], grid_quantiles(half, density), 2000)


def regression(x, gradient, data, sizes, _):
    """Flat priors on the coefficients and on the log of the sd, which comes last. Each row ends with its response."""
    width = sizes[0]
    rows, precision, squares = sizes[1] // width, math.exp(-2 * x[width - 1]), 0.0
    for j in range(width):
        gradient[j] = 0.0
    for i in range(rows):
        residual = data[(i + 1) * width - 1]
        for j in range(width - 1):
            residual -= data[i * width + j] * x[j]
        squares += residual**2 * precision
        for j in range(width - 1):
            gradient[j] += residual * precision * data[i * width + j]
    gradient[width - 1] = squares - rows
    return -squares / 2 - rows * x[width - 1]


def test_regression_with_three_residual_degrees_of_freedom():
    table = np.random.default_rng(0).normal(size=(13, 11))
    design = table[:, :-1]
    estimate, (squares,), _, _ = np.linalg.lstsq(design, table[:, -1])
    chains = sample(target_of(regression, 11, table.ravel()), Plan(0, draws=3000))
    error = np.sqrt(squares / 3 * np.linalg.inv(design.T @ design)[0, 0])
    assert_quantiles(chains.points[:, :, 0], stats.t.ppf(LEVELS, 3, estimate[0], error))
    assert_quantiles(squares * np.exp(-2 * chains.points[:, :, -1]), stats.chi2.ppf(LEVELS, 3))
