"""Classify a highest point that is no smooth maximum: a limit, a non-smooth point, a boundary, or an endless rise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, Expr, absolute, leaves, less, less_equal, maximum, minimum, ordered
from thetahat.arrays import Array
from thetahat.errors import end_text, listing
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.optimum.course import FAR, RUNNING, WORTH_TELLING, Course
from thetahat.estimators.optimum.limiting import axes_beside, limiting_axes
from thetahat.estimators.optimum.margins import active_edges
from thetahat.estimators.optimum.reasons import no_maximum, undefined_everywhere, why_not
from thetahat.families.wrappers import Truncated, limits_of
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import heavy_ties, point_mass, singular_covariance, too_coarse
from thetahat.model.latent.points import Distances
from thetahat.optimize.descents import optimise_from, optimise_point, remeasure_wide
from thetahat.optimize.newton import Optima, remeasured_axes
from thetahat.optimize.ridge import follow, is_maximum
from thetahat.optimize.rough import broad_factor, polish
from thetahat.target.base import ALWAYS, Target

_SPURIOUS = 3e3  # A judgement: this many units from the guess, a truncated distribution's maximum is only rounding.
# exp overflows at 709, so near this on a log scale floating point stops an optimiser, and not the objective.
_UNDERFLOW = 600
_TO_THE_END = 8.0  # On a log scale: a variance is then a ten-millionth of what it was.
TIE = 1e-6  # Heights this close are equal: a hundred times the optimiser's tolerance.
_AS_GOOD = 1.92  # A maximum within this of the supremum lies in every 95% profile interval.
# How many undecided optimisations, the highest first and each in its own direction, get the expensive ridge walk.
_PURSUED = 2
_MOST_POLISHED = 30  # In more dimensions a simplex is too slow.


def on_natural_scale(target: Target, points: Array, factors: Array) -> tuple[Array, Array]:
    """Return the parameters and their covariance, from each series' point and axes in the coordinates."""
    with np.errstate(all="ignore"):
        axes = target.coordinates.natural_steps(points, factors)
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
        is_far = np.abs(moved) > _SPURIOUS * target.proposer.unit[:, None]
        # A factor of a positive argument moves on a log scale, where thousands of times its guess is no distance.
        signed = leaves([expr for argument, expr in law.slots() if argument.lower != 0], SYMBOL)
        is_far &= np.isin(target.names, [*map(model.spec.name_of, signed)]) | target.coordinates.bounded
        far = optima.regular & is_far.any(2)
    else:
        far = optima.regular & (np.abs(moved[..., target.coordinates.bounded]) > FAR).any(2)
        optima = replace(optima, settled=optima.settled & ~far)
    return replace(optima, regular=optima.regular & ~far, drift=np.where(far[:, :, None], moved, optima.drift))


