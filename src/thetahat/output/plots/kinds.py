"""Every kind of plot of one fit, when it applies, and which of them make the overview."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from thetahat.algebra.expr import ZERO
from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.inference.labels import labelled_lines
from thetahat.inference.questions.lines import shares_a_column
from thetahat.inference.smooths import smooths_of
from thetahat.messages import message
from thetahat.output.plots import (
    check,
    classes,
    curves,
    density,
    fields,
    forecasts,
    individuals,
    labels,
    lifetimes,
    posterior,
    quantiles,
    residuals,
    states,
    thresholds,
)
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.coefficients import coefficients
from thetahat.output.plots.covariates import Covariate, covariates_of
from thetahat.output.plots.likelihood import loglik
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.smooths import smooths
from thetahat.output.plots.subject import Subject

_MOST_EFFECTS = 500  # The band of a curve that is averaged over the rows moves each one by itself.


def _laws(subject: Subject) -> list[Any]:
    return [each.law for each in subject.model.spec.observations]


class Need(NamedTuple):
    """What a kind of plot needs, in the words of the error, and the test for it given the subject and `at`."""

    text: str
    is_met: Callable[[Subject, Any], bool]


_DATA = Need("a model with data", lambda subject, _: bool(_laws(subject)))
_DRAWS = Need(message("draws from {method}", method="mcmc"), lambda subject, _: subject.solution.draws is not None)
_PLAIN = Need("one sample with no covariates", lambda subject, _: subject.is_sample)
_ONE_LAW = Need(
    message("one sample with no covariates, or their values in {at}"),
    lambda subject, at: subject.is_sample or (bool(at) and len(_laws(subject)) == 1),
)
_ROWS_ALIKE = Need(
    f"one response, with no lags, equations or hidden states, and at most {_MOST_EFFECTS} effects",
    lambda x, _: (
        len(_laws(x)) == 1
        and not (x.model.dependence.is_ordered or x.model.structure.processes)
        and not (x.model.structure.effects and x.model.dimension > _MOST_EFFECTS)
    ),
)
_PEAKS = Need(message("30 distinct values above a {threshold:bare}"), lambda subject, _: thresholds.has_peaks(subject))
_TAILS = Need("a distribution function", lambda subject, _: all(law.has_tails for law in _laws(subject)))
_BANDS = Need("a distribution function, or a stochastic equation", lambda subject, _: curves.has_bands(subject))
_EXACT = Need("no censoring, and no truncation by a column", lambda subject, _: Observed.only(subject).is_complete)
_COVARIATE = Need("a covariate", lambda subject, _: not subject.is_sample)
_CONTINUOUS = Need("a continuous distribution", lambda subject, _: not any(law.discrete for law in _laws(subject)))
_PRIORS = Need("a method that uses priors", lambda subject, _: subject.solution.estimator.uses_priors)
_OWN_COLUMNS = Need("one line for each column", lambda subject, _: not shares_a_column(subject.model.spec.observations))
_SMOOTH = Need("a smooth, such as s(x)", lambda subject, _: bool(smooths_of(subject.solution)))
_SUBJECTS = Need(
    "group effects, and a numeric covariate that varies within their levels", lambda x, _: individuals.has_subjects(x)
)
_FUTURE = Need(
    "a hidden state, or lags or equations with no covariate whose future is unknown",
    lambda subject, _: bool(states.timelines_of(subject)) or forecasts.runs_on(subject),
)
_HIDDEN = Need(
    "a hidden state or a discrete unknown",
    lambda x, _: bool(states.timelines_of(x) or labels.chains_of(x) or x.model.spec.discrete),
)
_CLASSES = Need("an ordinal or categorical response", lambda subject, _: bool(classes.lines_with_classes(subject)))
_MIXTURE = Need("a mixture", lambda subject, _: bool(labelled_lines(subject.model)))
_VECTOR = Need("several responses in one line", lambda subject, _: bool(labels.vectors_of(subject)))
_FIELDS = Need("a Gaussian process, such as gp(x)", lambda subject, _: bool(fields.fields_of(subject)))
_SEQUENCE = Need("a row for each observation", lambda subject, _: bool(subject.weights.max() == 1))
_SEVERAL = Need("two parameters or more", lambda subject, _: len(subject.solution.names) > 1)


class Kind(NamedTuple):
    build: Callable[..., Sheet]
    needs: tuple[Need, ...] = ()

    def lacks(self, subject: Subject, at: Any = None) -> str | None:
        return next((need.text for need in self.needs if not need.is_met(subject, at)), None)


def _qq(subject: Subject, *, response: str | None = None) -> Sheet:
    lines = Observed.each(subject, response)
    if not subject.is_sample:
        return Sheet([partial(residuals.normal_qq, residuals.Residuals(each)) for each in lines])
    return Sheet([partial(quantiles.qq_panel, lines[0], density.candidates_of(subject)[0])])


def _data(subject: Subject, *, x: str | None = None, by: str | None = None, response: str | None = None) -> Sheet:
    if not subject.is_sample or x is not None or by is not None:
        return Sheet([partial(curves.data_panel, each, ()) for each in curves.views_of(subject, x, by, None, response)])
    return density.histogram(subject, response=response)


def _states(subject: Subject, *, ahead: int | None = None, level: float = 0.95) -> Sheet:
    if states.timelines_of(subject):
        return states.hidden(subject, ahead=ahead, level=level)
    return labels.values(subject) if subject.model.spec.discrete else labels.chains(subject, ahead or 0)


def _forecast(subject: Subject, *, ahead: int | None = None, response: str | None = None, level: float = 0.95) -> Sheet:
    hidden = states.timelines_of(subject)
    axis = states.StateAxis(subject, ahead, hidden[0]) if hidden else forecasts.RowAxis(subject, ahead)
    return forecasts.forecast(axis, response, level)


KINDS = {
    "density": Kind(density.density, (_ONE_LAW,)),
    "histogram": Kind(density.histogram, (_DATA,)),
    "frequencies": Kind(density.frequencies, (_PLAIN, _EXACT)),
    "cdf": Kind(density.cdf, (_PLAIN, _TAILS)),
    "qq": Kind(_qq, (_DATA, _TAILS)),
    "probability": Kind(lifetimes.probability, (_ROWS_ALIKE, _TAILS, _CONTINUOUS)),
    "survival": Kind(lifetimes.survival, (_ROWS_ALIKE, _TAILS, _CONTINUOUS)),
    "hazard": Kind(lifetimes.hazard, (_ROWS_ALIKE, _TAILS, _CONTINUOUS)),
    "threshold": Kind(thresholds.threshold, (_PEAKS, _EXACT)),
    "return_level": Kind(partial(quantiles.return_level, 0), (_ONE_LAW, _TAILS, _CONTINUOUS)),
    "data": Kind(_data, (_DATA,)),
    "curve": Kind(curves.curve, (_DATA, _COVARIATE, _BANDS)),
    "subjects": Kind(individuals.panels, (_DATA, _BANDS, _SUBJECTS)),
    "lines": Kind(individuals.lines, (_DATA, _BANDS, _SUBJECTS)),
    "smooths": Kind(smooths, (_SMOOTH,)),
    "gp": Kind(fields.fields, (_FIELDS,)),
    "classes": Kind(classes.classes, (_CLASSES,)),
    "components": Kind(labels.components, (_MIXTURE,)),
    "joint": Kind(labels.joint, (_VECTOR,)),
    "states": Kind(_states, (_HIDDEN,)),
    "forecast": Kind(_forecast, (_FUTURE, _BANDS)),
    "residuals": Kind(residuals.residuals, (_DATA, _TAILS)),
    "residual_acf": Kind(residuals.residual_acf, (_DATA, _TAILS, _SEQUENCE)),
    "coefficients": Kind(coefficients),
    "loglik": Kind(loglik, (_DATA,)),
    "trace": Kind(posterior.trace, (_DRAWS,)),
    "acf": Kind(posterior.acf, (_DRAWS,)),
    "posterior": Kind(posterior.posterior, (_DRAWS,)),
    "pairs": Kind(posterior.pairs, (_DRAWS, _SEVERAL)),
    "check": Kind(partial(check.check, "posterior"), (_DATA, _TAILS, _OWN_COLUMNS)),
    "prior_check": Kind(partial(check.check, "prior"), (_DATA, _TAILS, _OWN_COLUMNS, _PRIORS)),
}


def applicable(subject: Subject) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.lacks(subject) is None]


def _options_of(name: str | None) -> list[str]:
    return list(inspect.signature(overview if name is None else KINDS[name].build).parameters)[1:]


def taken_by(name: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Those of the options that a kind of plot has."""
    return {key: value for key, value in options.items() if key in _options_of(name)}


