"""Any distribution of `scipy.stats` as a family, with SciPy's own names for its arguments.

Its methods are traced where they can be, and are otherwise called on numbers, as a user's function is.
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial, reduce
from itertools import product
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from thetahat.algebra.calls import called, calls_in
from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    absolute,
    as_expr,
    leaves,
    log,
    where,
)
from thetahat.algebra.tracing import traced
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Ranges
from thetahat.families.sample import Sample

PREFIX = "scipy."
_OWN: dict[str, Any] = {}
# Judgements. Starts are made of these sizes of each shape, with either sign, and of these shares of a finite range.
_SIZES, _SHARES = (0.1, 0.3, 0.6, 1.1, 1.7, 2.7, 5, 12, 40, 200), (0.03, 0.2, 0.4, 0.6, 0.8, 0.97)
_MOST_SHAPES, _RESTARTS, _JUDGED = 200, 8, np.linspace(0, 1, 41)
_COST = 200  # A row of a density that is called, with its slopes, in rows of a usual family.
# Beyond this size of a shape, the terms of a log-density cancel, and rounding can pass for a better fit.
_VAST = 1e6


def is_scipys(distribution: Any) -> bool:
    return getattr(stats, distribution.name, None) is distribution


def plain_name(distribution: Any) -> str:
    return re.sub(r"\W|^(?=\d)", "_", distribution.name)


def name_of(distribution: Any, name: str) -> str:
    """Return what model text calls a distribution, which the user may have written and called `name`."""
    if is_scipys(distribution):
        return PREFIX + str(distribution.name)
    _OWN[name] = distribution
    return PREFIX + name


def names() -> list[str]:
    return [PREFIX + name for name, x in vars(stats).items() if isinstance(x, stats.rv_continuous | stats.rv_discrete)]


def find(name: str) -> type[Family] | None:
    name = name.removeprefix(PREFIX).removeprefix("stats.")
    found = _OWN.get(name) or vars(stats).get(name)
    return _family(found, name) if isinstance(found, stats.rv_continuous | stats.rv_discrete) else None


def _quietly(function: Callable[..., Any], *args: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*args)


def _ranges(distribution: Any, count: int) -> list[tuple[float, float]]:
    """Return each shape's range, as SciPy declares it, or as far as the distribution accepts a sign or a share."""
    if hasattr(distribution, "_shape_info"):
        return [(float(each.endpoints[0]), float(each.endpoints[1])) for each in distribution._shape_info()]
    tried = np.array(list(product((-5, -0.5, 0.5, 1, 2, 5), repeat=count))).T
    allowed = tried[:, ~np.isnan(_quietly(distribution.support, *tried)[0])] if count else tried[:0]
    return [(-math.inf if x.min(initial=0) < 0 else 0, math.inf if x.max(initial=2) > 1 else 1) for x in allowed]


@cache
def _family(distribution: Any, name: str) -> type[Family]:
    shapes, is_discrete = re.findall(r"\w+", distribution.shapes or ""), isinstance(distribution, stats.rv_discrete)
    ranges = _ranges(distribution, len(shapes))
    # A shape that must be whole has no slope, so it has to be given.
    wholes = [each.integrality for each in getattr(distribution, "_shape_info", list)()] or [False] * len(shapes)
    known = [is_whole and distribution.name not in ("nbinom", "erlang") for is_whole in wholes]
    arguments = {
        x: Argument("known" if k else "shape", *r, closed=k) for x, r, k in zip(shapes, ranges, known, strict=True)
    }
    if not is_discrete:
        arguments["loc"] = Argument("location")
    # The density of vonmises repeats along the whole line, so that it has no scale; SciPy's own fit holds that at 1.
    if not is_discrete and distribution is not stats.vonmises:
        arguments["scale"] = Argument("scale", lower=0)
    in_scipy = f"{name}({', '.join(f'{x}={x}' for x in arguments)})" if is_scipys(distribution) else ""
    facts = {"name": PREFIX + name, "distribution": distribution, "discrete": is_discrete, "in_scipy": in_scipy}
    return type(name, (SciPyFamily,), arguments | facts)


