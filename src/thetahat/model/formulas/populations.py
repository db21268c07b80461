"""Let the true values of a measured covariate depend on the covariates beside it.

If they were taken to be independent, a correlated covariate would keep the share of the effect that the errors hide.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import add

from thetahat.model.formulas.groups import is_group_effect
from thetahat.model.formulas.terms import LATENT, summands
from thetahat.model.syntax.tree import Call, Index, Name, Node, Number, Statement, Text, calls_in, children, head, show

SHIFT, _SLOPE = "shift_{}", "slope_"


def is_slope(parameter: str) -> bool:
    return parameter.startswith(_SLOPE)


def stem_of(measurement: Call) -> str:
    """Return what the parameters of its true values are named after."""
    return "_".join(re.findall(r"\w+", show(measurement.args[0])))


def _covariates(root: Node, columns: Collection[str], defined: Mapping[str, Node], random: set[str]) -> Iterator[Node]:
    """Yield each measurement and each other covariate in an expression, as a term of a formula."""
    waiting, unread = [root], dict(defined)
    while waiting:
        match node := waiting.pop():
            case Call("measured", (_, _)):
                yield node
            case Call("linear", (formula,)):
                parts = [x for sign, x in summands(formula) if sign == "+" and not is_group_effect(x)]
                yield from (x for x in parts if head(x) not in (*LATENT, "offset") and not isinstance(x, Number))
                waiting += [arg for x in parts if isinstance(x, Call) and x.name in LATENT for arg in x.args]
            case Name(name) if name in unread:
                waiting.append(unread.pop(name))
            case Name(name) if name in columns:
                yield node
            case Index(name, Name(column)) if column in columns and name not in random:
                yield Call("C", (Name(column),))
            case _:
                waiting += reversed(children(node))


def population_lines(lines: Sequence[Statement], columns: Collection[str]) -> list[Statement]:
    """Return a linear shift for the mean of each measured covariate: in the plain ones, and those measured before."""
    if all(call.name != "measured" for x in lines for call in calls_in(x.right)):
        return []
    defined = {x.left.name: x.right for x in lines if x.kind == "=" and isinstance(x.left, Name)}
    random, found = {x.left.name for x in lines if x.kind == "~" and isinstance(x.left, Index)}, []
    for line in (x for x in lines if x.kind == "~"):
        by_argument = ([*_covariates(x, columns, defined, random)] for x in children(line.right))
        terms = dict.fromkeys(x for own in by_argument if "measured" in map(head, own) for x in own)
        before = [x for x in terms if head(x) != "measured"]
        for each in (x for x in terms if isinstance(x, Call) and x.name == "measured" and x.args):
            if before and (name := SHIFT.format(stem_of(each))) not in defined:
                keywords = ("name", Text(_SLOPE + stem_of(each))), ("intercept", Number(0))
                found.append(Statement("=", Name(name), Call("linear", (reduce(add, before),), keywords)))
            before.append(each)
    return found
