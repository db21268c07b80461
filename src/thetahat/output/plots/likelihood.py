"""The log-likelihood along one parameter, with the others held still."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.subject import Names, Subject

# The view ends where the curve has fallen this far from its top: five standard errors, if it is a parabola.
_DROP = 12.5
_MOST_CELLS = 2_000_000


class LikelihoodSlice:
    """The log-likelihood along the parameter at `place`. The others are at their true values where those are known."""

    def __init__(self, subject: Subject, place: int) -> None:
        self.subject, self.place, self.likelihood = subject, place, log_likelihood(subject.model)
        self.point = np.where(np.isnan(subject.true_point), subject.solution.point, subject.true_point)
        model = subject.model
        symbol = next(each for each, part in model.slices.items() if part.start <= place < part.stop)
        self.domain = model.structure.domains(False)[symbol]

    def __call__(self, x: Array) -> Array:
        points = np.repeat(self.point, len(x), axis=1)
        points[0, :, self.place] = x
        parts = np.array_split(points, min(len(x), 1 + len(x) * self.likelihood.cost // _MOST_CELLS), axis=1)
        expr, values = self.likelihood.expr, self.likelihood.values
        found = np.concatenate([evaluate(expr, {**values, **self.subject.model.at(part)}).ravel() for part in parts])
        return np.where(np.isfinite(found) & (x >= self.domain.lower) & (x <= self.domain.upper), found, np.nan)

    def span(self, marks: Array) -> tuple[float, float]:
        """A range that holds the marks, the top of the curve, and its fall on either side."""
        steps = (abs(marks).max() or 1.0) * 4.0 ** np.arange(-14, 4)
        x = np.unique(np.r_[marks, marks[0] - steps, marks[0] + steps])
        for _ in range(2):
            y = np.nan_to_num(self(x), nan=-np.inf)
            high = np.flatnonzero(y >= y.max() - _DROP)
            ends = [x[max(high[0] - 1, 0)], x[min(high[-1] + 1, len(x) - 1)], *marks]
            x = np.linspace(min(ends), max(ends), 33)
        return style.padded(x[0], x[-1], 0.02)

    @property
    def held(self) -> str:
        model = self.subject.model
        known = np.delete(np.isfinite(self.subject.true_point[0, 0]), self.place)
        others = np.delete(np.array(model.names), self.place)
        if not known.size:
            return ""
        who = " and ".join(others) if len(others) <= 2 and sum(map(len, others)) < 20 else "the others"
        one = len(others) == 1 and who != "the others"
        if known.all():
            return f"{who} held at {'its true value' if one else 'their true values'}"
        if known.any():
            return "the others at true values if given, else estimates"
        return f"{who} held at {'its estimate' if one else 'their estimates'}"


def _panel(section: LikelihoodSlice, span: tuple[float, float] | None, key: bool, ax: Axes) -> None:
    subject, place = section.subject, section.place
    estimate, truth = subject.solution.estimate.point[place], subject.truth[place]
    marks = np.array([estimate, truth] if np.isfinite(truth) else [estimate])
    x = np.linspace(*(span or section.span(marks)), 201 if section.likelihood.cost < 20_000 else 41)
    y = section(x)
    ax.plot(x, y, **style.FITTED)
    entries = [(ax.axvline(estimate, **style.GUIDE), "estimate")]
    if np.isfinite(truth):
        entries.append((ax.axvline(truth, **style.TRUE), "true"))
    if span is None and np.isfinite(y).any():
        lowest = np.nanmin([np.nanmax(y) - 1.5 * _DROP, *section(marks)])
        ax.set_ylim(style.padded(max(lowest, np.nanmin(y)), np.nanmax(y)))
    ax.set_xlim(x[0], x[-1])
    style.label(ax, subject.model.names[place], "log-likelihood", note=section.held)
    if key:
        style.legend(ax, entries)


def loglik(subject: Subject, *, parameters: Names = None, span: tuple[float, float] | None = None) -> Sheet:
    model, (places, caption) = subject.model, subject.choose(parameters, 6)
    symbols = leaves([log_likelihood(model).expr], SYMBOL)
    inside = {place for symbol in symbols for place in range(len(model.names))[model.slices[symbol]]}
    if parameters is None:
        places = [place for place in places if place in inside] or sorted(inside)[:6]
    for place in set(places) - inside:
        raise ModelError(
            f"the likelihood has no axis for {subject.solution.names[place]!r}, which is derived, or acts only "
            "through group effects or priors"
        )
    if span is not None and not (np.shape(span) == (2,) and -np.inf < span[0] < span[1] < np.inf):
        raise ModelError(f"span must be two numbers in rising order, such as (3, 7), not {span!r}")
    panels = [partial(_panel, LikelihoodSlice(subject, place), span, place == places[0]) for place in places]
    wide = len(panels) not in (1, 2, 4)
    return Sheet(panels, 3 if wide else 2, (3.3, 2.8) if wide else None, caption)
