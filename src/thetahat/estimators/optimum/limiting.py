"""The standard errors of the other parameters when some are at a limit: those of the limiting model."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.descents import optimise_point
from thetahat.optimize.newton import holding, remeasured_axes
from thetahat.target.base import Target

_ITERATIONS = 8  # The point is already at the maximum, so these only settle the axes.
# A sharply curved ridge needs shorter probes, in standard errors, than the optimiser's. Two must agree to this share.
_PROBES, _AGREEMENT = (1e-4, 3e-5), 0.05
# A judgement: one standard error from a smooth maximum both sides fall alike, but not beside the edge of the data.
_LOPSIDED = 30


def _errors(axes: Array) -> Array:
    return np.hypot.reduce(axes, axis=1, initial=0)


def axes_beside(target: Target, point: Array, factor: Array, held: Array) -> tuple[Array, bool]:
    """Return axes one standard error long given the `held` coordinates, and whether that leaves a strict maximum."""
    axes = np.where(held[:, None], 0, holding(factor, held)[:, held.sum() :])
    if held.all():
        return axes, True
    rest = optimise_point(target, point, axes, _ITERATIONS)
    if rest.regular or not rest.settled:
        return rest.factor, bool(rest.regular)
    first, second = (remeasured_axes(target.kernel, rest, probe) for probe in _PROBES)
    strict = np.allclose(_errors(first), _errors(second), rtol=_AGREEMENT, atol=0)
    return first if strict else rest.factor, strict


def limiting_axes(target: Target, point: Array, factor: Array, running: Array) -> tuple[Array, Array]:
    """Return the limiting model's axes, and which coordinates have no error. `running` lists those at a limit.

    Parameters that run off together keep a finite combination, such as a Gompertz's shape/scale, which is a parameter
    of the limiting model. Holding them all would take it for known, so as few are held as leave a strict maximum.
    """
    held, unsure = np.zeros((2, len(point)), dtype=bool)
    others = np.ones(len(point), dtype=bool)
    others[running] = False
    looser = None
    for place in running:
        held[place] = True
        axes, strict = axes_beside(target, point, factor, held)
        # Holding a direction that is truly flat leaves the other errors as they were.
        if looser is not None:
            unsure |= others & (_errors(axes) < _errors(looser) / 2)
        if strict:
            break
        looser = axes
    if not strict:
        axes = holding(factor, held)
    return axes, held | unsure | (others & _rests_on_data(target, point, axes))


def _rests_on_data(target: Target, point: Array, axes: Array) -> Array:
    """Mark the coordinates that become an end of the support, as a Burr's scale does when it turns into a Pareto."""
    # Such an error shrinks to nothing at the limit, so one of the usual size needs no test.
    steps = np.diag(_errors(axes) * ~(_errors(axes) > 1e-2 * target.proposer.spread[0]))
    values = target.log_density((point + np.concatenate([0 * steps[:1], steps, -steps]))[None])[0]
    falls = np.abs(values[0] - values[1:]).reshape(2, -1)
    return np.asarray(falls.max(0) > _LOPSIDED * falls.min(0))
