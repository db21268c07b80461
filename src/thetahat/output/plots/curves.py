"""The data against a covariate, with the fitted mean and its bands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit, logit

from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, ONE, ZERO
from thetahat.arrays import Array
from thetahat.inference.intervals.interval import percent
from thetahat.inference.intervals.uncertainty import covariance
from thetahat.inference.prediction.continuation import extended
from thetahat.inference.prediction.predict import predict
from thetahat.inference.prediction.processes import at_their_times
from thetahat.inference.solution import Solution
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import View, covariates_of, looks_back
from thetahat.output.plots.density import At, Candidate, settings_of
from thetahat.output.plots.observed import Observed, centre, centre_of_new, unknown_groups
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import logarithmic, logarithmic_from_zero
from thetahat.output.plots.times import show_dates

Entries = list[tuple[Any, str]]
_MOST_ERROR_BARS, _MOST_BANDED = 500, 3
_MOST_ROWS_BY_DRAWS = 1000
_LONGEST_STEP = 4  # In usual steps, so that a long weekend is no gap.
_STRIP = 0.03  # The height of one group's row of zeros or ones.
_AS_OBSERVED = ", with all rows as observed"
_MARKERS = "osDPX*ph"  # Triangles are for censored values.


def has_bands(subject: Subject) -> bool:
    """Whether `predict` can give bands. A diffusion has no distribution function, but gets them from draws."""
    lines = subject.model.spec.observations
    return all(each.law.has_tails or (each.law.moments() and looks_back(Observed(subject, each))) for each in lines)


def views_of(
    subject: Subject, x: str | None, by: str | None, at: At, response: str | None, coloured: bool = True
) -> list[View]:
    """A view of each response that depends on `x`, or failing that on any covariate."""
    lines = Observed.each(subject, response)
    with_covariates = [each for each in lines if covariates_of(each)] or lines
    using_x = [each for each in with_covariates if x in covariates_of(each)] or with_covariates
    return [View.of(each, x, by, at, coloured) for each in using_x]


def _colour(view: View, number: int) -> str:
    return style.BLUE if view.by is None else style.COLOURS[number]


def _split(view: View, values: Array) -> list[Array]:
    if view.held is None:
        return [values[rows] for rows in view.own_rows]
    return np.split(values / view.trials, np.cumsum([len(grid) for grid in view.grids])[:-1])


def means_of(view: View, solution: Solution, point: Array | None = None) -> list[Array]:
    """The mean along each group's grid, by default at the estimate."""
    model, table = solution.model, view.table
    line = model.spec.observations[view.observed.place]
    point = solution.point if point is None else point
    if table is None:
        return _split(view, centre(model, line, model.values, point))
    if model.dependence.needs_history:
        whole, asked, *_ = extended(model, table)
        return _split(view, centre(whole, line, whole.values, point)[asked])
    found = np.full(table.n_rows, np.nan)
    for rows, own in at_their_times(solution, table):
        # Only the estimate says what a process is at new points.
        if own is solution or np.array_equal(point, solution.point):
            found[rows] = centre_of_new(own.model, line, table.take(rows), point if own is solution else own.point)
    return _split(view, found)


def _adjusted(view: View, rows: Array) -> Array | None:
    """The data as they would be at the held covariates: each row keeps its residual, as a difference or a ratio."""
    observed, subject = view.observed, view.observed.subject
    if not view.held or not observed.exact.all():
        return None
    lower, upper = observed.observation.population.support()
    additive = (lower is MINUS_INFINITY or lower.varying) and observed.observation.response.slope is None
    # A share keeps its residual as an odds ratio.
    least, most = observed.in_units(np.array([0.0, 1.0])) if lower is ZERO and upper is ONE else (np.nan, np.nan)
    is_share = not observed.discrete and least < most
    if not (additive or is_share) and not (
        observed.range[0] >= 0 and (upper is INFINITY or upper.varying) and (lower is ZERO or not observed.discrete)
    ):
        return None
    own, shown = observed.centres(rows, unknown_groups(subject.model, view.table)), np.empty(len(rows))
    curves = means_of(view, subject.solution)
    for (_, members), grid, curve in zip(view.groups, view.grids, curves, strict=True):
        shown[members[rows]] = np.interp(view.x_values[rows][members[rows]], grid, curve)
    with np.errstate(all="ignore"):
        if is_share:
            value, there, here = (logit((x - least) / (most - least)) for x in (observed.values[rows], shown, own))
            return np.asarray(least + (most - least) * expit(value + there - here))
        return observed.values[rows] + shown - own if additive else observed.values[rows] * shown / own


