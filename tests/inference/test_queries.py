"""Questions about the fitted law, and expressions in the parameters."""

import numpy as np
import pytest
from scipy import integrate, stats

import thetahat as th


@pytest.fixture(scope="module")
def gamma():
    return th.fit(np.random.default_rng(0).gamma(2.5, 2, 200), "gamma", seed=0)


@pytest.fixture(scope="module")
def trend():
    rng = np.random.default_rng(1)
    year = np.arange(80.0)
    return th.fit({"year": year, "z": 0.05 * year + rng.gumbel(size=80)}, "z ~ gumbel(a + b*year, s); rise = 100*b")


def test_queries_match_scipy_and_keep_the_argument_s_shape(gamma):
    law, p = stats.gamma(gamma.params["shape"], scale=gamma.params["scale"]), np.array([[1e-9, 0.3], [0.7, 1 - 1e-9]])
    assert gamma.quantile(p, kind="wald").estimate == pytest.approx(law.ppf(p), rel=1e-6)
    assert gamma.sf(200, kind="wald").estimate == pytest.approx(law.sf(200), rel=1e-10, abs=0)
    assert gamma.cdf([-1, 3]).estimate == pytest.approx(law.cdf([-1, 3]))
    assert float(gamma.return_level(50)) == pytest.approx(law.isf(1 / 50))
    assert gamma.quantile([0, 1]).estimate.tolist() == [0, np.inf]
    assert "95% profile interval" in repr(gamma.quantile(0.5))


def test_delta_method_far_from_the_origin():
    fit = th.fit(1e9 + np.random.default_rng(2).normal(size=50), "normal(mu, sd); top = mu + 2*sd")
    expected = fit.params["sd"] * np.sqrt(3 / 50)
    assert fit.se["top"] == pytest.approx(expected, rel=2e-3)
    assert fit.quantile(stats.norm.cdf(2), kind="wald").se == pytest.approx(expected, rel=2e-3)


def test_wald_intervals_stay_in_range():
    p = th.fit([1] + [0] * 9, "bernoulli").interval("p", kind="wald")
    assert tuple(p) == pytest.approx(
        stats.logistic.cdf(stats.norm(-np.log(9), np.sqrt(10 / 9)).interval(0.95)), rel=1e-5
    )
    rate = th.fit([1, 0, 0], "poisson").interval("rate", kind="wald")
    assert tuple(rate) == pytest.approx(np.exp(stats.norm(np.log(1 / 3), 1).interval(0.95)), rel=1e-5)


@pytest.mark.parametrize("left", ["log10(q)", "-q", "1/q", "sqrt(q)", "-log(q)"])
def test_answers_are_in_the_column_s_units(left):
    q = np.random.default_rng(3).uniform(9, 11, 2000) + np.random.default_rng(4).normal(size=2000)
    fit = th.fit({"q": q}, f"{left} ~ normal")
    high = fit.quantile(0.8)
    assert high.lower < high.estimate < high.upper and high.estimate == pytest.approx(np.quantile(q, 0.8), rel=0.02)
    assert fit.cdf([-5, high.estimate]).estimate == pytest.approx([0, 0.8], abs=1e-9)
    assert fit.return_level(5).estimate == pytest.approx(high.estimate)
    grid = np.linspace(5, high.estimate, 2001)
    assert np.trapezoid(fit.to_scipy().pdf(grid), grid) == pytest.approx(0.8, abs=1e-4)


def test_a_log_transform_is_a_lognormal():
    x = np.random.default_rng(5).lognormal(1, 0.7, 40)
    transformed, direct = th.fit(x, "log10(x) ~ normal"), th.fit(x, "lognormal")
    for text in "x", "min(x, 4)":
        assert tuple(transformed.expect(text)) == pytest.approx(tuple(direct.expect(text)), rel=1e-5)


