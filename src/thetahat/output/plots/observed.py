"""A response as it was observed, in its column's units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, Expr
from thetahat.arrays import Array
from thetahat.families.wrappers import Truncated
from thetahat.inference.prediction.new_levels import groupings, new_codes
from thetahat.inference.prediction.population import Population, knowing, with_absent_groups
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import on_rows, read_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted, arguments_of, cdf, direction_of
from thetahat.inference.questions.lines import choose_line, line_names, shares_a_column
from thetahat.inference.questions.queries import expectation_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Codes
from thetahat.model.observation import Observation
from thetahat.output.plots import empirical
from thetahat.output.plots.empirical import followed
from thetahat.output.plots.subject import Subject, name_of
from thetahat.tables import Table


def centre(
    model: Model, observation: Observation, covariates: dict[Expr, Array], point: Array, over: Sequence[Codes] = ()
) -> Array:
    """The mean in each row of the covariates, averaged `over` some groupings, or the median if some have no mean."""
    law = Fitted(model, observation, covariates, direction_of(model, observation))
    with np.errstate(invalid="ignore"):
        law = Population.over(list(over), law, point) if over else law
    if over or law.law.has_tails or law.direction or not law.law.moments():
        found = expectation_of(law, X)(point)
    else:
        # With no tails to integrate between, a row that the formula cannot reach is left out.
        found = evaluate(law.law.moments()[0], law.values(point))
    if (np.isinf(found).any() or not np.isfinite(found).any()) and np.isfinite(point).all() and law.law.has_tails:
        found = law.quantile(point, np.full((1, 1, 1), 0.5))
    return np.broadcast_to(found, (1, 1, law.rows))[0, 0]


def unknown_groups(model: Model, table: Table | None) -> list[Codes]:
    """Return the groupings whose levels these new rows leave out, or give a new label."""
    if table is None:
        return []
    codes = new_codes(model, with_absent_groups(model, table)[0])
    return [each for each in groupings(model) if each.axis in codes and codes[each.axis].max() >= 0]


def centre_of_new(model: Model, observation: Observation, table: Table, point: Array) -> Array:
    """Return the centre of each new row, which is the population's where its group is unknown."""
    over, table = unknown_groups(model, table), with_absent_groups(model, table)[0]
    covariates = read_rows(knowing(model, table, over), arguments_of(observation.population), table)
    return centre(model, observation, covariates, point, over)


def _is_skewed(values: Array, reached: Array) -> bool:
    low, middle, high = values[np.searchsorted(reached, [0.01, 0.5, 0.99]).clip(max=len(values) - 1)]
    return bool(values[0] > 0 and high - middle > 20 * (middle - low) and (middle > low or high > 20 * low))


