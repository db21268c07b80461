"""The regularised horseshoe (Piironen and Vehtari 2017): most coefficients are near zero, and a few are left alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import CONSTANT, DATA, ONE, SYMBOL, Expr, leaves, node, sqrt
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import FAMILIES
from thetahat.families.base import Family
from thetahat.model.data.inputs import Memory
from thetahat.model.observation import Observation
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import Parameter
from thetahat.model.syntax.tree import Call, Index, Node, excerpt, head, show
from thetahat.tables import Table

HORSESHOE = "horseshoe"
_SLAB = 2.0  # Even a large standardised coefficient is a t on 4 degrees of freedom with this scale.


@dataclass(frozen=True)
class Spread:
    """The sd of a response, or of each column of a design, in the fitted rows. That of a constant counts as 1."""

    source: Expr
    axis: str = ""
    columns: tuple[str, ...] = ()

    @property
    def leaf(self) -> Expr:
        return node(DATA, (), self.axis, (self.source, "spread"))

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        if self not in memory.state:
            sds = np.ma.masked_invalid(evaluate(self.source, values)).std(2).filled(0)
            memory.state[self] = np.where(sds > 0, sds, 1)[:, None]
        values[self.leaf] = memory.state[self]


def _unit(unknown: Expr, lines: Sequence[Observation], scope: Scope) -> Expr:
    """Return the response's sd if the unknown moves it in its own units. Under a link there are no units."""
    for line in lines:
        law, slots = line.law, line.law.slots()
        is_location = any(x.role == "location" and unknown in leaves([expr], SYMBOL) for x, expr in slots)
        if is_location and not law.discrete and getattr(law, "link", "identity") == "identity":
            return scope.use(Spread(line.response.value))
    return ONE


def horseshoes(
    priors: dict[str, tuple[Node, Node]], columns: dict[Expr, Expr], lines: Sequence[Observation], scope: Scope
) -> dict[str, Parameter]:
    """Return the parameters under each horseshoe among the `priors`, and its scales, unless those have priors too.

    `columns` has the design of each coefficient.
    """
    found: dict[str, Parameter] = {}

    def declare(key: str, law: Family, axis: str = "", name: str = "", latent: bool = False) -> Expr:
        if key in scope.definitions:
            return scope.definition(key)
        own, given = scope.parameter(key, axis, name), ", ".join(f"{x.name}={y.label:g}" for x, y in law.slots())
        if key not in priors:
            found[key] = Parameter(own, law, latent, name=name or key, prior_text=f"{law.name}({given})")
        return own

    for key, (left, right) in [(key, line) for key, line in priors.items() if head(line[1]) == HORSESHOE]:
        unknown, stem = scope.symbols.get(key), head(left) or key
        if unknown is None or not (unknown in columns or unknown.axis):
            raise ModelError(f"horseshoe is for many unknowns, as in coef ~ horseshoe or b[g] ~ horseshoe, not {key!r}")
        call, name = right if isinstance(right, Call) else Call(HORSESHOE), scope.names[unknown]
        given = {key: scope.expression(x) for key, x in match_arguments(call, ("scale", "slab")).items()}
        if not all(each.op is CONSTANT and each.label > 0 for each in given.values()):
            raise ModelError(f"the arguments of {excerpt(call)} must be positive numbers")
        is_effect = isinstance(left, Index) and unknown not in columns
        shared = declare(f"global_{stem}", FAMILIES["halfcauchy"](given.get("scale", ONE)))
        precision = declare(f"slab_precision_{stem}", FAMILIES["gamma"](2, 0.5 / given.get("slab", _SLAB) ** 2))
        # It is 1/(1 + λ²) for the half-Cauchy local scale λ, whose own posterior would have no mean.
        own = declare(f"shrinkage_{key}", FAMILIES["beta"](0.5, 0.5), unknown.axis, f"shrinkage_{name}", is_effect)
        size = _unit(unknown, lines, scope) / sqrt(precision + own / (1 - own) / shared**2)
        if (design := columns.get(unknown)) is not None:
            size /= scope.use(Spread(design, unknown.axis))
        found[key] = Parameter(unknown, FAMILIES["normal"](0, size), is_effect, name=name, prior_text=show(right))
    return found
