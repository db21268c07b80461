"""Hold a fit to a log-likelihood that is written without thetahat."""

import numpy as np
import pytest
from latent.kernels import newton


def assert_maximum(loglik, fit, names, status="ok"):
    value, step, se = newton(loglik, fit, names)
    assert (fit.status, fit.loglik) == (status, pytest.approx(value, abs=1e-5))
    assert np.abs(step).max() < 0.01
    assert [fit.se[name] for name in names] == pytest.approx(se, rel=0.02)


def assert_mean(fit, name, expected):
    assert fit.params[name] == pytest.approx(expected, abs=4 * fit.diagnostics["mcse"][name])


def assert_share(found, expected, count):
    """Within four binomial errors."""
    assert (np.abs(found - expected) <= 4 * np.sqrt(np.multiply(expected, 1 - np.array(expected)) / count)).all()
