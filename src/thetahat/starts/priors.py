"""The prior of every parameter: the user's, or a weak default that follows the data's units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from thetahat.algebra.axes import sum_over
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves, softplus
from thetahat.arrays import Array, spans
from thetahat.families.base import Law
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.reading.arguments import check_priors
from thetahat.model.spec import Parameter
from thetahat.starts.defaults import (
    DF,
    LOG_WIDTH,
    centre_of,
    default_of,
    discriminations,
    in_components,
    levelling,
    orientation,
    period_of,
    vote_of,
    width_of,
)
from thetahat.starts.guess import Guess
from thetahat.starts.roles import with_roles

# A default prior carries about a hundredth of the information in one observation.
_WIDTH = 10
# A posterior that spans this share of a prior's width owes a tenth of its precision to it.
_FELT = 0.3
# A fall in log-likelihood that leaves no doubt: that of ten standard errors.
_DECISIVE = 50
_MOST_DOUBT = 40  # A judgement: a default lognormal is widened at most this many times.
# The width where the likelihood levels off, so that a wider prior would put the posterior far out on the plateau.
_NARROW = 1.25
# A component lies among the data. Under a wider prior an empty one, roaming far outside them, would hold much mass.
_COMPONENT_WIDTH = 2.5


# A Python function may hide mirror images. So a default prior keeps the sign of an even argument, and of any guess that
# lies this many standard errors from zero, by a factor of exp(-`_STEEP`) at the opposite value.
_CLEAR_SIGN, _STEEP = 8, 50


@dataclass(frozen=True)
class Prior:
    """One parameter's prior. `text` is None where its arguments come from the data, and so differ by series."""

    parameter: Parameter
    law: Law
    text: str | None
    is_default: bool


