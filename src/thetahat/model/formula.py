"""Rewrite Wilkinson formulas as ordinary model text, so that one reader serves both.

`y ~ x + offset(e) + (1 | g)` under `family="poisson"` becomes `y ~ poisson(rate=exp(linear(x) + e + g_effect[g]))`
and `g_effect[g] ~ normal(0, sd_g)`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from thetahat.errors import ModelError, unknown
from thetahat.families import FAMILIES
from thetahat.families.base import Argument
from thetahat.model.formula_design import COEFFICIENTS, Predictors
from thetahat.model.formula_groups import Groups
from thetahat.model.formula_slopes import SlopeFacts, Slopes
from thetahat.model.formula_terms import (
    BASES,
    as_arithmetic,
    checked_tree,
    has_intercept,
    label_of,
    refuse_foreign,
    split,
)
from thetahat.model.laws import WRAPPERS, find_family, is_law, match_arguments
from thetahat.model.scope import FUNCTIONS
from thetahat.model.syntax import Call, Name, Node, Number, Statement, excerpt, head, parse, quote, show, tokens

# The inverse of each link, as model text.
LINKS = {
    "identity": "{}",
    "log": "exp({})",
    "logit": "logistic({})",
    "probit": "normal_cdf({})",
    "cloglog": "-expm1(-exp({}))",
    "inverse": "1/{}",
    "sqrt": "{}^2",
}
_VECTOR = re.compile(rf"{COEFFICIENTS}\d*")


def expand(
    lines: list[Statement],
    columns: Mapping[str, str],
    *,
    family: str | None,
    link: str | None,
    reserved: tuple[str, ...],
    with_priors: list[str],
    facts: SlopeFacts,
) -> tuple[list[Statement], Predictors]:
    """The statements with no formula left but `linear(...)` of fixed terms, and the reader of those."""
    known = {*columns, *(line.left.strip("`") for line in lines if line.kind == "=")}
    about_data = [line for line in lines if line.kind == "~" and not _is_prior(line.left, known)]
    formulas = [line for line in about_data if line.left and _is_formula(line.right, known, family is not None)]
    if (family or link) and not formulas:
        for line in about_data:
            if is_law(head(line.right)):
                raise ModelError(
                    f"{'family' if family else 'link'}= is for a formula such as 'y ~ x1 + x2', but "
                    f"{excerpt(line.right)} names its own family; give one or the other"
                )
    lines = [_with_family(line, family, link, columns, reserved) if line in formulas else line for line in lines]
    if not any(_enclosed(line.right, "linear", "(") for line in lines):
        return lines, Predictors(0, ())
    groups, singled = Groups(Slopes(columns, sorted(known), dict(facts))), dict.fromkeys(with_priors)
    lines = [replace(line, left=_quoted(line.left), right=_fixed_terms(_quoted(line.right), groups)) for line in lines]
    for line in lines:
        singled |= dict.fromkeys(word.strip("`") for _, word, _ in tokens(f"{line.left} {line.right}"))
    # The user's own line about an effect takes the place of the normal one.
    own = {line.left for line in lines if line.kind == "~"}
    count = sum(len(_enclosed(line.right, "linear", "(")) for line in lines)
    return [*lines, *(line for line in groups.statements if line.left not in own)], Predictors(count, tuple(singled))


def _is_prior(left: str, known: set[str]) -> bool:
    outer = [token for kind, token, depth in tokens(left) if not depth and kind != "space"]
    return bool(outer) and outer[1:] in ([], ["[", "]"]) and outer[0].strip("`") not in known


def _is_formula(right: str, known: set[str], has_family: bool) -> bool:
    name = head(right)
    if name is None or (name == right and name in known and (has_family or name not in FAMILIES)):
        return True
    if is_law(name):
        return False
    if name.removeprefix("np.") not in (*FUNCTIONS, *BASES, "I", "C", "offset", "linear", "lag"):
        refuse_foreign(right)
        choices = [*FAMILIES, *WRAPPERS, *(sorted(known) if name == right else ())]
        raise ModelError(unknown("family or column" if name == right else "family", name, choices))
    return True


def _with_family(
    line: Statement, family: str | None, link: str | None, columns: Mapping[str, str], reserved: tuple[str, ...]
) -> Statement:
    refuse_foreign(line.left)
    taken = {*reserved, *(word.strip("`") for _, word, _ in tokens(f"{line.left} {line.right} {family}"))}
    others = " + ".join(quote(name) for name in columns if name not in taken)
    formula = "".join(f"({others})" if word == "." else word for _, word, _ in tokens(line.right))
    formula = others if line.right == "." else formula
    predictor = formula if head(formula) == "linear" != formula else f"linear({formula})"
    return replace(line, right=show(_regressed(parse(family or "normal"), link, predictor)))


def _regressed(law: Node, link: str | None, predictor: str) -> Call:
    """The law with the predictor in the argument that carries its mean or its scale."""
    if not isinstance(law, Name | Call):
        raise ModelError(f'family= takes a family, such as "poisson" or "binomial(n=trials)", not {show(law)!r}')
    call = law if isinstance(law, Call) else Call(law.name)
    if call.name in ("truncated", "zero_inflated") and call.args:
        place = 0 if call.name == "truncated" else len(call.args) - 1
        inner = _regressed(call.args[place], link, predictor)
        return replace(call, args=(*call.args[:place], inner, *call.args[place + 1 :]))
    if call.name in WRAPPERS:
        raise ModelError(f"family={show(call)!r} has no one place for the formula; put linear(...) in the model's text")
    if call.name in LINKS:
        raise ModelError(f'{call.name} is a link, not a family; write, say, family="bernoulli", link="{call.name}"')
    family = find_family(call.name)
    family = FAMILIES[family.by_mean or family.name]
    given = match_arguments(call, tuple(argument.name for argument in family.arguments), tuple(family.alternatives))
    free = [argument for argument in family.arguments if argument.role != "known"]
    if not free:
        raise ModelError(f"{family.name} has no argument that a formula could fill")
    moved = next((argument for argument in free if argument.role != "shape"), free[0])
    if moved.name in given:
        raise ModelError(f"the formula fills {family.name}'s {moved.name}, so family={show(call)!r} cannot give it too")
    link = link or _usual_link(moved)
    if link not in LINKS:
        raise ModelError(unknown("link", link, LINKS))
    value = LINKS[link].format(predictor)
    # The link acts on a scale, whose reciprocal is a rate.
    given[moved.name] = parse(value if moved.power == 1 else f"1/({value})")
    trials: dict[str, Node] = {argument.name: Number(1.0) for argument in family.arguments if argument.role == "known"}
    return Call(family.name, (), tuple({**trials, **given}.items()))


def _usual_link(argument: Argument) -> str:
    return {(0.0, math.inf): "log", (0.0, 1.0): "logit"}.get((argument.lower, argument.upper), "identity")


def _enclosed(text: str, name: str | re.Pattern[str], opening: str) -> list[tuple[int, int, int]]:
    """For each outermost use of the name before that bracket: where it starts, opens and ends, in tokens."""
    words, found = list(tokens(text)), [(0, 0, 0)]
    for i, (kind, word, depth) in enumerate(words):
        first = next((k for k in range(i + 1, len(words)) if words[k][0] != "space"), i)
        if i >= found[-1][2] and kind == "name" and re.fullmatch(name, word) and words[first][1] == opening:
            found.append((i, first, 1 + next(k for k in range(first + 1, len(words)) if words[k][2] == depth)))
    return found[1:]


def _quoted(text: str) -> str:
    """`coef[x1:x2]` as one name, in backticks."""
    words = [word for _, word, _ in tokens(text)]
    for start, _, end in reversed(_enclosed(text, _VECTOR, "[")):
        words[start:end] = [f"`{label_of(''.join(words[start:end]))}`"]
    return "".join(words)


def _fixed_terms(text: str, groups: Groups) -> str:
    """Move the offsets and group effects out of each `linear(...)`."""
    words = [word for _, word, _ in tokens(text)]
    for start, opening, end in _enclosed(text, "linear", "("):
        formula, fixed, others = "".join(words[opening + 1 : end - 1]), [], []
        groups.begin_formula()
        for mark, term in split(formula, ("+", "-")):
            inside = term[term.find("(") + 1 : -1]
            outer = [word for kind, word, depth in tokens(term) if not depth and kind != "space"]
            if mark != "-" and outer == ["(", ")"] and len(split(inside, ("|",))) > 1:
                others += groups.terms(inside)
            elif mark != "-" and outer == ["offset", "(", ")"]:
                checked_tree(inside, formula, groups.slopes.known)
                others.append(f"({as_arithmetic(inside)})")
            elif mark or term:
                fixed.append(f"{mark} {term}")
        rest = " ".join(fixed).strip().removeprefix("+ ") or "1"
        empty = not has_intercept(rest) and all(term in ("", "0", "1") for _, term in split(rest, ("+", "-")))
        parts = [f"linear({rest})"] * (not empty) + others
        if not parts:
            raise ModelError(f"the formula {excerpt(formula)} has no term")
        words[start:end] = [f"({' + '.join(parts)})", *[""] * (end - start - 1)]
    return "".join(words)
