"""What adaptive Gauss-Hermite quadrature adds to Laplace's approximation (Liu and Pierce 1994).

Each level of the largest grouping is integrated by itself, around its mode, with any other effects at theirs. The
gradient is that of the joint log-density, averaged over the nodes by their weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy.special import logsumexp, ndtri, roots_hermitenorm

from thetahat.algebra.axes import SUM, sum_over, sums_by_level
from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, data, leaves, ordered, substitute, symbol
from thetahat.arrays import Array
from thetahat.solvers.lattice import unit_points

# The nodes along each axis, at each level of refinement. The first is Laplace's method.
_ORDERS = {1: (1, 5, 9, 15, 25, 41, 71, 121), 2: (1, 3, 5, 9, 15, 25), 3: (1, 3, 5, 7, 11), 4: (1, 3, 5, 7)}
_SAMPLED = (1, 128, 512, 2048)  # With more effects to a level, the nodes are a sample of this size.
_CELLS = 2**17  # The rows of all the nodes that are evaluated at once.


def levels_of(width: int) -> int:
    return len(_ORDERS.get(width, _SAMPLED))


@lru_cache(maxsize=64)
def rule(width: int, level: int) -> tuple[Array, Array]:
    """Return nodes of shape (count, width) for a standard normal, and the logs of their weights over its density."""
    if width in _ORDERS:
        points, weights = roots_hermitenorm(_ORDERS[width][level])
        nodes, logs = (np.array(list(product(x, repeat=width))) for x in (points, np.log(weights / weights.sum())))
        return nodes, logs.sum(1) + np.square(nodes).sum(1) / 2
    # Pairs of opposite points with the exact covariance, so that the gradient of a normal integrand has no error.
    half = ndtri(unit_points(_SAMPLED[level] // 2, width))
    half = np.linalg.qr(half).Q * np.sqrt(len(half))
    nodes = np.concatenate([half, -half])
    return nodes, np.square(nodes).sum(1) / 2 - np.log(len(nodes))


@dataclass(frozen=True)
class Terms:
    """The joint log-density's terms that hold an effect, each along the axis of its look-up in `owners`.

    `slopes` is the gradient of their sum under the `weights`: in the parameters, and then in the look-ups.
    """

    each: tuple[Expr, ...]
    owners: tuple[Expr, ...]
    weights: tuple[Expr, ...]
    slopes: tuple[Expr, ...]


@lru_cache(maxsize=64)
def terms_of(joint: Expr, parameters: tuple[Expr, ...], unknowns: tuple[Expr, ...], leading: tuple[int, ...]) -> Terms:
    """Split the joint log-density by the look-ups at the `leading` places, which are those of the largest grouping."""
    found: dict[int, Expr] = {}
    for total in (x for x in ordered([joint]) if x.op is SUM):
        inside = leaves([total], SYMBOL)
        if own := [k for k in leading if unknowns[k] in inside]:
            stand_in = symbol("a sum")
            factor = derivative(substitute([joint], {total: stand_in})[0], stand_in)
            owner = next((k for k in found if k in own), own[0])
            found[owner] = found.get(owner, ZERO) + substitute([factor], {stand_in: total})[0] * total.args[0]
    weights = tuple(data(f"weights of the nodes {k}", unknowns[k].axis) for k in found)
    weighed = sum((sum_over(w.axis, term, w) for w, term in zip(weights, found.values(), strict=True)), ZERO)
    moving = unknowns if len(leading) < len(unknowns) else ()
    return Terms(
        tuple(found.values()), tuple(unknowns[k] for k in found), weights, gradient(weighed, (*parameters, *moving))
    )


class Quadrature:
    """The rule of one `level` around one mode. `values` has its parameters, and `indices` the blocks' look-ups."""

    def __init__(
        self,
        terms: Terms,
        values: dict[Expr, Array],
        indices: dict[Expr, Array],
        mode: Array,
        covariances: Array,
        level: int,
    ) -> None:
        (count, width, _), self._terms, self._values, self._indices = covariances.shape, terms, values, indices
        nodes, log_weights = rule(width, level)
        self._blocks = [indices[each] // width for each in terms.owners]
        # The mode comes first, since each level's heights are measured from it.
        self._effects = np.tile(mode, (len(nodes) + 1, 1))
        steps = np.einsum("gij,kj->kgi", np.linalg.cholesky(covariances), nodes)
        self._effects[1:, : count * width] += steps.reshape(len(nodes), -1)
        heights = np.zeros((len(self._effects), count))
        for some, at in self._chunks():
            for term, blocks in zip(evaluate_all(terms.each, at), self._blocks, strict=True):
                heights[some] += sums_by_level(term + np.zeros((1, 1, len(blocks))), blocks, count)[0]
        heights = np.fmax(heights[1:] - heights[0], -np.inf) + log_weights[:, None]
        self.gains: Array = logsumexp(heights, 0)
        self._shares = np.concatenate([-np.ones((1, count)), np.exp(heights - self.gains)])

    def _chunks(self) -> Iterator[tuple[slice, dict[Expr, Array]]]:
        step = max(_CELLS // max(map(len, self._indices.values())), 1)
        for some in (slice(first, first + step) for first in range(0, len(self._effects), step)):
            effects = self._effects[some]
            yield some, self._values | {each: effects.take(index, 1)[None] for each, index in self._indices.items()}

    def slopes(self) -> list[Array]:
        """Return how far the mean of each of the terms' slopes lies from its value at the mode."""
        found = [np.zeros(1)] * len(self._terms.slopes)
        for some, at in self._chunks():
            # A node of no weight may lie where the gradient overflows.
            shares = np.where(np.abs(self._shares[some]) > 1e-14, self._shares[some], 0)
            at |= {w: shares.take(blocks, 1)[None] for w, blocks in zip(self._terms.weights, self._blocks, strict=True)}
            parts = (x + np.zeros((1, len(shares), 1)) for x in evaluate_all(self._terms.slopes, at))
            found = [total + x[0].sum(0) for total, x in zip(found, parts, strict=True)]
        return found
