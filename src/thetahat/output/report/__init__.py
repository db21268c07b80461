"""One self-contained HTML page about a fit, a comparison, a ranking or a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thetahat.errors import ModelError, listing
from thetahat.estimators import CORE
from thetahat.inference.assessment.ranking import standings
from thetahat.inference.solution import Solution
from thetahat.output.grid import Grid
from thetahat.output.page import Page
from thetahat.output.plots import groups, posterior, quantiles
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.comparison import comparison_sheet, ranking_sheet
from thetahat.output.plots.kinds import KINDS, against_data, applicable, sheet_of, taken_by
from thetahat.output.plots.lettering import shorten
from thetahat.output.plots.subject import Subject, name_of
from thetahat.output.ranking import ranking_grid
from thetahat.output.report import batch, verdict
from thetahat.output.report.batch import MOST_ROWS
from thetahat.output.report.document import Finding, Section, gallery, write
from thetahat.output.report.recipe import recipe
from thetahat.output.text import comparison_page, fit_page, size_text

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "MOST_ROWS",
    "Asked",
    "report_batch",
    "report_comparison",
    "report_comparisons",
    "report_fit",
    "report_ranking",
    "report_rankings",
]

Outcomes = Mapping[str, Solution | str]
Destination = str | PathLike[str]
_MOST_CHAINS_SHOWN = 6


@dataclass(frozen=True)
class Asked:
    """What the reader asked for. `grids` are the answers, and `at` has the covariates' values to draw curves at."""

    level: float
    kind: str | None
    grids: Sequence[Grid]
    at: Mapping[str, Any]
    longest_period: float | None
    has_queries: bool
    has_tests: bool
    truth: Mapping[str, float] | None

    @property
    def plot_options(self) -> dict[str, Any]:
        return {"level": self.level, "interval": self.kind}


def _answer_sheets(asked: Asked, subject: Subject) -> Iterator[Sheet]:
    if asked.longest_period and not KINDS["return_level"].lacks(subject, asked.at):
        yield quantiles.levels_sheet(subject, asked.level, asked.kind, asked.at, asked.longest_period)
    if asked.at:
        yield sheet_of(subject, "density", {"at": asked.at})


def _answers(asked: Asked, subject: Subject | None = None) -> list[Section]:
    """The tables of answers, with the subject's return levels and its density at the given covariates."""
    try:
        section = gallery("Answers", [] if subject is None else list(_answer_sheets(asked, subject)))
    except ModelError:
        # A query can be answered at more settings than a plot can show, and for new groups.
        if not asked.has_queries:
            raise
        section = Section("Answers")
    return [replace(section, grids=asked.grids)] if section.pictures or asked.grids else []


def _responses(solution: Solution) -> str:
    return listing((shorten(name_of(each), 60) for each in solution.model.spec.observations), most=3)


def _solved(outcomes: Outcomes) -> dict[str, Solution]:
    return {name: each for name, each in outcomes.items() if isinstance(each, Solution)}


def _estimates(page: Page, model: str = "Model", estimates: str = "Estimates") -> list[Section]:
    return [Section(model, page.model), Section(estimates, grids=[page.grid], notes=page.notes, asides=page.facts)]


def _tests(grids: Sequence[Grid], heading: str, asked: Asked) -> list[Section]:
    """Tests that were asked for stand among the answers."""
    return [Section(heading, grids=grids)] if grids and not asked.has_tests else []


def _sheets(subject: Subject, asked: Asked) -> list[Sheet]:
    kinds = applicable(subject)
    if subject.is_sample:
        in_years = subject.solution.per_year and not asked.longest_period
        whole = "frequencies" in kinds and "probability" in kinds
        more = ["cdf", "return_level" if in_years else "probability"] if whole else []
    else:
        indexed = any(name.endswith("]") for name in subject.solution.names)
        more = ["qq", *["coefficients"] * indexed]
    others = (sheet_of(subject, name, taken_by(name, asked.plot_options)) for name in more if name in kinds)
    return [against_data(subject, asked.level), *others]


def _chains(subject: Subject) -> list[Section]:
    if subject.solution.draws is None:
        return []
    places, _ = subject.choose(None, _MOST_CHAINS_SHOWN)
    names = [subject.solution.names[place] for place in places]
    builders = ("Posterior", posterior.posterior), ("Chains", posterior.trace)
    cut = f"These are the first {len(names)} of {len(subject.main):,} parameters." * (len(subject.main) > len(names))
    return [gallery(heading, [build(subject, parameters=names)], [cut], small=True) for heading, build in builders]


def report_fit(solution: Solution, path: Destination, asked: Asked) -> Path:
    page, subject = fit_page(solution, level=asked.level, kind=asked.kind), Subject.of(solution, asked.truth)
    findings, sections = [verdict.convergence(solution)], _estimates(page)
    if not solution.model.spec.observations:
        call = recipe("sample", None, solution.call)
        return write(path, "Draws from a log-density", page.heading, findings, [*sections, *_chains(subject), call])
    if solution.estimate.status != "failed":
        finding, grids = verdict.suitability(subject, asked.has_tests)
        findings += [finding, *verdict.priors(solution)]
        sections += [*_answers(asked, subject), gallery("The fit and the data", _sheets(subject, asked))]
        sections += _tests(grids, "Tests of fit", asked)
    call = recipe("fit", solution.model.spec.source.text, {"method": solution.estimator.name, **solution.call})
    return write(path, f"Fit of {_responses(solution)}", page.heading, findings, [*sections, *_chains(subject), call])


