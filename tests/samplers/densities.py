"""Compiled densities that NUTS can sample with no model, and a check of its draws."""

import ctypes
import math
from functools import cache
from types import SimpleNamespace

import numba
import numpy as np
from numba import types

from thetahat.diagnostics import diagnose
from thetahat.kernel.base import Native
from thetahat.target.base import Posterior, Proposer

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


@cache
def compiled(function):
    reals = types.CPointer(types.float64)
    signature = types.float64(reals, reals, reals, types.CPointer(types.int64), reals)
    return numba.cfunc(signature, error_model="numpy")(function)


def target_of(function, dimension, data=(), start=0.0, spread=1.0):
    """`function` has the arguments of a `Native`; its integers are the dimension and the length of the data."""
    code = compiled(function)
    native = Native(code.address, np.array(data, float), np.array([dimension, len(data)], np.int64), 0, code)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 5)(code.address)
    gradient = np.empty(dimension)
    rest = gradient.ctypes.data, native.reals.ctypes.data, native.integers.ctypes.data, None
    kernel = SimpleNamespace(value=lambda x: np.array([[call(p.ctypes.data, *rest) for p in x[0]]]), keep=gradient)
    starts, spreads = np.full((1, 1, dimension), start), np.full((1, dimension), spread)
    return Posterior(kernel, None, ("x",) * dimension, Proposer.around(starts, spreads), native=lambda: native)


def assert_quantiles(draws, quantiles, least_ess=400):
    below = diagnose(draws <= np.reshape(quantiles, (-1, 1, 1)))
    np.testing.assert_array_less(np.abs(below.mean - LEVELS), 4.5 * below.mcse_mean)
    assert diagnose(draws).ess_bulk > least_ess


def normal(x, gradient, data, sizes, _):
    size, total = sizes[0], 0.0
    for i in range(size):
        gradient[i] = 0.0
        for j in range(size):
            gradient[i] -= data[size + i * size + j] * (x[j] - data[j])
        total += gradient[i] * (x[i] - data[i]) / 2
    return total


def normal_target(mean, covariance, **options):
    return target_of(normal, len(mean), [*mean, *np.linalg.inv(covariance).ravel()], **options)


def rotated(dimension, condition):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    return axes * np.geomspace(1, condition, dimension) @ axes.T


def bounded(x, gradient, data, sizes, _):
    gradient[0], gradient[1], gradient[2] = -x[0], 0.0, -1.0
    if abs(x[1]) > 1:
        return math.nan
    return -math.inf if min(x[0], x[2]) < 0 else -(x[0] ** 2) / 2 - x[2]


def student(x, gradient, data, sizes, _):
    total = 0.0
    for i in range(sizes[0]):
        gradient[i] = -(data[0] + 1) * x[i] / (data[0] + x[i] ** 2)
        total -= (data[0] + 1) / 2 * math.log1p(x[i] ** 2 / data[0])
    return total
