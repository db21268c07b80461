"""The estimators that do not use the likelihood."""

import re

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import thetahat as th
from thetahat.api.request import Request
from thetahat.estimators import ESTIMATORS
from thetahat.estimators.base import Options
from thetahat.estimators.methods import lmoments
from thetahat.families.extreme import Gumbel
from thetahat.messages import spelled
from thetahat.model.bound import COUNTS

METHODS = ["moments", "lmoments", "spacings", "cdf_distance"]
x = stats.genextreme(-0.1, 10, 2).rvs(70, random_state=2)


def sample_lmoments(values):
    ordered, n = np.sort(values), len(values)
    b = [np.mean(ordered * special.comb(np.arange(n), r) / special.comb(n - 1, r)) for r in range(4)]
    return b[0], 2 * b[1] - b[0], 6 * b[2] - 6 * b[1] + b[0], 20 * b[3] - 30 * b[2] + 12 * b[1] - b[0]


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        *((name, [0, 1]) for name in ("normal", "gumbel", "weibull", "gamma", "lognormal", "birnbaum_saunders")),
        *((name, [0, 1]) for name in ("logistic", "frechet", "loglogistic", "genpareto", "pareto", "invgamma")),
        *((name, [0, 1, 2]) for name in ("gev", "pearson3", "lognormal3", "weibull3")),
        ("student_t", [0, 1, 3]),
        ("gev(shape=0.2)", [0, 1]),
        ("normal(loc=10)", [1]),
    ],
)
def test_lmoments_of_the_fit_are_those_of_the_sample(text, orders):
    law = th.fit(x, text, method="lmoments").to_scipy()
    found = integrate.tanhsinh(
        lambda p, r: law.ppf(p) * special.eval_sh_legendre(r.astype(int), p), 0, 1, args=(orders,), atol=1e-8
    )
    np.testing.assert_allclose(found.integral, np.take(sample_lmoments(x), orders), rtol=1e-6)


@pytest.mark.parametrize("skew", [-1, 0.04, 0.06])
def test_lmoments_of_a_pearson_distribution_on_both_sides_of_its_series(skew):
    sample = stats.pearson3(skew).ppf((np.arange(2000) + 0.5) / 2000)
    closed, summed = (
        th.fit(sample, text, method="lmoments") for text in ("pearson3", "mixture(1, pearson3, normal(0, 1))")
    )
    assert closed.params == pytest.approx(summed.params, abs=1e-6)


def test_a_batch_borrows_nodes_only_where_they_serve():
    samples = np.stack([x, x + 0.3, 1e3 * x**3])
    fits = th.fit(
        {"x": samples.ravel(), "k": np.repeat(range(3), len(x))}, "x ~ inverse_gaussian", by="k", method="lmoments"
    )
    for k, sample in enumerate(samples):
        mean, shape = fits[k].params.values()
        law = stats.invgauss(mean / shape, scale=shape)
        spread = integrate.quad(lambda t, law=law: law.cdf(t) * law.sf(t), 0, 100 * mean, points=[mean])[0]
        assert (mean, spread) == pytest.approx(sample_lmoments(sample)[:2])


@pytest.mark.parametrize("family", ["gev", "genlogistic", "genpareto", "gumbel"])
def test_the_formula_for_lmoments_needs_no_iteration_and_agrees_with_it(family, monkeypatch):
    shapes = np.linspace(-0.8, 0.8, 40)[:, None]
    samples = stats.genextreme(shapes, 1000, 2).rvs((40, 30), random_state=0)
    samples -= samples.min(1, keepdims=True) - 0.1
    iterated = th.fit(samples, f"x ~ {family}; require scale > 0", axis=1, method="lmoments").params
    monkeypatch.setattr(lmoments, "match", lambda *_: pytest.fail("the formula did not serve"))
    np.testing.assert_allclose(th.fit(samples, family, axis=1, method="lmoments").params, iterated, 1e-7, 1e-8)


def test_a_formula_for_lmoments_that_misses_is_not_believed(monkeypatch):
    samples, exact = x.reshape(5, -1), Gumbel.from_lmoments
    expected = th.fit(samples, "gumbel", axis=1, method="lmoments").params
    monkeypatch.setattr(Gumbel, "from_lmoments", staticmethod(lambda y: tuple(exact(y) * np.array([1, 1.1, 1, -1, 1]))))
    np.testing.assert_allclose(th.fit(samples, "gumbel", axis=1, method="lmoments").params, expected, rtol=1e-9)


def test_lmoments_of_the_generalised_logistic():
    l1, l2, l3, _ = sample_lmoments(x)
    shape, scale = l3 / l2, l2 * np.sinc(l3 / l2)
    expected = {"loc": l1 - (l2 - scale) / shape, "scale": scale, "shape": shape}
    assert th.fit(x, "genlogistic", method="lmoments").params == pytest.approx(expected)


def test_lmoments_reach_a_tail_too_heavy_for_quadrature():
    heavy = stats.genpareto(1.5).rvs(200, random_state=0)
    l1, l2, *_ = sample_lmoments(heavy)
    assert th.fit(heavy, "genpareto", method="lmoments").params["shape"] == pytest.approx(2 - l1 / l2)


@pytest.mark.parametrize(
    ("text", "moments"),
    [("gompertz", "mv"), ("student_t", "mvk"), ("johnson_su", "mvsk"), ("burr", "mvs"), ("gengamma", "mvs")],
)
def test_moments_of_the_fit_are_those_of_the_sample(text, moments):
    sample = stats.johnsonsu(-0.7, 2.5, 10, 2).ppf((np.arange(300) + 0.5) / 300)
    wanted = {"m": sample.mean(), "v": sample.var(), "s": stats.skew(sample), "k": stats.kurtosis(sample)}
    law = th.fit(sample, text, method="moments", ddof=0).to_scipy()
    np.testing.assert_allclose(law.stats(moments), [wanted[each] for each in moments], rtol=1e-5)


