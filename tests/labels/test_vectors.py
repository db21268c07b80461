"""Distributions of vectors: densities against SciPy's, draws against their moments, and fits."""

import numpy as np
import pandas as pd
import pytest
from labels.truth import assert_maximum, assert_mean
from scipy import special, stats

import thetahat as th

LOCS, SCALES = {"loc_a": 1, "loc_b": -2, "loc_c": 0}, {"scale_a": 1, "scale_b": 2, "scale_c": 0.5}
NORMAL = LOCS | SCALES | {"corr_a_b": 0.6, "corr_a_c": -0.3, "corr_b_c": 0.2}
ALPHAS = {"alpha_a": 2, "alpha_b": 3, "alpha_c": 5}


def shape(s, t, u, ab, ac, bc):
    return np.outer([s, t, u], [s, t, u]) * [[1, ab, ac], [ab, 1, bc], [ac, bc, 1]]


LAWS = {
    "mvnormal": (NORMAL, lambda *p: stats.multivariate_normal(p[:3], shape(*p[3:]))),
    "mvt": ({"df": 9} | NORMAL, lambda df, *p: stats.multivariate_t(p[:3], shape(*p[3:]), df)),
    "dirichlet(total=1)": (ALPHAS, lambda *p: stats.dirichlet(p)),
    "multinomial(n=20)": ({"p_a": 0.2, "p_b": 0.5}, lambda a, b: stats.multinomial(20, [a, b, 1 - a - b])),
    "dirichlet_multinomial(n=20)": (ALPHAS, lambda *p: stats.dirichlet_multinomial(p, 20)),
}


def loglik_of(law, x):
    return (law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x.T if hasattr(law, "alpha") else x)).sum()


@pytest.mark.parametrize("name", LAWS)
def test_draws_have_the_moments_and_the_fit_has_scipys_maximum(name):
    (given, reference), model = LAWS[name], f"(a, b, c) ~ {name}"
    drawn, law = th.simulate(model, given, n=20_000, seed=1), reference(*given.values())
    x = drawn.to_numpy()
    mean = law.loc if name == "mvt" else law.mean() if callable(law.mean) else law.mean
    covariance = law.shape * 9 / 7 if name == "mvt" else law.cov() if callable(law.cov) else law.cov
    products = (x - mean)[:, :, None] * (x - mean)[:, None]
    assert (abs(x.mean(0) - mean) < 4 * x.std(0) / len(x) ** 0.5).all()
    assert (abs(products.mean(0) - covariance) < 4 * products.std(0) / len(x) ** 0.5).all()

    for backend in ("numpy", "numba"):
        fit = th.fit(drawn[:500], model.partition("(n=")[0], backend=backend)
        assert_maximum(lambda *p: loglik_of(reference(*p), x[:500]), fit, list(given))
    means = fit.predict({"other": [0]}).set_index("response").estimate
    assert means.to_numpy() == pytest.approx(x[:500].mean(0), abs=0.15)


def test_old_faithful(shared):
    fit = th.fit(shared / "real" / "faithful.csv", "(eruptions, waiting) ~ mvnormal")
    assert list(fit.params.values()) == pytest.approx([3.487783, 70.897059, 1.139271, 13.569960, 0.900811], rel=1e-6)


def test_a_row_counts_for_the_cells_that_it_has():
    x = th.simulate("(a, b, c) ~ mvnormal", NORMAL, n=90, seed=2).to_numpy(copy=True)
    x[:20, 0] = x[10:35, 1] = np.nan

    def loglik(*p):
        patterns = ((seen, x[(np.isfinite(x) == seen).all(1)][:, seen]) for seen in np.unique(np.isfinite(x), axis=0))
        laws = ((stats.multivariate_normal(np.array(p[:3])[s], shape(*p[3:])[np.ix_(s, s)]), y) for s, y in patterns)
        return sum(law.logpdf(y).sum() for law, y in laws)

    assert_maximum(loglik, th.fit(pd.DataFrame(x, columns=[*"abc"]), "(a, b, c) ~ mvnormal", missing="drop"), [*NORMAL])


