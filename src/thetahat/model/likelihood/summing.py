"""Sum discrete unknowns out of a likelihood.

A cell is one level with one value for each unknown; an unknown of the whole model has one level. Each row's term is
computed for every cell of its level. What is left is an ordinary model of the other parameters, in which data stand in
for the unknowns, so that its starts and ranges are found as usual.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, AxisOp, gather, length, matvec, scatter, sum_over
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import (
    DATA,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    Values,
    data,
    exp,
    leaves,
    log,
    maximum,
    ordered,
    substitute,
    where,
)
from thetahat.algebra.functions import frozen
from thetahat.arrays import Array, distinct_of
from thetahat.errors import NotApplicableError, listing
from thetahat.families import numeric, support
from thetahat.families.base import expressions_in
from thetahat.families.classes import Classes
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, Codes, as_scalar
from thetahat.model.observation import Observation, Response
from thetahat.model.spec import ModelSpec, Parameter
from thetahat.model.structure.declaration import Summed

MOST_TERMS = 20_000_000  # Rows times values. One evaluation then takes a tenth of a second.
_CELLS, _TERMS, _LEVELS = "cells of the sum", "terms of the sum", "levels of the sum"
_DISTINCT, _PAIRS = "distinct terms of the sum", "pairs of a term and a cell"
_DENSE = 16  # A matrix product handles so many entries in the time of one look-up.
_IMPOSSIBLE = -1e30  # Minus infinity would leave no slope.


def _index(name: str, axis: str) -> Expr:
    return data(f"{name} of the {axis}", axis)


def stand_in(unknown: Expr, axis: str = ROWS) -> Expr:
    return data(f"value of {unknown.label} in the {axis}", axis)


def _codes(spec: ModelSpec) -> Expr | None:
    axis = spec.discrete[0].symbol.axis
    return next((each.leaf for each in spec.inputs if isinstance(each, Codes) and each.axis == axis), None)


@lru_cache(maxsize=64)
def _without_unknowns(spec: ModelSpec) -> ModelSpec:
    unknowns, codes = spec.discrete, _codes(spec)
    names, symbols = listing(each.name for each in unknowns), [each.symbol for each in unknowns]
    if len({each.axis for each in symbols}) > 1:
        raise NotApplicableError(f"{names} are summed out together, so they need the same index, or all none")

    def on_rows(expr: Expr) -> Expr:
        if codes is not None and expr.axis == symbols[0].axis:
            expr = gather(expr, codes)
        # A definition for each level is looked up whole, so the look-up moves inwards.
        while outer := [x for x in ordered([expr]) if x.op is GATHER and x.args[1] is codes and _mixes(x.args[0])]:
            expr = substitute(
                [expr], {x: x.args[0].op(*(gather(y, x.args[1]) for y in x.args[0].args)) for x in outer}
            )[0]
        found = substitute([expr], {gather(x, codes) if codes else x: stand_in(x) for x in symbols})[0]
        carried = (x.args[0] for x in ordered([found]) if isinstance(x.op, AxisOp))
        if {*map(stand_in, symbols), *symbols} & {*ordered(carried), *leaves([found], SYMBOL)}:
            raise NotApplicableError(f"{names} can be used only in a row's own formula, and not in a lag or a sum")
        return found

    def _mixes(expr: Expr) -> bool:
        return bool(expr.args) and not isinstance(expr.op, AxisOp) and not {*symbols}.isdisjoint(leaves([expr], SYMBOL))

    rest = tuple(each for each in spec.parameters if each not in unknowns)
    for each in (x for x in rest if x.prior and {*symbols} & {*leaves(expressions_in(x.prior), SYMBOL)}):
        raise NotApplicableError(
            f"the distribution of {each.name} cannot use a discrete unknown; put that in a mixture"
        )
    lines = [
        replace(x, law=x.law.mapped(on_rows), joint=x.joint and x.joint.mapped(on_rows)) for x in spec.observations
    ]
    priors = [
        Observation(Response(x.name, (value := stand_in(x.symbol)), value, value), x.prior.mapped(on_rows))
        for x in unknowns
        if x.prior
    ]
    tied = [each for each in spec.requirements if {*symbols} & {*leaves([each.holds], SYMBOL)}]
    return replace(
        spec,
        observations=(*lines, *priors),
        parameters=rest,
        requirements=tuple(each for each in spec.requirements if each not in tied),
        derived={name: x for name, x in spec.derived.items() if {*symbols}.isdisjoint(leaves([x], SYMBOL))},
        written=None,
        summed=Summed(tuple(symbols), tuple(on_rows(each.holds) for each in tied)),
    )


def is_unbounded(unknown: Parameter) -> bool:
    assert unknown.prior is not None
    return (upper := unknown.prior.support()[1]).varying or upper.label == math.inf


def _values_of(model: Model, unknown: Parameter) -> Array:
    """Return the values to sum over. With no upper end they stop at first well beyond the data and a fixed prior."""
    law = unknown.prior
    assert law is not None
    if isinstance(law, Classes):
        return np.array(law.values, float)
    lower, upper = (np.array(0) if end.varying else evaluate(end, model.values) for end in law.support())
    if is_unbounded(unknown) and not (upper := np.array(model.memory.sizes.get(unknown.name, 0))):
        counts = [model.column(x.response.value).max() for x in model.spec.observations if x.law.discrete]
        is_fixed = not any(each.varying for each in expressions_in(law))
        counts += [numeric.quantile(law, np.array(1 - 1e-6), model.values).max() * 0.7] if is_fixed else []
        upper = np.array(2 * np.fmax.reduce(counts, initial=0) + 10)
    if (size := np.floor(upper.max()) - np.ceil(lower.min()) + 1) * model.rows > MOST_TERMS:
        raise NotApplicableError(
            f"{unknown.name} has {size:,.0f} values, too many to sum over in each of {model.rows:,} rows; narrow its "
            "distribution, or make it continuous"
        )
    return np.ceil(lower.min()) + np.arange(size)


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum over the discrete unknowns of a `model` of one series."""

    model: Model

    @cached_property
    def ranges(self) -> list[Array]:
        return [_values_of(self.model, each) for each in self.model.spec.discrete]

    @cached_property
    def grid(self) -> Array:
        """Every combination of values, with shape (unknowns, combinations)."""
        if (count := math.prod(map(len, self.ranges))) * self.model.rows > MOST_TERMS:
            raise NotApplicableError(
                f"{listing(x.name for x in self.model.spec.discrete)} have {count:,} combinations of values, too many "
                f"to sum over in each of {self.model.rows:,} rows; narrow their distributions"
            )
        return np.reshape(np.meshgrid(*self.ranges, indexing="ij"), (len(self.ranges), -1))

    @cached_property
    def outer(self) -> Model:
        """The model of the other parameters."""
        model, codes, count = self.model, _codes(self.model.spec), self.grid.shape[1]
        spec, levels = _without_unknowns(model.spec), model.width(model.spec.discrete[0].symbol)
        level, own = model.values[codes][0, 0] if codes else np.zeros(model.rows, int), np.arange(count)
        firsts, starts = np.unique(level, return_index=True)[1], count * np.arange(levels)[:, None]
        found = {
            _index("row", _TERMS): np.arange(model.rows).repeat(count),
            _index("cell", _TERMS): count * level[:, None] + own,
            _index("row", _CELLS): firsts.repeat(count),
            _index("level", _CELLS): np.arange(levels).repeat(count),
            _index("cell", _LEVELS): starts,
            _index("level", ROWS): level,
        }
        found |= {_index(f"turn {k}", _CELLS): starts + (own + 2**k) % count for k in range((count - 1).bit_length())}
        for unknown, values in zip(model.spec.discrete, self.grid, strict=True):
            found[stand_in(unknown.symbol, _TERMS)] = np.tile(values, model.rows)
            found[stand_in(unknown.symbol, _CELLS)] = np.tile(values, levels)
        sizes = {_TERMS: count * model.rows, _CELLS: count * levels, _LEVELS: levels}
        values = {leaf: x.reshape(1, 1, -1) for leaf, x in found.items()}
        outer = replace(model, spec=spec).with_values(values | {length(x): as_scalar(n) for x, n in sizes.items()})
        return at_cells(outer, spread_over(outer, 0.5))


