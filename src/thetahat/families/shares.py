"""Probabilities that add up to one: the distribution of a label, such as a mixture's component."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from thetahat.algebra.expr import CONSTANT, ONE, SYMBOL, ZERO, Expr, Operand, as_expr, exp, leaves, log, log1p, subtract
from thetahat.algebra.functions import log_sum_exp
from thetahat.arrays import Array
from thetahat.families.base import Argument, Law, Ranges

WEIGHT = Argument("shape", lower=0, upper=1, closed=True, name="weight")
_SCORE = Argument("shape", name="score")


def log_share(share: Expr) -> Expr:
    return log1p(-share.args[1]) if share.op is subtract and share.args[0] is ONE else log(share)


class Shares(Law):
    """The probability of each label. One that is given as None is what the others leave."""

    name = "weights"

    def __init__(self, *given: Operand | None) -> None:
        self.given = tuple(None if each is None else as_expr(each) for each in given)

    def parts(self) -> tuple[Any, ...]:
        return self.given

    @cached_property
    def shares(self) -> tuple[Expr, ...]:
        rest = reduce(operator.sub, filter(None, self.given), ONE)
        return tuple(each or rest for each in self.given)

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(WEIGHT, each) for each in self.given if each]

    def fitted_to(self, shares: Sequence[Array]) -> list[Array]:
        """Return the values of `slots` that give these shares."""
        return [share for share, each in zip(shares, self.given, strict=True) if each]

    @property
    def _is_confined(self) -> bool:
        """Whether ranges alone can keep the rest from being negative."""
        moving = [each for each in self.given if each and each.op is not CONSTANT]
        return len(set(moving)) == len(moving) and all(x.op is SYMBOL and not x.axis for x in moving)

    def ranges(self) -> Ranges:
        found: Ranges = {}
        room = ONE - sum(each.label for each in self.given if each and each.op is CONSTANT)
        for each in self.given if self._is_confined else ():
            if each and each.op is SYMBOL:
                found |= {} if room is ONE else {each: (ZERO, room)}
                room -= each
        return found

    def constraint(self) -> Expr:
        if None not in self.given or len(self.given) == 2 or self._is_confined:
            return ONE
        return self.shares[self.given.index(None)] >= 0

    def taking(self, source: Shares, order: Sequence[int]) -> dict[Expr, Expr]:
        """Return a change of its parameters that may give each label the share of `source` that `order` names."""
        change: dict[Expr, Expr] = {}
        for own, place in zip(self.given, order, strict=True):
            if own and own.op is SYMBOL:
                change[own] = source.shares[place]
            elif own and (other := source.given[place]):
                change |= zip(leaves([own], SYMBOL), leaves([other], SYMBOL), strict=False)
            elif own:
                # A logistic weight turns into its complement as its coefficients change sign.
                change |= {x: -x for x in leaves([own], SYMBOL)}
        return change


class Softmax(Shares):
    """Shares in proportion to the exponentials of some scores."""

    name = "softmax"

    @cached_property
    def scores(self) -> tuple[Expr, ...]:
        return tuple(each or ZERO for each in self.given)

    @cached_property
    def shares(self) -> tuple[Expr, ...]:
        return tuple(exp(each - log_sum_exp(self.scores)) for each in self.scores)

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(_SCORE, each) for each in self.scores]

    def fitted_to(self, shares: Sequence[Array]) -> list[Array]:
        reference = shares[self.scores.index(ZERO) if ZERO in self.scores else 0]
        return [np.log(each / reference) for each in shares]

    def ranges(self) -> Ranges:
        return {}

    def taking(self, source: Shares, order: Sequence[int]) -> dict[Expr, Expr]:
        if not isinstance(source, Softmax) or ZERO not in self.scores:
            return {}
        width = max(len(leaves([each], SYMBOL)) for each in self.scores)
        theirs = [leaves([source.scores[place]], SYMBOL) or [ZERO] * width for place in order]
        return {
            own: new - base
            for score, moved in zip(self.scores, theirs, strict=True)
            for own, new, base in zip(leaves([score], SYMBOL), moved, theirs[self.scores.index(ZERO)], strict=False)
            if {new.axis, base.axis} <= {own.axis, ""}
        }


class Inferred(Shares):
    """Shares that follow from other data by Bayes' rule, and so are no arguments to check or to guess."""

    def slots(self) -> list[tuple[Argument, Expr]]:
        return []

    def fitted_to(self, shares: Sequence[Array]) -> list[Array]:
        return []

    def ranges(self) -> Ranges:
        return {}
