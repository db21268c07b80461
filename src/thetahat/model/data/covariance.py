"""Known correlated errors. Each row's normal distribution is taken given the rows before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.algebra.axes import matvec
from thetahat.algebra.expr import Expr, data, sqrt
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError
from thetahat.families.normal import Normal
from thetahat.messages import message
from thetahat.model.data.inputs import ROWS, Memory
from thetahat.model.observation import Observation
from thetahat.tables import Table, trusted_table

# A column that is added to the data: each row's place in the matrix.
MATRIX_ROW = "row of the covariance"
# The transposes of the Cholesky factor and of its inverse; the factor's diagonal, and each row's own sd.
FACTOR, _INVERSE = data("factor of the covariance", ROWS), data("inverse factor of the covariance", ROWS)
_PIVOTS, _SDS = data("sd given the earlier rows", ROWS), data("sd by the covariance", ROWS)
_PRECISION, _OWN = data("inverse of the covariance", ROWS), data("diagonal of that inverse", ROWS)
_ASYMMETRY = 1e-5  # In correlations, as a file with six digits leaves.


@dataclass(frozen=True, eq=False)
class KnownCovariance:
    """The covariance of the errors in these `rows` of the user's data."""

    matrix: Array
    rows: Array

    @classmethod
    def of(cls, given: Any) -> KnownCovariance:
        matrix = np.array(given, float)
        if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
            advice = "; for errors that are independent, put their sds in the model, as in normal(mu, err)"
            fault = f" must be a square matrix, not of the shape {matrix.shape}{advice * (matrix.ndim == 1)}"
            raise DataError(message("{covariance:bare}") + fault)
        return cls(matrix, np.arange(len(matrix)))

    def numbering(self, table: Table) -> Table:
        """Return the user's data with each row's place in the matrix."""
        if table.n_rows != len(self.rows):
            fault = f" has {len(self.rows):,} rows, but the data have {table.n_rows:,}; it needs one for each, in order"
            raise DataError(message("{covariance:bare}") + fault)
        return table.with_columns(trusted_table({MATRIX_ROW: self.rows.astype(float)}))

    def among(self, table: Table) -> KnownCovariance:
        """Return the part for these rows."""
        places = np.searchsorted(self.rows, rows := np.unique(table.numbers(MATRIX_ROW)))
        return KnownCovariance(self.matrix[np.ix_(places, places)], rows)

    @property
    def columns(self) -> tuple[str, ...]:
        return (MATRIX_ROW,)

    @property
    def leaves(self) -> tuple[Expr, ...]:
        return FACTOR, _INVERSE, _PIVOTS, _SDS

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        from scipy.linalg import lapack

        places = np.searchsorted(self.rows, table.numbers(MATRIX_ROW))
        matrix, name = self.matrix[np.ix_(places, places)], message("{covariance:bare}")
        for row, _ in np.argwhere(~np.isfinite(matrix) | np.diag(~(matrix.diagonal() > 0)))[:1]:
            raise DataError(name + f" needs finite numbers and a positive variance, unlike at {table.locate(row)}")
        sds = np.sqrt(matrix.diagonal())
        matrix = matrix / sds / sds[:, None]
        for i, j in np.argwhere(np.abs(matrix - matrix.T) > _ASYMMETRY)[:1]:
            raise DataError(name + f" is not symmetric, between {table.locate(i)} and {table.locate(j)}")
        factor, failed = lapack.dpotrf((matrix + matrix.T) / 2, lower=False, clean=True)
        if failed or factor.diagonal().min() < 1e-7:
            row = table.locate(failed - 1 if failed else factor.diagonal().argmin())
            raise DataError(name + f" is not positive definite: it leaves {row} no variance, given the rows before it")
        values[FACTOR], values[_INVERSE] = (factor * sds)[None], (lapack.dtrtri(factor)[0] / sds[:, None])[None].copy()
        values[_PIVOTS], values[_SDS] = (factor.diagonal() * sds)[None, None], sds[None, None]


def correlated(lines: list[Observation], is_ordered: bool) -> Observation:
    """Return the one line with errors that follow the covariance, times its own sd."""
    line, y = lines[0], lines[0].response.value
    if lines[1:] or type(line.law) is not Normal or line.response.censored or is_ordered:
        raise ModelError(message("{covariance:bare} needs one normal response, with no censoring and no lags"))
    mean, sd = line.law.parts()
    whitened = sd * matvec((y - mean) / sd, _INVERSE) if sd.axis else matvec(y - mean, _INVERSE)
    return replace(line, law=Normal(y - _PIVOTS * whitened, sd * _PIVOTS), marginal=Normal(mean, sd * _SDS))


def precisions(values: Mapping[Expr, Array]) -> dict[Expr, Array]:
    """Return the values that `given_all_others` needs besides."""
    matrix = values[_INVERSE] @ values[_INVERSE].mT
    return {_PRECISION: matrix, _OWN: matrix.diagonal(0, 1, 2)[:, None]}


def given_all_others(line: Observation) -> Observation:
    """Return the line with each row's distribution given every other, for leaving one out (Bürkner and others 2021)."""
    assert isinstance(line.marginal, Normal)
    y, sd = line.response.value, line.marginal.scale / _SDS
    surprise = sd * matvec((y - line.marginal.loc) / sd, _PRECISION) / _OWN
    return replace(line, law=Normal(y - surprise, sd / sqrt(_OWN)))


def drawn(line: Observation, shocks: Expr) -> Expr:
    """Return the response that independent standard normal shocks give."""
    assert isinstance(line.marginal, Normal)
    return line.marginal.loc + line.marginal.scale / _SDS * matvec(shocks, FACTOR)
