"""A mean is infinite, at the estimate and at each end of an interval, exactly where its integral diverges."""

import numpy as np
import pytest
from scipy import integrate, stats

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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/(x - 1)^2", np.inf),
        ("1/(x^2 - 2*x + 1)", np.inf),
        ("(x - 50)^-2", np.inf),
        ("1/log(x)^2", np.inf),
        ("tan(x)^2", np.inf),
        ("-1/abs(x - 2)", -np.inf),
        ("1/(x - 1)", np.nan),
        ("1/((x - 1)*(x - 1.02))", np.nan),
    ],
)
def test_a_pole_inside_the_support_has_no_finite_mean(text, expected):
    found = th.fit(sample(stats.lognorm(1)), "lognormal").expect(text, kind="wald")
    np.testing.assert_equal((found.estimate, *found), [expected] * 3)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("abs(x - 1)^-0.9", lambda x: abs(x - 1) ** -0.9),
        ("log(abs(x - 1))", lambda x: np.log(abs(x - 1))),
        ("log(x)/(x - 1)", lambda x: np.log(x) / (x - 1)),
        ("1/((x - 1)^2 + 1e-4)", lambda x: 1 / ((x - 1) ** 2 + 1e-4)),
        ("where(x > 2, 1/(x - 1), 0)", lambda x: (x > 2) / (x - 1)),
    ],
)
def test_a_singularity_that_can_be_integrated(text, function):
    fit = th.fit(sample(stats.lognorm(1)), "lognormal")
    density = stats.lognorm(fit.params["sdlog"], scale=np.exp(fit.params["meanlog"])).pdf
    parts = [integrate.quad(lambda x: function(x) * density(x), *ends)[0] for ends in [(0, 1), (1, 2), (2, np.inf)]]
    assert fit.expect(text, kind="wald").estimate == pytest.approx(sum(parts), rel=1e-5)


@pytest.mark.parametrize("method", ["mle", "mcmc"])
@pytest.mark.parametrize("sign", [1, -1])
def test_past_the_pole_of_a_reciprocal_the_column_is_infinite(sign, method):
    t = np.linspace(0, 0.8, 30)
    y = sign / (1 - t + np.random.default_rng(3).normal(0, 0.02, 30))
    fit = th.fit({"t": t, "y": y}, "1/y ~ normal(a + b*t, sd)", method=method, seed=0)
    centre, sd = fit.params["a"] + 0.5 * fit.params["b"], fit.params["sd"]
    for kind in ("mean", "observation"):
        before, near, past = fit.predict({"t": [0.5, 1, 5]}, kind)[["estimate", "lower", "upper"]].to_numpy()
        assert before[0] == pytest.approx((1 + (sd / centre) ** 2) / centre, rel=3e-4)
        assert near[0] == sign * np.inf and (sign * near > 0).all() and (past == sign * np.inf).all()
    assert fit.quantile(0.5, at={"t": 5}).estimate == fit.expect(at={"t": 5}).estimate == sign * np.inf
    assert fit.expect("min(abs(x), 10)", at={"t": 5}).estimate == pytest.approx(10)


def test_a_mean_that_is_constant_but_for_rounding_has_no_open_end():
    found = th.fit(sample(stats.lognorm(0.5)), "lognormal").expect("min(x, 1e-9)")
    assert tuple(found) == pytest.approx((1e-9, 1e-9), rel=1e-9, abs=0) and not found.notes
