"""Plots of rows in order, and of rankings with long names."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from output.figures import drawn

import thetahat as th

Y = np.random.default_rng(0).normal(1, 1, 60).cumsum()
MONTHS = pd.date_range("1949-01-01", periods=63, freq="MS")
DATA = pd.DataFrame({"month": MONTHS[:60], "y": Y})


def test_a_forecast_goes_on_along_the_dates():
    fit = th.fit(DATA, "diff(y) ~ normal(c, s)", seed=1)
    (ax,) = fit.plot("forecast", ahead=3).axes
    np.testing.assert_allclose(drawn(ax, "data"), [dates.date2num(MONTHS[1:60]), Y[1:]])
    expected = [dates.date2num(MONTHS[60:]), Y[-1] + fit.params["c"] * np.arange(1, 4)]
    np.testing.assert_allclose(np.array(ax.lines[-1].get_data())[:, 1:], expected)
    for each in fit.plot().axes:
        assert each.get_xlabel() == "month"
        assert isinstance(each.xaxis.get_major_locator(), dates.AutoDateLocator)


def test_a_forecast_needs_no_covariates():
    with pytest.raises(th.ModelError, match="covariate whose future is unknown"):
        th.fit(DATA.assign(x=np.cos(Y)), "diff(y) ~ x").plot("forecast")


def test_a_markov_chain_is_drawn_along_its_years():
    data = {"year": np.arange(1900, 1960), "y": np.diff(Y, prepend=0) + 8 * (np.arange(60) // 15 % 2)}
    rows, _ = th.fit(data, "y ~ hmm(normal, k=2)").plot().axes
    np.testing.assert_array_equal(rows.lines[0].get_xdata(), data["year"])


def test_autocorrelations_stay_within_each_series():
    fit = th.fit({"y": Y, "unit": np.arange(60) % 2}, "diff(y) ~ normal", series="unit")
    z = np.diff(Y.reshape(-1, 2), axis=0)
    z -= z.mean()
    bars = fit.plot("residual_acf", lags=3).axes[0].collections[-1].get_segments()
    np.testing.assert_allclose([x[1, 1] for x in bars], [(z[k:] * z[:-k]).sum() / (z * z).sum() for k in (1, 2, 3)])


def test_long_names_of_candidates_stay_out_of_the_legend():
    models = ["y ~ normal(intercept + slope*x, sd)", "y ~ logistic(intercept + slope*x, sd)"]
    curves, weights = th.rank({"y": Y, "x": np.arange(60)}, models).plot().axes
    assert [each.get_text() for each in curves.get_legend().get_texts()] == ["data", "model 1", "model 2"]
    assert weights.get_yticklabels()[0].get_text().startswith("1. ")
