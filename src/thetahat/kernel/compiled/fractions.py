"""Continued fractions in machine code, alone or with their slopes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, cast

from thetahat.algebra.piecewise import Fraction
from thetahat.kernel.compiled.code import Value, Variable

# A continued fraction stops when a term changes it by a few roundings of a double, or else after so many terms.
# A slope needs fewer digits.
_MOST_TERMS, _CONVERGED, _SLOPE_CONVERGED = 5000, 1e-15, 1e-12


def _sum(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


def _scaled(slope: Any, factor: Any) -> Any:
    return None if slope is None else slope * factor


@dataclass(frozen=True)
class Dual:
    """A value with its slope, or with None if it does not move, for forward differentiation."""

    value: Any
    slope: Any = None

    def __add__(self, other: Any) -> Dual:
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, _sum(self.slope, other.slope))

    def __mul__(self, other: Any) -> Dual:
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value * other.value, _sum(_scaled(self.slope, other.value), _scaled(other.slope, self.value)))

    def __rtruediv__(self, other: float) -> Dual:
        inverse = 1 / self.value
        return Dual(inverse, _scaled(self.slope, -inverse * inverse)) * other

    def __truediv__(self, other: Dual) -> Dual:
        return self * (1 / other)

    def __neg__(self) -> Dual:
        return self * -1

    def __sub__(self, other: Any) -> Dual:
        return self + -other

    def __rsub__(self, other: float) -> Dual:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def converged(op: Fraction, args: list[Dual], wanted: Value) -> Dual:
    """Steed's method, which adds up the differences between convergents."""
    code, m = wanted.code, Variable(wanted.code.literal(1))
    numerator, denominator = op.terms(1, *args)
    firsts = 1 / denominator, numerator / denominator, op.first(*args) + numerator / denominator
    moves = any(each.slope is not None for each in args)
    values = [Variable(each.value) for each in firsts]
    slopes = [Variable(_sum(each.slope, 0 * each.value)) for each in firsts] if moves else []

    def now() -> list[Dual]:
        return [Dual(value.get(), slope and slope.get()) for value, slope in zip_longest(values, slopes)]

    def unfinished() -> Value:
        _, change, total = now()
        going = abs(change.value) > (_SLOPE_CONVERGED if moves else _CONVERGED) * abs(total.value)
        if moves:
            # At a whole-number shape the fraction ends, but its slope goes on.
            going |= abs(change.slope) > _SLOPE_CONVERGED * (abs(total.slope) + abs(total.value))
        return cast(Value, (wanted & going).any() & (m.get() < _MOST_TERMS))

    with code.while_any(unfinished):
        m.add(1)
        (ratio, change, total), (numerator, denominator) = now(), op.terms(Dual(m.get()), *args)
        carried = numerator * ratio
        ratio = 1 / (denominator + carried)
        change = -carried * ratio * change
        for value, slope, new in zip_longest(values, slopes, (ratio, change, total + change)):
            value.set(new.value)
            if slope:
                slope.set(new.slope)
    return now()[2]
