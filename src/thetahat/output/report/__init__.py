"""One self-contained HTML page about a fit, a comparison, a ranking or a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from thetahat.errors import ModelError, listing
from thetahat.estimators import CORE
from thetahat.inference.assessment.ranking import standings
from thetahat.inference.solution import Solution
from thetahat.output.answers import Answers, Questions
from thetahat.output.grid import Grid
from thetahat.output.page import Page
from thetahat.output.plots import posterior, quantiles
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.comparison import comparison_sheet, ranking_sheet
from thetahat.output.plots.kinds import KINDS, against_data, applicable, are_lives, sheet_of, taken_by
from thetahat.output.plots.lettering import shorten
from thetahat.output.plots.subject import Subject, name_of
from thetahat.output.report import batch, verdict
from thetahat.output.report.document import Document, Finding, Section, gallery
from thetahat.output.report.recipe import errors_of, recipe
from thetahat.output.tables import Outcomes, ranking_grid, solved_of
from thetahat.output.text import comparison_page, fit_page, size_text, with_most_priors

if TYPE_CHECKING:
    import pandas as pd

_MOST_CHAINS_SHOWN = 6


def _answer_sheets(asked: Questions, subject: Subject) -> Iterator[Sheet]:
    at, longest = asked.combinations, max(asked.return_level, default=None)
    if longest and not KINDS["return_level"].lacks(subject, at):
        yield quantiles.return_level(longest, subject, level=asked.settings["level"], interval=asked.interval, at=at)
    if at:
        yield sheet_of(subject, "density", {"at": at})


def _answers(answers: Answers, subject: Subject | None = None) -> list[Section]:
    """The tables of answers, with the subject's return levels and its density at the given covariates."""
    asked, grids = answers.questions, list(answers.grids(batch.MOST_ROWS, batch.MOST_ROWS))
    try:
        section = gallery("Answers", [] if subject is None else list(_answer_sheets(asked, subject)))
    except ModelError:
        # A query can be answered at more settings than a plot can show, and for new groups.
        if not asked.queries:
            raise
        section = Section("Answers")
    return [replace(section, grids=grids)] if section.pictures or grids else []


def _responses(solution: Solution) -> str:
    return listing((shorten(name_of(solution.model, each), 60) for each in solution.model.spec.observations), most=3)


def _estimates(page: Page, model: str = "Model", estimates: str = "Estimates") -> list[Section]:
    return [Section(model, page.model), Section(estimates, grids=[page.grid], notes=page.notes, asides=page.facts)]


def _tests(grids: Sequence[Grid], heading: str, asked: Questions) -> list[Section]:
    """Return the section of the tests of fit, unless they were asked for and so stand among the answers."""
    return [Section(heading, grids=grids)] if grids and not asked.gof else []


def _sheets(subject: Subject, asked: Questions) -> list[Sheet]:
    kinds, options = applicable(subject), {"level": asked.settings["level"], "interval": asked.interval}
    if subject.is_sample:
        in_years = subject.solution.per_year and not asked.return_level
        whole = "frequencies" in kinds and "probability" in kinds
        more = ["cdf", "return_level" if in_years else "probability"] if whole else []
    else:
        indexed = any(name.endswith("]") for name in subject.solution.names)
        more = ["subjects", "qq", *["residual_acf"] * subject.model.dependence.is_ordered, *["coefficients"] * indexed]
    if are_lives(subject):
        more = ["hazard", *more]
    more += ["threshold"] * (subject.solution.n >= 100)
    others = (sheet_of(subject, name, taken_by(name, options)) for name in more if name in kinds)
    return [against_data(subject, asked.settings["level"]), *others]


def _chains(subject: Subject) -> list[Section]:
    if subject.solution.draws is None:
        return []
    places, _ = subject.choose(None, _MOST_CHAINS_SHOWN)
    names = [subject.solution.names[place] for place in places]
    builders = ("Posterior", posterior.posterior), ("Chains", posterior.trace)
    cut = f"These are the first {len(names)} of {len(subject.main):,} parameters." * (len(subject.main) > len(names))
    return [gallery(heading, [build(subject, parameters=names)], [cut], small=True) for heading, build in builders]


def report_fit(solution: Solution, answers: Answers) -> Document:
    asked = answers.questions
    page, subject = fit_page(solution, **asked.settings), Subject.of(solution, asked.truth)
    findings, sections = [verdict.convergence(solution)], _estimates(page)
    if not solution.model.spec.observations:
        call = recipe("sample", None, solution.call, answers)
        return Document("Draws from a log-density", page.heading, findings, [*sections, *_chains(subject), call])
    if solution.estimate.status != "failed":
        finding, grids = verdict.suitability(subject, asked.gof)
        findings += [finding, *verdict.priors(solution)]
        sections += [*_answers(answers, subject), gallery("The fit and the data", _sheets(subject, asked))]
        sections += _tests(grids, "Tests of fit", asked)
    keywords = {"method": solution.estimator.name, **solution.call}
    call = recipe("fit", solution.model.spec.source.text, keywords, answers, errors_of(solution))
    return Document(f"Fit of {_responses(solution)}", page.heading, findings, [*sections, *_chains(subject), call])


