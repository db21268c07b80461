"""Models of one form share their caches, and must share nothing else."""

import re

import numpy as np
import pytest
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(0)
X, G = RNG.uniform(0.5, 4, 60), np.resize(list("abcde"), 60)
Y = 2 + 3 * np.exp(-X) + (G == "b") + RNG.normal(0, 0.3, 60)
DATA = {"y": Y, "x": X, "g": G}
# These reverse the alphabetical order.
NEW = {"y": "Assay", "x": "Dose", "g": "Lab", "a": "zeta", "b": "theta", "k": "rho", "s": "noise", "u": "bias"}


def renamed(text):
    return re.sub(r"(?<![\w.\[])[a-z]\b|(?<=\[)[gx](?=\])", lambda match: NEW.get(match[0], match[0]), text)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        ("y ~ normal(a + b*exp(-k*x), s); require k > 0", "mle"),
        ("y ~ normal(a + b*x, s); b ~ normal(0, 0.1)", "mcmc"),
        ("y ~ normal(u[g] + b*x, s); u[g] ~ normal(a, k)", "mle"),
        ("y ~ x + g", "least_squares"),
    ],
)
def test_other_names_give_the_same_numbers(model, method):
    first = th.fit(DATA, model, method=method, seed=1)
    second = th.fit({NEW[name]: DATA[name] for name in reversed(DATA)}, renamed(model), method=method, seed=1)
    assert second.params == {renamed(name).replace("[g[", "[Lab["): x for name, x in first.params.items()}
    assert list(second.se.values()) == list(first.se.values())


@pytest.mark.parametrize(("b", "c", "x"), [("b", "c", "x"), ("p", "q", "dose")])
def test_an_error_has_the_names_of_its_own_model(b, c, x):
    with pytest.raises(th.ModelError, match=f"cannot identify {b} and {c} separately"):
        th.fit({"y": Y, x: X}, f"y ~ normal({b}*{x} + {c}*{x}, s)")
    with pytest.raises(th.DataError, match=f"'{x}'"):
        th.fit({x: X - 1}, f"{x} ~ gamma")


@pytest.mark.parametrize("value", [0.5, 2, 3.5])
def test_other_constants_give_their_own_answers(value):
    assert th.fit(Y, "normal(m, s)", fixed={"m": value}).params["s"] == pytest.approx(np.mean((Y - value) ** 2) ** 0.5)
    bounded = th.fit(Y, f"normal(m, 1); require m >= {value}")
    assert bounded.params["m"] == pytest.approx(max(Y.mean(), value), abs=1e-4)
    mode = th.fit(Y, "normal(m, 1)", priors={"m": f"normal(0, {value})"}, method="map")
    assert mode.params["m"] == pytest.approx(Y.sum() / (len(Y) + value**-2))


@pytest.mark.parametrize("levels", [2, 5, 16, 17, 20])
def test_a_factor_of_any_size_gives_the_regression_of_each_level(levels):
    """Beyond 16 levels it is held as codes, and not as a matrix."""
    rng, codes = np.random.default_rng(levels), np.arange(200) % levels
    x, y = rng.normal(size=(2, 200))
    fit = th.fit({"y": y, "x": x, "g": [f"g{i:02}" for i in codes]}, "y ~ g*x", method="least_squares")
    design = np.hstack([np.eye(levels)[codes], np.eye(levels)[codes] * x[:, None]])
    found, squares, *_ = np.linalg.lstsq(design, y)
    variances = np.diag(np.linalg.inv(design.T @ design)) * squares / (200 - 2 * levels)
    last = f"g{levels - 1:02}"
    assert fit.params[f"coef[g[T.{last}]:x]"] == pytest.approx(found[-1] - found[levels])
    assert fit.se[f"coef[g[T.{last}]]"] == pytest.approx(np.sqrt(variances[0] + variances[levels - 1]))
    line = stats.linregress(x[codes == levels - 1], y[codes == levels - 1])
    assert fit.predict({"g": [last], "x": [2]})["estimate"][0] == pytest.approx(line.intercept + 2 * line.slope)
