"""The horseshoe, more coefficients than rows, and sums over levels."""

import numpy as np
import pandas as pd
import pytest
from labels.truth import assert_mean
from scipy import stats

import thetahat as th


def test_the_horseshoe_has_the_posterior_that_a_grid_gives():
    """The design is orthogonal and the noise known, so each coefficient is a mean with one integral over its scale."""
    x = np.linalg.qr(np.c_[np.ones(30), np.random.default_rng(0).normal(size=(30, 5))])[0][:, 1:]
    estimates, units = np.array([6, 3, 1, 0, -2]), np.array([1, 1000, 1, 0.01, 1])
    data = {"y": 50 + x @ estimates, **{f"x{i}": x[:, i] * units[i] for i in range(5)}}
    fit = th.fit(data, "y ~ .; coef ~ horseshoe; scale = 1; slab_precision_coef = 4", seed=1)
    logs = np.linspace(-14, 14, 561)
    prior, sizes = 1 / np.cosh(logs), (data["y"].std() / x[:, 0].std()) ** 2
    variance = sizes / (4 + np.exp(-2 * (logs[:, None] + logs)))[:, :, None]
    mass = prior[:, None] * stats.norm.pdf(estimates, 0, np.sqrt(1 + variance))
    weights, shrunk = prior * mass.sum(1).prod(1), (mass * variance / (1 + variance)).sum(1) / mass.sum(1)
    for i, truth in enumerate(estimates * (weights @ shrunk) / weights.sum() / units):
        assert_mean(fit, f"coef[x{i}]", truth)
    assert fit.params["coef[Intercept]"] == pytest.approx(50, abs=0.05)


def test_crime_rates(shared):
    data = pd.read_csv(shared / "real" / "uscrime.csv")
    fit = th.fit((data - data.mean()) / data.std(), "y ~ .; coef ~ horseshoe", seed=1)
    assert (fit.params["coef[Ineq]"], fit.params["coef[Ed]"]) == pytest.approx((0.519, 0.267), abs=0.06)


def test_a_ridge_with_more_coefficients_than_rows():
    rng = np.random.default_rng(1)
    y = (x := rng.normal(size=(20, 50)))[:, 0] + rng.normal(size=20)
    fit = th.fit(
        {"y": y, **{f"x{i}": x[:, i] for i in range(50)}}, "y ~ 0 + .; coef ~ normal(0, 0.5); scale = 1", method="map"
    )
    assert list(fit.params.values()) == pytest.approx(np.linalg.solve(x.T @ x + 4 * np.eye(50), x.T @ y), abs=1e-6)


def test_sums_over_levels():
    g = np.arange(60) % 6
    data = {"g": g, "w": g + 1.0, "y": np.random.default_rng(2).normal(g)}
    fit = th.fit(data, "grand = mean(u); y ~ normal(u[g], 1); weighted = sum(w*u[g])")
    means = data["y"].reshape(10, 6).mean(0)
    assert (fit.params["grand"], fit.se["grand"]) == pytest.approx((means.mean(), 60**-0.5))
    assert fit.params["weighted"] == pytest.approx(means @ np.arange(1, 7))
    assert fit.interval("sum(u)").estimate == pytest.approx(means.sum())
    centred = th.fit(data, "y ~ normal(m + u[g] - mean(u), 1); u[g] ~ normal(0, 2); m ~ flat", seed=1)
    assert_mean(centred, "m", means.mean())


@pytest.mark.parametrize(
    ("model", "method", "cause"),
    [
        ("y ~ x; coef ~ horseshoe", "mle", "only the priors use"),
        ("y ~ normal(b*x, 1); b ~ horseshoe", None, "for many unknowns"),
        ("y ~ x; coef ~ horseshoe(scale=-1)", None, "positive numbers"),
        ("y ~ normal(b*(x - mean(x)), 1)", None, "levels of one indexed parameter"),
    ],
)
def test_a_fault_is_named(model, method, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit({"x": np.arange(20.0), "y": np.arange(20) % 3}, model, method=method)
