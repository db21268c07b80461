import json

import numpy as np
import pytest
from scipy import stats

import thetahat as th

rng = np.random.default_rng(5)
x, counts = rng.gamma(6, 2, 80), rng.negative_binomial(3, 0.4, 200)


def test_statistics_and_p_values_agree_with_scipy():
    found = th.fit(x, "normal", method="moments", seed=0).gof(resamples=1999)
    for name in ("ks", "ad", "cvm"):
        truth = stats.goodness_of_fit(stats.norm, x, statistic=name, n_mc_samples=1999, random_state=0)
        assert found[name].statistic == pytest.approx(truth.statistic)
        assert found[name].pvalue == pytest.approx(truth.pvalue, abs=4 * np.sqrt(2 * truth.pvalue / 1999))


@pytest.mark.parametrize(("text", "truth"), [("weibull", {"shape": 2, "scale": 1}), ("poisson", {"rate": 2.5})])
def test_p_values_are_uniform_under_the_model(text, truth):
    fits = [th.fit(th.simulate(text, truth, n=50, seed=k), text, seed=k) for k in range(100)]
    pvalues = np.array([[test.pvalue for test in fit.gof(resamples=39).values()] for fit in fits])
    # Without refitting the mean is above 0.7.
    np.testing.assert_allclose(pvalues.mean(0), 0.5125, atol=4 / np.sqrt(12 * 100))


def test_counts():
    fit = th.fit(counts, "poisson", seed=0)
    found, values = fit.gof(), np.arange(counts.max() + 1)
    gaps = np.cumsum(np.bincount(counts)) / len(counts) - stats.poisson.cdf(values, counts.mean())
    assert found["ks"].statistic == pytest.approx(abs(gaps).max())
    expected = len(counts) * np.diff([0, *stats.poisson.cdf(np.arange(1, 9), counts.mean()), 1])
    assert found["chi2"].statistic == pytest.approx(stats.chisquare(np.bincount(counts.clip(1, 9))[1:], expected)[0])
    assert found["chi-square"].pvalue == 0.001 < th.fit(counts, "negbinom", seed=0).gof()["chi2"].pvalue
    table = th.fit({"k": values, "n": np.bincount(counts)}, "poisson", counts="n", seed=0).gof()
    np.testing.assert_allclose(table.to_frame(), found.to_frame())


def test_a_regression_is_tested_row_by_row():
    t = np.linspace(0, 1, 200)
    mean = np.exp(1 + t)
    for right, wrong, text in (
        (rng.normal(t), t + rng.exponential(size=200), "y ~ normal(a + b*t, sd)"),
        (rng.poisson(mean), rng.poisson(mean * rng.exponential(size=200)), "y ~ poisson(exp(a + b*t))"),
    ):
        good, bad = (th.fit({"y": y, "t": t}, text, seed=0).gof(resamples=199)["ad"].pvalue for y in (right, wrong))
        assert bad == 0.005 < good


def test_a_posterior_is_judged_at_the_maximum_likelihood():
    posterior, plain = (th.fit(x, "gamma", method=method, seed=0).gof() for method in ("mcmc", "mle"))
    assert dict(posterior) == dict(plain)
    assert "maximum likelihood" in posterior.notes[0]


def test_the_result_prints_and_converts():
    found = th.fit(x, "gamma", seed=0).gof(resamples=99)
    assert found["Cramér-von Mises"] is found["cvm"] is found["cramer_von_mises"]
    assert json.loads(json.dumps(found.to_dict()))["anderson_darling"]["pvalue"] == found["ad"].pvalue
    assert "Kolmogorov-Smirnov" in repr(found)
    assert "chi2" not in found


def test_refusals():
    with pytest.raises(th.ModelError, match="censored"):
        th.fit({"t": x, "e": x < 15, "y": x}, "survival(t, e) ~ gamma; y ~ normal").gof()
    with pytest.raises(th.ModelError, match="resamples"):
        th.fit(x, "gamma").gof(resamples=0)


def test_an_autoregression_is_tested_on_the_rows_that_it_models():
    fit = th.fit({"y": x}, "y ~ normal(a + b*lag(y), sd)", seed=0)
    a, b, sd = fit.params.values()
    assert fit.gof(resamples=19)["ks"].statistic == pytest.approx(
        stats.kstest((x[1:] - a - b * x[:-1]) / sd, "norm")[0]
    )


