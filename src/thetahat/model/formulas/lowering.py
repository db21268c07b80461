"""Lower Wilkinson formulas to ordinary statements, so that one reader serves both.

`y ~ x + offset(e) + (1 | g)` under `family="poisson"` becomes `y ~ poisson(rate=exp(linear(x) + e + g_effect[g]))`
and `g_effect[g] ~ normal(0, sd_g)`.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache

from thetahat.errors import ModelError, unknown
from thetahat.families import ALIASES, FAMILIES, OTHER_LAWS
from thetahat.messages import Option, message
from thetahat.model.data.classes import CLASS_LAWS
from thetahat.model.data.dates import UNITS
from thetahat.model.formulas.groups import Facts, GroupLowering, is_group_effect
from thetahat.model.formulas.links import regressed
from thetahat.model.formulas.populations import population_lines
from thetahat.model.formulas.terms import (
    LATENT,
    SPECIAL,
    arithmetic,
    categorical_column,
    expand,
    factors_in,
    label_of,
    name_of,
    refuse_foreign,
    summands,
)
from thetahat.model.reading.functions import with_calls_in
from thetahat.model.reading.implicit import is_implicit
from thetahat.model.reading.laws import is_law, refuse_foreign_family
from thetahat.model.reading.scope import FUNCTIONS, unknown_function
from thetahat.model.reading.shorthand import Spelled, spelled_out
from thetahat.model.reading.typos import nearest
from thetahat.model.spec import Kinds, ModelSource
from thetahat.model.syntax.parser import parse, statements
from thetahat.model.syntax.tree import (
    Call,
    Dot,
    Index,
    Linear,
    Name,
    Node,
    Number,
    Operation,
    Statement,
    Text,
    Tuple,
    as_node,
    calls_in,
    children,
    excerpt,
    head,
    names_in,
    show,
    walk,
    with_children,
)

_COEFFICIENTS = re.compile(r"coef\d*")


@lru_cache(maxsize=256)
def with_families(source: ModelSource, columns: Kinds) -> Spelled:
    """Return the model's statements in full, in which each formula has become `linear(...)` inside its family."""
    lines = [*with_calls_in(statements(source.text, tuple(dict(columns))), source.functions)]
    lines += [Statement("=", Name(name), as_node(value)) for name, value in source.fixed]
    known, family, link = _known(lines, columns), source.family, source.link
    about_data = [x for x in lines if x.kind == "~" and not _is_parameter(x.left, known)]
    formulas = [line for line in about_data if line.left and _is_formula(line.right, known, family is not None)]
    for line in about_data if (family or link) and not formulas else ():
        if is_law(head(line.right)):
            raise ModelError(
                message("{} is for a formula such as 'y ~ x1 + x2', but ", Option("family" if family else "link"))
                + f"{excerpt(line.right)} names its own family; give one or the other"
            )
    lines = [_with_family(line, source, columns) if line in formulas else line for line in lines]
    if source.covariance:
        lines = [
            replace(x, right=_with_unit_sd(x.right)) if x.kind == "~" and not _is_parameter(x.left, known) else x
            for x in lines
        ]
    lines += population_lines(lines, dict(columns))
    return spelled_out(lines, source, dict(columns))


def _with_unit_sd(law: Node) -> Node:
    """A known covariance is the whole of the errors' spread, unless the model gives an sd that multiplies it."""
    call = Call(law.name) if isinstance(law, Name) else law
    if not isinstance(call, Call) or ALIASES.get(call.name, call.name) != "normal":
        return law
    has_sd = call.args[1:] or dict(call.keywords).keys() - {"loc"}
    return law if has_sd else replace(call, keywords=(*call.keywords, ("scale", Number(1.0))), spelled="")


def _is_parameter(left: Node | None, known: set[str]) -> bool:
    if isinstance(left, Tuple):
        return known.isdisjoint(names_in(left))
    return isinstance(left, Name | Index) and left.name not in known


def _known(lines: list[Statement] | tuple[Statement, ...], columns: Kinds) -> set[str]:
    lefts = (children(x.sides[0])[:1] if is_implicit(x) else [x.left] for x in lines if x.kind == "=")
    return {*dict(columns), *(x.name for each in lefts for x in each if isinstance(x, Name))}


def _is_formula(right: Node, known: set[str], has_family: bool) -> bool:
    name, bare = head(right), isinstance(right, Name)
    if isinstance(right, Tuple):
        return False
    if not name or (bare and name in known and (has_family or name not in FAMILIES)):
        return True
    if is_law(name):
        return False
    if name.removeprefix("np.") not in (*FUNCTIONS, *UNITS, *SPECIAL, "linear", "lag", "diff", "measured"):
        refuse_foreign(right)
        refuse_foreign_family(name)
        families = [*FAMILIES, *OTHER_LAWS, *sorted(known) * bare]
        if not bare and not nearest(name, families) and not known.isdisjoint(names_in(*children(right)[:1])):
            raise ModelError(f"{name!r} is no family, and an {unknown_function(name, SPECIAL)}")
        raise ModelError(unknown("family or column" if bare else "family", name, families))
    return True


def _with_family(line: Statement, source: ModelSource, columns: Kinds) -> Statement:
    family = parse(source.family or ("mvnormal" if isinstance(line.left, Tuple) else "normal"))
    refuse_foreign(line.sides[0])
    taken = {*source.reserved, *names_in(*line.sides, *[family] * isinstance(family, Call))}
    others = tuple(Name(name) for name, _ in columns if name not in taken)

    def without_dot(node: Node) -> Node:
        if isinstance(node, Dot) and others:
            return Operation(("+",) * (len(others) - 1), others, True) if others[1:] else others[0]
        return with_children(node, without_dot)

    formula = without_dot(line.right)
    predictor = formula if isinstance(formula, Call) and formula.name == "linear" else Call("linear", (formula,))
    return replace(line, right=regressed(family, source.link, predictor, source.edition))


