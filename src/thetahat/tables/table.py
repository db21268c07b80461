"""Named columns of equal length that remember where their rows came from."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, unknown
from thetahat.messages import message
from thetahat.tables.cells import Notation
from thetahat.tables.columns import (
    CellError,
    CensoredColumn,
    Column,
    Kind,
    Levels,
    TextColumn,
    TypedColumn,
    WrittenNumbers,
)

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
NOTATION_ATTRIBUTE, NOTES_ATTRIBUTE = "thetahat_notation", "thetahat_notes"
ENCODING_ADVICE = "if names or labels look wrong, set the option encoding"


class Table:
    """Named columns, each converted when it is first used, so that a fault in an unused one is never raised.

    `notes` say what a reader of the result should know about how the source was read. `index` names the columns
    that were a data frame's index, which a model should use only when it names them.
    """

    def __init__(
        self,
        columns: Mapping[str, Callable[[], Column]],
        n_rows: int,
        locate: Callable[[int], str],
        notation: Notation,
        borrowed: bool = False,
        notes: Iterable[str] = (),
        index: tuple[str, ...] = (),
    ) -> None:
        self.index = index
        self.notes = tuple(notes)
        self.names = tuple(columns)
        self.n_rows = n_rows
        self._makers = columns
        self._made: dict[str, Column] = {}
        self._levels: dict[str, Levels] = {}
        self._locate = locate
        self.notation = notation
        self._borrowed = borrowed

    def __repr__(self) -> str:
        return f"Table({self.n_rows} rows; {', '.join(self.names)})"

    @property
    def advice_on_names(self) -> str:
        """Return what to add to an error about an unknown column: that the encoding was assumed, or nothing."""
        notes = (note.removesuffix("encoding.") for note in self.notes if ENCODING_ADVICE in note)
        return next((message(" ({}{encoding:bare})", note) for note in notes), "")

    def kind(self, name: str) -> Kind:
        """Return what a column mostly holds: a stray word does not turn numbers into text."""
        return self.column(name).kind

    def numbers(self, name: str) -> Array:
        """Return a column as float64, with NaN for missing and 0 or 1 for truth. It may be the user's own array."""
        return self._located(name, self.column(name).numbers)

    def bounds(self, name: str) -> tuple[Array, Array]:
        """Return the two ends of each cell: equal if it is exact, infinite at an open end, NaN if missing."""
        if self.kind(name) == "censored":
            return self._located(name, cast(CensoredColumn, self.column(name)).bounds)
        return (values := self.numbers(name)), values

    def levels(self, name: str) -> Levels:
        """Return a column as int64 codes, -1 for missing, into the labels that occur in it. Do not write to them."""
        if name not in self._levels:
            if isinstance(column := self.column(name), TextColumn):
                self._located(name, column.check_labels)
            self._levels[name] = column.levels()
        return self._levels[name]

    def _located(self, name: str, read: Callable[[], T]) -> T:
        """Return what `read` does, or raise an error that says where its first bad cell is."""
        try:
            return read()
        except CellError as error:
            row, others = int(error.rows[0]), len(error.rows) - 1
            text = error.text if len(error.text) <= 60 else error.text[:57] + "..."
            fault = f"{text!r} in column {name!r}, {self.locate(row)}, " + error.problem
            if others:
                fault += f" ({others} more in this column)"
            elif " of " in self.locate(row) and row in (0, self.n_rows - 1) and error.problem.startswith("is not"):
                fault += message("; the option {skip:bare} leaves out a title, a row of units or a footer")
            raise DataError(fault) from None

    def locate(self, row_index: int) -> str:
        """Return where the user would find this row, such as "line 9 of flows.csv"."""
        return self._locate(int(row_index))

    def spells_numbers(self, name: str) -> bool:
        """Whether the user's own object has numbers as strings here. In a file, everything is written as text."""
        has_strings = self._borrowed and name in self._makers and isinstance(self.column(name), TextColumn)
        return has_strings and self.kind(name) == "number"

    def keep(self, names: Iterable[str]) -> None:
        """Copy these columns if they are the user's own arrays, which may change while a result still needs them."""
        for name in names if self._borrowed else ():
            if isinstance(column := self.column(name), TypedColumn):
                self._made[name] = column.copied()

    def take(self, indices: Any) -> "Table":
        """Return the rows at these indices, or where this mask is true."""
        rows = np.asarray(indices)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        return self._changed(self.names, lambda column: column.take(rows), rows)

    def trusting(self) -> "Table":
        """Return these rows with codes such as -9999 at face value, so that a condition can leave them out."""
        return self._changed(self.names, lambda x: x.trusting() if isinstance(x, TypedColumn | TextColumn) else x)

    def as_written(self, names: Collection[str]) -> "Table":
        """Return these rows with the labels of these columns as the file spells them: 1.10 even where it has no 1.1."""

        def spelled(column: Column) -> Column:
            text = column.as_text() if isinstance(column, WrittenNumbers) else column
            return text.as_written() if isinstance(text, TextColumn) else column

        return self._changed(names, spelled)

    def _changed(self, names: Collection[str], change: Callable[[Column], Column], rows: Any = None) -> "Table":
        def column(name: str) -> Column:
            return change(self.column(name)) if name in names else self.column(name)

        def locate(row: int) -> str:
            return self.locate(row if rows is None else rows[row] % self.n_rows)

        makers, n_rows = {x: partial(column, x) for x in self.names}, self.n_rows if rows is None else len(rows)
        return Table(makers, n_rows, locate, self.notation, notes=self.notes, index=self.index)

    def with_columns(self, other: "Table") -> "Table":
        """Return these rows with the columns of another table added, or put in place of those of the same name."""
        makers = {name: partial(table.column, name) for table in (self, other) for name in table.names}
        notes = dict.fromkeys(self.notes + other.notes)
        return Table(makers, self.n_rows, self._locate, self.notation, notes=notes, index=self.index)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(values := {name: self.column(name).for_frame() for name in self.names})
        # What is left as text must be read under the same rules if the frame comes back.
        written = (x for name, x in values.items() if getattr(self.column(name), "depends_on_notation", False))
        if self.notation.not_na or any(x.dtype.kind == "O" for x in written):
            marks = {"na": sorted(self.notation.na), "not_na": sorted(self.notation.not_na)}
            frame.attrs[NOTATION_ATTRIBUTE] = asdict(self.notation) | marks
        if self.notes:
            frame.attrs[NOTES_ATTRIBUTE] = list(self.notes)
        return frame

    def column(self, name: str) -> Column:
        if name not in self._made:
            if name not in self._makers:
                raise DataError(unknown("column", name, self.names) + self.advice_on_names)
            self._made[name] = self._makers[name]()
        return self._made[name]
