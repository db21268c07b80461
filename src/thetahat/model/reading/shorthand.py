"""Spell out vectors and labels, so that the reader meets only tuples with a name for each element.

`mixture(normal, k=2)` becomes `mixture(normal(loc=loc1, scale=scale1), normal(loc=loc2, scale=scale2),
weights=(weight1, weight2))` and `weight2 = 1 - weight1`. A prior on `loc` or on `weight` goes to each of them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from thetahat.algebra.library import FUNCTIONS
from thetahat.errors import ModelError
from thetahat.families.vectors import VECTORS
from thetahat.model.data.classes import CLASS_LAWS, Seen
from thetahat.model.reading.classes import ClassSpeller
from thetahat.model.reading.laws import LABELLED, WRAPPERS, find_family, is_law, match_arguments
from thetahat.model.reading.naming import Namer, is_whole_vector, sized
from thetahat.model.spec import ModelSource
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import (
    Call,
    Index,
    Name,
    Node,
    Number,
    Statement,
    Text,
    Tuple,
    children,
    excerpt,
    head,
    names_in,
    plain_name,
    show,
    walk,
    with_children,
)

# Each is unrolled into the kernel, which beyond these takes minutes to compile.
MOST_COMPONENTS, MOST_STATES, MOST_CORRELATED = 50, 12, 20


@dataclass(frozen=True)
class Spelled:
    """The `lines` of a model in full, and those of the option's `priors` that have not become lines.

    The model's text has none of the `implicit` names. Each of the `simplexes` ends with the share that is left over.
    """

    lines: tuple[Statement, ...]
    priors: tuple[tuple[str, str], ...]
    implicit: frozenset[str] = frozenset()
    simplexes: tuple[tuple[str, ...], ...] = ()
    classes: dict[str, Seen] = field(default_factory=dict)


def spelled_out(lines: Sequence[Statement], source: ModelSource, columns: Collection[str]) -> Spelled:
    rights = [*(line.right for line in lines), *(parse(text) for _, text in source.priors)]
    has_tuples = any(isinstance(line.left, Tuple) for line in lines)
    has_shorthand = has_tuples or any(head(each) in (*LABELLED, *VECTORS, *CLASS_LAWS) for each in walk(*rights))
    if source.edition == 1 or not has_shorthand:
        return Spelled(tuple(lines), source.priors)
    return _Speller(lines, source, columns).run()


def _entry(stem: str, i: int, j: int) -> Index:
    return Index(stem, Text(f"{i + 1},{j + 1}"), f"{i + 1},{j + 1}")


def _word(element: Node) -> str:
    return "_".join(re.findall(r"\w+", next(iter(names_in(element)), "")))


def _call(node: Node) -> Call:
    if not isinstance(node, Name | Call):
        raise ModelError(f"{show(node)!r} is no distribution; write a family, such as normal(0, 5)")
    return node if isinstance(node, Call) else Call(node.name)


def _picked(node: Node, place: int, size: int) -> Node:
    """Return the distribution of one element, where a tuple of arguments has a value for each."""
    if not isinstance(node, Tuple):
        return with_children(node, lambda each: _picked(each, place, size))
    return sized(node, size, "element")[place]


class _Speller(Namer):
    """The `subject` is the left side, or the element of it, whose distribution is being spelled."""

    def __init__(self, lines: Sequence[Statement], source: ModelSource, columns: Collection[str]):
        super().__init__(lines, source.priors, columns)
        self.lines, self.priors, self.classes = list(lines), source.priors, ClassSpeller(self, source)
        self.subject: Node | None = None
        self.inline: list[Statement] = []

    def run(self) -> Spelled:
        def is_data(left: Node | None) -> bool:
            names = [plain_name(x) or x.name for x in walk(left or Name("")) if isinstance(x, Name | Index)]
            return left is None or any(x in self.columns for x in names) or all(x in self.defined for x in names)

        given = [(pair, Statement("~", parse(pair[0]), parse(pair[1]))) for pair in self.priors]
        waiting = [x for x in (*self.lines, *(line for _, line in given)) if x.kind == "~" and not is_data(x.left)]
        found = [self._line(x, of_data=True) if x.kind == "~" else x for x in self.lines if x not in waiting]
        # A prior on a vector goes first, since it may bring a group of its own, such as the effects' correlations.
        while waiting := [*waiting, *self.inline]:
            line, self.inline = (
                waiting.pop(min(range(len(waiting)), key=lambda i: not isinstance(waiting[i].left, Tuple))),
                [],
            )
            found += [self._prior(left, line.right) for left in self._members(line, [*found, *waiting])]
        priors = tuple(pair for pair, line in given if is_data(line.left))
        names = tuple(tuple(plain_name(x) or "" for x in each) for each in self.simplexes)
        return Spelled((*found, *self.added), priors, frozenset(self.implicit), names, self.classes.found)

    def _members(self, line: Statement, others: list[Statement]) -> list[Node]:
        """Return what a prior's left side stands for. A member with a line of its own keeps that."""
        assert line.left is not None
        if (members := self.groups.get(name := plain_name(line.left) or "")) is None:
            return [line.left]
        lefts = [each.left for each in others if isinstance(each.left, Tuple)]
        taken = {*self.spoken, *(plain_name(x) for each in lefts for x in each.items)} - {name, None}
        free = [x for x in members if taken.isdisjoint(map(plain_name, x.items if isinstance(x, Tuple) else [x]))]
        is_used = Name(name) in walk(*(each.right for each in others)) and Tuple((Name(name),)) not in members
        return [*free, *[line.left] * is_used]

    def _prior(self, left: Node, right: Node) -> Statement:
        if isinstance(left, Tuple) and head(right) not in (*VECTORS, *LABELLED) and len(left.items) == 1:
            left = left.items[0]
        if head(right) == "lkj" and not isinstance(left, Tuple):
            left = Tuple((left,))
        before, line = set(self.implicit), self._line(Statement("~", left, right), of_data=False)
        if isinstance(left, Tuple) and self.implicit - before and all(map(plain_name, left.items)):
            raise ModelError(f"the prior of {show(left)} needs all its arguments, as in {show(line.right)}")
        if not isinstance(left, Tuple) or head(right) != "dirichlet":
            return line
        # The share that is left over has no prior of its own, so it goes last.
        last = left.items.index(self.simplex(left.items, -1) or left.items[-1])
        order = [*(i for i in range(len(left.items)) if i != last), last]

        def moved(node: Node) -> Node:
            return Tuple(tuple(node.items[i] for i in order)) if isinstance(node, Tuple) else node

        return Statement("~", moved(left), with_children(line.right, moved))

    def _line(self, line: Statement, *, of_data: bool) -> Statement:
        elements, self.subject = line.left.items if isinstance(line.left, Tuple) else (), line.left
        return replace(line, right=self._law(line.right, "", elements, of_data=of_data))

    def _law(self, node: Node, suffix: str, elements: tuple[Node, ...], *, of_data: bool) -> Node:
        if head(node) in LABELLED:
            return self._labelled(_call(node), suffix, elements, of_data=of_data)
        if head(node) in VECTORS:
            return self._vector(_call(node), suffix, elements, of_data=of_data)
        if elements:
            found = []
            for place, self.subject in enumerate(elements):
                own = node if head(node) in CLASS_LAWS else _picked(node, place, len(elements))
                found.append(self._law(own, f"{suffix}_{_word(self.subject)}", (), of_data=of_data))
            return Tuple(tuple(found))
        if head(node) in CLASS_LAWS:
            return self.classes.spelled(_call(node), suffix, self.subject, of_data=of_data)
        if not is_law(head(node)):
            return node
        if (call := _call(node)).name == "first_of":
            places = (suffix and f"{suffix}_{i}" for i in itertools.count(1))
            return with_children(call, lambda x: self._law(x, next(places), (), of_data=of_data))
        if call.name not in WRAPPERS:
            return self._family(call, suffix) if suffix else node
        has_share = call.name in ("zero_inflated", "cure")
        if has_share and suffix and len(call.args) == 1 and not call.keywords:
            call = replace(call, args=(self.member(WRAPPERS[call.name][0], suffix), *call.args))
        wrapped = dict(call.keywords).get("family") or (call.args and call.args[-has_share])
        return with_children(
            call,
            lambda x: (
                self._law(x, suffix, (), of_data=of_data)
                if x is wrapped and call.name != "density"
                else self.named(x, suffix)
            ),
        )

    def _family(self, call: Call, suffix: str) -> Node:
        family = find_family(call.name)
        given = match_arguments(call, tuple(each.name for each in family.arguments), tuple(family.alternatives))
        given = {key: self.named(value, suffix) for key, value in given.items()}
        for argument in family.arguments:
            spellings = [argument.name, *(key for key, (to, _) in family.alternatives.items() if to == argument.name)]
            if argument.role != "known" and given.keys().isdisjoint(spellings):
                key = next((x for x in spellings if {x, x + suffix} & self.spoken), spellings[0])
                given[key] = self.member(key, suffix)
        return Call(call.name, (), tuple(given.items()))

    def _vector(self, call: Call, suffix: str, elements: tuple[Node, ...], *, of_data: bool) -> Node:
        if len(elements) < 2 and (call.name != "lkj" or of_data):
            raise ModelError(f"{call.name} is for a vector; put a tuple on the left, as in (u, v) ~ {call.name}")
        signature, words = VECTORS[call.name].signature, [_word(each) for each in elements]
        if len(call.args) == len(elements) and "corr" not in signature and not any(map(is_whole_vector, call.args)):
            call = replace(call, args=(Tuple(call.args),)) if elements[1:] and call.name != "lkj" else call
        given = match_arguments(call, tuple(signature))
        for key, kind in signature.items():
            value = given.get(key)
            if kind == "scalar":
                given[key] = value or self.member(key, suffix)
            elif kind == "total":
                given[key] = value or (Call("total", elements) if of_data else Number(1.0))
            elif kind == "correlations":
                given[key] = self._correlations(value, suffix, words)
            elif kind == "shares":
                given[key] = self.shares(value, key, suffix, [f"_{word}" for word in words], -1)
            elif isinstance(value, Tuple):
                given[key] = Tuple(tuple(self.named(x, suffix) for x in sized(value, len(words), "element")))
            elif value is None or self.is_free(value):
                stem, own = (key, suffix) if value is None else (head(value) or key, "")
                known = [x for x in self.groups.get(stem, ()) if value is not None]
                given[key] = Tuple(tuple(known or (self.member(stem, f"{own}_{word}") for word in words)))
            else:
                given[key] = Tuple(tuple(self.named(value, f"{suffix}_{word}") for word in words))
        return Call(call.name, (), tuple((key, given[key]) for key in signature))

    def _correlations(self, value: Node | None, suffix: str, words: list[str]) -> Node:
        """Return the entries above the diagonal. A name stands for a whole matrix, as does its prior, `lkj(2)`."""
        if len(words) > MOST_CORRELATED:
            raise ModelError(f"a vector may have {MOST_CORRELATED} correlated elements, not {len(words)}")
        pairs = list(combinations(range(len(words)), 2))
        if isinstance(value, Tuple) and all(isinstance(row, Tuple) for row in value.items):
            rows = [
                sized(row, len(words), "element")
                for row in sized(value, len(words), "element")
                if isinstance(row, Tuple)
            ]
            if any(rows[i][j] != rows[j][i] for i, j in pairs) or any(x[i] != Number(1.0) for i, x in enumerate(rows)):
                raise ModelError(
                    f"{excerpt(value)} is no correlation matrix, which is symmetric with 1 on its diagonal"
                )
            return Tuple(tuple(rows[i][j] for i, j in pairs))
        if isinstance(value, Tuple):
            return Tuple(sized(value, len(pairs), "pair of elements"))
        if value is None and "corr" in self.defined:
            value = Name("corr")
        if value is None or (isinstance(value, Call) and value.name == "lkj"):
            stem, entries = (
                "corr",
                Tuple(tuple(self.fresh("corr", f"{suffix}_{words[i]}_{words[j]}") for i, j in pairs)),
            )
            self.inline += [Statement("~", entries, value)] if value else []
        elif isinstance(value, Name) and self.is_free(value):
            stem, entries = (
                value.name,
                Tuple(tuple(_entry(value.name, *pair) if pairs[1:] else value for pair in pairs)),
            )
            self.implicit.update(plain_name(each) or "" for each in entries.items)
        else:
            return Tuple((value,) * len(pairs))
        self.groups.setdefault(stem, {})[entries] = None
        return entries

    def _is_weight(self, node: Node, *, may_be_law: bool) -> bool:
        if isinstance(node, Tuple):
            return not all(is_law(head(each)) and not self._is_weight(each, may_be_law=True) for each in node.items)
        if isinstance(node, Name) and node.name in (*self.columns, *self.spoken):
            return may_be_law or not is_law(head(node))
        is_function = isinstance(node, Call) and node.name in FUNCTIONS and len(node.args) == 1 and not node.keywords
        return may_be_law and (is_function or not is_law(head(node)))

    def _labelled(self, call: Call, suffix: str, elements: tuple[Node, ...], *, of_data: bool) -> Node:
        key, laws, given = LABELLED[call.name], list(call.args), dict(call.keywords)
        if call.name == "mixture" and laws[1:] and self._is_weight(laws[0], may_be_law=len(laws) > 2 or "k" in given):
            given = {key: laws.pop(0), **given}
        is_split = call.name == "mixture" and len(laws) <= 2 and not {"k", key} & dict(call.keywords).keys()
        if is_split and not (
            suffix
            or elements
            or isinstance(given.get(key), Tuple)
            or head(given.get(key, call)) in ("linear", "softmax")
        ):
            return with_children(
                call,
                lambda x: (
                    self._law(x, "", (), of_data=of_data)
                    if x is not given.get(key) and isinstance(x, Call) and x.name in (*LABELLED, *WRAPPERS)
                    else x
                ),
            )
        match_arguments(Call(call.name, (), call.keywords), ("k", key))
        laws = self._repeated(call, laws, given.get("k"))
        own = [f"{suffix}{'_' * bool(suffix)}{i + 1}" for i in range(len(laws))]
        parts = [self._law(law, each, elements, of_data=of_data) for law, each in zip(laws, own, strict=True)]
        if len(parts) == 1:
            return parts[0]
        if len({*laws}) == 1:
            parts = self._told_apart(parts, own, isinstance(laws[0], Tuple))
        if len({*parts}) == 1:
            raise ModelError(f"the components of {excerpt(call)} are all alike; give each a parameter of its own")
        places = range(len(parts))
        if call.name == "mixture":
            label = self.shares(given.get(key), "weight", suffix, (str(i + 1) for i in places), -1)
        else:
            label = self._transitions(given.get(key), suffix, len(parts))
        return Call(call.name, tuple(parts), ((key, label),))

    def _told_apart(self, parts: list[Node], suffixes: list[str], by_response: bool) -> list[Node]:
        """Give components that are all alike their own parameters. Each response's distribution counts by itself."""
        pieces = [[*children(each)] if by_response else [each] for each in parts]
        alike = {x for x in pieces[0] if all(x in each for each in pieces)}

        def own(part: Node, suffix: str) -> Node:
            made: dict[str, Name] = {}

            def copied(piece: Node) -> Node:
                return self.numbered(piece, suffix, made) if piece in alike else piece

            return with_children(part, copied) if by_response else copied(part)

        return list(map(own, parts, suffixes))

    def _repeated(self, call: Call, laws: list[Node], k: Node | None) -> list[Node]:
        most, example = MOST_STATES if call.name == "hmm" else MOST_COMPONENTS, f"{call.name}(normal, k=3)"
        if k is not None and not (isinstance(k, Number) and k.value.is_integer() and k.value >= 1):
            raise ModelError(
                f"k is the number of components, as in {example}, not {show(k)}; rank chooses among several"
            )
        size = int(k.value) if isinstance(k, Number) else len(laws)
        if not laws or len(laws) not in (1, size) or (k is None and size == 1):
            raise ModelError(
                f"{excerpt(call)} needs one family with k, as in {example}, or else each of its components"
            )
        if size > most:
            raise ModelError(f"{call.name} may have {most} components, not {size:,}")
        return laws * (size // len(laws))

    def _transitions(self, value: Node | None, suffix: str, size: int) -> Node:
        if value is None or self.is_free(value):
            stem = head(value) or "" if value else "transition"
            name = self.fresh(stem, suffix).name if value is None else stem
            rows: list[Node] = [Tuple(tuple(_entry(name, i, j) for j in range(size))) for i in range(size)]
            self.implicit.update(plain_name(_entry(name, i, j)) or "" for i in range(size) for j in range(size))
        elif isinstance(value, Tuple) or head(value) == "linear":
            stem, rows = (
                "transition",
                list(sized(value, size, "state") if isinstance(value, Tuple) else [value] * size),
            )
        else:
            raise ModelError(f"transitions takes a tuple of rows or linear(...), not {excerpt(value)}")
        ends = [[f"{i + 1}_{j + 1}" for j in range(size)] for i in range(size)]
        return Tuple(tuple(self.shares(row, stem, suffix, ends[i], i) for i, row in enumerate(rows)))
