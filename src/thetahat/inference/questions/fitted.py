"""The fitted distribution at given covariates, in the units of the response's column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import (
    DATA,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    Values,
    constant,
    data,
    equal,
    leaves,
    substitute,
    where,
)
from thetahat.algebra.functions import floor
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families import FAMILIES, support
from thetahat.families.base import Law, expressions_in
from thetahat.families.wrappers import Density, Truncated
from thetahat.inference.intervals.delta import LookUps
from thetahat.inference.intervals.quantity import used_by
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.covariates import At, read_at
from thetahat.inference.questions.expectation import expectation
from thetahat.inference.questions.lines import choose_line
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers
from thetahat.model.data.inputs import ROWS
from thetahat.model.observation import Observation

RESPONSE = "response"
_MEAN, EDGE = data("mean of the column"), data("edge of the values asked about")
# Under `1/y ~ normal(...)`, y strictly has no mean, however far off zero lies. It is given one while less than this
# share lies past the pole. A larger share would give more rows a mean, but one that depends on how the pole is avoided.
_NEGLIGIBLE = 1e-3


def arguments_of(law: Law) -> list[Expr]:
    """Return the expressions that determine a distribution, leaving out the response that a user's density mentions."""
    return [law.log_density(X)] if isinstance(law, Density) else list(expressions_in(law))


def choose_response(model: Model, at: At) -> tuple[Observation, dict[str, object]]:
    """The line that a question is about, and the covariates in `at`."""
    lines, given = model.spec.observations, dict(at or {})
    is_covariate = len(lines) == 1 and RESPONSE in model.spec.columns
    return choose_line(lines, None if is_covariate else given.pop(RESPONSE, None), in_at=True), given


def require_numbers(model: Model, observation: Observation, wanted: str) -> None:
    if (own := model.spec.classes.get(observation.response.leaf)) and not are_numbers(own.labels):
        raise NotApplicableError(
            f"{wanted} needs numbers, but {own.column!r} has labels; predict gives the probability of each"
        )


def direction_of(model: Model, observation: Observation) -> int:
    """Return 1 or -1 for a transformed left side that rises or falls with its column and can be undone, or else 0."""
    response = observation.response
    if response.slope is None or response.to_column(X) is None:
        return 0
    slopes = model.column(response.slope)
    return 1 if np.nanmin(slopes) > 0 else -1 if np.nanmax(slopes) < 0 else 0


