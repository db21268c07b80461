"""Modes that differ in a few parameters, such as one group's effects, whatever the others are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from thetahat.arrays import Array
from thetahat.optimize.newton import optimise_locally
from thetahat.samplers.base import key_from
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.modes import NEGLIGIBLE
from thetahat.samplers.t_mixture import Tails, TMixture
from thetahat.target.base import Posterior

Block = tuple[int, ...]
_LARGEST = 8  # Independent proposals are often accepted in up to this many coordinates.
# The log odds of two modes may differ this much from one basin to the other, and a third of jumps are still taken.
_UNSTEADY = 4
_MOST_AT_ONCE = 256  # Each block that may jump costs two evaluations of the whole density.
_TAILS, _WIDE_SHARE = Tails(6, 3, 2.5), 0.2


class Mode(NamedTuple):
    """A block's conditional mode, axes one sd long there, and the log of its mass but for a constant."""

    centre: Array
    factor: Array
    mass: float

    def holds(self, point: Array, sds: float = 2) -> bool:
        return bool(np.square(np.linalg.lstsq(self.factor, point - self.centre)[0]).sum() < sds**2)


def outer_blocks(basin: Cloud, other: Cloud, places: Array) -> list[Block]:
    """Split the places into sets, within which moving one to the other cloud shifts another by an sd."""
    linked = np.eye(len(places), dtype=bool)
    if len(places) > 1:
        points = np.tile(basin.centre, (len(places) + 1, 1))
        points[np.arange(len(places)), places] = other.centre[places]
        slopes = basin.target.kernel.value_and_gradient(points[None])[1][0][:, places]
        linked |= ~(np.abs(slopes[:-1] - slopes[-1]) * basin.sd[places] < 1)
        while ((wider := (linked | linked.T) @ (linked | linked.T)) != linked).any():
            linked = wider
    return list(dict.fromkeys(tuple(places[row].tolist()) for row in linked))


def conditional_modes(rest: Cloud, blocks: list[Block], starts: list[Array], widths: list[Array]) -> list[Mode]:
    """Optimise each block from its start, given rough sds there, with the `rest` held at their centre."""
    target, found = rest.target, dict[int, Mode]()
    for size in set(map(len, blocks)):
        alike = [k for k, block in enumerate(blocks) if len(block) == size]
        for some in (alike[first : first + _MOST_AT_ONCE] for first in range(0, len(alike), _MOST_AT_ONCE)):
            places, rows = np.array([blocks[k] for k in some]), np.arange(len(some))[:, None]
            points, axes = np.tile(rest.centre, (len(some), 1)), np.zeros((len(some), target.dimension, size))
            points[rows, places], axes[rows, places, np.arange(size)] = ([x[k] for k in some] for x in (starts, widths))
            series, bounded = np.zeros(len(some), int), target.coordinates.bounded
            ends = optimise_locally(target.kernel, points, axes, bounded, 40, 1e-3, series=series, lengths=1.0)
            # At a kink or an edge, the rough sds stand in for the curvature.
            factors = np.where(ends.regular[:, None, None], ends.factor[rows, places], axes[rows, places])
            masses = ends.value + np.linalg.slogdet(factors)[1]
            found |= zip(some, map(Mode, ends.point[rows, places], factors, masses), strict=True)
    return [found[k] for k in range(len(blocks))]


def modes_between(basin: Cloud, other: Cloud, blocks: list[Block]) -> Iterator[tuple[Block, tuple[Mode, Mode] | None]]:
    """Yield each block's two modes in the basin, or None if it cannot go from one cloud to the other by itself.

    A block that has one and the same mode in both clouds was apart only by chance, and is left out.
    """
    yield from ((block, None) for block in blocks if len(block) > _LARGEST)
    blocks = [block for block in blocks if len(block) <= _LARGEST]
    found = (
        conditional_modes(rest, blocks, [own.centre[[*x]] for x in blocks], [own.sd[[*x]] for x in blocks])
        for rest in (basin, other)
        for own in (basin, other)
    )
    for block, here, there, here_after, there_after in zip(blocks, *found, strict=True):
        odds = np.array([there.mass - here.mass, there_after.mass - here_after.mass])
        steady = np.ptp(np.clip(odds, -NEGLIGIBLE - _UNSTEADY, NEGLIGIBLE + _UNSTEADY)) < _UNSTEADY
        distinct = not (here.holds(there.centre) or here_after.holds(there_after.centre))
        if distinct or not all(here.holds(each.centre) for each in (there, here_after, there_after)):
            yield block, (here, there) if steady and distinct else None


