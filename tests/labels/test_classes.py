"""Ordinal and categorical responses."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from labels.truth import assert_maximum, assert_share
from latent.kernels import newton
from scipy import special, stats

import thetahat as th
from thetahat.cli import main

GRADES = ["poor", "fair", "good", "great"]
CUTS, LINKS = ["cut1", "cut2", "cut3"], {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=400), np.arange(400) % 40
    y = np.digitize(rng.logistic(x + rng.normal(size=40)[g]), [-1.5, 0, 1.5])
    return pd.DataFrame({"x": x, "g": g, "odd": g % 2, "y": y + 1, "grade": np.array(GRADES)[y]})


def shares(cuts, loc, law=stats.logistic, scale=1):
    return np.diff(law.cdf((np.reshape(cuts, (-1, *[1] * np.ndim(loc))) - loc) / scale), axis=0, prepend=0, append=1)


def total(probabilities, y):
    return np.log(probabilities[y, np.arange(len(y))]).sum()


@pytest.mark.parametrize("link", LINKS)
def test_each_link_has_its_maximum_and_its_probabilities(rows, link):
    x, y = rows.x.to_numpy(), rows.y - 1
    fit = th.fit(rows, "y ~ x", family="ordinal", link=link)
    assert_maximum(lambda b, *cuts: total(shares(cuts, b * x, LINKS[link]), y), fit, names := ["coef[x]", *CUTS])

    def at(point):
        return shares(point[1:], point[0] * np.array([-1, 2]), LINKS[link]).ravel()

    point, found = np.array([fit.params[name] for name in names]), fit.predict({"x": [-1, 2]})
    order = [list(fit.params).index(name) for name in names]
    slopes = np.array([at(point + step) - at(point - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    assert found["class"].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]
    assert found.estimate.to_numpy() == pytest.approx(at(point))
    assert found.se.to_numpy() == pytest.approx(
        np.sqrt((slopes * (fit.cov[np.ix_(order, order)] @ slopes)).sum(0)), 1e-3
    )
    assert fit.sf(2, at={"x": 2}).estimate == pytest.approx(at(point)[[5, 7]].sum())


def test_a_scale_may_differ_between_rows(rows):
    x, odd = rows.x.to_numpy(), rows.odd.to_numpy()
    fit = th.fit(rows, "y ~ ordinal(linear(x), scale=exp(linear(odd)))")
    names = ["coef1[x]", "coef2[odd]", *CUTS]
    assert_maximum(lambda b, c, *cuts: total(shares(cuts, b * x, scale=np.exp(c * odd)), rows.y - 1), fit, names)


def test_group_effects_are_integrated_out(rows):
    x, y, (nodes, weights) = rows.x.to_numpy(), rows.y.to_numpy() - 1, np.polynomial.hermite_e.hermegauss(60)

    def loglik(b, sd, *cuts):
        logs = np.log(shares(cuts, b * x[:, None] + sd * nodes)[y, np.arange(400)]).reshape(10, 40, -1).sum(0)
        return special.logsumexp(logs, 1, weights / weights.sum()).sum()

    fit = th.fit(rows, "y ~ x + (1 | g)", family="ordinal", method="mle")
    point = [fit.params[name] for name in ("coef[x]", "sd_g", *CUTS)]
    assert fit.loglik == pytest.approx(loglik(*point), abs=0.03)
    for step in 0.2 * np.diag([fit.se[name] for name in ("coef[x]", "sd_g", *CUTS)]):
        assert max(loglik(*point + step), loglik(*point - step)) < loglik(*point)
    population = fit.predict({"x": [0.5]}).estimate
    assert population.to_numpy() == pytest.approx(
        shares(point[2:], point[0] / 2 + point[1] * nodes) @ weights / weights.sum(), 1e-3
    )


def test_graded_item_response_has_cuts_for_each_item():
    rng, (nodes, weights) = np.random.default_rng(1), np.polynomial.hermite_e.hermegauss(40)
    y = (rng.logistic(np.array([1, 1.5, 2]) * rng.normal(size=(300, 1)))[..., None] > [-1, 1]).sum(2)
    data = {"y": y.ravel() + 1, "person": np.repeat(range(300), 3), "item": np.tile(range(3), 300)}
    fit = th.fit(data, "y ~ ordinal(a[item]*t[person], cuts=b[item]); t[person] ~ normal(0, 1)", method="mle")
    names = [f"{name}[{i}]" for i in range(3) for name in ("a", "b1", "b2")]

    def loglik(*point):
        each = [shares(cuts, a * nodes)[y[:, i]] for i, (a, *cuts) in enumerate(np.reshape(point, (3, 3)))]
        return np.log(np.prod(each, 0) @ weights / weights.sum()).sum()

    value, step, se = newton(loglik, fit, names)
    assert (fit.loglik, np.abs(step).max()) == (pytest.approx(value, abs=0.06), pytest.approx(0, abs=0.06))
    assert [fit.se[name] for name in names] == pytest.approx(se, rel=0.05)


def test_categorical_is_a_softmax_against_the_first_class(rows):
    fit, x = th.fit(rows, "grade ~ x", family="categorical"), rows.x.to_numpy()
    y = pd.Categorical(rows.grade).codes
    names = [f"coef_{label}[{term}]" for label in ("good", "great", "poor") for term in ("Intercept", "x")]

    def probabilities(*point):
        return special.softmax(np.reshape([0, 0, *point], (4, 2)) @ [np.ones(400), x], 0)

    assert_maximum(lambda *point: total(probabilities(*point), y), fit, names)
    assert fit.predict().estimate.to_numpy() == pytest.approx(probabilities(*map(fit.params.get, names)).ravel())
    assert fit.anova()["df"].tolist() == [3]


def test_a_plain_sample_has_its_shares_and_a_dirichlet_posterior(rows):
    counts = rows.grade.value_counts()
    assert th.fit(rows[["grade"]], "categorical").params == pytest.approx((counts / 400).add_prefix("p_").to_dict())
    fit = th.fit(rows[["grade"]], "categorical; p ~ dirichlet(5, 5, 5, 5)", seed=1)
    for label, count in counts.items():
        assert abs(fit.params[f"p_{label}"] - (count + 5) / 420) < 4 * fit.diagnostics["mcse"][f"p_{label}"]


def test_published_answers(shared):
    wine = pd.read_csv(shared / "real" / "wine.csv")
    fit = th.fit(wine, "rating ~ temp + contact", family="ordinal")
    assert list(fit.params.values()) == pytest.approx(
        [-1.344383, 1.250809, 3.466887, 5.006404, 2.503102, 1.527798], abs=1e-5
    )
    assert fit.se["coef[temp[T.warm]]"] == pytest.approx(0.528680, abs=1e-5)
    mixed = th.fit(wine, "rating ~ temp + contact + (1 | judge)", family="ordinal", method="mle").params
    # These are by Laplace's approximation, which is refined here.
    assert [mixed["coef[contact]"], mixed["sd_judge"]] == pytest.approx([1.834885, 1.131133], abs=0.01)
    assert th.fit(shared / "real" / "hsb2.csv", "prog ~ ses + write", family="categorical").loglik == pytest.approx(
        -179.9817, abs=1e-4
    )


@pytest.mark.parametrize(
    ("labels", "family"),
    [
        (lambda rows: pd.Categorical(rows.grade, GRADES), "ordinal"),
        (lambda rows: pd.Categorical(np.array(["bad", "fine", "good", "top"])[rows.y - 1], ordered=True), "ordinal"),
        (lambda rows: rows.grade, 'ordinal(levels=("poor", "fair", "good", "great"))'),
        (lambda rows: (4 * rows.y).astype(str) + " - " + rows.grade, "ordinal"),
        (lambda rows: rows.y / 2 - 1, "ordinal"),
        (lambda rows: 10 * rows.y - 20, "ordinal"),
    ],
)
def test_labels_in_any_clear_order_give_the_same_fit_and_survive_saving(rows, labels, family, tmp_path):
    plain, fit = th.fit(rows, "y ~ x", family="ordinal"), th.fit(rows.assign(y=labels(rows)), "y ~ x", family=family)
    assert (fit.status, list(fit.params.values())) == ("ok", pytest.approx(list(plain.params.values())))
    pd.testing.assert_frame_equal(th.load(fit.save(tmp_path / "fit.thetahat")).predict(), fit.predict())


def test_a_columns_origin_only_moves_the_cuts(rows):
    near, far = (
        th.fit(rows.assign(x=rows.x + shift), "y ~ x", family="ordinal", method="mcmc", seed=1) for shift in (0, 2000)
    )
    error = np.hypot(*(each.diagnostics["mcse"]["coef[x]"] for each in (near, far)))
    assert far.params["coef[x]"] == pytest.approx(near.params["coef[x]"], abs=4 * error)


def test_simulated_classes_have_their_probabilities(rows):
    given = {"b": 1, "cut1": -1, "cut2": 0.5}
    drawn = th.simulate("y ~ ordinal(b*x)", given, data={"x": np.full(5000, 0.3)}, seed=1)
    assert_share(np.bincount(drawn.y)[1:] / 5000, shares([-1, 0.5], 0.3), 5000)
    fit = th.fit(rows, "grade ~ x", family="categorical")
    assert {*th.simulate("grade ~ x", fit.params, family="categorical", data=rows, seed=1).grade} == {*GRADES}
    assert {*fit.predictive(draws=2)["grade"].ravel()} == {*GRADES}


def test_a_group_that_lacks_a_class_keeps_the_meaning_of_the_other_cuts(rows):
    fits = th.fit(rows[(rows.odd == 0) | (rows.y > 1)], "y ~ x", family="ordinal", by="odd")
    assert list(fits[1].params) == ["cut2", "cut3", "coef[x]"]
    assert fits[0].params == pytest.approx(th.fit(rows[rows.odd == 0], "y ~ x", family="ordinal").params)


def test_an_empty_class_is_named(rows):
    unused = rows.assign(grade=pd.Categorical(rows.grade, [*GRADES, "perfect"]))
    for data, model, name in ((rows[rows.y != 3], "y ~ x", "'3'"), (unused, "grade ~ x", "'perfect'")):
        fit = th.fit(data, model, family="ordinal")
        assert (fit.status, name in fit.notes[0]) == ("boundary", True)
    with pytest.raises(th.DataError, match="no row of 'y' is '5'"):
        th.fit(rows, "y ~ x", family="ordinal(k=5)")


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_a_class_that_a_column_rules_out_is_separation(rows, family):
    with pytest.raises(th.FitError, match=r"no estimate exists.*flag"):
        th.fit(rows.assign(flag=(rows.y == 4) * rows.odd), "y ~ x + flag", family=family)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("grade ~ x", {"family": "ordinal"}, "do not show their order"),
        ("grade ~ x", {"family": 'ordinal(levels=("poor", "fair", "good"))'}, "has 'great', but its classes"),
        ("x ~ odd", {"family": "ordinal"}, "400 distinct values"),
        ("y ~ x", {"family": "ordinal", "link": "log"}, "link of ordinal"),
        ("y ~ x", {"family": "categorical", "link": "probit"}, "softmax"),
        ("y ~ ordinal(b*x, cuts=(c1, c2))", {}, "is for 3 classes, but there are 4"),
        ("y ~ ordinal(a + b*x)", {}, "cannot identify"),
        ("y ~ x", {"family": "ordinal", "where": "y == 2"}, "one class"),
    ],
)
def test_a_fault_is_named(rows, model, options, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit(rows, model, **options)


def test_labels_have_probabilities_but_no_quantiles(rows, tmp_path):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(
        main, ["fit", str(path), "grade ~ x", "--family", "categorical", "--predict", str(path), "--json"]
    )
    found = pd.DataFrame(json.loads(result.stdout)["predictions"])
    assert found.groupby("x").estimate.sum().to_numpy() == pytest.approx(1)
    with pytest.raises(th.Error, match="predict gives the probability"):
        th.fit(rows, "grade ~ x", family="categorical").quantile(0.5, at={"x": 0})


def test_yes_and_no_in_a_data_frame_are_a_flag(rows):
    words = th.fit(rows.assign(odd=np.where(rows.odd, "yes", "no")), "x ~ odd")
    assert words.params == pytest.approx(th.fit(rows, "x ~ odd").params)
