"""Order fits of the same data by AICc, and share Akaike's weights among the distinct ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import ModelError, printable
from thetahat.estimators.chance import CHANCE_GAIN
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.likelihood import is_monotone

# A fit at a limit is the simpler model itself if their log-likelihoods are this close.
_SAME, _IDENTICAL = 1e-3, 1e-8


@dataclass(frozen=True)
class Standing:
    """`same_as` names a candidate that this one equals, or has turned into at its limit. It then has no weight.

    `penalty` is added to AICc in `delta`, the weight and the order, for a fit whose optimum rests on a few values.
    """

    name: str
    solution: Solution
    aicc: float
    penalty: float
    delta: float
    weight: float
    same_as: str | None

    @property
    def remark(self) -> str:
        if self.same_as:
            return f"is {self.same_as} here"
        limits = self.solution.estimate.limits
        return f"{', '.join(limits) or 'fit'} at a limit" if self.solution.estimate.status == "boundary" else ""


def aicc(solution: Solution) -> float:
    """Hurvich and Tsai's (1989) correction of AIC for a small sample; infinite if there are too few rows for it."""
    size, spare = solution.free_parameters, solution.n - solution.free_parameters - 1
    return solution.aic + 2 * size * (size + 1) / spare if spare > 0 else math.inf


def standings(solutions: Mapping[str, Solution]) -> list[Standing]:
    """Best first."""
    penalties = {name: 2 * (each.estimate.diagnostics or {}).get(CHANCE_GAIN, 0.0) for name, each in solutions.items()}
    scores = {name: aicc(each) + penalties[name] for name, each in solutions.items()}
    ordered = {name: solutions[name] for name in sorted(scores, key=scores.__getitem__)}
    twins = {name: _simpler_twin(each, ordered) for name, each in ordered.items()}
    # A fit may escape the penalty of the simpler one that it equals, but must not pass it.
    scores = {name: max(scores[name], scores[twin or name]) for name, twin in twins.items()}
    names = sorted(ordered, key=lambda name: (scores[name], bool(twins[name])))
    deltas = {name: scores[name] - scores[names[0]] for name in names}
    odds = {name: 0.0 if twins[name] else math.exp(-deltas[name] / 2) for name in names}
    total = sum(odds.values())
    return [
        Standing(n, ordered[n], aicc(ordered[n]), penalties[n], deltas[n], odds[n] / total, twins[n]) for n in names
    ]


def notes_of(solutions: Mapping[str, Solution], general: Sequence[str] = ()) -> tuple[str, ...]:
    """The general notes, then each distinct note of the fits once, after the names of its fits unless all have it."""
    sources = defaultdict(list)
    for name, each in solutions.items():
        for note in each.notes:
            sources[note].append(name)
    own = (
        note if len(names) == len(solutions) or note in general else f"({', '.join(names)}) {note}"
        for note, names in sources.items()
    )
    return tuple(map(printable, dict.fromkeys([*general, *own])))


def _simpler_twin(solution: Solution, rivals: Mapping[str, Solution]) -> str | None:
    if solution.estimate.status != "boundary":
        # Two spellings of one law, such as a Lomax and a heavy generalised Pareto, must not take two shares.
        earlier = takewhile(lambda name: rivals[name] is not solution, rivals)
        return next((name for name in earlier if _same_law(rivals[name], solution)), None)
    level = (name for name, rival in rivals.items() if abs(rival.loglik - solution.loglik) < _SAME)
    return next((name for name in level if rivals[name].free_parameters < solution.free_parameters), None)


def _same_law(a: Solution, b: Solution) -> bool:
    return abs(a.loglik - b.loglik) < _IDENTICAL and a.free_parameters == b.free_parameters


def _measured(model: Model) -> list[tuple[str, Array, Array]]:
    """For each response, what the likelihood is a density of, and the rows where it is a probability instead."""
    found = []
    for observation in model.blueprint.observations:
        response, law = observation.response, observation.law
        # With the Jacobian, the likelihood of a monotone transform is that of its column.
        in_column = response.leaf is not None and is_monotone(model, observation)
        value, exact = model.column(response.value), model.column(response.lower) == model.column(response.upper)
        masses = ~exact | law.discrete | (law.atom_at_zero & (value == 0))
        if response.leaf is not None and in_column:
            value = model.column(response.leaf)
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


def check_comparable(models: Mapping[str, Model]) -> None:
    """Likelihoods compare only if they are of the same values, and are densities or probabilities alike."""
    (first, model), *others = models.items()
    measured = _measured(model)
    for name, other in others:
        expected, found = measured, _measured(other)
        # The order of independent rows has no bearing on a likelihood.
        if not _agree(expected, found) and not any(x.blueprint.dynamics.has_lags for x in (model, other)):
            expected, found = _in_order(expected), _in_order(found)
        if other.rows != model.rows or other.sizes[0] != model.sizes[0] or not _agree(expected, found):
            raise ModelError(
                f"{first} and {name} are not fits of the same data ({model.sizes[0]:g} values of "
                f"{expected[0][0]!r}, and {other.sizes[0]:g} of {found[0][0]!r}), so their likelihoods do not compare"
            )
        if not all(np.array_equal(a[2], b[2]) for a, b in zip(expected, found, strict=True)):
            raise ModelError(
                f"{first} and {name} do not compare: one gives a value a probability (it is discrete, censored or "
                "zero-inflated there) where the other gives a density. Keep discrete and continuous models apart"
            )
