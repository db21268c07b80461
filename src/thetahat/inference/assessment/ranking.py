"""Order fits of the same data by AICc, and share Akaike's weights among the distinct ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap, takewhile
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import ModelError, printable
from thetahat.estimators.estimates import DIAGNOSTIC, Detail, Estimates
from thetahat.estimators.optimum.chance import CHANCE_GAIN
from thetahat.families.processes import Chain
from thetahat.inference.record import of_solution
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers
from thetahat.model.likelihood.assembly import is_monotone

# A fit at a limit is the simpler model itself if their log-likelihoods are this close. A limit is approached
# only so far, whereas two spellings of one model agree to the tolerance of the optimiser.
_SAME, _IDENTICAL = 1e-3, 1e-8


@dataclass(frozen=True)
class Standing:
    """One candidate in one series. `same_as` names a candidate that it equals, or has turned into at its limit.

    Such a one has no weight. `penalty` is added to AICc in `delta`, the weight and the order, for a fit whose optimum
    rests on a few values.
    """

    name: str
    detail: Detail
    loglik: float
    n: float
    penalty: float
    delta: float = math.nan
    weight: float = 0
    same_as: str | None = None

    @property
    def aic(self) -> float:
        return 2 * self.detail.free_parameters - 2 * self.loglik

    @property
    def aicc(self) -> float:
        return aicc(self.aic, self.detail.free_parameters, self.n)

    @property
    def remark(self) -> str:
        if self.same_as:
            return f"is {self.same_as} here"
        return f"{', '.join(self.detail.limits or ()) or 'fit'} at a limit" if self.detail.status == "boundary" else ""

    def row(self) -> dict[str, Any]:
        """Return the candidate's row in the table of a ranking."""
        return {
            "family": self.name,
            "parameters": self.detail.free_parameters,
            "loglik": self.loglik,
            "aicc": self.aicc,
            "penalty": self.penalty,
            "delta": self.delta,
            "weight": self.weight,
            "aic": self.aic,
            "bic": math.log(self.n) * self.detail.free_parameters - 2 * self.loglik,
            "status": self.detail.status,
            "note": printable(". ".join(filter(None, [self.remark, " ".join(self.detail.notes)]))),
        }


def aicc(aic: float, parameters: float, n: float) -> float:
    """Hurvich and Tsai's (1989) correction of AIC for a small sample; infinite if there are too few rows for it."""
    return aic + 2 * parameters * (parameters + 1) / (n - parameters - 1) if n > parameters + 1 else math.inf


def standings_by_series(candidates: Mapping[str, Estimates]) -> list[list[Standing]]:
    """For each series, the candidates that have an AICc there, best first."""

    def entries(name: str, found: Estimates) -> Iterator[Standing]:
        in_details = found.described(lambda detail: (detail.diagnostics or {}).get(CHANCE_GAIN, 0), float)
        penalties = 2 * np.fmax(found.column(DIAGNOSTIC + CHANCE_GAIN), in_details)
        columns = (
            found.described(lambda detail: detail),
            *(x.tolist() for x in (found.column("loglik"), found.column("n"), penalties)),
        )
        return map(partial(Standing, name), *columns)

    by_series = zip(*starmap(entries, candidates.items()), strict=True)
    return [_ordered([each for each in own if math.isfinite(each.aicc)]) for own in by_series]


def standings(solutions: Mapping[str, Solution]) -> list[Standing]:
    """Return the standings of the candidates for a single series, best first."""
    return standings_by_series({name: of_solution(each) for name, each in solutions.items()})[0]


def _ordered(entries: list[Standing]) -> list[Standing]:
    entries = sorted(entries, key=lambda each: each.aicc + each.penalty)
    scores = {each.name: each.aicc + each.penalty for each in entries}
    equals = {each.name: _simpler_equal(each, entries) for each in entries}
    # A fit may escape the penalty of the simpler one that it equals, but must not pass it.
    scores = {name: max(scores[name], scores[equal or name]) for name, equal in equals.items()}
    entries.sort(key=lambda each: (scores[each.name], bool(equals[each.name])))
    deltas = {name: score - scores[entries[0].name] for name, score in scores.items()}
    odds = {name: 0.0 if equals[name] else math.exp(-delta / 2) for name, delta in deltas.items()}
    total = sum(odds.values())
    return [replace(x, delta=deltas[x.name], weight=odds[x.name] / total, same_as=equals[x.name]) for x in entries]


