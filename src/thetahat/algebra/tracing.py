"""Turn a Python function into an expression, by calling it on stand-ins that record its NumPy arithmetic.

A stand-in has no value, so the function cannot branch on one. Anything that is not understood ends the attempt.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from thetahat.algebra import expr as ops
from thetahat.algebra import library
from thetahat.algebra.expr import CONSTANT, ONE, ZERO, Expr, as_number, equal, exp, log, log1p, where
from thetahat.algebra.functions import logaddexp, xlogy
from thetahat.algebra.special import lgamma, log_ndtr

_TESTS = ops.less, ops.less_equal, equal, ops.both, ops.either
_MOST_STEPS = 2000  # A function that takes more, as a loop over time steps does, is quicker called than compiled.


def _of_tests(function: Callable[..., Expr]) -> Callable[..., Expr | None]:
    return lambda *args: function(*args) if all(x.op in _TESTS or x in (ZERO, ONE) for x in args) else None


def _not(x: Expr) -> Expr:
    return equal(x, 0)


# NumPy's truth values add as `or` does.
_RULES: dict[Any, Callable[..., Expr | None]] = {
    np.add: lambda a, b: a | b if a.op in _TESTS and b.op in _TESTS else a + b,
    np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv, np.negative: operator.neg,
    np.positive: lambda x: x, np.power: operator.pow, np.float_power: operator.pow, np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x, np.exp2: lambda x: 2**x, np.absolute: ops.absolute, np.fabs: ops.absolute,
    np.minimum: ops.minimum, np.maximum: ops.maximum, np.logaddexp: logaddexp,
    np.deg2rad: lambda x: x * (math.pi / 180), np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi), np.degrees: lambda x: x * (180 / math.pi),
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.equal: equal, np.not_equal: lambda a, b: _not(equal(a, b)),
    np.logical_and: ops.both, np.logical_or: ops.either, np.logical_not: _not,
    np.bitwise_and: _of_tests(ops.both), np.bitwise_or: _of_tests(ops.either), np.invert: _of_tests(_not),
    np.remainder: library.FUNCTIONS["mod"][0], np.isfinite: lambda x: ops.absolute(x) < math.inf,
    np.heaviside: lambda x, middle: where(equal(x, 0), middle, x > 0),
    np.where: where, np.clip: lambda x, low, high: ops.minimum(ops.maximum(x, low), high),
    np.zeros_like: lambda _: ZERO, np.ones_like: lambda _: ONE, np.full_like: lambda _, value: value,
    np.copy: lambda x: x, np.real: lambda x: x,
    special.gamma: library.gamma, special.log_ndtr: log_ndtr, special.ndtr: lambda x: exp(log_ndtr(x)),
    special.xlogy: xlogy, special.xlog1py: lambda x, y: where(equal(x, 0), 0, x * log1p(y)),
    special.log_expit: lambda x: log(ops.logistic(x)), special.wrightomega: library.wrightomega,
    special.betaln: lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
}  # fmt: skip
for _module in (np, special):
    for _name in library.FUNCTIONS.keys() & vars(_module).keys():
        if isinstance(_function := getattr(_module, _name), np.ufunc) or _function is np.sinc:
            _RULES.setdefault(_function, library.FUNCTIONS[_name][0])


class _UntraceableError(TypeError):
    pass


class _Trace:
    """It is `spoiled` even if the function catches the error, since it may then go another way than with numbers."""

    def __init__(self) -> None:
        self.steps, self.spoiled = 0, False

    def refuse(self) -> NoReturn:
        self.spoiled = True
        raise _UntraceableError

    def expression(self, value: Any) -> Expr:
        if isinstance(value, _StandIn):
            return value.expr
        is_number = isinstance(value, Real | np.bool_) or (isinstance(value, np.ndarray) and not value.ndim)
        return ops.constant(float(value)) if is_number and np.isrealobj(value) else self.refuse()

    def apply(self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> _StandIn:
        self.steps += 1
        if function not in _RULES or keywords or self.steps > _MOST_STEPS:
            self.refuse()
        try:
            found = _RULES[function](*map(self.expression, args))
        except TypeError:
            self.refuse()
        is_array = any(isinstance(each, _StandIn) and each.is_array for each in args)
        return _StandIn(self, found or self.refuse(), is_array)


class _StandIn(NDArrayOperatorsMixin):
    """A column or a number. As in NumPy, `+=` changes a column for all who hold it, and makes a new number."""

    def __init__(self, trace: _Trace, expr: Expr, is_array: bool) -> None:
        self.trace, self.expr, self.is_array = trace, expr, is_array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> _StandIn:
        (target,) = keywords.pop("out", [None])
        if method != "__call__" or not isinstance(target, _StandIn | None):
            self.trace.refuse()
        found = self.trace.apply(ufunc, args, keywords)
        if target is None or not target.is_array:
            return found
        target.expr = found.expr
        return target

    def __array_function__(self, function: Any, _: Any, args: Sequence[Any], keywords: dict[str, Any]) -> _StandIn:
        if keywords.get("dtype", float) in (float, np.float64):
            keywords = {name: value for name, value in keywords.items() if name != "dtype"}
        if function is np.polyval and isinstance(args[0], list | tuple | np.ndarray):
            total: Any = 0 * args[1]
            for coefficient in args[0]:
                total = total * args[1] + coefficient
            return total
        return self.trace.apply(function, args, keywords)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        self.trace.refuse()

    __array__ = __bool__ = __float__ = __int__ = __complex__ = __len__ = __iter__ = __round__ = _refuse
    __getitem__ = __setitem__ = __format__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.trace.refuse()


def traced(function: Callable[..., Any], args: Sequence[Expr]) -> Expr | None:
    """Return what the function computes from these arguments, or None if it must be called on numbers."""
    trace = _Trace()
    given = [as_number(x) if x.op is CONSTANT else _StandIn(trace, x, bool(x.axis)) for x in args]
    # A fault of the function's own shows again when it is called on numbers.
    with suppress(Exception), np.errstate(all="ignore"):
        found = trace.expression(function(*given))
        return None if trace.spoiled else found
    return None
