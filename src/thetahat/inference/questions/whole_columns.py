"""Python functions whose rows depend on each other, as a convolution's do, and so may mean nothing on other rows."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, Expr, leaves
from thetahat.algebra.external import agree
from thetahat.errors import NotApplicableError
from thetahat.inference.questions.covariates import on_rows, read_rows
from thetahat.inference.solution import Solution
from thetahat.model.data.inputs import ROWS
from thetahat.tables import Table

_TOLERANCE = 1e-4  # A solver's steps depend a little on the times that it is asked for.


def _mixes_rows(solution: Solution, call: Expr) -> bool:
    values, some = solution.model.at(solution.point), np.arange(1, solution.model.rows, 2)
    with suppress(Exception):
        return not agree(evaluate(call, on_rows(values, some)), evaluate(call, values)[..., some], _TOLERANCE)
    return True


def mixing_calls(solution: Solution) -> list[Expr]:
    calls = solution.model.structure.calls
    return [x for x in calls if isinstance(x.op, AxisOp) and x.axis == ROWS and _mixes_rows(solution, x)]


def check_new_rows(solution: Solution, table: Table) -> None:
    """Accept new rows only if they include fitted ones, at which such a function gives what it did in the fit."""
    model = solution.model
    for call in mixing_calls(solution):
        if not {*model.spec.columns_in([call])} <= {*table.names}:
            continue
        exprs, fitted = [call, *(x for x in leaves([call], DATA) if x.axis == ROWS)], model.at(solution.point)
        old, new = (
            {tuple(key): value for value, *key in np.vstack([np.ravel(x) for x in evaluate_all(exprs, values)]).T}
            for values in (fitted, fitted | read_rows(model, [call], table))
        )
        pairs = np.array([(new[key], old[key]) for key in new.keys() & old.keys()])
        if len(pairs) < 2 or not agree(pairs[:, 0], pairs[:, 1], _TOLERANCE):
            raise NotApplicableError(
                f"each row of {call.op.name} depends on the others, so these rows alone would give another curve. "
                "Ask predict for the fitted rows, with any new ones added"
            )
