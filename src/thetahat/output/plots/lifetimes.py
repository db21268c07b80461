"""Survival, hazard and probability paper: each group's own estimate, under the fit averaged over that group's rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.families.survival import FirstOf
from thetahat.inference.intervals.answer import answer
from thetahat.inference.intervals.interval import label
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.covariates import on_rows
from thetahat.inference.questions.fitted import Fitted, arguments_of, direction_of
from thetahat.model.observation import Observation
from thetahat.output.plots import empirical, style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import Covariate, covariates_of
from thetahat.output.plots.density import staircase, true_candidate
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.quantiles import PAPERS, Paper, laid_out_paper, thinned
from thetahat.output.plots.subject import Subject

_MOST_ROWS, _POINTS, _MOST_DRAWS = 40, 80, 400


@dataclass(frozen=True, eq=False)
class Group:
    """Some rows, and the line whose distribution they follow. `bounds` may censor the failures by other modes."""

    observed: Observed
    name: str
    rows: Array
    line: Observation
    bounds: tuple[Array, Array] | None = None

    @cached_property
    def steps(self) -> empirical.Steps:
        if self.bounds is None and self.rows.all():
            return self.observed.steps
        return self.observed.steps_of(self.rows, self.bounds)

    @cached_property
    def _fits(self) -> list[Fitted]:
        """The distributions of rows that are spread evenly over the group, from the shortest-lived to the longest."""
        subject = self.observed.subject
        model, rows = subject.model, np.flatnonzero(self.rows)
        whole = Fitted(model, self.line, model.values, direction_of(model, self.line))
        middle = np.full((1, 1, 1), self.observed.quantiles(0.5)[0])
        risks = np.broadcast_to(whole.tail(subject.solution.point, middle, True).ravel(), model.rows)[rows]
        order = np.argsort(risks)
        shares = self.observed.weights[rows[order]].cumsum()
        count = _MOST_ROWS if np.ptp(risks) else 1
        chosen = rows[order[np.searchsorted(shares, (np.arange(count) + 0.5) / count * shares[-1])]]
        return [replace(whole, covariates=on_rows(model.values, chosen[[i]])) for i in range(count)]

    def _cumulative_hazard(self, parameters: Array, x: Array) -> Array:
        logs = np.array([each.log_tail(parameters, x, True) for each in self._fits])
        highest = np.maximum(logs.max(0), -1e300)
        return np.asarray(-highest - np.log1p(np.expm1(logs - highest).mean(0)))

    def cdf_band(self, x: Array, level: float) -> Array:
        return np.asarray(-np.expm1(-self.band(self._cumulative_hazard, x, level)))

    def quantile(self, parameters: Array, p: Array) -> Array:
        """Return those of the middle row."""
        return self._fits[len(self._fits) // 2].quantile(parameters, p[None, None]).ravel()

    def hazard(self, parameters: Array, x: Array) -> Array:
        density = np.mean([each.density(parameters, x) for each in self._fits], 0)
        return np.asarray(density / np.mean([each.tail(parameters, x, True) for each in self._fits], 0))

    def band(self, function: Callable[[Array, Array], Array], x: Array, level: float) -> Array:
        """Return the function's estimate and the ends of its interval."""
        solution = self.observed.subject.solution
        uses = used_by(solution.model, arguments_of(self.line.population))
        quantity = Quantity(function, x[None, None], uses, (0, np.inf))
        if solution.draws is None:
            return answer(solution.model, [solution], quantity, level, "wald").figures[[0, 2, 3]]
        drawn = quantity(solution.some_points(_MOST_DRAWS).swapaxes(0, 1))[0]
        return np.vstack([drawn.mean(0), np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0)])


def _modes(observed: Observed) -> list[Group]:
    line, every = observed.observation, observed.weights > 0
    if not isinstance(law := line.law, FirstOf):
        return []
    causes, (lower, upper), found = observed.subject.model.column(law.cause)[0], observed.bounds, list[Group]()
    for number, each in enumerate(law.laws, 1):
        own = lower, np.where((causes == number) & (law.cause is not ZERO), upper, np.inf)
        found.append(
            Group(
                observed, law.names[number - 1] if law.names else f"mode {number}", every, replace(line, law=each), own
            )
        )
    return found


def groups_of(observed: Observed, by: str | None) -> tuple[list[Group], str]:
    """Return the groups and their covariate: by default the first with few values, or else the first, in thirds."""
    names, line, counted = covariates_of(observed), observed.observation, observed.weights > 0
    if by is not None and by not in names:
        raise ModelError(unknown("covariate", by, names))
    if observed.subject.is_sample or not names:
        return [Group(observed, "fitted", counted, line)], ""
    columns = [Covariate.of(observed, name) for name in ([by] if by else names)]
    own = next((each for each in columns if each.few is not None), columns[0])
    if own.few is not None:
        parts = {style.spelled(own.cell(value)): own.values == value for value in own.few}
    elif own.labels:
        return [Group(observed, "fitted", counted, line)], ""
    else:
        cuts = np.unique(np.quantile(own.values, np.linspace(0, 1, 4)))
        codes = np.searchsorted(cuts[1:-1], own.values)
        parts = {f"{cuts[i]:.4g} to {cuts[i + 1]:.4g}": codes == i for i in np.unique(codes)}
    return [Group(observed, name, rows & counted, line) for name, rows in parts.items()], own.name


