"""Intervals for parameters, for expressions in them, and for questions about the fitted distribution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, listing
from thetahat.inference.discrete import with_values_drawn
from thetahat.inference.intervals import quantity as quantities
from thetahat.inference.intervals.answer import Answer, answer, over_population
from thetahat.inference.intervals.delta import LookUps
from thetahat.inference.intervals.interval import Interval, Intervals
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.prediction.new_levels import new_codes, with_new_levels
from thetahat.inference.prediction.processes import Drawn, with_new_times
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, read_at
from thetahat.inference.questions.expressions import coefficients, read_expression
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response
from thetahat.inference.questions.undefined import UndefinedError, check_defined, describe
from thetahat.inference.questions.whole_columns import check_new_rows
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers
from thetahat.model.data.inputs import ROWS

ARGUMENTS = {"quantile": "p", "return_level": "period", "cdf": "x", "sf": "x"}


def of_parameters(solution: Solution, places: Array | None = None) -> Quantity:
    """Return parameters as a quantity. Coefficients of least squares get no bounds, for symmetric intervals."""
    quantity = quantities.of_parameters(solution.model, solution.estimator.uses_priors, places)
    if solution.estimate.df is None:
        return quantity
    free, (lower, upper) = coefficients(solution.model)[quantity.places], quantity.range
    return replace(quantity, range=(np.where(free, -np.inf, lower), np.where(free, np.inf, upper)))


def reported(solution: Solution) -> list[Quantity]:
    """Return the quantities whose elements are `Solution.names`: the parameters, then each derived quantity."""
    return [of_parameters(solution), *quantities.derived(solution.model, solution.estimator.uses_priors)]


def _elements(names: tuple[str, ...], answers: list[Answer], level: float) -> list[Interval]:
    rows: list[tuple[Any, ...]] = [
        (*row, level, kind, each.notes)
        for each in answers
        for row, kind in zip(each.figures.T.tolist(), each.kinds, strict=True)
    ]
    return [Interval(name, *row) for name, row in zip(names, rows, strict=True)]


def every_answer(solution: Solution, level: float, kind: str | None, quick: bool = False) -> list[Answer]:
    return [answer(solution.model, [solution], each, level, kind, quick) for each in reported(solution)]


def every_interval(solution: Solution, level: float, kind: str | None) -> Intervals:
    answers = every_answer(solution, level, kind)
    return Intervals(_elements(solution.names, answers, level), level, answers[0].kind)


def _shaped(name: str, found: Answer, shape: tuple[int, ...], level: float, *given: At) -> Interval:
    estimate, se, lower, upper = (
        each.reshape(shape) if shape else each.item() for each in (found.estimate, found.se, found.lower, found.upper)
    )
    columns = {key: np.ravel(x) for each in given for key, x in (each or {}).items() if np.ndim(x)}
    varying = {key: x for key, x in columns.items() if shape and x.size == found.estimate.size}
    return Interval(name, estimate, se, lower, upper, level, found.kind, found.notes, varying)


def _answerer(
    solution: Solution, at: At, text: str
) -> tuple[Solution, Array | None, Callable[[Quantity, float, str | None], Answer]]:
    """Return the solution with any new level in `at` added, any draws for that level, and the function that answers."""
    model = solution.model
    if text not in solution.names and (drawn := with_values_drawn(solution)) is not solution:
        assert drawn.draws is not None
        return drawn, drawn.draws, partial(over_population, drawn, drawn.draws, notes=())
    given = {name: x for name, x in (at or {}).items() if name in model.spec.columns}
    if given and model.structure.calls:
        check_new_rows(solution, as_rows(given))
    if given and model.structure.effects:
        model = (solution := with_new_times(solution, table := as_rows(given))).model
        if any(each.max() >= 0 for each in new_codes(model, table).values()):
            wider, draws, _ = with_new_levels(solution, table, text)
            return replace(solution, model=wider), draws, partial(over_population, solution, draws)
        if isinstance(solution, Drawn) and solution.draws is not None:
            return solution, solution.draws, partial(over_population, solution, solution.draws, notes=())
    return solution, None, partial(answer, model, [solution])


def named(solution: Solution, name: str, at: At) -> tuple[Quantity, list[str] | None]:
    """The quantity that a name or an expression stands for, and its elements' names if it has one for each level."""
    model, with_priors = solution.model, solution.estimator.uses_priors
    if name in model.names:
        read_at(model, [], at)
        return of_parameters(solution, np.array([model.names.index(name)])), None
    if len(blocks := [each.symbol for each in model.spec.parameters if each.name == name]) > 1:
        return of_parameters(solution, places := model.places_of(blocks)), [model.names[i] for i in places]
    if name in model.spec.columns and (terms := [x for x in model.names if f"[{name}[" in x or f"[{name}]" in x]):
        raise ModelError(f"{name!r} is a column; did you mean {listing(map(repr, terms), 'or', most=3)}?")
    expr, model = read_expression(model, name)
    if not expr.varying:
        raise ModelError(f"{name!r} has no parameter in it, so it has no interval")
    values = read_at(model, [expr], at)
    size = int(values[length(expr.axis)].item()) if expr.axis else 1
    labels = model.element_names(name, expr.axis) if expr.axis not in ("", ROWS) else None
    if expr in model.slices:
        return of_parameters(solution, np.arange(len(model.names))[model.slices[expr]]), labels
    return quantities.of_expression(model, with_priors, expr, values, size), labels


