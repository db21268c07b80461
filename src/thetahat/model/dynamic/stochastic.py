"""`d(x) = drift*d(t) + diffusion*d(W)`, as the distribution of each row given the one before."""

from __future__ import annotations

from collections.abc import Sequence

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    DATA,
    SYMBOL,
    ZERO,
    Expr,
    divide,
    equal,
    leaves,
    less,
    less_equal,
    multiply,
    ordered,
    substitute,
    symbol,
    where,
)
from thetahat.dynamics.diffusion import Diffusion, transition
from thetahat.dynamics.recursion import has_neighbour, lag
from thetahat.dynamics.short_span import LEVEL
from thetahat.errors import ModelError
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.calculus import differential
from thetahat.model.dynamic.clauses import has
from thetahat.model.dynamic.conditions import OF_DIFFUSIONS
from thetahat.model.dynamic.order import Neighbours
from thetahat.model.dynamic.variances import operands
from thetahat.model.observation import Observation, read_response
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Name, Node, calls_in, quote, show

_OTHER = symbol("the step of what is no name")


def differentials(node: Node) -> list[str]:
    return [inner.name for call in calls_in(node) if isinstance(inner := differential(call), Name)]


def _is_zero(expr: Expr) -> bool:
    return expr is ZERO or (expr.op is divide and _is_zero(expr.args[0]))


def terms_of(name: str, levels: Sequence[Expr], right: Node, time: str, scope: Scope) -> tuple[Expr, dict[str, Expr]]:
    """Return the drift, and what multiplies each noise. `levels` are the states that they may use."""
    steps, forms = {each: symbol(f"the step of {each}") for each in (time, *differentials(right))}, scope.forms
    scope.forms = {**forms, "d": lambda _, node: steps.get(getattr(differential(node), "name", ""), _OTHER)}
    change = scope.expression(right)
    scope.forms = forms
    terms, marks = {key: derivative(change, step) for key, step in steps.items()}, [*steps.values(), _OTHER]
    if (
        has(change, [_OTHER])
        or {*marks} & {*ordered(terms.values())}
        or not _is_zero(substitute([change], dict.fromkeys(marks, ZERO))[0])
    ):
        raise _misspelt(name, right, time)
    if any(part.op in (less, less_equal, equal) and has(part, levels) for part in ordered([change])):
        raise ModelError(
            f"a condition on {name!r} could make its drift or its diffusion jump, and no transition density is "
            "known then; use min, max or logistic"
        )
    if has(change, [scope.slots.leaf(time)]):
        raise ModelError(
            f"the drift and the diffusion cannot use {time!r}; they may use another column, which keeps each "
            "row's value until the next"
        )
    return terms.pop(time), terms


def _misspelt(name: str, right: Node, time: str) -> ModelError:
    return ModelError(f"write d({quote(name)}) = drift*d({quote(time)}) + diffusion*d(W), not {show(right)!r}")


def noise_factor(diffusion: Expr) -> list[Expr]:
    """Return the parameter that multiplies a noise, if there is one. Its sign is arbitrary."""
    return [each for each in operands(diffusion, multiply) if each.op is SYMBOL and each is not LEVEL][:1]


def coefficients(name: str, level: Expr, right: Node, time: str, scope: Scope) -> tuple[Expr, Expr, str, list[Expr]]:
    """Return the drift and the diffusion in `LEVEL`, the noise's name, and its factor if that is a parameter."""
    drift, noises = terms_of(name, [level], right, time, scope)
    if len(noises) != 1:
        raise _misspelt(name, right, time)
    drift, diffusion = substitute([drift, *noises.values()], {level: LEVEL})
    return drift, diffusion, next(iter(noises)), noise_factor(diffusion)


class StochasticEquation:
    """One equation as an `observation`. `positive` has the noise's factor if that is a parameter."""

    def __init__(self, column: str, right: Node, time: str, scope: Scope) -> None:
        response = read_response(Name(column), scope, False)
        drift, diffusion, self.noise, self.positive = coefficients(column, response.value, right, time, scope)
        times, self.drivers = scope.expression(Name(time)), set(leaves([drift, diffusion], DATA))
        scope.inputs.setdefault(Neighbours(1))
        span = where(has_neighbour(1, ROWS), times - lag(times, 1, ROWS), 1)
        law = transition(lag(drift, 1, ROWS), lag(diffusion, 1, ROWS), lag(response.value, 1, ROWS), span)
        if type(law) is Diffusion:
            scope.inputs.setdefault(OF_DIFFUSIONS)
        self.observation = Observation(response, law)
