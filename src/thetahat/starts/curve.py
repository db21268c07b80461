"""Least squares as a target of the search: in the nonlinear unknowns alone, with the linear ones solved for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, length, sums_by_level
from thetahat.algebra.calls import cost_of
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import Expr, data, ordered
from thetahat.arrays import Array, spans
from thetahat.kernel.base import of_series
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.description import EARLIER
from thetahat.model.likelihood.thinning import has_parts, parts_of
from thetahat.model.structure.bijectors import Bijector
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.moves import fresh_starts
from thetahat.starts import jumps
from thetahat.starts.lines import Line, Squares, squares_of_lines
from thetahat.starts.projection import Projection, kernel_of
from thetahat.starts.sites import geometric_shares
from thetahat.starts.trials import Trials
from thetahat.target.base import ALWAYS, NEVER, Proposer, Target
from thetahat.target.coordinates import Coordinates

# Judgements. A solution that swings falls out of step later and then looks worse than a flat one, so some starts are
# led through these shares of the early rows, by a few steps in each.
_EARLY, _LED, _LEADING_STEPS = (0.1, 0.22, 0.5), 8, 8
# Judgements: the new places that are tried for a term, the worst rows among them, and the values tried for each level.
_PLACES, _MISFITS, _LEVEL_TRIALS = 48, 3, 256
_MOST_CELLS = 2**22  # The rows of all the values of a scan that are held at once.
_WINDOW = data("early rows", ROWS)


@lru_cache(maxsize=256)
def _ranges(squares: Squares) -> tuple[Bijector, ...]:
    return tuple(Bijector(squares.symbols[each]) for each in squares.searched)


@lru_cache(maxsize=256)
def formula_coefficients(exprs: tuple[Expr, ...]) -> set[Expr]:
    return {part.args[0] for part in ordered(exprs) if part.op is MATVEC}


def geometric_of(model: Model, exprs: tuple[Expr, ...], sought: tuple[Expr, ...]) -> list[float]:
    """Say which parameters move by factors. In an equation most are rates and sizes, which do."""
    if model.dependence.is_recursive:
        return [NEVER] * len(sought)
    return [ALWAYS if share and model.dependence.times else share for share in geometric_shares(exprs, sought)]


@dataclass(frozen=True)
class Curve:
    """Brings some lines near their targets. The model's values hold their leaves, and the parameters that are known."""

    model: Model
    squares: Squares
    backend: str = "auto"

    @classmethod
    def of(
        cls,
        model: Model,
        lines: tuple[Line, ...],
        unknowns: list[Expr],
        common: frozenset[Expr] = frozenset(),
        backend: str = "auto",
    ) -> Curve:
        domains = model.structure.domains(True)
        return cls(
            model,
            squares_of_lines(lines, tuple((x, domains[x]) for x in unknowns), common, model.structure.requirements),
            backend,
        )

    def with_lines(self, lines: tuple[Line, ...], values: Mapping[Expr, Array]) -> Curve:
        squares = squares_of_lines(lines, self.squares.unknowns, self.squares.common, self.squares.requirements)
        return Curve(self.model.with_values(values), squares, self.backend)

    @cached_property
    def projection(self) -> Projection:
        squares, values = self.squares, self.model.values
        widths = {each: self.model.width(each) if x.axis else 1 for each, x in squares.symbols.items()}
        return Projection(squares, values | {leaf: values[each] for each, leaf in squares.held.items()}, widths)

    @cached_property
    def _parts(self) -> list[slice]:
        return spans(self.projection.widths[each] for each in self.squares.searched)

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self.model, self.squares.lines, tuple(self.squares.searched), tuple(self.squares.linear))

    def _spread_over_levels(self, each_unknown: Array) -> Array:
        if self._parts[-1].stop == len(self._parts):
            return each_unknown
        return each_unknown.repeat([part.stop - part.start for part in self._parts], -1)

    def explore(self, series: Array, count: int, turn: int) -> Array:
        points = self._spread_over_levels(self._trials.draw(series, count, turn))
        for each, part in zip(self.squares.searched, self._parts, strict=True):
            if each.axis and each in formula_coefficients(tuple(line.expr for line in self.squares.lines)):
                points[:, :, part.start + 1 : part.stop] = 0
        return points

    @cached_property
    def target(self) -> Target:
        model, squares, series = self.model, self.squares, np.arange(self.model.series)
        shares = geometric_of(model, tuple(line.expr for line in squares.lines), tuple(squares.searched))
        geometric, unit = self._spread_over_levels(np.array(shares)), np.ones((model.series, self._parts[-1].stop))
        if not all(shares):
            scatter = np.median(np.abs(np.diff(self.explore(series, 16, 0), axis=1)), axis=1)
            unit = np.where(scatter > 0, scatter / 2, 1)
        starts, axis = np.empty((model.series, 0, len(geometric))), squares.residuals[0].axis
        coarser = self._coarser if axis == ROWS and has_parts(model) else None
        proposer = Proposer(starts, unit / 10, unit, geometric, series, False, self.explore, self._jumps, coarser)
        kernel, width = kernel_of(self.projection, self.backend), sum(self.projection.widths.values())
        # One evaluation gives the Hessian too: for the work of three values, and in NumPy that of a QR besides.
        work = 3 * model.dependence.cost + (width**2 / 8 if kernel is self.projection else 0)
        # A Python function gets many times the usual budget, since nothing is known of it that would guide the starts.
        work = (model.values[length(axis)].item() if axis else 1) * work + cost_of(model.structure.calls) / 50
        cost = work / (len(geometric) + 1)
        return Target(
            kernel, Coordinates(_ranges(squares), self.projection.values), ("",) * len(geometric), proposer, cost
        )

    def starting_at(self, given: Array) -> Target:
        """Return the target with a first start at the model's parameters, of which any that are NaN are drawn."""
        given, target = given[self.model.places_of(self.squares.searched)], self.target
        if not (missing := np.isnan(given)).any():
            return target.proposing(starts=np.tile(given, (target.series, 1, 1)))
        if missing.all():
            return target
        held = target.proposing(explore=lambda *args: np.where(missing, self.explore(*args), given))
        return target.proposing(starts=fresh_starts(held, 8))

    def searched_at(self, points: Array) -> dict[Expr, Array]:
        return dict(zip(self.squares.searched, (points[:, :, part] for part in self._parts), strict=True))

    def completed(self, points: Array, series: Array | None = None) -> dict[Expr, Array]:
        """Return every unknown at these points of the target, each of shape (series, points, elements)."""
        squares, projection = self.squares, self.projection if series is None else self.projection.select(series)
        found = self.searched_at(points)
        if squares.linear:
            solved, parts = projection.solved(points), spans(projection.widths[each] for each in squares.linear)
            found |= zip(squares.linear, (solved[:, :, part] for part in parts), strict=True)
        return found | {each: found[each].repeat(self.model.width(each), 2) for each in squares.common}

    def drawn(self, series: Array, count: int, turn: int) -> dict[Expr, Array]:
        return self.completed(self.explore(series, count, turn), series)

    def _coarser(self, series: Array, fewest: int) -> Iterator[tuple[Target, int, float]]:
        for part in parts_of(self.model, series, fewest):
            yield replace(self, model=part).target, part.rows, part.rows / self.model.rows

    def _jumps(self, series: Array, points: Array, turn: int) -> Array:
        squares, target = self.squares, self.target.select(series)
        found = [points[:, :0, None].reshape(len(series), 0, points.shape[1])]
        if len(self._parts) == points.shape[1] and squares.terms:
            found += () if self.model.structure.calls else jumps.splits(points, squares.terms)
            found.append(jumps.replacements(target, points, squares.terms, self.explore(series, _PLACES, turn)))
            if self.model.rows > 4 * _PLACES and not self._trials.is_dynamic and squares.residuals[0].axis == ROWS:
                found.append(jumps.replacements(target, points, squares.terms, self._at_misfits(series, points, turn)))
        for each, part in zip(squares.searched, self._parts, strict=True):
            if part.stop - part.start > 1:
                found += self._best_by_level(series, points, each, part, turn)
            elif jumps.is_scanned(squares.residuals, squares.symbols[each]):
                found.append(
                    np.array([self._scanned(series[[i]], x, each, part.start, turn) for i, x in enumerate(points)])
                )
        if self._trials.is_dynamic and self.model.dependence.times:
            found.append(self._led_in(series, turn))
        return np.concatenate(found, 1)

    def _residuals(self, series: Array, points: Array, changed: Mapping[Expr, Array]) -> Array:
        """Return the residuals at one point of each series, of shape (lines, series, points, rows)."""
        found, widths = self.completed(points[:, None], series), self.projection.widths
        values = {x: found[each][:, :, : widths[each]] for each, x in self.squares.symbols.items()}
        return np.array(
            evaluate_all(self.squares.residuals, {**of_series(self.projection.values, series), **values, **changed})
        )

    def _at_misfits(self, series: Array, points: Array, turn: int) -> Array:
        """Return draws from the rows that are fitted worst, where a feature may be too narrow for chance to find."""
        worst = np.argsort(-np.square(self._residuals(series, points, {})).sum(0)[:, 0], axis=1)[:, :_MISFITS]
        return np.concatenate([self._trials.draw(series[[i]], 2 * _PLACES, turn, rows) for i, rows in enumerate(worst)])

    def _scan(self, series: Array, point: Array, unknown: Expr) -> Array:
        squares, projection = self.squares, self.projection
        values = of_series(projection.values, series) | projection.named(squares.searched, point[None])
        values |= {squares.symbols[each]: np.ones((1, 1, projection.widths[each])) for each in squares.linear}
        return jumps.scan_of(squares.residuals, squares.symbols[unknown], values)

    def _scanned(self, series: Array, point: Array, unknown: Expr, place: int, turn: int) -> Array:
        squares, scan = self.squares, self._scan(series, point, unknown)
        # A wave that is a quarter of a cycle out of step would not show, so the rest of its angle is drawn again.
        beside = jumps.in_angle(squares.residuals, squares.symbols[unknown])
        others = self._spread_over_levels(np.array([squares.symbols[x] in beside for x in squares.searched]))
        bases = np.vstack([point, np.where(others, self.explore(series, 3, turn)[0], point)[: 3 * others.any()]])
        return jumps.scanned(self.target.select(series), bases, place, scan)

    def _best_by_level(self, series: Array, points: Array, unknown: Expr, part: slice, turn: int) -> list[Array]:
        """Give each level the best of several values, since each may have an optimum of its own."""
        look_ups = (x.args[1] for x in ordered(self.squares.residuals) if x.op is GATHER and x.args[0] is unknown)
        if (index := next((each for each in look_ups if each.axis == ROWS), None)) is None:
            return []
        tried = np.concatenate([points[:, None, part], self.explore(series, _LEVEL_TRIALS, turn)[:, :, part]], 1)
        if len(series) == 1 and jumps.is_scanned(self.squares.residuals, unknown):
            scan = self._scan(series, points[0], unknown)[: _MOST_CELLS // self.model.rows]
            # The levels share their amplitude, so its sign may have to be undone in some of them.
            tried = np.concatenate([tried, np.append(scan, -scan)[None, :, None] + 0 * tried[:, :1]], 1)
        squares = np.square(self._residuals(series, points, {unknown: tried})).sum(0)
        codes = evaluate(index, self.projection.values)
        sums = np.nan_to_num(sums_by_level(squares, codes, tried.shape[2]), nan=np.inf)
        moved = points[:, None].copy()
        moved[:, :, part] = np.take_along_axis(tried, sums.argmin(1)[:, None], 1)
        return [moved]

    def _led_in(self, series: Array, turn: int) -> Array:
        earlier, starts = self.model.values[EARLIER], None
        lines = tuple(replace(line, weight=line.weight * _WINDOW) for line in self.squares.lines)
        for share in _EARLY:
            enough = max(share * earlier.max(), 1.5 * len(self.squares.unknowns) / len(lines))
            target = self.with_lines(lines, {_WINDOW: 1.0 * (earlier < enough)}).target.select(series)
            starts = fresh_starts(target, _LED, turn) if starts is None else starts
            starts = optimise_from(target, starts, _LEADING_STEPS, tolerance=0.1).point
        assert starts is not None
        return starts
