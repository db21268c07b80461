"""Give names their meaning, and turn trees of arithmetic into expressions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Protocol

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, gather, length, sum_over
from thetahat.algebra.expr import DATA, AxisError, Expr, constant, equal, leaves, ordered, substitute, symbol
from thetahat.algebra.library import FUNCTIONS
from thetahat.errors import ModelError, unknown
from thetahat.model.data.dates import UNITS, Days, day_of
from thetahat.model.data.inputs import CROSSED, ROWS, Codes, Indicator, Input, Level, Limits, Numbers, Slots
from thetahat.model.reading.typos import nearest
from thetahat.model.syntax.parser import MAX_NESTING
from thetahat.model.syntax.tree import (
    COMPARISONS,
    Call,
    Index,
    Linear,
    Name,
    Node,
    Number,
    Operation,
    PythonCall,
    Text,
    Tuple,
    excerpt,
    plain_name,
    quote,
    show,
    walk,
    with_children,
)

OVER_LEVELS = ("sum", "mean")
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": equal,
    "!=": lambda a, b: 1 - equal(a, b), "and": operator.and_, "or": operator.or_, "|": operator.or_,
}  # fmt: skip
_PREFIX: dict[str, Callable[[Expr], Expr]] = {"-": operator.neg, "+": lambda x: x, "not": lambda x: equal(x, 0)}


def unknown_function(name: str, others: Iterable[str]) -> str:
    """Return the message for a name that is no function. Only a slip of one letter is taken for a misspelling."""
    meant = nearest(name.rpartition(".")[2], [*FUNCTIONS, *others])
    advice = f"; did you mean {meant!r}? If it is your own," if meant else ". For a Python function of your own,"
    return f"unknown function {name!r}{advice} pass functions={{{name!r}: {name}}} to thetahat in Python"


class LeafInput(Input, Protocol):
    @property
    def leaf(self) -> Expr: ...


@dataclass
class Scope:
    """What has been named so far. `columns` maps each column of the data to its kind.

    `forms` reads the calls that are no plain functions, by name; the entry "linear" reads a formula.
    `states` are the names that differential equations define. Only the `censored` columns may hold cells such as <0.5.
    `groupings` have any levels that are not just a column's labels, and `reindexed` the column that a name's index
    stands for. `along` is the indexed name whose law or definition is being read. `classes` are columns of labels
    that stand for their values. `indexes` shows how the model indexes each name, before that is read.
    """

    columns: Mapping[str, str]
    forms: Mapping[str, Callable[[Scope, Node], Expr]] = field(default_factory=dict)
    definitions: dict[str, tuple[Name | Index, Node]] = field(default_factory=dict)
    inputs: dict[Input, None] = field(default_factory=dict)
    symbols: dict[str, Expr] = field(default_factory=dict)
    names: dict[Expr, str] = field(default_factory=dict)
    index_columns: dict[str, str] = field(default_factory=dict)
    defined: dict[str, Expr] = field(default_factory=dict)
    states: dict[str, Expr] = field(default_factory=dict)
    slots: Slots = field(default_factory=Slots)
    censored: tuple[str, ...] = ()
    groupings: dict[str, Codes] = field(default_factory=dict)
    reindexed: dict[tuple[str, str], str] = field(default_factory=dict)
    along: Index | None = None
    indexes: dict[str, Index] = field(default_factory=dict)
    classes: dict[str, Numbers] = field(default_factory=dict)
    _defining: list[str] = field(default_factory=list)

    def use(self, source: LeafInput) -> Expr:
        self.inputs.setdefault(source)
        return source.leaf

    def grouping(self, column: str) -> Codes:
        return self.groupings.get(column) or Codes(column, self.slots[column])

    def codes(self, column: str) -> Expr:
        return self.use(self.grouping(column))

    @contextmanager
    def reading(self, left: Node) -> Iterator[None]:
        outer, self.along = self.along, left if isinstance(left, Index) and not self.scalar_name(left) else self.along
        yield
        self.along = outer

    @contextmanager
    def standing_in(self, unknowns: dict[str, Expr]) -> Iterator[None]:
        """Read with these names as leaves. A definition that is being read may then be met again, with no circle."""
        outer, self.states, self._defining = (self.states, self._defining), self.states | unknowns, []
        yield
        self.states, self._defining = outer

    def parameter(self, key: str, axis: str = "", name: str | None = None) -> Expr:
        """Return the parameter's symbol. Several blocks of coefficients, each under its own key, may share a `name`."""
        found = self.symbols.setdefault(key, symbol(f"parameter {len(self.symbols)}", axis))
        self.names[found] = name or key
        if found.axis != axis:
            raise ModelError(f"{key!r} is written with one index in one place, and with another or none elsewhere")
        return found

    def expression(self, node: Node) -> Expr:
        try:
            return self._expression(node)
        except AxisError:
            raise ModelError(f"{show(node)!r} mixes values for each level with others; index them alike") from None

    def _expression(self, node: Node) -> Expr:
        match node:
            case Number(value):
                return constant(value)
            case Name(name):
                return self._name(name)
            case Index():
                return self._index(node)
            case PythonCall():
                return node.function(node, self.expression)
            case Linear() if "linear" in self.forms:
                return self.forms["linear"](self, node)
            case Call(name) if name in self.forms:
                return self.forms[name](self, node)
            case Call():
                return self._call(node)
            case Operation(operators, operands) if node.is_prefix:
                return _PREFIX[operators[0]](self.expression(operands[0]))
            case Operation(operators, operands) if operators[0] in COMPARISONS:
                tests = [self._comparison(op, *pair) for op, pair in zip(operators, pairwise(operands), strict=True)]
                return reduce(operator.and_, tests)
            case Operation(operators, operands) if set(operators) <= _BINARY.keys():
                total = self.expression(operands[0])
                for op, operand in zip(operators, operands[1:], strict=True):
                    total = _BINARY[op](total, self.expression(operand))
                return total
            case Tuple():
                raise ModelError(
                    f"the tuple {excerpt(node)} stands where one value belongs. A tuple goes on the left of '~', or in "
                    "the arguments of a vector's distribution; write decimals with a point"
                )
            case Text():
                raise ModelError(
                    f"the text {show(node)} can only be compared with a column; quote names in `backticks`"
                    + '. To compare dates, write days(date, since="2020-01-31") >= 0' * node.value[:4].isdigit()
                )
        raise ModelError(f"cannot read {excerpt(node)} outside a formula; put an unusual column name in `backticks`")

    def _name(self, name: str) -> Expr:
        if name in self.states:
            return self.states[name]
        if name in self.definitions:
            left = self.definitions[name][0]
            if isinstance(left, Index):
                raise ModelError(f"{name!r} is defined for each level, so write it as {show(left)}")
            return self.definition(name)
        if name in self.classes:
            return self.use(self.classes[name])
        if name in self.columns:
            if self.columns[name] == "text":
                raise ModelError(
                    f"column {name!r} holds text, so it cannot enter arithmetic; use it as an index, u[{quote(name)}], "
                    f'or in a comparison, ({quote(name)} == "label")'
                )
            return self.use((Limits if name in self.censored else Numbers)(name, self.slots[name]))
        return constant(CONSTANTS[name]) if name in CONSTANTS else self.parameter(name)

    def definition(self, name: str) -> Expr:
        """Return the value of a definition: along the levels if it is indexed."""
        if name not in self.defined:
            if name in self._defining:
                left, circle = self.definitions[name][0], " -> ".join([*self._defining, name])
                advice = f". For a hidden state with no noise of its own, write {show(left)} ~ normal(..., 0)"
                raise ModelError(f"{name!r} is defined in terms of itself: {circle}{advice * isinstance(left, Index)}")
            left, right = self.definitions[name]
            if len(self._defining) >= MAX_NESTING:
                raise ModelError(f"definitions build on one another more than {MAX_NESTING} deep, at {name!r}")
            self._defining.append(name)
            with self.reading(left):
                value = self.expression(right)
            self._defining.pop()
            self.defined[name] = self.per_level(value, left) if isinstance(left, Index) else value
        return self.defined[name]

    def index_column(self, node: Index) -> str:
        if not isinstance(node.index, Name):
            is_earlier = (
                isinstance(node.index, Operation) and node.index.operators == ("-",) and not node.index.is_prefix
            )
            advice = f"; for an earlier value, write lag({node.name}[t]) or lag({node.name}[t], 2)" * is_earlier
            advice += "; a coefficient goes by the name in the fit's table" * node.name.startswith("coef")
            raise ModelError(f"the index in {node.name}[{node.spelled}] must be a column{advice}")
        if (column := node.index.name) not in self.columns:
            if not self.columns.keys() >= set(column.split(":")):
                raise ModelError(f"in {show(node)!r}: {unknown('column', column, self.columns)}")
            column = column.replace(":", CROSSED)
        return self.reindexed.get((node.name, column), column)

    def scalar_name(self, node: Node) -> str | None:
        """Return the name of the one parameter that a node spells: `a`, or `beta[1]`, which is a plain name too."""
        return None if isinstance(node, Index) and node.name in self.index_columns else plain_name(node)

    def _index(self, node: Index) -> Expr:
        if name := self.scalar_name(node):
            return self._name(name)
        if node.name in self.columns:
            raise ModelError(f"{node.name!r} is a column, so it takes no index in {show(node)!r}")
        one_level = isinstance(node.index, Text | Number) and node.name in self.index_columns
        column = self.index_columns[node.name] if one_level else self.index_column(node)
        position = self.codes(column)
        if one_level:
            label = node.index.value if isinstance(node.index, Text) else show(node.index)
            position = self.use(Level(column, self.slots[column], label))
        if self.index_columns.setdefault(node.name, column) != column:
            raise ModelError(f"{node.name!r} is indexed by both {self.index_columns[node.name]!r} and {column!r}")
        if node.name not in self.definitions:
            return gather(self.parameter(node.name, self.slots.axis(column)), position)
        if isinstance(self.definitions[node.name][0], Name):
            raise ModelError(f"{node.name!r} is defined without an index, so {show(node)!r} has no meaning")
        return gather(self.definition(node.name), position)

    def per_level(self, by_row: Expr, left: Index) -> Expr:
        """Return an expression along the rows that is constant within each level, as one along the levels."""
        column = self.index_column(left)
        codes = self.codes(column)

        def is_data(expr: Expr) -> bool:
            return not expr.varying and codes not in leaves([expr], DATA)

        moved = {}
        for expr in ordered([by_row], stop=lambda e: e.axis != ROWS or is_data(e) or e.args[1:] == (codes,)):
            if expr.op is GATHER and expr.args[1] is codes:
                moved[expr] = expr.args[0]
            elif expr.axis == ROWS and is_data(expr):
                time = self.slots.leaf(column.split(CROSSED)[-1])
                moved[expr] = self.use(self.grouping(column).at_levels(expr, show(left), time))
            elif expr.axis == ROWS and isinstance(expr.op, AxisOp) and expr.op not in (GATHER, MATVEC):
                raise ModelError(f"{show(left)} cannot use a value that evolves along the rows")
        return substitute([by_row], moved)[0]

    def _comparison(self, op: str, left: Node, right: Node) -> Expr:
        for column, label in ((left, right), (right, left)):
            if isinstance(label, Text) and isinstance(column, Name) and op in ("==", "!="):
                if column.name not in self.columns:
                    raise ModelError(unknown("column", column.name, self.columns))
                matches = self.use(Indicator(column.name, self.slots[column.name], label.value))
                return matches if op == "==" else 1 - matches
        return _BINARY[op](self.expression(left), self.expression(right))

    def _over_levels(self, node: Call) -> Expr:
        """Read `sum(u)` or `mean(w[g]*u[g])`."""

        def indexed(part: Node) -> Node:
            if isinstance(part, Name) and (column := self.index_columns.get(part.name)):
                return Index(part.name, Name(column.replace(CROSSED, ":")))
            return self.indexes.get(part.name, part) if isinstance(part, Name) else with_children(part, indexed)

        inner = indexed(node.args[0]) if len(node.args) == 1 and not node.keywords else Number(0)
        lefts = [x for x in walk(inner) if isinstance(x, Index) and isinstance(x.index, Name)]
        if len({self.index_column(x) for x in lefts}) != 1:
            raise ModelError(
                f"in {excerpt(node)}: {node.name} runs over the levels of one indexed parameter, as in {node.name}(u) "
                "for u[site]"
            )
        each = self.per_level(self.expression(inner), lefts[0])
        total = sum_over(axis := self.slots.axis(self.index_column(lefts[0])), each)
        return total if node.name == "sum" else total / length(axis)

    def _in_units(self, node: Call) -> Expr:
        """Return a date as a number: the time since an origin, which for years is year zero and otherwise 1970."""
        match node.args, node.keywords:
            case (Name(column),), () if column in self.columns:
                origin = -1970 * UNITS["years"] if node.name == "years" else 0.0
            case (Name(column),), (("since", Text(since)),) if column in self.columns:
                origin = day_of(since)
            case _:
                example = f'{node.name}(date) or {node.name}(date, since="2020-01-31")'
                raise ModelError(f"{node.name} takes a column of dates, as in {example}, not {show(node)!r}")
        return (self.use(Days(column, self.slots[column])) - origin) / UNITS[node.name]

    def _call(self, node: Call) -> Expr:
        if node.name in OVER_LEVELS:
            return self._over_levels(node)
        if node.name in UNITS:
            return self._in_units(node)
        if node.name not in FUNCTIONS:
            raise ModelError(unknown_function(node.name, [*OVER_LEVELS, *self.forms]))
        function, arity = FUNCTIONS[node.name]
        if node.keywords or (len(node.args) != arity if arity else len(node.args) < 2):
            wanted = "one argument" if arity == 1 else f"{arity or 'two or more'} arguments"
            raise ModelError(f"{node.name} takes {wanted}, by position, but the model has {show(node)!r}")
        return function(*map(self.expression, node.args))
