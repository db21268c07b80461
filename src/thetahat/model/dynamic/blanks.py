"""A response that nothing else reads may be blank, and its row still serves the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from thetahat.algebra.expr import DATA, ONE, Expr, leaves
from thetahat.model.data.inputs import PerLevel
from thetahat.model.dynamic.description import seen_leaf
from thetahat.model.dynamic.order import Counted
from thetahat.model.formulas.design import Design
from thetahat.model.observation import Observation
from thetahat.model.reading.scope import Scope


def columns_used(scope: Scope, arguments: Sequence[Expr]) -> set[Expr]:
    """Return the data leaves behind these arguments, and behind the model's formulas and effects."""
    factors = [factor.value for each in scope.inputs if isinstance(each, Design) for factor in each.factors]
    return set(leaves([*arguments, *factors, *(x.source for x in scope.inputs if isinstance(x, PerLevel))], DATA))


def with_blank_responses(
    scope: Scope, observations: Sequence[Observation], used: set[Expr], depth: int = 0
) -> tuple[tuple[str, ...], list[Observation]]:
    """Return the columns that may be blank, and the lines with the rows that each has seen. `depth` rows count not."""
    spare = [each.response for each in observations if each.response.leaf not in used and not each.response.censored]
    blank = tuple(filter(None, (each.column for each in spare)))
    blank = blank if len(blank) == len(observations) else ()
    scope.inputs.setdefault(Counted(depth, tuple(map(scope.slots.leaf, blank))))
    several = len(set(blank)) > 1
    return blank, [replace(x, seen=seen_leaf(x.response.leaf or ONE) if several else ONE) for x in observations]
