"""The bootstrap against sampling distributions that are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import thetahat as th

# Four and a half Monte Carlo errors of a standard deviation.
TOLERANCE = 4.5 / np.sqrt(2 * 1000)  # Of a standard deviation from 1,000 refits.


def test_moments_of_a_normal():
    x = np.random.default_rng(0).normal(3, 2, 200)
    fit, sd = th.fit(x, "normal(mu, sd); top = mu + 2*sd", method="moments", seed=0), x.std(ddof=1)
    assert list(fit.se.values()) == pytest.approx(sd * np.sqrt(np.array([1, 0.5, 3]) / 200), rel=TOLERANCE)
    assert np.sqrt(np.diag(fit.cov)) == pytest.approx(list(fit.se.values())[:2])
    found = fit.interval("mu")
    assert found.kind == "bootstrap"
    assert tuple(found) == pytest.approx(stats.t(199, x.mean(), stats.sem(x)).interval(0.95), abs=0.55 * found.se)


def test_the_seed_alone_decides_the_result():
    x = np.random.default_rng(1).gamma(2, size=50)
    first, again, other = (th.fit(x, "gamma", method="moments", seed=seed) for seed in (1, 1, 2))
    again.quantile(0.5)
    assert first.se == again.se != other.se


def test_censored_rows_are_resampled():
    t = np.random.default_rng(2).exponential(2, 400)
    fit = th.fit({"t": t.clip(max=3), "failed": t < 3}, "survival(t, failed) ~ exponential", seed=0)
    assert fit.interval("rate", kind="bootstrap").se == pytest.approx(fit.se["rate"], rel=TOLERANCE + 0.1)


@pytest.mark.parametrize("times", [1, 10_000])
def test_frequencies_count_as_observations(times):
    counts = np.round(200 * stats.poisson(2).pmf(np.arange(9))) * times
    fit = th.fit({"x": np.arange(9), "k": counts}, "x ~ poisson", counts="k", method="moments", seed=0)
    assert fit.se["rate"] == pytest.approx(np.sqrt(fit.params["rate"] / counts.sum()), rel=TOLERANCE)


def test_a_large_sample_is_resampled_small_and_says_so():
    found = th.fit(np.random.default_rng(3).normal(size=400_000), "normal", method="moments", seed=0).interval("loc")
    assert found.se == pytest.approx(1 / np.sqrt(400_000), rel=TOLERANCE)
    assert "rescaled to 400,000" in repr(found) and "rough" not in repr(found)


def test_a_slow_rate_is_noticed():
    fit = th.fit(1 / np.random.default_rng(4).gamma(2.5, size=50_000), "invgamma", method="moments", seed=0)
    assert "rough guide" in repr(fit.interval())


@pytest.mark.parametrize(("kept", "phrase"), [(0.8, "understates"), (0.3, "too many")])
def test_failed_refits_are_reported(kept, phrase):
    solution = th.fit(np.random.default_rng(5).normal(size=30), "normal", method="moments", seed=0).solution

    def solve(*args):
        found = solution.estimator.solve(*args)
        return found.from_rows(each if i < kept * len(found) else each.failing("no") for i, each in enumerate(found))

    found = th.Fit(replace(solution, estimator=replace(solution.estimator, solve=solve), memo={})).interval("loc")
    assert phrase in found.notes[0] and np.isnan(found.lower) == (kept < 0.5)
