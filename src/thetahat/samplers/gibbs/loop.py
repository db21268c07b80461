"""Sweeps of a Gibbs sampler, compiled once for all models.

An exact draw reads its conditional from the gradient at the position and at a probe. If it lands outside the support,
its parameters are sliced instead; the chance of that depends on the other parameters alone, so the mixture is valid.

`chain` holds the position and the gradient there, a trial position and its gradient, and the model's arguments.
Between updates the trial equals the position. `guide` holds the bounds, two probe values for each parameter, and the
widths of the slices.
"""

import math
from typing import Any

import numpy as np
from numba import typeof, types

from thetahat.arrays import Array
from thetahat.kernel.compiled.calling import call_native
from thetahat.kernel.compiled.jit import cached, scalar
from thetahat.samplers.gibbs import forms
from thetahat.samplers.gibbs.forms import BLOCK, GAMMA, NORMAL, SLICE

_MOST_STEPS_OUT, _MOST_SHRINKS = 32, 200  # Limits on one slice's work. A chain that meets either stays valid.
# How far the log-density at an exact draw may be from what its form predicts: above rounding, and harmless.
_SLACK = 1e-3
_terms = scalar(forms.terms)


@scalar
def _try(chain: Any) -> float:
    address, reals, integers, work = chain[4]
    log_p = call_native(address, chain[2], chain[3], reals, integers, work)
    return log_p if log_p < math.inf else -math.inf


@scalar
def _take(chain: Any) -> None:
    position, gradient, trial, slopes, _ = chain
    for i in range(len(position)):
        position[i], gradient[i] = trial[i], slopes[i]


