"""The compiled version of each elementwise operation: our own vector code, or else SciPy's, lane by lane."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra import expr as ops
from thetahat.algebra import functions
from thetahat.algebra.expr import Op
from thetahat.algebra.piecewise import Piecewise
from thetahat.arrays import Array
from thetahat.kernel.compiled import machine, maths
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, SHORT, Value, Variable
from thetahat.kernel.compiled.data import Data
from thetahat.kernel.compiled.frame import Frame, Rows
from thetahat.kernel.compiled.piecewise import call_routine, print_routine
from thetahat.kernel.compiled.special import VECTOR_VERSIONS
from thetahat.threads import made_once


def _arithmetic(instruction: str) -> Callable[..., Value]:
    # The one liberty taken: a product and the sum after it may share a rounding.
    return lambda a, b: a.code.binary(f"{instruction} contract", a, b)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x: x.code.intrinsic(name, x)


def minimum(a: Value, b: Value) -> Value:
    """NaN if either is, as in NumPy."""
    return a.differs(a).select(a, (a < b).select(a, b))


PRIMITIVES: dict[Op, Callable[..., Value]] = {
    ops.add: _arithmetic("fadd"),
    ops.subtract: _arithmetic("fsub"),
    ops.multiply: _arithmetic("fmul"),
    ops.divide: lambda a, b: a / b,
    ops.negative: lambda x: -x,
    ops.absolute: abs,
    ops.sqrt: _intrinsic("sqrt"),
    ops.power: maths.power,
    ops.exp: maths.exp,
    ops.log: maths.log,
    ops.log1p: maths.log1p,
    ops.softplus: maths.softplus,
    ops.minimum: minimum,
    ops.maximum: lambda a, b: a.differs(a).select(a, (a > b).select(a, b)),
    ops.less: lambda a, b: (a < b).select(1, 0),
    ops.less_equal: lambda a, b: (a <= b).select(1, 0),
    ops.equal: lambda a, b: a.equals(b).select(1, 0),
    ops.both: lambda a, b: (a.differs(0) & b.differs(0)).select(1, 0),
    ops.either: lambda a, b: (a.differs(0) | b.differs(0)).select(1, 0),
    ops.where: lambda condition, yes, no: condition.differs(0).select(yes, no),
    functions.expm1: maths.expm1,
    functions.sin: maths.sin,
    functions.cos: maths.cos,
    functions.tanh: maths.tanh,
    functions.tan: _intrinsic("tan"),
    functions.arctan: _intrinsic("atan"),
    functions.floor: _intrinsic("floor"),
}


@cache
def scipy_address(op: Op) -> int | None:
    """The C function on doubles behind an operation that is a ufunc of `scipy.special`, if SciPy exports one."""
    ufunc: Any = op.numpy
    if not any(ufunc is function for function in vars(special).values() if isinstance(function, np.ufunc)):
        return None
    from scipy.special import cython_special

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    signature = f"double ({'double, ' * ufunc.nin}int __pyx_skip_dispatch)".encode()
    for name, capsule in cython_special.__pyx_capi__.items():
        # Cython numbers the versions of a function that takes several types.
        if name.removeprefix("__pyx_fuse_").lstrip("0123456789_") == ufunc.__name__ and name_of(capsule) == signature:
            return int(open_capsule(capsule, signature))
    return None


def _address(_: Data, op: Op) -> int | None:
    return scipy_address(op)


def call_scipy(function: Value, args: list[Value], wanted: Value | None = None) -> Value:
    """Call a C function of `scipy.special` for the wanted lanes, or for all, one at a time."""
    code = function.code
    if max(arg.lanes for arg in args) == 1:
        return code.call(function.name, REAL, 1, *args, code.literal(0, SHORT))
    flags, *spilled = map(Variable, code.alike(1 if wanted is None else wanted.select(1, 0), *args))
    for lane in code.each(flags.get().lanes):
        with code.when(flags.pointer.load(lane).differs(0)):
            spilled[0].pointer.store(call_scipy(function, [each.pointer.load(lane) for each in spilled]), lane)
    return spilled[0].get()


def _special(op: Op, args: list[Value], wanted: Value, function: Value) -> Value:
    """Our vector version where there is one and it vouches for the lane, and otherwise SciPy's `function`."""
    if op.numpy not in VECTOR_VERSIONS:
        return call_scipy(function, args, wanted)
    value, usual = VECTOR_VERSIONS[op.numpy](*args)
    unusual = wanted & (usual ^ 1)
    return maths.unless(unusual, value, lambda: call_scipy(function, args, unusual))


@made_once
def _routine(op: Piecewise) -> tuple[Array, Any] | None:
    """The addresses of its machine code and of SciPy's functions that that calls, and the owner of the code."""
    called: dict[Op, int] = {}

    def printed(step: Op, args: list[Value], wanted: Value, table: Value) -> Value:
        if step in PRIMITIVES:
            return PRIMITIVES[step](*args)
        return _special(step, args, wanted, table.load(called.setdefault(step, len(called) + 1), kind=POINTER))

    source = print_routine(op, PRIMITIVES.__contains__, printed)
    if not all(map(scipy_address, called)):
        return None
    engine = machine.load(source)
    return np.array([engine.get_function_address("run"), *map(scipy_address, called)], np.int64), engine


def has_routine(op: Op) -> bool:
    return isinstance(op, Piecewise) and _routine(op) is not None


def _table(_: Data, op: Piecewise) -> Array | None:
    return routine[0] if (routine := _routine(op)) else None


def apply(frame: Frame, op: Op, args: list[Value], rows: Rows | None = None) -> Value:
    """`op` on scalars, or on the vectors of one turn of a loop."""
    if op in PRIMITIVES:
        return PRIMITIVES[op](*args)
    code, lanes = frame.code, max(arg.lanes for arg in args)
    count = code.literal(1, INTEGER) if rows is None else code.intrinsic("smin", rows.left, lanes)
    if isinstance(op, Piecewise):
        return call_routine(frame.pointer(_table, op), args, count)
    function = frame.pointer(_address, op)
    if rows is None or lanes == 1:
        return call_scipy(function, args)
    return _special(op, args, rows.mask(code.literal(1, INTEGER, lanes), 0).equals(1), function)