def report_comparison(outcomes: Outcomes, truth: Mapping[str, float], path: Destination, asked: Asked) -> Path:
    solved, page = _solved(outcomes), comparison_page(outcomes, truth)
    method = "mle" if "mle" in solved else next(iter(solved))
    first, sheet = solved[method], comparison_sheet(solved, None, truth, asked.level, asked.kind)
    finding, grids = verdict.suitability(Subject.of(first), asked.has_tests)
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
        *(
            replace(each, asides=[f"The plots show the fit by {method}."] * bool(each.pictures))
            for each in _answers(asked, Subject.of(first, truth))
        ),
        gallery("The estimates side by side", [replace(sheet, above=())], small=True),
        *([gallery("The fits and the data", [Sheet(sheet.above), *tails])] if sheet.above else []),
        *_tests(grids, "Tests of fit", asked),
        *(section for each in solved.values() for section in _chains(Subject.of(each, truth))),
        recipe("compare", first.model.spec.source.text, keywords),
    ]
    return write(path, f"Methods compared for {_responses(first)}", page.heading, findings, sections)


def _ranking_recipe(solved: Mapping[str, Solution], best: Solution) -> Section:
    texts = {name: each.model.spec.source.text for name, each in solved.items()}
    return recipe("rank", list(texts) if list(texts) == list(texts.values()) else texts, best.call)


def report_ranking(outcomes: Outcomes, path: Destination, notes: Sequence[str], asked: Asked) -> Path:
    solved = _solved(outcomes)
    ranked = standings(solved)
    best = next(solved[each.name] for each in ranked if not each.same_as)
    finding, grids = verdict.suitability(Subject.of(best), asked.has_tests)
    sections = [
        gallery("The best candidates and the data", [ranking_sheet(solved)]),
        Section("Ranking", grids=[replace(ranking_grid(outcomes), title="")], notes=notes),
        *_estimates(
            replace(fit_page(best, level=asked.level, kind=asked.kind), notes=()), "The best model", "Its estimates"
        ),
        *_answers(asked, Subject.of(best, asked.truth)),
        *_tests(grids, "Tests of its fit", asked),
        _ranking_recipe(solved, best),
    ]
    subtitle = f"{len(solved)} fitted by maximum likelihood and ranked by AICc, {size_text(best)}"
    judged = replace(finding, detail=f"{finding.detail} This judges the best candidate.")
    findings = [verdict.from_ranking(ranked), verdict.convergence(best), judged]
    return write(path, f"Candidates for {_responses(best)}", subtitle, findings, sections)


def _of_groups(
    table: pd.DataFrame, sheet: Sheet, heading: str, asked: Asked, notes: Sequence[str] = ()
) -> list[Section]:
    remarks = batch.remarks(table)
    return [
        gallery("Across the groups", [sheet], small=len(sheet.panels) > 1),
        *([Section("Remarks", asides=remarks, notes=notes)] if remarks or notes else []),
        *_answers(asked),
        Section(heading, grids=[batch.grid(table)]),
    ]


def report_batch(
    title: str, table: pd.DataFrame, example: Solution, notes: Sequence[str], path: Destination, asked: Asked
) -> Path:
    """`table` has a row for each group: the estimates, and `status`, `reason` and `note`."""
    given = [f"{name} ~ {text}" for name, text, is_default in example.estimate.priors if not is_default]
    sheet = groups.estimates_sheet(table, [name for name in example.names if name in table], asked.truth)
    sections = [
        Section("Model", [*example.model.spec.lines, *given]),
        *_of_groups(table, sheet, "Estimates", asked, notes),
        recipe("fit", example.model.spec.source.text, {"method": example.estimator.name, **example.call}),
    ]
    findings = [*batch.findings(table, "groups"), *verdict.priors(example)]
    return write(path, f"Fits of {_responses(example)} by group", title, findings, sections)


def report_comparisons(
    page: Page, table: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], path: Destination, asked: Asked
) -> Path:
    """`table` has a row for each group and method, and `examples` one group's fit by each method."""
    fullest = max(examples.values(), key=lambda each: len(each.estimate.priors))
    call = recipe("compare", fullest.model.spec.source.text, {"methods": list(examples), **fullest.call})
    sections = [*_estimates(page, estimates="Summary"), *_of_groups(table, sheet, "Estimates", asked), call]
    findings = [*batch.findings(table, "pairs of group and method"), *verdict.priors(fullest)]
    return write(path, f"Methods compared for {_responses(fullest)} by group", page.heading, findings, sections)


def report_rankings(
    page: Page, best: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], path: Destination, asked: Asked
) -> Path:
    """`best` has a row for each group, and `examples` one group's fit of each candidate."""
    if asked.truth:
        raise ModelError("truth= has no place in a report of rankings, which shows no parameters")
    first = next(iter(examples.values()))
    sections = [*_of_groups(best, sheet, "The best candidate of each group", asked), _ranking_recipe(examples, first)]
    findings = [Finding("neutral", page.facts[0], " ".join(page.notes)), *batch.findings(best, "groups")]
    return write(path, f"Candidates for {_responses(first)} by group", page.heading, findings, sections)
