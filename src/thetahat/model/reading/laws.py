"""Read the right side of a `~`: a family, or families inside wrappers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, Expr
from thetahat.errors import ModelError, listing, unknown
from thetahat.families import ALIASES, FAMILIES, OTHER_LAWS
from thetahat.families.base import Family, Law
from thetahat.families.mixtures import Mixture
from thetahat.families.shares import Shares
from thetahat.families.survival import Cure, FirstOf
from thetahat.families.vectors import VECTORS, Independent
from thetahat.families.wrappers import Density, Truncated, ZeroInflated
from thetahat.messages import message
from thetahat.model.data.classes import CLASS_LAWS
from thetahat.model.data.inputs import ROWS
from thetahat.model.reading.scope import Scope
from thetahat.model.reading.vectors import read_classes, read_shares, read_vector
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import (
    Call,
    Name,
    Node,
    Number,
    Operation,
    Text,
    Tuple,
    as_node,
    children,
    excerpt,
    show,
)

WRAPPERS = {
    "truncated": ("family", "lower", "upper"),
    "mixture": ("weight", "first", "second"),
    "zero_inflated": ("zero", "family"),
    "cure": ("cured", "family"),
    "density": ("log_density",),
}
_OF_CAUSES = ("cause", "unknown")
# The distributions with a hidden label, and the keyword that gives its probabilities.
LABELLED = {"mixture": "weights", "hmm": "transitions"}
# What other tools call models that have another spelling here. The nearest name would be a different model.
_LAGS = "write its lags, as in y ~ normal(m, sd); m = c + a*lag(y) + b*lag(e); e = y - m"
_FOREIGN = {
    **{
        f"quasi{name}": message("use {} with {method}, whose errors allow for any spread", name, method="moments")
        for name in ("poisson", "binomial")
    },
    **dict.fromkeys(("ar", "arma", "arima"), _LAGS),
    "garch": "write y ~ normal(mu, sqrt(h)); h = w + a*lag(y - mu)^2 + b*lag(h); initial(h) = w/(1 - a - b)",
    "hurdle": "write zero_inflated(p, truncated(poisson(rate), lower=1))",
    **dict.fromkeys(("cox", "coxph"), "a weibull regression has proportional hazards, and prints their ratios"),
}


def is_law(name: str | None) -> bool:
    return name in FAMILIES or name in ALIASES or name in OTHER_LAWS or str(name).startswith("scipy.")


def refuse_foreign_family(name: str) -> None:
    if advice := _FOREIGN.get(name.casefold()):
        raise ModelError(f"there is no family {name!r}; " + advice)


def no_such_family(name: str) -> ModelError:
    refuse_foreign_family(name)
    return ModelError(unknown("family", name, [*FAMILIES, *OTHER_LAWS]))


def find_family(name: str) -> type[Family]:
    if name.startswith("scipy."):
        from thetahat.families import from_scipy

        if (found := from_scipy.find(name)) is None:
            raise ModelError(unknown("distribution", name, from_scipy.names()))
        return found
    if name in OTHER_LAWS and name not in FAMILIES:
        raise ModelError(f"{name} cannot stand here, where a plain family such as normal belongs")
    if name not in FAMILIES and name not in ALIASES:
        raise no_such_family(name)
    return FAMILIES.get(name) or FAMILIES[ALIASES[name]]


def match_arguments(call: Call, names: tuple[str, ...], also: tuple[str, ...] = ()) -> dict[str, Node]:
    if len(call.args) > len(names):
        wanted = f"at most {len(names)} ({listing(names)})" if names else "none"
        raise ModelError(f"{show(call)!r} has {len(call.args)} arguments, but {call.name} takes {wanted}")
    given = dict(zip(names, call.args, strict=False))
    for key, value in call.keywords:
        if key not in (*names, *also):
            raise ModelError(f"{call.name} has no argument {key!r}; it takes {listing([*names, *also]) or 'none'}")
        if key in given:
            raise ModelError(f"{show(call)!r} gives {key!r} twice")
        given[key] = value
    return given


def scipy_equivalent(family: Family) -> tuple[str, dict[str, Expr]] | None:
    """Return the name and the keywords of the same distribution in `scipy.stats`."""
    if not family.in_scipy or not isinstance(call := parse(family.in_scipy), Call):
        return None
    return call.name, {key: Scope({}, states=family.filled).expression(value) for key, value in call.keywords}


def _refuse_chain(law: Law, node: Node) -> None:
    if law.name == "hmm":
        raise ModelError(
            f"{excerpt(node)} runs along the rows, so it must be the whole right side of a line about data"
        )


@dataclass
class LawReader:
    """Reads distributions. An omitted argument becomes a parameter of its name, with a number if in `numbered`."""

    scope: Scope
    numbered: Collection[str]
    # Names that the user has fixed or given priors, which choose between spellings such as scale and rate.
    spoken_of: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    implicit: set[str] = field(default_factory=set)
    weights: set[str] = field(default_factory=set)

    def read_joint(self, node: Node, xs: Sequence[Expr]) -> tuple[Law, Node]:
        """Return the distribution of a vector, or of one value, and its tree with every argument named."""
        if isinstance(node, Tuple) and len(node.items) == len(xs) > 1:
            laws, nodes = zip(*map(self.read, node.items, xs), strict=True)
            return Independent(*laws), Tuple(nodes)
        if isinstance(node, Call) and node.name in VECTORS:
            return read_vector(node, self.scope, len(xs)), node
        if not isinstance(node, Call) or (key := LABELLED.get(node.name)) not in dict(node.keywords):
            return self._single(node, xs[0])
        label = dict(node.keywords)[key]
        labels = [read_shares(each, self.scope) for each in (children(label) if node.name == "hmm" else [label])]
        laws, nodes = zip(*(self.read_joint(each, xs) for each in node.args), strict=True)
        shown = Call(node.name, nodes, node.keywords)
        for law, each in zip(laws, nodes, strict=True):
            _refuse_chain(law, each)
        if node.name == "mixture":
            return Mixture(*labels, *laws), shown
        from thetahat.dynamics.markov import HiddenMarkov
        from thetahat.model.dynamic.order import Neighbours

        self.scope.inputs.setdefault(Neighbours(1))
        return HiddenMarkov(*labels, *laws, ROWS), shown

    def read(self, node: Node, x: Expr) -> tuple[Law, Node]:
        """Return what `read_joint` does, for a distribution that a row or a parameter has by itself."""
        _refuse_chain(*(found := self.read_joint(node, [x])))
        return found

    def _single(self, node: Node, x: Expr) -> tuple[Law, Node]:
        if not isinstance(node, Name | Call):
            raise ModelError(f"{show(node)!r} is no distribution; write a family, such as normal(0, 5)")
        call = node if isinstance(node, Call) else Call(node.name)
        if call.name in CLASS_LAWS:
            return read_classes(call, self.scope), call
        if call.name == "first_of":
            return self._first_of(call, x)
        if call.name not in WRAPPERS:
            return self._family(call)
        names = WRAPPERS[call.name]
        weighted, named = call.name in ("mixture", "zero_inflated", "cure"), call
        if weighted and len(call.args) == len(names) - 1 and names[-1] not in dict(call.keywords):
            named = Call(call.name, (), (*zip(names[1:], call.args, strict=True), *call.keywords))
        given = match_arguments(named, names)
        if missing := [name for name in names if name not in (*given, "weight", "zero", "cured", "lower", "upper")]:
            raise ModelError(f"{show(call)!r} lacks {listing(missing)}; write {call.name}({', '.join(names)})")
        if call.name == "density":
            return Density(self.scope.expression(given["log_density"]), x), call
        if call.name == "truncated":
            return self._truncated(given, x)
        weight, weight_node = self._argument(names[0], given.get(names[0]))
        self.weights.add(show(weight_node))
        laws, nodes = zip(*(self.read(given[name], x) for name in names[1:]), strict=True)
        if call.name != "mixture":
            return (Cure if call.name == "cure" else ZeroInflated)(weight, laws[0]), Call(
                call.name, (weight_node, *nodes)
            )
        if laws[0].discrete != laws[1].discrete:
            raise ModelError(f"{show(call)!r} mixes a discrete with a continuous family; see zero_inflated")
        return Mixture(Shares(weight, None), *laws), Call(call.name, (weight_node, *nodes))

    def _first_of(self, call: Call, x: Expr) -> tuple[Law, Node]:
        """Modes that are named by keywords are the labels of the column of causes. Any other label becomes -1."""
        options = {key: node for key, node in call.keywords if key in _OF_CAUSES}
        named = {key: node for key, node in call.keywords if key not in _OF_CAUSES}
        if len(call.args or named) < 2 or (call.args and named):
            raise ModelError(f"{excerpt(call)} needs two or more modes, all by position or all by name")
        laws, nodes = zip(*(self.read(each, x) for each in call.args or named.values()), strict=True)
        cause = options.get("cause", Number(0))
        if isinstance(cause, Name) and self.scope.columns.get(cause.name) == "text" and not named:
            example = f"first_of(wear=weibull, shock=lognormal, cause={cause.name})"
            raise ModelError(f"{cause.name!r} has labels, so name each mode by its own, as in {example}")
        if named and "cause" in options:
            labels = {0: options.get("unknown"), **{number: Text(key) for number, key in enumerate(named, 1)}}
            codes = (Operation(("==",), (cause, own)) * (i + 1) for i, own in labels.items() if own)
            cause = as_node(sum(codes, Number(-1)))
        if (code := self.scope.expression(cause)).varying:
            raise ModelError(f"the cause in {excerpt(call)} must be a column")
        keywords = (*zip(named, nodes, strict=False), *options.items())
        return FirstOf(code, tuple(named), *laws), Call(call.name, nodes[: len(call.args)], keywords)

    def _truncated(self, given: dict[str, Node], x: Expr) -> tuple[Law, Node]:
        law, node = self.read(given.pop("family"), x)
        if not given or not law.has_tails:
            raise ModelError(
                f"truncated needs a bound and a family with a distribution function, unlike {show(node)!r}"
            )
        ends = {key: self.scope.expression(value) for key, value in given.items()}
        law = Truncated(law, ends.get("lower", MINUS_INFINITY), ends.get("upper", INFINITY))
        return law, Call("truncated", (node,), tuple(given.items()))

    def _family(self, call: Call) -> tuple[Law, Node]:
        family = find_family(call.name)
        given = match_arguments(call, tuple(argument.name for argument in family.arguments), tuple(family.alternatives))
        values, keywords = [], []
        for argument in family.arguments:
            spellings = [argument.name, *(key for key, (to, _) in family.alternatives.items() if to == argument.name)]
            used = [key for key in spellings if key in given]
            if len(used) > 1:
                raise ModelError(f"{show(call)!r} gives both {listing(used)}; give one")
            key = (used or [key for key in spellings if key in self.spoken_of] or spellings)[0]
            if argument.role == "known" and not used and key not in self.scope.definitions:
                raise ModelError(f"{family.name} cannot estimate {key!r}; give a number or a column, as {key}=10")
            value, node = self._argument(key, given.get(key))
            values.append(value if key == argument.name else family.alternatives[key][1](value))
            keywords.append((key, node))
        return family(*values), Call(family.name, (), tuple(keywords)) if keywords else Name(family.name)

    def _argument(self, name: str, node: Node | None) -> tuple[Expr, Node]:
        if node is not None:
            return self.scope.expression(node), node
        self.left_out[name] += 1
        if name in self.numbered:
            name += str(self.left_out[name])
        self.implicit.add(name)
        return self.scope.definition(name) if name in self.scope.definitions else self.scope.parameter(name), Name(name)
