"""Classify a highest point that is no smooth maximum: a limit, a non-smooth point, a boundary, or an endless rise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, ZERO, Expr, absolute, leaves, less, less_equal, maximum, minimum, ordered
from thetahat.arrays import Array
from thetahat.errors import end_text, listing
from thetahat.estimators.base import Objective
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.optimum.limiting import axes_beside, limiting_axes
from thetahat.estimators.optimum.margins import active_edges
from thetahat.families.base import Law, Limit
from thetahat.families.wrappers import Mixture, Truncated, ZeroInflated, limits_of
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import heavy_ties, hides_spread, too_coarse
from thetahat.model.structure import Structure
from thetahat.optimize.descents import optimise_from, optimise_point, remeasure_wide
from thetahat.optimize.newton import Optima, remeasured_axes
from thetahat.optimize.ridge import follow, is_maximum
from thetahat.optimize.rough import broad_factor, polish
from thetahat.target.base import ALWAYS, Target

# A coordinate that drifts this far for no gain, in log units or in one observation's sd, is on its way to a limit.
# These are judgements: smaller ones take a flat maximum for a limit, and larger ones take rounding for a maximum.
_RUNNING, _FAR, _SPURIOUS = 1.5, 4, 3e3
# exp overflows at 709, so near this on a log scale floating point stops an optimiser, and not the objective.
_UNDERFLOW = 600
TIE = 1e-6  # Heights this close are equal: a hundred times the optimiser's tolerance.
_AS_GOOD = 1.92  # A maximum within this of the supremum lies in every 95% profile interval.
_WORTH_TELLING = 1e-4  # A smaller excess may be the error of an unfinished optimisation.
# How many undecided optimisations, the highest first and each in its own direction, get the expensive ridge walk.
_PURSUED = 2


def on_natural_scale(target: Target, points: Array, factors: Array) -> tuple[Array, Array]:
    """Return the parameters and their covariance, from each series' point and axes in the coordinates."""
    with np.errstate(all="ignore"):
        axes = target.coordinates.slopes(points[:, None]).swapaxes(1, 2) * factors
        return target.coordinates.natural(points[:, None])[:, 0], axes @ axes.swapaxes(1, 2)


def estimate_at(target: Target, point: Array, factor: Array, value: Array | float) -> Estimate:
    natural, covariance = on_natural_scale(target, point[None], factor[None])
    return Estimate(natural[0], covariance[0], float(value))


def without_spurious(model: Model, target: Target, optima: Optima) -> Optima:
    """Mark maxima far out towards a limit as irregular: on a level ridge, rounding can pass for a maximum."""
    law = model.spec.observations[0].law
    if len(target.names) > len(law.slots()) or not (isinstance(law, Truncated) or limits_of(law)):
        return optima
    moved = optima.point - target.proposer.starts[:, :1]
    if isinstance(law, Truncated):
        # Density and normaliser cancel there, and a walk would meet nothing but rounding.
        far = optima.regular & (np.abs(moved) > _SPURIOUS * target.proposer.unit[:, None]).any(2)
    else:
        far = optima.regular & (np.abs(moved[..., target.coordinates.bounded]) > _FAR).any(2)
        optima = replace(optima, settled=optima.settled & ~far)
    return replace(optima, regular=optima.regular & ~far, drift=np.where(far[:, :, None], moved, optima.drift))


