"""The delta method, in time that grows with the elements and the levels but not with their product.

Parameters that all the elements share are moved along the axes of their covariance. Where each element looks up one
level of a parameter, all the levels are moved at once, which gives every element's slope in its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.axes import GATHER, AxisOp
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, Values, ordered
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.dynamic.description import EARLIER, ORDER
from thetahat.precision.covariance import Covariance
from thetahat.solvers.triangle import axes_of

# The delta method's step, in standard errors. Central differences then err by about its square.
STEP = 1e-3
# Up to this many levels, moving each by itself costs less than the covariances of each element's own.
_FEW_LEVELS = 16
_ROUNDING = 1e-14  # An eigenvalue of a matrix of correlations is lost in rounding below this.


def levels_behind(exprs: Iterable[Expr], symbol: Expr, width: int, values: Values) -> list[Array] | None:
    """Return the level that each element reads, for each way in which the expressions read an indexed parameter.

    None if an element depends on more than those, as a sum over the levels does.
    """
    exprs, ways = list(exprs), {symbol: dict[tuple[Expr, ...], Array]({(): np.arange(width)})}
    for expr in ordered(exprs):
        found = {way: x for arg in expr.args for way, x in ways.get(arg, {}).items()}
        if found and expr.op is GATHER:
            index = evaluate(expr.args[1], values)[0, 0]
            found = {(*way, expr.args[1]): x[index if len(x) > 1 else 0 * index] for way, x in found.items()}
        elif isinstance(expr.op, AxisOp) and not all(_is_steady(expr.op, x, values) for x in found.values()):
            return None
        if found:
            ways[expr] = found
    return list({way: x for expr in exprs for way, x in ways.get(expr, {}).items()}.values())


def _is_steady(op: AxisOp, levels: Array, values: Values) -> bool:
    """Whether the operation joins only rows of one level."""
    if not op.within_series or ORDER not in values:
        return False
    order = values[ORDER][0, 0]
    later = values[EARLIER][0, 0, order[1:]] > 0
    return len(levels) == 1 or (len(levels) == len(order) and not np.diff(levels[order])[later].any())


@dataclass(frozen=True)
class LookUps:
    """Each element depends on one parameter in each of the `parts`, at its own `places`, and on the `shared` ones."""

    shared: Array
    parts: tuple[slice, ...] = ()
    places: tuple[Array, ...] = ()

    @classmethod
    def of(cls, model: Model, exprs: Iterable[Expr], values: Values) -> LookUps:
        exprs, shared, parts, places = list(exprs), np.zeros(model.dimension, bool), [], []
        for symbol in filter(model.slices.__contains__, ordered(exprs)):
            part, ways = model.slices[symbol], None
            if model.width(symbol) > _FEW_LEVELS:
                ways = levels_behind(exprs, symbol, model.width(symbol), values)
            if ways is None or len(long := [x for x in ways if len(x) > 1]) > 1:
                shared[part] = True
                continue
            shared[part][[x[0] for x in ways if len(x) == 1]] = True
            parts += [part] * len(long)
            places += [part.start + x for x in long]
        return cls(np.flatnonzero(shared), tuple(parts), tuple(places))


def delta_slopes(values: Array) -> Array:
    """Return the change for each standard error along each axis, from the values a `STEP` ahead and then behind."""
    ahead, behind = values[:, : values.shape[1] // 2], values[:, values.shape[1] // 2 :]
    with np.errstate(all="ignore"):
        return (ahead - behind) / (2 * STEP)


def _following(covariance: Covariance, shared: Array, axes: Array) -> Array:
    """Return how far every parameter is expected to move with each of the `axes` of the shared ones."""
    se = np.hypot.reduce(axes, axis=0, initial=0)
    scaled = axes / (se := np.where(se > 0, se, 1))
    variances = np.square(scaled).sum(1, keepdims=True)
    rows = np.nan_to_num(covariance[shared[:, None], np.arange(len(covariance))])
    return np.asarray(scaled / np.where(variances > _ROUNDING, variances, np.inf) / se @ rows)


class Delta:
    """The `steps` of one standard error over which a function's change is wanted, for each series."""

    def __init__(self, centres: Array, covariances: Sequence[Covariance], look_ups: LookUps) -> None:
        self._covariances, self._places, shared = covariances, look_ups.places, look_ups.shared
        axes = axes_of(np.array([each[shared[:, None], shared] for each in covariances]))
        self.steps = steps = np.zeros((len(centres), len(shared) + len(look_ups.parts), centres.shape[2]))
        for own, covariance, each in zip(steps, covariances, axes, strict=True) if look_ups.parts else ():
            own[: len(shared)] = _following(covariance, shared, each)
            for step, part in zip(own[len(shared) :], look_ups.parts, strict=True):
                step[part] = np.sqrt(np.nan_to_num(covariance.diagonal()[part]))
        steps[:, :, shared] = np.pad(axes, [(0, 0), (0, len(look_ups.parts)), (0, 0)])
        self._centres = centres

    @cached_property
    def points(self) -> Array:
        """The points a `STEP` ahead and then behind, at which `delta_slopes` takes a function's values."""
        points = np.concatenate([self.steps, -self.steps], axis=1)
        points *= STEP
        points += self._centres
        return points

    def along_axes(self, changes: Array, elements: slice = slice(None)) -> Array:
        """Turn these elements' changes over each of the `steps` into their slopes along independent axes."""
        if (count := len(self._places)) and changes.shape[2] == len(self._places[0][elements]):
            places = np.array([each[elements] for each in self._places])
            axes = [self._own_axes(*pair, places) for pair in zip(self._covariances, self.steps, strict=True)]
            changes = np.hstack([changes[:, :-count], np.einsum("seab,sbe->sae", axes, changes[:, -count:])])
        return changes

    @staticmethod
    def _own_axes(covariance: Covariance, steps: Array, places: Array) -> Array:
        """Return the axes of each element's own parameters, given the shared ones, in units of their steps."""
        count = len(places)
        following, se = steps[:-count, places], steps[np.arange(-count, 0)[:, None], places].T
        own, (a, b) = np.zeros((places.shape[1], count, count)), np.triu_indices(count, 1)
        own[:, a, b] = own[:, b, a] = covariance[places[a].ravel(), places[b].ravel()].reshape(-1, len(own)).T
        own[:, np.arange(count), np.arange(count)] = se**2
        return np.asarray(
            axes_of(own - np.einsum("kae,kbe->eab", following, following)) / np.where(se > 0, se, 1)[:, None]
        )
