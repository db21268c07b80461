"""`linear(...)`: a design matrix times its coefficients."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from thetahat.algebra.axes import length, matvec
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ZERO, Expr, data
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, unknown
from thetahat.model.formula_terms import INTERCEPT, Factor, has_intercept, read_factors
from thetahat.model.inputs import ROWS, Memory, as_scalar
from thetahat.model.scope import Scope
from thetahat.model.syntax import Formula, Node
from thetahat.tables import Table

COEFFICIENTS = "coef"
_SUM_OF_FACTORS = re.compile(r"(?:(?:- 1|[01]|v\d+)(?: \+ | (?=- 1)|$))+")
_PLACE = re.compile(r"(?:\w+\()?v(\d+)(?:[^)\[]*\))?(?:\[(T\.)?(\d+)\])?")
_MOST_CELLS = 2**29


@dataclass(frozen=True)
class Design:
    """The columns of a formula. Those in `apart` have a parameter of their own, and stay out of the matrix."""

    name: str
    formula: str
    factors: tuple[Factor, ...]
    apart: tuple[str, ...]
    columns: tuple[str, ...] = ()

    @property
    def axis(self) -> str:
        return f"terms of {self.name}"

    @property
    def leaf(self) -> Expr:
        return data(f"design of {self.name}", ROWS)

    def leaf_apart(self, label: str) -> Expr:
        return data(f"column {label} of {self.name}", ROWS)

    @property
    def leaves(self) -> tuple[Expr, ...]:
        return tuple(map(self.leaf_apart, self.apart))

    @property
    def is_simple(self) -> bool:
        """Whether it is a sum of main effects, which needs none of formulaic's rules, nor its time."""
        coded = any(factor.axis for factor in self.factors)
        return bool(_SUM_OF_FACTORS.fullmatch(self.formula)) and (has_intercept(self.formula) or not coded)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        inputs = [self._values(factor, table, memory, values) for factor in self.factors]
        labels, columns = (self._simple if self.is_simple else self._general)(inputs, table.n_rows, memory)
        for label in self.apart:
            if label not in labels:
                names = (f"{self.name}[{each}]" for each in labels)
                raise ModelError(unknown("coefficient", f"{self.name}[{label}]", names))
        kept = memory.labels[self.axis] = tuple(label for label in labels if label not in self.apart)
        matrix = np.empty((1, len(kept), table.n_rows))
        rows = iter(matrix[0])
        for label, column in zip(labels, columns, strict=True):
            if label in self.apart:
                values[self.leaf_apart(label)] = np.zeros((1, 1, table.n_rows)) + column
            else:
                next(rows)[:] = column
        values[self.leaf], values[length(self.axis)] = matrix, as_scalar(len(kept))

    def _values(self, factor: Factor, table: Table, memory: Memory, values: dict[Expr, Array]) -> Array:
        """Numbers, or codes that count from the reference level."""
        column = (evaluate(factor.value, values) if factor.value.args else values[factor.value])[0, 0]
        if factor.value.args and not (finite := np.isfinite(column)).all():
            raise DataError(
                f"the term {factor.label} is not a finite number in {(~finite).sum():,} of {table.n_rows:,} rows, "
                f"first at {table.locate(int(finite.argmin()))}"
            )
        is_fitting = self.axis not in memory.labels
        if factor.axis is None:
            if is_fitting and table.holds_strings(factor.label.strip("`")) and not (column % 1).any():
                raise DataError(
                    f"{factor.label} holds whole numbers as strings, which may be labels or amounts; write "
                    f"C({factor.label}) for a factor, or I({factor.label}) for a slope"
                )
            return column
        levels = memory.labels[factor.axis]
        if len(levels) < 2:
            raise DataError(f"{factor.label} has only the level {levels[0]!r}, so it has no effect; remove the term")
        if len(levels) * table.n_rows > _MOST_CELLS or (is_fitting and 2 < len(levels) == table.n_rows):
            raise DataError(
                f"{factor.label} has {len(levels):,} levels in {table.n_rows:,} rows, too many to give each a "
                "coefficient; make it a group effect, as in (1 | site), or a numeric column"
            )
        if factor.reference is None:
            return column
        if factor.reference not in levels:
            raise DataError(unknown(f"reference level of {factor.label}:", factor.reference, levels))
        first = levels.index(factor.reference)
        return np.where(column == first, 0, column + (column < first))

    def _simple(self, inputs: list[Array], rows: int, memory: Memory) -> tuple[list[str], Iterable[Array | float]]:
        terms: list[tuple[str, Array | float, int | None]] = [(INTERCEPT, 1.0, None)] * has_intercept(self.formula)
        for factor, column in zip(self.factors, inputs, strict=True):
            if factor.axis is None:
                terms.append((factor.label, column, None))
            else:
                terms += [(f"{factor.label}[T.{x}]", column, k) for k, x in enumerate(_levels(factor, memory)) if k]
        return [label for label, _, _ in terms], (x if code is None else x == code for _, x, code in terms)

    def _general(self, inputs: list[Array], rows: int, memory: Memory) -> tuple[list[str], Iterable[Array | float]]:
        import pandas as pd
        from formulaic import model_matrix
        from formulaic.errors import FormulaicError

        frame = {
            f"v{i}": pd.Categorical.from_codes(column, pd.RangeIndex(len(memory.labels[factor.axis])))
            if factor.axis
            else column
            for i, (factor, column) in enumerate(zip(self.factors, inputs, strict=True))
        }
        specification = memory.state.get(self, self.formula)
        try:
            matrix = model_matrix(
                specification, pd.DataFrame(frame, pd.RangeIndex(rows)), context={}, output="numpy", na_action="ignore"
            )
        except FormulaicError as error:
            reason = re.split(r"\n|\. ", str(error.__cause__ or error))[0]
            if "beyond upper and/or lower bounds" in reason:
                reason = "bs is not defined outside the range of the fitted data; cr is, as a straight line"
            raise (DataError if self in memory.state else ModelError)(
                f"cannot make the columns of {self._labelled(self.formula, memory)!r}: {reason}"
            ) from None
        memory.state[self] = matrix.model_spec
        return [self._labelled(name, memory) for name in matrix.model_spec.column_names], np.asarray(matrix).T

    def _labelled(self, text: str, memory: Memory) -> str:
        def restore(match: re.Match[str]) -> str:
            factor = self.factors[int(match[1])]
            if match[3] is None:
                return factor.label
            return (
                f"{factor.label}[{match[2] or ''}{_levels(factor, memory)[int(match[3])] if factor.axis else match[3]}]"
            )

        return _PLACE.sub(restore, text)


