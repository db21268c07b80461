"""Where no quadrature serves, mle still maximises the true marginal likelihood, which grids give here."""

import numpy as np
import pytest
from regression.test_quadrature import assert_matches, binary
from scipy import signal, special, stats

import thetahat as th


def filtered(first, transition, likelihoods):
    """Return the log-likelihood of a hidden state on a grid."""
    total, ahead = 0, first
    for each in likelihoods:
        total += np.log(mass := ahead @ each)
        ahead = ahead * each / mass @ transition
    return total


def in_time(y):
    return {"y": y, "t": np.arange(len(y))}


@pytest.fixture(scope="module")
def volatility():
    rng, grid = np.random.default_rng(0), np.arange(-9, 8, 0.1)
    y = rng.normal(0, np.exp(signal.lfilter([1], [1, -0.7], rng.normal(size=250)) / 2 - 0.5))
    likelihoods = stats.norm.pdf(y[:, None], 0, np.exp(grid / 2))

    def loglik(mu, phi, tau):
        steps = stats.norm.pdf(grid, mu + phi * (grid[:, None] - mu), tau)
        return filtered(0.1 * stats.norm.pdf(grid, mu, 1.5), 0.1 * steps, likelihoods)

    model = "y ~ normal(0, exp(h[t]/2)); h[t] ~ normal(mu + phi*(lag(h[t]) - mu), tau); initial(h) ~ normal(mu, 1.5)"
    return in_time(y), model, loglik


def test_stochastic_volatility(volatility):
    data, model, loglik = volatility
    fit = th.fit(data, model, method="mle", seed=1)
    assert_matches(fit, ["mu", "phi", "tau"], loglik, [-1, 0.7, 1])
    assert fit.params == th.fit(data, model, method="mle", seed=2).params


def test_binary_rows_over_a_random_walk():
    rng, grid = np.random.default_rng(1), np.arange(-20, 20, 0.2)
    y = rng.binomial(1, special.expit(signal.lfilter([1], [1, -0.95], rng.normal(0, 0.8, 500))))
    likelihoods = np.exp(binary(y[:, None], grid))

    def loglik(tau):
        return filtered(np.full(len(grid), 0.2), 0.2 * stats.norm.pdf(grid, grid[:, None], max(tau, 0.1)), likelihoods)

    model = "y ~ bernoulli(logistic(u[t])); u[t] ~ normal(lag(u[t]), tau)"
    assert_matches(th.fit(in_time(y), model, method="mle"), ["tau"], loglik, [0.6])


def test_steps_with_heavy_tails():
    """The states have many modes, and Laplace's approximation has no maximum."""
    rng = np.random.default_rng(1)
    y = rng.normal(0.5 * rng.standard_t(4, 200).cumsum())
    grid = np.arange(y.min() - 5, y.max() + 5, 0.15)

    def loglik(sd, tau):
        steps = 0.15 * stats.t.pdf(grid, 4, grid[:, None], tau)
        return filtered(np.full(len(grid), 0.15), steps, stats.norm.pdf(y[:, None], grid, sd))

    fit = th.fit(in_time(y), "y ~ normal(u[t], sd); u[t] ~ student_t(4, lag(u[t]), tau)", method="mle")
    assert_matches(fit, ["sd", "tau"], loglik, [1, 0.5])
    assert_matches_profile(fit, loglik)


def assert_matches_profile(fit, loglik):
    found, sds = fit.interval("tau"), np.linspace(0.75, 1.25, 26)
    heights = [max(loglik(sd, tau) for sd in sds) for tau in (found.lower, fit.params["tau"], found.upper)]
    assert np.abs(np.diff(heights)) == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=0.3)


def test_random_discriminations():
    """Three items have an integral over a grid of discriminations."""
    rng, shifts = np.random.default_rng(0), np.array([-0.5, 0, 0.5])
    y = rng.binomial(3, special.expit(np.array([0.5, 1.2, 2]) * rng.normal(size=(300, 1)) + shifts))
    patterns, counts = np.unique(y, axis=0, return_counts=True)
    logs, (abilities, weights) = np.linspace(-2, 2, 49), np.polynomial.hermite_e.hermegauss(60)
    eta = np.exp(logs)[:, None] * abilities + shifts[:, None, None]
    each = stats.binom.pmf(patterns.T[:, :, None, None], 3, special.expit(eta[:, None]))
    table = np.log(np.einsum("piq,pjq,pkq,q->ijkp", *each, weights / weights.sum(), optimize=True)) @ counts

    def loglik(s):
        prior = stats.norm.logpdf(logs, 0, s) + np.log(logs[1] - logs[0])
        return special.logsumexp(table + prior + prior[:, None] + prior[:, None, None])

    data = {"y": y.ravel(), "g": np.repeat(range(300), 3), "item": np.tile(range(3), 300), "b": np.tile(shifts, 300)}
    model = "y ~ binomial(3, logistic(a[item]*t[g] + b)); t[g] ~ normal(0, 1); a[item] ~ lognormal(0, s)"
    assert_matches(th.fit(data, model, method="mle"), ["s"], loglik, [0.5])
