"""Discrete unknowns, against sums that are written out."""

import numpy as np
import pandas as pd
import pytest
from labels.truth import assert_maximum, assert_mean, assert_share
from scipy import special, stats

import thetahat as th

YEARS = np.arange(1900, 1960)
CHANGE = "y ~ poisson(where(year < switch, early, late)); switch ~ discrete_uniform(1900, 1959)"


@pytest.fixture(scope="module")
def counts():
    return {"year": YEARS, "y": np.random.default_rng(0).poisson(np.where(YEARS < 1925, 3, 1.2))}


def test_the_posterior_of_a_change_point_is_the_conjugate_one(counts, tmp_path):
    fit = th.fit(counts, CHANGE + "; early ~ gamma(2, 1); late ~ gamma(2, 1)", seed=1)
    before, shapes = np.arange(60), 2 + np.append(0, counts["y"].cumsum()[:-1])
    shapes, rates = np.array([shapes, 4 + counts["y"].sum() - shapes]), 1 + np.array([before, 60 - before])
    weights, (early, late) = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(0)), shapes / rates
    for name, values in (("switch", YEARS), ("early", early), ("late", late)):
        assert_mean(fit, name, values @ weights)
    found = fit.states().set_index("value").probability.reindex(YEARS, fill_value=0)
    assert_share(found[weights > 0.01], weights[weights > 0.01], 1000)
    assert {*fit.draws["switch"].ravel()} <= {*YEARS}
    mean = fit.predict({"year": [1925]})
    assert mean.estimate.item() == pytest.approx(
        np.where(YEARS > 1925, early, late) @ weights, abs=4 * mean.se.item() / 1000**0.5
    )
    pd.testing.assert_frame_equal(th.load(fit.save(tmp_path / "fit.thetahat")).states(), fit.states())


def test_the_likelihood_is_summed_over_a_change_point(counts):
    def logs(early, late):
        return stats.poisson.logpmf(counts["y"], np.where(YEARS[:, None] > YEARS, early, late)).sum(1) - np.log(60)

    fit = th.fit(counts, CHANGE, method="mle")
    assert_maximum(lambda *p: special.logsumexp(logs(*p)), fit, ["early", "late"])
    assert fit.params["switch"] == YEARS[logs(fit.params["early"], fit.params["late"]).argmax()]
    assert fit.aic == pytest.approx(4 - 2 * fit.loglik)
    assert th.fit(pd.DataFrame(counts).assign(g=1), CHANGE, method="mle", by="g")[1].params == pytest.approx(fit.params)


def test_two_change_points_in_order():
    t, y = np.arange(30), np.random.default_rng(1).normal(np.repeat([0, 1.5, 0], 10))
    model = "y ~ normal(1.5*(a <= t < b), 1); a ~ discrete_uniform(0, 29); b ~ discrete_uniform(0, 29); require a < b"
    fit = th.fit({"t": t, "y": y}, model, seed=1)
    a, b = np.triu_indices(30, 1)
    weights = special.softmax(stats.norm.logpdf(y, 1.5 * ((a[:, None] <= t) & (t < b[:, None]))).sum(1))
    assert_mean(fit, "a", a @ weights)
    assert_mean(fit, "b", b @ weights)


def test_a_population_size():
    y, sizes = np.array([17, 20, 15, 22, 18]), np.arange(22, 200)
    fit = th.fit({"y": y}, "y ~ binomial(n, p); n ~ poisson(25); p ~ beta(2, 2)", seed=1)
    logs = np.log(special.comb(sizes[:, None], y)).sum(1) + special.betaln(2 + y.sum(), 2 + 5 * sizes - y.sum())
    assert_mean(fit, "n", sizes @ special.softmax(logs + stats.poisson.logpmf(sizes, 25)))


def test_an_abundance_for_each_site_is_summed_as_far_as_it_must_be():
    """So few are seen that the first sum stops short."""
    rng, sizes = np.random.default_rng(2), np.arange(400)[:, None]
    y = rng.binomial(rng.poisson(60, 40), 0.1, (3, 40))
    fit = th.fit(
        {"y": y.ravel(), "site": np.tile(range(40), 3)},
        "y ~ binomial(n[site], 0.1); n[site] ~ poisson(m)",
        method="mle",
    )
    each = stats.binom.logpmf(y[:, None], sizes, 0.1).sum(0)
    assert_maximum(lambda m: special.logsumexp(each + stats.poisson.logpmf(sizes, m), 0).sum(), fit, ["m"])


def test_occupancy_with_a_covariate():
    rng = np.random.default_rng(3)
    y = rng.binomial(1, 0.5 * (rng.random(100) < special.expit(x := rng.normal(size=100))), (4, 100))
    data = {"y": y.ravel(), "site": np.tile(range(100), 4), "x": np.tile(x, 4)}
    fit = th.fit(data, "y ~ bernoulli(z[site]*p); z[site] ~ bernoulli(logistic(a + b*x))", method="mle")

    def joint(p, a, b):
        return special.expit(a + b * x) * stats.bernoulli.pmf(y, p).prod(0), special.expit(-a - b * x) * ~y.any(0)

    assert_maximum(lambda *p: np.log(sum(joint(*p))).sum(), fit, ["p", "a", "b"])
    present, absent = joint(*map(fit.params.get, "pab"))
    assert fit.states().query("value == 1").probability.to_numpy() == pytest.approx(present / (present + absent))


def test_a_class_for_each_level():
    rng, g = np.random.default_rng(4), np.arange(180) % 45
    y = rng.normal(np.array([0, 2, 5])[g % 3])
    model = """y ~ normal(m[g], 1); m[g] = where(z[g] == 1, a, where(z[g] == 2, b, c))
        z[g] ~ categorical(u, v, w); require a < b < c"""

    def loglik(u, v, *means):
        logs = stats.norm.logpdf(y.reshape(4, 45), np.reshape(means, (3, 1, 1))).sum(1)
        return special.logsumexp(logs, 0, np.c_[[u, v, 1 - u - v]]).sum()

    assert_maximum(loglik, th.fit({"y": y, "g": g}, model, method="mle"), [*"uvabc"])


def test_a_size_that_the_data_cannot_limit_is_refused():
    data = {"y": np.random.default_rng(5).negative_binomial(3, 0.3, 40)}
    with pytest.raises(th.FitError, match=r"no upper limit on n|no estimate"):
        th.fit(data, "y ~ binomial(n, p); n ~ poisson(m)", method="mle")


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (CHANGE, {"method": "least_squares"}, "cannot sum over switch"),
        (CHANGE.replace("1959", "1e9"), {}, "too many to sum over"),
        ("y ~ poisson(a + n + z[year]); n ~ poisson(1); z[year] ~ bernoulli(0.5)", {}, "the same index"),
        ("y ~ poisson(u[year]); u[year] ~ gamma(n + 1, 1); n ~ poisson(1)", {}, "cannot use a discrete unknown"),
    ],
)
def test_a_fault_is_named(counts, model, options, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit(counts, model, **options)


def test_the_interval_of_a_change_point_has_its_own_shape():
    y = np.random.default_rng(0).poisson(np.where(np.arange(60) < 6, 3, 1.5))
    fit = th.fit({"year": np.arange(1900, 1960), "y": y}, CHANGE, method="mle")
    found, row = fit.states(), fit.summary().loc["switch"]
    assert 1900 <= row.lower <= row.estimate <= row.upper <= 1959
    assert found.probability[found.value.between(row.lower, row.upper)].sum() > 0.94
