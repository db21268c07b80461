"""Levels that the fit never saw: their group effects are drawn from the population of such effects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.axes import length
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.quantity import of_parameters
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Codes, Memory, as_scalar
from thetahat.model.formulas.design import Design
from thetahat.solvers.triangle import axes_of
from thetahat.tables import Table
from thetahat.tables.cells import respelled

_DRAWS = 4000  # As many as a default posterior has.


def _has_population(model: Model, axis: str) -> bool:
    """Whether a new level along this axis can be drawn: it has only group effects, and no coefficient or covariate."""
    own = [each for each in model.spec.parameters if each.symbol.axis == axis]
    factors = [factor for each in model.spec.inputs if isinstance(each, Design) for factor in each.factors]
    others = axis in (*(leaf.axis for leaf in model.values), *(factor.axis for factor in factors))
    return bool(own) and all(each.latent for each in own) and not others


def _groups(model: Model, table: Table) -> list[Codes]:
    found = [each for each in model.spec.inputs if isinstance(each, Codes)]
    return [each for each in found if set(each.columns) <= set(table.names) and _has_population(model, each.axis)]


def find_new_levels(model: Model, table: Table) -> tuple[dict[str, tuple[str, ...]], Array]:
    """The new labels along each axis that has a population, and which rows have one."""
    found, rows = {}, np.zeros(table.n_rows, dtype=bool)
    for each in _groups(model, table):
        axis = each.axis
        (codes, labels), known = each.levels(table), set(model.memory.labels[axis])
        new = np.array([*(respelled(label, known) not in known for label in labels), False])[codes]
        found[axis], rows = tuple(labels[code] for code in np.unique(codes[new])), rows | new
    return found, rows


def _met_by(model: Model, table: Table) -> Array:
    """Mark all the parameters except the group effects of levels that these rows do not have."""
    met = np.ones(len(model.names), dtype=bool)
    for each in _groups(model, table):
        axis, (codes, labels) = each.axis, each.levels(table)
        known = set(model.memory.labels[axis])
        present = np.isin(
            model.memory.labels[axis], [respelled(labels[k], known) for k in np.unique(codes[codes >= 0])]
        )
        for symbol, part in model.slices.items():
            if symbol.axis == axis:
                met[part] = present
    return met


def _mirrored_draws(solution: Solution, table: Table, rng: np.random.Generator) -> Array:
    """Posterior draws twice over, or draws from the Wald approximation and their mirror images."""
    if solution.draws is not None:
        return np.concatenate([solution.draws] * 2, axis=1)
    places, draws = np.flatnonzero(_met_by(solution.model, table)), solution.point.repeat(2 * _DRAWS, axis=1)
    axes = axes_of(uncertainty.limiting_covariance(solution)[places[:, None], places][None])
    steps = rng.standard_normal((_DRAWS, len(places))) @ axes
    span = of_parameters(solution.model, solution.estimator.uses_priors, places).range
    draws[:, :, places] = np.concatenate(uncertainty.wald_ends(solution.point[:, :, places], -steps, span), axis=1)
    return draws


def with_new_levels(solution: Solution, new: dict[str, tuple[str, ...]], table: Table) -> tuple[Model, Array]:
    """The model with these levels added, and draws of its parameters. Mirrored pairs keep noise out of the mean."""
    rng = np.random.default_rng([solution.options.seed, 4])
    old, known = solution.model, _mirrored_draws(solution, table, rng)
    labels = {axis: (*each, *new.get(axis, ())) for axis, each in old.memory.labels.items()}
    model = replace(old, memory=Memory(labels, dict(old.memory.state)))
    model = model.with_values({length(axis): as_scalar(len(labels[axis])) for axis in new})
    draws = np.full((1, known.shape[1], len(model.names)), np.nan)
    for symbol, part in old.slices.items():
        draws[:, :, model.slices[symbol]][:, :, : part.stop - part.start] = known[:, :, part]
    effects = [each for each in model.spec.parameters if new.get(each.symbol.axis)]
    # An effect whose distribution has another in it stays NaN until that one is drawn.
    for parameter in effects * len(effects):
        assert parameter.prior is not None
        added = len(new[parameter.symbol.axis])
        levels = draws[:, :, model.slices[parameter.symbol]][:, :, -added:]
        values = model.at(draws)
        values |= {leaf: x[:, :, -added:] for leaf, x in values.items() if leaf.axis == parameter.symbol.axis}
        p = rng.random((1, known.shape[1] // 2, added))
        drawn = numeric.quantile(parameter.prior, np.concatenate([p, 1 - p], axis=1), values)
        np.copyto(levels, drawn, where=np.isnan(levels))
    return model, draws
