"""Intervals for parameters, for expressions in them, and for questions about the fitted distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.expr import MINUS_INFINITY, Expr
from thetahat.arrays import Array
from thetahat.errors import ModelError, listing, unknown
from thetahat.families.classes import Ordinal, classes_of
from thetahat.inference.intervals import quantity as quantities
from thetahat.inference.intervals.answer import Answer, answer
from thetahat.inference.intervals.interval import Interval, Intervals
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.prediction.new_levels import groupings
from thetahat.inference.questions.answerers import answerer
from thetahat.inference.questions.composition import composed, queries_in
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, read_at
from thetahat.inference.questions.effects import effect_of
from thetahat.inference.questions.expressions import coefficients, read_expression
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, require_numbers
from thetahat.inference.questions.new_level import AtNewLevel, admitting, with_any_group
from thetahat.inference.questions.periods import among_peaks, meaning, non_exceedance, with_rate
from thetahat.inference.questions.question import ARGUMENTS, Question
from thetahat.inference.questions.undefined import UndefinedError, check_defined, describe
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers, values_of
from thetahat.model.data.inputs import ROWS
from thetahat.options import checked
from thetahat.tables.cells import positions_among

_OVER_LEVELS = "The interval is for the mean over all levels; predict, at a new label, has that of one level's own."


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


def _elements(names: tuple[str, ...], answers: list[Answer], asked: Question) -> Intervals:
    rows: list[tuple[Any, ...]] = [
        (*row, asked.level, kind, each.notes, {}, asked.side)
        for each in answers
        for row, kind in zip(each.figures.T.tolist(), each.kinds, strict=True)
    ]
    every = (Interval(name, *row) for name, row in zip(names, rows, strict=True))
    return Intervals(every, asked.level, answers[0].kind, asked.side)


def every_answer(solution: Solution, level: float, kind: str | None, quick: bool = False) -> list[Answer]:
    return [answer(solution.model, [solution], each, level, kind, quick) for each in reported(solution)]


def _shaped(name: str, found: Answer, shape: tuple[int, ...], asked: Question) -> Interval:
    estimate, se, lower, upper = (
        each.reshape(shape) if shape else each.item() for each in (found.estimate, found.se, found.lower, found.upper)
    )
    given = {ARGUMENTS.get(asked.name, ""): asked.argument, **(asked.at or {})}
    columns = {key: np.ravel(x) for key, x in given.items() if np.ndim(x)}
    varying = {key: x for key, x in columns.items() if shape and x.size == found.estimate.size}
    return Interval(name, estimate, se, lower, upper, asked.level, found.kind, found.notes, varying, asked.side)


def _named(solution: Solution, name: str, at: At) -> tuple[Quantity, list[str] | None]:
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


def _numbers(model: Model, asked: Question) -> Array:
    """Return a query's argument, with the value of each class in place of its label."""
    question, line = asked.name, choose_response(model, asked.at)[0]
    own = model.spec.classes.get(line.response.leaf)
    if own is None or are_numbers(own.labels):
        argument = checked(ARGUMENTS[question], asked.argument)
    else:
        labels = [x if isinstance(x, str) else f"{x:g}" for x in np.ravel(asked.argument).tolist()]
        if -1 in (places := list(positions_among(labels, own.labels))):
            raise ModelError(f"in {question}: " + unknown("class", labels[places.index(-1)], own.labels))
        argument = np.take(values_of(own.labels), places).reshape(np.shape(asked.argument))
    if not (numbers := np.asarray(argument, dtype=float)).size or np.isnan(numbers).any():
        raise ModelError(f"in {question}: {ARGUMENTS[question]} must be a number or an array of them, not {argument!r}")
    if question == "quantile" and (wrong := numbers[(numbers < 0) | (numbers > 1)]).size:
        raise ModelError(f"a quantile's p is a probability from 0 to 1, not {wrong[0]:g}")
    return numbers


