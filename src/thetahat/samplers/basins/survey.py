"""Sort the ends of pilot chains into basins, each with the blocks of parameters that have modes of their own."""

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
from thetahat.samplers.basins.blocks import Block, Mode, modes_between, outer_blocks
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.basins.evidence import rough_mass
from thetahat.samplers.basins.mirrors import Word, images, orbits
from thetahat.samplers.basins.pilots import pilot, random_starts
from thetahat.samplers.modes import NEGLIGIBLE
from thetahat.samplers.nuts.sampler import gradient_budget
from thetahat.target.base import Posterior

# These are judgements, which trade time against a missed mode. Pilots stop once so many in a row have found nothing
# new: as many as the gradient budget allows, within these limits.
_FEWEST, _MOST, _GRADIENTS_A_PILOT, _MOST_IN_ALL = 3, 9, 10_000, 48
# Long enough for chains to leave a basin that only looked separate. Each stretch of them is placed by itself.
_CONFIRMING_DRAWS, _STRETCH = 250, 50
_CHANCES = 6
_LIGHT = 9  # A basin this many log units below the heaviest would get less than one of 4,000 draws.
MOST_BASINS = 8


class Basin:
    """A cloud, and the conditional `modes` that some of its blocks have, the heaviest first.

    The cloud moves to each block's heaviest mode, and if it is `turning` to its own heaviest mirror image. Its
    `parts` are any clouds that lie apart within it, with no valley between them.
    """

    def __init__(self, cloud: Cloud, turning: bool = True) -> None:
        self.cloud, self.modes, self.orbits = cloud, dict[Block, list[Mode]](), orbits(cloud)
        self.parts: list[Cloud] = []
        for words in self.orbits if turning else ():
            mirrored, masses = images(self.cloud, words)
            if masses.max() > masses[0] + 1:
                self.cloud = mirrored[masses.argmax()]

    @property
    def jumping(self) -> dict[Block, list[Mode]]:
        kept = {block: [x for x in each if x.mass > each[0].mass - NEGLIGIBLE] for block, each in self.modes.items()}
        return {block: each for block, each in kept.items() if len(each) > 1}

    @property
    def mirrored(self) -> list[list[Word]]:
        """The orbits in which another image has some mass."""
        return [words for words in self.orbits if images(self.cloud, words)[1][1:].max(initial=-np.inf) > -NEGLIGIBLE]

    def _nearest_image(self, other: Cloud) -> Cloud:
        for words in self.orbits:
            found = images(other, words)[0]
            gaps = [np.square((each.centre - self.cloud.centre) / (each.sd + self.cloud.sd)).sum() for each in found]
            other = found[int(np.fmin(gaps, np.inf).argmin())]
        return other

    def absorbs(self, other: Cloud) -> bool:
        """Return whether mirrors and blocks account for all that sets the other cloud apart. Their modes are kept."""
        other, levels = self._nearest_image(other), self.cloud.target.levels
        apart = self.cloud.apart(other)
        if not self._absorbs(other, outer_blocks(self.cloud, other, np.flatnonzero(apart & (levels < 0)))):
            return False
        return self._absorbs(other, [tuple(np.flatnonzero(levels == k).tolist()) for k in {*levels[apart]} - {-1}])

    def _absorbs(self, other: Cloud, blocks: list[Block]) -> bool:
        new = [x for x in blocks if not any(mode.holds(other.centre[[*x]], 3) for mode in self.modes.get(x, ()))]
        pairs, points = dict(modes_between(self.cloud, other, new)), self.cloud.points.copy()
        for block, pair in pairs.items():
            known = self.modes.get(block, [])
            if pair is None or any(block != each and {*block} & {*each} for each in self.modes):
                pairs[block] = None
                continue
            # Masses are measured from the mode that the cloud is in, since the other blocks may have moved since.
            here, there = (
                mode._replace(mass=mode.mass - pair[0].mass + (known[0].mass if known else 0)) for mode in pair
            )
            if not any(mode.holds(there.centre) for mode in known):
                self.modes[block] = sorted([*(known or [here]), there], key=lambda mode: -mode.mass)
            if there.mass > here.mass:
                standard = np.linalg.lstsq(here.factor, (points[:, block] - here.centre).T)[0]
                points[:, block] = there.centre + (there.factor @ standard).T
        self.cloud = Cloud(self.cloud.target, points) if pairs else self.cloud
        return None not in pairs.values()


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
        self.target, self.plan, self.rng = target, plan, plan.rng(3)
        self.basins: list[Basin] = []
        self.clouds: list[Cloud] = []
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
                self.basins.append(Basin(cloud))
                return

    def random_pilots(self) -> Iterator[None]:
        scales = self.target.hierarchy.scales if self.target.hierarchy else None
        for start in random_starts(self.target, self.rng):
            self.add(start, scales)
            yield None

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
        self.basins = []
        for parts in sorted(filter(None, members.values()), key=len, reverse=True):
            cloud = Cloud(self.target, np.concatenate(parts))
            if home := next((each for each in self.basins if each.cloud.joins(cloud)), None):
                home.parts = [*(home.parts or [home.cloud]), *[cloud] * bool(home.cloud.apart(cloud).any())]
                home.cloud = Cloud(self.target, np.concatenate([home.cloud.points, cloud.points]))
            elif not any(each.absorbs(cloud) for each in self.basins):
                self.basins.append(Basin(cloud))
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
            centre = target.coordinates.natural(basin.cloud.centre[None, None])[0, 0]
            if cloud := self._pilot(target.hierarchy.scattered(target, centre, self.rng), target.levels < 0, False):
                basin.absorbs(cloud)
            yield None


@np.errstate(all="ignore")
def survey(target: Posterior, plan: Plan, modes: Array, starts: Array) -> list[Basin]:
    """Return the basins that hold some mass, the heaviest first. Pilots begin at these parameters and at random."""
    found = _Survey(target, plan)
    patience = int(np.clip(gradient_budget(target) / _GRADIENTS_A_PILOT, _FEWEST, _MOST)) * (
        not target.proposer.suffices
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
        found.basins = _contenders(found.basins)
        if len(found.basins) > 1:
            found.confirm()
        for basin in found.basins:
            _until_nothing_is_new([basin], found.conditional_pilots(basin), (patience + 1) // 2)
    return found.basins
