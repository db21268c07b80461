"""What only the compiled back end does: native calls, guards on memory, and new operations."""

import ctypes
import gc
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from algebra.graphs import INDEX, MATRIX, ROWS, UNKNOWNS, X, make_graph, make_values

from thetahat.algebra.axes import AxisOp, gather, length, matvec, sum_over
from thetahat.algebra.expr import Op, data, exp, node, softplus, symbol
from thetahat.kernel.compiled import kernel as compiled
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Pass
from thetahat.kernel.compiled.callback import callback_native
from thetahat.kernel.compiled.calling import call_native
from thetahat.kernel.compiled.code import Variable
from thetahat.kernel.compiled.jit import cached
from thetahat.kernel.compiled.kernel import CompiledKernel, can_compile
from thetahat.kernel.compiled.printer import print_module
from thetahat.kernel.numpy_kernel import NumpyKernel

a, u, _, c = UNKNOWNS


@cached("float64(int64, float64[::1], float64[::1], float64[::1], int64[::1], float64[::1])")
def from_numba(address, point, gradient, reals, integers, work):
    return call_native(address, point, gradient, reals, integers, work)


def call(native, point):
    gradient = np.empty_like(point)
    work = np.full(native.work_size, np.nan)
    return from_numba(native.address, point, gradient, native.reals, native.integers, work), gradient


@pytest.mark.parametrize("wrap", [lambda kernel: kernel.native(), lambda kernel: callback_native(kernel, 10)])
def test_a_native_function_is_its_series_and_outlives_its_kernel(wrap):
    scalar, values, points, expected = make_graph(1, series=3)
    native = wrap(CompiledKernel(scalar, UNKNOWNS, values).select(np.array([2])))
    compiled._program.cache_clear()
    gc.collect()
    value, gradient = call(native, points[2, 0])
    assert value == pytest.approx(expected[2, 0])
    np.testing.assert_allclose(gradient, NumpyKernel(scalar, UNKNOWNS, values).value_and_gradient(points)[1][2, 0])


@pytest.mark.parametrize("seed", range(6))
def test_native_code_stays_inside_its_arrays_however_they_are_aligned(seed):
    scalar, values, points, expected = make_graph(seed, rows=64, levels=33)
    native = CompiledKernel(scalar, UNKNOWNS, values).native()
    function = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 5)(native.address)
    for margin in range(64, 72):
        gradient, work = (np.full(size + 2 * margin, np.nan) for size in (points.size, native.work_size))
        arrays = points, gradient[margin:], native.reals, native.integers, work[margin:]
        assert function(*[array.ctypes.data for array in arrays]) == pytest.approx(expected.item())
        assert np.isfinite(gradient[margin:-margin]).all()
        assert np.isnan([(array[:margin], array[-margin:]) for array in (gradient, work)]).all()


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()])
def test_a_callback_hands_back_its_exception(error):
    class Failing:
        calls = 0

        def value_and_gradient(self, points):
            self.calls += 1
            raise error

    kernel = Failing()
    native = callback_native(kernel, 1)
    assert np.isnan([call(native, np.ones(1))[0] for _ in range(3)]).all()
    with pytest.raises(type(error)) as caught:
        native.owner.raise_pending()
    assert caught.value is error
    assert kernel.calls == 1
    native.owner.raise_pending()


@cached("float64(int64, int64, float64[::1], float64[::1], float64[::1], int64[::1], float64[::1])")
def one_then_another(first, second, point, gradient, reals, integers, work):
    call_native(first, point, gradient, reals, integers, work)
    return call_native(second, point, gradient, reals, integers, work)


def test_ctrl_c_between_callbacks_is_not_lost():
    native = callback_native(NumpyKernel(exp(a), (a,), {}), 1)
    press_ctrl_c = ctypes.cast(ctypes.pythonapi.PyErr_SetInterrupt, ctypes.c_void_p).value
    arrays = np.ones(1), np.ones(1), native.reals, native.integers, np.empty(native.work_size)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert np.isnan(one_then_another(press_ctrl_c, native.address, *arrays))
    finally:
        signal.signal(signal.SIGINT, previous)
    with pytest.raises(KeyboardInterrupt):
        native.owner.raise_pending()
    assert call(native, np.zeros(1))[0] == 1


def test_threads_share_a_kernel():
    scalar, values, points, _ = make_graph(2, points=200, rows=500)
    kernel = CompiledKernel(scalar, UNKNOWNS, values)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(kernel.value, [points] * 8))
    np.testing.assert_array_equal(found, [kernel.value(points)] * 8)


def test_the_source_depends_on_structure_alone():
    def source(name, number):
        unknown = symbol(name)
        return print_module((sum_over(name, exp(number + unknown * data(name, name))),), (unknown,))[0]

    assert source("height", 2.5) == source('"; ret', -7)


def test_wrong_shapes_and_indices_never_reach_machine_code():
    values = make_values(np.random.default_rng(0), series=3)
    scalar = sum_over(ROWS, exp(gather(u, INDEX) + matvec(c, MATRIX) + X))
    for shape in (2, 1, 8), (3, 1, 7):
        with pytest.raises(ValueError, match="points have shape"):
            CompiledKernel(scalar, (u, c), values).value(np.ones(shape))
    for change in {INDEX: values[INDEX] + 1}, {MATRIX: values[MATRIX][:, :2]}, {X: values[X][:, :, :30]}:
        with pytest.raises((IndexError, ValueError)):
            CompiledKernel(scalar, (u, c), values | change).value(np.ones((3, 1, 8)))


def test_a_design_matrix_is_copied_once():
    values = make_values(np.random.default_rng(0), rows=20_001, coefficients=50)
    kernel = CompiledKernel(sum_over(ROWS, softplus(matvec(c, MATRIX))), (c,), values)
    tracemalloc.start()
    kernel.value(np.ones((1, 1, 50)))
    kernel.value_and_gradient(np.ones((1, 1, 50)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * values[MATRIX].nbytes


def test_only_operations_that_the_unknowns_enter_need_a_compiled_version():
    python_only = Op("python_only", lambda x: x**3, lambda _, x: (3 * x * x,))
    assert can_compile(sum_over(ROWS, exp(a * python_only(X))), (a,))
    assert not can_compile(python_only(a), (a,))
    assert not can_compile(Op("outer", None, lambda _, x: (python_only(x),), exp)(a), (a,))


def test_a_new_row_input_is_one_entry(monkeypatch):
    def write(frame, expr):
        total, result = Variable(frame.code.literal(0)), frame.result(expr)
        for i in frame.code.each(frame.length(expr.axis)):
            total.add(frame.array(expr.args[0]).load(i))
            result.store(total.get(), i)

    op = AxisOp("running_total", lambda x: np.cumsum(x, -1))
    monkeypatch.setitem(AXIS_OPS, op, Pass(write))
    x = np.linspace(0, 1, 50).reshape(1, 1, -1)
    scalar = sum_over(ROWS, node(op, (exp(a * X),), ROWS) * X)
    value = CompiledKernel(scalar, (a,), {X: x, length(ROWS): np.array(50.0)}).value(np.full((1, 1, 1), 0.5))
    assert value.item() == pytest.approx(np.cumsum(np.exp(0.5 * x)) @ x.ravel())


def test_a_kernel_does_not_import_numba():
    script = """
import sys, numpy
from thetahat.algebra.expr import exp, symbol
from thetahat.kernel.compiled.kernel import CompiledKernel
assert CompiledKernel(exp(symbol("a")), (symbol("a"),), {}).value(numpy.zeros((1, 1, 1))) == 1
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
