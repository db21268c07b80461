"""The classes of an ordinal or categorical response: what the data say of them, and each row's value."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import DataError, listing
from thetahat.model.data.inputs import Memory, Numbers
from thetahat.tables import Table
from thetahat.tables.cells import positions_among

CLASS_LAWS = ("ordinal", "categorical")
MOST_CLASSES = 50  # Each is unrolled into the kernel.
_WHOLE, _NUMBERED = re.compile(r"-?\d{1,9}"), re.compile(r"([^\d-]*)(-?\d+\.?\d*).*")


class Seen(NamedTuple):
    """The `labels` in a column, whether their order is evident, any `absent` categories, and numbers `skipped`."""

    labels: tuple[str, ...]
    is_ordered: bool
    absent: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


def values_of(labels: tuple[str, ...]) -> tuple[int, ...]:
    """Whole numbers in ascending order are their own values. Other labels are counted from 1."""
    numbers = [int(each) for each in labels if _WHOLE.fullmatch(each)]
    return tuple(
        numbers if len(numbers) == len(labels) and numbers == sorted({*numbers}) else range(1, len(labels) + 1)
    )


def are_numbers(labels: tuple[str, ...]) -> bool:
    return labels == tuple(map(str, values_of(labels)))


def _in_evident_order(labels: tuple[str, ...]) -> tuple[str, ...] | None:
    """Order labels such as `2 - fair`, `grade 2` or `B`. Words have no order that a program should guess."""
    parts = [each.groups() for each in map(_NUMBERED.fullmatch, labels) if each]
    if len({stem for stem, _ in parts}) == 1 and len({float(number) for _, number in parts}) == len(labels):
        return tuple(label for _, label in sorted(zip((float(x) for _, x in parts), labels, strict=True)))
    return labels if len(labels) <= 2 or all(re.fullmatch("[A-Ha-h]", each) for each in labels) else None


def seen_in(table: Table, column: str) -> Seen:
    labels, own = table.levels(column)[1], table.column(column)
    if len(labels) > MOST_CLASSES:
        raise DataError(
            f"{column!r} has {len(labels):,} distinct values, and a response may have {MOST_CLASSES} classes"
        )
    declared = (
        [x for x in getattr(own, "texts", ()) if x not in table.notation.na] if getattr(own, "categorical", 0) else []
    )
    absent = tuple(compress(declared, np.array(positions_among(declared, labels)) < 0))
    evident = (
        labels if getattr(own, "is_ranked", False) or table.kind(column) == "number" else _in_evident_order(labels)
    )
    values = values_of(labels)
    # A judgement: whole numbers with few gaps are the points of a scale.
    if are_numbers(labels) and not declared and labels[1:] and values[-1] - values[0] < 1.5 * len(values):
        return Seen(labels, True, absent, tuple(str(x) for x in range(values[0], values[-1]) if x not in values))
    return Seen(evident or labels, bool(evident), absent)


@dataclass(frozen=True)
class ClassValues(Numbers):
    """The value of each row's class. Unless it `is_checked`, any other label counts as the first."""

    labels: tuple[str, ...]
    absent: tuple[str, ...] = ()
    is_checked: bool = True
    is_numeric = False

    def counts(self, values: dict[Expr, Array]) -> Array:
        """Return the rows in each class, with shape (series, classes)."""
        return np.stack([(values[self.leaf][:, 0] == each).sum(1) for each in values_of(self.labels)], 1)

    def is_complete(self, values: dict[Expr, Array], memory: Memory) -> Array:
        return np.asarray(self.counts(values).all(1) & (not self.absent))

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        codes, labels = table.levels(self.column)
        places = np.array(positions_among(labels, self.labels), int)
        if self.is_checked and (others := list(compress(labels, places < 0))):
            raise DataError(
                f"{self.column!r} has {listing(map(repr, others), most=5)}, but its classes are "
                + listing(map(repr, self.labels))
            )
        values[self.leaf] = np.append(np.array(values_of(self.labels))[places.clip(0)], np.nan)[codes][None, None]

    def as_labels(self, values: Array) -> Array:
        """Return drawn values as the column spells them."""
        if are_numbers(self.labels):
            return values
        return np.asarray(np.array([*self.labels, None], object)[np.searchsorted(values_of(self.labels), values)])
