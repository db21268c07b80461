"""Means and quantiles of laws with known arguments."""

import numpy as np
import pytest
from families.cases import CASES
from scipy import special, stats

from thetahat.algebra.expr import absolute, data, equal, exp, log, maximum, minimum
from thetahat.families import FAMILIES, numeric
from thetahat.families.mixtures import Mixture
from thetahat.families.shares import Shares
from thetahat.families.support import log_cdf
from thetahat.families.wrappers import Truncated, ZeroInflated
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.expectation import expectation

ZERO = data("zero that is no constant")
VALUES = {ZERO: np.zeros((1, 1, 1))}


def law(name, first, *rest):
    return FAMILIES[name](first + ZERO, *rest)


def mean(of, integrand):
    return expectation(of, integrand, VALUES).item()


def limited_lognormal(sd, limit):
    return np.exp(sd**2 / 2) * special.ndtr(np.log(limit) / sd - sd) + limit * special.ndtr(-np.log(limit) / sd)


@pytest.mark.parametrize(
    ("of", "integrand", "expected"),
    [
        (law("lognormal", 0, 3), minimum(X, 1e6), limited_lognormal(3, 1e6)),
        (law("lognormal", 0, 2), minimum(maximum(X - 5, 0), 95), limited_lognormal(2, 100) - limited_lognormal(2, 5)),
        (law("lomax", 0.5, 1), minimum(X, 1e12), 2 * (np.sqrt(1 + 1e12) - 1)),
        (law("lomax", 1.02, 1), X + 1, 51),
        (law("student_t", 2.1, 0, 1), X * X, 21),
        (law("normal", 1e6, 1e-2), absolute(X - 1e6), 1e-2 * np.sqrt(2 / np.pi)),
        (law("normal", 0, 1), absolute(X - 2) < 1e-3, special.ndtr(2.001) - special.ndtr(1.999)),
        (law("normal", 0, 2), exp(X), np.exp(2)),
        (law("gamma", 0.05, 1), log(X), special.digamma(0.05)),
        (law("beta", 2, 0.1), X * X, 6 / (2.1 * 3.1)),
        (law("gev", 0, 1, 1e-14), X + 1, 1 + np.euler_gamma),
        (law("poisson", 4), minimum(X, 3), stats.poisson(4).sf([0, 1, 2]).sum()),
        (law("poisson", 1e8), (X - 1e8) ** 2, 1e8),
        (law("negbinom", 1e5, 2), X > 1e5, stats.nbinom(2, 2 / (2 + 1e5)).sf(1e5)),
        (law("poisson", 1e7), equal(X, 1e7), stats.poisson(1e7).pmf(1e7)),
        (Mixture(Shares(0.999, None), law("normal", 0, 1), law("normal", 1e4, 1e-3)), X * X, 0.999 + 1e5),
        (ZeroInflated(0.3, law("gamma", 2, 3)), X + 1, 1 + 0.7 * 6),
        (Truncated(law("normal", 0, 1), 5, np.inf), X, stats.truncnorm(5, np.inf).mean()),
        (Truncated(ZeroInflated(0.3, law("exponential", 1)), 2, np.inf), X, 3),
    ],
)
def test_means_in_closed_form(of, integrand, expected):
    assert mean(of, integrand) == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    ("of", "integrand", "expected"),
    [
        (law("lomax", 1, 1), X, np.inf),
        (law("genpareto", 1, 1.3), -X, -np.inf),
        (law("student_t", 3.9, 0, 1), X**4, np.inf),
        (law("gamma", 0.9, 1), 1 / X, np.inf),
        (law("lognormal", 0, 1), exp(X), np.inf),
        (law("cauchy", 0, 1), X, np.nan),
    ],
)
def test_a_mean_that_does_not_exist(of, integrand, expected):
    np.testing.assert_equal(mean(of, integrand), expected)


@pytest.mark.parametrize("name", CASES)
def test_every_family(name):
    """The quick quantile is the one that bisection finds, and an indicator's mean is its probability."""
    for values in CASES[name]:
        of, p = law(name, *values), np.array([[[1e-6, 0.03, 0.5, 0.8, 1 - 1e-6]]])
        quantiles = numeric.quantile(of, p, VALUES)
        assert Concrete.of(of, VALUES).quantile(p) == pytest.approx(quantiles, rel=1e-7, abs=1e-12)
        x = quantiles[0, 0, 3]
        expected = np.exp(Concrete.of(of, VALUES).at(log_cdf, x).item()) if of.discrete else 0.8
        assert mean(of, x >= X) == pytest.approx(expected, rel=1e-6)
