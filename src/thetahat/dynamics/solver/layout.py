"""What a system of equations tells the solver that is printed for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from thetahat.algebra.expr import Expr

# The kinds of condition at one end of a field.
OPEN, VALUE, GRADIENT = range(3)
# The arguments that come before the inputs. `ORDER` lists the rows by series and time; `BEFORE` is 0 where one starts.
ORDER, BEFORE, TIME, ORIGIN, TOLERANCE, NODES, PLACE, LEFT, RIGHT, LEADING = range(10)
# The event that stands for a row, where any other is the number of a break.
AT_A_ROW = -1


@dataclass(frozen=True)
class SystemLayout:
    """y has `blocks` of `states`: their values, and then their sensitivities to each input that moves.

    `formulas` has, by name, those of each block in turn. A placeholder in them is read where `places` says: (0, its
    position in y) or (1, its position among the known values). Those are the `inputs`, the time, the event or the
    place, and for each delay the past y and the slopes of the past states.

    `changing` inputs may differ from row to row. `breaks` has the input that holds each one's time, and the block of
    that input, or 0. `delays` has the input that holds each, and `conditions` the kind at each end of each state.
    """

    formulas: Mapping[str, list[Expr]]
    places: Mapping[Expr, tuple[int, int]]
    states: int
    blocks: int
    inputs: int
    changing: tuple[int, ...]
    breaks: tuple[tuple[int, int], ...]
    delays: tuple[int, ...]
    conditions: tuple[int, ...]
    jumps_in_rows: bool

    @property
    def time(self) -> int:
        return self.inputs

    @property
    def event(self) -> int:
        return self.inputs + 1

    def past(self, delay: int) -> int:
        return position_of_past(self.inputs, self.states, self.blocks, delay)


def position_of_past(inputs: int, states: int, blocks: int, delay: int) -> int:
    return inputs + 2 + delay * states * (blocks + 1)
