"""Exact second derivatives of a model with linear predictors, for the price of about one gradient.

Each predictor becomes an unknown of its own along the rows, so that the Hessian is XᵀWX with one weight a row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, SUM, AxisOp, sums_by_level
from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, Values, data, leaves, ordered, substitute, symbol
from thetahat.arrays import Array, spans
from thetahat.kernel.base import Kernel, hoisted, widths

# Rows are taken in blocks of this many doubles, half a megabyte, which stay in the processor's cache.
_CELLS = 2**16
# From this many products, a few milliseconds of BLAS, XᵀWX is compiled. It copies nothing, so its blocks are larger.
_MANY_PRODUCTS, _COMPILED_CELLS = 10**8, 2**19
# Up to this condition number, squaring a design as it stands keeps eleven digits of the Hessian.
_WELL_CONDITIONED = 300


@dataclass(frozen=True)
class _Program:
    """An input is an unknown: alone, times a matrix, or looked up by codes.

    `outputs` are the value, their slopes, and the second derivatives in `pairs`.
    """

    inputs: tuple[tuple[Expr, Expr | None], ...]
    pairs: tuple[tuple[int, int], ...]
    outputs: tuple[Expr, ...]
    fixed: dict[Expr, Expr]


@lru_cache(maxsize=128)
def _program(scalar: Expr, unknowns: tuple[Expr, ...]) -> _Program | None:
    moving = [expr for expr in ordered([scalar]) if expr.varying and isinstance(expr.op, AxisOp) and expr.op is not SUM]
    if not moving or any(
        expr.op not in (MATVEC, GATHER) or not expr.axis or expr.args[0].op is not SYMBOL for expr in moving
    ):
        return None
    predictors = {expr: symbol(f"predictor {i}", expr.axis) for i, expr in enumerate(moving)}
    (cut,) = substitute([scalar], predictors)
    direct = [each for each in unknowns if each in leaves([cut], SYMBOL)]
    # Scalars come last, so that a mixed derivative is that of a row's slope, which has no sum in it.
    inputs = (*predictors.values(), *sorted(direct, key=lambda each: not each.axis))
    try:
        slopes = gradient(cut, inputs)
        pairs = combinations_with_replacement(range(len(inputs)), 2)
        seconds = {(a, b): second for a, b in pairs if (second := derivative(slopes[a], inputs[b])) is not ZERO}
    except NotImplementedError:
        return None
    of_rows = ordered(slope for slope, each in zip(slopes, inputs, strict=True) if each.axis)
    if any(expr.op is SUM and expr.varying for expr in of_rows):
        return None
    if any(inputs[b].axis not in ("", inputs[a].axis) for a, b in seconds):
        return None
    products = {each: expr for expr, each in predictors.items()}
    outputs = substitute([cut, *slopes, *seconds.values()], products)
    known = {expr: data(f"known part {i}", expr.axis) for i, expr in enumerate(hoisted(outputs)) if expr.args}
    sources = [(expr.args[0], known.get(expr.args[1], expr.args[1])) for expr in moving]
    return _Program(
        (*sources, *((each, None) for each in inputs[len(moving) :])),
        tuple(seconds),
        substitute(outputs, known),
        {leaf: expr for expr, leaf in known.items()},
    )


@dataclass(frozen=True)
class CurvedKernel:
    """A kernel that can also give its `curvature`. `values` has the leaves of the program."""

    kernel: Kernel
    program: _Program
    slices: dict[Expr, slice]
    values: Values

    def value(self, points: Array) -> Array:
        return self.kernel.value(points)

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self.kernel.value_and_gradient(points)

    def select(self, series: Array) -> CurvedKernel:
        values = {leaf: x[series] if len(x) > 1 else x for leaf, x in self.values.items()}
        return replace(self, kernel=self.kernel.select(series), values=values)

    def curvature(self, point: Array, axes: Array) -> tuple[Array, Array, Array]:
        """At one point for each series: the value, and along the columns of `axes` the slope and minus the Hessian."""
        rows = max(self.values[matrix].shape[2] for _, matrix in self.program.inputs if matrix is not None)
        step = max(_CELLS // rows, 1)
        if len(point) > step:
            parts = [np.arange(len(point))[first : first + step] for first in range(0, len(point), step)]
            found = zip(*(self.select(some).curvature(point[some], axes[some]) for some in parts), strict=True)
            value, slope, hessian = map(np.concatenate, found)
            return value, slope, hessian
        values = {**self.values, **{each: point[:, None, part] for each, part in self.slices.items()}}
        value, *parts = evaluate_all(self.program.outputs, values)
        slope, half = self._summed(parts, axes, rows)
        return np.fmax(value.ravel(), -np.inf), slope, -(half + half.swapaxes(1, 2))

    def _summed(self, parts: list[Array], axes: Array, rows: int) -> tuple[Array, Array]:
        """Return the gradient, and a matrix that adds up with its transpose to the Hessian, both along the axes."""
        program, (series, _, size) = self.program, axes.shape
        blocks = [
            _Block.along(axes[:, self.slices[unknown]].mT, None if leaf is None else self.values[leaf], unknown)
            for unknown, leaf in program.inputs
        ]
        width = max(block.width if block.is_design else 1 for block in blocks)
        squares = {(a, b) for a, b in program.pairs if blocks[a].is_design and (a == b or blocks[a].is_like(blocks[b]))}
        compiled = rows * width**2 * len(squares) >= _MANY_PRODUCTS
        step = max((_COMPILED_CELLS if compiled else _CELLS) // width, 1)
        places = [*((a, None) for a in range(len(blocks))), *program.pairs]
        sums: list[Any] = [0.0] * len(places)
        for first in range(0, rows, step):
            some = slice(first, first + step)
            columns = [block.columns(some) for block in blocks]
            for k, ((a, b), weight) in enumerate(zip(places, parts, strict=True)):
                other, widths = (
                    None if b is None else columns[b],
                    (blocks[a].width, 1 if b is None else blocks[b].width),
                )
                if (own := columns[a]) is not None:
                    weight = weight[..., some] if weight.shape[-1:] > (1,) else weight
                    is_square = compiled and (a, b) in squares
                    sums[k] += _squared(own, weight) if is_square else _cross(own, weight, other, widths)
                elif not first:  # An unknown that is no predictor has its sum over the rows already.
                    whole = (weight + np.zeros((series, 1, widths[0]))).mT
                    sums[k] = whole * np.eye(widths[1]) if b is not None and blocks[b].is_vector else whole
        slope, half = np.zeros((series, size)), np.zeros((series, size, size))
        for (a, b), total in zip(places, sums, strict=True):
            if b is None:
                slope += (blocks[a].outer @ total).sum(2)
            else:
                half += blocks[a].outer @ total @ blocks[b].outer.mT / (1 + (a == b))
        return slope, half


@dataclass(frozen=True)
class _Block:
    """One input along the axes. Its `source` is a design matrix, codes, or None for an unknown that stands alone."""

    source: Array | None
    outer: Array
    inner: Array | None
    is_vector: bool

    @classmethod
    def along(cls, axes: Array, source: Array | None, unknown: Expr) -> _Block:
        block = cls(source, axes, None, bool(unknown.axis))
        if not block.is_design or _are_well_conditioned(axes):
            return block
        # The design is turned to the axes before it is squared, which keeps its digits.
        return cls(source, *np.linalg.qr(axes), block.is_vector)

    @property
    def width(self) -> int:
        return int(self.outer.shape[2])

    @property
    def is_design(self) -> bool:
        return self.source is not None and self.source.dtype.kind == "f"

    def is_like(self, other: _Block) -> bool:
        return self.source is other.source and self.inner is None and other.inner is None

    def columns(self, rows: slice) -> Array | None:
        if self.source is None:
            return None
        if not self.is_design:
            return self.source[0, 0, rows]
        return self.source[..., rows] if self.inner is None else self.inner @ self.source[..., rows]


def _are_well_conditioned(axes: Array) -> bool:
    """Whether the axes, of shape (series, axes, coefficients), are far from dependent, whatever the units."""
    with np.errstate(all="ignore"):
        unit = axes / np.sqrt(np.square(axes).sum(1, keepdims=True))
    if not (unit.size and np.isfinite(unit).all()):
        return False
    squares = np.linalg.eigvalsh(unit.mT @ unit)
    return bool((squares[:, 0] * _WELL_CONDITIONED**2 > squares[:, -1]).all())


def _along_rows(weights: Array, design: Array) -> Array:
    return weights + np.zeros((1, 1, design.shape[2])) if weights.shape[1:] != (1, design.shape[2]) else weights


def _squared(design: Array, weights: Array) -> Array:
    from thetahat.kernel.compiled.gram import weighted_gram

    return weighted_gram(design, _along_rows(weights, design))


def _cross(left: Array, weights: Array, right: Array | None, widths: tuple[int, int]) -> Array:
    """The weighted sums of products of two sets of columns. One with one axis is codes, and None a column of ones."""
    if left.ndim == 1 and right is not None and right.ndim == 1:
        cells = sums_by_level(weights + np.zeros((1, 1, len(left))), left * widths[1] + right, widths[0] * widths[1])
        return cells.reshape(-1, *widths)
    if left.ndim == 1:
        return sums_by_level(weights * (np.ones((1, 1, len(left))) if right is None else right), left, widths[0]).mT
    if right is None:
        return np.asarray(left @ _along_rows(weights, left).mT)
    return _cross(right, weights, left, widths[::-1]).mT if right.ndim == 1 else np.asarray((left * weights) @ right.mT)


def with_curvature(kernel: Kernel, scalar: Expr, unknowns: tuple[Expr, ...], values: Values) -> Kernel:
    """The kernel of `scalar`, with a `curvature` if that has linear predictors and nothing else that joins rows."""
    program = _program(scalar, unknowns)
    if program is None:
        return kernel
    parts = dict(zip(unknowns, spans(widths(unknowns, values)), strict=True))
    fixed = (np.reshape(x, x.shape or (1, 1, 1)) for x in evaluate_all(program.fixed.values(), values))
    values = {**values, **dict(zip(program.fixed, fixed, strict=True))}
    return CurvedKernel(kernel, program, parts, values)
