"""The tables of a fit, a comparison and a ranking."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.inference.assessment.anova import smooth_test
from thetahat.inference.assessment.ranking import standings
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.interval import FIGURES, label
from thetahat.inference.smooths import FittedSmooth, smooths_of
from thetahat.inference.solution import Solution
from thetahat.inference.summary import summarise
from thetahat.output import numbers
from thetahat.output.grid import Grid

# Fits by name. Text in place of one is the reason why there is none.
Outcomes = Mapping[str, Solution | str]
# A longer run of levels is folded down to its first few. Coefficients are read one by one, so more of them stay.
_MOST_EFFECTS, _MOST_LEVELS, _LEVELS_KEPT = 12, 40, 4
_LEVEL = re.compile(r"\[[^\[\]]*\]")
_IN_UNITS = (*FIGURES, "mcse")
_HEADINGS = {"rhat": "R-hat", "ess_bulk": "ESS bulk", "ess_tail": "ESS tail"}
_FORMATS: dict[str, Callable[[float], str]] = {
    "t": numbers.fixed,
    "z": numbers.fixed,
    "df": numbers.fixed,
    "p": numbers.p_value,
    "rhat": lambda value: numbers.fixed(value, 3),
    "ess_bulk": numbers.count,
    "ess_tail": numbers.count,
}
_PENALTY = (
    "The penalty is added to AICc where a fit rests on a few values, as an end of the support or a narrow component "
    "does, since chance alone could gain so much."
)


def solved_of(outcomes: Outcomes) -> dict[str, Solution]:
    return {name: each for name, each in outcomes.items() if isinstance(each, Solution)}


def pattern(name: str) -> str:
    """What the levels of one term share: `u[...]` for `u[north]`, and `coef[g[...]]` for `coef[g[T.b]]`."""
    return _LEVEL.sub("[...]", name)


def folded(solution: Solution, names: Sequence[str], kept: int = _LEVELS_KEPT) -> dict[int, list[int]]:
    """The positions of the levels that are too many to show, keyed by the first of each run."""
    spec = solution.model.spec
    effects = {each.name for each in spec.parameters if each.latent} | set(spec.derived)
    runs = defaultdict(list)
    for position, stem in enumerate(map(pattern, names)):
        if stem.endswith("]"):
            runs[stem].append(position)
    bases = {f"{spec.name_of(each.symbol)}[...]" for each in spec.structure.bases}
    return {run[0]: run for stem, run in runs.items() if stem in bases} | {
        run[kept]: run[kept:]
        for stem, run in runs.items()
        if len(run) > (_MOST_EFFECTS if stem.partition("[")[0] in effects else _MOST_LEVELS) and stem not in bases
    }


def _fold_row(name: str, columns: Mapping[str, Array], hidden: list[int], smooth: FittedSmooth | None) -> list[str]:
    estimates = columns["estimate"][hidden]
    least, most = numbers.rounded([estimates.min(), estimates.max()], [np.abs(estimates).max()])
    text = f"{len(hidden):,} more, from {least} to {most}"
    if smooth:
        text = f"k = {len(hidden) + 2}"
        text = f"edf {numbers.fixed(smooth.edf)}, {text}" if "se" in columns else text
        text += f", p {numbers.p_value(smooth_test(smooth)['p'])}" if "p" in columns else ""
    if "rhat" in columns:
        rhat, ess = np.fmax.reduce(columns["rhat"][hidden]), columns["ess_bulk"][hidden].min()
        text += f"; R-hat up to {numbers.fixed(rhat, 3)}, ESS from {numbers.count(ess)}"
    return [smooth.smooth.label if smooth else pattern(name), text]


def estimate_row(name: str, values: Mapping[str, Any]) -> list[str]:
    """Format one row, in which the estimate, its standard error and its interval share one last place."""
    in_units = {key: values[key] for key in _IN_UNITS if key in values}
    texts = numbers.rounded(in_units.values(), [values.get("estimate", math.nan)], [values.get("se", math.nan)])
    cells = dict(zip(in_units, texts, strict=True))
    return [name, *(cells.get(key) or _cell(key, value) for key, value in values.items())]


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if math.isnan(value) else _FORMATS.get(column, numbers.number)(value)


def fit_grid(solution: Solution, level: float, kind: str | None) -> Grid:
    """A row for each parameter and derived quantity. The footnote names the kind of interval."""
    if solution.estimate.status == "failed":
        reached = solution.reported(solution.point)[0, 0]
        names, columns, footnotes = solution.names, {"estimate": reached}, ["These values are not estimates."]
        header = ["", "reached"]
    else:
        summary = summarise(solution, level=level, kind=kind, quick=True)
        names, columns = summary.names, summary.columns
        headings = _HEADINGS | ({} if solution.draws is None else {"estimate": "mean", "se": "sd", "mcse": "MCSE"})
        header = ["", *(headings.get(key, key) for key in columns)]
        footnotes = [f"Lower, upper: {label(summary.level, summary.kind)}.", *summary.notes]
    folds, smooths = folded(solution, names), {int(each.places[0]): each for each in smooths_of(solution)}
    hidden = {position for run in folds.values() for position in run}
    rows = []
    effects = {*solution.model.places_of(each.symbol for each in solution.model.structure.effects)} - smooths.keys()
    # The effects of single levels would push the parameters out of sight.
    for position, name in sorted(enumerate(names), key=lambda each: each[0] in effects):
        if position in folds:
            rows.append(_fold_row(name, columns, folds[position], smooths.get(position)))
        elif position not in hidden:
            values = {key: float(column[position]) for key, column in columns.items()}
            rows.append(estimate_row(name, values))
    tested = "; p: test that the smooth is flat" * ("p" in columns)
    footnotes += [f"edf: effective degrees of freedom, 1 for a straight line; k: knots{tested}."] * bool(smooths)
    footnotes += ["The summary table and the JSON have every level."] * (len(folds) > len(smooths))
    return Grid("", header, rows, footnotes)


def default_priors(solution: Solution) -> list[str]:
    return [name for name, _, is_default in solution.estimate.priors if is_default]


def is_conditional(solution: Solution) -> bool:
    """Whether the log-likelihood is weighted, or takes the group effects as given, and so compares with no other."""
    return math.isnan(solution.free_parameters)


def comparison_grid(outcomes: Outcomes, truth: Mapping[str, float]) -> Grid:
    """A row for each method, and for the truth."""
    solved = solved_of(outcomes)
    estimates = {method: uncertainty.estimates_by_name(each) for method, each in solved.items()}
    errors = {method: uncertainty.errors_by_name(each) for method, each in solved.items()}
    names = list(dict.fromkeys(name for each in solved.values() for name in each.names))
    runs = folded(next(iter(solved.values())), names, kept=0).values()
    hidden = {position for run in runs for position in run}
    header = ["method"]
    cells: dict[str, list[str]] = {method: [] for method in (*solved, "truth")}
    for name in (name for position, name in enumerate(names) if position not in hidden):
        found = [*(estimates[method].get(name, math.nan) for method in solved), truth.get(name, math.nan)]
        spread = [errors[method].get(name, math.nan) for method in solved]
        texts = numbers.rounded([*found, *spread], found[:-1], spread)
        header += [name, "(se)"]
        bracketed = [text if text == numbers.ABSENT else f"({text})" for text in texts[len(found) :]]
        for row, estimate, error in zip(cells.values(), texts, [*bracketed, ""], strict=False):
            row += [estimate, error]
    statuses = any(each.estimate.status != "ok" for each in solved.values())
    rows = []
    for method, each in outcomes.items():
        if isinstance(each, str):
            rows.append([method, each])
            continue
        marked = method + " *" * bool(default_priors(each))
        loglik = numbers.ABSENT if is_conditional(each) else numbers.fixed(each.loglik)
        rows.append([marked, *cells[method], loglik, *[each.estimate.status] * statuses])
    if truth:
        known = ["" if cell == numbers.ABSENT else cell for cell in cells["truth"]]
        rows.append(["truth", *known, "", *[""] * statuses])
    footnotes = []
    if defaults := dict.fromkeys(name for each in solved.values() for name in default_priors(each)):
        footnotes.append(f"* Rests on default priors for {listing(defaults, most=6)}.")
    if runs:
        stems = (pattern(names[run[0]]) for run in runs)
        footnotes.append(f"The {len(hidden):,} levels of {listing(stems)} are not shown.")
    return Grid("", [*header, "loglik", *["status"] * statuses], rows, footnotes)


def ranking_grid(outcomes: Outcomes, notes: Sequence[str] = ()) -> Grid:
    """A row for each candidate, best first, and then for each that failed."""
    ranked = standings(solutions := solved_of(outcomes))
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
    rows += [[name, "failed: " + reason] for name, reason in outcomes.items() if isinstance(reason, str)]
    best = solutions[ranked[0].name]
    return Grid(
        f"Fits of {best.model.spec.observations[0].response.text} by AICc, best first (n = {best.n:,})",
        ["family", "parameters", "loglik", "AICc", *["penalty"] * penalised, "delta", "weight", ""],
        rows,
        [*[_PENALTY] * penalised, *notes],
    )