def interval(
    solution: Solution, name: str | None = None, *, level: float = 0.95, kind: str | None = None, at: At = None
) -> Interval | Intervals:
    """Return the interval of a name or an expression; with no name, or an indexed one, that of each element."""
    if name is None:
        read_at(solution.model, [], at)
        return every_interval(solution, level, kind)
    solution, _, respond = _answerer(solution, at, name)
    quantity, labels = named(solution, name, at)
    found = respond(quantity, level, kind)
    if labels is not None:
        return Intervals(_elements(tuple(labels), [found], level), level, found.kind)
    return _shaped(name, found, (quantity.size,) if quantity.size > 1 else (), level, at)


def _numbers(question: str, argument: Any) -> Array:
    if not (numbers := np.asarray(argument, dtype=float)).size or np.isnan(numbers).any():
        raise ModelError(f"in {question}: {ARGUMENTS[question]} must be a number or an array of them, not {argument!r}")
    if question == "quantile" and (wrong := numbers[(numbers < 0) | (numbers > 1)]).size:
        raise ModelError(f"a quantile's p is a probability from 0 to 1, not {wrong[0]:g}")
    return numbers


def _non_exceedance(solution: Solution, fitted: Fitted, period: Array) -> Array:
    """Return the probability, under the left side's distribution, at which a return period's level lies."""
    peaks = solution.model.exceedances
    rate = solution.rate_of_values
    if (period * rate <= 1).any():
        reason = ", the mean time between values above the threshold" if peaks else ""
        raise ModelError(f"a return period must be longer than {1 / rate:.4g}{reason}, not {period.min():g}")
    p = 1 - 1 / (period * rate)
    return p if peaks else fitted.law_probability(p)


def meaning_of(solution: Solution, question: str) -> tuple[str, ...]:
    """A note on the period or the population that an answer is about, where an option has changed it."""
    peaks, per_year = solution.model.exceedances, solution.per_year
    years = f"Return periods are in years, of {per_year:g} rows each" if per_year else ""
    if peaks is None:
        return (f"{years}.",) if years and question == "return_level" else ()
    above = f"above the threshold {peaks.threshold:g}"
    if question != "return_level":
        return (f"{question} is about only the values {above}, which are {100 * peaks.share:.3g}% of all values.",)
    if years:
        return (f"{years}, with {solution.rate_of_values:.3g} values a year {above}.",)
    return (f"Return periods are in rows, counting all and not only those {above}; the option per_year gives years.",)


def _sparsity(fitted: Fitted, *exprs: Expr) -> Callable[[], LookUps]:
    return partial(LookUps.of, fitted.model, [*exprs, *arguments_of(fitted.law)], fitted.covariates)


def quantile_of(fitted: Fitted, p: Array) -> Quantity:
    """Return the column's quantiles as a quantity. `p`, of shape (1 or series, 1, elements), is the left side's."""
    uses, sign = used_by(fitted.model, arguments_of(fitted.law)), fitted.direction or 1
    if not fitted.law.discrete:
        return Quantity(
            lambda parameters, p: fitted.in_column(fitted.concrete(parameters).quantile(p)),
            p,
            uses,
            fitted.range,
            separable=fitted.rows == 1,
            sparsity=_sparsity(fitted),
        )
    least, most = fitted.law_range
    return Quantity(
        lambda parameters, p: sign * fitted.concrete(parameters).smooth_quantile(p),
        p,
        uses,
        (least - 1, most) if sign > 0 else (-most, 1 - least),
        separable=fitted.rows == 1,
        sparsity=_sparsity(fitted),
        finish=lambda y: fitted.in_column(np.maximum(np.ceil(sign * y), np.min(least)) + 0.0),
    )