@scalar
def _probe(chain: Any, guide: Any, members: Array, first: int, stop: int) -> bool:
    """Move the trial's members to the probes farther from them, or as far as the support allows."""
    position, trial, probes = chain[0], chain[2], guide[1]
    for attempt in range(40):
        for k in range(first, stop):
            i = members[k]
            farther = abs(probes[1, i] - position[i]) > abs(probes[0, i] - position[i])
            probe = probes[(farther + attempt) % 2, i]
            trial[i] = probe if attempt < 2 else position[i] + (probe - position[i]) / (1 << attempt // 2)
        if _try(chain) > -math.inf:
            return True
    return False


@scalar
def _draw_independent(chain: Any, guide: Any, members: Array, update: Any, rng: Any) -> float:
    """Put a draw in the trial, and return the rise in log-density that it should bring; NaN if there is none."""
    position, gradient, trial, slopes, _ = chain
    form, power, first, stop = update
    rise = 0.0
    if not _probe(chain, guide, members, first, stop):
        return math.nan
    for k in range(first, stop):
        i = members[k]
        x = position[i]
        u, v, du, dv = _terms(form, power, x, x)
        _, _, far_du, far_dv = _terms(form, power, trial[i], x)
        determinant = du * far_dv - dv * far_du
        a = (gradient[i] * far_dv - slopes[i] * dv) / determinant
        b = (slopes[i] * du - gradient[i] * far_du) / determinant
        if form == NORMAL:
            trial[i] = x + a / b + rng.standard_normal() / math.sqrt(b)
        else:
            shape = (a + 1) / power
            if not (shape > 0 and b + (form != GAMMA) > 0):
                return math.nan
            drawn = rng.standard_gamma(shape)
            trial[i] = (drawn / b) ** (1 / power) if form == GAMMA else drawn / (drawn + rng.standard_gamma(b + 1))
        new_u, new_v, _, _ = _terms(form, power, trial[i], x)
        rise += a * (new_u - u) + b * (new_v - v)
    return rise


@scalar
def _draw_block(chain: Any, guide: Any, members: Array, update: Any, rng: Any, root: Array) -> float:
    """As `_draw_independent`, for a normal block. `root` takes the precision's Cholesky factor, then a vector."""
    position, gradient, trial, slopes, _ = chain
    _, _, first, stop = update
    size, rise = stop - first, 0.0
    for row in range(size):
        i = members[first + row]
        if not _probe(chain, guide, members, first + row, first + row + 1):
            return math.nan
        distance, trial[i], pull = trial[i] - position[i], position[i], gradient[i]
        for column in range(row + 1):
            j = members[first + column]
            entry = (gradient[j] - slopes[j]) / distance
            for k in range(column):
                entry -= root[row, k] * root[column, k]
            root[row, column] = entry / root[column, column] if column < row else math.sqrt(entry)
        for k in range(row):
            pull -= root[row, k] * root[size, k]
        root[size, row] = pull / root[row, row]
    for row in range(size - 1, -1, -1):
        noise = rng.standard_normal()
        rise += (root[size, row] * root[size, row] - noise * noise) / 2
        move = root[size, row] + noise
        for k in range(row + 1, size):
            move -= root[k, row] * root[size, k]
        root[size, row] = move / root[row, row]
        trial[members[first + row]] += root[size, row]
    return rise


@scalar
def _along(chain: Any, bounds: Array, i: int, on_log: bool, z: float) -> float:
    chain[2][i] = x = bounds[0, i] + math.exp(z) if on_log else z
    return _try(chain) + (z if on_log else 0.0) if bounds[0, i] < x < bounds[1, i] else -math.inf


@scalar
def _slice(chain: Any, guide: Any, i: int, log_p: float, rng: Any, tuning: bool) -> float:
    """Step out and shrink (Neal 2003), on the log scale where there is only a lower bound. Returns the new log_p."""
    bounds, _, widths = guide
    on_log = bounds[0, i] > -math.inf and bounds[1, i] == math.inf
    z = math.log(chain[0][i] - bounds[0, i]) if on_log else chain[0][i]
    level = log_p + (z if on_log else 0.0) + math.log1p(-rng.random())
    left = z - widths[i] * rng.random()
    right, steps_left = left + widths[i], int(_MOST_STEPS_OUT * rng.random())
    for _ in range(steps_left):
        if _along(chain, bounds, i, on_log, left) < level:
            break
        left -= widths[i]
    for _ in range(_MOST_STEPS_OUT - 1 - steps_left):
        if _along(chain, bounds, i, on_log, right) < level:
            break
        right += widths[i]
    for _ in range(_MOST_SHRINKS):
        new = left + (right - left) * rng.random()
        reached = _along(chain, bounds, i, on_log, new)
        if reached >= level:
            _take(chain)
            if tuning:
                widths[i] += 0.05 * (4 * abs(new - z) - widths[i])
            return reached - (new if on_log else 0.0)
        left, right = (new, right) if new < z else (left, new)
    chain[2][i] = chain[0][i]
    return log_p


@scalar
def _sweeps(chain: Any, guide: Any, scheme: Any, rng: Any, tuning: bool, draws: Array, missed: Array) -> int:
    position, trial, bounds = chain[0], chain[2], guide[0]
    updates, members, root = scheme
    log_p = _try(chain)
    _take(chain)
    for sweep in range(len(draws)):
        for number in range(len(updates)):
            form, _, first, stop = update = updates[number]
            if form != SLICE:
                if form == BLOCK:
                    rise = _draw_block(chain, guide, members, update, rng, root)
                else:
                    rise = _draw_independent(chain, guide, members, update, rng)
                inside = abs(rise) < math.inf
                for k in range(first, stop):
                    inside &= bounds[0, members[k]] < trial[members[k]] < bounds[1, members[k]]
                reached = _try(chain) if inside else -math.inf
                if reached > -math.inf:
                    if abs(reached - log_p - rise) > _SLACK + 1e-6 * abs(rise) + 1e-13 * abs(log_p):
                        return number
                    log_p = reached
                    _take(chain)
                    continue
                missed[number] += 1
                for k in range(first, stop):
                    trial[members[k]] = position[members[k]]
            for k in range(first, stop):
                log_p = _slice(chain, guide, members[k], log_p, rng, tuning)
        for i in range(len(position)):
            draws[sweep, i] = position[i]
    return -1


_VECTOR, _MATRIX, _INTEGERS = types.float64[::1], types.float64[:, ::1], types.int64[::1]


@cached(
    (
        types.Tuple((types.int64, _VECTOR, _INTEGERS, _VECTOR)),
        _MATRIX,
        types.UniTuple(_VECTOR, 4),
        types.Tuple((_MATRIX, _VECTOR)),
        types.Tuple((types.int64[:, ::1], _INTEGERS, _MATRIX)),
        typeof(np.random.default_rng(0)),
        types.boolean,
        _MATRIX,
        _INTEGERS,
    )
)
def gibbs_sampler(
    model: Any, bounds: Array, state: Any, scales: Any, scheme: Any, rng: Any, tuning: bool, draws: Array, missed: Array
) -> int:
    """Fill `draws` from the trial position in `state`. Returns the number of an update whose form proved false, or -1.

    A row of the scheme's updates holds the form, the power, and the range of its members.
    """
    chain = state[0], state[1], state[2], state[3], model
    return _sweeps(chain, (bounds, scales[0], scales[1]), scheme, rng, tuning, draws, missed)
