"""The slope of a function that is known only by its values, with a step that is fitted to each point.

A step in proportion to the argument is too short where that is near zero, and too long for a narrow peak far from it.
So the first and the second difference are compared with each other and with rounding, and the step is mended.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from thetahat.arrays import Array

# Each argument has the shape (1 or points, 1 or rows), and the result (points, rows).
Batched = Callable[[Sequence[Array]], Array]
# The step that is sought, as a share of the distance over which the function bends. Its error is about its square,
# and it still stands clear of the noise of a solver with a tolerance of 1e-8.
_STEP = 1e-4
_ENOUGH, _ROUNDS, _LARGEST_CHANGE = 2e-7, 5, 1e4
# A step to one side, as a share of the argument, and the largest share by which a sound one changes the values.
_ROUGH_STEP, _MOST_CHANGE = 1e-5, 1e-3
_IS_ROUGH = ContextVar("whether slopes may be rough", default=False)


@contextmanager
def rough_slopes() -> Iterator[None]:
    """Allow slopes of three or four digits, which find a basin as well, for a third of the calls."""
    token = _IS_ROUGH.set(True)
    try:
        yield
    finally:
        _IS_ROUGH.reset(token)


def by_point(arrays: Sequence[Array]) -> tuple[list[Array], tuple[int, ...]]:
    """Return arrays that broadcast together as arguments of a `Batched` function, and their common shape."""
    shape = np.broadcast_shapes(*map(np.shape, arrays))

    def flat(x: Array) -> Array:
        rows = x.shape[-1] if x.ndim else 1
        return x.reshape(1, rows) if x.size == rows else np.broadcast_to(x, (*shape[:-1], rows)).reshape(-1, rows)

    return [flat(np.asarray(x, float)) for x in arrays], shape


def of_points(args: Sequence[Array], points: Array | slice) -> list[Array]:
    return [x[points] if len(x) > 1 else x for x in args]


def _size(values: Array, by_row: bool) -> Array:
    sizes = np.abs(values)
    return sizes if by_row else np.maximum.reduce(sizes, 1, keepdims=True)


def _one_sided(function: Batched, values: Array, args: Sequence[Array], position: int) -> tuple[Array, Array]:
    """Return forward differences, and the points at which the step was neither too long nor lost in rounding."""
    here = np.broadcast_to(args[position], (len(values), args[position].shape[1]))
    step = (here + _ROUGH_STEP * np.where(here == 0, 1, np.abs(here))) - here
    rise = function([here + step if i == position else x for i, x in enumerate(args)]) - values
    change, size = np.abs(rise).max(1), np.abs(values).max(1)
    return rise / step, (change > 1e-14 * size) & (change < _MOST_CHANGE * size)


def slope(function: Batched, values: Array, args: Sequence[Array], position: int, noise: float) -> Array:
    """Return the derivative in one argument, given the `values` there, whose relative error is about `noise`."""
    by_row, left = args[position].shape[1] > 1, np.arange(len(values))
    here = np.broadcast_to(args[position], (len(values), args[position].shape[1]))
    steps, least = _STEP * np.where(here == 0, 1, np.abs(here)), np.full(here.shape, np.inf)
    found, is_defined = np.full(values.shape, np.nan), np.isfinite(values)
    if not is_defined.all():
        left = left[is_defined.any(1)]
    if _IS_ROUGH.get() and left.size and not by_row:
        forward, is_sound = _one_sided(function, values[left], of_points(args, left), position)
        found[left[is_sound]], left = forward[is_sound], left[~is_sound]
    for _ in range(_ROUNDS):
        if not left.size:
            break
        centre, at, defined = values[left], here[left], is_defined[left]
        step, both = (at + steps[left]) - at, of_points(args, np.concatenate([left, left]))
        both[position] = np.concatenate([at + step, at - step])
        rise, fall = np.where(defined, function(both).reshape(2, *centre.shape) - centre, 0)
        first, second = _size(rise - fall, by_row), _size(rise + fall, by_row)
        rounding, is_inside = noise * _size(np.where(defined, centre, 0), by_row), np.isfinite(first)
        # One row's slope may be zero, where the others' are not.
        change = first + np.where(is_inside, first, 0).mean(1, keepdims=True) / 10 if by_row else first
        bend = np.fmin(np.maximum(second - 4 * rounding, 0) / change, 1) * (second > 0)
        error = np.where(is_inside, np.fmin(bend * bend + rounding / change, 2), 3 + np.fmin(step, 1))
        if not is_inside.all():
            rise, fall = np.where(np.isfinite(rise), rise, -fall), np.where(np.isfinite(fall), fall, -rise)
        is_better = error <= least[left]
        found[left] = np.where(is_better & defined, (rise - fall) / (2 * step), found[left])
        least[left] = np.where(is_better, error, least[left])
        is_rounded, allowed = is_inside & (rounding >= second * bend), max(_ENOUGH, 1e5 * noise)
        longer = np.fmin(rounding / change / (1e4 * noise), np.fmax(_LARGEST_CHANGE, (change == 0) * _STEP / step))
        shorter = np.where(is_inside, np.fmax(_STEP / bend, 1 / _LARGEST_CHANGE), 1e-2)
        steps[left] = step * np.where(least[left] <= allowed, 1, np.where(is_rounded, longer, shorter))
        # The rows enter a sum, in which a few small errors are lost.
        left = left[(least[left] * (defined if by_row else 1)).mean(1) > allowed]
    return found
