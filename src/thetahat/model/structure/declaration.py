"""A model with no names in it: all that its structure is worked out from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from thetahat.algebra.axes import MATVEC, AxisOp
from thetahat.algebra.calls import calls_in
from thetahat.algebra.expr import SYMBOL, Expr, Op, leaves, ordered
from thetahat.errors import listing
from thetahat.families.base import Law, Ranges, expressions_in
from thetahat.families.mixtures import Mixture, mixtures_in
from thetahat.families.processes import Process
from thetahat.model.observation import Joint, Observation
from thetahat.model.structure.dependence import Dependence


@dataclass(frozen=True)
class Block:
    """One unknown, or one for each element of its symbol's axis. A `latent` one is a group effect.

    If it is a cell of a `joint` prior, its own is conditional on the cells before it.
    """

    symbol: Expr
    prior: Law | None = None
    latent: bool = False
    joint: Joint | None = None

    @property
    def is_discrete(self) -> bool:
        return bool(self.prior and self.prior.discrete)

    @property
    def has_fixed_prior(self) -> bool:
        """Whether the prior can be drawn from by itself."""
        law = self.prior
        return bool(law and law.proper and law.has_tails and not any(x.varying or x.axis for x in expressions_in(law)))


@dataclass(frozen=True)
class Summed:
    """Discrete `unknowns` that are summed out, and the `requirements` that speak of them."""

    unknowns: tuple[Expr, ...]
    requirements: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Declaration:
    """A model without its names. If `signed`, no sign is a convention.

    `written` is the model before any limit was taken at a zero of a column, which shows its symmetries.
    `keys` are pairs of parameters that order like parts, in place of their locations. If anything is `summed`, the last
    observations are its distributions.
    """

    observations: tuple[Observation, ...]
    blocks: tuple[Block, ...]
    requirements: tuple[Expr, ...]
    dependence: Dependence
    signed: bool
    written: Declaration | None = None
    keys: frozenset[tuple[Expr, Expr]] = frozenset()
    summed: Summed | None = None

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
    def lines(self) -> tuple[Observation, ...]:
        """The first observation of each line about the data."""
        return tuple(each for each in self.observations if not each.place)

    @cached_property
    def ranges(self) -> Ranges:
        """The ranges that move with other parameters. None may depend on a parameter whose own comes later."""
        declared = [each.declared.ranges() for each in self.lines]
        declared += [each.prior.ranges() for each in self.effects if each.prior]
        declared += [each.joint.law.ranges() for each in self.blocks if each.joint]
        ends = ((each.symbol, each.prior.support()) for each in self.blocks if each.joint and each.prior)
        declared.append({symbol: own for symbol, own in ends if any(end.varying for end in own)})
        found: Ranges = {}
        for symbol, own in (pair for each in declared for pair in each.items()):
            if symbol not in found and symbol not in leaves(chain(own, *found.values()), SYMBOL):
                found[symbol] = own
        return found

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
        laws = [
            *(each.declared for each in self.lines),
            *(x.joint.law if x.joint else x.prior for x in self.effects if x.prior),
        ]
        return tuple(dict.fromkeys(each for law in laws for each in mixtures_in(law)))

    @cached_property
    def operations_on_rows(self) -> set[Op]:
        """The operations in the `arguments` that are not elementwise, such as look-ups, products and lags."""
        return {expr.op for expr in ordered(self.arguments) if isinstance(expr.op, AxisOp)}

    @cached_property
    def calls(self) -> tuple[Expr, ...]:
        """The calls of Python functions that could not be traced, and that a parameter enters."""
        return calls_in((*self.arguments, *self.effect_arguments))

    def operands_of(self, *ops: Op) -> list[tuple[Expr, ...]]:
        """Return the two operands of each such operation in the `arguments`, in both orders."""
        return [pair for x in ordered(self.arguments) if x.op in ops for pair in (x.args, x.args[::-1])]
