"""Mixtures of any size, and the probabilities of their labels."""

import numpy as np
import pandas as pd
import pytest
from labels.truth import assert_maximum, assert_mean
from scipy import special, stats

import thetahat as th


def mixed(weights, logs):
    """Return the log-likelihood, and each row's probabilities. The last weight is what the others leave."""
    joint = np.log([*weights, 1 - sum(weights)]).reshape(len(logs), -1) + logs
    return special.logsumexp(joint, 0).sum(), special.softmax(joint, 0).T


@pytest.fixture(scope="module")
def three():
    rng = np.random.default_rng(0)
    return rng.normal(
        np.array([9, 0, 4])[label := rng.choice(3, 400, p=[0.2, 0.5, 0.3])], np.array([0.7, 1, 1.2])[label]
    )


def test_three_normals_come_out_in_order(three):
    names = ["weight1", "weight2", "loc1", "loc2", "loc3", "scale1", "scale2", "scale3"]

    def truth(*p):
        return mixed(p[:2], stats.norm.logpdf(three, np.c_[[*p[2:5]]], np.c_[[*p[5:]]]))

    fit = th.fit(three, "mixture(normal, k=3)")
    assert_maximum(lambda *p: truth(*p)[0], fit, names)
    assert [fit.params[name] for name in names[2:5]] == pytest.approx([0, 4, 9], abs=0.4)
    assert fit.params["weight3"] == pytest.approx(1 - fit.params["weight1"] - fit.params["weight2"])
    assert fit.states().to_numpy() == pytest.approx(truth(*map(fit.params.get, names))[1], abs=1e-9)
    nested = th.fit(three, "mixture(normal, mixture(normal, normal))")
    assert nested.states().to_numpy() == pytest.approx(fit.states().to_numpy(), abs=1e-5)


def test_rank_chooses_the_number_of_components(three):
    assert th.rank(three, {k: f"mixture(normal, k={k})" for k in "1234"}).table.index[0] == "3"


def test_the_galaxies_have_their_highest_maximum(shared):
    assert th.fit(shared / "real" / "galaxies.csv", "mixture(normal, k=3)").loglik == pytest.approx(-203.18, abs=0.01)


def test_the_posterior_of_well_parted_weights_is_a_dirichlet():
    counts = np.array([12, 30, 7, 20, 9])
    y = np.random.default_rng(1).normal(np.repeat(30 * np.arange(5), counts))
    fit = th.fit(y, "mixture(normal, k=5); weight ~ dirichlet(2, 2, 2, 2, 2); scale = 1", seed=1)
    for k, count in enumerate(counts, 1):
        assert_mean(fit, f"weight{k}", (count + 2) / (counts.sum() + 10))


def test_covariates_in_the_components_and_in_the_weights():
    rng = np.random.default_rng(2)
    x, z = rng.normal(size=(2, 400))
    y = rng.normal(np.where(rng.random(400) < special.expit(z), 3 + 2 * x, -x), 0.6)
    fit = th.fit({"x": x, "y": y, "z": z}, "y ~ x", family="mixture(normal, k=2, weights=linear(z))")
    names = [
        f"{stem}[{term}]"
        for stem, own in (("coef1", "x"), ("coef2", "x"), ("coef_weight2", "z"))
        for term in ("Intercept", own)
    ]

    def loglik(a1, b1, a2, b2, c, d, s1, s2):
        logs = stats.norm.logpdf(y, [a1 + b1 * x, a2 + b2 * x], [[s1], [s2]])
        return mixed([special.expit(-c - d * z)], logs)[0]

    assert_maximum(loglik, fit, [*names, "scale1", "scale2"])


def test_two_dimensions_with_an_empty_cell():
    rng = np.random.default_rng(3)
    u, v = (rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 200) + np.c_[np.arange(200) % 3 == 0] * [4, -1]).T
    fit = th.fit({"u": u, "v": np.append(np.nan, v[1:])}, "(u, v) ~ mixture(mvnormal, k=2)", missing="drop")
    names = [name.format(k) for k in (1, 2) for name in ("loc{}_u", "loc{}_v", "scale{}_u", "scale{}_v", "corr{}_u_v")]

    def logs(a, b, s, t, r):
        whole = stats.multivariate_normal.logpdf(np.c_[u, v], [a, b], [[s * s, r * s * t], [r * s * t, t * t]])
        return np.append(stats.norm.logpdf(u[0], a, s), whole[1:])

    assert_maximum(lambda w, *p: mixed([w], [logs(*p[:5]), logs(*p[5:])])[0], fit, ["weight1", *names])


