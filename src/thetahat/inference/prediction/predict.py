"""For each row of covariates, the mean or a new observation, with its interval."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra.axes import length
from thetahat.algebra.expr import ONE, SYMBOL, Expr, constant, equal, exp, leaves, ordered
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.families import numeric
from thetahat.families.base import Family
from thetahat.families.classes import classes_of
from thetahat.families.discrete import Bernoulli
from thetahat.inference.discrete import with_values_drawn
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.answer import critical_value, sample_ends
from thetahat.inference.intervals.delta import STEP, Delta, LookUps, delta_slopes
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.prediction.continuation import extended, located, on_a_settled_grid, with_any_new_levels
from thetahat.inference.prediction.forecast import forecast, one_step
from thetahat.inference.prediction.new_levels import new_codes, with_new_levels
from thetahat.inference.prediction.own_rows import clusters_of, informed, responses_in
from thetahat.inference.prediction.population import Population, knowing, with_absent_groups
from thetahat.inference.prediction.processes import at_their_times, with_new_times
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.covariates import as_new_rows, columns_of, on_rows, read_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted, arguments_of, direction_of
from thetahat.inference.questions.lines import line_names
from thetahat.inference.questions.queries import expectation_of
from thetahat.inference.questions.undefined import (
    EXPLODES,
    UNSOLVED,
    UndefinedError,
    check_defined,
    faults,
    solved_states,
    within_range,
)
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.classes import are_numbers, values_of
from thetahat.model.data.inputs import ROWS, Codes, inputs_behind, read_inputs
from thetahat.model.dynamic.order import in_given_order
from thetahat.model.latent.extension import rows_ahead
from thetahat.model.observation import Observation, Response
from thetahat.model.spec import ModelSpec
from thetahat.progress import task
from thetahat.tables import Table, trusted_table

_KINDS = ("mean", "observation")
# A block of rows is evaluated at all its parameter vectors together, and holds about this many values.
_BLOCK = 2**18
_NEW_ROWS = 256  # Rows with new levels are drawn for so many at a time, which bounds the memory of the draws.


class _PlugIn:
    """The distribution of each row at the estimate. A fit at a limit predicts as the distribution that it has become.

    The delta method goes through its few arguments, so an expensive function is not evaluated for each parameter.
    """

    def __init__(self, fitted: Fitted, point: Array, delta: Delta, rows: slice) -> None:
        self.concrete = fitted.concrete(point)
        self.errors: dict[Expr, Array] = {}
        slopes, slopes_of = [], delta.slopes(rows)
        for leaf, moved in fitted.concrete(delta.points).values.items():
            if moved.ndim and moved.shape[1] > 1:
                slopes.append(slopes_of(moved))
                self.errors[leaf] = se = uncertainty.length_along(slopes[-1], 1)[:, None]
                slopes[-1] /= np.where(se > 0, se, 1)
        self.correlations = [np.einsum("sar,sar->sr", *pair)[:, None] for pair in combinations(slopes, 2)]

    def __call__(self, function: Callable[[Concrete], Array]) -> tuple[Array, Array]:
        """Return a function of each row's distribution, and its standard error, each of shape (1, 1, rows)."""
        law, values, changes = self.concrete.law, self.concrete.values, []
        for leaf, se in self.errors.items():
            around = values[leaf] + STEP * np.array([[1], [-1]]) * se
            changes.append(delta_slopes(function(Concrete(law, {**values, leaf: around})) + 0 * around))
        # In units of their sum, the changes can be squared whatever their size.
        unit = sum(map(np.abs, changes), np.full((1, 1, 1), np.finfo(float).tiny))
        shares = [each / unit for each in changes]
        mixed = sum(2 * r * a * b for r, (a, b) in zip(self.correlations, combinations(shares, 2), strict=True))
        return function(self.concrete), unit * np.sqrt(np.maximum(sum(each**2 for each in shares) + mixed, 0))


def _observation_ends(plug_in: _PlugIn, fitted: Fitted, reach: float, students: bool) -> list[Array]:
    """Return the distribution's quantiles, with their errors added in quadrature to their distance from the median.

    That is exact for normal errors with a known sd, and with Student's quantile for those of least squares.
    """
    (least, most), discrete, ends = fitted.law_range, fitted.law.discrete, []
    median, median_error = plug_in(partial(Concrete.smooth_quantile, p=np.array(0.5)))
    for z in (-reach, reach):
        end, error = plug_in(partial(Concrete.smooth_quantile, p=special.ndtr(z)))
        end = _widened(median, end, z * (median_error if students else error), (least - discrete, most))
        ends.append(fitted.in_column(np.maximum(np.ceil(end), least) + 0.0 if discrete else end))
    return ends[:: fitted.direction or 1]


