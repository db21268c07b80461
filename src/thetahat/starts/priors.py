"""The prior of every parameter: the user's, or a weak default that follows the data's units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, data, leaves
from thetahat.arrays import Array
from thetahat.families import FAMILIES
from thetahat.families.base import Law
from thetahat.families.wrappers import components
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.reading.arguments import check_priors
from thetahat.model.reading.laws import LawReader
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import Parameter
from thetahat.model.structure import Structure
from thetahat.model.structure.domains import sole_symbol
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import show
from thetahat.starts.guess import Guess

# A default prior carries about a hundredth of the information in one observation.
_WIDTH = 10
# A posterior that spans this share of a prior's width owes a tenth of its precision to it.
_FELT = 0.3
# A fall in log-likelihood that leaves no doubt: that of ten standard errors.
_DECISIVE = 50
# Judgements: a default lognormal spans a factor of 130 either way at 95%, and is widened at most this many times.
_LOG_WIDTH, _MOST_DOUBT = 2.5, 40


@dataclass(frozen=True)
class Prior:
    """One parameter's prior. `text` is None where its arguments come from the data, and so differ by series."""

    parameter: Parameter
    law: Law
    text: str | None
    is_default: bool


@dataclass(frozen=True)
class Priors:
    each: tuple[Prior, ...]
    values: dict[Expr, Array]

    @property
    def laws(self) -> tuple[Law, ...]:
        return tuple(each.law for each in self.each)

    def shaped_by_default(self, model: Model, series: int, draws: Array) -> list[str]:
        """Name the parameters whose posterior reaches so far into a default prior that the prior shapes it."""
        names: list[str] = []
        for prior in self.each:
            unknown, law = prior.parameter.symbol, prior.law
            if prior.text is None and _width(unknown) in (filled := [expr for _, expr in law.slots()]):
                own = draws[:, ::10, model.slices[unknown]]
                offsets = np.log(own) if getattr(law, "link", None) == "log" else own
                offsets = offsets - (self.values[_centre(unknown)][series] if _centre(unknown) in filled else 0)
                reach = np.sqrt(np.square(offsets / self.values[_width(unknown)][series]).mean((0, 1)))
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
                yield parameter.name, prior.text, prior.is_default
                continue
            for i, name in enumerate(model.element_names(parameter.name, parameter.symbol.axis)):
                numbers = [(a.name, self.values[e][series, 0, i] if e in self.values else e.label) for a, e in slots]
                text = f"{prior.law.name}({', '.join(f'{k}={v:.4g}' for k, v in numbers)})"
                yield name, text, True


def _centre(unknown: Expr) -> Expr:
    return data(f"prior centre of {unknown.label}", unknown.axis)


def _width(unknown: Expr) -> Expr:
    return data(f"prior width of {unknown.label}", unknown.axis)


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


@lru_cache(maxsize=1024)
def _default(unknown: Expr, structure: Structure, vague: bool, for_mode: bool) -> tuple[Law, str | None]:
    """Return the default prior, and its text if no argument comes from the data."""
    domain = structure.domains(True)[unknown]
    if domain.prior is not None:
        law, tree = LawReader(Scope({}), frozenset()).read(parse(domain.prior), unknown)
        return law, show(tree)
    splits = [x for whole in structure.mixtures for x in whole.splits() if sole_symbol(x.weight) is unknown]
    if len(splits) == 1 and len(components(splits[0])) > 2 and not for_mode:
        # This makes the components' shares uniform. A mode has no Jacobian, so there flat weights treat all alike.
        law = FAMILIES["beta"](*(len(components(side)) for side in splits[0].inner()))
    elif np.isfinite(domain.lower) and np.isfinite(domain.upper):
        law = FAMILIES["uniform"](domain.lower, domain.upper)
    elif unknown in structure.folded:
        law = FAMILIES["halfnormal"](_width(unknown))
    elif domain.lower < 0 and not vague:
        law = FAMILIES["normal"](_centre(unknown), _width(unknown))
    elif unknown in structure.group_parameters and domain.role in ("scale", None):
        # Groups may well not differ at all, so their scale's prior reaches zero.
        law = FAMILIES["halfnormal"](_width(unknown))
    else:
        width = _width(unknown) if unknown in structure.amplitudes else _LOG_WIDTH
        law = FAMILIES["lognormal"](_centre(unknown), width)
    return law, None


def _alike(unknown: Expr, model: Model, guess: Guess) -> tuple[Array, Array]:
    """Return the guesses at a parameter and at those that it can trade places with, and their largest spread."""
    values, partners = model.at(guess.starts[:, :1]), [unknown]
    partners += [x.change[unknown] for x in model.structure.interchangeable if any(unknown in pair for pair in x.pairs)]
    spreads = [guess.spread[:, None, model.slices[each]] for each in leaves(partners, SYMBOL)]
    return np.array(evaluate_all(partners, values) if partners[1:] else [values[unknown]]), np.max(spreads, 0)


def priors_of(model: Model, guess: Guess, *, for_mode: bool = False) -> Priors:
    """Return every parameter's prior. `guess` must come from the data alone, or a start would move the posterior."""
    check_priors(model)
    vague, values = _vague_factors(model, guess), {}
    each = tuple(
        Prior(p, p.prior, p.prior_text, False)
        if p.prior
        else Prior(p, *_default(p.symbol, model.structure, p.symbol in vague, for_mode), True)
        for p in model.spec.parameters
    )
    for prior in each:
        if prior.text is None:
            unknown = prior.parameter.symbol
            starts, spread = _alike(unknown, model, guess)
            if getattr(prior.law, "link", None) == "log":
                sizes = np.abs(starts) + np.finfo(float).tiny
                size, centre = sizes.max(0), np.log(sizes).mean(0)
                width = _LOG_WIDTH * np.minimum(spread, _MOST_DOUBT * size).clip(size) / size + np.log(sizes).std(0)
                if for_mode and unknown in model.structure.amplitudes:
                    # So wide a lognormal has its mode far below its median, and would drag the estimate there.
                    centre = centre + width**2
            else:
                least = starts.max(0) if unknown in model.structure.folded else starts.std(0)
                centre, width = starts.mean(0), _WIDTH * np.maximum(spread, least)
            values[_centre(unknown)], values[_width(unknown)] = centre, width
    return Priors(each, values)
