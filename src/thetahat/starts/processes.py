"""Starting values for hidden states and Gaussian processes, from what each level's own rows say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.axes import GATHER, scatter
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import INFINITY, SYMBOL, Expr, Values, absolute, data, leaves, ordered, where
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.model.latent.points import apart
from thetahat.model.structure.domains import Domain
from thetahat.solvers.lattice import unit_points
from thetahat.starts.links import peeled

# A kernel is tried on so many points. Half lie in a few clumps, to show what is short; the rest show what is long.
_POINTS, _CLUMPS = 128, 4
_RATIO = 2.5  # Between the lengths that are tried.
_SIGNALS = np.geomspace(0.1, 1e5, 25)[:, None]  # The process's variance over that of the noise.
_FREQUENCIES, _PEAKS = 4000, 8


@dataclass(frozen=True)
class Evidence:
    """Each level's own estimate of a change in an effect, and its `weights`, of shape (series, levels)."""

    own: Array
    weights: Array

    @classmethod
    def of(cls, expr: Expr, target: Array, counts: Array | None, effect: Expr, values: Values) -> Evidence:
        """Take one Gauss-Newton step towards the target."""
        expr, target, _ = peeled(expr, target, [effect], values)
        wanted, counted = data("working response", expr.axis), data("weight", expr.axis)
        slope, usable = derivative(expr, effect), absolute(wanted - expr) < INFINITY
        sums = [where(usable, counted * slope * each, 0) for each in (slope, wanted - expr)]
        for look_up in [x for x in ordered([expr]) if x.op is GATHER and effect in leaves([x], SYMBOL)][-1:]:
            sums = [scatter(each, look_up.args[1], effect.axis) for each in sums]
        given = {wanted: target[:, None], counted: np.ones((1, 1, 1)) if counts is None else counts[:, None]}
        weights, pulls = (x[:, 0] for x in np.broadcast_arrays(*evaluate_all(sums, {**values, **given})))
        known = (weights > 0) & np.isfinite(weights + pulls)
        return cls(np.where(known, pulls / weights, 0), np.where(known, weights, 0))

    @property
    def mean(self) -> Array:
        return np.nan_to_num(np.vecdot(self.own, self.weights) / self.weights.sum(1))[:, None]

    def shrunk(self, noise: Array | float) -> Array:
        """Return the estimates, drawn towards their mean until they leave so much noise."""
        kept = np.nan_to_num(1 - noise / self.spread_about(self.mean)).clip(0.1, 0.99)
        return np.asarray(self.mean + kept * (self.own - self.mean) * (self.weights > 0))

    def spread_about(self, centres: Array) -> Array:
        return np.sqrt(np.vecdot(np.square(self.own - centres), self.weights) / self.weights.sum(1))[:, None]


@dataclass(frozen=True)
class Path:
    """A moving average of `window` levels, about which their own estimates have the sd `noise`."""

    change: Array
    window: int
    noise: Array


def smoothed(evidence: Evidence, axis: str, values: Values) -> Path:
    """Return the moving average that best predicts each level from its neighbours."""
    own, weights, mean = evidence.own, evidence.weights, evidence.mean
    earlier, later = (values[rows_beside(side, axis)][0, 0] for side in (1, -1))
    parts, levels = np.array([(own - mean) * weights, weights]), np.arange(own.shape[1])
    totals, reach = np.cumulative_sum(parts, axis=2, include_initial=True), 1
    tried: list[tuple[float, int, Array, Array]] = []
    least = 1e-9 * weights.mean(1, keepdims=True) + 1e-300
    while not tried or (reach <= earlier.max() / 4 and min(x[0] for x in tried[-2:]) <= min(x[0] for x in tried)):
        sums = totals.take(levels + np.minimum(later, reach) + 1, 2) - totals.take(
            levels - np.minimum(earlier, reach), 2
        )
        noise = evidence.spread_about(mean + (sums[0] - parts[0]) / (sums[1] - parts[1] + least))
        tried.append((float(np.nansum(noise)), reach, sums, noise))
        reach *= 3
    _, reach, sums, noise = min(tried, key=lambda each: each[0])
    path = sums[0] / (sums[1] + least)
    for each, known in zip(path, sums[1] > least, strict=True):
        if known.any() and not known.all():
            each[:] = np.interp(levels, levels[known], each[known])
    return Path(mean + path, 2 * reach + 1, np.where(noise > 0, noise, 1))


