"""How the distribution of a row depends on other rows, with no names in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from thetahat.algebra.expr import Expr


@dataclass(frozen=True)
class Coupled:
    """Hidden equations that are solved together. Each of the `states` has a drift, and a loading on each noise."""

    states: tuple[Expr, ...]
    drifts: tuple[Expr, ...]
    loadings: tuple[tuple[Expr, ...], ...]
    times: Expr


@dataclass(frozen=True, kw_only=True)
class Dependence:
    """By default the rows are independent, given any effects. Otherwise they are a sequence, which `is_ordered`."""

    is_ordered: bool = False
    has_lags: bool = False
    # How many rows at the start of each run are conditioned on.
    depth: int = 0
    # Whether earlier responses enter a row's distribution.
    feeds_back: bool = False
    # Whether a row's distribution depends on more than its own cells.
    needs_history: bool = False
    has_states: bool = False
    # The column of times, if the model runs in continuous time.
    times: Expr | None = None
    # The work of one row, in rows of a usual family.
    cost: int = 1
    positive: tuple[Expr, ...] = ()
    # Groups of expressions that have the same units.
    units: tuple[tuple[Expr, ...], ...] = ()
    # Each solved state of an equation or a recursion, with the placeholder that stands for it in `units`.
    solved: tuple[tuple[Expr, Expr], ...] = ()
    coupled: tuple[Coupled, ...] = ()

    @cached_property
    def placeholders(self) -> dict[Expr, Expr]:
        return dict(self.solved)

    @property
    def is_recursive(self) -> bool:
        """Whether a state is carried from row to row, and not along continuous time."""
        return bool(self.solved) and not self.times