def censored(kind, lives, rng):
    if kind == "right":
        ends = rng.uniform(2, 16, len(lives))
        return {"t": np.minimum(lives, ends), "e": lives < ends}, "survival(t, e) ~ weibull"
    if kind == "left":
        limits = rng.choice([4, 7], len(lives))
        lower, upper = np.where(lives < limits, np.nan, lives), np.maximum(lives, limits)
    else:
        gaps = rng.uniform(1, 6, (len(lives), 5)) if kind == "visits" else np.tile([3, 2, 3, 4, 5], (len(lives), 1))
        visits = np.pad(gaps.cumsum(1, dtype=float), [(0, 0), (1, 1)], constant_values=(0, np.nan))
        passed = (visits[:, 1:] < lives[:, None]).sum(1)
        lower, upper = (visits[np.arange(len(lives)), passed + k] for k in (0, 1))
    return {"a": lower, "b": upper}, "between(a, b) ~ weibull"


@pytest.mark.parametrize("kind", ["right", "left", "classes", "visits"])
def test_censored_data_get_uniform_p_values_and_a_wrong_family_is_rejected(kind):
    rng = np.random.default_rng(0)

    def pvalues(lives, seed, resamples):
        return [
            test.pvalue for test in th.fit(*censored(kind, lives, rng), seed=seed).gof(resamples=resamples).values()
        ]

    null = np.array([pvalues(10 * rng.weibull(1.8, 100), seed, 19) for seed in range(60)])
    assert np.abs(null.mean(0) - 0.525).max() < 4 * np.sqrt(1 / 12 / 60)
    assert max(pvalues(rng.lognormal(2, 0.6, 2000), 0, 99)) == 0.01


def test_statistics_of_intervals_match_quadrature():
    lower, upper = np.array([1, 2, 2, 3.5, np.nan, 6, 4]), np.array([1, 5, 3, 3.5, 2, np.nan, 4])
    counts = np.array([1, 2, 1, 1, 3, 2, 1])
    fit = th.fit({"a": lower, "b": upper, "n": counts}, "between(a, b) ~ weibull", counts="n", seed=0)
    before, through = fit.to_scipy().cdf([np.fmax(lower, 0), np.fmin(upper, np.inf)])
    u = (np.arange(400_000) + 0.5) / 400_000
    gap = np.clip((u[:, None] - before) / (through - before + 1e-300), 0, 1) @ counts / 11 - u
    expected = [np.abs(gap).max(), 11 * np.mean(gap**2 / (u * (1 - u))), 11 * np.mean(gap**2)]
    assert [test.statistic for test in fit.gof(resamples=19).values()] == pytest.approx(expected, rel=1e-3)


def censored_counts(kind, x, rng):
    if kind == "capped":
        cap = rng.integers(2, 8, len(x))
        return {"x": np.minimum(x, cap), "seen": x <= cap}, "survival(x, seen) ~ poisson"
    tops = np.array([0, 1, 2, 4, 6, np.nan] if kind == "classes" else [2, 3, 4, 5, np.nan])
    cells = np.searchsorted(tops, x)
    return {
        "a": np.r_[0 if kind == "classes" else np.nan, tops + 1][cells],
        "b": tops[cells],
    }, "between(a, b) ~ poisson"


@pytest.mark.parametrize("kind", ["capped", "classes", "both ends"])
def test_censored_counts_get_uniform_p_values_and_overdispersion_is_rejected(kind):
    rng = np.random.default_rng(0)

    def pvalues(x, seed, resamples):
        tests = th.fit(*censored_counts(kind, x, rng), seed=seed).gof(resamples=resamples)
        return [test.pvalue for test in tests.values()]

    null = np.array([pvalues(rng.poisson(3.5, 100), seed, 19) for seed in range(60)])
    assert np.abs(null.mean(0) - 0.525).max() < 4 * np.sqrt(1 / 12 / 60)
    assert max(pvalues(rng.negative_binomial(3, 3 / 6.5, 1000), 0, 99)) == 0.01
