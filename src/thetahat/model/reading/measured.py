"""Read `measured(x, sx)`, and give the distribution that uses it the population of the true values."""

from __future__ import annotations

from dataclasses import dataclass, field

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.calls import Called
from thetahat.algebra.expr import CONSTANT, ZERO, Expr, ordered
from thetahat.errors import ModelError
from thetahat.families.base import Law, expressions_in
from thetahat.families.measured import Measured, measured, measurements_in
from thetahat.model.data.inputs import ROWS
from thetahat.model.formulas.populations import SHIFT, stem_of
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Node, excerpt, show


@dataclass
class Measurements:
    """`stems` names the population of each measurement. `names` has the parameters of those that a line has taken."""

    stems: dict[Expr, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)

    def __call__(self, scope: Scope, node: Node) -> Expr:
        args = list(map(scope.expression, node.args)) if isinstance(node, Call) and not node.keywords else []
        if len(args) != 2 or args[0].axis != ROWS or any(x.varying for x in args):
            raise ModelError(
                f"cannot read {excerpt(node)}; write measured(x, sx), with a column and then its sds, as a column or a "
                "number. Neither may hold a parameter"
            )
        assert isinstance(node, Call)
        if args[1].op is CONSTANT and not args[1].label >= 0:
            raise ModelError(f"in {excerpt(node)}: an sd cannot be negative")
        found, stem = measured(*args), stem_of(node)
        if stem in self.stems.values() and found not in self.stems:
            raise ModelError(f"{show(node.args[0])} is measured with different errors in two places")
        self.stems[found] = stem
        return found

    def wrapped(self, law: Law, scope: Scope, is_joint: bool) -> Law:
        if not (own := tuple(measurements_in(expressions_in(law)))):
            return law
        names = [(f"mean_{self.stems[x]}", f"sd_{self.stems[x]}") for x in own]
        if is_joint or any(mean in self.names for mean, _ in names):
            raise ModelError("a measured covariate can enter the distribution of only one response")
        for part in ordered(expressions_in(law)):
            if isinstance(part.op, AxisOp) and not isinstance(part.op, Called) and measurements_in([part]):
                raise ModelError("a measured covariate cannot enter a lag, a sum or a differential equation")
        self.names += [name for pair in names for name in pair]

        def value(name: str) -> Expr:
            return scope.definition(name) if name in scope.definitions else scope.parameter(name)

        def shift(measurement: Expr) -> Expr:
            name = SHIFT.format(self.stems[measurement])
            return scope.definition(name) if name in scope.definitions else ZERO

        populations = ((value(mean) + shift(x), value(sd)) for x, (mean, sd) in zip(own, names, strict=True))
        return Measured(law, own, tuple(populations))

    def check_all_taken(self) -> None:
        for stem in (x for x in self.stems.values() if f"mean_{x}" not in self.names):
            raise ModelError(
                f"the error of {stem} would be ignored where measured stands. It belongs in the distribution of the "
                "data, and in a formula it is a term of its own, as in y ~ measured(x, sx) + z"
            )
