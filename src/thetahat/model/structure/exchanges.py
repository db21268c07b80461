"""Exchanges of a curve's like terms, and of a mixture's like components, that leave the likelihood as it was."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from thetahat.algebra.axes import GATHER, MATVEC
from thetahat.algebra.expr import (
    DATA,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    Op,
    add,
    constant,
    data,
    leaves,
    multiply,
    node,
    ordered,
    substitute,
    subtract,
)
from thetahat.algebra.identity import Change, is_invariant
from thetahat.families.base import Law, expressions_in
from thetahat.families.mixtures import Mixture, components
from thetahat.families.shares import Shares, Softmax, log_share
from thetahat.families.survival import FirstOf
from thetahat.families.vectors import Dirichlet
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.declaration import Block, Declaration

_DISTRIBUTION = Op("distribution")
Pairs = list[tuple[Expr, Expr]]


@dataclass(frozen=True)
class Exchange:
    """Two like parts trade places. `pairs` has their own parameters, first those that best tell them apart.

    Across nested mixtures the weights change too, and not linearly, which `log_jacobian` accounts for.
    """

    change: Change
    pairs: Pairs
    log_jacobian: Expr = ZERO

    @property
    def keys(self) -> tuple[Expr, Expr] | None:
        """The two single parameters that put the parts in order, the lesser first."""
        return next((pair for pair in self.pairs if not pair[0].axis), None)


def _opaque(*parts: Expr) -> Expr:
    return node(_DISTRIBUTION, parts, "")


def _of_part(part: object) -> Expr:
    if isinstance(part, tuple):
        return _opaque(*map(_of_part, part))
    return _identity(part) if isinstance(part, Law) else part if isinstance(part, Expr) else data(repr(part))


def _weighted(label: Shares, parts: list[Expr]) -> Expr:
    if not isinstance(label, Softmax):
        return sum((share * part for share, part in zip(label.shares, parts, strict=True)), ZERO)
    # Only the differences of scores count, and each is linear in its coefficients.
    products = {x: node(multiply, x.args, x.axis) for x in ordered(label.scores) if x.op in (MATVEC, GATHER)}
    pairs = list(zip(substitute(label.scores, products), parts, strict=True))
    return sum((_opaque(a - b, first, second) for a, first in pairs for b, second in pairs), ZERO)


def _of_mixture(law: Mixture, parts: list[Expr]) -> Expr:
    if len(law.labels) == 1:
        return _weighted(law.label, parts)
    return sum((_opaque(part, _weighted(row, parts)) for row, part in zip(law.labels, parts, strict=True)), ZERO)


def _identity(law: Law, x: Expr | None = None) -> Expr:
    """Return a stand-in for a distribution, or for its density at x, that only `is_invariant` can evaluate."""
    if isinstance(law, Mixture):
        return _of_mixture(law, [_identity(each, x) for each in law.laws])
    if isinstance(law, FirstOf) and law.cause is ZERO:
        return sum((_identity(each, x) for each in law.laws), ZERO)
    if x is None or law.inner() or law.elements > 1:
        return _opaque(data(law.name), *map(_of_part, law.parts()), x or ZERO)
    lower, upper = law.support()
    inside = (ONE if lower is MINUS_INFINITY else x - lower) * (ONE if upper is INFINITY else upper - x)
    return _opaque(law.log_density(x), inside)


def _joint(blocks: Iterable[Block]) -> Expr:
    blocks = list(blocks)
    total = sum((_identity(each.prior, each.symbol) for each in blocks if each.prior and not each.joint), ZERO)
    for joint in dict.fromkeys(each.joint for each in blocks if each.joint):
        values = [each.value for each in joint.cells]
        if isinstance(joint.law, Dirichlet):
            total += sum(map(_opaque, joint.law.weights, values), ZERO)
        else:
            total += _identity(joint.law, _opaque(*values))
    return total


def likelihood_of(model: Declaration) -> list[Expr]:
    """Return stand-ins for the likelihood and for the distribution of the group effects."""
    return [*(_identity(each.declared) for each in model.lines), _joint(model.effects)]


def exchanges(model: Declaration) -> tuple[Exchange, ...]:
    """Return the exchanges, whatever the priors. Applied in turn wherever their keys descend, they sort the parts."""
    candidates = [*_of_terms(model), *(x for mixture in model.mixtures for x in _of_components(mixture))]
    modes = [law for x in model.lines for law in (x.declared, *x.declared.inner()) if isinstance(law, FirstOf)]
    candidates += [Exchange(_swapped(pairs), pairs) for each in modes for *_, pairs in _alike(each.laws)]
    exprs = likelihood_of(model) if candidates else []
    found: dict[frozenset[Expr], Exchange] = {}
    for each in candidates:
        for tried in (each, _extended(each, candidates, model)):
            if frozenset(tried.change) not in found and is_invariant(exprs, tried.change):
                found[frozenset(tried.change)] = tried
    return tuple(found.values())


def is_interchangeable(exchange: Exchange, model: Declaration) -> bool:
    """Return whether no prior or requirement tells the two parts apart."""
    priors = {each.symbol: each.prior for each in model.blocks}
    joined = {each.symbol for each in model.blocks if each.joint}
    splits = [x for whole in model.mixtures for x in whole.splits() if x.weight in exchange.change.keys() - joined]
    for each in splits:
        # A weight's prior favours no component if it is centred on equal shares, for the two sides or for all.
        means = (constant(0.5), constant(len(components(each.laws[0])) / len(components(each))))
        if (prior := priors.pop(each.label.shares[0], None)) and not set(prior.moments()[:1]) & set(means):
            return False
    return keeps_priors(exchange.change, model, priors)


def keeps_priors(change: Change, model: Declaration, unknowns: Collection[Expr]) -> bool:
    """Return whether the change keeps the requirements, and the priors that these parameters have been given."""
    return is_invariant([_joint(x for x in model.blocks if x.symbol in unknowns), *model.requirements], change)


def _own(parts: list[list[Expr]]) -> list[list[Expr]]:
    """Return, for each part, the parameters that no other holds, in the order in which they appear."""
    inside = [leaves(each, SYMBOL) for each in parts]
    return [[x for x in each if sum(x in other for other in inside) == 1] for each in inside]


def _paired(first: list[Expr], second: list[Expr]) -> Pairs:
    return list(zip(first, second, strict=True)) if [x.axis for x in first] == [x.axis for x in second] else []


def _swapped(pairs: Pairs, sign: int = 1) -> dict[Expr, Expr]:
    return {a: sign * b for pair in pairs for a, b in (pair, pair[::-1])}


def _extended(exchange: Exchange, others: list[Exchange], model: Declaration) -> Exchange:
    """Take along what goes with the parts: their terms in other sums, and the parameters of their effects' laws."""
    change, pairs, laws = dict(exchange.change), list(exchange.pairs), {x.symbol: x.prior for x in model.effects}
    for pair in pairs:
        for other in others:
            if pair in other.pairs or pair[::-1] in other.pairs:
                pairs += [x for x in other.pairs if x[0] not in change]
                change = {**other.change, **change}
        if (first := laws.get(pair[0])) and (second := laws.get(pair[1])):
            own = _own([list(expressions_in(first)), list(expressions_in(second))])
            pairs += (new := [x for x in _paired(*own) if x[0] not in change])
            change |= _swapped(new)
    return Exchange(change, pairs, exchange.log_jacobian)


