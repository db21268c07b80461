"""A regression with normal errors, whose sd is known up to one factor, as a sum of squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from thetahat.algebra.axes import split_factor, sum_over
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, data, equal, leaves, log, sqrt, substitute, where
from thetahat.algebra.invert import solve
from thetahat.model.data.inputs import ROWS
from thetahat.model.jacobian import linear_in
from thetahat.model.observation import Observation
from thetahat.model.structure.declaration import Declaration
from thetahat.model.structure.domains import legal

RESIDUAL_SD = data("residual sd")


@dataclass(frozen=True)
class Squares:
    """A log-likelihood as `height_at_zero - Σ((response - mean)·weight/scale)²/2`."""

    response: Expr
    mean: Expr
    weight: Expr
    coefficients: tuple[Expr, ...]
    is_linear: bool
    scale: Expr
    height_at_zero: Expr

    @cached_property
    def observed(self) -> Expr:
        return self.response * self.weight

    @cached_property
    def fitted(self) -> Expr:
        return self.mean * self.weight


@lru_cache(maxsize=256)
def squares_of(observation: Observation, counts: Expr | None) -> Squares | None:
    law, x = observation.law, observation.response.value
    counts = counts if observation.seen is ONE else observation.seen * (counts or ONE)
    y = law.normalised(x)
    if y is None or observation.response.censored:
        return None
    mean, sd = (expr for _, expr in law.slots())
    scale, known = split_factor(sd) if sd.varying else (ONE, sd)
    coefficients = leaves([mean], SYMBOL)
    if known.varying or not coefficients or set(coefficients) & set(leaves([scale], SYMBOL)):
        return None
    weight = (ONE if counts is None else sqrt(counts)) / known
    if counts is not None and known.axis:
        weight = where(equal(counts, 0), 0, weight)  # A row that is only conditioned on may have an sd of zero.
    (height,) = substitute([law.mapped({mean: y, sd: known}.__getitem__).log_density(x)], {y - y: ZERO})
    height_at_zero = sum_over(ROWS, height, counts)
    height_at_zero += legal(law.mapped({mean: ZERO, sd: scale}.__getitem__)) - sum_over(ROWS, ONE, counts) * log(scale)
    is_linear = linear_in(mean, coefficients) == coefficients
    return Squares(y, mean, weight, tuple(coefficients), is_linear, scale, height_at_zero)


@dataclass(frozen=True)
class ResidualForm:
    """A whole likelihood as sums of squares that share one `scale`.

    If that is not known, `spread` is its parameter, and `from_sd` gives it from `RESIDUAL_SD`.
    """

    each: tuple[Squares, ...]
    coefficients: tuple[Expr, ...]
    scale: Expr
    spread: Expr | None
    from_sd: Expr | None

    @property
    def is_linear(self) -> bool:
        return all(each.is_linear for each in self.each)


def residual_form_of(model: Declaration, counts: Expr | None) -> ResidualForm | None:
    found = [squares_of(observation, counts) for observation in model.observations]
    each = tuple(filter(None, found))
    if model.effects or len(each) < len(found) or len({squares.scale for squares in each}) > 1:
        return None
    scale = each[0].scale
    spread = next(iter(leaves([scale], SYMBOL)), None)
    from_sd = spread and solve(scale, spread, RESIDUAL_SD)
    coefficients = tuple(s for s in model.symbols if any(s in squares.coefficients for squares in each))
    if len(coefficients) + bool(from_sd) < len(model.symbols):
        return None
    return ResidualForm(each, coefficients, scale, spread, from_sd)
