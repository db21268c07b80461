"""A likelihood that rises for ever is never called `ok`, and the parameter that runs away is named."""

import numpy as np
import pytest
from optimize.references import linear_loglik
from scipy import stats

import thetahat as th

X = np.linspace(1, 10, 24)
NOISE = np.random.default_rng(0).normal(0, 0.1, 24)


@pytest.mark.parametrize(
    ("text", "shape", "runaways"),
    [
        ("vmax*x/(half + x); require half > 0", lambda half: X / (half + X), "vmax|half"),
        ("ceiling*tanh(x/reach)", lambda reach: np.tanh(X / reach), "ceiling|reach"),
    ],
)
def test_a_saturating_curve_on_data_that_bend_upwards(text, shape, runaways):
    y, (curve, _, required) = X + 0.03 * X**2 + NOISE, text.partition(";")
    assert (np.diff([linear_loglik([shape(each)], y) for each in np.geomspace(1, 1e4, 40)]) > 0).all()
    with pytest.raises(th.FitError, match=f"({runaways}) goes to") as caught:
        th.fit({"x": X, "y": y}, f"y ~ normal({curve}, sd);{required}")
    assert "Fix sd" not in str(caught.value)


def test_a_t_on_tails_lighter_than_the_normal():
    x = stats.beta(3, 3).ppf(np.linspace(0.01, 0.99, 80))
    fit = th.fit(x, "student_t")
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(linear_loglik([np.ones(80)], x), abs=1e-4))
    assert "normal" in fit.notes[0]


@pytest.mark.parametrize("skew", [3, 6, 12])
def test_a_johnson_su_on_tails_lighter_than_the_lognormal(skew):
    x = stats.beta(skew, 4 * skew).ppf((np.arange(120) + 0.5) / 120)
    limit = stats.lognorm.logpdf(x, *stats.lognorm.fit(x, 0.2, loc=-0.2, scale=0.4)).sum()
    fit = th.fit(x, "johnson_su")
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(limit, abs=1e-3))
    assert "lognormal" in fit.notes[0]
