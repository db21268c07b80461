"""Random values of a curve's parameters, in whatever units its data have.

Each parameter in turn is solved from one of its sites, at a random row and given those before it. That finds a position
among the data, a rate in their span, and the vast factor before `exp(-k*year)`.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from thetahat.algebra import expr as ops
from thetahat.algebra.axes import AxisOp, gather
from thetahat.algebra.expr import INFINITY, ONE, SYMBOL, ZERO, Expr, absolute, data, leaves, ordered, substitute, where
from thetahat.algebra.functions import floor
from thetahat.algebra.invert import solve
from thetahat.arrays import Array
from thetahat.solvers.lattice import unit_points
from thetahat.starts.lines import Line
from thetahat.starts.roles import Role
from thetahat.starts.sites import Site, factors, simplified, sites_of

TRIALS = "trials"
_RANDOM = "row", "other row", "factor", "shift", "cycles", "choice", "sign", "blind", "is blind", "is inner"
# Judgements, of reach against density: the sd of the log of a factor, and the shares of draws that have the sign
# that was not written, and that ignore the data.
_SCATTER, _OTHER_SIGN, _BLIND = 1.2, 0.2, 0.1


def _leaf(name: str, place: int) -> Expr:
    return data(f"{name} of trial parameter {place}", TRIALS)


def prepared(place: int) -> Expr:
    """Return the leaf for values of a parameter that were drawn by other means."""
    return _leaf("value", place)


@lru_cache(maxsize=256)
def random_leaves(parameters: int, rows: int, count: int, turn: int) -> dict[Expr, Array]:
    unit = unit_points(count, parameters * len(_RANDOM), turn).T.reshape(parameters, -1, 1, 1, count)
    found: dict[Expr, Array] = {}
    for place, (row, other, factor, shift, cycles, choice, sign, blind, is_blind, is_inner) in enumerate(unit):
        values = (
            *((each * rows).astype(int) for each in (row, other)),
            np.exp(_SCATTER * ndtri(factor)),
            0.2 * np.tan(np.pi * (shift - 0.5)),
            2 * np.pi * 0.15 * (rows * 1.0) ** cycles,
            choice,
            np.where(sign < _OTHER_SIGN, -1.0, 1.0),
            np.exp(2 * ndtri(blind)),
            1.0 * (is_blind < _BLIND),
            1.0 * (is_inner < 0.7),
        )
        found |= {_leaf(name, place): x for name, x in zip(_RANDOM, values, strict=True)}
    return found


def around_rows(random: dict[Expr, Array], parameters: int, centres: Array, rows: int) -> dict[Expr, Array]:
    """Return the random leaves with each draw's rows near one of the `centres`, most of them very near."""
    moved = {}
    for leaf in (_leaf(name, place) for name in ("row", "other row") for place in range(parameters)):
        offsets = np.round(np.sinh(6 * (random[leaf] / rows - 0.5))).astype(int)
        moved[leaf] = (np.resize(centres, offsets.shape) + offsets).clip(0, rows - 1)
    return random | moved


def _one_of(options: tuple[Expr, ...], choice: Expr) -> Expr:
    found = options[0]
    for place, each in enumerate(options[1:], 1):
        found = where(choice * len(options) < place, found, each)
    return found