def unsmoothed(evidence: Evidence) -> Path:
    noise = np.nan_to_num(evidence.spread_about(evidence.mean)) / 3
    return Path(evidence.shrunk(noise), 1, np.where(noise > 0, noise, 1))


def within(levels: Array, domain: Domain) -> Array:
    """Return the levels, kept a little way from any end of their range."""
    inside = np.minimum(levels - domain.lower, domain.upper - levels)
    margin = np.nan_to_num(np.abs(inside).mean(2, keepdims=True) / 20, posinf=0)
    return levels.clip(domain.lower + margin, domain.upper - margin)


def _some(points: Array, known: Array) -> Array:
    """Choose points without regard to the data, so that their likelihood is a true one."""
    if len(known) <= _POINTS:
        return known
    spread = known[(unit_points(_POINTS // 2, 1)[:, 0] * len(known)).astype(int)]
    scaled = points[:, known] / np.ptp(points, axis=1, keepdims=True)
    gaps = np.square(scaled[:, None] - scaled[:, known.searchsorted(spread[:_CLUMPS]), None]).sum(0)
    size = _POINTS // 2 // _CLUMPS
    return np.union1d(spread, known[gaps.argpartition(size, axis=1)[:, :size]])


def _periods(x: Array, z: Array) -> list[float]:
    """Return the periods of the highest peaks of the periodogram, and their multiples, as a peak may be a harmonic."""
    step = max(len(x) // 1000, 1)
    x, z, highest = x[::step], z[::step] - z.mean(), 0.5 / np.quantile(np.diff(x), 0.25)
    frequencies = np.arange(1.5, min(highest * np.ptp(x), _FREQUENCIES / 8), 1 / 8) / np.ptp(x)
    power = np.abs(np.exp(2j * np.pi * frequencies[:, None] * x) @ z)
    peaks = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    found = 1 / frequencies[peaks[np.argsort(-power[peaks])[:_PEAKS]]]
    return [*found, *2 * found, *3 * found] or [float(np.ptp(x))]


def fit_kernel(law: GaussianProcess, points: Array, evidence: Evidence, values: Values) -> tuple[list[float], float]:
    """Return the arguments with the highest likelihood on a grid, and the sd of the noise, for the first series."""
    known = np.flatnonzero(evidence.weights[0])
    if len(known) < 2:
        return [1.0, *np.resize(np.ptp(points, axis=1), len(law.shapes))], 1.0
    some = _some(points, known)
    roots = np.sqrt(evidence.weights[0, some] / evidence.weights[0, some].mean())
    z, gaps = roots * (evidence.own - evidence.mean)[0, some], apart(points[:, some], points[:, some], len(law.lengths))

    def score(shapes: Array) -> tuple[float, float, float]:
        strengths, axes = np.linalg.eigh(np.nan_to_num(law.correlation_at(gaps, shapes)) * roots * roots[:, None])
        variances = 1 + _SIGNALS * strengths.clip(0)
        noise = (np.square(z @ axes) / variances).mean(1) + 1e-300
        best = (heights := -np.log(variances).sum(1) - len(z) * np.log(noise)).argmax()
        return float(heights[best]), float(np.sqrt(noise[best] * _SIGNALS[best, 0])), float(np.sqrt(noise[best]))

    if law.kernel == "periodic":
        periods = _periods(points[0, known], evidence.own[0, known]) if law.shapes[1].varying else [0.0]
        grid = np.array([(length, period) for length in (0.4, 1, 2.5) for period in periods])
    else:
        longest = gaps.max((1, 2))
        nearest = np.median(np.sort(np.hypot.reduce(gaps / longest[:, None, None]), axis=1)[:, 1])
        grid = longest * np.geomspace(nearest, 1, int(np.log(1 / nearest) / np.log(_RATIO)) + 2)[:, None]
    for k, each in enumerate(law.shapes):
        if all(x in values for x in leaves([each], SYMBOL)):
            grid[:, k] = evaluate(each, values).flat[0]
    (_, scale, noise), shapes = max((score(each), each.tolist()) for each in np.unique(grid, axis=0))
    return [scale, *shapes], noise
