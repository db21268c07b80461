"""Expand a Wilkinson formula into terms, and choose the contrasts that give their columns full rank."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import product

from thetahat.algebra.library import FUNCTIONS
from thetahat.errors import ModelError, unknown
from thetahat.messages import message
from thetahat.model.data.dates import UNITS
from thetahat.model.reading.scope import unknown_function
from thetahat.model.syntax.tree import Call, Name, Node, Number, Operation, Text, excerpt, names_in, show, with_children

MAX_TERMS = 10_000  # The covariance of so many coefficients takes 800 MB.
# Functions of a whole column, which remember the fitted data, with the whole numbers that they take.
BASES = {"bs": ("df", "degree"), "cr": ("df",), "cc": ("df",), "poly": ("degree",), "center": (), "scale": ()}
# Terms that bring parameters of their own, and so are added to the others as they stand.
LATENT = ("s", "gp")
SPECIAL = ("I", "C", "offset", *BASES, *LATENT)
# What R and patsy call things that have another spelling here.
_FOREIGN = {
    "factor": "C(column)",
    "as.factor": "C(column)",
    "relevel": 'C(column, ref="level")',
    "ns": "cr(x, df=4)",
    "te": "gp(x, z)",
    "Q": "the column's name in `backticks`",
    "cbind": message("successes ~ x with {family}", family="binomial(n=successes + failures)"),
    "strata": "a shape for each level, as in survival(t, e) ~ weibull(shape[sex], exp(linear(age + C(sex))))",
    "Surv": "survival(time, event)",
}

# The factors that are multiplied. The intercept has none.
Term = tuple[Node, ...]
# A term's factors, each with whether it leaves out its reference level.
Coding = tuple[tuple[Node, bool], ...]


def label_of(text: str) -> str:
    return " ".join(text.replace("`", "").split())


def name_of(factor: Node) -> str:
    """Return what a factor is called in the names of coefficients: its own spelling."""
    return label_of(factor.name if isinstance(factor, Name) else show(factor, spelled=True))


def summands(formula: Node, sign: str = "+") -> list[tuple[str, Node]]:
    """Return the parts of a sum, each with the sign before it. One in brackets is a single part."""
    if not isinstance(formula, Operation) or formula.operators[0] not in ("+", "-") or formula.bracketed:
        return [(sign, formula)]
    signs = ("+",) * (not formula.is_prefix) + formula.operators
    return [x for own, part in zip(signs, formula.operands, strict=True) for x in summands(part, "+-"[own != sign])]


def factors_in(formula: Node) -> list[Node]:
    """Return every name and call that the formula mentions, whether it adds or removes them."""
    if isinstance(formula, Operation):
        return [factor for part in formula.operands for factor in factors_in(part)]
    return [formula] if isinstance(formula, Name | Call) else []


def expand(formula: Node) -> tuple[Term, ...]:
    """Return the distinct terms: the intercept unless it is removed, then main effects, then interactions."""

    def distinct(terms: Iterable[Term]) -> dict[frozenset[str], Term]:
        found: dict[frozenset[str], Term] = {}
        for term in terms:
            factors = {name_of(each): each for each in term}
            found.setdefault(frozenset(factors), tuple(factors.values()))
        return found

    def added(terms: list[Term], node: Node) -> list[Term]:
        found = distinct(terms)
        for sign, part in summands(node):
            sign, more = ("+-"[sign == "+"], [()]) if part == Number(0) else (sign, of(part))
            for key, term in distinct(more).items():
                found.setdefault(key, term) if sign == "+" else found.pop(key, None)
            _check_count(len(found), formula)
        return list(found.values())

    def of(node: Node) -> list[Term]:
        match node:
            case Name() | Call():
                return [(node,)]
            case Number(1):
                return [()]
            case Operation(("+" | "-", *_)):
                return added([], replace(node, bracketed=False))
            case Operation(("*" | "/" | ":", *_) as operators, (first, *others)):
                terms = of(first)
                for operator, right in zip(operators, map(of, others), strict=True):
                    left = [sum(terms, ())] if operator == "/" else terms
                    _check_count(len(left) * len(right), formula)
                    kept = {":": [], "/": terms, "*": terms + right}[operator]
                    terms = list(distinct([*kept, *(a + b for a, b in product(left, right))]).values())
                return terms
            case Operation(("^",), (Operation(("+", *_)) as inner, Number(order))) if order >= 1 and order % 1 == 0:
                terms = parts = of(inner)
                for _ in range(min(int(order), len(parts)) - 1):
                    _check_count(len(terms) * len(parts), formula)
                    terms = list(distinct([*terms, *(a + b for a, b in product(terms, parts))]).values())
                return terms
        raise ModelError(_misplaced(node, formula))

    return tuple(sorted(added([()], formula), key=len))


def _check_count(count: int, formula: Node | str) -> None:
    if count > MAX_TERMS:
        raise ModelError(
            f"the formula {excerpt(formula)} expands to more than {MAX_TERMS:,} terms, which is the limit; join the "
            "columns with '+', and add only the interactions that you need"
        )


def codings(terms: Iterable[Term], is_categorical: Callable[[Node], bool], formula: str) -> Iterator[Coding]:
    """Yield sets of columns that span each term and repeat no earlier one, by the rule of patsy and formulaic.

    A term spans one part for each subset of its categorical factors, all reduced. Two new parts that differ in one
    factor merge into a part in which that factor has all its levels.
    """
    spanned: set[frozenset[tuple[str, bool]]] = set()
    for term in terms:
        names = {name_of(each): each for each in term}
        choices = [[(name, True), None] if is_categorical(each) else [(name, False)] for name, each in names.items()]
        _check_count(max(len(spanned), 2 ** sum(len(each) > 1 for each in choices)), formula)
        parts = [part for each in product(*choices) if (part := frozenset(filter(None, each))) not in spanned]
        spanned.update(parts)
        for part in _merged(parts):
            yield tuple((each, (name, True) in part) for name, each in names.items() if name in dict(part))


def _merged(parts: list[frozenset[tuple[str, bool]]]) -> list[frozenset[tuple[str, bool]]]:
    kept: list[frozenset[tuple[str, bool]]] = []
    for part in sorted(parts, key=len):
        lesser = next((x for x in kept if x < part and len(part - x) == 1 and min(part - x)[1]), None)
        if lesser is None:
            kept.append(part)
        else:
            kept = _merged([*(x for x in kept if x != lesser), lesser | {(min(part - lesser)[0], False)}])
    return kept


def _as_curve(formula: Node | str) -> str:
    text = formula if isinstance(formula, str) else show(formula, spelled=True)
    return f"For a curve with parameters of its own, name the family, as in normal({text}, sd)"


def _misplaced(node: Node, formula: Node) -> str:
    match node:
        case Operation(("^",), operands):
            spelling = f"I({show(node)})" if isinstance(operands[0], Name) else "I(x^2)"
            return (
                f"'^' is no power in the formula {excerpt(formula)}; write a power as {spelling}, and interactions "
                f"with '*' or ':'. {_as_curve(formula)}"
            )
        case Operation(("|" | "||", *_)):
            advice = "a group effect is a term of its own, in brackets, as in 'x + (1 | site)'"
            return f"{advice}, unlike in {excerpt(formula)}"
    word = node.operators[0] if isinstance(node, Operation) else show(node)
    return f"{word!r} has no meaning in the formula {excerpt(formula)}; put arithmetic in I(...). {_as_curve(formula)}"


def refuse_foreign(node: Node) -> None:
    if isinstance(node, Call) and node.name in _FOREIGN:
        raise ModelError(f"in place of {excerpt(node)}, write " + _FOREIGN[node.name])


def _without_prefix(node: Node) -> Node:
    node = with_children(node, _without_prefix)
    return replace(node, name=node.name.removeprefix("np."), spelled="") if isinstance(node, Call) else node


def arithmetic(factor: Node, formula: Node | str, known: Collection[str]) -> Node:
    """Return a factor as it is written outside a formula, with no `I` or `np.`. Its names must all be `known`."""
    refuse_foreign(factor)
    tree = _without_prefix(factor)
    if isinstance(tree, Call) and tree.name == "I" and len(tree.args) == 1:
        tree = tree.args[0]
    if isinstance(tree, Call) and tree.name == "offset":
        raise ModelError(f"an offset is a term of its own, added to the others, unlike in {excerpt(formula)}")
    if isinstance(tree, Call) and tree.name in (*LATENT, "measured"):
        hint = "; for a curve at each level, write s(x, by=site)" * (tree.name == "s")
        raise ModelError(
            f"{excerpt(tree)} is a term of its own, added to the others, unlike in {excerpt(formula)}{hint}"
        )
    if isinstance(tree, Call) and tree.name not in (*FUNCTIONS, *UNITS, *SPECIAL, "lag", "diff", ""):
        raise ModelError(f"in the formula {excerpt(formula)}: {unknown_function(tree.name, SPECIAL)}")
    for name in names_in(*(tree.args[:1] if isinstance(tree, Call) and tree.name in SPECIAL else [tree])):
        if name not in known and name != "pi":
            hint = unknown("column", name, known)
            if isinstance(formula, Call) and formula.name in LATENT:
                raise ModelError(f"{excerpt(formula)} must be made of columns, with no parameter: {hint}")
            raise ModelError(f"in the formula {excerpt(formula)}: {hint}{'.' * (hint[-1] != '?')} {_as_curve(formula)}")
    return tree


def categorical_column(factor: Node, kinds: Collection[tuple[str, str]]) -> str | None:
    """Return the column whose levels the factor stands for, if it is text or is inside `C`."""
    match factor:
        case Call("C", (Name(name), *_)):
            return name
        case Name(name) if (name, "text") in kinds:
            return name
    return None


def reference_of(factor: Node) -> str | None:
    """Return the reference level in C(g, "b"), C(g, ref="b") or C(g, Treatment("b"))."""
    if not isinstance(factor, Call):
        return None
    given = [*factor.args[1:], *(value for key, value in factor.keywords if key in ("ref", "reference", "base"))]
    if len(given) == len(factor.args) + len(factor.keywords) - 1:
        match given:
            case []:
                return None
            case [Text(label) | Name(label)] if label not in ("Treatment", "Sum", "Poly", "Helmert", "Diff"):
                return label
            case [Number() as number]:
                return show(number)
            case [Call("Treatment" | "contr.treatment" as name, args, keywords)]:
                return reference_of(Call(name, (factor.args[0], *args), keywords))
    raise ModelError(
        f'cannot read {show(factor)!r}; a factor takes only its reference level, as in C(site, ref="north")'
    )
