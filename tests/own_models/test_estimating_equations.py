"""Moments and least squares where each row has a distribution of its own."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import thetahat as th

X = np.linspace(0, 2, 120)
DESIGN = np.column_stack([X**0, X])
COUNTS = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(1 + 0.7 * X)))


def test_a_line_has_ordinary_least_squares_with_the_jackknifes_errors():
    y = np.random.default_rng(1).normal(1 + 2 * X, 0.2 + X)
    fit, truth = th.fit({"x": X, "y": y}, "y ~ x", method="moments"), sm.OLS(y, DESIGN).fit(cov_type="HC3", use_t=True)
    assert list(fit.params.values()) == pytest.approx([*truth.params, np.sqrt(truth.scale)])
    assert fit.summary()[["lower", "upper"]][:2].to_numpy() == pytest.approx(truth.conf_int())


def test_counts_have_quasi_likelihood_whose_errors_see_the_extra_spread():
    fit = th.fit({"x": X, "y": COUNTS}, "y ~ x", family="poisson", method="moments")
    truth = sm.GLM(COUNTS, DESIGN, sm.families.Poisson()).fit()
    rows = DESIGN * (truth.resid_response / (1 - truth.get_hat_matrix_diag()))[:, None] @ truth.cov_params()
    assert list(fit.params.values()) == pytest.approx(truth.params)
    assert fit.cov == pytest.approx(rows.T @ rows, rel=1e-4)
    assert fit.se["coef[x]"] > 1.5 * truth.bse[1]


def test_least_squares_fits_the_mean_and_leaves_a_shape_to_the_variance():
    y = np.random.default_rng(2).weibull(1.5, 120) * np.exp(1.2 * X)
    k, a, b = th.fit({"x": X, "y": y}, "y ~ weibull(k, exp(a + b*x))", method="least_squares").params.values()
    best = optimize.least_squares(lambda p: p[0] * np.exp(p[1] * X) - y, [1, 1], xtol=1e-14, ftol=1e-14, gtol=1e-14).x
    assert [np.exp(a) * special.gamma(1 + 1 / k), b] == pytest.approx(best, rel=1e-6)
    squares = np.square(y / (best[0] * np.exp(b * X)) - 1).sum() / 118
    assert special.gamma(1 + 2 / k) / special.gamma(1 + 1 / k) ** 2 - 1 == pytest.approx(squares, rel=1e-6)


def test_a_truncated_count_has_its_moments_summed_and_classes_have_their_indicators():
    for y, model in ((COUNTS + 1, "y ~ truncated(poisson(exp(a + b*x)), 1)"), (COUNTS.clip(0, 3), "y ~ ordinal(b*x)")):
        fits = th.compare({"x": X, "y": y}, model, methods=["moments", "mle"])
        # In both, the quasi-likelihood is the likelihood.
        assert fits["moments"].params == pytest.approx(fits["mle"].params, rel=1e-5)


TIMES = {"data": {"t": np.linspace(0, 10, 40)}}
FIELD = {"data": {"t": np.repeat([0.1, 0.3, 0.6], 9), "x": np.tile(np.linspace(0.1, 0.9, 9), 3)}}
ENDS = "initial(u) = sin(pi*x); boundary(u, 0) = 0; boundary(u, 1) = 0"
KINDS = {
    "ordinary": ("d(u)/d(t) = r*u*(1 - u/K); initial(u) = 5; y ~ poisson(u)", {"r": 0.9, "K": 100}, TIMES),
    "delay": ("d(u)/d(t) = -r*u(t - 1); initial(u) = 1; y ~ normal(u, sd)", {"r": 0.9, "sd": 0.1}, TIMES),
    "partial": (f"d(u)/d(t) = D*d(u, x, x); {ENDS}; y ~ normal(u, sd)", {"D": 0.3, "sd": 0.02}, FIELD),
    "difference": ("y ~ normal(a*lag(y), sqrt(w + b*lag(y)^2))", {"a": 0.5, "w": 1, "b": 0.2}, {"n": 500}),
    "stochastic": ("d(x) = a*x*d(t) + b*x*d(W); initial(x) = 1", {"a": 0.1, "b": 0.3}, TIMES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_dynamic_kind_has_all_five_methods(kind):
    model, truth, rows = KINDS[kind]
    fits = th.compare(th.simulate(model, truth, seed=1, **rows), model, seed=1, draws=200)
    assert not fits.failures
    for method in ("moments", "least_squares"):
        assert all(abs(fits[method].params[x] - truth[x]) < 4 * fits[method].se[x] for x in truth)


def test_intervals_cover_though_the_variance_is_wrong_and_a_batch_agrees_with_single_fits():
    rng, x, count = np.random.default_rng(3), np.linspace(0, 2, 40), 600
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.7 * x)), (count, 40))
    data = {"x": np.tile(x, count), "y": y.ravel(), "g": np.arange(count).repeat(40)}
    fits = th.fit(data, "y ~ poisson(exp(a + b*x))", method="moments", by="g")
    ends = fits.interval("b")
    assert abs(((ends["lower"] < 0.7) & (ends["upper"] > 0.7)).mean() - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / count)
    assert fits[7].se == pytest.approx(th.fit({"x": x, "y": y[7]}, "y ~ poisson(exp(a + b*x))", method="moments").se)


def test_balanced_groups_have_the_analysis_of_variance():
    y = np.random.default_rng(4).normal(np.arange(6)[:, None], 1, (6, 5))
    fit = th.fit({"y": y.ravel(), "g": np.arange(6).repeat(5)}, "y ~ 1 + (1 | g)", method="moments")
    assert fit.params["sd_g"] ** 2 == pytest.approx(y.mean(1).var(ddof=1) - y.var(1, ddof=1).mean() / 5, rel=1e-5)


def test_moments_that_no_parameters_match_are_refused():
    y = np.random.default_rng(5).binomial(8, special.expit(X))
    with pytest.raises(th.FitError, match="no value of k that the model allows"):
        th.fit({"x": X, "y": y}, "y ~ negbinom(exp(a + b*x), k)", method="moments")
