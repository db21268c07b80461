"""Lower a group effect such as `(1 + x | site)` to indexed statements."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import combinations, count, product
from typing import Any

import numpy as np

from thetahat.algebra.events import correlation_factor, event
from thetahat.errors import ModelError, unknown
from thetahat.model.formulas.terms import BASES, Term, arithmetic, categorical_column, codings, expand, reference_of
from thetahat.model.spec import Kinds
from thetahat.model.syntax.tree import Call, Index, Name, Node, Operation, Statement, Text, as_node, quote, show

CENTRED = "centred"
_MOST_SLOPES = 10  # These have 45 correlations already, more than most data can estimate.


@dataclass(frozen=True)
class Facts:
    """What the data say of the columns in a model's formulas.

    `levels` are those of each factor that has slopes by group or a smooth for each level, and `centres` the means of
    slopes' columns that lie far from zero. A factor in `large` has so many levels that it stays as codes. The
    inputs of a `gp` in `unlike` differ so much in their spread that each needs its own length.
    """

    levels: tuple[tuple[str, tuple[str, ...]], ...] = ()
    centres: tuple[tuple[str, float], ...] = ()
    large: tuple[str, ...] = ()
    unlike: tuple[Node, ...] = ()


def is_group_effect(node: Node) -> bool:
    return isinstance(node, Operation) and node.bracketed and node.operators[0] in ("|", "||")


def slope_terms(effect: Node) -> tuple[Term, ...]:
    """Return the terms on the left of the bar."""
    assert isinstance(effect, Operation)
    if len(effect.operands) > 2:
        raise ModelError(f"cannot read the group effect '({show(effect)})'; write (1 | site) or (1 + x | site)")
    return expand(effect.operands[0])


def _sqrt(node: Node) -> Node:
    return Call("sqrt", (node,))


@dataclass
class GroupLowering:
    """Lowers group effects, and gathers the `statements` that they need. `known` names columns and definitions."""

    columns: Kinds
    known: Collection[str]
    facts: Facts
    statements: list[Statement] = field(default_factory=list)
    _given: set[str] = field(default_factory=set)
    # The groupings and slopes of the formula that is being read.
    seen: set[tuple[str, str]] = field(default_factory=set)
    # What tells that formula from its like, as a class or a component does.
    owner: str = ""

    def summands(self, effect: Node) -> list[Node]:
        """Return what the effect adds to the predictor. With `||` its slopes are uncorrelated."""
        assert isinstance(effect, Operation)
        slopes = self._slopes(effect)
        blocks = [slopes] if effect.operators == ("|",) else [{name: value} for name, value in slopes.items()]
        groups = self._groups(effect.operands[1], effect)
        return [term for group in groups for block in blocks for term in self._block(group, block)]

    def _slopes(self, effect: Node) -> dict[str, Any]:
        """Return the words that name each slope, and its column. The intercept has no words, and the column 1."""
        text, slopes = f"({show(effect, spelled=True)})", {}
        for coding in codings(slope_terms(effect), lambda each: bool(categorical_column(each, self.columns)), text):
            for parts in product(*(self._columns(factor, reduced, text) for factor, reduced in coding)):
                slopes[" by ".join(name for name, _ in parts)] = math.prod(value for _, value in parts)
        if not slopes:
            raise ModelError(f"the group effect '{text}' has no term")
        if len(slopes) > _MOST_SLOPES:
            raise ModelError(
                f"'{text}' makes {len(slopes)} effects for each group, and the most is {_MOST_SLOPES}; give the "
                "levels of a factor one variance instead, as in (1 | site) + (1 | site:column)"
            )
        return slopes

    def _columns(self, factor: Node, reduced: bool, effect: str) -> list[tuple[str, Any]]:
        tree, column = arithmetic(factor, effect, self.known), categorical_column(factor, self.columns)
        if isinstance(tree, Call) and tree.name in BASES:
            raise ModelError(f"in '{effect}', a slope cannot use {tree.name}; write it out, as in I((x - 2000)/10)")
        if column is None:
            return [(show(tree), tree)]
        if (levels := dict(self.facts.levels).get(column)) is None:
            raise ModelError(
                f"in '{effect}', the levels of {column!r} are not known here; write a slope for each, as in "
                f'I({quote(column)} == "level")'
            )
        if (reference := reference_of(tree)) is not None and reference not in levels:
            raise ModelError(unknown(f"reference level of {show(factor)}:", reference, levels))
        shown = [level for level in levels if not reduced or level != (reference or levels[0])]
        return [(f"{column} {level}", Operation(("==",), (Name(column), Text(level)))) for level in shown]

    def _groups(self, node: Node, effect: Node) -> list[str]:
        """Return the groupings on the right of the bar. `a/b` is `a` and `a:b`."""
        match node:
            case Operation(("/" | ":", *_) as operators, (first, *others)) if "*" not in operators:
                groups = self._groups(first, effect)
                for operator, inner in zip(operators, others, strict=True):
                    nested = [f"{groups[-1]}:{each}" for each in self._groups(inner, effect)]
                    groups = (groups if operator == "/" else groups[:-1]) + nested
                return groups
            case Name(name) | Call("C", (Name(name),)) if name in dict(self.columns):
                return [name]
        name = node.name if isinstance(node, Name) else show(node)
        raise ModelError(f"in '({show(effect)})': {unknown('column', name, dict(self.columns))}")

    def _fresh(self, *words: str) -> Name:
        stem, taken = "_".join(re.findall(r"\w+", " ".join(words))) + self.owner, {*dict(self.columns), *self._given}
        name = next(each for k in count(1) if (each := stem + str(k) * (k > 1)) not in taken)
        self._given.add(name)
        return Name(name)

    def _define(self, left: Node, value: Node, span: tuple[float, float] | None = None) -> Node:
        self.statements.append(Statement("=", left, value, span))
        return left

    def _block(self, group: str, block: dict[str, Any]) -> list[Node]:
        """Return the summands of some correlated effects, and declare each as normal given those before it."""
        for slope in block:
            if (group, slope) in self.seen:
                raise ModelError(f"the formula has the effect of {group} on {slope or 'the intercept'} twice")
            self.seen.add((group, slope))
        # An intercept far outside the data is all but tied to the slope, which no sampler or default prior suits.
        far = dict(self.facts.centres) if "" in block else {}
        centres = [far.get(value.name, 0) if isinstance(value, Name) else 0 for value in block.values()]
        slopes = [slope or CENTRED * any(centres) for slope in block]
        effects = event(Index(self._fresh(group, slope or "effect").name, Name(group)) for slope in slopes)
        sds, partials = event(self._fresh("sd", group, slope) for slope in slopes), np.eye(len(slopes), dtype=object)
        for j, k in combinations(range(len(slopes)), 2):
            partials[k, j] = self._fresh("partial" * (j > 0), "corr", group, slopes[j], slopes[k])
        factor, correlations, innovations = correlation_factor(partials, _sqrt), partials.copy(), list[Node]()
        for k, (effect, sd) in enumerate(zip(effects, sds, strict=True)):
            for j in range(1, k):
                name = self._fresh("corr", group, slopes[j], slopes[k])
                correlations[k, j] = self._define(name, factor[k] @ factor[j], (-1, 1))
            correlations[:k, k] = correlations[k, :k]
            mean = sum(sd * weight * z for weight, z in zip(factor[k], innovations, strict=False))
            spread = sd * factor[k, k]
            self.statements.append(Statement("~", effect, Call("normal", (as_node(mean), spread))))
            innovations.append((effect - mean) / spread)
        if any(centres):
            self._define_at_zero(group, slopes, event([1, *(-x for x in centres[1:])]), effects, sds, correlations)
        return [effect * (x - centre) for effect, x, centre in zip(effects, block.values(), centres, strict=True)]

    def _define_at_zero(
        self, group: str, slopes: list[str], weights: Any, effects: Any, sds: Any, correlations: Any
    ) -> None:
        """Define the intercept's effect, sd and correlations where the columns are zero, as the formula means them."""
        self._define(Index(self._fresh(group, "effect").name, Name(group)), weights @ effects)
        # Each effect's covariance with that intercept, over its own sd.
        shared = (weights * sds) @ correlations
        sd = self._define(self._fresh("sd", group), _sqrt((weights * sds) @ shared))
        for slope, each in zip(slopes[1:], shared[1:], strict=True):
            self._define(self._fresh("corr", group, slope), each / sd, (-1, 1))
