"""Choose the back end by the size of the job. Nothing else enters the choice, so a seed always gives one result."""

from __future__ import annotations

from thetahat.algebra.axes import is_compiled, is_in_lanes
from thetahat.algebra.expr import Expr, Values
from thetahat.algebra.piecewise import row_cost
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.kernel.base import Kernel, Native, widths
from thetahat.kernel.numpy_kernel import NumpyKernel

BACKENDS = ("auto", "numpy", "numba", "gpu")
# NumPy visits this many rows in about the time that the compiler takes to load.
_WORTH_COMPILING = 4e6


def make_kernel(scalar: Expr, unknowns: tuple[Expr, ...], values: Values, work: float, backend: str = "auto") -> Kernel:
    """`work` is the number of rows that the job is expected to visit."""
    if backend not in BACKENDS:
        raise ModelError(unknown("backend", backend, BACKENDS))
    if backend == "gpu":
        from thetahat.kernel.cuda.kernel import CudaKernel

        return CudaKernel(scalar, unknowns, values)
    pays = work * row_cost(scalar) > _WORTH_COMPILING or is_compiled(scalar)
    # A compiled kernel hands a solver one point at a time, where NumPy's hands it all of them.
    pays &= not is_in_lanes(scalar)
    if backend == "numba" or (backend == "auto" and pays):
        from thetahat.kernel.compiled.kernel import CompiledKernel, can_compile

        if can_compile(scalar, unknowns):
            return CompiledKernel(scalar, unknowns, values)
    return NumpyKernel(scalar, unknowns, values)


def make_sequential(scalar: Expr, unknowns: tuple[Expr, ...], values: Values, backend: str = "auto") -> Kernel:
    """For samplers that take one point at a time. They stay on the CPU, since every step would wait for a launch."""
    return make_kernel(scalar, unknowns, values, 0, "numba" if backend in ("auto", "gpu") else backend)


def make_native(
    scalar: Expr, unknowns: tuple[Expr, ...], values: Values, backend: str = "auto", series: Array | None = None
) -> Native:
    """The first series, or the one whose index `series` holds."""
    from thetahat.kernel.compiled.callback import callback_native
    from thetahat.kernel.compiled.kernel import CompiledKernel

    if series is not None:
        values = {leaf: value[series] if len(value) > 1 else value for leaf, value in values.items()}
    kernel = make_sequential(scalar, unknowns, values, backend)
    dimension = sum(widths(unknowns, values))
    return kernel.native() if isinstance(kernel, CompiledKernel) else callback_native(kernel, dimension)
