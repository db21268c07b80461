"""Answers averaged over the candidates of a ranking, with intervals that hold the doubt about which is right.

Each end is where the candidates' tail areas, averaged by their weights, leave out the wanted share (Turek and Fletcher
2012). A candidate's tail areas are read from its own intervals at several levels, so profiles keep their skew.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import ModelError, listing
from thetahat.inference.intervals.answer import Answer
from thetahat.inference.intervals.interval import FIGURES, Interval, Intervals, figures_of
from thetahat.inference.questions.fitted import choose_response, direction_of
from thetahat.inference.questions.queries import ask, posed
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution

_NEGLIGIBLE = 1e-4  # A candidate of less weight moves no tail area by more than this.
_REACHES = np.array([0.5, 1.0, 1.5])  # Shares of the wanted normal quantile, at which the intervals are taken.
_HALVINGS = 40
_GRID = np.linspace(-8, 8, 1601)
_NOTE = "Averaged over {} candidates by their weights. The interval is from the average of their tail areas."


def _bounds(scores: Array, ends: Array) -> Array:
    """Return the bound at each normal score of the grid, from those at a few. It goes on straight beyond them."""
    place = np.searchsorted(scores, _GRID).clip(1, len(scores) - 1)
    low, high, share = ends[place - 1], ends[place], (_GRID - scores[place - 1]) / np.diff(scores)[place - 1]
    return np.where(np.isinf(low), low, np.where(np.isinf(high), high, low + share * (high - low)))


@np.errstate(all="ignore")
def _ends(scores: Array, ends: Array, weights: Array, tail: float) -> Array:
    """Return one element's interval, from `ends` of shape (candidates, scores)."""
    if np.isnan(ends).any():
        return np.full(2, np.nan)
    # Where all are positive, their logarithms are nearer to straight lines.
    is_positive = bool((ends >= 0).all())
    bounds = np.array([_bounds(scores, each) for each in (np.log(ends) if is_positive else ends)])
    order, masses = np.argsort(bounds, None), weights[:, None] * np.gradient(special.ndtr(_GRID))
    reached = masses.ravel()[order].cumsum() - masses.ravel()[order] / 2
    found = np.interp([tail, 1 - tail], reached, bounds.ravel()[order])
    found = np.where(np.isnan(found), [-np.inf, np.inf], found)
    found = np.exp(found) if is_positive else found
    return np.rint(found) if (ends == np.rint(ends)).all() else found


def _put_to(candidate: Solution, asked: Question, every: Sequence[Solution]) -> Question:
    """Return the question without the covariates that only other candidates have."""
    others = {name for each in every for name in each.model.spec.columns} - {*candidate.model.spec.columns}
    return replace(asked, at={name: x for name, x in (asked.at or {}).items() if name not in others} or None)


def _pooled_quantiles(
    kept: Sequence[Solution], shares: Array, asked: Question, own: Array, every: Sequence[Solution]
) -> Array:
    """Return the quantiles of the averaged distribution, which lie among the candidates' `own` (Fox et al. 2021)."""
    question, (low, high) = replace(asked, name="cdf", argument=own[:, 0]), (own.min(1), own.max(1))
    cdfs = [posed(each.model, [each], _put_to(each, question, every)).quantities[0].function for each in kept]

    def reached(x: Array) -> Array:
        pairs = zip(cdfs, kept, x.T, strict=True)
        return np.asarray(shares @ [cdf(each.point, column[None, None]).ravel() for cdf, each, column in pairs])

    p = np.ravel(asked.argument) if asked.name == "quantile" else reached(own)
    for _ in range(_HALVINGS):
        is_past = reached((middle := low / 2 + high / 2)[:, None] + np.zeros(len(kept))) >= p
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return np.asarray(np.rint(high) if kept[0].model.spec.observations[0].law.discrete else high)


def _check_units(kept: Sequence[Solution], asked: Question) -> None:
    lines = [(each.model, choose_response(each.model, asked.at)[0]) for each in kept]
    sides = {x.response.column if direction_of(model, x) else x.response.text for model, x in lines if x.response.slope}
    sides |= {x.response.column for _, x in lines if not x.response.slope}
    if len(sides - {None}) > 1:
        raise ModelError(f"the candidates answer about {listing(sorted(map(str, sides)))}, which cannot be averaged")


def averaged(solutions: Sequence[Solution], weights: Mapping[str, float], asked: Question) -> Interval | Intervals:
    if asked.argument is None:
        raise ModelError("the candidates have parameters of their own; ask the average a query, such as quantile(0.05)")
    kept = {name: each for name, each in zip(weights, solutions, strict=True) if weights[name] > _NEGLIGIBLE}
    candidates = list(kept.values())
    _check_units(candidates, asked)
    shares, shown = np.array([weights[name] for name in kept]), list[Interval | Intervals]()
    shares /= shares.sum()

    def respond(level: float, kind: str | None) -> Answer:
        reaches = special.ndtri((1 + level) / 2) * _REACHES
        questions = [replace(asked, level=2 * special.ndtr(z) - 1, kind=kind, side=None) for z in reaches]
        answers = [[ask(each, _put_to(each, question, solutions)) for question in questions] for each in candidates]
        shown[:] = (own[1] for own in answers)
        figures = np.broadcast_arrays(*(np.array(list(map(figures_of, own))) for own in answers))
        estimates, errors, lower, upper = np.transpose(figures, (2, 3, 0, 1))
        estimate, ends = estimates[:, :, 0] @ shares, np.concatenate([lower[..., ::-1], estimates[..., :1], upper], 2)
        if asked.name in ("quantile", "return_level") and np.isfinite(own := estimates[:, :, 0]).all():
            estimate = _pooled_quantiles(candidates, shares, asked, own, solutions)
        # A fit at a limit has no standard error, but its profile has a width.
        own_se = np.where(np.isnan(errors[:, :, 0]), (upper - lower)[:, :, 0] / (2 * reaches[0]), errors[:, :, 0])
        # Buckland, Burnham and Augustin (1997).
        se = np.hypot(own_se, estimates[:, :, 0] - estimate[:, None]) @ shares
        found = np.array([_ends(np.r_[-reaches[::-1], 0, reaches], each, shares, (1 - level) / 2) for each in ends]).T
        return Answer(estimate[None], se[None], found[:1], found[1:], shown[0].kind)

    with np.errstate(invalid="ignore"):
        found = asked.answered(respond).figures
    notes = (*dict.fromkeys(note for each in shown for note in each.notes), _NOTE.format(len(kept)))
    endless = [name for name, each in zip(kept, shown, strict=True) if np.isinf(figures_of(each)[0]).any()]
    notes += (f"The estimate is infinite under {listing(endless)}.",) if 0 < len(endless) < len(kept) else ()

    def like(model: Interval, figures: Array) -> Interval:
        shaped = {key: x.reshape(np.shape(model.estimate))[()] for key, x in zip(FIGURES, figures, strict=True)}
        return replace(model, **shaped, level=asked.level, side=asked.side, notes=notes)

    if isinstance(first := max(shown, key=lambda each: figures_of(each).size), Intervals):
        return Intervals(map(like, first.values(), found.T), asked.level, first.kind, asked.side)
    return like(first, found)
