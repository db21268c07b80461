"""The one look that all plots share. It is set on each artist, never through Matplotlib's global settings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from thetahat.arrays import Array
from thetahat.output.plots.lettering import plain, shorten
from thetahat.output.plots.ticks import InFull, RoundTicks

Look = dict[str, Any]

# The palette of Okabe and Ito, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7F6A3C", "#000000")
_DASHES: tuple[Any, ...] = ("-", (0, (1.2, 1.2)), (0, (4, 1.2, 1, 1.2)), (0, (7, 1.5)))
BLUE, VERMILION, INK, GREY, PALE = COLOURS[0], COLOURS[5], "#262626", "#6E6E6E", "#CDD1D6"

FITTED: Look = {"color": BLUE, "linewidth": 1.7, "zorder": 3}
TRUE: Look = {"color": VERMILION, "linewidth": 1.5, "linestyle": (0, (4, 2)), "zorder": 4}
DIAGONAL: Look = {"color": BLUE, "linewidth": 1.1, "zorder": 1.5}
GUIDE: Look = {"color": GREY, "linewidth": 0.8, "zorder": 1.5}
BAND: Look = {"color": BLUE, "alpha": 0.2, "linewidth": 0, "zorder": 1.2}
BARS: Look = {"facecolor": PALE, "edgecolor": "white", "zorder": 1}

# Beyond this many points a layer is stored as an image in SVG and PDF files.
MOST_VECTOR_POINTS = 600
MOST_POINTS = 20_000
_MOST_COLUMNS = 30


def series(number: int) -> Look:
    """The style of one of several lines, which differ in dashes too, for print and for lines that coincide."""
    return {**FITTED, "color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def style_axes(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set(color=GREY, linewidth=0.7)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=8.5, width=0.7)
    ax.tick_params(length=3)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(RoundTicks(7))
        axis.set_major_formatter(InFull())


def _continued(note: str, part: str) -> str:
    return note + ("\n" if len(note.rpartition("\n")[2] + part) > 53 else "; ") + part


def label(ax: Axes, x: str = "", y: str = "", title: str = "", note: str = "") -> None:
    """Label the axes. The `note` stands small under the title, clear of the data."""
    x, y, title = shorten(x, 60), shorten(y, 45), shorten(title, 60)
    note = reduce(_continued, note.split("; "))
    ax.set_xlabel(x, **plain(x, 9.5), color=INK)
    ax.set_ylabel(y, **plain(y, 9.5), color=INK)
    ax.set_title(title, loc="left", pad=16 if note else 6, **plain(title, 10), color=INK)
    if note:
        place = {"xycoords": "axes fraction", "xytext": (0, 4), "textcoords": "offset points"}
        ax.annotate(note, (0, 1), **place, **plain(note, 8), color=GREY)  # type: ignore[arg-type]


def notes(*parts: str) -> str:
    return "; ".join(filter(None, parts))


def legend(
    ax: Axes,
    entries: Sequence[tuple[Any, str]],
    place: str = "best",
    title: str = "",
    columns: int = 1,
    backed: bool = False,
) -> None:
    """Add a legend of artists and their names. Names go in afterwards, or one that starts with `_` would be lost."""
    if not entries:
        return
    # The true curves of several settings share one look and one name.
    entries = [each for i, each in enumerate(entries) if each[1] != "true" or i == 0 or entries[i - 1][1] != "true"]
    box = ax.legend(
        [artist for artist, _ in entries],
        ["name"] * len(entries),
        loc=place,  # type: ignore[call-overload]
        fontsize=8.5,
        frameon=backed,
        facecolor="white",
        edgecolor="none",
        framealpha=0.7,
        labelspacing=0.35,
        borderaxespad=0.1,
        alignment="left",
        ncols=columns,
        columnspacing=1,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=shorten(name, 44), color=INK, **plain(name, 8.5))
    for handle in box.legend_handles:
        if isinstance(handle, Line2D) and handle.get_linestyle() == "None":
            handle.set(alpha=0.9, markersize=max(handle.get_markersize(), 4))
    if title:
        box.set_title(shorten(title, 30))
        box.get_title().set(color=INK, **plain(title, 8.5))


def name_rows(ax: Axes, names: Sequence[str], room: int = 0) -> None:
    """Label the heights 0, 1, 2 and so on, from the top down, with `room` for at least so many."""
    ax.set_yticks(range(len(names)), [shorten(name, 30) for name in names], **plain("".join(names), 8.5))
    ax.set_ylim(max(len(names), room) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def name_rows_once(ax: Axes) -> None:
    """Name the rows only in the first of several panels side by side."""
    ax.tick_params(labelleft=(place := ax.get_subplotspec()) is None or place.is_first_col())


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Label the positions 0, 1, 2 and so on, if there is room."""
    if len(names) <= _MOST_COLUMNS:
        short = [shorten(name, 16) for name in names]
        turned: Look = {"rotation": 90} if len(names) * (1 + max(map(len, short))) > 45 else {}
        ax.set_xticks(range(len(names)), short, **plain("".join(short), 8.5), **turned)
    else:
        ax.set_xticks([])
    ax.set_xlim(-0.6, len(names) - 0.4)


def spelled(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def padded(low: float, high: float, share: float = 0.04, log: bool = False) -> tuple[float, float]:
    if log:
        first, last = padded(np.log(low), np.log(high), share)
        return np.exp(first), np.exp(last)
    margin = share * (high - low) or 0.05 * abs(high) or 0.5
    return low - margin, high + margin


def evenly(count: int, most: int) -> Array:
    """At most `most` evenly spread positions among `count`, the first and last included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def some_rows(*columns: Array) -> Array:
    """The rows to scatter: all, or a fixed random sample together with each column's extremes."""
    count = len(columns[0])
    if count <= MOST_POINTS:
        return np.arange(count)
    ends = [np.argpartition(column, [50, count - 51])[np.r_[:50, -50:0]] for column in columns]
    return np.unique(np.concatenate([np.random.default_rng(0).integers(count, size=MOST_POINTS), *ends]))


def line(ax: Axes, x: Array, y: Array, *looks: Look) -> Line2D:
    """Draw a line. Later looks override earlier ones."""
    return ax.plot(x, y, **{key: value for look in looks for key, value in look.items()})[0]


def dots(ax: Axes, x: Array, y: Array, crowd: int | None = None, **style: Any) -> Any:
    """Points that grow smaller and fainter with their number, or with the `crowd` that they are part of."""
    count = max(len(x) if crowd is None else crowd, 1)
    chosen = {
        "color": INK,
        "marker": "o",
        "markeredgewidth": 0,
        "markersize": np.clip(11 * count**-0.2, 1.8, 5),
        "alpha": np.clip(14 / count**0.5, 0.2, 0.8),
        "zorder": 2,
    }
    return ax.plot(x, y, linestyle="none", rasterized=len(x) > MOST_VECTOR_POINTS, **(chosen | style))[0]


def bars(ax: Axes, edges: Array, heights: Array, **style: Any) -> Any:
    """A histogram as one path, which draws far faster than a rectangle for each bin."""
    x = np.column_stack([edges[:-1], edges[:-1], edges[1:], edges[1:]]).ravel()
    y = np.outer(heights, [0, 1, 1, 0]).ravel()
    look: Look = {**BARS, "linewidth": 0.4 * (len(heights) <= 80), **style}
    patch = ax.fill(x, y, **look)[0]
    patch.sticky_edges.y.append(0)
    return patch