def expectation_of(fitted: Fitted, expr: Expr) -> Quantity:
    """Return as a quantity the mean of an expression in `concrete.X`, which stands for the column."""
    return Quantity(
        lambda parameters, _: fitted.expected(expr, parameters),
        np.zeros((1, 1, fitted.rows)),
        used_by(fitted.model, [expr, *arguments_of(fitted.law)]),
        fitted.range if expr is X else (-np.inf, np.inf),
        may_diverge=True,
        sparsity=_sparsity(fitted, expr),
    )


def _check_defined(fitted: Fitted, solutions: list[Solution], draws: Array | None, at: At) -> None:
    """Refuse covariates at which the fitted model has no distribution."""
    columns = columns_of(fitted.model, arguments_of(fitted.law))
    if not columns:
        return
    if draws is None:
        draws = np.concatenate([each.point if each.draws is None else each.draws for each in solutions], axis=1)
    try:
        check_defined(fitted.law, fitted.values(draws), np.arange(fitted.rows), np.ones(fitted.rows, bool))
    except UndefinedError as error:
        row, table = int(np.flatnonzero(error.shares)[0]), as_rows({name: (at or {})[name] for name in columns})
        raise error.at(row, f"at {describe(table, min(row, table.n_rows - 1), columns)}") from None


def question_of(
    model: Model, solutions: list[Solution], question: str, argument: Any, at: At, draws: Array | None = None
) -> tuple[Quantity, tuple[int, ...], tuple[str, ...]]:
    """The quantity for all the series of `model`, the shape of one answer, and notes that hold for all.

    `draws` stand in for the solution's own parameters, where the model has new levels.
    """
    own = model.spec.classes.get((response := choose_response(model, at)[0].response).leaf)
    if own and not are_numbers(own.labels):
        raise NotApplicableError(
            f"{question} needs numbers, but {own.column!r} has labels; predict gives the probability of each"
        )
    if question == "expect":
        column = response.column or "x"
        expr, model = read_expression(model, argument, {"x": X, column: X})
        fitted = Fitted.of(model, at, [expr])
        _check_defined(fitted, solutions, draws, at)
        return expectation_of(fitted, expr), (fitted.rows,) if fitted.rows > 1 else (), fitted.notes
    numbers, fitted = _numbers(question, argument), Fitted.of(model, at)
    _check_defined(fitted, solutions, draws, at)
    if fitted.rows > 1:
        if numbers.size > 1 and numbers.shape != (fitted.rows,):
            raise ModelError(
                message("{at} has ") + f"{fitted.rows} rows, so give one value or {fitted.rows}, not {numbers.size}"
            )
        numbers = np.broadcast_to(numbers.ravel(), fitted.rows)
    row = numbers.reshape(1, 1, -1)
    if question == "quantile":
        quantity = quantile_of(fitted, fitted.law_probability(row))
    elif question == "return_level":
        quantity = quantile_of(fitted, np.concatenate([_non_exceedance(each, fitted, row) for each in solutions]))
    else:
        quantity = Quantity(
            lambda parameters, x: fitted.tail(parameters, x, upper=question == "sf"),
            row,
            used_by(model, arguments_of(fitted.law)),
            (0, 1),
            sparsity=_sparsity(fitted),
            separable=fitted.rows == 1,
        )
    return quantity, numbers.shape, fitted.notes


def ask(
    solution: Solution, question: str, argument: Any, *, level: float = 0.95, kind: str | None = None, at: At = None
) -> Interval:
    """Answer a `question` about the fitted distribution: quantile, return_level, cdf, sf or expect."""
    solution, draws, respond = _answerer(solution, at, argument if question == "expect" else "")
    quantity, shape, notes = question_of(solution.model, [solution], question, argument, at, draws)
    found, text = respond(quantity, level, kind), argument
    if question != "expect":
        spelled = [f"{x:g}" for x in np.ravel(argument)[:7].astype(float)]
        text = ", ".join(spelled if len(spelled) < 7 else [*spelled[:6], "..."])
    found = replace(found, notes=(*found.notes, *notes, *meaning_of(solution, question)))
    return _shaped(f"{question}({text})", found, shape, level, {ARGUMENTS.get(question, ""): argument}, at)
