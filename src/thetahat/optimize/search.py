"""The global search, for any target: rounds of local optimisations, until few starts would end anywhere new."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.optimize.descents import COSTLY, confirm, optimise_from, resume
from thetahat.optimize.distinct import best_regular, distinct, mapped, merged, same_height
from thetahat.optimize.edges import along_edge, inside
from thetahat.optimize.moves import fresh_starts, mixed_starts, pole_starts, ridge_starts
from thetahat.optimize.newton import Optima, joined
from thetahat.optimize.trust_region import TOLERANCE
from thetahat.target.base import Part, Target

# The tolerance for a mode that only places a sampler: the last step is under a tenth of a standard error.
ROUGHLY = 1e-2
# The search ends once it expects less than this share of starts to end at an optimum that it has not seen.
_UNSEEN = 0.015
# The starts of each round. The first is enough if nearly all agree; the rest bound the time that any search takes.
_ROUNDS = (16, 16, 32, 64, 128, 256)
_BEFORE = list(accumulate(_ROUNDS, initial=0))
# The rows that a search may visit, in a few tenths of a second. It makes `_FEWEST` random starts whatever they cost.
_BUDGET, _FEWEST = 6e7, 4
# An optimisation that has not ended by then is mostly lost on a ridge; to save time only a leader is given longer.
_ITERATIONS = 60
_AT_END = 8  # On the logit scale, within 0.03% of the range.
_SLIDING = 4  # The most optimisations of a round that are followed along an edge.
# An optimum this far below the best holds no mass and is in no interval, even if it is far wider.
DEPTH = 40.0
# A search on part of the rows serves for all, if at most so many optima lie within so many units of its best.
_CARRIED, _CLEAR = 3, 10
_NEAR = 1e-4  # The tolerance on a part of the rows.
LONG = 20_000  # From so many rows on, a gradient costs more than the Python that it takes to spare one.
_ROWS_A_PARAMETER = 60  # With fewer, the maximum of a part is too poor a start to be worth its cost.


@dataclass(frozen=True)
class Search:
    """Each series' distinct `optima`, how many `starts` it had, and the height that its `first` start reached.

    A search is `unfinished` if its budget ended just as a single start had found a better optimum.
    """

    optima: Optima
    starts: Array
    first: Array
    unfinished: Array

    @classmethod
    def of(cls, optima: Optima, starts: int, first: Array) -> Search:
        return cls(optima, np.full(len(first), starts), first, np.zeros(len(first), bool))

    def select(self, series: Array) -> Search:
        return Search(self.optima[series], self.starts[series], self.first[series], self.unfinished[series])

    def redone(self, series: Array, other: Search) -> Search:
        starts, first, unfinished = self.starts.copy(), self.first.copy(), self.unfinished.copy()
        starts[series], first[series], unfinished[series] = other.starts, other.first, other.unfinished
        return Search(merged(self.optima, series, other.optima), starts, first, unfinished)


@np.errstate(all="ignore")
def search(target: Target, tolerance: float = TOLERANCE, depth: float = DEPTH) -> Search:
    """Find the optima of each series, down to `depth` below the best. No series' result depends on another's."""
    proposer = target.proposer
    if proposer.explore is not None and not proposer.unimodal:
        return _from_part(target, tolerance, depth, 0) if proposer.coarser else _in_rounds(target, tolerance, depth)
    found = descend(target, tolerance, depth)
    if proposer.explore is None or not (failed := np.flatnonzero(~_is_clear(found.optima))).size:
        return found
    return found.redone(failed, search(target.select(failed).doubted(), tolerance, depth))


def descend(target: Target, tolerance: float = TOLERANCE, depth: float = DEPTH) -> Search:
    """Find only the optima that the proposer's own starts lead to."""
    ends = _ends(target, target.proposer.starts, _ITERATIONS, tolerance)
    count = ends.value.shape[1]
    return Search.of(ends if count == 1 else distinct(ends, tolerance, depth), count, ends.value[:, 0])


