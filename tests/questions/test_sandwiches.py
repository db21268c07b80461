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