def heights_of(view: View, rows: Array, adjust: bool = True) -> tuple[Array, str, bool]:
    """Return where these rows are drawn, the name of that axis, and whether they were adjusted."""
    observed, adjusted = view.observed, _adjusted(view, rows) if adjust else None
    y = observed.values[rows] if adjusted is None else adjusted
    y, name = (y, observed.name) if view.held is None else observed.per_trial(y, rows)
    return y, name, adjusted is not None


def _offset(view: View, number: int) -> float:
    """The shift along x that sets the groups at one level of a factor side by side."""
    count = len(view.groups)
    return 0.7 * ((number + 0.5) / count - 0.5) if view.x is not None and view.x.labels else 0.0


def scatter(view: View, ax: Axes, adjust: bool, noted: bool = True) -> Entries:
    observed = view.observed
    groups = [(None, np.any([rows for _, rows in view.groups], 0))] if view.subjects else view.groups
    seen = np.flatnonzero(observed.weights * (groups[0][1] if view.subjects else 1))
    rows = seen[style.some_rows(view.x_values[seen], observed.values[seen])]
    x, (y, name, is_adjusted) = view.x_values[rows].astype(float), heights_of(view, rows, adjust)
    if view.x is not None and view.x.labels:
        crowded = len(rows) > len(view.x.labels) * len(view.groups)
        x += np.random.default_rng(0).uniform(-0.18, 0.18, len(x)) / len(view.groups) if crowded else -0.12 * adjust
        style.name_columns(ax, view.x.labels)
    elif observed.is_binary and np.isin(y, (0, 1)).all():
        # Each group has its own two rows, or the last would hide the others.
        y = y + (2 * y - 1) * _STRIP * np.argmax([members[rows] for _, members in groups], 0)
    if view.x is not None and view.x.calendar:
        show_dates(ax, view.x.calendar)
    errors, (lower, upper) = observed.error_bars, (each[rows] for each in observed.bounds)
    entries, censored = dict[str, Any](), dict[str, Any]()
    for number, (value, members) in enumerate(groups):
        own, colour = members[rows], style.INK if view.by is None else _colour(view, number)
        place, exact = x + _offset(view, number), own & observed.exact[rows]
        mark = style.dots(ax, place[exact], y[exact], len(rows), color=colour, marker=_MARKERS[number])
        entries["data" if view.by is None else style.spelled(value)] = mark
        if errors is not None and len(rows) <= _MOST_ERROR_BARS:
            reach = errors[rows][exact]
            ax.vlines(place[exact], y[exact] - reach, y[exact] + reach, color=colour, linewidth=0.8, alpha=0.6)
        between = own & ~exact & np.isfinite(lower) & np.isfinite(upper)
        if between.any():
            ends = lower[between], upper[between]
            ax.vlines(place[between], *ends, color=colour, linewidth=1, alpha=0.5, rasterized=True)
        for marker, key, chosen in (("^", "△ at least", np.isinf(upper)), ("v", "▽ at most", np.isinf(lower))):
            if (chosen := own & chosen).any():
                hollow = {"markerfacecolor": "none", "markeredgewidth": 0.8, "marker": marker, "color": colour}
                censored[key] = style.dots(ax, place[chosen], y[chosen], len(rows), **hollow)
    # A legend of levels has their covariate for its title, so the note explains the triangles.
    entries |= {f"censored: {key[2:]}": mark for key, mark in censored.items() if view.by is None}
    note = style.notes(
        (view.note + (", with the data adjusted to match" if is_adjusted else _AS_OBSERVED * bool(view.held))) * adjust,
        f"censored: {', '.join(censored)}" * bool(censored and view.by),
        f"{len(rows):,} of {len(seen):,} rows shown" * (len(rows) < len(seen)),
    )
    style.label(ax, "row" if view.x is None else view.x.name, name, note=note * noted)
    return [(artist, text) for text, artist in entries.items()]


def _broken(view: View, x: Array, *heights: Array) -> list[Array]:
    """Thin a curve to as many points as can be seen, with a gap where a new series begins or lags skip a while."""
    shown = style.evenly(len(x), style.MOST_POINTS)
    spans, has_lags = np.diff(x[shown]), view.observed.subject.model.dependence.has_lags
    longest = _LONGEST_STEP * np.median(spans[spans > 0]) if has_lags and (spans > 0).any() else np.inf
    gaps = np.flatnonzero((spans < 0) | (spans > longest)) + 1
    return [np.insert(each[shown].astype(float), gaps, np.nan) for each in (x, *heights)]


