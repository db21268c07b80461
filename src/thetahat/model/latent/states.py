"""Read hidden states: effects whose law uses their own past, and stochastic equations in a name that is no column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from thetahat.algebra.axes import GATHER, gather
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, multiply, ordered
from thetahat.dynamics.recursion import has_neighbour, lag, steps_of
from thetahat.errors import DataError, ModelError, unknown
from thetahat.families.base import Law, expressions_in
from thetahat.families.processes import Chain
from thetahat.families.wrappers import Flat
from thetahat.messages import message
from thetahat.model.data.inputs import CROSSED
from thetahat.model.dynamic.blanks import columns_used, with_blank_responses
from thetahat.model.dynamic.description import SeriesColumns, is_dynamic, stochastic_column
from thetahat.model.dynamic.lags import lag_arguments
from thetahat.model.dynamic.stochastic import differentials
from thetahat.model.dynamic.variances import operands
from thetahat.model.latent.conditioning import given_earliest
from thetahat.model.latent.equations import HiddenEquations
from thetahat.model.latent.flat_starts import Unseen, log_seen, log_volume
from thetahat.model.latent.timeline import Earlier, Timeline
from thetahat.model.observation import Observation
from thetahat.model.reading.laws import LawReader
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import Parameter
from thetahat.model.structure.dependence import Coupled, Dependence
from thetahat.model.syntax.tree import Call, Index, Name, Node, Number, Statement, Text, names_in, quote, show, walk


def _depth(exprs: Sequence[Expr], axis: str) -> int:
    """How many levels back the expressions reach."""
    depths: dict[Expr, int] = {}
    for expr in ordered(exprs):
        is_lag = expr.op is GATHER and expr.axis == axis == expr.args[0].axis
        depths[expr] = max((depths[x] for x in expr.args), default=0) + (steps_of(expr) if is_lag else 0)
    return max(map(depths.__getitem__, exprs), default=0)


class StateReader:
    """Finds the `states` of a model, each with its left side, and leaves the `others` of its statements alone."""

    def __init__(self, statements: Sequence[Statement], scope: Scope, series: str | None) -> None:
        self.scope, self.series, self.lines = scope, series, list[str]()
        self.positive: list[Expr] = []
        self._coupled: list[Coupled] = []
        named = [x for x in statements if isinstance(x.left, Name | Index) and x.left.name not in scope.columns]
        self._definitions = {x.left.name: x for x in named if x.kind == "=" and isinstance(x.left, Name | Index)}
        laws = {x.left.name: x for x in named if x.kind == "~" and _is_indexed(x.left) and isinstance(x.left, Index)}
        self._effects = {*laws}
        self._laws = {name: x for name, x in laws.items() if any(map(self._is_of_effect, self._lags_in(x.right)))}
        self._equations = self._hidden_equations(statements)
        self._firsts = {name: x for x in statements if (name := self._first_in(x))}
        taken = [*self._equations.values(), *self._firsts.values()]
        self.others = [x for x in statements if x not in taken]
        for x in (x for x in statements if _initial_of(x) and x not in taken and (x.kind == "~" or self._first_in(x))):
            name, states = _initial_of(x) or "", [*self._laws, *self._equations]
            fault = "is given twice" if name in states else f"needs a hidden state: {unknown('state', name, states)}"
            raise ModelError(f"'initial({quote(name)}) {x.kind}' {fault}")
        self.states: dict[str, Index] = {}
        self.timelines: dict[str, Timeline] = {}
        if self._laws or self._equations:
            self._lay_out(laws)

    def _reached(self, node: Node, seen: set[str]) -> Iterator[Node]:
        """Yield the nodes of a tree, and of the definitions that it uses."""
        for each in walk(node):
            yield each
            if isinstance(each, Name | Index) and each.name in self._definitions.keys() - seen:
                seen.add(each.name)
                yield from self._reached(self._definitions[each.name].right, seen)

    def _names(self, node: Node) -> set[str]:
        return {each.name for each in self._reached(node, set()) if isinstance(each, Name | Index)}

    def _lags_in(self, node: Node) -> list[Call]:
        return [each for each in self._reached(node, set()) if isinstance(each, Call) and each.name == "lag"]

    def _is_of_effect(self, call: Call) -> bool:
        return not self._effects.isdisjoint(self._names(call))

    def _hidden_equations(self, statements: Sequence[Statement]) -> dict[str, Statement]:
        """Return the equations in what is no column, as far as the laws use them or the others do."""
        columns, own = self.scope.columns.keys(), dict[str, Statement]()
        for line in statements:
            is_hidden = (name := stochastic_column(line) or "") not in ("", *columns)
            if is_hidden and differentials(line.right) and own.setdefault(name, line) is not line:
                raise ModelError(f"d({quote(name)}) is given twice")
        used = {name for x in statements if x.kind == "~" for name in self._names(x.right)}
        for _ in own:
            used |= {name for each in own.keys() & used for name in self._names(own[each].right)}
        # With no noise at all they are ordinary equations, and are misspelt.
        has_noise = any({*differentials(own[name].right)} - columns for name in own.keys() & used)
        return {name: line for name, line in own.items() if name in used and has_noise}

    def _first_in(self, line: Statement) -> str | None:
        name = _initial_of(line)
        return name if name in (*self._laws, *self._equations) else None

    def _lay_out(self, laws: dict[str, Statement]) -> None:
        scope, series = self.scope, self.series
        if series is not None and series not in scope.columns:
            raise DataError(message("in {series}: {}", unknown("column", series, scope.columns)))
        self.states = {name: x.left for name, x in self._laws.items() if isinstance(x.left, Index)}
        named = {name: [x for x in differentials(y.right) if x in scope.columns] for name, y in self._equations.items()}
        for name, own in named.items():
            # An equation of noise alone follows the time of the others.
            if not (known := own or [x for each in named.values() for x in each]):
                raise ModelError(f"d({quote(name)}) names no column as its time; add a term such as 0*d(t)")
            self.states[name] = Index(name, Name(known[0]))
        # Whatever is built on a state restarts with it.
        lines, following = {**laws, **self._definitions}, dict(self.states)
        for _ in lines:
            for name, line in lines.items():
                if (
                    isinstance(line.left, Index)
                    and _is_indexed(line.left)
                    and following.keys() & self._names(line.right)
                ):
                    following[name] = line.left
        times = {scope.index_column(left) for left in self.states.values()}
        for name, left in following.items():
            if (column := scope.index_column(left)) in times and series and series not in column.split(CROSSED):
                scope.reindexed[name, column] = series + CROSSED + column
        for column in dict.fromkeys(map(scope.index_column, self.states.values())):
            own = [name for name, left in self.states.items() if scope.index_column(left) == column]
            lags = [names_in(*self._lags_in(self._laws[name].right)) for name in own if name in self._laws]
            # A law that knows how long each step is needs no level between two rows.
            fills = any(column.split(CROSSED)[-1] not in each for each in lags)
            self.timelines[column] = Timeline(column, scope.slots[column], fills, not lags)
        scope.groupings |= self.timelines
        for each in self.timelines.values():
            if not (each.fills or each.divides) and scope.columns[each.time] != "number":
                # So that t - lag(t) is in days.
                scope.states[each.time] = gather(each.times_leaf, scope.codes(each.column))
        for name in self._equations:
            scope.states[name] = scope.expression(self.states[name])

    def has_other_dynamics(self) -> bool:
        """Whether rows depend on each other in any way but through the states."""
        own = [each for line in self._laws.values() for each in self._lags_in(line.right)]
        calls = [x for line in self.others for x in walk(*line.sides) if isinstance(x, Call)]
        return is_dynamic(
            Statement("=", None, Call(x.name))
            for x in calls
            if not any(x is each for each in own) and not (x.name == "lag" and self._is_of_effect(x))
        )

    def lags(self, of_rows: Callable[[Scope, Node], Expr] | None) -> Callable[[Scope, Node], Expr]:
        """Return the reader of `lag`. It counts levels in the law of a state or of one, and otherwise rows."""

        def read(scope: Scope, node: Node) -> Expr:
            assert isinstance(node, Call)
            inside = [left for name, left in self.states.items() if name in self._names(node)]
            lefts = [x for x in (scope.along, *inside) if x and scope.index_column(x) in self.timelines]
            if not lefts and of_rows:
                return of_rows(scope, node)
            if not lefts or len({scope.index_column(x) for x in lefts}) > 1:
                raise ModelError(
                    f"{show(node)!r} must follow one time; write it in the law of a state that has the same index"
                )
            value, count = lag_arguments(scope, node)
            if not value.axis:
                raise ModelError(f"{show(node)!r} has no meaning, as its argument never changes")
            codes = scope.codes(scope.index_column(lefts[0]))
            return gather(self._earlier(scope.per_level(value, lefts[0]), count, lefts[0]), codes)

        return read

    def _earlier(self, expr: Expr, count: int, left: Index) -> Expr:
        axis = self.timelines[self.scope.index_column(left)].axis
        self.scope.inputs.setdefault(Earlier(axis, count))
        return lag(expr, count, axis, GATHER)

    def chain(self, name: str, law: Law, laws: LawReader) -> Chain:
        """Return the law of a state at all its levels, from that of one step."""
        scope, left = self.scope, self.states[name]
        axis = scope.symbols[name].axis
        first: Law = Flat()
        if line := self._firsts.get(name):
            right = line.right if line.kind == "~" else Call("normal", (line.right, Number(0)))
            read, shown = laws.read(right, scope.expression(left))
            first = read.mapped(lambda expr: scope.per_level(expr, left))
            self.lines.append(f"initial({quote(name)}) {line.kind} {show(shown if line.kind == '~' else line.right)}")
            if (
                _depth(expressions_in(first), axis)
                or first.discrete
                or scope.symbols[name] in ordered(expressions_in(first))
            ):
                raise ModelError(f"initial({quote(name)}) needs a continuous law that uses no lag, and not {name!r}")
        if not law.proper:
            raise ModelError(f"the law of {name!r} must be a proper distribution")
        back = _lags_along(law, axis)
        if scope.symbols[name] in ordered(expressions_in(law), stop=back.__contains__):
            raise ModelError(
                f"the law of {name!r} depends on {show(left)} itself; for its past, write lag({show(left)})"
            )
        for _, expr in (each for each in law.slots() if each[0].role == "scale"):
            factors = [x for x in operands(expr, multiply) if x.op is SYMBOL]
            self.positive += factors * (len(factors) == 1)
        return Chain(law, first, has_neighbour(max(_depth(expressions_in(law), axis), 1), axis))

    def solved(self, laws: LawReader) -> dict[str, Parameter]:
        """Return the states of the stochastic equations."""
        scope, found = self.scope, {}
        for column, timeline in self.timelines.items():
            own = {
                name: x.right for name, x in self._equations.items() if scope.index_column(self.states[name]) == column
            }
            if not own:
                continue
            left = self.states[next(iter(own))]
            equations = HiddenEquations(
                own, timeline, scope, partial(scope.per_level, left=left), partial(self._earlier, count=1, left=left)
            )
            for name, law in equations.steps().items():
                self.lines.append(f"d({quote(name)}) = {show(own[name])}")
                found[name] = Parameter(scope.symbols[name], self.chain(name, law, laws), True, name=name)
            self.positive += equations.positive
            self._coupled += equations.coupled
        return found

    def finish(
        self, dependence: Dependence, columns: SeriesColumns, observations: list[Observation], arguments: Sequence[Expr]
    ) -> tuple[Dependence, SeriesColumns, list[Observation]]:
        if any(_depth(arguments, each.axis) for each in self.timelines.values()):
            left = show(next(iter(self.states.values())))
            raise ModelError(
                f"the data see a hidden state at their own time, so lag({left}) can stand only in the law of a state"
            )
        if not dependence.is_ordered:
            blank, observations = with_blank_responses(self.scope, observations, columns_used(self.scope, arguments))
            columns = replace(columns, unobserved=blank)
        positive = (*dependence.positive, *self.positive)
        return (
            replace(dependence, has_states=True, positive=positive, coupled=tuple(self._coupled)),
            columns,
            observations,
        )

    def _chains(self, priors: dict[str, Parameter], column: str) -> tuple[list[Index], dict[Expr, Chain]]:
        lefts = [x for x in self.states.values() if x.name in priors and self.scope.index_column(x) == column]
        return lefts, {priors[x.name].symbol: law for x in lefts if isinstance(law := priors[x.name].prior, Chain)}

    def conditioned(self, priors: dict[str, Parameter], observations: list[Observation]) -> list[Observation]:
        """Return the lines as those of the later data given the earliest, in the units of their columns."""
        for column, timeline in self.timelines.items():
            lines, marks = zip(*given_earliest(observations, self._chains(priors, column)[1], timeline), strict=True)
            self.scope.inputs.update(dict.fromkeys(filter(None, marks)))
            observations = list(lines)
        return observations

    def with_volumes(self, priors: dict[str, Parameter], arguments: Sequence[Expr]) -> dict[str, Parameter]:
        """Return any states whose law changes once all are known. The data have these `arguments`."""
        found = {}
        for column, timeline in self.timelines.items():
            lefts, own = self._chains(priors, column)
            if not (flat := {state: law for state, law in own.items() if not law.first.proper}):
                continue
            unseen, earlier = Unseen(timeline), partial(self._earlier, left=lefts[0])
            if (volume := log_volume(flat, unseen) + log_seen(own, arguments, unseen, earlier)) is not ZERO:
                self.scope.inputs.setdefault(unseen)
                law = own[(each := priors[lefts[0].name]).symbol]
                found[each.name] = replace(each, prior=Chain(law.step, law.first, law.begun, volume))
        return found


def _lags_along(law: Law, axis: str) -> set[Expr]:
    return {x for x in ordered(expressions_in(law)) if x.op is GATHER and x.axis == axis == x.args[0].axis}


def _is_indexed(left: Node | None) -> bool:
    return isinstance(left, Index) and not isinstance(left.index, Number | Text)


def _initial_of(line: Statement) -> str | None:
    match line.left:
        case Call("initial", (Name(name) | Index(name),), ()):
            return name
    return None
