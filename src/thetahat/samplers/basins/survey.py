"""Run pilot chains until they find nothing new, and sort their ends into basins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeGuard

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.samplers import nuts
from thetahat.samplers.base import Plan
from thetahat.samplers.basins.basin import Basin
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.basins.evidence import rough_mass
from thetahat.samplers.basins.pilots import pilot, random_starts
from thetahat.samplers.basins.scans import peaks
from thetahat.samplers.modes import NEGLIGIBLE
from thetahat.samplers.nuts.sampler import gradient_budget
from thetahat.target.base import Posterior

# These are judgements, which trade time against a missed mode. Pilots stop once so many in a row have found nothing
# new: as many as the gradient budget allows, within these limits.
_FEWEST, _MOST, _GRADIENTS_A_PILOT, _MOST_IN_ALL = 3, 9, 10_000, 48
# Long enough for chains to leave a basin that only looked separate. Each stretch of them is placed by itself.
_CONFIRMING_DRAWS, _STRETCH = 250, 50
_CHANCES, _FOLLOWED = 6, 6  # The most pilots from one mode, and from the peaks of a scan.
_LIGHT = 9  # A basin this many log units below the heaviest would get less than one of 4,000 draws.
MOST_BASINS = 8


def _count(basins: list[Basin]) -> int:
    close = [each for each in basins if each.cloud.mass > max(x.cloud.mass for x in basins) - NEGLIGIBLE]
    return len(close) + sum(len(modes) for each in close for modes in each.jumping.values())


def _contenders(basins: list[Basin]) -> list[Basin]:
    """Return those that may hold some mass, the heaviest first."""
    least = max((each.cloud.masses[0] for each in basins), default=0) - NEGLIGIBLE
    return sorted((each for each in basins if each.cloud.masses[1] >= least), key=lambda each: -each.cloud.mass)


def _until_nothing_is_new(basins: list[Basin], steps: Iterable[None], patience: int) -> None:
    idle, known = 0, _count(basins)
    for _ in islice(steps, _MOST_IN_ALL if patience else 0):
        idle, known = 0 if _count(basins) != known else idle + 1, _count(basins)
        if idle == patience:
            return


class _Survey:
    def __init__(self, target: Posterior, plan: Plan) -> None:
        # Clouds are compared in centred coordinates, where a mode that a group's data make stays in one place.
        self.given, self.target = target, target.hierarchy.centred(target, 1.0) if target.hierarchy else target
        self.plan, self.rng = plan, plan.rng(3)
        self.basins: list[Basin] = []
        self.clouds: list[Cloud] = []
        self.modes: set[Basin] = set()
        self._pilots = 0

    def _pilot(self, start: Array, held: Array | None = None, release: bool = True) -> Cloud | None:
        self._pilots += 1
        return pilot(self.target, self.plan.branch(100 + self._pilots), start, held, release)

    def _is_new(self, cloud: Cloud | None) -> TypeGuard[Cloud]:
        if cloud is None or not np.isfinite(cloud.mass):
            return False
        self.clouds.append(cloud)
        return not any(basin.absorbs(cloud) for basin in _contenders(self.basins))

    def add(self, start: Array, held: Array | None = None) -> None:
        # A chain that ends somewhere new may only be on its way.
        if self._is_new(cloud := self._pilot(start, held)) and self._is_new(cloud := self._pilot(cloud.parameters[-1])):
            self.basins.append(Basin(cloud))

    def add_mode(self, mode: Array) -> None:
        """A shallow mode is soon left, yet a run may never enter it. So it gets several chances to hold a chain."""
        for _ in range(_CHANCES):
            if self._is_new(cloud := self._pilot(mode)):
                self.basins.append(basin := Basin(cloud))
                self.modes.add(basin)
                return

    def random_pilots(self) -> Iterator[None]:
        scales = self.target.hierarchy.scales if self.target.hierarchy else None
        for start in random_starts(self.given, self.rng):
            self.add(start, scales)
            yield None

    def follow_peaks(self) -> None:
        """Start pilots at the peaks along the parameters that are no effects, since the others may have to follow."""
        if not (basins := _contenders(self.basins)):
            return
        cloud = basins[0].cloud
        for place, value, _ in [x for x in peaks(cloud, self.rng) if self.target.levels[x[0]] < 0][:_FOLLOWED]:
            point = np.where(np.arange(self.target.dimension) == place, value, cloud.centre)
            self.add(self.target.coordinates.natural(point[None, None])[0, 0])

    def confirm(self) -> None:
        """Run each basin for longer, and keep those that a valley parts and that hold some mass.

        One that the chains leave is kept too, since a run from elsewhere may be far slower to enter it.
        """
        members = {basin: [basin.cloud.points] for basin in self.basins[: 2 * MOST_BASINS]}
        for number, basin in enumerate(list(members)):
            form, starts = basin.cloud.form, basin.cloud.parameters[::-10]
            own = replace(self.plan.branch(200 + number), chains=4, draws=_CONFIRMING_DRAWS, warmup=None, starts=starts)
            draws = form.coordinates.natural(nuts.sample(form, own).points)
            for cloud in (Cloud.of(self.target, each) for each in draws.reshape(-1, _STRETCH, draws.shape[2])):
                if (home := next((each for each in (basin, *members) if each.absorbs(cloud)), None)) is None:
                    members[home := Basin(cloud)] = []
                if not home.cloud.apart(cloud).any():
                    members[home].append(cloud.points)
        self.basins, modes = [], set[Basin]()
        for basin in sorted(members, key=lambda each: -len(members[each])):
            if not members[basin]:
                continue
            cloud = Cloud(self.target, np.concatenate(members[basin]))
            # Two modes of the marginal density stay two, however shallow the valley, unless their draws overlap.
            others = (x for x in self.basins if not (basin in self.modes and x in modes and x.cloud.apart(cloud).any()))
            if home := next((each for each in others if each.cloud.joins(cloud)), None):
                home.cloud = Cloud(self.target, np.concatenate([home.cloud.points, cloud.points]))
            elif not (home := next((each for each in self.basins if each.absorbs(cloud)), None)):
                self.basins.append(home := Basin(cloud))
            modes |= {home} if basin in self.modes else set()
        lowest, highest = np.reshape([rough_mass(each.cloud, self.rng) for each in self.basins], (-1, 2)).T
        least = lowest.max(initial=-np.inf) - _LIGHT
        self.basins = [self.basins[k] for k in np.argsort(-lowest) if highest[k] >= least]
        for basin in self.basins:
            for cloud in self.clouds:
                basin.absorbs(cloud)

    def conditional_pilots(self, basin: Basin) -> Iterator[None]:
        """Look for other modes of each level's effects, given the other parameters."""
        target = self.target
        for mirror in (each for each in target.mirrors if each.by_level):
            basin.absorbs(Cloud.of(target, mirror.image(basin.cloud.parameters)[0]))
        while target.hierarchy:
            centre = target.coordinates.natural(basin.cloud.centre[None, None])[0]
            if cloud := self._pilot(target.hierarchy.scattered(target, centre, self.rng)[0], target.levels < 0, False):
                basin.absorbs(cloud)
            yield None


@np.errstate(all="ignore")
def survey(target: Posterior, plan: Plan, modes: Array, starts: Array) -> list[Basin]:
    """Return the basins that hold some mass, the heaviest first. Pilots begin at these parameters and at random."""
    found = _Survey(target, plan)
    patience = (
        0 if target.proposer.unimodal else int(np.clip(gradient_budget(target) / _GRADIENTS_A_PILOT, _FEWEST, _MOST))
    )
    with progress.task("Looking for other modes", len(modes) + len(starts) + 2 * patience) as advance:
        for mode in modes:
            advance(1)
            found.add_mode(mode)
        for start in starts:
            advance(1)
            found.add(start)
        _until_nothing_is_new(found.basins, found.random_pilots(), patience)
        advance(patience)
        if patience:
            found.follow_peaks()
        found.basins = _contenders(found.basins)
        if len(found.basins) > 1:
            found.confirm()
        for basin in found.basins if patience else ():
            apart = np.any([basin.cloud.apart(each.cloud) for each in found.basins], 0)
            basin.scan(found.rng, np.flatnonzero(apart & (target.levels < 0)))
            _until_nothing_is_new([basin], found.conditional_pilots(basin), (patience + 1) // 2)
    return found.basins
