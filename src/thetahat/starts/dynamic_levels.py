"""Rank and spread the starts of equations whose parameters differ by level.

They were sought with one value for all the levels, at which two can tie, as when absorption and elimination swap.
Only one of those may fit once each level has its own value, and a sampler does not cross from the other.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves, ordered
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.starts.dynamic_trials import Line, formula_coefficients
from thetahat.starts.levels import fit_levels

_STEPS = 3  # Of Gauss-Newton: enough to rank the candidates, which need not converge.
# A level leaves the common value for one of these multiples, if that divides its sum of squares by `_GAIN`.
_MULTIPLES, _GAIN = 3.0 ** np.arange(-5, 6), 4


def scaled_by_level(
    model: Model, lines: list[Line], known: Mapping[Expr, Array], found: dict[Expr, Array]
) -> dict[Expr, Array]:
    """Give each level its own order of magnitude: a rate that is far too fast leaves the likelihood flat."""
    if not model.spec.dynamics.time:
        return found
    exprs, found = tuple(line.expr for line in lines), dict(found)
    free = {each.symbol for each in model.spec.parameters if not each.latent} - formula_coefficients(exprs)
    look_ups = [part.args for part in ordered(exprs) if part.op is GATHER and part.axis == ROWS]
    for each, index in (pair for pair in look_ups if pair[0] in free & found.keys()):
        values = {**model.values, **{s: x[:1] for s, x in {**known, **found}.items()}}
        if not set(leaves(exprs, SYMBOL)) <= values.keys():
            break
        tried, domain = values[each] * _MULTIPLES[:, None, None], model.structure.domains(True)[each]
        pairs = zip(evaluate_all(exprs, values | {each: tried}), lines, strict=True)
        errors = sum(np.where(line.weights > 0, (x[:, 0] - line.target) * line.weights, 0) ** 2 for x, line in pairs)
        squares = np.array([np.bincount(values[index][0, 0], row, tried.shape[2]) for row in np.asarray(errors)])
        squares[_MULTIPLES == 1] /= _GAIN
        squares[np.isnan(squares) | (tried[:, 0] <= domain.lower) | (tried[:, 0] >= domain.upper)] = np.inf
        factors = np.where(squares.min(0) < squares[_MULTIPLES == 1], _MULTIPLES[squares.argmin(0)], 1)
        found[each] = np.concatenate([values[each] * factors, found[each][1:]])
    return found


def ranked(model: Model, lines: list[Line], known: Mapping[Expr, Array], found: dict[Expr, Array]) -> dict[Expr, Array]:
    """Sort the candidates in `found`, the best first. Those that break a `require` come last."""
    given = {**model.values, **{each: x[:1] for each, x in known.items()}}
    count = max(map(len, found.values()))
    ranks = [_rank(model, lines, given | {each: x[i : i + 1] for each, x in found.items()}) for i in range(count)]
    order = sorted(range(count), key=ranks.__getitem__)
    return {each: x[order] for each, x in found.items()}


def _centres(model: Model, values: dict[Expr, Array]) -> dict[Expr, Array]:
    """Return the typical value of each normal or lognormal effect, which a `require` may speak of."""
    found = {}
    for each in model.spec.parameters:
        if each.latent and each.prior and each.symbol in values:
            normal = each.prior.normalised(each.symbol)
            if normal is not None and leaves([normal], SYMBOL) == [each.symbol]:
                found[each.prior.in_role("location", ZERO)] = evaluate(normal, values).mean(2, keepdims=True)
    return {each: x for each, x in found.items() if each.op is SYMBOL}


def _rank(model: Model, lines: list[Line], values: dict[Expr, Array]) -> tuple[int, float]:
    centred = _centres(model, values) | values
    rules = [each.holds for each in model.spec.requirements if set(leaves([each.holds], SYMBOL)) <= centred.keys()]
    broken = sum(not evaluate(rule, centred).all() for rule in rules)
    ranges, squares = model.structure.domains(True), 0.0
    for line in (line for line in lines if set(leaves([line.expr], SYMBOL)) <= values.keys()):
        indexed = [s for s in leaves([line.expr], SYMBOL) if s.axis and s not in formula_coefficients((line.expr,))]
        target = np.where(line.weights > 0, line.target, np.nan)[None]
        for _ in range(_STEPS):
            for _, alike in groupby(sorted(indexed, key=lambda s: s.axis), lambda s: s.axis):
                values |= fit_levels(line.expr, target, list(alike), values, ranges)
        errors = (evaluate(line.expr, values)[0] - target) * line.weights
        squares += np.square(errors[:, line.weights > 0]).sum()
    return broken, float(np.nan_to_num(squares, nan=np.inf))
