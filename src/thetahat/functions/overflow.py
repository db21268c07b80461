"""Whether an OverflowError in a user's function cut off a part of the density that matters."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.functions.target import UserFunction

_WITNESSES, _SUSPECTS = 200, 8  # The draws whose heights are compared, and the nearest overflows that are traced.
_HALVINGS = 40
# In log units below the lowest witness. For a normal density, under 1e-4 of the mass lies beyond that height.
_MARGIN = 3


def _edge(function: UserFunction, inside: Array, outside: Array) -> tuple[Array, Array]:
    """Return two points on the way out, the last at which nothing overflows and the first at which something does."""
    evaluate = function.values_and_gradients if function.gradient else function.values
    for _ in range(_HALVINGS):
        function.overflows.clear()
        evaluate((middle := (inside + outside) / 2)[None].copy())
        inside, outside = (inside, middle) if function.overflows else (middle, outside)
    return inside, outside


@np.errstate(all="ignore")
def check_overflows(function: UserFunction, draws: Array) -> None:
    """Raise the user's OverflowError if it begins where the density is about as high as at some of the draws."""
    if not function.overflows:
        return
    draws = draws.reshape(-1, draws.shape[-1])
    draws, (points, errors) = draws[:: max(len(draws) // _WITNESSES, 1)], zip(*function.overflows, strict=True)
    lowest, unit = function.values(draws.copy()).min(), draws.std(0) + np.finfo(float).tiny
    distances = np.array([np.square((draws - point) / unit).sum(1) for point in points])
    for k in distances.min(1).argsort()[:_SUSPECTS]:
        inside, outside = _edge(function, draws[distances[k].argmin()], points[k])
        if function.values(inside[None])[0] > lowest - _MARGIN:
            errors[k].add_note(f"The overflow begins at {outside.tolist()}, where the density is not negligible.")
            raise errors[k]
