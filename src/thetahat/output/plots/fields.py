"""Each Gaussian process on the scale of its predictor: a curve with its band, or for two inputs a pair of maps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.algebra.axes import gather
from thetahat.arrays import Array
from thetahat.inference.intervals.interval import FIGURES, percent
from thetahat.inference.prediction.processes import at_their_times
from thetahat.inference.states import figures_at
from thetahat.model.latent.extension import levels_in, places_of
from thetahat.model.latent.points import Points
from thetahat.model.structure.declaration import Block
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.density import held_at
from thetahat.output.plots.smooths import term_panel
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import InFull, RoundTicks
from thetahat.tables import trusted_table

_GRID, _MOST_OWN = 250, 2000
# A map's side in points. Each 500 of them cost a factorisation, so a posterior or a large process gets few.
_SIDE, _SIDE_IF_LARGE, _LARGE = 38, 22, 600


def fields_of(subject: Subject) -> list[tuple[Block, Points]]:
    points = {each.axis: each for each in levels_in(subject.model) if isinstance(each, Points)}
    return [(x, points[x.symbol.axis]) for x in subject.model.structure.processes if x.symbol.axis in points]


def _at(subject: Subject, block: Block, points: Points, columns: dict[str, Array], level: float) -> Array:
    """Return the `FIGURES` of a process at these values of its columns."""
    table = trusted_table(columns)
    found = np.empty((len(FIGURES), table.n_rows))
    for rows, solution in at_their_times(subject.solution, table):
        places = solution.model.slices[block.symbol].start + places_of(solution.model, points, table.take(rows))
        found[:, rows] = list(figures_at(solution, places, level).values())
    return found


def _curve(subject: Subject, block: Block, points: Points, name: str, level: float, ax: Axes) -> None:
    model, x = subject.model, subject.model.table.numbers(name)
    own = np.unique(x)
    # Its own points cost nothing, and any gap between them needs more.
    own, even = own[style.evenly(len(own), _MOST_OWN)], np.linspace(own[0], own[-1], _GRID)
    grid = np.union1d(own, even[np.diff(own)[own.searchsorted(even).clip(1) - 1] > 1.5 * (even[1] - even[0])])
    curve, _, lower, upper = _at(subject, block, points, {name: grid}, level)
    term, note = gather(block.symbol, points.leaf), f"{percent(level)} pointwise band"
    note += term_panel(ax, subject, term, term, np.arange(model.rows), x, (grid, curve, lower, upper))
    style.label(ax, name, model.spec.name_of(block.symbol), note=note)


def _map(
    subject: Subject, axes: dict[str, Array], heights: Callable[[], Array], title: str, note: str, ax: Axes
) -> None:
    (x_name, x), (y_name, y) = axes.items()
    z, is_error = heights().reshape(len(y), len(x)), title.startswith("standard error")
    reach = np.nanmax(np.abs(z)) or 1
    low = 0.95 * np.nanmin(z) if is_error else -reach
    filled = ax.contourf(x, y, z, np.linspace(low, reach, 14), cmap="Blues" if is_error else "RdBu_r")
    filled.set_rasterized(True)
    bar = ax.figure.colorbar(filled, cax=ax.inset_axes((1.03, 0, 0.04, 1)), ticks=RoundTicks(6), format=InFull())
    bar.ax.tick_params(labelsize=8.5, color=style.GREY)
    east, north = map(subject.model.table.numbers, axes)
    shown = style.evenly(len(east), _MOST_OWN)
    style.dots(ax, east[shown], north[shown], markersize=2)
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    ax.xaxis.set_major_locator(RoundTicks(4))
    style.label(ax, x_name, y_name, note="; ".join(filter(None, [title, note])))


def _panels(subject: Subject, block: Block, points: Points, level: float) -> Iterator[Panel]:
    model = subject.model
    names, label = model.spec.columns_in([points.leaf]), model.spec.name_of(block.symbol)
    if len(names) == 1:
        yield partial(_curve, subject, block, points, *names, level)
        return
    is_cheap = model.width(block.symbol) < _LARGE and subject.solution.draws is None
    side, columns = _SIDE if is_cheap else _SIDE_IF_LARGE, {x: model.table.numbers(x) for x in names}
    axes = {name: np.linspace(x.min(), x.max(), side) for name, x in list(columns.items())[:2]}
    held = {name: float(np.median(x)) for name, x in columns.items() if name not in axes}
    grid = dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True))
    found = cache(lambda: _at(subject, block, points, grid | {k: np.full(side**2, x) for k, x in held.items()}, level))
    yield partial(_map, subject, axes, lambda: found()[0], label, held_at(held))
    yield partial(_map, subject, axes, lambda: found()[1], f"standard error of {label}", held_at(held))


def fields(subject: Subject, *, level: float = 0.95) -> Sheet:
    """A panel for each process of one column, and two for any other."""
    return Sheet([panel for block, points in fields_of(subject) for panel in _panels(subject, block, points, level)])
