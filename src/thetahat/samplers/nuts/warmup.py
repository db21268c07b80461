"""Warm-up: windows of draws that all chains pool to refit the metric, for as long as it keeps changing."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.nuts.metric import Metric
from thetahat.samplers.nuts.runner import Rules, Runner, Window
from thetahat.threads import serial_blas

# These are judgements, which trade warm-up against the speed of sampling. None affects the validity of the draws.
# Lengths of windows, for four chains or more.
_APPROACH, _FIRST, _LONGEST, _LAST = 8, 20, 320, 25
_MOST_APPROACHES = 40
# Gains of dual averaging: the usual one finds a step's order of magnitude, and a gentler one settles it.
_BOLD, _GENTLE = 20.0, 5.0
# Thinning aims at this autocorrelation time, within limits on the transitions and gradients for one draw.
_SLOWEST, _MOST_THINNING, _MOST_GRADIENTS = 5, 16, 400
_MOST_ROWS = 800  # Draws that a metric is fitted to.
_MOST_KEPT = 10**6  # Numbers kept for the user to see.
_SATURATED = 700  # Gradients a draw, when nearly every trajectory is cut short at the usual depth.


class Warmup:
    """Tunes `metric`, `steps` and `thin`, in exactly `length` draws a chain if that is given.

    It is `lost`, and stops, if it has spent the gradients of its `budget` and the longest trajectories lead nowhere.
    """

    def __init__(
        self,
        runner: Runner,
        metric: Metric,
        cost: float,
        accept: float,
        length: int | None,
        advance: Callable[[float], None],
        budget: float = math.inf,
    ) -> None:
        self._budget, self._futile = budget, 0
        self.metric = metric
        self.length, self.thin = 0, 1
        self._advance = advance
        self.recent: list[Window] = []
        self._runner, self._cost, self._accept, self._planned = runner, cost, accept, length
        self._chains, self._dimension, self._free = runner.chains, len(metric.scale), metric.scale > 0
        self._usual_steps = np.full(self._chains, self._dimension**-0.25)
        self.steps = self._usual_steps
        self._kept = [np.empty((self._chains, 0, self._dimension))]

    @property
    def points(self) -> Array:
        """The warm-up draws, or none if they were too many to keep."""
        return np.concatenate(self._kept, axis=1)

    @property
    def lost(self) -> bool:
        return self._futile > 1

    def run_pilot(self, length: int) -> Window:
        """Find the bulk with a diagonal metric, and make so many draws there."""
        self._approach(_APPROACH, _APPROACH * _MOST_APPROACHES / 2, informed=False, correlate=False)
        self._refit(self._window(_FIRST, Rules(self._accept, _BOLD / 2)), 10.0, correlate=False)
        return self._window(length, Rules(self._accept, _GENTLE))

    def run(self, informed: bool) -> None:
        """Warm up. `informed` says that the first metric comes from a normal approximation, and not from a guess."""
        stretch = math.ceil(4 / self._chains)
        if self._planned is None:
            last, until = _LAST * stretch, math.inf
        else:
            last = min(self._planned, max(self._planned // 6, 10))
            until = self._planned - last
        self._approach(_APPROACH * stretch, until / 2, informed, correlate=True)
        self._refine(_FIRST * stretch, _LONGEST * stretch, until)
        if last and not self.lost:
            self._window(last, Rules(self._accept, _GENTLE))
        self.steps = np.full(self._chains, np.exp(np.log(self.steps).mean()))
        if self.length >= 4 * _FIRST:
            self.thin = _thinning(self.recent)

    def _window(self, length: int, rules: Rules, depth: int | None = None) -> Window:
        window = self._runner.run(length, self.metric, self.steps, rules, self._advance, depth)
        self.steps, self.recent = window.steps, [*self.recent[-1:], window]
        self.length += length
        saturated = self._runner.gradients > self._budget and window.statistics["n_steps"].mean() > _SATURATED
        self._futile = self._futile + 1 if saturated and self._planned is None and not self._agree(window) else 0
        if self.length * self._chains * self._dimension <= _MOST_KEPT:
            self._kept.append(window.points)
        else:
            del self._kept[1:]
        return window

    def _approach(self, length: int, until: float, informed: bool, correlate: bool) -> None:
        """Reach the bulk and find each scale's order of magnitude, with short trajectories and frequent refits."""
        # On the way in, energy errors are huge and harmless: they carry the chain downhill.
        rules = Rules(self._accept, _BOLD, math.inf, 1)
        previous = None
        for count in range(_MOST_APPROACHES):
            if self.length + length > until or self.lost:
                return
            window = self._window(length, rules, depth=4 + count // 3)
            log_p = window.statistics["lp"]
            rise = np.max(log_p[:, -1] - (log_p[:, 0] if previous is None else previous))
            previous = log_p[:, -1]
            # In the bulk, a difference of two log-densities has a variance of about the dimension.
            arrived = rise < 3 + 2.5 * math.sqrt(self._dimension)
            if informed and arrived and 0.1 < np.median(self.steps / self._usual_steps) < 10:
                return
            change = self._refit(window, 1e3, correlate and length * self._chains >= 2 * self._dimension + 8)
            if arrived and change < 4 and count:
                return

    def _refine(self, length: int, longest: int, until: float) -> None:
        """Double the window until the chains agree and the metric has settled, or the planned draws are used."""
        first = length
        while (left := until - self.length) >= _APPROACH:
            if self.lost:
                return
            if left < 3 * length:
                length = int(left)
            window = self._window(length, Rules(self._accept, _GENTLE if length > first else _BOLD / 2))
            change = self._refit(window, 10.0, correlate=True)
            settled = length > first and change < 2 and self._agree(window)
            if self._planned is None and (settled or length >= longest):
                return
            length *= 2
        if left:
            self._window(int(left), Rules(self._accept, _GENTLE))

    def _refit(self, window: Window, reach: float, correlate: bool) -> float:
        """Take a better metric from the window if it gives one. Return the factor by which things changed."""
        stride = math.ceil(window.points.shape[1] * self._chains / _MOST_ROWS)
        old = self.metric
        if window.statistics["left_support"].mean() > 0.1:
            reach = 2.0
        with np.errstate(all="ignore"), serial_blas():
            moves, gradients = _centred(window.points[:, ::stride]), _centred(window.gradients[:, ::stride])
            if not (moves.any() and np.isfinite(np.vdot(gradients, gradients) * np.vdot(moves, moves))):
                return math.inf
            new = old.refitted(moves, gradients, reach, self._cost, correlate)
            gain = np.divide(old.mismatch(moves, gradients), new.mismatch(moves, gradients))
            change = float(np.fmax(gain**2, np.exp(np.abs(np.log(new.widths / old.widths)[self._free]).max())))
        # Too few draws for the dimension can give a worse metric than a normal approximation did.
        if gain < 0.8 and reach > 2:
            return 1.0
        self.metric = new
        if change > 10:
            self.steps = self._usual_steps
        return change

    def _agree(self, window: Window) -> bool:
        """Whether, in every coordinate that moves, the halves of the chains differ by less than they vary."""
        halves = window.points[:, window.points.shape[1] % 2 :].reshape(2 * self._chains, -1, self._dimension)
        return bool(np.all((halves.mean(1).var(0) < halves.var(1).mean(0))[self._free]))


def _centred(values: Array) -> Array:
    """Return rows in order of time, each less its chain's mean, so that chains in different modes share a metric."""
    shifted = values - values[:, :1]
    shifted -= shifted.mean(1, keepdims=True)
    return shifted.transpose(1, 0, 2).reshape(-1, values.shape[2])


def _thinning(windows: list[Window]) -> int:
    """Return the transitions a draw that the slowest of the energy and the coordinates needs, from its mean jump.

    In a funnel, such as a regression with few residual degrees of freedom, no metric makes the energy move faster.
    """
    points = np.concatenate([window.points for window in windows], axis=1)
    energy, gradients = (np.hstack([window.statistics[name] for window in windows]) for name in ("energy", "n_steps"))
    times = [1.0]
    with np.errstate(all="ignore"):
        for values in (energy[:, :, None], points):
            jumps = np.diff(values, axis=1)
            # The autocorrelation time of a first-order autoregression.
            times.extend((4 * values.var((0, 1)) / np.mean(jumps * jumps, (0, 1)) - 1)[jumps.any((0, 1))])
    return max(round(min(np.nanmax(times) / _SLOWEST, _MOST_THINNING, _MOST_GRADIENTS / gradients.mean())), 1)
