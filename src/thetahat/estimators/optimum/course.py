"""Where an optimisation that found no smooth maximum was going: to a limit, to the data, or up a spike."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.estimators.base import Objective
from thetahat.families.base import Law, Limit
from thetahat.families.mixtures import Mixture
from thetahat.families.vectors import MvNormal
from thetahat.families.wrappers import Truncated, ZeroInflated, limits_of
from thetahat.model.bound import Model
from thetahat.optimize.newton import Optima
from thetahat.target.base import Target

# A coordinate that drifts this far for no gain, in log units or in one observation's sd, is on its way to a limit.
# These are judgements: smaller ones take a flat maximum for a limit, and larger ones take rounding for a maximum.
RUNNING, FAR = 1.5, 4
WORTH_TELLING = 1e-4  # A smaller difference in height may be the error of an unfinished optimisation.


class Course:
    """Reads the ends of one series' optimisations against its model, its best guess and its units."""

    def __init__(self, model: Model, target: Target, objective: Objective) -> None:
        self.model, self.target, self.objective = model, target, objective
        self.unit, self.start = target.proposer.unit[0], target.proposer.starts[0, 0]
        self.in_curve = ~target.coordinates.bounded & bool(target.proposer.geometric.any())
        # An end that a group effect moves has been integrated out with it.
        ends = (end for each in model.spec.observations for end in _ends(each.law) if end.varying)
        self.moving_ends = [end for end in ends if model.slices.keys() >= {*leaves([end], SYMBOL)}]

    def running(self, optimum: Optima) -> Array:
        """Mark the coordinates that drifted far. In a curve, whose units are less sure, they must have grown too."""
        far, before = np.abs(optimum.drift) > RUNNING * self.unit, np.abs(optimum.point - optimum.drift)
        grown = (np.abs(optimum.point) > np.exp(RUNNING) * before) & (np.abs(optimum.point) > np.abs(self.start))
        return np.where(self.in_curve, grown & (far | (np.abs(self.start) < self.unit)), far)

    def heading(self, optimum: Optima, running: Array) -> dict[str, float]:
        """Return the end of its range that each `running` parameter moves towards, the fastest first."""
        lower, upper = (end[0, 0] for end in self.target.coordinates.moving_ends(optimum.point[None, None]))
        order = np.argsort(-np.abs(optimum.drift / self.unit))
        rises = optimum.drift * np.where(self.target.coordinates.folded, optimum.point, 1) > 0
        return {self.model.names[i]: float((upper if rises[i] else lower)[i]) for i in order if running[i]}

    def declared(self, heading: dict[str, float]) -> list[tuple[str, Limit, str]]:
        """List the families' limits in that direction, each with its family and the fastest parameter."""
        found, names = [], list(heading)
        for law, limit in (pair for each in self.model.spec.observations for pair in limits_of(each.law)):
            expr = next(expr for argument, expr in law.slots() if argument.name == limit.argument)
            inside = list(map(self.model.spec.name_of, leaves([expr], SYMBOL)))
            ends = [heading.get(name) for name in inside]
            if not expr.axis and (limit.value in ends if expr.op is SYMBOL else None not in ends and ends):
                found.append((law.name, limit, min(inside, key=names.index)))
        return found

    def touches_data(self, optimum: Optima) -> bool:
        """Whether an end of the support that moves with the parameters has all but reached a value."""
        if not self.moving_ends or self.model.spec.requirements:
            return False
        sample = self.model.sample(self.model.spec.observations[0])
        ends = self.model.evaluate(self.moving_ends, self.target.coordinates.natural(optimum.point[None, None]))
        near = 1e-3 * sample.spread[0] / sample.n[0]
        return any((np.abs(sample.values - end[0]) < near).any() for end in ends)

    def is_decided(self, optimum: Optima) -> bool:
        # From a start on the plateau of a limit the point may drift back towards the best guess, which means nothing.
        outwards = self.running(optimum) & (np.sign(optimum.drift) == np.sign(optimum.point - self.start))
        return bool(
            optimum.regular
            or not np.isfinite(optimum.value)
            or (optimum.settled and (optimum.blocked or outwards.any()))
        )

    def is_spike(self, optimum: Optima) -> bool:
        """Whether the objective may rise without bound there, as a density closes in on a few values."""
        if self.objective.spiky or self.touches_data(optimum):
            return True
        laws = [each.law for each in self.model.spec.observations]
        # Rounding stops a component's covariance on its way to a singular one, which looks like a plateau.
        parts = (x for each in self.model.spec.observations for x in each.declared.inner() if isinstance(x, MvNormal))
        entries = self.model.places_of(x for each in parts for x in each.entries if x in self.model.slices)
        levels_off = optimum.settled and (running := self.running(optimum)).any() and not running[entries].any()
        shrunk = self.target.coordinates.bounded & (np.abs(optimum.point - self.start) > RUNNING)
        return not levels_off and any(_can_collapse(law) or (shrunk.any() and _follows_clusters(law)) for law in laws)

    def loosest(self, optimum: Optima) -> int:
        """Return the coordinate that is least well known. The spread of a regression's errors is never the cause."""
        unit = np.where(self.in_curve & (optimum.point != 0), np.fmin(np.abs(optimum.point), self.unit), self.unit)
        errors, structure = np.hypot.reduce(optimum.factor, axis=1) / unit, self.model.structure
        scales = [each.law.in_role("scale", ZERO) for each in structure.observations if not structure.is_plain]
        errors[self.model.places_of(each for each in scales if each in self.model.slices)] = 0
        return int(errors.argmax())

    def still_rising(self, optimum: Optima) -> Array:
        """Mark the coordinates in which the objective is flat, or does not fall with a further unit of their drift."""
        further = optimum.point + np.diag(np.sign(optimum.drift) * self.unit)
        rises = self.target.log_density(further[None])[0] > optimum.value - WORTH_TELLING
        return np.asarray(rises | (np.hypot.reduce(optimum.factor, axis=1) > self.unit / 2))

    def beyond_the_usual(self, optimum: Optima, place: int) -> Array:
        """Return how far a curve's parameter lies from its usual values, if it is vast and the objective flat in it."""
        drift, x = np.zeros(len(optimum.point)), optimum.point[place]
        if not (self.target.proposer.geometric.any() and self.target.proposer.explore):
            return drift
        drawn = self.target.proposer.explored(64)
        if self.target.log_density(drawn).max() < optimum.value - WORTH_TELLING:
            usual, error = np.median(drawn[0, :, place]), np.hypot.reduce(optimum.factor[place])
            if self.target.coordinates.bounded[place]:
                drift[place] = (x - usual) * (error > 1 and abs(x - usual) > RUNNING)
            else:
                drift[place] = x * (error > abs(x) > np.exp(FAR) * abs(usual))
        return drift


def _ends(law: Law) -> tuple[Expr, ...]:
    """Return the ends of the support, and each bound of truncation by itself: the data may reach a fixed one."""
    if isinstance(law, ZeroInflated):
        return _ends(law.law)
    return (law.lower, law.upper, *_ends(law.law)) if isinstance(law, Truncated) else law.support()


def _can_collapse(law: Law) -> bool:
    """Whether the density can narrow on some rows while it stays wide for the others."""
    law = getattr(law, "law", law)
    has_own_scales = law.in_role("location", ZERO).varying and law.in_role("scale", ZERO).axis
    return isinstance(law, Mixture) or not law.slots() or bool(has_own_scales)


def _follows_clusters(law: Law) -> bool:
    """Whether the family has a shape besides, with which its tails can hold the rows that a narrow peak leaves."""
    return sum(expr.varying for _, expr in law.slots()) > 2 or getattr(law, "follows_clusters", False)
