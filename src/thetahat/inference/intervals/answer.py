"""The estimate, standard error and interval of a quantity, by any kind, for one series or a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.bootstrap import replicates
from thetahat.inference.intervals.interval import KINDS
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.intervals.satterthwaite import Satterthwaite
from thetahat.inference.intervals.squares import as_maximum, form_of, is_residual_sd
from thetahat.inference.solution import Solution
from thetahat.messages import as_precise, message
from thetahat.model.bound import Model

POSTERIOR_KINDS = ("equal_tailed", "hdi")
_INTEGRATED = "The profile integrates out the {}, so whatever depends on one has a Wald interval."
_MANY_LEVELS = "A large factor is maximised out of the profile, so whatever depends on a level has a Wald interval."
_RESTRICTED = (
    "Only the variances have profile intervals. Coefficients have t intervals, on Satterthwaite's degrees of freedom."
)
_NEW_LEVEL = "A level that the fit never saw is drawn from the population of such levels; the estimate is their mean."
_POLE = "An end is infinite, and large values of the other sign fit the data too, as when a divisor may well be zero."
_UNDEFINED = "This mean is undefined wherever NaN is shown, as a Cauchy's is: its integral has no value, finite or not."
_DISCRETE = "Whatever depends on a discrete unknown has the quantiles of its distribution given the data."
_MOST_NAMED = 6
_DOUBTFUL = (
    "The profile could not be followed to every end. Such an end is the furthest point reached, or Wald's if that is "
    "further, and may fall short; check it with a bootstrap interval or with mcmc."
)
_NO_PROFILE = "The profile could not be followed, so Wald's interval stands in; check it with a bootstrap or with mcmc."
_SLOW = message("Profile intervals are slow to find for this fit, and may differ; ask with {kind}.", kind="profile")


@dataclass(frozen=True)
class Answer:
    """Estimates with their errors and intervals, as arrays of shape (series, elements).

    `by_wald` marks the elements that a profile could not reach. `about` lists the series that a note concerns, for the
    notes that do not concern them all.
    """

    estimate: Array
    se: Array
    lower: Array
    upper: Array
    kind: str
    notes: tuple[str, ...] = ()
    by_wald: Array | None = None
    about: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @property
    def figures(self) -> Array:
        """The `FIGURES` of a single series, as rows."""
        return np.concatenate([self.estimate, self.se, self.lower, self.upper])

    @property
    def kinds(self) -> list[str]:
        """The kind of each element's interval, in a single series."""
        marks = [False] * self.estimate.shape[1] if self.by_wald is None else self.by_wald[0].tolist()
        return ["wald" if mark else self.kind for mark in marks]

    def noting(self, about: Mapping[str, Sequence[int]]) -> Answer:
        about = {note: series for note, series in about.items() if len(series)}
        return replace(self, notes=(*self.notes, *about), about={**self.about, **about}) if about else self


def choose_kind(solution: Solution, kind: str | None) -> str:
    estimator = solution.estimator
    if solution.has_sandwich:
        if kind not in (None, "wald"):
            raise ModelError(message("robust standard errors go with {kind}, not {}", repr(kind), kind="wald"))
        return "wald"
    if kind is None:
        if solution.draws is not None:
            return "equal_tailed"
        if solution.estimate.covariance is None:
            return "bootstrap"
        return "wald" if estimator.interval == "profile" and not _has_profile(solution) else estimator.interval
    kind = kind.replace("-", "_")
    if kind not in KINDS:
        raise ModelError(unknown("kind of interval:", kind, KINDS))
    if solution.draws is not None and kind not in (*POSTERIOR_KINDS, "wald"):
        raise NotApplicableError(
            message('a posterior has no {} interval; use {kind} or "hdi"', kind, kind="equal_tailed")
        )
    if solution.draws is None and kind in POSTERIOR_KINDS:
        raise NotApplicableError(message("{kind} needs a posterior; fit with {method}", kind=kind, method="mcmc"))
    if kind == "profile" and not _has_profile(solution):
        advice = message('use {kind} or "wald", or {method}', kind="bootstrap", method="mle")
        raise NotApplicableError(f"{estimator.name} has no likelihood to profile; " + advice)
    return kind


def _has_profile(solution: Solution) -> bool:
    has_free = not all(each.is_discrete or each.latent for each in solution.model.spec.parameters)
    return has_free and bool(solution.estimator.target or form_of(solution))


