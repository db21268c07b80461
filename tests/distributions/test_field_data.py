"""Censoring, truncation and mixtures where the best fit is a limit, or does not exist."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import data
from thetahat.families import FAMILIES, numeric

X = data("x")
P = (np.arange(400) + 0.5) / 400
EXCESS = stats.gamma(0.7).ppf(P)


@pytest.mark.parametrize("family", ["normal", "logistic", "gumbel"])
def test_a_truncated_tail_is_exponential_at_its_limit(family):
    fit = th.fit(1000 + 50 * EXCESS, f"truncated({family}, lower=1000)")
    assert fit.status == "boundary"
    assert "exponential" in fit.notes[0]
    assert fit.loglik == pytest.approx(stats.expon(0, 50 * EXCESS.mean()).logpdf(50 * EXCESS).sum(), abs=1e-3)


@pytest.mark.parametrize("family", ["lognormal", "loglogistic", "lomax"])
def test_a_truncated_tail_is_pareto_at_its_limit(family):
    x = 1000 * np.exp(EXCESS)
    fit = th.fit(x, f"truncated({family}, lower=1000)")
    assert fit.status == "boundary"
    assert "pareto" in fit.notes[0]
    assert fit.loglik == pytest.approx(stats.pareto(1 / EXCESS.mean(), 0, 1000).logpdf(x).sum(), abs=1e-3)


def test_a_truncated_pareto_starts_at_its_least_value():
    x = stats.pareto(2, 0, 10).ppf(P)
    fit = th.fit({"x": x, "entry": np.resize([3, 5], len(x))}, "x ~ truncated(pareto, lower=entry)")
    assert fit.params == pytest.approx({"shape": 1 / np.log(x / x[0]).mean(), "scale": x[0]}, rel=1e-4)


@pytest.mark.parametrize(
    ("family", "law"), [("weibull3", stats.weibull_min(2.4, 10, 3)), ("lognormal3", stats.lognorm(0.5, 10, 3))]
)
def test_threshold_families_can_be_truncated(family, law):
    x = law.ppf(0.25 + 0.75 * P)
    fit = th.fit(x, f"truncated({family}, lower={law.ppf(0.25)})")
    assert fit.status == "ok"
    assert 0 < fit.loglik - np.log(law.pdf(x) / 0.75).sum() < 0.1


def test_a_truncated_skew_normal_reaches_its_limit():
    x = 10 - stats.halfnorm.ppf(0.9 * P)
    fit = th.fit(x, f"truncated(skew_normal, lower={x.min() - 0.01})")
    half = th.fit(x.max() - x, f"truncated(halfnormal, upper={np.ptp(x) + 0.01})")
    assert fit.loglik > half.loglik - 1e-4


def test_deductibles_match_the_sum_over_rows():
    rng = np.random.default_rng(0)
    x, deductible = rng.gamma(2, 500, 3000), rng.choice([100.0, 250, 500], 3000)
    x, deductible = x[x > deductible], deductible[x > deductible]
    losses = {"x": np.minimum(x, 2000), "d": deductible}
    fit = th.fit(losses, "survival(x, x < 2000) ~ truncated(gamma, lower=d)")
    law = fit.to_scipy()
    assert fit.loglik == pytest.approx(
        np.sum(np.where(x < 2000, law.logpdf(x), law.logsf(2000)) - law.logsf(deductible))
    )


@pytest.mark.parametrize("family", ["loglogistic", "gumbel", "gompertz", "inverse_gaussian", "normal"])
@pytest.mark.parametrize(("first", "last"), [(2, 8), (np.nan, np.nan)])
def test_two_classes_cannot_give_two_parameters(family, first, last):
    with pytest.raises(th.FitError, match="censoring hides the spread"):
        th.fit({"a": [first, 5], "b": [5, last], "n": [30, 20]}, f"between(a, b) ~ {family}", counts="n")


def test_a_unit_cannot_be_censored_before_it_entered():
    units = {"t": [5, 6, 7, 8.0], "e": [1, 0, 1, 0], "entry": [1, 7, 2, 3]}
    with pytest.raises(th.DataError, match=r"row 2.*check the bound"):
        th.fit(units, "survival(t, e) ~ truncated(weibull, lower=entry)")
    with pytest.raises(th.DataError, match="below 0"):
        th.fit({**units, "t": [5, -6, 7, 8.0]}, "survival(t, e) ~ weibull")


def test_one_value_beside_zeros_has_no_spread():
    with pytest.raises(th.DataError, match="constant but for its zeros"):
        th.fit([0, 0, 0, 0, 5.0], "zero_inflated(lognormal)")


def test_a_component_of_a_mixture_can_be_at_its_limit():
    x = np.r_[stats.uniform(0, 1).ppf(P), stats.lognorm(0.3, 0, 100).ppf(P)]
    fit = th.fit(x, "mixture(lomax, lognormal)")
    assert fit.status == "boundary"
    assert "lomax is exponential" in fit.notes[0]


def test_a_component_on_a_few_values_is_pointed_out():
    bulk = stats.norm.ppf(P)
    assert "about 3 of the values" in " ".join(th.fit(np.r_[bulk, 9, 9.1, 9.3], "mixture(normal, normal)").notes)
    assert not th.fit(np.r_[bulk, bulk + 9], "mixture(normal, normal)").notes


def test_a_very_flat_maximum_is_accepted():
    x = th.simulate("johnson_su", {"a": -0.8, "b": 1.7, "loc": 3, "scale": 2}, n=200, seed=0)
    assert th.fit(x, "johnson_su").loglik > th.fit(x, "lognormal3").loglik + 1e-3


def test_a_sparse_histogram_is_not_lost_to_its_spikes(shared):
    (path,) = (shared / "reference" / "dist_port_pirie").glob("*.csv")
    levels = np.genfromtxt(path, delimiter=",", skip_header=1, ndmin=2)[:, -1]
    assert th.fit(levels, "gev", method="least_squares").params == pytest.approx(th.fit(levels, "gev").params, abs=0.1)


def test_every_candidate_of_a_ranking_can_be_truncated():
    x = stats.weibull_min(2).ppf(0.3 + 0.7 * P)
    ranking = th.rank(x, ["weibull", "lognormal"], response="x ~ truncated(..., lower=0.59)")
    assert ranking["weibull"].loglik == pytest.approx(th.fit(x, "truncated(weibull, lower=0.59)").loglik)
    with pytest.raises(th.ModelError, match="names its own family"):
        th.rank(x, response="x ~ weibull")


def test_two_spellings_of_one_distribution_share_one_weight():
    weights = th.rank(stats.lomax(2).ppf(P), ["lomax", "genpareto", "gamma"]).weights
    assert sorted([weights["lomax"], weights["genpareto"]]) == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("df", [399, 401, 3000, 1e6])
def test_the_tails_of_a_nearly_normal_t(df):
    x = np.array([1e-3, 0.02, 0.5, 3, 4.5, 12, 25])
    tails = evaluate(FAMILIES["student_t"](df, 0, 1).log_sf(X), {X: x})
    np.testing.assert_allclose(tails, stats.t.logsf(x, df), rtol=1e-11)


@pytest.mark.parametrize("family", ["lognormal", "gengamma", "pareto", "uniform"])
def test_zeros_leave_the_rest_of_a_fit_alone(family):
    x = 1e6 * stats.lognorm(0.7).ppf(P)
    expected = {"zero": 0.2, **th.fit(x, family).params}
    assert th.fit(np.r_[x, np.zeros(100)], f"zero_inflated({family})").params == pytest.approx(expected, 1e-5, 1e-5)


def test_a_pile_of_zeros_is_ranked_as_a_point_mass():
    ranking = th.rank(np.r_[stats.lognorm(0.7).ppf(P), np.zeros(100)])
    assert ranking.best is ranking["zero_inflated(lognormal)"]


@pytest.mark.parametrize("q", [-300, -30, 30, 300])
def test_the_generalised_gamma_keeps_its_bulk_near_its_limits(q):
    law, p = FAMILIES["gengamma"](1, 0.5 / abs(q), q), np.array([0.01, 0.3, 0.7, 0.95])
    x = evaluate(law.quantile(X), {X: p})
    below = [
        mpmath.gammainc(q**-2, 0, mpmath.exp(q * abs(q) * 2 * (np.log(t) - 1)) / q**2, regularized=True) for t in x
    ]
    assert np.array(below, float) == pytest.approx(p if q > 0 else 1 - p)
    assert np.exp(evaluate(law.log_cdf(X), {X: x})) == pytest.approx(p)
    assert np.exp(evaluate(law.log_sf(X), {X: x})) == pytest.approx(1 - p)
    drawn = numeric.draw(law, np.random.default_rng(0), (10_000,), {})
    assert (drawn[:, None] <= x).mean(0) == pytest.approx(p, abs=0.02)


def test_a_mixture_with_moving_ends_is_refused_and_one_with_fixed_ends_is_not():
    x = np.random.default_rng(0).uniform(0, np.repeat([1, 4], [150, 50]))
    with pytest.raises(th.ModelError, match="fix that end"):
        th.fit(x, "mixture(uniform, uniform)")
    weight = th.fit(x, "mixture(w, uniform(0, 1), uniform(0, 4))").params["w"]
    assert weight == pytest.approx(1 - np.mean(x > 1) / 0.75, abs=1e-6)
