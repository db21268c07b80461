"""Lay panels out on a figure, and look after the figure's life in scripts, windows and notebooks."""

from __future__ import annotations

import io
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from matplotlib import get_backend
from matplotlib.axes import Axes
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpecBase, SubplotSpec

from thetahat.errors import ModelError
from thetahat.output.plots.lettering import plain
from thetahat.output.plots.style import GREY, style_axes
from thetahat.tables.writing import atomic_path

Panel = Callable[[Axes], None]
_FORMATS = ("png", "svg", "pdf")
_ALONE, _ABOVE, _LABELS = (5.6, 3.9), 3.3, 0.7
# Matplotlib warns at 20 open figures.
_MOST_WINDOWS = 16
# The figures that we gave to pyplot, by their numbers there, oldest first. It may have closed some since.
_given: WeakValueDictionary[int | str, Figure] = WeakValueDictionary()


@dataclass(frozen=True)
class Sheet:
    """Panels in reading order, where None leaves a gap. `cell` is the room for each, in inches.

    The panels `above` share a taller row of their own at the top. `heights` gives each other row its own.
    """

    panels: Sequence[Panel | None]
    columns: int = 2
    cell: tuple[float, float] | None = None
    caption: str = ""
    above: Sequence[Panel] = ()
    heights: Sequence[float] = ()

    @property
    def shape(self) -> tuple[int, int]:
        columns = min(self.columns, len(self.panels))
        return math.ceil(len(self.panels) / columns), columns

    @property
    def size(self) -> tuple[float, float]:
        (rows, columns), (width, height) = self.shape, self.cell or (4.3, 3.3)
        if len(self.panels) == 1 and not self.cell:
            width, height = _ALONE
        return columns * width, (sum(self.heights) or rows * height) + _ABOVE * bool(self.above)

    def places(self, divide: Callable[..., GridSpecBase]) -> list[tuple[SubplotSpec, Panel]]:
        """Each panel with its part of the area, which `divide(rows, columns, height_ratios=)` makes a grid of."""
        found = []
        if self.above:
            parts = divide(2, 1, height_ratios=[_ABOVE, self.size[1] - _ABOVE - 0.3 * self.shape[0]])
            top = parts[0].subgridspec(1, len(self.above))
            found = [(top[place], panel) for place, panel in enumerate(self.above)]
            divide = parts[1].subgridspec
        # The labels take the same room in every row.
        grid = divide(*self.shape, height_ratios=[each - _LABELS for each in self.heights] or None)
        return found + [(grid[place], panel) for place, panel in enumerate(self.panels) if panel is not None]


def _show_once(figure: Figure) -> None:
    """Show a figure in a notebook and close it, or the notebook would show it again at the end of the cell."""
    from IPython.display import Image, display
    from matplotlib import pyplot

    backend = get_backend()
    if figure.canvas.manager is not None and _is_interactive(backend) and not _is_inline(backend):
        return
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=200, bbox_inches="tight")
    display(Image(picture.getvalue(), retina=True))
    pyplot.close(figure)


class Plot(Figure):
    """A figure that a notebook shows once."""

    _ipython_display_ = _show_once


def _is_inline(backend: str) -> bool:
    return backend.endswith("inline")


def _is_interactive(backend: str) -> bool:
    return backend.lower() not in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)


def _held_by_pyplot(sheet: Sheet) -> Figure:
    """Draw on a figure that `plt.show()` and `plt.savefig()` reach. Pyplot lets go of our older ones."""
    from matplotlib import pyplot

    backend = get_backend()
    # A notebook closes its figures itself, after showing them.
    if not _is_inline(backend):
        ours = [each for number, each in _given.items() if pyplot.fignum_exists(number)]
        for old in ours[: 1 - _MOST_WINDOWS] if _is_interactive(backend) else ours:
            pyplot.close(old)
    figure = pyplot.figure(figsize=sheet.size, layout="constrained", FigureClass=Plot)
    _given.pop(figure.number, None)
    _given[figure.number] = figure
    try:
        return _fill(figure, sheet)
    except BaseException:
        # A notebook would show the half-drawn figure.
        pyplot.close(figure)
        raise


def detached(sheet: Sheet) -> Figure:
    """Draw the sheet on a figure that pyplot knows nothing of."""
    return _fill(Plot(figsize=sheet.size, layout="constrained"), sheet)


def draw(sheet: Sheet, ax: Any = None) -> Figure:
    """Draw the sheet on a new figure, or on the user's axes: one for each panel, or a single one to be divided."""
    if ax is not None:
        return _draw_on(sheet, ax)
    # Window systems work only on the main thread.
    if threading.current_thread() is not threading.main_thread():
        return detached(sheet)
    return _held_by_pyplot(sheet)


def _fill(figure: Figure, sheet: Sheet) -> Figure:
    for place, panel in sheet.places(figure.add_gridspec):
        style_axes(ax := figure.add_subplot(place))
        panel(ax)
    if sheet.caption:
        figure.supxlabel(sheet.caption, color=GREY, **plain(sheet.caption, 8))
    return figure


def _draw_on(sheet: Sheet, ax: Any) -> Figure:
    axes, panels = list(np.ravel(ax)), [*sheet.above, *filter(None, sheet.panels)]
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise ModelError(f"ax must be Matplotlib axes, or a sequence of them, not {type(ax).__name__}")
    figure = axes[0].figure
    if len(axes) == 1 < len(panels) and (area := axes[0].get_subplotspec()) is not None:
        gaps = {} if figure.get_layout_engine() else {"hspace": 0.6, "wspace": 0.4}
        first, *others = (place for place, _ in sheet.places(partial(area.subgridspec, **gaps)))
        axes[0].set_subplotspec(first)
        axes += [figure.add_subplot(place) for place in others]
    if len(axes) < len(panels):
        raise ModelError(f"this plot has {len(panels)} panels, but ax has room for {len(axes)}")
    for each, panel in zip(axes, panels, strict=False):
        panel(each)
    # The axes may lie in a subfigure, whose own `figure` is the whole one.
    whole = figure.figure
    if whole.canvas.manager is not None and _is_inline(get_backend()):
        whole._ipython_display_ = partial(_show_once, whole)
    return whole


def save_figure(figure: Figure, path: str | PathLike[str]) -> Path:
    """Write a PNG, SVG or PDF file, by the path's ending."""
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in _FORMATS:
        raise ModelError(f"a plot is written as .png, .svg or .pdf, not as {Path(path).name!r}")
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=ending, dpi=200)
    return Path(path)