def shape_of(outer: Model) -> tuple[int, int]:
    """Return the number of levels, and of the cells of each."""
    levels, cells = (int(outer.values[length(each)].item()) for each in (_LEVELS, _CELLS))
    return levels, cells // levels


def spread_over(outer: Model, share: float) -> Array:
    """Return a cell for each level: about this `share` of the way, and further if its responses are high."""
    (levels, count), level = shape_of(outer), outer.values[_index("level", ROWS)][0, 0]
    means = np.bincount(level, np.nan_to_num(outer.sample(outer.spec.observations[0]).values[0])) / np.bincount(level)
    ranks = (means.argsort(stable=True).argsort() + 0.5) / levels
    return (count * ranks ** math.log(share, 0.5)).astype(int)


def at_cells(outer: Model, chosen: Array) -> Model:
    """Return the model with the values of these cells, one for each level, standing in for the unknowns."""
    assert outer.spec.summed is not None
    by_row = chosen[outer.values[_index("level", ROWS)]]
    return outer.with_values(
        {stand_in(x): outer.values[stand_in(x, _CELLS)][0, 0][by_row] for x in outer.spec.summed.unknowns}
    )


def _possible(expr: Expr, unknowns: Sequence[Expr], axis: str) -> Expr:
    """Take an expression along the rows to the terms or the cells. What has no unknown in it is computed once a row."""
    own, moved = {stand_in(x): stand_in(x, axis) for x in unknowns}, set[Expr]()
    for each in ordered([expr]):
        if each in own or not moved.isdisjoint(each.args):
            moved.add(each)
    parts = ordered([expr], stop=lambda each: each not in moved)
    rest = {x: gather(x, _index("row", axis)) for x in parts if x not in moved and x.axis == ROWS}
    found = substitute([expr], own | rest)[0]
    return where(found > _IMPOSSIBLE, found, _IMPOSSIBLE)


