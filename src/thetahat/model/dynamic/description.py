"""What the later stages need to know about a model whose rows depend on each other."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from thetahat.algebra.expr import ONE, Expr, data
from thetahat.dynamics.neighbours import rows_beside
from thetahat.model.data.inputs import ROWS
from thetahat.model.observation import Observation
from thetahat.model.structure.dependence import Dependence
from thetahat.model.syntax.tree import Call, Index, Name, Statement, calls_in, head

# The calls that look at earlier rows, and all that make a model dynamic.
LAGS = ("lag", "diff")
WORDS = (*LAGS, "d", "initial", "hmm")
# A column that is added when rows are left out: each row's place in its series before that.
PLACE_IN_SERIES = "place in its series"
# The key in `Memory.state` of how many times the discretisation has been refined.
REFINEMENT = "refinement"
# The rows by series and time, and how many of its series come before each row.
ORDER, EARLIER = data("rows in order", ROWS), data("rows earlier in the series", ROWS)


def seen_leaf(column: Expr) -> Expr:
    """Return the leaf that is 1 where the column is observed."""
    return data(f"{column.label} is observed", ROWS)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesColumns:
    """The columns that put the rows in order, and those whose cells mean something special along them.

    An empty cell in a `blank` column is no event. One in an `unobserved` column is missing, but keeps its row.
    The solution of the equations depends on the past of the `held` columns, some of them `interpolated`.
    """

    series: str | None = None
    time: str | None = None
    unobserved: tuple[str, ...] = ()
    blank: tuple[str, ...] = ()
    # The columns of each dose that is given in rows.
    dosed: tuple[tuple[str, ...], ...] = ()
    held: tuple[str, ...] = ()
    interpolated: tuple[str, ...] = ()
    starts_at_first_row: bool = False
    # The values that start a simulation.
    firsts: dict[str, float] = field(default_factory=dict)


def informing(line: Observation, dependence: Dependence, columns: SeriesColumns) -> Expr:
    """Return 1 in the rows where this response tells of the other cells of its line, or of later rows."""
    if not line.joint or not (dependence.is_ordered or dependence.has_states):
        return line.seen
    seen = seen_leaf(line.response.leaf or ONE) if line.response.column in columns.unobserved else line.seen
    return seen * (rows_beside(1, ROWS) >= dependence.depth) if dependence.depth else seen


def stochastic_column(line: Statement) -> str | None:
    """The x of `d(x) = ...`."""
    match line:
        case Statement("=", Call("d", (Name(name),))):
            return name
    return None


def may_hide_states(lines: Iterable[Statement], columns: Collection[str]) -> bool:
    """Whether a line gives a law to an indexed name or a first value, or a stochastic equation to what is no column."""
    return any(
        (line.kind == "~" and (isinstance(line.left, Index) or head(line.left or line.right) == "initial"))
        or stochastic_column(line) not in (None, *columns)
        for line in lines
    )


def is_dynamic(lines: Iterable[Statement]) -> bool:
    return any(call.name in WORDS for line in lines for call in calls_in(*line.sides))
