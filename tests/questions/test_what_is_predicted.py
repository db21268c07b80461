"""Means of truncated counts, queries by label, rows with gaps, and the notes under a prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.errors import NotApplicableError
from thetahat.inference.questions import expectation

RATINGS = {"y": ["Low", "Medium", "High"], "n": [2, 3, 5]}


@pytest.mark.parametrize("lower", [1, 3])
def test_the_mean_of_a_hurdle_needs_no_sum(lower, monkeypatch):
    fit = th.fit([0, 0, 0, 3, 6, 8, 9, 11, 15, 22], f"x ~ zero_inflated(p, truncated(negbinom(m, k), lower={lower}))")
    p, m, k = (fit.params[x] for x in "pmk")
    monkeypatch.delattr(expectation, "_sum")
    x = np.arange(lower, 2000)
    assert fit.expect().estimate == pytest.approx((1 - p) * np.average(x, weights=stats.nbinom.pmf(x, k, k / (k + m))))


def test_a_truncated_mean_survives_cancellation():
    fit = th.fit({"x": [0, 0, 0], "y": [3, 4, 6]}, "y ~ truncated(poisson(m*exp(x)), lower=3)")
    assert fit.expect(at={"x": -20}, kind="wald").estimate == pytest.approx(3, rel=1e-8)


def test_ordered_labels_have_cumulative_probabilities():
    fit = th.fit(RATINGS, "y ~ 1", family='ordinal(levels=("Low", "Medium", "High"))', counts="n")
    assert_allclose(fit.cdf(["Low", "Medium"]).estimate, [0.2, 0.5], rtol=1e-5)
    assert fit.interval("pdf(Medium)/sf(Low)").estimate == pytest.approx(3 / 8, rel=1e-5)
    with pytest.raises(th.ModelError, match="unknown class '1'"):
        fit.cdf(1)


def test_unordered_labels_have_only_their_own_probabilities():
    fit = th.fit(RATINGS, "y ~ 1", family="categorical", counts="n")
    assert fit.pdf("Medium").estimate == pytest.approx(0.3, rel=1e-5)
    with pytest.raises(NotApplicableError, match="labels"):
        fit.cdf("Medium")


def test_rows_that_the_fit_dropped_are_predicted_as_missing():
    data = pd.DataFrame({"x": [0, 1, None, 3, 4, 5, 6], "g": [*"abab", None, *"ab"], "y": [1, 3, 2, None, 4, 7, 7.5]})
    fit = th.fit(data, "y ~ x + g", missing="drop")
    found = fit.predict(data)
    assert found.iloc[[2, 4]].isna().all(axis=None)
    assert_allclose(found.dropna(), fit.predict(data.drop([2, 4])))
    assert fit.predict(data.iloc[[2]]).isna().all(axis=None)
    with pytest.raises(th.DataError, match="missing"):
        th.fit(data.dropna(), "y ~ x + g").predict(data)


def test_a_prediction_explains_an_infinite_mean_and_a_left_side_that_stays():
    data = {"y": np.exp(stats.t.ppf((np.arange(40) + 0.5) / 40, 3)), "h": np.linspace(1, 2, 40)}
    assert "quantile(0.5)" in repr(th.fit(data, "log(y) ~ 1", family="student_t").predict())
    assert "about log(y/h)" in repr(th.fit(data, "log(y/h) ~ 1").predict())
    assert "notes" not in th.fit(data, "log(y) ~ 1").predict().attrs
