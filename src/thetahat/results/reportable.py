"""The one `report` method of every result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import ModelError
from thetahat.results.portable import Portable

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from numpy.typing import ArrayLike

    from thetahat.output.report import Asked


def _numbers(given: ArrayLike | None) -> list[float]:
    return [] if given is None else [float(each) for each in np.ravel(np.array(given, dtype=object))]


class Reportable(Portable):
    def _write_report(self, path: str | PathLike[str], asked: Asked) -> Path:
        raise NotImplementedError

    def report(
        self,
        path: str | PathLike[str],
        *,
        level: float | None = None,
        kind: str | None = None,
        quantile: ArrayLike | None = None,
        return_level: ArrayLike | None = None,
        cdf: ArrayLike | None = None,
        sf: ArrayLike | None = None,
        expect: str | Iterable[str] | None = None,
        at: Mapping[str, Any] | None = None,
        gof: bool = False,
        predict: Any = None,
        predict_kind: str = "mean",
        truth: Mapping[str, float] | None = None,
    ) -> Path:
        """Write one self-contained HTML page about the result, with the answers to any queries.

        Args:
            path: The file to write.
            level: Of all the intervals; 0.95 by default.
            kind: Of the intervals, as for `Fit.interval`.
            quantile: Probabilities to ask `quantile` about. `return_level`, `cdf`, `sf` and `expect` are alike.
            at: One or several values of each covariate. The queries are answered at every combination.
            gof: Whether to run the tests of fit, however long they take.
            predict: New rows to predict for, in any form that `fit` takes.
            predict_kind: "mean" or "observation".
            truth: Known values, to mark in the plots.
        """
        from thetahat.inference.questions.covariates import as_rows
        from thetahat.results.questions import Questions

        values = {name: list(x) if np.ndim(x) else [x] for name, x in (at or {}).items()}
        if not all(values.values()) or (predict is None and predict_kind != "mean"):
            raise ModelError("at= needs a value for each covariate that it names, and predict_kind= needs predict=")
        rows = None if predict is None else as_rows(predict).to_frame()
        queries = _numbers(quantile), _numbers(return_level), _numbers(cdf), _numbers(sf), list(expect or ())
        questions = Questions(*queries, values, level, kind, gof, rows, predict_kind)
        return self._write_report(path, questions.answers(self).for_report(truth))
