"""The rows that `where=` chooses. A comparison with an empty cell is neither true nor false, as in SQL."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from typing import TypeVar

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, unknown
from thetahat.messages import message
from thetahat.model.data.checks import some_rows
from thetahat.model.data.inputs import Memory, Numbers, read_inputs
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import Node, Operation, names_in
from thetahat.tables import Table

_Read = TypeVar("_Read")
DROP_ADVICE = message("to leave such rows out, use {missing}", missing="drop")


def column_kinds(table: Table) -> tuple[tuple[str, str], ...]:
    return tuple((name, table.kind(name)) for name in table.names)


def naming_encoding(table: Table, read: Callable[[], _Read]) -> _Read:
    """Return what `read` does. Add any assumed encoding to its errors, as a wrong one makes a name unknown."""
    try:
        return read()
    except (DataError, ModelError) as error:
        if table.advice_on_names in str(error):
            raise
        raise type(error)(error.args[0] + table.advice_on_names) from None


def empty_cells(table: Table, column: str, as_numbers: bool) -> Array:
    """Which cells are empty. A column that only labels rows may mix numbers with words."""
    if as_numbers or table.kind(column) in ("number", "censored"):
        try:
            return np.isnan(table.bounds(column)[0])
        except DataError:
            if as_numbers:
                raise
    return table.levels(column)[0] < 0


class Condition:
    """The text of `where=`, read on a table. One that is not the `whole` of the data may lack a label that it names."""

    def __init__(self, table: Table, text: str, whole: bool = True) -> None:
        table = table.trusting()  # so that `t != -9999` can leave a code out
        self._tree, self._scope, self._rows = parse(text), Scope(dict(column_kinds(table))), table.n_rows
        self._scope.expression(self._tree)
        for name in self._scope.symbols:
            raise ModelError(
                message(
                    'in {where}: {} Text goes in quotes, as in site == "north".', unknown("column", name, table.names)
                )
            )
        inputs = tuple(self._scope.inputs)
        self._values = read_inputs(inputs, table, Memory(state={} if whole else dict.fromkeys(inputs, True)))
        self.empty = {
            name: empty_cells(table, name, Numbers(name, self._scope.slots[name]) in inputs)
            for x in inputs
            for name in x.columns
        }

    def truth(self, ignored: Collection[str] = ()) -> Array:
        """1 in the rows where it holds, 0 where it fails, and 1/2 where an empty or `ignored` cell leaves it open."""

        def of(node: Node) -> Array:
            match node:
                case Operation(("not",), (operand,)):
                    return 1 - of(operand)
                case Operation(("and" | "or" | "|" as word, *_), operands):
                    return reduce(np.minimum if word == "and" else np.maximum, map(of, operands))
            found = (np.nan_to_num(evaluate(self._scope.expression(node), self._values)) != 0) + np.zeros(self._rows)
            for name in self.empty.keys() & names_in(node):
                found[..., self.empty[name] | (name in ignored)] = 0.5
            return found.ravel()

        return of(self._tree)


def rows_where(table: Table, text: str, missing: str, whole: bool = True) -> tuple[Array, int]:
    """The rows where the condition holds, and the number where an empty cell leaves it undecided."""
    condition = naming_encoding(table, lambda: Condition(table, text, whole))
    truth = condition.truth()
    undecided = truth == 0.5
    for column, empty in condition.empty.items() if missing != "drop" else ():
        if (empty & undecided).any():
            fault = some_rows(table, empty & undecided, f"of {column!r}", "missing")
            raise DataError(message("{}, so {where} cannot tell whether to keep them; {}", fault, DROP_ADVICE))
    if whole and not (truth == 1).any():
        raise DataError(f"none of the {table.n_rows:,} rows has {text}")
    for name in condition.empty:
        if table.kind(name) == "number":
            table.take(truth == 1).numbers(name)  # refuses a code among the rows that are kept
    return np.flatnonzero(truth == 1), int(undecided.sum())
