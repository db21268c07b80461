"""Profile intervals against closed forms, published values, and a slow search that shares no code with them."""

import json

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.inference.intervals import cloud, contour

DROP = stats.chi2(1).ppf(0.95) / 2


def greatest(function, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 4000}
    with np.errstate(all="ignore"):
        return -optimize.minimize(lambda v: -function(*v), start, method="Nelder-Mead", options=options).fun


def reference(shared, name):
    folder = shared / "reference" / name
    return folder / "data.csv", json.loads((folder / "expected.json").read_text())["expected"]


def test_b10_life_on_a_skewed_ridge(shared):
    path, expected = reference(shared, "dist_bearing_cage")
    fit, derived = th.fit(path, "survival(hours, failed) ~ weibull", counts="count"), expected["weibull_mle"]["derived"]
    assert tuple(fit.quantile(0.1)) == pytest.approx(derived["b10_life_profile_95"], rel=1e-4)
    assert tuple(fit.interval("shape")) == pytest.approx(derived["shape_profile_95"], rel=1e-4)


@pytest.mark.parametrize(("name", "column"), [("dist_moose_river", "peak_cfs"), ("dist_port_pirie", "sea_level")])
def test_published_return_levels(shared, name, column):
    path, expected = reference(shared, name)
    found, level = th.fit(path, f"{column} ~ gev").return_level(100), expected["gev_mle"]["derived"]["return_level_100"]
    assert found.kind == "profile"
    assert [found.estimate, *found] == pytest.approx([level["estimate"], *level["profile_95"]], rel=1e-4)
    assert found.se == pytest.approx(level["delta_method_se"], rel=1e-3)


def test_the_published_level_of_peaks_has_its_ends_on_the_cut_with_the_rate_free(shared):
    path, expected = reference(shared, "dist_daily_rainfall")
    fit, rain = th.fit(path, "rain ~ genpareto", threshold=30, per_year=365), th.read(path)["rain"].to_numpy()
    found, level = fit.return_level(100), expected["gpd_mle"]["derived"]["return_level_100"]
    assert found.estimate == pytest.approx(level["estimate"], rel=1e-4)
    assert found.se == pytest.approx(level["delta_method_se_zeta_binomial"], rel=1e-3)
    excess = rain[rain > 30] - 30
    count, share = stats.binom.logpmf, len(excess) / len(rain)
    for end in found:

        def loglik(shape, rate, end=end):
            scale = (end - 30) / stats.genpareto.isf(1 / (36500 * share * rate), shape)
            return stats.genpareto.logpdf(excess, shape, 0, scale).sum() + count(len(excess), len(rain), share * rate)

        best = fit.loglik + count(len(excess), len(rain), share)
        assert best - greatest(loglik, [0.2, 1]) == pytest.approx(DROP, abs=1e-4)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e7)])
def test_normal_mean_in_closed_form_whatever_the_units(unit, origin):
    x = np.random.default_rng(0).normal(size=12)
    reach = x.std() * np.sqrt(np.expm1(2 * DROP / len(x)))
    fit = th.fit(origin + unit * x, "normal")
    for found in fit.interval("loc"), fit.quantile(0.5), fit.expect():
        assert (np.array(tuple(found)) - origin) / unit == pytest.approx(x.mean() + np.array([-reach, reach]), abs=2e-5)


def test_each_end_of_a_gev_quantile_lies_on_the_cut():
    x = stats.genextreme(-0.3, 10, 2).rvs(30, random_state=1)
    fit = th.fit(x, "gev")
    for end in fit.quantile(0.999):

        def loglik(loc, shape, end=end):
            scale = (end - loc) / stats.genextreme.ppf(0.999, -shape)
            return np.nan_to_num(stats.genextreme.logpdf(x, -shape, loc, scale).sum(), nan=-1e300)

        best = max(greatest(loglik, [fit.params["loc"], shape]) for shape in (0.1, 0.6))
        assert fit.loglik - best == pytest.approx(DROP, abs=1e-4)


