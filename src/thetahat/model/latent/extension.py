"""Give a model the times and the points of new rows, as further levels that no data meet."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, inputs_behind, read_inputs
from thetahat.model.latent.flat_starts import Unseen
from thetahat.model.latent.points import Distances, Points, distinct
from thetahat.model.latent.timeline import Earlier, OverTime, Steps, Timeline, as_column
from thetahat.tables import Table, trusted_table

Levels = Timeline | Points
_MOST_AHEAD = 100_000


def levels_in(model: Model, table: Table | None = None) -> list[Levels]:
    """Return the timelines and the points of a model, or those whose columns the table has."""
    found = [each for each in model.spec.inputs if isinstance(each, Levels)]
    return [x for x in found if table is None or {*table.names}.issuperset(model.spec.columns_in([x.leaf]))]


def _read(model: Model, exprs: list[Expr], table: Table) -> dict[Expr, Array]:
    if absent := [name for name in model.spec.columns_in(exprs) if name not in table.names]:
        raise DataError(f"the new data lack {listing(map(repr, absent))}, which the hidden state's law needs")
    return model.values | read_inputs(inputs_behind(exprs, model.spec.inputs), table, model.memory)


def points_of(model: Model, levels: Points, table: Table) -> Array:
    return levels.where(table, _read(model, list(levels.inputs), table))


def places_of(model: Model, levels: Levels, table: Table) -> Array:
    """Return each row's level, or -1 if the model lacks it."""
    known = model.memory.state[levels]
    if isinstance(levels, Timeline):
        return np.asarray(known.places(*levels.where(table, known)))
    points, codes = distinct(np.hstack([known, points_of(model, levels, table)]))
    places = np.full(points.shape[1], -1)
    places[codes[: known.shape[1]]] = np.arange(known.shape[1])
    return places[codes[known.shape[1] :]]


def rows_ahead(model: Model, count: int) -> Table:
    """Return so many further times of each series, with the columns that never change within a series."""
    if not 1 <= count <= _MOST_AHEAD:
        raise ModelError(f"a forecast has from 1 to {_MOST_AHEAD:,} steps, not {count:,}")
    timelines = [each for each in levels_in(model) if isinstance(each, Timeline)]
    if not timelines:
        raise ModelError("a Gaussian process has no steps to count; give the inputs to predict at")
    timeline = max(timelines, key=lambda each: len(each.columns))
    steps, table = model.memory.state[timeline], model.table
    lasts = np.flatnonzero(steps.later == 0).repeat(count)
    times = steps.after(lasts, np.arange(len(lasts)) % count + 1)
    firsts = steps.rows[np.arange(len(steps.rows)) - steps.earlier][model.values[timeline.leaf][0, 0]]
    responses = model.spec.columns_in(each.response.value for each in model.spec.observations)
    others = (name for name in model.spec.columns if name not in (timeline.time, *responses))
    steady = [name for name in others if (table.levels(name)[0] == table.levels(name)[0][firsts]).all()]
    held = table.take(steps.rows[lasts])
    columns = {name: held.column(name).for_frame() for name in steady}
    return trusted_table(columns | {timeline.time: as_column(times, steps.reading)})


@dataclass(frozen=True)
class Extension:
    """A `model` with further levels. Along each such axis, `sources` has each level's place in the fit, or -1."""

    model: Model
    sources: dict[str, Array]

    def origins(self, fitted: Model) -> Array:
        """Return where each parameter stands among the fitted ones, or -1."""
        parts = []
        for symbol, part in fitted.slices.items():
            own = self.sources.get(symbol.axis, np.arange(part.stop - part.start))
            parts.append(np.where(own < 0, -1, part.start + own))
        return np.concatenate(parts)


