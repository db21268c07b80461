"""Local optimisation of many problems at once, by the compiled loop, with Python to call any uncompiled kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel, Native
from thetahat.optimize.hessians import Answer, answer, measure, sparing_answers
from thetahat.optimize.loop import PROBE, program
from thetahat.optimize.secant import Secants
from thetahat.optimize.state import PROBLEM, STATE, Columns
from thetahat.optimize.trust_region import TOLERANCE

_LANES = 8
# With more axes than the first, LAPACK's eigenvectors are the faster. With more than the second, lanes waste memory.
_MOST_ROTATED, _MOST_IN_LANES = 16, 64
_MOST_CARRIED = 32  # An updated Hessian is rotated by the loop itself, in a time that grows as the cube of this.
# Machine code keeps the loop if this many calls take a millisecond, and returns, for Ctrl-C, after a few hundred.
_QUICK, _MILLISECONDS = 20, 300
_OFTEN = 0.15  # The share of the last few steps that leave the support, once an optimiser is at its edge.
_FEW_STEPS = 10  # A caller that allows fewer has started near the end, where every Hessian is measured.
_FREE = 0.01  # The length of an axis in the trust region, for a start that needs no caution.


@dataclass(frozen=True)
class Optima:
    """Where each local optimisation ended. The columns of `factor` are axes one standard error long.

    `settled` says that the value stopped rising, and `regular` that it did so at a smooth maximum. `drift` is how far
    the point moved once the gains had become small, or in all if they never did: far, where the best fit is a limit.
    One that is `blocked` has ended at the edge of the support.
    """

    point: Array
    value: Array
    factor: Array
    drift: Array
    settled: Array
    regular: Array
    blocked: Array

    def map(self, change: Callable[[Array], Array]) -> Optima:
        return Optima(*map(change, vars(self).values()))

    def __getitem__(self, index: Any) -> Optima:
        return Optima(*(x[index] for x in vars(self).values()))

    def __setitem__(self, index: Any, other: Optima) -> None:
        for name, x in vars(self).items():
            x[index] = getattr(other, name)


def joined(parts: Iterable[Optima], axis: int = 1) -> Optima:
    """Concatenate optima whose leading axes are (series, starts)."""
    return Optima(*(np.concatenate(each, axis) for each in zip(*(vars(x).values() for x in parts), strict=True)))


def holding(factor: Array, held: Array) -> Array:
    """Return a column of zeros for each `held` coordinate, then the axes of the others given those."""
    basis = np.linalg.qr(factor[held].T, mode="complete").Q
    return factor @ basis * (np.arange(len(held)) >= held.sum())


def remeasured_axes(kernel: Kernel, optimum: Optima, probe: float = PROBE) -> Array:
    """Return axes one standard error long at one optimum, however long. They are not finite if it is no maximum."""
    hessian = measure(kernel, optimum.point[None], optimum.factor[None], probe)[2][0]
    curvature, rotation = np.linalg.eigh(np.nan_to_num(hessian))
    return optimum.factor @ rotation / np.sqrt(curvature)


def _turn_to_eigenvectors(state: dict[str, Array], active: Array) -> None:
    """Do the bulk of the loop's rotations by LAPACK, for the trials that it will accept."""
    for i in active[((state["measured"] > state["threshold"]) & (state["carried"] == 0))[active]].tolist():
        lengths, hessian = state["lengths"][i], (state["hessian"][i] + state["hessian"][i].T) / 2
        if np.isfinite(scaled := hessian / lengths / lengths[:, None]).all():
            rotation = np.linalg.eigh(scaled)[1]
            turn = rotation / lengths[:, None]
            lengths[:] = 1 / np.hypot.reduce(turn, axis=0)
            turn *= lengths
            state["directions"][i] = state["directions"][i] @ rotation
            state["slope"][i], state["hessian"][i] = state["slope"][i] @ turn, turn.T @ hessian @ turn


_columns = lru_cache(maxsize=256)(lambda d, m: (Columns(PROBLEM, d, m), Columns(STATE, d, m)))
_READ = "active", "carried", "close", "trial", "axes", "geometric", "threshold", "directions", "lengths"
_ANSWERED = "measured", "slope", "hessian", "asymmetry"
_RETURNED = "point", "factor", "drift", "value", "settled", "regular", "blocked"


