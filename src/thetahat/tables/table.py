"""Named columns of equal length that remember where their rows came from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, unknown
from thetahat.tables.cells import Notation
from thetahat.tables.columns import CellError, CensoredColumn, Column, Kind, Levels, TextColumn, TypedColumn

if TYPE_CHECKING:
    import pandas as pd

NOTATION_ATTRIBUTE, NOTES_ATTRIBUTE = "thetahat_notation", "thetahat_notes"
ENCODING_ADVICE = "if names or labels look wrong, set the option encoding"


class Table:
    """A column is converted when it is first used, so a fault in one that nobody uses is never raised.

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
        self._locate = locate
        self._notation = notation
        self._borrowed = borrowed

    def __repr__(self) -> str:
        return f"Table({self.n_rows} rows; {', '.join(self.names)})"

    @property
    def notation(self) -> Notation:
        return self._notation

    @property
    def advice_on_names(self) -> str:
        """What to add to an error about an unknown column: that the encoding was assumed, or nothing."""
        return "".join(f" ({note.removesuffix('.')})" for note in self.notes if ENCODING_ADVICE in note)

    def kind(self, name: str) -> Kind:
        """What a column mostly holds: a stray word does not turn numbers into text."""
        return self.column(name).kind

    def numbers(self, name: str) -> Array:
        """A column as float64, with NaN for missing and 0 or 1 for truth values. It may be the user's own array."""
        try:
            return self.column(name).numbers()
        except CellError as error:
            raise self._located(name, error) from None

    def bounds(self, name: str) -> tuple[Array, Array]:
        """The lower and upper ends of each cell: equal if it is exact, infinite at an open end, NaN if missing."""
        if self.kind(name) != "censored":
            values = self.numbers(name)
            return values, values
        try:
            return cast(CensoredColumn, self.column(name)).bounds()
        except CellError as error:
            raise self._located(name, error) from None

    def _located(self, name: str, error: CellError) -> DataError:
        row, others = int(error.rows[0]), len(error.rows) - 1
        text = error.text if len(error.text) <= 60 else error.text[:57] + "..."
        message = f"{text!r} in column {name!r}, {self.locate(row)}, {error.problem}"
        if others:
            message += f" ({others} more in this column)"
        elif " of " in self.locate(row) and row in (0, self.n_rows - 1) and error.problem.startswith("is not"):
            message += "; the option skip leaves out a title, a row of units or a footer"
        return DataError(message)

    def levels(self, name: str) -> Levels:
        """A column as int64 codes, -1 for missing, into the labels that occur in it."""
        try:
            if isinstance(column := self.column(name), TextColumn):
                column.check_labels()
        except CellError as error:
            raise self._located(name, error) from None
        return column.levels()

    def locate(self, row_index: int) -> str:
        """Where the user would find this row, such as "line 9 of flows.csv"."""
        return self._locate(int(row_index))

    def holds_strings(self, name: str) -> bool:
        """Whether the user's own object has strings in this column. In a file, everything is written as text."""
        return self._borrowed and name in self._makers and isinstance(self.column(name), TextColumn)

    def keep(self, names: Iterable[str]) -> None:
        """Copy these columns if they are the user's own arrays, which may change while a result still needs them."""
        for name in names if self._borrowed else ():
            if isinstance(column := self.column(name), TypedColumn):
                self._made[name] = column.copied()

    def take(self, indices: Any) -> "Table":
        """The rows at these indices, or where this mask is true."""
        rows = np.asarray(indices)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        columns = {name: partial(self._taken, name, rows) for name in self.names}

        def locate(row: int) -> str:
            return self.locate(rows[row] % self.n_rows)

        return Table(columns, len(rows), locate, self._notation, notes=self.notes, index=self.index)

    def with_columns(self, other: "Table") -> "Table":
        """These rows with the columns of another table added, or put in place of those of the same name."""
        makers = {name: partial(table.column, name) for table in (self, other) for name in table.names}
        notes = dict.fromkeys(self.notes + other.notes)
        return Table(makers, self.n_rows, self._locate, self._notation, notes=notes, index=self.index)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame({name: self.column(name).for_frame() for name in self.names})
        as_text = (self.column(name) for name in self.names if frame[name].dtype.kind == "O")
        # What is left as text must be read under the same rules if the frame comes back.
        if self._notation.not_na or any(getattr(column, "depends_on_notation", False) for column in as_text):
            marks = {"na": sorted(self._notation.na), "not_na": sorted(self._notation.not_na)}
            frame.attrs[NOTATION_ATTRIBUTE] = asdict(self._notation) | marks
        if self.notes:
            frame.attrs[NOTES_ATTRIBUTE] = list(self.notes)
        return frame

    def column(self, name: str) -> Column:
        if name not in self._made:
            if name not in self._makers:
                raise DataError(unknown("column", name, self.names) + self.advice_on_names)
            self._made[name] = self._makers[name]()
        return self._made[name]

    def _taken(self, name: str, rows: Array) -> Column:
        return self.column(name).take(rows)