def _of_regression(subject: Subject, kinds: list[str]) -> list[str]:
    """Return the data with the fit, and then each latent part that this does not show already."""
    if "forecast" in kinds:
        return ["forecast", "" if states.is_the_mean(subject) else "states", "smooths", "gp"]
    is_alone = len(subject.model.structure.effects) == 1 == len(covariates_of(Observed.only(subject)))
    first = "components" if "components" in kinds else "curve"
    return [first, "states", "lines", "smooths", "" if is_alone else "gp"]


def are_lives(subject: Subject) -> bool:
    """Whether survival curves show the data best: timed events, or positive values of a few groups, seen in part."""
    observed = Observed.only(subject)
    if any(each.response.event is not None for each in subject.model.spec.observations):
        return True
    if subject.is_sample or observed.observation.population.support()[0] is not ZERO:
        return False
    lower, upper = observed.bounds
    is_partial = observed.windows is not None or ((lower > 0) & (lower < upper)).any()
    return bool(is_partial) and all(Covariate.of(observed, name).few is not None for name in covariates_of(observed))


def against_data(subject: Subject, level: float) -> Sheet:
    """The plots that best show whether the model suits the data."""
    # The curve shows lags and equations, at less cost than a forecast.
    kinds = [name for name in applicable(subject) if name != "forecast" or states.timelines_of(subject)]
    if labels.chains_of(subject):
        return labels.chains(subject, 0)
    if "classes" in kinds:
        wanted = ["classes", "states", "smooths", "gp"]
    elif "joint" in kinds and not any(x.axis for each in labels.vectors_of(subject) for _, x in each.declared.slots()):
        wanted = ["joint"]
    elif "survival" in kinds and are_lives(subject):
        wanted = ["survival", "probability"]
    elif subject.is_sample and "frequencies" in kinds:
        wanted = ["components" if "components" in kinds else "density", "qq" if "probability" in kinds else "cdf"]
    elif subject.is_sample:
        wanted = ["cdf", "probability"]
    else:
        wanted = [
            *_of_regression(subject, kinds),
            "residuals" if len(_laws(subject)) == 1 or "curve" not in kinds else "",
        ]
    sheets = [sheet_of(subject, name, taken_by(name, {"level": level})) for name in wanted if name in kinds]
    panels = [panel for sheet in sheets or [_data(subject)] for panel in sheet.panels]
    if "forecast" in kinds:
        return Sheet(panels, 3, (4.2, 3.3)) if len(panels) == 3 else Sheet(panels, 2, (5.2, 3.4))
    return Sheet(panels, 3, (3.7, 3.3)) if len(panels) == 3 or len(panels) > 4 else Sheet(panels)