def _sums(curves: Iterable[Expr]) -> list[list[Expr]]:
    """Return the summands of each longest sum."""

    def summands(expr: Expr) -> list[Expr]:
        return [term for arg in expr.args for term in summands(arg)] if expr.op in (add, subtract) else [expr]

    sums = [expr for expr in ordered(curves) if expr.op in (add, subtract) and expr.axis and expr.varying]
    inner = {arg for expr in sums for arg in expr.args}
    return [summands(expr) for expr in sums if expr not in inner]


def _of_terms(model: Declaration) -> Iterator[Exchange]:
    for terms in _sums(model.arguments):
        # Like terms read the same columns, which spares a long predictor the comparison of every pair.
        alike: dict[frozenset[Expr], list[Expr]] = {}
        for term in terms:
            alike.setdefault(frozenset(leaves([term], DATA)), []).append(term)
        for group in (each for each in alike.values() if len(each) > 1):
            shapes = []
            for term, inside in zip(group, _own([[x] for x in group]), strict=True):
                sizes = linear_in(term, own := [x for x in model.symbols if x in inside])
                shapes.append((sizes, [x for x in own if x not in sizes]))
            for (sizes, first), (others, second) in combinations(shapes, 2):
                if (pairs := _paired(first, second)) and len(linear := _paired(sizes, others)) == len(sizes):
                    yield from (Exchange(_swapped(pairs) | _swapped(linear, s), pairs + linear) for s in (1, -1))


