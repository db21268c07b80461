"""A mixture of multivariate t distributions, each with a wider copy, for a batch of series.

Points have shape (series, dimension, points), so that each coordinate is contiguous. A component is handled in its own
standard units throughout, so no covariance is formed, and the units and collinearity of the target cost no digits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import WIDTH, Cells, Lanes, each, summed, total, vectors
from thetahat.kernel.compiled.code import REAL, Value, Variable
from thetahat.kernel.compiled.procedure import Procedure, room
from thetahat.kernel.compiled.random import Random

_LEAST_WEIGHT = 0.05  # A light mode is still proposed often enough to be weighed, at a small cost in acceptance.


@dataclass(frozen=True)
class Tails:
    df: int
    wide_df: int
    wide_scale: float


def _floored(weight: Array) -> Array:
    weight = np.where(weight > 0, np.maximum(weight, _LEAST_WEIGHT), 0)
    return weight / weight.sum(1, keepdims=True)


def _log_constant(df: int, dimension: int) -> float:
    return math.lgamma((df + dimension) / 2) - math.lgamma(df / 2) - dimension / 2 * math.log(df * math.pi)


@dataclass(frozen=True)
class TMixture:
    """A t mixture for each series. `centre` is (series, components, dimension); each `factor` is lower triangular."""

    centre: Array
    factor: Array
    weight: Array
    tails: Tails

    @classmethod
    def along(cls, centre: Array, axes: Array, weight: Array, tails: Tails) -> TMixture:
        """Build a mixture from any square `axes` for each component, raising weights that are very small."""
        upper = np.asarray(np.linalg.qr(axes.swapaxes(2, 3), mode="r"))
        return cls(np.ascontiguousarray(centre), upper.swapaxes(2, 3).copy(), _floored(weight), tails)

    def select(self, part: Array | tuple[slice, slice]) -> TMixture:
        """Return the mixture of some of the series, or of the series and the components."""
        return TMixture(self.centre[part], self.factor[part], self.weight[part], self.tails)

    def draw(self, keys: Sequence[int], count: int, wide_share: float) -> Array:
        """Draw `count` points for each series, from the random stream of its key."""
        tails, dimension = self.tails, self.centre.shape[2]
        points, wide = np.empty((len(keys), dimension, count)), (tails.wide_df, float(tails.wide_scale), wide_share)
        _draw(np.array(keys), self.centre, self.factor, self.weight, tails.df, *wide, room(dimension + 2), points)
        return points

    def log_density(self, points: Array, wide_share: float) -> Array:
        tails, (_, components, dimension) = self.tails, self.centre.shape
        share = (1 - wide_share) * math.exp(_log_constant(tails.df, dimension))
        wide = wide_share * math.exp(_log_constant(tails.wide_df, dimension)) / tails.wide_scale**dimension
        shapes = np.array([[[share, tails.df, 1], [wide, tails.wide_df, tails.wide_scale]]])
        found, work = np.empty(points.shape[::2]), (np.empty((1, components)), room(dimension))
        _log_density(np.ascontiguousarray(points), self.centre, self.factor, self.weight, shapes, *work, found)
        return found

    def _shares(self, points: Array, weights: Array) -> Array:
        """Split each point's weight between the components."""
        if (components := self.weight.shape[1]) == 1:
            return weights[:, None]
        parts = (self.select(np.s_[:, k : k + 1]) for k in range(components))
        densities = np.stack([part.log_density(points, 0.0) for part in parts], axis=1)
        densities = np.exp(densities - densities.max(1, keepdims=True)) * (self.weight > 0)[:, :, None]
        return weights[:, None] * densities / (densities.sum(1, keepdims=True) + 1e-300)

    def refitted(self, points: Array, weights: Array, pseudo_draws: float) -> TMixture:
        """Take one EM step on weights that sum to 1, with each component held towards its past by `pseudo_draws`."""
        (_, dimension, count), shares = points.shape, self._shares(points, weights)
        centre, factor = self.centre.copy(), self.factor.copy()
        work = np.empty((1, dimension + 1, count)), np.empty((1, dimension + 1, dimension))
        _refit(np.ascontiguousarray(points), shares, float(self.tails.df), float(pseudo_draws), *work, centre, factor)
        weight = self.weight if shares.shape[1] == 1 else _floored((shares.sum(2) + 1e-100) * (self.weight > 0))
        return replace(self, centre=centre, factor=factor, weight=weight)


def _chi_square(random: Random, df: Value, most: Value, normal: Value) -> Value:
    """Draw a chi-square: twice an exponential for each two degrees of freedom, and a squared normal for an odd one."""
    product = Variable(df.code.literal(1, REAL, WIDTH))
    for pair in each(most >> 1):
        product.set(product.get() * (pair < df >> 1).select(random.uniform(), 1))
    return (df & 1).equals(1).select(normal * normal, 0) - 2 * maths.log(product.get())


