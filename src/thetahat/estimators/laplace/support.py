"""Where the effects move an end of the support, Newton's method needs a start with every row inside it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.estimators.base import loglik_at
from thetahat.model.bound import Model
from thetahat.starts.guess import Guess

_MOST_STEPS = 20


def support_moves(model: Model) -> bool:
    ends = [end for each in model.spec.observations for end in each.law.support()]
    return not {each.symbol for each in model.structure.effects}.isdisjoint(leaves(ends, SYMBOL))


@np.errstate(all="ignore")
def inside_support(model: Model, guess: Guess) -> Guess:
    """Return the guess with its signed shapes nearer zero, and its scales wider, until no row is impossible."""
    factors, starts = np.ones(len(model.names)), guess.starts.copy()
    for argument, expr in (slot for each in model.spec.observations for slot in each.law.slots()):
        if expr in model.slices and (argument.role == "scale" or (argument.role == "shape" and argument.lower < 0)):
            factors[model.slices[expr]] = 1.2 if argument.role == "scale" else 0.5
    for _ in range(_MOST_STEPS):
        # The row nearest the end needs room too, so the test is one step behind.
        outside = loglik_at(model, starts[:, 0] / factors) == -np.inf
        if not outside.any():
            return replace(guess, starts=starts)
        starts[outside, 0] *= factors
    return guess
