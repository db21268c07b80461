"""Draw the effects of a new level given its own rows, with the other parameters as the fit left them.

For each draw of those, Newton's method finds the mode of the effects' normal scores, and importance resampling corrects
the normal approximation there. Levels that share a row form a cluster, and the clusters are worked on side by side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from thetahat.algebra.axes import sums_by_level
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, ZERO, data, where
from thetahat.arrays import Array
from thetahat.errors import DataError, NotApplicableError
from thetahat.inference.prediction.new_levels import Labels, groupings, new_places, put_effects
from thetahat.inference.prediction.population import lacks_a_group
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, Numbers
from thetahat.model.data.selection import empty_cells
from thetahat.model.dynamic.order import series_codes
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.tables import Table

# For each of so many draws of the other parameters, so many candidates, of which so many are kept.
_VECTORS, _CANDIDATES, _KEPT = 1000, 32, 8
# A quarter of the candidates are this much wider, which bounds the weights where a tail is long.
_WIDE, _WIDER = 8, 2.0
_TRIALS, _STARTS = 256, 4  # The search for a mode begins at the best few of so many draws from the population.
_ITERATIONS, _HALVINGS = 50, 12  # Far more than Newton's method needs.
_SETTLED = 0.02  # A mode this near, in squared standard deviations, costs 2% of the effective draws.
_PROBE = 0.3  # In standard deviations: wide enough to hide a solver's error, and the mode need not be exact.
_LEAST_SHARE = 0.1  # With fewer than three effective candidates for each draw, resampling corrects little.
_MOST_TOGETHER = 100  # The curvatures of so many effects take seconds to factor.
_CELLS = 2**19
_ADVICE = "add the rows to the data and fit again, or leave out the response to predict from the population"


def responses_in(model: Model, table: Table) -> list[Array]:
    """Mark for each line the rows that have its response. Rows that name no group have no level to inform."""
    numeric, found = {each.column for each in model.spec.inputs if isinstance(each, Numbers)}, list[Array]()
    for response in (each.response for each in model.spec.observations):
        columns = model.spec.columns_in([response.lower, response.upper])
        if set(columns) <= set(table.names) and not lacks_a_group(model, table):
            empty = np.array([empty_cells(table, name, name in numeric) for name in columns])
            found.append(np.asarray(~(empty.all(0) if response.gaps else empty.any(0))))
        else:
            found.append(np.zeros(table.n_rows, bool))
    return found


def clusters_of(codes: Sequence[Array]) -> Array:
    """Number the rows so that those which share any of the codes, but for -1, have the same number."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    rows = len(codes[0])
    firsts = rows + np.cumsum([0, *(each.max() + 1 for each in codes)])
    way, row = np.nonzero(np.array(codes) >= 0)
    edges = sparse.coo_array((np.ones(len(row)), (row, firsts[way] + np.array(codes)[way, row])), (firsts[-1],) * 2)
    return np.unique(connected_components(edges, directed=False)[1][:rows], return_inverse=True)[1]


