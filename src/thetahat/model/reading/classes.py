"""Spell out `ordinal` and `categorical`: their classes, and a cut or a probability for each."""

from __future__ import annotations

import re
from dataclasses import replace

from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.families.classes import LATENT
from thetahat.model.data.classes import MOST_CLASSES, Seen, are_numbers
from thetahat.model.reading.laws import match_arguments
from thetahat.model.reading.naming import Namer, is_whole_vector
from thetahat.model.reading.vectors import labels_in
from thetahat.model.spec import ModelSource
from thetahat.model.syntax.tree import (
    Call,
    Index,
    Name,
    Node,
    Number,
    Text,
    Tuple,
    as_node,
    children,
    excerpt,
    head,
    with_children,
)

_ARGUMENTS = {"ordinal": ("loc", "cuts", "scale"), "categorical": ("p",)}


def _ending(label: str) -> str:
    word = "_".join(re.findall(r"\w+", re.sub(r"^-(?=\d)", "minus ", label))) or "class"
    return word if word.isdigit() else f"_{word}"


def _without_intercept(node: Node) -> Node:
    if isinstance(node, Call) and node.name == "linear":
        return Call(node.name, node.args, (*node.keywords, ("intercept", Number(0))))
    return with_children(node, _without_intercept)


def _counted(count: int) -> tuple[str, ...]:
    return tuple(str(i + 1) for i in range(count))


class ClassSpeller:
    """It gathers the classes that each column is `found` to have."""

    def __init__(self, names: Namer, source: ModelSource) -> None:
        self._names, self._source, self.found = names, source, dict[str, Seen]()

    def _declared(self, call: Call, given: dict[str, Node]) -> tuple[str, ...]:
        if k := given.get("k"):
            if "levels" in given or not (isinstance(k, Number) and k.value in range(2, MOST_CLASSES + 1)):
                raise ModelError(f"in {excerpt(call)}: give either levels, or as k from 2 to {MOST_CLASSES} classes")
            return _counted(int(k.value))
        if (levels := given.get("levels")) is None:
            return ()
        labels = labels_in(levels) if isinstance(levels, Tuple) else ()
        if not 2 <= len(labels) == len({*labels}) <= MOST_CLASSES:
            raise ModelError(
                f'levels lists 2 to {MOST_CLASSES} different classes, as in ("low", "high"), not {excerpt(levels)}'
            )
        return labels

    def _labels(self, call: Call, given: dict[str, Node], subject: Node | None, of_data: bool) -> tuple[str, ...]:
        """They are declared, or else those in the data, or else as many as the arguments imply."""
        classes, own = dict(self._source.classes), given.get("cuts") or given.get("p")
        column = next(iter(classes), None) if subject is None else head(subject) if isinstance(subject, Name) else None
        seen, labels = classes.get(column or ""), self._declared(call, given)
        size = len(children(own)) + ("cuts" in given) if own and is_whole_vector(own) and head(own) != "linear" else 0
        if seen and not labels and (self._source.estimating or len(seen.labels) > 1):
            if len(seen.labels) < 2:
                raise DataError(f"every row of {column!r} is in one class, so there is nothing to estimate")
            if call.name == "ordinal" and not seen.is_ordered:
                raise ModelError(
                    f"the labels of {column!r} ({listing(map(repr, seen.labels), most=8)}) do not show their order; "
                    'list them from lowest to highest, as in ordinal(levels=("poor", "fair", "good"))'
                )
            self.found[column or ""] = seen._replace(absent=seen.absent + seen.skipped * (call.name == "ordinal"))
            labels = seen.labels
        size = size or (not labels and 1 + sum(bool(re.fullmatch(r"cut\d+", each)) for each in self._source.started))
        if len(labels := labels or _counted(size)) < 2 or (of_data and not seen):
            raise ModelError(
                f"{excerpt(call)} needs one column on its left, and where no data show its classes, k= or levels="
                if of_data
                else f"{excerpt(call)} needs its classes, as in {call.name}(k=3)"
            )
        if size and size != len(labels):
            raise ModelError(
                f"{excerpt(call)} is for {size} classes, but there are {len(labels)}: {listing(map(repr, labels))}"
            )
        if column and of_data:
            self.found.setdefault(column, Seen(labels, True))
        return labels

    def _cuts(self, value: Node | None, suffix: str, endings: list[str]) -> Node:
        """A name, with or without an index, gives each cut its own parameter."""
        if isinstance(value, Tuple):
            return value
        stem = value or Name("cut")
        if not isinstance(stem, Name | Index) or not self._names.is_free(Name(stem.name)):
            raise ModelError(f"cuts takes a tuple, or a name such as c or c[item] for all, not {excerpt(stem)}")
        suffix, group = suffix * (value is None), self._names.groups.setdefault(stem.name, {})
        if value is None or not group:
            fresh = (self._names.fresh(stem.name, suffix + "_" * bool(suffix and x.isdigit()) + x) for x in endings)
            group |= dict.fromkeys(replace(stem, name=each.name) for each in fresh)
        return Tuple(tuple(group)[-len(endings) :])

    def spelled(self, call: Call, suffix: str, subject: Node | None, *, of_data: bool) -> Node:
        if call.name == "categorical" and call.args[1:]:
            call = replace(call, args=(Tuple(call.args),))
        given = match_arguments(call, _ARGUMENTS[call.name], ("levels", "k", *["link"] * (call.name == "ordinal")))
        labels = self._labels(call, given, subject, of_data)
        levels = Tuple(tuple(as_node(int(x)) if are_numbers(labels) else Text(x) for x in labels))
        endings = list(map(_ending, labels))
        if call.name == "categorical":
            shares = self._names.shares(given.get("p"), "p", suffix, endings, -1)
            return Call(call.name, (), (("p", shares), ("levels", levels)))
        if (link := labels_in(Tuple((given.get("link", Text("logit")),)))[0]) not in LATENT:
            raise ModelError(unknown("link of ordinal:", link, LATENT))
        moving = {"loc": Number(0)} | {key: given[key] for key in ("loc", "scale") if key in given}
        found = {key: self._names.named(_without_intercept(x), suffix) for key, x in moving.items()}
        found |= {"cuts": self._cuts(given.get("cuts"), suffix, endings[:-1]), "link": Text(link), "levels": levels}
        return Call(call.name, (), tuple(found.items()))
