"""Read `s(x)`: a straight line, plus a spline whose coefficients are normal effects with an sd of their own."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from thetahat.algebra.axes import AxisOp, length, matvec
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, ZERO, Expr, data, ordered
from thetahat.arrays import Array, ranked
from thetahat.errors import DataError, ModelError, listing
from thetahat.families import FAMILIES
from thetahat.model.bound import Model
from thetahat.model.data.inputs import COUNTS, ROWS, Memory, as_scalar
from thetahat.model.formulas.groups import Facts
from thetahat.model.formulas.splines import Spline, quantile_knots
from thetahat.model.formulas.terms import arithmetic, categorical_column, name_of
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import Parameter
from thetahat.model.syntax.tree import Call, Name, Node, Number, Operation, Text, excerpt, show
from thetahat.tables import Table

DEFAULT_SIZE = 10  # As in mgcv.
_LARGEST = 1000  # The cost of a fit grows with the cube of this.
_MOST_LEVELS = 50  # Each has its own columns in every row, and its own variance to search for.


@dataclass(frozen=True)
class Basis:
    """What the fitted rows taught a smooth. Each has one of the `distinct` values, at its place in `ranks`.

    With over the `most` knots, it could pass through every row.
    """

    spline: Spline
    most: int
    centre: float
    distinct: Array
    ranks: Array


@dataclass(frozen=True)
class Smooth:
    """The columns of one smooth of `x`, which `by` multiplies. `size` is the number of knots, if the user gave it.

    Its value is `slope` times the centred `line`, plus the `effect` times the basis in `leaf`.
    """

    label: str
    text: str
    number: int
    x: Expr
    x_label: str
    by: Expr
    size: int | None
    slope: Expr
    effect: Expr
    sd: Expr
    columns: tuple[str, ...] = ()

    @property
    def leaf(self) -> Expr:
        return data(f"basis of smooth {self.number}", ROWS)

    @property
    def line(self) -> Expr:
        return data(f"line of smooth {self.number}", ROWS)

    @property
    def leaves(self) -> tuple[Expr]:
        return (self.line,)

    @property
    def curved_part(self) -> Expr:
        return matvec(self.effect, self.leaf)

    @property
    def value(self) -> Expr:
        return self.slope * self.line + self.curved_part

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        x, by = (self._column(each, table, values) for each in (self.x, self.by))
        distinct, ranks = ranked(x)
        if self not in memory.state:
            counts = values[COUNTS][0, 0] if COUNTS in values else np.ones(len(x))
            weights = np.bincount(ranks, counts if self.by is ONE else counts * by**2) / counts.sum()
            memory.state[self] = self._basis(
                distinct, ranks, weights, counts.sum(), memory.sizes.get(self.label, self.size)
            )
        basis: Basis = memory.state[self]
        columns = basis.spline.at(distinct, ranks)
        if self.by is not ONE:
            columns *= by
        values[self.leaf], values[self.line] = columns[None], ((x - basis.centre) * by)[None, None]
        values[length(self.effect.axis)] = as_scalar(len(columns))
        memory.labels[self.effect.axis] = tuple(map(str, range(1, len(columns) + 1)))

    def _column(self, expr: Expr, table: Table, values: dict[Expr, Array]) -> Array:
        column = np.ravel(evaluate(expr, values))
        if not (finite := np.isfinite(column)).all():
            raise DataError(
                f"{self.label} is taken of something that is not a finite number in {(~finite).sum():,} of "
                f"{table.n_rows:,} rows, first at {table.locate(int(finite.argmin()))}"
            )
        return column

    def _basis(self, distinct: Array, ranks: Array, weights: Array, rows: float, size: int | None) -> Basis:
        if (own := np.count_nonzero(weights)) < 3:
            raise DataError(
                f"{self.label} needs at least 3 distinct values of {self.x_label}, but its rows have {own}; "
                + ("use a plain term in its place" if own == 2 else "remove it")
            )
        if size and size > len(distinct):
            raise DataError(
                f"{self.label} has k={size}, but {self.x_label} has only {len(distinct):,} distinct values; "
                "lower k, or leave it out"
            )
        most = min(len(distinct), max(int(rows) - 2, 3))
        spline = Spline.of(quantile_knots(distinct, size or min(DEFAULT_SIZE, most)), distinct, weights)
        return Basis(
            spline, most, float(distinct[0] + weights @ (distinct - distinct[0]) / weights.sum()), distinct, ranks
        )


def smooths_in(inputs: Collection[object]) -> list[Smooth]:
    return [each for each in inputs if isinstance(each, Smooth)]


def with_sizes(model: Model, sizes: Mapping[str, int]) -> Model:
    """Return the model with these numbers of knots in the smooths, or the regions of points, that they name."""
    if not sizes:
        return model
    changed = [each for each in smooths_in(model.spec.inputs) if each.label in sizes]
    old, values = model.memory, dict(model.values)
    state = {key: value for key, value in old.state.items() if key not in changed}
    memory = replace(old, labels=dict(old.labels), state=state, sizes={**old.sizes, **sizes})
    for each in changed:
        each.read(model.table, memory, values)
    return replace(model, memory=memory, values=values)


def numbers_of(tree: Node, call: Node, scope: Scope) -> Expr:
    if column := categorical_column(tree, scope.columns.items()):
        raise ModelError(
            f"{excerpt(call)} needs numbers, but {column!r} is a factor; for an effect of each level, write "
            f"(1 | {column})"
        )
    value = scope.expression(arithmetic(tree, call, [*scope.columns, *scope.definitions]))
    if value.varying or value.axis != ROWS or any(isinstance(x.op, AxisOp) for x in ordered([value])):
        raise ModelError(f"{excerpt(call)} must be made of columns, with no parameter and no lag")
    return value


def _arguments(call: Node) -> tuple[Node, int | None, Node | None]:
    """Return what is smoothed, `k` and `by`."""
    assert isinstance(call, Call)
    given, text = dict(call.keywords), excerpt(call)
    if len(call.args) != 1:
        advice = "for a surface write gp(x, z), and give options by name, as in s(x, k=20)"
        raise ModelError(f"s takes one column, unlike in {text}; {advice if call.args else 'write s(x)'}")
    if len(given) < len(call.keywords):
        raise ModelError(f"{text} gives an option twice")
    if given.get("bs") == Text("cr"):
        del given["bs"]
    if others := sorted(given.keys() - {"k", "by"}):
        hint = ". It is always a cubic regression spline; for a cycle, write cc(x, df=6)" * ("bs" in others)
        raise ModelError(f"in {text}: s has no option {listing(map(repr, others))}; write s(x, k=20, by=site){hint}")
    match given.get("k"):
        case None:
            return call.args[0], None, given.get("by")
        case Number(size) if size.is_integer() and 3 <= size <= _LARGEST:
            return call.args[0], int(size), given.get("by")
    raise ModelError(f"in {text}: k is the number of knots, a whole number from 3 to {_LARGEST:,}")


@dataclass
class Smooths:
    """Reads each `s(...)` of a model. It gathers their `effects` by name, and the `names` of all that it declares."""

    facts: Facts
    effects: dict[str, Parameter] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    _labels: set[str] = field(default_factory=set)

    def __call__(self, scope: Scope, node: Node) -> Expr:
        x, size, by = _arguments(node)
        column = numbers_of(x, node, scope)
        smooths = (
            self._declare(scope, show(node), name_of(x), words, column, factor, size)
            for words, factor in self._multipliers(by, node, scope).items()
        )
        return sum((each.value for each in smooths), ZERO)

    def _multipliers(self, by: Node | None, call: Node, scope: Scope) -> dict[str, Expr]:
        """Return the end of each curve's label, and what multiplies that curve."""
        if by is None:
            return {"": ONE}
        if (column := categorical_column(by, scope.columns.items())) not in (known := dict(self.facts.levels)):
            return {f":{name_of(by)}": numbers_of(by, call, scope)}
        if len(levels := known[column]) > _MOST_LEVELS:
            raise ModelError(
                f"{excerpt(call)} makes {len(levels):,} curves, and the most is {_MOST_LEVELS}; use one curve and "
                f"group effects, as in s(x) + (1 + x | {column}), or fit each level alone"
            )
        return {f":{column}[{x}]": scope.expression(Operation(("==",), (Name(column), Text(x)))) for x in levels}

    def _declare(
        self, scope: Scope, call: str, x_label: str, words: str, x: Expr, by: Expr, size: int | None
    ) -> Smooth:
        # A second smooth of the same column, as in a scale, is s2(x).
        label = next(text for k in count(1) if (text := f"s{str(k) * (k > 1)}({x_label}){words}") not in self._labels)
        stem = "_".join(re.findall(r"\w+", "smooth" + label[1:]))
        name = next(text for k in count(1) if (text := stem + f"_{k}" * (k > 1)) not in self.effects)
        if name in (*scope.symbols, *scope.definitions):
            raise ModelError(f"{name!r} names the coefficients of {label}; use another name")
        number, own = len(self.effects), (f"slope_{name}", f"sd_{name}")
        slope, sd = (scope.definition(each) if each in scope.definitions else scope.parameter(each) for each in own)
        effect = scope.parameter(name, f"functions of smooth {number}")
        self.effects[name] = Parameter(
            effect, FAMILIES["normal"](ZERO, sd), True, name=name, prior_text=f"normal(loc=0, scale={own[1]})"
        )
        self.names.update(own)
        self._labels.add(label)
        scope.use(smooth := Smooth(label, call, number, x, x_label, by, size, slope, effect, sd))
        return smooth

    def declared(self, with_priors: Collection[str]) -> dict[str, Parameter]:
        for name in self.effects.keys() & with_priors:
            raise ModelError(f"{name!r} is normal, as the coefficients of any smooth are; give sd_{name} the prior")
        return self.effects