@cache
def _public(distribution: Any, method: str) -> Callable[..., Any]:
    """Return a method that is always the same object, since operations are told apart by their functions."""
    if method.startswith("end"):
        return lambda *shapes: distribution.support(*shapes)[int(method[-1])]
    if method == "allows":
        return lambda *shapes: 1.0 * ~np.isnan(distribution.support(*shapes)[0])
    if method in "mvsk":
        return partial(distribution.stats, moments=method)
    return getattr(distribution, method)


@lru_cache(maxsize=4096)
def _method(distribution: Any, method: str, *args: Expr) -> Expr:
    """Trace the private method that a subclass defines, which checks nothing, or else call the public one."""
    if method.startswith("end"):
        found = traced(lambda *shapes: distribution._get_support(*shapes)[int(method[-1])], args)
    else:
        private = getattr(distribution, "_argcheck" if method == "allows" else f"_{method}", None)
        found = private and traced(private, args)
    if found is None and not args:
        return as_expr(float(_quietly(_public(distribution, method))))
    return found or called(f"{distribution.name}.{method}", _public(distribution, method), args, by_row=True)


_MOST_FOR_SCIPY = 5000  # With more values, its own fit takes longer than all of ours.


class SciPyFamily(Family):
    """A continuous one has a location and a scale after its shapes. One of counts has only its shapes."""

    distribution: ClassVar[Any]
    includes_ends = True, True
    follows_clusters = True
    keeps_highest = True

    @property
    def cost(self) -> int:  # type: ignore[override]
        return _COST if calls_in((self.log_density(self.typical()),)) else 1

    def covering(self, least: Expr, most: Expr) -> Ranges:
        loc, scale, shapes = self._loc, self._scale, self.parts()[: self.distribution.numargs]
        if self.discrete or not {loc, scale}.isdisjoint(leaves(shapes, SYMBOL)):
            return {}
        # An end that some shapes put at infinity is left to the search, which turns back where the density is zero.
        has_first, has_last = (np.isfinite(x).all() for x in _landmarks(*self._kind)[[0, -1]])
        first, last, found = self._of("end 0"), self._of("end 1"), {}
        if scale.op is SYMBOL and not loc.varying:
            lower = (most - loc) / last if has_last and last.op is CONSTANT and last.label > 0 else ZERO
            found[scale] = lower, (least - loc) / first if first.op is CONSTANT and first.label > 0 else INFINITY
        elif scale.op is SYMBOL and has_first and has_last and loc.op is SYMBOL:
            found[scale] = (most - least) / (last - first), INFINITY
        if loc.op is SYMBOL and loc is not scale and (has_first or has_last):
            lower = most - scale * last if has_last else MINUS_INFINITY
            found[loc] = lower, least - scale * first if has_first else INFINITY
        # Plain ends are known from the support already.
        return {x: ends for x, ends in found.items() if ends not in ((ZERO, INFINITY), (MINUS_INFINITY, least))}

    @property
    def _kind(self) -> tuple[Any, tuple[float | None, ...]]:
        """The class, and the arguments that are fixed."""
        return type(self), tuple(x.label if x.op is CONSTANT else None for x in self.parts())

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.distribution, self.name.removeprefix(PREFIX), self.parts())

    def _of(self, method: str, *first: Expr) -> Expr:
        return _method(self.distribution, method, *first, *self.parts()[: self.distribution.numargs])

    @property
    def _loc(self) -> Expr:
        return self.filled.get("loc", ZERO)

    @property
    def _scale(self) -> Expr:
        return self.filled.get("scale", ONE)

    def _in_units(self, z: Expr) -> Expr:
        return z if z.op is CONSTANT and math.isinf(z.label) else self._loc + self._scale * z

    def support(self) -> tuple[Expr, Expr]:
        return self._in_units(self._of("end 0")), self._in_units(self._of("end 1"))

    def constraint(self) -> Expr:
        is_usual = type(self.distribution)._argcheck is stats.rv_continuous._argcheck
        shapes = [x for x in self.parts()[: self.distribution.numargs] if x.varying and not self.discrete]
        return reduce(Expr.__and__, [absolute(x) < _VAST for x in shapes], ONE if is_usual else self._of("allows"))

    def typical(self) -> Expr:
        lower, upper = self.support()
        return upper - self._scale if lower.op is CONSTANT and upper.op is not CONSTANT else super().typical()

    def log_density(self, x: Expr) -> Expr:
        inside = self._of("logpmf" if self.discrete else "logpdf", (x - self._loc) / self._scale) - log(self._scale)
        for end, holds in zip(self.support(), (x.__ge__, x.__le__), strict=True):
            inside = where(holds(end), inside, -math.inf) if end.varying else inside
        return inside

    def _log_tail(self, tail: str, x: Expr) -> Expr:
        z = (x - self._loc) / self._scale
        return self._of(f"log{tail}", z) if self._overrides(f"_log{tail}") else log(self._of(tail, z))

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_tail("cdf", x)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_tail("sf", x)

    def _overrides(self, *methods: str) -> bool:
        """SciPy's general versions integrate or search one value at a time, where ours take all at once."""
        base = stats.rv_discrete if self.discrete else stats.rv_continuous
        return any(getattr(type(self.distribution), x) is not getattr(base, x) for x in methods)

    def quantile(self, p: Expr) -> Expr | None:
        return self._in_units(self._of("ppf", p)) if self._overrides("_ppf") else None

    def moments(self) -> tuple[Expr, ...]:
        if not (self.discrete or self._overrides("_stats", "_munp")):
            return ()
        # An infinite moment is NaN here.
        mean, variance, *others = map(self._of, "mvsk")
        found = self._in_units(mean), self._scale**2 * variance, *others
        return tuple(where(x - x <= 0, x, math.nan) for x in found[: max(len(self.arguments), 2)])

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        if not self._overrides("_rvs") or not np.all(value(self.constraint())):
            return None
        given = [np.broadcast_to(value(each), size) for each in self.parts()]
        if not all(x.allows(own).all() for x, own in zip(self.arguments, given, strict=True)):
            return None
        given = [own.astype(int) if x.role == "known" else own for x, own in zip(self.arguments, given, strict=True)]
        return np.asarray(self.distribution.rvs(*given, size=size, random_state=rng), float)

    def guess(self, sample: Sample) -> list[Array]:
        return list(self._likeliest(sample)[0])

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        """SciPy's own fit is among them, so that ours is never the lower."""
        found = self._likeliest(sample)
        if self.discrete or sample.counts is not None or sample.values.size > _MOST_FOR_SCIPY:
            return found
        own = (_scipys_own(*self._kind, each.tobytes()) for each in sample.values)
        return [*found, tuple(np.transpose([x or np.array(found[0])[:, i] for i, x in enumerate(own)]))]

    def _likeliest(self, sample: Sample) -> list[tuple[Any, ...]]:
        """Return the likeliest of many shapes, each with the location and the scale that suit it."""
        values = np.stack([sample.min, *map(sample.quantile, _JUDGED[1:-1]), sample.max], 1)
        return list(map(tuple, _starts(*self._kind, values.tobytes())))


