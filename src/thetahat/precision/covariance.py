"""The covariance of many effects, kept as its factors so that it takes no more memory than the model does."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.precision.inverse import Inverse
from thetahat.precision.pattern import Pattern

# A matrix of up to this size, 320 kB, is quicker to read than its factors, and stacks with those of other series.
MOST_DENSE = 200
_CELLS = 2**18  # Of the arrays that are worked on at once.


@dataclass(frozen=True, eq=False)
class Factored:
    """The matrix S·H⁻¹·Sᵀ + FᵀF, but with `block` among the `places`, and NaN in the rows and columns that are `held`.

    H has the `curvature` at the entries of its `pattern`. S is the sparse `stretch`, and F is `inherited`. It is read
    as an array is: by `diagonal()`, and by two arrays of places.
    """

    pattern: Pattern
    curvature: Array
    stretch: Any
    inherited: Array
    places: Array
    block: Array
    held: Array

    def __len__(self) -> int:
        return len(self.held)

    def __reduce__(self) -> tuple[Any, ...]:
        return Factored, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def _inverse(self) -> Inverse:
        return Inverse(self.pattern, self.curvature[None])

    @cached_property
    def _variances(self) -> Array:
        return self[np.arange(len(self)), np.arange(len(self))]

    def diagonal(self) -> Array:
        return self._variances

    @np.errstate(all="ignore")
    def __getitem__(self, pairs: tuple[Array, Array]) -> Array:
        """Return the entries at places that broadcast together. A column of places and a row give a sub-block."""
        rows, columns = pairs
        if rows.shape[1:] == (1,) and columns.size == columns.shape[-1]:
            few, many = rows.ravel(), columns.ravel()
            found = self._between(few, many) if len(few) <= len(many) else self._between(many, few).T
        else:
            first, second = (each.ravel() for each in np.broadcast_arrays(rows, columns))
            found, step = np.empty(len(first)), _CELLS // max(len(self.inherited), 1)
            for some in (slice(i, i + step) for i in range(0, len(first), step)):
                found[some] = self._at(first[some], second[some])
            found = found.reshape(np.broadcast_shapes(rows.shape, columns.shape))
        position = np.full(len(self), -1)
        position[self.places] = np.arange(len(self.places))
        i, j = position[rows], position[columns]
        inside = (i >= 0) & (j >= 0)
        found[inside] = self.block[tuple(np.broadcast_to(each, inside.shape)[inside] for each in (i, j))]
        found[self.held[rows] | self.held[columns]] = np.nan
        return found

    def _between(self, rows: Array, columns: Array) -> Array:
        found, others = self.inherited[:, rows].T @ self.inherited[:, columns], self.stretch[columns]
        moving, step = np.flatnonzero(np.diff(self.stretch.indptr)[rows]), max(_CELLS // self.pattern.size, 1)
        for some in (moving[i : i + step] for i in range(0, len(moving), step)):
            found[some] += (others @ self._inverse.times(self.stretch[rows[some]].toarray()).T).T
        return found

    def _at(self, rows: Array, columns: Array) -> Array:
        # A term for each entry of one row of the stretch with each entry of the other.
        starts, widths = self.stretch.indptr, np.diff(self.stretch.indptr)
        counts = widths[rows].astype(np.int64) * widths[columns]
        pair = np.repeat(np.arange(len(rows)), counts)
        a, b = np.divmod(np.arange(len(pair)) - (counts.cumsum() - counts)[pair], widths[columns][pair])
        a, b, slopes, inner = a + starts[rows][pair], b + starts[columns][pair], self.stretch.data, self.stretch.indices
        terms = slopes[a] * slopes[b] * self._inverse.at(inner[a].astype(np.int64), inner[b].astype(np.int64))
        inherited = (self.inherited[:, rows] * self.inherited[:, columns]).sum(0)
        return np.asarray(inherited + np.bincount(pair, terms, len(rows)))

    def times(self, vectors: Array) -> Array:
        vectors = np.where(self.held, 0, vectors)
        found = (self.stretch @ self._inverse.times(np.ascontiguousarray((self.stretch.T @ vectors.T).T)).T).T
        return np.where(self.held, 0, found + vectors @ self.inherited.T @ self.inherited)


Covariance = Array | Factored


def dense(covariance: Covariance) -> Array:
    """Return the whole matrix, as a new array."""
    every = np.arange(len(covariance))
    return covariance[every[:, None], every]


def compact(covariance: Factored) -> Covariance:
    """Return the form that suits the matrix's size."""
    return covariance if len(covariance) > MOST_DENSE else dense(covariance)


def without(covariance: Covariance, held: Array) -> Covariance:
    """Return the matrix with NaN in the rows and columns of the `held` parameters."""
    if isinstance(covariance, Factored):
        return replace(covariance, held=covariance.held | held)
    return np.where(held | held[:, None], np.nan, covariance)


def stretched(covariance: Covariance, factors: Array) -> Covariance:
    """Return the covariance once each parameter is multiplied by its factor."""
    if not isinstance(covariance, Factored):
        return np.asarray(covariance * factors * factors[:, None])
    stretch, own = covariance.stretch.copy(), factors[covariance.places]
    stretch.data *= factors.repeat(np.diff(stretch.indptr))
    block = covariance.block * own * own[:, None]
    return replace(covariance, stretch=stretch, inherited=covariance.inherited * factors, block=block)


def times(vectors: Array, covariance: Covariance) -> Array:
    """Multiply rows by the matrix, in which what is unknown counts as zero."""
    return covariance.times(vectors) if isinstance(covariance, Factored) else vectors @ np.nan_to_num(covariance)
