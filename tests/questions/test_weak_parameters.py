"""Predictions from a point estimate whose scale or shape is poorly known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

GROUPS, EACH = 8, 5
G = np.repeat(np.arange(GROUPS), EACH)
SCORES = stats.zscore(special.ndtri((np.arange(GROUPS) + 0.5) / GROUPS), ddof=1)


def one_way(ratio):
    """Return balanced groups whose mean square is 1 within them, and this ratio between them."""
    return {"g": G, "y": 10 + np.sqrt(ratio / EACH) * SCORES[G] + np.tile(stats.zscore(range(EACH), ddof=1), GROUPS)}


@pytest.mark.parametrize(("method", "at_zero"), [("reml", 1), ("mle", GROUPS / (GROUPS - 1))])
@pytest.mark.parametrize("excess", [-0.002, 0.002, 0.05])
def test_a_group_sd_near_zero_predicts_as_the_pivots_of_the_mean_squares_do(method, at_zero, excess):
    ratio, rng = at_zero + excess, np.random.default_rng(0)
    between, within = (x * df / rng.chisquare(df, 100_000) for x, df in ((ratio, 7), (1, 32)))
    level = np.maximum(between - within, 0) / EACH + between / len(G)
    fit = th.fit(one_way(ratio), "y ~ 1 + (1 | g)", method=method)
    for kind, variance, tolerance in ("mean", level, 0.25), ("observation", level + within, 0.05):
        reach = np.quantile(np.abs(rng.normal(0, np.sqrt(variance))), 0.95)
        estimate, se, lower, upper = fit.predict({"g": "new"}, kind).iloc[0]
        assert estimate == pytest.approx(10)
        assert_allclose([se, (upper - lower) / 2], [np.sqrt(variance.mean()), reach], rtol=tolerance)


def test_a_new_level_of_counts_has_the_mean_of_the_population_whatever_the_seed():
    data = {"g": G[:20], "k": np.repeat([0, 2, 7, 25], 5) + np.tile([0, 1, 0, 2, 0], 4)}
    fit, other = (th.fit(data, "k ~ 1 + (1 | g)", family="poisson", method="mle", seed=x) for x in (1, 2))
    found = fit.predict({"g": "new"}).iloc[0]
    assert found.estimate == pytest.approx(np.exp(fit.params["coef[Intercept]"] + fit.params["sd_g"] ** 2 / 2), 0.01)
    assert found.se < 10 * found.upper
    assert_allclose(other.predict({"g": "new"}).iloc[0], found, rtol=1e-4)


def test_a_t_that_is_nearly_normal_has_a_finite_interval_for_its_variance():
    fit = th.fit(stats.t.ppf((np.arange(200) + 0.5) / 200, 20), "student_t", method="mle")
    assert fit.se["df"] > 1.6 * fit.params["df"]
    formula = fit.interval("loc^2 + scale^2*df/(df - 2)", kind="wald")
    assert fit.expect("x^2", kind="wald").upper == pytest.approx(formula.estimate + 1.96 * formula.se, rel=1e-3)


def test_a_forecast_draws_no_wild_tails_for_a_weakly_known_df():
    shocks = np.random.default_rng(0).permutation(stats.t.ppf((np.arange(200) + 0.5) / 200, 7))
    fit = th.fit({"y": shocks}, "y ~ student_t(df=df, loc=a*lag(y), scale=s)", method="mle")
    sd = stats.t.std(fit.params["df"], scale=fit.params["s"])
    assert fit.predict(1, "observation").se[0] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("method", ["mle", "least_squares"])
@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("left", ["y", "log(y)"])
def test_a_new_value_of_a_normal_line_has_students_interval(method, n, left):
    x, y = np.arange(n), np.array([1.1, 1.9, 3.4, 3.7, 5.6, 5.8])[:n]
    design, at = np.c_[np.ones(n), x], np.array([1, 7])
    line, (squares,), *_ = np.linalg.lstsq(design, y if left == "y" else np.log(y))
    se = np.sqrt(squares / (n - 2) * (1 + at @ np.linalg.solve(design.T @ design, at)))
    found = th.fit({"x": x, "y": y}, f"{left} ~ x", method=method).predict({"x": 7}, "observation").to_numpy()[0, 2:]
    assert_allclose(found if left == "y" else np.log(found), stats.t.interval(0.95, n - 2, at @ line, se), rtol=1e-5)


def test_a_known_sd_leaves_the_normal_interval():
    found = th.fit([1, 2, 4, 5], "x ~ normal(m, 2)").predict(kind="observation").iloc[0, 2:]
    assert_allclose(found, stats.norm.interval(0.95, 3, 2 * np.sqrt(1.25)), rtol=1e-5)


def test_a_new_weibull_value_is_covered_after_eight_rows():
    truth, x = stats.weibull_min(1.5), np.linspace(-1, 1, 8)
    samples = np.random.default_rng(0).weibull(1.5, (100, 8))
    fits = (th.fit({"x": x, "y": y}, "y ~ x", family="weibull") for y in samples)
    covered = np.diff(truth.cdf([each.predict({"x": 0.5}, "observation").iloc[0, 2:] for each in fits]))
    assert covered.mean() == pytest.approx(0.95, abs=4 * covered.std() / 10)
