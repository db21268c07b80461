import mpmath as mp
import numpy as np
import pytest
from algebra.graphs import ROWS, UNKNOWNS, WEIGHT, X, differences, make_graph
from scipy import special

from thetahat.algebra.axes import length, smallest, sum_over, sum_terms
from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import exp, log, sqrt, symbol, where
from thetahat.algebra.functions import guard, log1p_over, sin
from thetahat.algebra.incomplete import log_gamma_upper
from thetahat.algebra.special import lgamma

a, _, b, _ = UNKNOWNS
EDGES = [1, 6, 7]


def at_points(exprs, values, points):
    parts = np.split(points, EDGES, axis=2)
    return evaluate_all(exprs, values | dict(zip(UNKNOWNS, parts, strict=True)))


@pytest.mark.parametrize("seed", range(60))
def test_both_sweeps_match_differences(seed):
    scalar, values, points, expected = make_graph(seed, series=2, points=2)

    def value(points):
        return np.broadcast_to(at_points([scalar], values, points)[0], (2, 2, 1))[:, :, 0]

    np.testing.assert_allclose(value(points), expected, rtol=1e-11, atol=1e-11)
    slopes = np.split(differences(value, points), EDGES, axis=2)
    reverse = at_points(gradient(scalar, UNKNOWNS), values, points)
    forward = at_points([derivative(scalar, unknown) for unknown in UNKNOWNS], values, points)
    for slope, back, along in zip(slopes, reverse, forward, strict=True):
        np.testing.assert_allclose(slope, np.broadcast_to(back, slope.shape), rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(slope.sum(2, keepdims=True), np.broadcast_to(along, (2, 2, 1)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_a_gradient_can_be_differentiated_again(seed):
    scalar, values, points, _ = make_graph(seed, steps=15)
    (slope,) = gradient(scalar, (a,))
    expected = differences(lambda points: np.reshape(at_points([slope], values, points)[0], ()), points)
    found = at_points(gradient(slope, UNKNOWNS), values, points)
    for part, truth in zip(found, np.split(expected, EDGES), strict=True):
        np.testing.assert_allclose(np.broadcast_to(np.ravel(part), truth.shape), truth, rtol=1e-6, atol=1e-6)


H = log1p_over(X - b, a)
ROOT = sqrt(a * X)
# Each has a branch that is NaN where it is not taken, at a = 0.5 and b = -0.3.
DROPPED = {
    "zero weight outside the support": sum_terms(ROWS, -(1 + a) * H - exp(-H), WEIGHT),
    "zero weight over a select": sum_over(ROWS, where(X > 1.5, sin(ROOT), b * ROOT), WEIGHT),
    "two selects": sum_over(ROWS, where(X > 0, sin(ROOT), b) + where(X > 1.5, b * ROOT, a)),
    "one condition for all rows": 3 * sum_over(ROWS, where(b > 0, sqrt(b * X * X), a * X)),
    "a scalar in the branch": a * sum_over(ROWS, where(b > 0, sqrt(b) * sin(a * X), a * X)),
    "a scalar used twice": where(b > 0, sin(sqrt(b)) + a * sqrt(b), a * b),
}


@pytest.mark.parametrize("scalar", DROPPED.values(), ids=DROPPED)
def test_a_branch_not_taken_does_not_reach_the_derivative(scalar):
    values = {X: np.array([[[1.0, -9.0, 2.0]]]), WEIGHT: np.array([[[2.0, 0.0, 1.0]]]), length(ROWS): np.array(3.0)}

    def at(exprs, point):
        found = evaluate_all(exprs, values | {a: point[0].reshape(1, 1, 1), b: point[1].reshape(1, 1, 1)})
        return np.array([x.item() for x in found])

    point = np.array([0.5, -0.3])
    expected = differences(lambda point: at([scalar], point)[0], point)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(at(gradient(scalar, (a, b)), point), expected, rtol=1e-7)
    np.testing.assert_allclose(at([derivative(scalar, a), derivative(scalar, b)], point), expected, rtol=1e-7)


def test_a_minimum_over_rows_has_a_derivative_only_under_a_guard():
    values = {X: np.array([[[1.0, 2.0]]]), a: np.full((1, 1, 1), 0.5)}
    guarded = guard(smallest(X * a) > 0) + log(a)
    assert evaluate(derivative(guarded, a), values) == evaluate(gradient(guarded, (a,))[0], values) == 2
    assert np.isnan(evaluate(derivative(smallest(X * a), a), values))
    with pytest.raises(NotImplementedError):
        gradient(smallest(X * a), (a,))


def test_the_second_derivative_of_lgamma_on_a_long_array():
    x, values = symbol("x", "rows"), np.geomspace(1e-20, 1e20, 4001)
    found = evaluate(derivative(derivative(lgamma(x), x), x), {x: values})
    np.testing.assert_allclose(found, special.polygamma(1, values), rtol=1e-14)


def test_a_slope_by_differences_has_derivatives_of_its_own():
    shape, x = symbol("shape"), symbol("x")
    mixed = derivative(derivative(log_gamma_upper(shape, x), shape), x)
    expected = mp.diff(lambda a, x: mp.log(mp.gammainc(a, x, regularized=True)), (2.5, 3), (1, 1))
    assert evaluate(mixed, {shape: np.array([2.5]), x: np.array([3.0])}) == pytest.approx(float(expected), rel=1e-9)