def _simpler_equal(own: Standing, entries: list[Standing]) -> str | None:
    size = own.detail.free_parameters
    if own.detail.status == "boundary":
        return next(
            (x.name for x in entries if abs(x.loglik - own.loglik) < _SAME and x.detail.free_parameters < size), None
        )
    # Two spellings of one distribution, such as a Lomax and a heavy generalised Pareto, must not take two shares.
    earlier = takewhile(lambda each: each is not own, entries)
    return next(
        (x.name for x in earlier if abs(x.loglik - own.loglik) < _IDENTICAL and x.detail.free_parameters == size), None
    )


def notes_of(solutions: Mapping[str, Solution], general: Sequence[str] = ()) -> tuple[str, ...]:
    """The general notes, then each distinct note of the fits once, after the names of its fits unless all have it."""
    sources = defaultdict(list)
    for name, each in solutions.items():
        for note in each.notes:
            sources[note].append(name)
    own = (
        note if len(names) == len(solutions) or note in general else f"({', '.join(names)}) " + note
        for note, names in sources.items()
    )
    return tuple(map(printable, dict.fromkeys([*general, *own])))


def _measured(model: Model) -> list[tuple[str, Array, Array]]:
    """For each response, what the likelihood is a density of, and the rows where it is a probability instead."""
    found = []
    for observation in model.spec.observations:
        response, law = observation.response, observation.law
        # With the Jacobian, the likelihood of a monotone transform is that of its column.
        in_column = response.leaf is not None and is_monotone(model, observation)
        value, exact = model.column(response.value), model.column(response.lower) == model.column(response.upper)
        masses = ~exact | law.discrete | (law.atom_at_zero & (value == 0))
        if response.leaf is not None and in_column:
            value = model.column(response.leaf)
        if own := model.spec.classes.get(response.leaf):
            # Two models may list the labels in different orders.
            value = value if are_numbers(own.labels) else model.table.levels(own.column)[0][None]
        found.append((response.text, value, masses))
    return sorted(found, key=lambda each: np.nansum(each[1]))


def _in_order(measured: list[tuple[str, Array, Array]]) -> list[tuple[str, Array, Array]]:
    found = []
    for text, *columns in measured:
        values, masses = (each.ravel() for each in np.broadcast_arrays(*columns))
        order = np.lexsort((masses, values))
        found.append((text, values[order], masses[order]))
    return found


def _agree(first: list[tuple[str, Array, Array]], second: list[tuple[str, Array, Array]]) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(a[1], b[1], equal_nan=True) for a, b in zip(first, second, strict=True)
    )


def _flat_values(model: Model) -> int:
    chains = [x.prior for x in model.structure.processes if isinstance(x.prior, Chain) and not x.prior.first.proper]
    return sum(int((evaluate(each.begun, model.values) == 0).sum()) for each in chains)


def _modelled(model: Model) -> set[str]:
    return {*model.spec.columns_in(each.law.log_given for each in model.spec.observations)}


def check_comparable(models: Mapping[str, Model]) -> None:
    """Refuse models whose likelihoods are of different values, or are densities in one and probabilities in another."""
    (first, model), *others = models.items()
    measured, flat = _measured(model), _flat_values(model)
    for name, other in others:
        expected, found = measured, _measured(other)
        # The order of independent rows has no bearing on a likelihood.
        if not _agree(expected, found) and not any(x.spec.dependence.has_lags for x in (model, other)):
            expected, found = _in_order(expected), _in_order(found)
        if other.rows != model.rows or other.sizes[0] != model.sizes[0] or not _agree(expected, found):
            raise ModelError(
                f"{first} and {name} are not fits of the same data ({model.sizes[0]:g} values of "
                f"{expected[0][0]!r}, and {other.sizes[0]:g} of {found[0][0]!r}), so their likelihoods do not compare"
            )
        if _modelled(other) != _modelled(model):
            raise ModelError(
                f"{first} and {name} do not compare: a likelihood includes the covariates that are measured, so both "
                "need the same ones"
            )
        if (own := _flat_values(other)) != flat:
            raise ModelError(
                f"{first} and {name} do not compare: their hidden states have {flat} and {own} flat "
                "first values, and each takes one row's share out of the likelihood. Give those values a law, as in "
                "initial(level) ~ normal(1000, 500), or keep the state in both and fix an sd at 0"
            )
        if not all(np.array_equal(a[2], b[2]) for a, b in zip(expected, found, strict=True)):
            raise ModelError(
                f"{first} and {name} do not compare: one gives a value a probability (it is discrete, censored or "
                "zero-inflated there) where the other gives a density. Keep discrete and continuous models apart"
            )
