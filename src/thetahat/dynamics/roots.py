"""Root finders, printed for each equation with a problem in each lane."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from thetahat.kernel.compiled.cells import constants
from thetahat.kernel.compiled.code import Value, Variable, greater, lesser

# Newton's method squares its error, so a step of this relative size leaves none.
_LAST_STEP, _ITERATIONS = 1e-9, 150
# A range is scanned at distances from 1e-15 to 1e15, which grow by these factors: quickly, and then if need be finely.
_LEAST, _RATIOS = 1e-15, (100.0, 1.2)
# The sizes of the starts of a system, which are tried in turn.
_STARTS = 1.0, 1e-3, 1e3, -1.0, 1e-8, 1e8


def _variables(like: Value, *values: Value | float) -> list[Variable]:
    return list(map(Variable, like.code.alike(like, *values)[1:]))


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _middle(a: Value, b: Value, least_share: Value) -> Value:
    """Halve the logarithm of a range that spans many powers of ten."""
    small, large = lesser(abs(a), abs(b)), greater(abs(a), abs(b))
    by_ratio = greater(small, least_share * large).sqrt() * large.sqrt()
    return ((a * b >= 0) & (large > 16 * small)).select((a + b < 0).select(-by_ratio, by_ratio), 0.5 * (a + b))


def _between(
    function: Callable[[Value], Sequence[Value]], wanted: Value, ends: Sequence[Value], heights: Sequence[Value]
) -> Value:
    """Newton's method, which halves the bracket where it would leave it or go slowly. NaN where it finds a pole.

    The function has a number at the first end, and the other sign or no value at the second.
    """
    code, limit, sign = wanted.code, lesser(abs(heights[1]), abs(heights[0])), (heights[0] < 0).select(-1, 1)
    a, b, found, going = _variables(ends[0], *ends, math.nan, wanted.select(1, 0))
    share, count = code.variables(0.25, 0)
    here, before = _variables(ends[0], _middle(ends[0], ends[1], share.get()), abs(ends[1] - ends[0]))
    with code.while_any(lambda: (going.get() > 0) & (count.get() < _ITERATIONS)) as active:
        value, slope = function(x := here.get())
        a.set(x, is_short := value * sign > 0)
        b.set(x, is_short ^ 1)
        step, width = value.equals(0).select(0, value / slope), abs(b.get() - a.get())
        is_near = value.equals(0) | ((abs(step) <= _LAST_STEP * abs(x)) & _is_finite(slope))
        is_done = active & (is_near | (width <= 1e-15 * abs(x)))
        is_root = (abs(value) <= limit) | (is_near & (slope * sign * (ends[1] - ends[0]) < 0))
        found.set(is_near.select(x - step, x), is_done & is_root & _is_finite(value))
        going.set(0, is_done)
        is_good = ((x - step > a.get()) ^ (x - step >= b.get())) & (2 * abs(step) <= before.get())
        share.set(share.get() / 4)
        count.add(1)
        before.set(is_good.select(abs(step), width))
        here.set(is_good.select(x - step, _middle(a.get(), b.get(), share.get())))
    return found.get()


def first_root(function: Callable[[Value], Sequence[Value]], lower: Value, upper: Value) -> Value:
    """Return the first root that a scan shows, or NaN. `function` gives a value and a slope.

    A closed range is scanned from its lower end. An open one is scanned from the point nearest zero, upwards first.
    """
    code, is_closed, origin = lower.code, _is_finite(upper - lower), lesser(greater(lower, 0), upper)
    origin, ratios = is_closed.select(lower, origin), constants(code, _RATIOS)
    (found,) = _variables(lower, math.nan)
    for stage in code.each(2 * len(_RATIOS)):
        is_down, is_quick = (stage & 1).equals(1), stage < 2
        has_room = is_down.select(origin > lower, origin <= upper)
        (size,) = code.variables(0.0)
        last, height = _variables(lower, origin, math.nan)

        def is_open(has_room: Value = has_room, size: Variable = size) -> Value:
            return found.get().differs(found.get()) & has_room & (size.get() < 100 / _LEAST)

        with code.while_any(is_open) as active:
            far, is_first = size.get(), size.get().equals(0)
            at_end = (is_quick & (is_first ^ 1)) | (far > 1 / _LEAST)
            along = at_end.select(upper, lower + (upper - lower) * (far / (1 + far)))
            x = is_closed.select(along, is_down.select(greater(origin - far, lower), lesser(origin + far, upper)))
            value, before = function(x)[0], height.get()
            found.set(x, active & value.equals(0))
            # A root may lie just before the function ceases to be defined, or just after it begins.
            begins, ends = before.differs(before), value.differs(value)
            crosses = begins.select(ends ^ 1, ends | ((value < 0) ^ (before < 0))) & (is_first ^ 1)
            with code.when((crosses := crosses & active & value.differs(0)).any()):
                bracket = begins.select(x, last.get()), begins.select(last.get(), x)
                heights = begins.select(value, before), begins.select(before, value)
                found.set(_between(function, crosses, bracket, heights), crosses)
            last.set(x)
            height.set(value)
            size.set(is_first.select(_LEAST, far * ratios[stage >> 1]))
    return found.get()


def _start(lower: Value, upper: Value, size: Value, tilt: float) -> Value:
    origin, share = lesser(greater(lower, 0), upper), (size > 0).select(size / (1 + size), 0.8) * tilt / 1.11
    start = origin + tilt * (origin < upper).select((origin > lower).select(size, abs(size)), -abs(size))
    return _is_finite(upper - lower).select(lower + (upper - lower) * share, start)


def _all(flags: Sequence[Value]) -> Value:
    return flags[0] & _all(flags[1:]) if flags[1:] else flags[0]


def root_of_system(
    steps: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]], lower: Sequence[Value], upper: Sequence[Value]
) -> list[Value]:
    """Return a root within the bounds, or NaN. `steps(a, b)` solves with the slopes at a for the values at b.

    A step is damped until the next would be shorter (Deuflhard 2004), and each unknown stops short of its bounds.
    """
    code, like, places = lower[0].code, lower[0], range(len(lower))
    found, sizes = _variables(like, *[math.nan] * len(lower)), constants(code, _STARTS)
    for attempt in code.each(len(_STARTS)):
        # Unknowns that start alike can make a symmetric system singular.
        point = _variables(like, *(_start(lower[i], upper[i], sizes[attempt], 1 + i / 10 / len(lower)) for i in places))
        share, count = *_variables(like, found[0].get().differs(found[0].get()).select(1, 0)), *code.variables(0)

        def is_going(share: Variable = share, count: Variable = count) -> Value:
            return (share.get() > 1e-4) & (count.get() < _ITERATIONS)

        with code.while_any(is_going) as active:
            step = steps(here := [x.get() for x in point], here)
            scales = [abs(x) + abs(x - dx) + 1e-300 for x, dx in zip(here, step, strict=True)]
            floor = 1e-15 * sum(map(abs, here[1:]), abs(here[0]))
            is_root = active & _all([abs(step[i]) <= _LAST_STEP * scales[i] + floor for i in places])
            free = [here[i] - share.get() * step[i] for i in places]
            limits = [[0.01 * here[i] + 0.99 * end[i] for end in (lower, upper)] for i in places]
            trial = [lesser(greater(free[i], limits[i][0]), limits[i][1]) for i in places]
            now, then = (
                reduce(add, ((x[i] / scales[i]) * (x[i] / scales[i]) for i in places))
                for x in (step, steps(here, trial))
            )
            is_held = _all([trial[i].equals(free[i]) for i in places]) ^ 1
            is_better = (then < now) | (is_held & _is_finite(then))
            for i in places:
                found[i].set(
                    here[i] - step[i],
                    is_root & _all([(x >= a) & (x <= b) for x, a, b in zip(here, lower, upper, strict=True)]),
                )
                point[i].set(trial[i], is_better)
            going = active & (is_root ^ 1) & _is_finite(now)
            share.set(going.select(is_better.select(lesser(4 * share.get(), 1), share.get() / 4), 0))
            count.add(1)
    return [each.get() for each in found]
