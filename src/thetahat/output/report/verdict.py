"""In plain words: whether the estimate can be trusted, and whether the model suits the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.errors import Error, listing
from thetahat.inference.assessment.gof import GoodnessOfFit, goodness_of_fit
from thetahat.inference.assessment.ranking import Standing
from thetahat.inference.assessment.serial import ljung_box, usual_lags
from thetahat.inference.intervals.regression import statistics
from thetahat.inference.questions.covariates import rows_stand_alone
from thetahat.inference.questions.fitted import arguments_of
from thetahat.inference.solution import Solution
from thetahat.output import numbers
from thetahat.output.frames import gof_grid
from thetahat.output.grid import Grid
from thetahat.output.plots.covariates import looks_back
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.residuals import Residuals
from thetahat.output.plots.subject import Subject
from thetahat.output.report.document import Finding
from thetahat.output.tables import Outcomes, default_priors, solved_of

# The conventional levels. The residuals are put to several tests, so each takes the strict one.
_STRICT, _LENIENT = 0.01, 0.05
# Rows times parameters, up to which the tests take 999 resamples, or 199. They trade precision against the wait.
_LITTLE_WORK, _MOST_WORK = 500, 20_000
# The three-sigma rule, and a judgement of where the normal approximations of the checks become useless.
_FAR, _FEWEST_RESIDUALS = 3.0, 10
# Candidates within this much AICc of the best have about the same support (Burnham and Anderson 2002).
_CLOSE = 2.0


def convergence(solution: Solution) -> Finding:
    estimate, run = solution.estimate, solution.estimate.run
    reason = " ".join(estimate.notes[:1])
    if estimate.status == "failed":
        return Finding("bad", "No estimate was found.", f"{reason[:1].upper()}{reason[1:]}.")
    if estimate.status == "unconverged":
        return Finding("bad", "The sampler has not converged.", reason)
    if estimate.status == "boundary":
        return Finding("doubtful", "The best fit lies at a limit.", reason)
    if run is None:
        return Finding("good", "The estimation converged.", "The estimate passed its checks, and is at no limit.")
    rhat, ess = numbers.fixed(run.diagnosis.rhat.max(), 3), numbers.count(run.least_ess)
    detail = f"R-hat is at most {rhat}, and every parameter has at least {ess} effective draws."
    return Finding("good", "The sampler has converged.", detail)


def convergence_of_all(outcomes: Outcomes) -> list[Finding]:
    found = {method: convergence(each) for method, each in solved_of(outcomes).items()}
    good = [method for method, each in found.items() if each.grade == "good"]
    findings = [Finding("good", f"Converged: {listing(good)}.")] if good else []
    findings += [replace(f, headline=f"{name}: {f.headline}") for name, f in found.items() if f.grade != "good"]
    if absent := [method for method in outcomes if method not in found]:
        findings.append(Finding("neutral", f"No estimate: {listing(absent)}.", "The table says why."))
    return findings


def priors(solution: Solution) -> list[Finding]:
    if not (names := default_priors(solution)):
        return []
    detail = f"None was given for {listing(names, most=6)}. Weak ones that follow the data's units stand in."
    return [Finding("neutral", "Default priors were used.", detail)]


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _faults(residuals: Residuals) -> list[str]:
    """The ways in which the residuals differ from independent standard normal ones."""
    observed, finite = residuals.observed, np.isfinite(residuals.values)
    z, weights, rows = residuals.values[finite], residuals.weights[finite], residuals.rows[finite]
    total, faults = weights.sum(), [] if finite.all() else ["some values are impossible under the fit"]
    # A randomised residual that stands for many rows is still only one draw.
    n = len(z) if residuals.randomised else total
    far, expected = weights[abs(z) > _FAR].sum() * n / total, 2 * special.ndtr(-_FAR) * n
    if far and special.gammainc(far, expected) < _STRICT:
        faults.append(f"{far:,.0f} lie beyond ±{_FAR:g}, where {expected:,.1f} would be expected")
    centred = z - np.average(z, weights=weights)
    variance = np.average(centred**2, weights=weights)
    if not variance > 0:
        return faults
    skewness = np.average(centred**3, weights=weights) / variance**1.5
    if 2 * special.ndtr(-abs(skewness) * np.sqrt(n / 6)) < _STRICT:
        faults.append(f"they are skewed ({skewness:.2f})")
    # A process follows any pattern, and with a level for each row leaves one of its own.
    subject = observed.subject
    if not subject.is_sample and observed.weights.max() == 1 and not subject.model.structure.processes:
        along, in_time = centred, looks_back(observed)
        if not in_time:  # Ties are shuffled, since data are often stored sorted by the response.
            order = np.lexsort([np.random.default_rng(0).random(len(z)), fitted := observed.centres(rows)])
            along, line = centred[order], np.nan_to_num(fitted[order] - fitted.mean())
            if subject.effects and line.any():
                # Effects are drawn in towards their mean, so even a true model's residuals rise with its fit.
                along = along - line * (line @ along) / (line @ line)
        correlation = along[1:] @ along[:-1] / (along @ along)
        if special.ndtr(-correlation * np.sqrt(len(z))) < _STRICT:
            faults.append(f"they follow a pattern along the {'rows' if in_time else 'fitted values'}")
        elif in_time and (lags := usual_lags(subject.model)):
            # With no degrees of freedom taken off for the fit, this errs towards passing.
            statistic = ljung_box(subject.model, *residuals.by_row, lags).item()
            if (p := special.chdtrc(lags, statistic)) < _STRICT:
                faults.append(f"they are autocorrelated (Ljung-Box test to lag {lags}, {_p(p)})")
    return faults


def _from_residuals(subject: Subject) -> Finding:
    lines = subject.model.spec.observations
    if not all(each.law.has_tails for each in lines) or subject.solution.n < _FEWEST_RESIDUALS:
        return Finding("neutral", "The fit was not tested.", "No test applies here, so judge it by the plots.")
    faults = [fault for each in lines for fault in _faults(Residuals(Observed(subject, each)))]
    figures = statistics(subject.solution)
    if "chi2_per_df" in figures and "df_residual" in figures:
        ratio, df = figures["chi2_per_df"], figures["df_residual"]
        if (p := special.chdtrc(df, ratio * df)) < _STRICT:
            faults.append(f"they exceed the error bars (chi-square per degree of freedom {ratio:.2f}, {_p(p)})")
    if faults:
        detail = f"Among the quantile residuals, {listing(dict.fromkeys(faults))}."
        return Finding("doubtful", "The model may not suit the data.", detail)
    return Finding("good", "The residuals show no clear misfit.", "This is a rough check, so look at the plots too.")


def _tests(subject: Subject, insist: bool) -> GoodnessOfFit | None:
    """The tests by resampling, if they apply and are quick. Size decides, not a clock, so a report can be remade."""
    solution, lines = subject.solution, subject.model.spec.observations
    if insist:
        return goodness_of_fit(solution)
    work = solution.n * len(subject.model.names)
    if work > _MOST_WORK or not rows_stand_alone(expr for each in lines for expr in arguments_of(each.law)):
        return None
    try:
        return goodness_of_fit(solution, 999 if work <= _LITTLE_WORK else 199)
    except Error:
        return None


def suitability(subject: Subject, insist: bool = False) -> tuple[Finding, list[Grid]]:
    """Whether the model suits the data, and the table of tests if there is one. `insist` runs them at any size."""
    if (tests := _tests(subject, insist)) is None:
        return _from_residuals(subject), []
    # One test is chosen beforehand, since the smallest of several p-values is too small.
    p, grids = tests["ad"].pvalue, [replace(gof_grid(tests), title="")]
    result = f"Anderson-Darling test, {'p ≤' if p * (tests.resamples + 1) < 1.5 else 'p ='} {p:.3f}."
    if p <= _STRICT:
        detail = f"{result} The plots show where, and by how much."
        return Finding("bad", "The model does not fit the data.", detail), grids
    if p <= _LENIENT:
        return Finding("doubtful", "There is some evidence against the model.", result), grids
    # Those tests see only the residuals' distribution, and would miss a curve of the wrong shape.
    if not subject.is_sample and (rough := _from_residuals(subject)).grade == "doubtful":
        return rough, grids
    return Finding("good", "The data are consistent with the model.", f"{result} Other models may fit as well."), grids


def from_ranking(ranked: Sequence[Standing]) -> Finding:
    best, *others = (each for each in ranked if not each.same_as)
    share = f"It has {best.weight:.0%} of the AICc weight."
    if close := [each.name for each in others if each.delta < _CLOSE]:
        detail = f"{share} The data can hardly tell it from {listing(close, 'or', most=5)}."
        return Finding("neutral", f"The best candidate is {best.name}, but not clearly.", detail)
    return Finding("neutral", f"The best candidate is {best.name}.", share if others else "It is the only one.")
