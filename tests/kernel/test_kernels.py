"""What both back ends must do alike."""

import math

import numpy as np
import pytest
from algebra.graphs import ROWS, UNKNOWNS, X, differences, make_graph
from scipy import stats

from thetahat.algebra.axes import largest, length, smallest, sum_over, sum_terms
from thetahat.algebra.expr import constant, exp, log, log1p, softplus, symbol
from thetahat.algebra.functions import guard, log1p_over

GEV_UNKNOWNS = loc, log_scale, shape = tuple(map(symbol, ["loc", "log_scale", "shape"]))
H = log1p_over((X - loc) / exp(log_scale), shape)
GEV = sum_terms(ROWS, -(1 + shape) * H - exp(-H) - log_scale)


def rows_of(x):
    return {X: x, length(ROWS): np.full((1, 1, 1), float(x.shape[2]))}


def check_graph(kernel_type, seed, **sizes):
    scalar, values, points, expected = make_graph(seed, **sizes)
    kernel = kernel_type(scalar, UNKNOWNS, values)
    value, slopes = kernel.value_and_gradient(points)
    np.testing.assert_allclose([value, kernel.value(points)], [expected] * 2, rtol=1e-10, atol=1e-10)
    noise = 1e-7 * (1 + np.abs(expected).max())
    np.testing.assert_allclose(slopes, differences(kernel.value, points), rtol=1e-6, atol=noise)


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_graphs(kernel_type, seed):
    check_graph(kernel_type, seed, series=3, points=2)


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 31, 32, 33, 64, 65])
def test_every_remainder_of_a_loop(kernel_type, size):
    for seed in range(3):
        check_graph(kernel_type, seed, rows=size, levels=size, coefficients=size)


@pytest.mark.parametrize(("series", "points", "rows"), [(200, 3, 37), (2, 250, 70), (2, 2, 16_000)])
@pytest.mark.parametrize("seed", range(4))
def test_jobs_that_run_in_blocks(kernel_type, seed, series, points, rows):
    check_graph(kernel_type, seed, series=series, points=points, rows=rows, steps=20)


@pytest.mark.parametrize(("series", "points", "rows"), [(1, 1, 50), (700, 31, 50), (2, 2, 40_001)])
def test_gev_against_scipy(kernel_type, series, points, rows):
    random = np.random.default_rng(0)
    x = random.gumbel(size=(series, 1, rows))
    at = random.uniform(0, 0.1, (series, points, 3))
    at[0, 0, 2] = 0
    value, slopes = kernel_type(GEV, GEV_UNKNOWNS, rows_of(x)).value_and_gradient(at)

    def exact(at):
        return stats.genextreme.logpdf(x[-2:], -at[..., 2:], at[..., :1], np.exp(at[..., 1:2])).sum(2)

    np.testing.assert_allclose(value[-2:], exact(at[-2:]), rtol=1e-12)
    np.testing.assert_allclose(slopes[-2:], differences(exact, at[-2:]), rtol=1e-6, atol=1e-8 * rows)


def test_long_rows_with_a_sum_that_feeds_them(kernel_type):
    x = np.random.default_rng(0).normal(size=(1, 1, 40_000))
    spread = sum_over(ROWS, (exp(loc * X) - sum_over(ROWS, exp(loc * X)) / 40_000) ** 2)
    value = kernel_type(spread, (loc,), rows_of(x)).value(np.full((1, 1, 1), 0.3))
    np.testing.assert_allclose(value, 40_000 * np.exp(0.3 * x).var())


def test_outside_the_support_is_minus_infinity(kernel_type):
    kernel = kernel_type(GEV, GEV_UNKNOWNS, rows_of(np.array([[[0.0, 1.0, 9.0]]])))
    points = np.array([[[0, 0, -0.5], [0, 0, 0.1], [np.nan, 0, 0]]])
    for value in kernel.value(points), kernel.value_and_gradient(points)[0]:
        assert np.isneginf(value).tolist() == [[True, False, True]]


