"""Where the solver must stop: at switches in the rates, and at doses and resets."""

from __future__ import annotations

from collections.abc import Iterable

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, equal, leaves, less, less_equal, ordered, where
from thetahat.dynamics.solver import layout
from thetahat.dynamics.system import EVENT, PLACE, TIME, at_time, state
from thetahat.errors import ModelError
from thetahat.model.dynamic.clauses import Clauses, has
from thetahat.model.syntax.tree import Call, show


class Events:
    """The `breaks` at which the solver stops, and the `jumps`: each state after an event, if there are any.

    `moments` are the times of those that have one. `amounts` has the columns of each that comes in rows, and
    `dosed` those of the doses among them.
    """

    def __init__(self, clauses: Clauses, formulas: Iterable[Expr]) -> None:
        self._clauses = clauses
        self.breaks: list[Expr] = []
        self.moments: list[Expr] = []
        self.amounts: list[tuple[str, ...]] = []
        self.dosed: list[tuple[str, ...]] = []
        for test in ordered(formulas):
            if test.op in (less, less_equal, equal) and has(test, [TIME, PLACE, *clauses.states]):
                self._switch(test)
        any_jump = clauses.each("dose") or clauses.each("reset")
        self.jumps = tuple(self._jump(*each) for each in enumerate(clauses.names)) if any_jump else ()

    def _number(self, moment: Expr) -> int:
        self.breaks += [moment] * (moment not in self.breaks)
        return self.breaks.index(moment)

    def _switch(self, test: Expr) -> None:
        """Add a break where a condition switches. Refuse one whose time is unknown, which the gradient would miss."""
        gap = test.args[0] - test.args[1]
        slope = derivative(gap, TIME)
        if test.op is equal and slope is not ZERO:
            raise ModelError("a rate at one instant changes nothing; write dose(u, time) = amount")
        if not has(gap, [PLACE, *self._clauses.states]) and not has(slope, [TIME]):
            self._number(at_time(gap, ZERO) * (-1 / slope))
        elif set(leaves([gap], SYMBOL)) - {TIME, PLACE}:
            raise ModelError(
                "a condition in the equations may compare the time with a parameter, but one on a state or on an "
                "estimated place has no derivative; use min, max or logistic"
            )

    def _jump(self, number: int, name: str) -> Expr:
        """Return a state after an event. A reset comes before the doses at the same time."""
        clauses, value = self._clauses, state(number)
        for left, right in (*clauses.each("reset", name), *clauses.each("dose", name)):
            amount = clauses.value(right)
            clauses.units.append((amount, state(number)))
            happens = self._at_its_time(left) if left.args[1:] else self._in_a_row(left, amount)
            # An amount that depends on the time moves with an estimated moment.
            amount = at_time(amount, self.moments[-1]) if left.args[1:] else amount
            value = where(happens, amount if left.name == "reset" else value + amount, value)
        return value

    def _at_its_time(self, left: Call) -> Expr:
        moment = self._clauses.value(left.args[1])
        if has(moment, [TIME, *self._clauses.states]):
            raise ModelError(f"the time in {show(left)} must be a number, a column or a parameter")
        self.moments.append(moment)
        return equal(EVENT, self._number(moment))

    def _in_a_row(self, left: Call, amount: Expr) -> Expr:
        columns = self._clauses.columns_in([amount])
        if not columns:
            raise ModelError(f"{show(left)} needs a column, with an amount in each row that has one; or give its time")
        self.amounts.append(tuple(columns))
        self.dosed += [tuple(columns)] * (left.name == "dose")
        total = sum(map(self._clauses.scope.slots.leaf, columns), ZERO)
        return equal(EVENT, layout.AT_A_ROW) & equal(total, total)