@dataclass(frozen=True)
class Jumps:
    """Metropolis-Hastings moves of some blocks of one size, whose `places` are the series of the `proposal`."""

    target: Posterior
    places: Array
    proposal: TMixture

    @classmethod
    def among(cls, target: Posterior, modes: dict[Block, list[Mode]]) -> Iterator[Jumps]:
        for size in sorted(set(map(len, modes))):
            some = [block for block in modes if len(block) == size]
            counts = np.array([len(modes[block]) for block in some])
            lists = [(modes[block] * counts.max())[: counts.max()] for block in some]
            centre, factor, mass = (np.array([[mode[i] for mode in each] for each in lists]) for i in range(3))
            # The root of the mass, since that is known only at one value of the other parameters.
            weight = np.exp((mass - mass[:, :1]) / 2) * (np.arange(counts.max()) < counts[:, None])
            yield cls(target, np.array(some), TMixture.along(centre, factor, weight / weight.sum(1)[:, None], _TAILS))

    @property
    def narrowing(self) -> Array:
        """For each of the places, the sd in its narrowest mode over that in its heaviest."""
        sds = np.hypot.reduce(self.proposal.factor, axis=3)
        return np.asarray(sds.min(1) / sds[:, 0])

    def scattered(self, points: Array) -> Array:
        """Put the chains in each block's modes in turn, so that R-hat shows when the jumps do not mix them."""
        centre, points = self.proposal.centre, points.copy()
        points[:, self.places] = centre[:, np.arange(len(points)) % centre.shape[1]].swapaxes(0, 1)
        return points

    def _gains(self, points: Array, places: Array, spare: Array) -> tuple[Array, Array]:
        """Return each chain's log-density, and how it changes when one block takes its `spare` values."""
        each = points[:, None].repeat(len(places) + 1, 1)
        each[:, np.arange(len(places))[:, None], places] = spare
        values = self.target.log_density(each.reshape(1, -1, points.shape[1])).reshape(len(points), -1)
        return values[:, -1], values[:, :-1] - values[:, -1:]

    def __call__(self, points: Array, rng: np.random.Generator) -> Array:
        """Let each block choose between its values and new ones by Barker's (1965) rule, as if it moved alone.

        One test of all the choices together then corrects for that. It always passes if the blocks are independent.
        """
        places, proposal = self.places, self.proposal
        if len(places) > _MOST_AT_ONCE:
            chosen = rng.permutation(len(places))[:_MOST_AT_ONCE]
            places, proposal = places[chosen], proposal.select(chosen)
        drawn = proposal.draw((key_from(rng) // 2 + 2**40 * np.arange(len(places))).tolist(), len(points), _WIDE_SHARE)
        old, new = points[:, places], drawn.transpose(2, 0, 1)
        ratios = proposal.log_density(old.transpose(1, 2, 0), _WIDE_SHARE) - proposal.log_density(drawn, _WIDE_SHARE)
        before, odds = self._gains(points, places, new)
        taken = rng.random(odds.shape) < expit(odds := odds + ratios.T)
        moved, signs = points.copy(), np.where(taken, 1, -1)
        moved[:, places] = np.where(taken[:, :, None], new, old)
        after, back = self._gains(moved, places, np.where(taken[:, :, None], old, new))
        choices = log_expit(signs * back - ratios.T) - log_expit(signs * odds) + np.where(taken, ratios.T, 0)
        accepted = after - before + choices.sum(1) > -rng.standard_exponential(len(points))
        return np.where(accepted[:, None], moved, points)