def test_extremes_over_rows(kernel_type):
    x = np.linspace(1, 3, 37).reshape(1, 1, -1)
    inside = guard((smallest(log(X - loc)) > -1) & (largest(X - loc) < 4))
    points = np.array([[[0.6], [0.7], [-0.9], [-1.1], [1.01]]])
    assert np.isfinite(kernel_type(inside, (loc,), rows_of(x)).value(points)).tolist() == [[1, 0, 1, 0, 0]]


def test_select_composes_and_leaves_the_original(kernel_type):
    scalar, values, points, expected = make_graph(1, series=6, points=2)
    kernel = kernel_type(scalar, UNKNOWNS, values)
    slopes = kernel.value_and_gradient(points)[1]
    chosen = kernel.select(np.array([5, 0, 3])).select(np.array([2, 0, 0]))
    value, chosen_slopes = chosen.value_and_gradient(points[[3, 5, 5]])
    np.testing.assert_allclose(value, expected[[3, 5, 5]])
    np.testing.assert_allclose(chosen_slopes, slopes[[3, 5, 5]])
    np.testing.assert_allclose(kernel.value(points), expected)


def test_one_series_serves_any_number(kernel_type):
    scalar, values, points, expected = make_graph(1, points=4)
    kernel = kernel_type(scalar, UNKNOWNS, values).select(np.arange(4))
    np.testing.assert_allclose(kernel.value(points.swapaxes(0, 1)), expected.T)


def test_a_function_of_nothing(kernel_type):
    value, slopes = kernel_type(constant(2), (loc,), {}).value_and_gradient(np.ones((2, 3, 1)))
    np.testing.assert_array_equal(value, np.full((2, 3), 2.0), strict=True)
    np.testing.assert_array_equal(slopes, np.zeros((2, 3, 1)), strict=True)


@pytest.mark.parametrize("batch", [(0, 2), (2, 0)])
def test_no_points(kernel_type, batch):
    kernel = kernel_type(GEV, GEV_UNKNOWNS, rows_of(np.ones((1, 1, 5))))
    assert kernel.value(np.ones((*batch, 3))).shape == batch


@pytest.mark.parametrize("seed", range(200, 230))
def test_many_points_of_a_series(kernel_type, seed):
    scalar, values, points, expected = make_graph(seed, series=2, points=128 + seed % 35)
    np.testing.assert_allclose(kernel_type(scalar, UNKNOWNS, values).value(points), expected, rtol=1e-10, atol=1e-10)


def test_many_points_some_outside_the_support(kernel_type):
    random = np.random.default_rng(0)
    x, at = random.gumbel(size=(3, 1, 50)), random.normal(0, 0.3, (3, 333, 3))
    exact = stats.genextreme.logpdf(x, -at[..., 2:], at[..., :1], np.exp(at[..., 1:2])).sum(2)
    assert 0.1 < np.isinf(exact).mean() < 0.9
    np.testing.assert_allclose(kernel_type(GEV, GEV_UNKNOWNS, rows_of(x)).value(at), exact, rtol=1e-9)


@pytest.mark.parametrize("points", [3, 130])
@pytest.mark.parametrize(
    "terms", [[1e-300], [1e-17, 3e-17], [1.0], [1e149, 1e151, 1e300, 2], [-0.999, 5, -1e-20], [0, -1], [1, -2]]
)
def test_sums_of_logarithms_neither_overflow_nor_lose_small_terms(kernel_type, terms, points):
    x, at = np.resize(terms, (1, 1, 40_001)), np.ones((1, points, 1))
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(math.fsum(np.log1p(x).ravel()), nan=-np.inf, neginf=-np.inf)
    found = kernel_type(sum_over(ROWS, log1p(loc * X)), (loc,), rows_of(x)).value(at)
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("points", [3, 130])
def test_sums_of_softplus(kernel_type, points):
    x, at = np.random.default_rng(0).normal(-8, 2, (1, 1, 3000)), np.geomspace(1e-3, 90, points)[None, :, None]
    at[:, ::2] *= -1
    found = kernel_type(sum_over(ROWS, softplus(loc * X)), (loc,), rows_of(x)).value(at)
    np.testing.assert_allclose(found, np.logaddexp(0, at * x).sum(2), rtol=1e-12)
