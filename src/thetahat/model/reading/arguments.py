"""Refuse numbers that the arguments of a distribution could never take: constants, starts and given values."""

from __future__ import annotations

from functools import lru_cache

from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, INFINITY, MINUS_INFINITY, Values, leaves
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families.base import Argument, Law, expressions_in
from thetahat.messages import message
from thetahat.model.bound import Model


def check_constants(law: Law, model: Model, where: str = "") -> None:
    if leaves((expr for expr in expressions_in(law) if not expr.axis), DATA):
        _check_fixed(law, model.values, where)
    else:
        check_literals(law, where)


@lru_cache(maxsize=1024)
def check_literals(law: Law, where: str) -> None:
    _check_fixed(law, {}, where)


def _check_fixed(law: Law, values: Values, where: str) -> None:
    for argument, expr in law.slots():
        if not expr.varying and not expr.axis:
            _check_range(law, argument, evaluate(expr, values), where)
    ends = law.support()
    if not any(end.varying or end.axis for end in ends) and ends[0] is not MINUS_INFINITY and ends[1] is not INFINITY:
        lower, upper = evaluate_all(ends, values)
        if (lower > upper).any() or (not law.discrete and (lower == upper).any()):
            raise ModelError(
                f"{where}{law.name} has no values: its lower end is {lower.flat[0]:g} and its upper {upper.flat[0]:g}"
            )


def check_priors(model: Model) -> None:
    for parameter in model.spec.parameters:
        if parameter.prior is not None:
            check_constants(parameter.prior, model, f"in the prior of {parameter.name!r}: ")


def check_in_range(model: Model, start: Array) -> None:
    """Refuse a start, NaN where there is none, that the argument which a parameter fills could never take."""
    for unknown, domain in model.structure.domains(False).items():
        part = model.slices[unknown]
        for name, value in zip(model.names[part], start[part], strict=True):
            if value < domain.lower or value > domain.upper:
                fault = f"{name} must lie between {domain.lower:g} and {domain.upper:g}, not at {value:g}"
                raise ModelError(message("in {start}: {}", fault))


def check_arguments(model: Model, parameters: Array) -> None:
    """Refuse values of the parameters at which an observation's distribution does not exist."""
    for observation in model.spec.observations:
        law, values = observation.law, model.at(parameters)
        for argument, expr in law.slots():
            _check_range(law, argument, evaluate(expr, values))
        if not evaluate(law.constraint(), values).all():
            raise ModelError(f"{law.name} does not exist at these values: its arguments are in the wrong order")


def _check_range(law: Law, argument: Argument, value: Array, where: str = "") -> None:
    if (illegal := value[~argument.allows(value)]).size:
        raise ModelError(f"{where}{law.name}'s {argument.name} must lie in {argument.range}, not at {illegal[0]:g}")
