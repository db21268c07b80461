"""A Wald test of each term of a formula, given all the terms that do not contain it (type II).

Unlike a test of a term's own coefficients, it does not depend on the reference levels, or on a column's origin.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, listing
from thetahat.inference.intervals.answer import degrees_of_freedom
from thetahat.inference.intervals.quantity import of_parameters
from thetahat.inference.intervals.satterthwaite import Satterthwaite
from thetahat.inference.intervals.uncertainty import covariance
from thetahat.inference.smooths import FittedSmooth, smooths_of
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.formulas.design import Design
from thetahat.precision.covariance import Covariance, times

if TYPE_CHECKING:
    import pandas as pd

# Up to this size a solve, or a term's own contrasts, take a tenth of a second.
_MOST_DENSE, _MOST_CONTRASTS = 1000, 200
_RESIDUAL = 1e-10  # Of conjugate gradients. A statistic errs by its square times the condition number.
_SINGULAR = 1e-12  # The least eigenvalue of a correlation matrix that is more than rounding error.
Row = dict[str, float]
Term = tuple[str, tuple[str, ...]]  # The name of its formula's coefficients, and the labels of its factors.


def _terms(model: Model) -> dict[Term, list[int]]:
    """Return where the coefficients of each term stand among the parameters, in their order."""
    position, found = {name: i for i, name in enumerate(model.names)}, dict[Term, set[int]]()
    for design in (each for each in model.spec.inputs if isinstance(each, Design)):
        for factors in filter(None, design.products):
            # The formulas of several classes or responses share a design, and a term is tested in all at once.
            vectors = {design.vector, *(x.name for x in model.spec.parameters if x.symbol.axis == design.axis)}
            names = (f"{vector}[{label}]" for vector in vectors for label in model.memory.state[factors])
            own = found.setdefault((design.vector, tuple(each.label for each in factors)), set())
            own.update(position[name] for name in names if name in position)
    return dict(sorted(((term, sorted(own)) for term, own in found.items() if own), key=lambda pair: pair[1]))


def _solved(matrix: Covariance, places: Array, vectors: Array) -> Array:
    """Multiply rows by the inverse of the covariance of some parameters. For many, by conjugate gradients."""
    scales = np.sqrt(matrix.diagonal()[places])
    if len(places) <= _MOST_DENSE:
        own = matrix[places[:, None], places] / scales / scales[:, None]
        return np.asarray(np.linalg.solve(own, (vectors / scales).T).T / scales)
    from scipy.sparse.linalg import LinearOperator, cg

    def product(vector: Array) -> Array:
        whole = np.zeros((1, len(matrix)))
        whole[0, places] = vector / scales
        return np.asarray(times(whole, matrix)[0, places] / scales)

    operator = LinearOperator((len(places),) * 2, product, dtype=float)
    found, failures = zip(*(cg(operator, each / scales, rtol=_RESIDUAL) for each in vectors), strict=True)
    if any(failures):
        raise NotApplicableError("these terms are too nearly collinear to be tested; centre their columns")
    return np.asarray(np.array(found) / scales)


def _contrasts(matrix: Covariance, own: Array, containing: Array) -> Array:
    """Return independent standard contrasts of a term that are independent of the terms that contain it too."""
    scales = np.sqrt(matrix.diagonal()[own])[:, None]
    contrasts = np.zeros((len(own), len(matrix)))
    contrasts[np.arange(len(own)), own] = 1
    contrasts[:, containing] = -_solved(matrix, containing, matrix[own[:, None], containing])
    contrasts /= scales
    variances, rotation = np.linalg.eigh(times(contrasts, matrix) @ contrasts.T)
    return np.asarray((rotation / np.sqrt(variances)).T @ contrasts)


def _is_singular(matrix: Covariance, places: Array) -> bool:
    scales = np.sqrt(matrix.diagonal()[places])
    return bool(np.linalg.eigvalsh(matrix[places[:, None], places] / scales / scales[:, None])[0] < _SINGULAR)


def _denominator(each: Array) -> float:
    """Return the degrees of freedom of an F with the mean of these independent t² (Fai and Cornelius 1996)."""
    if each.min() <= 2:
        return float(each.min())
    excess = float(np.mean(2 / (each - 2)))
    return 2 + 2 / excess if excess else np.inf


def _row(square: Array | float, count: float, df: float | None) -> Row:
    """Return the test of a chi-square statistic. Of several, it gives the mean, and the mean of their p-values."""
    p = special.chdtrc(count, square) if df is None or df == np.inf else special.fdtrc(count, df, square / count)
    square = float(np.mean(square))
    figures = {"chi2": square} if df is None else {"df_denominator": df, "F": square / count}
    return {"df": count, **figures, "p": float(np.mean(p))}


def smooth_test(fitted: FittedSmooth) -> Row:
    """Test that a smooth is zero. Its denominator's degrees of freedom are those of its slope."""
    (rank, squares), model, slope = fitted.test(), fitted.solution.model, fitted.smooth.slope
    places = model.places_of([slope] * (slope in model.slices))
    df = degrees_of_freedom(fitted.solution, of_parameters(model, False, places))
    return _row(squares, rank, None if df is None else float(np.min(df, initial=np.inf)))


def _of_terms(solution: Solution) -> Iterator[tuple[str, Row]]:
    if not (terms := _terms(solution.model)):
        return
    matrix, point = covariance(solution), solution.estimate.point
    if not (matrix.diagonal()[np.concatenate(list(terms.values()))] > 0).all():
        raise NotApplicableError("a test of terms needs a standard error for every coefficient")
    degrees, several = Satterthwaite.of(solution), len({vector for vector, _ in terms}) > 1
    for (vector, labels), places in terms.items():
        above = [i for term, some in terms.items() if term[0] == vector and {*labels} < {*term[1]} for i in some]
        own, containing, df = np.array(places), np.array(above, int), solution.estimate.df
        if solution.has_sandwich and _is_singular(matrix, np.append(own, containing)):
            square = np.nan
        elif len(own) <= _MOST_CONTRASTS:
            square = float(np.square((contrasts := _contrasts(matrix, own, containing)) @ point).sum())
            df = _denominator(degrees.of_contrasts(contrasts)) if degrees else df
        else:
            # The statistic is what the term adds to that of the terms which contain it.
            both, rest = (
                float(_solved(matrix, x, point[None, x])[0] @ point[x])
                for x in (np.append(own, containing), containing)
            )
            square, each = both - rest, of_parameters(solution.model, False, own)
            df = _denominator(degrees.of_quantity(solution, each)) if degrees else df
        yield f"{vector}: " * several + ":".join(labels), _row(square, len(own), df)


def anova(solution: Solution) -> pd.DataFrame:
    import pandas as pd

    if solution.estimator.uses_priors:
        raise NotApplicableError(
            message("a test of terms needs a fit with no priors; use {method} or reml", method="mle")
        )
    if not (rows := dict(_of_terms(solution)) | {x.smooth.label: smooth_test(x) for x in smooths_of(solution)}):
        raise NotApplicableError("a test of terms needs a formula with some, as in y ~ x + site")
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("term")
    if solution.has_sandwich and (untested := [term for term, row in rows.items() if np.isnan(row["p"])]):
        frame.attrs["notes"] = (
            f"There is no test of {listing(untested)}: the robust covariance of the coefficients is singular, as "
            "happens when there are too few clusters, or when the clusters have coefficients of their own.",
        )
    return frame
