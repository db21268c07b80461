"""How much of a maximised log-likelihood chance alone could give, beyond the one unit a parameter that AIC allows.

AIC assumes that every parameter is informed by all the rows. One that rests on a few of them, as an end of the support
on the least value does, has in effect chosen among n places. Such a choice gains about log n by chance (Foster and
George's risk inflation criterion, 1994).
"""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import ONE, Expr, data, log
from thetahat.arrays import Array
from thetahat.estimators.estimates import DIAGNOSTIC, Estimates
from thetahat.families import support
from thetahat.families.base import Law
from thetahat.families.mixtures import Mixture
from thetahat.families.wrappers import Truncated, ZeroInflated
from thetahat.model.bound import COUNTS, Model
from thetahat.model.observation import Observation

CHANCE_GAIN = "chance_gain"
# As for the note on a chance cluster: a component with five values or fewer.
_FEW_VALUES = 5.5
# A smooth density does not fall by this much, in its logarithm, within a tenth of the mean gap between values.
_CLIFF = 5.0
_STEP = data("step beyond a value")


def add_chance_gains(model: Model, estimates: Estimates) -> None:
    """Record the gain among the diagnostics of each estimate that has one. A regular fit costs nothing here."""
    lines = [each for each in model.spec.observations if not each.law.discrete]
    mixtures = [each for each in lines if len(_components(each.law)) > 1]
    # Effects that are integrated out leave a smooth density, however closely their modes follow the rows.
    at_limit = estimates.having("boundary") & (not model.structure.effects)
    if not (mixtures or (lines and at_limit.any())):
        return
    points = estimates.columns["point"][:, None]
    with np.errstate(all="ignore"):
        gains = sum(_of_components(model, each, points) for each in mixtures) + np.zeros(len(estimates))
        if at_limit.any():
            gains += at_limit * np.log(model.sizes) * sum(_ends_on_values(model, each, points) for each in lines)
    estimates.columns[DIAGNOSTIC + CHANCE_GAIN] = np.where(gains > 0, gains, np.nan)


def _components(law: Law, share: Expr = ONE) -> list[tuple[Expr, Law]]:
    if isinstance(law, Mixture):
        return [x for part, own in zip(law.laws, law.label.shares, strict=True) for x in _components(part, share * own)]
    return _components(law.law, share) if isinstance(law, Truncated | ZeroInflated) else [(share, law)]


def _by_row(model: Model, exprs: list[Expr], points: Array) -> Array:
    """Evaluate the expressions, with shape (expressions, series, rows)."""
    shape = len(points), 1, model.rows
    return np.stack([np.broadcast_to(each, shape)[:, 0] for each in model.evaluate(exprs, points)])


def _density_rows(model: Model, line: Observation) -> Array:
    """Count how often each row enters the likelihood through a density. A probability is bounded, so has no spike."""
    lower, upper = model.column(line.response.lower), model.column(line.response.upper)
    exact = (lower == upper) & ~(line.law.atom_at_zero & (lower == 0))
    return exact * (model.column(COUNTS) if model.counts else 1.0)


def _ends_on_values(model: Model, line: Observation, points: Array) -> Array:
    """Count, for each series, the sides on which the fitted density ends just beyond a value."""
    law, value, rows = line.law, line.response.value, _density_rows(model, line) > 0
    column = np.where(rows, model.column(value), 0.0)
    step = np.abs(column - np.median(column, 1, keepdims=True)).mean(1)[:, None, None] / (10 * rows.sum(1).max())
    beyond = value - _STEP, value + _STEP
    exprs = [*(support.log_density(law, x) for x in (value, *beyond)), *map(law.contains, beyond)]
    found = _by_row(model.with_values({_STEP: step}), exprs, points)
    moves = np.array([end.varying for end in law.support()])[:, None, None]
    return np.asarray((rows & (found[0] - found[1:3] > _CLIFF) & (moves | (found[3:] > 0))).any(2).sum(0))


def _of_components(model: Model, line: Observation, points: Array) -> Array:
    """Return, for each series, the gain of the mixture's components.

    One that is r times narrower than the largest gains log r for each value that it was free to settle on: one for its
    location and one for its scale, or all of its values if they are few. Entropy measures the width, in any family.
    """
    shares, laws = zip(*_components(line.law), strict=True)
    densities = _by_row(model, [support.log_density(law, line.response.value) for law in laws], points)
    log_shares = _by_row(model, list(map(log, shares)), points)
    joint = log_shares + densities
    held = np.nan_to_num(np.exp(joint - np.logaddexp.reduce(joint)) * _density_rows(model, line))
    entropies = -(held * np.where(held > 0, densities, 0)).sum(2) / held.sum(2)
    sizes = np.exp(log_shares).mean(2) * model.sizes
    largest = np.take_along_axis(entropies, sizes.argmax(0)[None], 0)
    few = (sizes < _FEW_VALUES) & (sizes < sizes.max(0))
    gains = np.where(few, sizes, 2) * np.fmax(largest - entropies, 0) + few * np.log(model.sizes)
    # A component that is given in full has chosen nothing.
    return np.array([any(expr.varying for _, expr in law.slots()) for law in laws]) @ gains
