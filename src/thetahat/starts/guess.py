"""Starting values for any model, with the rough spread of each parameter and the means to draw others."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.families.base import Law
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.likelihood.cells import cell_probabilities, drawn_cells
from thetahat.model.likelihood.summing import at_cells, spread_over
from thetahat.starts.curve import geometric_of
from thetahat.starts.guesser import Draw, Guesser, family_guesses
from thetahat.starts.information import spreads
from thetahat.starts.loadings import with_signed_loadings
from thetahat.starts.trials import quantiles
from thetahat.starts.working import argument_units

# Discrete unknowns begin so far through their values, and are drawn again so often. Both are judgements.
_SHARES, _TURNS = (0.5, 0.2, 0.8), 2


@dataclass(frozen=True)
class Guess:
    """Starting values on the natural scale. `starts` has shape (series, candidates, dimension), best first.

    `spread`, of shape (series, dimension), is the standard deviation that a single observation would leave. `curved`
    says that other optima are likely, and `identified` that each parameter was seen to have an effect of its own.
    `draws` give random values to the parameters of curves, and `geometric` says which of those move by factors.
    """

    starts: Array
    spread: Array
    curved: bool = False
    identified: bool = False
    draws: tuple[Draw, ...] = ()
    geometric: dict[Expr, float] = field(default_factory=dict)

    def select(self, series: Array) -> Guess:
        draws = tuple(partial(lambda draw, some, *args: draw(series[some], *args), each) for each in self.draws)
        return replace(self, starts=self.starts[series], spread=self.spread[series], draws=draws)

    def drawn(self, model: Model, count: int) -> Array:
        """Return the best start with the parameters of its curves at random, or no points if it has none."""
        points = self.starts[:, :1].repeat(count * bool(self.draws), 1)
        for draw in self.draws:
            for each, x in draw(np.arange(model.series), count, 0).items():
                points[:, :, model.slices[each]] = x
        return points


@np.errstate(all="ignore")
def guess(model: Model, given: dict[str, float] | None = None) -> Guess:
    """Return starts that hold the `given` values, with the other parameters fitted around them."""
    needs_values = model.spec.summed and np.isnan(model.start(given)).any()
    return _with_stand_ins(model, given) if needs_values else _guess(model, given)


def _with_stand_ins(model: Model, given: dict[str, float] | None) -> Guess:
    """Guess the parameters from values of the discrete unknowns, and draw those again, as stochastic EM does."""
    rng, found = np.random.default_rng(0), list[Guess]()
    for share in _SHARES:
        own = _guess(at_cells(model, spread_over(model, share)), given)
        for _ in range(_TURNS):
            cells = drawn_cells(next(cell_probabilities(model, own.starts[0, :1]))[0], rng)
            own = _guess(at_cells(model, cells), given)
        found.append(own)
    starts, likelihood = np.concatenate([each.starts[:, :1] for each in found], 1), log_likelihood(model)
    heights = evaluate(likelihood.expr, {**likelihood.values, **model.at(starts)})
    order = np.nan_to_num(-heights, nan=np.inf).argsort(1, stable=True)
    return replace(found[order[0, 0, 0]], starts=np.take_along_axis(starts, order, 1), curved=True, identified=False)


def _guess(model: Model, given: dict[str, float] | None) -> Guess:
    wanted = model.start(given) if given else None
    if model.structure.is_direct:
        return _direct(model, wanted)
    first = Guesser(model, wanted, {}, 0)
    each = [first.run()]
    swings = any(_has_weights(each.prior) for each in model.structure.processes)
    swings |= bool(model.dependence.coupled)
    count = max([1 + swings, *(found.count for found in first.searched.values())])
    starts = np.concatenate(each + [Guesser(model, wanted, first.searched, k).run() for k in range(1, count)], 1)
    if wanted is None:
        starts = with_signed_loadings(model, model.in_order(starts))
    # The best fit shows how much each parameter matters. One that is allowed may be so poor that some do not.
    spread, identified = spreads(model, starts, first.units, [p.symbol for p in first.by_level])
    if count > 1:
        starts = _allowed_first(model, starts)
    for scale, width in first.widths.items():
        spread[:, model.slices[scale]] *= width
    for unknown, own in first.spreads.items():
        spread[:, model.slices[unknown]] = own[:, 0]
    outer = tuple(p.symbol for p in model.spec.parameters if not p.latent and first.curved)
    shares = geometric_of(model, tuple(x for x in model.structure.arguments if x.varying), outer) if outer else []
    return Guess(starts, spread, first.curved, identified, tuple(first.draws), dict(zip(outer, shares, strict=True)))


def _has_weights(law: Law | None) -> bool:
    """Whether a parameter sets how much of its past a state keeps."""
    return isinstance(law, Chain) and any(not x.axis for x in leaves([law.in_role("location", ZERO)], SYMBOL))


def with_any_start(model: Model, given: dict[str, float] | None) -> Guess:
    """Return a guess whose first start holds the `given` values, while those from the data may still rescue it."""
    found = guess(model, given)
    if not given or (model.structure.is_plain and not found.curved):
        return found
    free = guess(model)
    return replace(
        free, starts=np.concatenate([found.starts[:, :1], free.starts], 1), curved=found.curved or free.curved
    )


def _allowed_first(model: Model, starts: Array) -> Array:
    """Move to the end any candidates that break a `require`, or lie far outside a prior."""
    values, faults = model.at(starts), np.zeros(starts.shape[:2])
    for rule in model.structure.requirements:
        faults += ~evaluate(rule, values).all(2)
    for each in model.structure.blocks:
        if each.prior and each.has_fixed_prior:
            first, last = quantiles(each.prior, np.array([1e-9, 1 - 1e-9]))
            faults += ((values[each.symbol] < first) | (values[each.symbol] > last)).any(2)
    return np.take_along_axis(starts, faults.argsort(1, stable=True)[:, :, None], 1)


def _direct(model: Model, wanted: Array | None) -> Guess:
    starts, spread = np.empty((2, model.series, len(model.names)))
    for observation in model.structure.lines:
        sample, law = model.declared_sample(observation), observation.declared
        guesses = family_guesses(law, sample)
        for (_, expr), value, unit in zip(law.slots(), guesses, argument_units(law, guesses, sample), strict=True):
            if expr.varying:
                starts[:, model.slices[expr].start] = value
                spread[:, model.slices[expr].start] = unit
    starts = model.in_order(starts) if wanted is None else np.where(np.isnan(wanted), starts, wanted)
    return Guess(starts[:, None], spread)
