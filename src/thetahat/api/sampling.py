"""`sample`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.algebra.expr import constant, symbol
from thetahat.api.fitting import verified
from thetahat.api.request import Request
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.estimators.methods.mcmc import MCMC, check_plan, sample_target
from thetahat.functions.overflow import check_overflows
from thetahat.functions.target import UserFunction, function_target
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Memory
from thetahat.model.spec import ModelSource, ModelSpec, Parameter
from thetahat.model.structure.bijectors import Bijector
from thetahat.options import FINITE, checked, checks_options
from thetahat.results.fit import Fit
from thetahat.tables import Table
from thetahat.tables.cells import Notation
from thetahat.target.coordinates import Coordinates

_OPTIONS = (*MCMC.options, "seed", "threads", "gradient", "vectorized", "names", "bounds")
_MOST_NOISE = 0.01  # A log-density that repeats to within this changes no acceptance probability by over 1%.


@checks_options
def sample(
    log_density: Callable[[Any], Any],
    start: Any,
    *,
    gradient: Callable[[Any], Any] | bool | None = None,
    sampler: str = "auto",
    vectorized: bool = False,
    names: Iterable[str] | None = None,
    bounds: Any = None,
    **options: Any,
) -> Fit:
    """Draw from any log-density, with the checks and diagnostics of `fit`.

    Args:
        log_density: A Python or Numba function of one point, up to a constant; minus infinity outside the support.
            It gets the point in the form of `start`: an array, a number or a dict.
        start: A point inside the support.
        gradient: A function of a point that returns the gradient as an array, or True if `log_density` returns
            (value, gradient). Without one, differences are used where a gradient is needed.
        sampler: As for `fit`.
        vectorized: The functions take many points at once, one a row, and return a value or a row for each.
        names: The parameters' names; by default the keys of `start`, or x0, x1 and so on.
        bounds: (lower, upper) for each parameter, in a list or a dict by name, with None for an open end. The
            function is then called only inside them, and the samplers work on a log or logit scale.
        **options: `chains`, `draws`, `warmup`, `proposal`, `seed` and `threads`, as for `fit`.

    Returns:
        A `Fit`, whose `draws` has an array of chains × draws for each parameter.
    """
    point, labels, shape = _read_start(start, names)
    text = f"# the log-density {getattr(log_density, '__name__', type(log_density).__name__)}"
    request = Request.of(text, {**options, "sampler": sampler}, _OPTIONS)
    settings = replace(request.options, start=dict(zip(labels, point.tolist(), strict=True)))
    check_plan(settings, len(labels))
    coordinates = Coordinates(_bijectors(labels, {} if bounds is None else bounds), {})
    function = UserFunction(log_density, gradient or None, vectorized, shape)
    target = function_target(function, coordinates, labels, point)
    if sampler == "auto" and np.ptp([target.log_density(target.proposer.starts) for _ in range(3)]) > _MOST_NOISE:
        raise ModelError(
            "the log-density gives different values at the same point; fix its random numbers, or "
            + message("use {sampler} if it is the log of an unbiased estimate", sampler="metropolis")
        )
    (estimate,) = sample_target(target, settings)
    if estimate.run is not None:
        check_overflows(function, estimate.run.draws)
    estimate = replace(estimate, loglik=math.nan)
    return verified(Solution(model_of_function(text, labels), MCMC, settings, estimate, request.keywords))


def model_of_function(text: str, names: tuple[str, ...]) -> Model:
    """Return a model that has parameters and no data."""
    parameters = tuple(Parameter(symbol(name), name=name) for name in names)
    spec = ModelSpec(ModelSource(text), (text,), (), parameters, (), {}, ())
    return Model(spec, Table({}, 0, str, Notation()), Memory(), {})


def _read_start(start: Any, names: Iterable[str] | None) -> tuple[Array, tuple[str, ...], Callable[[Array], Any]]:
    """Return the start as a vector, the names, and the map from vectors, or rows of them, to the user's form."""
    keys = list(start) if isinstance(start, Mapping) else None
    try:
        point = np.asarray_chkfinite(start if keys is None else list(start.values()), dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"start must hold finite numbers, not {start!r:.80}") from None
    if point.ndim > 1 or not point.size:
        raise ModelError(f"start must be one point, not an array of shape {point.shape}")
    labels = tuple(map(str, names or keys or ([f"x{i}" for i in range(point.size)] if point.ndim else ["x"])))
    if len(set(labels)) != point.size:
        raise ModelError(f"names must give {point.size} different names, one for each element of start")
    if keys is not None:
        return point, labels, lambda x: dict(zip(keys, x.T, strict=True))
    return point.reshape(-1), labels, (lambda x: x) if point.ndim else (lambda x: x.T[0])


def _bijectors(names: tuple[str, ...], bounds: Any) -> tuple[Bijector, ...]:
    if not isinstance(bounds, Mapping):
        pairs = [bounds] if len(names) == 1 and len(bounds) == 2 else list(bounds)
        if len(pairs) != len(names):
            raise ModelError(f"bounds has {len(pairs)} entries for {len(names)} parameters")
        bounds = dict(zip(names, pairs, strict=True))
    for name in bounds.keys() - names:
        raise ModelError(f"in bounds=: {unknown('parameter', name, names)}")
    ranges = []
    for name in names:
        pair = (None, None) if bounds.get(name) is None else bounds[name]
        if np.shape(np.array(pair, dtype=object)) != (2,):
            raise ModelError(f"the bounds of {name} must be (lower, upper), not {pair!r}")
        lower, upper = (
            far if end is None or np.array_equal(end, far) else checked(f"a bound of {name}", end, FINITE)
            for end, far in zip(pair, (-math.inf, math.inf), strict=True)
        )
        ranges.append(Bijector(symbol(name), constant(lower), constant(upper)))
    return tuple(ranges)
