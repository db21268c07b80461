"""Random numbers inside a procedure, a vector at a time.

The generator is SplitMix64 (Steele, Lea and Flood 2014). Its nth number is a function of the key and n alone, so
lanes need share no state.
"""

from __future__ import annotations

import math

from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Lanes
from thetahat.kernel.compiled.code import Value, Variable, bits_of

# As signed integers, which is how LLVM reads them.
_STEP, _FIRST, _SECOND = (x - 2**64 for x in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class Random:
    """For these lanes of a loop over `count` elements. Element i takes the numbers i, i + count, and so on."""

    def __init__(self, key: Value, lanes: Lanes, count: Value) -> None:
        self._state, self._stride = Variable(key + (lanes.positions + 1) * _STEP), count * _STEP

    @property
    def key(self) -> Value:
        """The key from which a loop over one element would go on."""
        return self._state.get() - _STEP

    def bits(self) -> Value:
        x = self._state.get()
        self._state.add(self._stride)
        x = (x ^ x.shifted_down(30)) * _FIRST
        x = (x ^ x.shifted_down(27)) * _SECOND
        return x ^ x.shifted_down(31)

    def uniform(self) -> Value:
        """Never 0 or 1."""
        return (self.bits().shifted_down(12) | bits_of(1)).reinterpret() - (1 - 2**-53)

    def exponential(self) -> Value:
        return -maths.log(self.uniform())

    def normals(self) -> tuple[Value, Value]:
        """Two independent ones (Box and Muller 1958)."""
        radius, angle = (2 * self.exponential()).sqrt(), 2 * math.pi * self.uniform()
        return radius * maths.cos(angle), radius * maths.sin(angle)