def test_latent_classes_of_labels():
    rng = np.random.default_rng(4)
    yes = rng.random((4, 500)) < np.where(rng.random(500) < 0.4, 0.85, 0.2)
    fit = th.fit(
        pd.DataFrame(dict(zip("abcd", np.where(yes, "on", "off"), strict=True))),
        "(a, b, c, d) ~ mixture(categorical, k=2)",
    )

    def loglik(w, *p):
        return mixed([w], stats.bernoulli.logpmf(~yes, np.reshape(p, (2, 4, 1))).sum(1))[0]

    assert_maximum(loglik, fit, ["weight1", *(f"p{k}_{column}_off" for k in (1, 2) for column in "abcd")])


def test_a_component_that_collapses_is_named():
    y = np.append(np.random.default_rng(5).normal(size=60), np.full(40, 6.0))
    with pytest.raises(th.FitError, match="scale2"):
        th.fit(y, "mixture(normal, k=2)")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("mixture(normal, k=2.5)", "number of components"),
        ("mixture(normal, k=200)", "may have 50"),
        ("mixture(normal, gamma, k=3)", "one family with k"),
        ("mixture(normal, poisson, normal)", "probabilities to densities"),
        ("mixture(normal, k=3, weights=(0.5, 0.4, 0.3))", "add up to 1"),
        ("mixture(normal(0, 1), k=2)", "all alike"),
    ],
)
def test_a_fault_is_named(three, model, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.fit(three, model)


def test_the_posterior_with_spare_components_is_the_sum_over_all_allocations():
    y, rng = np.array([-3.2, -3.0, -2.7, -2.9, 2.8, 3.1, 3.3, 2.9]), np.random.default_rng(6)
    owners = np.eye(4)[np.indices([4] * len(y)).reshape(len(y), -1).T]
    counts, sums = owners.sum(1), y @ owners
    precisions = counts / 0.3**2 + 1 / 10**2
    means = sums / 0.3**2 / precisions
    heights = (special.gammaln(counts + 1) + (precisions * means**2 - np.log(precisions)) / 2).sum(1)
    chosen = rng.choice(len(heights), 400_000, p=special.softmax(heights))
    exact = np.sort(rng.normal(means[chosen], precisions[chosen] ** -0.5), 1)
    fit = th.fit(y, "mixture(normal, k=4); scale = 0.3; loc ~ normal(0, 10); weight ~ dirichlet(1, 1, 1, 1)", seed=1)
    assert "any order" in fit.diagnostics["reason"]
    for k, own in enumerate(exact.T, 1):
        assert_mean(fit, f"loc{k}", own.mean())
        share = (own < np.quantile(fit.draws[f"loc{k}"], 0.05)).mean()
        assert share == pytest.approx(0.05, abs=4 * np.sqrt(0.05 / fit.diagnostics["ess_tail"][f"loc{k}"]))


def test_components_may_share_effects_or_have_their_own():
    rng, subject = np.random.default_rng(1), np.arange(600) // 50
    data = {"id": subject, "y": rng.normal(4 * (rng.random(600) < 0.5) + rng.normal(size=12)[subject])}
    short, whole = (
        th.fit(data, f"y ~ mixture({x}); u[id] ~ normal(0, tau)", method="mle")
        for x in ("normal(m + u[id], s), k=2", "normal(m1 + u[id], s1), normal(m2 + u[id], s2)")
    )
    assert short.loglik == pytest.approx(whole.loglik, abs=0.01)
    own = th.fit(data, "y ~ 1 + (1 | id)", family="mixture(normal, k=2)", method="mle", seed=1)
    assert own.params["coef2[Intercept]"] - own.params["coef1[Intercept]"] == pytest.approx(4, abs=0.5)
