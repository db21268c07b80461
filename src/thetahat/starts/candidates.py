"""The optima of a curve as values of its parameters, each in its usual form and the best first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra.differences import rough_slopes
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, leaves, ordered
from thetahat.arrays import Array, wrapped
from thetahat.model.bound import Model
from thetahat.model.structure import Structure
from thetahat.model.structure.symmetries import standardised
from thetahat.optimize.distinct import same_height
from thetahat.optimize.newton import Optima
from thetahat.optimize.search import search
from thetahat.starts.curve import Curve
from thetahat.starts.jumps import is_phase

# The search need only find the basin, which the fit itself then finishes.
ROUGH = 1e-4
_KEPT = 4  # A judgement: each that is kept costs a guess at the other parameters, and an optimisation of them all.
# Another likelihood may rank optima differently, by far more than this one's errors.
_DEPTH = 200
# A limit is a poor start, and goes first only if it is this much higher than any maximum.
_HANDICAP = 3
_LASTING = 2  # A filter may magnify its start this much, so that a root on the unit circle is still allowed.


@dataclass(frozen=True)
class Candidates:
    """Values of some parameters, each of shape (series, candidates, elements). A short list repeats its first."""

    values: dict[Expr, Array]

    @property
    def count(self) -> int:
        return max(x.shape[1] for x in self.values.values())

    def pick(self, place: int) -> dict[Expr, Array]:
        return {each: x[:, [place if place < x.shape[1] else 0]] for each, x in self.values.items()}


@lru_cache(maxsize=256)
def _echoes(structure: Structure) -> list[Expr]:
    from thetahat.dynamics.recursion import echo, is_recursion

    means = [
        expr for each in structure.observations for argument, expr in each.law.slots() if argument.role == "location"
    ]
    depth = max(structure.dependence.depth, 1)
    return [left for each in filter(is_recursion, ordered(means)) if (left := echo(each, depth)).varying]


def is_explosive(model: Model, values: dict[Expr, Array]) -> Array:
    """Whether, at each series' points, a filter never forgets its start.

    Such a filter can cancel much of the noise, in a valley too thin to mean anything.
    """
    echoes = [x for x in _echoes(model.structure) if values.keys() >= {*leaves([x], SYMBOL)}]
    return np.any([np.abs(left[:, :, -1]) > _LASTING for left in evaluate_all(echoes, values)], 0)


def without_explosive(model: Model, optima: Optima, values: dict[Expr, Array]) -> Optima:
    """Drop the optima of an explosive filter, if any other is left."""
    if not model.dependence.feeds_back or optima.value.shape[1] == 1:
        return optima
    explosive = is_explosive(model, values) | np.zeros(optima.value.shape, dtype=bool)
    explosive &= (optima.regular & ~explosive).any(1, keepdims=True)
    optima.value[explosive], optima.settled[explosive], optima.regular[explosive] = -np.inf, False, False
    return optima


def in_usual_form(model: Model, values: dict[Expr, Array], given: Collection[Expr] = ()) -> dict[Expr, Array]:
    """Return the image with positive widths, like terms in order and phases within a cycle, but for any `given`."""
    structure, free = model.structure, [each for each in values if each not in given]
    values = values | {each: np.abs(values[each]) for each in structure.unsigned(True) if each in values}
    for each in () if structure.has_priors or structure.requirements else free:
        if not each.axis and is_phase(structure.arguments, each):
            values[each] = wrapped(values[each])
    return standardised(values, [each for each in structure.symmetries if all(x in free for x in each.change)])


def best_first(curve: Curve, optima: Optima, heights: Array) -> Array:
    """Order each series' optima by these heights. Of equal ones the most typical wins, as the slower of two aliases."""
    tied, oddity = heights >= heights.max(1, keepdims=True) - same_height(ROUGH), np.zeros(heights.shape)
    if tied.sum(1).max() > 1:
        proposer = curve.target.proposer
        usual = np.median(proposer.explored(64), axis=1, keepdims=True)
        ratios = optima.point / usual
        gaps = np.where(
            proposer.geometric > 0,
            np.abs(np.log(np.abs(ratios))) + 3 * (ratios < 0),
            np.abs(optima.point - usual) / proposer.unit[:, None],
        )
        oddity = np.round(gaps.sum(2), 1)
    return np.lexsort((np.where(tied, oddity, -heights), ~tied))


@np.errstate(all="ignore")
@rough_slopes()
def candidates_of(curve: Curve) -> Candidates:
    """Return the best few maxima, and the best way to a limit at the place where little was left to gain."""
    optima, series = search(curve.target, ROUGH, _DEPTH).optima, np.arange(curve.model.series)[:, None]
    points = optima.point
    if not optima.regular.all():
        earlier = points - optima.drift * ~optima.regular[:, :, None]
        points = np.where((curve.target.log_density(earlier) > optima.value - _HANDICAP)[:, :, None], earlier, points)
    values = curve.completed(points)
    if points.shape[1] == 1:
        return Candidates(values)
    optima = without_explosive(curve.model, optima, curve.model.values | values)
    heights = np.where(
        optima.regular, optima.value + _HANDICAP, np.where((~optima.regular).cumsum(1) > 1, -np.inf, optima.value)
    )
    order = best_first(curve, optima, heights)[:, : min(_KEPT, max(np.isfinite(heights).sum(1).max(), 1))]
    order = np.where(np.isfinite(heights[series, order]), order, order[:, :1])
    return Candidates({each: x[series, order] for each, x in values.items()})