def _widened(median: Array, end: Array, step: Array, span: tuple[Array | float, Array | float]) -> Array:
    """Move `end` away from the median by `step` in quadrature, on the log or logit scale of the span."""
    below, above = end - span[0], span[1] - end
    logs = np.where(np.isinf(below), 0, np.log(below / (median - span[0])))
    logs = logs - np.where(np.isinf(above), 0, np.log(above / (span[1] - median)))
    distance = np.abs(np.where(np.isinf(below) & np.isinf(above), end - median, logs / (1 / below + 1 / above)))
    extra = np.where(np.isnan(distance), 0 * step, np.hypot(distance, step) - distance)
    return uncertainty.along_range(end, np.copysign(extra, step), span)


def _mean_of(fitted: Fitted) -> Quantity:
    """Return each row's mean, which uses only what the family's own formula for it does, and no averaged effect."""
    mean, averaged = expectation_of(fitted, X), fitted.effects if isinstance(fitted, Population) else ()
    if fitted.direction or not (moments := fitted.law.moments()):
        return mean
    return replace(mean, uses=used_by(fitted.model, [x for x in leaves(moments[:1], SYMBOL) if x not in averaged]))


def _classical(solution: Solution, fitted: Fitted, delta: Delta, rows: slice, kind: str, level: float) -> list[Array]:
    reach = critical_value(solution, level)
    if isinstance(fitted, Population):
        mean, moved = map(expectation_of(fitted, X), (solution.point, delta.points))
        se = uncertainty.length_along(delta.slopes(rows)(moved), 1)[:, None]
    else:
        plug_in = _PlugIn(fitted, solution.point, delta, rows)
        mean, se = plug_in(lambda concrete: fitted.mean(X, concrete.law, concrete.values))
    if kind == "mean":
        ends = uncertainty.wald_ends(mean, critical_value(solution, level, _mean_of(fitted)) * se, fitted.range)
        return [mean, np.where(np.isinf(mean), np.inf, se), *_with_infinite_ends(solution, fitted, mean, ends, reach)]
    spread = np.where(np.isinf(mean), np.inf, np.sqrt(se**2 + fitted.variance(plug_in.concrete, mean)))
    lower, upper = _observation_ends(plug_in, fitted, reach, solution.estimate.df is not None)
    return [mean, spread, *_with_infinite_ends(solution, fitted, mean, (lower, upper), reach, of_mean=False)]


