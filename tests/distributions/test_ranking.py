import numpy as np
import pytest
from scipy import stats

import thetahat as th

P = (np.arange(150) + 0.5) / 150
x, normal = stats.gamma(2.5, scale=30).ppf(P), stats.norm(0, 2).ppf(P)
counts = stats.nbinom(2, 0.3).ppf(P)


def test_aicc_and_weights():
    ranking = th.rank(x, ["exponential", "lognormal", "gamma"])
    laws = {"gamma": (stats.gamma, 2), "lognormal": (stats.lognorm, 2), "exponential": (stats.expon, 1)}
    aicc = np.array([2 * law.nnlf(law.fit(x, floc=0), x) + 2 * k * 150 / (149 - k) for law, k in laws.values()])
    assert ranking.names == tuple(laws) == tuple(ranking.table.index)
    np.testing.assert_allclose(ranking.table["aicc"], aicc)
    np.testing.assert_allclose(
        ranking.table["weight"], np.exp(-(aicc - aicc[0]) / 2) / np.exp(-(aicc - aicc[0]) / 2).sum()
    )
    assert ranking.best is ranking[0] is ranking["gamma"]


def test_the_default_is_every_family_whose_support_fits():
    ranking = th.rank(normal)
    assert ranking.names[0] == "normal"
    assert {"gev", "cauchy", "weibull3"} <= set(ranking.names)
    assert not {"gamma", "poisson"} & {*ranking.names, *ranking.failures}
    assert "gamma" in ranking.notes[0]


def test_a_family_at_its_limit_takes_no_weight_from_it():
    ranking = th.rank(normal, ["student_t", "normal"])
    assert ranking.weights == {"normal": 1, "student_t": 0}
    assert "is normal here" in repr(ranking)
    assert th.rank(normal, ["student_t", "cauchy"]).weights["student_t"] > 0.99


def test_failures_keep_their_reasons():
    ranking = th.rank(stats.weibull_min(0.5).ppf(P), ["weibull", "weibull3", "beta"])
    assert ranking.names == ("weibull",)
    assert "spacings" in ranking.failures["weibull3"]
    assert "above 1" in ranking.to_dict()["failures"]["beta"]
    with pytest.raises(th.DataError, match="constant"):
        th.rank([2.5] * 9, ["normal", "gamma"])


def test_whole_numbers_are_counts_unless_they_range_widely():
    assert th.rank(counts).names[0] == "negbinom"
    assert "discrete=False" in th.rank(counts).notes[0]
    wide = th.rank((100 * x).round())
    assert wide.names[0] == "gamma"
    assert "discrete=True" in wide.notes[0]
    assert set(th.rank((100 * x).round(), discrete=True).names) == {"negbinom", "geometric", "poisson"}


@pytest.mark.parametrize(
    ("families", "words"),
    [
        (["k ~ poisson", "k ~ normal"], "discrete and continuous"),
        (["k ~ exponential", "k ~ zero_inflated(gamma)"], "discrete and continuous"),
        (["k ~ normal", "x ~ normal"], "same data"),
        (["x ~ gama"], "did you mean"),
        ([], "one or more"),
    ],
)
def test_likelihoods_that_do_not_compare_are_refused(families, words):
    with pytest.raises(th.ModelError, match=words):
        th.rank({"k": counts, "x": x}, families)


def test_a_transformed_left_side_compares_through_its_jacobian():
    ranking = th.rank({"x": x, "other": counts}, {"logs": "log10(x) ~ normal", "direct": "lognormal"}, column="x")
    assert ranking["logs"].loglik == pytest.approx(ranking["direct"].loglik)


def test_censoring_frequencies_and_thresholds():
    data = {"t": np.minimum(x, 100), "e": x < 100, "n": np.full(150, 2)}
    ranking = th.rank(data, ["weibull", "gamma", "lognormal"], response="survival(t, e)", counts="n")
    assert ranking.best.loglik == pytest.approx(2 * th.fit(data, "survival(t, e) ~ gamma").loglik)
    peaks = th.rank(x, threshold=60)
    assert peaks.best.n == (x > 60).sum()
    assert "normal" not in peaks
    assert "genpareto" in peaks


def test_lr_test_in_either_order():
    small, large = th.fit(x, "exponential"), th.fit(x, "gamma")
    statistic = 2 * (stats.expon.nnlf(stats.expon.fit(x, floc=0), x) - stats.gamma.nnlf(stats.gamma.fit(x, floc=0), x))
    test = th.lr_test(small, large)
    assert test == th.lr_test(large, small)
    assert (test.statistic, test.df, np.log(test.pvalue)) == pytest.approx(
        (statistic, 1, stats.chi2.logsf(statistic, 1))
    )


@pytest.mark.parametrize(
    ("null", "full"),
    [
        ("poisson", "negbinom"),
        ("poisson", "zero_inflated(poisson)"),
        ("zero_inflated(0, poisson)", "zero_inflated(poisson)"),
    ],
)
def test_a_null_on_the_edge_halves_p(null, full):
    sample = stats.nbinom(8, 0.8).ppf(P)
    test = th.lr_test(th.fit(sample, null), th.fit(sample, full))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


def test_a_fit_at_the_limit_is_no_evidence():
    assert th.lr_test(th.fit(normal, "normal"), th.fit(normal, "student_t")).pvalue == 1


@pytest.mark.parametrize(
    ("sample", "text", "options", "words"),
    [
        (x + 1, "exponential", {}, "same data"),
        (x, "exponential", {"method": "moments"}, "maximum likelihoods"),
        (x, "weibull", {}, "equally many"),
        (x, "student_t", {}, "fits worse"),
    ],
)
def test_lr_test_refusals(sample, text, options, words):
    with pytest.raises(th.ModelError, match=words):
        th.lr_test(th.fit(x, "gamma"), th.fit(sample, text, **options))


@pytest.mark.parametrize(
    ("null", "full", "note"),
    [
        ("y ~ u", "log(y) ~ u + v", "The left sides differ, y and log(y)"),
        ("y ~ v", "y ~ u + I(u^2)", "The alternative does not use v"),
        ("log(y) ~ u", "log(y) ~ u + v", ""),
        ("y / 10 ~ u", "y ~ u + v", ""),
    ],
)
def test_lr_test_warns_of_regressions_that_may_not_be_nested(null, full, note):
    u, v, noise = np.random.default_rng(0).normal(size=(3, 40))
    rows = {"u": u, "v": v, "y": np.exp(u + 0.2 * noise)}
    assert "".join(th.lr_test(th.fit(rows, null), th.fit(rows, full)).notes).partition(":")[0] == note
