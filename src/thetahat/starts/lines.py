"""A least-squares problem as expressions: its residuals, and which unknowns can be solved for directly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from thetahat.algebra.axes import sum_over
from thetahat.algebra.calls import calls_in
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, data, equal, leaves, log, substitute, symbol, where
from thetahat.algebra.functions import guard
from thetahat.model.jacobian import direction_of, linear_in
from thetahat.model.structure.domains import Domain
from thetahat.starts.roles import with_roles

# Residuals count as an exact fit below these shares of the target's spread and of its size. Both are well above what
# rounding leaves of an ill-conditioned problem.
_OF_SPREAD, _OF_SIZE = 1e-8, 1e-13


@dataclass(frozen=True)
class Line:
    """An expression, the values that it should take, and the weights of its residuals."""

    expr: Expr
    target: Expr
    weight: Expr = ONE

    def weighed(self, expr: Expr) -> Expr:
        """Return the expression times the weights. A row with none may hold anything."""
        return expr * self.weight if not self.weight.axis else where(equal(self.weight, 0), 0, expr * self.weight)


@dataclass(frozen=True)
class Squares:
    """The sum of squares of some lines in their `unknowns`, of which those in `common` have one value for all levels.

    A leaf of data stands for any other parameter. Of the `requirements`, only those on searched unknowns count.
    """

    lines: tuple[Line, ...]
    unknowns: tuple[tuple[Expr, Domain], ...]
    common: frozenset[Expr]
    requirements: tuple[Expr, ...]

    @cached_property
    def symbols(self) -> dict[Expr, Expr]:
        """What stands for each unknown in the residuals."""
        return {each: symbol(f"every {each}") if each in self.common else each for each, _ in self.unknowns}

    @cached_property
    def held(self) -> dict[Expr, Expr]:
        inside = leaves([line.expr for line in self.lines], SYMBOL)
        return {each: data(f"held {each}", each.axis) for each in inside if each not in self.symbols}

    @cached_property
    def residuals(self) -> tuple[Expr, ...]:
        return substitute([x.weighed(x.expr - x.target) for x in self.lines], self.symbols | self.held)

    @cached_property
    def linear(self) -> list[Expr]:
        solvable = linear_in(sum(self.residuals, ZERO), list(self.symbols.values()))
        return [each for each, stand_in in self.symbols.items() if stand_in in solvable]

    @cached_property
    def searched(self) -> list[Expr]:
        return [each for each in self.symbols if each not in self.linear]

    @cached_property
    def terms(self) -> list[list[int]]:
        """For each linear unknown, the places of the searched ones that it multiplies.

        In a Python function each unknown is a term, and so are those that one argument multiplies, with that.
        """
        places = {self.symbols[each]: i for i, each in enumerate(self.searched)}
        if calls := calls_in(self.residuals):
            groups: dict[tuple[Expr, int], list[int]] = {}
            for call in calls:
                for arg, role in with_roles(call):
                    if role.owner is not None and arg in places:
                        groups.setdefault((call, role.owner), []).append(places[arg])
            return [*([i] for i in places.values()), *(each for each in groups.values() if each[1:])]
        whole = sum(self.residuals, ZERO)
        slopes = (derivative(whole, x, direction_of(x)) for x in map(self.symbols.__getitem__, self.linear))
        terms = dict.fromkeys(tuple(places[s] for s in leaves([slope], SYMBOL) if s in places) for slope in slopes)
        return [list(term) for term in terms if term]

    def total(self, terms: list[Expr]) -> Expr:
        """Return the sum over all the rows of one term for each line."""
        return sum((sum_over(x.axis, term) for x, term in zip(self.residuals, terms, strict=True)), ZERO)

    @cached_property
    def size(self) -> Expr:
        return self.total([1 - equal(line.weight, 0) for line in self.lines])

    def height(self, squares: Expr) -> tuple[Expr, Expr]:
        """Return the log-likelihood of normal errors with the best sd, but for a constant, and their precision."""
        targets = [line.weighed(line.target) for line in self.lines]
        mean = self.total(targets) * (1 / self.size)
        floor = self.total([(_OF_SPREAD * (x - mean)) ** 2 + (_OF_SIZE * x) ** 2 for x in targets]) + 1e-300
        variance, allowed = (squares + floor) * (1 / self.size), ZERO
        for each, domain in self.unknowns:
            if each in self.searched:
                x = self.symbols[each]
                inside = [x > domain.lower] * (domain.lower > -1e308) + [x < domain.upper] * (domain.upper < 1e308)
                allowed += sum((sum_over(x.axis, guard(test)) for test in inside), ZERO)
        for rule in substitute(self.requirements, self.symbols):
            if {self.symbols[each] for each in self.searched}.issuperset(leaves([rule], SYMBOL)):
                allowed += sum_over(rule.axis, guard(rule))
        return -0.5 * self.size * log(variance) + allowed, 1 / variance


squares_of_lines = lru_cache(maxsize=256)(Squares)
