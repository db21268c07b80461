"""Read a model's statements into a specification, and refuse those that make no sense."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import filterfalse

from thetahat.algebra.axes import gather
from thetahat.algebra.expr import Expr
from thetahat.algebra.library import FUNCTIONS
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.families import FAMILIES
from thetahat.families.base import expressions_in
from thetahat.families.measured import as_exact
from thetahat.families.vectors import VECTORS
from thetahat.messages import message
from thetahat.model.data.classes import ClassValues
from thetahat.model.data.covariance import correlated
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.description import SeriesColumns, informing, is_dynamic, may_hide_states
from thetahat.model.formulas.groups import Facts
from thetahat.model.formulas.horseshoe import HORSESHOE, horseshoes
from thetahat.model.formulas.lowering import lowered, with_families
from thetahat.model.formulas.predictors import Predictors
from thetahat.model.formulas.smooths import Smooths
from thetahat.model.latent.gaussian import GaussianProcesses
from thetahat.model.observation import (
    Joint,
    Observation,
    Response,
    chained,
    in_whole_numbers,
    read_response,
    with_fixed_trials,
)
from thetahat.model.reading.implicit import ImplicitEquations, is_implicit
from thetahat.model.reading.laws import LABELLED, WRAPPERS, LawReader, is_law, no_such_family
from thetahat.model.reading.measured import Measurements
from thetahat.model.reading.priors import PriorReader
from thetahat.model.reading.scope import CONSTANTS, Scope
from thetahat.model.reading.typos import check_spelling
from thetahat.model.spec import Kinds, ModelSource, ModelSpec, Parameter, Requirement
from thetahat.model.structure.dependence import Dependence
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import (
    Call,
    Index,
    Linear,
    Name,
    Node,
    Operation,
    Statement,
    Tuple,
    as_node,
    excerpt,
    head,
    names_in,
    quote,
    show,
    walk,
)


def interpret(source: ModelSource, columns: Kinds, facts: Facts) -> ModelSpec:
    return _interpret(source, columns, facts, frozenset(FAMILIES.values()))


@lru_cache(maxsize=256)
def _interpret(source: ModelSource, columns: Kinds, facts: Facts, _: object) -> ModelSpec:
    """Return the specification. The last argument puts the families in the key, as a name may be registered again."""
    lines = lowered(source, columns, facts)
    reader = _Reader(source, lines, columns, facts, set())
    if repeated := reader.repeated_arguments():
        reader = _Reader(source, lines, columns, facts, repeated)
    return reader.finish()


class _Reader:
    """Reads the statements once. An argument that is left out gets a number if its name is in `numbered`."""

    def __init__(
        self, source: ModelSource, lines: list[Statement], columns: Kinds, facts: Facts, numbered: set[str]
    ) -> None:
        self.source, self.spelled = source, with_families(source, columns)
        nodes = list(walk(*(side for line in lines for side in line.sides)))
        named = dict.fromkeys([*dict(self.spelled.priors), *(each.name for each in nodes if isinstance(each, Name))])
        formulas = [each.name for each in nodes if isinstance(each, Linear)]
        mixed = walk(*(each for each in nodes if head(each) in LABELLED and source.edition > 1))
        in_mixtures = frozenset(each.text for each in mixed if isinstance(each, Linear))
        priors = [
            *((x.left, x.right) for x in lines if x.left),
            *((parse(x), parse(y)) for x, y in self.spelled.priors),
        ]
        shrunk = (head(left) or "" for left, right in priors if head(right) == HORSESHOE)
        self.predictors = Predictors(
            formulas, tuple(named), facts.large, source.edition, in_mixtures, frozenset(shrunk)
        )
        self.smooths = Smooths(facts)
        self.processes = GaussianProcesses(facts, frozenset([*named, *source.started]))
        self.measurements = Measurements()
        self.scope = Scope(
            dict(columns),
            {"linear": self.predictors, "s": self.smooths, "gp": self.processes, "measured": self.measurements},
        )
        self.scope.indexes = {x.name: x for x in nodes if isinstance(x, Index) and isinstance(x.index, Name)}
        for column, _ in facts.levels:
            self.scope.codes(column)
        for column, (labels, _, absent, _) in self.spelled.classes.items():
            self.scope.classes[column] = ClassValues(
                column, self.scope.slots[column], labels, absent, source.estimating
            )
        self.laws = LawReader(self.scope, numbered)
        self.observations: list[Observation] = []
        self.lines: list[str] = []
        self.named_in_laws: set[str] = set()
        self.priors = PriorReader(self.laws, self.lines)
        self.dynamic = self.hidden = None
        self.implicit = ImplicitEquations(list(filter(is_implicit, lines)), self.scope)
        lines = [*filterfalse(is_implicit, lines), *self.implicit.definitions]
        self.statements = self.processes.without_named(lines, self.scope)
        if (is_ordered := is_dynamic(self.statements)) and may_hide_states(self.statements, self.scope.columns):
            from thetahat.model.latent.states import StateReader

            if (hidden := StateReader(self.statements, self.scope, source.series)).states:
                self.hidden, self.statements, is_ordered = hidden, hidden.others, hidden.has_other_dynamics()
        if is_ordered:
            from thetahat.model.dynamic.reader import DynamicReader

            self.dynamic = DynamicReader(self.statements, self.scope, source.series)
            self.statements = self.dynamic.others
        elif source.series is not None and not self.hidden:
            raise ModelError(
                message("{series} restarts lags and equations, but the model has none; to fit each alone, use {by}")
            )
        if self.hidden:
            self.scope.forms = {**self.scope.forms, "lag": self.hidden.lags(self.scope.forms.get("lag"))}
        self._read_lines()

    def _of_kind(self, kind: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.kind == kind]

    def _read_lines(self) -> None:
        for statement in self._of_kind("="):
            self._define(statement)
        self.observations += self.dynamic.read() if self.dynamic else []
        about_data = []
        for statement in self._of_kind("~"):
            left = statement.left or self._only_column(statement.right)
            if self._is_parameter(left):
                self.priors.note(left, statement.right)
            else:
                about_data.append((left, statement.right))
        if not about_data and not self.observations:
            self._no_observation()
        if len(about_data) == 1 and isinstance(about_data[0][1], Name):
            self.laws.spoken_of = {*self.priors.written, *dict(self.source.priors), *self.scope.definitions}
        for left, right in about_data:
            self._observe(left, right)
        for name, text in self.spelled.priors:
            if name in self.scope.columns and name not in self.scope.symbols:
                raise ModelError(f"{name!r} has a prior, but it is a column of the data; rename the parameter")
            self.priors.note(Name(name) if name in self.scope.symbols else parse(name), parse(text))
        self.predictors.share_priors(self.priors.written, self.scope)
        self.priors.parameters |= horseshoes(
            self.priors.written, self.predictors.columns, self.observations, self.scope
        )
        self.priors.parameters |= self.smooths.declared(self.priors.written) | self.processes.declared(
            self.scope, self.priors.written
        )
        self.priors.parameters |= self.hidden.solved(self.laws) if self.hidden else {}
        self.priors.read_all(self.hidden)

    def repeated_arguments(self) -> set[str]:
        taken = self.named_in_laws - set(self.scope.columns) - set(self.scope.definitions)
        return {name for name, count in self.laws.left_out.items() if count > 1 or name in taken}

    def _define(self, statement: Statement) -> None:
        left, right = statement.sides
        if name := self.scope.scalar_name(left):
            left = Name(name)
        if not isinstance(left, Name | Index):
            raise ModelError(f"{show(left)!r} cannot be defined; the left of '=' is a name, such as mu or mu[site]")
        if left.name in self.scope.columns:
            raise ModelError(
                f"{left.name!r} is a column, so it cannot be defined with '='. To fit it, write "
                f"{excerpt(f'{show(left)} ~ normal({show(right)}, sd)')}"
            )
        if left.name in self.scope.definitions:
            raise ModelError(f"{left.name!r} is defined twice")
        if isinstance(right, Call) and right.name in FAMILIES.keys() - FUNCTIONS:
            raise ModelError(f"a distribution follows '~', not '=': write {show(left)} ~ {show(right)}")
        if isinstance(left, Index):
            self.scope.index_columns[left.name] = self.scope.index_column(left)
        self.scope.definitions[left.name] = left, right

    def _only_column(self, right: Node) -> Name:
        if not is_law(head(right)):
            if name := head(right):
                raise no_such_family(name)
            raise ModelError(f"{excerpt(right)} is no statement; write a family, or a line like 'y ~ normal(a*x, sd)'")
        columns, column = self.scope.columns, self.source.column
        if column is not None:
            if column not in columns:
                raise DataError(unknown("column", column, columns))
            return Name(column)
        candidates = [name for name in columns if name not in self.source.reserved]
        numeric = [name for name in candidates if columns[name] in ("number", "boolean", "censored")]
        if len(numeric) == 1 or len(candidates) == 1:
            return Name((numeric or candidates)[0])
        if not numeric:
            raise DataError(f"the data have no numeric column; they have {listing(map(repr, columns))}")
        raise ModelError(
            f"the data have {len(numeric)} numeric columns, {listing(map(repr, numeric))}; say which one follows the "
            f"family, as in {excerpt(f'{quote(numeric[-1])} ~ {show(right)}')}"
        )

    def _is_parameter(self, left: Node) -> bool:
        known = (*self.scope.columns, *self.scope.definitions, *self.scope.states)
        if isinstance(left, Tuple):
            return self._is_parameter(left.items[0]) and self.scope.columns.keys().isdisjoint(names_in(left))
        return isinstance(left, Name | Index) and left.name not in known

    def _no_observation(self) -> None:
        first = next(iter(self.priors.written), None)
        if first is None:
            raise ModelError("the model has no line about the data, such as 'y ~ normal(mu, sd)'")
        raise ModelError(f"no column stands on the left of a '~': {unknown('column', first, self.scope.columns)}")

    def _response(self, left: Node) -> Response:
        if isinstance(left, Call) and left.name == "I" and len(left.args) == 1:
            left = left.args[0]
        for name in names_in(left):
            if name not in (*self.scope.columns, *self.scope.definitions, *CONSTANTS):
                raise ModelError(f"in the left side {show(left)!r}: {unknown('column', name, self.scope.columns)}")
        if (
            isinstance(left, Name)
            and self.scope.columns.get(left.name) == "text"
            and left.name not in self.scope.classes
        ):
            raise DataError(
                f"column {left.name!r} holds text, not numbers, so it can follow only ordinal or categorical; for a "
                f'yes-or-no outcome, write ({quote(left.name)} == "label") on the left'
            )
        if self.source.threshold is not None:
            left = Operation(("-",), (left, as_node(self.source.threshold)))
        return read_response(left, self.scope, self.source.edition > 1 and self.source.threshold is None)

    def _observe(self, left: Node, right: Node) -> None:
        responses = list(map(self._response, left.items if isinstance(left, Tuple) else [left]))
        text = show(left) if responses[1:] else responses[0].text
        texts = [each.text for each in (*(line.response for line in self.observations), *responses)]
        for repeated in (each for each in texts if texts.count(each) > 1):
            raise ModelError(f"{repeated!r} stands on the left of two lines")
        self.named_in_laws.update(names_in(right) if isinstance(right, Call) else ())
        law, shown = self.laws.read_joint(right, [each.value for each in responses])
        if self.source.estimating and not any(expr.varying for expr in expressions_in(law)):
            raise ModelError(
                f"'{text} ~ {show(shown)}' has no parameter to estimate. If it is a prior, rename the "
                f"parameter: {text!r} is a column of the data"
            )
        law = with_fixed_trials(law, responses, self.scope)
        joint = Joint(law, ()) if responses[1:] or law.name == "hmm" else None
        law = self.measurements.wrapped(law, self.scope, bool(joint))
        for place, response in enumerate(responses):
            own = law.marginal(place) if joint else law
            if response.censored and not own.has_tails:
                raise ModelError(f"censored data need a distribution function, which {show(shown)!r} does not have")
            if response.censored and VECTORS.keys() & set(map(head, walk(shown))):
                raise ModelError(f"the elements of {text} depend on each other, so none of them can be censored")
            if not own.proper:
                raise ModelError(f"{show(shown)!r} can only be a prior")
            response = in_whole_numbers(response) if own.discrete else response
            self.observations.append(Observation(response, own, joint=joint, place=place))
        self.lines.append(f"{text} ~ {show(shown)}")

    def _requirement(self, tree: Node) -> Requirement:
        holds = self.scope.expression(tree)
        if not isinstance(tree, Operation) or not set(tree.operators) <= {"<", "<=", ">", ">=", "and", "or", "|"}:
            raise ModelError(f"'require {show(tree)}' needs an inequality; to tie parameters, define one with '='")
        if not holds.varying:
            raise ModelError(message("'require {}' has no parameter in it; to choose rows, use {where}", show(tree)))
        return Requirement(show(tree), holds)

    def _check_family_names(self, parameters: set[str]) -> None:
        """Refuse a family's name where a value belongs, but for the Greek letters `beta` and `gamma`."""
        for name in sorted(parameters & {*FAMILIES, *WRAPPERS} - ({"beta", "gamma"} - self.laws.weights)):
            advice = "give that parameter another name. For a prior, write a line such as 'mu ~ normal(0, 5)'"
            raise ModelError(f"{name!r} is a family, but it stands where a weight or a value belongs; {advice}")

    def _named(self, definitions: dict[str, Expr]) -> dict[str, Expr]:
        """Return the value in each row of every state, definition and indexed name."""
        scope = self.scope
        found = scope.states | {name: expr for name, expr in definitions.items() if expr.axis == ROWS}
        for name, column in scope.index_columns.items():
            if (own := definitions.get(name) or scope.symbols.get(name)) and scope.grouping(column) in scope.inputs:
                found.setdefault(name, gather(own, scope.grouping(column).leaf))
        return {name: as_exact(expr) for name, expr in found.items()}

    def finish(self) -> ModelSpec:
        scope = self.scope
        estimated = dict(scope.symbols)
        for name in self.priors.written.keys() - estimated.keys():
            hint = unknown("parameter", name, [*estimated, *scope.columns])
            raise ModelError(f"{name!r} has a distribution, but it is no column and no line uses it: {hint}")
        for name in dict(self.source.fixed).keys() - scope.defined.keys():
            raise ModelError(message("in {fixed}: {}", unknown("parameter", name, estimated)))
        requirements = tuple(self._requirement(statement.right) for statement in self._of_kind("require"))
        definitions = {name: scope.definition(name) for name in scope.definitions}
        for name in scope.symbols.keys() - estimated.keys():
            raise ModelError(f"{name!r} affects no data, so it cannot be estimated: {unknown('name', name, estimated)}")
        explained = {
            *self.priors.parameters,
            *self.source.started,
            *self.laws.implicit,
            *(argument.name for each in self.observations for argument, _ in each.declared.slots()),
            *self.spelled.implicit,
            *self.smooths.names,
            *self.processes.names,
            *self.measurements.names,
        }
        if self.source.edition > 1:
            self._check_family_names(estimated.keys() - explained)
        used = {column for each in scope.inputs for column in each.columns}
        check_spelling([x for x in estimated if x not in explained], [x for x in scope.columns if x not in used])
        shown = [f"{show(x)} = {show(y)}" for x, y in scope.definitions.values() if x.name not in self.implicit.given]
        shown += self.implicit.lines
        dependence, columns = Dependence(), SeriesColumns()
        arguments = [expr for each in self.observations for expr in expressions_in(each.declared)]
        if self.dynamic:
            dependence, columns, self.observations = self.dynamic.finish(
                self.observations, arguments, self.source.edition
            )
            shown += self.dynamic.lines
        if self.hidden:
            dependence, columns, self.observations = self.hidden.finish(
                dependence, columns, self.observations, arguments
            )
            self.observations = self.hidden.conditioned(self.priors.parameters, self.observations)
            self.priors.parameters |= self.hidden.with_volumes(self.priors.parameters, arguments)
            shown = [*self.hidden.lines, *shown]
        self.measurements.check_all_taken()
        if self.source.covariance:
            self.observations = [correlated(self.observations, dependence.has_lags or dependence.feeds_back)]
            scope.inputs.setdefault(self.source.covariance)
        return ModelSpec(
            replace(self.source, started=(), classes=()),
            (*self.lines, *self.processes.lines, *shown, *(f"require {each.text}" for each in requirements)),
            chained(self.observations, [informing(each, dependence, columns) for each in self.observations]),
            tuple(
                self.priors.parameters.get(name) or Parameter(each, name=scope.names[each])
                for name, each in estimated.items()
            ),
            requirements,
            {name: expr for name, expr in definitions.items() if expr.varying and expr.axis != ROWS},
            tuple(scope.inputs),
            scope.definitions,
            scope.slots,
            dependence,
            columns,
            simplexes=self.spelled.simplexes,
            named=self._named(definitions),
            spans={scope.expression(x.sides[0]): x.span for x in self.statements if x.span},
        )
