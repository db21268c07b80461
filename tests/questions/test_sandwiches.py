"""Robust, clustered and weighted standard errors."""

import numpy as np
import pytest
import statsmodels.api as sm

import thetahat as th

RNG = np.random.default_rng(1)
FIRM, YEAR, X = np.arange(240) // 8, np.arange(240) % 8, RNG.normal(size=240)
Y = RNG.normal(X * (1 + RNG.normal(size=30)[FIRM] + RNG.normal(size=8)[YEAR]) + YEAR / 2 + FIRM / 9, 1 + np.abs(X))
ROWS, DESIGN = {"x": X, "y": Y, "firm": FIRM, "year": YEAR, "w": RNG.uniform(1, 40, 240)}, np.column_stack([X**0, X])


@pytest.mark.parametrize("method", ["least_squares", "moments", "mle"])
@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_each_kind_is_statsmodels(method, kind):
    found = th.fit(ROWS, "y ~ x", method=method).summary(robust=kind)["se"][:2]
    assert list(found) == pytest.approx(sm.OLS(Y, DESIGN).fit(cov_type=kind).bse)


@pytest.mark.parametrize("columns", [["firm"], ["firm", "year"]])
def test_clusters_are_statsmodels(columns):
    groups = np.column_stack([ROWS[each] for each in columns]).squeeze()
    truth = sm.OLS(Y, DESIGN).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    found = th.fit(ROWS, "y ~ x", method="least_squares").summary(cluster=columns)
    assert found[["lower", "upper"]][:2].to_numpy() == pytest.approx(truth.conf_int())


def test_sampling_weights_have_no_scale_and_are_saved_and_grouped(tmp_path):
    fit, truth = th.fit(ROWS, "y ~ x", weights="w"), sm.WLS(Y, DESIGN, ROWS["w"]).fit(cov_type="HC0")
    for each in (fit, th.load(fit.save(tmp_path / "fit")), th.fit(ROWS | {"w": ROWS["w"] / 900}, "y ~ x", weights="w")):
        assert each.summary()[["lower", "upper"]][:2].to_numpy() == pytest.approx(truth.conf_int())
    fits = th.fit(ROWS, "y ~ x", weights="w", by="year")
    alone = th.fit(ROWS, "y ~ x", weights="w", where="year == 3")
    assert dict(fits.se.loc[3]) == pytest.approx(alone.se)


def test_what_needs_a_likelihood_refuses_weights():
    fit = th.fit(ROWS, "y ~ x", weights="w")
    for ask in (fit.gof, lambda: th.lr_test(fit, fit), lambda: th.fit(ROWS, "y ~ x", weights="w", method="mcmc")):
        with pytest.raises(th.Error, match="sampling weights"):
            ask()
    assert np.isnan(fit.aic)
    assert "Log-likelihood" not in str(fit)


@pytest.mark.parametrize(
    "model", ["y ~ laplace(a + b*x, s)", "y ~ density(-log(4*s) - (y - a - b*x)*(0.5 - (y < a + b*x))/s)"]
)
def test_a_median_regression_has_the_error_of_the_density_at_the_median(model):
    rng, n = np.random.default_rng(0), 4000
    x = rng.normal(size=n)
    fit = th.fit({"x": x, "y": x + rng.normal(size=n)}, model, start={"a": 0, "b": 1, "s": 0.5})
    # The model's own error is 0.64 of this. About 500 rows lie within the bandwidth, so 15% is three of its errors.
    assert fit.summary(robust=True)["se"]["b"] == pytest.approx(np.sqrt(np.pi / 2 / n), rel=0.15)


@pytest.mark.parametrize("method", ["least_squares", "moments"])
def test_a_row_of_leverage_one_takes_the_models_variance_and_says_so(method):
    fit = th.fit(ROWS | {"alone": np.arange(240) == 0}, "y ~ x + alone", method=method)
    found, rest = fit.summary(robust="HC3"), sm.OLS(Y[1:], DESIGN[1:]).fit(cov_type="HC3")
    own = np.sqrt(rest.scale + DESIGN[0] @ rest.cov_params() @ DESIGN[0])
    assert list(found["se"][:3]) == pytest.approx([*rest.bse, own])
    assert found["se"]["scale"] == pytest.approx(fit.summary(robust="HC0")["se"]["scale"], rel=0.02)
    assert "leverage 1" in found.attrs["notes"][-1]
    assert "too small" in fit.summary(robust="HC0").attrs["notes"][-1]


def test_a_repaired_covariance_and_a_term_that_it_cannot_test_have_notes():
    fit = th.fit(ROWS, "y ~ x + C(firm)", method="least_squares").with_errors(cluster=["firm", "year"])
    assert "not positive definite" in fit.summary().attrs["notes"][-1]
    assert list(fit.anova()["p"].isna()) == [False, True]
    assert "no test of C(firm)" in fit.anova().attrs["notes"][0]


def test_clustered_errors_reach_every_answer_and_are_saved(tmp_path):
    truth = sm.OLS(Y, DESIGN).fit(cov_type="cluster", cov_kwds={"groups": FIRM}, use_t=True)
    plain = th.fit(ROWS, "y ~ x", method="least_squares")
    fit = plain.with_errors(cluster="firm")
    for each in (fit, th.load(fit.save(tmp_path / "fit")), fit.with_errors(cluster="firm")):
        assert list(each.effect("x")) == pytest.approx(truth.conf_int()[1])
        assert each.predict({"x": 0})["se"][0] == pytest.approx(truth.bse[0])
        assert each.anova()["p"]["x"] == pytest.approx(truth.pvalues[1])
    for ask in (lambda: plain.effect("x", cluster="firm"), lambda: th.fit(ROWS, "y ~ x", cluster="firm")):
        with pytest.raises(th.ModelError, match="with_errors"):
            ask()
    with pytest.raises(th.Error, match="clustered"):
        th.lr_test(th.fit(ROWS, "y ~ 1"), th.fit(ROWS, "y ~ x").with_errors(cluster="firm"))


@pytest.mark.parametrize(
    "model", ["y ~ normal(a + b*x, s); x ~ normal(m, t)", "y ~ normal(a + b*measured(x, 1e-4), s)"]
)
def test_each_line_of_least_squares_has_its_own_degrees_of_freedom(model):
    truth = sm.OLS(Y[:12], DESIGN[:12]).fit()
    fit = th.fit({"x": X[:12], "y": Y[:12]}, model, method="least_squares")
    assert [fit.params["s"], [*fit.params.values()][-1]] == pytest.approx([np.sqrt(truth.scale), X[:12].std(ddof=1)])
    assert list(fit.interval("b")) == pytest.approx(truth.conf_int()[1], rel=1e-5)
