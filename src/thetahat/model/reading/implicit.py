"""Read the lines `solve(u, lower, upper) = expression`, each of which makes u the root of its right side."""

from __future__ import annotations

from collections.abc import Sequence

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, SYMBOL, Expr, leaves, ordered, substitute, symbol
from thetahat.errors import ModelError, listing
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Name, Node, Statement, excerpt, show

_FORM = "the root"  # No call in model text has such a name.
_MOST_UNKNOWNS = 12  # The slopes of a system are written out, and grow as the cube of its size.


def is_implicit(line: Statement) -> bool:
    return line.kind == "=" and isinstance(line.left, Call) and line.left.name == "solve"


class ImplicitEquations:
    """Gives each unknown a definition, and solves them all when the first is read."""

    def __init__(self, lines: Sequence[Statement], scope: Scope) -> None:
        self.lines = [f"{show(line.sides[0])} = {show(line.right)}" for line in lines]
        self.given: dict[str, tuple[Node, dict[str, Node]]] = {}
        for left, right in (line.sides for line in lines):
            assert isinstance(left, Call)
            if not isinstance(
                name := (ends := match_arguments(left, ("unknown", "lower", "upper"))).get("unknown"), Name
            ):
                raise ModelError(f"cannot read {excerpt(left)}; write solve(u) = ..., or solve(u, lower, upper) = ...")
            if name.name in scope.columns:
                raise ModelError(
                    f"{name.name!r} is a column, so it cannot be solved for; give the unknown another name, as in "
                    f"solve(u) = ... with {show(name)} ~ normal(u, sd)"
                )
            if name.name in self.given:
                raise ModelError(f"{name.name!r} is solved for twice")
            self.given[name.name] = right, ends
        self.definitions = [Statement("=", Name(x), Call(_FORM, (Name(x),))) for x in self.given]
        scope.forms = {**scope.forms, _FORM: self._root}

    def _root(self, scope: Scope, node: Node) -> Expr:
        assert isinstance(node, Call) and isinstance(node.args[0], Name)
        unknowns = {name: symbol(f"root {i}") for i, name in enumerate(self.given)}
        with scope.standing_in(unknowns):
            equations = {unknowns[name]: scope.expression(right) for name, (right, _) in self.given.items()}
            bounds = {unknowns[name]: self._bounds(scope, ends) for name, (_, ends) in self.given.items()}
        found = _solved(equations, bounds, {x: name for name, x in unknowns.items()})
        scope.defined = dict(zip(scope.defined, substitute(scope.defined.values(), found), strict=True))
        scope.defined |= {name: found[each] for name, each in unknowns.items()}
        return scope.defined[node.args[0].name]

    @staticmethod
    def _bounds(scope: Scope, ends: dict[str, Node]) -> list[Expr]:
        defaults = {"lower": MINUS_INFINITY, "upper": INFINITY}
        return [scope.expression(ends[key]) if key in ends else default for key, default in defaults.items()]


def _solved(equations: dict[Expr, Expr], bounds: dict[Expr, list[Expr]], names: dict[Expr, str]) -> dict[Expr, Expr]:
    """Solve the smallest sets of equations that stand by themselves, in turn. A single one is the surest to solve."""
    for part in ordered(equations.values()):
        if isinstance(part.op, AxisOp) and not names.keys().isdisjoint(leaves([part], SYMBOL)):
            raise ModelError("an unknown of solve belongs to one row, so its equation cannot take its lag or its sum")
    needs = {x: {x} | names.keys() & leaves([equations[x], *bounds[x]], SYMBOL) for x in equations}
    for _ in equations:
        needs = {x: set().union(*map(needs.__getitem__, own)) for x, own in needs.items()}
    found: dict[Expr, Expr] = {}
    for first in sorted(equations, key=lambda each: len(needs[each])):
        if not (own := [x for x in equations if x in needs[first] and x not in found]):
            continue
        given, ends = (
            substitute(map(equations.__getitem__, own), found),
            substitute([x for u in own for x in bounds[u]], found),
        )
        if absent := [names[x] for x in own if x not in leaves(given, SYMBOL)]:
            raise ModelError(f"no equation has {listing(absent)} on its right side, which must be zero at the root")
        if not names.keys().isdisjoint(leaves(ends, SYMBOL)):
            raise ModelError(f"the bounds of {listing(map(names.__getitem__, own))} cannot depend on the unknowns")
        if len(own) > _MOST_UNKNOWNS:
            raise ModelError(f"a system may have {_MOST_UNKNOWNS} unknowns that depend on each other, not {len(own)}")
        from thetahat.dynamics.implicit import roots_of

        found |= zip(own, roots_of(given, own, ends), strict=True)
    return found
