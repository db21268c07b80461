"""What a reader must know about a table of predictions."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import MINUS_INFINITY
from thetahat.inference.questions.fitted import Fitted, direction_of
from thetahat.inference.solution import Solution
from thetahat.tables import Table

_NEVER = (
    "The mean is infinite wherever inf is shown, because a share of the units never fails. Ask for sf(t), or for a "
    'restricted mean such as expect("min(x, 5)").'
)
_INFINITE = (
    "The mean is infinite wherever inf is shown, because the fitted distribution has so heavy a tail{}. "
    "For a typical value, ask for the median, quantile(0.5)."
)


def notes_on(solution: Solution, predicted: Table) -> tuple[str, ...]:
    """Return the notes on predictions of the responses."""
    model = solution.model
    lines = [Fitted(model, each, {}, direction_of(model, each)) for each in model.spec.observations]
    notes = [note for each in lines for note in each.notes]
    if np.isinf(predicted.numbers("estimate")).any():
        undone = f" once {lines[0].observation.response.text} is undone" * (lines[0].direction != 0 and not lines[1:])
        is_endless = any(each.law.log_never() is not MINUS_INFINITY for each in lines)
        notes.append(_NEVER if is_endless else _INFINITE.format(undone))
    return tuple(dict.fromkeys(notes))
