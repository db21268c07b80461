"""The edges of a model's parameters that no range holds: its `require` lines, and the limits of its arguments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import sum_over
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, both, data, leaves, less, less_equal, log, maximum, ordered, where
from thetahat.algebra.functions import guard
from thetahat.arrays import Array
from thetahat.kernel.base import Kernel, of_series
from thetahat.kernel.numpy_kernel import NumpyKernel
from thetahat.model.bound import Model
from thetahat.model.spec import ModelSpec
from thetahat.model.structure.domains import legal
from thetahat.optimize.descents import optimise_from
from thetahat.target.base import Target

# A start is moved until each margin is this share of its sd over random points, by a pull that is stiff enough.
_ROOM, _STIFFNESS = 0.1, 1e4


@dataclass(frozen=True)
class Margin:
    """An expression that must stay positive, and the words for its edge."""

    expr: Expr
    edge: str


def _gaps(condition: Expr) -> Iterator[Expr]:
    for part in ordered([condition], stop=lambda part: part.op is not both):
        if part.op in (less, less_equal) and part.varying:
            yield part.args[1] - part.args[0]


@lru_cache(maxsize=256)
def margins_of(spec: ModelSpec) -> tuple[Margin, ...]:
    found = [Margin(gap, f"the edge of 'require {x.text}'") for x in spec.requirements for gap in _gaps(x.holds)]
    for law in (each.law for each in spec.observations):
        names = {expr: argument.name for argument, expr in law.slots()}
        for test in (x.args[0] for x in ordered([legal(law)]) if x.op is where and x is guard(x.args[0])):
            name, end = (
                next(((names[a], b) for a, b in (test.args, test.args[::-1]) if a in names), ("", ZERO))
                if len(test.args) == 2
                else ("", ZERO)
            )
            rows = " in some row" * bool(test.axis)
            words = (
                f"its {name} is {end.label:g}{rows}"
                if name and not end.args and not end.varying
                else "it ceases to be valid"
            )
            found += [Margin(gap, f"the edge of {law.name}, where {words}") for gap in _gaps(test)]
    known = {each.symbol for each in spec.parameters}
    return tuple(each for each in found if known.issuperset(leaves([each.expr], SYMBOL)))


@lru_cache(maxsize=256)
def _barrier(margins: tuple[Margin, ...]) -> Expr:
    # A margin may be zero whatever the parameters, as a mean at time zero is. The likelihood bars a negative one.
    return sum((sum_over(x.expr.axis, where(x.expr > 0, log(x.expr), 0)) for x in margins), ZERO)


def _kernel(target: Target, expr: Expr, values: dict[Expr, Array]) -> Kernel:
    return NumpyKernel(target.coordinates.rewrite(expr), target.coordinates.maps.unknowns, values)


def with_edges(target: Target, model: Model) -> Target:
    """Return the target with the barrier of the model's margins, and with a first start inside them."""
    if not (margins := margins_of(model.spec)):
        return target
    values, known = {**model.values, **target.coordinates.values}, target.proposer.series

    def barrier(series: Array) -> Kernel:
        return _kernel(target, _barrier(margins), of_series(values, np.searchsorted(known, series)))

    starts = target.proposer.starts.copy()
    outside = np.any([(x <= 0).any((1, 2)) for x in margins_at(model, target, starts[:, :1])], 0)
    if (
        outside.any()
        and target.proposer.explore
        and (outside := outside & (target.log_density(starts[:, :1])[:, 0] == -np.inf)).any()
    ):
        drawn = margins_at(model, target, target.proposer.explored(32))
        sds = {
            data(f"sd of margin {k}"): np.nanmedian(np.abs(np.diff(x, axis=1)), (1, 2), keepdims=True)
            for k, x in enumerate(drawn)
        }
        pairs = zip(margins, sds, strict=True)
        lack = sum((sum_over(x.expr.axis, maximum(_ROOM - x.expr / sd, 0) ** 2) for x, sd in pairs), ZERO)
        pulled = replace(target, kernel=_kernel(target, -_STIFFNESS * lack, values | sds))
        moved = optimise_from(
            pulled.proposing(suffices=False, geometric=0 * target.proposer.geometric), starts[:, :1], 30, tolerance=1e-3
        ).point
        starts[outside, :1] = moved[outside]
    return replace(target.proposing(starts=starts), barrier=barrier)


def margins_at(model: Model, target: Target, points: Array) -> list[Array]:
    found = evaluate_all([x.expr for x in margins_of(model.spec)], model.at(target.coordinates.natural(points)))
    return [x + np.zeros((*points.shape[:2], 1)) for x in found]
