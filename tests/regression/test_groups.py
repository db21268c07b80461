"""Group effects integrated out: against dense normal algebra, statsmodels and quadrature."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th
from thetahat.api.request import Request
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.strategies import SEARCH


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(4), 400
    site, day, x, z = rng.integers(0, 30, n), rng.integers(0, 9, n), rng.normal(size=n), rng.normal(size=n)
    effects = rng.normal(size=(30, 3)) @ [[1, 0.3, 0.2], [0, 0.6, -0.3], [0, 0, 0.6]]
    mean = 0.5 + x + (effects[site] * np.c_[np.ones(n), x, z]).sum(1) + rng.normal(size=9)[day]
    mean += np.linspace(-2, 2, 6)[site // 5]
    columns = {
        "y": mean + rng.normal(size=n),
        "yes": rng.random(n) < special.expit(mean),
        "k": rng.poisson(np.exp(mean / 3)),
    }
    return pd.DataFrame({"site": site, "day": day, "region": site // 5, "x": x, "z": z, **columns})


def same(column):
    return column.to_numpy()[:, None] == column.to_numpy()


def slopes_covariance(d, p):
    sd, design = np.array([p["sd_site"], p["sd_site_x"], p["sd_site_z"]]), np.c_[np.ones(len(d)), d.x, d.z]
    a, b, c = p["corr_site_x"], p["corr_site_z"], p["corr_site_x_z"]
    return same(d.site) * (design @ (np.array([[1, a, b], [a, 1, c], [b, c, 1]]) * np.outer(sd, sd)) @ design.T)


@pytest.mark.parametrize(
    ("effects", "covariance"),
    [
        ("(1 | site) + (1 | day)", lambda d, p: p["sd_site"] ** 2 * same(d.site) + p["sd_day"] ** 2 * same(d.day)),
        (
            "(1 | region/site)",
            lambda d, p: p["sd_region"] ** 2 * same(d.region) + p["sd_region_site"] ** 2 * same(d.site),
        ),
        ("(x || site)", lambda d, p: same(d.site) * (p["sd_site"] ** 2 + p["sd_site_x"] ** 2 * np.outer(d.x, d.x))),
        ("(1 + x + z | site)", slopes_covariance),
    ],
)
def test_a_linear_mixed_model_is_exact(data, effects, covariance):
    fit = th.fit(data, f"y ~ x + {effects}", method="mle")

    def loglik(p):
        total = covariance(data, p) + p["scale"] ** 2 * np.eye(len(data))
        residual = data.y - p["coef[Intercept]"] - p["coef[x]"] * data.x
        return stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(total))).logpdf(residual)

    best = dict(fit.params)
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-7)
    for name in (name for name in best if name.startswith(("coef", "sd", "corr", "scale"))):
        up, down = (loglik({**best, name: best[name] + step * fit.se[name]}) for step in (1e-3, -1e-3))
        assert abs(up - down) / 2e-3 < 1e-3


def test_modes_and_their_errors_are_those_of_the_mixed_model_equations(data):
    fit = th.fit(
        data, "y ~ x + (1 | site) + (1 | day)", method="mle", fixed={"scale": 1.3, "sd_site": 1, "sd_day": 0.5}
    )
    design = np.c_[np.ones(len(data)), data.x, np.eye(30)[data.site], np.eye(9)[data.day]]
    covariance = np.linalg.inv(design.T @ design / 1.3**2 + np.diag([0, 0, *[1] * 30, *[4] * 9]))
    assert_allclose(list(fit.params.values()), covariance @ design.T @ data.y / 1.3**2, atol=1e-7)
    assert_allclose(fit.cov, covariance, atol=1e-6)


@pytest.mark.parametrize("slopes", ["1", "1 + years"])
def test_mixedlm_on_shipped_data(slopes):
    frame = sm.datasets.grunfeld.load_pandas().data
    frame = frame.assign(years=(frame.year - 1945) / 10, size=np.log(frame.value), spent=np.log(frame.invest))
    fit = th.fit(frame, f"spent ~ size + years + ({slopes} | firm)", method="mle")
    peer = smf.mixedlm("spent ~ size + years", frame, groups="firm", re_formula=slopes).fit(reml=False, gtol=1e-9)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-6)
    assert_allclose(list(fit.params.values())[:3], peer.fe_params, rtol=1e-4)
    assert_allclose(list(fit.se.values())[:3], peer.bse_fe, rtol=1e-3)
    assert fit.params["sd_firm"] ** 2 == pytest.approx(peer.cov_re.iloc[0, 0], rel=1e-3)
    assert fit.params["firm_effect[IBM]"] == pytest.approx(peer.random_effects["IBM"].iloc[0], abs=1e-4)
    assert fit.aic == pytest.approx(peer.aic, abs=1e-5)


def test_a_logistic_mixed_model_is_near_quadrature():
    rng, group = np.random.default_rng(5), np.repeat(np.arange(25), 40)
    x = rng.normal(size=1000)
    y = rng.random(1000) < special.expit(0.3 + x + rng.normal(size=25)[group])
    fit, nodes = (
        th.fit({"x": x, "y": y, "g": group}, "y ~ x + (1 | g)", family="bernoulli", method="mle"),
        np.linspace(-6, 6, 121),
    )

    def loss(p):
        rows = special.log_expit((2 * y - 1) * (p[0] + p[1] * x + p[2] * nodes[:, None]))
        by_group = rows.reshape(121, 25, 40).sum(2) + stats.norm.logpdf(nodes)[:, None]
        return -(special.logsumexp(by_group, 0) + np.log(0.1)).sum()

    exact = optimize.minimize(loss, [0, 1, 1])
    # Laplace's error is of order 1/rows in each group.
    assert fit.loglik == pytest.approx(-exact.fun, abs=25 / 40 / 2)
    for name, value in zip(("coef[Intercept]", "coef[x]", "sd_g"), exact.x, strict=True):
        assert fit.params[name] == pytest.approx(value, abs=0.1 * fit.se[name])


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("yes ~ x + (1 + x | site) + (1 | day)", "bernoulli"),
        ("k ~ x + (1 | region/site)", "negbinom"),
        ("y ~ x + (1 | site)", "student_t"),
        ("k ~ poisson(f[site]*exp(b*x)); f[site] ~ gamma(a, s)", None),
        (
            "y ~ normal(m[site], exp(v[site])); v[site] ~ normal(b, w); "
            "m[site] ~ normal(h[region], s); h[region] ~ normal(a, t)",
            None,
        ),
    ],
)
def test_the_marginal_gradient_is_exact(data, model, family):
    request = Request.of(model, {"family": family})
    target = MLE.target(request.bind(data), request.options, SEARCH)
    point, (marginal,) = target.proposer.starts[:, :1] + 0.05, target.kernel.each
    steps, marginal.correction = 1e-4 * np.eye(target.dimension), None
    # Under quadrature it leaves out the movement of the nodes, which vanishes with the rule's error.
    for level, tolerance in ((0, 1e-5), (marginal.levels - 1, 1e-3)):
        marginal.level = level
        differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-4
        assert_allclose(target.kernel.value_and_gradient(point)[1][0], differences, rtol=tolerance, atol=tolerance)


def test_a_slope_on_calendar_years_needs_no_centring(data):
    near, far = (th.fit(data.assign(x=data.x + shift), "y ~ x + (1 + x | site)", method="mle") for shift in (0, 2000))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)
    assert far.params["sd_site_x"] == pytest.approx(near.params["sd_site_x"], rel=1e-3)


def test_no_variance_is_a_boundary(data):
    flat = data.assign(y=data.y - data.groupby("day").y.transform("mean"))
    fit = th.fit(flat, "y ~ 1 + (1 | day)", method="mle")
    assert (fit.status, fit.params["sd_day"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(th.fit(flat.y, "normal").loglik, abs=1e-6)


def test_map_adds_priors_to_the_marginal_likelihood(data):
    fit = th.fit(data, "y ~ x + (1 | site); sd_site ~ lognormal(0, 0.01)", method="map")
    held = th.fit(data, "y ~ x + (1 | site)", method="mle", fixed={"sd_site": fit.params["sd_site"]})
    assert fit.params["sd_site"] == pytest.approx(1, abs=0.01)
    assert fit.loglik == pytest.approx(held.loglik, abs=1e-3)


def test_one_row_a_level_is_refused(data):
    with pytest.raises(th.ModelError, match="scale and sd_row separately"):
        th.fit(data.assign(row=range(len(data))), "y ~ x + (1 | row)", method="mle")


def test_thousands_of_levels():
    rng, group = np.random.default_rng(6), np.repeat(np.arange(2000), 3)
    y = (2 * rng.normal(size=2000)[group] + rng.normal(size=6000)).reshape(2000, 3)
    fit, within = th.fit({"y": y.ravel(), "g": group}, "y ~ (1 | g)", method="mle"), y.var(1, ddof=1).mean()
    assert (fit.params["scale"] ** 2, fit.params["sd_g"] ** 2) == pytest.approx((within, y.mean(1).var() - within / 3))


def test_two_parameter_item_response():
    rng, (person, item) = np.random.default_rng(7), np.divmod(np.arange(300 * 10), 10)
    a, b = rng.uniform(0.7, 1.8, 10), rng.normal(size=10)
    correct = rng.random(3000) < special.expit(a[item] * (rng.normal(size=300)[person] - b[item]))
    model = "correct ~ bernoulli(logistic(a[item]*(ability[person] - b[item]))); ability[person] ~ normal(0, 1)"
    fit = th.fit({"person": person, "item": item, "correct": correct}, model, method="mle")
    names = [f"{name}[{i}]" for name in "ab" for i in range(10)]
    assert all(abs(fit.params[name] - truth) < 4 * fit.se[name] for name, truth in zip(names, [*a, *b], strict=True))
    assert np.median([fit.se[name] for name in names]) < 0.35


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("count ~ (1 | g)", "zero_inflated(poisson)"),
        ("peak ~ (1 | g)", "frechet"),
        ("noise ~ normal(0, exp(linear(1 + (1 | g))))", None),
    ],
)
def test_the_default_prior_leaves_room_for_effects_in_any_argument(model, family):
    rng = np.random.default_rng(0)
    g, effects = np.arange(1200) % 30, rng.normal(0, 0.7, 30)
    size = np.exp(1.5 + effects[g])
    data = {"g": g, "count": rng.poisson(size) * (rng.random(1200) > 0.3), "peak": size / rng.weibull(0.9, 1200)}
    fit = th.fit({**data, "noise": rng.normal(0, size)}, model, family=family, method="map")
    assert abs(fit.params["sd_g"] - effects.std()) < 0.15


def test_one_binary_outcome_for_each_level_identifies_no_variance(data):
    with pytest.raises(th.ModelError, match=r"sd_row.*one yes-or-no outcome"):
        th.fit(data.assign(row=range(len(data))), "yes ~ x + (1 | row)", family="bernoulli")


def test_an_interval_from_zero_is_left_censoring_of_a_positive_response_with_effects():
    rng = np.random.default_rng(0)
    site = np.repeat(list("abcdefgh"), 8)
    low = np.floor(rng.lognormal(np.repeat(rng.normal(0.5, 0.5, 8), 8), 0.4))
    from_zero, open_ended = (
        th.fit({"low": x, "high": low + 1, "g": site}, "between(low, high) ~ (1 | g)", family="lognormal", method="mle")
        for x in (low, np.where(low == 0, np.nan, low))
    )
    assert (low == 0).any()
    assert from_zero.loglik == pytest.approx(open_ended.loglik)


def test_a_censored_row_far_in_the_tail_changes_nothing():
    rng = np.random.default_rng(0)
    site = np.repeat(list("abcdefgh"), 8)
    y = rng.normal(np.repeat(rng.normal(0, 1, 8), 8), 0.5)
    tables = {"y": y, "event": np.ones(64), "g": site}, {"y": [*y, -100], "event": [1] * 64 + [0], "g": [*site, "a"]}
    without, with_it = (th.fit(table, "survival(y, event) ~ (1 | g)", method="mle") for table in tables)
    assert with_it.loglik == pytest.approx(without.loglik)
