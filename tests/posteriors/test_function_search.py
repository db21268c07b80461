"""What `sample` does far from the start: it finds other modes, and tells a harmless overflow from a harmful one."""

import math

import numpy as np
import pytest

import thetahat as th


def overflowing(mean, sd):
    """Return a normal log-density that overflows once its first coordinate passes 709.8."""

    def log_density(x):
        math.exp(x[0])
        return -0.5 * ((x[0] - mean) / sd) ** 2 - 0.5 * x[1:] @ x[1:]

    return log_density


@pytest.mark.parametrize(
    ("mean", "sd", "size", "options"),
    [
        (700, 100, 1, {}),
        (680, 10, 4, {}),
        (800, 10, 2, {}),
        (700, 100, 2, {"sampler": "metropolis"}),
        (700, 100, 2, {"sampler": "nuts", "draws": 100}),
        (700, 100, 2, {"bounds": {"x0": (0, None)}}),
    ],
)
def test_an_overflow_in_the_bulk_is_raised(mean, sd, size, options):
    with pytest.raises(OverflowError, match=r"begins at \[709\.78"):
        th.sample(overflowing(mean, sd), [600.0] + [0.0] * (size - 1), seed=1, **options)


@pytest.mark.parametrize("size", [1, 4])
def test_an_overflow_seven_widths_out_is_zero_density(size):
    fit = th.sample(overflowing(0, 100), np.zeros(size), seed=1)
    assert fit.params["x0"] == pytest.approx(0, abs=4 * fit.diagnostics["mcse"]["x0"])


@pytest.mark.parametrize(("size", "width", "seed"), [(2, 0.2, 0), (5, 0.3, 1), (5, 0.3, 2), (5, 0.5, 3), (8, 0.6, 4)])
def test_a_narrower_mode_nine_widths_away_gets_its_weight(size, width, seed):
    rng = np.random.default_rng(seed)
    direction, weight, shape = rng.normal(size=size), rng.uniform(0.2, 0.8), np.eye(size) + np.triu(np.ones(size), 1)
    centre = 9 * direction / np.linalg.norm(direction)

    def log_density(x):
        z = shape @ x
        narrow = math.log(weight / width**size) - 0.5 * (z - centre) @ (z - centre) / width**2
        return np.logaddexp(math.log(1 - weight) - 0.5 * z @ z, narrow)

    draws = np.stack(list(th.sample(log_density, np.zeros(size), seed=seed).draws.values()), -1)
    # Four standard errors of a share, from the least effective size that passes.
    assert (draws @ shape.T @ centre > 50).mean() == pytest.approx(weight, abs=0.1)
