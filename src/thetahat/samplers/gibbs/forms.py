"""The conjugate forms. Each is a log-density a·U(x) + b·V(x), so its slope at two points gives a and b."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from thetahat.arrays import Array

# The parameters of a NORMAL, GAMMA or BETA update are independent of each other, given the rest.
NORMAL, GAMMA, BETA, BLOCK, SLICE = range(5)
# Under each of these powers, a parameter may follow a gamma distribution.
POWERS = {1: "gamma", -1: "inverse gamma", -2: "inverse gamma on its square", 2: "gamma on its square"}


class Update(NamedTuple):
    form: int
    members: Array
    power: int = 1

    @property
    def label(self) -> str:
        return ("normal", POWERS[self.power], "beta", "normal block", "slice")[self.form]


def terms(form: int, power: int, x: Any, origin: Any) -> tuple[Any, Any, Any, Any]:
    """Return U, V and their slopes, for numbers or arrays. A normal is measured from `origin`, to spare its digits."""
    if form == NORMAL:
        offset = x - origin
        return offset, -0.5 * offset * offset, 0 * offset + 1, -offset
    if form == GAMMA:
        raised = x**power
        return np.log(x), -raised, 1 / x, -power * raised / x
    return np.log(x), np.log1p(-x), 1 / x, -1 / (1 - x)
