"""The local optimiser keeps its lanes apart, and is the same whether machine code or Python drives it."""

import numpy as np
import pytest

import thetahat as th
from thetahat.algebra.expr import data, log, symbol
from thetahat.kernel.choice import make_kernel
from thetahat.optimize import newton

# A curved valley with its maximum of zero at (c, c^2), for each series' c. It is undefined unless u is positive.
U, V, C = symbol("u"), symbol("v"), data("c")
VALLEY = -(log(U / C) ** 2) - 20 * (V - U * U) ** 2
COUNT = 19  # Two full vectors and part of a third.
CENTRES = np.linspace(0.5, 2, COUNT)
STARTS = np.random.default_rng(0).uniform([0.1, -3], [3, 3], (COUNT, 2))


def optimise(backend, starts, series, **options):
    kernel = make_kernel(VALLEY, (U, V), {C: CENTRES[:, None, None]}, 0, backend)
    return newton.optimise_locally(
        kernel, starts, np.eye(2), np.zeros(2, dtype=bool), series=np.asarray(series), **options
    )


def assert_identical(found, expected):
    for name, x in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), x, name)


@pytest.mark.parametrize(("backend", "other_driver"), [("numba", "_from_python"), ("numpy", "_natively")])
def test_each_driver_reaches_the_maximum_and_its_curvature(backend, other_driver, monkeypatch):
    monkeypatch.delattr(newton, other_driver)
    found = optimise(backend, STARTS, range(COUNT))
    assert found.regular.all()
    assert found.point == pytest.approx(np.column_stack([CENTRES, CENTRES**2]), abs=1e-3)
    covariances = [[[c**2 / 2, c**3], [c**3, 2 * c**4 + 1 / 40]] for c in CENTRES]
    assert found.factor @ found.factor.mT == pytest.approx(np.array(covariances), rel=0.02)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("options", [{}, {"updates": 3}, {"goal": 1e3}])
def test_no_result_depends_on_its_neighbours(backend, options):
    together = optimise(backend, STARTS, range(COUNT), **options)
    for i in range(COUNT):
        assert_identical(optimise(backend, STARTS[[i]], [i], **options)[0], together[i])
    order = np.random.default_rng(1).permutation(COUNT)
    assert_identical(optimise(backend, STARTS[order], order, **options), together[order])


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_updated_hessians_lead_to_the_same_maximum_and_a_measured_curvature(backend):
    measured, updated = (optimise(backend, STARTS, range(COUNT), updates=count) for count in (0, 3))
    assert updated.regular.all() and (updated.point != measured.point).any()
    assert updated.point == pytest.approx(np.transpose([CENTRES, CENTRES**2]), abs=1e-6)
    assert updated.factor @ updated.factor.mT == pytest.approx(measured.factor @ measured.factor.mT, rel=0.02)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_start_is_given_up_only_if_its_goal_is_out_of_reach(backend):
    assert optimise(backend, STARTS, range(COUNT), goal=-10).regular.all()
    hopeless = optimise(backend, STARTS, range(COUNT), goal=1e9)
    assert (hopeless.value < -1e-3).any()


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("bad", [-1, np.nan, 1e200])
def test_a_hopeless_start_leaves_its_neighbours_alone(backend, bad):
    spoilt, starts = np.arange(COUNT) % 3 == 0, STARTS.copy()
    starts[spoilt] = bad
    found = optimise(backend, starts, range(COUNT))
    assert not found.regular[spoilt].any()
    assert_identical(found[~spoilt], optimise(backend, STARTS, range(COUNT))[~spoilt])


@pytest.mark.parametrize("text", ["y ~ gev", "y ~ normal(a*x^b, sd)", "y ~ gamma(shape=k, scale=a*x/(b + x))"])
def test_the_back_ends_give_one_fit(text):
    x = np.linspace(1, 20, 60)
    sample = {"x": x, "y": np.random.default_rng(2).gamma(12, x / (4 + x))}
    compiled, driven = (th.fit(sample, text, backend=backend) for backend in ("numba", "numpy"))
    assert compiled.loglik == pytest.approx(driven.loglik, abs=1e-7)
    assert dict(compiled.params) == pytest.approx(dict(driven.params), rel=1e-4)
    assert dict(compiled.se) == pytest.approx(dict(driven.se), rel=1e-3)