class _Solver:
    """Solves for one unknown, given the draws of those before it."""

    def __init__(self, unknown: Expr, place: int, drawn: dict[Expr, Expr], axis: str) -> None:
        self.unknown, self.drawn, self.axis, self.prepared = unknown, drawn, axis, prepared(place)
        self.random = {name: _leaf(name, place) for name in _RANDOM}

    def _is_ready(self, expr: Expr) -> bool:
        parts = [part for part in ordered([expr], stop=lambda x: not x.varying) if part.axis or part.varying]
        plain = all(
            part.axis in ("", self.axis) and not (part.varying and isinstance(part.op, AxisOp)) for part in parts
        )
        return plain and set(leaves([expr], SYMBOL)) <= {*self.drawn, self.unknown}

    def usable(self, site: Site) -> Site | None:
        """Return the site with those of its other terms that are known by now, if the unknown can be solved from it."""
        others = tuple(x for x in site.others if self._is_ready(x) and self.unknown not in leaves([x], SYMBOL))
        if (
            (site.others and not others)
            or not self._is_ready(site.term)
            or self.unknown not in leaves([site.term], SYMBOL)
        ):
            return None
        return replace(site, others=others) if solve(site.term, self.unknown, data("wanted")) else None

    def at_row(self, expr: Expr, row: str = "row") -> Expr:
        columns = [x for x in ordered([expr], stop=lambda x: not x.varying) if x.axis and not x.varying]
        return substitute([expr], {x: gather(x, self.random[row]) for x in columns} | self.drawn)[0]

    def _solved(self, site: Site, wanted: Expr, row: str = "row") -> Expr:
        mark = data("wanted", TRIALS)
        return substitute([solve(self.at_row(site.term, row), self.unknown, mark) or ZERO], {mark: wanted})[0]

    def _in_role(self, role: Role, columns: tuple[Expr, ...], target: Expr) -> Expr:
        """Return a position, a width, a rate, a frequency, a level, a slope, an area or a pure number, as may be."""
        choice, factor, sign = (self.random[name] for name in ("choice", "factor", "sign"))
        column, level = 64 * choice - floor(64 * choice), self.at_row(target)
        position, other = (_one_of(tuple(self.at_row(x, row) for x in columns), column) for row in ("row", "other row"))
        width, size = absolute(position - other), sign * factor
        # By the powers of the column's units and of the level's.
        sizes = {
            (1, 0): [position, position, size * width / 3, size * width / 3],
            (-1, 0): [size * 2 / width, size * self.random["cycles"] / (3 * width)],
            (0, 1): [level, level * size],
            (-1, 1): [size * level / width],
            (1, 1): [size * level * width / 3],
            (0, 0): [size, size],
        }
        if role.is_position:
            return position
        if role.length is not None and role.level is not None and (role.length, role.level) not in ((-1, 0), (0, 1)):
            return size * (width / 3) ** role.length * level**role.level
        allowed = [
            x for (p, q), own in sizes.items() if role.length in (p, None) and role.level in (q, None) for x in own
        ]
        return _one_of(tuple(allowed or [size]), choice)

    def draw(self, site: Site) -> Expr:
        factor, choice, sign = (self.random[name] for name in ("factor", "choice", "sign"))
        here, there = (self.at_row(substitute([site.term], {self.unknown: ONE})[0], x) for x in ("row", "other row"))
        written, rest = where(here < 0, -sign, sign), sum(site.others, ZERO)
        if site.kind == "hidden":
            return self._solved(site, self._in_role(site.role, site.others[:-1] or (ONE,), site.others[-1]))
        if site.kind == "base":
            span = where(choice < 0.5, self.at_row(rest), self.at_row(rest) - self.at_row(rest, "other row"))
            return self._solved(site, ops.exp(where(sign * (choice - 0.5) < 0, -factor, factor) / span))
        if site.kind in ("amplitude", "whole"):
            return self._solved(
                site, self.at_row(rest) * factor if site.others else where(here < 0, -1, 1) * self.prepared
            )
        if not site.others:
            if not site.term.axis:
                either = sign * factor if site.kind == "exponent" else where(choice < 0.5, -factor, factor)
                return self._solved(site, 2 * math.pi * (choice - 0.5) if site.kind == "angle" else either)
            # Either the argument is about one, or its change between two rows is.
            changing = here / absolute(here - there)
            if site.kind == "angle":
                return self._solved(site, changing * self.random["cycles"] / 3)
            return self._solved(site, 2 * factor * where(choice < 0.3, written, sign * changing))
        alike = self._solved(site, written * absolute(self.at_row(rest)) * factor)
        first, second = (self._solved(site, self.at_row(rest, row), row) for row in ("row", "other row"))
        cancelling = first + self.random["shift"] * (first - second) if site.has_rows else first * factor
        return where(choice < (0.85 if site.kind == "difference" else 0.15), cancelling, alike)


def _rank(site: Site) -> int:
    return 1 if site.kind == "exponent" and not site.has_rows else 0 if site.has_rows else 2


@lru_cache(maxsize=256)
def drawn(lines: tuple[Line, ...], sought: tuple[Expr, ...], with_prepared: bool) -> tuple[Expr, ...]:
    """Return random values of each sought unknown, in the `random_leaves`.

    `with_prepared`, as for differential equations, the `prepared` values stand unless the rows say better.
    """
    lines, scalars = simplified(lines, sought)
    sites = [
        x for x in sites_of(lines) if (x.has_rows and x.kind != "whole" if with_prepared else x.kind != "amplitude")
    ]
    axis, found = next((x.expr.axis for x in lines if x.expr.axis), ""), dict[Expr, Expr]()
    waiting = [_Solver(each, place, found, axis) for place, each in enumerate(scalars.values())]
    while waiting:
        options = {each: list(filter(None, map(each.usable, sites))) for each in waiting}
        # One with no site yet may be the factor that the others wait for; those of a whole line go first.
        outer = {x for site in sites if site.kind == "whole" for x in factors(site.term)}
        solver = min(waiting, key=lambda each: min(map(_rank, options[each]), default=4 - (each.unknown in outer)))
        random, best = solver.random, sorted(options[solver], key=_rank)
        blind = solver.prepared if with_prepared else random["sign"] * random["blind"]
        if best:
            last = [each for each in best if _rank(each) == _rank(best[0])][-1]
            value = where(random["is inner"], solver.draw(best[0]), solver.draw(last))
        else:
            value = blind * where(random["choice"] < 0.3 + with_prepared, 1, absolute(solver.at_row(lines[0].target)))
        found[solver.unknown] = where((absolute(value) < INFINITY) > random["is blind"], value, blind)
        waiting.remove(solver)
    return tuple(found[each] for each in scalars.values())
