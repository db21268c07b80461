"""Chains that take proposals and accept or reject them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.metropolis.proposals import Proposals
from thetahat.samplers.surface import Surface


class Walk:
    """The chains' positions. A sweep moves each of `blocks` equal parts of the vector in turn."""

    def __init__(
        self, surface: Surface, starts: Array, blocks: int, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> None:
        self.positions, self.blocks = starts.copy(), blocks
        self._surface, self._rng, self._advance = surface, rng, advance
        self._log_p = surface.kernel.value(starts[None])[0].copy()

    def run(self, length: int, proposals: Proposals) -> tuple[Array, Array]:
        """Return draws of shape (chains, length, dimension), and each block's acceptance rate."""
        from thetahat.samplers.metropolis.loop import metropolis_hastings

        chains, dimension = self.positions.shape
        draws, accepted = np.empty((chains, length, dimension)), np.zeros(self.blocks, np.int64)
        done, reported = np.zeros(chains, np.int64), 0
        state = self.positions, self._log_p, done, np.empty(dimension), np.empty(dimension)
        most = int(min(proposals.ahead, self._surface.sweeps_a_call(chains * self.blocks)))
        while left := length - min(counts := done.tolist()):
            self._advance(sum(counts) - reported)
            reported, sweeps = sum(counts), min(most, left)
            values, log_ratios = proposals.draw(self.positions, sweeps, self._rng)
            slack = self._rng.standard_exponential((chains, sweeps, self.blocks))
            with np.errstate(invalid="ignore"):
                slack += log_ratios if self.blocks == dimension else np.einsum("csd->cs", log_ratios)[:, :, None]
            self._surface.run(metropolis_hastings, state, (values, slack, proposals.is_step), (draws, accepted))
        self._advance(chains * length - reported)
        return draws, accepted / max(chains * length, 1)