def report_comparison(outcomes: Outcomes, truth: Mapping[str, float], answers: Answers) -> Document:
    asked, solved, page = answers.questions, solved_of(outcomes), comparison_page(outcomes, truth)
    method = "mle" if "mle" in solved else next(iter(solved))
    first, sheet = solved[method], comparison_sheet(solved, None, truth, asked.settings["level"], asked.interval)
    finding, grids = verdict.suitability(Subject.of(first), asked.gof)
    findings = [
        *verdict.convergence_of_all(outcomes),
        replace(finding, detail=f"{finding.detail} This judges the fit by {method}."),
        *verdict.priors(with_most_priors(solved)),
    ]
    has_paper = (subject := Subject.of(first)).is_sample and "probability" in applicable(subject)
    tails = [comparison_sheet(solved, "probability", truth)] if has_paper else []
    methods = {} if list(outcomes) == [each.name for each in CORE] else {"methods": list(outcomes)}
    keywords = {**methods, **({"truth": truth} if truth else {}), **first.call}
    sections = [
        *_estimates(page),
        *(
            replace(each, asides=[f"The plots show the fit by {method}."] * bool(each.pictures))
            for each in _answers(answers, Subject.of(first, truth))
        ),
        gallery("The estimates side by side", [replace(sheet, above=())], small=True),
        *([gallery("The fits and the data", [Sheet(sheet.above), *tails])] if sheet.above else []),
        *_tests(grids, "Tests of fit", asked),
        *(section for each in solved.values() for section in _chains(Subject.of(each, truth))),
        recipe("compare", first.model.spec.source.text, keywords, answers),
    ]
    return Document(f"Methods compared for {_responses(first)}", page.heading, findings, sections)


def _ranking_recipe(solved: Mapping[str, Solution], best: Solution, answers: Answers) -> Section:
    texts = {name: each.model.spec.source.text for name, each in solved.items()}
    return recipe("rank", list(texts) if list(texts) == list(texts.values()) else texts, best.call, answers)


def report_ranking(outcomes: Outcomes, notes: Sequence[str], answers: Answers) -> Document:
    asked, solved = answers.questions, solved_of(outcomes)
    ranked = standings(solved)
    best = next(solved[each.name] for each in ranked if not each.same_as)
    finding, grids = verdict.suitability(Subject.of(best), asked.gof)
    sections = [
        gallery("The best candidates and the data", [ranking_sheet(solved)]),
        Section("Ranking", grids=[replace(ranking_grid(outcomes), title="")], notes=notes),
        *_estimates(replace(fit_page(best, **asked.settings), notes=()), "The best model", "Its estimates"),
        *_answers(answers, Subject.of(best, asked.truth)),
        *_tests(grids, "Tests of its fit", asked),
        _ranking_recipe(solved, best, answers),
    ]
    subtitle = f"{len(solved)} fitted by maximum likelihood and ranked by AICc, {size_text(best)}"
    judged = replace(finding, detail=f"{finding.detail} This judges the best candidate.")
    findings = [verdict.from_ranking(ranked), verdict.convergence(best), judged]
    return Document(f"Candidates for {_responses(best)}", subtitle, findings, sections)


def _of_groups(
    table: pd.DataFrame, sheet: Sheet, heading: str, answers: Answers, notes: Sequence[str] = ()
) -> list[Section]:
    remarks = batch.remarks(table)
    return [
        gallery("Across the groups", [sheet], small=len(sheet.panels) > 1),
        *([Section("Remarks", asides=remarks, notes=notes)] if remarks or notes else []),
        *_answers(answers),
        Section(heading, grids=[batch.grid(table)]),
    ]


def report_batch(
    page: Page, table: pd.DataFrame, sheet: Sheet, example: Solution, notes: Sequence[str], answers: Answers
) -> Document:
    """Report on many fits. `table` has a row for each group, and `example` is one group's fit."""
    call = recipe("fit", example.model.spec.source.text, {"method": example.estimator.name, **example.call}, answers)
    sections = [Section("Model", page.model), *_of_groups(table, sheet, "Estimates", answers, notes), call]
    findings = [*batch.findings(table, "groups"), *verdict.priors(example)]
    return Document(f"Fits of {_responses(example)} by group", page.heading, findings, sections)


def report_comparisons(
    page: Page, table: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], answers: Answers
) -> Document:
    """Report on many comparisons. `table` has a row for each group and method, and `examples` a fit by each method."""
    fullest = with_most_priors(examples)
    call = recipe("compare", fullest.model.spec.source.text, {"methods": list(examples), **fullest.call}, answers)
    sections = [*_estimates(page, estimates="Summary"), *_of_groups(table, sheet, "Estimates", answers), call]
    findings = [*batch.findings(table, "pairs of group and method"), *verdict.priors(fullest)]
    return Document(f"Methods compared for {_responses(fullest)} by group", page.heading, findings, sections)


def report_rankings(
    page: Page, best: pd.DataFrame, sheet: Sheet, examples: Mapping[str, Solution], answers: Answers
) -> Document:
    """Report on many rankings. `best` has a row for each group, and `examples` a fit of each candidate."""
    first = next(iter(examples.values()))
    sections = [
        *_of_groups(best, sheet, "The best candidate of each group", answers),
        _ranking_recipe(examples, first, answers),
    ]
    findings = [Finding("neutral", page.facts[0], " ".join(page.notes)), *batch.findings(best, "groups")]
    return Document(f"Candidates for {_responses(first)} by group", page.heading, findings, sections)
