"""Profile intervals that run to infinity, or to the end of floating point."""

import numpy as np
import pytest

import thetahat as th
from thetahat.output.numbers import rounded


def test_a_mean_near_a_unit_root_notes_the_values_beyond_infinity():
    # Fieller's set has two rays if a unit root fits and some mean does not.
    y = np.cumsum(np.random.default_rng(0).normal(0.3, 1, 60))
    fit, means = th.fit({"y": y}, "y ~ normal(m + phi*(lag(y) - m), s)"), np.append(np.linspace(-50, 50, 201), 1e6)
    u, v = y[:-1] - means[:, None], y[1:] - means[:, None]
    squares = np.vecdot(v, v) - np.vecdot(u, v) ** 2 / np.vecdot(u, u)
    fits = 59 * np.log(squares / 59 / fit.params["s"] ** 2) < 3.84
    assert fits[-1] and not fits.all()
    for found in (fit.interval("m"), fit.interval("2*m + 1")):
        assert np.isinf([*found]).sum() == 1
        assert "other sign" in found.notes[0]


def test_an_end_that_overflow_has_stopped_is_flagged():
    rows = {
        "low": [2.127157e7, 1.701726e7, 0, 1.0183e7],
        "high": [np.inf, np.inf, 8.172685e5, 1.355123e7],
        "n": [1791, 911, 2, 1],
    }
    # At 8.5e211, where the scale overflows, the exact profile has fallen by only 1.78.
    found = th.fit(rows, "between(low, high) ~ gamma(shape=shape, scale=scale)", counts="n").quantile(0.1)
    assert found.upper > 1e213 or "could not be followed" in found.notes[0]


@pytest.mark.parametrize(
    ("estimate", "end", "text"), [(2.4e-14, 0.0227610605, "0.02276"), (8.0, 21795760.49, "2.180e+07")]
)
def test_an_end_that_dwarfs_its_estimate_has_few_digits(estimate, end, text):
    assert rounded([end], [estimate], [estimate / 10]) == [text]
