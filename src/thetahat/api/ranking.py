"""`rank` and `lr_test`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.algebra.expr import MINUS_INFINITY, ZERO, symbol
from thetahat.api.fitting import attempts, check_options, many_series, solve
from thetahat.api.request import Request, is_censored_sample
from thetahat.errors import DataError, Error, ModelError, listing
from thetahat.estimators.methods.mle import MLE
from thetahat.families import FAMILIES
from thetahat.families.base import Family
from thetahat.families.sample import Sample
from thetahat.families.wrappers import Truncated
from thetahat.inference.assessment.lr_test import likelihood_ratio
from thetahat.inference.assessment.ranking import aicc, check_comparable
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.options import checks_options, must_be
from thetahat.progress import task
from thetahat.results.fit import Fit
from thetahat.results.ranking import Ranking
from thetahat.tables import Table

if TYPE_CHECKING:
    from thetahat.api.batches import Series

# Whole numbers are counts if their median is this small, or if they span few values and vary as counts do.
# Both are judgements between counts and rounded measurements, so a note reports the choice.
_SMALL_COUNT, _FEW_VALUES = 30, 150
_PILE = 3  # Rounding a smooth density seldom makes one value this many times as frequent as every other.
_SLOT = "..."


@checks_options
def rank(
    data: Any,
    families: Iterable[Any] | Mapping[str, Any] | None = None,
    *,
    response: str | None = None,
    discrete: bool | None = None,
    **options: Any,
) -> Any:
    """Fit several families or models by maximum likelihood, and order them by AICc.

    Args:
        data: As for `fit`.
        families: Families, SciPy's distributions or whole model texts, or a dict of them by the name to show. By
            default, every family whose support holds the data.
        response: The left side for the candidates that have none, such as "survival(time, event)", or a whole line
            with three dots for the family, such as "loss ~ truncated(..., lower=deductible)".
        discrete: Whether the default candidates are the families of counts. By default they are for small whole
            numbers, and the result says so.
        **options: Those of `fit`, such as `column`, `counts`, `threshold` and `missing`.

    Returns:
        A `Ranking`, or with `by` or `axis`, `Rankings`.

    Raises:
        ModelError: The candidates' likelihoods do not compare, as for a discrete and a continuous family.
        FitError: No candidate could be fitted.
    """
    if options.pop("method", None) not in (None, MLE.name):
        raise ModelError("rank compares maximum likelihoods, so it takes no other method; refit the best with fit")
    if options.get("weights"):
        raise ModelError(message("AICc needs a likelihood, and {weights:bare} leave none; frequencies are {counts}"))
    request = Request.of("normal", options)
    response = response or ("between(lower, upper)" if is_censored_sample(data) else None)
    check_options(request, [MLE])
    source = many_series(data, request) if request.batch else request.table(data)
    if families is None:
        normal = _about(request, "normal", response)
        probe = normal.bind(source) if isinstance(source, Table) else source.pooled(normal)
        texts, notes = _default_candidates(probe, discrete)
    else:
        texts, notes = _named(families), []
    requests = {name: _about(request, text, response) for name, text in texts.items()}
    if isinstance(source, Table):
        return _rank_one(source, requests, notes, chosen_by_user=families is not None)
    return _rank_each(source, requests, notes, chosen_by_user=families is not None)


def _rank_one(table: Table, requests: dict[str, Request], notes: list[str], chosen_by_user: bool) -> Ranking:
    def solved(name: str) -> Solution:
        solution = solve(models[name], MLE, requests[name]).solution
        if math.isinf(aicc(solution.aic, solution.free_parameters, solution.n)):
            raise DataError(f"AICc needs {solution.free_parameters + 2:g} observations, not {solution.n:g}")
        return solution

    models, errors = attempts(requests, lambda name: requests[name].bind(table))
    if not models:
        raise _nothing_fitted(errors)
    check_comparable(models)
    if errors and not chosen_by_user:
        notes.append(f"Left out, because the data lie outside their support: {listing(errors, most=len(errors))}.")
        errors = {}
    with task("Ranking", len(models)) as advance:
        solutions, failures = attempts(models, solved, advance)
    if not solutions:
        raise _nothing_fitted(errors | failures)
    return Ranking(solutions, errors | failures, notes)


def _rank_each(series: Series, requests: dict[str, Request], notes: list[str], chosen_by_user: bool) -> Any:
    from thetahat.results.candidates import Rankings

    with task("Ranking", len(requests)) as advance:
        fits, errors = attempts(requests, lambda name: series.fit(requests[name], MLE), advance)
    if not fits:
        raise _nothing_fitted(errors)
    if chosen_by_user:
        notes += [message("({}) {}", name, error) for name, error in errors.items()]
        fitted = int(np.sum([each.batch.failed for each in fits.values()], axis=0).argmin())
        batches = {name: each.batch for name, each in fits.items() if not each.batch.failed[fitted]}
        check_comparable({name: each.solution(fitted).model for name, each in batches.items()})
    elif errors:
        notes.append(f"Left out, because they fit no series: {listing(errors, most=len(errors))}.")
    if not (rankings := Rankings(fits, notes, chosen_by_user)):
        raise DataError("no candidate could be ranked: every series has too few observations for AICc")
    return rankings


@checks_options
def lr_test(a: Any, b: Any) -> Any:
    """Test the smaller of two nested maximum-likelihood fits of the same data against the larger.

    Args:
        a: A `Fit` by "mle", or `Fits`.
        b: The other fit. The order does not matter.

    Returns:
        The likelihood-ratio test, with `statistic`, `df` and `pvalue`. For two `Fits`, it is a data frame with these
            columns and a row for each series.
    """
    if isinstance(a, Mapping) and hasattr(a, "batch") and hasattr(b, "batch"):
        from thetahat.batch.lr_test import likelihood_ratios

        return likelihood_ratios(a.batch, b.batch)
    if not isinstance(a, Fit) or not isinstance(b, Fit):
        raise ModelError(f"lr_test takes two results of fit, not {type(a).__name__} and {type(b).__name__}")
    return likelihood_ratio(a.solution, b.solution)


def _named(families: Any) -> dict[str, Any]:
    """Return the candidates by name. One of SciPy's keeps its own, unless another candidate has that."""

    def name_of(model: Any) -> str:
        name = getattr(model, "name", str(model))
        return name if isinstance(model, str) or name not in families else f"scipy.{name}"

    pairs = list(families.items()) if isinstance(families, Mapping) else [(name_of(x), x) for x in families]
    if not pairs:
        raise ModelError(must_be("families", 'one or more families or model texts, such as "gamma"', families))
    return {"; ".join(filter(None, map(str.strip, name.splitlines()))): text for name, text in pairs}


