"""A column that is zero, where a curve has a limit: held to the same data with a dose too small to matter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th

DOSE = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 5)
NEARLY = np.maximum(DOSE, 1e-30)
SHARE = 1 / (1 + (3 / NEARLY) ** 1.3)
NOISE = np.random.default_rng(0).normal(size=len(DOSE))
MODELS = [
    ("normal(bottom + (top - bottom)/(1 + (ec50/x)^hill), sd); require hill > 0", 5 + 90 * SHARE + 3 * NOISE),
    ("normal(top/(1 + (ec50/x)^hill), sd)", 90 * (1 - SHARE) + 3 * NOISE),
    ("normal(top/(1 + (x/ec50)^hill), sd)", 90 * SHARE + 3 * NOISE),
    ("normal(top/(1 + 10^((m - log10(x))*k)), sd)", 90 * SHARE + 3 * NOISE),
    ("normal(top*(k/x)^hill/(1 + (k/x)^hill), sd)", 90 * (1 - SHARE) + 3 * NOISE),
    ("normal(top*x^-hill/(1 + c*x^-hill), sd)", 90 * (1 - SHARE) + 3 * NOISE),
    ("normal(top*exp(a + b*log(x))/(1 + exp(a + b*log(x))), sd)", 90 * (1 - SHARE) + 3 * NOISE),
    ("normal(top*x^hill/(k^hill + x^hill), sd)", 90 * SHARE + 3 * NOISE),
    ("normal(a*x*log(x) + c, sd)", 0.2 * NEARLY * np.log(NEARLY) + NOISE),
    ("normal(r*x*log(k/x), sd)", 0.5 * NEARLY * np.log(80 / NEARLY) + NOISE),
    ("normal(c*exp(-a/x), sd)", 20 * np.exp(-2 / NEARLY) + NOISE),
    ("normal(c*tanh(sqrt(k*x)), sd)", 20 * np.tanh(np.sqrt(0.1 * DOSE)) + NOISE),
    ("binomial(20, logistic(a + b*log(x)))", np.random.default_rng(0).binomial(20, SHARE)),
    ("poisson(c + d*logistic(k*(log(x) - m))); require k > 0", np.random.default_rng(0).poisson(5 + 90 * SHARE)),
]


@pytest.mark.parametrize(("law", "y"), MODELS, ids=[law for law, _ in MODELS])
def test_a_dose_of_zero_gives_the_limit(law, y):
    fit, limit = (th.fit({"x": x, "y": y}, f"y ~ {law}", method="mle") for x in (DOSE, NEARLY))
    assert_allclose(list(fit.params.values()), list(limit.params.values()), rtol=1e-5)
    assert_allclose(list(fit.se.values()), list(limit.se.values()), rtol=1e-3)


@pytest.mark.parametrize("options", [{"method": "least_squares"}, {"method": "map"}, {"sampler": "nuts", "seed": 1}])
def test_every_method_takes_a_dose_of_zero(options):
    data, model = {"x": DOSE, "y": 90 * SHARE + 3 * NOISE}, "y ~ normal(top/(1 + (ec50/x)^hill), sd)"
    fit, reference = th.fit(data, model, **options), th.fit({**data, "x": NEARLY}, model)
    for name in ("top", "ec50", "hill"):
        assert abs(fit.params[name] - reference.params[name]) < reference.se[name] / 2


def test_each_group_of_a_batch_takes_a_dose_of_zero():
    data = {"x": np.tile(DOSE, 2), "y": np.tile(20 * np.exp(-2 / NEARLY) + NOISE, 2), "g": np.repeat([1, 2], len(DOSE))}
    model = "y ~ normal(c*exp(-a/x), sd)"
    alone = th.fit({"x": NEARLY, "y": data["y"][: len(DOSE)]}, model)
    assert_allclose(th.fit(data, model, by="g").params["a"], alone.params["a"], rtol=1e-6)


@pytest.mark.parametrize("law", ["normal(a + b*log(x), sd)", "bernoulli(logistic(a + b*log(x)))"])
def test_a_curve_with_no_limit_that_fits_is_still_refused(law):
    with pytest.raises(th.FitError):
        th.fit({"x": DOSE, "y": np.arange(len(DOSE)) % 2}, f"y ~ {law}")