@dataclass(frozen=True, eq=False)
class Observed:
    subject: Subject
    observation: Observation

    @classmethod
    def only(cls, subject: Subject) -> Observed:
        return cls(subject, subject.model.spec.observations[0])

    @classmethod
    def each(cls, subject: Subject, response: str | None) -> list[Observed]:
        """Every response, or the named one."""
        lines = subject.model.spec.observations
        return [cls(subject, x) for x in (lines if response is None else [choose_line(lines, response)])]

    @property
    def name(self) -> str:
        lines = self.subject.model.spec.observations
        return (
            line_names(lines)[self.place] if shares_a_column(lines) else name_of(self.subject.model, self.observation)
        )

    @property
    def place(self) -> int:
        """Its position among the model's lines about the data."""
        return self.subject.model.spec.observations.index(self.observation)

    @cached_property
    def weights(self) -> Array:
        """How often each row counts: not at all where its cell is blank, or it is only conditioned on."""
        return self.subject.weights * self.subject.model.column(self.observation.seen)[0]

    @property
    def discrete(self) -> bool:
        return self.observation.law.discrete

    @property
    def is_binary(self) -> bool:
        return self.discrete and self.range == (0, 1)

    def in_units(self, values: Array) -> Array:
        """Undo any transform of the left side."""
        return self._fitted.in_column(values)

    @cached_property
    def _fitted(self) -> Fitted:
        model = self.subject.model
        return Fitted(model, self.observation, model.values, direction_of(model, self.observation))

    def known(self, role: str) -> Expr | None:
        """The argument with this role, if the data give it row by row: error bars, or numbers of trials."""
        slots = self.observation.law.slots()
        return next((x for argument, x in slots if argument.role == role and x.axis and not x.varying), None)

    def per_trial(self, values: Array, rows: Array) -> tuple[Array, str]:
        """Return values of these rows, as shares if the rows have numbers of trials, and what they are called."""
        if (trials := self.known("known")) is None:
            return values, self.name
        with np.errstate(all="ignore"):
            return values / self.subject.model.column(trials)[0, rows], f"{self.name} per trial"

    @property
    def error_bars(self) -> Array | None:
        """Known errors, where they are in the units of the plot."""
        scale, law = self.known("scale"), self.observation.law
        if scale is None or self._fitted.direction or law.support()[0] is not MINUS_INFINITY:
            return None
        return self.subject.model.column(scale)[0]

    def centres(self, rows: Array, over: Sequence[Codes] = ()) -> Array:
        """The fitted mean of these rows, averaged `over` some groupings."""
        model, point = self.subject.model, self.subject.solution.point
        if rows_stand_alone(self._fitted.arguments):
            return centre(model, self.observation, on_rows(model.values, rows), point, over)
        return centre(model, self.observation, model.values, point, over)[rows]

    def _ends(self, lower: Expr, upper: Expr) -> tuple[Array, Array]:
        low, high = (self.subject.model.column(end)[0] for end in (lower, upper))
        open_below, open_above = ~np.isfinite(low), ~np.isfinite(high)
        low, high = self.in_units(low), self.in_units(high)
        if self._fitted.direction < 0:
            low, high, open_below, open_above = high, low, open_above, open_below
        return np.where(open_below, -np.inf, low), np.where(open_above, np.inf, high)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The two ends of each row: equal for an exact value, and infinite at an open end."""
        response = self.observation.response
        if response.past and response.leaf and self._fitted.direction:
            return (own := self.subject.model.column(response.leaf)[0]), own
        return self._ends(response.lower, response.upper)

    @cached_property
    def exact(self) -> Array:
        return self.bounds[0] == self.bounds[1]

    @property
    def is_complete(self) -> bool:
        """Whether the rows are exact values from the whole population."""
        return self.observation.law is self.observation.population and bool(self.exact.all())

    @cached_property
    def values(self) -> Array:
        """One number for each row: a censored one stands at the middle of its interval, or at its one end."""
        lower, upper = self.bounds
        if self.exact.all():
            return lower
        return np.where(np.isinf(lower), upper, lower) / 2 + np.where(np.isinf(upper), lower, upper) / 2

    @cached_property
    def steps(self) -> empirical.Steps:
        """The data's own estimate of the population's distribution.

        Truncated data say nothing of what no row could have shown, so the fit supplies that probability.
        """
        if self.windows is None:
            return self.steps_of(True)
        below, through = self.reach(self.subject.solution, self.subject.solution.point)
        return self.steps_of(True).within(below, through - below)

    def steps_of(
        self, rows: Array | bool, bounds: tuple[Array, Array] | None = None, start: float | None = None
    ) -> empirical.Steps:
        """Return the estimate from the marked rows alone, which may be given other `bounds`.

        That of truncated rows is conditional on their `stretch`, or on the part of it from a later `start`.
        """
        (lower, upper), weights = bounds or self.bounds, self.weights * rows
        if self.discrete and self.observation.response.event is None:
            lower = np.where(self.exact, lower, lower - 0.5)
        if self.windows is None:
            return empirical.estimate(lower, upper, weights)
        (first, last), (earliest, end) = self.windows, followed(self.windows[0], self.values, weights)
        start = earliest if start is None else start
        weights = weights * (self.values >= start) * (first <= end)
        lower = np.maximum(lower, start - 0.5 * self.discrete * (lower < upper))
        return empirical.estimate(lower, upper, weights, first.clip(start), None if np.isinf(last).all() else last)

    @cached_property
    def windows(self) -> tuple[Array, Array] | None:
        """The values between which each row could be seen, if columns truncate the rows."""
        law = self.observation.law
        if not isinstance(law, Truncated) or law is self.observation.population:
            return None
        first, last = self._ends(*(end if end.axis else INFINITY for end in (law.lower, law.upper)))
        # Among rounded times, those who enter are not at risk of that moment's events, unless some row shows one.
        is_open = not self.discrete and not (self.exact & (self.values == first)).any()
        return np.where(is_open & np.isfinite(first), np.nextafter(first, np.inf), first), last

    def stretch(self, rows: Array | bool = True) -> Array:
        """Return the least and the greatest value of which the marked rows can tell."""
        if self.windows is None:
            return np.array([-np.inf, np.inf])
        (first, last), weights = self.windows, self.weights * rows
        return np.array([followed(first, self.values, weights)[0], last[weights > 0].max()])

    def reach(self, solution: Solution, point: Array) -> Array:
        """A fit's distribution function at the ends of the data's `stretch`."""
        if self.windows is None or not self.subject.is_sample:
            return np.array([0.0, 1.0])
        ends = self.stretch() - [0.5 * self.discrete, 0]
        return np.where(np.isinf(ends), [0, 1], cdf(solution, point, ends)[0])

    @cached_property
    def supplied(self) -> str:
        """What truncation hides, in the words of a note."""
        below, through = self.reach(self.subject.solution, self.subject.solution.point)
        hidden = zip(("below", "above"), self.stretch(), (below, 1 - through), strict=True)
        parts = [f"{side} {end:.4g}" for side, end, share in hidden if share > 1e-9]
        return f"the fit supplies the share {' and '.join(parts)}" * bool(parts)

    @cached_property
    def ranked(self) -> tuple[Array, Array]:
        """Finite values that stand for the data, in rising order, and the share of them up to each."""
        if not self.steps.name:
            return self.steps.right, self.steps.reached
        ends, weights = np.concatenate(self.bounds), np.tile(self.weights, 2)

        def ranks(known: Array) -> tuple[Array, Array]:
            steps = empirical.estimate(ends[known], ends[known], weights[known])
            return steps.right, steps.reached

        # On a log scale, an interval from zero is open below.
        on_log_scale = np.isfinite(ends) & ((ends != 0) | np.tile(self.exact, 2))
        if weights @ on_log_scale and not self.discrete and _is_skewed(*(found := ranks(on_log_scale))):
            return found
        return ranks(np.isfinite(ends))

    def quantiles(self, *shares: float) -> Array:
        values, reached = self.ranked
        return values[np.minimum(np.searchsorted(reached, shares), len(values) - 1)]

    @property
    def range(self) -> tuple[float, float]:
        return self.ranked[0][0], self.ranked[0][-1]

    @cached_property
    def usual_range(self) -> tuple[float, float]:
        """The range of the data, without outliers that would squeeze the rest into a corner."""
        (least, most), values = self.range, self.ranked[0]
        low, high = self.quantiles(0.1, 0.9)
        reach = 3 * (high - low) or np.inf
        near = values[(values >= low - reach) & (values <= high + reach)]
        return (least, most) if most - least <= 1.5 * np.ptp(near) else (near[0], near[-1])

    @cached_property
    def spans_decades(self) -> bool:
        """Whether the data are positive and so skewed that only a log scale shows them."""
        return not self.discrete and _is_skewed(*self.ranked)

    @property
    def label(self) -> str:
        return f"data ({self.steps.name})" if self.steps.name else "data"
