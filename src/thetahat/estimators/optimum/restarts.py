"""Which local optimisations a model needs before the highest optimum can be trusted.

A plain sample from one family gets one if the family vouches for its start, the family's own restarts if the sample
is large, and a short search if it is small. Any other model gets the general search.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from thetahat.algebra.expr import SYMBOL
from thetahat.arrays import Array
from thetahat.families.base import Family
from thetahat.model.bound import Model
from thetahat.optimize.newton import Optima, joined
from thetahat.optimize.search import find_optima, optimise_from, optimise_once, resume, search
from thetahat.target.base import Target

# One family's likelihood has several maxima mostly in small samples. studies/sweep.py checks the whole policy.
_SMALL_SAMPLE, _TINY_SAMPLE = 200, 30
_ITERATIONS, _FIRST_LOOK = 60, 12  # Judgements: more steps mostly crawl along a ridge, which a walk follows faster.


class RestartPolicy:
    """Chooses the starts for a target. For a family, it leaves unsettled optimisations to the convergence check."""

    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        self.family = None if target.proposer.spiky or target.proposer.starts.shape[1] > 1 else model.structure.family

    def single(self, iterations: int = _ITERATIONS) -> Optima:
        if self.family:
            return optimise_once(self.target, iterations)
        return optimise_from(self.target, self.target.proposer.starts[:, :1], iterations)

    def first(self) -> Optima:
        """Optimise from the cheapest set of starts that is enough if the highest ends at a smooth maximum."""
        if self.family is None:
            return search(self.target) if self.target.proposer.spiky else find_optima(self._with_declared_starts())
        trusted = self.target.proposer.suffices or (self.family.trusted_start and self.model.rows > _TINY_SAMPLE)
        # Slow progress towards a limit means a curved ridge, which the convergence check follows in far fewer steps.
        iterations = 2 * _FIRST_LOOK if self.family.limits else _ITERATIONS
        return (None if trusted else self._restarted()) or self.single(iterations)

    def widening(self, first: Optima) -> Iterator[Optima]:
        """Yield ever larger sets of optima, for one series whose `first` were not enough."""
        if first.value.shape[1] == 1:
            if first.settled.all() and self._has_one_maximum():
                yield first
            first = (self._restarted() if self.family else search(self.target)) or first
        yield first
        if self.family and self.model.sizes[0] > _SMALL_SAMPLE:
            yield joined([first, search(self.target, 2, patient=False)])

    def _has_one_maximum(self) -> bool:
        """Whether even an irregular maximum is the only one. An end that a shape moves has a spike of its own."""
        if self.family is None or not self.target.proposer.suffices or self.family.follows_clusters:
            return False
        return all(end.op is SYMBOL or not end.varying for end in self.family.support())

    def _restarted(self) -> Optima | None:
        """Optimise from a family's restarts too, or return None if none of them is worth it."""
        target, sizes = self._with_declared_starts(), self.model.sizes
        if sizes.min() <= _SMALL_SAMPLE:
            return search(target, 12, patient=False)
        if (starts := target.proposer.starts).shape[1] > 1:
            values = target.log_density(starts)
            # The starts take censored values for exact ones, so they may then be further from their optima.
            rough = self.model.spec.observations[0].response.censored
            reach = Family.rival_reach if rough or self.family is None else self.family.rival_reach
            starts = starts[:, ~(values < values[:, :1] - reach * sizes[:, None]).all(0)]
        if starts.shape[1] == 1:
            return None
        optima = optimise_from(target, starts, _FIRST_LOOK)
        # The best guess crawls only on a ridge to a limit, and a restart that began at that limit has then beaten it.
        beaten = (optima.settled & (optima.value > optima.value[:, :1])).any(1, keepdims=True)
        resume(target, optima, (np.arange(starts.shape[1]) > 0) | ~beaten, 2 * _FIRST_LOOK)
        return optima

    def _with_declared_starts(self) -> Target:
        """Return the target with the starts that the distribution declares, if its arguments are the parameters."""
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
