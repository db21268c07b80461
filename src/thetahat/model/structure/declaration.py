"""A model with no names in it: all that its structure is worked out from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from thetahat.algebra.axes import MATVEC, AxisOp
from thetahat.algebra.expr import Expr, Op, ordered
from thetahat.errors import listing
from thetahat.families.base import Law, expressions_in
from thetahat.families.processes import Process
from thetahat.families.wrappers import Mixture, mixtures_in
from thetahat.model.observation import Observation


@dataclass(frozen=True)
class Block:
    """One unknown, or one for each element of its symbol's axis. A `latent` one is a group effect."""

    symbol: Expr
    prior: Law | None = None
    latent: bool = False

    @property
    def has_fixed_prior(self) -> bool:
        """Whether the prior can be drawn from by itself."""
        law = self.prior
        return bool(law and law.proper and law.has_tails and not any(x.varying or x.axis for x in expressions_in(law)))


@dataclass(frozen=True, eq=False)
class Declaration:
    """A model without its names. `positive` expressions must exceed zero. If `signed`, no sign is a convention.

    `written` is the model before any limit was taken at a zero of a column, which shows its symmetries.
    `keys` are pairs of parameters that order like parts, in place of their locations.
    """

    observations: tuple[Observation, ...]
    blocks: tuple[Block, ...]
    requirements: tuple[Expr, ...]
    positive: tuple[Expr, ...]
    signed: bool
    written: Declaration | None = None
    keys: frozenset[tuple[Expr, Expr]] = frozenset()

    @cached_property
    def symbols(self) -> tuple[Expr, ...]:
        return tuple(block.symbol for block in self.blocks)

    @cached_property
    def effects(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if block.latent)

    @cached_property
    def bases(self) -> tuple[Block, ...]:
        """The effects that multiply the columns of a basis, as those of a smooth do."""
        products = {expr.args[0] for expr in ordered(self.arguments) if expr.op is MATVEC}
        return tuple(block for block in self.effects if block.symbol in products)

    @cached_property
    def processes(self) -> tuple[Block, ...]:
        """The effects whose levels depend on each other: hidden states and Gaussian processes."""
        return tuple(block for block in self.effects if isinstance(block.prior, Process))

    @property
    def effect_kinds(self) -> str:
        """What messages call the effects."""
        groups = {*self.effects} - {*self.bases, *self.processes}
        kinds = {"group effects": groups, "smooths": self.bases, "latent processes": self.processes}
        return listing(name for name, own in kinds.items() if own)

    @cached_property
    def arguments(self) -> tuple[Expr, ...]:
        """Every expression in the distributions of the data."""
        return tuple(expr for each in self.observations for expr in expressions_in(each.law))

    @cached_property
    def effect_arguments(self) -> tuple[Expr, ...]:
        """Every expression in the distributions of the group effects."""
        return tuple(expr for each in self.effects if each.prior for expr in expressions_in(each.prior))

    @cached_property
    def mixtures(self) -> tuple[Mixture, ...]:
        """The mixtures in the distributions of the data and of the group effects."""
        laws = [*(each.law for each in self.observations), *(each.prior for each in self.effects if each.prior)]
        return tuple(dict.fromkeys(each for law in laws for each in mixtures_in(law)))

    @cached_property
    def operations_on_rows(self) -> set[Op]:
        """The operations in the `arguments` that are not elementwise, such as look-ups, products and lags."""
        return {expr.op for expr in ordered(self.arguments) if isinstance(expr.op, AxisOp)}

    def operands_of(self, *ops: Op) -> list[tuple[Expr, ...]]:
        """Return the two operands of each such operation in the `arguments`, in both orders."""
        return [pair for x in ordered(self.arguments) if x.op in ops for pair in (x.args, x.args[::-1])]