def _needed(model: Model, steps: Steps, is_new: Array, asked: Array, axis: str) -> Array:
    """Mark the levels that are asked for or new, and those that a new one looks back at."""
    chains = [x.prior for x in model.structure.processes if isinstance(x.prior, Chain) and x.symbol.axis == axis]
    earlier = model.memory.state[next(x for x in levels_in(model) if x.axis == axis)].earlier
    depth = max(int(earlier[evaluate(each.begun, model.values)[0, 0] == 0].max()) + 1 for each in chains)
    if (is_new[:-1] & ~is_new[1:] & (steps.later[:-1] > 0)).any():
        raise DataError("the state can be drawn only after the last fitted time; add these rows with an empty response")
    needed = np.convolve(is_new, np.ones(depth + 1))[depth:] > 0
    needed[asked] = True
    return needed


def _timeline(model: Model, timeline: Timeline, table: Table, whole: bool) -> tuple[dict[object, object], Array]:
    """Return the memory of the timeline and of its covariates, and each level's place in the fit."""
    fitted = model.memory.state[timeline]
    steps = timeline.extended(fitted, table, model.rows)
    sources, state = fitted.places(steps.series, steps.times), dict[object, object]()
    kept, unseen = np.ones(len(sources), bool), steps.series[(sources < 0) & (steps.earlier == 0)]
    for each in (x for x in model.spec.parameters if unseen.size and x.symbol.axis == timeline.axis):
        if isinstance(each.prior, Chain) and not each.prior.first.proper:
            raise DataError(
                f"the fit never saw the series {str(unseen[0])!r}, and the first value of {each.name!r} is flat; give "
                f"it a law, as in initial({each.name}) ~ normal(m, s)"
            )
    if not whole:
        kept = _needed(model, steps, sources < 0, steps.places(*timeline.where(table, steps)), timeline.axis)
    for own in (x for x in model.spec.inputs if isinstance(x, OverTime) and x.timeline == timeline):
        new = _read(model, [own.source], table)
        both = {
            x: np.append(model.values[x], y, 2) for x, y in new.items() if x.axis == ROWS and y is not model.values[x]
        }
        state[own] = own.along(steps, model.values | both)[..., kept]
    return {timeline: steps.select(kept), **state}, sources[kept]


def laid_out_again(model: Model) -> Model:
    """Return the model with its timelines at its level of refinement."""
    own = tuple(each for each in model.spec.inputs if isinstance(each, Timeline | OverTime | Earlier | Unseen))
    axes, old = {each.axis for each in own}, model.memory
    labels = {axis: each for axis, each in old.labels.items() if axis not in axes}
    memory = replace(old, labels=labels, state={key: each for key, each in old.state.items() if key not in own})
    values = dict(model.values)
    for each in own:
        each.read(model.table, memory, values)
    return replace(model, memory=memory, values=values)


def extension(model: Model, table: Table, own: list[Levels], whole: bool) -> Extension:
    """Add the table's times and points. Unless `whole`, a timeline keeps only those that the table needs."""
    state, sources = dict(model.memory.state), {}
    for levels in own:
        for name in (x.name for x in model.spec.parameters if x.symbol.axis == levels.axis and not x.latent):
            raise DataError(f"{name!r} has no law, so it is known only at the fitted times")
        if isinstance(levels, Timeline):
            changed, sources[levels.axis] = _timeline(model, levels, table, whole)
            state |= changed
        else:
            known, new = state[levels], points_of(model, levels, table)
            state[levels], codes = distinct(np.hstack([known, new]))
            sources[levels.axis] = np.full(state[levels].shape[1], -1)
            sources[levels.axis][codes[: known.shape[1]]] = np.arange(known.shape[1])
    labels = {axis: each for axis, each in model.memory.labels.items() if axis not in sources}
    memory, values = replace(model.memory, labels=labels, state=state), dict(model.values)
    for each in model.spec.inputs:
        if isinstance(each, OverTime):
            values[each.leaf] = state[each]
        elif isinstance(each, Timeline) and each in own and not whole:
            each.declare(memory, values)
        elif each in own or isinstance(each, Earlier) or (isinstance(each, Distances | Unseen) and whole):
            each.read(model.table, memory, values)
    return Extension(replace(model, memory=memory, values=values), sources)
