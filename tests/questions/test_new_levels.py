"""Every query at a new level is about one distribution: that of an observation, with the effects integrated out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import thetahat as th

GRID = np.linspace(-9, 9, 4001)
WEIGHTS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def nested(noise):
    rng, wafer = np.random.default_rng(0), np.arange(90) // 3
    y = 50 + rng.normal(0, 3, 10)[wafer // 3] + rng.normal(0, 2, 30)[wafer] + rng.normal(0, noise, 90)
    return pd.DataFrame({"lot": wafer // 3, "wafer": wafer % 3, "y": y})


def normal_of(params):
    variance = sum(params[x] ** 2 for x in ("sd_lot", "sd_lot_wafer", "scale"))
    return stats.norm(params["coef[Intercept]"], np.sqrt(variance))


@pytest.fixture(scope="module")
def lots():
    return th.fit(nested(1), "y ~ 1 + (1 | lot/wafer)", method="mle")


@pytest.mark.parametrize(("noise", "at"), [(1, None), (0.02, {"lot": "new", "wafer": "new"})])
def test_normal_effects_add_their_variances(noise, at):
    fit = th.fit(nested(noise), "y ~ 1 + (1 | lot/wafer)", method="reml")
    truth, x = normal_of(fit.params), np.array([35, 49, 58.0])
    assert_allclose(fit.quantile([0.01, 0.99], at=at).estimate, truth.ppf([0.01, 0.99]), atol=1e-3)
    assert_allclose(fit.return_level(100, at=at).estimate, truth.isf(0.01), atol=1e-3)
    for query, right in {"cdf": truth.cdf, "sf": truth.sf, "pdf": truth.pdf}.items():
        assert_allclose(getattr(fit, query)(x, at=at).estimate, right(x), rtol=1e-3)
    assert_allclose(fit.hazard(x, at=at).estimate, truth.pdf(x) / truth.sf(x), rtol=1e-3)
    assert_allclose(list(fit.expect(at=at)), fit.predict({"other": [0]}).iloc[0, 2:], rtol=1e-6)


def test_its_profile_is_that_of_the_closed_form(lots):
    truth = lots.interval(f"coef[Intercept] + {special.ndtri(0.9)}*sqrt(sd_lot^2 + sd_lot_wafer^2 + scale^2)")
    found = lots.quantile(0.9)
    assert found.kind == "profile" and "new level" in str(found)
    assert_allclose([found.se, *found], [truth.se, *truth], rtol=1e-4)
    assert lots.quantile(0.9, kind="hdi", at={"lot": "new"}).estimate == pytest.approx(truth.estimate, abs=truth.se / 2)


def test_values_beyond_an_edge_come_from_the_levels_that_reach_it(lots):
    truth = normal_of(lots.params)
    assert lots.sf(57, given=54, kind="wald").estimate == pytest.approx(truth.sf(57) / truth.sf(54), rel=1e-4)
    shortfall = truth.mean() + truth.std() * stats.norm.pdf(special.ndtri(0.9)) / 0.1
    assert lots.expect(above=0.9, kind="wald").estimate == pytest.approx(shortfall, abs=1e-3)


def test_each_row_integrates_out_only_its_own_new_levels(lots):
    p, found = lots.params, lots.quantile(0.9, at={"lot": [2, 2, "new"], "wafer": [1, "new", 1]}).estimate
    lot, z = p["coef[Intercept]"] + p["lot_effect[2]"], special.ndtri(0.9)
    known = lots.quantile(0.9, at={"lot": 2, "wafer": 1}).estimate
    assert_allclose(found, [known, lot + z * np.hypot(p["sd_lot_wafer"], p["scale"]), normal_of(p).ppf(0.9)], atol=1e-3)


def test_a_posterior_has_the_quantile_of_each_draw():
    fit = th.fit(nested(1), "y ~ 1 + (1 | lot/wafer)", seed=1)
    each = normal_of(fit.draws).ppf(0.99)
    found = fit.quantile(0.99)
    assert_allclose([found.estimate, found.se], [each.mean(), each.std(ddof=1)], atol=2e-3 * each.std())


def test_counts_with_correlated_slopes_match_a_quadrature():
    rng, (g, x) = np.random.default_rng(0), np.divmod(np.arange(240), 6)
    k = rng.poisson(np.exp(2 + rng.normal(0, 0.7, 40)[g] + rng.normal(0, 0.2, 40)[g] * x))
    fit = th.fit({"g": g, "x": x, "k": k}, "k ~ x + (1 + x | g)", family="poisson", method="mle")
    a, b, s0, s1, r = (fit.params[x] for x in ("coef[Intercept]", "coef[x]", "sd_g", "sd_g_x", "corr_g_x"))
    at = np.array([0, 5])
    means = np.exp(a + b * at + np.sqrt(s0**2 + 2 * r * s0 * s1 * at + (s1 * at) ** 2) * GRID[:, None])
    asked = {"at": {"x": at}, "kind": "wald"}
    assert_allclose(fit.pdf(30, **asked).estimate, WEIGHTS @ stats.poisson.pmf(30, means), rtol=1e-3)
    assert_allclose(fit.expect(**asked).estimate, WEIGHTS @ means, rtol=1e-4)
    found = fit.quantile(0.95, **asked).estimate
    assert all(WEIGHTS @ stats.poisson.cdf(found - 1, means) < 0.95)
    assert all(WEIGHTS @ stats.poisson.cdf(found, means) >= 0.95)


def test_effects_on_the_mean_and_on_the_spread_are_both_integrated_out():
    rng, g = np.random.default_rng(0), np.arange(300) // 10
    y = rng.normal(rng.normal(0, 1, 30)[g], np.exp(rng.normal(0, 0.5, 30))[g])
    text = "y ~ normal(u[g], exp(v[g])); u[g] ~ normal(m, a); v[g] ~ normal(c, b)"
    p = (fit := th.fit({"g": g, "y": y}, text, method="mle")).params
    truth = WEIGHTS @ stats.norm.sf(4, p["m"], np.hypot(p["a"], np.exp(p["c"] + p["b"] * GRID)))
    assert fit.sf(4, kind="wald").estimate == pytest.approx(truth, rel=1e-3)


def test_heavy_tailed_effects_have_probabilities_but_no_mean_of_counts():
    rng, g = np.random.default_rng(0), np.arange(150) // 5
    k = rng.poisson(np.exp(1 + 0.5 * rng.standard_t(3, 30))[g])
    fit = th.fit({"g": g, "k": k}, "k ~ poisson(exp(u[g])); u[g] ~ student_t(3, m, s)", method="mle")
    effect = stats.t(3, fit.params["m"], fit.params["s"])
    truth = integrate.quad(lambda u: np.exp(-np.exp(u)) * effect.pdf(u), -np.inf, 8)[0]
    assert fit.cdf(0, kind="wald").estimate == pytest.approx(truth, rel=1e-3)
    assert fit.expect(kind="wald").estimate == np.inf
