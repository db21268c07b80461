"""Lines that stand in for a model's own: one whose only value is an expression, and one for each class."""

from __future__ import annotations

from typing import Any

from thetahat.algebra.expr import ZERO, Expr, constant, equal, exp
from thetahat.algebra.functions import guard
from thetahat.families.base import Argument, Family
from thetahat.families.classes import classes_of
from thetahat.families.discrete import Bernoulli
from thetahat.inference.intervals.quantity import range_of
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers, values_of
from thetahat.model.observation import Observation, Response
from thetahat.model.spec import ModelSpec


class Exactly(Family):
    """One value, which is known to lie between two constants."""

    name = "the expression"
    value = Argument("location")
    lower = Argument("known")
    upper = Argument("known")
    includes_ends = True, True

    def slots(self) -> list[tuple[Argument, Expr]]:
        return super().slots()[:1]

    def support(self) -> tuple[Expr, Expr]:
        return self.lower, self.upper

    def log_cdf(self, x: Expr) -> Expr:
        return guard(x >= self.value)

    def quantile(self, p: Expr) -> Expr:
        return self.value

    def moments(self) -> tuple[Expr, ...]:
        return self.value, ZERO


def line_of(model: Model, text: str, expr: Expr, with_priors: bool) -> Observation:
    return Observation(Response(text, expr, expr, expr), Exactly(expr, *range_of(expr, model, with_priors)))


def classes_in(spec: ModelSpec, line: Observation) -> list[Any]:
    """Return the classes of a line, as its column has them."""
    if (own := spec.classes.get(line.response.leaf)) is None or not classes_of(line.law):
        return [""]
    return list(values_of(own.labels) if are_numbers(own.labels) else own.labels)


def indicators(line: Observation) -> list[Observation]:
    """Return a line for each class, whose mean is its probability."""
    law, found = line.population, []
    classes = classes_of(law)
    assert classes is not None
    for value in classes.values:
        is_it, share = equal(line.response.value, value), exp(law.log_density(constant(value)))
        found.append(Observation(Response(line.response.text, is_it, is_it, is_it), Bernoulli(share), line.seen))
    return found