def _about(request: Request, model: Any, response: str | None) -> Request:
    """Return the request for one candidate, with the shared left side if it has none of its own."""
    request = request.about(model)
    if response is None or "~" in (text := request.text):
        return request
    if "~" in response and _SLOT not in response:
        return replace(request, text=response, keywords=request.keywords | {"family": text})
    return replace(request, text=response.replace(_SLOT, text) if _SLOT in response else f"{response} ~ {text}")


def _nothing_fitted(errors: dict[str, Error]) -> Error:
    name, error = next(iter(errors.items()))
    return type(error)(message("no candidate could be fitted; for {}: {}", name, error))


def _default_candidates(probe: Model, discrete: bool | None) -> tuple[dict[str, str], list[str]]:
    observation, notes = probe.spec.observations[0], list[str]()
    sample = probe.sample(observation)
    if discrete is None and sample.min[0] >= 0 and (np.floor(sample.values) == sample.values).all():
        narrow = sample.max[0] - sample.min[0] <= _FEW_VALUES and sample.variance[0] > sample.mean[0] / 2
        measured = observation.response.censored or probe.exceedances is not None
        discrete = bool(sample.median[0] <= _SMALL_COUNT or narrow) and not measured
        chosen, other = ("counts", "continuous") if discrete else ("continuous measurements", "discrete")
        notes.append(
            f"The values are whole numbers, and were taken as {chosen}. "
            + message("For the {} families, use {discrete}.", other, discrete=not discrete)
        )
    restated = {family.by_mean for family in FAMILIES.values()}
    names = [
        name for name, family in FAMILIES.items() if name not in restated and _suits(family, bool(discrete), probe)
    ]
    if not discrete and isinstance(observation.law, Family) and _piles_at_zero(sample):
        notes.append("Many values are exactly zero, so each candidate has a point mass there.")
        names = [f"zero_inflated({name})" for name in names if _free(FAMILIES[name]).support()[0] is ZERO]
    return dict(zip(names, names, strict=True)), notes


def _piles_at_zero(sample: Sample) -> bool:
    """Return whether zero is the least value, and far more frequent than rounding makes any other."""
    if sample.min[0] != 0 or sample.max[0] == 0:
        return False
    cells = np.unique(sample.values[0], return_inverse=True)[1]
    zeros, *others = np.bincount(cells, None if sample.counts is None else sample.counts[0])
    return bool(zeros > _PILE * max(others))


def _free(family: type[Family]) -> Family:
    return family(*(symbol(each.name) for each in family.arguments))


def _suits(family: type[Family], discrete: bool, probe: Model) -> bool:
    if not family.proper or family.discrete != discrete or any(each.role == "known" for each in family.arguments):
        return False
    law, observation = _free(family), probe.spec.observations[0]
    if (observation.response.censored or isinstance(observation.law, Truncated)) and not law.has_tails:
        return False
    if law.log_never() is not MINUS_INFINITY:
        return False
    # A formula would move an end of the support row by row, and lifetimes are positive.
    if any(expr.axis for _, expr in observation.law.slots()) and (
        any(end.varying for end in law.support()) or (observation.response.event and law.support()[0] is not ZERO)
    ):
        return False
    # Excesses over a threshold start at zero.
    return probe.exceedances is None or law.support()[0] is ZERO
