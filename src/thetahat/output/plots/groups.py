"""Many series that share a model. Each table is a data frame whose index names the series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.messages import message
from thetahat.output.frames import row_names
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.coefficients import whiskers
from thetahat.output.plots.comparison import intervals_panel, share_bars
from thetahat.output.plots.ticks import RoundTicks

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMED, _MOST_PANELS, _MOST_WINNERS = 40, 12, 12


def _sheet(panels: Sequence[Panel], rows: int) -> Sheet:
    """Lay out the first panels, each tall enough for so many named rows."""
    shown = panels[:_MOST_PANELS]
    caption = f"The first {len(shown)} of {len(panels):,} parameters." * (len(shown) < len(panels))
    cell = 3.2 if len(shown) > 2 else 4.3, max(2.3, 0.9 + 0.17 * rows)
    return Sheet(shown, 2 if len(shown) == 4 else 3, cell, caption)


def _checked(truth: Mapping[str, float] | None, parameters: Sequence[str]) -> Mapping[str, float]:
    for name in set(truth or ()) - set(parameters):
        raise ModelError(message("in {truth}: {}", unknown("parameter", name, parameters)))
    return truth or {}


def _across_groups(table: pd.DataFrame, name: str, truth: float, ax: Axes) -> None:
    values = table[name].to_numpy(float)
    finite = values[np.isfinite(values)]
    if np.isfinite(truth):
        ax.axvline(truth, **style.TRUE)
    ax.xaxis.set_major_locator(RoundTicks(5))
    if len(table) <= _MOST_NAMED or not finite.size:
        errors = 2 * table[f"{name}_se"].to_numpy(float)
        whiskers(ax, np.arange(len(values)), values, values - errors, values + errors, style.BLUE)
        for row in np.flatnonzero(np.isnan(values[:_MOST_NAMED])).tolist():
            ax.text(0.02, row, "no fit", transform=ax.get_yaxis_transform(), va="center", color=style.GREY, size=8)
        style.name_rows(ax, row_names(table.iloc[:_MOST_NAMED]))
        style.name_rows_once(ax)
        style.label(ax, name, note="± two standard errors")
        return
    low, high = np.quantile(finite, [0.1, 0.9])
    near = finite[(finite >= low - 2 * (high - low)) & (finite <= high + 2 * (high - low))]
    counts, edges = np.histogram(near, int(np.clip(2.4 * len(near) ** (1 / 3), 6, 50)))
    style.bars(ax, edges, counts)
    ax.yaxis.set_major_locator(RoundTicks(7, whole=True))
    style.label(ax, name, "groups", note=f"{len(finite) - len(near):,} out of view" * (len(near) < len(finite)))


def estimates_sheet(table: pd.DataFrame, parameters: Sequence[str], truth: Mapping[str, float] | None = None) -> Sheet:
    """Each series' estimates by its name, or their histograms if the series are many."""
    truth = _checked(truth, parameters)
    panels = [partial(_across_groups, table, name, truth.get(name, np.nan)) for name in parameters]
    return _sheet(panels, len(table) * (len(table) <= _MOST_NAMED))


def _middle(values: Array) -> Array:
    known = values[~np.isnan(values)]
    return np.quantile(known, [0.5, 0.05, 0.95], method="nearest") if known.size else np.full(3, np.nan)


def methods_sheet(estimates: Mapping[str, pd.DataFrame], truth: Mapping[str, float] | None) -> Sheet:
    """How each method's estimates spread over the series."""
    parameters = list(dict.fromkeys(name for table in estimates.values() for name in table))
    truth, panels = _checked(truth, parameters), []
    for name in parameters:
        rows = {method: _middle(np.asarray(table.get(name, [np.nan]), float)) for method, table in estimates.items()}
        note = "median and middle 90% of the groups"
        panels.append(partial(intervals_panel, rows, name, truth.get(name, np.nan), note))
    return _sheet(panels, len(estimates))


def winners_sheet(winners: Sequence[str]) -> Sheet:
    """How often each candidate comes first."""
    names, counts = zip(*Counter(winners).most_common(_MOST_WINNERS), strict=True)
    texts = [f"{count:,}" for count in counts]
    panel = partial(share_bars, names, counts, texts, [style.BLUE], "groups in which it is best")
    return Sheet([panel], cell=(5.6, 0.9 + 0.3 * max(len(names), 4)))