def quantile_of(fitted: Fitted, p: Array) -> Quantity:
    """Return the column's quantiles as a quantity. `p`, of shape (1 or series, 1, elements), is the left side's."""
    uses, sign = fitted.uses(), fitted.direction or 1
    if not fitted.law.discrete:
        return Quantity(
            lambda parameters, p: fitted.in_column(fitted.concrete(parameters).quantile(p)),
            p,
            uses,
            fitted.range,
            separable=fitted.rows == 1,
            may_diverge=fitted.law.log_never() is not MINUS_INFINITY,
            sparsity=fitted.look_ups,
            nodes=fitted.nodes,
        )
    least, most = fitted.law_range
    return Quantity(
        lambda parameters, p: sign * fitted.concrete(parameters).smooth_quantile(p),
        p,
        uses,
        (least - 1, most) if sign > 0 else (-most, 1 - least),
        separable=fitted.rows == 1,
        sparsity=fitted.look_ups,
        nodes=fitted.nodes,
        finish=lambda y: fitted.in_column(np.maximum(np.ceil(sign * y), np.min(least)) + 0.0),
    )


def expectation_of(fitted: Fitted, expr: Expr) -> Quantity:
    """Return as a quantity the mean of an expression in `concrete.X`, which stands for the column."""
    return Quantity(
        lambda parameters, _: fitted.expected(expr, parameters),
        np.zeros((1, 1, fitted.rows)),
        fitted.uses(expr),
        fitted.range if expr is X else (-np.inf, np.inf),
        may_diverge=True,
        sparsity=partial(fitted.look_ups, expr),
        nodes=fitted.nodes,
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


def _at(
    model: Model, solutions: list[Solution], asked: Question, draws: Array | None, also: Sequence[Expr] = ()
) -> Fitted:
    """Return the distribution that a query is about. A grouping that it leaves out stands for a new level."""
    if model.dependence.has_lags:
        # This loads the compiler, which other queries do without.
        from thetahat.inference.prediction.next_step import next_step

        if following := next_step(model, asked, also):
            return following
    at = with_any_group(model, asked.at)
    own = {name: x for name, x in at.items() if name in model.spec.columns}
    reader = admitting(model, as_rows(own)) if own and model.structure.effects else model
    fitted = AtNewLevel.over(replace(Fitted.of(reader, at, also), given=asked.given), model, solutions, also)
    _check_defined(fitted, solutions, draws, at)
    return fitted


def _mean(
    model: Model, solutions: list[Solution], asked: Question, draws: Array | None
) -> tuple[Quantity, tuple[int, ...], tuple[str, ...]]:
    column = choose_response(model, asked.at)[0].response.column or "x"
    expr, model = read_expression(model, asked.argument, {"x": X, column: X})

    def quantity_of(fitted: Fitted) -> Quantity:
        quantity = expectation_of(fitted, expr)
        if asked.above is None:
            return quantity
        # Peaks over a threshold are a share of their own in each series.
        shares = np.reshape([among_peaks(each, asked.above) for each in solutions], (-1, 1, 1))
        quantity = replace(
            quantity,
            function=lambda parameters, p: replace(fitted, above=p).expected(expr, parameters),
            argument=shares + quantity.argument,
        )
        return with_rate(quantity, solutions, in_time=False)

    fitted = _at(model, solutions, asked, draws, [expr]).settled(lambda x, points: quantity_of(x)(points), solutions)
    notes = *fitted.notes, *[_OVER_LEVELS] * isinstance(fitted, AtNewLevel)
    return quantity_of(fitted), (fitted.rows,) if fitted.rows > 1 else (), notes


def _of_distribution(
    model: Model, solutions: list[Solution], asked: Question, draws: Array | None
) -> tuple[Quantity, tuple[int, ...], tuple[str, ...]]:
    """The quantity for all the series of `model`, the shape of one answer, and notes that hold for all.

    `draws` stand in for the solution's own parameters, where the model has new times.
    """
    question = asked.name
    if asked.above is not None and (asked.given is not None or question != "expect"):
        raise ModelError(message("{above:bare} is for expect alone, in place of {given:bare}"))
    if question == "expect":
        return _mean(model, solutions, asked, draws)
    numbers, fitted = _numbers(model, asked), _at(model, solutions, asked, draws)
    if fitted.rows > 1:
        if numbers.size > 1 and numbers.shape != (fitted.rows,):
            raise ModelError(
                message("{at} has ") + f"{fitted.rows} rows, so give one value or {fitted.rows}, not {numbers.size}"
            )
        numbers = np.broadcast_to(numbers.ravel(), fitted.rows)
    row, is_tail = numbers.reshape(1, 1, -1), question in ("cdf", "sf")
    if question in ("quantile", "return_level"):
        periods = (non_exceedance(each, fitted, row) for each in solutions)
        p = fitted.law_probability(row) if question == "quantile" else np.concatenate(list(periods))
        quantity = quantile_of(fitted.settled(lambda x, points: quantile_of(x, p)(points), solutions), p)
        quantity = quantity if question == "quantile" else with_rate(quantity, solutions, in_time=True)
        return quantity, numbers.shape, fitted.notes

    def logarithm(of: Fitted, parameters: Array, x: Array = row) -> Array:
        if is_tail:
            return of.log_tail(parameters, x, upper=question == "sf")
        return of.log_hazard(parameters, x) if question == "hazard" else of.log_density(parameters, x)

    # Rules are compared relative to their values, and the logarithm of a certainty is all rounding.
    fitted = fitted.settled(lambda of, points: logarithm(of, points) - 1, solutions)
    most = 1 if is_tail or fitted.law.discrete else np.inf
    quantity = Quantity(
        lambda parameters, x: np.minimum(np.exp(logarithm(fitted, parameters, x)), most),
        row,
        fitted.uses(),
        (0, most),
        sparsity=fitted.look_ups,
        separable=fitted.rows == 1,
        nodes=fitted.nodes,
    )
    return quantity, numbers.shape, fitted.notes


class Posed(NamedTuple):
    """What answers a question: a quantity with the `shape` of one answer, or some whose elements have `labels`."""

    quantities: list[Quantity]
    labels: Sequence[str] | None
    shape: tuple[int, ...]
    notes: tuple[str, ...] = ()
    queries: tuple[Question, ...] = ()

    def meanings(self, solution: Solution) -> list[str]:
        return [*self.notes, *dict.fromkeys(note for each in self.queries for note in meaning(solution, each))]


def posed(model: Model, solutions: list[Solution], asked: Question, draws: Array | None = None) -> Posed:
    """Pose a question to all the series of `model`. `draws` stand in for the parameters where it has new times."""
    first = solutions[0]
    if asked.argument is None:
        read_at(model, [], asked.at)
        return Posed(reported(first), first.names, ())
    if asked.name not in ("interval", "effect"):
        line = choose_response(model, asked.at)[0]
        takes_labels = asked.name == "pdf" or isinstance(classes_of(line.law), Ordinal)
        if not takes_labels or ARGUMENTS.get(asked.name) != "x" or asked.given is not None:
            require_numbers(model, line, asked.name if asked.given is None else f"{asked.name} beyond a given value")
        quantity, shape, notes = _of_distribution(model, solutions, asked, draws)
        return Posed([quantity], None, shape, notes, (asked,))
    text, inner = queries_in(model, asked)
    parts = {name: posed(model, solutions, each, draws) for name, each in inner.items()}
    labels: Sequence[str] | None
    if parts and text in parts:
        return parts[text]
    if parts:
        known = {name: each.quantities[0] for name, each in parts.items()}
        quantity = composed(first.model, first.estimator.uses_priors, text, known, asked.at)
        labels = next((each.labels for each in parts.values() if each.labels), None)
    elif asked.name == "effect":
        quantity, labels = effect_of(first, asked.argument, asked.at)
    else:
        quantity, labels = _named(first, asked.argument, asked.at)
    notes = tuple(dict.fromkeys(note for each in parts.values() for note in each.notes))
    if asked.name == "effect" and any(not {*each.columns} <= {*(asked.at or {})} for each in groupings(model)):
        notes = ("This is the effect given the fitted group effects, and not in their population.",)
    queries = tuple(query for each in parts.values() for query in each.queries)
    return Posed([quantity], labels, (quantity.size,) if quantity.size > 1 else (), notes, queries)


def ask(solution: Solution, asked: Question) -> Any:
    """Answer a question. Every parameter, an indexed one, or the effect of a factor has an answer for each element."""
    draws, respond = None, None
    if asked.argument is not None:
        solution, draws, respond = answerer(solution, asked)
    question = posed(solution.model, [solution], asked, draws)
    respond = respond or partial(answer, solution.model, [solution])
    answers = [asked.answered(partial(respond, each)) for each in question.quantities]
    answers = [replace(each, notes=(*each.notes, *question.meanings(solution))) for each in answers]
    if question.labels is not None:
        return _elements(tuple(question.labels), answers, asked)
    return _shaped(asked.argument if asked.name == "interval" else str(asked), answers[0], question.shape, asked)
