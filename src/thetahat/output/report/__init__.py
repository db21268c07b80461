"""One self-contained HTML page about a fit, a comparison, a ranking or a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.estimators import CORE
from thetahat.inference.ranking import standings
from thetahat.inference.solution import Solution
from thetahat.output.grid import Grid
from thetahat.output.page import Page
from thetahat.output.plots import groups, posterior
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.comparison import comparison_sheet, ranking_sheet
from thetahat.output.plots.kinds import KINDS, against_data, applicable
from thetahat.output.plots.lettering import shorten
from thetahat.output.plots.subject import Subject, name_of
from thetahat.output.ranking import ranking_grid
from thetahat.output.report import batch, verdict
from thetahat.output.report.document import Finding, Section, gallery, write
from thetahat.output.report.recipe import recipe
from thetahat.output.text import comparison_page, fit_page, size_text

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["report_batch", "report_comparison", "report_comparisons", "report_fit", "report_ranking", "report_rankings"]

Outcomes = Mapping[str, Solution | str]
Destination = str | PathLike[str]
_MOST_CHAINS_SHOWN = 6


def _responses(solution: Solution) -> str:
    return listing((shorten(name_of(each), 60) for each in solution.model.blueprint.observations), most=3)


def _solved(outcomes: Outcomes) -> dict[str, Solution]:
    return {name: each for name, each in outcomes.items() if isinstance(each, Solution)}


def _estimates(page: Page, model: str = "Model", estimates: str = "Estimates") -> list[Section]:
    return [Section(model, page.model), Section(estimates, grids=[page.grid], notes=page.notes, asides=page.facts)]


def _tables(grids: Sequence[Grid], heading: str) -> list[Section]:
    return [Section(heading, grids=grids)] if grids else []


def _sheets(subject: Subject) -> list[Sheet]:
    kinds = applicable(subject)
    if subject.is_sample:
        in_years = "per_year" in subject.solution.call
        whole = "frequencies" in kinds and "probability" in kinds
        more = ["cdf", "return_level" if in_years else "probability"] if whole else []
    else:
        indexed = any(name.endswith("]") for name in subject.solution.names)
        more = ["qq", *["coefficients"] * indexed]
    return [against_data(subject), *(KINDS[name].build(subject) for name in more if name in kinds)]


def _chains(subject: Subject) -> list[Section]:
    if subject.solution.draws is None:
        return []
    places, _ = subject.choose(None, _MOST_CHAINS_SHOWN)
    names = [subject.solution.names[place] for place in places]
    builders = ("Posterior", posterior.posterior), ("Chains", posterior.trace)
    cut = f"These are the first {len(names)} of {len(subject.main):,} parameters." * (len(subject.main) > len(names))
    return [gallery(heading, [build(subject, parameters=names)], [cut], small=True) for heading, build in builders]


def report_fit(solution: Solution, path: Destination) -> Path:
    page, subject = fit_page(solution), Subject.of(solution)
    findings, sections = [verdict.convergence(solution)], _estimates(page)
    if not solution.model.blueprint.observations:
        call = recipe("sample", None, solution.call)
        return write(path, "Draws from a log-density", page.heading, findings, [*sections, *_chains(subject), call])
    if solution.estimate.status != "failed":
        finding, grids = verdict.suitability(subject)
        findings += [finding, *verdict.priors(solution)]
        sections += [gallery("The fit and the data", _sheets(subject)), *_tables(grids, "Tests of fit")]
    call = recipe("fit", solution.model.blueprint.wording.text, {"method": solution.estimator.name, **solution.call})
    return write(path, f"Fit of {_responses(solution)}", page.heading, findings, [*sections, *_chains(subject), call])


def report_comparison(outcomes: Outcomes, truth: Mapping[str, float], path: Destination) -> Path:
    solved, page = _solved(outcomes), comparison_page(outcomes, truth)
    method = "mle" if "mle" in solved else next(iter(solved))
    first, sheet = solved[method], comparison_sheet(solved, None, truth)
    finding, grids = verdict.suitability(Subject.of(first))
    fullest = max(solved.values(), key=lambda each: len(each.estimate.priors))
    findings = [
        *verdict.convergence_of_all(outcomes),
        replace(finding, detail=f"{finding.detail} This judges the fit by {method}."),
        *verdict.priors(fullest),
    ]
    tails = [comparison_sheet(solved, "probability", truth)] if "probability" in applicable(Subject.of(first)) else []
    methods = {} if list(outcomes) == [each.name for each in CORE] else {"methods": list(outcomes)}
    keywords = {**methods, **({"truth": truth} if truth else {}), **first.call}
    sections = [
        *_estimates(page),
        gallery("The estimates side by side", [replace(sheet, above=())], small=True),
        *([gallery("The fits and the data", [Sheet(sheet.above), *tails])] if sheet.above else []),
        *_tables(grids, "Tests of fit"),
        *(section for each in solved.values() for section in _chains(Subject.of(each, truth))),
        recipe("compare", first.model.blueprint.wording.text, keywords),
    ]
    return write(path, f"Methods compared for {_responses(first)}", page.heading, findings, sections)


def _ranking_recipe(solved: Mapping[str, Solution], best: Solution) -> Section:
    texts = {name: each.model.blueprint.wording.text for name, each in solved.items()}
    return recipe("rank", list(texts) if list(texts) == list(texts.values()) else texts, best.call)


def report_ranking(outcomes: Outcomes, path: Destination, notes: Sequence[str] = ()) -> Path:
    solved = _solved(outcomes)
    ranked = standings(solved)
    best = next(each.solution for each in ranked if not each.same_as)
    finding, grids = verdict.suitability(Subject.of(best))
    sections = [
        gallery("The best candidates and the data", [ranking_sheet(solved)]),
        Section("Ranking", grids=[replace(ranking_grid(outcomes), title="")], notes=notes),
        *_estimates(fit_page(best), "The best model", "Its estimates"),
        *_tables(grids, "Tests of its fit"),
        _ranking_recipe(solved, best),
    ]
    subtitle = f"{len(solved)} fitted by maximum likelihood and ranked by AICc, {size_text(best)}"
    judged = replace(finding, detail=f"{finding.detail} This judges the best candidate.")
    findings = [verdict.from_ranking(ranked), verdict.convergence(best), judged]
    return write(path, f"Candidates for {_responses(best)}", subtitle, findings, sections)


def _of_groups(table: pd.DataFrame, sheet: Sheet, heading: str) -> list[Section]:
    remarks = batch.remarks(table)
    return [
        gallery("Across the groups", [sheet], small=len(sheet.panels) > 1),
        *([Section("Remarks", asides=remarks)] if remarks else []),
        Section(heading, grids=[batch.grid(table)]),
    ]


def report_batch(title: str, table: pd.DataFrame, example: Solution, path: Destination) -> Path:
    """`table` has a row for each group: the estimates, and `status`, `reason` and `note`."""
    given = [f"{name} ~ {text}" for name, text, is_default in example.estimate.priors if not is_default]
    sheet = groups.estimates_sheet(table, [name for name in example.names if name in table])
    sections = [
        Section("Model", [*example.model.blueprint.lines, *given]),
        *_of_groups(table, sheet, "Estimates"),
        recipe("fit", example.model.blueprint.wording.text, {"method": example.estimator.name, **example.call}),
    ]
    findings = [*batch.findings(table, "groups"), *verdict.priors(example)]
    return write(path, f"Fits of {_responses(example)} by group", title, findings, sections)


def report_comparisons(
    page: Page, table: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], path: Destination
) -> Path:
    """`table` has a row for each group and method, and `examples` one group's fit by each method."""
    fullest = max(examples.values(), key=lambda each: len(each.estimate.priors))
    call = recipe("compare", fullest.model.blueprint.wording.text, {"methods": list(examples), **fullest.call})
    sections = [*_estimates(page, estimates="Summary"), *_of_groups(table, sheet, "Estimates"), call]
    findings = [*batch.findings(table, "pairs of group and method"), *verdict.priors(fullest)]
    return write(path, f"Methods compared for {_responses(fullest)} by group", page.heading, findings, sections)


def report_rankings(
    page: Page, best: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], path: Destination
) -> Path:
    """`best` has a row for each group, and `examples` one group's fit of each candidate."""
    first = next(iter(examples.values()))
    sections = [*_of_groups(best, sheet, "The best candidate of each group"), _ranking_recipe(examples, first)]
    findings = [Finding("neutral", page.facts[0], " ".join(page.notes)), *batch.findings(best, "groups")]
    return write(path, f"Candidates for {_responses(first)} by group", page.heading, findings, sections)
