"""The accept-or-reject rule (Hastings 1970), compiled once for all models. NumPy draws its proposals."""

from typing import Any

from numba import types

from thetahat.arrays import Array
from thetahat.kernel.compiled.calling import call_native
from thetahat.kernel.compiled.jit import cached

_VECTOR, _MATRIX, _STACK = types.float64[::1], types.float64[:, ::1], types.float64[:, :, ::1]


@cached(
    (
        types.Tuple((types.int64, _VECTOR, types.int64[::1], _VECTOR)),
        _MATRIX,
        types.Tuple((_MATRIX, _VECTOR, types.int64[::1], _VECTOR, _VECTOR)),
        types.Tuple((_STACK, _STACK, types.boolean[::1])),
        types.Tuple((_STACK, types.int64[::1])),
    )
)
def metropolis_hastings(model: Any, bounds: Array, state: Any, proposals: Any, out: Any) -> None:
    """Take each chain through its proposals, a sweep for each, until `draws` is full or the rest are stale.

    A sweep tries equal blocks of parameters in turn, one for each column of `slack`: the log of the Hastings ratio,
    less that of a uniform number. A value that `is_step` is added to the position. Any other replaces it, and was
    drawn for that position, so it holds only while the chain stands still.
    """
    address, reals, integers, work = model
    positions, log_p, done, trial, unused = state
    values, slack, is_step = proposals
    draws, accepted = out
    dimension, blocks = len(trial), slack.shape[2]
    width = dimension // blocks
    for chain in range(len(positions)):
        for i in range(dimension):
            trial[i] = positions[chain, i]
        sweep, stale = 0, False
        while sweep < slack.shape[1] and done[chain] < draws.shape[1] and not stale:
            for block in range(blocks):
                first, possible = block * width, slack[chain, sweep, block] > -1e308
                for i in range(first, first + width):
                    trial[i] = values[chain, sweep, i] + (trial[i] if is_step[i] else 0.0)
                    possible &= bounds[0, i] < trial[i] < bounds[1, i]
                reached = call_native(address, trial, unused, reals, integers, work) if possible else -1e308
                if possible and reached < 1e308 and reached + slack[chain, sweep, block] > log_p[chain]:
                    log_p[chain] = reached
                    accepted[block] += 1
                    for i in range(first, first + width):
                        positions[chain, i] = trial[i]
                        stale |= not is_step[i]
                for i in range(first, first + width):
                    trial[i] = positions[chain, i]
            for i in range(dimension):
                draws[chain, done[chain], i] = trial[i]
            done[chain] += 1
            sweep += 1
