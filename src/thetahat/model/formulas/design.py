"""The columns of a formula's terms, read from the data: as a matrix, or for a large factor as codes."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, data
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, unknown
from thetahat.model.data.inputs import ROWS, Memory, as_scalar
from thetahat.model.formulas.terms import MAX_TERMS
from thetahat.tables import Table

INTERCEPT = "Intercept"
# The columns of one term may take 4 GB.
_MOST_CELLS = 2**29


@dataclass(frozen=True)
class Factor:
    """A term's factor: numbers, or with `axis` the codes of levels. A `reduced` one leaves out the reference.

    `basis` names a function of the whole column, such as a spline, and gives its options.
    """

    label: str
    value: Expr
    axis: str | None = None
    reduced: bool = False
    reference: str | None = None
    basis: tuple[str, tuple[tuple[str, Any], ...]] | None = None


# The factors whose product gives some columns.
Product = tuple[Factor, ...]


def label_in_advance(factors: Product) -> str | None:
    """Return the name of a product's one column. None where only the data can name its columns."""
    plain = not any(each.axis or each.basis for each in factors)
    return ":".join(each.label for each in factors) or INTERCEPT if plain else None


class _Columns:
    """The columns of one product on some rows. Those of its first factor change fastest."""

    def __init__(
        self, factors: Product, table: Table, memory: Memory, values: dict[Expr, Array], dense: bool = True
    ) -> None:
        self._table, self._memory, self.factors = table, memory, factors
        read = [self._read(each, values) for each in factors]
        self.names, self.cells = [names for names, _ in read], [cells for _, cells in read]
        self.count = math.prod(map(len, self.names))
        is_vast = (dense and self.count * table.n_rows > _MOST_CELLS) or self.count > max(MAX_TERMS, table.n_rows)
        levels = self.count + (len(factors) == 1 and factors[0].reduced)
        is_identifier = 2 < levels == table.n_rows > self.count
        if (is_vast or is_identifier) and factors not in memory.state:
            name = ":".join(x.label for x in factors)
            raise DataError(
                f"{name} has {levels:,} levels in {table.n_rows:,} rows, too many to give each a coefficient; make it "
                "a group effect, as in (1 | site), or a numeric column"
            )
        joints = [":" * bool(k and each.label) for k, each in enumerate(factors)]
        names = [[joint + name for name in each] for joint, each in zip(joints, self.names, strict=True)]
        self.labels = ["".join(reversed(parts)) or INTERCEPT for parts in product(*reversed(names))]
        memory.state[factors] = self.labels

    def _read(self, factor: Factor, values: dict[Expr, Array]) -> tuple[list[str], Array]:
        """Return the names of a factor's columns, and their values or each row's place among them (-1 for none)."""
        table, expr = self._table, factor.value
        column = (evaluate(expr, values) if expr.args else values[expr])[0, 0]
        if expr.args and not (finite := np.isfinite(column)).all():
            raise DataError(
                f"the term {factor.label} is not a finite number in {(~finite).sum():,} of {table.n_rows:,} rows, "
                f"first at {table.locate(int(finite.argmin()))}"
            )
        if factor.basis:
            return _basis(factor, column, self._memory)
        if factor.axis is None:
            if self.factors not in self._memory.state and table.spells_numbers(factor.label) and not (column % 1).any():
                raise DataError(
                    f"{factor.label} holds whole numbers as strings, which may be labels or amounts; write "
                    f"C({factor.label}) for a factor, or I({factor.label}) for a slope"
                )
            return [factor.label], column[None]
        levels = list(self._memory.labels[factor.axis])
        if len(levels) < 2:
            raise DataError(f"{factor.label} has only the level {levels[0]!r}, so it has no effect; remove the term")
        if factor.reference is not None:
            if factor.reference not in levels:
                raise DataError(unknown(f"reference level of {factor.label}:", factor.reference, levels))
            levels.insert(0, levels.pop(first := levels.index(factor.reference)))
            column = np.where(column == first, 0, column + (column < first))
        names = [f"{factor.label}[{'T.' * factor.reduced}{level}]" for level in levels[factor.reduced :]]
        return names, column - 1 if factor.reduced else column

    def column(self, position: int) -> Array | float:
        places = np.unravel_index(position, [len(each) for each in self.names], order="F") if self.factors else ()
        triples = zip(self.factors, self.cells, places, strict=True)
        parts = [cells == k if factor.axis else cells[k] for factor, cells, k in triples]
        return reduce(np.multiply, parts) if parts else 1.0

    def as_codes(self) -> tuple[Array, Array]:
        """Return the one column in which each row is not zero, and its value there."""
        codes, weights, stride = [], [], 1
        for factor, names, cells in zip(self.factors, self.names, self.cells, strict=True):
            weights.append(cells >= 0 if factor.axis else cells[0])
            codes += [np.append(stride * np.arange(len(names)), 0).take(cells)] if factor.axis else []
            stride *= len(names)
        return reduce(np.add, codes), np.asarray(reduce(np.multiply, weights), float)


