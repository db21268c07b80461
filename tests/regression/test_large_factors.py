"""A factor of many levels is never made into a dense design, and gives what one would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th
from thetahat.solvers.triangle import Indicators, triangular_factor


@pytest.mark.parametrize("seed", range(6))
def test_indicators_have_the_factor_of_their_dense_columns(seed):
    rng = np.random.default_rng(seed)
    coded = [Indicators(rng.integers(0, width - 1, 300), rng.normal(size=300), width) for width in (20, 31)]
    parts = [*coded, rng.normal(size=(1, 3, 300)), rng.normal(size=(1, 1, 300))]
    parts = [parts[i] for i in rng.permutation(4)[: 1 + seed]]
    dense, (factor,) = np.concatenate(parts, axis=1)[0], triangular_factor(parts)
    assert_allclose(factor.T @ factor, dense @ dense.T, atol=1e-11)
    assert not np.tril(factor, -1).any()


@pytest.mark.parametrize(
    "options",
    [{"family": "poisson"}, {"family": "poisson", "method": "map"}, {"method": "least_squares"}, {"method": "reml"}],
)
def test_memory_grows_neither_with_rows_times_levels_nor_with_levels_squared(options):
    rng, rows, levels = np.random.default_rng(0), 30_000, 3000
    data = {"g": np.arange(rows) % levels, "x": rng.normal(size=rows)}
    data["y"] = rng.poisson(np.exp(2 + 0.2 * data["x"]))
    str(th.fit(data, "y ~ x + C(g)", backend="numpy", **options))  # Importing and compiling are slow to trace.
    tracemalloc.start()
    fit = th.fit(data, "y ~ x + C(g)", backend="numpy", **options)
    str(fit), fit.predict(data)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fit.status == "ok"
    assert most < 8 * levels**2


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize("levels", [40, 1200])
def test_a_covariate_that_is_constant_within_levels_is_refused(family, levels):
    rng = np.random.default_rng(1)
    g = np.arange(6000) % levels
    data = {"g": g, "size": rng.normal(1000, 1, levels)[g], "y": rng.poisson(5, 6000)}
    with pytest.raises(th.FitError, match="cannot identify"):
        th.fit(data, "y ~ size + C(g)", family=family)


LEVELS = 320


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(2), 3200
    g, h, x = rng.permutation(rows) % LEVELS, rng.integers(20, size=rows), rng.normal(size=rows)
    eta = 2 + 0.3 * x + 0.5 * rng.normal(size=LEVELS)[g] + 0.4 * rng.normal(size=20)[h]
    year, mean = 2000 + rng.uniform(0, 10, rows), np.exp(eta)
    responses = {"y": rng.normal(eta), "k": rng.poisson(mean), "cost": rng.gamma(4, mean / 4)}
    return pd.DataFrame({"g": g, "h": h, "x": x, "year": year, **responses})


def design(data, *factors):
    return np.column_stack([np.ones(len(data)), data.x, *(np.eye(data[x].max() + 1)[data[x], 1:] for x in factors)])


def test_counts_with_two_crossed_factors_have_the_dense_estimates_and_errors(data):
    fit, columns = th.fit(data, "k ~ x + C(g) + C(h)", family="poisson"), design(data, "g", "h")
    mean = np.exp(columns @ list(fit.params.values()))
    covariance = np.linalg.inv(columns.T * mean @ columns)
    assert_allclose(columns.T @ (data.k - mean), 0, atol=1e-6)
    assert_allclose(fit.cov, covariance, atol=1e-9)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(data.k, mean).sum(), abs=1e-7)
    assert_allclose(fit.predict()["se"], mean * np.sqrt(np.vecdot(columns @ covariance, columns)), rtol=1e-4)
    robust = np.sqrt(np.square(covariance @ columns.T * (data.k.to_numpy() - mean)).sum(1))
    assert_allclose(fit.summary(robust=True)["se"], robust, rtol=1e-6)


def test_a_shape_is_estimated_and_profiled_beside_the_levels(data):
    fit, columns = th.fit(data, "cost ~ x + C(g)", family="gamma"), design(data, "g")
    *slopes, shape = fit.params.values()
    mean = np.exp(columns @ slopes)
    assert_allclose(columns.T @ (data.cost / mean - 1), 0, atol=1e-6)

    def drop(a):
        return fit.loglik - stats.gamma.logpdf(data.cost, a, scale=mean / a).sum()

    assert drop(shape) == pytest.approx(0, abs=1e-7)
    assert fit.se["shape"] == pytest.approx((len(data) * (special.polygamma(1, shape) - 1 / shape)) ** -0.5, rel=1e-4)
    found = fit.interval("shape")
    assert_allclose([drop(found.lower), drop(found.upper)], stats.chi2.ppf(0.95, 1) / 2, rtol=1e-3)
    assert fit.interval("coef[C(g)[T.7]]").kind == "wald"


@pytest.mark.parametrize("method", ["least_squares", "reml"])
def test_a_slope_for_each_level_has_the_classical_table(data, method):
    fit, indicators = th.fit(data, "y ~ year*C(g)", method=method), np.eye(LEVELS)[data.g]
    centred = (data.year - 2005).to_numpy()[:, None]

    def squares(*columns):
        return np.linalg.lstsq(np.hstack(columns), data.y)[1].item()

    full, parallel, df = squares(indicators, indicators * centred), squares(indicators, centred), 3200 - 2 * LEVELS
    gains = [squares(indicators) - parallel, squares(centred**0, centred) - parallel, parallel - full]
    assert fit.params["scale"] == pytest.approx(np.sqrt(full / df), rel=1e-6)
    assert_allclose((table := fit.anova())["F"], gains / table["df"] / (full / df), rtol=1e-5)
    assert_allclose(table["df_denominator"], df, rtol=1e-3)
    first = stats.linregress(data.year[data.g == 0], data.y[data.g == 0])
    assert fit.params["coef[year]"] == pytest.approx(first.slope, rel=1e-6)
    assert fit.se["coef[year]"] == pytest.approx(np.sqrt(full / df / 10 / data.year[data.g == 0].var(ddof=0)), rel=1e-5)


def test_the_test_of_a_vast_factor_is_the_one_way_analysis_of_variance():
    y = np.random.default_rng(0).normal(size=(1500, 3))
    fit = th.fit({"y": y.ravel(), "g": np.arange(y.size) // 3}, "y ~ C(g)", method="least_squares")
    assert_allclose(fit.anova()[["F", "p"]].iloc[0], stats.f_oneway(*y), rtol=1e-7)


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_a_large_factor_beside_group_effects_has_the_exact_marginal_likelihood(data, method):
    fit, fixed, random = th.fit(data, "y ~ x + C(g) + (1 | h)", method=method), design(data, "g"), np.eye(20)[data.h]
    both = np.column_stack([random, fixed, data.y])
    products, df = both.T @ both, len(data) - (method == "reml") * fixed.shape[1]

    def deviance(ratio):
        pivots = np.linalg.cholesky(products + np.diag((np.arange(len(products)) < 20) / ratio**2)).diagonal()
        volume = 2 * np.log(pivots[: -1 if method == "reml" else 20]).sum() + 40 * np.log(ratio)
        return volume + df * (1 + np.log(2 * np.pi * pivots[-1] ** 2 / df))

    best = optimize.minimize_scalar(deviance, bounds=(0.05, 2), options={"xatol": 1e-7})
    assert fit.loglik == pytest.approx(-best.fun / 2, abs=1e-6)
    assert fit.params["sd_h"] / fit.params["scale"] == pytest.approx(best.x, rel=1e-4)


def test_each_level_may_have_its_own_mean_and_scale(data):
    for rows in (data, data[data.g < 120]):
        fit, groups = th.fit(rows, "y ~ normal(m[g], s[g])"), rows.groupby("g").y
        assert_allclose(list(fit.params.values()), [*groups.mean(), *groups.std(ddof=0)], rtol=1e-7)


def test_a_level_far_from_a_rare_outcomes_rate_is_reached():
    g, place = np.divmod(np.arange(400 * 200), 200)
    successes = np.where(np.arange(400) % 100 == 50, 199, 1)
    fit = th.fit({"g": g, "y": place < successes[g]}, "y ~ 0 + C(g)", family="bernoulli")
    assert_allclose(list(fit.params.values()), special.logit(successes / 200), rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "negbinom"])
@pytest.mark.parametrize(("level", "named"), [(7, r"as coef\[C\(g\)\[T.7\]\] grows"), (0, r"as coef\[Intercept\], ")])
def test_a_level_with_only_zeros_has_no_estimate(data, family, level, named):
    with pytest.raises(th.FitError, match=f"no estimate exists: .*{named}"):
        th.fit(data.assign(k=data.k * (data.g != level)), "k ~ x + C(g)", family=family)


def test_a_level_with_only_zeros_has_a_rate_at_its_limit(data):
    fit = th.fit(rows := data.assign(k=data.k * (data.g != 7)), "k ~ poisson(rate[g])")
    assert fit.status == "boundary" and [name for name, se in fit.se.items() if np.isnan(se)] == ["rate[7]"]
    assert_allclose(list(fit.params.values()), rows.groupby("g").k.mean(), rtol=1e-7)


def test_levels_that_only_meet_each_other_are_named(data):
    apart = data.assign(h=np.where(data.g == 7, 20, data.h))
    with pytest.raises(th.FitError, match=r"cannot identify coef\[C\(g\)\[T.7\]\] and coef\[C\(h\)\[T.20\]\] sep"):
        th.fit(apart, "k ~ x + C(g) + C(h)", family="poisson")


def test_a_level_with_one_row_has_no_scale_of_its_own(data):
    with pytest.raises(th.FitError, match=r"keeps rising as s\[7\] reaches the end"):
        th.fit(data[(data.g != 7) | ~data.g.duplicated()], "y ~ normal(m[g], s[g])")


def test_under_heavy_tails_each_level_reaches_its_highest_mode():
    y = np.random.default_rng(0).normal(np.arange(400) % 5, size=(5, 400)).T
    y[50:60] = [-60, 0, 0.5, 1, 200] + np.linspace(-30, 30, 10)[:, None] * [0, 0, 0, 0, 1]
    y[60:70] = [-1, 0, 1, 25, 100]  # The mean of these rows is a lesser mode.
    fit = th.fit({"y": y.ravel(), "g": np.arange(y.size) // 5}, "y ~ cauchy(m[g], 1)")
    heights = stats.cauchy.logpdf(y[:, :, None], np.linspace(-5, 10, 1501)).sum(1)
    assert fit.loglik > heights.max(1).sum()


def test_counts_with_a_large_factor_and_group_effects_are_at_the_marginal_maximum(data):
    rows = data[data.g < 110]
    fit = th.fit(rows, "k ~ x + C(g) + (1 | h)", family="poisson", method="mle")
    columns, groups, grid = design(rows, "g"), np.eye(20)[rows.h], np.linspace(-2.5, 2.5, 2001)
    slopes = [x for name, x in fit.params.items() if name.startswith("coef")]
    mean, sd = np.exp(columns @ slopes), fit.params["sd_h"]
    logs = np.outer(rows.k @ groups, grid) - np.outer(mean @ groups, np.exp(grid)) + stats.norm.logpdf(grid, 0, sd)
    constant = (stats.poisson.logpmf(rows.k, mean) + mean).sum()
    assert fit.loglik == pytest.approx(constant + special.logsumexp(logs, 1, b=0.0025).sum(), abs=0.03)
    scores = columns.T @ (rows.k - mean * (groups @ special.softmax(logs, 1) @ np.exp(grid)))
    assert np.abs(scores / np.sqrt(columns.T**2 @ mean)).max() < 1e-3


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_groups_nested_in_a_large_factor_have_the_variances_of_the_balanced_analysis(method):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(300, 1, 1)) + rng.normal(size=(300, 3, 1)), size=(300, 3, 2))
    data = {"y": y.ravel(), "school": np.arange(y.size) // 6, "room": np.arange(y.size) // 2}
    fit = th.fit(data, "y ~ 0 + C(school) + (1 | room)", method=method)
    within, between = y.var(2, ddof=1).mean(), y.mean(2).var(1, ddof=method == "reml").mean()
    assert_allclose([fit.params["scale"] ** 2, fit.params["sd_room"] ** 2], [within, between - within / 2], rtol=1e-5)
    assert fit.se["coef[C(school)[7]]"] == pytest.approx(np.sqrt(between / 3), rel=1e-4)
