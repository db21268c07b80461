"""Make the names that a model leaves out, such as `loc2` or `weight1`."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count

from thetahat.errors import ModelError
from thetahat.model.reading.scope import CONSTANTS
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import (
    Call,
    Index,
    Name,
    Node,
    Number,
    Operation,
    Statement,
    Text,
    Tuple,
    excerpt,
    head,
    names_in,
    plain_name,
    with_children,
)


def sized(node: Tuple, size: int, noun: str) -> tuple[Node, ...]:
    if len(node.items) != size:
        raise ModelError(f"{excerpt(node)} has {len(node.items)} items, but it needs one for each {noun}, so {size}")
    return node.items


def _bracketed(node: Node) -> Node:
    return replace(node, bracketed=True) if isinstance(node, Operation) else node


def is_whole_vector(node: Node) -> bool:
    return isinstance(node, Tuple) or head(node) in ("linear", "softmax")


class Namer:
    """`groups` has, for a name such as `loc`, what a prior on that name stands for. It gathers lines to be `added`."""

    def __init__(self, lines: Sequence[Statement], priors: tuple[tuple[str, str], ...], columns: Collection[str]):
        self.columns = columns
        lefts = [(line.kind, line.left) for line in lines if line.left and not isinstance(line.left, Tuple)]
        self.defined = {name for kind, left in lefts if kind == "=" for name in (plain_name(left), *names_in(left))}
        self.defined -= {left.name for _, left in lefts if isinstance(left, Index) and plain_name(left)}
        self.spoken = {*(plain_name(left) for _, left in lefts), *(plain_name(parse(name)) for name, _ in priors)}
        self.effects = {left for kind, left in lefts if kind == "~" and not plain_name(left)}
        self.groups: dict[str, dict[Node, None]] = {}
        self.implicit: set[str] = set()
        self.simplexes: list[tuple[Node, ...]] = []
        self.added: list[Statement] = []

    def fresh(self, stem: str, suffix: str = "") -> Name:
        """Return a name that is no column and has not been made before, as a member of the stem's group."""
        names = (stem + suffix + f"_{k}" * (k > 1) for k in count(1))
        name = next(each for each in names if each not in self.columns and each not in self.implicit)
        self.implicit.add(name)
        return Name(name)

    def member(self, stem: str, suffix: str) -> Name:
        if stem in self.defined:
            return Name(stem)
        self.groups.setdefault(stem, {})[name := self.fresh(stem, suffix)] = None
        return name

    def is_free(self, node: Node) -> bool:
        return isinstance(node, Name) and node.name not in (*self.columns, *self.defined, *CONSTANTS)

    def named(self, node: Node, suffix: str) -> Node:
        """Give each formula in an argument its own coefficients."""
        if isinstance(node, Call) and node.name == "linear" and suffix and "name" not in dict(node.keywords):
            return Call("linear", node.args, (*node.keywords, ("name", Text(self.fresh("coef", suffix).name))))
        return with_children(node, lambda each: self.named(each, suffix))

    def numbered(self, node: Node, suffix: str, made: dict[str, Name] | None = None) -> Node:
        """Give a component its own copy of each parameter. Effects that have a distribution stay shared."""
        made = {} if made is None else made
        if isinstance(node, Name | Index) and self.is_free(Name(node.name)) and node not in self.effects:
            if node.name not in made:
                made[node.name] = self.fresh(node.name, "_" * node.name[-1].isdigit() + suffix)
                self.groups.setdefault(node.name, {})[replace(node, name=made[node.name].name)] = None
            return replace(node, name=made[node.name].name)
        return with_children(node, lambda each: self.numbered(each, suffix, made))

    def simplex(self, shares: Sequence[Node], preferred: int) -> Node | None:
        """Define one share as what the others leave, unless one is. It cannot be one that the model speaks of."""
        if known := next((each for each in self.simplexes if {*each} == {*shares}), None):
            return known[-1]
        names = {x: plain_name(x) or x.name for x in (shares[preferred], *shares[::-1]) if isinstance(x, Name | Index)}
        free = [x for x, name in names.items() if name not in (*self.columns, *self.defined)]
        if (rest := next((x for x in free if names[x] not in self.spoken and shares.count(x) == 1), None)) is None:
            return None
        self.simplexes.append((*(x for x in shares if x != rest), rest))
        total = reduce(operator.sub, map(_bracketed, self.simplexes[-1][:-1]), Number(1.0))
        self.added.append(Statement("=", rest, total, (0, 1)))
        return rest

    def shares(self, value: Node | None, stem: str, suffix: str, endings: Iterable[str], rest: int) -> Node:
        """Return probabilities, or scores for them. A formula's are zero for the first label, or else for `rest`."""
        endings = list(endings)
        if isinstance(value, Call) and value.name == "softmax":
            return Call(
                "softmax",
                tuple(self.named(x, f"_{stem}{suffix}") for x in sized(Tuple(value.args), len(endings), "label")),
            )
        if isinstance(value, Call) and value.name == "linear":
            prefix = suffix if stem == "p" else f"_{stem}{suffix}"
            scores = (
                Number(0.0) if i == max(rest, 0) else self.named(value, prefix + x) for i, x in enumerate(endings)
            )
            return Call("softmax", tuple(scores))
        if isinstance(value, Tuple) and len(value.items) == len(endings) - 1:
            value = Tuple((*value.items, self.fresh(stem, suffix + endings[-1])))
        elif value is None or (len(endings) > 2 and self.is_free(value)):
            stem = stem if value is None else head(value) or stem
            joint = "_" * (bool(suffix) and endings[0].isdigit())
            value = Tuple(tuple(self.fresh(stem, suffix + joint + each) for each in endings))
        elif not isinstance(value, Tuple):
            if len(endings) > 2:
                raise ModelError(
                    f"{excerpt(value)} is one value, but there are {len(endings)} shares; give a tuple, or linear(...)"
                )
            value = Tuple((value, 1 - _bracketed(value)))
        self.simplex(sized(value, len(endings), "label"), rest)
        self.groups.setdefault(stem, {})[value] = None
        return value
