"""An answer says which period or population it is about."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import thetahat as th

RAIN = np.random.default_rng(0).exponential(10, 2000)
SHARE = (RAIN > 25).mean()


def test_a_return_level_names_its_unit():
    by_year = th.fit(RAIN, "exponential", threshold=25, per_year=365).return_level(100)
    assert "in years" in str(by_year) and f"{365 * SHARE:.3g} values a year above the threshold 25" in str(by_year)
    by_row = th.fit(RAIN, "exponential", threshold=25).return_level(36500)
    assert "in rows, counting all" in str(by_row) and by_row.estimate == pytest.approx(by_year.estimate)
    assert "in years, of 12 rows" in str(th.fit(RAIN, "exponential", per_year=12).return_level([10, 100]))
    assert not th.fit(RAIN, "exponential").return_level(100).notes


@pytest.mark.parametrize(("question", "argument"), [("quantile", 0.5), ("cdf", 30), ("sf", 30), ("expect", "x")])
def test_other_queries_name_their_population(question, argument):
    (note,) = getattr(th.fit(RAIN, "exponential", threshold=25, per_year=365), question)(argument).notes
    assert f"only the values above the threshold 25, which are {100 * SHARE:.3g}%" in note
    assert not getattr(th.fit(RAIN, "exponential", per_year=365), question)(argument).notes


def _exact_ends(fall, level_at):
    """Return the ends of a profile over the scale and the rate, from a fine ring around their region."""
    angles = np.linspace(0, 2 * np.pi, 720)
    rays = np.array([np.cos(angles), np.sin(angles)])
    reach = [optimize.brentq(lambda r, ray: fall(*r * ray) - 1.959964**2 / 2, 0, 0.5, (ray,)) for ray in rays.T]
    levels = level_at(*rays * reach)
    return levels.min(), levels.max()


@pytest.mark.parametrize("record", [{"per_year": 365}, {"years": 2000 / 365}])
def test_a_return_level_allows_for_the_rate_of_the_peaks(record):
    fit, excess = th.fit(RAIN, "exponential", threshold=10, seed=1, **record), RAIN[RAIN > 10] - 10
    k, share, scale, is_binomial = len(excess), len(excess) / 2000, excess.mean(), "per_year" in record
    logs = np.log(0.015 * 365 * share)

    def fall(a, b):
        shares = share * np.exp([0, b])
        count = k * np.log(shares) + ((2000 - k) * np.log1p(-shares) if is_binomial else -2000 * shares)
        return k * (a + np.expm1(-a)) + count[0] - count[1]

    found, se = fit.return_level(0.015), scale * np.sqrt((logs**2 + 1 - share * is_binomial) / k)
    assert found.se == pytest.approx(se, rel=1e-4)
    assert_allclose(list(found), _exact_ends(fall, lambda a, b: 10 + scale * np.exp(a) * (logs + b)), rtol=1e-4)
    assert_allclose(list(fit.interval("2*return_level(0.015)")), 2 * np.array(list(found)), rtol=1e-4)
    posterior = th.fit(RAIN, "exponential", threshold=10, method="mcmc", seed=1, **record)
    # Four Monte Carlo errors of the sd of 1,000 values. A known rate would give two thirds of it.
    assert_allclose([fit.return_level(0.015, kind="bootstrap").se, posterior.return_level(0.015).se], se, rtol=0.09)


def test_a_shortfall_allows_for_the_share_of_the_peaks():
    k, logs, scale = SHARE * 2000, np.log(SHARE / 0.05), (RAIN[RAIN > 25] - 25).mean()
    found = th.fit(RAIN, "exponential", threshold=25).expect(above=0.95)
    assert found.se == pytest.approx(scale * np.sqrt(((1 + logs) ** 2 + 1 - SHARE) / k), rel=1e-4)


def test_a_level_that_may_lie_below_the_threshold_says_so():
    fit = th.fit(RAIN, "exponential", threshold=25)
    found = fit.return_level(1.05 / SHARE)
    assert found.lower == 25 and "below the threshold" in str(found) and len(found.notes) == 2
    assert "below the threshold" not in str(fit.return_level(1.3 / SHARE))


def test_each_series_has_a_rate_of_its_own():
    data = {"x": np.r_[RAIN, 1.5 * RAIN], "g": np.arange(4000) // 2000}
    found = th.fit(data, "x ~ exponential", threshold=25, by="g").return_level(30)
    for (_, row), factor in zip(found.iterrows(), (1, 1.5), strict=True):
        alone = th.fit(factor * RAIN, "exponential", threshold=25).return_level(30)
        assert_allclose(row[["se", "lower", "upper"]].astype(float), [alone.se, *alone], rtol=1e-4)
