"""Predictions where the plain rule fails: a support that ends on the data, and trials that are not given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import thetahat as th

SAMPLE = np.random.default_rng(0).random(10)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_a_new_uniform_value_has_the_exact_interval(level):
    low, high, n, tail = SAMPLE.min(), SAMPLE.max(), 10, (1 - level) / 2

    def past(m):
        """How far beyond the largest value, in ranges, the chance of a new one is the tail."""
        return ((n + 1) * tail) ** (-1 / m) - 1 if (n + 1) * tail < 1 else (1 - (n + 1) * tail) / m

    both, one = (th.fit(SAMPLE, text).predict(kind="observation", level=level) for text in ("uniform", "uniform(0, b)"))
    assert_allclose(both.iloc[0, 2:], [low - past(n - 1) * (high - low), high + past(n - 1) * (high - low)], rtol=1e-5)
    assert_allclose(one.iloc[0, 2:], [tail * high * (n + 1) / n, high * (1 + past(n))], rtol=1e-5)


def test_the_mean_of_a_uniform_is_not_taken_as_known():
    assert th.fit(SAMPLE, "uniform").predict().iloc[0, 1:].isna().all()


def test_a_new_pareto_value_may_lie_below_all_the_data():
    n, logs = 20, np.random.default_rng(0).exponential(0.2, 20)
    exact = logs.min() - (logs - logs.min()).mean() * (((n + 1) * 0.025) ** (-1 / (n - 1)) - 1)
    found = th.fit(np.exp(logs), "pareto").predict(kind="observation").lower[0]
    assert np.log(found) - logs.min() == pytest.approx(exact - logs.min(), rel=0.25)


def test_a_binomial_without_its_trials_predicts_the_probability():
    data = {"x": [0, 1, 2, 3], "trials": [10, 20, 10, 30], "k": [1, 7, 6, 25]}
    fit = th.fit(data, "k ~ x", family="binomial(n=trials)")
    ends = special.expit(list(fit.interval("coef[Intercept] + 2*coef[x]", kind="wald")))
    assert_allclose(fit.predict({"x": [2]}).iloc[0, 2:], ends, rtol=1e-5)
    assert_allclose(fit.predict({"x": [2], "trials": [8]}).iloc[0, 2:], 8 * ends, rtol=1e-5)
    for rows, kind in (({"x": [2], "Trials": [8]}, "mean"), ({"x": [2]}, "observation")):
        with pytest.raises(th.DataError, match="trials"):
            fit.predict(rows, kind)