@lru_cache(maxsize=256)
def class_columns(source: ModelSource, columns: Kinds) -> tuple[str | None, ...]:
    """Return the columns that may follow a distribution over classes. None stands for the one of a bare family."""

    def has_classes(node: Node) -> bool:
        return any(head(each) in CLASS_LAWS for each in walk(node))

    by_family, found = source.family and has_classes(parse(source.family)), list[str | None]()
    for line in statements(source.text, tuple(dict(columns))):
        if line.kind == "~" and (has_classes(line.right) or (by_family and not is_law(head(line.right)))):
            lefts = line.left.items if isinstance(line.left, Tuple) else [line.left]
            found += [
                head(x) if x else None for x in lefts if x is None or (isinstance(x, Name) and x.name in dict(columns))
            ]
    return tuple(found)


def formulas_in(lines: tuple[Statement, ...]) -> list[Node]:
    return [each for line in lines for call in calls_in(line.right) if call.name == "linear" for each in call.args]


def lowered(source: ModelSource, columns: Kinds, facts: Facts) -> list[Statement]:
    """Return the statements with no formula left but `Linear` nodes of fixed terms."""
    lines = with_families(source, columns).lines
    if not formulas_in(lines):
        return list(lines)
    groups = GroupLowering(columns, sorted(_known(lines, columns)), facts)

    named = [dict(x.keywords).get("name") for line in lines for x in calls_in(line.right) if x.name == "linear"]

    def lower(node: Node) -> Node:
        match node:
            case Index(name) if _COEFFICIENTS.fullmatch(name) or Text(name) in named:
                return Name(f"{name}[{label_of(node.spelled)}]")
            case Call("linear", (formula,), keywords) if dict(keywords).keys() <= {"name", "intercept"}:
                given = dict(keywords)
                own = text.value if isinstance(text := given.get("name"), Text) else ""
                return _predictor(formula, groups, own, given.get("intercept") != Number(0))
        return with_children(node, lower)

    found = [replace(line, left=line.left and lower(line.left), right=lower(line.right)) for line in lines]
    # The user's own line about an effect takes the place of the normal one.
    own = [line.left for line in found if line.kind == "~"]
    return found + [line for line in groups.statements if line.left not in own]


def _contrasts(smooth: Node, smooths: list[Call], groups: GroupLowering) -> list[Node]:
    """Beside another smooth of the same column, `by` a factor gives each level's difference from the first."""
    assert isinstance(smooth, Call)
    own = {x: dict(x.keywords).get("by") for x in smooths if x.args == smooth.args}
    factors = {x: column for x, by in own.items() if by and (column := categorical_column(by, groups.columns))}
    if not (column := factors.get(smooth)) or (all(own.values()) and next(iter(factors)) == smooth):
        return [smooth]
    tests = (Operation(("==",), (Name(column), Text(x))) for x in dict(groups.facts.levels)[column][1:])
    return [Call("s", smooth.args, tuple((dict(smooth.keywords) | {"by": each}).items())) for each in tests]


def _predictor(formula: Node, groups: GroupLowering, name: str, has_intercept: bool) -> Node:
    """Return the fixed terms, plus the offsets, the group effects and the smooths.

    Where cuts take the place of the intercept, factors are coded as they would be beside one.
    """
    fixed: Node | None = None
    others: list[Node] = []
    groups.seen.clear()
    groups.owner = name.removeprefix("coef")
    for sign, part in summands(formula):
        if sign == "+" and is_group_effect(part):
            others += groups.summands(part)
        elif sign == "+" and isinstance(part, Call) and part.name == "offset" and len(part.args) == 1:
            others.append(arithmetic(part.args[0], formula, groups.known))
        elif sign == "+" and isinstance(part, Call) and part.name == "measured" and part.args:
            others.append(Operation(("*",), (Name(f"{name or 'coef'}[{name_of(part)}]"), part)))
        elif sign == "+" and head(part) in LATENT and isinstance(part, Call):
            others += [part] * (part not in others)
        elif fixed is None:
            fixed = part if sign == "+" else -part
        else:
            fixed = fixed + part if sign == "+" else fixed - part
    smooths = [each for each in others if isinstance(each, Call) and each.name == "s" and each.args]
    # A smooth averages zero, so its `by` needs a term too, unless a group effect stands for that.
    mentioned = {*names_in(*(part for _, part in summands(formula) if part not in smooths))}
    for by in dict.fromkeys(value for each in smooths for key, value in each.keywords if key == "by"):
        if (columns := {*names_in(by)}) and columns <= {*groups.known} - mentioned:
            term = by if isinstance(by, Name | Call) else Call("I", (by,))
            fixed = fixed + term if fixed else term
    others = [x for each in others for x in (_contrasts(each, smooths, groups) if each in smooths else [each])]
    terms = expand(fixed := fixed or Number(1))
    for smooth in smooths:
        if "by" not in dict(smooth.keywords) and smooth.args in terms:
            raise ModelError(
                f"{excerpt(smooth)} holds the straight line in {name_of(smooth.args[0])} already; remove that term "
                f"from {excerpt(formula)}"
            )
    for factor in factors_in(fixed):
        arithmetic(factor, formula, groups.known)
    if not terms and not others:
        raise ModelError(f"the formula {excerpt(formula)} has no term")
    own = terms if has_intercept else tuple(filter(None, terms))
    first, *rest = [Linear(show(fixed, spelled=True), own, name, not has_intercept)] * bool(own) + others or [Number(0)]
    return sum(rest, first)
