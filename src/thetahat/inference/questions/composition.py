"""Queries inside an expression, as in `sf(93, year=2020)/sf(93, year=1900)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, leaves, symbol
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.inference.intervals.quantity import Quantity, range_of, used_by
from thetahat.inference.questions.covariates import At, read_at
from thetahat.inference.questions.expressions import read_expression
from thetahat.inference.questions.question import ARGUMENTS, QUERIES, Question
from thetahat.model.bound import Model
from thetahat.model.reading.functions import with_calls
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Name, Node, Text, show, with_children
from thetahat.options import checked


def _value(node: Node, call: Call) -> Any:
    """Return a label, or the number that some arithmetic gives."""
    if isinstance(node, Name | Text):
        return node.name if isinstance(node, Name) else node.value
    if (expr := Scope({}).expression(node)).varying:
        raise ModelError(f"in {show(call)}: {show(node)!r} must be a number or a label")
    return evaluate(expr, {}).item()


def _question(call: Call, at: At) -> Question:
    if len(call.args) != 1:
        raise ModelError(f"in {show(call)}: {call.name} takes one argument, and then covariates by name")
    keywords, (first,) = {key: _value(node, call) for key, node in call.keywords}, call.args
    conditions = {key: checked(key, keywords.pop(key)) for key in ("given", "above") if key in keywords}
    if call.name in ARGUMENTS:
        argument = _value(first, call)
    else:
        argument = _value(first, call) if isinstance(first, Name | Text) else show(first)
    return Question(call.name, argument, at={**(at or {}), **keywords}, **conditions)


def queries_in(model: Model, asked: Question) -> tuple[str, dict[str, Question]]:
    """Return the text with a name in place of each query, and the query of each such name."""
    text, found = asked.argument, dict[str, Question]()

    def replaced(node: Node) -> Node:
        if not isinstance(node, Call) or node.name not in QUERIES:
            return with_children(node, replaced)
        found[name := f"query.{len(found)}"] = _question(node, asked.at)
        return Name(name)

    if asked.tree is None or not asked.queries or text.strip() in model.names:
        return text, found
    return show(replaced(with_calls(asked.tree, model.spec.source.functions))), found


def composed(model: Model, with_priors: bool, text: str, parts: dict[str, Quantity], at: At) -> Quantity:
    """Return the quantity of an expression in the parameters and in named `parts`."""
    if any(each.finish is not np.asarray for each in parts.values()):
        raise NotApplicableError("a quantile of counts moves in steps, so it cannot stand inside an expression")
    inner = {symbol(name): each for name, each in parts.items()}
    expr, model = read_expression(model, text, dict(zip(parts, inner, strict=True)))
    values = read_at(model, [expr], {name: x for name, x in (at or {}).items() if name in model.spec.columns})
    sizes = {int(values[length(expr.axis)].item()) if expr.axis else 1, *(each.size for each in inner.values())}
    if len(sizes - {1}) > 1:
        raise ModelError("the queries in this expression have different numbers of answers")
    uses = used_by(model, [x for x in leaves([expr], SYMBOL) if x not in inner])
    spans = {x: (np.min(each.range[0]), np.max(each.range[1])) for x, each in inner.items()}

    def function(parameters: Array, series: Array) -> Array:
        own = {x: each(parameters, series[:, 0, 0].astype(int)) for x, each in inner.items()}
        return evaluate(expr, values | own | model.by_symbol(parameters))

    return Quantity(
        function,
        np.arange(max(len(each.argument) for each in inner.values()))[:, None, None] + np.zeros(max(sizes)),
        np.logical_or.reduce([uses, *(each.uses for each in inner.values())]),
        range_of(expr, model, with_priors, spans),
        may_diverge=any(each.may_diverge for each in inner.values()),
        nodes=max(each.nodes for each in inner.values()),
        rate=max((each.rate for each in inner.values() if each.rate), key=lambda x: x.se[0], default=None),
    )
