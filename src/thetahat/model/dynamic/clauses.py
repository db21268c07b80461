"""The lines that go with differential equations: `initial`, `history`, `dose`, `reset` and `boundary`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from thetahat.algebra.expr import DATA, Expr, leaves, ordered
from thetahat.dynamics.system import delayed, state
from thetahat.errors import ModelError
from thetahat.model.data.inputs import Numbers
from thetahat.model.dynamic.calculus import derivative_of, quotients_joined
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Name, Node, quote, show

# Each kind of line, with the numbers of arguments that it takes and an example.
CLAUSES = {
    "initial": ((1, 2), "initial(u) = u0 or initial(u, 1900) = u0"),
    "history": ((1, 2), "history(u) = u0"),
    "dose": ((1, 2), "dose(u) = amount or dose(u, 12) = 100"),
    "reset": ((1, 2), "reset(u) = column or reset(u, 12) = 0"),
    "boundary": ((2,), "boundary(u, 0) = 1 or boundary(d(u)/d(x), 1) = 0"),
}


def subject_of(left: Call) -> str:
    """The name that a line is about. That of a boundary may stand inside a derivative."""
    about = left.args[0]
    if left.name == "boundary" and (derivative := derivative_of(about)):
        return derivative[0]
    return about.name if isinstance(about, Name) else show(about)


def has(expr: Expr, wanted: Iterable[Expr]) -> bool:
    return not set(wanted).isdisjoint(ordered([expr]))


@dataclass
class Clauses:
    """The lines about the states in `names`, read in a scope where those are placeholders.

    Whoever reads them notes here the `delays` that they use, and the expressions that have the same `units`.
    """

    scope: Scope
    names: list[str]
    lines: list[tuple[Call, Node]]
    delays: list[Expr] = field(default_factory=list)
    units: list[tuple[Expr, ...]] = field(default_factory=list)

    @property
    def states(self) -> list[Expr]:
        """Every placeholder for a state: itself, its derivatives in space, and its past."""
        count = range(len(self.names))
        earlier = [delayed(i, k) for i in count for k in range(len(self.delays))]
        return [state(i, order) for i in count for order in range(3)] + earlier

    def value(self, node: Node) -> Expr:
        return self.scope.expression(quotients_joined(node))

    def each(self, word: str, name: str | None = None) -> list[tuple[Call, Node]]:
        return [(left, right) for left, right in self.lines if left.name == word and name in (None, subject_of(left))]

    def one(self, word: str, name: str) -> Expr | None:
        lines = self.each(word, name)
        if len(lines) > 1:
            raise ModelError(f"{word}({quote(name)}) is given twice")
        value = self.value(lines[0][1]) if lines else None
        if value is not None and has(value, self.states):
            raise ModelError(f"{word}({quote(name)}) cannot use a state; use parameters, as in {word}(s) = n - i0")
        return value

    def columns_in(self, exprs: Iterable[Expr]) -> list[str]:
        used = set(leaves(exprs, DATA))
        return [each.column for each in self.scope.inputs if isinstance(each, Numbers) and each.leaf in used]