def _basis(factor: Factor, column: Array, memory: Memory) -> tuple[list[str], Array]:
    """Return the names and columns of a basis, made by formulaic. Its state remembers the fitted data for new rows."""
    from formulaic.transforms import TRANSFORMS

    assert factor.basis is not None
    (name, options), is_known = factor.basis, factor in memory.state

    def made(x: Array, state: dict[str, Any]) -> dict[str, Array]:
        found = TRANSFORMS[name](x, **dict(options), _state=state)
        if isinstance(found, dict):
            return {f"[{key}]": each for key, each in found.items()}
        found = np.asarray(found)
        return {"": found} if found.ndim == 1 else {f"[{k}]": each for k, each in enumerate(found.T, 1)}

    try:
        with np.errstate(divide="raise", invalid="raise"):
            if memory.series_starts is None:
                parts = [made(column, memory.state.setdefault(factor, {}))]
            else:
                parts = [made(each, {}) for each in np.split(column, memory.series_starts[1:])]
    except (ValueError, FloatingPointError) as error:
        reason = re.split(r"\n|\. ", str(error))[0] if isinstance(error, ValueError) else "too few values differ"
        if "beyond upper and/or lower bounds" in reason:
            reason = "bs is not defined outside the range of the fitted data; cr is, as a straight line"
        kind = DataError if is_known else ModelError
        raise kind(f"cannot make the columns of {factor.label!r}: {reason}") from None
    return [factor.label + key for key in parts[0]], np.hstack([np.array([*each.values()]) for each in parts])


@dataclass(frozen=True)
class Design:
    """The columns of some `products`, as one matrix. Those in `apart` have parameters of their own, and stay out.

    A column's coefficient is called `vector[label]`.
    """

    key: str
    products: tuple[Product, ...]
    apart: tuple[str, ...]
    vector: str
    columns: tuple[str, ...] = ()
    is_stackable = True

    @property
    def axis(self) -> str:
        return f"terms of {self.key}"

    @property
    def leaf(self) -> Expr:
        return data(f"design of {self.key}", ROWS)

    @property
    def factors(self) -> list[Factor]:
        return [factor for each in self.products for factor in each]

    @property
    def learns_from_rows(self) -> bool:
        return any(each.basis for each in self.factors)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        made = [_Columns(each, table, memory, values) for each in self.products]
        kept = [(each, i) for each in made for i, label in enumerate(each.labels) if label not in self.apart]
        memory.labels[self.axis] = tuple(each.labels[i] for each, i in kept)
        values[self.leaf], values[length(self.axis)] = np.empty((1, len(kept), table.n_rows)), as_scalar(len(kept))
        for row, (each, i) in zip(values[self.leaf][0], kept, strict=True):
            row[:] = each.column(i)


@dataclass(frozen=True)
class Coded(Design):
    """One product with a large factor. Each row has the code of one column, and `leaf` has its value there."""

    @property
    def codes(self) -> Expr:
        return data(f"codes of {self.key}", ROWS)

    @property
    def leaves(self) -> tuple[Expr]:
        return (self.codes,)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        made = _Columns(self.products[0], table, memory, values, dense=False)
        (codes, weights), kept = made.as_codes(), np.array([label not in self.apart for label in made.labels])
        if not kept.all():
            codes, weights = (kept.cumsum() - 1).clip(0)[codes], weights * kept[codes]
        memory.labels[self.axis] = tuple(label for label in made.labels if label not in self.apart)
        values[self.codes] = codes[None, None]
        values[self.leaf], values[length(self.axis)] = weights[None, None], as_scalar(kept.sum())


@dataclass(frozen=True)
class Single(Design):
    """The one column in `apart`."""

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        (label,), made = self.apart, [_Columns(each, table, memory, values, dense=False) for each in self.products]
        for each in made:
            if label in each.labels:
                values[self.leaf] = np.zeros((1, 1, table.n_rows)) + each.column(each.labels.index(label))
                return
        names = (f"{self.vector}[{name}]" for each in made for name in each.labels)
        raise ModelError(unknown("coefficient", f"{self.vector}[{label}]", names))


def is_intercept(parameter: str) -> bool:
    return parameter.endswith(f"[{INTERCEPT}]")
