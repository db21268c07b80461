"""A state, a definition or any expression in them, as a line whose distribution is that one value."""

from __future__ import annotations

from thetahat.algebra.expr import ZERO, Expr
from thetahat.algebra.functions import guard
from thetahat.families.base import Argument, Family
from thetahat.inference.intervals.quantity import range_of
from thetahat.model.bound import Model
from thetahat.model.observation import Observation, Response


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
