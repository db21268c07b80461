"""A maximum on the edge of what a model allows has the right height, and its note names that edge and no other."""

from itertools import pairwise

import numpy as np
import pytest
from optimize.references import curve_from, linear_loglik, maximum_from
from scipy import optimize, special, stats

import thetahat as th


def assert_on_edge(fit, loglik, *words):
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(loglik, abs=1e-3))
    assert any(all(word in note for word in words) for note in fit.notes), fit.notes


@pytest.fixture(scope="module")
def blend():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 60))
    return {"u": u, "v": v, "y": rng.normal(2 + 0.8 * u + 0.6 * v, 0.3)}


def test_a_requirement_on_a_sum(blend):
    u, v, y = blend.values()
    fit = th.fit(blend, "y ~ normal(c + a*u + b*v, sd); require a + b < 1")
    assert_on_edge(fit, linear_loglik([np.ones(60), u - v], y - v), "require a + b < 1")
    assert fit.params["a"] + fit.params["b"] == pytest.approx(1, abs=1e-5)


def test_only_the_requirement_that_binds_is_named(blend):
    fit = th.fit(blend, "y ~ normal(c + a*u + b*v, sd); require a + b < 1; require a - b < 1")
    assert [("a + b" in note, "a - b" in note) for note in fit.notes] == [(True, False)]


def test_a_requirement_that_does_not_bind_changes_nothing(blend):
    u, v, y = blend.values()
    slopes = np.linalg.lstsq(np.column_stack([u, v, np.ones(60)]), y)[0]
    # A tenth of a standard error away, so that steps do meet the edge.
    fit = th.fit(blend, f"y ~ normal(c + a*u + b*v, sd); require a + b < {slopes[:2].sum() + 0.005}")
    assert (fit.status, list(fit.notes)) == ("ok", [])
    assert fit.loglik == pytest.approx(linear_loglik([u, v, np.ones(60)], y), abs=1e-6)


def test_a_recursion_on_the_edge_of_stationarity():
    rng, y = np.random.default_rng(1), [1.0, 1.0]
    for shock in rng.normal(size=120):
        y.append(0.6 * y[-1] + 0.44 * y[-2] + shock)
    now, last, before = np.array([y[2:], y[1:-1], y[:-2]])
    fit = th.fit({"y": y}, "y ~ normal(a*lag(y) + b*lag(y, 2), sd); require a + b < 1")
    assert_on_edge(fit, linear_loglik([last - before], now - before), "require a + b < 1")


def test_a_curve_at_a_bound_that_is_not_zero():
    t = np.linspace(0, 10, 40)
    y = np.random.default_rng(2).normal(1 + 5 * np.exp(-0.7 * t), 0.1)
    fit = th.fit({"t": t, "y": y}, "y ~ normal(c + a*exp(-k*t), sd); require k <= 0.5")
    assert_on_edge(fit, linear_loglik([np.ones(40), np.exp(-0.5 * t)], y), "k", "0.5")
    assert fit.params["k"] == pytest.approx(0.5, abs=1e-5)


def test_a_distribution_at_a_bound_that_is_not_zero():
    x = np.random.default_rng(3).gamma(1.5, 2, 80)
    fit = th.fit(x, "x ~ gamma(shape=k, scale=s); require k >= 3")
    assert_on_edge(fit, stats.gamma.logpdf(x, 3, scale=x.mean() / 3).sum(), "k", "3")
    assert fit.se["s"] == pytest.approx(x.mean() / 3 / np.sqrt(3 * 80), rel=0.01)


def test_a_probability_of_one():
    dose, tested, hit = np.arange(6.0), 30, np.array([6, 11, 19, 27, 30, 30])
    # The likelihood is concave, and would rise further if the line could pass 1 at the highest dose.
    best = optimize.minimize_scalar(
        lambda slope: -stats.binom.logpmf(hit, tested, 1 - slope * (5 - dose)).sum(), bounds=(0.01, 0.199)
    )
    fit = th.fit({"dose": dose, "hit": hit}, f"hit ~ binomial({tested}, a + b*dose)")
    assert_on_edge(fit, -best.fun, "binomial", "p is 1")
    assert fit.params["b"] == pytest.approx(best.x, abs=1e-3)


