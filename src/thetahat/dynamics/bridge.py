"""A diffusion's transition density over any span: the sum over the paths that cross it in shorter hops.

Between hops, the paths pass through a comb of levels that covers the bridge from one row to the next. Its teeth are
evenly spaced in units of the noise, where the trapezoid rule on Chapman and Kolmogorov's integral is exact to many
digits. So the slopes need not follow the teeth as they move. The lanes of a register hold neighbouring rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.expr import Expr, absolute, data, exp, log
from thetahat.dynamics.routine import Routine, Solver
from thetahat.dynamics.short_span import END, LEVEL, SPAN, START, at_level, short_log_density, vanishes
from thetahat.dynamics.templates import print_values, slot
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Cells, allocate
from thetahat.kernel.compiled.code import INTEGER, REAL, Value, Variable, greater, lesser
from thetahat.kernel.compiled.data import REGISTER

HOPS = data("hops of a transition")
# The teeth are this many of one hop's standard deviations apart, and reach this many of the bridge's to either side.
_GAP, _REACH = 0.8, 4.5
# Runge-Kutta steps to a hop for the path with no noise, which only centres the comb and so may be rough.
_FLOW_STEPS = 4
# The last hop needs no teeth, and may be this much narrower, on a log scale.
_SLACK = 1.5
# The arguments before the inputs: the hops, the start, the end and the span.
_LEADING = 4


def bridged_log_density(drift: Expr, diffusion: Expr, end: Expr, start: Expr, span: Expr, *inputs: Expr) -> Expr:
    """`drift` and `diffusion` are templates in `LEVEL` and the inputs."""
    return _solver(drift, diffusion, len(inputs))([HOPS, start, end, span], inputs)[0]


@lru_cache(maxsize=64)
def _solver(drift: Expr, diffusion: Expr, inputs: int) -> Solver:
    return Solver(1, lambda moving, code: _Bridge(code, drift, diffusion, inputs, moving).write(), range(inputs))


def _runge_kutta(rate: Callable[[Expr], Expr]) -> Expr:
    """One classical step of length `SPAN` from `START`."""
    slopes = [rate(START)]
    for share in 0.5, 0.5, 1:
        slopes.append(rate(START + share * SPAN * slopes[-1]))
    return START + SPAN / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])


class _Bridge:
    """A tooth is its level, the log of the mass that has reached it, and that log's slopes.

    The teeth are laid out along a `place`: the level, or its logarithm if it stays positive.
    """

    def __init__(self, code: Routine, drift: Expr, diffusion: Expr, inputs: int, moving: tuple[int, ...]) -> None:
        self.code, self.inputs, self.size = code, inputs, 2 + len(moving)
        density = short_log_density(drift, diffusion)
        self.hop = [density, *gradient(density, tuple(map(slot, moving)))]
        level, self.place = (exp(START), log(START)) if vanishes(diffusion) else (START, START)
        self.noise = log(absolute(diffusion))

        def along(expr: Expr, place: Expr) -> Expr:
            return at_level(expr / LEVEL, exp(place)) if vanishes(diffusion) else at_level(expr, place)

        self.flow = _runge_kutta(partial(along, drift - diffusion * derivative(diffusion, LEVEL) / 2))
        # Teeth fade out within a gap of where the noise vanishes, since the series fails there.
        fading = -((SPAN * derivative(along(diffusion, START), START) / 1.4) ** 12)
        self.tooth = [level, fading, _runge_kutta(partial(along, absolute(diffusion)))]
        self.hops = code.argument(0, 0)(0)
        self.count = self.hops.convert("fptosi", INTEGER)
        self.side = (self.hops.sqrt() * (_REACH / 2 / _GAP) + 0.9).convert("fptosi", INTEGER)
        self.before, self.after = (allocate(code, (2 * self.side + 1) * self.size, REGISTER) for _ in range(2))
        self.course, self.given = allocate(code, self.count + 1, REGISTER), allocate(code, _LEADING + inputs, REGISTER)

    def _values(self, exprs: list[Expr], known: Mapping[Expr, Value]) -> list[Value]:
        inputs = {slot(k): self.given[_LEADING + k] for k in range(self.inputs)}
        return print_values(self.code, exprs, {**inputs, **known}.__getitem__)

    def write(self) -> None:
        code = self.code
        for point in code.points():
            for first in code.each(code.rows, 0, REGISTER):
                for k in code.each(_LEADING + self.inputs, 1):
                    read = code.argument(k, point)
                    for lane in code.each(REGISTER):
                        self.given.lane(lane)[k] = read(lesser(first + lane, code.rows - 1))
                self._cross()
                for lane in code.each(lesser(code.rows - first, REGISTER)):
                    for j in range(code.width):
                        code.columns(point)[code.stride * j + first + lane] = self.before.lane(lane)[1 + j]

    def _cross(self) -> None:
        code, span, teeth = self.code, self.given[3] / self.hops, Variable(self.code.integer(1))
        with code.when(self.count > 1):
            self._set_course(span)
        for k in range(self.size):
            self.before[k] = 0 if k else self.given[1]
        for hop in code.each(self.count + 1, 1):
            self.after[0] = self.given[2]
            with code.when(hop < self.count):
                self._lay_teeth(self.course[hop], _GAP * span.sqrt())
            following = (hop < self.count).select(2 * self.side + 1, 1)
            for j in code.each(following):
                self._arrive(self.after + j * self.size, teeth.get(), span, hop.equals(self.count))
            for i in code.each(following * self.size):
                self.before[i] = self.after[i]
            teeth.set(following)

    def _set_course(self, span: Value) -> None:
        """The middle of each comb: the path with no noise, tilted so that it ends at the next row."""
        code, course = self.code, self.course
        course[0], end = (self._values([self.place], {START: self.given[k]})[0] for k in (1, 2))
        for hop in code.each(self.count):
            course[hop + 1] = course[hop]
            for _ in code.each(_FLOW_STEPS):
                (moved,) = self._values([self.flow], {START: course[hop + 1], SPAN: span / _FLOW_STEPS})
                course[hop + 1] = (abs(moved) < math.inf).select(moved, course[hop + 1])
        miss = (end - course[self.count]) / self.hops
        for hop in code.each(self.count, 1):
            course[hop] += miss * hop.real()

    def _lay_teeth(self, middle: Value, gap: Value) -> None:
        code = self.code
        for direction in code.each(2, -1, 2):
            place, step = Variable(middle), gap * direction.real()
            for k in code.each(self.side + 1):
                tooth = self.after + (self.side + direction * k) * self.size
                tooth[0], tooth[1], moved = self._values(self.tooth, {START: place.get(), SPAN: step})
                place.set(moved)

    def _arrive(self, tooth: Cells, count: Value, span: Value, is_end: Value) -> None:
        """Add up the hops to one tooth, in units of the largest so far. The end of the last one has no width."""
        code = self.code
        width = self._values([self.noise], {LEVEL: tooth[0]})[0] + maths.log(_GAP * span.sqrt())
        top, total, *sums = (Variable(code.literal(x, REAL, REGISTER)) for x in (-1e300, *[0] * (self.size - 1)))
        for i in code.each(count):
            source = self.before + i * self.size
            value, *slopes = self._values(self.hop, {START: source[0], END: tooth[0], SPAN: span})
            # A hop that takes more than all the mass is too narrow for the teeth, or beyond the series.
            usable = value + width < is_end.select(_SLACK, 0)
            value += source[1]
            usable, rises = usable & (abs(value) < math.inf), value > top.get()
            ratio = maths.exp(-abs(value - top.get()))
            kept, share = (usable & rises).select(ratio, 1), usable.select(rises.select(1, ratio), 0)
            total.set(total.get() * kept + share)
            for k, (each, slope) in enumerate(zip(sums, slopes, strict=True)):
                each.set(each.get() * kept + (share > 0).select(share * (source[2 + k] + slope), 0))
            top.set(usable.select(greater(value, top.get()), top.get()))
        tooth[1] = top.get() + maths.log(total.get()) + is_end.select(0, width + tooth[1])
        for k, each in enumerate(sums):
            tooth[2 + k] = each.get() / total.get()
