"""What the methods share that optimise some measure of agreement other than the likelihood."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Objective, Options, plain_sample
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.objective import target_of
from thetahat.estimators.setup import optimising
from thetahat.estimators.strategies import Strategy
from thetahat.families.base import Law
from thetahat.families.sample import Sample
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood
from thetahat.model.structure.domains import legal


def law_and_sample(model: Model, method: str, *, continuous: bool = True) -> tuple[Law, Sample]:
    """Return the distribution and the sample, or refuse a model that has no suitable distribution function."""
    law = model.spec.observations[0].law
    if not law.has_tails:
        raise NotApplicableError(f"{method} needs a distribution function, which {law.name} lacks; use mle")
    sample = model.sample(plain_sample(model, method))
    if continuous and (law.discrete or law.atom_at_zero):
        raise NotApplicableError(f"{method} need a continuous distribution, and {law.name} has point masses; use mle")
    return law, sample


def packed(weights: Array, *columns: Array) -> list[Array]:
    """Move each series' cells of some weight to the front, and cut the arrays to the most that any series has."""
    if weights.all():
        return [weights, *columns]
    places = np.argsort(weights == 0, axis=1, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
    return [np.take_along_axis(each, places, 1) for each in (weights, *columns)]


def midranks(sample: Sample) -> tuple[Array, Array, Array]:
    """Return the distinct values in order, their frequencies, and for each the count below it plus half of its own.

    A series with fewer values than another repeats its last, with a frequency of zero.
    """
    values, counts = sample.sorted.values, sample.sorted.counts
    reached = (np.ones_like(values) if counts is None else counts).cumsum(1)
    through = np.maximum.accumulate(reached * (np.diff(values, axis=1, append=np.inf) > 0), axis=1)
    counts, values, through = packed(np.diff(through, axis=1, prepend=0), values, through)
    values, ranks = (np.maximum.accumulate(np.where(counts > 0, x, -np.inf), 1) for x in (values, through - counts / 2))
    return values, counts, ranks


def best_agreement(
    model: Model,
    agreement: Expr,
    inputs: dict[Expr, Array],
    options: Options,
    strategy: Strategy,
    name: str,
    *,
    covers: bool = True,
    spiky: bool = False,
) -> tuple[Estimates, Array]:
    """Maximise `agreement`, which should fall by about a half in one standard error, and give its best values too.

    With `covers`, a parameter that is an end of the support stays outside the data. `spiky` is as for `Objective`.
    The bootstrap gives the errors.
    """
    total = agreement + legal(model.spec.observations[0].law) + model.structure.restriction
    objective = Likelihood(total, {**model.values, **inputs}, max(each.shape[2] for each in inputs.values()))
    ranges = model.structure.bijectors() if covers else model.structure.free_bijectors
    guess = strategy.guess(model, options, False)
    target = target_of(model, objective, ranges, guess, optimising(model, options, guess))
    found = strategy.maximise(model, target.doubted() if spiky else target, options, Objective(name, spiky))
    found.revise(lambda detail: detail._replace(has_covariance=False, diagnostics=None))
    del found.columns["covariance"]
    return found, found.columns.pop("loglik")
