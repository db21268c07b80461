"""How each data leaf of a model gets its value from a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import compress
from typing import Any, Protocol

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, Expr, data, leaves, node
from thetahat.arrays import Array
from thetahat.errors import DataError, listing, unknown
from thetahat.tables import Table
from thetahat.tables.cells import positions_among, respelled

ROWS = "rows"
COUNTS = data("counts", ROWS)
# Joins the names of columns whose combinations are the levels. It is no plain colon, which a name may hold.
CROSSED = "\N{RATIO}"


@dataclass
class Memory:
    """What the fitted data taught, so that new data are read alike: the labels along each axis, and anything else.

    If the rows are several series end to end, `series_starts` says where each begins. `sizes` has the number of knots
    of each smooth or large Gaussian process that needed more than it began with.
    """

    labels: dict[str, Sequence[str]] = field(default_factory=dict)
    state: dict[Any, Any] = field(default_factory=dict)
    series_starts: Array | None = None
    sizes: dict[str, int] = field(default_factory=dict)


class Input(Protocol):
    """A rule that gives some data leaves their values from a table.

    One that `is_stackable` can read all the series of a batch at once. It may add `is_complete`, to say which would
    have been read the same way alone, and `learns_from_rows`, if new rows must be read for each series by itself.
    One that `is_shared` has the same leaves for all the series of a stack, and reads them from the first.
    """

    @property
    def columns(self) -> tuple[str, ...]: ...

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        """Add this input's leaves to `values`, which holds those of the inputs before it."""


class Slots(dict[str, int]):
    """Each column's number, in the order in which the model first uses it. Leaves and axes go by that number."""

    def __missing__(self, column: str) -> int:
        return self.setdefault(column, len(self))

    def leaf(self, column: str) -> Expr:
        """The leaf of a column's numbers, which no expression has if the model does not use them."""
        return Numbers(column, self.get(column, -1)).leaf

    def axis(self, column: str) -> str:
        """The axis along a column's levels."""
        return Codes(column, self.get(column, -1)).axis


def as_scalar(value: float) -> Array:
    return np.array(float(value), ndmin=3)


@dataclass(frozen=True)
class OfColumn:
    column: str
    slot: int

    @property
    def axis(self) -> str:
        return f"levels of column {self.slot}"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.column.split(CROSSED))


