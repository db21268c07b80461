"""Faults of the data that show before any search: values outside the support, and impossible censoring."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, ONE, SYMBOL, ZERO, Expr, constant, divide, ordered, where
from thetahat.arrays import Array
from thetahat.errors import DataError, listing
from thetahat.families.base import Law, expressions_in
from thetahat.families.mixtures import components
from thetahat.families.survival import FirstOf
from thetahat.families.vectors import Remainder
from thetahat.families.wrappers import Truncated
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.observation import Observation
from thetahat.model.reading.arguments import check_constants
from thetahat.tables import Table

# The cells that have it, of shape (series, rows), then its subject, its name, and advice.
Fault = tuple[Array, str, str, str]
_VAST = 1e150  # The square of a number much larger overflows a double.
_UNDEFINED = ": the transform is undefined there"
_FOR_RATIOS = "; put the count on the left, and what divides it in binomial(n=...) or in offset(log(...))"
_FOR_ZEROS = "give the zeros a point mass with zero_inflated(p, family), or censor them at a detection limit"


def some_rows(table: Table, faulty: Array, subject: str, fault: str) -> str:
    """Return a phrase such as "3 of 50 values of 'x' are missing (row 2, row 7 and row 9)"."""
    rows = np.flatnonzero(faulty)
    places = listing([*map(table.locate, rows[:3]), *([f"{len(rows) - 3:,} more"] if len(rows) > 3 else [])])
    return f"{len(rows):,} of {table.n_rows:,} values {subject} {'is' if len(rows) == 1 else 'are'} {fault} ({places})"


def faults(model: Model) -> list[Fault]:
    """Return each kind of fault that the data have, with its cells."""
    checks = _response_faults, _support_faults, _size_faults, _argument_faults
    found = []
    for line in model.spec.observations:
        # A difference has no value in the first rows, which do not count.
        seen = line.seen * (model.counts or ONE) if line.response.past else line.seen
        for cells, subject, fault, advice in [each for check in checks for each in check(model, line)]:
            found.append((cells if seen is ONE else cells & (model.column(seen) > 0), subject, fault, advice))
    return [fault for fault in found if np.count_nonzero(fault[0])]


def check_data(model: Model) -> None:
    for cells, subject, fault, advice in faults(model):
        raise DataError(some_rows(model.table, np.asarray(cells.any(0)), subject, fault) + advice)
    for observation in model.spec.observations:
        check_constants(observation.declared, model)


def _response_faults(model: Model, observation: Observation) -> Iterator[Fault]:
    response, subject = observation.response, f"of {observation.response.text!r}"
    if response.value in model.values and not response.censored:
        return
    lower = model.column(response.lower)
    if response.gaps:
        upper = model.column(response.upper)
        if model.series == 1:
            given = [np.isfinite(model.table.numbers(column)) for column in response.gaps]
            yield np.isnan(lower) & given[0] | np.isnan(upper) & given[-1], subject, "not a number", _UNDEFINED
        yield lower > upper, subject, "reversed", ": the lower end lies above the upper"
        endless = ~np.isfinite(lower) & ~np.isfinite(upper)
        yield endless, subject, "open at both ends", ", which says nothing; remove such rows"
        return
    yield ~np.isfinite(model.column(response.value)), subject, "not a finite number", _UNDEFINED
    if response.side is not None and response.slope is not None:
        slopes = model.column(response.slope)
        turning = (slopes.min(1, keepdims=True) <= 0) & (slopes.max(1, keepdims=True) >= 0)
        advice = ", but the transform does not keep or reverse their order"
        yield turning & (model.column(response.side) != 0), subject, "censored", advice
    if response.event is not None:
        event = model.column(response.event)
        yield (event != 0) & (event != 1), "of the event", "neither 1 (a failure) nor 0 (censored)", ""


@lru_cache(maxsize=256)
def _fixed_ends(law: Law) -> list[tuple[Expr, bool, bool]]:
    """Each end that no parameter can move the support past, whether it is the lower, and whether it is included."""
    found = []
    for end, is_lower, included in zip(law.support(), (True, False), law.includes_ends, strict=True):
        if end.op is SYMBOL and (own := next((argument for argument, expr in law.slots() if expr is end), None)):
            end, included = constant(own.lower if is_lower else own.upper), False
        if not end.varying and end not in (INFINITY, MINUS_INFINITY):
            found.append((end, is_lower, included))
    return found


def _support_faults(model: Model, observation: Observation) -> Iterator[Fault]:
    response, law, subject = observation.response, observation.law, f"of {observation.response.text!r}"
    lower, upper = model.column(response.lower), model.column(response.upper)
    if observation.joint:
        if (last := components(law)[0][0]).discrete and isinstance(last, Remainder):
            yield lower != model.column(last.value), subject, "not what the other counts leave", " of their total n"
        law = observation.declared.marginal(observation.place)
    if law.discrete:
        advice = f", but {law.name} counts whole numbers" + _FOR_RATIOS * (response.value.op is divide)
        yield np.floor(lower) < lower, subject, "not whole", advice
    for modes in (each for each in (law, *law.inner()) if isinstance(each, FirstOf) and each.cause is not ZERO):
        stray = (lower == upper) & ~np.isin(model.column(modes.cause), range(len(modes.laws) + 1))
        advice = '; list every mode, and give any label that means "not known" as unknown="..." (or the number 0)'
        yield stray, subject, "failures by none of the modes", advice
    if law.for_yes_or_no:
        binary = (lower == 0) | (lower == 1)
        advice = f", but {law.name} is a continuous distribution; " + law.for_yes_or_no
        yield binary & binary.all(1, keepdims=True), subject, "0 or 1", advice
    for end, is_lower, included in _fixed_ends(law):
        bound = evaluate(end, model.values).reshape(-1, model.rows if end.axis else 1)
        nearest = upper if is_lower else lower
        beyond = nearest < bound if is_lower else nearest > bound
        if response.event is not None and is_lower and (end.axis or not bound.any()):
            # Nor can a unit be last seen before it entered, or at a negative age.
            beyond = lower < bound
        side, edge = "below" if is_lower else "above", "its bound" if end.axis else f"{bound.flat[0] + 0:g}"
        rule = f", but {law.name} has {'no values' if included else 'none at or'} {side} {edge}"
        yield beyond, subject, f"{side} {edge}", f"{rule}; " + _remedy(law, end)
        if not included:
            fault, advice = f"exactly {edge}", "if they were rounded to it, give their intervals"
            if edge == "0":
                fault, advice = "zero", _FOR_ZEROS
            yield nearest == bound, subject, fault, f"{rule}; {advice} with between(lower, upper)"


def _remedy(law: Law, end: Expr) -> str:
    if any(argument.role == "known" and expr is end for argument, expr in law.slots()):
        return f"give its trials, as in {law.name}(n=trials)"
    if isinstance(law, Truncated):
        return message("such rows could not have been recorded, so check the bound, or leave them out with {where}")
    if any(argument.is_angle for argument, _ in law.slots()):
        return "give radians, and wrap them, as in arctan2(sin(x), cos(x))"
    return "choose a family whose support holds the data"


def _size_faults(model: Model, observation: Observation) -> Iterator[Fault]:
    """Yield a fault if most values are too large or too small to square, unless the family models their logarithms."""
    values = model.column(observation.response.lower)
    sizes = np.abs(values)
    is_usual = np.fmax.reduce(sizes, None, initial=0) < _VAST and (sizes > 1 / _VAST).any(1).all()
    if is_usual or getattr(observation.law, "link", None) == "log":
        return
    for extreme, fault in (((sizes > _VAST) & (sizes < np.inf), "above 1e150"), (sizes < 1 / _VAST, "below 1e-150")):
        cells = extreme & (sizes > 0)
        most = 2 * cells.sum(1, keepdims=True) > (sizes > 0).sum(1, keepdims=True)
        advice = ", so that a variance is beyond floating point; change their units"
        yield cells & most, f"of {observation.response.text!r}", f"{fault} in size", advice


@lru_cache(maxsize=256)
def _functions_of_columns(law: Law, axis: str) -> list[Expr]:
    """Return the functions of the data in the arguments, but none under `where`, which may avoid undefined rows."""
    parts = ordered(expressions_in(law), stop=lambda expr: not expr.varying or expr.op is where)
    return [part for part in parts if part.axis == axis and part.args and not part.varying]


def _argument_faults(model: Model, observation: Observation) -> Iterator[Fault]:
    law, advice = observation.law, ": a function of the columns, such as a logarithm or a ratio, is undefined there"
    for part in _functions_of_columns(law, observation.response.value.axis):
        cells = np.asarray(np.isnan(evaluate(part, model.values)).any(1))
        yield cells, f"in the arguments of {law.name}", "not a number", advice
    for argument, expr in law.slots():
        if expr.axis and not expr.varying:
            illegal = ~argument.allows(model.column(expr))
            yield illegal, f"of {law.name}'s {argument.name}", f"outside {argument.range}", ""
