"""A mean is infinite, at the estimate and at each end of an interval, exactly where its integral diverges."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

KINDS = "profile", "wald", "bootstrap"


def sample(law, size=150):
    return law.ppf((np.arange(size) + 0.5) / size)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "finite"), [(0.45, 0), (0.93, 1), (1.1, 2), (2, 3)])
def test_the_mean_follows_the_shape_across_one(kind, shape, finite):
    """As the shape rises, first the mean's lower end turns finite, then its estimate, then its upper end."""
    found = th.fit(sample(stats.pareto(shape)), "pareto(shape, 1)", seed=0).expect("x", kind=kind)
    figures = np.array([found.lower, found.estimate, found.upper])
    assert (figures[:finite] < 100).all() and (figures[finite:] == np.inf).all()


def test_a_finite_end_of_an_infinite_mean_is_that_at_the_end_of_the_shape():
    for shape in 0.86, 0.95:
        fit = th.fit(sample(stats.pareto(shape)), "pareto(shape, 1)")
        most = fit.interval("shape").upper
        assert fit.expect("x").lower == pytest.approx(most / (most - 1), rel=1e-3)


def test_a_posterior_mean_is_infinite_if_any_draw_makes_it_so():
    found = th.fit(sample(stats.lomax(1)), "lomax", method="mcmc", seed=0).expect("x")
    assert found.lower < 100 and found.estimate == found.upper == np.inf


@pytest.mark.parametrize(
    ("law", "family", "text"),
    [
        (stats.lomax(0.45), "lomax", "x"),
        (stats.genpareto(0.9), "genpareto", "x^2"),
        (stats.invgamma(1), "invgamma", "x^2"),
        (stats.lognorm(0.05), "lognormal", "exp(x)"),
        (stats.lognorm(0.05), "lognormal", "max(exp(x) - 2, 0)"),
        (stats.weibull_min(0.8, scale=0.01), "weibull", "exp(x)"),
        (stats.uniform(), "lomax", "exp(3*x)"),
    ],
)
def test_a_mean_that_diverges_throughout(law, family, text):
    found = th.fit(sample(law), family).expect(text)
    assert (found.estimate, *found) == (np.inf, np.inf, np.inf)


def test_a_finite_mean_whose_terms_overflow():
    fit = th.fit(sample(stats.expon(scale=0.99)), "exponential")
    rate = fit.params["rate"]
    assert fit.expect("exp(x)").estimate == pytest.approx(rate / (rate - 1), rel=1e-4)


def test_a_fit_at_a_limit_has_the_limiting_mean_and_an_open_end():
    x = sample(stats.uniform())
    found = th.fit(x, "student_t").expect("exp(x)")
    assert found.estimate == pytest.approx(np.exp(x.mean() + x.var() / 2), rel=1e-5) and found.upper == np.inf


@pytest.mark.parametrize("kind", KINDS)
def test_an_undefined_mean_says_so(kind):
    found = th.fit(sample(stats.cauchy()), "cauchy", seed=0).expect("x", kind=kind)
    assert np.isnan([found.estimate, *found]).all() and "undefined" in found.notes[0]
