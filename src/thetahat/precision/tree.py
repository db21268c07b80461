"""The precision of Gaussian processes at many points, in dense blocks along a tree of regions.

Each region's points have the kernel's distribution given some points of its parent. That is a normal distribution in
its own right, and eliminating the regions from the smallest up fills nothing in. So all else is exact for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from thetahat.arrays import Array, spans
from thetahat.families.gaussian_process import Kernel
from thetahat.precision.band import Band
from thetahat.solvers.dissection import Region, dissect

_KEPT = 2**24  # The numbers in the factors of priors that are kept for later calls.


class _Prior(NamedTuple):
    """For each region and process, the `rows` that turn its front into independent standard normals."""

    rows: list[Array]
    log_constant: float


@dataclass(frozen=True, eq=False)
class Tree:
    """Independent processes with an sd of 1 at the same `points`. A vector has all their values at each point in turn.

    Their `shapes` are the kernels' lengths and periods, end to end. A factor has a matrix for each region, which gives
    its own values from the values that it is given and its own noise.
    """

    points: Array
    seen: Array
    knots: int
    kernels: tuple[Kernel, ...]

    @property
    def width(self) -> int:
        return len(self.kernels)

    @cached_property
    def parts(self) -> list[slice]:
        """Where each kernel's shapes stand."""
        return list(spans([each.shapes for each in self.kernels]))

    @cached_property
    def regions(self) -> list[Region]:
        return dissect(self.kernels[0].evened(self.points, self.seen), self.seen, self.knots)

    @cached_property
    def _blocks(self) -> list[Region]:
        """The regions, with places in a vector for their points."""
        if self.width == 1:
            return self.regions
        each = np.arange(self.width)
        return [Region(x.parent, *((y[:, None] * self.width + each).ravel() for y in x[1:])) for x in self.regions]

    @cached_property
    def _spans(self) -> list[slice]:
        return list(spans([len(each.own) * len(each.front) for each in self._blocks]))

    @property
    def length(self) -> int:
        """The numbers in a factor."""
        return int(self._spans[-1].stop)

    def _matrices(self, factor: Array) -> list[tuple[Region, Array]]:
        return [(x, factor[own].reshape(-1, len(x.front))) for x, own in zip(self._blocks, self._spans, strict=True)]

    @cached_property
    def _priors(self) -> dict[bytes, _Prior]:
        return {}

    def __reduce__(self) -> tuple[object, ...]:
        return Tree, (self.points, self.seen, self.knots, self.kernels)

    def _prior(self, shapes: Array) -> _Prior:
        if (key := shapes.tobytes()) in self._priors:
            return self._priors[key]
        for old in list(self._priors)[: max(len(self._priors) - _KEPT // self.length, 0)]:
            del self._priors[old]
        found, total = [], -len(self.seen) * self.width * math.log(2 * math.pi) / 2
        for region in self.regions:
            points, given = self.points[:, region.front], len(region.links)
            found.append(rows := np.empty((self.width, len(region.own), len(region.front))))
            for k, (kernel, part) in enumerate(zip(self.kernels, self.parts, strict=True)):
                root = kernel.root(points, shapes[part])[0]
                rows[k] = lapack.dtrtri(root, 1)[0][given:]
                total -= np.log(root.diagonal()[given:]).sum()
        return self._priors.setdefault(key, _Prior(found, total))

    def log_density(self, shapes: Array, values: Array, slope: Array) -> float:
        """Return that of a vector, and add its gradient to `slope`."""
        (found, total), values, slope = self._prior(shapes), *(x.reshape(-1, self.width).T for x in (values, slope))
        for region, own in zip(self.regions, found, strict=True):
            for k, rows in enumerate(own):
                noise = rows @ values[k][region.front]
                slope[k][region.front] -= noise @ rows
                total -= noise @ noise / 2
        return total

    def factorise(self, shapes: Array, blocks: Array, factor: Array) -> float:
        """Factor the precision plus these `blocks` on its diagonal. Return the log of the determinant, or NaN."""
        width, total, fronts = self.width, 0.0, dict[int, Array]()
        steps = zip(self._matrices(factor), self._prior(shapes).rows, self.regions, strict=True)
        for i, ((block, matrix), rows, region) in reversed(list(enumerate(steps))):
            size, given, own = len(block.front), len(block.links), np.arange(len(region.links), len(region.front))
            front = fronts.pop(i) if i in fronts else np.zeros((size, size))
            for k in range(width):
                front[k::width, k::width] += rows[k].T @ rows[k]
            front.reshape(-1, width, len(region.front), width)[own, :, own] += blocks[region.own]
            root, failed = lapack.dpotrf(front[given:, given:], 1)
            if failed or not np.isfinite(total := total + 2 * np.log(root.diagonal()).sum()):
                factor[:] = np.nan
                return math.nan
            matrix[:, given:] = (inverse := lapack.dtrtri(root, 1)[0]).T
            if given:
                matrix[:, :given] = -inverse.T @ (border := inverse @ front[given:, :given])
                if block.parent not in fronts:
                    fronts[block.parent] = np.zeros((len(self._blocks[block.parent].front),) * 2)
                above = fronts[block.parent]
                cells = block.links[:, None] * len(above) + block.links
                above.ravel()[cells] += front[:given, :given] - border.T @ border
        return total

    def forward(self, factor: Array, vectors: Array) -> None:
        """Turn rows of standard normals into draws, in place."""
        for block, matrix in self._matrices(factor):
            vectors[:, block.own] = vectors[:, block.front] @ matrix.T

    def backward(self, factor: Array, vectors: Array) -> None:
        """The transpose of `forward`."""
        for block, matrix in reversed(self._matrices(factor)):
            own, vectors[:, block.own] = vectors[:, block.own], 0
            vectors[:, block.front] += own @ matrix

    def covariances(self, factor: Array) -> Iterator[tuple[Region, Array]]:
        """Yield each region, with the inverse among its front."""
        path: list[tuple[int, Array]] = []
        for i, (block, matrix) in enumerate(self._matrices(factor)):
            while path and path[-1][0] != block.parent:
                path.pop()
            given, found = len(block.links), np.empty((len(block.front),) * 2)
            found[:given, :given] = above = path[-1][1][block.links].take(block.links, 1) if path else found[:0, :0]
            found[given:, :given] = across = matrix[:, :given] @ above
            found[:given, given:] = across.T
            found[given:, given:] = np.hstack([across, matrix[:, given:]]) @ matrix.T
            path.append((i, found))
            yield self.regions[i], found

    def slopes(self, shapes: Array, factor: Array, left: Array, right: Array) -> Array:
        """Return the mean gradient of the log-density in the shapes, where the second moments are the inverse plus the
        symmetric part of left·rightᵀ."""
        from scipy.spatial.distance import squareform

        found, width = np.zeros(len(shapes)), self.width
        for (region, covariance), own in zip(self.covariances(factor), self._prior(shapes).rows, strict=True):
            for k, (kernel, part, rows) in enumerate(zip(self.kernels, self.parts, own, strict=True)):
                root, changes = kernel.root(self.points[:, region.front], shapes[part], True)
                a, b = left[k::width][region.front], right[k::width][region.front]
                moments = rows @ covariance[k::width, k::width] + ((rows @ a) @ b.T + (rows @ b) @ a.T) / 2
                pulls = rows.T @ (lapack.dpotrs(root, moments.T, 1)[0].T - ((moments @ rows.T) @ rows + rows) / 2)
                found[part] += changes @ squareform(pulls + pulls.T, checks=False)
        return found

    def factors(self, shapes: Array, blocks: Array) -> Band:
        """Factor some matrices, whose `blocks` have the shape (matrices, points, width, width)."""
        return _Factors(self, shapes, blocks)


class _Factors(Band):
    def __init__(self, tree: Tree, shapes: Array, blocks: Array) -> None:
        self._tree, self.factor, self.negatives = tree, np.empty((len(shapes), tree.length)), np.zeros(len(shapes))
        self.log_determinant = np.array(list(map(tree.factorise, shapes, blocks, self.factor)))

    def times(self, vectors: Array) -> Array:
        found = np.array(vectors, order="C")
        for factor, own in zip(self.factor, found, strict=True):
            self._tree.backward(factor, own)
            self._tree.forward(factor, own)
        return found

    def select(self, found: Array) -> None:
        width = self._tree.width
        rows, columns = np.triu_indices(width)
        for factor, records in zip(self.factor, found, strict=True):
            for region, covariance in self._tree.covariances(factor):
                own = width * np.arange(len(region.links), len(region.front))[:, None]
                records[region.own] = covariance[own + rows, own + columns]
