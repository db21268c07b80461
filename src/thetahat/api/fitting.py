"""`fit` and `compare`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from thetahat.api.request import BATCH_KEYWORDS, Request
from thetahat.errors import DataError, Error, FitError, ModelError, NotApplicableError, listing
from thetahat.estimators import CORE, ESTIMATORS, find_estimator
from thetahat.estimators.single import estimate_one
from thetahat.estimators.strategies import Estimator
from thetahat.inference.solution import Solution
from thetahat.messages import Option, message
from thetahat.model.bound import Model
from thetahat.model.spec import ModelSpec
from thetahat.options import checks_options
from thetahat.results.comparison import Comparison
from thetahat.results.fit import Fit

if TYPE_CHECKING:
    from thetahat.api.batches import Series
    from thetahat.results.fits import Fits


@checks_options
def fit(
    data: Any,
    model: Any,
    *,
    method: str | None = None,
    priors: Mapping[str, str] | None = None,
    start: Mapping[str, float] | None = None,
    counts: str | None = None,
    by: str | Iterable[str] | None = None,
    axis: int | str | None = None,
    seed: int | None = None,
    **options: Any,
) -> Any:
    """Estimate a model's parameters from data, and verify the result: a `Fit`, or with `by` or `axis`, `Fits`.

    Args:
        data: A sequence, an array, a dict of columns, any data frame, or the path of a file.
        model: Model text, such as "gev" or "y ~ normal(a*x + b, sd)", or the `Path` of a file that holds it.
        method: "moments", "least_squares", "mle", "map", "mcmc", "lmoments", "spacings" or "cdf_distance".
            The default is "mcmc" if the model has priors or group effects, and otherwise "mle".
        priors: Priors by name, as in {"a": "normal(0, 5)"}.
        start: Starting values by name. They are rarely needed.
        counts: The column that says how often each row occurred.
        by: One or more columns. Each group of rows is fitted on its own.
        axis: The axis of an array, or the dimension of a DataArray, along which each series runs.
        seed: Fixes every random draw. By default a fresh one is drawn and kept as `Fit.seed`.
        **options: For the model: `fixed`, `column`, `family`, `link`, `threshold`, `per_year`, `years`. For the
            rows: `missing`, `where`. For a method: `ddof`, `bins`, `search`, `sampler`, `chains`, `draws`, `warmup`,
            `proposal`. For the machine: `backend`, `device`, `threads`. For many series: `client`, `keep_draws`.
            For a file: those of `read`.

    Raises:
        DataError: The data cannot be read, or cannot come from the model.
        ModelError: The model text or an option is wrong.
        FitError: No estimate exists, or none could be verified.
    """
    batch = batch_keywords(options, by=by, axis=axis)
    request = Request.of(model, {"priors": priors, "start": start, "counts": counts, "seed": seed, **options})
    if batch:
        return _fit_each(many_series(data, request, batch), request, method)
    bound = request.bind(data)
    estimator = _estimator(method, bound.spec, request)
    return solve(bound, estimator, request)


def batch_keywords(options: dict[str, Any], **given: Any) -> dict[str, Any]:
    """Take out of `options` the keywords for many series. The result is empty if the call is about one."""
    found = {name: options.pop(name, given.get(name)) for name in BATCH_KEYWORDS}
    return found if any(each is not None for each in found.values()) else {}


def many_series(data: Any, request: Request, keywords: dict[str, Any]) -> Series:
    """A single fit never waits for this import."""
    from thetahat.api.batches import Series

    return Series.of(data, request, **keywords)


def _fit_each(series: Series, request: Request, method: str | None) -> Fits:
    estimator = _estimator(method, series.spec(request), request)
    if series.keep_draws is not None and "draws" not in estimator.options:
        raise ModelError(message("{keep_draws} is an option of mcmc, not of {}", estimator.name))
    outcome = series.fit(request, estimator)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


@checks_options
def compare(
    data: Any,
    model: Any,
    *,
    methods: Iterable[str] | None = None,
    truth: Mapping[str, float] | None = None,
    **options: Any,
) -> Any:
    """Fit one model by several methods, by default the core five, and set the results side by side.

    It takes the keywords of `fit`, and gives each method its own. `truth` adds a row of known values. A method that
    fails or does not apply stays in the table with its reason; if all do, the first error is raised. The result is
    a `Comparison`, or with `by` or `axis`, `Comparisons`.
    """
    batch = batch_keywords(options)
    request = Request.of(model, options)
    estimators = CORE if methods is None else [find_estimator(name) for name in dict.fromkeys(methods)]
    if not estimators:
        raise ModelError(message("{methods:bare} is empty; choose from {}", listing(ESTIMATORS, "or")))
    check_options(request, estimators)
    known = dict(truth or {})
    if batch:
        return _compare_each(many_series(data, request, batch), request, estimators, known)
    bound = request.bind(data)
    _check_truth(bound, known)
    return Comparison(_outcomes(estimators, lambda estimator: solve(bound, estimator, request)), known)


def _check_truth(model: Model, truth: dict[str, float]) -> None:
    model.vector({name: value for name, value in truth.items() if name not in model.spec.derived}, "truth")


def _outcomes(estimators: Iterable[Estimator], attempt: Callable[[Estimator], Any]) -> dict[str, Any]:
    """Each method's result or error. If there are only errors, the most telling one is raised."""
    outcomes = {}
    for estimator in estimators:
        try:
            outcomes[estimator.name] = attempt(estimator)
        except (FitError, NotApplicableError, DataError) as error:
            outcomes[estimator.name] = error
    errors = [each for each in outcomes.values() if isinstance(each, Error)]
    if len(errors) == len(outcomes):
        raise next((error for error in errors if not isinstance(error, NotApplicableError)), errors[0])
    return outcomes


def _compare_each(series: Series, request: Request, estimators: Iterable[Estimator], truth: dict[str, float]) -> Any:
    from thetahat.results.candidates import Comparisons

    found = Comparisons(_outcomes(estimators, lambda estimator: series.fit(request, estimator)), truth)
    if truth:
        _check_truth(next(iter(found.fits.values())).batch.example().model, truth)
    return found


def _estimator(method: str | None, spec: ModelSpec, request: Request) -> Estimator:
    sampling = spec.structure.has_priors or any(name in request.keywords for name in ESTIMATORS["mcmc"].options)
    estimator = find_estimator(("mcmc" if sampling else "mle") if method is None else method)
    check_options(request, [estimator])
    return estimator


def check_options(request: Request, estimators: Iterable[Estimator]) -> None:
    """An option that no chosen method takes would be ignored without a word."""
    taken = {name for estimator in estimators for name in estimator.options}
    for name in request.keywords.keys() - taken:
        if owners := [each.name for each in ESTIMATORS.values() if name in each.options]:
            chosen = listing(each.name for each in estimators)
            raise ModelError(message("{} is an option of {}, not of {}", Option(name), listing(owners), chosen))


def solve(model: Model, estimator: Estimator, request: Request) -> Fit:
    options = request.options
    model, estimate = estimate_one(model, estimator, options)
    result = Fit(Solution(model, estimator, options, estimate, request.keywords))
    if estimate.status == "failed":
        raise FitError(estimate.notes[0], result)
    return result
