"""Gaussian processes: a Markov chain for a Matérn kernel in one input, and else dense, or in regions if large."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from thetahat.algebra.axes import gather
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, ZERO, Expr, Op, absolute, data, exp, maximum, node, sqrt, symbol, where
from thetahat.algebra.functions import sin
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families.base import Argument, Evaluator
from thetahat.families.processes import Innovations, Process
from thetahat.solvers.dissection import dissect

# The states of each Matérn kernel: the value, and as many derivatives as it has.
ORDERS = {"exponential": 1, "matern32": 2, "matern52": 3}
KERNELS = ("squared_exponential", *ORDERS, "periodic")
_SCALE, _LENGTH = Argument("scale", lower=0, name="scale"), Argument("shape", lower=0, name="length")
_PERIOD = Argument("shape", lower=0, name="period")
_FAINTEST = -40  # A smaller log-correlation is lost in rounding, and its products would be slow subnormal numbers.
MOST_EXACT = 3000  # Beyond so many points, each step of a search on a dense matrix takes seconds.
# This share of the variance is added to each point's in a region. With less, rounding shows in the gradient.
JITTER = 1e-7
KNOTS_FOR_DRAWS = 128  # In each region of a large process. Most fits need no more.


def _no_density(*_: Array) -> Array:
    raise NotApplicableError("a Gaussian process must be integrated out, as mle, reml, map and mcmc do")


# Shows what the density depends on, for the search for symmetries.
_DENSITY = Op("density of a Gaussian process", _no_density, lambda y, *args: tuple(y for _ in args))


def distances(axis: str, which: int, lengths: int) -> Expr:
    """The leaf with the distance between each two points, along one input, or along all if they share a length."""
    return data(f"distances {which} of {lengths}", f"pairs of {axis}")


def coordinates(axis: str) -> Expr:
    """The leaf with the inputs of all the points, one input after another, if they are too many for `distances`."""
    return data("coordinates", f"inputs of {axis}")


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


class Kernel(NamedTuple):
    """A kernel on numbers. Points have the shape (inputs, points)."""

    name: str
    lengths: int
    shapes: int

    def evened(self, points: Array, seen: Array) -> Array:
        """Return the points in units in which distances along the inputs compare."""
        return points / points[:, seen].std(1, keepdims=True) if self.lengths > 1 else points

    def root(self, points: Array, shapes: Array, with_slopes: bool = False) -> tuple[Array, Array]:
        """Return the lower Cholesky factor of the correlations, or NaN; and each pair's slopes in the `shapes`."""
        from scipy.linalg import lapack
        from scipy.spatial.distance import pdist, squareform

        exprs, leaves = _template(*self)
        apart = (pdist(each.T) for each in (points[:, None] if self.lengths > 1 else points[None]))
        values = dict(zip(leaves, (*apart, *shapes), strict=True))
        pairs, *slopes = evaluate_all(exprs if with_slopes else exprs[:1], values)
        np.fill_diagonal(matrix := squareform(pairs, checks=False), 1 + JITTER)
        root, failed = lapack.dpotrf(matrix.T, 1, 1, 1)
        return root + np.nan if failed else root, np.array(slopes)

    def draw(self, points: Array, shapes: Array, noise: Array) -> Array:
        """Return a draw with an sd of 1 at many points, region by region."""
        from scipy.linalg import solve_triangular

        found, seen = noise.copy(), np.ones(len(noise), bool)
        for region in dissect(self.evened(points, seen), seen, KNOTS_FOR_DRAWS):
            root, own, given = self.root(points[:, region.front], shapes)[0], found[region.front], len(region.links)
            own[:given] = solve_triangular(root[:given, :given], own[:given], lower=True, check_finite=False)
            found[region.own] = root[given:] @ own
        return found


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
    def form(self) -> Kernel:
        return Kernel(self.kernel, len(self.lengths), len(self.shapes))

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

    def correlation_at(self, apart: Array, shapes: Array) -> Array:
        """Return the correlations for numbers: distances of shape (lengths, first, second), and the `shapes`."""
        (expr, *_), leaves = _template(*self.form)
        given = (*apart.reshape(len(apart), 1, 1, -1), *shapes[:, None, None, None])
        return evaluate(expr, dict(zip(leaves, given, strict=True))).reshape(apart.shape[1:])

    def _steps(self) -> tuple[Array, Array]:
        """Return the matrix that carries the states on from the point before, and the covariance of what is new."""
        order, gaps = ORDERS[self.kernel], spacing(self.axis)
        (nilpotent, settled), begun = _matern(order), gaps < math.inf
        x = where(begun, gaps, 0) * (math.sqrt(2 * order - 1) / self.shapes[0])
        powers = [np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(order)]
        growth = np.sum([each.astype(object) * np.array(x**k) for k, each in enumerate(powers)], axis=0)
        fading = begun * exp(maximum(-x, _FAINTEST))
        noise = settled - (growth @ settled.astype(object) @ growth.T) * (fading * fading)
        return growth * fading, np.where(np.tri(order, dtype=bool), noise.T, noise)

    def innovations(self, state: Expr) -> Innovations:
        if not self.is_markov:
            return Innovations((state,), (state,), between=self._between, stretch=self.scale)
        carry, noise = self._steps()
        states = (state, *(symbol(f"derivative {k} of {state.label}", self.axis) for k in range(1, len(carry))))
        expected = carry @ np.array([gather(each, previous(self.axis)) for each in states], object)
        residuals = tuple(map(Expr.__sub__, states, expected))
        return Innovations(states, residuals, tuple(map(tuple, noise)), stretch=self.scale)

    @property
    def _between(self) -> Expr:
        return self.correlation([distances(self.axis, k, len(self.lengths)) for k in range(len(self.lengths))])

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        if not self.is_markov and size[-1] > MOST_EXACT:
            points, found = value(coordinates(self.axis)).reshape(self.inputs, -1), rng.standard_normal(size)
            shapes = np.concatenate([np.broadcast_to(value(each), (*size[:2], 1)) for each in self.shapes], 2)
            for each in np.ndindex(size[:2]):
                found[each] = self.form.draw(points, shapes[each], found[each])
            return np.asarray(value(self.scale) * found)
        if not self.is_markov:
            matrices = value(self._between)
            roots = _root(matrices.reshape(*matrices.shape[:2], size[-1], size[-1]))
            return np.asarray(value(self.scale) * np.vecdot(roots, rng.standard_normal(size)[..., None, :]))
        carry, noise = (
            np.stack([np.broadcast_to(value(x), size) for x in each.flat], -1).reshape(*size, *each.shape)
            for each in self._steps()
        )
        states = _root(noise) @ rng.standard_normal((*noise.shape[:-1], 1))
        for i in range(1, size[-1]):
            states[:, :, i] += carry[:, :, i] @ states[:, :, i - 1]
        return np.asarray(value(self.scale) * states[..., 0, 0])


def _root(covariances: Array) -> Array:
    """Return square roots of matrices that may be singular."""
    strengths, axes = np.linalg.eigh(covariances)
    return np.asarray(axes * np.sqrt(strengths.clip(0))[..., None, :])


@cache
def _template(kernel: str, lengths: int, shapes: int) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Return the correlation and its slopes in the shapes, and their leaves: the distances, then the shapes."""
    apart, own = [distances("any", k, lengths) for k in range(lengths)], [symbol(f"shape {k}") for k in range(shapes)]
    found = GaussianProcess(kernel, "any", lengths, ONE, *own).correlation(apart)
    return (found, *(derivative(found, each) for each in own)), [*apart, *own]
