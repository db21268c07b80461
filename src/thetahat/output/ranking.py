"""The table of a ranking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from thetahat.inference.assessment.ranking import standings
from thetahat.inference.solution import Solution
from thetahat.output.grid import Grid

_PENALTY = (
    "The penalty is added to AICc where a fit rests on a few values, as an end of the support or a narrow component "
    "does, since chance alone could gain so much."
)


def ranking_grid(outcomes: Mapping[str, Solution | str], notes: Sequence[str] = ()) -> Grid:
    """An outcome that is text is the reason for a failure."""
    ranked = standings(solutions := {name: each for name, each in outcomes.items() if isinstance(each, Solution)})
    penalised = any(each.penalty for each in ranked)
    rows = [
        [
            each.name,
            f"{each.detail.free_parameters:g}",
            f"{each.loglik:.2f}",
            f"{each.aicc:.2f}",
            *[f"{each.penalty:.2f}" if each.penalty else ""] * penalised,
            f"{each.delta:.2f}",
            "-" if each.same_as else f"{each.weight:.3f}",
            each.remark,
        ]
        for each in ranked
    ]
    rows += [[name, f"failed: {reason}"] for name, reason in outcomes.items() if isinstance(reason, str)]
    best = solutions[ranked[0].name]
    return Grid(
        f"Fits of {best.model.spec.observations[0].response.text} by AICc, best first (n = {best.n:,})",
        ["family", "parameters", "loglik", "AICc", *["penalty"] * penalised, "delta", "weight", ""],
        rows,
        [*[_PENALTY] * penalised, *notes],
    )
