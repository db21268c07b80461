"""The special functions of model text: values and slopes against mpmath, on NumPy and compiled."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import thetahat as th
from thetahat.algebra.expr import ZERO, symbol
from thetahat.algebra.library import FUNCTIONS
from thetahat.kernel.compiled.kernel import CompiledKernel
from thetahat.kernel.numpy_kernel import NumpyKernel


def voigt(x, sigma, gamma):
    z = (x + 1j * abs(gamma)) / (abs(sigma) * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (abs(sigma) * mp.sqrt(2 * mp.pi))


def slope_of(function, point, place):
    unit = abs(point[place]) or 1
    return float(
        mp.diff(lambda h: function(*(mp.mpf(x) + (i == place) * h * unit for i, x in enumerate(point))), 0) / unit
    )


# Each function's truth, and some arguments.
CASES = {
    "sinh": (mp.sinh, [[1e-9], [-3.0]]),
    "cosh": (mp.cosh, [[0.1], [-3.0]]),
    "arcsin": (mp.asin, [[1e-9], [-0.99]]),
    "arccos": (mp.acos, [[0.999], [-0.5]]),
    "arcsinh": (mp.asinh, [[1e-9], [-1e9]]),
    "arccosh": (mp.acosh, [[1.001], [50.0]]),
    "arctanh": (mp.atanh, [[1e-9], [-0.9]]),
    "arctan2": (mp.atan2, [[1.0, 2.0], [-1.0, -2.0], [3.0, -0.1], [-3.0, 0.0]]),
    "erf": (mp.erf, [[1e-3], [-2.0]]),
    "erfc": (mp.erfc, [[9.0], [-1.0]]),
    "sinc": (mp.sincpi, [[0.004], [-2.3]]),
    "lambertw": (lambda x: mp.lambertw(x).real, [[-0.367], [-0.2], [1e-8], [3.0], [1e200]]),
    "j0": (mp.j0, [[0.3], [-7.0]]),
    "j1": (mp.j1, [[1e-5], [-7.0]]),
    "y1": (lambda x: mp.bessely(1, x), [[0.3], [7.0]]),
    "i1": (lambda x: mp.besseli(1, x), [[1e-5], [7.0]]),
    "k0": (lambda x: mp.besselk(0, x), [[0.3], [7.0]]),
    "jv": (mp.besselj, [[2.5, 3.0]]),
    "kv": (mp.besselk, [[1.3, 3.0]]),
    "mod": (lambda x, period: x - period * mp.floor(x / period), [[7.3, 2.0], [-7.3, 2.0]]),
    "voigt": (voigt, [[0.0, 1.0, 0.5], [3.0, -1.0, 0.01], [2.0, 0.04, -1.0], [-90.0, 1.0, 2.0]]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes(name):
    truth, points = CASES[name]
    unknowns = tuple(symbol(f"argument {i}") for i in range(len(points[0])))
    with mp.workdps(40):
        values = [float(truth(*map(mp.mpf, each))) for each in points]
        slopes = [[slope_of(truth, each, i) for i in range(len(each))] for each in points]
    for kernel in (NumpyKernel, CompiledKernel):
        found = kernel(FUNCTIONS[name][0](*unknowns) + ZERO, unknowns, {}).value_and_gradient(np.array([points]))
        assert found[0][0] == pytest.approx(values, rel=1e-11, abs=0)
        assert found[1][0] == pytest.approx(np.array(slopes), rel=1e-8, abs=1e-15)


def test_a_voigt_profile_needs_no_start_and_has_positive_widths():
    x = np.linspace(1540, 1560, 150)
    data = {"x": x, "y": 3e4 * special.voigt_profile(x - 1553, 0.6, 0.4) + np.random.default_rng(1).normal(0, 90, 150)}
    fit = th.fit(data, "y ~ normal(area*voigt(x - centre, sigma, gamma), sd)")
    for name, truth in {"area": 3e4, "centre": 1553, "sigma": 0.6, "gamma": 0.4}.items():
        assert abs(fit.params[name] - truth) < 4 * fit.se[name]


def test_an_unknown_name_suggests_a_python_function_and_only_a_near_spelling():
    data = {"x": [1.0, 2, 3], "y": [1.0, 2, 4]}
    with pytest.raises(th.ModelError, match=r"'planck'\. For a Python function of your own, pass functions="):
        th.fit(data, "y ~ normal(planck(x, T), sd)")
    with pytest.raises(th.ModelError, match="did you mean 'tanh'"):
        th.fit(data, "y ~ normal(tahn(k*x), sd)")
