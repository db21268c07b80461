"""Points worth trying for the parameters of a dynamic model, around the sizes that its units suggest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import MATVEC
from thetahat.algebra.expr import Expr, Values, data, divide, log, ordered, sqrt
from thetahat.algebra.invert import peel
from thetahat.arrays import Array, spans
from thetahat.families.base import Law
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.starts.magnitudes import magnitudes
from thetahat.starts.trials import quantiles

_SHARES = np.linspace(0.01, 0.99, 50)


@dataclass(frozen=True)
class Line:
    """An argument of a distribution, and the values that would suit the data. `weights` scale its residuals to one."""

    expr: Expr
    target: Array
    weights: Array


@lru_cache(maxsize=256)
def _anchor(expr: Expr, number: int) -> tuple[Expr, Expr]:
    """Pair an expression with its target, with any logarithm or root undone on both sides."""
    target = data(f"target {number}", ROWS)
    while step := peel(expr, target, lambda part: part.varying):
        if expr.op not in (log, sqrt, divide):
            break
        expr, target = step
    return expr, target


class DynamicTrials:
    """Makes trial points: one number for each sought parameter, which its levels share, or each formula term."""

    def __init__(
        self, model: Model, sought: tuple[Expr, ...], lines: list[Line], known: Values, priors: Mapping[Expr, Law]
    ) -> None:
        self.model, self.sought, self.priors, self.time = model, sought, priors, model.spec.dynamics.time
        self.values = {**model.values, **{each: x[:1] for each, x in known.items()}}
        anchors = tuple(_anchor(line.expr, i) for i, line in enumerate(lines))
        targets = {data(f"target {i}", ROWS): line.target.reshape(1, 1, -1) for i, line in enumerate(lines)}
        found = magnitudes(model.spec, sought, anchors)
        self.by_time, self.logarithmic = found.by_time, found.logarithmic
        self.spans = self._spans()
        self.logs = found.at_unit_time(self.values | targets) + self.by_time * self.spans.mean()
        formulas = formula_coefficients(tuple(line.expr for line in lines))
        self.widths = [self.model.width(each) if each in formulas else 1 for each in sought]
        self.places = spans(self.widths)
        ranges = model.structure.domains(True)
        self.lower, self.upper = np.array([(ranges[each].lower, ranges[each].upper) for each in sought]).T

    def _spans(self) -> Array:
        """Return the logarithms of the shortest and the longest time in which the data could show a change."""
        times = np.unique(self.values[self.model.spec.slots.leaf(self.time)]) if self.time else np.zeros(1)
        if len(times) < 2:
            return np.log([abs(times[0]) or 1.0] * 2)
        span = times[-1] - times[0]
        return np.log([min(max(np.diff(times)[: len(times) // 4 + 1].mean(), span / 1e6), span / 4), span])

    def points(self, unit: Array) -> Array:
        """Map points of the unit cube, which has two dimensions more than there are parameters, to trials."""
        own, pace, choice = unit[:, 2:], unit[:, :1] - 0.5, unit[:, 1:2]
        if self.time:
            trials = self.logs + self.by_time * pace * np.ptp(self.spans) + (own - 0.5) * (2 + 5 * choice)
            trials = np.where(self.logarithmic, trials, np.exp(trials))
        else:
            # A weight on an earlier row is under one, and most often positive.
            trials = np.exp(self.logs) * np.where(choice < 0.75, own, 2 * own - 1)
            trials = np.where(self.logarithmic, self.logs + 4 * (own - 0.75), trials)
        inside = (trials > self.lower) & (trials < self.upper)
        if not inside.all():
            between = self.lower + (self.upper - self.lower) * own
            trials = np.where(inside, trials, np.where(np.isfinite(between), between, np.abs(trials)))
        for i, each in enumerate(self.sought):
            if each in self.priors:
                trials[::2, i] = np.interp(own[::2, i], _SHARES, quantiles(self.priors[each], _SHARES))
        points = np.zeros((len(unit), sum(self.widths)))
        points[:, [place.start for place in self.places]] = trials
        return points

    def parts(self, points: Array) -> list[Array]:
        return [points[:, None, place] for place in self.places]

    def named(self, points: Array) -> dict[Expr, Array]:
        pairs = zip(self.sought, self.parts(points), strict=True)
        return {each: x.repeat(self.model.width(each) // x.shape[2], axis=2) for each, x in pairs}


@lru_cache(maxsize=256)
def formula_coefficients(exprs: tuple[Expr, ...]) -> set[Expr]:
    return {part.args[0] for part in ordered(exprs) if part.op is MATVEC}
