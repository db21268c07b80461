"""The exact Hessian of a model with linear predictors."""

import numpy as np
import pytest
from scipy.special import expit

import thetahat as th
from thetahat.kernel.compiled.gram import weighted_gram


@pytest.mark.parametrize(("width", "rows"), [(1, 512), (5, 100), (7, 1500), (12, 1024), (14, 2049)])
@pytest.mark.parametrize("designs", [1, 3])
def test_cross_products_with_weights_of_either_sign(width, rows, designs):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(designs, width, rows + 9))[..., 4:-5], rng.normal(size=(3, 1, rows))
    np.testing.assert_allclose(weighted_gram(design, weights), (design * weights) @ design.mT, atol=1e-11)


@pytest.mark.parametrize("origin", [0, 1e6])
@pytest.mark.parametrize(("rows", "width"), [(500, 3), (30_000, 60)])
def test_standard_errors_keep_their_digits_far_from_the_origin(rows, width, origin):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(width, rows)).round(2)
    data = {"y": rng.binomial(1, expit(x[0] - x[1]))} | {f"x{j}": column + origin for j, column in enumerate(x)}
    fit = th.fit(data, "y ~ .", family="bernoulli")
    intercept, *slopes = fit.params.values()
    design = np.vstack([np.ones(rows), x])
    p = expit(intercept + origin * sum(slopes) + slopes @ x)
    covariance = np.linalg.inv((design * p * (1 - p)) @ design.T)
    errors = np.sqrt(covariance.diagonal())
    assert np.abs(covariance @ design @ (data["y"] - p) / errors).max() < 1e-5
    np.testing.assert_allclose(list(fit.se.values())[1:], errors[1:], rtol=1e-5)
