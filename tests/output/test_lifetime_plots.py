"""Late entries: the data's estimate and the fit must be conditional on the same thing."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th
from thetahat.output.plots import empirical

pytestmark = pytest.mark.usefixtures("headless")

rng = np.random.default_rng(1)
_EVERYONE = pd.DataFrame({"arm": np.arange(8000) % 2, "entry": rng.uniform(6, 12, 8000)})
_EVERYONE["life"] = 10 * rng.weibull(3, 8000) * np.exp(0.2 * _EVERYONE.arm)
# The first to enter dies alone, which takes a plain Kaplan-Meier estimate to zero.
_ALONE = pd.DataFrame({"arm": [1], "entry": [5.0], "life": [5.5]})
LIVES = pd.concat([_ALONE, _EVERYONE.query("life > entry")], ignore_index=True).eval("died = life < entry + 4")
LIVES["exit"] = np.minimum(LIVES.life, LIVES.entry + 4)
BY_ARM = "survival(exit, died) ~ truncated(weibull(shape, exp(linear(arm))), lower=entry)"


def gap(steps, curve):
    x, y = steps.get_data()
    inside = (x >= curve.get_xdata()[0]) & (x <= curve.get_xdata()[-1])
    return abs(y - np.interp(x, *curve.get_data()))[inside].max()


def test_the_bars_of_a_hazard_are_events_over_time_at_risk():
    (ax,) = th.fit(LIVES, BY_ARM).plot("hazard").axes
    for (_, rows), bars in zip(LIVES.groupby("arm"), ax.collections[1::2], strict=True):
        segments = bars.get_segments()
        assert segments[0][0, 0] == pytest.approx(rows.entry.min())
        for (low, rate), (high, _) in segments:
            exposure = (np.minimum(rows.exit, high) - np.maximum(rows.entry, low)).clip(0).sum()
            assert rate == pytest.approx(rows.died[rows.exit.between(low, high, "right")].sum() / exposure)


def test_the_steps_and_the_fit_are_conditional_on_the_same_start():
    fit = th.fit(LIVES, BY_ARM)
    (ax,) = fit.plot("survival").axes
    start, (x, y) = ax.get_xlim()[0], ax.lines[1].get_data()
    law = stats.weibull_min(fit.params["shape"], scale=np.exp(fit.params["coef[Intercept]"]))
    assert y == pytest.approx(law.sf(x) / law.sf(start))
    assert f"reach {start:.4g}" in ax.texts[0].get_text()
    assert max(gap(*ax.lines[:2]), gap(*ax.lines[2:])) < 0.1


def test_probability_paper_and_the_cdf_start_from_the_fitted_share():
    (ax,) = th.fit(LIVES, BY_ARM).plot("probability").axes
    for points, curve in (ax.lines[:2], ax.lines[2:]):
        assert np.median(abs(points.get_ydata() - np.interp(points.get_xdata(), *curve.get_data()))) < 0.1
    (ax,) = th.fit(LIVES.query("arm == 1"), "survival(exit, died) ~ truncated(weibull, lower=entry)").plot("cdf").axes
    assert gap(*ax.lines) < 0.1


def test_the_fit_is_averaged_over_the_population_and_not_over_those_who_lived_to_enter():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"x": rng.normal(size=30_000), "entry": rng.uniform(0, 3, 30_000).round(1)})
    rows = rows.assign(t=rng.exponential(np.exp(2 * rows.x)).clip(max=5)).query("t > entry").eval("died = t < 5")
    rows["half"] = np.arange(len(rows)) % 2
    fit = th.fit(rows, "survival(t, died) ~ truncated(weibull(1, exp(linear(x + half))), lower=entry)")
    assert gap(*fit.plot("survival").axes[0].lines[:2]) < 0.1


def test_those_who_enter_at_a_rounded_time_are_not_at_risk_of_its_events():
    rows = {"entry": [0, 0, 0, 0, 2, 2], "t": [2, 3, 3, 4, 3, 4], "died": [1] * 6}
    (ax,) = th.fit(rows, "survival(t, died) ~ truncated(exponential, lower=entry)").plot("survival").axes
    assert np.unique(ax.lines[0].get_ydata()) == pytest.approx([0, 3 / 4 * 2 / 5, 3 / 4, 1])


def test_the_estimate_ends_where_nobody_is_left_at_risk():
    entries, exits = np.array([0.0, 0, 0, 5]), np.array([1.0, 2, 3, 6])
    assert empirical.followed(entries, exits, np.ones(4)) == (0, 3)
