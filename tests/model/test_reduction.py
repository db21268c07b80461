"""A normal model with group effects visits its cells and not its rows, and loses nothing by it."""

import numpy as np
import pytest
from scipy import stats

from thetahat.algebra.evaluate import evaluate
from thetahat.api.request import Request
from thetahat.model.likelihood.assembly import log_likelihood

RNG = np.random.default_rng(0)
# Level 0 has one row, and in level 1 the slope's column is constant.
G = np.concatenate([[0], RNG.integers(1, 12, 599)])
X = np.where(G == 1, 2.0, RNG.normal(size=600))
H, Z, SE, COUNT = RNG.integers(3, size=600), 1e6 + RNG.normal(size=600), RNG.uniform(1, 2, 600), RNG.integers(1, 4, 600)
Y = np.exp(RNG.normal(size=600))
DATA = {"g": G, "h": H, "x": X, "z": Z, "se": SE, "count": COUNT, "y": Y}
EFFECTS = "u[g] ~ normal(0, 1); v[g] ~ normal(0, 1); w[h] ~ normal(0, 1)"

MEANS = {
    "u[g] + v[g]": (12, lambda p: p["u"][G] + p["v"][G]),
    "a + u[g] + b*z + x*v[g]": (24, lambda p: p["a"] + p["u"][G] + p["b"] * Z + X * p["v"][G]),
    "exp(a*u[g])*x - 3*x^2 + b*z + v[g]/se": (
        24,
        lambda p: np.exp(p["a"] * p["u"][G]) * X - 3 * X**2 + p["b"] * Z + p["v"][G] / SE,
    ),
    "u[g]*v[g] + w[h] + a*x": (34, lambda p: p["u"][G] * p["v"][G] + p["w"][H] + p["a"] * X),
    "exp(u[g]*x) + v[g]": (600, lambda p: np.exp(p["u"][G] * X) + p["v"][G]),
}


@pytest.mark.parametrize("mean", MEANS)
@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_likelihood_is_the_sum_over_rows(mean, family, weighted):
    effects = [line for line in EFFECTS.split("; ") if line[:4] in mean]
    text = "; ".join([f"y ~ {family}({mean}, s{'*se' * weighted})", *effects])
    model = Request.of(text, {"counts": "count"} if weighted else {}).bind(DATA)
    point = np.random.default_rng(1).uniform(0.1, 1, len(model.names))
    p = {each.name: point[model.slices[each.symbol]] for each in model.spec.parameters}
    if "b" in p:
        p["b"] *= 1e-6
    (rows, centre), sd = MEANS[mean], p["s"] * (SE if weighted else 1)
    law = stats.norm(centre(p), sd) if family == "normal" else stats.lognorm(sd, scale=np.exp(centre(p)))
    found = log_likelihood(model)
    value = evaluate(found.expr, {**found.values, **model.at(point[None, None])})
    assert value.item() == pytest.approx((law.logpdf(Y) * (COUNT if weighted else 1)).sum(), rel=1e-11)
    assert found.cost == 1 + rows