def _natively(native: Native, rows: Array, vectors: Array, settings: tuple[Any, ...]) -> None:
    d, m = settings[:2]
    states, work = np.empty((1, _columns(d, m)[1].width, _LANES)), np.empty(native.work_size)
    kernel = int(native.has_curvature), native.address, native.integers.ctypes.data, work.ctypes.data
    # A problem takes some tens of steps, each of which may call the kernel for every axis.
    step = max(_MILLISECONDS * native.calls // (30 * (m + 1)), _LANES)
    for first in range(0, len(rows), step):
        program(_LANES)(rows[None, first : first + step], states, vectors, *settings, 0, *kernel)


@np.errstate(all="ignore")
def _from_python(
    kernel: Kernel, series: Array, rows: Array, vectors: Array, settings: tuple[Any, ...], secants: list[Secants]
) -> None:
    (d, m), count, is_geometric = settings[:2], len(rows), _columns(*settings[:2])[0].of(rows, "geometric").any()
    lanes, columns = _LANES if d <= _MOST_IN_LANES else 1, _columns(d, m)[1]
    states = np.zeros((1, columns.width, -(-count // lanes) * lanes))
    state = {name: columns.of(states[0, :, :count].T, name) for name in _READ + _ANSWERED}
    begin, advance = (program(lanes).bound(rows[None], states, vectors, *settings, k, 0, 0, 0, 0) for k in (0, 1))
    begin()
    chosen, size, updates = kernel, 0, settings[-1]
    while (active := state["active"].nonzero()[0]).size:
        if len(active) != size:
            chosen, size = kernel.select(series[active]), len(active)
        some = active if size < count else slice(None)
        geometric = state["geometric"][some] > 0 if is_geometric else None
        trial, axes, close = (np.array(state[name][some], order="C") for name in ("trial", "axes", "close"))
        answers: list[tuple[Any, Answer]]
        if secants:
            answers = [(i, secants[i].answer(trial[k], axes[k], state["threshold"][i])) for k, i in enumerate(active)]
        elif updates:
            threshold = np.where(state["carried"] > 0, np.inf, state["threshold"])[some]
            answers = [(active[own], x) for own, x in sparing_answers(chosen, trial, axes, close, geometric, threshold)]
        else:
            answers = [(some, answer(chosen, trial, axes, close, geometric))]
        for lane, each in answers:
            for name, found in zip(_ANSWERED, each, strict=True):
                state[name][lane] = found
        if m > _MOST_ROTATED:
            _turn_to_eigenvectors(state, active)
        advance()


def optimise_locally(
    kernel: Kernel,
    start: Array,
    factor: Array,
    bounded: Array,
    iterations: int = 200,
    tolerance: float = TOLERANCE,
    *,
    series: Array | None = None,
    lengths: Array | float = _FREE,
    geometric: Array | bool = False,
    is_scaled: bool = False,
    goal: Array | float = -np.inf,
    updates: int = 0,
) -> Optima:
    """Maximise from each row of `start`, given rough axes in the columns of `factor`, and each start's `series`.

    With fewer axes than coordinates, it keeps to their span. The first step is at most 1 long, where the axes have
    these `lengths`. `bounded` marks the log and logit coordinates, and `geometric` those that move by factors.
    A start is given up once it rises too slowly to reach its `goal`. A Hessian that would be measured by
    differences may have so many `updates` in between.
    """
    count, (d, m) = len(start), factor.shape[-2:]
    columns, series = _columns(d, m)[0], np.arange(count) if series is None else series
    rows, vectors = np.empty((count, columns.width)), np.zeros((1, 3, (d + 1) * (m + 1)))
    point, axes, drift, value, settled, regular, blocked = (columns.of(rows, name) for name in _RETURNED)
    point[:], axes[:], columns.of(rows, "lengths")[:] = start, factor, lengths
    vectors[0, 0, :d], columns.of(rows, "geometric")[:] = bounded, geometric
    columns.of(rows, "goal")[:] = goal
    is_sparing = getattr(kernel, "is_expensive", False) or (is_scaled and not hasattr(kernel, "gauss_newton"))
    is_sparing &= iterations >= _FEW_STEPS and not np.count_nonzero(geometric)
    has_own = is_sparing or hasattr(kernel, "gauss_newton") or hasattr(kernel, "curvature")
    settings = d, m, float(iterations), float(tolerance), 0.0 if has_own or m > _MOST_CARRIED else float(updates)
    native = kernel.native() if hasattr(kernel, "native") and m <= _MOST_ROTATED else None
    if native and native.series is not None and native.calls >= _QUICK:
        columns.of(rows, "series")[:] = native.series[series] if len(native.series) > 1 else native.series[0]
        _natively(native, rows, vectors, settings)
    else:
        secants = [Secants(kernel.select(x), bounded, tolerance, is_scaled) for x in series[: count * is_sparing, None]]
        _from_python(kernel, series, rows, vectors, settings, secants)
    return Optima(point, value, axes, drift, settled > 0, regular > 0, blocked > _OFTEN)
