"""Short chains, which do for the mass what a local optimisation does for the height."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.base import Plan
from thetahat.samplers.basins.cloud import Cloud, form_for
from thetahat.samplers.nuts.sampler import run_pilot
from thetahat.target.base import Posterior


def pilot(target: Posterior, plan: Plan, start: Array, held: Array | None = None, release: bool = True) -> Cloud | None:
    """Run one chain from these parameters, if they are possible. Any that are `held` wait for the rest to settle."""
    form = form_for(target, start[None])
    point = form.coordinates.unconstrained(start[None, None])
    if not np.isfinite(form.log_density(point)).all():
        return None
    if held is None or not held.any():
        return Cloud.of(target, form.coordinates.natural(run_pilot(form, plan, point[0, 0])[None])[0])
    draws = form.coordinates.natural(run_pilot(form, plan, point[0, 0], held)[None])[0]
    return pilot(target, plan.branch(0), draws[-1]) if release else Cloud.of(target, draws)


def _far_apart(points: Array) -> Iterator[int]:
    """Yield each time the point farthest from the first and from those before, by rank in each coordinate."""
    ranks, nearest, latest = points.argsort(0).argsort(0), np.full(len(points), np.inf), 0
    while True:
        nearest = np.minimum(nearest, np.square(ranks - ranks[latest]).sum(1))
        yield (latest := int(nearest.argmax()))


def random_starts(target: Posterior, rng: np.random.Generator) -> Iterator[Array]:
    """Yield parameters that spread over the priors. The effects are in turn as guessed, reversed, and drawn afresh."""
    start, coordinates, outer = target.proposer.starts[0, 0], target.coordinates, target.levels < 0
    points = np.where(outer, target.proposer.explored(256)[0], start)
    points = np.vstack([start, points[np.isfinite(target.log_density(points[None])[0])]])
    for turn, place in zip(count(), _far_apart(points[:, outer]), strict=False):
        point = points[place].copy()
        # The other sign of a loading fits only with its effects reversed.
        for part in coordinates.slices if turn % 3 == 1 else ():
            point[part] = np.where(outer[part], point[part], 2 * point[part].mean() - point[part])
        parameters = coordinates.natural(point[None, None])[0]
        yield (
            target.hierarchy.scattered(target, parameters, rng) if target.hierarchy and turn % 3 == 2 else parameters
        )[0]
