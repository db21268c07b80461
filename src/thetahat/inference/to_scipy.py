"""The fitted law as a frozen `scipy.stats` distribution, in the units of the response's column."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ONE
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.families.base import Family
from thetahat.inference.covariates import At
from thetahat.inference.fitted import Fitted
from thetahat.inference.solution import Solution
from thetahat.model.laws import scipy_twin


def _twin(fitted: Fitted, point: Array) -> Any:
    """SciPy's own family, if it has one and the left side is at most a shift."""
    from scipy import stats

    law = fitted.law
    if not isinstance(law, Family) or (fitted.direction and fitted.observation.response.slope is not ONE):
        return None
    if (twin := scipy_twin(law)) is None:
        return None
    name, arguments = twin
    values = evaluate_all(arguments.values(), fitted.values(point))
    keywords = {key: value.item() for key, value in zip(arguments, values, strict=True)}
    if shift := fitted.in_column(np.zeros(())).item():
        keywords["loc"] = keywords.get("loc", 0) + shift
    return getattr(stats, name)(**keywords)


def _adapter(fitted: Fitted, point: Array) -> Any:
    """A distribution of SciPy's generic class, which takes its density, tails and quantiles from the law."""
    from scipy import stats

    def method(function: Callable[[Array, Array], Array]) -> Callable[[Any, Array], Array]:
        return lambda _, x: function(point, np.reshape(x, (1, 1, -1)).astype(float)).reshape(np.shape(x))

    functions: dict[str, Callable[[Array, Array], Array]] = {
        "_pmf" if fitted.law.discrete else "_pdf": fitted.density,
        "_cdf": partial(fitted.tail, upper=False),
        "_sf": partial(fitted.tail, upper=True),
        "_ppf": fitted.quantile,
    }
    base = stats.rv_discrete if fitted.law.discrete else stats.rv_continuous
    lower, upper = fitted.quantile(point, np.array([[[0.0, 1.0]]])).ravel()
    generic = type(fitted.law.name, (base,), {name: method(function) for name, function in functions.items()})
    return generic(a=lower, b=upper, name=fitted.law.name)()


def to_scipy(solution: Solution, *, at: At = None) -> Any:
    fitted = Fitted.of(solution.model, at)
    if fitted.rows > 1:
        raise ModelError("a frozen distribution is for one value of each covariate; give numbers in at=, not sequences")
    if fitted.law.atom_at_zero or not fitted.law.has_tails:
        lack = "a point mass beside a density" if fitted.law.atom_at_zero else "a density with no distribution function"
        raise NotApplicableError(f"scipy.stats has no twin for {fitted.law.name}(...), which is {lack}")
    return _twin(fitted, solution.point) or _adapter(fitted, solution.point)
