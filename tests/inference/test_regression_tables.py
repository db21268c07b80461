"""Summaries and predictions against statsmodels, and against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import thetahat as th

NEW = pd.DataFrame({"x": [-2.0, 0.5, 6.0], "g": ["c", "a", "c"]})


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=120), rng.choice(list("abc"), 120)
    eta = 0.3 + 0.5 * x + 0.4 * (g == "b")
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "normal": eta + rng.normal(size=120) * np.exp(x / 2),
            "poisson": rng.poisson(np.exp(eta)),
            "bernoulli": rng.binomial(1, stats.logistic.cdf(eta)),
            "gamma": rng.gamma(3, np.exp(eta) / 3),
            "err": np.exp(x / 2),
        }
    )


def coefficients(table, peer):
    return table.loc[[f"coef[{name}]" for name in peer.params.index]]


@pytest.mark.parametrize("formula", ["normal ~ x + g", "normal ~ x - 1", "normal ~ g + x - 1"])
def test_ordinary_least_squares(frame, formula):
    fit, peer = th.fit(frame, formula, method="least_squares"), smf.ols(formula, frame).fit()
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(), peer.tvalues, peer.pvalues])
    assert coefficients(fit.summary(), peer).to_numpy()[:, :6].astype(float) == pytest.approx(expected, rel=1e-7)
    assert fit.statistics == pytest.approx(
        {
            "r_squared": peer.rsquared,
            "adj_r_squared": peer.rsquared_adj,
            "deviance": peer.ssr,
            "df_residual": peer.df_resid,
        }
    )
    robust = fit.summary(robust=True)
    assert coefficients(robust, peer).se.to_numpy() == pytest.approx(peer.HC1_se.to_numpy())
    assert "HC1" in robust.attrs["notes"][0]
    predicted = peer.get_prediction(NEW).summary_frame(0.1).to_numpy()
    assert fit.predict(NEW, level=0.9).to_numpy() == pytest.approx(predicted[:, :4])
    assert fit.predict(NEW, "observation", level=0.9).to_numpy()[:, 2:] == pytest.approx(predicted[:, 4:])
    assert fit.predict().estimate.to_numpy() == pytest.approx(peer.fittedvalues.to_numpy())


@pytest.mark.parametrize(
    ("family", "peer"), [("poisson", sm.families.Poisson()), ("bernoulli", sm.families.Binomial())]
)
def test_generalised_linear_models(frame, family, peer):
    fit, model = th.fit(frame, f"{family} ~ x + g", family=family), smf.glm(f"{family} ~ x + g", frame, family=peer)
    peer = model.fit(tol=1e-13)
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(), peer.tvalues, peer.pvalues])
    table = coefficients(fit.summary(kind="wald"), peer)
    assert table[["estimate", "se", "lower", "upper", "z", "p"]].to_numpy() == pytest.approx(expected, rel=1e-4)
    assert fit.statistics == pytest.approx({"deviance": peer.deviance, "df_residual": peer.df_resid})
    robust = model.fit(cov_type="HC0", tol=1e-13).bse.to_numpy()
    assert coefficients(fit.summary(robust=True), peer).se.to_numpy() == pytest.approx(robust, rel=1e-5)
    assert fit.predict(NEW).to_numpy() == pytest.approx(peer.get_prediction(NEW).summary_frame().to_numpy(), rel=1e-4)


def test_deviance_belongs_to_exponential_families(frame):
    peer = smf.glm("gamma ~ x", frame, family=sm.families.Gamma(sm.families.links.Log())).fit()
    assert th.fit(frame, "gamma ~ x", family="gamma").statistics["deviance"] == pytest.approx(peer.deviance)
    assert "deviance" not in th.fit(frame, "gamma ~ x", family="weibull").statistics


def test_known_error_bars(frame):
    fit = th.fit(frame, "normal ~ normal(a + b*x, err)", method="least_squares")
    peer = smf.wls("normal ~ x", frame, weights=frame.err**-2).fit()
    assert fit.statistics["chi2_per_df"] == pytest.approx(peer.scale)
    assert fit.statistics["r_squared"] == pytest.approx(peer.rsquared)
    assert fit.summary().z.to_numpy() == pytest.approx(peer.tvalues.to_numpy() * np.sqrt(peer.scale))


def test_the_straight_line_study(shared):
    expected = json.loads((shared / "studies/expected.json").read_text())["line"]
    table = th.fit(shared / "studies/line.csv", "y ~ normal(a*x + b, sd)", method="least_squares").summary()
    assert table.estimate.to_dict() == pytest.approx(expected["least_squares"], abs=1e-6)
    assert table.se[["a", "b"]].to_dict() == pytest.approx(expected["least_squares_se"], abs=1e-6)


def test_posterior_predictions_under_the_reference_prior_are_the_classical_ones(frame):
    text = "normal ~ normal(a + b*x, sd)"
    posterior = th.fit(frame[:15], f"{text}; a ~ flat; b ~ flat; sd ~ log_flat", draws=5000, seed=0)
    assert {"rhat", "ess_bulk", "ess_tail", "mcse"} <= set(posterior.summary())
    for kind in "mean", "observation":
        exact, found = th.fit(frame[:15], text, method="least_squares").predict(NEW, kind), posterior.predict(NEW, kind)
        law, ess = stats.t(13, exact.estimate, exact.se), min(posterior.diagnostics["ess_tail"].values())
        assert law.cdf(found.upper) == pytest.approx(0.975, abs=4.5 * np.sqrt(0.025 / ess))


def test_new_observations_of_a_skewed_family_fall_inside_as_often_as_promised():
    rng, x, new = np.random.default_rng(1), np.linspace(-1, 1, 40), np.array([0, 2.0])
    held, law = [], stats.gamma(2, scale=np.exp(new))
    for _ in range(100):
        found = th.fit({"x": x, "y": rng.gamma(2, np.exp(x))}, "y ~ x", family="gamma").predict(
            {"x": new}, "observation"
        )
        held.append(law.cdf(found.upper) - law.cdf(found.lower))
    # Estimates of spread by maximum likelihood are a little small, which costs about a point at this size.
    assert np.mean(held, axis=0) == pytest.approx(0.945, abs=0.005 + 4.5 * np.std(held, axis=0).max() / 10)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [1.0]}, "lack 'g'"),
        ({"x": [1.0, np.nan], "g": ["a", "b"]}, r"'x' is missing.*row 2"),
        ({"x": [1.0, 2.0], "g": ["a", None]}, "'g' is missing"),
        ({"x": [1.0], "g": ["d"]}, "never saw 'd'"),
        ({"x": ["high"], "g": ["a"]}, "'high' in column 'x'"),
    ],
)
def test_bad_new_data(frame, new, message):
    with pytest.raises(th.DataError, match=message):
        th.fit(frame, "normal ~ x + g").predict(new)


def test_a_new_level_has_the_spread_of_its_population():
    rng, g = np.random.default_rng(2), np.arange(300) % 30
    data = {"g": [f"s{k}" for k in g], "y": rng.normal(0, 2, 30)[g] + rng.normal(size=300)}
    fit = th.fit(data, "y ~ normal(m + u[g], sd); u[g] ~ normal(0, tau)", seed=0)
    found, draws = fit.predict({"g": ["s3", "elsewhere"]}), fit.draws
    assert found.estimate.tolist() == pytest.approx([fit.params["m"] + fit.params["u[s3]"], fit.params["m"]])
    assert found.se[1] == pytest.approx(np.sqrt(draws["m"].var() + np.mean(draws["tau"] ** 2)), rel=4.5 / np.sqrt(8000))


def test_predictions_of_a_mixed_model_by_maximum_likelihood():
    rng, g = np.random.default_rng(3), np.arange(900) % 300
    fit = th.fit(
        {"g": g, "y": rng.normal(0, 2, 300)[g] + rng.normal(size=900)}, "y ~ 1 + (1 | g)", method="mle", seed=0
    )
    names = list(fit.params)
    both = np.isin(names, ["coef[Intercept]", "g_effect[7]"])
    assert fit.predict().se[607] == pytest.approx(np.sqrt(both @ fit.cov @ both), rel=1e-6)
    found = fit.predict({"g": [1000]})
    assert found.estimate[0] == pytest.approx(fit.params["coef[Intercept]"], abs=0.01)
    assert found.se[0] == pytest.approx(
        np.hypot(fit.params["sd_g"], fit.se["coef[Intercept]"]), rel=4.5 / np.sqrt(8000)
    )


def test_a_posterior_has_no_sandwich(frame):
    with pytest.raises(th.ModelError, match="robust standard errors need"):
        th.fit(frame, "normal ~ x", method="mcmc", seed=0).summary(robust=True)


@pytest.mark.parametrize(
    ("text", "spent"),
    [
        ("y ~ normal(a + b*x, exp(c + d*z))", 2),
        ("y ~ normal(a, exp(c + d*z))", 1),
        ("y ~ gamma_mean(exp(a + b*x), exp(c + d*z))", 2),
    ],
)
def test_a_model_for_the_spread_takes_no_residual_degrees_of_freedom(text, spent):
    x, z, noise = np.random.default_rng(0).random((3, 50))
    assert th.fit({"x": x, "z": z, "y": 1 + x + z * noise}, text).statistics["df_residual"] == 50 - spent


def test_a_profile_of_least_squares_ends_where_the_squares_have_risen_by_students_t():
    x = np.arange(1.0, 9)
    y = np.random.default_rng(0).normal(5 * x / (3 + x), 0.2)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(top*x/(half + x), sd)", method="least_squares")
    found, sd = fit.interval(kind="profile"), fit.params["sd"]
    for half in found["half"]:
        squares = np.linalg.lstsq((x / (half + x))[:, None], y)[1][0]
        assert squares / sd**2 - 6 == pytest.approx(stats.t.isf(0.025, 6) ** 2, rel=1e-4)
    assert list(found["sd"]) == pytest.approx(sd * np.sqrt(6 / stats.chi2.isf([0.025, 0.975], 6)))
    line = th.fit({"x": x, "y": y}, "y ~ x", method="least_squares")
    assert list(line.interval("coef[x]", kind="profile")) == pytest.approx(list(line.interval("coef[x]")), rel=1e-4)
