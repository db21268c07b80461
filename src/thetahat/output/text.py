"""The words around the table of a fit or of a comparison."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from thetahat.errors import listing
from thetahat.inference.hazard_ratios import hazard_ratios
from thetahat.inference.intervals.interval import label
from thetahat.inference.intervals.regression import statistics
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS
from thetahat.output import numbers
from thetahat.output.page import Page
from thetahat.output.tables import Outcomes, comparison_grid, fit_grid, is_conditional, pattern, solved_of

_MOST_PRIORS, _PRIORS_KEPT = 12, 3
_STATISTICS = {
    "r_squared": "R-squared",
    "adj_r_squared": "adjusted",
    "deviance": "deviance",
    "chi2_per_df": "chi-square per df",
    "df_residual": "residual df",
}


def size_text(solution: Solution) -> str:
    return f"n = {solution.n:,}" if isinstance(solution.n, int) else f"n = {solution.n:,.2f}"


def model_lines(solution: Solution) -> list[str]:
    """The model as it was read. Of a long run of default priors, such as a factor's, only the first few are shown."""
    lines, priors = solution.text.split("\n"), solution.estimate.priors
    runs = defaultdict(list)
    for position, (name, _, is_default) in enumerate(priors, len(lines) - len(priors)):
        if is_default:
            runs[pattern(name)].append(position)
    for stem, run in runs.items():
        if len(run) > _MOST_PRIORS:
            for position in run[_PRIORS_KEPT:]:
                lines[position] = ""
            lines[run[_PRIORS_KEPT]] = f"{stem}  # {len(run) - _PRIORS_KEPT:,} more defaults"
    return list(filter(None, lines))


def _criteria(solution: Solution) -> str:
    if solution.model.spec.source.weights:
        return ""
    figures = {"log-likelihood": solution.loglik, "AIC": solution.aic, "BIC": solution.bic}
    text = ", ".join(f"{name} {numbers.fixed(value)}" for name, value in figures.items() if not math.isnan(value))
    where = " at the posterior mean" * (solution.draws is not None)
    return _sentence(
        text and text + where + f", given the {solution.model.structure.effect_kinds}" * is_conditional(solution)
    )


def _regression(solution: Solution) -> str:
    found = {key: value for key, value in statistics(solution).items() if key in _STATISTICS}
    if found.keys() <= {"df_residual"}:
        return ""
    return _sentence(
        ", ".join(
            f"{_STATISTICS.get(key, key)} {numbers.count(value) if key == 'df_residual' else numbers.number(value)}"
            for key, value in found.items()
        )
    )


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}."


def sampler_facts(solution: Solution) -> list[str]:
    """Which sampler ran and why, and how well its chains mixed."""
    run = solution.estimate.run
    if run is None:
        return []
    chains, draws, _ = run.draws.shape
    route, sampler = "; then ".join(run.route), run.chains.sampler
    # The default's route names each sampler that it tried.
    chosen = route if solution.options.sampler == "auto" and route else ", ".join([sampler, *run.route])
    warmup = f" after {run.warmup.shape[1]:,} of warm-up" if run.warmup.size else ""
    length = f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws{warmup}"
    rate, diagnosis = run.chains.acceptance_rate, run.diagnosis
    mixing = [
        *([] if math.isnan(rate) else [f"acceptance rate {rate:.1%}"]),
        f"largest R-hat {numbers.fixed(np.fmax.reduce(diagnosis.rhat), 3)}",
        f"least ESS {numbers.count(run.least_ess)}",
    ]
    return [f"Sampler: {chosen}.", f"{length}, seed {solution.options.seed}.", _sentence(", ".join(mixing))]


def _events(solution: Solution) -> str:
    model, (line, *others) = solution.model, solution.model.spec.observations
    if others or not line.response.censored or model.spec.source.weights:
        return ""
    exact = model.column(line.response.lower) == model.column(line.response.upper)
    count = float((exact * model.values.get(COUNTS, 1.0)).sum())
    noun = "exact value" if line.response.event is None else "event"
    return f"{numbers.count(count)} {noun}{'s' * (count != 1)}, and {numbers.count(solution.n - count)} censored."


def _hazard_ratios(solution: Solution, level: float, kind: str | None) -> str:
    if (found := hazard_ratios(solution, level, kind)) is None:
        return ""
    rows = zip(found[0], found[1].figures.T.tolist(), strict=True)
    listed = "; ".join(f"{name} {ratio:.4g} ({lower:.4g} to {upper:.4g})" for name, (ratio, _, lower, upper) in rows)
    return f"Hazard ratios, with {label(level, found[1].kind)}s: {listed}."


def fit_facts(solution: Solution, level: float = 0.95, kind: str | None = None) -> list[str]:
    """The figures that describe the fit as a whole, a line for each topic."""
    if solution.estimate.status == "failed":
        return sampler_facts(solution)
    if not solution.model.spec.observations:
        return sampler_facts(solution)
    about_data = [_criteria(solution), _regression(solution), _events(solution), _hazard_ratios(solution, level, kind)]
    return [*filter(None, about_data), *sampler_facts(solution)]


def _unused_priors(solution: Solution) -> list[str]:
    given = [x.name for x in solution.model.spec.parameters if x.prior and not (x.latent or x.is_discrete)]
    if solution.estimator.uses_priors or not given:
        return []
    priors = f"prior{'s' * bool(given[1:])} of {listing(given, most=6)}"
    return [f"{solution.estimator.name} does not use the {priors}; map and mcmc do."]


def fit_page(solution: Solution, level: float, kind: str | None) -> Page:
    title, name = solution.estimator.title, solution.estimator.name
    method = title if title == name.replace("_", " ") else f"{title} ({name})"
    size = f", {size_text(solution)}" if solution.n else ""
    return Page(
        f"{method[0].upper()}{method[1:]}{size}, status: {solution.estimate.status}",
        model_lines(solution),
        fit_grid(solution, level, kind),
        [*fit_facts(solution, level, kind), *_unused_priors(solution)],
        solution.notes,
    )


def with_most_priors(solutions: Mapping[str, Solution]) -> Solution:
    return max(solutions.values(), key=lambda each: len(each.estimate.priors))


def comparison_page(outcomes: Outcomes, truth: Mapping[str, float]) -> Page:
    solved = solved_of(outcomes)
    first = next(iter(solved.values()))
    users = [method for method, each in solved.items() if each.estimate.priors]
    facts = [f"The priors enter {listing(users)} only."] if 0 < len(users) < len(solved) else []
    facts += [fact for each in solved.values() for fact in sampler_facts(each)]
    sources = defaultdict(list)
    for method, each in solved.items():
        for note in each.estimate.notes:
            sources[note].append(method)
    return Page(
        f"Estimates by {len(outcomes)} method{'s' * (len(outcomes) > 1)}, {size_text(first)}",
        model_lines(with_most_priors(solved)),
        comparison_grid(outcomes, truth),
        facts,
        [*(f"({', '.join(methods)}) " + note for note, methods in sources.items()), *first.model.notes],
    )