def _with_infinite_ends(
    solution: Solution, fitted: Fitted, mean: Array, ends: tuple[Array, Array], reach: float, of_mean: bool = True
) -> tuple[Array, Array]:
    """Make an end infinite where, within the parameters' own intervals, the mean diverges or the solution blows up."""
    law = fitted.law
    # Tails turn heavy only by a shape, or by a scale when a transform is undone.
    roles = ("shape", "scale")[: of_mean * (1 + abs(fitted.direction))]
    exprs = [*solved_states(law), *(x for each, x in law.slots() if each.role in roles or fitted.poles)]
    uses = LookUps.of(solution.model, exprs, fitted.covariates)
    if not (uses.shared.size or uses.parts):
        return ends
    points = uncertainty.wald_extremes(solution, uses, reach)
    if np.isfinite(mean).all() and not any(expr.axis for expr in exprs) and rows_stand_alone(arguments_of(law)):
        # All rows have the same tails, so one shows whether any diverges.
        one = replace(fitted, covariates=on_rows(fitted.covariates, slice(1)))
        if np.isfinite(expectation_of(one, X)(points)).all():
            return ends
    extremes = expectation_of(fitted, X)(points)
    if solved_states(law) and (unsolved := faults(law, fitted.values(points)).get(UNSOLVED)) is not None:
        # The solution runs away from where the opposite extreme puts it.
        away = np.sign(mean - np.roll(extremes, extremes.shape[1] // 2, axis=1))
        extremes = np.where(unsolved, away * np.inf, extremes if of_mean else mean)
    elif not of_mean:
        return ends
    centre, lower, upper = (np.broadcast_to(x, (1, 1, fitted.rows))[:, 0] for x in (mean, *ends))
    lower, upper = uncertainty.with_divergence(centre, lower, upper, extremes)
    return np.maximum(lower, fitted.range[0]), np.minimum(upper, fitted.range[1])


def _delta(solution: Solution, fitted: Fitted) -> Delta:
    covariance = uncertainty.limiting_covariance(solution)
    delta = Delta(solution.point, [covariance], LookUps.of(solution.model, fitted.arguments, fitted.covariates))
    if np.isnan(covariance.diagonal()).all():
        delta.points *= np.nan
    return delta


def _posterior(draws: Array, fitted: Fitted, kind: str, level: float, rng: np.random.Generator) -> list[Array]:
    values = means = expectation_of(fitted, X)(draws)[0]
    if kind == "observation":
        values = fitted.in_column(numeric.draw(fitted.law, rng, (1, *means.shape), fitted.values(draws)))[0]
    lower, upper = sample_ends(values, level)
    if kind == "observation" and fitted.law.discrete:
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    return [means.mean(0), uncertainty.spread_of(values), lower, upper]


def _predict(
    solution: Solution, whole: Fitted, draws: Array | None, kind: str, level: float, checked: Array | None = None
) -> Array:
    """Return each row's `FIGURES`. Raises `UndefinedError` if the model has no distribution at a `checked` row."""
    rng = np.random.default_rng([solution.options.seed, 3])
    exprs, rows = arguments_of(whole.law), whole.rows
    if not any(expr.axis == ROWS for expr in exprs):
        whole = replace(whole, covariates={**whole.covariates, length(ROWS): np.ones((1, 1, 1))})
    method = _delta(solution, whole) if draws is None else draws
    points = method.points if isinstance(method, Delta) else method
    step = max(_BLOCK // max(points.shape[1], 1), 1) if rows_stand_alone(exprs) else whole.rows
    found = np.empty((len(FIGURES), whole.rows))
    line = replace(whole.observation, law=within_range(whole.observation.law))
    with task("Predicting", whole.rows) as advance, np.errstate(all="ignore"):
        for first in range(0, whole.rows, step):
            some = slice(first, first + step)
            fitted = whole if step >= whole.rows else replace(whole, covariates=on_rows(whole.covariates, some))
            if checked is not None:
                places = np.arange(rows)[some if whole.rows == rows else slice(None)]
                check_defined(fitted.law, fitted.values(solution.point if draws is None else draws), places, checked)
            fitted = replace(fitted, observation=line)
            if isinstance(method, Delta):
                columns = _classical(solution, fitted, method, some, kind, level)
            else:
                columns = _posterior(method, fitted, kind, level, rng)
            found[:, some] = [np.broadcast_to(np.ravel(each), fitted.rows) for each in columns]
            advance(fitted.rows)
    return np.broadcast_to(found, (len(FIGURES), rows))


def _fitted(model: Model, observation: Observation, table: Table | None) -> Fitted:
    covariates = model.values if table is None else read_rows(model, arguments_of(observation.population), table)
    return Fitted(model, observation, covariates, direction_of(model, observation))


def _for_mean(model: Model, observation: Observation) -> Observation:
    """The same line with a constant for any scale that the mean ignores, so that new rows need no error bars."""
    law = observation.law
    if not isinstance(law, Family) or not law.moments() or direction_of(model, observation):
        return observation
    needed = ordered(law.moments()[:1])
    idle = [expr for argument, expr in law.slots() if argument.role == "scale" and expr.axis and expr not in needed]
    return replace(observation, law=law.mapped(lambda expr: ONE if expr in idle else expr))


def _classes(spec: ModelSpec, line: Observation) -> list[Any]:
    """Return the classes of a line, as its column has them."""
    if (own := spec.classes.get(line.response.leaf)) is None or not classes_of(line.law):
        return [""]
    return list(values_of(own.labels) if are_numbers(own.labels) else own.labels)


def _indicators(line: Observation) -> list[Observation]:
    """Return a line for each class, whose mean is its probability."""
    law, found = line.population, []
    classes = classes_of(law)
    assert classes is not None
    for value in classes.values:
        is_it, share = equal(line.response.value, value), exp(law.log_density(constant(value)))
        found.append(Observation(Response(line.response.text, is_it, is_it, is_it), Bernoulli(share), line.seen))
    return found


def _with_responses(solution: Solution, model: Model, table: Table, seen: list[Array]) -> Model:
    """Return the model on these rows, as far as the lines need them that have `seen` any."""
    lines = [each for each, rows in zip(model.spec.observations, seen, strict=True) if rows.any()]
    ends = [end for each in lines for end in (each.response.lower, each.response.upper)]
    values = read_rows(model, [x for each in lines for x in arguments_of(each.law)], table)
    values |= read_inputs(inputs_behind(ends, model.spec.inputs), table, model.memory)
    if (counts := solution.call.get("counts")) in table.names:
        values[COUNTS] = np.nan_to_num(table.numbers(counts), nan=1)[None, None]
    return replace(model, table=table, values=values)


def _parts(solution: Solution, table: Table, averaged: list[Codes]) -> Iterator[tuple[Array, Model, Array | None]]:
    """Yield some rows at a time, with a model that has their levels and any draws of its parameters."""
    model, left_out = solution.model, {each.axis for each in averaged}
    codes = [each for axis, each in new_codes(model, table).items() if axis not in left_out]
    is_new = np.max([np.full(table.n_rows, -1), *codes], axis=0) >= 0
    if not is_new.all():
        yield np.flatnonzero(~is_new), model, solution.draws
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
                draws = informed(on_them, draws, labels, own_seen, solution.options.seed)
            yield some, wider, draws


def _of_fitted_rows(solution: Solution, observation: Observation, kind: str, level: float) -> Array:
    model = solution.model
    found = _predict(solution, _fitted(model, observation, None), solution.draws, kind, level)
    # A row that counts only for other lines may have stand-ins for this one's covariates.
    for name in columns_of(model, arguments_of(observation.population)) if observation.seen is not ONE else ():
        found = np.where(model.table.levels(name)[0] < 0, np.nan, found)
    return found


def _averaged(fitted: Fitted, model: Model, groups: list[Codes], points: Array) -> Fitted:
    return Population.over(groups, replace(fitted, model=model), points) if groups else fitted


def _of_new_rows(
    solution: Solution,
    lines: list[Observation],
    table: Table,
    averaged: list[Codes],
    kind: str,
    level: float,
    strict: bool,
) -> list[Array]:
    found = np.empty((len(lines), len(FIGURES), table.n_rows))
    parts = (
        (rows[some], own, model, draws)
        for rows, own in at_their_times(solution, table)
        for some, model, draws in _parts(own, table if len(rows) == table.n_rows else table.take(rows), averaged)
    )
    for rows, wider, model, draws in parts:
        some = table if np.array_equal(rows, np.arange(table.n_rows)) else table.take(rows)
        points, checked = wider.point if draws is None else draws, np.ones(some.n_rows, bool) if strict else None
        for own, line in zip(found, lines, strict=True):
            fitted = _averaged(_fitted(knowing(model, some, averaged), line, some), model, averaged, points)
            try:
                own[:, rows] = _predict(wider, fitted, draws, kind, level, checked)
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
                found[:, possible] = _predict(solution, fitted, draws, kind, level, checked)[:, possible]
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
) -> Table:
    """Predict each row's mean or a new observation, with a Wald interval or one from the posterior.

    With several responses, all the rows of one follow those of another. The fitted rows come in the model's order, or
    `as_given` by the user. If not `strict`, a new row where the model is undefined raises no error. `by_class`, the
    means of a response with classes are the probabilities of those.
    """
    if kind not in _KINDS:
        raise ModelError(unknown("kind of prediction:", kind, _KINDS))
    solution, spec, averaged = with_values_drawn(solution), solution.model.spec, list[Codes]()
    if isinstance(new_data, Integral) and solution.model.structure.processes:
        new_data = rows_ahead(solution.model, int(new_data))
    if isinstance(new_data, Integral) and not spec.dynamics.is_ordered:
        raise ModelError("a number of steps ahead needs lags or a hidden state; give the rows to predict for")
    if new_data is not None and not isinstance(new_data, Integral):
        new_data, absent = with_absent_groups(solution.model, as_new_rows(solution.model, new_data))
        averaged = absent * (kind == "mean")
    if spec.dynamics.is_ordered:
        solution = on_a_settled_grid(solution, new_data)
    if by_class and kind != "mean" and not all(are_numbers(each.labels) for each in spec.classes.values()):
        raise ModelError(
            message("labels have no interval; without {kind:bare}, predict gives each class's probability")
        )
    classes = [_classes(spec, each) if by_class and kind == "mean" else [""] for each in spec.observations]

    def lines_of(lines: Sequence[Observation]) -> list[Observation]:
        return [x for line, own in zip(lines, classes, strict=True) for x in (_indicators(line) if own[1:] else [line])]

    lines = [_for_mean(solution.model, each) if kind == "mean" else each for each in lines_of(spec.observations)]
    if spec.dynamics.needs_history or isinstance(new_data, Integral):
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
    sizes = [part.shape[1] for part in parts]
    return trusted_table({key: np.repeat(x, sizes) for key, x in keys.items() if len({*x}) > 1} | columns)