def quick_kind(solution: Solution, count: int) -> str:
    """The default kind for so many intervals, or Wald's where their profiles would keep a reader waiting."""
    if (kind := choose_kind(solution, None)) != "profile":
        return kind
    from thetahat.inference.intervals.profile import is_quick

    return kind if is_quick(solution, count) else "wald"


def degrees_of_freedom(solution: Solution, quantity: Quantity | None) -> Array | float | None:
    """Return those of Student's t for the whole fit or for each element, or None where the normal serves."""
    found = quantity and Satterthwaite.of(solution)
    return found.of_quantity(solution, quantity) if found and quantity else solution.estimate.df


def critical_value(solution: Solution, level: float, quantity: Quantity | None = None) -> Any:
    df, tail = degrees_of_freedom(solution, quantity), (1 - level) / 2
    return -(special.ndtri(tail) if df is None else special.stdtrit(df, tail))


def _order_statistics(ordered: Array, shares: Array | float) -> Array:
    """Quantiles of columns that are sorted, each at its own share. Infinite values stay infinite, and NaN spreads."""
    position = np.clip(np.nan_to_num(shares * (len(ordered) + 1) - 1), 0, len(ordered) - 1) + np.zeros(ordered.shape[1])
    columns = np.arange(ordered.shape[1])
    low, high = ordered[np.floor(position).astype(int), columns], ordered[np.ceil(position).astype(int), columns]
    with np.errstate(all="ignore"):
        between = np.where(np.isinf(low), low, low + position % 1 * (high - low))
    return np.where(np.isnan(ordered[-1]), np.nan, np.where(low == high, low, between))


def sample_ends(values: Array, level: float, kind: str = "equal_tailed") -> tuple[Array, Array]:
    """The equal-tailed or the shortest interval of each column of draws."""
    ordered = np.sort(values.T).T
    if kind != "hdi":
        return _order_statistics(ordered, (1 - level) / 2), _order_statistics(ordered, (1 + level) / 2)
    inside, columns = min(int(level * len(ordered)), len(ordered) - 1), np.arange(ordered.shape[1])
    with np.errstate(all="ignore"):
        first = np.fmin(ordered[inside:] - ordered[: len(ordered) - inside], np.inf).argmin(0)
    blank = np.where(np.isnan(ordered[-1]), np.nan, 0)
    return ordered[first, columns] + blank, ordered[first + inside, columns] + blank


def _bootstrap_ends(values: Array, estimate: Array, level: float) -> tuple[Array, Array]:
    """Return the bias-corrected percentile interval (Efron 1981), which no rising transform of the quantity alters."""
    below = ((values < estimate).sum(0) + (values <= estimate).sum(0) + 1) / (2 * len(values) + 2)
    # Refits that tie with an infinite estimate say nothing about its bias.
    bias = np.where(np.isinf(estimate), 0, special.ndtri(below))
    z, ordered = special.ndtri((1 + level) / 2), np.sort(values.T).T
    lower, upper = (_order_statistics(ordered, special.ndtr(2 * bias + reach)) for reach in (-z, z))
    return lower, upper


def _from_points(
    solution: Solution, values: Array, centre: Array | None, quantity: Quantity, level: float, kind: str
) -> Array:
    """Return an estimate, its error and ends, from the quantity at each refit, or with no `centre` at each draw."""
    finished = quantity.finish(values)
    se = uncertainty.spread_of(finished)
    with np.errstate(all="ignore"):
        estimate = finished.mean(0) if centre is None else quantity.finish(centre)
        centre = values.mean(0) if centre is None else centre
    if kind == "wald":
        reach = critical_value(solution, level) * uncertainty.spread_of(values)
        ends = [end[0, 0] for end in uncertainty.wald_ends(centre[None, None], reach, quantity.range)]
        if (infinite := np.isinf(values).any(0)).any():
            # Infinite values have no spread to measure, but their share still places the ends.
            ends = list(np.where(infinite, sample_ends(values, level), ends))
    else:
        ends = list(_bootstrap_ends(values, centre, level) if kind == "bootstrap" else sample_ends(values, level, kind))
    return np.array([estimate, se, *map(quantity.finish, ends)])