def _rebuilt(distribution: Any, name: str, parts: tuple[Expr, ...]) -> Family:
    return _family(getattr(stats, name, distribution), name)(*parts)


@lru_cache(maxsize=256)
def _shapes(family: Any, fixed: tuple[float | None, ...]) -> Array:
    """Return legal shapes to try, with a row for each shape."""

    def tried(argument: Argument) -> Array:
        lower, upper, sizes = argument.lower, argument.upper, np.array(_SIZES)
        if math.isfinite(upper - lower):
            return lower + (upper - lower) * np.array(_SHARES)
        found = lower + sizes if lower > -math.inf else upper - sizes if upper < math.inf else np.append(sizes, -sizes)
        return np.ceil(found) if argument.role == "known" else found

    own = family.arguments[: family.distribution.numargs]
    every = np.array(list(product(*(tried(x) if y is None else [y] for x, y in zip(own, fixed, strict=False))))).T
    every = every[:, ~np.isnan(_quietly(family.distribution.support, *every)[0])] if own else every
    return np.asarray(every[:, np.random.default_rng(0).permutation(every.shape[1])[:_MOST_SHAPES]])


@lru_cache(maxsize=256)
def _landmarks(family: Any, fixed: tuple[float | None, ...]) -> Array:
    """Return for each of the `_shapes` the ends of the support and rough quartiles, from the density on a grid."""
    shapes, steps = _shapes(family, fixed)[:, :, None], np.linspace(-1, 1, 241)
    lower, upper = (x + np.zeros((shapes.shape[1], 1)) for x in _quietly(family.distribution.support, *shapes))
    sizes, ends = np.exp(12 * steps), [np.isfinite(upper - lower), np.isfinite(lower), np.isfinite(upper)]
    with np.errstate(all="ignore"):
        inside = [lower + (upper - lower) / (1 + 1 / sizes), lower + sizes, upper - 1 / sizes]
        grid = np.select(ends, inside, np.sinh(8 * steps))
        masses = _log_densities(family.distribution.logpdf, grid, shapes)
        masses = np.nan_to_num(np.exp(masses) * np.gradient(grid, axis=1), posinf=0)
        shares = (masses.cumsum(1) - masses / 2) / masses.sum(1, keepdims=True)
    quartiles = [np.interp([0.25, 0.5, 0.75], *each) for each in zip(shares, grid, strict=True)]
    return np.hstack([lower, quartiles, upper]).T