def test_return_levels_over_a_threshold():
    x = np.random.default_rng(6).exponential(2, 3650)
    fit, excess = th.fit(x, "exponential", threshold=5, per_year=365), x[x > 5] - 5
    assert fit.return_level(20).estimate == pytest.approx(5 + excess.mean() * np.log(20 * len(excess) / 10))
    assert fit.quantile(0.5).estimate == pytest.approx(5 + excess.mean() * np.log(2))
    assert fit.to_scipy().mean() == pytest.approx(5 + excess.mean())
    with pytest.raises(th.ModelError, match="mean time between"):
        fit.return_level(0.01)


def test_bounds_from_a_column_describe_only_the_sampling():
    rng = np.random.default_rng(7)
    entry = rng.uniform(0, 3, 200)
    fit = th.fit({"t": entry + rng.exponential(2, 200), "entry": entry}, "t ~ truncated(exponential, entry, inf)")
    assert fit.expect().estimate == pytest.approx(1 / fit.params["rate"])


def test_covariates(trend):
    a, b, s, _ = trend.params.values()
    found = trend.return_level(100, at={"year": [0, 100]})
    assert found.estimate == pytest.approx(stats.gumbel_r([a, a + 100 * b], s).isf(0.01))
    assert found.upper[1] == pytest.approx(trend.return_level(100, at={"year": 100}).upper)
    assert tuple(trend.interval("a + b*year", at={"year": 0})) == pytest.approx(tuple(trend.interval("a")), rel=1e-4)
    assert tuple(trend.interval()["rise"]) == pytest.approx(100 * np.array(tuple(trend.interval("b"))), rel=1e-5)
    with pytest.raises(th.ModelError, match=r"depends on 'year'.*at="):
        trend.quantile(0.5)
    with pytest.raises(th.ModelError, match="did you mean 'year'"):
        trend.quantile(0.5, at={"yaer": 3})


def test_several_responses_need_a_name():
    rng = np.random.default_rng(8)
    fit = th.fit({"u": rng.normal(1, 1, 30), "v": rng.normal(2, 1, 30)}, "u ~ normal(m, s); v ~ normal(2*m, s)")
    assert fit.expect(at={"response": "v"}).estimate == pytest.approx(2 * fit.params["m"])
    with pytest.raises(th.ModelError, match="'u' and 'v'"):
        fit.expect()


def test_contrast_of_two_levels():
    y, g = np.random.default_rng(9).normal(size=40), np.repeat(["north", "south"], 20)
    fit = th.fit({"y": y, "g": g}, "y ~ normal(m[g], sd)", method="least_squares")
    expected = stats.ttest_ind(y[:20], y[20:]).confidence_interval()
    for text in "m[north] - m[south]", 'm["north"] - m["south"]':
        assert tuple(fit.interval(text)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.quantile(1.2), "from 0 to 1"),
        (lambda fit: fit.quantile("half"), "must be a number"),
        (lambda fit: fit.cdf([1, np.nan]), "must be a number"),
        (lambda fit: fit.return_level(1), "longer than 1"),
        (lambda fit: fit.interval(level=95), "between 0 and 1"),
        (lambda fit: fit.interval(kind="profil"), "did you mean 'profile'"),
        (lambda fit: fit.interval(kind="hdi"), "needs a posterior"),
        (lambda fit: fit.interval("shap"), "did you mean 'shape'"),
        (lambda fit: fit.interval("2 + 2"), "no parameter"),
        (lambda fit: fit.expect("y"), "unknown name 'y'"),
        (lambda fit: fit.expect(len), "as text"),
        (lambda fit: fit.expect("open('f')"), "unknown function"),
        (lambda fit: fit.sf(1, at=3), "must be a dict"),
    ],
)
def test_bad_arguments(gamma, ask, message):
    with pytest.raises(th.ModelError, match=message):
        ask(gamma)