@dataclass(frozen=True, eq=False)
class Fitted:
    """The distribution of one response at given covariates, as a function of the parameters.

    Parameters have shape (series, points, dimension). Arguments run along the last axis, as the covariates do.
    It may be that of the values beyond a `given` one, or `above` a quantile.
    """

    model: Model
    observation: Observation
    covariates: dict[Expr, Array]
    direction: int
    given: float | None = field(default=None, kw_only=True)
    above: Array | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, model: Model, at: At = None, also: Iterable[Expr] = ()) -> Fitted:
        """Read from `at` the covariates that the distribution and the expressions in `also` need."""
        observation, given = choose_response(model, at)
        covariates = read_at(model, [*arguments_of(observation.population), *observation.response.past, *also], given)
        return cls(model, observation, covariates, direction_of(model, observation))

    @cached_property
    def law(self) -> Law:
        law = self.observation.population
        if self.given is None and self.above is None:
            return law
        if self.direction < 0:
            return Truncated(law, MINUS_INFINITY, support.just_below(law, EDGE))
        return Truncated(law, floor(EDGE) + 1 if law.discrete else where(equal(EDGE, 0), 1e-300, EDGE), INFINITY)

    @property
    def arguments(self) -> list[Expr]:
        """The expressions through which the parameters and the covariates act."""
        return [*arguments_of(self.law), *self.observation.response.past]

    def uses(self, *exprs: Expr) -> Array:
        """Mark the parameters that the distribution, or these expressions, depend on."""
        return used_by(self.model, [*exprs, *self.arguments])

    def look_ups(self, *exprs: Expr) -> LookUps:
        return LookUps.of(self.model, [*exprs, *self.arguments], self.covariates)

    @property
    def nodes(self) -> int:
        """How many distributions are evaluated for each row."""
        return 1

    def settled(self, judge: Callable[[Fitted, Array], Array], solutions: Sequence[Solution]) -> Fitted:
        """Return the distribution with any quadrature fine enough for `judge`, a function of it and the parameters."""
        return self

    @property
    def rows(self) -> int:
        return int(self.covariates[length(ROWS)].item())

    def values(self, parameters: Array) -> dict[Expr, Array]:
        values = self.covariates | self.model.by_symbol(parameters)
        if self.above is not None:
            whole = Concrete.of(self.observation.population, values)
            values[EDGE] = whole.quantile(self.law_probability(self.above))
        elif self.given is not None:
            values[EDGE] = self.in_law(np.full((1, 1, 1), self.given))
        return values

    def concrete(self, parameters: Array) -> Concrete:
        return Concrete.of(self.law, self.values(parameters))

    @cached_property
    def to_law(self) -> Expr:
        """The left side where the column is X."""
        return self.observation.response.of(X) if self.direction else X

    @cached_property
    def poles(self) -> dict[int, Expr]:
        """The finite limits of the left side as the column runs off to infinity, by their side of the data, -1 or 1."""
        if not self.direction:
            return {}
        seen, found = self.model.column(self.observation.response.value), {}
        for side in (-1, 1):
            # A limit has been reached if squaring the column changes nothing that the data could show.
            ends = side * self.direction * np.array([1e150, 1e300])
            far, limit = (evaluate(self.to_law, self.covariates | {X: np.array(x)}) for x in ends)
            margin, end = 1e-9 * np.abs(seen[np.isfinite(seen)]).max(), np.max(side * self.law_range[side > 0])
            if np.all((abs(far - limit) < margin) & ~(side * seen >= side * limit) & (side * limit < end - margin)):
                found[side] = self.observation.response.of(constant(ends[1]))
        return found

    @cached_property
    def to_column(self) -> Expr:
        """The column where the left side is X. A negative root stands for zero, and X past a pole for infinity."""
        undone = self.observation.response.to_column(X) if self.direction else None
        if undone is None:
            return X
        redone, of_zero = substitute([self.to_law], {X: undone})[0], substitute([undone], {X: ZERO})[0]
        undone = where((X < 0) & equal(redone < -X / 2, 0), of_zero, undone)
        for side, pole in self.poles.items():
            undone = where(side * (X - pole) >= 0, side * self.direction * np.inf, undone)
        return undone

    def mean(self, expr: Expr, law: Law, values: Values) -> Array:
        """Return the mean of an expression in X, which stands for the column, when the left side follows `law`."""
        response, values = self.observation.response, self.covariates | dict(values)
        # The commonest transforms need no quadrature, which for every draw and row would take minutes.
        if expr is X and self.direction and response.past and response.slope is ONE:
            return evaluate(self.to_column, values | {X: expectation(law, X, values)})
        if expr is X and self.direction and response.is_logarithm and law.normalised(X) is X:
            least, at_zero = (evaluate(response.to_column(X) or X, values | {X: np.array(y)}) for y in (-np.inf, 0.0))
            return least + (at_zero - least) * expectation(FAMILIES["lognormal"](*law.parts()), X, values)
        (integrand,) = substitute([expr], {X: self.to_column})
        for side, pole in self.poles.items():
            last = Concrete.of(law, values).quantile(np.array(0.5 + side * (0.5 - _NEGLIGIBLE)))
            is_bounded = np.isfinite(evaluate(expr, {**values, X: np.array(side * self.direction * np.inf)}))
            halfway = (evaluate(pole, values) + last) / 2
            values[cap := data(f"cap on side {side}")] = np.where(is_bounded, side * np.inf, halfway)
            integrand = substitute([integrand], {X: where(side * (X - cap) > 0, cap, X)})[0]
        return expectation(law, integrand, values)

    def expected(self, expr: Expr, parameters: Array) -> Array:
        found = self.mean(expr, self.law, values := self.values(parameters))
        if self.above is None or np.isfinite(values[EDGE]).all():
            return found
        # All that lies beyond an infinite quantile is infinite, as are the lives of the cured.
        return np.where(np.isinf(values[EDGE]), evaluate(expr, {**values, X: self.in_column(values[EDGE])}), found)

    def variance(self, concrete: Concrete, mean: Array) -> Array:
        """Return the variance of the column about this mean."""
        if len(moments := concrete.law.moments()) > 1 and not self.direction:
            return np.fmin(concrete.evaluate(moments[1:2])[0], np.inf)
        return self.mean((X - _MEAN) ** 2, concrete.law, {**concrete.values, _MEAN: mean})

    @property
    def notes(self) -> tuple[str, ...]:
        response = self.observation.response
        if self.direction or response.value is response.leaf:
            return ()
        return (f"This is about {response.text}, which cannot be turned back into one column.",)

    def in_column(self, y: Array) -> Array:
        return evaluate(self.to_column, self.covariates | {X: y})

    @cached_property
    def law_range(self) -> tuple[Array, Array]:
        """The ends of the support, where no parameter moves them."""
        lower, upper = self.observation.population.support()
        ends = MINUS_INFINITY if lower.varying else lower, INFINITY if upper.varying else upper
        least, most = evaluate_all(ends, self.covariates)
        return least, most

    @cached_property
    def range(self) -> tuple[Array, Array]:
        """The ends of the support in the column's units, where no parameter moves them."""
        lower, upper = map(self.in_column, self.law_range[:: self.direction or 1])
        sound = lower < upper
        return np.where(sound, lower, -np.inf), np.where(sound, upper, np.inf)

    def in_law(self, x: Array) -> Array:
        if not self.direction:
            return x
        y = evaluate(self.to_law, {X: x})
        # Where the transform is undefined or has passed a pole, x lies beyond all the data, on one side or the other.
        (leaf,) = leaves([self.observation.response.value], DATA)
        anchor = np.nanmin(self.model.values[leaf])
        side = self.direction * np.sign(x - anchor)
        in_order = (side == 0) | (np.sign(y - evaluate(self.to_law, {X: anchor})) * side >= 0)
        return np.where(in_order & (x >= self.range[0]) & (x <= self.range[1]), y, np.copysign(np.inf, side))

    def log_tail(self, parameters: Array, x: Array, upper: bool) -> Array:
        """Return log P(column > x) if `upper`, and otherwise log P(column <= x)."""
        concrete, y = self.concrete(parameters), self.in_law(x)
        if self.direction < 0:
            y, upper = concrete.at(support.just_below, y), not upper
        return concrete.at(support.log_sf if upper else support.log_cdf, y)

    def tail(self, parameters: Array, x: Array, upper: bool) -> Array:
        return np.exp(self.log_tail(parameters, x, upper))

    def log_density_of_law(self, parameters: Array, y: Array) -> Array:
        return evaluate(support.log_density(self.law, X), {**self.values(parameters), X: y})

    def log_density(self, parameters: Array, x: Array) -> Array:
        found, slope = self.log_density_of_law(parameters, self.in_law(x)), self.observation.response.slope
        if slope is None or not self.direction or self.law.discrete:
            return found
        stretch = np.abs(evaluate(slope, dict.fromkeys(leaves([slope], DATA), x)))
        return found + np.log(np.where((found > -np.inf) & (stretch > 0), stretch, 1))

    def density(self, parameters: Array, x: Array) -> Array:
        return np.exp(self.log_density(parameters, x))

    def log_hazard(self, parameters: Array, x: Array) -> Array:
        """Return the log of the density over the chance of reaching x, which for a count includes x itself."""
        density, beyond = self.log_density(parameters, x), self.log_tail(parameters, x, upper=True)
        return np.asarray(density - (np.logaddexp(density, beyond) if self.law.discrete else beyond))

    def law_probability(self, p: Array) -> Array:
        """Return the left side's cumulative probability that goes with the column's."""
        return 1 - p if self.direction < 0 else p

    def quantile(self, parameters: Array, p: Array) -> Array:
        return self.in_column(self.concrete(parameters).quantile(self.law_probability(p)))


def _sets(solution: Solution, parameters: Array) -> Array:
    return np.reshape(parameters, (1, -1, len(solution.model.names)))


def _row(x: Array) -> Array:
    return np.asarray(x, float).reshape(1, 1, -1)


def density(solution: Solution, parameters: Array, x: Array, at: At = None) -> Array:
    """Return the column's density at `x`, with shape (parameter sets, x), as `cdf` and `quantile` have too."""
    return Fitted.of(solution.model, at).density(_sets(solution, parameters), _row(x))[0]


def cdf(solution: Solution, parameters: Array, x: Array, at: At = None) -> Array:
    return Fitted.of(solution.model, at).tail(_sets(solution, parameters), _row(x), upper=False)[0]


def quantile(solution: Solution, parameters: Array, p: Array, at: At = None) -> Array:
    return Fitted.of(solution.model, at).quantile(_sets(solution, parameters), _row(p))[0]