@dataclass(frozen=True)
class Numbers(OfColumn):
    is_stackable = is_numeric = True

    @property
    def leaf(self) -> Expr:
        return data(f"column {self.slot}", ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        values[self.leaf] = table.numbers(self.column)[None, None]


@dataclass(frozen=True)
class Limits(Numbers):
    """A column with cells such as `<0.5`. Its `side` is -1 where the value lies below the number, and 1 above it."""

    @property
    def side(self) -> Expr:
        return data(f"censored side of column {self.slot}", ROWS)

    @property
    def leaves(self) -> tuple[Expr, Expr]:
        return self.leaf, self.side

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        lower, upper = table.bounds(self.column)
        side = (upper == np.inf) * 1.0 - (lower == -np.inf)
        values[self.leaf], values[self.side] = np.where(side < 0, upper, lower)[None, None], side[None, None]


@dataclass(frozen=True)
class Codes(OfColumn):
    """Each row's position among the levels of a column."""

    is_stackable = True

    def is_complete(self, values: dict[Expr, Array], memory: Memory) -> Array:
        codes = np.sort(values[self.leaf][:, 0])
        return np.count_nonzero(np.diff(codes), axis=1) + 1 == len(memory.labels[self.axis])

    @property
    def leaf(self) -> Expr:
        return data(f"codes of column {self.slot}", ROWS)

    def levels(self, table: Table) -> tuple[Array, tuple[str, ...]]:
        (codes, labels), *others = map(table.levels, self.columns)
        for inner, names in others:
            pairs, codes = np.unique(codes * len(names) + inner, return_inverse=True)
            labels = tuple(f"{labels[pair // len(names)]}:{names[pair % len(names)]}" for pair in pairs.tolist())
        return codes, labels

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        codes, labels = self.levels(table)
        present = np.bincount(codes, minlength=len(labels)) > 0
        known = memory.labels.setdefault(self.axis, labels if present.all() else tuple(compress(labels, present)))
        if known != labels:
            places = np.array(positions_among(labels, known))
            if unseen := list(compress(labels, present & (places < 0))):
                raise DataError(f"the fit never saw {listing(map(repr, unseen))} in {self.column!r}")
            codes = places[codes]
        values[self.leaf] = codes[None, None]
        values[length(self.axis)] = as_scalar(len(known))

    def at_levels(self, source: Expr, description: str, time: Expr | None) -> PerLevel:
        """Return the input of an expression in the data for each level. `time` has the last column's numbers."""
        return PerLevel(self.column, self.slot, source, description)


@dataclass(frozen=True)
class Indicator(OfColumn):
    """1 in the rows where a column has this label."""

    label: str
    is_stackable = True

    def is_complete(self, values: dict[Expr, Array], memory: Memory) -> Array:
        return np.asarray(values[self.leaf].any((1, 2)))

    @property
    def leaf(self) -> Expr:
        return data(f"column {self.slot} is {self.label}", ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        codes, labels = table.levels(self.column)
        label = respelled(self.label, labels)
        if self not in memory.state and label not in labels:
            raise DataError(unknown(f"value of {self.column!r}:", label, labels))
        memory.state[self] = True
        matches = codes == labels.index(label) if label in labels else np.zeros(len(codes))
        values[self.leaf] = np.where(codes < 0, np.nan, matches)[None, None]


@dataclass(frozen=True)
class Level(OfColumn):
    """The position of one level, as in `u["north"]`."""

    label: str

    @property
    def leaf(self) -> Expr:
        return data(f"position of {self.label} in column {self.slot}")

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        labels = memory.labels[self.axis]
        if (label := respelled(self.label, labels)) not in labels:
            raise DataError(unknown(f"level of {self.column!r}:", label, labels))
        values[self.leaf] = np.full((1, 1, 1), labels.index(label))


@dataclass(frozen=True)
class PerLevel(OfColumn):
    """An expression in the data that is the same in all rows of a level, with one value for each level."""

    source: Expr
    description: str

    @property
    def leaf(self) -> Expr:
        return node(DATA, (), self.axis, self.source)

    def _of_levels(self, memory: Memory, values: dict[Expr, Array]) -> Array:
        codes = values[Codes(self.column, self.slot).leaf][0, 0]
        return evaluate(self.source, values)[..., np.unique(codes, return_index=True)[1]]

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        if self not in memory.state:
            by_row, codes = evaluate(self.source, values), values[Codes(self.column, self.slot).leaf][0, 0]
            memory.state[self] = self._of_levels(memory, values)
            differs = np.flatnonzero((memory.state[self][..., codes] != by_row).any((0, 1)))
            if differs.size:
                raise DataError(
                    f"{self.description} needs one value for each level of {self.column!r}, but a column that it "
                    f"uses changes within a level, at {table.locate(int(differs[0]))}"
                )
        values[self.leaf] = memory.state[self]


@dataclass(frozen=True)
class Computed:
    """An expression in the columns, which keeps its values when theirs are replaced by draws."""

    source: Expr
    columns: tuple[str, ...] = ()
    is_stackable = True

    @property
    def leaf(self) -> Expr:
        return node(DATA, (), ROWS, self.source)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        values[self.leaf] = evaluate(self.source, values)


def inputs_behind(exprs: Iterable[Expr], inputs: Sequence[Input]) -> tuple[Input, ...]:
    """The inputs along the rows that these expressions need, and those that they are made from."""
    needed, found = {leaf for leaf in leaves(exprs, DATA) if leaf.axis == ROWS}, []
    for each in reversed(inputs):
        if not needed.isdisjoint([getattr(each, "leaf", None), *getattr(each, "leaves", ())]):
            found.append(each)
            needed.update(leaf for leaf in leaves(_mentioned(each), DATA) if leaf.axis == ROWS)
    return tuple(reversed(found))


def _mentioned(part: object) -> list[Expr]:
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    if isinstance(part, tuple):
        return [expr for each in part for expr in _mentioned(each)]
    return [part] if isinstance(part, Expr) else []


def read_inputs(
    inputs: tuple[Input, ...], table: Table, memory: Memory, counts: str | None = None
) -> dict[Expr, Array]:
    values = {length(ROWS): as_scalar(table.n_rows)}
    if counts:
        values[COUNTS] = table.numbers(counts)[None, None]
    for each in inputs:
        each.read(table, memory, values)
    return values
