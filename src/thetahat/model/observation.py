"""One `~` line about data: what was observed, and the distribution that it follows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    DATA,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    absolute,
    equal,
    leaves,
    log,
    log1p,
    ordered,
    substitute,
    symbol,
    where,
)
from thetahat.algebra.functions import floor
from thetahat.algebra.invert import solve
from thetahat.errors import DataError, ModelError
from thetahat.families import support
from thetahat.families.base import Cell, Law
from thetahat.families.measured import Measured, as_exact
from thetahat.families.mixtures import Mixture, components
from thetahat.families.survival import without_causes
from thetahat.families.vectors import Remainder
from thetahat.families.wrappers import Truncated
from thetahat.model.data.inputs import ROWS, Computed, Limits, Numbers
from thetahat.model.jacobian import linear_in
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Node, names_in, show

CENSORING = {"survival": ("time", "event"), "between": ("lower", "upper")}
_ANY = symbol("any value", ROWS)


@dataclass(frozen=True)
class Response:
    """The left side. An exact value has `lower is upper`; otherwise it lies between them, and NaN is an open end.

    `column` is the one column that `value` is made of, if there is only one, and `leaf` has its numbers. Its lags in
    `value` are the `past`, which is held as it is when the row's own value changes.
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
    past: tuple[Expr, ...] = ()

    @property
    def censored(self) -> bool:
        return self.lower is not self.upper

    def terms(self, law: Law) -> dict[str, tuple[Expr, Expr]]:
        """Return, for each kind of censoring, the test that picks its rows, and their log-probability."""
        lower, upper = self.lower, self.upper
        if not self.censored:
            return {"exact": (ONE, law.log_density(lower))}
        # Counts "between 3 and 5" include 3, but a survivor at 3 has outlived it.
        below = lower - 1 if law.discrete and self.event is None else lower
        has_lower, has_upper = absolute(lower) < INFINITY, absolute(upper) < INFINITY
        kinds = {
            "exact": (equal(lower, upper), law.log_density(lower)),
            "right-censored": (has_lower > has_upper, support.log_sf(law, below)),
        }
        if self.event is None:
            kinds["left-censored"] = has_upper > has_lower, support.log_cdf(law, upper)
            kinds["interval-censored"] = has_lower & has_upper & (lower < upper), support.log_mass(law, below, upper)
        return kinds

    def as_cell(self, seen: Expr) -> Cell:
        def term(law: Law) -> Expr:
            return sum((where(rows, each, 0) for rows, each in self.terms(law).values()), ZERO)

        return Cell(self.value, seen, term if self.censored else None)

    def of(self, x: Expr) -> Expr:
        """Return the left side, where the column has the value x."""
        return substitute([self.value], {self.leaf: x} | {each: each for each in self.past})[0] if self.leaf else x

    def to_column(self, y: Expr) -> Expr | None:
        """Return the column's value at which the left side is y; None if the transform cannot be undone."""
        return solve(self.of(_ANY), _ANY, y) if self.leaf else None

    @cached_property
    def slope(self) -> Expr | None:
        """The derivative of a transform of one column."""
        if self.leaf is None or self.leaf is self.value:
            return None
        return substitute([derivative(self.of(_ANY), _ANY)], {_ANY: self.leaf})[0]

    @cached_property
    def is_logarithm(self) -> bool:
        """Whether it is the logarithm of its column or of a line in that, plus anything that the row leaves alone."""
        whole = self.of(_ANY)
        lines = (x for x in ordered([whole]) if x.op in (log, log1p) and linear_in(x.args[0], [_ANY]))
        return any(_ANY in ordered([x]) and derivative(whole, _ANY) is derivative(x, _ANY) for x in lines)


@dataclass(frozen=True)
class Joint:
    """The distribution that a line gives to all its `cells`, if the engine sees a chain of conditional ones instead."""

    law: Law
    cells: tuple[Cell, ...]

    @cached_property
    def conditionals(self) -> list[Law]:
        return self.law.conditionals(self.cells)

    @cached_property
    def unconditional(self) -> Law:
        """The distribution of a row's cells, given the earlier rows."""
        return self.law.beforehand(self.law.evidence(self.cells).sum(1)) if isinstance(self.law, Mixture) else self.law

    @cached_property
    def term(self) -> Expr | None:
        """A row's log-likelihood, if a label is summed out once for all its cells."""
        return self.law.log_likelihood(self.law.evidence(self.cells).sum(1)) if isinstance(self.law, Mixture) else None

    def mapped(self, change: Callable[[Expr], Expr]) -> Joint:
        return Joint(self.law.mapped(change), tuple(replace(each, value=change(each.value)) for each in self.cells))


