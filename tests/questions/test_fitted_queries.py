"""Hazards, conditions, bounds, queries inside expressions, effects, residuals and averages."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from scipy import optimize, stats

import thetahat as th
from thetahat.cli import main

RNG = np.random.default_rng(0)
LIVES, X = RNG.weibull(1.6, 150) * 4, RNG.normal(size=150)
ROWS = {"x": X, "g": np.arange(150) % 3, "t": LIVES * np.exp(0.4 * X), "k": RNG.poisson(np.exp(0.5 + 0.4 * X))}
ROWS["site"] = np.array(["a", "b", "c"])[ROWS["g"]]


@pytest.mark.parametrize("model", ["x ~ weibull", "log(x) ~ gumbel_min", "-log(x) ~ gumbel"])
def test_hazards_and_conditions_are_those_of_the_weibull_however_it_is_written(model):
    fit, truth = th.fit({"x": LIVES}, model), th.fit(LIVES, "weibull")
    shape, scale = truth.params.values()
    law, edge = truth.to_scipy(), scale * np.log(10) ** (1 / shape)
    assert fit.hazard([2, 300], kind="wald").estimate == pytest.approx(
        shape / scale * (np.r_[2, 300] / scale) ** (shape - 1)
    )
    assert tuple(fit.hazard(2)) == pytest.approx(tuple(truth.interval("shape/scale*(2/scale)^(shape - 1)")), rel=1e-4)
    assert fit.pdf(2).estimate == pytest.approx(law.pdf(2))
    assert fit.sf(5, given=2).estimate == pytest.approx(law.sf(5) / law.sf(2))
    assert fit.quantile(0.5, given=2).estimate == pytest.approx(law.isf(law.sf(2) / 2))
    assert fit.expect(above=0.9, kind="wald").estimate == pytest.approx(law.expect(lb=edge, conditional=True), rel=1e-5)


def test_a_count_has_its_hazard_at_a_value_and_its_condition_beyond_it():
    fit = th.fit(ROWS, "k ~ geometric")
    assert fit.hazard(3).estimate == pytest.approx(fit.params["p"])
    assert fit.sf(5, given=2).estimate == pytest.approx((1 - fit.params["p"]) ** 3)


def test_the_mean_beyond_a_quantile_of_peaks_counts_all_the_values():
    fit = th.fit(LIVES, "genpareto", threshold=3)
    (scale, shape), level = fit.params.values(), fit.return_level(20).estimate
    assert fit.expect(above=0.95, kind="wald").estimate == pytest.approx((level + scale - 3 * shape) / (1 - shape))
    with pytest.raises(th.ModelError, match="only the top"):
        fit.expect(above=0.1)


def test_a_bound_is_students_and_a_uniforms_is_not_too_short():
    bound = th.fit(ROWS, "x ~ 1", method="least_squares").interval("coef[Intercept]", side="lower")
    assert tuple(bound) == pytest.approx((X.mean() - stats.t.ppf(0.95, 149) * stats.sem(X), np.inf))
    assert "95% Wald lower bound" in repr(bound)
    upper = th.fit(LIVES, "uniform(0, b)").interval("b", side="upper").upper
    assert upper == pytest.approx(LIVES.max() / 0.05 ** (1 / 150), rel=1e-4)


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_queries_inside_an_expression(method):
    fit = th.fit(ROWS, "t ~ weibull(shape, exp(a + b*x))", method=method, seed=1)
    ratio = fit.interval("hazard(2, x=1)/hazard(2, x=-1)")
    assert tuple(ratio) == pytest.approx(tuple(fit.interval("exp(-2*b*shape)")), rel=1e-4)


def test_each_group_answers_an_expression_and_an_effect_as_it_would_alone():
    fits = th.fit(ROWS, "k ~ x", family="poisson", by="g")
    for text in ("sf(2, x=1) - sf(2, x=0)", "effect(x)"):
        alone = fits[2].interval(text, side="upper")
        assert fits.interval(text, side="upper").loc[2, "upper"] == pytest.approx(alone.upper, rel=1e-5)


def test_effects_and_residuals_are_statsmodels():
    fit = th.fit(ROWS, "k ~ x + site", family="poisson")
    design = np.column_stack([X**0, X, ROWS["g"] == 1, ROWS["g"] == 2])
    truth = sm.Poisson(ROWS["k"], design).fit(disp=0)
    slope, margins, means = fit.effect("x"), truth.get_margeff(), truth.predict()
    assert (slope.estimate, slope.se) == pytest.approx((margins.margeff[0], margins.margeff_se[0]), rel=1e-5)
    base = np.exp(design[:, :2] @ truth.params[:2]).mean()
    assert fit.effect("site")["site[c]"].estimate == pytest.approx(base * np.expm1(truth.params[3]), rel=1e-5)
    assert fit.residuals("pearson") == pytest.approx((ROWS["k"] - means) / np.sqrt(means), abs=1e-6)
    shares = stats.norm.cdf(fit.residuals())
    assert ((shares >= stats.poisson.cdf(ROWS["k"] - 1, means)) & (shares <= stats.poisson.cdf(ROWS["k"], means))).all()


def test_an_average_has_the_mean_of_the_tail_areas():
    ranking = th.rank(LIVES, ["weibull", "gamma", "nakagami"])
    own = [each.quantile(0.99, kind="wald") for each in ranking]
    weights, (centres, errors) = list(ranking.weights.values()), np.array([(x.estimate, x.se) for x in own]).T

    def end(share):
        return optimize.brentq(
            lambda x: stats.norm.cdf(np.log(x / centres) * centres / errors) @ weights - share, 1, 99
        )

    found = ranking.average().quantile(0.99, kind="wald")
    assert tuple(found) == pytest.approx((end(0.025), end(0.975)), rel=1e-3)
    assert np.dot(weights, [each.to_scipy().cdf(found.estimate) for each in ranking]) == pytest.approx(0.99)
    assert ranking.average().return_level([100, 10], kind="wald").estimate[0] == pytest.approx(found.estimate)


def test_a_regressions_families_are_ranked():
    ranking = th.rank(ROWS, ["weibull", "lognormal"], response="t ~ x")
    assert ranking["weibull"].loglik == pytest.approx(th.fit(ROWS, "t ~ x", family="weibull").loglik)


def test_a_report_holds_expressions_levels_and_bounds(tmp_path):
    fit = th.fit(ROWS, "k ~ x + site", family="poisson")
    page = fit.report(tmp_path / "a.html", ask="effect(site)", side="lower", cluster="g").read_text("utf-8")
    assert all(words in page for words in ("site[c]", "One-sided lower", "clustered by g"))


def test_labels_have_no_mean():
    fit = th.fit(ROWS, "site ~ x", family="categorical")
    for ask in (lambda: fit.expect(at={"x": 0}), lambda: fit.residuals("response")):
        with pytest.raises(th.Error, match="needs numbers"):
            ask()


@pytest.fixture(scope="module")
def two_groups():
    rng = np.random.default_rng(5)
    x = rng.normal(size=120)
    return pd.DataFrame({"g": np.tile(["b", "a"], 60), "x": x, "y": rng.gamma(4, np.exp(0.3 * x))})


def test_each_series_answers_as_it_would_alone(two_groups):
    fits = th.fit(two_groups, "y ~ x", family="gamma", by="g")
    alone = th.fit(two_groups[two_groups.g == "a"], "y ~ x", family="gamma")
    np.testing.assert_allclose(fits.residuals().loc["a"], alone.residuals(), atol=1e-6)
    np.testing.assert_allclose(fits.predict({"x": [0, 1]}).loc["a"], alone.predict({"x": [0, 1]}), rtol=1e-5)
    np.testing.assert_allclose(fits.summary(robust=True).loc["a"].se, alone.summary(robust=True).se, rtol=1e-5)
    np.testing.assert_allclose(fits.anova().loc["a"].p, alone.anova().p, rtol=1e-5)


def test_each_series_has_an_average_of_its_own(two_groups):
    laws = ["gamma", "lognormal", "weibull"]
    found = th.rank(two_groups, laws, column="y", by="g").average().quantile([0.1, 0.9])
    alone = th.rank(two_groups.y[two_groups.g == "a"], laws).average().quantile([0.1, 0.9])
    np.testing.assert_allclose(found.loc["a"][["estimate", "upper"]].T, [alone.estimate, alone.upper], rtol=1e-4)


def test_the_command_line_averages(two_groups, tmp_path):
    two_groups.to_csv(path := tmp_path / "data.csv", index=False)
    words = ["rank", str(path), "gamma", "weibull", "--column", "y", "--average", "--quantile", "0.9"]
    (found,) = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)["queries"]
    expected = th.rank(two_groups.y, ["gamma", "weibull"]).average().quantile(0.9)
    assert found["upper"] == pytest.approx(expected.upper)
    assert not CliRunner().invoke(main, [*words, "--by", "g", "--report", str(tmp_path / "a.html")]).exit_code
    assert ".average()" in (tmp_path / "a.html").read_text("utf-8")


def test_the_lives_beyond_the_cured_share_are_endless():
    t = np.random.default_rng(1).weibull(2, 300) * np.tile([1, 1, np.inf], 100)
    fit = th.fit({"t": t.clip(max=5), "e": t < 5}, "survival(t, e) ~ cure(p, weibull)")
    assert fit.expect("x", above=0.9).estimate == np.inf
    assert fit.expect("min(x, 9)", above=0.9, kind="wald").estimate == pytest.approx(9)


@pytest.mark.parametrize("model", ["y ~ x + I(x > 0.3)", "y ~ normal(a + b*x + c*(x > 0.3), sd)"])
def test_a_slope_does_not_hide_a_jump(two_groups, model):
    with pytest.raises(th.Error, match=r"jumps near x = 0\.(3|29)"):
        th.fit(two_groups, model).effect("x")


def test_a_hinge_is_no_jump(two_groups):
    fit = th.fit(two_groups, "y ~ normal(a + b*max(x - 0.3, 0), sd)")
    assert fit.effect("x").estimate == pytest.approx(fit.params["b"] * (two_groups.x > 0.3).mean())


def test_a_new_level_may_stand_inside_an_expression():
    rng, g = np.random.default_rng(2), np.arange(100) % 10
    fit = th.fit({"g": g, "y": rng.normal(rng.normal(size=10)[g])}, "y ~ 1 + (1 | g)", method="mle", seed=1)
    found = fit.interval("expect(x, g=99) - expect(x, g=3)")
    new, old = fit.expect(at={"g": 99}), fit.expect(at={"g": 3})
    assert found.estimate == pytest.approx(new.estimate - old.estimate, abs=0.2 * new.se)
    assert found.se == pytest.approx(np.hypot(new.se, old.se), rel=0.2)
