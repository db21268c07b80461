"""SciPy's distributions as models."""

import pickle

import numpy as np
import pytest
from scipy import stats

import thetahat as th

LIVES = np.random.default_rng(0).weibull(2, 80) * 3


@pytest.mark.parametrize(
    ("name", "shapes"), [("exponnorm", [1.5]), ("johnsonsb", [1, 2]), ("uniform", []), ("pareto", [2.6]), ("rice", [2])]
)
def test_a_fit_has_scipys_names_and_is_no_lower_than_scipys_own(name, shapes):
    family = getattr(stats, name)
    x = family(*shapes, loc=3, scale=2).rvs(150, random_state=1)
    fit = th.fit(x, family)
    assert fit.loglik == pytest.approx(family(**fit.params).logpdf(x).sum())
    assert fit.loglik > family.logpdf(x, *family.fit(x)).sum() - 1e-5
    assert fit.status == ("boundary" if name in ("uniform", "pareto") else "ok")


def test_censoring_in_text_and_as_scipy_gives_it():
    data = {"t": np.minimum(LIVES, 3), "failed": LIVES < 3}
    truth = list(th.fit(data, "survival(t, failed) ~ weibull").params.values())
    sample = stats.CensoredData.right_censored(data["t"], ~data["failed"])
    for fit in (
        th.fit(data, "survival(t, failed) ~ scipy.weibull_min(loc=0)"),
        th.fit(sample, stats.weibull_min, fixed={"loc": 0}),
    ):
        assert list(fit.params.values()) == pytest.approx(truth, rel=1e-6)


def test_a_subclass_of_the_users_is_fitted_queried_and_saved(tmp_path):
    class Worn(stats.rv_continuous):
        def _pdf(self, x, c):
            return c * x ** (c - 1) * np.exp(-(x**c))

        def _cdf(self, x, c):
            return -np.expm1(-(x**c))

    fit = th.fit(LIVES, worn := Worn(a=0, name="worn"), fixed={"loc": 0})
    again = th.load(fit.save(tmp_path / "fit"), functions={"worn": worn})
    assert tuple(again.quantile(0.1)) == pytest.approx(tuple(th.fit(LIVES, "weibull").quantile(0.1)), rel=1e-5)


def test_counts_ranks_and_the_way_back_to_scipy():
    counts = np.random.default_rng(1).negative_binomial(3, 0.2, 200)
    assert th.fit(counts, stats.nbinom).loglik == pytest.approx(th.fit(counts, "negbinom").loglik)
    ranking = pickle.loads(pickle.dumps(th.rank(LIVES, [stats.gumbel_r, "gumbel", "gamma", stats.gamma])))
    assert ranking["gumbel_r"].loglik == pytest.approx(ranking["gumbel"].loglik)
    assert ranking["scipy.gamma"].to_scipy().kwds == ranking["scipy.gamma"].params


def test_several_quantiles_at_once():
    fit = th.fit(LIVES, stats.gamma)
    assert fit.quantile([0.1, 0.9], kind="wald").estimate == pytest.approx(stats.gamma(**fit.params).ppf([0.1, 0.9]))


def test_moments_are_scipys_own():
    fit = th.fit(LIVES, stats.gumbel_r, method="moments", ddof=0)
    assert stats.gumbel_r(**fit.params).stats() == pytest.approx((LIVES.mean(), LIVES.var()))


def test_a_frozen_or_misspelt_distribution_is_explained():
    with pytest.raises(th.ModelError, match=r"scipy\.stats\.gamma itself"):
        th.fit(LIVES, stats.gamma(2))
    with pytest.raises(th.ModelError, match=r"did you mean 'scipy\.exponnorm'"):
        th.fit(LIVES, "scipy.exponorm")
