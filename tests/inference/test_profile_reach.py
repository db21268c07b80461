"""A profile interval reaches as far as the profile does: with few failures, and across several optima."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import thetahat as th

DROP = stats.chi2(1).ppf(0.95) / 2
CLUSTERS = np.array([-5.1, -5, -4.9, 4.9, 5, 5.1, 5.05, -5.06])
TIMES = np.sort(np.random.default_rng(0).uniform(0, 20, 60))


def test_censored_samples_have_their_exact_profiles():
    study = runpy.run_path(str(Path(__file__).parents[2] / "studies" / "censored_profiles.py"))["study"]
    counts = study(12, seed=0)
    assert {key for key in counts if key != "no estimate"} == {("single", "right"), ("by", "right")}
    assert counts["single", "right"] > 150


@pytest.mark.parametrize("time", [0.5, 0.1, 1e-2, 1e-4, 1e-20])
def test_one_early_failure_among_thousands(time):
    """With the scale solved, the profile is log(shape) + shape·log(time) - log(3000 + time^shape)."""
    fit = th.fit({"t": [time, 1], "e": [1, 0], "c": [1, 3000]}, "survival(t, e) ~ weibull", counts="c")

    def profile(shape):
        return np.log(shape) + shape * np.log(time) - np.log(3000 + time**shape)

    shape = fit.interval("shape")
    assert [profile(shape.estimate) - profile(end) for end in shape] == pytest.approx([DROP, DROP], abs=1e-4)
    assert shape.se == pytest.approx(shape.estimate, rel=1e-2) and not shape.notes


def test_a_probability_that_rounds_to_zero_has_an_upper_end():
    fit = th.fit({"t": [0.9, 1], "e": [1, 0], "c": [1, 50]}, "survival(t, e) ~ weibull", counts="c")
    found = fit.sf(10)
    assert found.estimate == 0 and 0.5 < found.upper < 1
    assert fit.quantile(1 - found.upper).upper == pytest.approx(10, rel=1e-3)


def cauchy_set():
    """The four ends of the two parts."""

    def loglik(m):
        return stats.cauchy.logpdf(CLUSTERS, m, 0.5).sum()

    floor = -optimize.minimize_scalar(lambda m: -loglik(m), (4.9, 5)).fun - DROP
    return [optimize.brentq(lambda m: loglik(m) - floor, *ends) for ends in ((-9, -5), (-5, 0), (0, 5), (5, 9))]


def test_an_interval_spans_two_maxima_and_names_its_gap():
    fit, (lower, left, right, upper) = th.fit(CLUSTERS, "x ~ cauchy(m, 0.5)"), cauchy_set()
    found = fit.interval("m")
    assert tuple(found) == pytest.approx((lower, upper), abs=1e-5)
    assert f"m from {left:.4g} to {right:.4g}" in found.notes[0]
    assert tuple(fit.quantile(0.75)) == pytest.approx((lower + 0.5, upper + 0.5), abs=1e-5)
    squared = fit.interval("m^2")
    assert tuple(squared) == pytest.approx((right**2, lower**2), abs=1e-4) and not squared.notes


def test_a_maximum_below_the_cut_off_is_left_out():
    found = th.fit(CLUSTERS, "x ~ cauchy(m, 0.5)").interval("m", level=0.05)
    assert found.lower > 4 and not found.notes


def test_other_optima_survive_saving_or_are_found_again(tmp_path):
    fit = th.fit(CLUSTERS, "x ~ cauchy(m, 0.5)")
    older = replace(fit.solution.estimate, diagnostics={"starts": fit.diagnostics["starts"]})
    for each in th.load(fit.save(tmp_path / "fit")), th.Fit(replace(fit.solution, estimate=older, memo={})):
        assert tuple(each.interval("m")) == pytest.approx(cauchy_set()[::3], abs=1e-5)


def test_each_group_has_its_own_optima():
    table = pd.DataFrame({"x": [*CLUSTERS, *np.abs(CLUSTERS)], "g": np.repeat([0, 1], 8)})
    found = th.fit(table, "x ~ cauchy(m, 0.5)", by="g").interval("m")
    assert found["lower"].iloc[0] == pytest.approx(cauchy_set()[0], abs=1e-5) and found["lower"].iloc[1] > 4


def test_two_frequencies_that_fit_alike():
    y, grid = 1.1 * np.sin(1.3 * TIMES + 0.5) + np.sin(2.9 * TIMES), np.arange(0.5, 4, 0.002)
    squares = np.array([np.linalg.lstsq(np.c_[np.sin(w * TIMES), np.cos(w * TIMES)], y)[1][0] for w in grid])
    fit = th.fit({"t": TIMES, "y": y}, "y ~ normal(a*sin(w*t) + b*cos(w*t), sd)")
    level = stats.chi2(1).cdf(60 * abs(np.log(squares[grid > 2].min() / squares[grid < 2].min())) + 1)
    inside = grid[60 * np.log(squares / squares.min()) < stats.chi2(1).ppf(level)]
    found = fit.interval("abs(w)", level=level)
    assert tuple(found) == pytest.approx(inside[[0, -1]], abs=3e-3) and "gaps" in found.notes[0]


def test_swapped_rates_are_named_and_not_spanned():
    y = 10 * (np.exp(-0.2 * TIMES) - np.exp(-TIMES)) + np.random.default_rng(1).normal(0, 0.1, 60)
    fit = th.fit({"t": TIMES, "y": y}, "y ~ normal(a*k1/(k1 - k2)*(exp(-k2*t) - exp(-k1*t)), sd)")
    found = fit.interval("k1")
    assert found.upper < 1.2 * found.lower and f"k1 = {fit.params['k2']:.3g}"[:-1] in found.notes[0]
    assert not fit.interval("k1 + k2").notes


def test_a_mixtures_labels_do_not_widen_its_intervals():
    x = np.random.default_rng(2).normal(np.repeat([0, 6, 12], 50))
    found = th.fit(x, "mixture(w, normal(m1, s), mixture(v, normal(m2, s), normal(m3, s)))").interval()
    assert all(each.upper - each.lower < 1 for each in found.values()) and not found.notes


def test_a_mixtures_second_optimum_keeps_the_estimates_labels():
    cluster = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    x = np.concatenate([cluster, cluster + 6, cluster + 12.01])
    found = th.fit(x, "mixture(w, normal(m1, 1), normal(m2, 1))").interval(level=0.99)
    low, high = sorted([found["m1"], found["m2"]], key=float)
    assert low.lower < 0.5 < 2.5 < low.upper < 6 < high.lower < 9.5 < 11.5 < high.upper


def test_a_sign_that_the_data_barely_tell():
    y = 9 * TIMES + np.random.default_rng(3).normal(size=60)
    found = th.fit({"t": TIMES, "y": y}, "y ~ normal(a^2*t + 0.001*a, 1)").interval("a")
    reach = np.sqrt(2 * DROP / (TIMES @ TIMES)) / 6
    assert tuple(found) == pytest.approx(np.array([-1, 1]) * (abs(found.estimate) + reach), abs=2e-4)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(m, sqrt(v + t2)); require t2 >= 0",
        "y ~ normal(m, sqrt(v + sqrt(t2)^2))",
        "y ~ normal(m, sqrt(v + tau^2)); t2 = tau^2",
    ],
)
def test_a_profile_leaves_the_limit_where_the_estimate_lies(text):
    y, v = np.array([1.41, 0.46, 0.39]), np.array([0.23, 0.22, 0.29])
    fit, variances = th.fit({"y": y, "v": v}, text), v + np.linspace(0, 5, 5001)[:, None]
    assert fit.status == "boundary"
    heights = [stats.norm.logpdf(y, m, np.sqrt(variances)).sum(1).max() for m in fit.interval("m")]
    widest = v + fit.interval("t2").upper
    heights.append(stats.norm.logpdf(y, np.average(y, weights=1 / widest), np.sqrt(widest)).sum())
    assert fit.loglik - np.array(heights) == pytest.approx([DROP] * 3, abs=2e-3)
