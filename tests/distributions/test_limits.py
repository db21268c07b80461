"""Maxima that are limits, flat, or absent."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

P = (np.arange(300) + 0.5) / 300
LEFT_SKEWED, EXPONENTIAL = 30 - stats.gamma(3).ppf(P), stats.expon.ppf(P)


def best(law, sample, **held):
    return law.logpdf(sample, *law.fit(sample, **held)).sum()


@pytest.mark.parametrize(
    ("family", "sample", "limit", "loglik"),
    [
        ("lognormal3", LEFT_SKEWED, "normal", lambda x: best(stats.norm, x)),
        ("weibull3", LEFT_SKEWED, "gumbel_min", lambda x: best(stats.gumbel_l, x)),
        ("student_t", 1 + P, "normal", lambda x: best(stats.norm, x)),
        ("lomax", 1 + P, "exponential", lambda x: best(stats.expon, x, floc=0)),
        ("burr", LEFT_SKEWED, "weibull", lambda x: best(stats.weibull_min, x, floc=0)),
        ("skew_normal", EXPONENTIAL, "halfnormal", lambda x: best(stats.halfnorm, x)),
        ("gengamma", P**0.5, "power law", lambda x: best(stats.powerlaw, x, floc=0)),
        ("johnson_su", stats.gamma(4).ppf(P), "lognormal3", lambda x: best(stats.lognorm, x)),
    ],
)
@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_a_limit_is_reached_and_named(family, sample, limit, loglik, unit):
    fit = th.fit(sample * unit, family)
    assert fit.status == "boundary"
    assert f"is {limit}" in fit.notes[0]
    assert fit.loglik + len(P) * np.log(unit) == pytest.approx(loglik(sample), abs=1e-4)
    assert all(np.isnan(fit.se[name]) for name, value in fit.params.items() if np.isinf(value))


@pytest.mark.parametrize("family", ["weibull3", "pearson3"])
def test_a_likelihood_with_no_interior_maximum_is_refused(family):
    sample = 5 + stats.weibull_min(0.7).ppf((np.arange(40) + 0.5) / 40)
    with pytest.raises(th.FitError, match=r"no interior maximum.*spacings"):
        th.fit(sample, family)
    assert th.fit(sample, family, method="spacings").loglik > -np.inf


def test_a_threshold_takes_the_interior_maximum():
    sample = 10 + stats.lognorm(0.8).ppf((np.arange(15) + 0.5) / 15)
    thresholds = sample.min() - np.geomspace(0.01, 2, 4000)[:, None]
    logs = np.log(sample - thresholds)
    profile = -len(sample) * np.log(logs.std(1)) - logs.sum(1)
    assert th.fit(sample, "lognormal3").params["loc"] == pytest.approx(thresholds[profile.argmax(), 0], abs=1e-3)


@pytest.mark.parametrize("family", ["skew_normal", "lognormal3"])
def test_a_very_flat_maximum_is_an_estimate(family):
    sample = stats.beta(3, 3.02).ppf(P)
    fit = th.fit(sample, family)
    assert fit.status == "ok"
    assert fit.loglik >= best(stats.norm, sample) - 1e-6


def test_the_ends_of_a_uniform_are_the_extremes():
    fit = th.fit(P, "uniform")
    assert (fit.status, fit.params) == ("boundary", {"lower": P[0], "upper": P[-1]})


def test_a_bound_of_truncation_can_be_estimated():
    fit = th.fit(5 + EXPONENTIAL, "truncated(exponential, least)")
    assert fit.params == pytest.approx({"rate": 1 / (EXPONENTIAL.mean() - EXPONENTIAL[0]), "least": 5 + EXPONENTIAL[0]})


def test_a_limit_beats_an_interior_maximum_in_a_small_sample():
    sample = np.array([3, 5, 6, 6, 7, 9, 10, 12, 14, 15, 15, 16.0])
    assert th.fit(sample, "skew_normal").loglik == pytest.approx(best(stats.halfnorm, -sample), abs=1e-4)


@pytest.mark.parametrize(
    "text",
    ["between(lower, upper) ~ weibull", "between(lower, upper) ~ normal", "y ~ zero_inflated(bernoulli)"],
)
def test_a_level_ridge_is_no_estimate(text):
    data = {"lower": [np.nan, 1, 1, 1] * 5, "upper": [1, np.nan, np.nan, np.nan] * 5, "y": [1, 0, 0, 0] * 5}
    with pytest.raises(th.FitError):
        th.fit(data, text)


def test_a_moving_end_cannot_leave_the_range_of_its_argument():
    with pytest.raises(th.DataError, match="below 0"):
        th.fit(P - 0.5, "pareto")


def test_rounding_cannot_lift_a_burr_above_its_pareto_limit():
    losses = stats.pareto(1.3).ppf(P).round(1)
    assert th.fit(losses, "burr").loglik == pytest.approx(best(stats.pareto, losses, floc=0), abs=1e-4)


def test_a_t_of_fixed_scale_finds_the_tightest_cluster():
    sample = np.concatenate([0.1 * stats.norm.ppf(P[::3]), 10 + 20 * P])
    grid = np.linspace(-1, 30, 3101)
    highest = stats.t.logpdf(sample[:, None], 0.2, grid, 0.05).sum(0).max()
    assert th.fit(sample, "student_t(df=0.2, scale=0.05)").loglik >= highest


def test_an_optimisation_that_begins_at_a_limit_is_not_passed_over():
    rng = np.random.default_rng(0)
    for losses in (1 + rng.pareto(1.3, (12, 300))).round(2):
        assert th.fit(losses, "johnson_su").loglik > th.fit(losses, "lognormal3").loglik - 1e-4


@pytest.mark.parametrize(
    ("family", "limit", "seed"),
    [("lognormal3", "normal", 4), ("lognormal3", "normal", 0), ("weibull3", "gumbel_min", 1)],
)
def test_rounding_does_not_hide_the_limit_of_a_threshold_in_a_large_sample(family, limit, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 2, 100_000) if limit == "normal" else -rng.gumbel(-50, 2, 100_000)
    fit = th.fit(x, family)
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(th.fit(x, limit).loglik, abs=2e-5)


def _pareto_sample(seed):
    """Also the log-likelihood of the best Pareto from 1."""
    logs = np.log1p(np.random.default_rng(seed).pareto(3, 300))
    return np.exp(logs), -300 * (np.log(logs.mean()) + 1) - logs.sum()


def test_a_truncated_weibull_names_its_pareto_limit():
    x, at_limit = _pareto_sample(1)
    fit = th.fit(x, "truncated(weibull, lower=1)")
    assert (fit.status, fit.params["shape"]) == ("boundary", 0)
    assert "pareto within the bounds" in fit.notes[0]
    assert at_limit - 0.02 < fit.loglik < at_limit


@pytest.mark.parametrize(("family", "seed"), [("weibull", 0), ("lognormal", 2)])
def test_a_flat_maximum_far_in_a_truncated_tail_is_no_limit(family, seed):
    x, at_limit = _pareto_sample(seed)
    fit = th.fit(x, f"truncated({family}, lower=1)")
    assert fit.status == "ok"
    assert fit.loglik > at_limit + 0.01
    if family == "weibull":
        # At shape 0 the profile has fallen to the limit, which a parabola with this standard error must match.
        assert fit.params["shape"] / fit.se["shape"] == pytest.approx(np.sqrt(2 * (fit.loglik - at_limit)), rel=0.05)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_units_beyond_the_range_of_a_variance_are_refused(unit):
    x = np.random.default_rng(0).gamma(3, unit, 50)
    with pytest.raises(th.DataError, match="change their units"):
        th.fit(x, "normal")
    assert th.fit(x, "lognormal").params["meanlog"] == pytest.approx(np.log(x).mean())


def test_one_vast_value_suits_a_heavy_tail_and_warns_of_nothing():
    x = np.append(np.random.default_rng(0).gamma(3, 2, 300), 1e200)
    assert th.fit(x, "pareto").params["shape"] == pytest.approx(1 / np.log(x / x.min()).mean())
    with pytest.raises(th.FitError):
        th.fit(x, "normal")


@pytest.mark.parametrize("skew", [0.04, 0.1, -0.04])
def test_rounding_on_the_ridge_to_a_lognormal_is_no_maximum(skew):
    # Tails a little lighter than the lognormal's put the best Johnson SU at that limit.
    x = 50 + np.expm1(skew * stats.norm.ppf(np.linspace(0.002, 0.998, 1000))) / skew
    fit = th.fit(x, "johnson_su")
    assert (fit.status, fit.params["scale"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(th.fit(x * np.sign(skew), "lognormal3").loglik, abs=1e-4)
