"""The cost of one step, which no public call shows by itself."""

from functools import partial

import numpy as np
from timing import case, milliseconds
from workloads import workload

from thetahat.api.request import Request
from thetahat.estimators.methods.map import MAP
from thetahat.estimators.strategies import SEARCH


def step_time(name, n, backend, points):
    data, text = workload(name, n=n)
    request = Request.of(text, {"backend": backend})
    target = MAP.target(request.bind(data), request.options, SEARCH)
    around = target.proposer.starts[:, :1] + target.proposer.spread * np.random.default_rng(0).normal(
        0, 0.1, (points, target.dimension)
    )
    return milliseconds(lambda: [target.kernel.value_and_gradient(around) for _ in range(10)]) / 10


def growth(name):
    return step_time(name, 10**7, "numba", 1000), step_time(name, 10**3, "numba", 1000)


for name in ("B1", "B2"):
    case(f"{name}: 1,000 steps at n = 1e7", "the same at n = 1e3", 0.8)(partial(growth, name))


@case("GEV value and gradient, 100,000 rows, compiled", "the NumPy back end", 4)
def compiled():
    return step_time("B3", 100_000, "numba", 1), step_time("B3", 100_000, "numpy", 1)