def test_lkj_is_the_determinant_to_a_power():
    data = th.simulate("(a, b, c) ~ mvnormal", NORMAL | dict.fromkeys(LOCS, 0) | dict.fromkeys(SCALES, 1), n=6, seed=3)
    fit = th.fit(data, "(a, b, c) ~ mvnormal((0, 0, 0), (1, 1, 1), R); R ~ lkj(2)", seed=1)
    grid = np.reshape(np.meshgrid(*[np.linspace(-0.99, 0.99, 67)] * 3), (3, -1))
    matrices = np.eye(3) + np.insert(grid, 3, 0, 0)[[[3, 0, 1], [0, 3, 2], [1, 2, 3]]].T
    legal = np.linalg.det(matrices) > 1e-9
    squares = (np.linalg.inv(matrices[legal]) * (data.T @ data).to_numpy()).sum((1, 2))
    weights = special.softmax((1 - 6 / 2) * np.log(np.linalg.det(matrices[legal])) - squares / 2)
    for name, mean in zip(("R[1,2]", "R[1,3]", "R[2,3]"), grid[:, legal] @ weights, strict=True):
        assert_mean(fit, name, mean)


def test_correlated_effects_are_those_of_the_formula():
    rng, (g, x) = np.random.default_rng(4), np.divmod(np.arange(150), 6)
    a, b = rng.multivariate_normal([3, 1], [[1, 0.3], [0.3, 0.4]], 25)[g].T
    data = {"g": g, "x": x, "y": rng.normal(a + b * x, 0.5)}
    own = th.fit(data, "y ~ normal(a[g] + b[g]*x, s); (a[g], b[g]) ~ mvnormal((ma, mb), (sa, sb), r)", method="mle")
    formula = th.fit(data, "y ~ x + (1 + x | g)", method="mle")
    assert (own.loglik, own.params["r"]) == pytest.approx((formula.loglik, formula.params["corr_g_x"]), abs=1e-4)


def test_a_simplex_of_parameters():
    fit = th.fit(
        {"a": [3], "b": [9], "c": [1]}, "(a, b, c) ~ multinomial(u, v, w); (u, v, w) ~ dirichlet(1, 2, 3)", seed=1
    )
    for name, count in zip("uvw", (4, 11, 4), strict=True):
        assert_mean(fit, name, count / 19)


def test_a_singular_covariance_is_named():
    a, b = np.random.default_rng(5).normal(size=(2, 40))
    with pytest.raises(th.Error, match="'c' follows exactly from 'a' and 'b'"):
        th.fit({"a": a, "b": b, "c": 2 * a - b + 1}, "(a, b, c) ~ mvnormal")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("a ~ mvnormal", "put a tuple on the left"),
        ("(a, b) ~ mvnormal((0, 0, 0))", "has 3 items"),
        ("(a, a) ~ mvnormal", "two lines"),
        ("(a, b) ~ dirichlet", "below 0"),
        ("a ~ normal((m, n), 1)", "stands where one value belongs"),
    ],
)
def test_a_fault_is_named(model, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit({"a": [1, -2, 3, 4, 2.5, 0.3], "b": [2, 1, 5, 3, 3, 1]}, model)


def test_a_simplex_for_each_level():
    data = {"a": [3, 0], "b": [9, 2], "c": [1, 8], "g": ["one", "two"]}
    fit = th.fit(data, "(a, b, c) ~ multinomial(u[g], v[g], w[g]); (u[g], v[g], w[g]) ~ dirichlet(1, 2, 3)", seed=1)
    for name, mean in (("u[one]", 4 / 19), ("v[two]", 4 / 16), ("w[two]", 11 / 16)):
        assert_mean(fit, name, mean)


def test_a_query_does_not_pass_over_another_response():
    fit = th.fit(th.simulate("(a, b, c) ~ mvnormal", NORMAL, n=40, seed=2), "(a, b, c) ~ mvnormal")
    with pytest.raises(th.ModelError, match="'a' is a response"):
        fit.quantile(0.5, at={"response": "b", "a": 2})


@pytest.mark.parametrize("seed", range(4))
def test_two_columns_that_are_one_in_other_units_have_no_estimate(seed):
    x = np.random.default_rng(seed).normal(size=50)
    with pytest.raises(th.FitError, match="singular"):
        th.fit({"x": x, "y": 1.8 * x + 32}, "(x, y) ~ mvnormal")
