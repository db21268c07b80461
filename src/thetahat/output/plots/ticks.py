"""Ticks that read as ordinary numbers and never overlap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullFormatter

from thetahat.arrays import Array

# The width of a digit in a tick's label, in inches.
_DIGIT = 0.075


def _ordinary(value: float, _: float) -> str:
    return f"{value:g}".replace("e+0", "e").replace("e-0", "e-").replace("+", "")


class RoundTicks(MaxNLocator):
    """Ticks at round numbers, thinned along x until their labels fit."""

    def __init__(self, most: int, whole: bool = False) -> None:
        super().__init__(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=2 if whole else 3)

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        if not isinstance(self.axis, XAxis) or len(ticks) < 2 or vmin == vmax:
            return ticks.tolist()
        step, area = ticks[1] - ticks[0], self.axis.axes.bbox.width / self.axis.axes.figure.dpi
        needed = _DIGIT * (1.5 + max(map(len, InFull().format_ticks(ticks.tolist()))))
        # On a log scale the last step is the narrowest.
        span = vmax * np.log(vmax / vmin) if self.axis.get_scale() == "log" else abs(vmax - vmin)
        stride = np.ceil(needed / (area * step / span))
        return ticks[np.round(ticks / step) % stride == 0].tolist()


class LogTicks(LogLocator):
    """Ticks at 1, 2 and 5 times the powers of ten, or at fewer where their labels would not fit."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        self.set_params(subs=(1, 2, 5), numticks=9)
        decades, room = np.log10(vmax / vmin), np.inf
        if isinstance(self.axis, XAxis):
            needed = _DIGIT * (1.5 + max(len(_ordinary(10 ** np.ceil(np.log10(x)), 0)) for x in (vmin, vmax / 10)))
            room = self.axis.axes.bbox.width / self.axis.axes.figure.dpi / needed
        if decades >= 2.6 or room * np.log10(2) < decades:
            self.set_params(subs=(1, 3) if decades < 2 else (1,), numticks=int(np.clip(room + 1, 3, 9)))
        return super().tick_values(vmin, vmax)


class InFull(Formatter):
    """Writes each tick in full. A factor or offset in the corner is easily missed, and the notes stand there."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{x:.12g}")

    def format_ticks(self, values: list[float]) -> list[str]:
        step, size = np.abs(np.diff(values)).min(initial=np.inf), np.abs(values).max(initial=0)
        if not 0 < step < np.inf:
            return [self(value) for value in values]
        place = int(np.floor(np.log10(step) + 1e-6))
        if 3e-4 < size < 2e6 or (place <= 3 and 1 < size < 1e12):
            return [self.fix_minus(f"{value:z.{max(-place, 0)}f}") for value in values]
        digits = max(int(np.floor(np.log10(size))) - place, 0)
        texts = (np.format_float_scientific(value, digits, trim="-", exp_digits=1) for value in values)
        return [
            self.fix_minus(text.replace("+", "").replace(".e", "e")) if abs(value) > step / 1e6 else "0"
            for text, value in zip(texts, values, strict=True)
        ]


def logarithmic(ax: Axes, which: str, low: float, high: float) -> None:
    """Give the axis "x" or "y" a log scale over this range, with ticks that read as ordinary numbers."""
    ax.set(**{f"{which}scale": "log"})
    ax.set(**{f"{which}lim": (low, high)})
    axis, decades = ax.xaxis if which == "x" else ax.yaxis, np.log10(high / low)
    axis.set_major_locator(RoundTicks(7) if decades < 1 else LogTicks())
    axis.set_major_formatter(_ordinary)
    axis.set_minor_formatter(NullFormatter())


def x_range(ax: Axes, low: float, high: float, log: bool, points: int = 400) -> Array:
    """Set the range and the scale of the x axis, and return points that are evenly spaced along it."""
    ax.set_xlim(low, high)
    if log:
        logarithmic(ax, "x", low, high)
    return (np.geomspace if log else np.linspace)(low, high, points)


def logarithmic_from_zero(ax: Axes, least: float, high: float) -> None:
    """A log scale for x from `least`, with a short linear stretch before it, so that zero has a place."""
    start = 10 ** np.floor(np.log10(least))
    ax.set_xscale("symlog", linthresh=start, linscale=0.7)
    ax.set_xlim(-0.25 * start, 1.4 * high)
    ax.xaxis.set_major_formatter(_ordinary)
