"""Which climbs a model needs before its highest peak can be trusted.

A plain sample from one family gets one climb if the family vouches for its start, the family's own rival starts if it
is large, and a short search if it is small. Any other model gets the general search.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from thetahat.algebra.expr import SYMBOL
from thetahat.arrays import Array
from thetahat.families.base import Family
from thetahat.model.bound import Model
from thetahat.optimize.newton import Optima
from thetahat.optimize.search import find_optima, optimise_from, optimise_once, resume, search
from thetahat.target.base import Target

# One family's likelihood has rival maxima mostly in small samples.
_SMALL_SAMPLE, _TINY_SAMPLE = 200, 30
_SHORT_CLIMB, _FIRST_LOOK = 60, 12


class RestartPolicy:
    """For a family, unsettled climbs are left for the judge to finish."""

    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        self.family = None if target.proposer.spiky or target.proposer.starts.shape[1] > 1 else model.structure.family

    def single(self, iterations: int = _SHORT_CLIMB) -> Optima:
        if self.family:
            return optimise_once(self.target, iterations)
        return optimise_from(self.target, self.target.proposer.starts[:, :1], iterations)

    def first(self) -> Optima:
        """Enough, if the highest of them ends at a smooth maximum."""
        if self.family is None:
            return search(self.target) if self.target.proposer.spiky else find_optima(self._with_declared_starts())
        trusted = self.target.proposer.suffices or (self.family.trusted_start and self.model.rows > _TINY_SAMPLE)
        # A climb that is slow on the way to a limit is on a bent ridge, which the judge follows in far fewer steps.
        iterations = 2 * _FIRST_LOOK if self.family.limits else _SHORT_CLIMB
        return (None if trusted else self._rivals()) or self.single(iterations)

    def widening(self, first: Optima) -> Iterator[Optima]:
        """Ever more climbs, for one series whose `first` were not enough."""
        if first.value.shape[1] == 1:
            if first.settled.all() and self._has_no_rival():
                yield first
            first = (self._rivals() if self.family else search(self.target)) or first
        yield first
        if self.family and self.model.sizes[0] > _SMALL_SAMPLE:
            yield first.beside(search(self.target, 2, patient=False))

    def _has_no_rival(self) -> bool:
        """Whether even a limit or a kink is the one maximum. An end that a shape moves has a spike of its own."""
        if self.family is None or not self.target.proposer.suffices or self.family.follows_clusters:
            return False
        return all(end.op is SYMBOL or not end.varying for end in self.family.support())

    def _rivals(self) -> Optima | None:
        """None if no start is worth a climb but the best guess."""
        target, sizes = self._with_declared_starts(), self.model.sizes
        if sizes.min() <= _SMALL_SAMPLE:
            return search(target, 12, patient=False)
        if (starts := target.proposer.starts).shape[1] > 1:
            values = target.log_density(starts)
            # The starts take censored values for exact ones, so they may then be further from their peaks.
            rough = self.model.spec.observations[0].response.censored
            reach = Family.rival_reach if rough or self.family is None else self.family.rival_reach
            starts = starts[:, ~(values < values[:, :1] - reach * sizes[:, None]).all(0)]
        if starts.shape[1] == 1:
            return None
        optima = optimise_from(target, starts, _FIRST_LOOK)
        # The best guess crawls only on a ridge to a limit, and a rival that began at that limit has then beaten it.
        beaten = (optima.settled & (optima.value > optima.value[:, :1])).any(1, keepdims=True)
        resume(target, optima, (np.arange(starts.shape[1]) > 0) | ~beaten, 2 * _FIRST_LOOK)
        return optima

    def _with_declared_starts(self) -> Target:
        """The starts that the law itself offers, for those of its arguments that are parameters."""
        model, target, observation = self.model, self.target, self.model.spec.observations[0]
        slots = [expr for _, expr in observation.law.slots()]
        if len(target.names) != len(model.names) or not set(slots) >= set(model.slices):
            return target
        starts: list[Array] = [target.proposer.starts]
        with np.errstate(all="ignore"):
            for values in observation.law.restart_guesses(model.sample(observation)):
                given = dict(zip(slots, values, strict=True))
                natural = np.stack([np.broadcast_to(given[each], model.series) for each in model.slices], axis=1)
                start = target.coordinates.unconstrained(natural[:, None].astype(float))
                starts.append(np.where(np.isfinite(start), start, target.proposer.starts[:, :1]))
        return target.proposing(starts=np.concatenate(starts, axis=1))
