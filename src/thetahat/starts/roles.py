"""What each argument of an untraced Python function of one column stands for, by dimensional analysis.

If an argument has the units of x^p·y^q, then x·∂f/∂x + Σ p·θ·∂f/∂θ = 0 and f = Σ q·θ·∂f/∂θ (Euler's theorem on
homogeneous functions); and positions are what a shift of x carries along. Each is a regression on one point's slopes.
"""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from thetahat.algebra.calls import Called
from thetahat.algebra.expr import Expr
from thetahat.algebra.external import External
from thetahat.arrays import Array

# A column and arguments of ordinary size and with nothing in common, at which most formulas are smooth.
_COLUMN, _GOLDEN = np.linspace(0.1, 5, 64), 0.618034
_STEP, _WHOLE = 1e-4, 0.02  # A solver's noise of 1e-8 leaves the powers right to about the second figure.


class Role(NamedTuple):
    """The powers of the column's units and the result's that an argument has, where they are known.

    `owner` is the argument that multiplies the only term in which it stands, as a peak's height does. If it `is_even`,
    its sign changes nothing.
    """

    length: int | None = None
    level: int | None = None
    is_position: bool = False
    owner: int | None = None
    is_even: bool = False


UNKNOWN = Role()


def _solved(slopes: Array, wanted: Array) -> Array:
    """Return the weights that combine the rows of `slopes` into `wanted`, or NaN if none do."""
    weights, _, rank, _ = np.linalg.lstsq(slopes.T, wanted, 1e-9)
    fits = np.linalg.norm(weights @ slopes - wanted) <= 1e-3 * np.linalg.norm(wanted) and rank == len(slopes)
    return weights if fits else weights * np.nan


def _whole(power: float) -> int | None:
    return round(power) if abs(power - np.round(power)) < _WHOLE else None


def _roles(external: External, column: int) -> list[Role]:
    values = 0.8 + 2 * (_GOLDEN * np.arange(1, len(external.is_column)) % 1)

    def at(arguments: Array, x: Array = _COLUMN) -> Array:
        given = [*arguments[:column].tolist(), x, *arguments[column:].tolist()]
        return np.asarray_chkfinite(external.function(*external.filled(given)), float).reshape(len(x))

    def slopes_at(arguments: Array) -> Array:
        return np.array([at(arguments + h) - at(arguments - h) for h in _STEP * np.eye(len(values))]) / (2 * _STEP)

    def along(move: Array | float) -> Array:
        return (at(values, _COLUMN - _STEP * move) - at(values, _COLUMN + _STEP * move)) / (2 * _STEP)

    here, slopes, places, owners = at(values), slopes_at(values), np.arange(len(values)), dict[int, int]()
    lengths, levels = (list(map(_whole, _solved(slopes, x) / values)) for x in (along(_COLUMN), here))
    shifts = list(map(_whole, _solved(slopes, along(1))))
    for k in (k for k, level in enumerate(levels) if level == 1):
        idle = ~slopes_at(np.where(places == k, 0, values)).any(1)
        owners |= dict.fromkeys([k, *np.flatnonzero(idle).tolist()], k) if idle.any() else {}

    def is_even(k: int) -> bool:
        with suppress(Exception):
            return slopes[k].any() and np.array_equal(at(np.where(places == k, -values, values)), here)
        return False

    return [Role(lengths[k], levels[k], shifts[k] == 1, owners.get(k), is_even(k)) for k in range(len(values))]


@lru_cache(maxsize=256)
def _roles_of(external: External) -> tuple[Role, ...]:
    """Nothing is known of a function that fails on a column other than its own."""
    if sum(external.is_column) != 1:
        return ()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            found = _roles(external, column := external.is_column.index(True))
    except Exception:
        return ()
    return (*found[:column], UNKNOWN, *found[column:])


def with_roles(call: Expr) -> list[tuple[Expr, Role]]:
    """Return the arguments that an unknown enters, each with what is known of its role."""
    roles = _roles_of(call.op.route.external) if isinstance(call.op, Called) else ()
    return [(arg, role) for arg, role in zip(call.args, chain(roles, repeat(UNKNOWN)), strict=False) if arg.varying]
