"""Read the lines that give a distribution to a parameter, an effect or a hidden state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.errors import ModelError
from thetahat.families.base import Cell, expressions_in
from thetahat.model.observation import Joint
from thetahat.model.reading.laws import LawReader
from thetahat.model.spec import Parameter
from thetahat.model.syntax.tree import Index, Node, Tuple, head, show

if TYPE_CHECKING:
    from thetahat.model.latent.states import StateReader


class PriorReader:
    """Keeps each prior as it was `written`, and reads it into `parameters` once a line uses its name.

    The lines of effects and of discrete unknowns belong to the model, and join those that are `shown`.
    """

    def __init__(self, laws: LawReader, shown: list[str]) -> None:
        self.laws, self.scope, self.shown = laws, laws.scope, shown
        self.written: dict[str, tuple[Node, Node]] = {}
        self.parameters: dict[str, Parameter] = {}
        # The tuple that each parameter with a joint prior stands in, and each tuple's prior once it is read.
        self._tuples: dict[str, Tuple] = {}
        self._joints: dict[Tuple, tuple[Joint, Node]] = {}

    def read_all(self, hidden: StateReader | None) -> None:
        # A prior may bring parameters of its own, which may have priors too.
        while waiting := [name for name in self.scope.symbols if name in self.written and name not in self.parameters]:
            for name in waiting:
                self._read(name, hidden)

    def note(self, left: Node, right: Node) -> None:
        if isinstance(left, Tuple):
            # The last share of a simplex is defined as what the others leave.
            for each in left.items[: -1 if head(right) == "dirichlet" else None]:
                self.note(each, right)
                self._tuples[next(reversed(self.written))] = left
            return
        name = self.scope.scalar_name(left) or (left.name if isinstance(left, Index) else None)
        if name is None:
            raise ModelError(f"a prior belongs to a parameter, not to {show(left)!r}")
        if name in self.written:
            raise ModelError(f"{name!r} has two priors")
        self.written[name] = left, right

    def _read(self, name: str, hidden: StateReader | None) -> None:
        left, right = self.written[name]
        unknown_symbol = self.scope.symbols[name]
        indexed = isinstance(left, Index) and self.scope.scalar_name(left) is None
        implicit_before = set(self.laws.implicit)
        joint = None
        if whole := self._tuples.get(name):
            joint, shown = self._joint_prior(whole, right)
            law = joint.conditionals[whole.items.index(left)]
        else:
            with self.scope.reading(left):
                law, shown = self.laws.read(right, self.scope.expression(left) if indexed else unknown_symbol)
            if isinstance(left, Index) and indexed:
                law = law.mapped(lambda expr: self.scope.per_level(expr, left))
        if not indexed and self.laws.implicit != implicit_before:
            raise ModelError(f"the prior of {name!r} needs all its arguments, as in {show(shown)}")
        if any(expr.axis not in ("", unknown_symbol.axis) for expr in expressions_in(law)):
            raise ModelError(f"the prior of {name!r} uses a column, but {name!r} is the same in every row")
        if law.discrete and (joint or (hidden and name in hidden.states)):
            raise ModelError(f"{name!r} is discrete, so it needs a line of its own with no lag; for a chain, see hmm")
        if hidden and name in hidden.states:
            law = hidden.chain(name, law, self.laws)
        elif any(unknown_symbol in leaves([expr], SYMBOL) for _, expr in law.slots()):
            raise ModelError(f"the prior of {name!r} depends on {name!r} itself")
        subject, is_effect = (
            show(whole) if whole and whole.items[1:] else None,
            indexed and law.proper and not law.discrete,
        )
        self.parameters[name] = Parameter(
            unknown_symbol,
            law,
            is_effect,
            joint,
            name=self.scope.names[unknown_symbol],
            prior_text=show(shown),
            subject=subject,
        )
        if (is_effect or law.discrete) and (line := f"{subject or show(left)} ~ {show(shown)}") not in self.shown:
            self.shown.append(line)

    def _joint_prior(self, left: Tuple, right: Node) -> tuple[Joint, Node]:
        if left not in self._joints:
            scope, first = self.scope, left.items[0]
            if len({None if scope.scalar_name(x) else getattr(x, "index", x) for x in left.items}) > 1:
                raise ModelError(f"the elements of {show(left)} must all have the same index, or all have none")
            with scope.reading(first):
                law, shown = self.laws.read_joint(right, xs := list(map(scope.expression, left.items)))
            joint = Joint(law, tuple(map(Cell, xs)))
            if isinstance(first, Index) and not scope.scalar_name(first):
                joint = joint.mapped(lambda expr: scope.per_level(expr, first))
            self._joints[left] = joint, shown
        return self._joints[left]
