"""Groups of lives: what each one's rows say by themselves, and the fit averaged over those rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.families.survival import FirstOf
from thetahat.inference.intervals.answer import answer
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.covariates import on_rows
from thetahat.inference.questions.fitted import Fitted, arguments_of, direction_of
from thetahat.model.observation import Observation
from thetahat.output.plots import empirical, style
from thetahat.output.plots.covariates import Covariate, covariates_of
from thetahat.output.plots.observed import Observed

_MOST_ROWS, _MOST_DRAWS, _MOST_WINDOWS, _ROUNDS = 40, 400, 400, 20


@dataclass(frozen=True, eq=False)
class Group:
    """Some rows, and the line whose distribution they follow. `bounds` may censor the failures by other modes.

    Its steps and its fit are both conditional on outliving `given`.
    """

    observed: Observed
    name: str
    rows: Array
    line: Observation
    bounds: tuple[Array, Array] | None = None
    given: float = -np.inf

    @cached_property
    def stretch(self) -> Array:
        return self.observed.stretch(self.rows).clip(self.given)

    @cached_property
    def hidden(self) -> Array:
        """The fitted shares before and after the stretch of which its rows can tell."""
        hazards = self._cumulative_hazard(self.observed.subject.solution.point, self.stretch[None, None]).ravel()
        return np.where(np.isfinite(self.stretch), [-np.expm1(-hazards[0]), np.exp(-hazards[1])], 0)

    @cached_property
    def steps(self) -> empirical.Steps:
        own = self.observed.steps_of(self.rows, self.bounds, self.stretch[0])
        return own.within(self.hidden[0], 1 - self.hidden.sum())

    @cached_property
    def origin(self) -> float:
        """Where its lives begin: at the end of the support, or else at zero or the least value."""
        point = self.observed.subject.solution.point
        least = np.min([each.quantile(point, np.zeros((1, 1, 1))) for each in (self._fits[0], self._fits[-1])])
        return float(least if np.isfinite(least) else min(self.observed.range[0], 0))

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

    @cached_property
    def _shares(self) -> Array:
        """What each of those rows stands for. The less likely truncation was to show one, the more it counts."""
        if self.observed.windows is None or len(self._fits) == 1:
            return np.ones(len(self._fits))
        ends = np.array(self.observed.windows)[:, self.rows]
        ends = ends[:, ends[0].argsort()[style.evenly(ends.shape[1], _MOST_WINDOWS)]]
        point = self.observed.subject.solution.point
        tails = np.array([each.tail(point, ends.reshape(1, 1, -1), True).reshape(2, -1) for each in self._fits])
        seen = -np.diff(np.where(np.isfinite(ends), tails, [[1], [0]]), axis=1)[:, 0] + 1e-100
        # The windows were selected too, so each side is weighed by the other in turn.
        shares = np.ones(len(seen))
        for _ in range(_ROUNDS):
            shares = 1 / (seen @ (1 / (shares @ seen)))
        return shares

    def _cumulative_hazard(self, parameters: Array, x: Array) -> Array:
        def total(x: Array) -> Array:
            logs = np.array([each.log_tail(parameters, x, True) for each in self._fits])
            highest = np.maximum(logs.max(0), -1e300)
            with np.errstate(divide="ignore"):
                return np.asarray(-highest - np.log1p(np.average(np.expm1(logs - highest), 0, self._shares).clip(-1)))

        return total(x) - total(np.full((1, 1, 1), self.given)) if self.given > -np.inf else total(x)

    def cdf_band(self, x: Array, level: float) -> Array:
        return np.asarray(-np.expm1(-self.band(self._cumulative_hazard, x, level)))

    def quantile(self, parameters: Array, p: Array) -> Array:
        """Return those of the middle row."""
        return self._fits[len(self._fits) // 2].quantile(parameters, p[None, None]).ravel()

    def hazard(self, parameters: Array, x: Array) -> Array:
        density = np.average([each.density(parameters, x) for each in self._fits], 0, self._shares)
        tail = np.average([each.tail(parameters, x, True) for each in self._fits], 0, self._shares)
        return np.asarray(density / tail)

    def rates(self) -> tuple[Array, Array]:
        """Return the edges of spans with equally many events, and the data's rate in each."""
        observed, (lower, upper) = self.observed, (each[self.rows] for each in self.observed.bounds)
        first, last = (each[self.rows] for each in observed.windows) if observed.windows else (lower * np.nan, np.inf)
        entries, failed = np.fmax(first, self.origin), lower == upper
        is_timed = np.isinf(last).all() and (failed | np.isposinf(upper)).all()
        # The last few events fall among too few units for a rate from the steps.
        times = np.unique(lower[failed]) if is_timed else self.steps.positions()[0]
        times = times[: math.ceil(0.95 * len(times))]
        cuts = times[style.evenly(len(times) + 1, 1 + min(round(len(times) ** 0.4), 10))[1:] - 1]
        if is_timed:
            edges = np.unique(np.r_[entries.min(), cuts, lower.max()])
            return edges, empirical.rates(entries, lower, failed, observed.weights[self.rows], edges)
        # With no times at risk to add up, the rate is the fall in the logarithm of Turnbull's estimate.
        edges = np.unique(np.r_[max(self.origin, self.stretch[0]), cuts])
        left = 1 - self.steps.cdf(edges)
        return edges, -np.diff(np.log(np.where(left > 1e-9, left, np.nan))) / np.diff(edges)

    def band(self, function: Callable[[Array, Array], Array], x: Array, level: float) -> Array:
        """Return the function's estimate and the ends of its interval."""
        solution = self.observed.subject.solution
        uses = used_by(solution.model, arguments_of(self.line.population))
        quantity = Quantity(function, x[None, None], uses, (0, np.inf))
        if solution.draws is None:
            return answer(solution.model, [solution], quantity, level, "wald").figures[[0, 2, 3]]
        drawn = quantity(solution.some_points(_MOST_DRAWS).swapaxes(0, 1))[0]
        return np.vstack([drawn.mean(0), np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0)])


def modes_of(observed: Observed) -> list[Group]:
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
