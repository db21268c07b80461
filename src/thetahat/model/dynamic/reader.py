"""Sort a model's dynamic lines by kind, and give the rest of the reader the values that they define."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from thetahat.algebra.expr import CONSTANT, DATA, Expr, leaves, ordered
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.messages import message
from thetahat.model.dynamic.blanks import columns_used, with_blank_responses
from thetahat.model.dynamic.calculus import derivative_of, differential, quotients_joined
from thetahat.model.dynamic.clauses import CLAUSES, subject_of
from thetahat.model.dynamic.description import LAGS, SeriesColumns
from thetahat.model.dynamic.equations import ONLY_INSIDE, DifferentialEquations
from thetahat.model.dynamic.lags import Lags, with_residuals
from thetahat.model.dynamic.order import Order
from thetahat.model.dynamic.stochastic import StochasticEquation, differentials
from thetahat.model.dynamic.variances import positive_weights
from thetahat.model.observation import Observation
from thetahat.model.reading.scope import Scope
from thetahat.model.structure.dependence import Dependence
from thetahat.model.syntax.tree import Call, Name, Node, Statement, calls_in, quote, show


class DynamicReader:
    """Reads the dynamic statements of a model into its `lines`, and leaves the `others` alone."""

    def __init__(self, statements: Sequence[Statement], scope: Scope, series: str | None) -> None:
        self.scope, self.series, self.lags = scope, series, Lags()
        self.others: list[Statement] = []
        self.lines: list[str] = []
        self.rates: dict[str, Node] = {}
        self.changes: dict[str, Node] = {}
        self.clauses: list[tuple[Call, Node]] = []
        self.times: set[str] = set()
        for statement in statements:
            if statement.kind == "=" and statement.left and calls_in(statement.left):
                self._sort(statement.left, statement.right)
            else:
                self.others.append(statement)
        if len(self.times) > 1:
            raise ModelError(
                f"the equations must share one time, but they have {listing(map(repr, sorted(self.times)))}"
            )
        if series is not None and series not in scope.columns:
            raise DataError(message("in {series}: {}", unknown("column", series, scope.columns)))
        self.time = next(iter(self.times), None)
        self.has_lags = any(call.name in (*LAGS, "hmm") for each in statements for call in calls_in(*each.sides))
        if self.has_lags and self.changes:
            raise ModelError("a stochastic equation cannot be mixed with lags: its past is the row before")
        scope.forms = {**scope.forms, "lag": self.lags, "diff": self.lags.difference}
        scope.inputs.setdefault(Order(series, self.time, self.has_lags, bool(self.changes)))
        self.equations: DifferentialEquations | None = None
        self.stochastic: list[StochasticEquation] = []
        self.firsts: dict[str, float] = {}

    def _sort(self, written: Node, right: Node) -> None:
        left = quotients_joined(written)
        self.lines.append(f"{show(written)} = {show(right)}")
        changed, (name, time) = differential(left), derivative_of(left) or (None, None)
        if (changed.name if isinstance(changed, Name) else name) in (*self.rates, *self.changes):
            raise ModelError(f"{show(written)} is given twice")
        if name and time:
            self.rates[name] = right
            self.times.add(time)
        elif isinstance(changed, Name):
            times = [each for each in differentials(right) if each in self.scope.columns]
            if changed.name not in self.scope.columns or not times:
                raise ModelError(
                    f"in a stochastic equation, such as d(x) = a*x*d(t) + b*x*d(W), x and t are columns, but the data "
                    f"have {listing(map(repr, self.scope.columns))}. Without noise, write d(u)/d(t) = ..."
                )
            self.changes[changed.name] = right
            self.times.update(times[:1])
        elif isinstance(left, Call) and left.name in CLAUSES:
            counts, example = CLAUSES[left.name]
            if len(left.args) not in counts or left.keywords:
                raise ModelError(f"cannot read {show(written)}; write {example}")
            self.clauses.append((left, right))
        else:
            raise ModelError(
                f"{show(written)!r} cannot be defined; the left of '=' is a name, a derivative such as d(u)/d(t), or "
                f"one of {listing((f'{word}(u)' for word in CLAUSES), 'or')}. Give a rate of change a state of its "
                "own, as in d(u)/d(t) = v, and multiply out any other factor"
            )

    def read(self) -> list[Observation]:
        """Solve the dynamic lines, once the definitions are known, and return the observations that they imply."""
        scope, initials, clauses = self.scope, {}, []
        for name in self.rates.keys() & {*scope.columns, *scope.definitions}:
            raise ModelError(
                f"{name!r} is a {'column' if name in scope.columns else 'definition'}, so it cannot be a state too; "
                f"give the state another name, as in d(u)/d(t) = ... with {quote(name)} ~ normal(u, sd)"
            )
        for left, right in self.clauses:
            if (name := subject_of(left)) in self.rates:
                clauses.append((left, right))
            elif left.name != "initial" or left.args[1:] or name not in (*scope.definitions, *scope.columns):
                raise ModelError(f"in {show(left)}: {unknown('state', name, self.rates)}")
            elif name in initials:
                raise ModelError(f"{show(left)} is given twice")
            else:
                initials[name] = right
        if self.rates and self.time:
            self.equations = DifferentialEquations(scope, self.time, self.rates, clauses)
        for name in initials.keys() & scope.columns.keys():
            if (value := scope.expression(initials.pop(name))).op is not CONSTANT:
                raise ModelError(f"{name!r} is a column, so initial({quote(name)}) is a number, which starts simulate")
            self.firsts[name] = value.label
        completed = with_residuals(initials, scope)
        self.lines += [f"initial({quote(name)}) = {show(x)}" for name, x in completed.items() if name not in initials]
        if completed:
            self.lags.solve(completed, scope)
        self.stochastic = [StochasticEquation(*each, self.time or "", scope) for each in self.changes.items()]
        for each in self.stochastic:
            others = [other for other in self.stochastic if other is not each]
            if any(other.noise == each.noise or other.observation.response.value in each.drivers for other in others):
                raise ModelError("stochastic equations must be independent, each with its own noise")
        return [each.observation for each in self.stochastic]

    def finish(
        self, observations: list[Observation], arguments: list[Expr], edition: int
    ) -> tuple[Dependence, SeriesColumns, list[Observation]]:
        """Return how the rows depend on each other, and the observations, given their distributions' `arguments`."""
        scope, equations = self.scope, self.equations
        if ONLY_INSIDE in ordered(arguments):
            raise ModelError(
                "a delayed state can be used only in the right side of an equation; for its value in the row before, "
                "as in new cases since the last report, write lag(u)"
            )
        depth = self.lags.depth([*arguments, *(each.response.lower for each in observations)], scope)
        if edition > 1:
            responses = {*leaves([each.response.lower for each in observations], DATA)}
            depth = max(depth, self.lags.rows_given(arguments, responses))
        used = columns_used(scope, [*arguments, *(x for each in observations for x in each.response.past)])
        feeds_back = bool(self.has_lags or self.changes) and any(
            not used.isdisjoint(leaves([each.response.lower], DATA)) for each in observations
        )
        blank, marked = with_blank_responses(scope, observations, used, depth)
        columns = SeriesColumns(series=self.series, time=self.time, unobserved=blank, firsts=self.firsts)
        if equations:
            columns = replace(
                columns,
                blank=tuple(equations.blank),
                dosed=tuple(equations.dosed),
                held=tuple(equations.held),
                interpolated=tuple(equations.interpolated),
                starts_at_first_row=equations.starts_at_first_row,
            )
        dependence = Dependence(
            is_ordered=True,
            has_lags=self.has_lags,
            depth=depth,
            feeds_back=feeds_back,
            needs_history=self.has_lags or feeds_back or columns.starts_at_first_row or bool(columns.held),
            times=scope.slots.leaf(self.time) if self.time else None,
            cost=equations.cost if equations else 1,
            positive=(
                *(equations.delays if equations else ()),
                *(x for each in self.stochastic for x in each.positive),
                *(x for each in observations for x in positive_weights(each.law)),
            ),
            units=tuple(x for part in (self.lags, equations) if part for x in part.units),
            solved=tuple(x for part in (self.lags, equations) if part for x in part.before_solving.items()),
        )
        return dependence, columns, marked