class ConvergenceCheck:
    """Classifies the local optimisations of one series, and takes the undecided ones further."""

    def __init__(self, model: Model, target: Target, objective: Objective) -> None:
        self.model, self.target, self.objective = model, target, objective
        self.unit, self.start = target.proposer.unit[0], target.proposer.starts[0, 0]
        self.in_curve = ~target.coordinates.bounded & bool(target.proposer.geometric.any())
        self.moving_ends = [end for each in model.spec.observations for end in _ends(each.law) if end.varying]

    def best(self, optima: Optima) -> Estimate:
        """Return the highest optimum that is an estimate. One that rises without bound does not beat a true maximum."""
        failures: list[Estimate] = []
        pursued: list[Array] = []
        for k in np.argsort(-(optima.value + TIE * optima.regular), kind="stable")[
            : max(np.isfinite(optima.value).sum(), 1)
        ]:
            optimum = optima[k]
            if not self._is_decided(optimum):
                if not self._touches_data(optimum):
                    course = np.sign(optimum.drift) * self._running(optimum)
                    if len(pursued) == _PURSUED or any(course.any() and (course == each).all() for each in pursued):
                        continue
                    pursued.append(course)
                    optimum = self._pursue(optimum)
                elif failures:
                    continue
            estimate = self._classify_among(optimum, optima)
            if estimate.status != "boundary" and (full := remeasure_wide(self.target, optimum[None])[0]).regular:
                estimate = self._classify(optimum := full)
            if estimate.status == "failed" and (away := self._towards_limit(optimum)):
                estimate = self._classify_among(optimum := away, optima)
            if estimate.status == "ok" and (level := self._level_in(optimum, optima)):
                return estimate.failing(
                    f"the data cannot identify {listing(level)}: very different values give the same {self.objective}. "
                    f"Fix {level[0]}, or give it a prior"
                )
            if estimate.status != "failed":
                return self._with_caveat(estimate, failures)
            failures.append(estimate)
            if not self._is_spike(optimum):
                # Nothing shows the higher value to be degenerate, so only a maximum that fits as well is an answer.
                if (
                    close := optima.regular
                    & (optima.value > optimum.value - _AS_GOOD)
                    & (optima.value < optimum.value - _WORTH_TELLING)
                ).any():
                    return self._beside_limit(optima[close.argmax()], optimum)
                break
        reason, *rest = failures[0].notes
        for tie in heavy_ties(self.model):
            reason += ". " + tie
        return replace(failures[0], notes=(reason, *rest))

    def _classify_among(self, optimum: Optima, optima: Optima) -> Estimate:
        """Classify the optimum. A coordinate on which several equally high ends agree is not at a limit."""
        tied = optima.settled & (np.abs(optima.value - optimum.value) < TIE)
        gaps = np.abs(optima.point[tied] - optimum.point).max(0, initial=0)
        agreed, running = gaps < 0.1 * np.fmin(self.unit, np.abs(optimum.drift)), self._running(optimum)
        if tied.sum() < 3 or not (running & agreed).any() or not (running & ~agreed).any():
            return self._classify(optimum)
        estimate = self._classify(replace(optimum, drift=optimum.drift * ~agreed))
        # They agree too where rounding has stopped them all, and then the limit is not recognised without it.
        return self._classify(optimum) if estimate.status == "failed" else estimate

    def _beside_limit(self, best: Optima, higher: Optima) -> Estimate:
        gap, name = float(higher.value - best.value), self.model.names[self._loosest(higher)]
        note = (
            f"This is the highest true maximum. The {self.objective} is {gap:.2g} log units higher where it has none, "
            f"and {name} is undetermined."
        )
        return estimate_at(self.target, best.point, best.factor, best.value).noting(note)

    def _is_spike(self, optimum: Optima) -> bool:
        """Whether the objective may rise without bound there, as a density closes in on a few values."""
        if self.objective.spiky or self._touches_data(optimum):
            return True
        laws = [each.law for each in self.model.spec.observations]
        levels_off = optimum.settled and self._running(optimum).any()
        shrunk = self.target.coordinates.bounded & (np.abs(optimum.point - self.start) > _RUNNING)
        return not levels_off and any(_can_collapse(law) or (shrunk.any() and _follows_clusters(law)) for law in laws)

    def _towards_limit(self, optimum: Optima) -> Optima | None:
        """Return the optimum as having drifted from the best guess, if that leads to a limit of the family."""
        moved = optimum.point - self.start
        away = replace(optimum, drift=np.where(np.abs(moved) > _FAR * self.unit, moved, 0))
        leads_there = self._declared(self._heading(away, away.drift != 0))
        return away if leads_there and not self._touches_data(optimum) else None

    def _level_in(self, optimum: Optima, optima: Optima) -> list[str]:
        """Return the parameters in which other optima, as high as this one and not strict, lie far from it."""
        tied = optima.settled & ~optima.regular & (np.abs(optima.value - optimum.value) < TIE / 100)
        apart = np.abs(optima.point[tied] - optimum.point) > self.unit
        return [self.model.names[i] for i in np.flatnonzero(apart.sum(0) > 1)]

    def _with_caveat(self, estimate: Estimate, failures: list[Estimate]) -> Estimate:
        if not any((each.loglik or 0) > (estimate.loglik or 0) + _WORTH_TELLING for each in failures):
            return estimate
        note = f"This is the highest true maximum; the {self.objective} is higher only towards a degenerate spike."
        return estimate.noting(note)

    def _running(self, optimum: Optima) -> Array:
        """Mark the coordinates that drifted far. In a curve, whose units are less sure, they must have grown too."""
        far, before = np.abs(optimum.drift) > _RUNNING * self.unit, np.abs(optimum.point - optimum.drift)
        grown = (np.abs(optimum.point) > np.exp(_RUNNING) * before) & (np.abs(optimum.point) > np.abs(self.start))
        return np.where(self.in_curve, grown & (far | (np.abs(self.start) < self.unit)), far)

    def _is_decided(self, optimum: Optima) -> bool:
        # From a start on the plateau of a limit the point may drift back towards the best guess, which means nothing.
        outwards = self._running(optimum) & (np.sign(optimum.drift) == np.sign(optimum.point - self.start))
        return bool(
            optimum.regular
            or not np.isfinite(optimum.value)
            or (optimum.settled and (optimum.blocked or outwards.any()))
        )

    def _pursue(self, optimum: Optima) -> Optima:
        """Continue an undecided optimisation: along its ridge, where that leads towards a limit of the family."""
        walked = np.zeros(len(optimum.point), dtype=bool)
        while not self._is_decided(optimum):
            away = replace(optimum, drift=optimum.point - self.start)
            leading = [self.model.names.index(name) for _, _, name in self._declared(self._heading(away, ~walked))]
            if not leading:
                break
            # A stride on a log scale is the surer one.
            place = max(leading, key=lambda i: (self.target.coordinates.bounded[i], abs(optimum.drift[i])))
            optimum, walked[place] = follow(self.target, optimum, place, float(np.sign(away.drift[place]))), True
        if self.target.proposer.geometric.any() and not self._is_decided(optimum):
            optimum = self._in_logs(optimum)
        if optimum.settled:
            return optimum
        further = optimise_point(self.target, optimum.point, optimum.factor)
        return further if further.regular else replace(further, drift=further.drift + optimum.drift)

    def _in_logs(self, optimum: Optima) -> Optima:
        """Continue with every parameter moving by factors, so that those which run away keep to a straight line."""
        bounded = self.target.coordinates.bounded
        further = optimise_from(
            self.target.proposing(suffices=False, geometric=ALWAYS * ~bounded), optimum.point[None, None], 300
        )[0, 0]
        return further if further.regular or further.value > optimum.value - TIE else optimum

    def _classify(self, optimum: Optima) -> Estimate:
        stopped, running = (
            estimate_at(self.target, optimum.point, optimum.factor, optimum.value),
            self._running(optimum),
        )
        if optimum.regular:
            return stopped
        if not np.isfinite(optimum.value):
            return stopped.failing(
                f"the {self.objective} is zero or undefined at every point tried; check that the data can come from "
                + message("this model and that any 'require' can hold, or give {start}")
            )
        if reason := too_coarse(self.model):
            return stopped.failing(reason)
        if (np.abs(optimum.point[self.target.coordinates.bounded]) > _UNDERFLOW).any():
            return self._out_of_range(optimum) or stopped.failing(self._why_not(optimum))
        if (
            not optimum.settled
            and (np.abs(optimum.point) > _UNDERFLOW / 2).any()
            and (limit := self._out_of_range(optimum))
        ):
            return limit
        if optimum.settled and optimum.blocked and (active := active_edges(self.model, self.target, optimum.point)):
            return self._on_edge(optimum.point, float(optimum.value), active)
        if optimum.settled and running.any():
            return self._maximum_in_tail(optimum) or self._limit(optimum, running)
        # The pursuit has not helped, so this is a non-smooth point, a support boundary, or a rise without bound.
        if not self._touches_data(optimum) and len(optimum.point) <= 30 and (rough := self._non_smooth(optimum)):
            return rough
        if optimum.settled and (flat := self._flat_maximum(optimum, self._loosest(optimum))):
            return flat
        return stopped.failing(self._why_not(optimum))

    def _flat_maximum(self, optimum: Optima, coordinate: int) -> Estimate | None:
        # In a curve, the scale of an error is no guide to which parameter is the flattest.
        doubted = range(len(optimum.point)) if self.in_curve.any() else [coordinate]
        if not all(is_maximum(self.target, optimum, each) for each in doubted):
            return None
        note = f"The {self.objective} is very flat at its maximum, so profile intervals are safer than Wald errors."
        axes = remeasured_axes(self.target.kernel, optimum)
        axes = axes if np.isfinite(axes).all() else optimum.factor
        return estimate_at(self.target, optimum.point, axes, optimum.value).noting(note)

    def _maximum_in_tail(self, optimum: Optima) -> Estimate | None:
        """Return a truncated distribution's maximum, if one is so far out and flat that it looks like a limit."""
        moved = np.abs(optimum.point - self.start)
        far = np.flatnonzero(self.target.coordinates.bounded & (moved > _RUNNING))
        if not far.size or not any(isinstance(each.law, Truncated) for each in self.model.spec.observations):
            return None
        # A stride in the coordinate that has moved least goes furthest along the ridge.
        return self._flat_maximum(optimum, int(far[moved[far].argmin()]))

    def _out_of_range(self, optimum: Optima) -> Estimate | None:
        """Return the limit in a truncated distribution's tail, if a scale left the range of doubles on the way."""
        away = replace(optimum, drift=optimum.point - self.start)
        # A logarithm that is still known to a fraction has come to rest.
        known = (np.hypot.reduce(optimum.factor, axis=1) < 0.5) & (np.abs(away.drift) < _UNDERFLOW / 20)
        declared = {name for _, _, name in self._declared(self._heading(away, self._running(away)))}
        running = self._running(away) & ~(
            known & self.target.coordinates.bounded & ~np.isin(self.model.names, list(declared))
        )
        if not any(limit.in_tail for _, limit, _ in self._declared(self._heading(away, running))):
            return None
        note = f"Floating point ends short of the limit, so the {self.objective} is a little low."
        return self._limit(away, running).noting(note)

    def _touches_data(self, optimum: Optima) -> bool:
        """Whether an end of the support that moves with the parameters has all but reached a value."""
        if not self.moving_ends or self.model.spec.requirements:
            return False
        sample = self.model.sample(self.model.spec.observations[0])
        ends = self.model.evaluate(self.moving_ends, self.target.coordinates.natural(optimum.point[None, None]))
        near = 1e-3 * sample.spread[0] / sample.n[0]
        return any((np.abs(sample.values - end[0]) < near).any() for end in ends)

    def _heading(self, optimum: Optima, running: Array) -> dict[str, float]:
        """Return the end of its range that each `running` parameter moves towards, the fastest first."""
        lower, upper = (end[0, 0] for end in self.target.coordinates.ends(optimum.point[None, None]))
        order = np.argsort(-np.abs(optimum.drift / self.unit))
        return {self.model.names[i]: float((upper if optimum.drift[i] > 0 else lower)[i]) for i in order if running[i]}

    def _declared(self, heading: dict[str, float]) -> list[tuple[str, Limit, str]]:
        """List the families' limits in that direction, each with its family and the fastest parameter."""
        found, names = [], list(heading)
        for law, limit in (pair for each in self.model.spec.observations for pair in limits_of(each.law)):
            expr = next(expr for argument, expr in law.slots() if argument.name == limit.argument)
            inside = list(map(self.model.spec.name_of, leaves([expr], SYMBOL)))
            ends = [heading.get(name) for name in inside]
            if not expr.axis and (limit.value in ends if expr.op is SYMBOL else None not in ends and ends):
                found.append((law.name, limit, min(inside, key=names.index)))
        return found

    def _limit(self, optimum: Optima, running: Array) -> Estimate:
        heading = self._heading(optimum, running)
        # A log scale is held first, since the others then follow it in the straightest line.
        order = np.lexsort((-np.abs(optimum.drift), ~self.target.coordinates.bounded))
        factor, blank = limiting_axes(self.target, optimum.point, optimum.factor, order[running[order]])
        estimate = estimate_at(self.target, optimum.point, factor, optimum.value)
        declared = self._declared(heading)
        if not declared and not np.isfinite(list(heading.values())).all():
            return estimate.failing(self._no_maximum(heading, "keeps rising"))
        heading = {name: heading[name] for name in self.model.names if name in heading}
        where = listing(f"{name} at {end_text(end)}" for name, end in heading.items())
        if declared:
            note = f"The best fit is a limit, with {where}: {declared[0][0]} is {declared[0][1].family} here."
            observations = self.model.spec.observations
            if declared[0][1].in_tail and any(each.population != each.law for each in observations):
                note += " All its mass is then outside them, so queries, which drop bounds from a column, mean nothing."
        elif self._touches_data(optimum):
            note = f"The best fit has {where}, where the support just holds the data, so no Wald error applies."
        else:
            note = f"The best fit is a limit, with {where}, the end of the range."
        return estimate.on_boundary(note, blank, heading)

    def _no_maximum(self, heading: dict[str, float], verb: str) -> str:
        first, spec = next(iter(heading)), self.model.spec
        where = listing(f"{name} goes to {end_text(end)}" for name, end in heading.items())
        advice = f"Fix {first}, or give it a prior"
        if any(each.law.discrete for each in spec.observations) and not spec.structure.is_plain:
            advice = f"The outcomes are separated by what {first} multiplies; remove that term, or give {first} a prior"
        elif any(hides_spread(self.model, each.response) for each in spec.observations):
            advice = f"The pattern of censoring leaves {first} open, as when no unit outlasts the failures. {advice}"
        return f"no estimate exists: the {self.objective} {verb} as {where}. {advice}"

    def _loosest(self, optimum: Optima) -> int:
        """Return the coordinate that is least well known. The spread of a regression's errors is never the cause."""
        unit = np.where(self.in_curve & (optimum.point != 0), np.fmin(np.abs(optimum.point), self.unit), self.unit)
        errors, structure = np.hypot.reduce(optimum.factor, axis=1) / unit, self.model.structure
        scales = [each.law.in_role("scale", ZERO) for each in structure.observations if not structure.is_plain]
        errors[self.model.places_of(each for each in scales if each in self.model.slices)] = 0
        return int(errors.argmax())

    def _still_rising(self, optimum: Optima) -> Array:
        """Mark the coordinates in which the objective is flat, or does not fall with a further unit of their drift."""
        further = optimum.point + np.diag(np.sign(optimum.drift) * self.unit)
        rises = self.target.log_density(further[None])[0] > optimum.value - _WORTH_TELLING
        return np.asarray(rises | (np.hypot.reduce(optimum.factor, axis=1) > self.unit / 2))

    def _why_not(self, optimum: Optima) -> str:
        moved = np.where(self.target.coordinates.bounded, optimum.point - self.start, optimum.drift)
        optimum = replace(optimum, drift=moved)
        far = (np.abs(optimum.drift) > _FAR * self.unit) & self._running(optimum)
        far &= self._still_rising(optimum) | bool(self._declared(self._heading(optimum, far)))
        if self._touches_data(optimum):
            spec = self.model.spec
            bare = [spec.name_of(end) for end in self.moving_ends if end.op is SYMBOL]
            spaced = spec.structure.is_plain and not spec.observations[0].response.censored
            can_space = spaced and "spacings" not in self.objective.name
            return (
                f"no estimate exists: the {self.objective} has no interior maximum, and is unbounded or greatest where "
                f"{bare[0] if bare else 'an end of the support'} meets the data. Fix {bare[0] if bare else 'the shape'}"
                + (message(", or use {method}", method="spacings") if can_space else ", or give it a prior")
            )
        if far.any():
            heading = self._heading(optimum, far)
            for name, limit, _ in self._declared(heading):
                return (
                    f"no maximum could be verified: the {self.objective} creeps upwards as {limit.argument} goes to "
                    f"{end_text(limit.value)}, where {name} becomes {limit.family}. Fit that instead"
                )
            return self._no_maximum(heading, "keeps rising" if self.moving_ends else "rises without limit")
        loosest = self.model.names[place := self._loosest(optimum)]
        if (drift := self._beyond_the_usual(optimum, place)).any():
            return self._no_maximum(self._heading(replace(optimum, drift=drift), drift != 0), "levels off")
        reason = f"no maximum could be verified: the {self.objective} is flat or irregular, most of all in {loosest}. "
        return reason + message("Fix {}, give it a prior, or give {start}", loosest)

    def _beyond_the_usual(self, optimum: Optima, place: int) -> Array:
        """Return how far a curve's parameter lies from its usual values, if it is vast and the objective flat in it."""
        drift, x = np.zeros(len(optimum.point)), optimum.point[place]
        if not (self.target.proposer.geometric.any() and self.target.proposer.explore):
            return drift
        drawn = self.target.proposer.explored(64)
        if self.target.log_density(drawn).max() < optimum.value - _WORTH_TELLING:
            usual, error = (
                np.median(drawn[0, :, place]),
                np.hypot.reduce(optimum.factor[place]),
            )
            if self.target.coordinates.bounded[place]:
                drift[place] = (x - usual) * (error > 1 and abs(x - usual) > _RUNNING)
            else:
                drift[place] = x * (error > abs(x) > np.exp(_FAR) * abs(usual))
        return drift

    def _non_smooth(self, optimum: Optima) -> Estimate | None:
        """Return the maximum at a non-smooth point or on the edge of a `require`, if there is one."""
        point, value = polish(self.target, optimum.point)
        if active := active_edges(self.model, self.target, point):
            return self._on_edge(point, value, active)
        factor, measured = broad_factor(self.target, point)
        falls = value - self.target.log_density((point + np.concatenate([factor.T, -factor.T]))[None])
        # Over one standard error a quadratic falls by a half on every side: a plateau by far less, a spike by far more.
        if not ((measured or _has_kinks(self.model.structure)) and ((falls > 0.02) & (falls < 3)).all()):
            return None
        note = f"The {self.objective} is not quadratic at its maximum, so the errors rest on its mean curvature."
        return estimate_at(self.target, point, factor, value).noting(note)

    def _on_edge(self, point: Array, value: float, active: dict[str, Array]) -> Estimate:
        """Return the estimate on an edge. Parameters that no requirement pins have their errors given the others."""
        held = np.any(list(active.values()), axis=0)
        axes, strict = axes_beside(self.target, point, np.diag(self.target.proposer.spread[0]), held)
        held |= not (strict and all(each.sum() == 1 for each in active.values()))
        pinned = "" if held.all() else " to " + listing(self.model.names[i] for i in np.flatnonzero(held))
        note = f"The best fit lies on {listing(active)}, so standard errors do not apply{pinned}."
        return estimate_at(self.target, point, axes, value).on_boundary(note, held, {})


def _ends(law: Law) -> tuple[Expr, ...]:
    """Return the ends of the support, and each bound of truncation by itself: the data may reach a fixed one."""
    if isinstance(law, ZeroInflated):
        return _ends(law.law)
    return (law.lower, law.upper, *_ends(law.law)) if isinstance(law, Truncated) else law.support()


def _has_kinks(structure: Structure) -> bool:
    """Whether a row's term may change its slope abruptly. Secants across many such points need not settle."""
    terms = ordered([each.law.log_density(each.response.value) for each in structure.observations])
    return any(part.op in (absolute, maximum, minimum, less, less_equal) and part.varying for part in terms)


def _can_collapse(law: Law) -> bool:
    """Whether the density can narrow on some rows while it stays wide for the others."""
    law = getattr(law, "law", law)
    has_own_scales = law.in_role("location", ZERO).varying and law.in_role("scale", ZERO).axis
    return isinstance(law, Mixture) or not law.slots() or bool(has_own_scales)


def _follows_clusters(law: Law) -> bool:
    """Whether the family has a shape besides, with which its tails can hold the rows that a narrow peak leaves."""
    return sum(expr.varying for _, expr in law.slots()) > 2 or getattr(law, "follows_clusters", False)