def _merged(term: Expr, values: Values, cells: int) -> tuple[Expr, dict[Expr, Array], int]:
    """Return each cell's total, new leaves, and the work. Terms with the same data are computed once.

    On either side of a change point, for instance, a row's term is the same whatever that point is.
    """
    parts = ordered([term], stop=lambda each: not each.varying or each.axis != _TERMS)
    keys, cell = [x for x in parts if x.axis == _TERMS and not x.varying], values[_index("cell", _TERMS)][0, 0]
    columns = [np.broadcast_to(x, (1, 1, len(cell)))[0, 0] for x in evaluate_all(keys, values)]
    codes = np.zeros(len(cell), np.int64)
    for column in columns:
        distinct = np.unique(column)
        codes = codes * len(distinct) + distinct.searchsorted(column)
        codes = distinct_of(codes).searchsorted(codes)
    if not columns or codes.max() > len(cell) / 2:
        return scatter(term, _index("cell", _TERMS), _CELLS), {}, len(cell)
    firsts = np.empty(codes.max() + 1, np.int64)
    firsts[codes] = np.arange(len(codes))
    new = {key: data(f"key {k} of the {_DISTINCT}", _DISTINCT) for k, key in enumerate(keys)}
    found = {leaf: column[None, None, firsts] for leaf, column in zip(new.values(), columns, strict=True)}
    found[length(_DISTINCT)], term = as_scalar(len(firsts)), substitute([term], new)[0]
    pairs, counts = np.unique(codes * cells + cell, return_counts=True)
    if len(firsts) * cells < _DENSE * len(pairs):
        matrix = np.bincount(pairs, counts, len(firsts) * cells).reshape(1, -1, cells)
        return matvec(term, leaf := _index("counts", _CELLS)), found | {leaf: matrix}, matrix.size // _DENSE + cells
    leaves_of_pairs = [_index(name, _PAIRS) for name in ("term", "cell", "count")]
    found |= {x: y[None, None] for x, y in zip(leaves_of_pairs, (*np.divmod(pairs, cells), 1.0 * counts), strict=True)}
    total = scatter(gather(term, leaves_of_pairs[0]) * leaves_of_pairs[2], leaves_of_pairs[1], _CELLS)
    return total, found | {length(_PAIRS): as_scalar(len(pairs))}, len(pairs) // 4 + len(firsts) + cells


def cell_logs(outer: Model, terms: Sequence[Expr]) -> tuple[Expr, dict[Expr, Array], int]:
    """Return the joint log-density in each cell, its values and its work, from a row's `terms` for each line."""
    summed, row = outer.spec.summed, sum(terms, ZERO)
    assert summed is not None
    lines = outer.spec.observations[len(terms) :]
    prior = sum((support.log_density(x.law, x.response.value) + support.legal(x.law) for x in lines), ZERO)
    prior = sum((where(each, 0, -math.inf) for each in summed.requirements), prior)
    term = _possible(row * (outer.counts or ONE), summed.unknowns, _TERMS)
    # Merging takes longer than a fit's evaluations, so it is kept for as long as the data are the same.
    used, shape = [outer.values[x] for x in leaves([term], DATA) if x.axis == ROWS], shape_of(outer)
    kept = outer.memory.state.get((term, shape))
    if not kept or not all(map(operator.is_, kept[0], used)):
        kept = outer.memory.state[term, shape] = used, _merged(term, outer.values, math.prod(shape))
    total, values, work = kept[1]
    return total + _possible(prior, summed.unknowns, _CELLS), outer.values | values, work


def log_total(outer: Model, logs: Expr) -> Expr:
    """Return the sum over the levels of the log of the sum over their cells. Doubling finds each level's largest."""
    top = frozen(logs)
    for k in range((shape_of(outer)[1] - 1).bit_length()):
        top = maximum(top, gather(top, _index(f"turn {k}", _CELLS)))
    totals = scatter(exp(logs - top), _index("level", _CELLS), _LEVELS)
    return sum_over(_LEVELS, log(totals) + gather(top, _index("cell", _LEVELS)))