def test_a_rising_transform_moves_the_ends_with_it():
    fit = th.fit(np.random.default_rng(2).gamma(2, 3, 25), "gamma")
    assert np.exp(tuple(fit.interval("log(shape*scale)"))) == pytest.approx(tuple(fit.expect()), rel=1e-5)
    end = fit.quantile(0.9).upper
    assert fit.cdf(end).lower == pytest.approx(0.9, abs=1e-5)


def test_t_at_its_normal_limit():
    x = np.random.default_rng(3).triangular(-1, 0, 1, 150)
    fit = th.fit(x, "student_t")
    df = fit.interval("df")
    assert (df.estimate, df.upper) == (np.inf, np.inf) and np.isnan(df.se)
    best = greatest(lambda loc, scale: stats.t.logpdf(x, df.lower, loc, scale).sum(), [0, 0.4])
    assert fit.loglik - best == pytest.approx(DROP, abs=1e-4)
    assert tuple(fit.interval("1/df")) == pytest.approx((0, 1 / df.lower), rel=1e-4)
    for kind in "wald", "bootstrap":
        assert np.isnan(tuple(fit.interval("df", kind=kind))).all()


def test_a_walk_from_a_limit_does_not_stop_on_its_plateau():
    x = stats.skewnorm(6, 3, 2).rvs(25, random_state=0)
    fit = th.fit(x, "skew_normal")
    shape = fit.interval("shape").lower
    best = greatest(lambda loc, scale: stats.skewnorm.logpdf(x, shape, loc, scale).sum(), [x.min(), 2])
    assert fit.status == "boundary" and fit.loglik - best == pytest.approx(DROP, abs=1e-4)


def test_uniform_end_has_its_exact_interval():
    x = np.random.default_rng(4).uniform(0, 5, 40)
    found = th.fit(x, "uniform(0, upper)").interval("upper")
    assert tuple(found) == pytest.approx((x.max(), x.max() * 0.05 ** (-1 / 40)), rel=1e-6)


def test_an_end_is_open_where_the_likelihood_never_falls_enough():
    x = stats.t(6).rvs(60, random_state=1)
    fit = th.fit(x, "student_t")
    assert fit.status == "ok" and fit.loglik - th.fit(x, "normal").loglik < DROP
    assert fit.interval("df").upper == np.inf


def test_a_mean_that_may_be_infinite_has_an_open_end():
    fit = th.fit(stats.genpareto(0.85).rvs(100, random_state=1), "genpareto")
    assert fit.params["shape"] < 1 < fit.interval("shape").upper
    assert fit.expect().upper == np.inf and 0 < fit.expect().lower < fit.expect().estimate


def test_a_thin_ridge_that_curves():
    x = np.linspace(7.4, 12.3, 150)
    y = -2500 * (46 + x) ** (-1 / 0.93) + np.random.default_rng(11).normal(0, 0.002, 150)
    start = {"a": -2500, "b": 46, "c": 0.93}
    found = th.fit({"x": x, "y": y}, "y ~ normal(a*(b + x)^(-1/c), sd)", start=start).interval("c")

    def least_squares(c):
        def squares(b):
            curve = (b + x) ** (-1 / c)
            return np.square(y - curve * (curve @ y) / (curve @ curve)).sum()

        return optimize.minimize_scalar(squares, (40, 50), tol=1e-12).fun

    drops = [75 * np.log(least_squares(end) / least_squares(found.estimate)) for end in found]
    assert drops == pytest.approx([DROP, DROP], abs=1e-3) and not found.notes


def test_an_end_that_was_not_reached_is_flagged(monkeypatch):
    monkeypatch.setattr(contour, "_STEPS", dict.fromkeys(contour._STEPS, 1))
    monkeypatch.setattr(cloud, "_ROUNDS", 1)
    fit = th.fit(np.random.default_rng(12).gumbel(size=30), "gev")
    found, wald = fit.return_level(100), fit.return_level(100, kind="wald")
    assert "could not be followed" in repr(found) and found.lower <= wald.lower < wald.upper <= found.upper


