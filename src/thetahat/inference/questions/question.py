"""One question to a fit, and the one-sided form of its answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.errors import ModelError
from thetahat.inference.intervals.answer import Answer
from thetahat.messages import message
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import Node, calls_in

# The questions about the fitted distribution that take numbers, with the name of their argument.
ARGUMENTS = {"quantile": "p", "return_level": "period", "cdf": "x", "sf": "x", "pdf": "x", "hazard": "x"}
QUERIES = (*ARGUMENTS, "expect", "effect")


@dataclass(frozen=True)
class Question:
    """`name` is one of the `QUERIES`, or "interval", whose argument is an expression or None.

    The distribution may be that of values beyond a `given` one, or `above` a quantile.
    """

    name: str
    argument: Any
    level: float = 0.95
    kind: str | None = None
    at: Mapping[str, Any] | None = None
    side: str | None = None
    given: float | None = None
    above: float | None = None

    def __str__(self) -> str:
        given = np.ravel(self.argument)[:7].tolist() if self.name in ARGUMENTS else []
        spelled = [x if isinstance(x, str) else f"{float(x):g}" for x in given]
        shown = [*spelled[:6], *["..."] * len(spelled[6:])] or [self.argument]
        shown += [f"{key}={x:g}" for key in ("given", "above") if (x := getattr(self, key)) is not None]
        return f"{self.name}({', '.join(shown)})"

    @cached_property
    def tree(self) -> Node | None:
        """The expression of an interval. None for a name that cannot be parsed, as a level's label may make it."""
        try:
            return parse(self.argument) if self.name == "interval" and self.argument else None
        except ModelError:
            return None

    @property
    def queries(self) -> set[str]:
        """The names of the queries that it puts, which may stand inside an expression."""
        if self.name != "interval":
            return {self.name}
        return {each.name for each in calls_in(self.tree)} & {*QUERIES} if self.tree else set()

    def answered(self, respond: Callable[[float, str | None], Answer]) -> Answer:
        """A bound is one end of the interval that leaves out twice as much."""
        if self.side is None:
            return respond(self.level, self.kind)
        if self.level <= 0.5 or self.kind == "hdi":
            raise ModelError(message("a bound needs a {level:bare} above 0.5, and a {kind:bare} other than hdi"))
        found = respond(2 * self.level - 1, self.kind)
        other, sign = ("upper", 1) if self.side == "lower" else ("lower", -1)
        end = getattr(found, self.side)
        # Where the estimate is itself one end, as a uniform's is, all the error lies on the other side already.
        if (is_end := np.isclose(getattr(found, other), found.estimate, 1e-9, 0)).any() and found.kind == "profile":
            end = np.where(is_end, getattr(respond(self.level, self.kind), self.side), end)
        ends: dict[str, Any] = {self.side: end, other: np.where(np.isnan(end), np.nan, sign * np.inf)}
        return replace(found, **ends)
