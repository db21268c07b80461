"""The arguments of a dynamic model as lines to fit, and how well a solution follows the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, Expr, data
from thetahat.arrays import Array
from thetahat.families.base import expressions_in
from thetahat.families.sample import Sample
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, as_scalar
from thetahat.model.dynamic.order import ORDER
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.starts.lines import Line
from thetahat.starts.trials import Trials
from thetahat.starts.working import mean_argument, working_response

_SCREENED = 24  # Trials for parameters that do not move the mean; the search itself goes on from their best.
# Judgements: a fit misses a pattern if it leaves this share of the variance, with at least this autocorrelation.
_POOR, _PATTERN = 0.3, 0.4


@dataclass(frozen=True)
class Arguments:
    """The arguments that carry a mean, the other ones, and the family's guess at each that is a parameter."""

    means: tuple[Line, ...]
    others: tuple[Line, ...]
    values: dict[Expr, Array]
    direct: dict[Expr, Array]


def arguments_of(model: Model) -> Arguments:
    means, others, values, direct = [], [], dict[Expr, Array](), {}
    for number, observation in enumerate(model.spec.observations):
        law, sample = observation.law, model.sample(observation)
        guesses, leading = law.guess(sample), mean_argument(law)
        for i, (_, expr) in enumerate(law.slots()):
            target, weight = (data(f"{name} of argument {i} in line {number}", ROWS) for name in ("target", "weight"))
            if i == leading:
                working = Sample(working_response(law, i, guesses, sample, model.values), sample.counts)
                counts = np.ones((1, model.rows)) if sample.counts is None else np.sqrt(sample.counts)
                weights = counts / np.where(working.sd > 0, working.sd, 1)[:, None]
                values |= {target: working.values[:, None], weight: weights[:, None]}
                means.append(Line(expr, target, weight))
            elif expr.op is SYMBOL:
                direct[expr] = np.reshape(guesses[i], (-1, 1, 1))
            elif expr.varying:
                values[data(target.label)] = np.reshape(guesses[i], (-1, 1, 1))
                others.append(Line(expr, data(target.label)))
        if not law.slots():
            values[unknown := data("unknown target")] = as_scalar(np.nan)
            others += [Line(expr, unknown) for expr in expressions_in(law) if expr.varying]
    return Arguments(tuple(means), tuple(others), values, direct)


def likeliest(trials: Trials) -> dict[Expr, Array]:
    """Return the likeliest of some trials, for each series. More are made only if none is possible."""
    model, series = trials.model, np.arange(trials.model.series)
    likelihood, possible, found = log_likelihood(model), np.zeros((model.series, 1, 1), bool), dict[Expr, Array]()
    for count in (_SCREENED, 20 * _SCREENED):
        drawn = trials.named(series, count, 0)
        values = np.fmax(evaluate(likelihood.expr, likelihood.values | drawn), -np.inf)
        best = {each: np.take_along_axis(x, values.argmax(1, keepdims=True), 1) for each, x in drawn.items()}
        found = {each: np.where(possible, found.get(each, x), x) for each, x in best.items()}
        if (possible := values.max(1, keepdims=True) > -np.inf).all():
            break
    return found


@np.errstate(all="ignore")
def misses_the_pattern(model: Model, parameters: Array) -> bool:
    """Whether differential equations give the mean, and leave much of the variance in runs along the time."""
    if model.dependence.has_lags or model.dependence.feeds_back or not (found := arguments_of(model)).means:
        return False
    model, order = model.with_values(found.values), model.values[ORDER][0, 0]
    residuals = model.evaluate([line.weighed(line.expr - line.target) for line in found.means], parameters)
    seen = (model.values[line.weight][0, 0, order] > 0 for line in found.means)
    errors = np.concatenate([x[0, 0, order][own] for x, own in zip(residuals, seen, strict=True)])
    squares = errors @ errors
    return bool(
        squares > _POOR * len(errors) and errors[1:] @ errors[:-1] > max(3 * len(errors) ** -0.5, _PATTERN) * squares
    )