def overview(subject: Subject, *, at: density.At = None, level: float = 0.95) -> Sheet:
    if at:
        lines = Observed.each(subject, None)
        name = "density" if len(lines) == 1 and {*covariates_of(lines[0])} <= {*at} else "curve"
        name = "classes" if classes.lines_with_classes(subject) else name
        return sheet_of(subject, name, taken_by(name, {"at": at, "level": level}))
    if not _laws(subject):
        return posterior.histograms_over_traces(subject)
    sheet = against_data(subject, level)
    if subject.solution.draws is None:
        return sheet
    above = list(filter(None, sheet.panels))[: 2 + (len(smooths_of(subject.solution)) > 1)]
    return replace(posterior.histograms_over_traces(subject), above=above)


def sheet_of(subject: Subject, name: str | None, options: dict[str, Any]) -> Sheet:
    if name is not None and name not in KINDS:
        raise ModelError(unknown("kind of plot", name, KINDS))
    kind = Kind(overview) if name is None else KINDS[name]
    if need := kind.lacks(subject, options.get("at")):
        others = listing(applicable(subject), most=len(KINDS))
        raise NotApplicableError(message("the {} plot needs {}; this fit has {}", name, need, others))
    known = _options_of(name)
    # One name or several: both spellings are natural.
    options = {"parameters" if key == "parameter" else key: value for key, value in options.items()}
    for key in options.keys() - set(known):
        takes = f"takes {listing(f'{each}=' for each in known)}" if known else "takes no options"
        raise ModelError(f"the {name or 'overview'} plot has no option {key!r}; it {takes}")
    return kind.build(subject, **options)