def test_a_likelihood_that_is_not_smooth():
    x = np.random.default_rng(5).laplace(size=41)
    fit = th.fit(x, "laplace")
    for loc in fit.interval("loc"):
        assert len(x) * np.log(np.abs(x - loc).mean() / fit.params["scale"]) == pytest.approx(DROP, abs=1e-3)
    for scale in fit.interval("scale"):
        assert fit.loglik - stats.laplace.logpdf(x, np.median(x), scale).sum() == pytest.approx(DROP, abs=1e-3)


def test_map_profiles_the_posterior_density():
    x = np.random.default_rng(6).normal(2, 1, 5)
    found = th.fit(x, "normal(mu, 1); mu ~ normal(0, 0.5)", method="map").interval("mu")
    assert tuple(found) == pytest.approx(stats.norm(x.sum() / 9, 1 / 3).interval(0.95), abs=1e-6)


def test_many_coefficients():
    rng = np.random.default_rng(7)
    group = np.repeat(np.arange(15), 4)
    y = rng.poisson(3, 60)
    found = th.fit({"y": y, "g": group}, "y ~ poisson(rate[g])").interval("rate")
    for total, ends in zip(np.bincount(group, y), found.values(), strict=True):
        assert special.kl_div(total, 4 * np.array(tuple(ends))) == pytest.approx([DROP, DROP], abs=1e-4)


def test_quantiles_of_counts_are_those_at_the_ends_of_the_rate():
    fit, p = th.fit(np.random.default_rng(8).poisson(30, 10), "poisson"), [0.05, 0.5, 0.99]
    for end, rate in zip(fit.quantile(p), fit.interval("rate"), strict=True):
        assert end.tolist() == stats.poisson(rate).ppf(p).tolist()


@pytest.mark.parametrize("kind", ["profile", "wald"])
def test_a_batch_answers_as_its_series_do_alone(kind):
    data = stats.genextreme(-0.1).rvs((5, 60), random_state=9) * np.logspace(-3, 3, 5)[:, None]
    fits = [th.fit(row, "gev") for row in data]
    batch = th.fit({"x": data.ravel(), "g": np.arange(5).repeat(60)}, "x ~ gev", by="g")
    levels = np.ravel([each.return_level([10, 100], kind=kind).upper for each in fits])
    assert batch.return_level([10, 100], kind=kind)["upper"].to_numpy() == pytest.approx(levels, rel=1e-4)
    lowest = np.ravel([[*each.interval(kind=kind).lower.values()] for each in fits])
    assert batch.interval(kind=kind)["lower"].to_numpy() == pytest.approx(lowest, rel=1e-4)


def test_printing_takes_a_cheaper_kind_and_says_so():
    rng = np.random.default_rng(10)
    large = th.fit({"y": rng.poisson(3, 2000), "g": np.arange(2000) % 80}, "y ~ poisson(rate[g])")
    assert "95% Wald interval" in str(large)
    assert "95% profile interval" in str(th.fit(rng.gumbel(size=1000), "gev"))


@pytest.mark.parametrize("seed", range(6))
def test_a_ratio_has_fiellers_interval_which_may_be_infinite(seed):
    rng = np.random.default_rng(seed)
    x, u, noise = rng.normal(size=(3, 50))
    fit = th.fit({"x": x, "u": u, "y": x + 0.2 * u + noise}, "y ~ normal(a*x + b*u, 1)")
    point = np.array([fit.params["a"], fit.params["b"]])
    form = np.outer(point, point) - 2 * DROP * fit.cov
    low, high = np.sort(np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]]))
    found = fit.interval("a/b")
    expected = (low, high) if form[1, 1] > 0 else (high, np.inf) if found.estimate > high else (-np.inf, low)
    assert tuple(found) == pytest.approx(expected, rel=2e-3)
    assert bool(found.notes) == (form[1, 1] < 0)
