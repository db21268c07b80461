"""What a model's text means, given only the names and kinds of the columns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce

from thetahat.algebra.expr import Expr, Values, data
from thetahat.algebra.limits import at_zero
from thetahat.families.base import expressions_in
from thetahat.model.data.classes import ClassValues, Seen
from thetahat.model.data.covariance import KnownCovariance
from thetahat.model.data.inputs import ROWS, Codes, Indicator, Input, Slots, inputs_behind
from thetahat.model.dynamic.description import SeriesColumns
from thetahat.model.observation import Observation, chained
from thetahat.model.reading.functions import PythonFunction
from thetahat.model.structure import Structure, structure_of
from thetahat.model.structure.declaration import Block, Summed
from thetahat.model.structure.dependence import Dependence
from thetahat.model.syntax.tree import Index, Name, Node

# Each column's name, with its kind.
Kinds = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class ModelSource:
    """The model as the user gave it. `reserved` columns are for counts or groups; `started` parameters have starts.
    `classes` are those that the data show for each ordinal or categorical response.

    `edition` is that of the rules for reading it. A saved result keeps its own, since its estimates rest on them. In
    edition 1 a family's name may be a parameter, a squared one has either sign, a row needs every column, lags count
    rows whatever the dates are, a left side with lags is no transform of its column, and no quadrature refines
    Laplace's method.
    """

    text: str
    priors: tuple[tuple[str, str], ...] = ()
    fixed: tuple[tuple[str, float], ...] = ()
    column: str | None = None
    threshold: float | None = None
    family: str | None = None
    link: str | None = None
    series: str | None = None
    weights: str | None = None
    time: str | None = None
    reserved: tuple[str, ...] = ()
    started: tuple[str, ...] = ()
    estimating: bool = True
    edition: int = 2
    classes: tuple[tuple[str, Seen], ...] = ()
    functions: tuple[PythonFunction, ...] = ()
    covariance: KnownCovariance | None = None


@dataclass(frozen=True, kw_only=True)
class Parameter(Block):
    """A block with its name, and its prior as the model prints it."""

    name: str
    prior_text: str | None = None
    # The left side of the prior, if that is a tuple.
    subject: str | None = None


@dataclass(frozen=True)
class Requirement:
    """A restriction of the joint support."""

    text: str
    holds: Expr


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model as it was read. `lines` show it, without the priors of the parameters that are not latent.

    Its expressions number the columns and the parameters, so that their names never enter a cache.
    """

    source: ModelSource
    lines: tuple[str, ...]
    observations: tuple[Observation, ...]
    parameters: tuple[Parameter, ...]
    requirements: tuple[Requirement, ...]
    derived: dict[str, Expr]
    inputs: tuple[Input, ...]
    definitions: dict[str, tuple[Name | Index, Node]] = field(default_factory=dict)
    slots: Slots = field(default_factory=Slots)
    dependence: Dependence = field(default_factory=Dependence)
    series_columns: SeriesColumns = field(default_factory=SeriesColumns)
    # The model as it was written, if limits have been taken since.
    written: ModelSpec | None = None
    # Pairs of parameters that order like parts, in place of their locations.
    keys: frozenset[tuple[Expr, Expr]] = frozenset()
    # The names of shares that add up to one. The last of each is derived from the others.
    simplexes: tuple[tuple[str, ...], ...] = ()
    summed: Summed | None = None
    # Each state, definition and indexed name, along the rows.
    named: dict[str, Expr] = field(default_factory=dict)
    # The ranges of the derived correlations and shares, which their formulas do not show.
    spans: dict[Expr, tuple[float, float]] = field(default_factory=dict)

    @cached_property
    def structure(self) -> Structure:
        return structure_of(
            tuple(replace(x, response=replace(x.response, text="", column=None, gaps=())) for x in self.observations),
            tuple(Block(each.symbol, each.prior, each.latent, each.joint) for each in self.parameters),
            tuple(each.holds for each in self.requirements),
            self.dependence,
            self.source.edition == 1,
            self.written and self.written.structure,
            self.keys,
            self.summed,
        )

    @cached_property
    def discrete(self) -> tuple[Parameter, ...]:
        return tuple(each for each in self.parameters if each.is_discrete)

    @cached_property
    def may_approximate(self) -> bool:
        """Whether the likelihood may rest on something to refine: a solver's steps, a basis, or a sum cut short."""
        return bool(self.dependence.is_ordered or self.structure.processes or self.structure.bases or self.discrete)

    def name_of(self, symbol: Expr) -> str:
        return next(each.name for each in self.parameters if each.symbol is symbol)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for each in self.inputs for column in each.columns))

    @cached_property
    def classes(self) -> dict[Expr | None, ClassValues]:
        """The ordinal and categorical responses, by their leaves."""
        return {each.leaf: each for each in self.inputs if isinstance(each, ClassValues)}

    def columns_in(self, exprs: Iterable[Expr]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for each in inputs_behind(exprs, self.inputs) for column in each.columns))

    def is_coded(self, column: str) -> bool:
        """Return whether the model reads the column's values as labels."""
        return any(isinstance(each, Codes | Indicator) and column in each.columns for each in self.inputs)

    def columns_of(self, observation: Observation) -> tuple[str, ...]:
        """Return the columns that one line about the data reads, on either side."""
        response = observation.response
        return self.columns_in([response.lower, response.upper, *expressions_in(observation.declared)])

    @cached_property
    def partly_seen(self) -> ModelSpec:
        """The same model, with a leaf for each line that marks the rows which count for it."""
        lines = [replace(each, seen=data(f"rows of line {i}", ROWS)) for i, each in enumerate(self.observations)]
        return replace(self, observations=chained(lines, [each.seen for each in lines]))

    def suited_to(self, values: Values) -> ModelSpec:
        """Return the model with limits taken at any zeros of a column. That costs time, so only such data get it."""
        zeroed = [x for x in self.structure.singular_columns if x in values and not values[x].all()]
        return reduce(_with_limits, zeroed, self)


@lru_cache(maxsize=256)
def _with_limits(spec: ModelSpec, x: Expr) -> ModelSpec:
    def limit(expr: Expr) -> Expr:
        return at_zero(expr, x)

    observations = (
        replace(
            y,
            law=y.law.mapped(limit),
            joint=y.joint and y.joint.mapped(limit),
            marginal=y.marginal and y.marginal.mapped(limit),
        )
        for y in spec.observations
    )
    return replace(spec, observations=tuple(observations), written=spec.written or spec)