def _finish(ax: Axes, groups: Sequence[Group], lines: list[object], by: str, y: str, note: str, place: str) -> None:
    observed = groups[0].observed
    style.label(ax, observed.name, y, note=note)
    style.legend(ax, list(zip(lines, [*(each.name for each in groups), "true"], strict=False)), place, by, backed=True)


def _curve(ax: Axes, x: Array, band: Array, number: int) -> object:
    look = style.series(number) | {"linestyle": "-"}
    shade: style.Look = style.BAND | {"color": look["color"], "alpha": 0.15}
    ax.fill_between(x, band[1], band[2], **shade)
    return style.line(ax, x, band[0], look)


def _bands_note(observed: Observed, level: float) -> str:
    return label(level, "wald" if observed.subject.solution.draws is None else "equal_tailed", " band")


def _times(observed: Observed) -> Array:
    least, most = np.min(observed.bounds[0], where=np.isfinite(observed.bounds[0]), initial=0), observed.values.max()
    return np.asarray(least + (most - least) * np.linspace(0.02, 1, _POINTS) ** 1.5)


def _survival(groups: Sequence[Group], by: str, level: float, ax: Axes) -> None:
    observed, lines = groups[0].observed, list[object]()
    x = _times(observed)
    for number, group in enumerate(groups):
        colour = style.series(number)["color"] if by else style.INK
        span = min(x[0], 0), observed.values[group.rows].max()
        staircase(ax, group.steps, span, falling=True, color=colour, linewidth=0.9)
        lines.append(_curve(ax, x, 1 - group.cdf_band(x, level), number))
    for each in true_candidate(observed.subject) if observed.subject.is_sample else ():
        lines.append(style.line(ax, x, 1 - each.cdf(x), each.style))
    ax.set(xlim=(min(x[0], 0), x[-1]), ylim=(0, 1.02))
    note = f"steps: {max(each.steps.name for each in groups) or 'data'}; {_bands_note(observed, level)}"
    _finish(ax, groups, lines, by, "share surviving", note, "best")


def _hazard(groups: Sequence[Group], by: str, level: float, ax: Axes) -> None:
    observed, lines, tops = groups[0].observed, list[object](), [0.0]
    x = _times(observed)
    for number, group in enumerate(groups):
        lines.append(_curve(ax, x, band := group.band(group.hazard, x, level), number))
        # The last few events fall among too few units to give a rate.
        times = (every := group.steps.positions()[0])[: math.ceil(0.95 * len(every))]
        edges = np.r_[min(x[0], 0), times[style.evenly(len(times), 1 + min(round(len(times) ** 0.4), 10))[1:]]]
        rates = -np.diff(np.log(np.maximum(1 - group.steps.cdf(edges), 1e-9))) / np.diff(edges)
        rates = np.where(group.steps.cdf(edges[1:]) < 1 - 1e-9, rates, np.nan)
        ax.hlines(rates, edges[:-1], edges[1:], style.series(number)["color"] if by else style.INK, linewidth=1)
        tops += [*rates, np.median(band[2]), np.quantile(band[0], 0.9)]
    ax.set(xlim=(min(x[0], 0), x[-1]), ylim=(0, 1.3 * np.nanmax(tops) or 1))
    _finish(ax, groups, lines, by, "hazard", f"bars: the data's rates; {_bands_note(observed, level)}", "best")


def _paper(groups: Sequence[Group], by: str, paper: Paper | None, level: float, ax: Axes) -> None:
    observed, points, lines = groups[0].observed, [each.steps.positions() for each in groups], list[object]()
    subject, (values, shares) = observed.subject, np.hstack(points)
    if not values.size:
        raise NotApplicableError("the data are too heavily censored to give any plotting position")
    straight = groups[1] if groups[1:] and not by else groups[0]
    paper, x = laid_out_paper(ax, observed, values, shares, partial(straight.quantile, subject.solution.point), paper)
    for number, (group, (own, p)) in enumerate(zip(groups, points, strict=True)):
        colour = style.series(number)["color"] if groups[1:] and (by or number) else style.INK
        if by or number or all(not len(x) for x, _ in points[1:]):
            style.dots(ax, own[thinned(p)], paper.height(p[thinned(p)]), color=colour)
        with np.errstate(all="ignore"):
            lines.append(_curve(ax, x, paper.height(group.cdf_band(x, level).clip(1e-300, 1 - 1e-16)), number))
    for each in true_candidate(subject) if subject.is_sample else ():
        lines.append(style.line(ax, x, paper.height(each.cdf(x).clip(1e-300, 1 - 1e-16)), each.style))
    note = f"{paper.title} paper; {_bands_note(observed, level)}"
    _finish(ax, groups, lines, by, "cumulative probability", note, "best")


def survival(subject: Subject, *, by: str | None = None, level: float = 0.95) -> Sheet:
    return Sheet([partial(_survival, *groups_of(Observed.only(subject), by), level)])


def hazard(subject: Subject, *, by: str | None = None, level: float = 0.95) -> Sheet:
    return Sheet([partial(_hazard, *groups_of(Observed.only(subject), by), level)])


def probability(subject: Subject, *, paper: str | None = None, by: str | None = None, level: float = 0.95) -> Sheet:
    if paper is not None and paper not in PAPERS:
        raise ModelError(unknown("paper", paper, PAPERS))
    groups, name = groups_of(observed := Observed.only(subject), by)
    if not name and (modes := _modes(observed)):
        groups = [replace(groups[0], name="any mode"), *modes]
    return Sheet([partial(_paper, groups, name, PAPERS.get(paper or ""), level)])