def _log_densities(method: Callable[..., Any], x: Array, shapes: Array) -> Array:
    """Return the method's values at `x`, of the shape (..., shapes, values). Extreme shapes may make it raise."""
    found = np.full(np.broadcast_shapes(x.shape, (shapes.shape[1], 1)), np.nan)
    for i in range(shapes.shape[1]):
        with suppress(ArithmeticError, ValueError, RuntimeError):
            found[..., i, :] = _quietly(method, x[..., i % x.shape[-2], :], *shapes[:, i, 0])
    return found


@lru_cache(maxsize=8)
def _scipys_own(family: Any, fixed: tuple[float | None, ...], values: bytes) -> tuple[float, ...]:
    held = {f"f{each.name}": x for each, x in zip(family.arguments, fixed, strict=True) if x is not None}
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        return tuple(family.distribution.fit(np.frombuffer(values), **held)[: len(fixed)])
    return ()


@lru_cache(maxsize=8)
@np.errstate(all="ignore")
def _starts(family: Any, fixed: tuple[float | None, ...], quantiles: bytes) -> Array:
    """Return the shape (starts, arguments, series), from each series' `_JUDGED` quantiles."""
    x, shapes = np.frombuffer(quantiles).reshape(-1, 1, len(_JUDGED)), _shapes(family, fixed)
    if family.discrete:
        tried = np.broadcast_to(shapes[:, None], (len(shapes), len(x), shapes.shape[1]))
        heights = _log_densities(family.distribution.logpmf, x, shapes[:, :, None])
    else:
        (lower, first, median, third, upper), (loc, scale) = _landmarks(family, fixed), (*fixed, 1.0)[len(shapes) :][:2]
        least, low, middle, high, most = np.moveaxis(x[..., :: len(_JUDGED) // 4], 2, 0)
        margin = 0.01 * (most - least)
        # The scale matches the quartiles, or else the distance of the median from an end just beyond the data.
        ways = [(high - low + margin) / (third - first), (middle - least + margin) / (median - lower)]
        ways += [(most - middle + margin) / (upper - median), (middle - (loc or 0)) / median]
        scales = np.fmax(np.abs(np.stack(ways)), (most - least + 2 * margin) / (upper - lower))
        scales = scales if scale is None else scale + 0 * scales
        locs = np.fmax(
            np.fmin(middle - scales * median, least - margin - scales * lower), most + margin - scales * upper
        )
        locs = locs if loc is None else loc + 0 * locs
        heights = _log_densities(
            family.distribution.logpdf, (x - locs[..., None]) / scales[..., None], shapes[..., None]
        )
        heights = np.concatenate(heights - np.log(scales)[..., None], 1)
        shapes = np.broadcast_to(np.tile(shapes, len(ways))[:, None], (len(shapes), *heights.shape[:2]))
        tried = np.array([*shapes, np.concatenate(locs, 1), np.concatenate(scales, 1)])[: len(fixed)]
    # The extremes stand for few values, but must still be possible.
    heights = np.nan_to_num(heights[..., 1:-1].sum(2) + heights[..., [0, -1]].sum(2) / 4, nan=-np.inf, posinf=-np.inf)
    order = np.argsort(-heights, 1, stable=True)
    # Neighbours in rank are much alike, so the later starts lie ever further down the list.
    places = np.minimum(np.arange(_RESTARTS) ** 2, np.isfinite(heights).sum(1, keepdims=True) - 1).clip(0)
    return np.moveaxis(np.take_along_axis(tried, np.take_along_axis(order, places, 1)[None], 2), 2, 0)