def line_of(view: View, ax: Axes, number: int, y: Array, look: dict[str, Any]) -> Any:
    x = view.grids[number]
    if view.x is not None and view.x.labels:
        bar = {"linestyle": "none", "marker": "_", "markersize": np.clip(200 / len(x), 3, 14), "markeredgewidth": 2}
        return style.line(ax, x + _offset(view, number), y, look, bar)
    jagged = view.held is None and len(x) > 100
    x, y = _broken(view, x, y)
    thin = {
        "linewidth": 0.8,
        "alpha": 0.5 if np.isnan(x).sum() > 10 else 1,
        "rasterized": len(x) > style.MOST_VECTOR_POINTS,
    }
    return style.line(ax, x, y, look, thin if jagged else {})


def band_of(view: View, ax: Axes, number: int, lower: Array, upper: Array, alpha: float, colour: str = "") -> Any:
    x = view.grids[number]
    look: style.Look = {**style.BAND, "color": colour or _colour(view, number), "alpha": alpha}
    if view.x is not None and view.x.labels:
        return ax.bar(x + _offset(view, number), upper - lower, 0.55 / len(view.groups), lower, **look)
    x, lower, upper = _broken(view, x, lower, upper)
    return ax.fill_between(x, lower, upper, **look, rasterized=len(x) > style.MOST_VECTOR_POINTS)


def finish(view: View, ax: Axes, entries: Entries) -> None:
    ax.use_sticky_edges = False
    if view.x is not None and (least := view.x.least_of_decades):
        if view.x.values.min():
            logarithmic(ax, "x", *style.padded(least, view.x.values.max(), log=True))
        else:
            logarithmic_from_zero(ax, least, view.x.values.max())
    if is_log := view.observed.spans_decades and view.observed.observation.law.has_tails and ax.dataLim.y0 > 0:
        logarithmic(ax, "y", *style.padded(ax.dataLim.y0, min(ax.dataLim.y1, 100 * view.observed.range[1]), log=True))
    is_share = view.observed.is_binary or (view.held is not None and view.observed.known("known") is not None)
    if len(entries) > 1:
        (low, high), title = ax.get_ylim(), "" if view.by is None else view.by.name
        # Two rows of zeros and ones, or columns of points, leave no corner free.
        is_full = view.observed.is_binary or (view.x is not None and view.x.labels)
        room = 0.085 * min(len(entries) + bool(title), 6) if is_full else 0.04 * len(entries)
        place, columns = "best", 1
        if is_share and is_full:
            place, columns, room = "upper left", 2, 0.085 * (np.ceil(len(entries) / 2) + bool(title))
        ax.set_ylim(low, high * (high / low) ** room if is_log else high + room * (high - low))
        style.legend(ax, entries, place, title, columns, backed=view.observed.subject.model.rows > 300)
    low, high = ax.get_ylim()
    if is_share and high > 1:
        # Any room above 1 is the legend's, and no part of the scale.
        ax.set_yticks(np.linspace(0, 1, 6) if low < 0.1 else [x for x in ax.get_yticks() if low <= x <= 1 + 1e-9])
        ax.spines["left"].set_bounds(low, 1)


def for_many_rows(solution: Solution) -> Solution:
    """Take the posterior as normal if there are many rows. It is close to that, and every draw would take long."""
    if solution.model.rows <= _MOST_ROWS_BY_DRAWS:
        return solution
    return replace(solution, estimate=replace(solution.estimate, run=None, covariance=covariance(solution)), memo={})


def predicted(view: View, kind: str, level: float) -> list[list[Array]]:
    """The estimate and the two ends, each by group."""
    solution, own = view.observed.subject.solution, view.observed.place
    solution = for_many_rows(solution) if view.held is None else solution
    with np.errstate(invalid="ignore"):
        found = predict(solution, view.table, kind=kind, level=level, strict=False)
    lines = len(solution.model.spec.observations)
    return [_split(view, found.numbers(key).reshape(lines, -1)[own]) for key in ("estimate", "lower", "upper")]


