"""Gaussian processes: dense for any kernel, or as a Markov chain for a Matérn kernel in one input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from thetahat.algebra.axes import gather
from thetahat.algebra.expr import ONE, ZERO, Expr, Op, absolute, as_expr, data, exp, maximum, node, sqrt, symbol, where
from thetahat.algebra.functions import sin
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families.base import Argument
from thetahat.families.processes import Innovations, Process

# The states of each Matérn kernel: the value, and as many derivatives as it has.
ORDERS = {"exponential": 1, "matern32": 2, "matern52": 3}
KERNELS = ("squared_exponential", *ORDERS, "periodic")
_SCALE, _LENGTH = Argument("scale", lower=0, name="scale"), Argument("shape", lower=0, name="length")
_PERIOD = Argument("shape", lower=0, name="period")
_FAINTEST = -40  # A smaller log-correlation is lost in rounding, and its products would be slow subnormal numbers.


def _no_density(*_: Array) -> Array:
    raise NotApplicableError("a Gaussian process must be integrated out, as mle, reml, map and mcmc do")


# Shows what the density depends on, for the search for symmetries.
_DENSITY = Op("density of a Gaussian process", _no_density, lambda y, *args: tuple(y for _ in args))


def distances(axis: str, which: int, lengths: int) -> Expr:
    """The leaf with the distance between each two points, along one input, or along all if they share a length."""
    return data(f"distances {which} of {lengths}", f"pairs of {axis}")


def spacing(axis: str) -> Expr:
    """The leaf with each point's distance from the one before, which is infinite for the first."""
    return data("spacing", axis)


def previous(axis: str) -> Expr:
    return data("point before", axis)


@cache
def _matern(order: int) -> tuple[Array, Array]:
    """Return N and P: the states move by exp(-x)·exp(N·x), with covariance P (Hartikainen and Särkkä 2010)."""
    drift, identity = np.eye(order, k=1), np.eye(order)
    drift[-1] -= [math.comb(order, k) for k in range(order)]
    noise = -np.outer(identity[-1], identity[-1]).ravel()
    covariance = np.linalg.solve(np.kron(drift, identity) + np.kron(identity, drift), noise).reshape(order, order)
    return drift + identity, np.round(covariance / covariance[0, 0], 14)


class GaussianProcess(Process):
    """It has a mean of zero at the points along `axis`, which have some `inputs`. There is one length, or one for each.

    `shapes` are the lengths, and then the period of a periodic kernel, whose length is in radians.
    """

    name = "gp"

    def __init__(self, kernel: str, axis: str, inputs: int, scale: Expr, *shapes: Expr) -> None:
        self.kernel, self.axis, self.inputs, self.scale, self.shapes = kernel, axis, inputs, scale, shapes
        self.lengths = shapes[:1] if kernel == "periodic" else shapes

    def parts(self) -> tuple[Any, ...]:
        return self.kernel, self.axis, self.inputs, self.scale, *self.shapes

    def mapped(self, change: Callable[[Expr], Expr]) -> GaussianProcess:
        return GaussianProcess(self.kernel, self.axis, self.inputs, *map(change, (self.scale, *self.shapes)))

    def slots(self) -> list[tuple[Argument, Expr]]:
        periods = self.shapes[len(self.lengths) :]
        return [(_SCALE, self.scale), *((_LENGTH, x) for x in self.lengths), *((_PERIOD, x) for x in periods)]

    @property
    def is_markov(self) -> bool:
        return self.inputs == 1 and self.kernel in ORDERS

    def log_density(self, x: Expr) -> Expr:
        return node(_DENSITY, (absolute(x), self.scale, *self.shapes, data(self.kernel)), self.axis)

    def correlation(self, apart: Sequence[Expr]) -> Expr:
        """Return that of two points, given their distance for each length."""
        if self.kernel == "periodic":
            return exp(maximum(sin(apart[0] * (math.pi / self.shapes[1])) ** 2 * (-2 / self.shapes[0] ** 2), _FAINTEST))
        scaled = [each * (1 / length) for each, length in zip(apart, self.lengths, strict=True)]
        square = sum((each * each for each in scaled), ZERO)
        if self.kernel not in ORDERS:
            return exp(maximum(-0.5 * square, _FAINTEST))
        order = ORDERS[self.kernel]
        # The tiny term keeps the root's slope finite at a distance of zero.
        x = -maximum((sqrt(square + 1e-200) if scaled[1:] else scaled[0]) * -math.sqrt(2 * order - 1), _FAINTEST)
        return exp(-x) * (ONE, 1 + x, 1 + x + x * x / 3)[order - 1]

    def innovations(self, state: Expr) -> Innovations:
        if not self.is_markov:
            between = self.correlation([distances(self.axis, k, len(self.lengths)) for k in range(len(self.lengths))])
            return Innovations((state,), (state,), between=between, stretch=self.scale)
        order, gaps = ORDERS[self.kernel], spacing(self.axis)
        (nilpotent, settled), begun = _matern(order), gaps < math.inf
        x = where(begun, gaps, 0) * (math.sqrt(2 * order - 1) / self.shapes[0])
        powers = [np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(order)]
        growth = np.sum([each.astype(object) * np.array(x**k) for k, each in enumerate(powers)], axis=0)
        fading = begun * exp(maximum(-x, _FAINTEST))
        states = (state, *(symbol(f"derivative {k} of {state.label}", self.axis) for k in range(1, order)))
        expected = (growth * fading) @ np.array([gather(each, previous(self.axis)) for each in states], object)
        noise = settled - (growth @ settled.astype(object) @ growth.T) * (fading * fading)
        covariance = tuple(tuple(as_expr(noise[min(a, b), max(a, b)]) for b in range(order)) for a in range(order))
        return Innovations(states, tuple(map(Expr.__sub__, states, expected)), covariance, stretch=self.scale)
