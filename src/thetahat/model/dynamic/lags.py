"""`lag(y, 2)`, `diff(y, 12)`, and definitions that use their own past."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from thetahat.algebra.expr import CONSTANT, Expr, ordered, substitute, where
from thetahat.dynamics.recursion import LAG, has_neighbour, is_recursion, lag, past, recur, steps_of
from thetahat.errors import ModelError, listing
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.description import LAGS
from thetahat.model.dynamic.order import BEFORE, Neighbours
from thetahat.model.formulas.design import Design
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import (
    Call,
    Name,
    Node,
    Number,
    Operation,
    calls_in,
    children,
    head,
    names_in,
    quote,
    show,
)

_LONGEST = 1_000_000  # A longer lag is a typo, and would only waste memory.


def circular(definitions: Mapping[str, Node]) -> list[str]:
    """The definitions that lead back to themselves."""
    uses = {name: set(names_in(right)) & definitions.keys() for name, right in definitions.items()}

    def reaches(start: str) -> bool:
        found, waiting = set(), list(uses[start])
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += uses[name]
        return start in found

    return list(filter(reaches, definitions))


def _has_lag(node: Node) -> bool:
    return any(call.name in LAGS for call in calls_in(node))


def _has_present(node: Node) -> bool:
    return isinstance(node, Name) or (head(node) != "lag" and any(map(_has_present, children(node))))


def with_residuals(initials: dict[str, Node], scope: Scope) -> dict[str, Node]:
    """Return the starts, with zero for each residual that feeds back, as `e = y - mean`. Other loops need their own."""

    def loops() -> dict[str, Node]:
        free = {name: right for name, (_, right) in scope.definitions.items() if name not in initials}
        return {name: free[name] for name in circular(free)}

    def is_observed(node: Node, outer: tuple[str, ...] = ()) -> bool:
        """Whether it is made of columns alone, and has one of them in its own row."""
        others = {*names_in(node)} - scope.columns.keys()
        return _has_present(node) and all(
            name in scope.definitions and name not in outer and is_observed(scope.definitions[name][1], (*outer, name))
            for name in others
        )

    def is_residual(right: Node) -> bool:
        if not isinstance(right, Operation) or len(right.operands) < 2 or set(right.operators) != {"-"}:
            return False
        return is_observed(right.operands[0])

    if any(map(_has_lag, loops().values())):
        initials = initials | {name: Number(0.0) for name, right in loops().items() if is_residual(right)}
    for name, right in loops().items():
        if _has_lag(right):
            raise ModelError(f"{name!r} depends on its own past, so it needs a start: add initial({quote(name)}) = ...")
    return initials


def lag_arguments(scope: Scope, node: Node) -> tuple[Expr, int]:
    """Return the value that a call of `lag` or `diff` looks back at, and how far."""
    assert isinstance(node, Call)
    given = match_arguments(node, ("value", "rows"))
    steps = scope.expression(given.get("rows", Number(1.0)))
    if "value" not in given or steps.op is not CONSTANT or not 1 <= steps.label <= _LONGEST or steps.label % 1:
        forms = f"{node.name}(y) or {node.name}(y, 2)"
        raise ModelError(f"write {forms}, with a positive whole number of rows, not {show(node)!r}")
    return scope.expression(given["value"]), int(steps.label)


@dataclass
class Lags:
    """Reads calls of `lag`. `pasts` says which state, and how many rows back, each placeholder stands for."""

    pasts: dict[Expr, tuple[int, int]] = field(default_factory=dict)
    units: list[tuple[Expr, ...]] = field(default_factory=list)
    before_solving: dict[Expr, Expr] = field(default_factory=dict)
    # For how many rows each start holds, by its condition; and each solved definition's formula for one row.
    reaches: dict[Expr, int] = field(default_factory=dict)
    formulas: dict[Expr, Expr] = field(default_factory=dict)

    def __call__(self, scope: Scope, node: Node) -> Expr:
        value, count = lag_arguments(scope, node)
        states = {each: self.pasts[each] for each in ordered([value]) if each in self.pasts}
        if value.axis != ROWS and not states:
            raise ModelError(
                f"{show(node)!r} has no meaning: {show(children(node)[0])!r} is the same in every row. A hidden "
                "state has its time as an index, as in level[t] ~ normal(lag(level[t]), tau)"
            )
        moved = {each: self._past(state, back + count) for each, (state, back) in states.items()}
        for back in (count, *(self.pasts[each][1] for each in moved.values())):
            scope.inputs.setdefault(Neighbours(back))
        return substitute([lag(value, count, ROWS)], moved)[0]

    def difference(self, scope: Scope, node: Node) -> Expr:
        """Read `diff(y, 12)`, which is `y - lag(y, 12)`."""
        return lag_arguments(scope, node)[0] - self(scope, node)

    def _past(self, state: int, steps: int) -> Expr:
        self.pasts[past(state, steps)] = state, steps
        return past(state, steps)

    def depth(self, exprs: Iterable[Expr], scope: Scope) -> int:
        """How many rows back the expressions reach. A definition with a start of its own needs none."""
        exprs, depths = list(exprs), {each: steps for each, (_, steps) in self.pasts.items()}
        for design in (each for each in scope.inputs if isinstance(each, Design)):
            depths[design.leaf] = _deepest([factor.value for factor in design.factors], dict(depths))
        return _deepest(exprs, depths)

    def rows_given(self, arguments: Iterable[Expr], responses: set[Expr]) -> int:
        """How many rows have their own response in their distribution, by a start such as `initial(level) = y`."""

        def in_one_row(exprs: Iterable[Expr]) -> list[Expr]:
            return list(ordered(exprs, stop=lambda expr: expr.op is LAG or is_recursion(expr)))

        parts = in_one_row(self.formulas[each] for each in in_one_row(arguments) if each in self.formulas)
        starts = (each.args for each in parts if each.op is where and each.args[0] in self.reaches)
        return max((self.reaches[x] for x, _, start in starts if responses & {*in_one_row([start])}), default=0)

    def solve(self, initials: Mapping[str, Node], scope: Scope) -> None:
        """Give these definitions their values. Each has its start in the first row, and until its lags exist."""
        names = list(initials)
        now = [self._past(i, 0) for i in range(len(names))]
        scope.defined.update(zip(names, now, strict=True))
        formulas = {}
        for name, placeholder in zip(names, now, strict=True):
            formula, start = scope.expression(scope.definitions[name][1]), scope.expression(initials[name])
            if self.depth([start], scope):
                raise ModelError(f"initial({quote(name)}) is for the first row, so it cannot use a lag")
            has_begun = has_neighbour(reach := max(self.depth([formula], scope), 1), ROWS)
            formulas[placeholder], self.reaches[has_begun] = where(has_begun, formula, start), reach
            self.units.append((placeholder, formula, start))
        self.units += [(each, now[state]) for each, (state, _) in self.pasts.items()]
        try:
            needs = {
                each: [part for part in ordered([formula]) if part in formulas] for each, formula in formulas.items()
            }
            for each in TopologicalSorter(needs).static_order():
                (formulas[each],) = substitute([formulas[each]], {part: formulas[part] for part in needs[each]})
        except CycleError as error:
            loop = listing(dict.fromkeys(repr(names[now.index(each)]) for each in error.args[1]))
            raise ModelError(f"the definition of {loop} goes in a circle within one row; a lag is missing") from None
        links = [link for link in self.pasts.values() if link[1]]
        states = recur(list(formulas.values()), links, ROWS)
        self.before_solving = dict(zip(states, now, strict=True))
        self.formulas = dict(zip(states, formulas.values(), strict=True))
        meanings = {
            each: lag(states[i], steps, ROWS) if steps else states[i] for each, (i, steps) in self.pasts.items()
        }
        scope.defined = dict(zip(scope.defined, substitute(scope.defined.values(), meanings), strict=True))


def _deepest(exprs: list[Expr], depths: dict[Expr, int]) -> int:
    for expr in ordered(exprs, stop=is_recursion):
        if expr in depths or is_recursion(expr):
            continue
        inner = [depths.get(arg, 0) for arg in expr.args]
        starts_itself = expr.op is where and BEFORE in expr.args[0].args
        depths[expr] = inner[2] if starts_itself else max(inner, default=0) + (steps_of(expr) if expr.op is LAG else 0)
    return max((depths.get(expr, 0) for expr in exprs), default=0)
