"""Find the conjugate conditionals by testing their form on the exact gradient, whatever families produced them."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.gibbs.forms import BETA, BLOCK, GAMMA, NORMAL, POWERS, SLICE, Update, terms
from thetahat.samplers.surface import Surface

_TRIALS = 6  # Points at which a form is tested: two fix it, and the rest can refute it.
# As a share of the slope's range. Rounding leaves about 1e-14.
_TOLERANCE = 1e-7
# A block costs a gradient for each member, and independent parameters one for all.
_MOST_MERGED = 30


def _spanned(slopes: Array, first: Array, second: Array) -> bool:
    """Whether each column of `slopes` is a combination of the same columns of `first` and `second`."""

    def without(vector: Array, direction: Array) -> Array:
        return vector - direction * ((vector * direction).sum(0) / (direction * direction).sum(0))

    residual = without(without(slopes, first), without(second, first))
    return bool((np.abs(residual).max(0) <= _TOLERANCE * np.ptp(slopes, axis=0) + 1e-13 * np.abs(slopes).max(0)).all())


class _Tester:
    """Moves some parameters from `base` towards values between the two rows of `reach`, and holds the others."""

    def __init__(self, surface: Surface, base: Array, reach: Array, rng: np.random.Generator) -> None:
        self.surface, self.base = surface, base
        self.scattered = rng.uniform(reach[0], reach[1], (_TRIALS, len(base))) - base
        self.along = np.linspace(-0.1, 1, _TRIALS)[:, None] * self.scattered[0]

    def _slopes(self, members: Array, offsets: Array) -> tuple[Array, Array]:
        positions, shift = np.tile(self.base, (_TRIALS, 1)), offsets[:, members]
        for _ in range(8):
            positions[:, members] = self.base[members] + shift
            log_p, slopes = (x[0] for x in self.surface.kernel.value_and_gradient(positions[None]))
            lower, upper = self.surface.bounds
            outside = ~(np.isfinite(log_p) & ((lower < positions) & (positions < upper)).all(1))
            if not outside.any():
                return positions[:, members], slopes[:, members]
            shift[outside] /= -3
        return positions[:, members], np.full_like(shift, np.nan)

    def independent(self, members: Array) -> Update | None:
        """Return the update whose form each member follows while the other members move too, if there is one."""
        x, slopes = self._slopes(members, self.scattered)
        lower, upper = self.surface.bounds[:, members]
        forms = [(GAMMA, power) for power in POWERS] if lower.min() >= 0 else []
        if forms and upper.max() <= 1:
            forms.insert(0, (BETA, 1))
        # A constant slope fits the normal form too, but only as an exponential can it be drawn.
        for form, power in [*forms, (NORMAL, 1)]:
            if _spanned(slopes, *terms(form, power, x, x.mean(0))[2:]):
                return Update(form, members, power)
        return None

    def quadratic(self, members: Array) -> bool:
        x, slopes = self._slopes(members, self.along)
        return _spanned(slopes, *terms(NORMAL, 1, x, x.mean(0))[2:])


def _merged(tester: _Tester, normals: list[Update]) -> list[Update]:
    """Join the parameters that are normal together, so that their correlation does not slow the chain."""
    if len(normals) > 1 and tester.quadratic(everyone := np.concatenate([each.members for each in normals])):
        return [Update(BLOCK, everyone)]
    blocks: list[Update] = []
    for update in normals:
        for i, block in enumerate(blocks):
            if tester.quadratic(members := np.concatenate([block.members, update.members])):
                blocks[i] = Update(BLOCK, members)
                break
        else:
            blocks.append(update)
    return blocks


def find_updates(surface: Surface, base: Array, reach: Array, rng: np.random.Generator) -> list[Update]:
    """Choose an update for every parameter. The sampler checks each exact draw again, so a false find does no harm."""
    everyone = np.arange(len(base))
    if not surface.with_gradient:
        return [Update(SLICE, everyone)]
    tester = _Tester(surface, base, reach, rng)
    normals: list[Update] = []
    others: list[Update] = []
    with np.errstate(all="ignore"):
        for part in surface.target.coordinates.slices:
            members = everyone[part]
            update = tester.independent(members)
            if update is None:
                update = Update(BLOCK if len(members) > 1 and tester.quadratic(members) else SLICE, members)
            joinable = update.form == BLOCK or (update.form == NORMAL and len(members) <= _MOST_MERGED)
            (normals if joinable else others).append(update)
        return _merged(tester, normals) + others