class ConvergenceCheck(Course):
    """Classifies the local optimisations of one series, and takes the undecided ones further."""

    def best(self, optima: Optima) -> Estimate:
        """Return the highest optimum that is an estimate. One that rises without bound does not beat a true maximum."""
        failures: list[Estimate] = []
        pursued: list[Array] = []
        order = np.argsort(-(optima.value + TIE * optima.regular), kind="stable")
        for k in order[: max(np.isfinite(optima.value).sum(), 1)]:
            optimum = optima[k]
            if not self.is_decided(optimum):
                if not self.touches_data(optimum):
                    course = np.sign(optimum.drift) * self.running(optimum)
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
                return self._with_caveat(estimate, failures, optima[order[0]])
            failures.append(estimate)
            if not self.is_spike(optimum):
                # Nothing shows the higher value to be degenerate, so only a maximum that fits as well is an answer.
                gaps = optimum.value - optima.value
                close = optima.regular & (gaps > WORTH_TELLING) & (gaps < _AS_GOOD)
                if close.any() and not self.model.spec.observations[0].law.keeps_highest:
                    return self._beside_limit(optima[close.argmax()], optimum)
                break
        reason, *rest = failures[0].notes
        if self.model.spec.observations[0].law.keeps_highest and np.isfinite(optima.value[order[0]]):
            return self._highest_found(optima[order[0]], reason)
        for tie in heavy_ties(self.model):
            reason += ". " + tie
        return replace(failures[0], notes=(singular_covariance(self.model) or reason, *rest))

    def _highest_found(self, optimum: Optima, reason: str) -> Estimate:
        found = estimate_at(self.target, optimum.point, optimum.factor, optimum.value)
        note = "These values are only the highest point found, and have no standard errors, because " + reason + "."
        return found.on_boundary(note, np.ones(len(found.point), bool), {})

    def _classify_among(self, optimum: Optima, optima: Optima) -> Estimate:
        """Classify the optimum. A coordinate on which several equally high ends agree is not at a limit."""
        tied = optima.settled & (np.abs(optima.value - optimum.value) < TIE)
        gaps = np.abs(optima.point[tied] - optimum.point).max(0, initial=0)
        agreed, running = gaps < 0.1 * np.fmin(self.unit, np.abs(optimum.drift)), self.running(optimum)
        if tied.sum() < 3 or not (running & agreed).any() or not (running & ~agreed).any():
            return self._classify(optimum)
        estimate = self._classify(replace(optimum, drift=optimum.drift * ~agreed))
        # They agree too where rounding has stopped them all, and then the limit is not recognised without it.
        return self._classify(optimum) if estimate.status == "failed" else estimate

    def _beside_limit(self, best: Optima, higher: Optima) -> Estimate:
        gap, name = float(higher.value - best.value), self.model.names[self.loosest(higher)]
        note = (
            f"This is the highest true maximum. The {self.objective} is {gap:.2g} log units higher where it has none, "
            f"and {name} is undetermined."
        )
        return estimate_at(self.target, best.point, best.factor, best.value).noting(note)

    def _towards_limit(self, optimum: Optima) -> Optima | None:
        """Return the optimum as having drifted from the best guess, if that leads to a limit or onto a plateau."""
        moved = optimum.point - self.start
        away = replace(optimum, drift=np.where(np.abs(moved) > FAR * self.unit, moved, 0))
        far = away.drift != 0
        # A start that was drawn on the plateau has had no need to drift.
        level = self.target.coordinates.bounded & (np.hypot.reduce(optimum.factor, axis=1) > FAR)
        leads_there = self.declared(self.heading(away, far)) or (optimum.settled and far.any() and level[far].all())
        return away if leads_there and not self.touches_data(optimum) else None

    def _level_in(self, optimum: Optima, optima: Optima) -> list[str]:
        """Return the parameters in which other optima, as high as this one and not strict, lie far from it."""
        tied = optima.settled & ~optima.regular & (np.abs(optima.value - optimum.value) < TIE / 100)
        apart = np.abs(optima.point[tied] - optimum.point) > self.unit
        return [self.model.names[i] for i in np.flatnonzero(apart.sum(0) > 1)]

    def _with_caveat(self, estimate: Estimate, failures: list[Estimate], highest: Optima) -> Estimate:
        if not any((each.loglik or 0) > (estimate.loglik or 0) + WORTH_TELLING for each in failures):
            return estimate
        if rows := point_mass(self.model):
            shrunk = self.model.names[((self.start - highest.point) * self.target.coordinates.bounded).argmax()]
            return failures[0].failing(
                f"no estimate exists: a component collapses onto {rows}, so the {self.objective} rises without limit "
                f"as {shrunk} shrinks. Model those rows apart, or give {shrunk} a prior that keeps it from zero"
            )
        note = f"This is the highest true maximum; the {self.objective} is higher only towards a degenerate spike."
        return estimate.noting(note)

    def _pursue(self, optimum: Optima) -> Optima:
        """Continue an undecided optimisation: along its ridge, where that leads towards a limit of the family."""
        walked = np.zeros(len(optimum.point), dtype=bool)
        while not self.is_decided(optimum):
            away = replace(optimum, drift=optimum.point - self.start)
            leading = [self.model.names.index(name) for _, _, name in self.declared(self.heading(away, ~walked))]
            if not leading:
                break
            # A stride on a log scale is the surer one.
            place = max(leading, key=lambda i: (self.target.coordinates.bounded[i], abs(optimum.drift[i])))
            optimum, walked[place] = follow(self.target, optimum, place, float(np.sign(away.drift[place]))), True
        if self.target.proposer.geometric.any() and not self.is_decided(optimum):
            optimum = self._in_logs(optimum)
        if optimum.settled:
            return optimum
        further = optimise_point(self.target, optimum.point, optimum.factor)
        return further if further.regular else replace(further, drift=further.drift + optimum.drift)

    def _in_logs(self, optimum: Optima) -> Optima:
        """Continue with every parameter moving by factors, so that those which run away keep to a straight line."""
        in_logs = self.target.doubted(geometric=ALWAYS * ~self.target.coordinates.bounded)
        further = optimise_from(in_logs, optimum.point[None, None], 300)[0, 0]
        return further if further.regular or further.value > optimum.value - TIE else optimum

    def _classify(self, optimum: Optima) -> Estimate:
        stopped = estimate_at(self.target, optimum.point, optimum.factor, optimum.value)
        running = self.running(optimum)
        if optimum.regular:
            return stopped
        if not np.isfinite(optimum.value):
            return stopped.failing(undefined_everywhere(self))
        if reason := too_coarse(self.model):
            return stopped.failing(reason)
        if (np.abs(optimum.point[self.target.coordinates.bounded]) > _UNDERFLOW).any():
            return self._out_of_range(optimum) or stopped.failing(why_not(self, optimum))
        # A gradient squares a scale, and so overflows at half the distance.
        is_extreme = not optimum.settled and (np.abs(optimum.point) > _UNDERFLOW / 2).any()
        if is_extreme and (limit := self._out_of_range(optimum)):
            return limit
        if optimum.settled and optimum.blocked and (active := active_edges(self.model, self.target, optimum.point)):
            return self._on_edge(optimum.point, float(optimum.value), active)
        if optimum.settled and running.any():
            # An optimisation may come a long way and then stop at a kink, which looks like a drift for no gain.
            rough = self._non_smooth(optimum) if self._may_be_kink(optimum, running) else None
            return rough or self._maximum_in_tail(optimum) or self._limit(optimum, running)
        # The pursuit has not helped, so this is a non-smooth point, a support boundary, or a rise without bound.
        if rough := self._non_smooth(optimum):
            return rough
        if optimum.settled and (flat := self._flat_maximum(optimum, self.loosest(optimum))):
            return flat
        if optimum.settled and (end := self._as_high_at_an_end(optimum)):
            return self._limit(end, end.drift != 0)
        return stopped.failing(why_not(self, optimum))

    def _as_high_at_an_end(self, optimum: Optima) -> Optima | None:
        """Return the limit at the low end of the loosest coordinate, if a maximum too faint to verify is no higher."""
        drift = (
            -_TO_THE_END * (np.arange(len(optimum.point)) == self.loosest(optimum)) * self.target.coordinates.bounded
        )
        value = self.target.log_density((point := optimum.point + drift)[None, None])[0, 0]
        is_as_high = drift.any() and abs(value - optimum.value) < WORTH_TELLING
        return replace(optimum, point=point, value=value, drift=drift) if is_as_high else None

    def _may_be_kink(self, optimum: Optima, running: Array) -> bool:
        """Whether a formula has kinks, no family has a limit that way, and to run as far again makes the fit worse."""
        if not _has_kinks(self.model.structure.arguments) or self.declared(self.heading(optimum, running)):
            return False
        further = optimum.point + optimum.drift * running
        return not self.target.log_density(further[None, None]).item() > optimum.value - WORTH_TELLING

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
        far = np.flatnonzero(self.target.coordinates.bounded & (moved > RUNNING))
        if not far.size or not any(isinstance(each.law, Truncated) for each in self.model.spec.observations):
            return None
        # A stride in the coordinate that has moved least goes furthest along the ridge.
        return self._flat_maximum(optimum, int(far[moved[far].argmin()]))

    def _out_of_range(self, optimum: Optima) -> Estimate | None:
        """Return the limit in a truncated distribution's tail, if a scale left the range of doubles on the way."""
        away = replace(optimum, drift=optimum.point - self.start)
        # A logarithm that is still known to a fraction has come to rest.
        known = (np.hypot.reduce(optimum.factor, axis=1) < 0.5) & (np.abs(away.drift) < _UNDERFLOW / 20)
        declared = [name for _, _, name in self.declared(self.heading(away, self.running(away)))]
        resting = known & self.target.coordinates.bounded & ~np.isin(self.model.names, declared)
        running = self.running(away) & ~resting
        if not any(limit.in_tail for _, limit, _ in self.declared(self.heading(away, running))):
            return None
        note = f"Floating point ends short of the limit, so the {self.objective} is a little low."
        return self._limit(away, running).noting(note)

    def _limit(self, optimum: Optima, running: Array) -> Estimate:
        heading = self.heading(optimum, running)
        # A log scale is held first, since the others then follow it in the straightest line.
        order = np.lexsort((-np.abs(optimum.drift), ~self.target.coordinates.bounded))
        factor, blank = limiting_axes(self.target, optimum.point, optimum.factor, order[running[order]])
        estimate = estimate_at(self.target, optimum.point, factor, optimum.value)
        declared = self.declared(heading)
        # A Gaussian process with an infinite length is constant along that input.
        own = (x for each in self.model.spec.inputs if isinstance(each, Distances) for x in each.lengths)
        lengths = {self.model.spec.name_of(each) for each in own if each in self.model.slices}
        if not declared and not np.isfinite([end for name, end in heading.items() if name not in lengths]).all():
            return estimate.failing(no_maximum(self, heading, "keeps rising"))
        heading = {name: heading[name] for name in self.model.names if name in heading}
        where = listing(f"{name} at {end_text(end)}" for name, end in heading.items())
        if declared:
            note = f"The best fit is a limit, with {where}: {declared[0][0]} is {declared[0][1].family} here."
            note = f"{note} {declared[0][1].advice}".strip()
            observations = self.model.spec.observations
            if declared[0][1].in_tail and any(each.population != each.law for each in observations):
                note += " All its mass is then outside them, so queries, which drop bounds from a column, mean nothing."
        elif self.touches_data(optimum):
            note = f"The best fit has {where}, where the support just holds the data, so no Wald error applies."
        else:
            note = f"The best fit is a limit, with {where}, the end of the range."
        # At the limit itself, such a distribution may not exist, or may lose a value by rounding.
        return estimate.on_boundary(note, blank, {} if self.model.spec.observations[0].law.keeps_highest else heading)

    def _non_smooth(self, optimum: Optima) -> Estimate | None:
        """Return the maximum at a non-smooth point or on the edge of a `require`, if there is one."""
        if self.touches_data(optimum) or len(optimum.point) > _MOST_POLISHED:
            return None
        point, value = polish(self.target, optimum.point)
        if active := active_edges(self.model, self.target, point):
            return self._on_edge(point, value, active)
        factor, measured = broad_factor(self.target, point)
        falls = value - self.target.log_density((point + np.concatenate([factor.T, -factor.T]))[None])
        terms = [each.law.log_density(each.response.value) for each in self.model.structure.observations]
        # Over one standard error a quadratic falls by a half on every side: a plateau by far less, a spike by far more.
        if not ((measured or _has_kinks(terms)) and ((falls > 0.02) & (falls < 3)).all()):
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


def _has_kinks(exprs: Sequence[Expr]) -> bool:
    """Whether any may change its slope abruptly. Secants across many such points need not settle."""
    return any(part.op in (absolute, maximum, minimum, less, less_equal) and part.varying for part in ordered(exprs))
