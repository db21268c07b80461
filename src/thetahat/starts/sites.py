"""Random values of a curve's parameters, in whatever units its data have.

A parameter's size shows only in what it meets. A function bends where its argument is near one, and a sum where its
terms are alike or cancel. So each parameter in turn is solved from such an equation, at a random row and given those
before it. That finds a position among the data, a rate in their span, and the vast factor before `exp(-k*year)`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from thetahat.algebra import expr as ops
from thetahat.algebra.axes import AxisOp, gather
from thetahat.algebra.expr import INFINITY, ONE, SYMBOL, ZERO, Expr, absolute, data, leaves, ordered, substitute, where
from thetahat.algebra.functions import cos, sin
from thetahat.algebra.invert import solve
from thetahat.arrays import Array
from thetahat.model.jacobian import linear_in
from thetahat.solvers.lattice import unit_points
from thetahat.starts.lines import Line
from thetahat.target.base import ALWAYS, NEVER, SOMETIMES

TRIALS = "trials"
SWITCHES = ops.maximum, ops.minimum, ops.less, ops.less_equal
_PRODUCTS = ops.multiply, ops.divide, ops.negative
_ALGEBRA = (*_PRODUCTS, *SWITCHES, ops.add, ops.subtract, ops.sqrt, ops.absolute, ops.where, ops.log, ops.equal)
_RANDOM = "row", "other row", "factor", "shift", "cycles", "choice", "sign", "blind", "is blind", "is inner"
# Judgements, of reach against density: the sd of the log of a factor, and the shares of draws that have the sign
# that was not written, and that ignore the data.
_SCATTER, _OTHER_SIGN, _BLIND = 1.2, 0.2, 0.1


@dataclass(frozen=True)
class _Site:
    """A `term` that is part of a function's argument, the base of a power, or one of a sum with some `others`.

    Those are an exponent, or the other terms with the signs that they have across the equation.
    """

    kind: str
    term: Expr
    others: tuple[Expr, ...] = ()

    @property
    def has_rows(self) -> bool:
        return any(each.axis for each in (self.term, *self.others))


def _summands(expr: Expr, sign: int = 1) -> list[tuple[int, Expr]]:
    if not expr.varying or expr.op not in (ops.add, ops.subtract, ops.negative):
        return [(sign, expr)]
    *first, last = expr.args
    rest = _summands(last, sign if expr.op is ops.add else -sign)
    return [*(term for each in first for term in _summands(each, sign)), *rest]


def _factors(expr: Expr) -> list[Expr]:
    return [part for part in ordered([expr], stop=lambda x: x.op not in _PRODUCTS) if part.op not in _PRODUCTS]


def _balances(expr: Expr, is_argument: bool) -> Iterator[_Site]:
    terms = _summands(expr)
    for sign, term in terms:
        others = tuple(-sign * own * other for own, other in terms if other is not term)
        opposed = any(own != sign for own, _ in terms) or (is_argument and not term.axis)
        yield _Site("difference" if opposed else "sum", term, others)


def _is_growth(expr: Expr) -> bool:
    """Whether it is an exponential or a power law, which spans many powers of ten as its parameters move."""
    return expr.varying and (
        expr.op is ops.exp or (expr.op is ops.power and (expr.args[1].varying or expr.args[1].axis != ""))
    )


def _sites(lines: tuple[Line, ...]) -> list[_Site]:
    """List the sites, the innermost first."""
    parts = [part for part in ordered([x.expr for x in lines], stop=lambda x: not x.varying) if part.varying]
    functions = [x for x in parts if x.args and x.op not in _ALGEBRA and not isinstance(x.op, AxisOp)]
    arguments = {arg for x in functions for arg in (x.args[1:] if x.op is ops.power else x.args)}
    sums = [part for part in parts if part.op in (ops.add, ops.subtract)]
    outermost, found = set(sums) - {arg for part in sums for arg in part.args}, list[_Site]()
    for part in parts:
        if part in outermost or part.op in SWITCHES:
            found += _balances(part if part in outermost else part.args[0] - part.args[1], part in arguments)
        elif part.op is ops.power and part.args[1].axis:
            found.append(_Site("base", part.args[0], part.args[1:]))
        elif part.op in _PRODUCTS and any(map(_is_growth, _factors(part))):
            found.append(_Site("amplitude", part))
        if part in functions:
            kind = "exponent" if part.op is ops.power else "angle" if part.op in (sin, cos) else "argument"
            found += [_Site(kind, term) for arg in part.args if arg in arguments for _, term in _summands(arg)]
    return found + [_Site("whole", term, (x.target,)) for x in lines for _, term in _summands(x.expr)]


def _simplified(lines: tuple[Line, ...], sought: tuple[Expr, ...]) -> tuple[tuple[Line, ...], dict[Expr, Expr]]:
    """Return the lines with a scalar for each sought unknown, data for the others, and no limits at zeros."""
    exprs = [line.expr for line in lines]
    scalars = {each: ops.symbol(f"every {each}") if each.axis else each for each in sought}
    exprs = list(substitute(exprs, scalars))
    while selects := [x for x in ordered(exprs) if x.op is where and x.varying and _is_limit(x)]:
        exprs = list(substitute(exprs, {x: x.args[2] for x in selects}))
    return tuple(Line(expr, line.target) for expr, line in zip(exprs, lines, strict=True)), scalars


def _is_limit(select: Expr) -> bool:
    test, yes, no = select.args
    return not test.varying and set(leaves([yes], SYMBOL)) <= set(leaves([no], SYMBOL))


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

    def usable(self, site: _Site) -> _Site | None:
        """Return the site with those of its other terms that are known by now, if the unknown can be solved from it."""
        others = tuple(x for x in site.others if self._is_ready(x) and self.unknown not in leaves([x], SYMBOL))
        if (
            (site.others and not others)
            or not self._is_ready(site.term)
            or self.unknown not in leaves([site.term], SYMBOL)
        ):
            return None
        return _Site(site.kind, site.term, others) if solve(site.term, self.unknown, data("wanted")) else None

    def _at(self, expr: Expr, row: str = "row") -> Expr:
        columns = [x for x in ordered([expr], stop=lambda x: not x.varying) if x.axis and not x.varying]
        return substitute([expr], {x: gather(x, self.random[row]) for x in columns} | self.drawn)[0]

    def _solved(self, site: _Site, wanted: Expr, row: str = "row") -> Expr:
        mark = data("wanted", TRIALS)
        return substitute([solve(self._at(site.term, row), self.unknown, mark) or ZERO], {mark: wanted})[0]

    def draw(self, site: _Site) -> Expr:
        factor, choice, sign = (self.random[name] for name in ("factor", "choice", "sign"))
        here, there = (self._at(substitute([site.term], {self.unknown: ONE})[0], x) for x in ("row", "other row"))
        written, rest = where(here < 0, -sign, sign), sum(site.others, ZERO)
        if site.kind == "base":
            span = where(choice < 0.5, self._at(rest), self._at(rest) - self._at(rest, "other row"))
            return self._solved(site, ops.exp(where(sign * (choice - 0.5) < 0, -factor, factor) / span))
        if site.kind in ("amplitude", "whole"):
            return self._solved(
                site, self._at(rest) * factor if site.others else where(here < 0, -1, 1) * self.prepared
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
        alike = self._solved(site, written * absolute(self._at(rest)) * factor)
        first, second = (self._solved(site, self._at(rest, row), row) for row in ("row", "other row"))
        cancelling = first + self.random["shift"] * (first - second) if site.has_rows else first * factor
        return where(choice < (0.85 if site.kind == "difference" else 0.15), cancelling, alike)


def _rank(site: _Site) -> int:
    return 1 if site.kind == "exponent" and not site.has_rows else 0 if site.has_rows else 2


@lru_cache(maxsize=256)
def draws(lines: tuple[Line, ...], sought: tuple[Expr, ...], with_prepared: bool) -> tuple[Expr, ...]:
    """Return random values of each sought unknown, in the `random_leaves`.

    `with_prepared`, as for differential equations, the `prepared` values stand unless the rows say better.
    """
    lines, scalars = _simplified(lines, sought)
    sites = [x for x in _sites(lines) if (x.has_rows and x.kind != "whole" if with_prepared else x.kind != "amplitude")]
    axis, drawn = next((x.expr.axis for x in lines if x.expr.axis), ""), dict[Expr, Expr]()
    waiting = [_Solver(each, place, drawn, axis) for place, each in enumerate(scalars.values())]
    while waiting:
        options = {each: list(filter(None, map(each.usable, sites))) for each in waiting}
        # One with no site yet may be the factor that the others wait for; those of a whole line go first.
        outer = {x for site in sites if site.kind == "whole" for x in _factors(site.term)}
        solver = min(waiting, key=lambda each: min(map(_rank, options[each]), default=4 - (each.unknown in outer)))
        random, best = solver.random, sorted(options[solver], key=_rank)
        blind = solver.prepared if with_prepared else random["sign"] * random["blind"]
        if best:
            last = [each for each in best if _rank(each) == _rank(best[0])][-1]
            value = where(random["is inner"], solver.draw(best[0]), solver.draw(last))
        else:
            value = blind * where(random["choice"] < 0.3 + with_prepared, 1, absolute(solver._at(lines[0].target)))
        drawn[solver.unknown] = where((absolute(value) < INFINITY) > random["is blind"], value, blind)
        waiting.remove(solver)
    return tuple(drawn[each] for each in scalars.values())


@lru_cache(maxsize=256)
def geometric_shares(exprs: tuple[Expr, ...], sought: tuple[Expr, ...]) -> tuple[float, ...]:
    """Say for each unknown whether it moves by factors: an amplitude always, and a position or a linear term never."""
    lines, scalars = _simplified(tuple(Line(expr, ONE) for expr in exprs), sought)
    sites, linear = _sites(lines), {x for line in lines for x in linear_in(line.expr, list(scalars.values()))}
    amplitudes = {x for site in sites if site.kind == "amplitude" for x in _factors(site.term)}
    placed = {site.term for site in sites if site.kind in ("difference", "argument", "angle")} | linear
    return tuple(ALWAYS if x in amplitudes else NEVER if x in placed else SOMETIMES for x in scalars.values())
