"""Levels that the fit never saw: their group effects are drawn from the population of such effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import special

from thetahat.algebra.axes import GATHER, SUM, AxisOp, length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, Values, data, ordered
from thetahat.algebra.invert import solve
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.families.base import expressions_in
from thetahat.inference.prediction.parameter_draws import generator, lift_zero_scales, mirrored_draws
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Codes, Level, Memory, as_scalar
from thetahat.model.formulas.design import Design
from thetahat.tables import Table
from thetahat.tables.cells import positions_among

_MANY_LEVELS = 200  # The draws of so many take 13 MB.
_SCORE = data("normal score of an effect")
Labels = dict[str, tuple[str, ...]]


def _has_population(model: Model, axis: str) -> bool:
    """Whether a new level along this axis can be drawn: it has only group effects, and no coefficient or covariate."""
    own = [each for each in model.spec.parameters if each.symbol.axis == axis]
    factors = [factor for each in model.spec.inputs if isinstance(each, Design) for factor in each.factors]
    others = axis in (*(leaf.axis for leaf in model.values), *(factor.axis for factor in factors))
    is_process = any(each.symbol.axis == axis for each in model.structure.processes)
    is_summed = any(x.op is SUM and x.args[0].axis == axis for x in ordered(model.structure.arguments))
    return bool(own) and all(each.latent for each in own) and not (others or is_process or is_summed)


def groupings(model: Model, table: Table | None = None) -> list[Codes]:
    """Return the groupings that have a population, or those of them that the table has."""
    found = [each for each in model.spec.inputs if isinstance(each, Codes) and _has_population(model, each.axis)]
    return [each for each in found if table is None or set(each.columns) <= set(table.names)]


def new_codes(model: Model, table: Table) -> dict[str, Array]:
    """Return each row's level along each axis that has a population, as the table numbers them, or -1 if not new."""
    found = {}
    for each in groupings(model, table):
        codes, labels = each.levels(table)
        places = np.array([*positions_among(labels, model.memory.labels[each.axis]), 0])
        found[each.axis] = np.where(places[codes] < 0, codes, -1)
    return found


def effects_at(model: Model, scores: Mapping[Expr, Array], values: Values) -> dict[Expr, Array]:
    """Return the values with these effects where their distributions put their standard normal scores."""
    found, laws = dict(values), {each.symbol: each.prior for each in model.spec.parameters if each.prior}
    pending = set(scores)
    while ready := [x for x in pending if (pending - {x}).isdisjoint(ordered(expressions_in(laws[x])))]:
        for effect, law in ((each, laws[each]) for each in ready):
            normal, slots = law.normalised(effect), [expr for _, expr in law.slots()]
            if normal is not None and (natural := solve(normal, effect, slots[0] + slots[1] * _SCORE)):
                found[effect] = evaluate(natural, {**found, _SCORE: scores[effect]})
            else:
                found[effect] = numeric.quantile(law, special.ndtr(scores[effect].clip(-37, 8)), found)
        pending -= set(ready)
    return found


def new_places(model: Model, new: Labels) -> dict[Expr, slice]:
    """Return where the new levels of each effect stand among the parameters: after its known ones."""
    parts = ((symbol, part) for symbol, part in model.slices.items() if new.get(symbol.axis))
    return {symbol: slice(part.stop - len(new[symbol.axis]), part.stop) for symbol, part in parts}


def put_effects(model: Model, vectors: Array, places: Mapping[Expr, slice], scores: Mapping[Expr, Array]) -> None:
    effects = effects_at(model, scores, model.at(vectors))
    for symbol, part in places.items():
        vectors[:, :, part] = effects[symbol]


def _needs_every_level(model: Model, grouping: Codes) -> bool:
    """Whether the model names a level, sums over them all, or may meet others in the past of a series."""
    exprs = [*model.structure.arguments, *model.structure.effect_arguments, *model.spec.derived.values()]
    sums = (x for x in ordered(exprs) if isinstance(x.op, AxisOp) and x.op is not GATHER)
    return (
        any(arg.axis == grouping.axis for x in sums for arg in x.args)
        or any(isinstance(each, Level) and each.axis == grouping.axis for each in model.spec.inputs)
        or (model.dependence.needs_history and grouping.column != model.spec.series_columns.series)
    )


def _levels(model: Model, table: Table, text: str) -> tuple[dict[str, Array], Labels]:
    """Return which known levels to keep, and the new labels. Of very many, only those in the table or the text stay."""
    kept, new = {}, {}
    for each in groupings(model, table):
        labels, known = each.levels(table)[1], model.memory.labels[each.axis]
        places = np.array(positions_among(labels, known), int)
        new[each.axis] = tuple(compress(labels, places < 0))
        if len(known) > _MANY_LEVELS and not _needs_every_level(model, each):
            kept[each.axis] = np.array([label in text for label in known]) if text else np.zeros(len(known), bool)
            kept[each.axis][[0, *places[places >= 0]]] = True
    return kept, new


def relabelled(model: Model, labels: Labels) -> Model:
    """Return the model with other levels along these axes, for reading new rows."""
    model = replace(model, memory=Memory(model.memory.labels | labels, dict(model.memory.state)))
    return model.with_values({length(axis): as_scalar(len(each)) for axis, each in labels.items()})


def _even_scores(count: int, width: int, rng: np.random.Generator) -> Array:
    """Return normal scores whose sizes cover their distribution evenly, which steadies a mean that rests on a tail."""
    sizes = np.tile(special.ndtri((np.arange(count) + 0.5) / (2 * count)), (width, 1))
    return (rng.permuted(sizes, axis=1) * rng.choice([-1, 1], sizes.shape)).T[None]


def with_new_levels(
    solution: Solution, table: Table, text: str = "", held: bool = False
) -> tuple[Model, Array, Labels]:
    """Return the model with the table's new levels, draws of its parameters, and those levels' labels.

    The two halves of the draws mirror each other, which keeps noise out of a mean. `text` may name other levels.
    If `held`, only the new levels are drawn, and the rest stay at the estimate.
    """
    old, rng = solution.model, generator(solution, 4)
    kept, new = _levels(old, table, text)
    known = {axis: old.memory.labels[axis] for axis in new}
    known |= {axis: tuple(compress(known[axis], marks.tolist())) for axis, marks in kept.items()}
    model = relabelled(old, {axis: (*known[axis], *new[axis]) for axis in new})
    places, is_known = new_places(model, new), np.ones(model.dimension, bool)
    for part in places.values():
        is_known[part] = False
    sources = [old.places_of([symbol])[kept.get(symbol.axis, slice(None))] for symbol in old.slices]
    others = mirrored_draws(solution, old_places := np.concatenate(sources), rng)
    if held:
        others[:] = solution.estimate.point[old_places]
    else:
        lift_zero_scales(solution, old_places, others, rng)
    draws = np.full((1, others.shape[1], model.dimension), np.nan)
    draws[:, :, is_known] = others
    halves = {symbol: _even_scores(others.shape[1] // 2, len(new[symbol.axis]), rng) for symbol in places}
    put_effects(model, draws, places, {symbol: np.concatenate([z, -z], axis=1) for symbol, z in halves.items()})
    return model, draws, new


def levels_at_estimate(solution: Solution, table: Table, text: str = "") -> Array | None:
    """Return the draws over which a point estimate takes a new level's mean. A posterior takes it over all its own."""
    return with_new_levels(solution, table, text, held=True)[1] if solution.estimate.run is None else None