def _levels(factor: Factor, memory: Memory) -> list[str]:
    return sorted(memory.labels[factor.axis or ""], key=lambda level: level != factor.reference)


def _term_labels(formula: str, factors: tuple[Factor, ...]) -> list[str | None]:
    """In the order of the columns. None for a term whose columns only the data can name, such as a factor."""
    if _SUM_OF_FACTORS.fullmatch(formula):
        terms = [[factor] for factor in factors]
    else:
        from formulaic import Formula as Parsed

        places = ([int(i) for i in re.findall(r"v(\d+)", str(term))] for term in Parsed(formula))
        terms = [[factors[i] for i in each] for each in places if each]
    labels = [None if any(f.axis or f.basis for f in term) else ":".join(f.label for f in term) for term in terms]
    return [*[INTERCEPT] * has_intercept(formula), *labels]


def _around_vector(terms: list[str | None], singled: list[str]) -> tuple[list[str], list[str]]:
    """The terms to stand apart before the vector of coefficients and after it, so that all keep their order."""
    cuts = [-1, *(i for i, term in enumerate(terms) if term in singled), len(terms)]
    runs = [(first + 1, last) for first, last in pairwise(cuts)]
    kept = [run for run in runs if None in terms[slice(*run)]] or [max(runs, key=lambda run: run[1] - run[0])]
    return [*filter(None, terms[: kept[0][0]])], [*filter(None, terms[kept[-1][1] :])]


@dataclass
class Predictors:
    """Reads each of a model's `count` formulas. `singled` are the coefficients that the model names one by one."""

    count: int
    singled: tuple[str, ...]
    vectors: list[str] = field(default_factory=list)

    def __call__(self, scope: Scope, node: Node) -> Expr:
        assert isinstance(node, Formula)
        name = f"{COEFFICIENTS}{len(self.vectors) + 1}" if self.count > 1 else COEFFICIENTS
        self.vectors.append(name)
        singled = [each[len(name) + 1 : -1] for each in self.singled if each.startswith(f"{name}[")]
        formula, factors = read_factors(node.text, scope)
        terms: list[str | None] = _term_labels(formula, factors) if singled else [None]
        before, after = _around_vector(terms, singled)
        design = Design(name, formula, factors, tuple(dict.fromkeys([*before, *singled, *after])))
        matrix = scope.use(design)

        def alone(label: str) -> Expr:
            whole = f"{name}[{label}]"
            coefficient = scope.definition(whole) if whole in scope.definitions else scope.parameter(whole)
            return coefficient * design.leaf_apart(label)

        total = sum(map(alone, before), ZERO)
        if not set(terms) <= set(design.apart):
            total += matvec(scope.parameter(name, design.axis), matrix)
        return sum(map(alone, [*(each for each in design.apart if each not in (*before, *after)), *after]), total)

    def share_priors(self, priors: dict[str, tuple[Node, str]], scope: Scope) -> None:
        """A prior on `coef` covers each coefficient that has none of its own."""
        for vector in self.vectors:
            if shared := priors.get(vector) or priors.get(COEFFICIENTS):
                for name in scope.symbols:
                    if name.partition("[")[0] == vector:
                        priors.setdefault(name, shared)
        for name in {*self.vectors, COEFFICIENTS} - scope.symbols.keys() if self.vectors else ():
            priors.pop(name, None)