def _true_curves(view: View, ax: Axes) -> Entries:
    subject = view.observed.subject
    means = means_of(view, subject.solution, subject.true_point) if np.isfinite(subject.true_point).any() else []
    lines = [line_of(view, ax, k, mean, style.TRUE) for k, mean in enumerate(means) if np.isfinite(mean).any()]
    return [(line, "true") for line in lines[:1]]


def _curve_panel(view: View, level: float, ax: Axes) -> None:
    observed, subject = view.observed, view.observed.subject
    entries, alone = scatter(view, ax, adjust=True), view.by is None
    # Bands that are simulated row by row would take long for many rows, and be too dense to read.
    banded = observed.observation.law.has_tails or subject.model.rows <= _MOST_ROWS_BY_DRAWS
    # So would those of many series, on top of each other.
    banded &= view.held is not None or all((np.diff(x) < 0).sum() < _MOST_BANDED for x in view.grids)
    means, lower, upper = predicted(view, "mean", level) if banded else (means_of(view, subject.solution), [], [])
    name = "fitted mean" + ", given earlier rows" * looks_back(observed)
    if np.isinf(every := np.concatenate(means)).any() or np.isnan(every).all():
        means, name, banded = means_of(view, subject.solution), "fitted median", banded and np.isnan(every).all()
    for number, mean in enumerate(means):
        line = line_of(view, ax, number, mean, style.FITTED | {"color": _colour(view, number)})
        entries += [(line, name)] * alone
        if banded and len(means) <= _MOST_BANDED and np.isfinite(lower[number]).any():
            band = band_of(view, ax, number, lower[number], upper[number], 0.3 if alone else 0.18)
            entries += [(band, f"{percent(level)} for the mean")] * (number == 0)
    # A new observation would need its own error bar or number of trials, and that of a yes or no says nothing.
    unsized = observed.known("scale") is None and observed.known("known") is None
    if banded and alone and unsized and not (observed.discrete and observed.range[1] <= 1):
        _, (lower_end,), (upper_end,) = predicted(view, "observation", level)
        entries.append((band_of(view, ax, 0, lower_end, upper_end, 0.11), f"{percent(level)} for a new observation"))
    finish(view, ax, [*entries, *_true_curves(view, ax)])


def _settings_panel(views: Sequence[View], names: Sequence[str], level: float, ax: Axes) -> None:
    """A curve for each setting of the covariates, over the data as they are."""
    first, subject = views[0], views[0].observed.subject
    entries, bands, truths = scatter(first, ax, adjust=False), [], []
    for number, (view, name) in enumerate(zip(views, names, strict=True)):
        (mean,), (lower,), (upper,) = predicted(view, "mean", level)
        if not np.isfinite(mean).any():
            (mean,), name = means_of(view, subject.solution), f"{name}, median"
        entries.append((line_of(view, ax, 0, mean, look := style.series(number)), name))
        if len(views) <= _MOST_BANDED and np.isfinite(lower).any():
            bands.append((band_of(view, ax, 0, lower, upper, 0.18, look["color"]), f"{percent(level)} for the mean"))
        truths += _true_curves(view, ax)
    held = {name: x for name, x in (first.held or {}).items() if all((view.held or {})[name] == x for view in views)}
    style.label(ax, ax.get_xlabel(), ax.get_ylabel(), note=replace(first, held=held).note + _AS_OBSERVED * bool(held))
    finish(first, ax, [*entries, *bands[:1], *truths])


def data_panel(view: View, candidates: Sequence[Candidate], ax: Axes) -> None:
    """Draw the data, and the mean of each candidate if there are any."""
    entries = scatter(view, ax, adjust=bool(candidates))
    for each in candidates:
        lines = [line_of(view, ax, k, y, each.style) for k, y in enumerate(means_of(view, each.solution, each.point))]
        entries.append((lines[0], each.name))
    finish(view, ax, entries)


def curve(
    subject: Subject,
    *,
    x: str | None = None,
    by: str | None = None,
    at: At = None,
    response: str | None = None,
    level: float = 0.95,
) -> Sheet:
    names, settings = zip(*settings_of(at)[1], strict=True)
    found = [views_of(subject, x, by, each, response, coloured=len(names) == 1) for each in settings]
    if len(names) == 1 or by is not None:
        # The colours are taken, so each setting has its own panel.
        return Sheet([partial(_curve_panel, view, level) for own in found for view in own])
    return Sheet([partial(_settings_panel, own, names, level) for own in zip(*found, strict=True)])
