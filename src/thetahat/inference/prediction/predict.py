"""For each row of covariates, the mean or a new observation, with its interval."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.algebra.expr import ONE, ordered
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.families.base import Family
from thetahat.families.discrete import SuccessCount
from thetahat.families.measured import Measured
from thetahat.families.wrappers import ZeroInflated
from thetahat.inference.discrete import with_values_drawn
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.prediction.bands import bands
from thetahat.inference.prediction.continuation import extended, located, on_a_settled_grid, with_any_new_levels
from thetahat.inference.prediction.forecast import forecast, one_step
from thetahat.inference.prediction.new_levels import levels_at_estimate, new_codes, with_new_levels
from thetahat.inference.prediction.own_rows import clusters_of, informed, responses_in
from thetahat.inference.prediction.parameter_draws import generator
from thetahat.inference.prediction.population import Population, knowing, with_absent_groups
from thetahat.inference.prediction.processes import at_their_times, with_new_times
from thetahat.inference.prediction.values import classes_in, indicators, line_of
from thetahat.inference.questions.covariates import as_new_rows, columns_of, left_out, read_rows
from thetahat.inference.questions.expressions import read_expression
from thetahat.inference.questions.fitted import Fitted, arguments_of, direction_of
from thetahat.inference.questions.lines import line_names
from thetahat.inference.questions.undefined import (
    EXPLODES,
    UndefinedError,
)
from thetahat.inference.questions.whole_columns import check_new_rows
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.classes import are_numbers
from thetahat.model.data.inputs import Codes, inputs_behind, read_inputs
from thetahat.model.dynamic.order import in_given_order
from thetahat.model.latent.extension import rows_ahead
from thetahat.model.observation import Observation
from thetahat.tables import Table, trusted_table

_KINDS = ("mean", "observation")
_NEW_ROWS = 256  # Rows with new levels are drawn for so many at a time, which bounds the memory of the draws.


def _fitted(model: Model, observation: Observation, table: Table | None) -> Fitted:
    covariates = model.values if table is None else read_rows(model, arguments_of(observation.population), table)
    return Fitted(model, observation, covariates, direction_of(model, observation))


def _for_mean(model: Model, observation: Observation) -> Observation:
    """The same line with a constant for any scale that the mean ignores, so that new rows need no error bars."""
    if observation.marginal:
        observation = replace(observation, law=observation.marginal, marginal=None)
    law = observation.population if isinstance(observation.law, Measured) else observation.law
    if not isinstance(law, Family) or not law.moments() or direction_of(model, observation):
        return observation
    needed = ordered(law.moments()[:1])
    idle = [expr for argument, expr in law.slots() if argument.role == "scale" and expr.axis and expr not in needed]
    return replace(observation, law=law.mapped(lambda expr: ONE if expr in idle else expr))


def _for_one_trial(model: Model, line: Observation, table: Table) -> Observation:
    """Return the line with one trial if the rows do not say how many, so that its mean is a probability."""
    law = line.law.law if isinstance(line.law, ZeroInflated) else line.law
    if not isinstance(law, SuccessCount) or not left_out(model, table, columns_of(model, [law.filled["n"]])):
        return line
    return replace(line, law=line.law.mapped(lambda expr: ONE if expr is law.filled["n"] else expr))


def _with_responses(solution: Solution, model: Model, table: Table, seen: list[Array]) -> Model:
    """Return the model on these rows, as far as the lines need them that have `seen` any."""
    lines = [each for each, rows in zip(model.spec.observations, seen, strict=True) if rows.any()]
    ends = [end for each in lines for end in (each.response.lower, each.response.upper)]
    values = read_rows(model, [x for each in lines for x in arguments_of(each.law)], table)
    values |= read_inputs(inputs_behind(ends, model.spec.inputs), table, model.memory)
    if (counts := solution.call.get("counts")) in table.names:
        values[COUNTS] = np.nan_to_num(table.numbers(counts), nan=1)[None, None]
    return replace(model, table=table, values=values)


def _parts(
    solution: Solution, table: Table, averaged: list[Codes]
) -> Iterator[tuple[Array, Model, Array | None, Array | None]]:
    """Yield some rows at a time, with a model that has their levels, and any draws and centre for `bands`."""
    model, absent = solution.model, {each.axis for each in averaged}
    codes = [each for axis, each in new_codes(model, table).items() if axis not in absent]
    is_new = np.max([np.full(table.n_rows, -1), *codes], axis=0) >= 0
    if not is_new.all():
        yield np.flatnonzero(~is_new), model, solution.draws, None
    if not is_new.any():
        return
    seen, clusters = [rows & is_new for rows in responses_in(model, table)], clusters_of(codes)
    has_rows = np.isin(clusters, clusters[np.any(seen, axis=0)])
    for rows, keys in ((is_new & ~has_rows, np.arange(table.n_rows)), (has_rows, clusters)):
        order = np.flatnonzero(rows)[keys[rows].argsort(stable=True)]
        cuts = np.unique(np.searchsorted(keys[order], keys[order[::_NEW_ROWS]]))
        for some in np.split(order, cuts)[1:]:
            wider, draws, labels = with_new_levels(solution, part := table.take(some))
            if has_rows[some[0]]:
                own_seen = [each[some] for each in seen]
                on_them = _with_responses(solution, wider, part, own_seen)
                draws = informed(on_them, draws, labels, own_seen, generator(solution, 6))
            yield some, wider, draws, None if has_rows[some[0]] else levels_at_estimate(solution, part)


def _of_fitted_rows(solution: Solution, observation: Observation, kind: str, level: float) -> Array:
    model = solution.model
    found = bands(solution, _fitted(model, observation, None), solution.draws, kind, level)
    # A row that counts only for other lines may have stand-ins for this one's covariates.
    for name in columns_of(model, arguments_of(observation.population)) if observation.seen is not ONE else ():
        found = np.where(model.table.levels(name)[0] < 0, np.nan, found)
    return found


def _averaged(fitted: Fitted, model: Model, groups: list[Codes], points: Array) -> Fitted:
    return Population.over(groups, replace(fitted, model=model), points) if groups else fitted


def _with_gaps(model: Model, lines: list[Observation], table: Table) -> Array:
    """Mark the rows that lack a value of a covariate."""
    needed = {*columns_of(model, [x for each in lines for x in arguments_of(each.population)])} & {*table.names}
    gaps = (np.isnan(table.numbers(x)) if table.kind(x) == "number" else table.levels(x)[0] < 0 for x in needed)
    return np.asarray(np.any([np.zeros(table.n_rows, bool), *gaps], axis=0))


def _of_new_rows(
    solution: Solution,
    lines: list[Observation],
    table: Table,
    averaged: list[Codes],
    kind: str,
    level: float,
    strict: bool,
) -> list[Array]:
    found = np.full((len(lines), len(FIGURES), table.n_rows), np.nan)
    if solution.call.get("missing") == "drop" and (gaps := _with_gaps(solution.model, lines, table)).any():
        if (rest := np.flatnonzero(~gaps)).size:
            found[:, :, rest] = _of_new_rows(solution, lines, table.take(rest), averaged, kind, level, strict)
        return list(found)
    parts = (
        (rows[some], own, model, draws, centre)
        for rows, own in at_their_times(solution, table)
        for some, model, draws, centre in _parts(
            own, table if len(rows) == table.n_rows else table.take(rows), averaged
        )
    )
    for rows, wider, model, draws, centre in parts:
        some = table if np.array_equal(rows, np.arange(table.n_rows)) else table.take(rows)
        points, checked = wider.point if draws is None else draws, np.ones(some.n_rows, bool) if strict else None
        for own, line in zip(found, lines, strict=True):
            fitted = _averaged(_fitted(knowing(model, some, averaged), line, some), model, averaged, points)
            try:
                own[:, rows] = bands(wider, fitted, draws, kind, level, checked, centre)
            except UndefinedError as error:
                raise located(error, model, points, some, some) from None
    return list(found)


def _with_history(
    solution: Solution,
    lines_of: Callable[[Sequence[Observation]], list[Observation]],
    new_data: Any,
    averaged: list[Codes],
    kind: str,
    level: float,
    strict: bool,
) -> list[Array]:
    """Predict rows that depend on earlier ones: directly where their past is known, and otherwise by a forecast."""
    model, draws = with_any_new_levels(solution, new_data, [each.axis for each in averaged])
    points, reader = solution.point if draws is None else draws, knowing(model, new_data, averaged)
    whole, asked, blank, possible = extended(reader, new_data)
    lines = lines_of(whole.spec.observations)
    checked = np.isin(np.arange(whole.rows), asked) & possible & ~blank if strict and new_data is not None else None
    try:
        known, parts = possible & ~blank, []
        ahead = forecast(solution, draws, whole, lines, blank, known, kind, level) if blank.any() else {}
        for each in lines:
            found = np.full((len(FIGURES), whole.rows), np.nan)
            if not blank[asked].all() and each.law.moments() and not each.law.has_tails and not averaged:
                found[:, possible] = one_step(solution, draws, whole, each.law, kind, level)[:, possible]
                if checked is not None and (lost := checked & np.isnan(found).any(0)).any():
                    raise UndefinedError(EXPLODES, 1.0 * lost)
            elif not blank[asked].all():
                fitted = _averaged(_fitted(whole, each, None), model, averaged, points)
                found[:, possible] = bands(solution, fitted, draws, kind, level, checked)[:, possible]
            found[:, blank] = ahead.get(each.response, np.nan)
            parts.append(found[:, asked])
    except UndefinedError as error:
        raise located(error, model, points, whole.table, new_data) from None
    return parts


def predict(
    solution: Solution,
    new_data: Any = None,
    *,
    kind: str = "mean",
    level: float = 0.95,
    as_given: bool = False,
    strict: bool = True,
    by_class: bool = False,
    of: str | None = None,
) -> Table:
    """Predict each row's mean or a new observation, with a Wald interval or one from the posterior.

    With several responses, all the rows of one follow those of another. The fitted rows come in the model's order, or
    `as_given` by the user. If not `strict`, a new row where the model is undefined raises no error. `by_class`, the
    means of a response with classes are the probabilities of those. `of` is an expression to predict in their place.
    """
    if kind not in _KINDS:
        raise ModelError(unknown("kind of prediction:", kind, _KINDS))
    if of is not None and kind != "mean":
        raise ModelError(message("{of:bare} has no noise of its own, so it takes no {kind}", kind=kind))
    if of and of in (x.response.column for x in solution.model.spec.observations):
        raise ModelError(message("{} is a response, which predict gives with no {of:bare}", repr(of)))
    if of is not None:
        asked, wider = read_expression(solution.model, of, by_row=True)
        solution, by_class = replace(solution, model=wider), False
    solution, spec, averaged = with_values_drawn(solution), solution.model.spec, list[Codes]()
    if isinstance(new_data, Integral) and solution.model.structure.processes:
        new_data = rows_ahead(solution.model, int(new_data))
    if isinstance(new_data, Integral) and not spec.dependence.is_ordered:
        raise ModelError("a number of steps ahead needs lags or a hidden state; give the rows to predict for")
    if new_data is not None and not isinstance(new_data, Integral):
        new_data, absent = with_absent_groups(solution.model, as_new_rows(solution.model, new_data))
        averaged = absent * (kind == "mean")
        check_new_rows(solution, new_data)
    if spec.dependence.is_ordered:
        solution = on_a_settled_grid(solution, new_data)
    if by_class and kind != "mean" and not all(are_numbers(each.labels) for each in spec.classes.values()):
        raise ModelError(
            message("labels have no interval; without {kind:bare}, predict gives each class's probability")
        )
    classes = [classes_in(spec, each) if by_class and kind == "mean" else [""] for each in spec.observations]

    def lines_of(lines: Sequence[Observation]) -> list[Observation]:
        if of is not None:
            return [line_of(solution.model, of, asked, solution.estimator.uses_priors)]
        return [x for line, own in zip(lines, classes, strict=True) for x in (indicators(line) if own[1:] else [line])]

    lines = [_for_mean(solution.model, each) if kind == "mean" else each for each in lines_of(spec.observations)]
    if kind == "mean" and isinstance(new_data, Table):
        lines = [_for_one_trial(solution.model, each, new_data) for each in lines]
    if spec.dependence.needs_history or isinstance(new_data, Integral):
        solution = with_new_times(solution, new_data, whole=True) if isinstance(new_data, Table) else solution
        parts = _with_history(solution, lines_of, new_data, averaged, kind, level, strict)
    elif new_data is None:
        parts = [_of_fitted_rows(solution, each, kind, level) for each in lines]
    else:
        parts = _of_new_rows(solution, lines, new_data, averaged, kind, level, strict)
    if as_given and new_data is None:
        parts = [part[:, in_given_order(solution.model)] for part in parts]
    columns = dict(zip(FIGURES, np.concatenate(parts, axis=1), strict=True))
    keys = {
        "response": [name for name, own in zip(line_names(spec.observations), classes, strict=True) for _ in own],
        "class": list(chain(*classes)),
    }
    keys, sizes = {} if of else keys, [part.shape[1] for part in parts]
    return trusted_table({key: np.repeat(x, sizes) for key, x in keys.items() if len({*x}) > 1} | columns)
