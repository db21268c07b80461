"""Refuse a model in which a state's flat first value can stand in for a parameter, as it does for an intercept."""

from __future__ import annotations

from collections.abc import Collection
from operator import itemgetter

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, data, equal, leaves, ordered, substitute, symbol, where
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.dynamics.recursion import past, recur
from thetahat.errors import UnidentifiedError, listing
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.latent.flat_starts import lagged
from thetahat.model.latent.paths import effects_in_time
from thetahat.solvers.triangle import RANK_TOLERANCE, scaled_svd, triangular_factor

_MOST = 200  # Each unknown costs a pass over the levels, and a column of memory.


def _carried(model: Model, values: dict[Expr, Array], firsts: dict[Expr, str]) -> dict[Expr, Expr]:
    """Return each state as the recursion of its mean, with its steps held. Its flat first values join the `firsts`."""
    effects, found = [each for each in effects_in_time(model) if isinstance(each.prior, Chain)], dict[Expr, Expr]()
    for axis in {each.symbol.axis for each in effects}:
        own = [each for each in effects if each.symbol.axis == axis]
        states, formulas, links = [each.symbol for each in own], dict[Expr, Expr](), dict[Expr, tuple[int, int]]()
        for each in own:
            chain = each.prior
            assert isinstance(chain, Chain)
            mean, first = chain.step.in_role("location", each.symbol), ZERO
            links |= {x: (states.index(y), k) for x in ordered([mean]) for y, k in [lagged(x)] if k and y in states}
            values[step := data(f"steps of {each.symbol.label}", axis)] = evaluate(each.symbol - mean, values)
            values[held := data(f"path of {each.symbol.label}", axis)] = values[each.symbol]
            earlier = values[rows_beside(1, axis)][evaluate(chain.begun, values) == 0]
            for k in () if chain.first.proper else range(min(earlier.max() + 1, _MOST)):
                firsts[change := symbol(f"first value {k} of {each.symbol.label}")] = each.name
                values[change], first = np.zeros((1, 1, 1)), first + equal(rows_beside(1, axis), k) * change
            meanings = {x: past(*link) for x, link in links.items()} | {each.symbol: held} | formulas
            formulas[each.symbol] = where(chain.begun, substitute([mean], meanings)[0] + step, held + first)
        found |= zip(states, recur(list(formulas.values()), list(dict.fromkeys(links.values())), axis), strict=True)
    return found


@np.errstate(all="ignore")
def check_first_values(model: Model, start: Array, exempt: Collection[Expr]) -> None:
    structure = model.structure
    chains = [each.prior for each in structure.processes if isinstance(each.prior, Chain)]
    means = [x for line in structure.observations for x in (expr for _, expr in line.law.slots()) if x.axis]
    inside = leaves([*means, *(each.step.in_role("location", ZERO) for each in chains)], SYMBOL)
    unknowns = {p.symbol: p.name for p in model.spec.parameters if p.symbol in inside and not p.latent}
    # The size of the steps tells a parameter too, as it does the noise of a geometric Brownian motion. So does the
    # spread of the data, as it does the shape k in gamma(k, mean/k).
    shapes = [expr for line in structure.observations for _, expr in line.law.slots() if expr.op is SYMBOL]
    sizes = leaves([*shapes, *(each.step.in_role("scale", ZERO) for each in chains)], SYMBOL)
    unknowns = {each: name for each, name in unknowns.items() if each not in (*exempt, *sizes)}
    flat = sum(not each.first.proper for each in chains)
    if not flat or flat + len(unknowns) < 2 or len(model.places_of(unknowns)) > _MOST or model.series > 1:
        return
    values, firsts = model.at(start), dict[Expr, str]()
    exprs = substitute(means, _carried(model, values, firsts))
    slopes = [value_and_slopes(each, [*firsts, *unknowns], values)[1] for each in exprs if each.varying]
    factor = triangular_factor(np.concatenate([triangular_factor(each) for each in slopes], 1).swapaxes(1, 2))
    if not np.isfinite(factor).all():
        return
    _, (singular,), (directions,) = scaled_svd(factor)
    norms = np.hypot.reduce(factor[0], axis=0)
    idle = np.abs(directions[singular <= RANK_TOLERANCE * singular[0]] * norms).max(0, initial=0) > 1e-6
    names = [f"the first value of {name}" for name in firsts.values()]
    names += [x for each, name in unknowns.items() for x in model.element_names(name, each.axis)]
    if idle.any():
        which = listing(dict.fromkeys(name for name, marked in zip(names, idle, strict=True) if marked), most=6)
        advice = "a change in one can be undone by the others, through the hidden state. Remove one of them"
        for state, _ in [*filter(itemgetter(1), zip(firsts.values(), idle, strict=False))][:1]:
            advice = (
                "a state's first value is flat. Remove an intercept or a term, or give that value a law, as in "
                f"initial({state}) ~ normal(0, 1)"
            )
        raise UnidentifiedError(f"the data cannot identify {which} separately: {advice}")
