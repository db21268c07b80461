"""The edges of a model's parameters that no range holds: its `require` lines, and the limits of its arguments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce

import numpy as np

from thetahat.algebra.axes import sum_over
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    SYMBOL,
    ZERO,
    Expr,
    both,
    data,
    either,
    leaves,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    ordered,
    sqrt,
    where,
)
from thetahat.algebra.functions import guard
from thetahat.arrays import Array
from thetahat.families.base import Law
from thetahat.kernel.base import Kernel, of_series
from thetahat.kernel.numpy_kernel import NumpyKernel
from thetahat.model.bound import Model
from thetahat.model.spec import ModelSpec
from thetahat.model.structure.domains import legal
from thetahat.optimize.edges import inside
from thetahat.optimize.hessians import stencil
from thetahat.target.base import Edges, Target

# A start is moved until each margin is this share of its unit, by a pull that is stiff enough.
_ROOM, _STIFFNESS = 0.1, 1e4
# An edge is near within this share of a coordinate's size or error, and is reached if the objective loses less there.
_SHORT, _AS_HIGH, _BISECTIONS = 1e-3, 1e-3, 14


@dataclass(frozen=True)
class Margin:
    """An expression that must stay positive, and the words for its edge."""

    expr: Expr
    edge: str


def _gaps(condition: Expr) -> list[Expr]:
    """Return expressions that are all positive where the condition holds."""
    if condition.op in (less, less_equal):
        return [condition.args[1] - condition.args[0]] * condition.varying
    sides = [_gaps(each) for each in condition.args] if condition.op in (both, either) else []
    if condition.op is either:
        return [maximum(*(reduce(minimum, each) for each in sides))] if all(sides) else []
    return [gap for each in sides for gap in each]


def _words(law: Law, test: Expr) -> str:
    for argument, expr in law.slots():
        for end in (end for end in test.args if expr in test.args and end.op is CONSTANT):
            return f"its {argument.name} is {end.label:g}" + " in some row" * bool(test.axis)
    return "it ceases to be valid"


@lru_cache(maxsize=256)
def margins_of(spec: ModelSpec) -> tuple[Margin, ...]:
    found = [Margin(gap, f"the edge of 'require {x.text}'") for x in spec.requirements for gap in _gaps(x.holds)]
    for law in (each.law for each in spec.observations):
        for test in (x.args[0] for x in ordered([legal(law)]) if x.op is where and x is guard(x.args[0])):
            found += [Margin(gap, f"the edge of {law.name}, where {_words(law, test)}") for gap in _gaps(test)]
    # A root or a logarithm in a requirement has an edge of its own.
    roots = [
        (x.args[0], each.edge) for each in found for x in ordered([each.expr]) if x.op in (sqrt, log) and x.varying
    ]
    found += [Margin(*each) for each in roots if "require" in each[1]]
    known = {each.symbol for each in spec.parameters}
    return tuple(each for each in found if known.issuperset(leaves([each.expr], SYMBOL)))


@lru_cache(maxsize=256)
def _barrier(margins: tuple[Margin, ...]) -> Expr:
    # A margin may be zero whatever the parameters, as a mean at time zero is. The likelihood bars a negative one.
    return sum((sum_over(x.expr.axis, where(x.expr > 0, log(x.expr), 0)) for x in margins), ZERO)


def with_edges(target: Target, model: Model) -> Target:
    """Return the target with the edges of the model's margins, and with its starts inside them."""
    if not (margins := margins_of(model.spec)):
        return target
    values, units = (
        {**model.values, **target.coordinates.values},
        [data(f"unit of margin {k}") for k in range(len(margins))],
    )

    def kernel(expr: Expr, more: dict[Expr, Array], series: Array) -> Kernel:
        own = of_series(values | more, np.searchsorted(target.proposer.series, series))
        return NumpyKernel(target.coordinates.rewrite(expr), target.coordinates.maps.unknowns, own)

    def attraction(series: Array) -> Kernel:
        # A margin's unit is its change over a standard error, which is small enough for a narrow range to hold it.
        first, spread = target.proposer.starts[:, :1], target.proposer.spread[:, None]
        found = margins_at(model, target, first + spread * stencil(target.dimension))
        changes = [np.nan_to_num(np.abs(x - x[:, :1]), posinf=0).max((1, 2), keepdims=True) for x in found]
        lacks = (maximum(_ROOM - x.expr / unit, 0) ** 2 for x, unit in zip(margins, units, strict=True))
        total = sum((sum_over(lack.axis, where(lack < INFINITY, lack, 0)) for lack in lacks), ZERO)
        return kernel(
            -_STIFFNESS * total, {u: np.where(x > 0, x, 1) for u, x in zip(units, changes, strict=True)}, series
        )

    found = replace(target, edges=Edges(partial(kernel, _barrier(margins), {}), attraction))
    starts = target.proposer.starts
    if (outside := np.any([~(x > 0).all(2) for x in margins_at(model, target, starts)], 0)).any():
        place, starts = np.nonzero(outside & (target.log_density(starts) == -np.inf)), starts.copy()
        starts[place] = inside(found.select(place[0]), starts[place][:, None])[:, 0] if place[0].size else 0
    return found.proposing(starts=starts)


def margins_at(model: Model, target: Target, points: Array) -> list[Array]:
    found = evaluate_all([x.expr for x in margins_of(model.spec)], model.at(target.coordinates.natural(points)))
    return [x + np.zeros((*points.shape[:2], 1)) for x in found]


def active_edges(model: Model, target: Target, point: Array) -> dict[str, Array]:
    """Return the edges on which the point of one series lies, each with the coordinates that it restricts.

    A short step in one coordinate crosses such an edge, and the objective is as high there as at the point.
    """
    if target.edges is None:
        return {}
    reach = _SHORT * np.maximum(np.abs(point) * ~target.coordinates.bounded, target.proposer.spread[0])
    steps, here = reach * stencil(len(point))[1:], margins_at(model, target, point[None, None])

    def crossed(shares: Array) -> Array:
        found = margins_at(model, target, (point + shares[:, None] * steps)[None])
        return np.array([(~(x >= 0) & (before >= 0))[0].any(1) for x, before in zip(found, here, strict=True)])

    inner, outer = np.zeros(len(steps)), np.ones(len(steps))
    for _ in range(_BISECTIONS):
        beyond = crossed(middle := (inner + outer) / 2).any(0)
        inner, outer = np.where(beyond, inner, middle), np.where(beyond, middle, outer)
    value, *values = target.log_density(np.vstack([point, point + inner[:, None] * steps])[None])[0]
    reached, active = crossed(outer) & (np.array(values) > value - _AS_HIGH), dict[str, Array]()
    for margin, sides in zip(margins_of(model.spec), reached, strict=True):
        if sides.any():
            active[margin.edge] = active.get(margin.edge, False) | sides.reshape(2, -1).any(0)
    return active
