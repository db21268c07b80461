"""One basin, with its mirror images and the blocks of parameters that have modes of their own."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.basins.blocks import Block, Mode, conditional_modes, modes_between, outer_blocks
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.basins.mirrors import Word, images, orbits
from thetahat.samplers.basins.scans import peaks
from thetahat.samplers.modes import NEGLIGIBLE

_MOST_SCANS = 3  # A scan is repeated from where the last has moved the cloud.


class Basin:
    """A cloud, and the conditional `modes` that some of its blocks have, the heaviest first.

    The cloud moves to each block's heaviest mode, and if it is `turning` to its own heaviest mirror image.
    """

    def __init__(self, cloud: Cloud, turning: bool = True) -> None:
        self.cloud, self.modes, self.orbits = cloud, dict[Block, list[Mode]](), orbits(cloud) if turning else []
        for words in self.orbits:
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

    def _block_of(self, place: int) -> Block:
        if (level := (levels := self.cloud.target.levels)[place]) >= 0:
            return tuple(np.flatnonzero(levels == level).tolist())
        return next((block for block in self.modes if place in block), (place,))

    def _is_known(self, block: Block, point: Array) -> bool:
        return any(mode.holds(point[[*block]], 3) for mode in self.modes.get(block, ()))

    def _keep(self, pairs: list[tuple[Block, Mode, Mode]]) -> bool:
        """Add each block's other mode to the one that the cloud is in. Return whether the cloud has moved."""
        points, heaviest = self.cloud.points.copy(), dict[Block, tuple[Mode, Mode]]()
        # Masses are measured from the mode that the cloud is in, since the other blocks may have moved since.
        bases = {block: modes[0].mass for block, modes in self.modes.items()}
        for block, here, there in pairs:
            base = bases.setdefault(block, 0)
            known = self.modes.setdefault(block, [here._replace(mass=base)])
            if np.isfinite(there.mass - here.mass) and not any(mode.holds(there.centre) for mode in known):
                known.append(there := there._replace(mass=there.mass - here.mass + base))
                known.sort(key=lambda mode: -mode.mass)
                heaviest |= {block: (here, there)} if known[0] is there else {}
        for block, (here, there) in heaviest.items():
            standard = np.linalg.lstsq(here.factor, (points[:, block] - here.centre).T)[0]
            points[:, block] = there.centre + (there.factor @ standard).T
        self.cloud = Cloud(self.cloud.target, points) if heaviest else self.cloud
        return bool(heaviest)

    def absorbs(self, other: Cloud) -> bool:
        """Return whether mirrors and blocks account for all that sets the other cloud apart. Their modes are kept."""
        other, levels = self._nearest_image(other), self.cloud.target.levels
        apart = np.flatnonzero(self.cloud.apart(other))
        outer = outer_blocks(self.cloud, other, apart[levels[apart] < 0])
        # A block that is known in full may have shown only some of its coordinates.
        outer = [self._block_of(x[0]) if {*x} <= {*self._block_of(x[0])} else x for x in outer]
        return all(
            self._absorbs(other, each) for each in (outer, [self._block_of(i) for i in apart[levels[apart] >= 0]])
        )

    def _absorbs(self, other: Cloud, blocks: list[Block]) -> bool:
        new = [block for block in dict.fromkeys(blocks) if not self._is_known(block, other.centre)]
        pairs = dict(modes_between(self.cloud, other, new))
        clashes = {block for block in pairs if any(block != each and {*block} & {*each} for each in self.modes)}
        self._keep([(block, *pair) for block, pair in pairs.items() if pair and block not in clashes])
        return None not in pairs.values() and not clashes

    def scan(self, rng: np.random.Generator, left_out: Array | tuple[()] = ()) -> None:
        """Add the modes that lie along any coordinate, but for those `left_out`."""
        turned = {
            i
            for words in self.orbits
            for word in words
            for mirror in word
            if len(mirror.places) == 1
            for i in mirror.places
        }
        for _ in range(_MOST_SCANS):
            cloud, blocks, starts, widths = self.cloud, list[Block](), list[Array](), list[Array]()
            for place, value, width in (x for x in peaks(cloud, rng) if x[0] not in left_out and x[0] not in turned):
                start, sd = cloud.centre.copy(), cloud.sd.copy()
                start[place], sd[place] = value, width
                if not self._is_known(block := self._block_of(place), start):
                    blocks.append(block)
                    starts.append(start[[*block]])
                    widths.append(sd[[*block]])
            once = list(dict.fromkeys(blocks))
            own = conditional_modes(cloud, once, [cloud.centre[[*x]] for x in once], [cloud.sd[[*x]] for x in once])
            here = dict(zip(once, own, strict=True))
            found = zip(blocks, conditional_modes(cloud, blocks, starts, widths), strict=True)
            if not self._keep([(x, here[x], mode) for x, mode in found if not here[x].holds(mode.centre)]):
                return
