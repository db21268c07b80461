"""Draw responses that feed their own future, one step of every series at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from thetahat import progress
from thetahat.algebra.axes import MATVEC, gather, is_solution, matvec
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, Expr, data, leaves, ordered, substitute
from thetahat.algebra.templates import reaching
from thetahat.arrays import Array
from thetahat.dynamics.recursion import LAG, is_recursion, unfolded
from thetahat.errors import NotApplicableError
from thetahat.families import numeric
from thetahat.families.base import Law, expressions_in
from thetahat.inference.prediction.predictive import parents_first
from thetahat.inference.questions.lines import check_one_line_each
from thetahat.inference.questions.undefined import check_defined
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, as_scalar
from thetahat.model.dynamic.order import BEFORE
from thetahat.model.formulas.design import Design, Single, label_in_advance

_DRAWN = data("drawn response", ROWS)


def _terms_in(model: Model, responses: set[Expr]) -> Iterator[tuple[Design, dict[int, Expr]]]:
    """Yield each design matrix that has terms in the responses, with those by their column."""
    for design in (each for each in model.spec.inputs if isinstance(each, Design)):
        fed = {f.label: f.value for f in design.factors if not responses.isdisjoint(leaves([f.value], DATA))}
        if not fed:
            continue
        if any(f.label in fed and label_in_advance(each) != f.label for each in design.products for f in each):
            raise NotApplicableError("to draw from a model with a lag in an interaction, write it out, as b*x*lag(y)")
        labels = design.apart if isinstance(design, Single) else model.memory.labels[design.axis]
        if terms := {k: fed[label] for k, label in enumerate(labels) if label in fed}:
            yield design, terms


def _out_of_designs(model: Model, responses: set[Expr], values: dict[Expr, Array]) -> dict[Expr, Expr]:
    """Return substitutions that take the terms in the responses out of a design matrix, where draws cannot enter."""
    changes: dict[Expr, Expr] = {}
    exprs = [expr for each in model.spec.observations for expr in expressions_in(each.law)]
    for design, terms in _terms_in(model, responses):
        if isinstance(design, Single):
            changes[design.leaf] = terms[0]
            continue
        rest = data(f"rest of {design.leaf}", ROWS)
        values[rest] = np.where(
            np.isin(range(values[design.leaf].shape[1]), list(terms))[:, None], 0, values[design.leaf]
        )
        values |= {data(f"term {k}"): as_scalar(k).astype(int) for k in terms}
        for product in (part for part in ordered(exprs) if part.op is MATVEC and part.args[1] is design.leaf):
            moved = (gather(product.args[0], data(f"term {k}")) * value for k, value in terms.items())
            changes[product] = sum(moved, matvec(product.args[0], rest))
    return changes


@dataclass
class _Step:
    """Rewrites expressions for one row, in the responses, the parts that are `known` without them, and `lags`."""

    responses: set[Expr]
    known: dict[Expr, Expr] = field(default_factory=dict)
    lags: dict[Expr, Expr] = field(default_factory=dict)

    def local(self, expr: Expr) -> Expr:
        fed, changes = reaching([expr], self.responses.__contains__), {}
        for part in ordered([expr], stop=lambda part: part not in fed or part.op is LAG or is_recursion(part)):
            if part not in fed and (part.axis or part.varying or part.args or part.op is DATA):
                changes[part] = self.known.setdefault(part, data(f"known part {len(self.known)}", part.axis))
            elif part.op is LAG:
                changes[part] = self.lags.setdefault(part, data(f"lagged part {len(self.lags)}", ROWS))
            elif is_recursion(part):
                changes[part] = self.local(unfolded(part))
            elif is_solution(part):
                raise NotApplicableError("a response drives these equations, so it cannot be drawn from them")
        return substitute([expr], changes)[0]


def _draw(
    law: Law, rng: np.random.Generator, shape: tuple[int, ...], values: Mapping[Expr, Array], common: bool
) -> Array:
    """Draw one step. With `common`, every parameter vector meets the same shocks, in mirrored pairs if possible."""
    if not common:
        return numeric.draw(law, rng, shape, values)
    if not law.has_tails:
        return numeric.draw(law, rng, (1, *shape[1:]), values)
    half = rng.uniform(np.finfo(float).eps, 1, (1, shape[1] // 2, shape[2]))
    return numeric.quantile(law, np.concatenate([half, 1 - half], axis=1), values)


def draw_paths(
    model: Model,
    parameters: Array,
    blank: Array,
    rng: np.random.Generator,
    paths: int = 1,
    common: bool = False,
    strict: bool = False,
    also: Sequence[Expr] = (),
) -> dict[Expr, Array]:
    """Each response in the `blank` rows, with shape (parameter vectors, paths, rows). The other rows are kept.

    If `strict`, it raises `UndefinedError` at the first step where some path has no distribution. It `also` follows
    any other expressions along the paths.
    """
    observations = model.spec.observations
    check_one_line_each(observations)
    if any(each.response.leaf is None or each.response.to_column(_DRAWN) is None for each in observations):
        raise NotApplicableError(
            "to draw a response that feeds back, the left side must be one column or its transform"
        )
    for side in (each.response for each in observations if each.response.past):
        if side.slope and (slopes := model.column(side.slope)).min() < 0 < slopes.max():
            raise NotApplicableError(
                f"{side.text} does not tell whether {side.column!r} rises or falls, so it has no paths"
            )
    values, step = model.at(parameters), _Step({each.response.leaf for each in observations if each.response.leaf})
    changes = _out_of_designs(model, step.responses, values)
    local = [
        replace(each, law=each.law.mapped(lambda x: step.local(substitute([x], changes)[0]))) for each in observations
    ]
    laws = {each.response: each.law for each in parents_first(local, lambda each: each.response.leaf, "responses")}
    undone = {x: replace(x, value=step.local(x.value), past=()).to_column(_DRAWN) or _DRAWN for x in laws}
    sources = {each: step.local(substitute([each], changes)[0]) for each in also}
    while new := {lagged.args[0] for lagged in step.lags} - sources.keys():
        sources |= {source: step.local(source) for source in new}

    # Only the blank rows and those that they look back on are held for every path.
    rows = np.flatnonzero(blank)
    window = np.unique([rows, *(values[lagged.args[1]][0, 0, rows] for lagged in step.lags)])
    place, shape = np.searchsorted(window, np.arange(model.rows)), (len(parameters), paths)
    held = dict(zip(sources, evaluate_all(sources, values), strict=True))
    held = {source: np.broadcast_to(x[..., window], (*shape, len(window))).copy() for source, x in held.items()}
    known = dict(zip(step.known.values(), evaluate_all(step.known, values), strict=True))
    # A start may mention the row's own response, though no row that is drawn has that start.
    known |= {each: values[each] for each in step.responses}
    drawn = {response: np.empty((*shape, len(window))) for response in laws}

    depths = values[BEFORE][0, 0, rows]
    order = depths.argsort(kind="stable")
    groups = np.split(rows[order], np.flatnonzero(np.diff(depths[order])) + 1)
    with progress.task("Simulating", len(groups)) as advance, np.errstate(all="ignore"):
        for some in groups:
            now = {leaf: x[..., some] if leaf.axis else x for leaf, x in known.items()}
            for lagged, leaf in step.lags.items():
                now[leaf] = held[lagged.args[0]][..., place[values[lagged.args[1]][0, 0, some]]]
            for response, law in laws.items():
                if strict:
                    check_defined(law, now, some, blank)
                sample = _draw(law, rng, (*shape, len(some)), now, common)
                if response.leaf is not response.value:
                    sample = evaluate(undone[response], now | {_DRAWN: sample})
                now[response.leaf or _DRAWN] = drawn[response][..., place[some]] = sample
            for source, x in zip(sources, evaluate_all(sources.values(), now), strict=True):
                held[source][..., place[some]] = x
            advance(1)
    found = {response.leaf or _DRAWN: x for response, x in drawn.items()} | {each: held[each] for each in also}
    return {key: x[..., place[rows]] for key, x in found.items()}


def redraw(model: Model, parameters: Array, rng: np.random.Generator) -> dict[Expr, Array]:
    """Draw a data set for each parameter vector, keeping the first rows of each series, which are conditioned on."""
    blank, whole = model.values[BEFORE][0, 0] >= model.dependence.depth, {}
    for leaf, drawn in draw_paths(model, parameters, blank, rng).items():
        whole[leaf] = np.repeat(model.values[leaf], len(parameters), axis=0)
        whole[leaf][..., blank] = drawn
    # A formula's lags must be those of the new responses.
    for design, terms in _terms_in(model, set(whole)):
        whole[design.leaf] = np.repeat(model.values[design.leaf], len(parameters), axis=0)
        for k, term in terms.items():
            whole[design.leaf][:, k] = evaluate(term, model.values | whole)[:, 0]
    return whole