@np.errstate(all="ignore")
def past_ends(target: Target, found: Search, tolerance: float = TOLERANCE) -> Search:
    """Where the best lies at one end of a closed range, start again from the other, since an angle goes round."""
    optima = found.optima
    if optima.regular[:, 0].all():
        return found
    lower, upper = target.coordinates.ends(best := optima.point[:, :1])
    at_end = np.isfinite(upper - lower) & (np.abs(best) > _AT_END) & ~optima.regular[:, :1, None]
    if not (some := np.flatnonzero(at_end.any((1, 2)))).size:
        return found
    ends = _ends(target.select(some), np.where(at_end, -3 * np.sign(best), best)[some], _ITERATIONS, tolerance)
    return replace(found, optima=merged(optima, some, distinct(joined([optima[some], ends]), tolerance, DEPTH)))


def _is_clear(optima: Optima) -> Array:
    """Whether the highest end is a smooth maximum."""
    return np.asarray(optima.regular[:, 0] & (optima.value[:, 0] >= optima.value.max(1) - 100 * TOLERANCE))


def _ends(
    target: Target,
    starts: Array,
    iterations: int,
    tolerance: float,
    spared: float = 0.5,
    factor: Array | None = None,
    goals: Array | None = None,
) -> Optima:
    """Optimise from the starts. Any beyond the edges are moved inside, unless no more than a share can be `spared`.

    The highest ends that an edge has stopped slide along it, and a leader that has not settled gets longer.
    """
    ends = optimise_from(target, starts, iterations, factor, tolerance, factor is not None, goals)
    if target.edges and (outside := ends.value == -np.inf).mean(1).max() > spared:
        place = np.nonzero(outside & (outside.mean(1, keepdims=True) > spared))
        own, starts = target.select(place[0]), starts.copy()
        starts[place] = (moved := inside(own, starts[place][:, None]))[:, 0]
        ends[place] = optimise_from(own, moved, iterations, tolerance=tolerance)[:, 0]
    if ends.regular.all():
        return ends
    confirm(target, ends)
    heights = np.where(np.isfinite(ends.value) & ~ends.regular, ends.value, -np.inf)
    if target.edges and (stopped := ends.blocked & (heights > best_regular(ends)[:, None] - DEPTH)).any():
        place = np.nonzero(stopped & (np.where(stopped, -heights, np.inf).argsort(1).argsort(1) < _SLIDING))
        slid = along_edge(target.select(place[0]), ends.point[place][:, None], starts[place][:, None], tolerance)[:, 0]
        gains = slid.settled & (slid.value > ends.value[place] - same_height(tolerance))
        ends[tuple(each[gains] for each in place)] = slid[gains]
        heights = np.where(np.isfinite(ends.value) & ~ends.regular, ends.value, -np.inf)
    leading = (np.arange(heights.shape[1]) == heights.argmax(1)[:, None]) & ~(ends.blocked & ends.settled)
    if (leading := leading & (heights > best_regular(ends)[:, None] + same_height(tolerance))).any():
        resume(target, ends, leading, tolerance)
    return ends


def _unseen(heights: Array, same: float) -> Array:
    """Return the expected share of starts that would end somewhere new (Boender and Rinnooy Kan 1987).

    That is k(k + 1)/n(n - 1), after n starts have ended at k heights. NaN marks a start that counts for nothing.
    """
    ordered = np.sort(heights, 1)
    kinds, count = 1 + (ordered[:, 1:] - ordered[:, :-1] > same).sum(1), (ordered == ordered).sum(1)
    return np.asarray(kinds * (kinds + 1) / (count * (count - 1)))


def affordable_starts(target: Target) -> int:
    """Return the starts that the budget allows. Each takes some twenty steps, with a difference along every axis."""
    return int(_BUDGET / (20 * (target.dimension + 1) * target.cost))


