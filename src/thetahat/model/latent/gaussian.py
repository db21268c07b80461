"""Read Gaussian processes: `gp(x1, x2)` as a value, and `f[x] ~ gp(scale, length)` with its parameters named."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from thetahat.algebra.axes import gather
from thetahat.algebra.expr import Expr
from thetahat.errors import ModelError, listing, unknown
from thetahat.families.gaussian_process import KERNELS, GaussianProcess
from thetahat.model.data.inputs import CROSSED
from thetahat.model.formulas.groups import Facts
from thetahat.model.formulas.smooths import numbers_of
from thetahat.model.formulas.terms import name_of
from thetahat.model.latent.points import Distances, Points
from thetahat.model.reading.arguments import check_literals
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import Parameter
from thetahat.model.syntax.tree import Call, Index, Name, Node, Statement, Text, excerpt, head, show, with_children

_OPTIONS = "kernel", "scale", "length", "period"
_SEPARATE = (
    "The inputs of {} differ widely in spread, so each has its own length; if they share their units, as on a map, "
    'write lengths="shared".'
)


def _options(call: Call, names: Sequence[str], inputs: int) -> tuple[str, dict[str, Node]]:
    """Return the kernel, and the other keywords."""
    given, text = dict(call.keywords), excerpt(call)
    if len(given) < len(call.keywords):
        raise ModelError(f"{text} gives an option twice")
    for key in given.keys() - {*names}:
        raise ModelError(f"in {text}: {unknown('option', key, names)}")
    chosen = given.pop("kernel", Text(KERNELS[0]))
    if (kernel := chosen.value if isinstance(chosen, Text) else show(chosen)) not in KERNELS:
        raise ModelError(f"in {text}: {unknown('kernel', kernel, KERNELS)}")
    if kernel == "periodic" and inputs > 1:
        raise ModelError(f"in {text}: the periodic kernel takes one input")
    if kernel != "periodic" and "period" in given:
        raise ModelError(f'in {text}: only kernel="periodic" has a period')
    return kernel, given


def _is_named(line: Statement, scope: Scope) -> bool:
    return line.kind == "~" and head(line.right) == "gp" and "gp" not in scope.columns


@dataclass
class GaussianProcesses:
    """Reads those of a model. It gathers their `effects` by name, the `lines` that show them, and all its `names`.

    The `spoken` names are those that the model's text, priors or starts use.
    """

    facts: Facts
    spoken: frozenset[str]
    effects: dict[str, Parameter] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    _named: dict[str, tuple[Index, Call, Points]] = field(default_factory=dict)

    @staticmethod
    def _points(scope: Scope, inputs: Sequence[Node], call: Node) -> Points:
        exprs, names = tuple(numbers_of(each, call, scope) for each in inputs), tuple(map(name_of, inputs))
        key = f"points of {listing(names)}"
        scope.groupings[key] = points = Points(key, scope.slots[key], exprs, names)
        return points

    def without_named(self, statements: Sequence[Statement], scope: Scope) -> list[Statement]:
        """Take out each `f[x] ~ gp(...)` or `f[x, z] ~ gp(...)`, and let that index stand for the points."""
        names = {x.left.name for x in statements if _is_named(x, scope) and isinstance(x.left, Index)}

        def crossed(node: Node) -> Node:
            if isinstance(node, Index) and node.name in names and isinstance(node.index, Text):
                return replace(node, index=Name(":".join(map(str.strip, re.split("[,:]", node.spelled)))))
            return with_children(node, crossed)

        if names:
            statements = [replace(x, left=x.left and crossed(x.left), right=crossed(x.right)) for x in statements]
        own = [each for each in statements if _is_named(each, scope)]
        for line in own:
            if not isinstance(left := line.left, Index) or scope.scalar_name(left) or left.name in scope.columns:
                raise ModelError(
                    f"'{show(left or line.right)} ~ gp' needs an effect with its inputs on the left, as in "
                    "f[x] ~ gp(scale, length)"
                )
            if left.name in self._named:
                raise ModelError(f"{left.name!r} has two priors")
            column = scope.index_column(left)
            points = self._points(scope, list(map(Name, column.split(CROSSED))), left)
            scope.reindexed[left.name, column] = points.column
            self._named[left.name] = left, line.right if isinstance(line.right, Call) else Call("gp"), points
        return [x for x in statements if x not in own]

    def __call__(self, scope: Scope, node: Node) -> Expr:
        assert isinstance(node, Call)
        if not node.args:
            raise ModelError(f"{excerpt(node)} needs its inputs, as in gp(x) or gp(x1, x2)")
        kernel, given = _options(node, (*_OPTIONS, "lengths"), len(node.args))
        is_asked = "lengths" in given
        lengths = given.pop("lengths", Text("shared"))
        if lengths not in (Text("shared"), Text("separate")) or (lengths == Text("separate") and "length" in given):
            raise ModelError(f'in {excerpt(node)}: lengths is "shared" or "separate", and length= is one for all')
        words = ["_".join(re.findall(r"\w+", name_of(each))) for each in node.args]
        name = next(x for k in count(1) if (x := "_".join(["gp" + str(k) * (k > 1), *words])) not in self.effects)
        if name in (*scope.symbols, *scope.definitions):
            raise ModelError(f"{name!r} names the values of {excerpt(node)}; use another name")
        owners, notes = [f"{name}_{each}" for each in words], list[str]()
        if len({*owners}) < len(owners):
            raise ModelError(f"{excerpt(node)} has an input twice")
        if not is_asked and "length" not in given and self._are_separate(node, name, owners):
            notes += [_SEPARATE.format(show(node))] * (node in self.facts.unlike)
        elif lengths == Text("shared") or not words[1:]:
            owners = [name]
        arguments = [given.get("scale", f"sd_{name}"), *(given.get("length", f"length_{each}") for each in owners)]
        arguments += [given.get("period", f"period_{name}")] * (kernel == "periodic")
        points = self._points(scope, node.args, node)
        self._declare(scope, name, points, kernel, arguments, (node, Call("gp", node.args)), notes)
        return gather(self.effects[name].symbol, scope.use(points))

    def _are_separate(self, call: Call, name: str, owners: list[str]) -> bool:
        """Whether each input has its own length by default. Lengths that the user names settle it, on any data."""
        if not self.spoken.isdisjoint(f"length_{each}" for each in owners):
            return True
        return call in self.facts.unlike and f"length_{name}" not in self.spoken

    def _declare(
        self,
        scope: Scope,
        name: str,
        points: Points,
        kernel: str,
        arguments: list[Node | str],
        calls: Sequence[Node] = (),
        notes: Sequence[str] = (),
    ) -> str:
        """Declare a process, whose arguments are trees or else the names of new parameters. Return its text."""

        def value(argument: Node | str) -> Expr:
            if isinstance(argument, Node):
                return scope.expression(argument)
            self.names.add(argument)
            return scope.definition(argument) if argument in scope.definitions else scope.parameter(argument)

        law = GaussianProcess(kernel, points.axis, len(points.inputs), *map(value, arguments))
        for argument, _ in (slot for slot in law.slots() if slot[1].axis):
            raise ModelError(
                f"the {argument.name} of a gp is the same at all its points, so it can use no column or index"
            )
        check_literals(law, "")
        shown = [each if isinstance(each, str) else show(each) for each in arguments]
        text = f'gp({", ".join(shown)}, kernel="{kernel}")'
        scope.use(points)
        effect, spellings = scope.parameter(name, points.axis), (f"{name}[{':'.join(points.names)}]", *map(show, calls))
        scope.inputs.setdefault(Distances(points, law.lengths, law.is_markov, effect, spellings, (*notes,)))
        self.effects[name] = Parameter(effect, law, True, name=name, prior_text=text)
        return text

    def declared(self, scope: Scope, with_priors: Collection[str]) -> dict[str, Parameter]:
        for name, (left, call, points) in self._named.items():
            if name not in scope.symbols:
                raise ModelError(
                    f"{name!r} has a distribution, but no line uses it: {unknown('name', name, scope.symbols)}"
                )
            kernel, given = _options(call, _OPTIONS, len(points.inputs))
            keys = ["scale", "length", *["period"] * (kernel == "periodic")]
            if len(call.args) > len(keys) and len(call.args) != 1 + len(points.inputs):
                raise ModelError(f"{excerpt(call)} takes a {listing(keys)}, or a scale and a length for each input")
            for key in given.keys() & keys[: len(call.args)]:
                raise ModelError(f"{excerpt(call)} gives {key!r} twice")
            rest = [given.get(key, f"{key.replace('scale', 'sd')}_{name}") for key in keys[len(call.args) :]]
            self.lines.append(f"{show(left)} ~ {self._declare(scope, name, points, kernel, [*call.args, *rest])}")
        for name in self.effects.keys() & with_priors:
            raise ModelError(f"{name!r} is a Gaussian process; give the prior to its scale or its length")
        return self.effects
