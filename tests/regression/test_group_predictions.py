"""Predictions for the population, for a fitted level, and for a new level with or without rows of its own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

METHODS = ["mle", "reml", "map", "mcmc"]
GRID = np.linspace(-6, 6, 601)


def panel(levels, each, seed=0):
    rng, (g, x) = np.random.default_rng(seed), np.divmod(np.arange(levels * each), each)
    eta = 0.4 + 0.1 * x + rng.normal(size=levels)[g]
    y = rng.normal(eta + 0.3 * rng.normal(size=levels)[g] * x, 0.7)
    return pd.DataFrame(
        {"g": g, "x": x, "y": y, "k": rng.poisson(np.exp(eta)), "b": rng.random(len(g)) < special.expit(eta)}
    )


@pytest.fixture(scope="module", params=METHODS)
def slopes(request):
    return th.fit(panel(300, 6), "y ~ x + (1 + x | g)", method=request.param, seed=1)


def moments(fit):
    a, b, s0, s1, r = (fit.params[x] for x in ("coef[Intercept]", "coef[x]", "sd_g", "sd_g_x", "corr_g_x"))
    return np.array([a, b]), np.array([[s0 * s0, r * s0 * s1], [r * s0 * s1, s1 * s1]])


def test_the_population_has_the_line_of_the_coefficients(slopes):
    line = slopes.interval("coef[Intercept] + 7*coef[x]", kind=None if slopes.method == "mcmc" else "wald")
    found = slopes.predict({"x": [7]}).iloc[0]
    assert_allclose(found, [line.estimate, line.se, line.lower, line.upper], rtol=1e-5)


def test_a_fitted_level_has_the_error_of_its_own_line(slopes):
    line = slopes.interval("coef[Intercept] + g_effect[5] + 7*(coef[x] + g_x[5])")
    assert_allclose(slopes.predict({"x": [0, 7], "g": [9, 5]}).iloc[1][:2], [line.estimate, line.se], rtol=1e-4)


def test_a_new_levels_own_rows_give_its_best_linear_prediction(slopes):
    (mean, spread), design, at = moments(slopes), np.c_[np.ones(3), np.arange(3)], np.array([1, 7])
    gain = spread @ design.T @ np.linalg.inv(design @ spread @ design.T + slopes.params["scale"] ** 2 * np.eye(3))
    seen = [2.0, 3.1, 3.4]
    new = {"x": [0, 1, 2, 7, 7], "g": ["a", "a", "a", "a", "b"], "y": [*seen, None, None]}
    truths = [
        (at @ (mean + gain @ (seen - design @ mean)), np.sqrt(at @ (spread - gain @ design @ spread) @ at)),
        (at @ mean, np.sqrt(at @ spread @ at)),
    ]
    for (_, row), (centre, se) in zip(slopes.predict(new)[3:].iterrows(), truths, strict=True):
        # Four Monte Carlo errors of a 2.5% quantile of 4,000 draws. With 300 levels the parameters are all but known.
        assert_allclose(row, [centre, se, centre - 1.96 * se, centre + 1.96 * se], atol=0.17 * se)
        assert_allclose(row[:2], [centre, se], atol=0.06 * se)


def test_a_balanced_population_mean_has_students_interval_under_reml():
    data = panel(5, 4)
    means = data.groupby("g").y.mean()
    found = th.fit(data, "y ~ x + (1 | g)", method="reml").predict({"x": [1.5]}).iloc[0]
    assert_allclose(found[2:], stats.t.interval(0.95, 4, means.mean(), means.sem()), rtol=1e-3)


def test_the_mean_of_counts_is_averaged_over_the_population():
    fit = th.fit(panel(100, 4), "k ~ x + (1 | g)", family="poisson", method="mle")
    truth = fit.interval("exp(coef[Intercept] + 2*coef[x] + sd_g^2/2)", kind="wald")
    assert_allclose(fit.predict({"x": [2]}).iloc[0], [truth.estimate, truth.se, truth.lower, truth.upper], rtol=3e-3)


def test_binary_rows_of_a_new_level_give_its_exact_posterior():
    fit = th.fit(panel(1500, 6), "b ~ x + (1 | g)", family="bernoulli", method="mle")
    p = special.expit(fit.params["coef[Intercept]"] + fit.params["sd_g"] * GRID)
    weights = stats.norm.pdf(GRID) * (1 - p) ** 5
    mean = np.average(p, weights=weights)
    se = np.sqrt(np.average((p - mean) ** 2, weights=weights))
    found = fit.predict({"x": 0, "g": "new", "b": [0, 0, 0, 0, 0, None]}).iloc[-1]
    assert_allclose(found[:2], [mean, se], atol=0.06 * se)
    assert fit.predict({"x": [0]})["estimate"][0] == pytest.approx(
        np.average(p, weights=stats.norm.pdf(GRID)), abs=1e-3
    )


def test_a_misspelled_grouping_is_not_taken_for_the_population():
    fit = th.fit(panel(20, 4).rename(columns={"g": "subject"}), "y ~ x + (1 | subject)", method="mle")
    with pytest.raises(th.DataError, match="subject"):
        fit.predict({"x": [1], "Subject": [3]})
