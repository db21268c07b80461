"""Read `linear(...)` as an expression: its columns times their coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, pairwise
from typing import Any

from thetahat.algebra.axes import gather, matvec
from thetahat.algebra.expr import ZERO, Expr
from thetahat.errors import ModelError, listing
from thetahat.model.data.inputs import ROWS
from thetahat.model.formulas.design import INTERCEPT, Coded, Design, Factor, Product, Single, label_in_advance
from thetahat.model.formulas.populations import is_slope
from thetahat.model.formulas.terms import BASES, arithmetic, categorical_column, codings, name_of, reference_of
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.tree import Call, Linear, Node, Number, head, show

COEFFICIENTS = "coef"


def _factor(node: Node, reduced: bool, formula: str, scope: Scope) -> Factor:
    tree, label = arithmetic(node, formula, [*scope.columns, *scope.definitions]), name_of(node)
    if (column := categorical_column(node, scope.columns.items())) and column in scope.columns:
        label = f"C({column})" if isinstance(node, Call) else label
        return Factor(label, scope.codes(column), scope.slots.axis(column), reduced, reference_of(node))
    if not isinstance(tree, Call) or tree.name not in ("C", "I", *BASES):
        return Factor(label, _numbers(tree, scope))
    if tree.name not in BASES or not tree.args:
        raise ModelError(f"{label!r} needs the name of a column, as in {tree.name}(x)")
    return Factor(label, _numbers(tree.args[0], scope), basis=(tree.name, _basis_options(tree)))


def _numbers(tree: Node, scope: Scope) -> Expr:
    value = scope.expression(tree)
    if value.varying or value.axis != ROWS:
        raise ModelError(f"the term {show(tree)!r} of a formula must be made of columns, with no parameter")
    return value


def _basis_options(call: Call) -> tuple[tuple[str, Any], ...]:
    names = BASES[call.name]
    given = {**dict(zip(names, call.args[1:], strict=False)), **dict(call.keywords)}
    numbers = {
        key: int(node.value)
        for key, node in given.items()
        if key in names and isinstance(node, Number) and node.value.is_integer() and 1 <= node.value <= 1000
    }
    if len(numbers) != len(call.args) + len(call.keywords) - 1 or (names and names[0] not in numbers):
        wanted = names and f"a column and whole numbers for {listing(names)}, as in {call.name}(x, {names[0]}=4)"
        raise ModelError(f"cannot read {show(call)!r}; {call.name} takes {wanted or 'one column'}")
    # These splines would otherwise add up to the intercept.
    return (*numbers.items(), *[("constraints", "center")] * (call.name in ("cr", "cc")))


def _named_as_in_edition_1(factors: Product) -> Product:
    """Leave unnamed what saved results of that edition did: from the second of a run of numbers up to a basis."""
    found, run = list(factors), 0
    for k, each in enumerate(factors):
        if each.basis and run:
            found[k - run + 1 : k + 1] = (replace(x, label="") for x in factors[k - run + 1 : k + 1])
        run = 0 if each.axis or each.basis else run + 1
    return tuple(found)


def _around_vector(labels: list[str | None], singled: list[str]) -> tuple[list[str], list[str]]:
    """Return the columns that stand apart before and after the vector of coefficients, so that all keep order."""
    cuts = [-1, *(i for i, label in enumerate(labels) if label in singled), len(labels)]
    runs = [(first + 1, last) for first, last in pairwise(cuts)]
    kept = [run for run in runs if None in labels[slice(*run)]] or [max(runs, key=lambda run: run[1] - run[0])]
    return [*filter(None, labels[: kept[0][0]])], [*filter(None, labels[kept[-1][1] :])]


@dataclass
class Predictors:
    """Reads a model's `formulas`, listed by any names. `named` has the coefficients that the model names one by one.

    The `large` factors stay as codes. Named formulas that are alike share their columns. Those `in_mixtures`
    have a parameter for each, so that they are seen to be alike and any coefficient can put them in order. The
    intercept stands apart from `shrunk` coefficients. It gathers the `columns` of each parameter.
    """

    formulas: Sequence[str]
    named: tuple[str, ...]
    large: tuple[str, ...]
    edition: int
    in_mixtures: frozenset[str] = frozenset()
    shrunk: frozenset[str] = frozenset()
    columns: dict[Expr, Expr] = field(default_factory=dict)
    vectors: list[str] = field(default_factory=list)
    _owners: dict[object, str] = field(default_factory=dict)

    def __call__(self, scope: Scope, node: Node) -> Expr:
        if not isinstance(node, Linear):
            raise ModelError(f"linear takes one formula, as in linear(x + z), unlike {show(node)!r}")
        numbered = (f"{COEFFICIENTS}{k}" for k in count(1))
        unused = (each for each in numbered if each not in (*self.vectors, *self.formulas))
        vector = node.name or (next(unused) if self.formulas.count("") > 1 else COEFFICIENTS)
        self.vectors.append(vector)
        terms = ((),) * node.beside_intercept + node.terms
        coded = list(codings(terms, lambda each: bool(categorical_column(each, scope.columns.items())), node.text))
        del coded[: node.beside_intercept]
        products = tuple(tuple(_factor(*each, node.text, scope) for each in coding) for coding in coded)
        products = tuple(map(_named_as_in_edition_1, products)) if self.edition == 1 else products
        singled = [each[len(vector) + 1 : -1] for each in self.named if each.startswith(f"{vector}[")]
        singled = [each for each in singled if not each.startswith("measured(")]
        if () in node.terms and not self.shrunk.isdisjoint([vector, COEFFICIENTS]):
            singled.append(INTERCEPT)
        if is_mixed := node.text in self.in_mixtures:
            singled = [*filter(None, map(label_in_advance, products)), *singled]
        before, after = _around_vector(list(map(label_in_advance, products)), singled)
        apart = tuple(dict.fromkeys([*before, *(each for each in singled if each not in after), *after]))
        owner = self._owners.setdefault((products, apart), vector) if is_mixed or node.name else vector

        def alone(label: str) -> Expr:
            # In edition 1 two columns can share a name, and then the last is meant.
            own = tuple(each for each in products if label_in_advance(each) == label and self.edition > 1)
            single = Single(f"{owner} {apart.index(label)}", own or products[::-1], (label,), owner)
            name, column = f"{vector}[{label}]", scope.use(single)
            own_value = scope.definition(name) if name in scope.definitions else scope.parameter(name)
            self.columns[own_value] = column
            return own_value * column

        total = sum(map(alone, before), ZERO)
        together = (each for each in products if label_in_advance(each) not in apart)
        for k, (large, run) in enumerate(groupby(together, lambda each: self._is_large(each, scope) and each)):
            part = f"[part {k}]" if k else ""
            design = (Coded if large else Design)(owner + part, tuple(run), apart, owner)
            columns, block = scope.use(design), scope.parameter(vector + part, design.axis, name=vector)
            self.columns |= {} if isinstance(design, Coded) else {block: columns}
            total += gather(block, design.codes) * columns if isinstance(design, Coded) else matvec(block, columns)
        return sum(map(alone, apart[len(before) :]), total)

    def _is_large(self, factors: Product, scope: Scope) -> bool:
        large = [scope.slots.axis(column) for column in self.large]
        return any(each.axis in large for each in factors) and not any(x.basis for x in factors)

    def share_priors(self, priors: dict[str, tuple[Node, Node]], scope: Scope) -> None:
        """Give a prior on `coef` to each coefficient that has none of its own."""
        for vector in self.vectors:
            if shared := priors.get(vector) or (not is_slope(vector) and priors.get(COEFFICIENTS)):
                for name in scope.symbols:
                    is_spared = name == f"{vector}[{INTERCEPT}]" and head(shared[1]) == "horseshoe"
                    if name.partition("[")[0] == vector and not is_spared:
                        priors.setdefault(name, shared)
        for name in {*self.vectors, COEFFICIENTS} - scope.symbols.keys() if self.vectors else ():
            priors.pop(name, None)
