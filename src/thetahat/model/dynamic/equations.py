"""`d(u)/d(t) = ...`: ordinary differential equations, those with delays, and those with derivatives in space."""

from __future__ import annotations

from collections.abc import Iterable

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import CONSTANT, DATA, ONE, ZERO, Expr, leaves, ordered, substitute, symbol, where
from thetahat.dynamics.recursion import lag
from thetahat.dynamics.system import PLACE, TIME, TOLERANCE, Equations, at_time, delayed, solve, state
from thetahat.errors import ModelError, unknown
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.calculus import quotients_joined
from thetahat.model.dynamic.clauses import Clauses, has
from thetahat.model.dynamic.conditions import OF_EQUATIONS, OF_FIELDS, Conditions
from thetahat.model.dynamic.events import Events
from thetahat.model.dynamic.order import EARLIER, ORDER, FirstTime, Neighbours
from thetahat.model.dynamic.space import Boundaries, slope_in_space
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Name, Node, calls_in, children, quote, show

# What a definition holds once the equations are solved, if it looks into the past.
ONLY_INSIDE = symbol("a delayed state", ROWS)


class DifferentialEquations:
    """Reads the equations, and puts each state in scope as its solution along the rows."""

    def __init__(self, scope: Scope, time: str, rates: dict[str, Node], lines: list[tuple[Call, Node]]) -> None:
        self._scope, self._time, self._clauses = scope, time, Clauses(scope, list(rates), lines)
        self.delays, self.units, clauses = self._clauses.delays, self._clauses.units, self._clauses
        self.interpolated: list[str] = []
        scope.definitions = {name: (left, quotients_joined(right)) for name, (left, right) in scope.definitions.items()}
        trees = [*rates.values(), *(left for left, _ in lines), *(right for _, right in scope.definitions.values())]
        space = self._space([call for tree in trees for call in calls_in(quotients_joined(tree))])
        stated = {left.args[1] for word in ("initial", "history") for left, _ in clauses.each(word) if left.args[1:]}
        self._origin = scope.expression(next(iter(stated))) if stated else ZERO
        if len(stated) > 1 or self._origin.varying:
            raise ModelError("the equations start at one time, which is a number or a column")
        self.starts_at_first_row = scope.slots.leaf(time) in ordered([self._origin])
        if self.starts_at_first_row:
            scope.inputs.setdefault(FirstTime(time))
            (self._origin,) = substitute([self._origin], {scope.slots.leaf(time): FirstTime.leaf})

        outer = scope.forms
        inner = {"d": lambda _, node: slope_in_space(clauses, node), "interpolate": self._interpolated}
        scope.forms = {**outer, **inner, **dict.fromkeys(rates, self._earlier)}
        scope.states = (
            {name: state(i) for i, name in enumerate(rates)} | {time: TIME} | ({space: PLACE} if space else {})
        )
        formulas, starts = tuple(map(clauses.value, rates.values())), tuple(map(self._start, rates))
        ends = Boundaries(clauses, space, formulas) if space else None
        edges, conditions = (tuple(ends.edges), tuple(ends.conditions)) if ends else ((), ())
        events = Events(clauses, [*formulas, *edges, *starts])
        for name, (_, right) in scope.definitions.items():
            if any(call.name in (*inner, *rates) for call in calls_in(right)):
                scope.definition(name)
        scope.forms = {**outer, **dict.fromkeys(rates, lambda *_: ONLY_INSIDE)}

        # Each delay passes the start's jump on to a higher derivative.
        non_smooth = tuple(self._origin + times * delay for delay in self.delays for times in (2, 3))
        equations = Equations(
            starts, formulas, events.jumps, edges, tuple(events.breaks), non_smooth, tuple(self.delays), conditions
        )
        _check_combination(equations, bool(clauses.each("boundary")))
        needed = {time, *clauses.columns_in([*formulas, *starts, *events.moments])}
        self.blank = [column for columns in events.amounts for column in columns if column not in needed]
        self.dosed = events.dosed
        self.units += [
            (state(i), rate * TIME, start) for i, (rate, start) in enumerate(zip(formulas, starts, strict=True))
        ]
        self.units += [(TIME, each - self._origin) for each in equations.breaks]
        self._solve(equations, ends, events, bool(stated))

    def _space(self, calls: list[Call]) -> str | None:
        spaces = {arg.name for call in calls if call.name == "d" for arg in call.args[1:] if isinstance(arg, Name)}
        if self._time in spaces or len(spaces) > 1:
            raise ModelError(f"a right side may differentiate along one column, other than the time {self._time!r}")
        for column in (self._time, *spaces):
            if column not in self._scope.columns:
                raise ModelError(f"in d({quote(column)}): {unknown('column', column, self._scope.columns)}")
            self._scope.expression(Name(column))
        return next(iter(spaces), None)

    def _start(self, name: str) -> Expr:
        value = self._clauses.one("initial", name) or self._clauses.one("history", name)
        if value is None:
            raise ModelError(f"{name!r} needs a start: add initial({quote(name)}) = ..., with a number or a parameter")
        return at_time(value, self._origin)

    def _earlier(self, _: Scope, node: Node) -> Expr:
        """Return `u(t - tau)`, which before the start is the history, or else the initial value."""
        assert isinstance(node, Call)
        clauses, number = self._clauses, self._clauses.names.index(node.name)
        then = clauses.value(node.args[0]) if len(node.args) == 1 and not node.keywords else ZERO
        delay = -at_time(then, ZERO)
        is_ahead = delay.op is CONSTANT and delay.label <= 0
        if derivative(then, TIME) is not ONE or has(then, clauses.states) or is_ahead:
            raise ModelError(f"write a delay as {node.name}({quote(self._time)} - tau), with tau > 0, not {show(node)}")
        self.delays += [delay] * (delay not in self.delays)
        history = clauses.one("history", node.name) or self._start(node.name)
        stored = delayed(number, self.delays.index(delay))
        self.units += [(stored, state(number)), (delay, TIME)]
        return where(then < self._origin, at_time(history, then), stored)

    def _interpolated(self, scope: Scope, node: Node) -> Expr:
        """A straight line from each row's value to the next one's, where a bare column keeps its value until then."""
        value = self._clauses.value(children(node)[0]) if len(children(node)) == 1 else ZERO
        if value.varying or not value.axis:
            raise ModelError(f"interpolate takes one column, unlike {show(node)!r}")
        scope.inputs.setdefault(Neighbours(1))
        self.interpolated += self._clauses.columns_in([value])
        now = self._scope.slots.leaf(self._time)
        gap = lag(now, -1, ROWS) - now
        return value + where(gap > 0, (lag(value, -1, ROWS) - value) / gap, 0) * where(now > TIME, 0, TIME - now)

    def _solve(self, equations: Equations, ends: Boundaries | None, events: Events, origin_is_stated: bool) -> None:
        scope, times = self._scope, self._scope.slots.leaf(self._time)
        running = [*equations.rates, *equations.jumps, *equations.edges, *equations.breaks]
        moving = [
            part for part in ordered([*running, *equations.starts]) if part.varying and isinstance(part.op, AxisOp)
        ]
        if any(part.op not in (GATHER, MATVEC) for part in moving):
            raise ModelError("a differential equation cannot use a lag of anything that is estimated")
        choosing = {part.args[1] for part in moving}

        def by_row(expr: Expr) -> bool:
            return expr.op is DATA and expr.axis == ROWS and expr not in choosing

        field = ends.arguments if ends else [ZERO] * 4
        solved, inputs = solve(equations, [ORDER, EARLIER, times, self._origin, TOLERANCE, *field], by_row)
        steady = self._described([*(each for each in inputs if each.varying), *self.delays, *events.moments])
        space = (ends.column, ends.ends[0], ends.ends[-1]) if ends else None
        starts = self._described(equations.starts)
        moments, amounts = tuple(each for each in events.moments if not each.varying), tuple(events.amounts)
        conditions = Conditions(self._time, self._origin, origin_is_stated, steady, starts, space, moments, amounts)
        scope.inputs.setdefault(conditions)
        scope.inputs.setdefault(OF_FIELDS if ends else OF_EQUATIONS)
        self.cost = 1000 if ends else 30  # A rough count of the rates' evaluations for a row, on a grid or off it.
        past = [*running, *equations.starts] if self.starts_at_first_row else running
        changing = set(filter(by_row, ordered(past))) - {times, *leaves([self._origin], DATA)}
        self.held = [c for each in scope.inputs if getattr(each, "leaf", None) in changing for c in each.columns]
        self.before_solving = {value: placeholder for placeholder, value in solved.items()}
        meanings = dict.fromkeys(self._clauses.states, ONLY_INSIDE) | solved | {TIME: times, PLACE: field[1]}
        scope.defined = dict(zip(scope.defined, substitute(scope.defined.values(), meanings), strict=True))
        scope.states = {name: solved[state(i)] for i, name in enumerate(self._clauses.names)}

    def _described(self, exprs: Iterable[Expr]) -> tuple[tuple[Expr, str], ...]:
        """The data along the rows in these expressions, each with the name of its column."""
        used = {leaf for leaf in leaves(exprs, DATA) if leaf.axis == ROWS}
        found = [(getattr(each, "leaf", ZERO), each.columns) for each in self._scope.inputs]
        return tuple((leaf, repr(names[0]) if names else "the formula") for leaf, names in found if leaf in used)


def _check_combination(equations: Equations, has_boundary: bool) -> None:
    if has_boundary and not equations.edges:
        raise ModelError("a boundary belongs to an equation with a derivative in space, such as d(u, x, x)")
    if equations.edges and (equations.jumps or equations.delays):
        raise ModelError("equations with a derivative in space can have no dose, reset or delay")
    if equations.jumps and equations.delays and any(each.varying for each in equations.breaks):
        raise ModelError("with both delays and doses or resets, the delays and the times must be known")
