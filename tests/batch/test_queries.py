"""Posteriors, queries, tests and rankings of many series."""

import numpy as np
import pandas as pd
import pytest
from batch.panels import PRIORS, gauges, maxima
from scipy import stats

import thetahat as th

FIGURES = ["estimate", "se", "lower", "upper"]


def test_posteriors_are_the_conjugate_ones():
    counts = np.random.default_rng(0).poisson(np.arange(1, 21)[:, None], (20, 25))
    table = th.fit(counts, "poisson", axis=1, priors={"rate": "gamma(2, 5)"}, seed=1).table
    exact = stats.gamma(2 + counts.sum(1), scale=1 / 25.2)
    assert (np.abs(table["rate"] - exact.mean()) < 4.5 * exact.std() / np.sqrt(table["ess_bulk"])).all()
    np.testing.assert_allclose(table["rate_se"], exact.std(), rtol=0.1)


def test_a_series_draws_by_its_label_and_not_by_its_place():
    frame = gauges(6, (30, 31))
    whole, some = (
        th.fit(x, "flow ~ gev", by="gauge", priors=PRIORS, seed=3) for x in (frame, frame[frame.gauge > "g3"])
    )
    pd.testing.assert_frame_equal(some.params, whole.params.loc[["g4", "g5"]], rtol=1e-6)
    copies = th.fit(np.tile(maxima(30), (2, 1)), "gev", axis=1, priors=PRIORS, seed=3).params
    assert abs(copies["shape"][0] - copies["shape"][1]) > 1e-6


def test_draws_that_were_not_kept_come_back_the_same():
    kept, redrawn = (th.fit(maxima(9, 30), "gev", axis=1, priors=PRIORS, seed=2, keep_draws=x) for x in (True, False))
    assert not any(each.runs for each in redrawn.batch.solved)
    np.testing.assert_array_equal(redrawn[7].draws["shape"], kept[7].draws["shape"])
    assert redrawn[7].params == redrawn.params.loc[7].to_dict()
    pd.testing.assert_frame_equal(redrawn.return_level(100), kept.return_level(100), check_exact=True)


@pytest.mark.parametrize("method", ["mle", "map", "mcmc", "lmoments"])
def test_each_query_is_that_of_the_series_own_fit(method):
    fits = th.fit(gauges(4, (40, 42)), "flow ~ gev", by="gauge", method=method, seed=1)
    queries = [("return_level", 100), ("sf", 200), ("interval", "scale/loc"), ("quantile", 0.3), ("cdf", 90)]
    for name, argument in [*queries, ("expect", "min(x, 150)")] if method == "mle" else queries[:2]:
        table = getattr(fits, name)(argument, level=0.9)
        for label, fit in fits.items():
            alone = getattr(fit, name)(argument, level=0.9)
            assert list(table.loc[label, FIGURES]) == pytest.approx([getattr(alone, x) for x in FIGURES], rel=1e-4)
            assert table.loc[label, "kind"] == alone.kind
    assert fits.se.loc["g2"].to_dict() == pytest.approx(fits["g2"].se)


def test_a_bootstrap_in_several_tasks_answers_each_series_in_its_place():
    data = maxima(70, 20)
    data[40] = 1
    fits = th.fit(data, "gumbel", axis=1, method="lmoments", seed=1)
    assert list(np.flatnonzero(fits.se["loc"].isna())) == [40]
    for label in (0, 39, 41, 69):
        assert fits.se.loc[label].to_dict() == pytest.approx(fits[label].se)


def test_profile_intervals_of_a_normal_mean_are_the_closed_form():
    data = maxima(5, 30)
    table = th.fit(data, "normal", axis=1).interval().xs("loc", level="parameter")
    reach = data.std(1) * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 30))
    np.testing.assert_allclose(table["upper"], data.mean(1) + reach, rtol=1e-5)


def test_queries_take_arrays_and_covariates():
    fits = th.fit(gauges(4, (40, 41)), "flow ~ gumbel(loc = a + b*year)", by="gauge")
    table = fits.return_level([10, 50], at={"year": 2000})
    alone = fits["g2"].return_level(50, at={"year": 2000})
    assert list(table.loc["g2", 50][FIGURES]) == pytest.approx([getattr(alone, x) for x in FIGURES], rel=1e-4)
    with pytest.raises(th.ModelError, match="depends on 'year'"):
        fits.return_level(10)


def test_the_likelihood_ratio_is_each_series_own():
    frame = gauges(6)
    frame.loc[frame["gauge"] == "g0", "flow"] = 1
    small, large = (th.fit(frame, f"flow ~ {law}", by="gauge") for law in ("gumbel", "gev"))
    table = th.lr_test(large, small)
    assert np.isnan(table["pvalue"]["g0"])
    for label in list(small)[1:]:
        alone = th.lr_test(small[label], large[label])
        assert list(table.loc[label][:3]) == pytest.approx([alone.statistic, alone.df, alone.pvalue])
    with pytest.raises(th.ModelError, match="same data"):
        th.lr_test(small, th.fit(frame.assign(flow=frame["flow"] + 1), "flow ~ gev", by="gauge"))
    with pytest.raises(th.ModelError, match="equally many"):
        th.lr_test(small, th.fit(frame, "flow ~ normal", by="gauge"))


def test_rankings_are_each_series_own():
    frame, families = gauges(5), ["gev", "gumbel", "lognormal", "normal"]
    frame.loc[frame["gauge"] == "g1", "flow"] -= 100
    frame.loc[frame["gauge"] == "g4", "flow"] = np.nan
    rankings = th.rank(frame, families, by="gauge", column="flow")
    assert list(rankings) == ["g0", "g1", "g2", "g3"]
    assert list(rankings.failures) == ["g4"]
    for label, ranking in rankings.items():
        alone = th.rank(frame["flow"][frame["gauge"] == label], families)
        assert (ranking.names, list(ranking.failures)) == (alone.names, list(alone.failures))
        assert rankings.table.loc[label]["weight"].dropna().to_dict() == pytest.approx(alone.weights, abs=1e-6)
        assert rankings.best["family"][label] == alone.names[0]
    assert "1 with no fit" in repr(rankings)


def test_counts_are_ranked_among_discrete_families_and_never_against_densities():
    counts = np.random.default_rng(0).geometric(0.2, (3, 200)) - 1.0
    counts[0, 1] = np.inf
    rankings = th.rank(counts, axis=1)
    assert "normal" not in rankings.fits
    assert list(rankings) == [1, 2]
    with pytest.raises(th.ModelError, match="do not compare"):
        th.rank(counts, ["poisson", "normal"], axis=1)


def test_a_comparison_for_each_series():
    frame = gauges(3)
    found = th.compare(frame, "flow ~ normal(a + b*year, sd)", by="gauge", methods=["lmoments", "least_squares", "mle"])
    assert list(found.refusals) == list(found["g1"].failures) == ["lmoments"]
    sd, n = found.table["sd"]["g1"], (frame["gauge"] == "g1").sum()
    assert sd["least_squares"] / sd["mle"] == pytest.approx(np.sqrt(n / (n - 2)))
    assert "least_squares" in repr(found)
