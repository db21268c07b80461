"""The state of many local optimisations: one array with a column for each, which Python and printed code both read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells
from thetahat.kernel.compiled.code import Operand, Value

# Each field's shape, in coordinates (d) and axes (m).
Layout = dict[str, str]

# `marked` is the count at the last mark. `carried` is how many updates the trial's Hessian has; none if it is measured.
COUNTERS = "count", "marked", "carried", "quiet", "idle", "retreats", "blocked"
STATE: Layout = {
    # What to measure: a point, the axes along which to differentiate, and whether by central differences.
    "active": "",
    "close": "",
    "threshold": "",  # The trial is accepted if its value exceeds this.
    "trial": "d",
    "axes": "dm",
    # The answer. The asymmetry is infinite if the differences were one-sided.
    "measured": "",
    "asymmetry": "",
    "slope": "m",
    "hessian": "mm",
    # The quadratic model at the best point. Its `directions` are orthonormal in the metric of the trust region, and
    # an axis is a direction times its length.
    "point": "d",
    "value": "",
    "directions": "dm",
    "lengths": "m",
    "gradient": "m",
    "curvature": "m",
    "predicted": "",  # Twice the rise of a full Newton step.
    # The least and the greatest curvature along the previous axes, which are near 1 once the Hessian has settled.
    "least": "",
    "greatest": "",
    "skew": "",  # The asymmetry at the best point.
    # The step to the trial, and the record of earlier ones.
    "step": "m",
    "radius": "",
    "stride": "",
    "expected": "",
    "geometric": "d",
    "anchor": "d",
    # A height that is worth reaching, and the value a few steps ago, by which its pace is judged.
    "goal": "",
    "mark": "",
    **dict.fromkeys((*COUNTERS, "settled", "stalled", "regular"), ""),
    "scratch": "d",
    "more scratch": "d",
}
# One problem, as it comes and goes.
PROBLEM: Layout = {"point": "d", "factor": "dm", "lengths": "m", "geometric": "d", "drift": "d"}
PROBLEM |= dict.fromkeys(("series", "goal", "value", "settled", "regular", "blocked"), "")


def places(layout: Layout, d: Any, m: Any) -> Iterator[tuple[str, Any, Any, tuple[Any, ...]]]:
    """Yield each field's name, start, end and shape. The sizes may be numbers, or values of printed code."""
    start = 0
    for name, letters in layout.items():
        shape = tuple(d if letter == "d" else m for letter in letters)
        yield name, start, (start := start + math.prod(shape)), shape


class Columns:
    """The fields of an array that has a row for each problem, for certain sizes."""

    def __init__(self, layout: Layout, d: int, m: int) -> None:
        self._parts = {name: (slice(a, b) if shape else a, shape) for name, a, b, shape in places(layout, d, m)}
        self.width: int = max(end for _, _, end, _ in places(layout, d, m))

    def of(self, rows: Array, name: str) -> Array:
        part, shape = self._parts[name]
        return rows[:, part].reshape(len(rows), *shape) if len(shape) > 1 else rows[:, part]


class Fields:
    """The fields in printed code. One with no shape is read and set as a value, and any other is an array."""

    def __init__(self, cells: Cells, layout: Layout, d: Value, m: Value) -> None:
        self.code, self.d, self.m, self.lanes = d.code, d, m, cells.lanes
        self._arrays: dict[str, Cells] = {}
        self._layout, step = layout, cells.strides[0]
        for name, start, _, shape in places(layout, d, m):
            strides = (step * shape[1], step) if len(shape) == 2 else (step,)
            self._arrays[name] = Cells((cells + start).start, strides=strides, lanes=cells.lanes)

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name] if self._layout[name] else self._arrays[name][0]

    def __setitem__(self, name: str, value: Operand) -> None:
        self._arrays[name][0] = value

    def flat(self, name: str) -> Cells:
        """Return a field as a vector, which runs on into the fields after it."""
        cells = self._arrays[name]
        return Cells(cells.start, strides=cells.strides[-1:], lanes=cells.lanes)

    def update(self, where: Value, **values: Operand) -> None:
        for name, value in values.items():
            self[name] = where.select(value, self[name])

    def constant(self, number: float) -> Value:
        return self.code.literal(number, lanes=self.lanes)
