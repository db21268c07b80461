"""What a sampler is asked for, and what it returns."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thetahat.arrays import Array


@dataclass(frozen=True)
class Plan:
    """A request for `draws` in each chain, after `warmup` more; None leaves the warm-up to the sampler.

    `centre` and `factor` describe a normal approximation, if one is known: its draws are `centre + factor @ noise`.
    `from_start` says that the user chose the start, so chains begin exactly there. Or they take the rows of `starts`,
    which are on the natural scale, in turn.
    """

    seed: int
    chains: int = 4
    draws: int = 1000
    warmup: int | None = None
    proposal: Any = None
    from_start: bool = False
    centre: Array | None = None
    factor: Array | None = None
    threads: int | None = None
    stream: tuple[int, ...] = ()
    starts: Array | None = None

    def branch(self, key: int) -> Plan:
        """Return the same plan with random numbers of its own, for one series of a batch or for a new attempt."""
        return replace(self, stream=(*self.stream, key))

    def key(self, *key: int) -> int:
        """Return the seed of an independent stream for a compiled procedure, as `rng` does for NumPy."""
        digest = hashlib.blake2b(repr((self.seed, self.stream, key)).encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)

    def rng(self, *key: int) -> np.random.Generator:
        """Return an independent stream for each key, such as a stage or a chain, whatever thread uses it."""
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(len(self.stream), *self.stream, *key))
        )


def key_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


@dataclass(frozen=True)
class Chains:
    """Draws of one series in the target's coordinates, of shape (chains, draws, dimension).

    `statistics` holds arrays of shape (chains, draws) under ArviZ's names. `details` holds figures about the whole
    run. `trouble` says, in words for the user, why the sampler itself does not trust these draws. `suspects`
    are points where the target was far higher than the sampler expected, and may have another mode.
    """

    sampler: str
    points: Array
    warmup: Array
    acceptance_rate: float
    statistics: dict[str, Array] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    trouble: str | None = None
    suspects: Array | None = None
