"""The fitted distribution as a frozen `scipy.stats` distribution, in the units of the response's column."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ONE
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.families.base import Family
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At
from thetahat.inference.questions.fitted import Fitted
from thetahat.inference.questions.undefined import faults
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.reading.laws import scipy_equivalent

# SciPy's family must match at these probabilities, to more digits than any estimate has. None is a round share, which
# could fall on a step of a discrete distribution.
_PROBES, _TOLERANCE = np.array([[[1.1e-6, 0.0113, 0.2317, 0.5113, 0.7717, 0.9891, 1 - 1.1e-6]]]), 1e-6


def _scipy_family(fitted: Fitted, point: Array) -> Any:
    """SciPy's own family, if it has one and the left side is at most a shift."""
    from scipy import stats

    law = fitted.law
    if not isinstance(law, Family) or (fitted.direction and fitted.observation.response.slope is not ONE):
        return None
    if (equivalent := scipy_equivalent(law)) is None:
        return None
    name, arguments = equivalent
    values = evaluate_all(arguments.values(), fitted.values(point))
    keywords = {key: value.item() for key, value in zip(arguments, values, strict=True)}
    if shift := fitted.in_column(np.zeros(())).item():
        keywords["loc"] = keywords.get("loc", 0) + shift
    return getattr(stats, name)(**keywords)


def _moments(fitted: Fitted, point: Array) -> tuple[float, float]:
    """The mean and the variance, in the column's units."""
    concrete = fitted.concrete(point)
    mean = fitted.mean(X, concrete.law, concrete.values)
    return mean.item(), fitted.variance(concrete, mean).item()


def _adapter(fitted: Fitted, point: Array) -> Any:
    """A distribution of SciPy's generic class, which takes its density, tails, quantiles and moments from the fit."""
    from scipy import stats

    def method(function: Callable[[Array, Array], Array]) -> Callable[[Any, Array], Array]:
        return lambda _, x: function(point, np.reshape(x, (1, 1, -1)).astype(float)).reshape(np.shape(x))

    functions: dict[str, Callable[[Array, Array], Array]] = {
        "_pmf" if fitted.law.discrete else "_pdf": fitted.density,
        "_cdf": partial(fitted.tail, upper=False),
        "_sf": partial(fitted.tail, upper=True),
        "_ppf": fitted.quantile,
    }
    methods: dict[str, Any] = {name: method(function) for name, function in functions.items()}
    methods["_stats"] = lambda _: (*_moments(fitted, point), None, None)
    base = stats.rv_discrete if fitted.law.discrete else stats.rv_continuous
    lower, upper = fitted.quantile(point, np.array([[[0.0, 1.0]]])).ravel()
    return type(fitted.law.name, (base,), methods)(a=lower, b=upper, name=fitted.law.name)()


def _agrees(frozen: Any, fitted: Fitted, point: Array) -> bool:
    """Whether SciPy's quantiles, tails, density and moments are the fit's own. Near a limit its forms lose digits."""
    x = fitted.quantile(point, _PROBES)
    lower, upper = (fitted.tail(point, x, side) for side in (False, True))
    density, spread = frozen.pmf if fitted.law.discrete else frozen.pdf, np.ptp(x[..., 2:-2])
    # The tails come first, since SciPy's search for a quantile may never end where they are wrong.
    if not np.allclose(
        [frozen.cdf(x), frozen.sf(x), density(x)], [lower, upper, fitted.density(point, x)], _TOLERANCE, 0
    ):
        return False
    if not np.allclose(frozen.ppf(_PROBES), x, _TOLERANCE, _TOLERANCE * spread):
        return False
    ours, theirs = np.array(_moments(fitted, point)), np.array(frozen.stats(), float)
    close = np.isclose(theirs, ours, _TOLERANCE, _TOLERANCE * np.array([spread, 0]))
    return bool(np.where(np.isfinite(ours), close, ~np.isfinite(theirs)).all())


def to_scipy(solution: Solution, *, at: At = None) -> Any:
    """Freeze the fit as SciPy's own family where that gives the same answers, and otherwise as its generic class."""
    fitted, point = Fitted.of(solution.model, at), solution.point
    if fitted.rows > 1:
        raise ModelError(
            message("a frozen distribution is for one value of each covariate; give numbers in {at}, not sequences")
        )
    if fitted.law.atom_at_zero or not fitted.law.has_tails:
        lack = "a point mass beside a density" if fitted.law.atom_at_zero else "a density with no distribution function"
        raise NotApplicableError(f"scipy.stats has no equivalent of {fitted.law.name}(...), which is {lack}")
    for reason in faults(fitted.law, fitted.values(point)):
        raise ModelError(f"the fitted distribution does not exist: {reason}")
    # At a limit SciPy's arguments may be infinite, and it then warns or raises.
    with np.errstate(all="ignore"), warnings.catch_warnings(), suppress(ArithmeticError, RuntimeError, ValueError):
        warnings.simplefilter("ignore")
        if (frozen := _scipy_family(fitted, point)) and _agrees(frozen, fitted, point):
            return frozen
    if fitted.law.discrete and (fitted.quantile(point, _PROBES) % 1).any():
        raise NotApplicableError(
            f"a discrete distribution of scipy.stats has whole values, but here {fitted.observation.response.text} is "
            "the count; fit a column that holds the count itself"
        )
    return _adapter(fitted, point)
