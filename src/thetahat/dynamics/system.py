"""Differential equations as a row input: ordinary ones, those with delays, and fields along one dimension.

The sensitivities to each input that a parameter enters are solved with the states, and serve as their partial
derivatives. That holds because such an input is the same in every row of a series.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.derivative import directional
from thetahat.algebra.expr import CONSTANT, ONE, Expr, data, equal, negative, ordered, substitute, symbol
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.dynamics.pulses import longest_step
from thetahat.dynamics.routine import Routine, Solver
from thetahat.dynamics.solver.layout import AT_A_ROW, SystemLayout, position_of_past
from thetahat.dynamics.templates import slot

TIME, PLACE = symbol("the time"), symbol("the place")
# The number of the break at which a jump is taken, or `AT_A_ROW`.
EVENT = symbol("the event")
TOLERANCE, NODES = data("tolerance of the solver"), data("nodes of the grid")


def state(number: int, order: int = 0) -> Expr:
    """The placeholder of a state, or of one of its derivatives in space."""
    return symbol(f"state {number}, order {order}")


def at_time(expr: Expr, time: Expr) -> Expr:
    return substitute([expr], {TIME: time})[0]


def delayed(number: int, delay: int) -> Expr:
    return symbol(f"state {number}, delay {delay}")


@dataclass(frozen=True)
class Equations:
    """Formulas in the placeholders above, with one entry for each state in `starts`, `rates` and any `jumps`.

    The solver stops at `breaks`, where the rates or the states may jump, and at `smooth_breaks`, where only higher
    derivatives do. A field has two `edges` for each state, whose kinds are in `conditions`.
    """

    starts: tuple[Expr, ...]
    rates: tuple[Expr, ...]
    jumps: tuple[Expr, ...] = ()
    edges: tuple[Expr, ...] = ()
    breaks: tuple[Expr, ...] = ()
    smooth_breaks: tuple[Expr, ...] = ()
    delays: tuple[Expr, ...] = ()
    conditions: tuple[int, ...] = ()

    @cached_property
    def states(self) -> list[Expr]:
        """What the solver reports for a row."""
        return [state(i, order) for i in range(len(self.rates)) for order in range(3 if self.edges else 1)]

    @cached_property
    def placeholders(self) -> set[Expr]:
        earlier = (delayed(i, k) for i in range(len(self.rates)) for k in range(len(self.delays)))
        return {TIME, PLACE, EVENT, *self.states, *earlier}


_FORMULAS = tuple(field.name for field in fields(Equations))[:4]
_MOMENTS = "breaks", "smooth_breaks", "delays"


def solve(
    equations: Equations, leading: Sequence[Expr], by_row: Callable[[Expr], bool]
) -> tuple[dict[Expr, Expr], list[Expr]]:
    """Each of the equations' `states` along the rows, and the inputs. `leading` are the arguments that `layout` lists.

    `by_row` picks the data that may change within a series. They are kept apart from the parameters.
    """
    formulas = [expr for name in _FORMULAS for expr in getattr(equations, name)]
    moments = [expr for name in _MOMENTS for expr in getattr(equations, name)]
    changing = reaching(formulas, by_row)
    inner = reaching(formulas, equations.placeholders.__contains__)
    inner |= {expr for expr in changing if expr.varying and not isinstance(expr.op, AxisOp)} - set(moments)
    # A parameter and its negative would each get sensitivities.
    inner |= {expr for expr in outer_parts(formulas, inner) if expr.op is negative} - set(moments)
    inputs = list(dict.fromkeys([*outer_parts(formulas, inner), *moments]))
    slots = {part: slot(k) for k, part in enumerate(inputs)}
    inside = {part: each for part, each in slots.items() if part.op is not CONSTANT}
    templates: dict[str, Any] = {name: substitute(getattr(equations, name), inside) for name in _FORMULAS}
    templates |= {name: tuple(slots[expr] for expr in getattr(equations, name)) for name in _MOMENTS}
    system = _system(replace(equations, **templates), tuple(bool(x.axis) and not x.varying for x in inputs))
    return dict(zip(equations.states, system.solver(leading, inputs), strict=True)), inputs


class _System:
    """Equations in `slot`s. `by_row` says which may change within a series, and `moving` which get sensitivities."""

    def __init__(self, equations: Equations, by_row: tuple[bool, ...]) -> None:
        self.equations, self.slots = equations, [slot(k) for k in range(len(by_row))]
        self.changing = tuple(k for k, may in enumerate(by_row) if may)
        self.width = len(equations.states)
        used = set(ordered(expr for name in (*_FORMULAS, "breaks", "delays") for expr in getattr(equations, name)))
        felt = [k for k, each in enumerate(self.slots) if each in used]
        self.solver = Solver(self.width, self._write, felt, in_lanes=not (equations.edges or equations.delays))

    def _places(self, moving: tuple[int, ...]) -> tuple[dict[Expr, tuple[int, int]], list[dict[Expr, Expr]]]:
        """Where each placeholder is read, as (0, position in y) or (1, position among those known), and for each block
        how each placeholder moves with that block's input."""
        equations, count = self.equations, len(self.equations.rates)
        places = {each: (1, k) for k, each in enumerate([*self.slots, TIME, EVENT])}
        places[PLACE] = places[EVENT]
        moves: list[dict[Expr, Expr]] = [{self.slots[k]: ONE} for k in moving]

        def lay_out(placeholder: Expr, source: int, position: int, stride: int) -> None:
            places[placeholder] = source, position
            for block, move in enumerate(moves, 1):
                move[placeholder] = symbol(f"{placeholder}, block {block}")
                places[move[placeholder]] = source, position + block * stride

        for i, each in enumerate(equations.states):
            lay_out(each, 0, i, self.width)
        for k, delay in enumerate(equations.delays):
            first = position_of_past(len(self.slots), count, len(moving) + 1, k)
            for i in range(count):
                lay_out(delayed(i, k), 1, first + i, count)
                slope = symbol(f"{delayed(i, k)}, slope")
                places[slope] = 1, first + count * (len(moving) + 1) + i
                for move in moves:
                    move[delayed(i, k)] -= slope * (delay in move)
        return places, moves

    def _write(self, moving: tuple[int, ...], code: Routine) -> None:
        from thetahat.dynamics.solver.driver import write_solver

        equations = self.equations
        places, moves = self._places(moving)
        written = {
            name: [*formulas, *(slope for move in moves for slope in directional(formulas, move))]
            for name in _FORMULAS
            if (formulas := getattr(equations, name))
        }
        drivers, others = [*equations.rates, *equations.edges], equations.placeholders - {TIME}
        is_ordinary = not (equations.edges or equations.delays)
        rates = dict(zip(equations.states, equations.rates, strict=True)) if is_ordinary else {}
        if (pace := longest_step(drivers, TIME, others, set(equations.states), rates)) is not None:
            written["pace"] = [pace]
        blocks = {self.slots[k]: block for block, k in enumerate(moving, 1)}
        stops = [(each, blocks.get(each, 0)) for each in equations.breaks] + [
            (each, 0) for each in equations.smooth_breaks
        ]
        layout = SystemLayout(
            written,
            places,
            len(equations.rates),
            1 + len(moving),
            len(self.slots),
            self.changing,
            tuple((self.slots.index(each), block) for each, block in stops),
            tuple(map(self.slots.index, equations.delays)),
            equations.conditions,
            equal(EVENT, AT_A_ROW) in ordered(equations.jumps),
        )
        write_solver(code, layout)


_system = lru_cache(maxsize=None)(_System)
