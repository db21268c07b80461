"""Derivatives in space, and the conditions at the two ends."""

from __future__ import annotations

from thetahat.algebra.axes import largest, smallest
from thetahat.algebra.derivative import directional
from thetahat.algebra.expr import CONSTANT, ONE, ZERO, Expr, constant, substitute, where
from thetahat.dynamics.solver import layout
from thetahat.dynamics.system import NODES, PLACE, state
from thetahat.errors import ModelError
from thetahat.model.dynamic.calculus import derivative_of
from thetahat.model.dynamic.clauses import CLAUSES, Clauses, has
from thetahat.model.syntax.tree import Call, Node, show

_EXAMPLE = CLAUSES["boundary"][1]


def slope_in_space(clauses: Clauses, node: Node) -> Expr:
    """Return `d(u, x)` or `d(u, x, x)`, of any expression in the states and the place."""
    assert isinstance(node, Call)
    if not node.args[1:] or node.keywords:
        raise ModelError(f"{show(node)!r} is no derivative; write d(u)/d(x), or d(u, x, x) for the second")
    value, count = clauses.value(node.args[0]), range(len(clauses.names))
    for _ in node.args[1:]:
        if has(value, (state(i, 2) for i in count)):
            raise ModelError(f"{show(node)!r} is a third derivative, but the equations can have only two")
        (value,) = directional([value], {PLACE: ONE} | {state(i, k): state(i, k + 1) for i in count for k in (0, 1)})
    return value


class Boundaries:
    """The value and the kind of the condition at each end of each state. With one end, the data give the other."""

    def __init__(self, clauses: Clauses, column: str, rates: tuple[Expr, ...]) -> None:
        self.column = column
        places = {left: clauses.value(left.args[1]) for left, _ in clauses.each("boundary")}
        self.ends = sorted({each.label for each in places.values() if each.op is CONSTANT})
        if not 1 <= len(self.ends) <= 2 or any(each.op is not CONSTANT for each in places.values()):
            raise ModelError(f"give the boundaries at the two ends, each a number: {_EXAMPLE}")
        self.edges: list[Expr] = []
        self.conditions: list[int] = []
        for i, name in enumerate(clauses.names):
            lines = clauses.each("boundary", name)
            own = {places[left].label: (left, right) for left, right in lines}
            needed = max(k for k in range(3) if not k or has(rates[i], [state(i, k)]))
            if not needed <= len(own) == len(lines):
                wanted = "one boundary condition at each end" if needed == 2 else "one where the flow comes in"
                raise ModelError(f"{name!r} needs {wanted}: {_EXAMPLE}")
            for end in (*self.ends, None)[:2]:
                self._add(clauses, i, end or 0, own.get(end))
            clauses.units += [(state(i, k), state(i, k + 1) * PLACE) for k in (0, 1)]
        self._places = clauses.scope.slots.leaf(column)
        clauses.units.append((PLACE, self._places - self.ends[0]))

    def _add(self, clauses: Clauses, number: int, end: float, line: tuple[Call, Node] | None) -> None:
        order = int(line is not None and derivative_of(line[0].args[0]) is not None)
        value = ZERO if line is None else substitute([clauses.value(line[1])], {PLACE: constant(end)})[0]
        if has(value, clauses.states):
            raise ModelError("the value at a boundary may use the time, columns and parameters, but no state")
        self.edges.append(value)
        self.conditions.append(layout.OPEN if line is None else (layout.VALUE, layout.GRADIENT)[order])
        clauses.units.append((value, state(number, order)))

    @property
    def arguments(self) -> list[Expr]:
        """The solver's arguments that describe a field: its nodes, the rows' places, and its two ends."""
        places, near = self._places, constant(self.ends[0])
        farthest = where(largest(places) > near, largest(places), smallest(places))
        return [NODES, places, near, constant(self.ends[1]) if self.ends[1:] else farthest]
