"""Checks that every kind of dynamic model goes through."""

import numpy as np

import thetahat as th
from thetahat.api.request import Request
from thetahat.kernel.choice import make_kernel
from thetahat.model.dynamic.conditions import refined_to
from thetahat.model.likelihood.assembly import log_likelihood


def bound(data, text, refinement=0, **options):
    return refined_to(Request.of(text, options).bind(data), refinement)


def solution(text, params, data, refinement=0, **options):
    """The mean of y, with no fit."""
    model = bound({**data, "y": np.arange(1.0, len(next(iter(data.values()))) + 1)}, text, refinement, **options)
    (mean,) = model.evaluate([model.spec.observations[0].law.loc], model.vector(params, "")[None, None])
    return mean.ravel()


def loglik(model, params):
    likelihood = log_likelihood(model)
    kernel = make_kernel(likelihood.expr, model.structure.symbols, likelihood.values, 0, "numpy")
    return kernel.value(model.vector(params, "")[None, None]).item()


def assert_gradient_matches_differences(model, params, rtol=1e-5):
    """On both back ends, which must agree with each other too."""
    likelihood, point = log_likelihood(model), model.vector(params, "")
    steps = np.diag(1e-4 * np.abs(point))
    points = np.concatenate([[point], point + steps, point - steps])[None]
    found = []
    for backend in ("numpy", "numba"):
        kernel = make_kernel(likelihood.expr, model.structure.symbols, likelihood.values, 0, backend)
        (values,), (gradients,) = kernel.value_and_gradient(points)
        np.testing.assert_allclose(kernel.value(points)[0], values, rtol=1e-8)
        differences = np.subtract(*values[1:].reshape(2, -1)) / 2e-4
        np.testing.assert_allclose(gradients[0] * np.abs(point), differences, atol=rtol * np.abs(differences).max())
        found.append(values)
    np.testing.assert_allclose(*found, rtol=1e-8)


def assert_recovers(text, truth, *, method=None, **given):
    """With no start, each estimate lies within four standard errors of the truth: one false alarm in 16,000."""
    options = {name: given[name] for name in given.keys() & {"series"}}
    data = th.simulate(text, truth, seed=1, **given)
    fit = th.fit(data, text, method=method, seed=1, **options)
    assert fit.status == "ok"
    for name, value in truth.items():
        assert abs(fit.params[name] - value) < 4 * fit.se[name] < 4 * abs(value), name
    return fit
