"""The columns of formulas, against formulaic's, and large factors, against their own indicator columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import thetahat as th

RNG = np.random.default_rng(0)
LEVELS = {"a": list("pqr"), "b": ["u", "v"], "c": ["k-2", "Le Mans"], "big": [f"L{i:02}" for i in range(20)]}
DATA = pd.DataFrame(
    {name: RNG.normal(size=1500) for name in "xzy"}
    | {name: pd.Categorical(RNG.choice(levels, 1500), levels) for name, levels in LEVELS.items()}
)
DATA["count"] = RNG.poisson(np.exp(0.5 + 0.3 * DATA.x + 0.05 * DATA.big.cat.codes))
FORMULAS = st.recursive(
    st.sampled_from(["x", "z", "a", "b", "c", "big", "poly(z, 2)"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++::*/-"), inner),
    max_leaves=4,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(FORMULAS, st.sampled_from(["", " - 1"]))
def test_a_formula_has_the_columns_that_formulaic_gives(formula, intercept):
    matrix = model_matrix(formula + intercept, DATA)
    assume(0 < matrix.shape[1] == np.linalg.matrix_rank(matrix))
    fit = th.fit(DATA, f"y ~ {formula}{intercept}")
    right = dict(zip((f"coef[{name}]" for name in matrix), np.linalg.lstsq(matrix, DATA.y)[0], strict=True))
    assert list(fit.params)[:-1] == list(right)
    assert {name: fit.params[name] for name in right} == pytest.approx(right, abs=1e-7)


@pytest.mark.parametrize("formula", ["x + big + z", "big*x", "0 + big + b", "big:b"])
def test_a_large_factor_gives_what_its_indicator_columns_give(formula):
    matrix = model_matrix(formula, DATA)
    right = sm.GLM(DATA["count"], matrix, sm.families.Poisson()).fit(tol=1e-12)
    fit = th.fit(DATA, f"count ~ {formula}", family="poisson")
    assert list(fit.params.values()) == pytest.approx(right.params.tolist(), abs=1e-6)
    assert list(fit.se.values()) == pytest.approx(right.bse.tolist(), rel=1e-5)
    assert fit.predict(DATA[:5])["estimate"].tolist() == pytest.approx(right.fittedvalues[:5].tolist())
    assert max(value.size for value in fit.solution.model.values.values()) <= 3 * len(DATA)


def test_the_coefficients_around_a_large_factor_go_by_one_name():
    fit = th.fit(DATA, "y ~ x + big + z; coef ~ normal(0, 1); coef[big[T.L03]] = 0", start={"coef": 0}, seed=1)
    names = [name for name in fit.params if name != "scale"]
    assert len(names) == 21
    assert list(fit.interval("coef")) == names
    assert fit.model.count("coef ~") == 1
    assert [f"coef[{label}]" for label in fit.to_arviz().posterior["coef_term"].values] == names


@pytest.mark.parametrize("operator", ["*", ":"])
def test_a_formula_with_too_many_terms_is_refused(operator):
    data = {f"f{i}": ["a", "b"] * 25 for i in range(22)}
    with pytest.raises(th.ModelError, match="more than 10,000 terms"):
        th.fit(data | {"y": np.arange(50.0)}, f"y ~ {operator.join(data)}")


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("x + -1", ["x"]),
        ("x + z + -z", ["Intercept", "x"]),
        ("(x - 1) + z", ["Intercept", "x", "z"]),
        ("-1 + x - -z", ["x", "z"]),
    ],
)
def test_signs_add_and_remove_terms(formula, terms):
    assert list(th.fit(DATA, f"y ~ {formula}").params)[:-1] == [f"coef[{term}]" for term in terms]


@pytest.mark.parametrize(
    ("formula", "message"), [("x - offset(z)", "term of its own"), (". - BIG", "did you mean 'big'")]
)
def test_what_a_formula_removes_is_checked_too(formula, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(DATA, f"y ~ {formula}")


def test_a_product_with_too_many_levels_is_refused():
    data = {f"f{i}": [f"L{k}" for k in RNG.permutation(50)] for i in range(5)}
    with pytest.raises(th.DataError, match="too many"):
        th.fit(data | {"y": np.arange(50.0)}, "y ~ 0 + f0:f1:f2:f3:f4")
