"""One `~` line about data: what was observed, and the distribution that it follows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    DATA,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    equal,
    leaves,
    substitute,
    symbol,
    where,
)
from thetahat.algebra.functions import floor
from thetahat.algebra.invert import solve
from thetahat.errors import DataError, ModelError
from thetahat.families.base import Law
from thetahat.families.wrappers import Truncated
from thetahat.model.data.inputs import ROWS, Limits, Numbers
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Node, names_in, show

CENSORING = {"survival": ("time", "event"), "between": ("lower", "upper")}
_ANY = symbol("any value", ROWS)


@dataclass(frozen=True)
class Response:
    """The left side. An exact value has `lower is upper`; otherwise it lies between them, and NaN is an open end.

    `column` is the one column that `value` is made of, if there is only one, and `leaf` has its numbers.
    The columns in `gaps` may have empty cells. `side` is that of a column with cells such as `<0.5`.
    """

    text: str = field(compare=False)
    value: Expr
    lower: Expr
    upper: Expr
    column: str | None = field(default=None, compare=False)
    leaf: Expr | None = None
    event: Expr | None = None
    gaps: tuple[str, ...] = field(default=(), compare=False)
    side: Expr | None = None

    @property
    def censored(self) -> bool:
        return self.lower is not self.upper

    def of(self, x: Expr) -> Expr:
        """Return the left side, where the column has the value x."""
        return substitute([self.value], {self.leaf: x})[0] if self.leaf else x

    def to_column(self, y: Expr) -> Expr | None:
        """Return the column's value at which the left side is y; None if the transform cannot be undone."""
        return solve(self.value, self.leaf, y) if self.leaf else None

    @cached_property
    def slope(self) -> Expr | None:
        """The derivative of a transform of one column."""
        if self.leaf is None or self.leaf is self.value:
            return None
        return substitute([derivative(self.of(_ANY), _ANY)], {_ANY: self.leaf})[0]


@dataclass(frozen=True)
class Observation:
    """A response with its distribution. `seen` is 0 in the rows that count for other lines only."""

    response: Response
    law: Law
    seen: Expr = ONE

    @cached_property
    def population(self) -> Law:
        """The distribution that queries are about. Bounds from a column describe the sampling, and drop out."""
        law = self.law
        if not isinstance(law, Truncated) or not (law.lower.axis or law.upper.axis):
            return law
        lower, upper = MINUS_INFINITY if law.lower.axis else law.lower, INFINITY if law.upper.axis else law.upper
        return law.law if lower is MINUS_INFINITY and upper is INFINITY else Truncated(law.law, lower, upper)


def read_response(node: Node, scope: Scope) -> Response:
    def columns_in(expr: Expr) -> list[str]:
        used = leaves([expr], DATA)
        return [each.column for each in scope.inputs if isinstance(each, Numbers) and each.leaf in used]

    def side(part: Node) -> Expr:
        value = scope.expression(part)
        if value.varying or value.axis != ROWS:
            raise ModelError(f"the left side {show(node)!r} must be made of columns and numbers, with no parameter")
        return value

    def sole_column(expr: Expr) -> tuple[str | None, Expr | None]:
        columns, used = columns_in(expr), leaves([expr], DATA)
        return (columns[0], used[0]) if len(columns) == len(used) == 1 else (None, None)

    if not isinstance(node, Call) or node.name not in CENSORING:
        scope.censored = tuple(name for name in names_in(node) if scope.columns.get(name) == "censored")
        value, censored, scope.censored = side(node), scope.censored, ()
        response = Response(show(node), value, value, value, *sole_column(value))
        return _with_limits(response, Limits(censored[0], scope.slots[censored[0]])) if censored else response
    names = CENSORING[node.name]
    given = match_arguments(node, names)
    if len(given) < len(names):
        raise ModelError(f"write {node.name}({', '.join(names)}), not {show(node)!r}")
    first, second = (side(given[name]) for name in names)
    if node.name == "survival":
        upper = where(equal(second, 1), first, INFINITY)
        return Response(show(node), first, first, upper, *sole_column(first), event=second)
    gaps = (*columns_in(first), *columns_in(second))
    return Response(show(node), first, first, second, *sole_column(first), gaps=gaps)


def _with_limits(response: Response, cells: Limits) -> Response:
    """Return the response of a column with cells such as `<0.5`. A falling transform turns their open ends about."""
    if response.column != cells.column or response.slope is ZERO:
        raise DataError(
            f"column {cells.column!r} has censored cells, so the left side must be that column or a transform that "
            f"keeps or reverses its order, unlike {response.text!r}"
        )
    side = cells.side if response.slope is None else cells.side * response.slope
    lower, upper = where(side < 0, MINUS_INFINITY, response.value), where(side > 0, INFINITY, response.value)
    return replace(response, lower=lower, upper=upper, side=cells.side)


def in_whole_numbers(response: Response) -> Response:
    """Return the response of counts, for which `<5` is at most 4. The table gives the float just below 5."""
    if response.side is None:
        return response
    exact = equal(response.side, 0)
    lower, upper = -floor(-response.lower), floor(response.upper)
    return replace(response, lower=where(exact, response.value, lower), upper=where(exact, response.value, upper))
