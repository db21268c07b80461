"""A default prior gives way to clear data, and leaves a posterior that can be sampled."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

SHARES = (np.arange(60) + 0.5) / 60


def assert_covers(fit, name, value):
    assert fit.interval(name).lower < value < fit.interval(name).upper


@pytest.mark.parametrize(
    ("y", "model", "name", "truth"),
    [
        (stats.genpareto.ppf(SHARES, 2), "genpareto", "shape", 2),
        (stats.genpareto.ppf(SHARES, 6), "genpareto", "shape", 6),
        (stats.t.ppf(SHARES, 0.2), "student_t", "df", 0.2),
        (stats.t.ppf(SHARES, 100), "student_t", "df", 100),
        (stats.truncnorm.ppf(SHARES, 8, np.inf, -8), "truncated(normal(m, 1), lower=0)", "m", -8),
    ],
)
def test_a_typical_sample_from_unusual_values_recovers_them(y, model, name, truth):
    assert_covers(th.fit(y, model, method="mcmc", seed=1), name, truth)


def test_a_very_steep_logistic_slope_is_not_shrunk():
    rng = np.random.default_rng(0)
    x = rng.normal(size=10_000)
    data = {"x": x, "y": rng.random(x.size) < special.expit(100 * x)}
    best, fit = (th.fit(data, "y ~ x", family="bernoulli", method=each, seed=1) for each in ("mle", "mcmc"))
    assert fit.params["coef[x]"] == pytest.approx(best.params["coef[x]"], abs=best.se["coef[x]"])
    assert not fit.notes


@pytest.mark.parametrize("second", [-2, -1, 1])
def test_loadings_with_default_priors_have_one_sign(second):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 5)
    f = stats.norm.ppf(SHARES[::2] + 0.5 / 60)[g]
    data = {"g": g, "y": rng.normal(2 * f), "z": rng.normal(second * f)}
    fit = th.fit(data, "y ~ normal(a*f[g], 1); z ~ normal(b*f[g], 1); f[g] ~ normal(0, 1)", method="mcmc", seed=1)
    assert fit.draws["a"].min() > 0
    assert_covers(fit, "b", second)


@pytest.mark.parametrize("keys", [[1], [1, 1, -1], [1, -1]])
def test_an_item_response_model_samples(keys):
    rng, (person, item) = np.random.default_rng(0), np.divmod(np.arange(1200), 8)
    a, b = np.linspace(0.8, 2, 8) * np.resize(keys, 8), rng.normal(size=8)
    correct = rng.random(1200) < special.expit(a[item] * (rng.normal(size=150)[person] - b[item]))
    model = "correct ~ bernoulli(logistic(a[item]*(ability[person] - b[item]))); ability[person] ~ normal(0, 1)"
    fit = th.fit({"person": person, "item": item, "correct": correct}, model, method="mcmc", seed=1)
    for name, truth in {f"{x}[{k}]": values[k] for x, values in (("a", a), ("b", b)) for k in range(8)}.items():
        assert fit.params[name] == pytest.approx(truth, abs=4 * fit.se[name])
        assert fit.se[name] < 1.5


def test_a_named_level_beside_its_effect():
    """With a fixed tau the posterior is normal."""
    site, y = np.repeat(np.arange(6), 5), np.random.default_rng(0).normal(size=30)
    model = "y ~ normal(m + u[site] - u[2], 1); u[site] ~ normal(0, 1); m ~ normal(0, 1)"
    fit = th.fit({"site": site, "y": y}, model, seed=1)
    design = np.column_stack([np.ones(30), np.eye(6)[site] - np.eye(6)[2]])
    for name, exact in zip(fit.params, np.linalg.solve(design.T @ design + np.eye(7), design.T @ y), strict=True):
        assert fit.params[name] == pytest.approx(exact, abs=4.5 * fit.diagnostics["mcse"][name])


@pytest.mark.parametrize("centre", [0, 100])
def test_the_mean_of_groups_is_as_uncertain_as_they_are_spread(centre):
    """Under a flat prior it is nearly a t on the 12 group means, whose sd is a little over their standard error."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 8)
    y = rng.normal(rng.normal(0, 3, 12)[g])
    fit = th.fit({"g": g, "y": y - y.mean() + centre}, "y ~ normal(u[g], sd); u[g] ~ normal(mu, tau)", seed=1)
    assert 1 < fit.se["mu"] / stats.sem(y.reshape(12, 8).mean(1)) < 1.35
