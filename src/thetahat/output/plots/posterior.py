"""Plots of the draws: histograms, traces, autocorrelations and pairs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.diagnostics import autocorrelation
from thetahat.errors import ModelError
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.subject import Names, Subject
from thetahat.output.plots.ticks import RoundTicks

_CELL = (3.1, 2.5)
_MOST_PANELS, _MOST_PAIRED, _MOST_CHAINS, _MOST_STEPS = 12, 6, 8, 2000


class PlottedChains:
    """The kept and the warm-up draws of the chosen names, each of shape (chains, draws)."""

    def __init__(self, subject: Subject, wanted: Names, most: int) -> None:
        solution, run = subject.solution, subject.solution.estimate.run
        assert run is not None
        places, self.caption = subject.choose(wanted, most)

        def chosen(draws: Array) -> Array:
            if not draws.size:
                return np.empty((len(places), len(run.draws), 0))
            if max(places) >= draws.shape[2]:
                draws = solution.reported(draws.reshape(1, -1, draws.shape[2])).reshape(*draws.shape[:2], -1)
            return np.moveaxis(draws[:, :, places], 2, 0)

        self.kept, self.warmup = chosen(run.draws), chosen(run.warmup)
        self.names, self.truth = [solution.names[place] for place in places], subject.truth[places]
        self.diagnostics = solution.estimate.diagnostics

    def each(self, draw: Callable[[PlottedChains, int, Axes], None]) -> list[Panel]:
        return [partial(draw, self, number) for number in range(len(self.names))]

    def view(self, number: int) -> tuple[float, float]:
        """The range of the draws without outliers far out in a heavy tail."""
        draws = self.kept[number][np.isfinite(self.kept[number])]
        if not draws.size:
            return 0.0, 1.0
        least, low, high, most = np.quantile(draws, [0, 0.025, 0.975, 1])
        reach = 0.6 * (high - low)
        return (max(least, low - reach), min(most, high + reach)) if reach else style.padded(least, most)

    def note(self, number: int, key: str, form: str) -> str:
        value = self.diagnostics.get(key, {}).get(self.names[number], np.nan)
        return form.format(value) if np.isfinite(value) else ""


def _histogram(chains: PlottedChains, number: int, ax: Axes, key: bool = True) -> None:
    draws, truth = chains.kept[number].ravel(), chains.truth[number]
    counts, edges = np.histogram(draws, int(np.clip(2.2 * draws.size ** (1 / 3), 10, 45)), chains.view(number))
    heights = counts / draws.size / np.diff(edges)
    style.bars(ax, edges, heights)
    ax.set_ylim(0, 1.22 * heights.max() or 1)
    entries = [(ax.axvline(draws.mean(), ymax=0.86, **style.FITTED), "mean")]
    if np.isfinite(truth):
        entries.append((ax.axvline(truth, ymax=0.86, **style.TRUE), "true"))
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(RoundTicks(5))
    style.label(ax, chains.names[number])
    if key and number == 0:
        style.legend(ax, entries, "upper right", columns=2)
        ax.set_ylabel("posterior density", fontsize=9.5, color=style.INK)


def _outline(steps: Array) -> Array:
    """The steps to draw of a long chain: the lowest and highest of each stretch, so that no excursion is lost."""
    width = len(steps) // (_MOST_STEPS // 2)
    if width < 3:
        return np.arange(len(steps))
    stretches = steps[: len(steps) // width * width].reshape(-1, width)
    firsts = width * np.arange(len(stretches))
    return np.unique(np.r_[0, firsts + stretches.argmin(1), firsts + stretches.argmax(1), len(steps) - 1])


def _trace(chains: PlottedChains, number: int, ax: Axes) -> None:
    kept, warmup, truth = chains.kept[number], chains.warmup[number], chains.truth[number]
    whole = np.concatenate([warmup, kept], axis=1)[:_MOST_CHAINS]
    for colour, steps in zip(style.COLOURS, whole, strict=False):
        shown = _outline(steps)
        ax.plot(shown, steps[shown], color=colour, linewidth=0.5, alpha=1 if len(whole) == 1 else 0.6, rasterized=True)
    if np.isfinite(truth):
        ax.axhline(truth, **style.TRUE)
    # A start far away would flatten the part that matters.
    finite = kept[np.isfinite(kept)]
    if finite.size and (spread := np.ptp(finite)):
        low, high = ax.get_ylim()
        ax.set_ylim(
            np.fmin(max(low, finite.min() - 2 * spread), truth - 0.05 * spread),
            np.fmax(min(high, finite.max() + 2 * spread), truth + 0.05 * spread),
        )
    if warmup.size:
        ax.axvspan(0, warmup.shape[1], color=style.PALE, alpha=0.55, linewidth=0, zorder=0)
    ax.set_xlim(0, whole.shape[1])
    ax.xaxis.set_major_locator(RoundTicks(5, whole=True))
    notes = [chains.note(number, "rhat", "R-hat {:.3f}"), "warm-up shaded" if warmup.size else ""]
    style.label(ax, "step", chains.names[number], note=", ".join(filter(None, notes)))


def _autocorrelation(lags: int | None, chains: PlottedChains, number: int, ax: Axes) -> None:
    kept = chains.kept[number]
    # A chain that never moved is perfectly correlated with itself.
    values = np.nan_to_num(autocorrelation(kept, lags or kept.shape[1] // 4), nan=1).mean(0)
    noise = 2 / np.sqrt(kept.size)
    if lags is None and (values < noise).any():
        values = values[: max(31, 2 * int((values < noise).argmax()))]
    steps = np.arange(len(values))
    if len(values) <= 80:
        ax.vlines(steps, 0, values, color=style.BLUE, linewidth=1.5)
    else:
        shown = style.evenly(len(values), 500)
        ax.fill_between(shown, values[shown], **style.BAND)
        ax.plot(shown, values[shown], **style.FITTED)
    ax.axhspan(-noise, noise, color=style.PALE, linewidth=0, zorder=0)
    ax.axhline(0, **style.GUIDE)
    note = chains.note(number, "ess_bulk", "{:,.0f} effective draws" + f" of {kept.size:,}")
    style.label(ax, "lag", "autocorrelation", chains.names[number], note)


def _pair(chains: PlottedChains, row: int, column: int, ax: Axes) -> None:
    last = row == len(chains.names) - 1
    if row == column:
        _histogram(chains, row, ax, key=False)
    else:
        x, y = chains.kept[column].ravel(), chains.kept[row].ravel()
        shown = style.evenly(len(x), 4000)
        style.dots(ax, x[shown], y[shown], color=style.BLUE)
        ax.plot(*chains.truth[[column, row]], marker="+", markersize=11, markeredgewidth=2, color=style.VERMILION)
        ax.set_ylim(_with_truth(chains, row))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(RoundTicks(5))
    ax.set_xlim(_with_truth(chains, column))
    ax.tick_params(labelbottom=last, labelleft=column == 0)
    style.label(ax, chains.names[column] * last, chains.names[row] * (column == 0 < row))


def _with_truth(chains: PlottedChains, number: int) -> tuple[float, float]:
    ends = [*chains.view(number), chains.truth[number]]
    return style.padded(np.nanmin(ends), np.nanmax(ends))


def _sheet(chains: PlottedChains, panels: list[Panel]) -> Sheet:
    return Sheet(panels, 2 if len(panels) == 4 else 3, _CELL if len(panels) > 2 else None, chains.caption)


def posterior(subject: Subject, *, parameters: Names = None) -> Sheet:
    chains = PlottedChains(subject, parameters, _MOST_PANELS)
    return _sheet(chains, chains.each(_histogram))


def trace(subject: Subject, *, parameters: Names = None) -> Sheet:
    chains = PlottedChains(subject, parameters, _MOST_PANELS)
    panels = chains.each(_trace)
    return Sheet(panels, 1, (7, 2.2), chains.caption) if len(panels) <= 3 else _sheet(chains, panels)


def acf(subject: Subject, *, parameters: Names = None, lags: int | None = None) -> Sheet:
    if lags is not None and lags < 1:
        raise ModelError(f"lags must be a positive whole number, not {lags!r}")
    chains = PlottedChains(subject, parameters, _MOST_PANELS)
    return _sheet(chains, chains.each(partial(_autocorrelation, lags)))


def pairs(subject: Subject, *, parameters: Names = None) -> Sheet:
    chains = PlottedChains(subject, parameters, _MOST_PAIRED)
    count = len(chains.names)
    panels = [partial(_pair, chains, i, j) if j <= i else None for i in range(count) for j in range(count)]
    side = max(1.55, 5 / count)
    return Sheet(panels, count, (side, side), chains.caption)


def histograms_over_traces(subject: Subject) -> Sheet:
    chains = PlottedChains(subject, None, 5)
    count = len(chains.names)
    cell = (max(2.6, 8.8 / count), 2.5)
    return Sheet([*chains.each(_histogram), *chains.each(_trace)], count, cell, chains.caption)