@Procedure
def _draw(
    key: Value,
    centre: Cells,
    factor: Cells,
    weight: Cells,
    df: Value,
    wide_df: Value,
    wide_scale: Value,
    wide_share: Value,
    noise: Cells,
    points: Cells,
) -> None:
    (components, dimension), count = centre.shape, points.shape[1]
    for lanes in vectors(count):
        random = Random(key, lanes, count)
        for j in each(dimension + 1, 2):
            noise[j, :], noise[j + 1, :] = random.normals()
        wide = random.uniform() < wide_share
        own_df = wide.select(wide_df, df)
        chi_square = _chi_square(random, own_df, (df > wide_df).select(df, wide_df), noise[dimension, :])
        stretch, pick = wide.select(wide_scale, 1) * (own_df.real() / chi_square).sqrt(), Variable(random.uniform())
        # A point is left with the last component whose share of the unit interval begins below its pick.
        for k in each(components):
            own = lanes.only(k.equals(0) | ((pick.get() > 0) & (weight[k] > 0)))
            pick.add(-weight[k])
            with own.first.code.when(own.any()):
                for i in each(dimension):
                    offset = summed(i + 1, lambda j: factor[k, i, j] * noise[j, :], WIDTH)
                    points[i, own] = centre[k, i] + stretch * offset


def _standardise(points: Cells, lanes: Lanes, centre: Cells, factor: Cells, into: Cells, place: Lanes | slice) -> Value:
    """Put the points `into` a component's units, by forward substitution. Returns their squared lengths."""

    def square(i: Value) -> Value:
        explained = summed(i, lambda j: factor[i, j] * into[j, place], WIDTH)
        into[i, place] = standard = (points[i, lanes] - centre[i] - explained) / factor[i, i]
        return standard * standard

    return summed(centre.shape[0], square, WIDTH)


def _whole_power(base: Value, exponent: Value) -> Value:
    result, square, left = Variable(base.code.literal(1, REAL, WIDTH)), Variable(base), Variable(exponent)
    with base.code.while_any(lambda: left.get() > 0):
        result.set(result.get() * (left.get() & 1).equals(1).select(square.get(), 1))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
    return result.get()


@Procedure
def _log_density(
    points: Cells,
    centre: Cells,
    factor: Cells,
    weight: Cells,
    shapes: Cells,
    densities: Cells,
    work: Cells,
    found: Cells,
) -> None:
    """Fill `found`. `shapes` has the constant, the df and the scale of a standard t, and of its wide copy."""
    components, dimension = centre.shape
    # Densities are summed in units of the first component's volume, which may itself overflow.
    log_unit = summed(dimension, lambda i: maths.log(abs(factor[0, i, i])))
    for k in each(components):
        densities[k] = weight[k] * maths.exp(log_unit - summed(dimension, lambda i: maths.log(abs(factor[k, i, i]))))

    def density(k: Value, lanes: Lanes) -> Value:
        squares = _standardise(points, lanes, centre[k], factor[k], work, slice(None))

        def of_copy(copy: Value) -> Value:
            height, df, scale = (shapes[copy, i] for i in range(3))
            root = (df * scale * scale / (df * scale * scale + squares)).sqrt()
            return height * _whole_power(root, df.convert("fptosi", dimension.kind) + dimension)

        return densities[k] * summed(shapes.shape[0], of_copy, WIDTH)

    for lanes in vectors(points.shape[1]):
        found[lanes] = maths.log(summed(components, lambda k: density(k, lanes), WIDTH) + 1e-300) - log_unit


@Procedure
def _refit(
    points: Cells,
    shares: Cells,
    df: Value,
    pseudo_draws: Value,
    work: Cells,
    small: Cells,
    centre: Cells,
    factor: Cells,
) -> None:
    for k in each(centre.shape[0]):
        _refit_component(points, shares[k], df, pseudo_draws, work, small, centre[k], factor[k])


def _refit_component(
    points: Cells, shares: Cells, df: Value, pseudo: Value, standard: Cells, root: Cells, centre: Cells, factor: Cells
) -> None:
    """Update one component. In its old standard units, the new centre is `trust * shift` and the factor `root`."""
    dimension, count = points.shape
    pulls, shift = standard[dimension], root[dimension]
    for lanes in vectors(count):
        squares = _standardise(points, lanes, centre, factor, standard, lanes)
        pulls[lanes] = shares[lanes] * (df + dimension.real()) / (df + squares)
    mass, pull = (total(count, x.__getitem__) + 1e-100 for x in (shares, pulls))
    effective = mass * mass / (total(count, lambda at: shares[at] * shares[at]) + 1e-100)
    trust = effective / (effective + pseudo)
    for i in each(dimension):
        shift[i] = total(count, lambda at: pulls[at] * standard[i, at]) / pull
        for j in each(i + 1):
            scatter = total(count, lambda at: pulls[at] * (standard[i, at] - shift[i]) * (standard[j, at] - shift[j]))
            # Cholesky's row. In a funnel one point can outweigh the rest so far that the sum is singular to rounding.
            spread = i.equals(j).select(1 + 1e-12, 1) * trust * scatter / mass + i.equals(j).select(1 - trust, 0)
            rest = spread - summed(j, lambda m: root[i, m] * root[j, m])
            root[i, j] = i.equals(j).select(rest.sqrt(), rest / root[j, j])
    for i in each(dimension):
        centre[i] = centre[i] + trust * summed(i + 1, lambda j: factor[i, j] * shift[j])
        for j in each(i + 1):
            factor[i, j] = summed(i + 1, lambda m: factor[i, m] * root[m, j], start=j)
