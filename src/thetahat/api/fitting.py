"""`fit` and `compare`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from thetahat.api.request import Request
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

_OF_METHODS = {name for each in ESTIMATORS.values() for name in each.options}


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
    """Estimate a model's parameters from data, and verify the result.

    Args:
        data: A sequence, an array, a dict of columns, any data frame, or the path of a file.
        model: Model text, such as "gev" or "y ~ normal(a*x + b, sd)", the `Path` of a file that holds it, or a
            distribution of `scipy.stats`.
        method: "moments", "least_squares", "mle", "map", "mcmc", "reml", "lmoments", "spacings" or "cdf_distance".
            The default is "mcmc" if the model has priors or group effects, and otherwise "mle".
        priors: Priors by name, as in {"a": "normal(0, 5)"}.
        start: Starting values by name. They are rarely needed.
        counts: The column that says how often each row occurred.
        by: One or more columns. Each group of rows is fitted on its own.
        axis: The axis of an array, or the dimension of a DataArray, along which each series runs.
        seed: Fixes every random draw. By default a fresh one is drawn and kept as `Fit.seed`.
        **options: For the model: `functions`, `covariance`, `fixed`, `column`, `family`, `link`, `threshold`,
            `per_year`, `years`, `series`. For the rows: `missing`, `where`, `weights`, `time`, `block`, `decluster`.
            For a method: `ddof`, `bins`, `search`, `sampler`, `chains`, `draws`, `warmup`, `proposal`. For the
            machine: `backend`, `device`, `threads`. For many series: `client`, `keep_draws`. For a file: those of
            `read`.

    Returns:
        A `Fit`, or with `by` or `axis`, `Fits`.

    Raises:
        DataError: The data cannot be read, or cannot come from the model.
        ModelError: The model text or an option is wrong.
        FitError: No estimate exists, or none could be verified.
    """
    request = Request.of(model, dict(options, priors=priors, start=start, counts=counts, seed=seed, by=by, axis=axis))
    if request.batch:
        series = many_series(data, request)
        return series.fit(request, _estimator(method, series.spec(request), request))
    bound = request.bind(data)
    return solve(bound, _estimator(method, bound.spec, request), request)


def many_series(data: Any, request: Request) -> Series:
    """Return the data as many series. The import waits until now, so that a single fit does not pay for it."""
    from thetahat.api.batches import Series

    return Series(data, request, **request.batch)


@checks_options
def compare(
    data: Any,
    model: Any,
    *,
    methods: Iterable[str] | None = None,
    truth: Mapping[str, float] | None = None,
    **options: Any,
) -> Any:
    """Fit one model by several methods, and set the results side by side.

    A method that fails or does not apply stays in the table with its reason. If all do, the first error is raised.

    Args:
        data: As for `fit`.
        model: As for `fit`.
        methods: The methods to run. By default they are "moments", "least_squares", "mle", "map" and "mcmc".
        truth: Known values by parameter name, which are added to the table as a row.
        **options: The keywords of `fit`. Each method gets those that apply to it.

    Returns:
        A `Comparison`, or with `by` or `axis`, `Comparisons`.
    """
    request = Request.of(model, options)
    estimators = {each.name: each for each in (CORE if methods is None else map(find_estimator, methods))}
    if not estimators:
        raise ModelError(message("{methods:bare} is empty; choose from {}", listing(ESTIMATORS, "or")))
    check_options(request, estimators.values())
    known = dict(truth or {})
    if not request.batch:
        bound = request.bind(data)
        _check_truth(bound, known)
        return Comparison(_outcomes(estimators, lambda name: solve(bound, estimators[name], request)), known)
    from thetahat.results.candidates import Comparisons

    series = many_series(data, request)
    found = Comparisons(_outcomes(estimators, lambda name: series.fit(request, estimators[name])), known)
    if known:
        _check_truth(next(iter(found.fits.values())).batch.example().model, known)
    return found


def _check_truth(model: Model, truth: dict[str, float]) -> None:
    model.vector({name: value for name, value in truth.items() if name not in model.spec.derived}, "truth")


def attempts(
    names: Iterable[str], work: Callable[[str], Any], advance: Callable[[float], None] = lambda _: None
) -> tuple[dict[str, Any], dict[str, Error]]:
    """Return the results and the errors of `work` by name. A fault in the model's text or an option stops them all."""
    results, errors = {}, dict[str, Error]()
    for name in names:
        try:
            results[name] = work(name)
        except (FitError, NotApplicableError, DataError) as error:
            errors[name] = error
        advance(1)
    return results, errors


def _outcomes(methods: Collection[str], work: Callable[[str], Any]) -> dict[str, Any]:
    """Return each method's result or error. If all fail, raise the error of the first method that applies."""
    results, errors = attempts(methods, work)
    if not results:
        raise min(errors.values(), key=lambda error: isinstance(error, NotApplicableError))
    return {name: (results | errors)[name] for name in methods}


def _estimator(method: str | None, spec: ModelSpec, request: Request) -> Estimator:
    sampling = spec.structure.has_priors or not request.keywords.keys().isdisjoint(ESTIMATORS["mcmc"].options)
    estimator = find_estimator(("mcmc" if sampling else "mle") if method is None else method)
    check_options(request, [estimator])
    if "keep_draws" in request.batch and "draws" not in estimator.options:
        raise ModelError(message("{keep_draws} is an option of mcmc, not of {}", estimator.name))
    return estimator


def check_options(request: Request, estimators: Collection[Estimator]) -> None:
    """Refuse an option that none of the chosen methods takes, which would otherwise be ignored."""
    taken = {name for estimator in estimators for name in estimator.options}
    for name in (request.keywords.keys() & _OF_METHODS) - taken:
        owners = listing(each.name for each in ESTIMATORS.values() if name in each.options)
        chosen = listing(each.name for each in estimators)
        raise ModelError(message("{} is an option of {}, not of {}", Option(name), owners, chosen))


def solve(model: Model, estimator: Estimator, request: Request) -> Fit:
    model, estimate = estimate_one(model, estimator, options := request.options)
    return verified(Solution(model, estimator, options, estimate, request.keywords))


def verified(solution: Solution) -> Fit:
    """Return the solution as a `Fit`, or raise the reason why it failed."""
    if solution.estimate.status == "failed":
        raise FitError(solution.estimate.notes[0], Fit(solution))
    return Fit(solution)
