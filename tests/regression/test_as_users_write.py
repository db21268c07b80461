"""Models in the words that users bring from other tools."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import thetahat as th

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=90), "g": np.arange(90) % 3, "site": np.arange(90) // 10, "n": 30})
ROWS = ROWS.assign(k=RNG.binomial(30, 1 / (1 + np.exp(-ROWS.x))), w=RNG.uniform(1, 50, 90), z=RNG.normal(size=90))
ROWS = ROWS.assign(rest=ROWS.n - ROWS.k, c=RNG.poisson(ROWS.w * np.exp(0.3 * ROWS.x)))


def test_trials_that_are_a_sum_stay_fixed_when_the_successes_are_drawn():
    summed, given = (th.fit(ROWS, "k ~ x", family=f"binomial(n={n})", seed=1) for n in ("k + rest", "n"))
    assert summed.interval("coef[x]", kind="bootstrap").se == pytest.approx(given.se["coef[x]"], rel=0.1)
    drawn = [max(each.plot("curve").axes[0].lines, key=lambda x: len(x.get_xdata())) for each in (summed, given)]
    np.testing.assert_allclose(*(each.get_ydata() for each in drawn))


def test_a_power_of_a_sum_gives_the_interactions_up_to_that_order():
    assert th.fit(ROWS, "k ~ (x + z + w)^2").params == th.fit(ROWS, "k ~ x + z + w + x:z + x:w + z:w").params


def test_an_arguments_own_name_is_no_typo():
    assert "size" in th.fit(ROWS, "k ~ negbinom(exp(linear(z)), size)").params


def test_the_rows_with_no_exposure_are_named():
    rows = ROWS.assign(w=ROWS.w * (ROWS.g > 0), c=ROWS.c * (ROWS.g > 0))
    with pytest.raises(th.FitError, match=r"30 of 90 .* where 'w' is 0"):
        th.fit(rows, "c ~ x + offset(log(w))", family="poisson")


@pytest.mark.parametrize(
    ("model", "family", "advice"),
    [
        ("c ~ x", "quasipoisson", "moments"),
        ("x ~ arima(1, 0, 1)", None, "lag"),
        ("c ~ hurdle(p, poisson)", None, "zero"),
    ],
)
def test_another_tools_family_is_not_taken_for_a_typo(model, family, advice):
    with pytest.raises(th.ModelError, match=advice):
        th.fit(ROWS, model, family=family)


def test_a_derived_correlation_stays_within_its_range():
    rng, cells = np.random.default_rng(1), np.arange(54)
    effects = (
        np.linalg.qr(np.c_[np.ones(6), rng.normal(size=(6, 3))]).Q[:, 1:] @ np.linalg.cholesky(0.8 + 0.2 * np.eye(3)).T
    )
    rows = {
        "g": cells // 9,
        "m": np.array(list("abc"))[cells % 3],
        "y": rng.normal(effects[cells // 9, cells % 3], 0.01),
    }
    found = th.fit(rows, "y ~ m + (0 + m | g)", method="reml").interval("corr_g_m_b_m_c", kind="wald")
    assert found.estimate + 1.96 * found.se > 1 > found.upper > found.estimate


@pytest.mark.parametrize(
    ("model", "family"), [("c ~ offset(log(w)) + x", "poisson"), ("k ~ z + w + x", "normal"), ("k ~ x + z", "normal")]
)
def test_the_default_axis_is_the_covariate_that_matters_most(model, family):
    assert th.fit(ROWS, model, family=family).plot().axes[0].get_xlabel() == "x"


def test_a_regression_with_delayed_entry_has_its_survival_curve():
    t = np.random.default_rng(2).weibull(2, 90) * np.exp(0.3 * ROWS.x)
    rows = ROWS.assign(t=t, entry=0.2 * ROWS.g, dead=1)[t > 0.2 * ROWS.g]
    fit = th.fit(rows, "survival(t, dead) ~ truncated(weibull(shape, exp(linear(x))), lower=entry)")
    assert fit.plot().axes[0].get_ylabel() == "share surviving"


def test_new_rows_need_no_series_that_only_keeps_rows_apart():
    rows = ROWS.assign(t=np.arange(90) % 10, arm=ROWS.site % 2)
    rows["y"] = np.exp(-(0.2 + 0.2 * rows.arm) * rows.t) + 0.01 * rows.z
    fit = th.fit(rows, "d(u)/d(t) = -r[arm]*u; initial(u) = 1; y ~ normal(u, sd)", series="site")
    expected = np.exp([-2 * fit.params["r[0]"], -2 * fit.params["r[1]"]])
    np.testing.assert_allclose(fit.predict({"t": 2, "arm": [0, 1]})["estimate"], expected, rtol=1e-5)
    assert fit.plot().axes[0].get_legend().get_title().get_text() == "arm"


def test_the_sd_of_least_squares_has_its_exact_interval():
    fit = th.fit(ROWS[:6], "k ~ x", method="least_squares")
    assert tuple(fit.interval("scale")) == pytest.approx(
        fit.params["scale"] * np.sqrt(4 / stats.chi2.ppf([0.975, 0.025], 4))
    )


@pytest.mark.parametrize(
    ("side", "undone"),
    [
        ("logit(p)", special.expit),
        ("log(p/(1 - p))", special.expit),
        ("I(p/(1 + p))", lambda y: y / (1 - y)),
        ("0.5*log((1 + p)/(1 - p))", np.tanh),
        ("asinh(9*p)", lambda y: np.sinh(y) / 9),
        ("asin(sqrt(p))", lambda y: np.sin(np.clip(y, 0, np.pi / 2)) ** 2),
        ("p^2", lambda y: np.sqrt(np.maximum(y, 0))),
    ],
)
def test_a_transformed_response_is_predicted_in_its_own_units(side, undone):
    fit = th.fit(ROWS.assign(p=(ROWS.k + 1) / 32), f"{side} ~ x")
    values = stats.norm(fit.params["coef[Intercept]"], fit.params["scale"]).ppf((np.arange(10**5) + 0.5) / 10**5)
    assert fit.predict({"x": 0})["estimate"][0] == pytest.approx(undone(values).mean(), rel=1e-3)


def test_answers_on_different_scales_are_not_averaged():
    ranking = th.rank(ROWS, ["sqrt(w) ~ x", "sqrt(w) + sqrt(w + 1) ~ x"])
    with pytest.raises(th.ModelError, match="cannot be averaged"):
        ranking.average().quantile(0.5, at={"x": 0})


def test_an_average_predicts_where_the_candidates_differ_in_their_covariates():
    ranking, rows = th.rank(ROWS, ["z ~ x", "z ~ w", "z ~ normal"]), {"x": [0, 1], "w": [9, 30]}
    expected = sum(weight * ranking[name].predict(rows)["estimate"] for name, weight in ranking.weights.items())
    np.testing.assert_allclose(ranking.average().predict(rows)["estimate"], expected)


def test_a_new_value_has_an_upper_end_where_most_are_zero():
    fit = th.fit(ROWS.w * (ROWS.g == 0), "zero_inflated(gamma)")
    assert fit.predict(kind="observation")["upper"][0] == pytest.approx(fit.quantile(0.975).estimate, rel=0.2)


def test_an_effect_is_unbounded_where_the_mean_may_be():
    rows = {"y": stats.invgamma(1.2).ppf(np.arange(0.5, 20) / 20).repeat(2) * np.tile([1, 3], 20), "arm": [0, 1] * 20}
    assert th.fit(rows, "y ~ arm", family="invgamma").effect("arm").upper == np.inf


def test_a_small_table_of_counts_that_misses_a_term_is_rejected():
    x, g = np.arange(10) // 2, np.arange(10) % 2
    rows = {"x": x, "g": g, "y": np.exp(4 + 0.3 * x + 0.13 * (x - 2) * (2 * g - 1)).round()}
    assert th.fit(rows, "y ~ C(x) + g", family="poisson", seed=1).gof(resamples=199)["chi2"].pvalue < 0.02


@pytest.mark.parametrize("most", [220, 250, 280])
def test_a_growth_curve_under_a_cap_is_the_fit_with_that_cap(most):
    t = np.arange(1790, 1980, 10)
    rows = {"t": t, "y": 315 * special.expit((t - 1949) / 40.6) + 3 * np.sin(t / 22)}
    model = "y ~ normal(K/(1 + exp((m - t)/s)), sd)"
    expected = th.fit(rows, model, fixed={"K": most})
    assert th.fit(rows, f"{model}; require K < {most}").loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert th.fit(rows, f"{model}; K ~ uniform(0, {most})", seed=1).params["m"] == pytest.approx(
        expected.params["m"], abs=5
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_row_with_correlated_errors_is_left_out_of_all_the_others():
    matrix, y = 0.6 ** np.abs(np.arange(30) - np.arange(30)[:, None]), ROWS.z[:30].to_numpy()
    fit = th.fit({"y": y}, "y ~ normal(m, s)", covariance=matrix, method="mcmc", seed=1)
    m, s = (fit.draws[name][0, 0] for name in "ms")
    joint, others = (stats.multivariate_normal(np.full(30 - k, m), s**2 * matrix[k:, k:]).logpdf(y[k:]) for k in (0, 1))
    assert fit.to_arviz()["log_likelihood"]["y"].values[0, 0, 0] == pytest.approx(joint - others)


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_far_from_its_guess_is_no_limit_under_late_entry(seed):
    rng = np.random.default_rng(seed)
    entry = rng.uniform(65, 90, 300)
    life = np.log(np.exp(0.106 * entry) + 0.106 / 2.4e-5 * rng.exponential(size=300)) / 0.106
    rows = {"t": np.minimum(life, entry + 10), "dead": life < entry + 10, "entry": entry}
    model = "survival(t, dead) ~ truncated(gompertz({}), lower=entry)"
    assert th.fit(rows, model.format("a/b, 1/b")).loglik == pytest.approx(th.fit(rows, model.format("k, s")).loglik)


def test_a_printed_fit_has_the_profile_ends_of_its_summary():
    rng = np.random.default_rng(0)
    x, share = rng.normal(size=(3, 150)), rng.gumbel(size=(5, 150))
    rows = {"a": x[0], "b": x[1], "c": x[2], "y": (2.5 * rng.normal(size=(5, 3)) @ x + share).argmax(0)}
    fit = th.fit(rows, "y ~ a + b + c", family="categorical")
    assert "could not be followed" not in str(fit)


def test_separation_is_blamed_on_the_slope():
    rows = {"x": np.repeat([0, 1, 2, 3], 10), "y": np.r_[np.tile([8, 9, 11, 12, 10], 6), np.zeros(10)]}
    rows["y"][29] = 0
    with pytest.raises(th.FitError, match=r"separated by what coef1\[x\]"):
        th.fit(rows, "y ~ zero_inflated(logistic(linear(x)), poisson(exp(linear(x))))")


def test_a_beta_binomial_formula_moves_the_mean_probability():
    k = np.random.default_rng(1).binomial(30, stats.beta(4 * (p := special.expit(ROWS.x)), 4 * (1 - p)).rvs(90, 2))
    fit = th.fit(ROWS.assign(k=k), "k ~ x", family="beta_binomial(n=n)", method="mle")

    def deviance(theta):
        p = special.expit(theta[0] + theta[1] * ROWS.x)
        return -stats.betabinom.logpmf(k, 30, p * theta[2], (1 - p) * theta[2]).sum()

    best = optimize.minimize(deviance, [0, 1, 4], method="Nelder-Mead", options={"xatol": 1e-7})
    assert list(fit.params.values()) == pytest.approx(best.x, abs=1e-4)
    assert fit.predict({"x": [0]}).estimate[0] == pytest.approx(special.expit(best.x[0]), abs=1e-4)


def test_a_share_of_trials_is_pointed_to_their_number():
    with pytest.raises(th.DataError, match=r"binomial\(n="):
        th.fit(ROWS, "k/n ~ x", family="binomial", weights="n")


@pytest.mark.parametrize(
    ("lower", "upper", "undo"),
    [
        ("v - 0.5", "v + 0.5", float),
        ("v - 1", "v", float),
        ("0.9*v", "1.1*v", float),
        ("5*v + 20", "5*v + 25", float),
        ("log(v - 0.5)", "log(v + 0.5)", np.exp),
        ("(v - 1)/7", "v/7", lambda y: 7 * y),
        ("logit((v - 0.5)/60)", "logit((v + 0.5)/60)", lambda y: 60 * special.expit(y)),
    ],
)
def test_answers_undo_only_what_both_ends_of_an_interval_share(lower, upper, undo):
    fit = th.fit({"v": np.ceil(ROWS.w)}, f"between({lower}, {upper}) ~ normal", method="mle")
    median = undo(fit.params["loc"])
    assert fit.quantile(0.5).estimate == pytest.approx(median)
    assert fit.sf(median).estimate == pytest.approx(0.5)


def test_a_column_whose_name_begins_like_the_intercept_has_its_hazard_ratio():
    fit = th.fit(ROWS.assign(Interceptions=ROWS.x, over=1), "survival(w, over) ~ Interceptions", family="weibull")
    assert "Interceptions" in str(fit).partition("azard ratio")[2]


def test_a_printed_fit_says_that_its_method_left_a_prior_out():
    text = "z ~ normal(a + b*x, s); b ~ normal(0, 0.1)"
    assert "does not use the prior of b" in str(th.fit(ROWS, text, method="mle"))
    assert "does not use" not in str(th.fit(ROWS, text, method="map"))


@pytest.mark.parametrize("excess", [1e-4, 2e-3, 1e-2])
def test_groups_that_differ_barely_more_than_chance_are_fitted(excess):
    within = np.random.default_rng(0).normal(size=(20, 4))
    between, within = within.mean(1) - within.mean(), within - within.mean(1, keepdims=True)
    noise = np.square(within).sum() / 60
    y = within + (between / between.std() * np.sqrt(noise / 4 * (1 + excess)))[:, None]
    fit = th.fit({"y": y.ravel(), "g": np.arange(80) // 4}, "y ~ 1 + (1 | g)", method="mle")
    assert fit.loglik == pytest.approx(-40 * np.log(2 * np.pi * np.e * noise) - 10 * np.log1p(excess), abs=1e-4)


@pytest.mark.parametrize(
    ("left", "factor", "shift"), [("log(w + 3)", 1, -3), ("log1p(w/2)", 2, -2), ("log(60 - w)", -1, 60)]
)
def test_the_mean_under_a_shifted_logarithm(left, factor, shift):
    fit = th.fit(ROWS, f"{left} ~ normal")
    expected = shift + factor * np.exp(fit.params["loc"] + fit.params["scale"] ** 2 / 2)
    assert fit.expect("x").estimate == pytest.approx(expected, rel=1e-12)


def test_an_infinite_mean_life_is_put_down_to_those_that_never_fail():
    lives = ROWS.assign(t=np.where(ROWS.g > 0, ROWS.w, 200), failed=1 * (ROWS.g > 0))[["t", "failed", "x"]]
    fit = th.fit(lives, "survival(t, failed) ~ cure(p, weibull(k, exp(a + b*x)))")
    assert "never fails" in str(fit.predict({"x": [0]}))