def over_population(
    solution: Solution,
    draws: Array,
    quantity: Quantity,
    level: float,
    kind: str | None,
    notes: tuple[str, ...] = (_NEW_LEVEL,),
) -> Answer:
    """Answer for a level that the fit never saw, from draws that include its group effects."""
    if (kind := (kind or "equal_tailed").replace("-", "_")) not in POSTERIOR_KINDS:
        raise NotApplicableError(
            message("a new level has an interval from draws; use the default, or {kind}", kind="hdi")
        )
    found = _from_points(solution, quantity(draws)[0], None, quantity, level, kind)
    estimate, se, lower, upper = found[:, None]
    return Answer(estimate, se, lower, upper, kind, notes)


def _by_points(solutions: Sequence[Solution], quantity: Quantity, centre: Array, level: float, kind: str) -> Answer:
    rows: list[Array] = []
    notes: list[str] = []
    for i, solution in enumerate(solutions):
        points, own = solution.draws, None
        if points is None:
            points, own = replicates(solution).points[None], centre[i]
            notes += replicates(solution).notes
        points = quantity.rate.beside(points, solution, i) if quantity.rate else points
        rows.append(_from_points(solution, quantity(points, np.array([i]))[0], own, quantity, level, kind))
        rows[-1][1:, uncertainty.touches(quantity, uncertainty.at_limit(solution)[None])[0]] = np.nan
    estimate, se, lower, upper = np.stack(rows, axis=1)
    return Answer(estimate, se, lower, upper, kind, tuple(dict.fromkeys(notes)))


def _by_wald(solutions: Sequence[Solution], quantity: Quantity, points: Array, centre: Array, level: float) -> Answer:
    se = uncertainty.wald_errors(quantity, points, list(map(uncertainty.covariance, solutions)))
    reach = np.array([np.atleast_1d(critical_value(each, level, quantity)) for each in solutions]) * se
    lower, upper = (end[:, 0] for end in uncertainty.wald_ends(centre[:, None], reach[:, None], quantity.range))
    if np.any(is_sd := is_residual_sd(solutions[0], quantity.places)):
        df, tail = np.array([[each.estimate.df or np.nan] for each in solutions]), (1 - level) / 2
        exact = [centre * np.sqrt(df / special.chdtri(df, p)) for p in (tail, 1 - tail)]
        lower, upper = np.where(is_sd & (df > 0), exact, (lower, upper))
    return Answer(centre, np.where(np.isinf(centre) & quantity.may_diverge, np.inf, se), lower, upper, "wald")


def answer(
    model: Model, solutions: Sequence[Solution], quantity: Quantity, level: float, kind: str | None, quick: bool = False
) -> Answer:
    """Estimate a quantity, with its interval, in each series of `model`. A `quick` answer skips slow searches."""
    first = solutions[0]
    is_default, kind = kind is None, choose_kind(first, kind)
    kind = "wald" if is_default and kind == "profile" and quantity.is_costly else kind
    points = np.array([each.estimate.point for each in solutions])[:, None]
    centre, at_limit = quantity(points)[:, 0], any(each.estimate.limits for each in solutions)
    if quantity.at_limits and at_limit:
        exact = quantity(np.array([uncertainty.with_limits(each) for each in solutions])[:, None])[:, 0]
        centre = np.where(np.isnan(exact), centre, exact)
    if kind == "bootstrap" or first.estimate.covariance is None or first.draws is not None:
        found = _by_points(solutions, quantity, centre, level, kind)
    else:
        found = _by_wald(solutions, quantity, points, centre, level)
        if kind == "profile":
            found = _profiled(model, solutions, quantity, level, found, quick)
        elif quantity.may_diverge:
            edges = [
                uncertainty.wald_extremes(each, quantity.look_ups, critical_value(each, level)) for each in solutions
            ]
            lower, upper = uncertainty.with_divergence(
                centre, found.lower, found.upper, quantity(np.concatenate(edges))
            )
            found = replace(found, lower=lower, upper=upper)
        found = _with_discrete(found, solutions, quantity, level) if model.spec.discrete else found
        estimate, lower, upper = map(quantity.finish, (found.estimate, found.lower, found.upper))
        found = replace(found, estimate=estimate, lower=lower, upper=upper)
    if quantity.may_diverge:
        undefined = np.isnan(found.estimate) | (np.isnan(found.lower) & (not at_limit))
        found = found.noting({_UNDEFINED: np.flatnonzero(undefined.any(1)).tolist()})
    is_flagged = at_limit and any(each.estimate.status == "boundary" for each in solutions)
    if is_flagged and found.kind != "profile" and first.estimator.target and np.isnan(found.se).any():
        return replace(found, notes=(*found.notes, "What rests on a limit has only a profile interval."))
    return found


