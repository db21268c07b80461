"""The expression graph. Equal expressions are one object, so subexpressions are shared and identity is a cache key.

An expression is a scalar or runs along one named axis, such as the rows or the levels of a group. Its value is an
array of shape (series, points, length), where any of the three may be 1 and broadcasts. Construction never
reorders a sum or expands a product, so the numerics stay as they were written.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, SupportsIndex
from weakref import WeakValueDictionary

import numpy as np

from thetahat.arrays import Array

SCALAR = ""


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An elementwise function. Calling it builds an expression, or one for each element of an event.

    `partials(result, *args)` gives the derivative in each argument, or None where the function is flat in it.
    `definition(*args)` spells the function in simpler ones, for any back end that has no version of its own.
    `shortcut(*args)` may return an equal expression that is cheaper or more stable.
    `complement(*args)`, for the logarithm of a probability p, is that of 1 - p. `inverse` undoes the function.
    """

    name: str
    numpy: Callable[..., Any] | None = None
    partials: Callable[..., tuple[Operand | None, ...]] | None = None
    definition: Callable[..., Expr] | None = None
    shortcut: Callable[..., Expr | None] | None = None
    complement: Callable[..., Expr] | None = None
    inverse: Op | None = None

    def __call__(self, *operands: Operand) -> Expr:
        try:
            return _applied(self, *operands)
        except TypeError:
            if not any(isinstance(each, np.ndarray) and each.dtype == object for each in operands):
                raise
        return np.frompyfunc(self, len(operands), 1)(*(np.asarray(each, dtype=object) for each in operands))

    def rebuild(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        """The node `old` with other arguments."""
        return self(*args)

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A family sent to another process must find the very same functions there, so ours go by name."""
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("thetahat.")]
        homes = (f"{each.__name__}:{name}" for each in modules for name, value in vars(each).items() if value is self)
        return (resolve_name, (home,)) if (home := next(homes, None)) else super().__reduce_ex__(protocol)


class AxisError(ValueError):
    """Values along two different axes were combined."""


class Expr:
    """A node. `varying` says whether it depends on a symbol; anything else is known once the data are."""

    __slots__ = ("__weakref__", "args", "axis", "label", "op", "varying")
    __array_ufunc__ = None

    def __init__(self, op: Op, args: tuple[Expr, ...], axis: str, label: Any) -> None:
        self.op, self.args, self.axis, self.label = op, args, axis, label
        self.varying: bool = op is SYMBOL or any(arg.varying for arg in args)

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.axis, self.label)

    def __add__(self, other: Operand) -> Expr:
        return add(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return add(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return subtract(self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return subtract(other, self)

    def __mul__(self, other: Operand) -> Expr:
        return multiply(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return multiply(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return divide(self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return divide(other, self)

    def __pow__(self, other: Operand) -> Expr:
        return power(self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return power(other, self)

    def __neg__(self) -> Expr:
        return negative(self)

    def __lt__(self, other: Operand) -> Expr:
        return less(self, other)

    def __le__(self, other: Operand) -> Expr:
        return less_equal(self, other)

    def __gt__(self, other: Operand) -> Expr:
        return less(other, self)

    def __ge__(self, other: Operand) -> Expr:
        return less_equal(other, self)

    def __and__(self, other: Operand) -> Expr:
        return both(self, other)

    def __or__(self, other: Operand) -> Expr:
        return either(self, other)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})" if self.args else str(self.label)


Operand = Expr | float
Values = Mapping[Expr, Array]

CONSTANT, DATA, SYMBOL = Op("constant"), Op("data"), Op("symbol")
_nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def node(op: Op, args: tuple[Expr, ...], axis: str, label: Any = None) -> Expr:
    key = (op, args, axis, label)
    found = _nodes.get(key)
    return _nodes.setdefault(key, Expr(op, args, axis, label)) if found is None else found


@lru_cache(maxsize=2**14)
def _applied(op: Op, *operands: Operand) -> Expr:
    """Every fit spells its formulas again, and finds them here."""
    args = tuple(map(as_expr, operands))
    if all(arg.op is CONSTANT for arg in args):
        if op.numpy is None and op.definition is not None:
            return op.definition(*args)
        if op.numpy is not None:
            with np.errstate(all="ignore"):
                return constant(np.asarray(op.numpy(*(np.array([arg.label]) for arg in args))).item())
    if op.shortcut is not None and (simpler := op.shortcut(*args)) is not None:
        return simpler
    axes = {arg.axis for arg in args} - {SCALAR}
    if len(axes) > 1:
        raise AxisError(*sorted(axes))
    return node(op, args, axes.pop() if axes else SCALAR)


def constant(value: float) -> Expr:
    return node(CONSTANT, (), SCALAR, math.nan if math.isnan(value) else float(value) + 0.0)


@lru_cache(maxsize=1024)
def data(name: str, axis: str = SCALAR) -> Expr:
    """A leaf whose value is fixed during a fit."""
    return node(DATA, (), axis, name)


def symbol(name: str, axis: str = SCALAR) -> Expr:
    """A leaf whose value is sought."""
    return node(SYMBOL, (), axis, name)


def as_expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else constant(operand)


def as_number(expr: Expr) -> float:
    """Return a constant as Python would have read it, so that a whole one can count a loop."""
    return int(expr.label) if expr.label.is_integer() and abs(expr.label) < 2**53 else expr.label


ZERO, ONE, INFINITY, MINUS_INFINITY = constant(0), constant(1), constant(math.inf), constant(-math.inf)


def ordered(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """Every node under the roots, arguments first. Nodes where `stop` holds are listed but not entered."""
    listed: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, entered = stack.pop()
        if entered or not expr.args or stop(expr):
            listed.setdefault(expr)
        elif expr not in listed:
            stack.append((expr, True))
            stack.extend((arg, False) for arg in reversed(expr.args))
    return list(listed)


def leaves(roots: Iterable[Expr], kind: Op) -> list[Expr]:
    return list(_leaves(kind, *roots))


@lru_cache(maxsize=4096)
def _leaves(kind: Op, *roots: Expr) -> tuple[Expr, ...]:
    return tuple(expr for expr in ordered(roots) if expr.op is kind)


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    roots = tuple(roots)
    new = dict(replacements)
    for expr in ordered(roots, stop=replacements.__contains__):
        if expr not in new:
            args = tuple(new[arg] for arg in expr.args)
            new[expr] = expr if args == expr.args else expr.op.rebuild(expr, args)
    return tuple(new[root] for root in roots)


def spell_out(roots: Iterable[Expr], supported: Callable[[Expr], bool]) -> tuple[Expr, ...]:
    """Replace each node that a back end does not support by its definition, where it has one."""
    roots = tuple(roots)
    new: dict[Expr, Expr] = {}
    for expr in ordered(roots):
        args = tuple(new[arg] for arg in expr.args)
        if expr.op.definition is not None and not supported(expr):
            (new[expr],) = spell_out([expr.op.definition(*args)], supported)
        else:
            new[expr] = expr if args == expr.args else node(expr.op, args, expr.axis, expr.label)
    return tuple(new[root] for root in roots)


def _add(a: Expr, b: Expr) -> Expr | None:
    if b.op is negative:
        return a - b.args[0]
    return b if a is ZERO else a if b is ZERO else None


def _subtract(a: Expr, b: Expr) -> Expr | None:
    if b.op is negative:
        return a + b.args[0]
    return -b if a is ZERO else a if b is ZERO else None


def _multiply(a: Expr, b: Expr) -> Expr | None:
    for factor, other in ((a, b), (b, a)):
        if factor.op is CONSTANT and factor.label in (0, 1, -1):
            return other if factor is ONE else ZERO if factor is ZERO else -other
    return None


def _divide(a: Expr, b: Expr) -> Expr | None:
    if b is ONE:
        return a
    # One division outside the row loop, in place of one in every row.
    return a * (1 / b) if a.axis and not b.axis and b.varying else None


def _power(base: Expr, exponent: Expr) -> Expr | None:
    if exponent.op is not CONSTANT:
        return None
    degree = exponent.label
    if degree == 0.5:
        return sqrt(base)
    if not degree.is_integer() or abs(degree) > 16:
        return None
    if degree <= 1:
        return base if degree == 1 else ONE if degree == 0 else 1 / base**-degree
    half = base ** (degree // 2)
    return half * half * base if degree % 2 else half * half


def _log(x: Expr) -> Expr | None:
    return x.args[0] if x.op is exp else -softplus(-x.args[0]) if x.op is logistic else None


def _log1p(x: Expr) -> Expr | None:
    """The complement of a link, whose far tail would otherwise round to zero."""
    if x.op.inverse is log1p:
        return x.args[0]
    if x.op is negative and x.args[0].op is exp and (tail := x.args[0].args[0]).op.complement:
        return tail.op.complement(*tail.args)
    return -softplus(x.args[0].args[0]) if x.op is negative and x.args[0].op is logistic else None


def _where(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if condition.op is CONSTANT:
        return no if condition is ZERO else yes
    return yes if yes is no else None


def _logistic(x: Expr) -> Expr:
    small = exp(-absolute(x))
    return where(x < 0, small, 1) / (1 + small)


def _test(name: str, ufunc: np.ufunc) -> Op:
    """A function whose value is 1 or 0, as a number, so that it can take part in arithmetic."""
    return Op(name, lambda a, b: ufunc(a, b).astype(float), lambda *_: (None, None))


add: Op = Op("add", np.add, lambda *_: (1, 1), shortcut=_add)
subtract: Op = Op("subtract", np.subtract, lambda *_: (1, -1), shortcut=_subtract)
multiply: Op = Op("multiply", np.multiply, lambda _, a, b: (b, a), shortcut=_multiply)
divide: Op = Op("divide", np.divide, lambda ratio, _, b: (1 / b, -(ratio / b)), shortcut=_divide)
negative: Op = Op("negative", np.negative, lambda *_: (-1,), shortcut=lambda x: x.args[0] if x.op is negative else None)
power: Op = Op(
    "power",
    np.power,
    lambda y, a, b: (where(equal(a, 0) & (b < 1), 0, b * a ** (b - 1)), y * log(where(equal(a, 0), 1, a))),
    shortcut=_power,
)
sqrt: Op = Op("sqrt", np.sqrt, lambda y, _: (0.5 / y,))
exp: Op = Op("exp", np.exp, lambda y, _: (y,))
log: Op = Op("log", np.log, lambda _, x: (1 / x,), shortcut=_log)
log1p: Op = Op("log1p", np.log1p, lambda _, x: (1 / (1 + x),), shortcut=_log1p)
absolute: Op = Op(
    "absolute",
    np.abs,
    lambda _, x: ((x > 0) - (x < 0),),
    shortcut=lambda x: absolute(x.args[0]) if x.op is negative else None,
)
maximum: Op = Op("maximum", np.maximum, lambda _, a, b: (a >= b, a < b))
minimum: Op = Op("minimum", np.minimum, lambda _, a, b: (a <= b, a > b))
logistic: Op = Op("logistic", None, lambda y, x: (y * logistic(-x),), _logistic)
softplus: Op = Op("softplus", None, lambda _, x: (logistic(x),), lambda x: maximum(x, 0) + log1p(exp(-absolute(x))))
less: Op = _test("less", np.less)
less_equal: Op = _test("less_equal", np.less_equal)
equal: Op = _test("equal", np.equal)
both: Op = _test("both", np.logical_and)
either: Op = _test("either", np.logical_or)
# A select: the branch not taken may be infinite or NaN, and reaches neither the value nor the derivative.
where: Op = Op("where", np.where, shortcut=_where)