@dataclass(frozen=True)
class Observation:
    """A response with its distribution. `seen` is 0 in the rows that count for other lines only.

    It may stand at a `place` among the cells of a `joint` distribution, and then its own is conditional. So it is
    if the rows' errors are correlated, and then each row has a `marginal` one.
    """

    response: Response
    law: Law
    seen: Expr = ONE
    joint: Joint | None = None
    place: int = 0
    marginal: Law | None = None
    # A term in the data alone, which the rows that are conditioned on take back out of the log-likelihood.
    given_back: Expr = ZERO

    @property
    def declared(self) -> Law:
        """The distribution as its line gives it."""
        return self.joint.law if self.joint else self.law

    @property
    def is_determined(self) -> bool:
        """Whether the other cells of its line leave it no choice."""
        return bool(self.joint) and isinstance(components(self.law)[0][0], Remainder)

    @cached_property
    def population(self) -> Law:
        """The distribution that queries are about. Bounds from a column describe the sampling, and drop out.

        So do the errors of measured covariates: a query gives their true values.
        """
        law = self.joint.unconditional.marginal(self.place) if self.joint else self.marginal or self.law
        law = without_causes(law.law.mapped(as_exact) if isinstance(law, Measured) else law)
        if not isinstance(law, Truncated) or not (law.lower.axis or law.upper.axis):
            return law
        lower, upper = MINUS_INFINITY if law.lower.axis else law.lower, INFINITY if law.upper.axis else law.upper
        return law.law if lower is MINUS_INFINITY and upper is INFINITY else Truncated(law.law, lower, upper)


def chained(lines: Sequence[Observation], seen: Sequence[Expr]) -> tuple[Observation, ...]:
    """Return the lines with their conditional distributions, where the cells that inform others are those `seen`."""
    found = list(lines)
    for first, line in enumerate(lines):
        if line.joint and not line.place:
            own = range(first, first + line.joint.law.elements)
            joint = Joint(line.joint.law, tuple(lines[i].response.as_cell(seen[i]) for i in own))
            for i, law in zip(own, joint.conditionals, strict=True):
                found[i] = replace(lines[i], law=law, joint=joint)
    return tuple(found)


def _shared_transform(lower: Expr, upper: Expr) -> Expr:
    """Return all that is done to both ends alike: the log of `log(x - 0.5)` and `log(x + 0.5)`, and not the halves."""

    def outer_parts(end: Expr) -> list[Expr]:
        found = (substitute([end], {part: _ANY})[0] for part in ordered([end]) if part.axis)
        return [each for each in found if not leaves([each], DATA)]

    return next(filter(outer_parts(upper).__contains__, outer_parts(lower)))


def _with_past(response: Response, columns: list[str]) -> Response:
    """Return a left side such as `y - lag(y)` as a transform of its column given the past, if it can be undone."""

    def is_lag(part: Expr) -> bool:
        return part.op.name == "lag"

    parts = ordered([response.value], stop=is_lag)
    now = [each for each in parts if each.op is DATA]
    used = {*leaves([response.value], DATA)} - {each.args[1] for each in ordered([response.value]) if is_lag(each)}
    if not len(columns) == len(now) == len(used) == 1:
        return response
    found = replace(response, column=columns[0], leaf=now[0], past=tuple(filter(is_lag, parts)))
    return response if found.to_column(_ANY) is None else found


def read_response(node: Node, scope: Scope, undoes_lags: bool) -> Response:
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
        if censored:
            return _with_limits(response, Limits(censored[0], scope.slots[censored[0]]))
        return _with_past(response, columns_in(value)) if undoes_lags else response
    names = CENSORING[node.name]
    given = match_arguments(node, names)
    if len(given) < len(names):
        raise ModelError(f"write {node.name}({', '.join(names)}), not {show(node)!r}")
    first, second = (side(given[name]) for name in names)
    if node.name == "survival":
        upper = where(equal(second, 1), first, INFINITY)
        return Response(show(node), first, first, upper, *sole_column(first), event=second)
    gaps = (*columns_in(first), *columns_in(second))
    column, leaf = sole_column(first)
    value = substitute([_shared_transform(first, second)], {_ANY: leaf})[0] if leaf else first
    return Response(show(node), value, first, second, column, leaf, gaps=gaps)


def with_fixed_trials(law: Law, responses: Sequence[Response], scope: Scope) -> Law:
    """Return the distribution with a leaf of its own for a total such as `n = successes + failures`.

    It is the total that the design fixes, so that must stay when other successes are drawn or asked about.
    """
    own, changes = {each.leaf for each in responses}, {}
    for argument, expr in law.slots():
        parts = ordered([expr]) if argument.role == "known" and not expr.varying else ()
        if not own.isdisjoint(parts) and not any(isinstance(each.op, AxisOp) for each in parts):
            scope.inputs.setdefault(total := Computed(expr))
            changes[expr] = total.leaf
    return law.mapped(lambda expr: changes.get(expr, expr)) if changes else law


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