def test_a_slope_that_runs_to_infinity_is_not_said_to_rest_on_zero():
    x = np.repeat([1.0, 2, 3, 7, 8, 9], 4)
    y = np.where(x < 5, 0, 10) + np.repeat([0.1, 0.1, -0.2, 0.2, -0.1, -0.1], 4) + np.tile([-0.3, -0.1, 0.1, 0.3], 6)
    with pytest.raises(th.FitError, match="steep") as caught:
        th.fit({"x": x, "y": y}, "y ~ normal(low + rise*logistic(steep*(x - mid)), sd); require steep > 0")
    assert "steep > 0" not in str(caught.value)


def test_a_start_is_found_inside_many_ordering_requirements():
    rng, cuts = np.random.default_rng(4), np.linspace(-2.5, 2.5, 7)
    x = rng.normal(size=300)
    grade = np.searchsorted(cuts, x + rng.logistic(size=300))

    def loglik(slope, *cuts):
        ends = np.r_[-np.inf, cuts, np.inf]
        return np.log(special.expit(ends[grade + 1] - slope * x) - special.expit(ends[grade] - slope * x)).sum()

    below = ["0", *(f"logistic(c{k} - slope*x)" for k in range(7)), "1"]
    chance = " + ".join(f"(grade == {k})*({high} - {low})" for k, (low, high) in enumerate(pairwise(below)))
    order = "; ".join(f"require c{k} < c{k + 1}" for k in range(6))
    fit = th.fit({"x": x, "grade": grade}, f"grade ~ density(log({chance})); {order}")
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(maximum_from(loglik, [1, *cuts])[1], abs=1e-3))


def test_a_requirement_chooses_the_lower_of_two_maxima():
    x = np.linspace(0, 10, 100)

    def peak(height, centre):
        return height * np.exp(-2 * (x - centre) ** 2)

    y = np.random.default_rng(5).normal(peak(5, 2) + peak(3, 8), 0.2)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(h*exp(-2*(x - c)^2), sd); require c > 5")
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(curve_from(peak, y, [3, 8])[1], abs=1e-3))


@pytest.mark.parametrize(
    ("rule", "edge"),
    [
        ("sqrt(a^2 + b^2) < 0.5", lambda t: (0.5 * np.cos(t), 0.5 * np.sin(t))),
        ("max(a, b) < 0.3", lambda t: (0.3, 0.3)),
        ("a < 0.3; require b < 0.3", lambda t: (0.3, 0.3)),
        ("a < -5 or b < 0.3", lambda t: (t, 0.3)),
    ],
)
def test_round_edges_corners_and_alternatives(blend, rule, edge):
    u, v, y = blend.values()
    best = optimize.minimize_scalar(
        lambda t: -linear_loglik([np.ones(60)], y - np.dot(edge(t), [u, v])), bounds=(0, 1.5)
    )
    assert_on_edge(th.fit(blend, f"y ~ normal(c + a*u + b*v, sd); require {rule}"), -best.fun, "require")


def test_a_risk_ratio_with_a_level_that_always_responds():
    g, y = np.repeat(["a", "b", "c"], 20), np.r_[np.arange(20) < 5, np.arange(20) < 12, np.ones(20)]
    fit = th.fit({"g": g, "y": y}, "y ~ g", family="bernoulli", link="log")
    assert (fit.status, fit.loglik) == (
        "boundary",
        pytest.approx(-20 * stats.bernoulli([0.25, 0.6]).entropy().sum(), abs=1e-3),
    )


def test_a_rate_at_zero_that_a_start_began_at():
    """More are immune at great ages than even lasting immunity allows, so nothing wanes."""
    age, tested = np.arange(1.0, 46, 2), np.full(23, 50)
    positive = np.round(tested * -np.expm1(-0.03 * age**1.5))
    model = "positive ~ binomial(tested, f/(f + w)*(1 - exp(-(f + w)*age))); require w >= 0"
    _, loglik = maximum_from(lambda f: stats.binom.logpmf(positive, tested, -np.expm1(-f * age)).sum(), [0.1])
    assert_on_edge(th.fit({"age": age, "tested": tested, "positive": positive}, model), loglik, "w at 0")