def _in_rounds(target: Target, tolerance: float, depth: float) -> Search:
    allowed = max(affordable_starts(target), _FEWEST)
    iterations, same = _ITERATIONS if allowed > _ROUNDS[0] else _ITERATIONS // 2, same_height(tolerance)
    counts = [min(count, allowed - before) for count, before in zip(_ROUNDS, _BEFORE, strict=False) if before < allowed]
    if target.proposer.jumps and len(counts) == 1:
        counts.append(_FEWEST)
    # A first round that the budget has cut short is still enough if all its starts agree.
    tolerated = max(_UNSEEN, 2 / (counts[0] * (counts[0] - 1)))

    def rounds(own: Target, earlier: Search | None, heights: Array, turn: int) -> Search:
        if earlier:
            starts = _next_starts(own, earlier.optima, counts[turn], turn)
            ends = _ends(own, starts, iterations, tolerance, 0, goals=_goals(earlier.optima))
        else:
            ends = _first_round(own, counts[0], iterations, tolerance)
        kept = distinct(joined([earlier.optima, ends]) if earlier else ends, tolerance, depth)
        # A slide onto a low plateau, or one that was cut short, says nothing of how many optima there are.
        counted = ends.regular | (ends.value > (record := _record(kept))[:, None] - same)
        heights = np.concatenate([heights, np.where(counted, ends.value, np.nan)], 1)
        if allowed < sum(_ROUNDS):
            # Where starts are costly, none is spent on counting the optima that are far too low to matter.
            heights = np.where(heights > record[:, None] - DEPTH, heights, np.nan)
        found = Search.of(kept, heights.shape[1], earlier.first if earlier else ends.value[:, 0])
        # A new leader is owed the moves from it.
        has_gained = record > (_record(earlier.optima) if earlier else ends.value[:, 0]) + 10 * same
        enough = (_unseen(heights, same) <= tolerated) & ~(has_gained & bool(earlier))
        advance(counts[turn])
        if enough.all():
            return found
        if turn + 1 == len(counts):
            return replace(found, unfinished=~enough & has_gained & ((heights > record[:, None] - same).sum(1) < 2))
        going = np.flatnonzero(~enough)
        return found.redone(going, rounds(own.select(going), found.select(going), heights[going], turn + 1))

    with progress.task("Searching", sum(counts)) as advance:
        found = rounds(target, None, np.empty((target.series, 0)), 0)
    # Random starts may all meet a ridge at one end, and none falls in the sliver beside a pole.
    for moves in (ridge_starts, pole_starts) if allowed >= _ROUNDS[0] else ():
        some, starts = moves(target, found.optima[:, 0])
        if some.size:
            own = found.select(some)
            ends = _ends(target.select(some), starts, iterations, tolerance, 1, goals=_goals(own.optima))
            optima = distinct(joined([own.optima, ends]), tolerance, depth)
            found = found.redone(some, replace(own, optima=optima, starts=own.starts + starts.shape[1]))
    return found


def _first_round(target: Target, count: int, iterations: int, tolerance: float) -> Optima:
    """Where steps are costly the best guesses go first, so that starts far below them need not be followed."""
    own, fresh = target.proposer.starts, fresh_starts(target, count)
    if not own.size or target.cost * target.dimension < COSTLY:
        return _ends(target, np.concatenate([own, fresh], 1), iterations, tolerance)
    first = _ends(target, own, iterations, tolerance)
    return joined([first, _ends(target, fresh, iterations, tolerance, goals=_goals(first))])


def _goals(kept: Optima) -> Array:
    """Return the least height at which a start is worth following. Only a smooth maximum sets it, never a spike."""
    return best_regular(kept) - _CLEAR


def _record(kept: Optima) -> Array:
    """Return the height of the best end that has settled, or else of the first."""
    return np.maximum(np.where(kept.settled, kept.value, -np.inf).max(1), kept.value[:, 0])


def _next_starts(target: Target, kept: Optima, count: int, turn: int) -> Array:
    """Move from the best maximum, and from the highest end of any kind, which may be a limit or a mere spike."""
    proposer, series = target.proposer, np.arange(target.series)
    # A limit is taken where its gains became small, since further out rounding can pass for a better fit.
    points = kept.point - kept.drift * (kept.settled & ~kept.regular)[:, :, None]
    leaders = np.stack([points[:, 0], points[series, kept.value.argmax(1)]], 1)
    starts = mixed_starts(target, leaders, count, turn)
    if proposer.jumps is None:
        return starts
    return np.concatenate([starts, proposer.jumps(proposer.series, leaders[:, turn % 2], turn)], 1)


def _by_series(target: Target, each: Callable[[Array], Search]) -> Search:
    """Join the searches of the single series, whose ways may then differ."""
    first, *others = (each(np.array([i])) for i in range(target.series))
    found = first.select(np.zeros(target.series, int))
    for i, own in enumerate(others, 1):
        found = found.redone(np.array([i]), own)
    return found