class _Evidence:
    """The log-density of the new levels' scores, of shape (points, clusters, width), given some rows.

    `slots` says where each effect's levels stand among the flattened scores, and `of_rows` does so for each row.
    """

    def __init__(self, model: Model, new: Labels, seen: Sequence[Array]) -> None:
        self.places, self.term, masks = new_places(model, new), ZERO, {}
        groups = [each for each in groupings(model) if new.get(each.axis) and each.leaf in model.values]
        known = {each.axis: len(model.memory.labels[each.axis]) - len(new[each.axis]) for each in groups}
        codes = {each.axis: (model.values[each.leaf][0, 0] - known[each.axis]).clip(-1) for each in groups}
        series = [series_codes(model.table, model.spec.series_columns.series)] if model.dependence.needs_history else []
        self.cluster = clusters_of([*codes.values(), *series])
        counted = np.max(list(codes.values()), axis=0) >= 0
        for number, (line, rows) in enumerate(zip(model.spec.observations, seen, strict=True)):
            if rows.any():
                masks[mask := data(f"new rows of line {number}", ROWS)] = 1.0 * (rows & counted)[None, None]
                line = line if model.dependence.is_ordered else replace(line, seen=ONE)
                self.term += where(mask, pointwise_log_likelihood(model, line) * (model.counts or ONE), 0)
        self.model, self.count = model.with_values(masks), int(self.cluster.max()) + 1
        owners, by_row = [], []
        for symbol in self.places:
            own, owner = codes.get(symbol.axis, np.full(model.rows, -1)), np.zeros(len(new[symbol.axis]), int)
            owner[own[own >= 0]] = self.cluster[own >= 0]
            owners.append(owner)
            by_row.append(own)
        order = (every := np.concatenate(owners)).argsort(stable=True)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(every[order], every[order])
        self.width = int(ranks.max()) + 1
        self.slots = np.split(every * self.width + ranks, np.cumsum(list(map(len, owners)))[:-1])
        # A row with a known level has no slope in the scores, so any of its cluster's will do.
        self.of_rows = [
            np.where(own >= 0, slots[own], self.cluster * self.width)
            for own, slots in zip(by_row, self.slots, strict=True)
        ]

    def completed(self, vectors: Array, scores: Array) -> Array:
        vectors, flat = vectors[None].copy(), scores.reshape(1, len(scores), -1)
        own = {symbol: flat[:, :, slots] for symbol, slots in zip(self.places, self.slots, strict=True)}
        put_effects(self.model, vectors, self.places, own)
        return np.asarray(vectors[0])

    def _by_row(self, vectors: Array, scores: Array) -> Array:
        terms = evaluate(self.term, self.model.at(self.completed(vectors, scores)[None]))
        return np.broadcast_to(terms[0], (len(scores), self.model.rows))

    @staticmethod
    def _sums(terms: Array, index: Array, size: int) -> Array:
        return sums_by_level(terms[None], index, size)[0]

    def _total(self, terms: Array, scores: Array) -> Array:
        return np.fmax(self._sums(terms, self.cluster, self.count) - np.square(scores).sum(2) / 2, -np.inf)

    def value(self, vectors: Array, scores: Array) -> Array:
        return self._total(self._by_row(vectors, scores), scores)

    def local(self, vectors: Array, scores: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Return the value, its slopes and minus its Hessian. All the levels of an effect are moved at once."""
        size, flat, centre = self.count * self.width, steps.reshape(len(steps), -1), self._by_row(vectors, scores)
        moves = [(flat * np.isin(np.arange(size), slots)).reshape(scores.shape) for slots in self.slots]

        def probe(move: Array) -> tuple[Array, Array]:
            ahead, behind = self._by_row(vectors, scores + move), self._by_row(vectors, scores - move)
            differences = np.nan_to_num([(ahead - behind) / 2, 2 * centre - ahead - behind], posinf=0, neginf=0)
            return differences[0], differences[1]

        alone, rows = list(map(probe, moves)), self.of_rows
        slope = sum(self._sums(first, own, size) for (first, _), own in zip(alone, rows, strict=True)) / flat
        seconds = {(a, a): second / 2 for a, (_, second) in enumerate(alone)}
        for a, b in combinations(range(len(moves)), 2):
            seconds[a, b] = (probe(moves[a] + moves[b])[1] - alone[a][1] - alone[b][1]) / 2
        cells = size * self.width
        half = sum(self._sums(x, rows[a] * self.width + rows[b] % self.width, cells) for (a, b), x in seconds.items())
        half = np.reshape(half, (*scores.shape, self.width)) / steps[..., None] / steps[..., None, :]
        return self._total(centre, scores), slope.reshape(scores.shape) - scores, half + half.mT + np.eye(self.width)

    def modes(self, vectors: Array, scores: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Return the modes that these scores lead to, the axes there as columns, and steps that suit them."""
        scores, steps, going = scores.copy(), steps.copy(), np.arange(len(scores))
        axes = np.empty((*scores.shape, self.width))
        for _ in range(_ITERATIONS):
            value, slope, curvature = self.local(vectors[going], scores[going], steps[going])
            sizes, rotation = np.linalg.eigh(np.nan_to_num(curvature))
            # Where the density is not concave, the population's own spread stands in.
            own = axes[going] = rotation / np.sqrt(np.where(sizes > 0.25, sizes, np.fmax(-sizes, 1)))[..., None, :]
            suited = _PROBE / np.sqrt(np.fmax(curvature.diagonal(0, 2, 3), 1))
            rough, steps[going] = (steps[going] > 3 * suited).any((1, 2)), suited
            whitened = np.einsum("pcij,pci->pcj", own, slope)
            step, decrement = np.einsum("pcij,pcj->pci", own, whitened), np.square(whitened).sum(2)
            for _ in range(_HALVINGS):
                fell = (self.value(vectors[going], scores[going] + step) < value) & (decrement > _SETTLED)
                if not fell.any():
                    break
                step[fell] *= 0.3
            scores[going] += step * ~fell[..., None]
            gaining = (decrement > _SETTLED) & ~fell & (np.vecdot(step, slope) > _SETTLED / 10)
            if not (going := going[gaining.any(1) | rough]).size:
                break
        return scores, axes, steps

    def resampled(self, vectors: Array, modes: Array, axes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `_KEPT` draws of the scores for each vector, and each cluster's share of effective candidates."""
        shocks = rng.standard_normal((len(modes), _CANDIDATES // 2, *modes.shape[1:]))
        shocks[:, : _WIDE // 2] *= _WIDER
        shocks = np.concatenate([shocks, -shocks], axis=1)
        squares, candidates = np.square(shocks).sum(3) / 2, modes[:, None] + np.einsum("pcij,pmcj->pmci", axes, shocks)
        wide = np.log(_WIDE / (_CANDIDATES - _WIDE)) - self.width * np.log(_WIDER) - squares / _WIDER**2
        logs = self.value(vectors.repeat(_CANDIDATES, 0), candidates.reshape(-1, *modes.shape[1:]))
        logs = logs.reshape(squares.shape) - np.logaddexp(-squares, wide)
        weights = np.nan_to_num(np.exp(logs - logs.max(1, keepdims=True)))
        weights /= weights.sum(1, keepdims=True)
        marks = (np.arange(_KEPT)[:, None] + rng.random((len(modes), 1, self.count))) / _KEPT
        chosen = (weights.cumsum(1)[:, None, :-1] < marks[:, :, None]).sum(2)
        shares = np.nan_to_num(1 / np.square(weights).sum(1) / _CANDIDATES)
        return np.take_along_axis(candidates, chosen[..., None], 1).reshape(-1, *modes.shape[1:]), shares.sum(0)


@np.errstate(all="ignore")
def informed(model: Model, draws: Array, new: Labels, seen: Sequence[Array], rng: np.random.Generator) -> Array:
    """Return the draws with the new levels' effects given the model's rows, of which each line has `seen` some."""
    evidence = _Evidence(model, new, seen)
    shape, clusters = (evidence.count, evidence.width), np.arange(evidence.count)
    if evidence.width > _MOST_TOGETHER:
        raise NotApplicableError(f"the new rows tie {evidence.width:,} effects of new levels together; {_ADVICE}")
    some = np.linspace(0, (half := draws.shape[1] // 2) - 1, _VECTORS // 2).astype(int)
    vectors, trials = draws[0, np.append(some, some + half)], rng.standard_normal((_TRIALS, *shape))
    centre = np.median(vectors, axis=0, keepdims=True).repeat(_TRIALS, 0)
    trials[0], most = 0, max(_CELLS // max(model.rows, model.dimension, evidence.width * trials[0].size), 1)
    heights = np.vstack([evidence.value(centre[: len(x)], x) for x in np.split(trials, range(most, _TRIALS, most))])
    starts = trials[(-heights).argsort(0)[:_STARTS], clusters]
    modes, _, steps = evidence.modes(centre[:_STARTS], starts, np.full(starts.shape, _PROBE / 10))
    heights = evidence.value(centre[:_STARTS], modes)
    for cluster in np.flatnonzero(heights.max(0) == -np.inf)[:1]:
        place = model.table.locate(int(np.argmax(evidence.cluster == cluster)))
        raise DataError(f"in the new data, the level at {place} has responses that the model calls impossible")
    start, step = (each[heights.argmax(0), clusters] for each in (modes, steps))
    found, shares = [], np.zeros(evidence.count)
    for part in np.split(vectors, range(most, _VECTORS, most)):
        modes, axes, _ = evidence.modes(part, *(np.repeat(each[None], len(part), 0) for each in (start, step)))
        for own in np.array_split(np.arange(len(part)), min(-(-len(part) * _CANDIDATES // most), len(part))):
            scores, share = evidence.resampled(part[own], modes[own], axes[own], rng)
            found.append(evidence.completed(part[own].repeat(_KEPT, 0), scores))
            shares += share / _VECTORS
    if shares.min() < _LEAST_SHARE:
        raise NotApplicableError(f"given its own rows, the effects of a new level are too far from normal; {_ADVICE}")
    return np.concatenate(found)[None]