@dataclass(frozen=True)
class Priors:
    """Each parameter's prior, and the `orientation`: a further term of the log-prior that fixes arbitrary signs."""

    each: tuple[Prior, ...]
    values: dict[Expr, Array]
    orientation: Expr = ZERO

    @property
    def laws(self) -> tuple[Law, ...]:
        return tuple(each.law for each in self.each)

    def shaped_by_default(self, model: Model, series: int, draws: Array) -> list[str]:
        """Name the parameters whose posterior reaches so far into a default prior that the prior shapes it."""
        names: list[str] = []
        for prior in self.each:
            unknown, law = prior.parameter.symbol, prior.law
            if prior.text is None and width_of(unknown) in (filled := [expr for _, expr in law.slots()]):
                own = draws[:, ::10, model.slices[unknown]]
                offsets = np.log(own) if getattr(law, "link", None) == "log" else own
                offsets = offsets - (self.values[centre_of(unknown)][series] if centre_of(unknown) in filled else 0)
                offsets = offsets / self.values[width_of(unknown)][series]
                reach = np.sqrt(np.square(offsets).mean((0, 1)))
                if law.name.endswith("student_t"):
                    # Far out in its tail such a prior acts like a wider one.
                    reach = offsets.std((0, 1)) / np.sqrt(1 + np.square(reach) / DF)
                names += compress(model.element_names(prior.parameter.name, unknown.axis), reach > _FELT)
        return names

    def describe_each(self, model: Model) -> list[tuple[tuple[str, str, bool], ...]]:
        """List, for each series, each name, its prior as model text, and whether that is a default."""
        count = max(map(len, self.values.values()), default=1)
        return [tuple(dict.fromkeys(self._lines(model, i))) for i in range(count)] * (model.series // count)

    def _lines(self, model: Model, series: int) -> Iterator[tuple[str, str, bool]]:
        for prior in (each for each in self.each if not each.parameter.latent):
            parameter, slots = prior.parameter, prior.law.slots()
            if prior.text is not None:
                yield parameter.subject or parameter.name, prior.text, prior.is_default
                continue
            filled = [self.values[e] if e in self.values else evaluate(e, self.values) for _, e in slots]
            for i, name in enumerate(model.element_names(parameter.name, parameter.symbol.axis)):
                numbers = [(a.name, x[series, 0, i] if x.ndim else x) for (a, _), x in zip(slots, filled, strict=True)]
                text = f"{prior.law.name}({', '.join(f'{k}={v:.4g}' for k, v in numbers)})"
                yield name, text, True


def _vague_factors(model: Model, guess: Guess) -> frozenset[Expr]:
    """Return the factors that are surely positive, yet in doubt by more than their size, as a is in a*exp(b*year)."""
    found, best = set(), guess.starts[:, :1]
    for unknown in model.structure.amplitudes.intersection(model.slices):
        part = model.slices[unknown]
        doubt = guess.spread[:, None, part] / np.sqrt(model.sizes)[:, None, None]
        if ((best[..., part] > 0) & (doubt > best[..., part])).all():
            likelihood, both = log_likelihood(model), np.repeat(best, 2, axis=1)
            both[:, 1, part] = 0
            heights = np.fmax(evaluate(likelihood.expr, {**likelihood.values, **model.at(both)}), -np.inf)
            found |= {unknown} if (heights[:, 0] > heights[:, 1] + _DECISIVE).all() else set()
    # Like terms must have like priors.
    pairs = [pair for each in model.structure.interchangeable for pair in each.pairs]
    return frozenset(found.difference(*(pair for pair in pairs if not found.issuperset(pair))))


def _alike(unknown: Expr, model: Model, guess: Guess) -> tuple[Array, Array]:
    """Return the guesses at a parameter and at those that it can trade places with, and their largest spread."""
    values, partners = model.at(guess.starts[:, :1]), [unknown]
    partners += [x.change[unknown] for x in model.structure.interchangeable if any(unknown in pair for pair in x.pairs)]
    spreads = [guess.spread[:, None, model.slices[each]] for each in leaves(partners, SYMBOL)]
    return np.array(evaluate_all(partners, values) if partners[1:] else [values[unknown]]), np.max(spreads, 0)


def _placed(unknown: Expr, law: Law, model: Model, guess: Guess, for_mode: bool) -> tuple[Array, Array]:
    """Return the centre and the width of a default prior."""
    structure, (starts, spread) = model.structure, _alike(unknown, model, guess)
    if unknown in levelling(structure) and law.name != "lognormal":
        return starts.mean(0), _NARROW * spread / np.sqrt(spread.shape[2])
    if getattr(law, "link", None) == "log":
        sizes = np.abs(starts) + np.finfo(float).tiny
        size, centre = sizes.max(0), np.log(sizes).mean(0)
        width = LOG_WIDTH * np.minimum(spread, _MOST_DOUBT * size).clip(size) / size + np.log(sizes).std(0)
        # So wide a lognormal has its mode far below its median, and would drag the estimate there.
        return centre + width**2 * (for_mode and unknown in structure.amplitudes), width
    if period := period_of(unknown, structure):
        return starts[0], model.evaluate([period / 2], guess.starts[:, :1])[0] + 0 * spread
    widths = _COMPONENT_WIDTH if unknown in in_components(structure) else _WIDTH
    return starts.mean(0), widths * np.maximum(spread, starts.max(0) if unknown in structure.folded else starts.std(0))


def priors_of(model: Model, guess: Guess, *, for_mode: bool = False) -> Priors:
    """Return every parameter's prior. `guess` must come from the data alone, or a start would move the posterior."""
    check_priors(model)
    keyed_alike = (x for x in discriminations(model.structure) if (guess.starts[:, 0, model.slices[x]] > 0).all())
    positive, values = _vague_factors(model, guess).union(keyed_alike), {}
    each = tuple(
        Prior(p, p.prior, p.prior_text, False)
        if p.prior
        else Prior(p, *default_of(p.symbol, model.structure, p.symbol in positive, for_mode), True)
        for p in model.spec.parameters
    )
    for unknown, law in ((prior.parameter.symbol, prior.law) for prior in each if prior.text is None):
        values[centre_of(unknown)], values[width_of(unknown)] = _placed(unknown, law, model, guess, for_mode)
    for loadings in model.structure.arbitrary_signs:
        # The first counts most, so that loadings of both signs are unlikely to cancel.
        votes = 1 / np.arange(1, len(places := model.places_of(loadings)) + 1)
        votes = votes * np.sign(starts := guess.starts[:, :1, places])
        votes = votes / (votes * starts).sum(2, keepdims=True).clip(np.finfo(float).tiny)
        values |= {
            vote_of(x): votes[..., part] for x, part in zip(loadings, spans(map(model.width, loadings)), strict=True)
        }
    kept = orientation(model.structure)
    even = {x for call in model.structure.calls for x, role in with_roles(call) if role.is_even}
    for unknown in (x.parameter.symbol for x in each if x.text is None and x.law.support()[0] is not ZERO):
        if unknown in leaves(model.structure.calls, SYMBOL):
            start, spread = guess.starts[:, :1, model.slices[unknown]], guess.spread[:, None, model.slices[unknown]]
            is_clear = np.abs(start) * np.sqrt(model.sizes)[:, None, None] > _CLEAR_SIGN * spread
            is_clear |= (unknown in even) & (start != 0)
            values[vote_of(unknown)] = np.divide(_STEEP, start, out=np.zeros(start.shape), where=is_clear)
            kept -= sum_over(unknown.axis, softplus(-vote_of(unknown) * unknown))
    return Priors(each, values, kept)