def _alike(laws: Sequence[Law]) -> Iterator[tuple[int, int, Pairs]]:
    """Yield the places of each two distributions of one kind, with their own parameters."""
    ranks = {"location": 0, "scale": 1}
    slots = [sorted(law.slots(), key=lambda slot: ranks.get(slot[0].role, 2)) for law in laws]
    own = _own([[*(expr for _, expr in each), *expressions_in(law)] for each, law in zip(slots, laws, strict=True)])
    for i, j in combinations(range(len(laws)), 2):
        if type(laws[i]) is type(laws[j]) and (pairs := _paired(own[i], own[j])):
            yield i, j, pairs


def _of_components(mixture: Mixture) -> Iterator[Exchange]:
    is_nested = len(mixture.splits()) > 1 and all(each.weight for each in mixture.splits())
    laws, shares = zip(*components(mixture), strict=True) if is_nested else (mixture.laws, ())
    for i, j, pairs in _alike(laws):
        order = [{i: j, j: i}.get(place, place) for place in range(len(laws))]
        if not is_nested:
            change = {x: new for x, new in mixture.relabelled(order).items() if new is not x}
            yield Exchange(_swapped(pairs) | change, pairs)
            continue
        moved = [shares[place] for place in order]
        weights = _weights(mixture, list(shares), moved)
        # The shares are only permuted, so the Jacobian is the ratio of their volumes in the weights.
        volume = sum((_log_volume(each) for each in mixture.splits() if each.weight in weights), ZERO)
        after = substitute([volume], weights)[0]
        yield Exchange(_swapped(pairs) | weights, pairs, ZERO if after is volume else volume - after)


def _log_volume(split: Mixture) -> Expr:
    return sum(
        ((len(components(x)) - 1) * log_share(w) for x, w in zip(split.laws, split.label.shares, strict=True)), ZERO
    )


def _weights(law: Law, shares: list[Expr], moved: list[Expr]) -> dict[Expr, Expr]:
    """Return the change of the weights that gives the components the `moved` shares in place of their own."""
    if not isinstance(law, Mixture):
        return {}
    (first, second), weight = law.laws, law.label.shares[0]
    count = len(components(first))
    change = _weights(first, shares[:count], moved[:count]) | _weights(second, shares[count:], moved[count:])
    if {*shares[:count]} == {*moved[:count]} and {*shares[count:]} == {*moved[count:]}:
        return change
    if weight.op is not SYMBOL:
        # A logistic weight turns into its complement as its coefficients change sign.
        return change | {x: -x for x in leaves([weight], SYMBOL)}
    if len(shares) == 2 and moved == shares[::-1]:
        return {weight: 1 - weight}
    return change | {weight: sum(moved[:count], ZERO) / sum(moved, ZERO)}
