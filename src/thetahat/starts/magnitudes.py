"""The likely size of each parameter of a dynamic model, by dimensional analysis.

Terms that are added have like sizes, and so do a state and its rate times the time. In logarithms those are linear
equations, which are solved by least squares. So the sizes follow the units of the data.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.axes import GATHER, MATVEC
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import CONSTANT, SYMBOL, ZERO, Expr, Values, ordered
from thetahat.algebra.templates import reaching
from thetahat.arrays import Array
from thetahat.dynamics.recursion import LAG
from thetahat.dynamics.system import TIME
from thetahat.model.structure import Structure

# A logarithmic size, as a power of each unknown or known part. Zero has no size.
Size = dict[Expr, float]
_ALIKE = ops.add, ops.subtract, ops.minimum, ops.maximum, ops.negative, ops.absolute, ops.where
_TESTS = ops.less, ops.less_equal, ops.equal


@dataclass(frozen=True)
class Magnitudes:
    """The parameters' log sizes: `by_part` times those of the `parts`, plus `by_time` times that of the time.

    The size of a `logarithmic` parameter is that of its exponential.
    """

    parts: tuple[Expr, ...]
    by_part: Array
    by_time: Array
    logarithmic: Array

    def at_unit_time(self, values: Values) -> Array:
        """Return shape (series, parameters)."""
        parts = evaluate_all(self.parts, values)
        sizes = np.ones((max((len(x) for x in parts if x.ndim), default=1), len(parts)))
        for k, x in enumerate(map(np.abs, parts)):
            if x.size > 1:
                counted = (x > 0) & (x < np.inf)
                x = x.sum((1, 2), where=counted) / np.maximum(counted.sum((1, 2)), 1)
            sizes[:, k] = x.ravel()
        return np.asarray(np.log(np.where((sizes > 0) & (sizes < np.inf), sizes, 1)) @ self.by_part.T)


def _product(a: Size, b: Size, power: float) -> Size:
    total = defaultdict(float, a)
    for part, exponent in b.items():
        total[part] += power * exponent
    return total


def _bare_term(expr: Expr, sought: tuple[Expr, ...]) -> Expr | None:
    """Return the first sought parameter that is a term of a sum by itself."""
    if expr.op in (ops.add, GATHER, MATVEC):
        return next(filter(None, (_bare_term(arg, sought) for arg in expr.args)), None)
    return expr if expr in sought else None


@lru_cache(maxsize=256)
def magnitudes(structure: Structure, sought: tuple[Expr, ...], anchors: tuple[tuple[Expr, Expr], ...]) -> Magnitudes:
    """Solve for the sizes of the `sought` parameters. `anchors` pairs expressions with data that they should match."""
    groups, states = [*structure.dependence.units, *anchors], structure.dependence.placeholders
    roots, known = [expr for group in groups for expr in group], set(structure.symbols) - set(sought)
    unknown = reaching(roots, lambda expr: expr in states or (expr.op is SYMBOL and expr not in known))
    ratios: list[Size] = []
    logarithmic = set()
    sizes: dict[Expr, Size | None] = {}

    def alike(each: list[Size | None]) -> Size | None:
        sized = [size for size in each if size is not None]
        ratios.extend(_product(other, sized[0], -1) for other in sized[1:])
        return sized[0] if sized else None

    def size_of(expr: Expr) -> Size | None:
        if expr not in unknown or expr in states or not expr.args:
            return None if expr is ZERO else {states.get(expr, expr): 1}
        args = [sizes[arg] for arg in expr.args]
        first, last = args[0] or {}, args[-1] or {}
        if expr.op in _ALIKE:
            return alike(args[expr.op is ops.where :])
        if expr.op in (ops.multiply, ops.divide):
            return _product(first, last, 1 if expr.op is ops.multiply else -1)
        if expr.op in (ops.sqrt, GATHER, MATVEC, LAG):
            return _product({}, first, 0.5 if expr.op is ops.sqrt else 1)
        if expr.op is ops.power:
            return _product({}, first, expr.args[1].label if expr.args[1].op is CONSTANT else 1)
        if expr.op is ops.exp and (term := _bare_term(expr.args[0], sought)):
            logarithmic.add(term)
            return {term: 1}
        if expr.op is not ops.log:
            alike(args if expr.op in _TESTS else [{}, *args])
        return {}

    def is_whole(expr: Expr) -> bool:
        in_logs = expr.op is ops.exp and _bare_term(expr.args[0], sought) is not None
        return expr not in unknown or expr in states or in_logs

    for expr in ordered(roots, stop=is_whole):
        sizes.update(dict.fromkeys(set(expr.args) - sizes.keys()))
        sizes[expr] = size_of(expr)
    for group in groups:
        alike([sizes[expr] for expr in group])

    every = dict.fromkeys([*sought, *(part for ratio in ratios for part in ratio)])
    free = [part for part in every if part.op is SYMBOL and part not in known and part is not TIME]
    parts = [part for part in every if part not in free and part is not TIME]
    left, right = (
        np.array([[r.get(p, 0.0) for p in each] for r in ratios], ndmin=2) for each in (free, [*parts, TIME])
    )
    solved = -(np.linalg.pinv(left) @ right)[: len(sought)]
    return Magnitudes(tuple(parts), solved[:, :-1], solved[:, -1], np.array([each in logarithmic for each in sought]))
