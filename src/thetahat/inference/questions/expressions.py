"""Read an expression in the names of a fitted model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.algebra.axes import gather, split_factor
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, data, leaves
from thetahat.arrays import Array
from thetahat.errors import ModelError, listing, unknown
from thetahat.families.classes import classes_of
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, Level, Slots
from thetahat.model.formulas.smooths import smooths_in
from thetahat.model.latent.points import Distances
from thetahat.model.reading.functions import with_calls
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import ModelSpec
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import Index, Name, Node, Number, show, with_children


def _smooth(spec: ModelSpec, _: Scope, call: Node) -> Expr:
    """Return the smooth that the model writes this way, or that has this label."""
    smooths = smooths_in(spec.inputs)
    if not (own := [x for x in smooths if x.text == show(call)] or [x for x in smooths if x.label == show(call)]):
        raise ModelError(unknown("smooth", show(call), dict.fromkeys(x.text for x in smooths)))
    if len({x.by for x in own}) < len(own):
        raise ModelError(f"the model has {show(call)} more than once; give each its own k, or ask predict")
    return sum((each.value for each in own), ZERO)


def _process(spec: ModelSpec, _: Scope | None, node: Node) -> Expr:
    """Return the Gaussian process that is spelled this way, at each row's point."""
    every = [each for each in spec.inputs if isinstance(each, Distances)]
    own = [x for x in every if show(node) in x.spellings[:2]] or [x for x in every if show(node) in x.spellings]
    if not own:
        raise ModelError(unknown("Gaussian process", show(node), [x.spellings[:2][-1] for x in every]))
    if own[1:]:
        raise ModelError(f"the model has several of {show(node)}; write {listing((x.spellings[0] for x in own), 'or')}")
    return gather(own[0].effect, own[0].points.leaf)


def read_expression(
    model: Model, text: str, given: Mapping[str, Expr] | None = None, *, by_row: bool = False
) -> tuple[Expr, Model]:
    """Return the expression, and the model with any inputs that it adds. Elements are named as reported, `u[north]`."""
    spec, values = model.spec, {}
    whole = [*((each.name, each.symbol) for each in spec.parameters), *spec.derived.items()]
    known = {each.name: each.symbol for each in spec.parameters}
    elements = {
        element: (expr, position)
        for name, expr in whole
        if expr.axis
        for position, element in enumerate(model.element_names(name, expr.axis))
    }
    fixed = {name: expr for name, expr in whole if not expr.axis or (name == text.strip() and not by_row)}
    # An indexed name stands alone only where rows are asked for.
    fixed |= {name: expr for name, expr in spec.named.items() if by_row or name not in dict(whole)}

    def resolved(node: Node) -> Node:
        name = f"{node.name}[{node.spelled}]" if isinstance(node, Index) else getattr(node, "name", "")
        if isinstance(node, Name | Index) and name in elements:
            expr, position = elements[name]
            index = data(f"position {position}")
            fixed[name], values[index] = gather(expr, index), np.full((1, 1, 1), position)
        elif any(isinstance(each, Distances) and name == each.spellings[0] for each in spec.inputs):
            fixed[name] = _process(spec, None, node)
        return Name(name) if isinstance(node, Name | Index) and name in fixed else with_children(node, resolved)

    tree = resolved(Name(text.strip()) if text.strip() in elements else with_calls(parse(text), spec.source.functions))
    fixed |= given or {}
    scope = Scope({name: model.table.kind(name) for name in spec.columns}, symbols=dict(known), slots=Slots(spec.slots))
    scope.definitions = spec.definitions | {name: (Name(name), Number(0)) for name in fixed}
    scope.defined, scope.forms = fixed, {"s": partial(_smooth, spec), "gp": partial(_process, spec)}
    scope.index_columns = {
        name: column for name, expr in whole for column in spec.columns if expr.axis == spec.slots.axis(column)
    }
    expr = scope.expression(tree)
    for name in scope.symbols.keys() - known.keys():
        raise ModelError(f"in {text!r}: {unknown('name', name, [*(given or ()), *model.names, *scope.definitions])}")
    for each in scope.inputs:
        if isinstance(each, Level):
            each.read(model.table, model.memory, values)
    inputs = tuple(dict.fromkeys([*spec.inputs, *scope.inputs]))
    wider = spec if inputs == spec.inputs else replace(spec, inputs=inputs)
    return expr, replace(model, spec=wider, values={**model.values, **values})


def coefficients(model: Model) -> Array:
    """Mark the parameters that are regression coefficients. Scales, shapes and group effects are not among them."""
    roles, found = model.structure.domains(False), np.zeros(len(model.names), dtype=bool)
    varying = [
        split_factor(expr)[1] if argument.role == "scale" else expr
        for observation in model.spec.observations
        for argument, expr in observation.declared.slots()
        if expr.axis == ROWS
    ]
    cuts = (x for each in model.spec.observations for x in getattr(classes_of(each.law), "cuts", ()))
    inside = {*leaves(varying, SYMBOL)} - {*leaves(cuts, SYMBOL)}
    for parameter in model.spec.parameters:
        if parameter.symbol in inside and not (parameter.latent or parameter.is_discrete):
            found[model.slices[parameter.symbol]] = roles[parameter.symbol].role in (None, "location")
    return found
