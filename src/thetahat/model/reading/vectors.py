"""Read the tuples that a vector's distribution, or a label's, takes as arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.algebra.axes import source_of
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import CONSTANT, DATA, ONE, SYMBOL, ZERO, Expr, leaves, node
from thetahat.algebra.identity import are_equal
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families.classes import Categorical, Classes, Ordinal
from thetahat.families.correlations import order_of
from thetahat.families.shares import Shares, Softmax
from thetahat.families.vectors import LKJ, VECTORS, Vector
from thetahat.model.data.classes import values_of
from thetahat.model.data.inputs import ROWS, Memory
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Node, Number, Text, Tuple, children, excerpt, show
from thetahat.tables import Table

_ALIKE = 0.025  # Percentages that are rounded to whole numbers add up to within this share of 100.
_ROUNDING = 2e-3  # Thirds that are given to three places still add up to one.


@dataclass(frozen=True)
class Total:
    """The sum of some responses. As a leaf of its own, it stays as it is while they are drawn afresh.

    New rows need not have the responses. They get the usual total if the fitted rows have one, and otherwise 1.
    """

    of: frozenset[Expr]
    columns: tuple[str, ...] = ()
    is_stackable = learns_from_rows = True

    @property
    def leaf(self) -> Expr:
        return node(DATA, (), ROWS, self.of)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        (source,) = self.of
        if values.keys() >= {*leaves([source], DATA)}:
            values[self.leaf] = totals = evaluate(source, values)
            usual = np.nanmedian(totals)
            memory.state.setdefault(self, usual if np.nanmax(np.abs(totals - usual)) <= _ALIKE * usual else 1)
        else:
            values[self.leaf] = np.full((1, 1, table.n_rows), float(memory.state[self]))


def read_shares(tree: Node, scope: Scope) -> Shares:
    """Return the probabilities in a tuple, or those that the scores in `softmax(...)` give."""
    if not isinstance(tree, Tuple) and not (isinstance(tree, Call) and tree.name == "softmax"):
        raise ModelError(f"{excerpt(tree)} must be a tuple of probabilities, or softmax(...) of their scores")
    given: list[Any] = [scope.expression(each) for each in children(tree)]
    if isinstance(tree, Call):
        return Softmax(*given)
    # Shares that are looked up by a level add up where they are defined.
    looked_up, given = given, list(map(source_of, given))
    total = sum(given, ZERO)
    if total.op is CONSTANT and abs(total.label - 1) < _ROUNDING:
        return Shares(*(each / total for each in given))
    if not are_equal(total, ONE) and not any(are_equal(x, _left_by(given, x)) for x in given):
        raise ModelError(
            f"the probabilities {excerpt(tree)} must add up to 1, so one of them can have no prior or value of its "
            "own. For a prior on all, put the tuple on the left of dirichlet(...)"
        )
    rests = [i for i, each in enumerate(given) if each is _left_by(given, each)]
    looked_up[(rests or [i for i, each in enumerate(given) if each.op not in (SYMBOL, CONSTANT)])[-1]] = None
    return Shares(*looked_up)


def _left_by(shares: list[Expr], rest: Expr) -> Expr:
    others = shares.copy()
    others.remove(rest)
    return Shares(*others, None).shares[-1]


def labels_in(levels: Node) -> tuple[str, ...]:
    return tuple(each.value if isinstance(each, Text) else show(each) for each in children(levels))


def read_classes(call: Call, scope: Scope) -> Classes:
    given = dict(call.keywords)
    if "levels" not in given:
        raise ModelError(f"{call.name} cannot stand here; it is for a column, or for a discrete unknown")
    values = values_of(labels_in(given["levels"]))
    if call.name == "categorical":
        return Categorical(values, read_shares(given["p"], scope))
    (link,) = labels_in(Tuple((given["link"],)))
    cuts = tuple(map(scope.expression, children(given["cuts"])))
    loc, scale = map(scope.expression, (given["loc"], given.get("scale", Number(1.0))))
    return Ordinal(values, link, loc, scale, cuts)


def read_vector(call: Call, scope: Scope, size: int) -> Vector:
    def argument(kind: str, tree: Node) -> Any:
        if kind == "shares":
            return read_shares(tree, scope)
        if kind == "total" and isinstance(tree, Call) and tree.name == "total":
            return scope.use(Total(frozenset([sum(map(scope.expression, tree.args), ZERO)])))
        value = tuple(map(scope.expression, tree.items)) if isinstance(tree, Tuple) else scope.expression(tree)
        if kind in ("scalar", "total") and (isinstance(value, tuple) or (kind == "total" and value.varying)):
            raise ModelError(f"in {call.name}, {excerpt(tree)} must be one {'known ' * (kind == 'total')}value")
        return value

    law = VECTORS[call.name]
    parts = [argument(law.signature[key], tree) for key, tree in call.keywords]
    if law is LKJ and (order := order_of(size)) * (order - 1) != 2 * size:
        raise ModelError(
            f"lkj is for the entries above a matrix's diagonal, of which there are 1, 3, 6 and so on, not {size}"
        )
    return law(*parts, *[size] * (law is LKJ))