def test_moments_of_a_truncated_distribution_and_about_a_known_mean():
    fit = th.fit(x, "truncated(normal, 6, 30)", method="moments", ddof=0)
    loc, scale = fit.params.values()
    assert stats.truncnorm.stats((6 - loc) / scale, (30 - loc) / scale, loc, scale) == pytest.approx(
        (x.mean(), x.var())
    )
    assert th.fit(x, "normal(loc=9)", method="moments").params["scale"] == pytest.approx(np.sqrt(np.mean((x - 9) ** 2)))


def test_a_moment_fit_that_excludes_data_is_flagged():
    fit = th.fit([1, 4, 4.5, 5, 5, 5.5, 6, 9.5], "uniform", method="moments")
    assert (fit.status, fit.loglik) == ("boundary", -np.inf)
    assert "outside the fitted support" in fit.notes[0]


@pytest.mark.parametrize(
    ("text", "method", "words"),
    [
        ("cauchy", "moments", "too few finite moments"),
        ("cauchy", "lmoments", "too few finite moments"),
        ("lomax", "moments", "no lomax .* has the sample's mean"),
        ("x ~ gev; require shape < -0.2", "lmoments", "no gev with shape < -0.2"),
        ("poisson", "spacings", "continuous"),
        ("x ~ density(log(a) - a*x)", "cdf_distance", "distribution function"),
    ],
)
def test_refusals(text, method, words):
    with pytest.raises(th.Error, match=words):
        th.fit({"x": x.round()}, text, method=method)


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("method", ["spacings", "cdf_distance"])
def test_the_optimum_of_the_textbook_objective(method, n):
    sample = np.sort(stats.genextreme(-0.1, 10, 2).rvs(n, random_state=3))

    def loss(point):
        u = stats.genextreme.cdf(sample, -point[2], *point[:2])
        if method == "spacings":
            return -np.log(np.diff(u, prepend=0, append=1)).sum()
        return np.square(u - (np.arange(n) + 0.5) / n).sum()

    truth = optimize.minimize(loss, [10, 2, 0.1], method="Nelder-Mead", tol=1e-7).x
    np.testing.assert_allclose(list(th.fit(sample, "gev", method=method).params.values()), truth, atol=1e-5)


def test_spacings_of_a_uniform_have_their_closed_form():
    margin = np.ptp(x) / (len(x) - 1)
    fit = th.fit(x, "uniform", method="spacings")
    assert fit.params == pytest.approx({"lower": x.min() - margin, "upper": x.max() + margin})


def test_spacings_of_rounded_data_keep_their_centre():
    rounded = stats.norm(10, 2).ppf((np.arange(500) + 0.5) / 500).round()
    assert th.fit(rounded, "normal", method="spacings").params["loc"] == pytest.approx(10)


def test_spacings_stay_bounded_when_the_least_value_is_tied():
    sample = np.append(100 + 50 * stats.weibull_min(0.6).ppf((np.arange(40) + 0.5) / 40), [100.01] * 3)
    fit = th.fit(sample, "weibull3", method="spacings")
    assert fit.status == "ok"
    assert 99.9 < fit.params["loc"] < 100.01


@pytest.mark.parametrize("method", ["spacings", "cdf_distance"])
def test_require_binds(method):
    restricted, held = (
        th.fit({"x": x}, text, method=method) for text in ("x ~ gev; require shape > 0.4", "gev(shape=0.4)")
    )
    assert restricted.status == "boundary"
    assert restricted.params == pytest.approx({**held.params, "shape": 0.4}, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("method", METHODS)
def test_units(method, unit):
    plain, scaled = (list(th.fit(each, "gev", method=method).params.values()) for each in (x, x * unit))
    np.testing.assert_allclose(np.divide(scaled, [unit, unit, 1]), plain, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_of_frequencies_is_the_repeated_rows(method):
    values = x.round(1)
    counts = np.random.default_rng(0).integers(0, 3, (4, 1, len(x)))
    batch = Request.of("gev", {}).bind(values).with_values({COUNTS: counts.astype(float)})
    for estimate, often in zip(ESTIMATORS[method].run(batch, Options(0)), counts[:, 0], strict=True):
        alone = th.fit(values.repeat(often), "gev", method=method)
        np.testing.assert_allclose(estimate.point, list(alone.params.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "wanted"),
    [
        ("x ~ gev", {"method": "least_squares", "bins": 3}, "<bins> is too few for 3"),
        ("x ~ gev", {"method": "mcmc", "proposal": 0.1}, "<proposal> needs the sampler"),
        ("exp(4*x) ~ weibull3", {}, "or use <method>$"),
        ("x ~ normal(m, s); require s < 0", {}, "or give <start>$"),
        ("x ~ mixture(w, uniform(0, b), normal(m, s))", {}, "use <method>$"),
        ("x ~ laplace(u[g], s); u[g] ~ normal(m, t)", {"method": "mle"}, "non-smooth likelihood; use <method>$"),
    ],
)
def test_a_refusal_keeps_the_options_that_it_names(model, options, wanted):
    with pytest.raises(th.Error) as caught:
        th.fit({"x": x, "g": np.arange(len(x)) % 4}, model, **options)
    assert re.search(wanted, spelled(caught.value, lambda option: f"<{option.name}>"))