def _with_discrete(found: Answer, solutions: Sequence[Solution], quantity: Quantity, level: float) -> Answer:
    """Give whatever depends on a discrete unknown the quantiles of its draws, which may be far from normal."""
    from thetahat.inference.discrete import with_values_drawn

    model = solutions[0].model
    summed = np.isin(np.arange(model.dimension), model.places_of(each.symbol for each in model.spec.discrete))
    if not (own := uncertainty.touches(quantity, summed[None])[0]).any():
        return found
    drawn = (np.asarray(with_values_drawn(each).draws) for each in solutions)
    draws = (quantity(x, np.array([i]))[0] for i, x in enumerate(drawn))
    ends = np.stack([np.quantile(x, [(1 - level) / 2, (1 + level) / 2], 0, method="inverted_cdf") for x in draws], 1)
    lower, upper = np.where(own, ends, (found.lower, found.upper))
    notes = tuple(dict.fromkeys((*found.notes, _DISCRETE)))
    return replace(
        found, lower=lower, upper=upper, notes=notes, by_wald=None if found.by_wald is None else found.by_wald & ~own
    )


def _profiled(
    model: Model, solutions: Sequence[Solution], quantity: Quantity, level: float, wald: Answer, quick: bool
) -> Answer:
    from thetahat.inference.intervals.profile import profile

    found = profile(model, list(map(as_maximum, solutions)), quantity, wald.estimate, level, quick)
    integrated = _INTEGRATED.format(model.structure.effect_kinds) if model.structure.effects else _MANY_LEVELS
    integrated = _DISCRETE if model.spec.discrete else integrated
    integrated = _RESTRICTED if Satterthwaite.of(solutions[0]) else integrated
    ends, by_wald = found.ends, found.outside | np.isnan(found.ends).all(2)
    kind = "wald" if by_wald.all() and found.outside.any() | found.doubtful.any() else "profile"
    doubt = _DOUBTFUL if kind == "profile" else _SLOW if quick else _NO_PROFILE
    marked = (integrated, found.outside[:, :, None]), (doubt, found.doubtful), (_POLE, found.poles)
    about = {note: np.flatnonzero(marks.any((1, 2))).tolist() for note, marks in marked}
    for i, gaps in groupby(found.gaps, itemgetter(0)):
        about.setdefault(_gaps_note(model, quantity, [gap[1:] for gap in gaps]), []).append(i)
    # The fit of a differential equation has named its equivalent optimum already.
    for i, point in () if model.spec.series_columns.time else found.equivalents.items():
        about.setdefault(_equivalent_note(solutions[i], point), []).append(i)
    is_exact = np.reshape(is_residual_sd(solutions[0], quantity.places), (-1, 1))
    ends = np.where(is_exact, np.dstack([wald.lower, wald.upper]), ends)
    doubtful = found.doubtful | by_wald[:, :, None]
    lower = np.where(doubtful[:, :, 0], np.fmin(wald.lower, ends[:, :, 0]), ends[:, :, 0])
    upper = np.where(doubtful[:, :, 1], np.fmax(wald.upper, ends[:, :, 1]), ends[:, :, 1])
    return Answer(wald.estimate, wald.se, lower, upper, kind, by_wald=by_wald & ~np.isnan(wald.estimate)).noting(about)


def _gaps_note(model: Model, quantity: Quantity, gaps: list[tuple[int, float, float]]) -> str:
    stretches = []
    for k, *ends in gaps:
        first, last = quantity.finish(np.array(ends))
        name = quantity.name if quantity.places is None else model.names[quantity.places[k]]
        row = f" in row {k + 1}" if quantity.size > 1 and quantity.places is None else ""
        stretches.append(f"{name} from {first:.4g} to {last:.4g}{row}".lstrip())
    listed = listing(stretches, most=_MOST_NAMED)
    return f"Another optimum fits nearly as well. The interval spans both, and has gaps that do not fit: {listed}."


def _equivalent_note(solution: Solution, point: Array) -> str:
    se, names = np.sqrt(uncertainty.covariance(solution).diagonal()), solution.model.names
    moved = np.flatnonzero(np.abs(point - solution.estimate.point) > se)
    values = listing((f"{names[i]} = {as_precise(point[i], se[i])}" for i in moved), most=_MOST_NAMED)
    return f"The very same fit has {values}, which the interval leaves out. Choose between them with a 'require' line."
