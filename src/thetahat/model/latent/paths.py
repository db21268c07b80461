"""Draw hidden states forwards in time, with whatever else is indexed by their time."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

import numpy as np

from thetahat.algebra.axes import GATHER, gather
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ZERO, Expr, Values, data, ordered, substitute
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.errors import NotApplicableError
from thetahat.families import numeric
from thetahat.families.base import Law, expressions_in
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.spec import Parameter

_NOW = data("levels being drawn", "levels being drawn")


def effects_in_time(model: Model) -> list[Parameter]:
    """Return the effects along a timeline, each after those that its law uses at the same time."""
    axes = {each.symbol.axis for each in model.structure.processes if isinstance(each.prior, Chain)}
    own = {each.symbol: each for each in model.spec.parameters if each.latent and each.symbol.axis in axes}
    needs = {
        symbol: own.keys() & ordered(expressions_in(each.prior), stop=lambda x: x.op is GATHER)
        for symbol, each in own.items()
    }
    try:
        return [own[each] for each in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise NotApplicableError("the states depend on each other at one time, so none can be drawn first") from None


def _now(expr: Expr, index: Expr = _NOW) -> Expr:
    """Return an expression at a few levels, with the picking moved to its leaves."""
    parts = ordered([expr], stop=lambda x: not x.axis or x.op is GATHER)
    looked_up = {x: _now(x.args[0], gather(x.args[1], index)) for x in parts if x.op is GATHER}
    return substitute([expr], {x: gather(x, index) for x in parts if x.axis and not x.args} | looked_up)[0]


def _resting(law: Law, state: Expr, values: Values) -> Array:
    """Return where a state that reverts comes to rest, and otherwise a plain value inside its range."""
    lower, upper = evaluate_all(law.support(), values)
    plain = np.where(np.isfinite(lower), np.where(np.isfinite(upper), (lower + upper) / 2, lower + 1), 0)
    if getattr(law, "link", None) == "log" or (mean := law.in_role("location", ZERO)) is ZERO:
        return plain
    zeros = {x: np.nan_to_num(values[x]) * (x is not state) for x in ordered([mean]) if x.varying and not x.args}
    level, pull = evaluate_all((mean, 1 - derivative(mean, state)), {**values, **zeros})
    return np.where(np.abs(pull) > 1e-9, level / pull, plain)[..., -1:]


@np.errstate(all="ignore")
def draw_in_time(model: Model, vectors: Array, rng: np.random.Generator, rest_if_flat: bool = False) -> None:
    """Fill in place the levels that are NaN in the first vector. A flat first value may be set to come to rest."""
    if not (effects := effects_in_time(model)):
        return
    values, plan = model.at(vectors), []
    for each in effects:
        assert each.prior is not None
        law, own = each.prior, values[each.symbol]
        missing, earlier = np.isnan(own[0, 0]), values[rows_beside(1, each.symbol.axis)][0, 0]
        begun = evaluate(law.begun, values)[0, 0] > 0 if isinstance(law, Chain) else np.ones(len(missing), bool)
        for part, levels in zip(
            (law.step, law.first) if isinstance(law, Chain) else [law], (begun, ~begun), strict=False
        ):
            if not (levels := np.flatnonzero(levels & missing)).size:
                continue
            if part.proper:
                levels = levels[earlier[levels].argsort(stable=True)]
                times, firsts = np.unique(earlier[levels], return_index=True)
                turns = zip(times.tolist(), np.split(levels, firsts[1:]), strict=True)
                now = part.mapped(_now)
                plan += [(time, own, now, some) for time, some in turns]
            elif rest_if_flat and isinstance(law, Chain):
                own[..., levels] = _resting(law.step, each.symbol, values)
            else:
                raise NotApplicableError(
                    f"the first value of {each.name!r} is flat, so a new series cannot be drawn; give it a law, as in "
                    f"initial({each.name}) ~ normal(0, 1)"
                )
    for _, own, law, some in sorted(plan, key=lambda turn: turn[0]):
        values[_NOW] = some[None, None]
        own[..., some] = numeric.draw(law, rng, (*vectors.shape[:2], len(some)), values)
