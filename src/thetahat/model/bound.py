"""A model together with its data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Real

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, SYMBOL, Expr, Values, leaves, ordered
from thetahat.arrays import Array, spans
from thetahat.errors import ModelError, unknown
from thetahat.families.sample import Sample, VectorSample
from thetahat.messages import Option, message
from thetahat.model.data.inputs import COUNTS as COUNTS
from thetahat.model.data.inputs import ROWS, Memory
from thetahat.model.observation import Observation
from thetahat.model.spec import ModelSpec
from thetahat.model.structure import Structure
from thetahat.model.structure.dependence import Dependence
from thetahat.model.structure.symmetries import standardised
from thetahat.tables import Table

_FEW_LEVELS = 16  # Up to this many, dense columns are as quick as codes.


@dataclass(frozen=True)
class Exceedances:
    """Peaks over a threshold: the share of the rows that lay above it, and how many rows make a year."""

    threshold: float
    share: float
    rows: float
    per_year: float | None


@dataclass(frozen=True, eq=False)
class Model:
    """A model bound to data. `values` holds each data leaf, for one series or many, and `table` has their rows.

    A vector of parameters, of shape (series, points, dimension), lists them as `names` does. `per_year` is how many of
    the rows that `where=` chose make a year.
    """

    spec: ModelSpec
    table: Table
    memory: Memory
    values: dict[Expr, Array]
    notes: tuple[str, ...] = ()
    exceedances: Exceedances | None = None
    per_year: float | None = None

    @property
    def structure(self) -> Structure:
        return self.spec.structure

    @property
    def dependence(self) -> Dependence:
        return self.spec.dependence

    @property
    def counts(self) -> Expr | None:
        return COUNTS if COUNTS in self.values else None

    @cached_property
    def series(self) -> int:
        return max(map(len, self.values.values()), default=1)

    @property
    def rows(self) -> int:
        return next((value.shape[2] for leaf, value in self.values.items() if leaf.axis == ROWS), 0)

    @cached_property
    def sizes(self) -> Array:
        """The number of observations in each series."""
        return np.zeros(self.series) + (self.values[COUNTS].sum((1, 2)) if self.counts else self.rows)

    def size_of(self, observation: Observation) -> Array:
        """Return the number of observations of one response in each series."""
        return self.sizes if observation.seen is ONE else self.sample(observation).n

    def element_names(self, name: str, axis: str) -> list[str]:
        return [f"{name}[{label}]" for label in self.memory.labels[axis]] if axis else [name]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(self.element_names(p.name, p.symbol.axis) for p in self.spec.parameters))

    @cached_property
    def slices(self) -> dict[Expr, slice]:
        symbols = self.spec.structure.symbols
        widths = (len(self.memory.labels[each.axis]) if each.axis else 1 for each in symbols)
        return dict(zip(symbols, spans(widths), strict=True))

    @cached_property
    def dimension(self) -> int:
        return sum(map(self.width, self.slices))

    def width(self, symbol: Expr) -> int:
        """Return the number of elements of a parameter."""
        return self.slices[symbol].stop - self.slices[symbol].start

    def large_factors(self, least: int = 100) -> tuple[Expr, ...]:
        """Return the parameters of many levels that are no group effects, if they have over `least` levels in all."""
        wide = [x.symbol for x in self.structure.blocks if not x.latent and self.width(x.symbol) > _FEW_LEVELS]
        looked_up = leaves(
            [x.args[0] for x in ordered(self.structure.arguments if wide else ()) if x.op is GATHER], SYMBOL
        )
        found = tuple(x for x in wide if x in looked_up)
        return found if sum(map(self.width, found)) > least and not (self.spec.summed or self.spec.discrete) else ()

    def places_of(self, symbols: Iterable[Expr]) -> Array:
        """Return where the elements of these parameters stand in a vector of all."""
        parts = (self.slices[each] for each in symbols)
        return np.concatenate([np.arange(0), *(np.arange(part.start, part.stop) for part in parts)])

    def by_symbol(self, parameters: Array) -> dict[Expr, Array]:
        return {each: parameters[:, :, part] for each, part in self.slices.items()}

    def at(self, parameters: Array) -> dict[Expr, Array]:
        """Return the value of every leaf, symbols included."""
        return {**self.values, **self.by_symbol(parameters)}

    def vector(self, given: dict[str, float], option: str) -> Array:
        """Return the user's values as a vector, with NaN where there is none. `u` stands for every `u[level]`."""
        vector, stems = np.full(self.dimension, np.nan), {each.name for each in self.spec.parameters}
        places = {name: i for i, name in enumerate(self.names if given else ())}
        for *others, rest in (each for each in self.spec.simplexes if each[-1] in given):
            free = [name for name in others if name not in given and name in places]
            left = 1 - sum(given[name] for name in (*others, rest) if isinstance(given.get(name), Real))
            given = {name: x for name, x in given.items() if name != rest} | {name: left / len(free) for name in free}
        for name in sorted(given, key=places.__contains__):
            whole = self.places_of(x.symbol for x in self.spec.parameters if x.name == name) if name in stems else None
            if name not in places and whole is None:
                raise ModelError(message("in {}: {}", Option(option), unknown("parameter", name, self.names)))
            try:
                vector[places[name] if whole is None else whole] = np.asarray_chkfinite(given[name], dtype=float)
            except (TypeError, ValueError):
                fault = f"{name!r} needs a finite number, not {given[name]!r}"
                raise ModelError(message("in {}: {}", Option(option), fault)) from None
        return vector

    def start(self, given: dict[str, float] | None) -> Array:
        """Return the user's start as a vector, without any sign that changes nothing."""
        vector = self.vector(given or {}, "start")
        for each in self.spec.structure.unsigned(True) if given else ():
            vector[self.slices[each]] = np.abs(vector[self.slices[each]])
        return vector

    def in_order(self, parameters: Array) -> Array:
        """Return the same fits, with their interchangeable components and terms in order."""
        if not self.structure.interchangeable:
            return parameters
        # Whatever has been integrated out has no values to exchange, or to be ordered by.
        exchanges = [
            replace(each, change={x: image for x, image in each.change.items() if x in self.slices})
            for each in self.structure.symmetries
            if each.lesser in self.slices and each.key in self.slices
        ]
        values = standardised({each: parameters[..., part] for each, part in self.slices.items()}, exchanges)
        return np.concatenate(list(values.values()), -1)

    def derived(self, parameters: Array) -> dict[str, Array]:
        """Return each derived quantity by name, with shape (series, points)."""
        found: dict[str, Array] = {}
        values = self.evaluate(self.spec.derived.values(), parameters)
        for (name, expr), value in zip(self.spec.derived.items(), values, strict=True):
            names = self.element_names(name, expr.axis)
            elements = np.moveaxis(np.broadcast_to(value, (*parameters.shape[:2], len(names))), 2, 0)
            found.update(zip(names, elements, strict=True))
        return found

    def evaluate(self, exprs: Iterable[Expr], parameters: Array) -> tuple[Array, ...]:
        return evaluate_all(exprs, self.at(parameters))

    def column(self, expr: Expr) -> Array:
        """Return an expression in the data, with shape (1 or series, rows)."""
        value = self.values[expr] if expr in self.values else evaluate(expr, self.values)
        if expr.axis:
            return value[:, 0]
        return np.broadcast_to(value, (*np.shape(value)[:1], 1, self.rows)).reshape(-1, self.rows)

    def sample(self, observation: Observation, ddof: int = 0) -> Sample:
        """Return each series' response. A censored row stands at the middle of its interval, or at its one end."""
        response = observation.response
        values = self.column(response.lower)
        if response.censored:
            upper = self.column(response.upper)
            values = np.where(np.isfinite(values), np.where(np.isfinite(upper), (values + upper) / 2, values), upper)
        counts = self.values[COUNTS][:, 0] if self.counts else None
        if observation.seen is not ONE:
            counts = self.column(observation.seen) * (1 if counts is None else counts)
        if len(values) < self.series or (counts is not None and len(counts) < self.series):
            values = np.broadcast_to(values, (self.series, self.rows))
            counts = None if counts is None else np.broadcast_to(counts, values.shape)
        return Sample(values, counts, ddof)

    def declared_sample(self, observation: Observation) -> Sample:
        """Return the sample of all the cells that share this one's line."""
        if observation.declared.elements == 1:
            return self.sample(observation)
        return VectorSample(self.sample(x) for x in self.spec.observations if x.joint == observation.joint)

    def with_values(self, changed: Values) -> Model:
        """Return the same model on other data, such as a batch of resamples, which must pass the same checks."""
        return replace(self, values={**self.values, **changed})

    def select(self, series: Array) -> Model:
        return self.with_values({leaf: value[series] for leaf, value in self.values.items() if len(value) > 1})