def test_posterior_intervals_against_the_conjugate_answer():
    fit = th.fit([1, 0, 2, 0], "poisson; rate ~ gamma(1, rate=1)", draws=5000, seed=0)
    exact, ess = stats.gamma(4, scale=1 / 5), fit.diagnostics["ess_tail"]["rate"]
    tolerance = 4.5 * np.sqrt(0.025 * 0.975 / ess)
    assert exact.cdf(tuple(fit.interval("rate"))) == pytest.approx([0.025, 0.975], abs=tolerance)
    assert exact.sf(-np.log(tuple(fit.cdf(0)))) == pytest.approx([0.025, 0.975], abs=tolerance)
    shortest = fit.interval("rate", kind="hdi")
    assert np.diff(exact.cdf(tuple(shortest))) == pytest.approx(0.95, abs=2 * tolerance)
    assert shortest.upper - shortest.lower < 0.98 * np.diff(tuple(fit.interval("rate")))
    mean = integrate.quad(lambda rate: np.exp(-rate) * exact.pdf(rate), 0, np.inf)[0]
    assert fit.cdf(0).estimate == pytest.approx(mean, abs=4.5 * fit.cdf(0).se / np.sqrt(ess))


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_a_new_levels_effect_is_drawn_from_the_population(method):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(300), 10)
    data = {"site": site, "y": 5 + rng.normal(0, 2, 300)[site] + rng.normal(size=len(site))}
    fit = th.fit(data, "y ~ normal(m + u[site], sd); u[site] ~ normal(0, tau)", method=method, seed=1)
    found, tau = fit.interval("m + u[site]", at={"site": [0, -1]}), fit.params["tau"]
    assert found.se == pytest.approx([0.31, tau], rel=0.1) and "never saw" in found.notes[0]
    # A 2.5% quantile of 4,000 draws has an error of 0.04 sd.
    assert found.upper[1] == pytest.approx(fit.params["m"] + 1.96 * tau, abs=0.16 * tau)
    with pytest.raises(th.ModelError, match="from draws"):
        fit.interval("m + u[site]", at={"site": -1}, kind="profile")


def test_asking_about_each_series_best_candidate_with_an_array():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(["a", "b"], 200), "y": np.r_[rng.lognormal(0, 1, 200), 20 - rng.gamma(2, 1, 200)]}
    rankings = th.rank(data, ["normal", "lognormal"], by="g")
    found = rankings.quantile([0.5, 0.9])
    assert found.index.names == ["g", "family", "p"]
    for group, family in (("a", "lognormal"), ("b", "normal")):
        expected = rankings[group][family].quantile([0.5, 0.9]).estimate
        assert found.loc[group, family]["estimate"].to_numpy() == pytest.approx(expected)


def test_the_elements_of_an_answer_are_labelled_and_a_column_points_to_its_coefficient():
    rng = np.random.default_rng(0)
    fit = th.fit({"g": ["a", "b"] * 20, "y": rng.normal(size=40)}, "y ~ g")
    found = fit.quantile([0.1, 0.9], at={"g": ["a", "b"]})
    assert "p = 0.9  g = b" in repr(found)
    assert found.to_frame().loc[(0.9, "b"), "upper"] == pytest.approx(fit.quantile(0.9, at={"g": "b"}).upper)
    assert fit.interval().to_frame()["se"].to_dict() == fit.se
    with pytest.raises(th.ModelError, match=r"did you mean 'coef\[g\[T.b\]\]'"):
        fit.interval("g")


def test_no_probability_lies_below_a_shifted_count_or_a_root():
    y = np.random.default_rng(0).poisson(2, 50)
    shifted, root = th.fit({"y": y + 1}, "y - 1 ~ poisson"), th.fit({"y": y + 0.01}, "sqrt(y) ~ normal")
    assert shifted.cdf([0, 1], kind="wald").estimate == pytest.approx([0, np.exp(-y.mean())])
    assert root.cdf(-1, kind="wald").estimate == 0 and root.to_scipy().support() == (0, np.inf)


def test_every_method_of_a_comparison_answers():
    sample = th.simulate("gumbel", {"loc": 10, "scale": 2}, n=50, seed=1)
    methods = th.compare(sample, "gumbel", methods=["mle", "moments"], seed=1)
    one, several = methods.return_level(100), methods.return_level([10, 100], level=0.9)
    for name, fit in methods.items():
        assert one.estimate[name] == pytest.approx(fit.params["loc"] - fit.params["scale"] * np.log(-np.log(0.99)))
        assert several.upper[name, 100] == pytest.approx(fit.return_level(100, level=0.9).upper)
        assert methods.interval().kind[name, "loc"] == fit.interval("loc").kind
