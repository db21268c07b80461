"""Calls of Python functions that cannot be traced, as operations whose slopes are operations too."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, SupportsIndex

import numpy as np

from thetahat.algebra.axes import GATHER, AxisOp
from thetahat.algebra.differences import by_point
from thetahat.algebra.expr import CONSTANT, DATA, Expr, Op, as_number, leaves, node, ordered
from thetahat.algebra.external import External, agree, external_of
from thetahat.arrays import Array

_CALL = 15_000  # A judgement of a call that takes one point, in rows of a usual density: some tens of microseconds.


@contextmanager
def _quietly() -> Iterator[None]:
    """A solver inside a function warns at the far points of a search. After its warning, odeint returns rubbish."""
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", ".*Run with full_output")
        yield


def _of_level(given: list[Array], marks: tuple[bool, ...], rows: Array) -> list[Array]:
    """Return the arguments in the rows of one level. Those that are marked have one value there."""
    return [x[:, rows[: 1 if mark else None]] if x.shape[1] > 1 else x for x, mark in zip(given, marks, strict=True)]


@dataclass(frozen=True)
class Route:
    """The function, or its derivative in the arguments at `orders`, which takes the one before it first.

    Unless it works `by_row`, its rows may depend on each other, as those of a convolution or an integral do. With
    `of_levels`, which marks the arguments that are looked up, it gets the rows of one level at a time, and their codes
    come last.
    """

    external: External
    by_row: bool
    of_levels: tuple[bool, ...] = ()
    orders: tuple[int, ...] = ()

    def _on(self, external: External, given: list[Array]) -> Array:
        return external.slopes(self.orders, given[0], given[1:]) if self.orders else external.values(given)

    def _one_level(self, given: list[Array], rows: Array) -> Array:
        return self._on(self.external, _of_level(given, (False,) * bool(self.orders) + self.of_levels, rows))

    @cached_property
    def _by_row(self) -> External:
        own = self.external
        columns = tuple(a or b for a, b in zip(own.is_column, self.of_levels, strict=True))
        return external_of(own.name, own.function, own.derivative, own.constants, columns)

    def _by_level(self, given: list[Array], codes: Array) -> Array:
        """One call serves all the levels, for as long as that gives the last what a call of its own does."""
        order = np.argsort(codes, stable=True)
        levels = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        found = np.empty((max(map(len, given)), len(codes)))
        found[:, levels[-1]] = last = self._one_level(given, levels[-1])
        if self.external.takes_levels and levels[2:] and (self.orders or np.isfinite(last).any()):
            self.external.takes_levels = False
            with suppress(Exception):
                whole = self._on(self._by_row, given)
                self.external.takes_levels = bool(self.orders) or agree(whole[:, levels[-1]], last, 1e-10)
            if self.external.takes_levels:
                return whole
        for rows in levels[:-1]:
            found[:, rows] = self._one_level(given, rows)
        return found

    def __call__(self, *arrays: Array) -> Array:
        given, shape = by_point(arrays)
        with _quietly():
            found = self._by_level(given[:-1], given[-1][0]) if self.of_levels else self._on(self.external, given)
        return found.reshape(shape)

    def partials(self, value: Expr, *args: Expr) -> tuple[Expr | None, ...]:
        own = args[bool(self.orders) :]
        higher = (_operation(replace(self, orders=(*self.orders, i))) for i in range(len(self.external.is_column)))
        return *[None] * bool(self.orders), *(node(op, (value, *own), value.axis) for op in higher), None

    def check(self, args: Sequence[Array], *, is_doubtful: bool) -> None:
        """Check the function, given its arguments at the estimate of one series."""
        given = [np.reshape(x, (1, -1)) for x in args]
        if self.of_levels:
            rows = np.flatnonzero(given[-1][0] == given[-1][0, 0])
            given = _of_level(given[:-1], self.of_levels, rows)
        with _quietly(), np.errstate(all="ignore"):
            self.external.check(given, by_row=self.by_row, is_doubtful=is_doubtful)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Called(Op):
    route: Route

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return _operation, (self.route,)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OnColumns(Called, AxisOp):
    """The engine never gives one of these only some of the rows."""


@lru_cache(maxsize=1024)
def _operation(route: Route) -> Called:
    parts = f"the Python function {route.external.name}", route, route.partials
    return Called(*parts, route=route) if route.by_row else _OnColumns(*parts, within_series=True, route=route)


def called(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Expr],
    derivative: Callable[..., Any] | None = None,
    *,
    by_row: bool = False,
) -> Expr:
    """Return the function's value. It must work `by_row` if a parameter moves each row of an argument by itself."""
    moving = tuple(x for x in args if x.op is not CONSTANT) or tuple(args[:1])
    constants, along = tuple(None if x in moving else as_number(x) for x in args), [x for x in moving if x.axis]
    changing = [x for x in along if x.varying]
    sources = [x for x in leaves(changing, DATA) if x.axis == along[0].axis]
    is_looked_up = len(sources) == 1 and any(x.op is GATHER and x.args[1] is sources[0] for x in ordered(changing))
    by_row = by_row or not along or bool(changing and not is_looked_up)
    of_levels = tuple(x in changing for x in moving) if changing and not by_row else ()
    is_column = tuple(bool(x.axis) and not (of_levels and x in changing) for x in moving)
    op = _operation(Route(external_of(name, function, derivative, constants, is_column), by_row, of_levels))
    return op(*moving) if by_row else node(op, (*moving, *sources), along[0].axis)


def calls_in(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return the calls of Python functions that an unknown enters."""
    return tuple(x for x in ordered(exprs) if isinstance(x.op, Called) and x.varying)


def cost_of(calls: Sequence[Expr]) -> int:
    """Return the rough work of the value and the slopes of some calls, in rows of a usual density."""
    return sum(_CALL * (2 * sum(x.varying for x in each.args) + 1) for each in calls if isinstance(each.op, AxisOp))
