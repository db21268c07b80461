"""A model on some of its many rows, where a search is cheap."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, SMALLEST, SUM, AxisOp, length
from thetahat.algebra.expr import ordered
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, as_scalar
from thetahat.model.dynamic.description import EARLIER, ORDER
from thetahat.model.structure import Structure

# Judgements: a part has this many rows, which show all but narrow features, and the next has so many times more.
# Where a row costs as much as a step of a solver, the first part has fewer.
_FIRST, _FIRST_OF_COSTLY, _COSTLY, _GROWTH = 500, 120, 20, 4


@lru_cache(maxsize=256)
def _has_separate_rows(structure: Structure) -> bool:
    moves = (x for x in ordered(structure.arguments) if isinstance(x.op, AxisOp) and x.op not in (SUM, SMALLEST))
    return not any(x.args[0].axis == ROWS for x in moves)


@lru_cache(maxsize=16)
def _irregular(rows: int, count: int) -> Array:
    """Choose one place in each of `count` stretches, at no regular step that a cycle could hide behind."""
    return ((np.arange(count) + np.random.default_rng(0).random(count)) * rows / count).astype(int)


def _of_every_level(model: Model) -> Iterator[Array]:
    """Yield a row of each level of each large factor, from each half of the data, so that a part misses none."""
    large, half = model.large_factors(), model.rows // 2
    look_ups = (x.args for x in ordered(model.structure.arguments if large else ()) if x.op is GATHER)
    for each, index in (pair for pair in look_ups if pair[0] in large and pair[1] in model.values):
        for some in (slice(half), slice(half, None)) if index.axis == ROWS else ():
            rows = np.full(model.width(each), -1)
            rows[model.values[index][0, 0, some]] = np.arange(*some.indices(model.rows))
            yield rows[rows >= 0]


def _of_ordered(model: Model, count: int) -> Model | None:
    from thetahat.model.dynamic.order import of_some_rows

    firsts, kept = model.values[EARLIER][0, 0] == 0, np.zeros(model.rows, dtype=bool)
    if not model.dependence.times:
        kept[:count] = True
    elif model.dependence.needs_history:
        # Whole series are kept.
        order = model.values[ORDER][0, 0]
        labels = np.cumsum(firsts[order]) - 1
        kept[order] = np.isin(labels, _irregular(labels[-1] + 1, -(-(labels[-1] + 1) * count // model.rows)))
    else:
        kept[_irregular(model.rows, count)] = True
        kept |= firsts
    return None if 2 * kept.sum() > model.rows else of_some_rows(model, kept)


def _first(model: Model) -> int:
    cost = model.dependence.cost * max(each.law.cost for each in model.spec.observations)
    return _FIRST_OF_COSTLY if cost >= _COSTLY else _FIRST


def has_parts(model: Model) -> bool:
    return model.rows >= _first(model) * _GROWTH and not model.spec.summed


def parts_of(model: Model, series: Array, count: int = 0) -> Iterator[Model]:
    """Yield these series on ever more of their rows, from at least `count` up to a quarter of them."""
    count = max(count, _first(model))
    while count * _GROWTH <= model.rows:
        own, part = model.select(series), None
        if model.dependence.is_ordered:
            part = _of_ordered(own, count)
        elif _has_separate_rows(model.structure):
            rows = np.concatenate([_irregular(model.rows, count), *_of_every_level(model)])
            values = {leaf: x.take(rows, -1) for leaf, x in own.values.items() if leaf.axis == ROWS}
            part = own.with_values(values | {length(ROWS): as_scalar(len(rows))})
        if part is None:
            return
        yield part
        count *= _GROWTH
