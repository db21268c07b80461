"""Results as plain dicts, and those as strict JSON."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.inference.intervals.regression import statistics
from thetahat.inference.intervals.uncertainty import errors_by_name, estimates_by_name
from thetahat.inference.solution import Solution
from thetahat.inference.summary import summarise
from thetahat.output.tables import default_priors


def fit_record(solution: Solution, level: float, kind: str | None) -> dict[str, Any]:
    """Return a fit as a plain dict. A failed one has empty `params`, and where the search stopped in `reached`."""
    estimate = solution.estimate
    record: dict[str, Any] = {
        "method": solution.estimator.name,
        "status": estimate.status,
        "n": solution.n,
        "model": solution.text,
    }
    notes = list(solution.notes)
    if estimate.status == "failed":
        reached = dict(zip(solution.model.names, estimate.point.tolist(), strict=True))
        record |= {"params": {}, "se": {}, "loglik": math.nan, "reached": reached}
    else:
        summary = summarise(solution, level=level, kind=kind, quick=True)
        columns = {key: dict(zip(summary.names, x.tolist(), strict=True)) for key, x in summary.columns.items()}
        ends: dict[str, Any] = {end: columns[end] for end in ("lower", "upper")}
        notes += summary.notes
        record |= {
            "params": estimates_by_name(solution),
            "se": errors_by_name(solution),
            "interval": {"kind": summary.kind, "level": summary.level, **ends},
            "tests": {key: columns[key] for key in ("t", "z", "df", "p") if key in columns},
            "loglik": solution.loglik,
            "aic": solution.aic,
            "bic": solution.bic,
            "statistics": statistics(solution) if solution.model.spec.observations else {},
        }
    return record | {
        "default_priors": default_priors(solution),
        "diagnostics": copy.deepcopy(estimate.diagnostics),
        "notes": notes,
        "seed": solution.options.seed,
    }


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _strict(each) for key, each in value.items()}
    return [_strict(each) for each in value] if isinstance(value, list | tuple) else value


def json_text(record: Any) -> str:
    """Return strict JSON, in which NaN becomes null and an infinity "Infinity" or "-Infinity"."""
    return json.dumps(_strict(record), indent=2, allow_nan=False, default=str)
