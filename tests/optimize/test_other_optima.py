"""A note names another optimum that fits about as well, unless it is the same fit with other labels."""

import re

import numpy as np
import pytest
from optimize.references import curve_from, local_maxima
from scipy import stats

import thetahat as th


def named(fit, name):
    """Return the parameter's value in the fit's only note."""
    (note,) = fit.notes
    return float(re.search(rf"\b{name} = (-?[\d.]+\d)", note)[1])


def stated_gap(fit):
    return float(re.search(r"only ([\d.]+) log units lower", fit.notes[0])[1])


def two_bumps(second):
    x = np.linspace(0, 10, 60)

    def bump(height, centre):
        return height * np.exp(-2 * (x - centre) ** 2)

    y = bump(3, 2.5) + bump(second, 7.5) + 0.1 * np.cos(40 * (x - 5))
    fit = th.fit({"x": x, "y": y}, "y ~ normal(h*exp(-2*(x - c)^2), sd)")
    return fit, curve_from(bump, y, [3, 2.5]), curve_from(bump, y, [second, 7.5])


def test_a_curve_with_a_second_optimum():
    fit, (best, highest), (other, lower) = two_bumps(2.94)
    assert (fit.params["c"], named(fit, "c")) == pytest.approx((best[1], other[1]), abs=1e-3)
    assert stated_gap(fit) == pytest.approx(highest - lower, rel=0.05)
    assert fit.diagnostics["other_optima"][0]["c"] == pytest.approx(other[1], abs=0.01)


def test_an_optimum_that_is_far_lower_is_not_named():
    fit, (_, highest), (_, lower) = two_bumps(2)
    assert highest - lower > 10
    assert not fit.notes


def test_a_distribution_with_a_second_optimum():
    x, grid = np.array([0.8, 1, 1.1, 1.3, 8.6, 9, 9.2, 9.5]), np.linspace(0, 10, 10_001)
    heights = stats.cauchy.logpdf(x, grid[:, None], 0.4).sum(1)
    first, second = local_maxima(heights)
    fit = th.fit(x, "x ~ cauchy(m, 0.4)")
    assert (fit.params["m"], named(fit, "m")) == pytest.approx((grid[first], grid[second]), abs=2e-3)
    assert stated_gap(fit) == pytest.approx(heights[first] - heights[second], rel=0.05)


def test_a_dynamic_model_whose_rates_can_swap():
    t = np.linspace(0.25, 12, 30)

    def middle(amount, first, second):
        return amount * first * (np.exp(-first * t) - np.exp(-second * t)) / (second - first)

    y = np.random.default_rng(0).normal(middle(10, 1.2, 0.3), 0.1)
    best, loglik = curve_from(middle, y, [10, 1.2, 0.3])
    fit = th.fit(
        {"t": t, "y": y},
        "d(A)/d(t) = -k1*A; d(B)/d(t) = k1*A - k2*B; initial(A) = amount; initial(B) = 0; y ~ normal(B, sd)",
    )
    assert fit.loglik == pytest.approx(loglik, abs=1e-3)
    assert sorted([fit.params["k1"], named(fit, "k1")]) == pytest.approx(sorted(best[1:]), rel=2e-3)
    assert "equally well" in fit.notes[0]


def test_relabelled_components_of_a_mixture_are_not_named():
    rng = np.random.default_rng(1)
    fit = th.fit(np.r_[rng.normal(0, 1, 120), rng.normal(7, 1.5, 80)], "mixture(normal, normal)")
    assert (fit.status, list(fit.notes)) == ("ok", [])