def _followed(target: Target, parts: list[Part], optima: Optima, tolerance: float, depth: float) -> Search:
    """Follow optima of the first part through the larger ones to all the rows. Any that fall far behind are dropped."""
    if (is_long := target.cost >= LONG) and target.series > 1:

        def alone(i: Array) -> Search:
            return _followed(
                target.select(i), [(x.select(i), n, share) for x, n, share in parts], optima[i], tolerance, depth
            )

        return _by_series(target, alone)
    count, series = optima.value.shape[1], np.arange(target.series)[:, None]
    for (before, _, earlier), (own, _, share) in pairwise([*parts, (target, 0, 1.0)]):
        kept = np.isfinite(optima.value)
        optima = optima[series, np.where(kept, np.arange(kept.shape[1]), 0)[:, : kept.sum(1).max(initial=1)]]
        starts = own.coordinates.unconstrained(before.coordinates.natural(optima.point))
        is_near = is_long and optima.regular.all() and before.coordinates.ranges == own.coordinates.ranges
        aim, factor = max(tolerance, _NEAR * (share < 1)), optima.factor * math.sqrt(earlier / share)
        ends = _ends(own, starts, _ITERATIONS, aim, factor=factor if is_near else None)
        ends = mapped(own, ends, target.proposer.in_order) if target.proposer.in_order else ends
        optima = ends if ends.value.shape[1] == 1 else distinct(ends, aim, depth if share == 1 else DEPTH)
    return Search.of(optima, count, optima.value[:, 0])


def descend_by_parts(target: Target) -> Search:
    """Reach the only maximum from that of some of the rows, which spares most of the steps on all of them."""
    if (proposer := target.proposer).coarser is None or target.cost < LONG:
        return descend(target)
    if target.series > 1:
        return _by_series(target, lambda i: descend_by_parts(target.select(i)))
    for part in (parts := list(proposer.coarser(proposer.series, _ROWS_A_PARAMETER * target.dimension)))[:1]:
        starts = part[0].coordinates.unconstrained(target.coordinates.natural(proposer.starts[:, :1]))
        rough = optimise_from(part[0], starts, _ITERATIONS, tolerance=_NEAR)
        if rough.regular.all() and (found := _followed(target, parts, rough, TOLERANCE, DEPTH)).optima.regular.all():
            return found
    return descend(target)


def _from_part(target: Target, tolerance: float, depth: float, level: int) -> Search:
    """Search some of the rows, and follow their best optima to all. Take more rows wherever that leaves a doubt."""
    proposer = target.proposer
    assert proposer.coarser is not None
    parts = islice(proposer.coarser(proposer.series, 0), level, None)
    if (coarse := next(parts, None)) is None:
        return _in_rounds(target, tolerance, depth)
    part, rows, share = coarse
    own = part.coordinates.unconstrained(target.coordinates.natural(proposer.starts))
    rough = _in_rounds(part.proposing(starts=own), max(tolerance, _NEAR), _CLEAR)
    optima, series = rough.optima, np.arange(target.series)[:, None]
    if proposer.in_order:
        optima = distinct(mapped(part, optima, proposer.in_order), _NEAR, _CLEAR)
    # Mirror images are equally high, and are told apart from optima that differ.
    others = (np.diff(np.where(optima.regular, optima.value, np.nan), axis=1) < -same_height(_NEAR)).sum(1)
    chosen = np.argsort(-np.round(optima.value, 2), 1, stable=True)[:, : 2 * _CARRIED]
    chosen = np.where(optima.value[series, chosen] > -np.inf, chosen, 0)
    found = _followed(target, [coarse, *parts], optima[series, chosen], tolerance, depth)
    shortfall = np.where(rough.first > _record(optima) - same_height(_NEAR), 0, np.inf)
    found = Search(found.optima, found.starts + rough.starts, _record(found.optima) - shortfall, rough.unfinished)
    # A row's log-likelihood has an sd near one, so a fall of six errors shows something that the part lacked.
    typical = share * found.optima.value[:, 0] > optima.value[:, 0] - 6 * np.sqrt(rows)
    if not (
        doubted := np.flatnonzero(~(_is_clear(found.optima) & optima.regular[:, 0] & typical & (others < _CARRIED)))
    ).size:
        return found
    best = np.concatenate([proposer.starts, found.optima.point[:, :1]], 1)
    return found.redone(doubted, _from_part(target.proposing(starts=best).select(doubted), tolerance, depth, level + 1))
