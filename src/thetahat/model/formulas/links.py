"""Put a formula's predictor into its family, through a link."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from thetahat.errors import ModelError, unknown
from thetahat.families import FAMILIES, OTHER_LAWS
from thetahat.messages import message
from thetahat.model.reading.laws import LABELLED, find_family, is_law, match_arguments
from thetahat.model.syntax.tree import Call, Name, Node, Number, Text, head, show
from thetahat.options import must_be

# The inverse of each link.
LINKS: dict[str, Callable[[Node], Node]] = {
    "identity": lambda x: x,
    "log": lambda x: Call("exp", (x,)),
    "logit": lambda x: Call("logistic", (x,)),
    "probit": lambda x: Call("normal_cdf", (x,)),
    "cloglog": lambda x: -Call("expm1", (-Call("exp", (x,)),)),
    "inverse": lambda x: 1 / x,
    "sqrt": lambda x: x**2,
}
_USUAL = {(0.0, math.inf): "log", (0.0, 1.0): "logit"}
# The argument of each vector's distribution that a formula fills, and its link.
_MOVED = dict.fromkeys(("mvnormal", "mvt"), ("loc", "identity"))
_MOVED |= dict.fromkeys(("multinomial", "categorical"), ("p", "identity"))
_MOVED |= dict.fromkeys(("dirichlet", "dirichlet_multinomial"), ("alpha", "log"))


def _inverse(link: str) -> Callable[[Node], Node]:
    if link not in LINKS:
        raise ModelError(unknown("link", link, LINKS))
    return LINKS[link]


def regressed(law: Node, link: str | None, predictor: Node, edition: int) -> Call:
    """Return the distribution with the predictor in the argument that carries its mean or its scale."""
    if not isinstance(law, Name | Call):
        raise ModelError(must_be("family", 'a family, such as "poisson" or "binomial(n=trials)"', show(law)))
    call = law if isinstance(law, Call) else Call(law.name)
    if call.name in ("truncated", "zero_inflated", "cure") and call.args:
        place = 0 if call.name == "truncated" else len(call.args) - 1
        inner = regressed(call.args[place], link, predictor, edition)
        return replace(call, args=(*call.args[:place], inner, *call.args[place + 1 :]), spelled="")
    if call.name in LABELLED and all(is_law(head(each)) for each in call.args):
        return replace(call, args=tuple(regressed(each, link, predictor, edition) for each in call.args), spelled="")
    if call.name == "ordinal":
        return Call(call.name, (predictor, *call.args), call.keywords + (("link", Text(link or "")),) * bool(link))
    if call.name in _MOVED:
        if link and _MOVED[call.name][0] == "p":
            raise ModelError(f"{call.name} has the softmax as its link, so it takes no " + message("{link}"))
        key, usual = _MOVED[call.name]
        return Call(call.name, call.args, (*call.keywords, (key, _inverse(link or usual)(predictor))))
    as_given = message("{family}", family=show(call))
    if call.name in OTHER_LAWS:
        raise ModelError(as_given + " has no one place for the formula; put linear(...) in the model's text")
    if call.name in LINKS:
        example = message("{family} with {link}", family="bernoulli", link=call.name)
        raise ModelError(f"{call.name} is a link, not a family; write, say, " + example)
    family = find_family(call.name)
    # The saved estimates of edition 1 have the formula in a beta-binomial's `a`.
    if family.by_mean and (edition > 1 or not family.discrete):
        family = FAMILIES[family.by_mean]
    given = match_arguments(call, tuple(argument.name for argument in family.arguments), tuple(family.alternatives))
    free = [argument for argument in family.arguments if argument.role != "known"]
    if not free:
        raise ModelError(f"{family.name} has no argument that a formula could fill")
    moved = next((argument for argument in free if argument.role != "shape"), free[0])
    if moved.name in given:
        raise ModelError(f"the formula fills {family.name}'s {moved.name}, so " + as_given + " cannot give it too")
    value = _inverse(link or _USUAL.get((moved.lower, moved.upper), "identity"))(predictor)
    # The link acts on a scale, whose reciprocal is a rate.
    given[moved.name] = value if moved.power == 1 else 1 / value
    trials: dict[str, Node] = {argument.name: Number(1.0) for argument in family.arguments if argument.role == "known"}
    return Call(family.name, (), tuple({**trials, **given}.items()))
